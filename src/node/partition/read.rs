//! One shard's part of a fetch, by a consumer or by a follower.

use std::rc::Rc;
use std::sync::Arc;

use futures_lite::future::yield_now;
use protocol::{BrokerEpoch, BrokerId, ErrorCode, LeaderEpoch, Offset, Str};

use super::watch::Interest;
use super::{LeaderHint, Partition, Visibility, Watch};
use crate::config::Rate;
use crate::host::Host;
use crate::log::{Aborted, Allowance, EpochEnd, Fetched, Span};
use crate::metadata::{BrokerStatus, Image};
use crate::node::message::{Message, Part};
use crate::node::scatter::Refusable;
use crate::node::shard::Shard;
use crate::node::throttle::Credit;
use crate::replica::FollowerFetch;
use crate::stored::DiskError;

/// A fetch of more partitions than this lets other work in between.
const STREAK_MAX: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reader {
    /// With a rack, even an empty one, it may read from a follower.
    Consumer {
        rack: Option<Str>,
        visibility: Visibility,
    },
    Follower {
        id: BrokerId,
        epoch: BrokerEpoch,
    },
}

impl Reader {
    pub(crate) fn is_follower(&self) -> bool {
        matches!(self, Self::Follower { .. })
    }

    pub(crate) fn reads_committed(&self) -> bool {
        matches!(self, Self::Consumer { visibility: Visibility::LastStableOffset, .. })
    }
}

/// What holds for all the partitions of one round of a fetch.
#[derive(Clone)]
pub(in crate::node) struct Reading {
    pub(in crate::node) reader: Reader,
    pub(in crate::node) bytes_max: usize,
    /// Whether the reply may keep buffers of the tail alive, and how many files.
    pub(in crate::node) may_hold: bool,
    pub(in crate::node) files_max: usize,
    /// Is told of what changes after the read.
    pub(in crate::node) watch: Arc<Watch>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadItem {
    /// In the reader's watch.
    pub(crate) place: usize,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) offset: Offset,
    pub(crate) bytes_max: usize,
    /// The epoch of the reader's last batch, if it wants to hear of a fork.
    pub(crate) last_epoch: LeaderEpoch,
    /// What a follower knows. The high watermark is `i64::MAX` if it is content to lag.
    pub(crate) start_offset: Offset,
    pub(crate) high_watermark: Offset,
    pub(crate) synced_offset: Offset,
}

pub(crate) struct Read<F> {
    pub(crate) place: usize,
    pub(crate) error: ErrorCode,
    pub(crate) leader: Option<LeaderHint>,
    pub(crate) high_watermark: Offset,
    pub(crate) last_stable_offset: Offset,
    pub(crate) start_offset: Offset,
    /// Only for a follower of a compacted log.
    pub(crate) settled_offset: Offset,
    /// Only for a consumer that reads no further than the last stable offset.
    pub(crate) aborted: Vec<Aborted>,
    pub(crate) diverging: Option<EpochEnd>,
    pub(crate) preferred_replica: Option<BrokerId>,
    pub(crate) fetched: Fetched<F>,
    /// Whether the reader should hear this without waiting for more bytes.
    pub(crate) is_urgent: bool,
    /// Whether reading again would say the same, until the partition marks its place.
    pub(in crate::node) is_quiet: bool,
    /// What this adds to the buffers that the reply keeps alive.
    pub(in crate::node) held_bytes: usize,
    pub(in crate::node) disk_us: u32,
    /// What the leader's throttle has been charged for it.
    pub(in crate::node) throttled_bytes: usize,
}

impl<F> Refusable for Read<F> {
    fn refused(error: ErrorCode) -> Self {
        Self {
            place: 0,
            error,
            leader: None,
            high_watermark: Offset::NONE,
            last_stable_offset: Offset::NONE,
            start_offset: Offset::NONE,
            settled_offset: Offset::NONE,
            aborted: Vec::new(),
            diverging: None,
            preferred_replica: None,
            fetched: Fetched::default(),
            is_urgent: true,
            is_quiet: false,
            held_bytes: 0,
            disk_us: 0,
            throttled_bytes: 0,
        }
    }
}

