//! Namespaces in which a kubelet can behave as though it owned the machine.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use crate::process::{self, Daemon};

const CGROUPS: &str = "/sys/fs/cgroup";

/// The machine-wide settings that a kubelet insists on. It is shown files that hold them, and the kernel keeps its own.
const SYSCTLS: [(&str, &str); 6] = [
    ("kernel/keys/root_maxbytes", "25000000"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
];

/// Its network has only a loopback device. Its processes, mounts and cgroups go when it is dropped, or with this process.
pub(super) struct Machine {
    init: Daemon,
    cgroups: Cgroups,
}

impl Machine {
    pub fn start() -> Self {
        let cgroups = Cgroups::create();
        let mut unshare = Command::new("unshare");
        unshare.args("--cgroup --ipc --mount --net --pid --uts --fork --kill-child --mount-proc".split(' '));
        // bash reaps orphans, and its end is that of every process in the namespace.
        unshare.args(["bash", "-c", "echo; read -r _"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        cgroups.join(&mut unshare);
        let mut init = Daemon::spawn(unshare);
        // Until it has spoken, entering its namespaces could mean staying in ours.
        let spoken = BufReader::new(init.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        assert_eq!(spoken, 1, "unshare failed");
        let machine = Self { init, cgroups };
        machine.furnish();
        machine
    }

    fn furnish(&self) {
        for folder in ["/run", "/var/lib", "/var/log", CGROUPS] {
            self.run(&format!("mount --types tmpfs --options mode=0755 none {folder}"));
        }
        for (controllers, _) in &self.cgroups.hierarchies {
            let options =
                if controllers.starts_with("name=") { format!("none,{controllers}") } else { controllers.clone() };
            let folder = mount_point(controllers);
            self.run(&format!("mount --mkdir --types cgroup --options {options} none {}", folder.display()));
        }
        for folder in ["kernel", "vm"] {
            self.run(&format!("mount --bind --read-only /proc/sys/{folder} /proc/sys/{folder}"));
        }
        for (name, value) in SYSCTLS {
            let file = format!("/run/{}", name.replace('/', "."));
            process::run(self.command("sh").args(["-c", &format!("echo {value} > {file}")]));
            self.run(&format!("mount --bind {file} /proc/sys/{name}"));
        }
        // A kubelet's mounts must reach its containers. The way back to the host was cut when the namespace was made.
        self.run("mount --make-rshared /");
        self.run("ip link set lo up");
    }

    /// A command that will run inside, with an empty environment but for the system's `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_in(Path::new("/"), program)
    }

    pub fn command_in(&self, folder: &Path, program: impl AsRef<OsStr>) -> Command {
        let init = self.init.0.id();
        let mut nsenter = Command::new("nsenter");
        nsenter.env_clear().env("PATH", super::SYSTEM_PATH).stdin(Stdio::null());
        nsenter.args([format!("--target={init}"), format!("--pid=/proc/{init}/ns/pid_for_children")]);
        nsenter.args("--cgroup --ipc --mount --net --uts env --chdir".split(' ')).arg(folder).arg(program);
        self.cgroups.join(&mut nsenter);
        nsenter
    }

    /// Runs a program with arguments that hold no spaces.
    pub fn run(&self, line: &str) {
        let mut words = line.split(' ');
        process::run(self.command(words.next().unwrap()).args(words));
    }

    /// Makes `/NAME` in every hierarchy.
    pub fn add_cgroup(&self, name: &str) {
        self.cgroups.hierarchies.iter().for_each(|(_, folder)| fs::create_dir(folder.join(name)).unwrap());
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // Waiting closes its input, and returns once the namespace is empty.
        let _ = self.init.0.wait();
    }
}

/// One new cgroup in each version 1 hierarchy. They lie under this process's own, whose limits therefore hold for pods.
struct Cgroups {
    /// The controllers as the kernel lists them, and the folder.
    hierarchies: Vec<(String, PathBuf)>,
    sweeper: Child,
}

impl Cgroups {
    fn create() -> Self {
        let name = format!("testbed-{}", uuid::Uuid::new_v4().simple());
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let hierarchies: Vec<_> = (own.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")))
            .filter(|(controllers, _)| !controllers.is_empty())
            .map(|(controllers, path)| (controllers.to_owned(), mount_point(controllers).join(path).join(&name)))
            .collect();

        // It outlives a killed test, and tries again while the last processes are still ending.
        let sweep = r#"read -r _; for _ in $(seq 120); do find "$@" -ignore_readdir_race -depth -type d -delete; ls -d "$@" | grep -q . || break; sleep 0.5; done"#;
        let mut sweeper = Command::new("sh");
        sweeper.args(["-c", sweep, "sweeper"]).args(hierarchies.iter().map(|(_, folder)| folder)).process_group(0);
        let sweeper = sweeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();

        for (controllers, folder) in &hierarchies {
            fs::create_dir(folder).unwrap();
            if controllers == "cpuset" {
                // A new cpuset is empty, and takes no process.
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    fs::write(folder.join(file), fs::read(folder.with_file_name(file)).unwrap()).unwrap();
                }
                fs::write(folder.join("cgroup.clone_children"), "1").unwrap();
            }
        }
        Self { hierarchies, sweeper }
    }

    #[allow(unsafe_code, reason = "writing to an open file is safe between fork and exec")]
    fn join(&self, command: &mut Command) {
        let open = |(_, folder): &(_, PathBuf)| File::options().write(true).open(folder.join("cgroup.procs")).unwrap();
        let mut lists: Vec<_> = self.hierarchies.iter().map(open).collect();
        // 0 stands for the writer.
        unsafe { command.pre_exec(move || lists.iter_mut().try_for_each(|list| list.write_all(b"0"))) };
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        let _ = self.sweeper.wait();
    }
}

fn mount_point(controllers: &str) -> PathBuf {
    Path::new(CGROUPS).join(controllers.trim_start_matches("name="))
}
