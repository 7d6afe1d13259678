//! Container images, made in the Docker engine with no registry.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{hardware, process, tools};

/// Makes images, and names each by its ID. They are removed when it is dropped, with the stages of their builds.
pub struct Images {
    label: String,
}

impl Default for Images {
    fn default() -> Self {
        Self { label: format!("preflight-testbed={}", uuid::Uuid::new_v4().simple()) }
    }
}

impl Images {
    /// An image of nothing but these files and folders, each at an absolute path. `settings` are Dockerfile lines.
    pub fn bare(&self, contents: &[(&Path, &str)], settings: &[&str]) -> String {
        let mut tar = Command::new("tar");
        tar.args(["--create", "--absolute-names", "--numeric-owner"]);
        for (source, target) in contents {
            // S leaves the targets of symbolic links alone.
            let rule = format!(r"--transform=s,^{}\($\|/\),.{}\1,S", source.display(), target.trim_end_matches('/'));
            tar.arg(rule).arg(source);
        }
        let mut import = Command::new("docker");
        import.arg("import").arg(format!("--change=LABEL {}", self.label));
        import.args(settings.iter().map(|line| format!("--change={line}"))).arg("-");
        pipe(&mut tar, &mut import).trim().to_owned()
    }

    /// The same on top of a minimal Debian of this machine's release, in which programs that were built here can run.
    pub fn debian(&self, contents: &[(&Path, &str)], settings: &[&str]) -> String {
        let system = system();
        self.bare(&[&[(&*system, "/")], contents].concat(), settings)
    }

    /// Debian with a pinned environment, whose programs are on `PATH`.
    pub fn environment(&self, name: &str) -> String {
        let contents = [(&*tools::environment(name), "/opt/environment")];
        self.debian(&contents, &["ENV PATH=/opt/environment/bin:/usr/bin:/bin"])
    }

    /// JAX, whose CPU devices pose as the chips of a slice. Its `python3` sets the variables that GKE would inject.
    pub fn tpu_jax(&self, accelerator: &str, hosts: u32, chips_per_host: u32) -> String {
        let (kind, devices_per_chip) = hardware::device(accelerator);
        let (devices, last) = (devices_per_chip * chips_per_host, hosts - 1);
        let folder = process::scratch();
        let python = folder.path().join("python3");
        let script = format!(
            r#"#!/bin/bash
            export TESTBED_TPU_KIND='{kind}' TESTBED_TPU_DEVICES={devices} PYTHONPATH=/opt/hook
            export TPU_WORKER_ID=$JOB_COMPLETION_INDEX
            export TPU_WORKER_HOSTNAMES=$(seq --separator=, --format="${{HOSTNAME%-*}}-%g.$(dnsdomainname)" 0 {last})
            exec /opt/environment/bin/python3 "$@"
            "#
        );
        fs::write(&python, script).unwrap();
        fs::set_permissions(&python, fs::Permissions::from_mode(0o755)).unwrap();
        let hook = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/python/tpu_disguise.py"));
        let jax = tools::environment("jax");
        let contents =
            [(&*jax, "/opt/environment"), (&python, "/usr/local/bin/python3"), (hook, "/opt/hook/sitecustomize.py")];
        self.debian(&contents, &["ENV PATH=/usr/local/bin:/usr/bin:/bin"])
    }

    /// Builds a Dockerfile whose arguments name its bases, which must be images of this maker.
    pub fn build(&self, dockerfile: &Path, context: &Path, bases: &[(&str, String)]) -> String {
        let mut build = Command::new("docker");
        // Only the classic builder takes an ID for a base. The host's network is the way to Debian's packages.
        build.env("DOCKER_BUILDKIT", "0").args(["build", "--quiet", "--force-rm", "--network=host"]);
        build.args(bases.iter().map(|(argument, image)| format!("--build-arg={argument}={image}")));
        process::run(build.arg("--file").arg(dockerfile).arg(context)).trim().to_owned()
    }
}

impl Drop for Images {
    fn drop(&mut self) {
        let filter = format!("--filter=label={}", self.label);
        // Removing an image removes its parents, so only those with no child are listed.
        let ours = Command::new("docker").args(["images", "--quiet", &filter]).output().map(|listed| listed.stdout);
        let ours = String::from_utf8(ours.unwrap_or_default()).unwrap_or_default();
        let _ = Command::new("docker").args(["rmi", "--force"]).args(ours.lines()).output();
    }
}

/// Runs `from | to`, and returns the output.
pub(super) fn pipe(from: &mut Command, to: &mut Command) -> String {
    let mut source = from.stdout(Stdio::piped()).spawn().unwrap();
    let output = process::run(to.stdin(source.stdout.take().unwrap()));
    assert!(source.wait().unwrap().success(), "{from:?} failed");
    output
}

fn system() -> PathBuf {
    let release = fs::read_to_string("/etc/os-release").unwrap();
    let release = release.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME=")).expect("a Debian release");
    let folder = tools::build_once("debian", &[release], |folder| {
        // apt keeps its lists here, and debootstrap is unpacked and not installed, so the machine stays as it is.
        let work = process::scratch();
        fs::create_dir(work.path().join("partial")).unwrap();
        let apt = || {
            let mut apt = Command::new("apt-get");
            apt.current_dir(&work).args(["-o", "APT::Sandbox::User=root", "-o", "Dir::Cache=/dev/null", "-o"]);
            apt.arg(format!("Dir::State::Lists={}", work.path().display()));
            apt
        };
        // It fails if any one source does. The download says whether Debian's was among them.
        apt().arg("update").output().unwrap();
        process::run(apt().args(["download", "debootstrap"]));
        process::run(Command::new("sh").args(["-c", "dpkg-deb --extract debootstrap_*.deb ."]).current_dir(&work));

        let root = folder.join("root");
        let mut bootstrap = Command::new("unshare");
        bootstrap.arg("--mount").arg(work.path().join("usr/sbin/debootstrap"));
        bootstrap.env("DEBOOTSTRAP_DIR", work.path().join("usr/share/debootstrap"));
        process::run(bootstrap.args(["--variant=minbase", release]).arg(&root));
        for bulk in ["usr/share/doc", "usr/share/locale", "var/cache/apt", "var/lib/apt/lists"] {
            fs::remove_dir_all(root.join(bulk)).unwrap();
        }
        // It has copied this machine's.
        File::create(root.join("etc/resolv.conf")).unwrap();
    });
    folder.join("root")
}