pub(in crate::node) async fn read<H: Host>(
    shard: Rc<Shard<H>>,
    reading: Reading,
    Part { items, reply }: Part<ReadItem, Read<H::File>>,
) {
    let view = shard.view();
    let mut allowance = Allowance::new(&shard.storage, reading.may_hold, reading.files_max);
    let mut reads = Vec::with_capacity(items.len());
    let mut bytes = 0;
    for (id, item) in items {
        if reads.len() % STREAK_MAX == STREAK_MAX - 1 {
            yield_now().await;
        }
        let partition = match shard.partition(id) {
            Ok(partition) => partition,
            Err(_)
                if reading.reader.is_follower()
                    && shard.forwarding.defer(id, &reading.watch, item.place) =>
            {
                // It has nothing to tell for now, and its offsets are unknown.
                let nothing = Read::refused(ErrorCode::NONE);
                reads.push(Read { is_urgent: false, is_quiet: true, ..nothing });
                continue;
            }
            Err(_) => {
                let message = |part| Message::Read(reading.clone(), part);
                reads.push(Box::pin(shard.pursue(id, item, message)).await);
                continue;
            }
        };
        let (mut read, below) = partition.begin_read(&shard, &view.image, &reading, &item);
        let is_throttled = partition.throttles(&reading.reader);
        let must_wait =
            is_throttled && matches!(shard.spend(Rate::Leader, 0), Some(Credit::After(_)));
        if let Some(below) = below.filter(|_| !must_wait) {
            let span = Span {
                from: item.offset,
                below,
                committed: read.high_watermark,
                bytes_max: item.bytes_max.min(reading.bytes_max.saturating_sub(bytes)),
                at_least_one: bytes == 0,
            };
            let held_before = allowance.held_bytes;
            if let Err(error) =
                partition.read_span(span, &reading.reader, &mut allowance, &mut read).await
            {
                read = Read::refused(partition.unreadable(&error));
            }
            read.held_bytes = allowance.held_bytes - held_before;
            bytes += read.fetched.len;
            if is_throttled {
                read.throttled_bytes = read.fetched.len;
                shard.spend(Rate::Leader, read.throttled_bytes);
            }
            partition.count_read(read.fetched.len);
        }
        reads.push(read);
    }
    _ = reply.send(reads);
}

impl<H: Host> Partition<H> {
    /// All of a read but its records, and the offset that they may reach if there are to be any.
    fn begin_read(
        self: &Rc<Self>,
        shard: &Shard<H>,
        image: &Image,
        reading: &Reading,
        item: &ReadItem,
    ) -> (Read<H::File>, Option<Offset>) {
        let mut read = Read::refused(ErrorCode::NONE);
        let below =
            self.check_read(shard, image, reading, item, &mut read).unwrap_or_else(|error| {
                read.error = error;
                None
            });
        match (read.error, &reading.reader) {
            // A follower that is out of range needs to know where the range is.
            (ErrorCode::NONE, _) | (ErrorCode::OFFSET_OUT_OF_RANGE, Reader::Follower { .. }) => {
                read.high_watermark = self.replica.borrow().high_watermark();
                read.last_stable_offset = self.visible_end(Visibility::LastStableOffset);
                read.start_offset = self.log.start_offset();
            }
            (ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH, _) => {
                read.leader = self.hint()
            }
            _ => {}
        }
        if let Some(below) = below {
            (read.is_urgent, read.is_quiet) = (false, item.offset >= below);
            let interest = match reading.reader {
                Reader::Follower { id, .. } => self.answer_follower(id, item, &mut read),
                _ if reading.reader.reads_committed() => Interest::Stable,
                _ => Interest::Committed,
            };
            self.watchers.borrow_mut().add(&reading.watch, item.place, interest);
        }
        (read, below)
    }

    fn throttles(&self, reader: &Reader) -> bool {
        let (Reader::Follower { id, .. }, replica) = (reader, self.replica.borrow()) else {
            return false;
        };
        !replica.state().isr.contains(id)
            && self.config.borrow().throttled_leaders.contains(self.id.index, replica.id())
    }

    fn answer_follower(&self, id: BrokerId, item: &ReadItem, read: &mut Read<H::File>) -> Interest {
        let replica = self.replica.borrow();
        // A follower's high watermark cannot pass its own end, however often it is told.
        read.is_urgent = item.high_watermark < read.high_watermark.min(item.offset)
            || item.start_offset < read.start_offset;
        // Nothing announces that a follower has become fit to join, or that a replica has synced.
        read.is_quiet &= !read.is_urgent && replica.state().isr.contains(&id);
        if self.is_compacted() {
            read.settled_offset = replica.settled_offset(self.log.synced_offset());
            read.is_quiet &= read.settled_offset == read.high_watermark;
        }
        match item.high_watermark {
            Offset(i64::MAX) => Interest::Appended,
            _ => Interest::AppendedAndHighWatermark,
        }
    }

