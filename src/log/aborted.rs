//! The aborted transactions of a log, in Kafka's `.txnindex` files.
//!
//! A transaction is listed in the segment that holds its marker. A digest of each page of entries
//! stays in memory and in the checkpoint, so a search reads only the pages that it needs, and
//! notices if they are damaged.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::{Buf, BufMut};
use protocol::records::{BatchHeader, Marker, Outcome, crc32c};
use protocol::{Offset, ProducerId};

use super::index::{Entry, Index, PAGE_ENTRIES};
use super::segment::Segment;
use super::{Log, Storage};
use crate::host::{Host, Urgency};
use crate::stored::DiskError;

const RECENT_MAX: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Aborted {
    pub(crate) producer_id: ProducerId,
    pub(crate) first_offset: Offset,
    /// That of its marker.
    pub(crate) last_offset: Offset,
    /// No transaction that ends after this one begins before this offset.
    pub(crate) last_stable_offset: Offset,
}

impl Aborted {
    fn overlaps(&self, offsets: &Range<Offset>) -> bool {
        self.first_offset < offsets.end && self.last_offset >= offsets.start
    }
}

impl<H: Host> Log<H> {
    /// Every aborted transaction that overlaps `offsets`, in the order of their markers.
    ///
    /// Cleaning, truncation and retention take transactions off the list along with their batches.
    /// So the list fits the bytes of a read only if [`Self::generation`] is the same before that
    /// read and after this call. If it is not, read again.
    pub(crate) async fn aborted(&self, offsets: Range<Offset>) -> Result<Vec<Aborted>, DiskError> {
        loop {
            if let Some(found) = self.state.borrow().recent_aborts.find(&offsets) {
                return Ok(found);
            }
            let generation = self.generation();
            let found = Box::pin(self.search_aborted(&offsets)).await;
            if generation == self.generation() {
                return found;
            }
        }
    }

    async fn search_aborted(&self, offsets: &Range<Offset>) -> Result<Vec<Aborted>, DiskError> {
        let (mut found, mut from) = (Vec::new(), offsets.start);
        while let Some((segment, number, page)) = self.next_page(from) {
            if page.first_offset < offsets.end {
                let entries = segment.aborted.read(&self.storage, number, page).await?;
                let is_wanted = |it: &Aborted| it.last_offset >= from && it.overlaps(offsets);
                found.extend(entries.into_iter().filter(is_wanted));
            }
            if page.last_stable_offset >= offsets.end {
                break;
            }
            from = page.last_offset + 1;
        }
        Ok(found)
    }

    /// The first page that has a marker at `from` or later.
    fn next_page(&self, from: Offset) -> Option<(Rc<Segment<H>>, usize, Page)> {
        let state = self.state.borrow();
        state.segments.range(state.place_of(from)..).find_map(|segment| {
            let pages = segment.aborted.pages.borrow();
            let number = pages.partition_point(|page| page.last_offset < from);
            pages.get(number).map(|&page| (Rc::clone(segment), number, page))
        })
    }
}

/// The latest aborts of a log, which are all that a reader near its end needs.
#[derive(Clone)]
pub(super) struct RecentAborts {
    /// Every abort whose marker is at this offset or later is here.
    from: Offset,
    aborts: VecDeque<Aborted>,
}

impl RecentAborts {
    /// Knows that there is none after those of `segments`.
    pub(super) fn after<H: Host>(segments: &VecDeque<Rc<Segment<H>>>) -> Self {
        let last = segments.iter().rev().find_map(|s| s.aborted.pages.borrow().last().copied());
        let from = last.map_or(Offset(i64::MIN), |page| page.last_offset + 1);
        Self { from, aborts: VecDeque::new() }
    }

    pub(super) fn push(&mut self, aborted: Aborted) {
        if self.aborts.len() == RECENT_MAX
            && let Some(oldest) = self.aborts.pop_front()
        {
            self.from = oldest.last_offset + 1;
        }
        self.aborts.push_back(aborted);
    }

    pub(super) fn has_any_from(&self, offset: Offset) -> bool {
        offset < self.from || self.aborts.back().is_some_and(|last| last.last_offset >= offset)
    }

    fn find(&self, offsets: &Range<Offset>) -> Option<Vec<Aborted>> {
        let first = self.aborts.partition_point(|it| it.last_offset < offsets.start);
        let found = self.aborts.range(first..).filter(|it| it.overlaps(offsets));
        (offsets.start >= self.from).then(|| found.copied().collect())
    }
}

/// One segment's list. It has a file only if it has entries.
pub(super) struct AbortedIndex<H: Host> {
    pub(super) entries: Index<H, Aborted>,
    pub(super) pages: RefCell<Vec<Page>>,
}

protocol::message! {
    /// What a page of entries comes to.
    #[derive(Copy)]
    pub(super) struct Page {
        count: u32,
        /// The least of them all. The other offsets are those of the last entry.
        first_offset: Offset = Offset(i64::MAX),
        last_offset: Offset,
        last_stable_offset: Offset,
        /// The sum of the entries' CRCs.
        checksum: u32,
    }
}

