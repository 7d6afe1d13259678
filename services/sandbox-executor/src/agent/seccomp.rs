//! The system calls refused in a jail. The agent installs the filter on itself, so every backend has the same one.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

#[rustfmt::skip]
const FORBIDDEN: &[c_long] = &[
    // Into other processes.
    SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd, SYS_process_madvise, SYS_kcmp,
    // Slowing the agent down.
    SYS_setpriority, SYS_ioprio_set,
    // Out of the jail's mounts and namespaces.
    SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_open_tree, SYS_move_mount, SYS_fsopen, SYS_fsconfig,
    SYS_fsmount, SYS_fspick, SYS_mount_setattr, SYS_unshare, SYS_setns, SYS_open_by_handle_at,
    // Parts of the kernel that a shell has no use for.
    SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_keyctl, SYS_add_key, SYS_request_key, SYS_io_uring_setup,
    SYS_io_uring_enter, SYS_io_uring_register, SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load,
    SYS_kexec_file_load, SYS_reboot, SYS_syslog,
    // Memory that no limit counts, and that outlives its command.
    SYS_shmget, SYS_msgget, SYS_semget, SYS_mq_open,
];

/// Reported as missing, so that libraries fall back: from clone3, whose flags a filter cannot read, to clone; and from
/// memory files, which no limit counts, to /dev/shm.
const MISSING: &[c_long] = &[SYS_clone3, SYS_memfd_create, SYS_memfd_secret];

/// Allowed only on the caller itself, which is process 0.
const SELF_ONLY: &[c_long] =
    &[SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setparam, SYS_sched_setscheduler, SYS_sched_setattr];

const NAMESPACES: [c_int; 7] =
    [CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWIPC, CLONE_NEWUTS, CLONE_NEWCGROUP];

/// Each filter also kills a process that calls as another architecture.
pub fn install() -> Result<(), seccompiler::Error> {
    seccompiler::apply_filter(&compile(forbidden()?, EPERM)?)?;
    seccompiler::apply_filter(&compile(always(MISSING), ENOSYS)?)?;
    #[cfg(target_arch = "x86_64")]
    seccompiler::apply_filter(&kill_x32())?;
    Ok(())
}

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

fn always(calls: &[c_long]) -> Rules {
    calls.iter().map(|call| (*call, Vec::new())).collect()
}

fn forbidden() -> Result<Rules, BackendError> {
    use SeccompCmpOp::{Eq, MaskedEq, Ne};
    let argument = |index, op, value: c_int| SeccompCondition::new(index, SeccompCmpArgLen::Dword, op, value as u64);
    let when = |index, op, value| SeccompRule::new(vec![argument(index, op, value)?]);

    let mut rules = always(FORBIDDEN);
    for call in SELF_ONLY {
        rules.insert(*call, vec![when(0, Ne, 0)?]);
    }
    let namespaces = NAMESPACES.into_iter().map(|flag| when(0, MaskedEq(flag as u64), flag));
    rules.insert(SYS_clone, namespaces.collect::<Result<_, _>>()?);
    rules.insert(SYS_ioctl, vec![when(1, Eq, TIOCSTI as c_int)?, when(1, Eq, TIOCLINUX as c_int)?]);
    rules.insert(SYS_socket, vec![SeccompRule::new(vec![argument(0, Ne, AF_INET)?, argument(0, Ne, AF_INET6)?])?]);
    // One of a datagram pair can still send to any path, and a read-only mount does not stop that.
    let datagrams = vec![when(1, MaskedEq(0xf), SOCK_DGRAM)?, when(1, MaskedEq(0xf), SOCK_RAW)?];
    rules.insert(SYS_socketpair, [datagrams, vec![when(0, Ne, AF_UNIX)?]].concat());
    Ok(rules)
}

fn compile(rules: Rules, errno: c_int) -> Result<BpfProgram, BackendError> {
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), architecture)?.try_into()
}

/// x32 calls pass as x86-64 but have other numbers, which would slip past the lists above.
#[cfg(target_arch = "x86_64")]
fn kill_x32() -> BpfProgram {
    const X32_BIT: u32 = 0x4000_0000;
    let instruction = |code: u32, jf, k| seccompiler::sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        instruction(BPF_JMP | BPF_JGE | BPF_K, 1, X32_BIT),
        instruction(BPF_RET | BPF_K, 0, SECCOMP_RET_KILL_PROCESS),
        instruction(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW),
    ]
}
