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
use crate::stored::{DiskError, During};

/// Larger writes are hardly cheaper for each byte.
const WRITE_BYTES: usize = 128 * 1024;

/// Whatever reads, syncs, cuts or extends the file calls [`Self::write_staged`] first.
pub(super) struct DataFile<H: Host> {
    file: LazyFile<H>,
    staged: RefCell<Option<Box<Staged>>>,
    /// Held across a write of staged bytes.
    turn: Semaphore,
}

struct Staged {
    /// Where the file ends.
    position: u64,
    /// Being written, or left by a write that has failed.
    leaving: Vec<Bytes>,
    later: Vec<u8>,
}

impl<H: Host> DataFile<H> {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { file: LazyFile::new(path), staged: RefCell::new(None), turn: Semaphore::new(1) }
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
            Some(Staged { position, leaving, later }) => {
                leaving.push(std::mem::take(later).into());
                leaving.retain(|piece| !piece.is_empty());
                (*position, leaving.clone())
            }
            None => return Ok(()),
        };
        let file = self.file.get(storage, Open::Existing).await?;
        storage.host.write_at(&file, position, pieces).await.during("write", self.path())?;
        self.staged.borrow_mut().take_if(|staged| {
            staged.position += staged.leaving.drain(..).map(|it| it.len() as u64).sum::<u64>();
            staged.later.is_empty()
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
    /// Takes, by `fill`, the `len` bytes that follow the segment's. The journal has them already.
    pub(super) fn stage(
        &self,
        segment: &Rc<Segment<H>>,
        len: usize,
        fill: impl FnOnce(&mut Vec<u8>),
    ) {
        let mut staged = segment.data.staged.borrow_mut();
        let position = segment.size_bytes();
        let empty = || Box::new(Staged { position, leaving: Vec::new(), later: Vec::new() });
        let later = &mut staged.get_or_insert_with(empty).later;
        let was_full = later.len() >= WRITE_BYTES;
        later.reserve(len);
        fill(later);
        if !was_full && later.len() >= WRITE_BYTES {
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
