//! File to socket by `sendfile`, which moves references to pages and copies none.
//!
//! The ring could splice instead. But reading ahead keeps a core busy for milliseconds, and the
//! ring's workers do not give way to the shard, as the senders do.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use rustix::io::Errno;

use super::backlog::{self, Stretch};
use super::{FileRange, Socket};
use crate::helper;

impl Socket {
    /// Returns what is left when it finds no sender free. A disk that hangs may take them all at
    /// any time, and must not stop the other disks' readers.
    pub(super) async fn send_file(&self, mut range: FileRange) -> io::Result<FileRange> {
        while range.len > 0 && helper::has_free_sender() {
            let (stream, stale) = (Arc::clone(&self.stream), backlog::take_stale());
            let from_disk;
            (range, from_disk) = helper::run_on_sender(move || {
                stale.into_iter().for_each(Stretch::evict);
                let (start, read_before) = (range.position, backlog::bytes_read_from_disk());
                send_what_fits(&stream, &mut range)?;
                let read_bytes = backlog::bytes_read_from_disk() - read_before;
                let from_disk = Stretch::new(&range.file, start..range.position, read_bytes);
                Ok((range, from_disk))
            })
            .await?;
            from_disk.into_iter().for_each(backlog::remember);
            if range.len > 0 {
                self.writable().await?;
            }
        }
        Ok(range)
    }
}

/// Waits for the disk, and never for the socket. Leaves the rest in `range`.
///
/// It may outlast its send and its shard, so its caller owns both descriptors.
fn send_what_fits(stream: &TcpStream, range: &mut FileRange) -> io::Result<()> {
    while range.len > 0 {
        let file = range.file.descriptor();
        match rustix::fs::sendfile(stream, file, Some(&mut range.position), range.len) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => range.len -= count,
            Err(Errno::AGAIN) => break,
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
