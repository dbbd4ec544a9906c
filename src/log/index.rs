//! Kafka's sparse index files. Only the newest entries are in memory; the rest are read by the page.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use bytes::{Buf, BufMut, Bytes};

use super::Storage;
use super::files::LazyFile;
use crate::host::{Host, Open, Urgency};
use crate::stored::{DiskError, During};

pub(super) const PAGE_ENTRIES: usize = 512;

/// Any field that is searched by rises from one entry of an index to the next.
pub(super) trait Entry: Copy {
    const BYTES: usize;
    fn put(self, out: &mut Vec<u8>);
    fn get(bytes: &[u8]) -> Self;
}

/// A batch's last offset, less the segment's base, and where the batch starts.
#[derive(Clone, Copy)]
pub(super) struct OffsetEntry {
    pub(super) offset_delta: u32,
    pub(super) position: u32,
}

/// The greatest timestamp so far, and the last offset of the batch that first had it.
#[derive(Clone, Copy)]
pub(super) struct TimeEntry {
    pub(super) timestamp_ms: i64,
    pub(super) offset_delta: u32,
}

impl Entry for OffsetEntry {
    const BYTES: usize = 8;

    fn put(self, out: &mut Vec<u8>) {
        out.put_u32(self.offset_delta);
        out.put_u32(self.position);
    }

    fn get(mut bytes: &[u8]) -> Self {
        Self { offset_delta: bytes.get_u32(), position: bytes.get_u32() }
    }
}

impl Entry for TimeEntry {
    const BYTES: usize = 12;

    fn put(self, out: &mut Vec<u8>) {
        out.put_i64(self.timestamp_ms);
        out.put_u32(self.offset_delta);
    }

    fn get(mut bytes: &[u8]) -> Self {
        Self { timestamp_ms: bytes.get_i64(), offset_delta: bytes.get_u32() }
    }
}

pub(super) struct Index<H: Host, E> {
    pub(super) file: LazyFile<H>,
    written: Cell<usize>,
    /// None until the file is known to exist.
    synced: Cell<Option<usize>>,
    /// The entries after the written ones.
    pending: RefCell<Vec<E>>,
    /// The first entry of each page that a search has read, so that the next reads only one page.
    firsts: RefCell<BTreeMap<usize, E>>,
    /// A page that was read across a rewind may hold entries that are gone.
    rewinds: Cell<u32>,
}

/// What an index takes to another shard.
pub(super) struct PackedIndex<E> {
    written: usize,
    synced: Option<usize>,
    pending: Vec<E>,
}

impl<H: Host, E: Entry> Index<H, E> {
    /// An index whose file holds `synced` entries, or need not exist yet.
    pub(super) fn new(path: PathBuf, synced: usize) -> Self {
        Self {
            file: LazyFile::new(path),
            written: Cell::new(synced),
            synced: Cell::new((synced > 0).then_some(synced)),
            pending: RefCell::default(),
            firsts: RefCell::default(),
            rewinds: Cell::new(0),
        }
    }

    pub(super) fn pack(&self) -> PackedIndex<E> {
        let pending = self.pending.borrow().clone();
        PackedIndex { written: self.written.get(), synced: self.synced.get(), pending }
    }

    pub(super) fn unpack(&self, packed: PackedIndex<E>) {
        self.written.set(packed.written);
        self.synced.set(packed.synced);
        self.pending.replace(packed.pending);
    }

    /// Changes whenever its segment is cut.
    pub(super) fn rewinds(&self) -> u32 {
        self.rewinds.get()
    }

    pub(super) fn len(&self) -> usize {
        self.written.get() + self.pending.borrow().len()
    }

    pub(super) fn len_bytes(&self) -> u64 {
        (self.len() * E::BYTES) as u64
    }

    pub(super) fn push(&self, entry: E) {
        self.pending.borrow_mut().push(entry);
    }

    pub(super) fn has_full_page(&self) -> bool {
        self.pending.borrow().len() >= PAGE_ENTRIES
    }

    /// Writes the pending entries. Two calls at once write the same bytes to the same place.
    pub(super) async fn write(&self, storage: &Storage<H>) -> Result<H::File, DiskError> {
        let file = self.file.get(storage, Open::OrCreate).await?;
        let (position, len) = ((self.written.get() * E::BYTES) as u64, self.len());
        let mut bytes = Vec::new();
        self.pending.borrow().iter().for_each(|entry| entry.put(&mut bytes));
        if !bytes.is_empty() {
            let bytes = Bytes::from(bytes);
            storage.write_at((&file, self.file.path()), position, || vec![bytes.clone()]).await?;
            let newly_written = len.saturating_sub(self.written.get());
            self.pending.replace_with(|pending| pending[newly_written..].to_vec());
            self.written.update(|written| written + newly_written);
        }
        Ok(file)
    }

