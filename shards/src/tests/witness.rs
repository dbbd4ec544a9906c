//! Checks at every completion, in every test, that what the entry named is still there.
//!
//! A sanitizer cannot see the kernel's accesses. So this repeats them, at the last moment at which
//! the kernel could have made them, and `tests/sanitize` reports any memory that has been freed.

use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::panic::catch_unwind;

use io_uring::{opcode, squeue, types};

use super::*;

/// The start of the kernel's `io_uring_sqe`.
#[repr(C)]
struct Head {
    opcode: u8,
    _flags: u8,
    _priority: u16,
    fd: i32,
    offset: u64,
    address: u64,
    len: u32,
}

pub(crate) struct Witness {
    head: Head,
    file: Option<(libc::dev_t, libc::ino_t)>,
}

impl Witness {
    pub(crate) fn of(entry: &squeue::Entry) -> Self {
        // SAFETY: an entry is the kernel's struct, with every field set, and `Head` is all integers.
        let head: Head = unsafe { std::mem::transmute_copy(entry) };
        Self { file: identity(head.fd), head }
    }

    /// A zero-copy send's notification says nothing of its socket.
    pub(crate) fn check(&self, is_notification: bool) {
        let Head { opcode: code, fd, offset, address, len, .. } = self.head;
        assert!(
            is_notification || identity(fd) == self.file,
            "descriptor {fd} was closed under operation {code}"
        );
        match code {
            opcode::Read::CODE | opcode::Recv::CODE | opcode::Send::CODE => {
                touch(address, len as usize);
            }
            opcode::Writev::CODE => touch_vectors(address, len as usize),
            opcode::SendMsg::CODE | opcode::SendMsgZc::CODE => {
                let header: libc::msghdr = read(address);
                touch_vectors(header.msg_iov as u64, header.msg_iovlen as _);
            }
            opcode::Connect::CODE => touch(address, offset as usize),
            opcode::MkDirAt::CODE | opcode::OpenAt::CODE | opcode::UnlinkAt::CODE => {
                touch(address, 1);
            }
            opcode::RenameAt::CODE => [address, offset].into_iter().for_each(|path| touch(path, 1)),
            opcode::Accept::CODE
            | opcode::Fallocate::CODE
            | opcode::Fsync::CODE
            | opcode::Nop::CODE
            | opcode::PollAdd::CODE => {}
            _ => panic!("say here what operation {code} points to"),
        }
    }
}

fn identity(fd: i32) -> Option<(libc::dev_t, libc::ino_t)> {
    // SAFETY: all zeros is a valid `stat`, and the call writes only to it.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(fd, &mut status) == 0).then_some((status.st_dev, status.st_ino))
    }
}

fn touch_vectors(address: u64, count: usize) {
    for place in 0..count {
        let vector: libc::iovec = read(address + (place * size_of::<libc::iovec>()) as u64);
        touch(vector.iov_base as u64, vector.iov_len);
    }
}

/// Both ends, since one allocation holds all that is between. A provided buffer has no address.
fn touch(address: u64, len: usize) {
    if address != 0 && len > 0 {
        read::<MaybeUninit<u8>>(address);
        read::<MaybeUninit<u8>>(address + len as u64 - 1);
    }
}

fn read<T>(address: u64) -> T {
    // SAFETY: the submitter's promise, which this is here to test.
    unsafe { (address as *const T).read_volatile() }
}

#[test]
fn a_descriptor_that_is_closed_under_its_operation_is_noticed() {
    on_shard(async || {
        let (_socket, peer) = connection().await;
        let entry = opcode::PollAdd::new(types::Fd(peer.as_raw_fd()), libc::POLLIN as u32).build();
        // SAFETY: the entry has no pointer, and the kernel has its file before the number is freed.
        let poll = begun(unsafe { ring::submit(entry, ()) }).await;
        turn().await;
        drop((peer, poll));
        let panic =
            std::iter::repeat_with(|| catch_unwind(|| ring::enter(None))).find_map(Result::err);
        assert!(panic.unwrap().downcast::<String>().unwrap().contains("was closed under"));
    });
}
