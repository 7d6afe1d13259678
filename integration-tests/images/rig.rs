//! Contexts on disk, and a stand-in for the `docker` program.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use preflight_fake_aws::build::{Archive, unzip};
use preflight_image::{Builder, Error, Plan, Settings};
use preflight_testbed::process::run;
use tempfile::TempDir;

pub const ROLE: &str = "arn:aws:iam::123456789012:role/service-role/builder";
pub const REPOSITORY: &str = "preflight-sandbox";
pub const BUCKET: &str = "preflight-build-123456789012-us-west-2";
pub const DOCKERFILE: &str = "Dockerfile.preflight";
pub const SHIM: &str = ".preflight-ping.py";

pub fn on_codebuild() -> Settings {
    let role = Some(ROLE.into());
    Settings { agentcore_builder: Builder::Codebuild, agentcore_codebuild_role: role, ..Settings::default() }
}

pub fn plan(settings: Settings) -> Plan {
    Plan::new(&settings).unwrap()
}

/// A context, in a folder that has room beside it.
pub struct Folder {
    pub outside: TempDir,
    pub root: PathBuf,
}

impl Folder {
    pub fn new() -> Self {
        Self::named("context")
    }

    pub fn named(name: &str) -> Self {
        let outside = TempDir::new().unwrap();
        let folder = Self { root: outside.path().canonicalize().unwrap().join(name), outside };
        folder.write("Dockerfile", "FROM scratch\n");
        folder
    }

    /// A path that ends in `/` makes a directory.
    pub fn write(&self, path: &str, text: &str) -> &Self {
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        fs::create_dir_all(self.root.join(parent)).unwrap();
        if !name.is_empty() {
            fs::write(self.root.join(path), text).unwrap();
        }
        self
    }

    pub fn chmod(&self, path: &str, mode: u32) -> &Self {
        fs::set_permissions(self.root.join(path), Permissions::from_mode(mode)).unwrap();
        self
    }

    pub fn link(&self, path: &str, target: &str) -> &Self {
        let _ = fs::remove_file(self.root.join(path));
        std::os::unix::fs::symlink(target, self.root.join(path)).unwrap();
        self
    }

    pub fn settings(&self) -> Settings {
        Settings { agentcore_context: Some(self.root.clone()), ..on_codebuild() }
    }

    pub fn plan(&self) -> Result<Plan, Error> {
        Plan::new(&self.settings())
    }

    pub fn archive(&self) -> Archive {
        archive(&self.plan().unwrap())
    }
}

pub fn archive(plan: &Plan) -> Archive {
    let staged = plan.stage(&std::env::temp_dir()).unwrap();
    unzip(&fs::read(staged.zip().unwrap()).unwrap()).unwrap()
}

/// Stand-ins for `docker` and `aws` that record how they were run. It gives answers that no real engine here would.
pub struct Stubs(pub TempDir);

impl Stubs {
    /// `cases` are arms of a shell `case` on the subcommand, tried before those of a healthy Docker.
    pub fn new(cases: &str) -> Self {
        let stubs = Self(TempDir::new().unwrap());
        let script = format!(
            r#"#!/bin/bash
            cd "$(dirname "$0")"; echo "$*" >> calls
            case $1 in
              {cases}
              version) echo 28.0.0 ;;
              context) echo desktop ;;
              inspect) echo linux/arm64 1000 ;;
              login) cat > password; echo -n "$DOCKER_CONFIG" > config; cp "$DOCKER_CONFIG/config.json" . || true ;;
            esac"#
        );
        // A child writes them: a file that this process had open could be inherited by another test's fork, and be busy.
        let install = r#"echo "$1" > docker; printf '#!/bin/sh\necho token' > aws; chmod +x docker aws"#;
        output(Command::new("bash").args(["-c", install, "", &script]).current_dir(stubs.0.path()));
        stubs
    }

    pub fn docker(&self) -> PathBuf {
        self.0.path().join("docker")
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }

    /// The subcommands run, with a space between them.
    pub fn steps(&self) -> String {
        self.read("calls").lines().filter_map(|call| call.split(' ').next()).collect::<Vec<_>>().join(" ")
    }
}

/// What a command that must succeed printed, less its last newline.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    run(command).trim_end().into()
}

pub fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().next().is_none()
}