    pub(super) async fn sync(
        &self,
        storage: &Storage<H>,
        urgency: Urgency,
    ) -> Result<(), DiskError> {
        let len = self.len();
        if self.synced.get() != Some(len) {
            let file = self.write(storage).await?;
            if len > 0 {
                storage.host.sync(&file, urgency).await.during("sync", self.file.path())?;
            }
            self.synced.set(Some(len));
        }
        Ok(())
    }

    /// Forgets all but the first `len` entries. The file keeps them until [`Self::trim`].
    pub(super) fn rewind(&self, len: usize) {
        self.pending.borrow_mut().truncate(len.saturating_sub(self.written.get()));
        self.written.update(|written| written.min(len));
        self.synced.update(|synced| synced.map(|synced| synced.min(len)));
        self.firsts.borrow_mut().clear();
        self.rewinds.update(|rewinds| rewinds.wrapping_add(1));
    }

    /// Cuts from the file whatever follows the written entries.
    pub(super) async fn trim(&self, storage: &Storage<H>) -> Result<(), DiskError> {
        let file = self.file.get(storage, Open::OrCreate).await?;
        let len_bytes = (self.written.get() * E::BYTES) as u64;
        storage.host.truncate(&file, len_bytes).await.during("truncate", self.file.path())
    }

    /// Finds the last entry that is `before` what is sought, and how many there are up to it.
    pub(super) async fn search(
        &self,
        storage: &Storage<H>,
        before: impl Fn(&E) -> bool,
    ) -> Result<Option<(usize, E)>, DiskError> {
        let last_of = |entries: &[E], skipped: usize| {
            let count = entries.partition_point(&before);
            entries[..count].last().map(|&entry| (skipped + count, entry))
        };
        let (written, rewinds) = (self.written.get(), self.rewinds.get());
        if let Some(found) = last_of(&self.pending.borrow(), written) {
            return Ok(Some(found));
        }
        // The pages below `low` start before what is sought, and those from `high` on do not.
        let (mut low, mut high) = (0, written.div_ceil(PAGE_ENTRIES));
        while low < high {
            let middle = low.midpoint(high);
            let known = self.firsts.borrow().get(&middle).copied();
            let first = match known {
                Some(first) => first,
                None => self.read_page(storage, middle, written).await?[0],
            };
            if known.is_none() && rewinds == self.rewinds.get() {
                self.firsts.borrow_mut().insert(middle, first);
            }
            if before(&first) { low = middle + 1 } else { high = middle }
        }
        let Some(page) = low.checked_sub(1) else { return Ok(None) };
        Ok(last_of(&self.read_page(storage, page, written).await?, page * PAGE_ENTRIES))
    }

    /// The entries at these places, as far as there are any.
    pub(super) async fn read(
        &self,
        storage: &Storage<H>,
        places: Range<usize>,
    ) -> Result<Vec<E>, DiskError> {
        let written = self.written.get();
        let (skipped, end) =
            (places.start.saturating_sub(written), places.end.saturating_sub(written));
        let pending = Vec::from_iter(self.pending.borrow().iter().take(end).skip(skipped).copied());
        if places.start >= written {
            return Ok(pending);
        }
        let mut entries = self.read_written(storage, places.start..places.end.min(written)).await?;
        entries.extend(pending);
        Ok(entries)
    }

    async fn read_page(
        &self,
        storage: &Storage<H>,
        page: usize,
        written: usize,
    ) -> Result<Vec<E>, DiskError> {
        let first = page * PAGE_ENTRIES;
        self.read_written(storage, first..written.min(first + PAGE_ENTRIES)).await
    }

    async fn read_written(
        &self,
        storage: &Storage<H>,
        places: Range<usize>,
    ) -> Result<Vec<E>, DiskError> {
        let (first, len, path) = (places.start, places.len() * E::BYTES, self.file.path());
        let file = self.file.get(storage, Open::Existing).await?;
        let read = storage.host.read_at(&file, (first * E::BYTES) as u64, len);
        let bytes = read.await.during("read", path)?;
        if bytes.len() < len {
            return Err(DiskError::damaged(path, "it is shorter than it was"));
        }
        Ok(bytes.chunks_exact(E::BYTES).map(E::get).collect())
    }
}
