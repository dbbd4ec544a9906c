//! A segment's `.log` file, whose last bytes may so far be only in memory and in the journal.

use std::cell::RefCell;
use std::ops::Deref;
use std::path::PathBuf;
use std::rc::Rc;

use async_lock::Semaphore;
use bytes::Bytes;

use super::files::LazyFile;
use super::segment::Segment;
use super::{Log, Storage};
use crate::host::{Host, Open};
use crate::stored::DiskError;

/// Larger writes are hardly cheaper for each byte.
const WRITE_BYTES: usize = 128 * 1024;

/// Fewer bytes cost less to copy than to keep where the journal has put them.
const SHARED_BYTES_MIN: usize = 512;

/// Whatever reads, syncs, cuts or extends the file calls [`Self::write_staged`] first.
pub(super) struct DataFile<H: Host> {
    file: LazyFile<H>,
    staged: RefCell<Option<Box<Staged>>>,
    /// Held across a write of staged bytes.
    turn: Semaphore,
}

#[derive(Default)]
struct Staged {
    /// Where the file ends.
    position: u64,
    pieces: Vec<Bytes>,
    /// What follows the pieces.
    copies: Vec<u8>,
    /// How much has come since the last write began.
    new_bytes: usize,
}

impl Staged {
    fn push(&mut self, bytes: &Bytes) {
        self.new_bytes += bytes.len();
        if bytes.len() < SHARED_BYTES_MIN {
            self.copies.extend_from_slice(bytes);
        } else {
            self.end_copies();
            self.pieces.push(bytes.clone());
        }
    }

    fn end_copies(&mut self) {
        if !self.copies.is_empty() {
            self.pieces.push(std::mem::take(&mut self.copies).into());
        }
    }
}

impl<H: Host> DataFile<H> {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { file: LazyFile::new(path), staged: RefCell::new(None), turn: Semaphore::new(1) }
    }

    pub(super) fn has_staged(&self) -> bool {
        self.staged.borrow().is_some()
    }

    /// Returns once the file has all that was staged before the call. An error loses nothing.
    pub(super) async fn write_staged(&self, storage: &Storage<H>) -> Result<(), DiskError> {
        if self.staged.borrow().is_none() {
            return Ok(());
        }
        Box::pin(self.write(storage)).await
    }

    async fn write(&self, storage: &Storage<H>) -> Result<(), DiskError> {
        let _turn = self.turn.acquire().await;
        let (position, pieces) = match self.staged.borrow_mut().as_deref_mut() {
            Some(staged) => {
                staged.end_copies();
                staged.new_bytes = 0;
                (staged.position, staged.pieces.clone())
            }
            None => return Ok(()),
        };
        let count = pieces.len();
        let file = self.file.get(storage, Open::Existing).await?;
        storage.write_at((&file, self.path()), position, || pieces.clone()).await?;
        self.staged.borrow_mut().take_if(|staged| {
            staged.position += staged.pieces.drain(..count).map(|it| it.len() as u64).sum::<u64>();
            staged.new_bytes == 0
        });
        Ok(())
    }

    /// For a file that is about to lose its name, which another may then take.
    async fn discard_staged(&self) {
        let _turn = self.turn.acquire().await;
        self.staged.take();
    }
}

impl<H: Host> Deref for DataFile<H> {
    type Target = LazyFile<H>;

    fn deref(&self) -> &LazyFile<H> {
        &self.file
    }
}

impl<H: Host> Log<H> {
    /// Takes the bytes that follow the segment's. The journal has them already.
    pub(super) fn stage(&self, segment: &Rc<Segment<H>>, bytes: &Bytes) {
        let mut staged = segment.data.staged.borrow_mut();
        let empty = || Box::new(Staged { position: segment.size_bytes(), ..Staged::default() });
        let staged = staged.get_or_insert_with(empty);
        let was_full = staged.new_bytes >= WRITE_BYTES;
        staged.push(bytes);
        if !was_full && staged.new_bytes >= WRITE_BYTES {
            let (segment, storage) = (Rc::clone(segment), Rc::clone(&self.storage));
            // If it fails, it is tried again before the journal lets go of the bytes.
            self.host().spawn(async move { _ = segment.data.write_staged(&storage).await });
        }
    }

    pub(super) async fn write_staged(&self) -> Result<(), DiskError> {
        for segment in self.segments_where(|segment| segment.data.staged.borrow().is_some()) {
            segment.data.write_staged(&self.storage).await?;
        }
        Ok(())
    }

    pub(super) async fn discard_staged(&self) {
        for segment in self.segments_where(|segment| segment.data.staged.borrow().is_some()) {
            segment.data.discard_staged().await;
        }
    }
}
