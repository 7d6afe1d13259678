//! What a command cannot see, reach or do.

use std::{
    fs,
    net::{TcpListener, UdpSocket},
    os::unix::net::{UnixDatagram, UnixListener},
    process::Command,
};

use preflight_testbed::process::{Daemon, eventually};

use super::rig::{Backend, Executor, marker, named, outside, public_folder, set_mode, write};

pub fn the_executors_variables_are_nowhere(backend: &Backend) {
    let canary = marker();
    let executor = Executor::start(backend.preflight().env("A_SECRET", &canary), &[]);
    let environ = |pid| fs::read_to_string(format!("/proc/{pid}/environ")).unwrap_or_default();
    assert!(environ(executor.server.process.pid()).contains(&canary));

    let mut sandbox = executor.open();
    let names = sandbox.ok("env | cut -d= -f1 | sort | tr '\\n' ' '");
    assert_eq!(names, "HOME KUBECONFIG LANG PATH PWD SHLVL _ ");
    assert!(executor.children().into_iter().all(|child| !environ(child).contains(&canary)));
    if sandbox.0.opened.backend.as_ref().unwrap().capabilities.unwrap().isolation {
        let all = sandbox.run("cat /proc/*/environ /proc/*/cmdline").stdout;
        assert!(all.contains("KUBECONFIG") && !all.contains(&canary));
    }
}

pub fn host_files_and_processes_are_out_of_sight(backend: &Backend) {
    let (folder, name) = (public_folder(), marker());
    let (executor, mut sandbox) = backend.open(&[]);
    for file in [write(folder.path(), "canary", "secret", 0o644), executor.server.token_file.clone()] {
        assert!(!outside(&format!("cat {file}")).is_empty());
        assert!(sandbox.fails(&format!("cat {file}")).contains("No such file"));
        sandbox.fails(&format!("cat /proc/1/root{file}"));
    }

    let mut sleeper = Command::new("bash");
    sleeper.args(["-c", &format!("exec -a {name} sleep 600")]);
    let _sleeper = Daemon::spawn(sleeper);
    eventually("the host's process can be seen", || !named(&name).is_empty());
    let seen = sandbox.run("cat /proc/[0-9]*/cmdline").stdout;
    assert!(seen.contains("bash") && !seen.contains(&name), "{seen}");
    // A microVM has processes of its own.
    if sandbox.0.opened.backend.as_ref().unwrap().capabilities.unwrap().limits {
        assert_eq!(sandbox.ok("cd /proc; for p in [0-9]*; do [ $p = $$ ] && echo me || echo $p; done"), "1\nme\n");
    }
    assert_eq!(sandbox.ok("ls /proc/$$/fd; true"), "0\n1\n2\n");
}

pub fn only_the_scratch_folders_are_writable(backend: &Backend) {
    let ((_executor, mut sandbox), name) = (backend.open(&[]), marker());
    assert_eq!(sandbox.ok("pwd"), "/workspace\n");
    for folder in ["/", "/usr", "/usr/bin", "/etc", "/dev", "/home", "/opt/preflight", "/opt/preflight/bin"] {
        let complaint = sandbox.fails(&format!("echo x > {folder}/{name}"));
        assert!(complaint.contains("Read-only") || complaint.contains("Permission denied"), "{complaint}");
    }
    sandbox.fails("echo >> /opt/preflight/bin/jq");
    for folder in ["/workspace", "/tmp", "/dev/shm", "/home/sandbox"] {
        sandbox.ok(&format!("echo x > {folder}/{name}"));
        assert!(!fs::exists(format!("{folder}/{name}")).unwrap());
    }
}

