//! File to socket through a pipe, which moves references to pages and copies none.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;

use io_uring::{opcode, types};
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

use super::{FileRange, Socket};
use crate::ring;

/// The most that an ordinary user may ask for by default.
const PIPE_BYTES: usize = 1024 * 1024;
/// Each stalled reader keeps a pipe. Past this many, ranges are read into memory.
pub(crate) const PIPES_MAX: usize = 64;
const SPARE_PIPES_MAX: usize = 4;

thread_local! {
    static SPARE: RefCell<Vec<Pipe>> = const { RefCell::new(Vec::new()) };
    static PIPES: Cell<usize> = const { Cell::new(0) };
}

/// An empty pipe.
pub(super) struct Pipe(Rc<Ends>);

struct Ends {
    read: OwnedFd,
    write: OwnedFd,
}

impl Drop for Ends {
    fn drop(&mut self) {
        PIPES.set(PIPES.get() - 1);
    }
}

impl Pipe {
    pub(super) fn take() -> Option<Self> {
        SPARE.with_borrow_mut(Vec::pop).or_else(Self::create)
    }

    fn create() -> Option<Self> {
        if PIPES.get() >= PIPES_MAX {
            return None;
        }
        let (read, write) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // A user who has used up the pipe allowance gets a pipe too small to be worth it.
        fcntl_setpipe_size(&write, PIPE_BYTES)
            .or_else(|_| fcntl_setpipe_size(&write, 1 << 16))
            .ok()?;
        PIPES.set(PIPES.get() + 1);
        Some(Self(Rc::new(Ends { read, write })))
    }

    /// Sends the range. Only a pipe that got to the end is used again: any other may still hold
    /// this connection's bytes.
    pub(super) async fn splice(self, mut range: FileRange, socket: &Socket) -> io::Result<()> {
        while range.len > 0 {
            let mut piped = self.fill(&range).await?;
            range.position += piped as u64;
            range.len -= piped;
            while piped > 0 {
                match self.drain(socket, piped, range.len > 0).await {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        socket.writable().await?;
                    }
                    sent => piped -= sent?,
                }
            }
        }
        SPARE
            .with_borrow_mut(|spare| spare.extend((spare.len() < SPARE_PIPES_MAX).then_some(self)));
        Ok(())
    }

    async fn fill(&self, range: &FileRange) -> io::Result<usize> {
        let (pipe, len) = (types::Fd(self.0.write.as_raw_fd()), range.len.min(PIPE_BYTES) as u32);
        let entry = opcode::Splice::new(range.file.fd(), range.position as i64, pipe, -1, len);
        let held = (range.file.clone(), Rc::clone(&self.0));
        // SAFETY: the file and the pipe are held.
        progress(unsafe { ring::submit(entry.build(), held) }.await.0?)
    }

    async fn drain(&self, socket: &Socket, len: usize, more: bool) -> io::Result<usize> {
        let pipe = types::Fd(self.0.read.as_raw_fd());
        let flags = libc::SPLICE_F_NONBLOCK | if more { libc::SPLICE_F_MORE } else { 0 };
        let entry = opcode::Splice::new(pipe, -1, socket.fd(), -1, len as u32).flags(flags);
        let held = (socket.clone(), Rc::clone(&self.0));
        // SAFETY: the socket and the pipe are held.
        progress(unsafe { ring::submit(entry.build(), held) }.await.0?)
    }
}

fn progress(count: usize) -> io::Result<usize> {
    if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(count) }
}
