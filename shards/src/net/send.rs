//! Sending buffers and file ranges, in order, by the cheapest way for each.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use io_uring::opcode;

use super::Socket;
use super::tls::{RECORD_BYTES, Tls};
use crate::fs::File;
use crate::ring::{self, Gather};
use crate::{Budget, Charge, Priority, helper};

/// From here on `sendfile` costs less than a read and a send.
const SEND_FILE_BYTES_MIN: usize = 64 * 1024;
/// From here on pinning pages costs less than copying them.
const ZERO_COPY_BYTES_MIN: usize = 64 * 1024;
/// On average. Each piece pins a page and a packet takes few, so small pieces make tiny packets.
const ZERO_COPY_PIECE_BYTES_MIN: usize = 4 * 1024;
/// About how much of files a connection reads ahead of its socket, and so holds when that stalls.
const READ_AHEAD_BYTES: usize = 128 * 1024;
/// For what a shard has read or encrypted, and not yet sent. Past it, connections go on by as much
/// as one TLS record holds.
const STAGED_BYTES_MAX: usize = 8 << 20;

thread_local! {
    static STAGED: Budget = Budget::new(STAGED_BYTES_MAX);
}

/// A part of what a socket sends.
#[derive(Debug)]
pub enum Piece<F = File> {
    /// Bytes in memory.
    Bytes(Bytes),
    /// Bytes in a file. The socket may refer to them after the send, so they must never change.
    File(FileRange<F>),
}

/// A stretch of a file, which keeps the file open.
#[derive(Clone, Debug)]
pub struct FileRange<F = File> {
    /// The file.
    pub file: F,
    /// Where the stretch starts.
    pub position: u64,
    /// Its length.
    pub len: usize,
}

/// Pieces that will leave in one vectored send.
#[derive(Default)]
struct Run {
    pieces: Vec<Bytes>,
    /// The ranges still to be read, each with its place in `pieces`.
    reads: Vec<(usize, FileRange)>,
    read_bytes: usize,
    /// Pays for those, unless the run is short.
    charge: Option<Charge>,
    /// The budget has run out, so the run ends early.
    is_short: bool,
}

impl Run {
    /// Takes up to `room_bytes` off the front of `pieces`.
    fn take(pieces: &mut VecDeque<Piece>, mut room_bytes: usize) -> Self {
        let mut run = Self::default();
        while room_bytes > 0
            && let Some(piece) = pieces.front_mut()
        {
            let len = piece.len().min(room_bytes);
            match piece {
                Piece::Bytes(bytes) => run.pieces.push(bytes.split_to(len)),
                Piece::File(range) => run.take_from(range, len),
            }
            room_bytes -= len;
            pieces.pop_front_if(|piece| piece.len() == 0);
        }
        run
    }

    fn take_from(&mut self, range: &mut FileRange, len: usize) {
        self.reads.push((self.pieces.len(), FileRange { len, ..range.clone() }));
        self.pieces.push(Bytes::new());
        self.read_bytes += len;
        range.position += len as u64;
        range.len -= len;
    }

    async fn read(&mut self) -> io::Result<()> {
        let reads = self.reads.iter().map(|(_, at)| at.file.read_at(at.position, at.len));
        for (bytes, (place, range)) in try_join_all(reads).await?.into_iter().zip(&self.reads) {
            if bytes.len() < range.len {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.pieces[*place] = bytes;
        }
        Ok(())
    }
}

impl Piece {
    fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::File(range) => range.len,
        }
    }
}

impl Socket {
    /// Sends all the pieces. After an error, or if the future is dropped, the stream is broken and
    /// must be closed.
    pub async fn send(&self, pieces: Vec<Piece>) -> io::Result<()> {
        if let Some(tls) = &self.tls {
            return Box::pin(self.send_encrypted(tls, pieces.into())).await;
        }
        let mut run = Run::default();
        for piece in pieces {
            match piece {
                Piece::Bytes(bytes) => run.pieces.push(bytes),
                Piece::File(range) => Box::pin(self.send_range(&mut run, range)).await?,
            }
        }
        self.send_run(run, 0).await
    }