pub fn host_servers_and_sockets_are_unreachable(backend: &Backend) {
    let ((_executor, mut sandbox), folder, name) = (backend.open(&[]), public_folder(), marker());
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("echo > /dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port());
    outside(&connect);
    assert!(sandbox.fails(&connect).contains("refused"));

    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let send = |word| format!("printf {word} > /dev/udp/127.0.0.1/{}", udp.local_addr().unwrap().port());
    sandbox.run(&send("jail"));
    outside(&send("host"));
    let mut first = [0; 4];
    udp.recv(&mut first).unwrap();
    assert_eq!(&first, b"host");

    let (stream, datagram) = (folder.path().join("stream"), folder.path().join("datagram"));
    let _sockets = (UnixListener::bind(&stream).unwrap(), UnixDatagram::bind(&datagram).unwrap());
    [&stream, &datagram].into_iter().for_each(|path| set_mode(path, 0o777));
    let mut probes = vec![
        format!("socket(S, 1, 1, 0) && connect(S, pack(\"Sa*\", 1, \"{}\"))", stream.display()),
        format!("socketpair(S, T, 1, 2, 0) && send(S, 1, 0, pack(\"Sa*\", 1, \"{}\"))", datagram.display()),
    ];
    #[cfg(target_os = "linux")]
    let _abstract = {
        use std::os::{linux::net::SocketAddrExt, unix::net::SocketAddr};
        probes.push(format!("socket(S, 1, 1, 0) && connect(S, pack(\"Sa*\", 1, \"\\0{name}\"))"));
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap()
    };
    for probe in probes {
        let script = format!("perl -e '{probe} or die $!'");
        outside(&script);
        assert!(sandbox.fails(&script).contains("not permitted"));
    }
    assert_eq!(sandbox.ok("tail -n +2 /proc/net/route"), "", "it has a route");
}

/// Makes a system call with arguments that it would reject anyway, and prints the error number.
#[cfg(target_os = "linux")]
fn call(number: libc::c_long) -> String {
    format!("perl -e 'syscall({number}, -1, -1, -1, -1, -1, -1); print $! + 0'")
}

pub fn commands_have_no_privilege_and_no_dangerous_call(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&[]);
    let status = sandbox.ok("cat /proc/self/status");
    for line in ["CapPrm:\t0000000000000000", "CapAmb:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "{status}");
    }
    assert!(!status.contains("Uid:\t0"));
    assert!(sandbox.fails("unshare --user true").contains("not permitted"));

    #[cfg(target_os = "linux")]
    {
        use libc::*;
        let refused = EPERM.to_string();
        // Any user may make these, so outside they fail only for their arguments.
        for number in [SYS_ptrace, SYS_process_vm_readv, SYS_setpriority, SYS_shmget, SYS_chroot, SYS_unshare] {
            assert_ne!(outside(&call(number)), refused, "{number}");
            assert_eq!(sandbox.ok(&call(number)), refused, "{number}");
        }
        #[rustfmt::skip]
        let others = [
            SYS_process_vm_writev, SYS_pidfd_getfd, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_open_tree,
            SYS_move_mount, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_mount_setattr, SYS_setns, SYS_clone,
            SYS_open_by_handle_at, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_keyctl, SYS_add_key,
            SYS_request_key, SYS_io_uring_setup, SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load,
            SYS_ioprio_set, SYS_socket,
        ];
        for number in others {
            assert_eq!(sandbox.ok(&call(number)), refused, "{number}");
        }
        for number in [SYS_clone3, SYS_memfd_create] {
            assert_eq!(sandbox.ok(&call(number)), ENOSYS.to_string(), "{number}");
        }
        let ioctl = |request| format!("perl -e 'syscall({SYS_ioctl}, -1, {request}, 0); print $! + 0'");
        assert_eq!(sandbox.ok(&ioctl(TIOCGWINSZ)), EBADF.to_string());
        assert_eq!([sandbox.ok(&ioctl(TIOCSTI)), sandbox.ok(&ioctl(TIOCLINUX))], [&*refused; 2]);
        if cfg!(target_arch = "x86_64") {
            sandbox.ok(&call(SYS_getpid));
            assert_eq!(sandbox.run(&call(0x4000_0000 | SYS_getpid)).exit.exit_code, 128 + SIGSYS);
        }
    }
}

pub fn commands_cannot_harm_or_read_the_agent(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&[]);
    assert!(sandbox.ok("cat /proc/1/cmdline").contains("sandbox-agent"));
    assert_eq!(sandbox.ok("sleep 600 & kill -KILL $!; wait $!; echo $?"), "137\n");
    sandbox.ok("for signal in KILL STOP TERM INT HUP SEGV SEGV BUS ABRT CHLD; do kill -$signal 1; done");
    sandbox.ok("true");

    for probe in ["ls /proc/PID/fd/", ": < /proc/PID/mem", "cat /proc/PID/environ"] {
        sandbox.ok(&probe.replace("PID", "$$"));
        assert!(sandbox.fails(&probe.replace("PID", "1")).contains("Permission denied"), "{probe}");
    }
    sandbox.ok("prlimit --nofile=8:8 true && taskset $(taskset -p $$ | cut -d: -f2) true");
    for probe in ["prlimit --pid 1 --nofile=0:0", "renice -n 19 -p 1", "taskset -p 1 1"] {
        assert!(sandbox.fails(probe).contains("not permitted"), "{probe}");
    }
    sandbox.ok("chmod 0 /workspace");
    sandbox.ok("chmod 755 /workspace");
}