impl Page {
    pub(super) fn count_entries(pages: &[Self]) -> usize {
        pages.iter().map(|page| page.count as usize).sum()
    }

    fn with(self, aborted: &Aborted) -> Self {
        let mut bytes = Vec::with_capacity(Aborted::BYTES);
        aborted.put(&mut bytes);
        Self {
            count: self.count + 1,
            first_offset: self.first_offset.min(aborted.first_offset),
            last_offset: aborted.last_offset,
            last_stable_offset: aborted.last_stable_offset,
            checksum: self.checksum.wrapping_add(crc32c(&bytes)),
        }
    }

    fn of(entries: &[Aborted]) -> Self {
        entries.iter().fold(Self::default(), Self::with)
    }
}

impl<H: Host> AbortedIndex<H> {
    pub(super) fn new(path: PathBuf, synced: Vec<Page>) -> Self {
        let entries = Index::new(path, Page::count_entries(&synced));
        Self { entries, pages: RefCell::new(synced) }
    }

    pub(super) fn push(&self, aborted: Aborted) {
        let mut pages = self.pages.borrow_mut();
        let open = pages.pop_if(|page| (page.count as usize) < PAGE_ENTRIES);
        pages.push(open.unwrap_or_default().with(&aborted));
        self.entries.push(aborted);
    }

    pub(super) async fn sync(
        &self,
        storage: &Storage<H>,
        urgency: Urgency,
    ) -> Result<(), DiskError> {
        if self.entries.len() == 0 { Ok(()) } else { self.entries.sync(storage, urgency).await }
    }

    /// The pages as they were before the batch at `offset`.
    pub(super) async fn pages_before(
        &self,
        storage: &Storage<H>,
        offset: Offset,
    ) -> Result<Vec<Page>, DiskError> {
        let mut pages = self.pages.borrow().clone();
        let whole = pages.partition_point(|page| page.last_offset < offset);
        if let Some(&cut) = pages.split_off(whole).first() {
            let mut entries = self.read(storage, whole, cut).await?;
            entries.retain(|aborted| aborted.last_offset < offset);
            pages.extend((!entries.is_empty()).then(|| Page::of(&entries)));
        }
        Ok(pages)
    }

    /// Forgets all entries but those of `pages`. The file keeps them until [`Self::trim`].
    pub(super) fn rewind(&self, pages: Vec<Page>) {
        self.entries.rewind(Page::count_entries(&pages));
        self.pages.replace(pages);
    }

    pub(super) async fn trim(&self, storage: &Storage<H>) -> Result<(), DiskError> {
        match self.entries.len() {
            0 => self.entries.file.remove(&storage.host).await,
            _ => self.entries.trim(storage).await,
        }
    }

    async fn read(
        &self,
        storage: &Storage<H>,
        number: usize,
        page: Page,
    ) -> Result<Vec<Aborted>, DiskError> {
        let first = number * PAGE_ENTRIES;
        let entries = self.entries.read(storage, first..first + page.count as usize).await?;
        if Page::of(&entries) != page {
            let problem = "its entries have changed; without the file, a start rebuilds it";
            return Err(DiskError::damaged(self.entries.file.path(), problem));
        }
        Ok(entries)
    }
}

impl Entry for Aborted {
    const BYTES: usize = 34;

    fn put(self, out: &mut Vec<u8>) {
        const VERSION: i16 = 0;
        out.put_i16(VERSION);
        out.put_i64(self.producer_id.0);
        out.put_i64(self.first_offset.0);
        out.put_i64(self.last_offset.0);
        out.put_i64(self.last_stable_offset.0);
    }

    fn get(mut bytes: &[u8]) -> Self {
        let _version = bytes.get_i16();
        Self {
            producer_id: ProducerId(bytes.get_i64()),
            first_offset: Offset(bytes.get_i64()),
            last_offset: Offset(bytes.get_i64()),
            last_stable_offset: Offset(bytes.get_i64()),
        }
    }
}

/// Follows transactions through a log's batches, to make a lost list again.
#[derive(Default)]
pub(super) struct OpenTransactions {
    by_producer: BTreeMap<ProducerId, Offset>,
    first_offsets: BTreeSet<Offset>,
}

impl OpenTransactions {
    /// Takes in the next batch, and returns the transaction that it aborts.
    pub(super) fn pass(&mut self, header: &BatchHeader, marker: Option<Marker>) -> Option<Aborted> {
        let (producer_id, offset) = (header.producer_id, header.base_offset);
        if !header.is_control() {
            if header.is_transactional() {
                self.first_offsets.insert(*self.by_producer.entry(producer_id).or_insert(offset));
            }
            return None;
        }
        let first_offset = self.by_producer.remove(&producer_id)?;
        self.first_offsets.remove(&first_offset);
        let last_stable_offset = self.first_offsets.first().copied().unwrap_or(offset + 1);
        let aborted =
            Aborted { producer_id, first_offset, last_offset: offset, last_stable_offset };
        (marker?.outcome == Outcome::Abort).then_some(aborted)
    }
}
