//! What this host lets the engine do, and what to tell the operator when it is not enough.

use std::io;

use io_uring::{IoUring, Probe, opcode};
use rustix::thread::{CpuSet, sched_getaffinity};

const KERNEL_MIN: (u32, u32) = (6, 1);

const OPCODES: [(u8, &str); 17] = [
    (opcode::Accept::CODE, "ACCEPT"),
    (opcode::AsyncCancel::CODE, "ASYNC_CANCEL"),
    (opcode::Close::CODE, "CLOSE"),
    (opcode::Connect::CODE, "CONNECT"),
    (opcode::Fsync::CODE, "FSYNC"),
    (opcode::MkDirAt::CODE, "MKDIRAT"),
    (opcode::Nop::CODE, "NOP"),
    (opcode::OpenAt::CODE, "OPENAT"),
    (opcode::PollAdd::CODE, "POLL_ADD"),
    (opcode::Read::CODE, "READ"),
    (opcode::Recv::CODE, "RECV"),
    (opcode::RenameAt::CODE, "RENAMEAT"),
    (opcode::Send::CODE, "SEND"),
    (opcode::SendMsg::CODE, "SENDMSG"),
    (opcode::SendMsgZc::CODE, "SENDMSG_ZC"),
    (opcode::UnlinkAt::CODE, "UNLINKAT"),
    (opcode::Writev::CODE, "WRITEV"),
];

/// Why a shard cannot run here. Each message says what to change.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum StartError {
    #[error("Linux 6.1 or later is needed, and this kernel is {0}")]
    OldKernel(String),
    #[error(
        "io_uring is turned off (kernel.io_uring_disabled={0}): run `sysctl kernel.io_uring_disabled=0`, \
         or set it to 1 and put this user in the group that kernel.io_uring_group names"
    )]
    Disabled(u8),
    #[error(
        "io_uring is filtered or left out of this kernel ({0}): in a container or service, allow \
         io_uring_setup, io_uring_enter and io_uring_register in the seccomp profile \
         (Docker: --security-opt seccomp=<profile>); a kernel needs CONFIG_IO_URING"
    )]
    Filtered(io::Error),
    #[error("this kernel's io_uring lacks the {0} operation")]
    MissingOpcode(&'static str),
    #[error("not enough locked memory for io_uring: raise `ulimit -l` (systemd: LimitMEMLOCK)")]
    LockedMemory,
    #[error("cannot run on core {0}: it is offline, or outside this process's affinity or cpuset")]
    Core(usize),
    #[error("cannot start a shard: {0}")]
    Other(io::Error),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        let sysctl = std::fs::read_to_string("/proc/sys/kernel/io_uring_disabled");
        explain(error, sysctl.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0))
    }
}

fn explain(error: io::Error, disabled: u8) -> StartError {
    match error.raw_os_error() {
        Some(libc::EPERM) if disabled != 0 => StartError::Disabled(disabled),
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => StartError::Filtered(error),
        Some(libc::ENOMEM) => StartError::LockedMemory,
        _ => StartError::Other(error),
    }
}

/// Checks the kernel's version, and that io_uring answers and has every operation in use.
pub fn check_support() -> Result<(), StartError> {
    check_release(&rustix::system::uname().release().to_string_lossy())?;
    let ring = IoUring::new(2)?;
    let mut probe = Probe::new();
    ring.submitter().register_probe(&mut probe)?;
    ring.submit()?;
    match OPCODES.iter().find(|(code, _)| !probe.is_supported(*code)) {
        Some((_, name)) => Err(StartError::MissingOpcode(name)),
        None => Ok(()),
    }
}

fn check_release(release: &str) -> Result<(), StartError> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < KERNEL_MIN => {
            Err(StartError::OldKernel(release.to_owned()))
        }
        // An odd release name proves nothing: the opcodes decide.
        _ => Ok(()),
    }
}

/// The cores that this process may run on, as `taskset` and cpusets have left them.
pub fn allowed_cores() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(Some(rustix::process::getpid()))?;
    Ok((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_before_the_floor_are_refused() {
        for (release, works) in
            [("5.15.0-91-generic", false), ("6.0.19", false), ("6.1.0", true), ("10.0", true)]
        {
            assert_eq!(check_release(release).is_ok(), works, "{release}");
        }
    }

    #[test]
    fn a_refusal_says_what_to_change() {
        for (errno, disabled, advice) in [
            (libc::EPERM, 2, "sysctl kernel.io_uring_disabled=0"),
            (libc::EPERM, 0, "seccomp"),
            (libc::ENOSYS, 0, "seccomp"),
            (libc::ENOMEM, 0, "ulimit -l"),
        ] {
            let message = explain(io::Error::from_raw_os_error(errno), disabled).to_string();
            assert!(message.contains(advice), "{message}");
        }
    }
}
