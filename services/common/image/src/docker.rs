//! Builds and pushes with the `docker` program, which knows the user's contexts and BuildKit.

use std::{
    env, fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use preflight_aws::Aws;
use serde_json::json;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{
    Error, MAX_IMAGE_BYTES, PLATFORM, Plan, Staged, WRONG_PLATFORM_WARNING, dockerfile,
    ecr::{self, Login},
};

const PROBE_LIMIT: Duration = Duration::from_secs(15);
const SHORT_LIMIT: Duration = Duration::from_mins(2);
const BUILD_LIMIT: Duration = Duration::from_hours(1);
const PUSH_LIMIT: Duration = Duration::from_mins(30);
const QUOTED_CHARACTERS: usize = 4000;

/// The program. Dropping any of its futures kills it, which is all the cleaning up that a step needs.
#[derive(Clone)]
pub struct Docker(pub PathBuf);

impl Docker {
    /// Whether a daemon answers. The program alone proves nothing.
    pub async fn probe(&self) -> Result<(), Error> {
        self.step("version", &["--format", "{{.Server.Version}}"]).run(PROBE_LIMIT).await.map(drop)
    }

    pub async fn publish(&self, aws: &Aws, plan: &Plan, staged: &Staged) -> Result<(), Error> {
        let local = format!("{}:{}", plan.settings.repository(), plan.tag());
        self.build(&local, &staged.path(), plan.settings.agentcore_force_build).await?;
        self.measure(&local).await?;
        let login = ecr::login(aws).await?;
        let remote = format!("{}/{local}", login.registry);
        self.step("tag", &[&local, &remote]).run(SHORT_LIMIT).await?;
        self.push(&remote, &login, staged.private()).await
    }

    async fn build(&self, image: &str, folder: &Path, force: bool) -> Result<(), Error> {
        let mut build = self.step("build", &["--platform", PLATFORM, "--tag", image, "--force-rm"]);
        build.command.args(force.then_some("--no-cache")).arg("--file").arg(folder.join(dockerfile::NAME)).arg(folder);
        // A quiet build would hide the warning, and attestations would turn the image into an index.
        build.command.env("BUILDKIT_PROGRESS", "plain").env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1");
        let output = build.run(BUILD_LIMIT).await?;
        match output.stdout.lines().chain(output.stderr.lines()).find(|line| line.contains(WRONG_PLATFORM_WARNING)) {
            Some(warning) => Err(Error::Platform(tail(warning).into())),
            None => Ok(()),
        }
    }

    async fn measure(&self, image: &str) -> Result<(), Error> {
        let inspect =
            self.step("inspect", &["--type", "image", "--format", "{{.Os}}/{{.Architecture}} {{.Size}}", image]);
        let said = inspect.run(SHORT_LIMIT).await?.stdout;
        match said.trim().split_once(' ').map(|(platform, size)| (platform, size.parse())) {
            Some((PLATFORM, Ok(..=MAX_IMAGE_BYTES))) => Ok(()),
            Some((PLATFORM, Ok(size))) => Err(Error::TooLarge(size)),
            Some((platform, Ok(_))) => Err(Error::Platform(format!("it is for {platform}"))),
            _ => Err(Error::Docker { step: "inspect", output: format!("no size in {:?}", tail(&said)) }),
        }
    }

    /// Logs in to a throwaway configuration, so that the token is never left in the user's.
    async fn push(&self, image: &str, login: &Login, parent: &Path) -> Result<(), Error> {
        let private = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir_in(parent);
        let private = private.map_err(Error::at(parent))?;
        let config = private.path();
        // The user's configuration also says which daemon holds the image, and how to reach it.
        let context = self.step("context", &["show"]).run(SHORT_LIMIT).await?.stdout;
        let users = env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".docker")));
        for name in ["contexts", "ca.pem", "cert.pem", "key.pem"] {
            if let Some(original) = users.as_ref().and_then(|users| users.join(name).canonicalize().ok()) {
                symlink(original, config.join(name)).map_err(Error::at(config))?;
            }
        }
        // With no entry under `auths`, Docker would put the token in the system's keychain.
        let settings = json!({ "currentContext": context.trim(), "auths": { &login.registry: {} } });
        fs::write(config.join("config.json"), settings.to_string()).map_err(Error::at(config))?;

        let mut log_in = self.step("login", &["--username", &login.user, "--password-stdin", &login.registry]);
        log_in.input = &login.password;
        for (mut step, limit) in [(log_in, SHORT_LIMIT), (self.step("push", &[image]), PUSH_LIMIT)] {
            step.command.env("DOCKER_CONFIG", config);
            step.run(limit).await?;
        }
        Ok(())
    }

    fn step<'a>(&self, name: &'static str, arguments: &[&str]) -> Step<'a> {
        let mut command = Command::new(&self.0);
        command.arg(name).args(arguments).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Step { name, command, input: "" }
    }
}

struct Step<'a> {
    name: &'static str,
    command: Command,
    input: &'a str,
}

struct Output {
    stdout: String,
    stderr: String,
}

impl Step<'_> {
    async fn run(mut self, limit: Duration) -> Result<Output, Error> {
        let failed = |output: String| Error::Docker { step: self.name, output };
        let running = async {
            let mut child = self.command.spawn()?;
            // If it has already exited, its status says why.
            let _ = child.stdin.take().expect("it is piped").write_all(self.input.as_bytes()).await;
            child.wait_with_output().await
        };
        let ended = tokio::time::timeout(limit, running).await;
        let ended = ended.map_err(|_| failed(format!("it did not end within {} s", limit.as_secs())))?;
        let ended = ended.map_err(|error| failed(format!("cannot run it: {error}")))?;
        let [stdout, stderr] = [&ended.stdout, &ended.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        if !ended.status.success() {
            return Err(failed(format!("{} ({})", tail(&(stdout + &stderr)), ended.status)));
        }
        Ok(Output { stdout, stderr })
    }
}

/// The end of some output, which is where the cause is.
fn tail(output: &str) -> &str {
    let output = output.trim();
    output.char_indices().nth_back(QUOTED_CHARACTERS - 1).map_or(output, |(start, _)| &output[start..])
}