    fn check_read(
        self: &Rc<Self>,
        shard: &Shard<H>,
        image: &Image,
        reading: &Reading,
        item: &ReadItem,
        read: &mut Read<H::File>,
    ) -> Result<Option<Offset>, ErrorCode> {
        let replica = self.replica.borrow();
        replica.check_epoch(item.leader_epoch)?;
        let may_ask_follower = matches!(reading.reader, Reader::Consumer { rack: Some(_), .. });
        if !(replica.is_leader() || replica.is_follower() && may_ask_follower) {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        if item.offset < self.log.start_offset() {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        if item.last_epoch != LeaderEpoch::NONE && replica.is_leader() {
            let end = replica.end_of_epoch(item.last_epoch, self.log.end_of_epoch(item.last_epoch));
            let end = end.ok_or(ErrorCode::OFFSET_OUT_OF_RANGE)?;
            let has_forked = end.epoch < item.last_epoch || end.end_offset < item.offset;
            if has_forked || self.may_have_forked_before_start(&reading.reader, item) {
                read.diverging = Some(end);
                return Ok(None);
            }
        }
        if item.offset > replica.end_offset() {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        match &reading.reader {
            Reader::Consumer { rack, visibility } => {
                let rack = rack
                    .as_ref()
                    .filter(|rack| shard.settings.rack_aware_fetch && !rack.is_empty());
                read.preferred_replica =
                    rack.and_then(|rack| self.replica_in_rack(image, rack, item.offset));
                Ok(read.preferred_replica.is_none().then(|| self.visible_end(*visibility)))
            }
            &Reader::Follower { id, epoch } => {
                drop(replica);
                self.count_progress(image, id, epoch, item).map(Some)
            }
        }
    }

    /// Whether all of a follower's records lie before this log's start, in an epoch that has been
    /// deleted here. Nothing is left to check them against.
    fn may_have_forked_before_start(&self, reader: &Reader, item: &ReadItem) -> bool {
        reader.is_follower()
            && item.offset == self.log.start_offset()
            && (Offset::ZERO..item.offset).contains(&item.start_offset)
            && item.last_epoch < item.leader_epoch
            && self.log.epoch_at(item.offset).is_none_or(|first| first > item.last_epoch)
    }

    /// Returns the end of what the follower may have.
    fn count_progress(
        self: &Rc<Self>,
        image: &Image,
        id: BrokerId,
        epoch: BrokerEpoch,
        item: &ReadItem,
    ) -> Result<Offset, ErrorCode> {
        let broker = image.broker(id);
        // Only a follower that names its epochs can be told from a stale one.
        if item.leader_epoch == LeaderEpoch::NONE
            || broker.is_some_and(|broker| broker.epoch > epoch)
        {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        if !self.replica.borrow().state().replicas.contains(&id) {
            return Err(ErrorCode::UNKNOWN_LEADER_EPOCH);
        }
        let is_eligible =
            broker.is_some_and(|b| b.epoch == epoch && b.status == BrokerStatus::Active);
        let &ReadItem { start_offset, offset: end_offset, synced_offset, .. } = item;
        let fetch =
            FollowerFetch { id, epoch, start_offset, end_offset, synced_offset, is_eligible };
        // A session that the follower has left may be the last to speak. The present one must again.
        if end_offset < self.replica.borrow().end_offset_of(id) {
            self.watchers.borrow_mut().wake_followers();
        }
        let change = self.replica.borrow_mut().follower_fetched(fetch, self.host.now())?;
        self.propose(change);
        self.settle();
        Ok(self.replica.borrow().end_offset())
    }

    /// The in-sync follower in that rack that has the most, unless the leader is there itself.
    fn replica_in_rack(&self, image: &Image, rack: &Str, offset: Offset) -> Option<BrokerId> {
        let is_there =
            |id| image.broker(id).is_some_and(|broker| broker.rack.as_ref() == Some(rack));
        let replica = self.replica.borrow();
        let serves = |fetch: &&FollowerFetch| {
            is_there(fetch.id) && (fetch.start_offset..=fetch.end_offset).contains(&offset)
        };
        let best =
            replica.in_sync_fetches().flatten().filter(serves).max_by_key(|fetch| fetch.end_offset);
        best.map(|fetch| fetch.id).filter(|_| !is_there(replica.state().leader))
    }

    async fn read_span(
        &self,
        span: Span,
        reader: &Reader,
        allowance: &mut Allowance,
        read: &mut Read<H::File>,
    ) -> Result<(), DiskError> {
        let generation = self.log.generation();
        read.fetched = match self.log.read_memory(span, allowance) {
            Some(fetched) => fetched,
            None => {
                let began = self.host.stamp();
                let fetched = Box::pin(self.log.read_files(span, allowance)).await?;
                read.disk_us = self.time(&self.volume.meter.reads, began);
                fetched
            }
        };
        if reader.reads_committed() && read.fetched.len > 0 {
            let aborted = Box::pin(self.log.aborted(span.from..read.fetched.next_offset)).await;
            // The list may no longer name a transaction whose records have been read.
            if generation != self.log.generation() {
                (read.fetched, read.is_urgent) = (Fetched::default(), true);
                return Ok(());
            }
            read.aborted = aborted?;
        }
        Ok(())
    }
}