    async fn send_encrypted(&self, tls: &Tls, mut pieces: VecDeque<Piece>) -> io::Result<()> {
        let mut left: usize = pieces.iter().map(Piece::len).sum();
        while left > 0 {
            let wanted = left.min(READ_AHEAD_BYTES);
            let charge = STAGED.with(|budget| budget.try_take(wanted));
            let len = if charge.is_some() { wanted } else { wanted.min(RECORD_BYTES) };
            left -= len;
            let mut run = Run::take(&mut pieces, len);
            if !run.reads.is_empty() {
                run.read().await?;
            }
            let records = tls.session().encrypt(&run.pieces)?;
            run = Run { pieces: vec![records.into()], ..Run::default() };
            self.send_run(run, if left > 0 { libc::MSG_MORE } else { 0 }).await?;
        }
        tls.session().is_sending = false;
        Ok(())
    }

    async fn send_range(&self, run: &mut Run, mut range: FileRange) -> io::Result<()> {
        if range.len >= SEND_FILE_BYTES_MIN && helper::has_free_sender() {
            self.send_run(std::mem::take(run), libc::MSG_MORE).await?;
            range = self.send_file(range).await?;
        }
        while range.len > 0 {
            if run.read_bytes >= if run.is_short { RECORD_BYTES } else { READ_AHEAD_BYTES } {
                self.send_run(std::mem::take(run), libc::MSG_MORE).await?;
            }
            let wanted = range.len.min(READ_AHEAD_BYTES);
            let open = || STAGED.with(|budget| budget.open(Priority::Control));
            run.is_short |= !run.charge.get_or_insert_with(open).try_grow(wanted);
            run.take_from(&mut range, if run.is_short { wanted.min(RECORD_BYTES) } else { wanted });
        }
        Ok(())
    }

    async fn send_run(&self, mut run: Run, flags: libc::c_int) -> io::Result<()> {
        if !run.reads.is_empty() {
            run.read().await?;
        }
        // Left to wait by itself, a send to a half-closed peer ends up blocking a kernel worker.
        let flags = flags | libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;
        self.send_gathered(run.pieces.into(), flags as u32).await
    }

    async fn send_gathered(&self, mut gather: Gather, flags: u32) -> io::Result<()> {
        let mut zero_copy = self.zero_copy
            && gather.len_bytes()
                >= ZERO_COPY_BYTES_MIN.max(gather.count() * ZERO_COPY_PIECE_BYTES_MIN);
        while !gather.is_empty() {
            let count;
            if zero_copy {
                count = self.send_zero_copy(gather.share(), flags).await;
            } else {
                (count, gather) = self.send_copy(gather, flags).await;
            }
            match count.map_err(|error| (error.raw_os_error(), error)) {
                Ok(count) => gather.advance(count),
                Err((Some(libc::EAGAIN), _)) => self.writable().await?,
                // Pinned pages count against the memlock limit. Past it, copy.
                Err((Some(libc::ENOMEM | libc::ENOBUFS | libc::EOPNOTSUPP), _)) if zero_copy => {
                    zero_copy = false;
                }
                Err((_, error)) => return Err(error),
            }
        }
        Ok(())
    }

    async fn send_copy(&self, mut gather: Gather, flags: u32) -> (io::Result<usize>, Gather) {
        let (entry, header) = match gather.vectors() {
            [only] => {
                let len = only.iov_len.min(i32::MAX as usize) as u32;
                let entry = opcode::Send::new(self.fd(), only.iov_base.cast(), len);
                (entry.flags(flags as i32).build(), None)
            }
            vectors => {
                let header = message_header(vectors);
                (opcode::SendMsg::new(self.fd(), &*header).flags(flags).build(), Some(header))
            }
        };
        let held = (gather, header, Arc::clone(&self.stream));
        // SAFETY: the pieces, their vectors, the boxed header and the socket are held.
        let (count, held) = unsafe { ring::submit(entry, held) }.await;
        (count, held.0)
    }

    async fn send_zero_copy(&self, mut gather: Gather, flags: u32) -> io::Result<usize> {
        let header = message_header(gather.vectors());
        let entry = opcode::SendMsgZc::new(self.fd(), &*header).flags(flags).build();
        // SAFETY: the socket is held, and the pieces, their vectors and the boxed header are lent.
        unsafe { ring::submit_zero_copy(entry, Arc::clone(&self.stream), (gather, header)) }.await
    }
}

fn message_header(vectors: &mut [libc::iovec]) -> Box<libc::msghdr> {
    // SAFETY: all zeros is a header with no address, vectors or control data.
    let mut header: Box<libc::msghdr> = Box::new(unsafe { std::mem::zeroed() });
    header.msg_iov = vectors.as_mut_ptr();
    header.msg_iovlen = vectors.len() as _;
    header
}
