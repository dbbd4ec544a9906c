//! The partitions of a fetch or of its session. A fetch costs only as much as has changed.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use protocol::messages::fetch::{FetchPartition, FetchRequest};
use protocol::{ErrorCode, LeaderEpoch, Offset, PartitionIndex, Str, TopicId};

use crate::host::Host;
use crate::node::{Read, ReadItem, Shard, TopicMeter, TopicRoutes, View, Wanted, Watch};

pub(super) struct FetchList {
    /// By their places in the watch. One that is forgotten leaves a gap, until the watch is full.
    entries: Vec<Option<Entry>>,
    count: usize,
    topics: HashMap<TopicKey, Listed>,
    /// What the topics take, beside their entries.
    topic_bytes: usize,
    watch: Arc<Watch>,
    next_rank: u64,
    /// The next place to be read although nothing has marked it.
    next_turn: usize,
}

/// A topic as the request names it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct TopicKey {
    pub(super) name: Str,
    pub(super) id: Option<TopicId>,
}

pub(super) struct Topic {
    pub(super) key: TopicKey,
    /// The name that its id stood for when the session first found it.
    found_as: OnceCell<Str>,
    meter: OnceCell<Rc<TopicMeter>>,
}

struct Listed {
    topic: Rc<Topic>,
    places: HashMap<PartitionIndex, usize>,
}

pub(super) struct Entry {
    pub(super) topic: Rc<Topic>,
    pub(super) index: PartitionIndex,
    item: ReadItem,
    /// The lowest is served first.
    rank: u64,
    /// The offsets that the client was last told.
    told: Option<[Offset; 4]>,
}

impl FetchList {
    pub(super) fn new() -> Self {
        let (entries, count, topics, topic_bytes, next_rank, next_turn) = Default::default();
        Self { entries, count, topics, topic_bytes, watch: Watch::new(0), next_rank, next_turn }
    }

    pub(super) fn len(&self) -> usize {
        self.count
    }

    /// Roughly.
    pub(super) fn size_bytes(&self) -> usize {
        self.entries.len() * (size_of::<Entry>() + 4 * size_of::<usize>()) + self.topic_bytes
    }

    pub(super) fn watch(&self) -> Arc<Watch> {
        Arc::clone(&self.watch)
    }

    /// Adds and changes the partitions that the request names, and makes them due.
    pub(super) fn merge(&mut self, request: &FetchRequest, uses_topic_ids: bool) {
        for topic in request.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
            let key = TopicKey::new(&topic.topic, topic.topic_id, uses_topic_ids);
            let listed = self.topics.entry(key).or_insert_with_key(|key| {
                self.topic_bytes += key.size_bytes();
                self.entries.reserve(topic.partitions.len());
                let places =
                    HashMap::with_capacity_and_hasher(topic.partitions.len(), <_>::default());
                let (found_as, meter) = Default::default();
                Listed { topic: Rc::new(Topic { key: key.clone(), found_as, meter }), places }
            });
            for partition in &topic.partitions {
                let index = partition.partition;
                let place = *listed.places.entry(index).or_insert(self.entries.len());
                let item = item(partition, place);
                if let Some(Some(entry)) = self.entries.get_mut(place) {
                    // A follower ignores an answer that was for the epoch before.
                    entry.told.take_if(|_| entry.item.leader_epoch != item.leader_epoch);
                    entry.item = item;
                } else {
                    let (topic, rank) = (Rc::clone(&listed.topic), self.next_rank);
                    self.entries.push(Some(Entry { topic, index, item, rank, told: None }));
                    (self.count, self.next_rank) = (self.count + 1, rank + 1);
                }
                if place < self.watch.places() {
                    self.watch.mark(place);
                }
            }
        }
        if self.entries.len() > self.watch.places() {
            self.close_gaps();
        }
    }

    pub(super) fn forget(&mut self, request: &FetchRequest, uses_topic_ids: bool) {
        for topic in &request.forgotten_topics_data {
            let key = TopicKey::new(&topic.topic, topic.topic_id, uses_topic_ids);
            let Some(listed) = self.topics.get_mut(&key) else { continue };
            for place in topic.partitions.iter().filter_map(|index| listed.places.remove(index)) {
                self.entries[place] = None;
                self.count -= 1;
            }
            if listed.places.is_empty() {
                self.topics.remove(&key);
                self.topic_bytes -= key.size_bytes();
            }
        }
    }

    /// Makes the next `count` places due, going round.
    pub(super) fn give_turns(&mut self, count: usize) {
        for _ in 0..count.min(self.entries.len()) {
            self.next_turn = (self.next_turn + 1) % self.entries.len();
            self.watch.mark(self.next_turn);
        }
    }

    pub(super) fn places(&self) -> usize {
        self.entries.len()
    }

    /// The partitions at these places, in the order in which they are served. `check` says
    /// whether a topic may be read.
    pub(super) fn wanted(
        &self,
        places: &[usize],
        view: &View,
        check: impl Fn(Option<&str>) -> Result<(), ErrorCode>,
    ) -> Vec<Wanted> {
        let mut entries = Vec::with_capacity(places.len());
        entries.extend(places.iter().filter_map(|&place| self.entries.get(place)?.as_ref()));
        entries.sort_by_key(|entry| entry.rank);
        let mut wanted = Vec::with_capacity(entries.len());
        for run in entries.chunk_by(|a, b| Rc::ptr_eq(&a.topic, &b.topic)) {
            let routes = run[0].topic.routes(view);
            let routes = check(run[0].topic.name()).and(routes);
            wanted.extend(run.iter().map(|entry| Wanted {
                target: routes.and_then(|routes| routes.target(entry.index)),
                item: entry.item,
            }));
        }
        wanted
    }

    pub(super) fn sort<F>(&self, reads: &mut [Read<F>]) {
        let rank = |read: &Read<F>| self.entries[read.place].as_ref().map(|entry| entry.rank);
        if !reads.is_sorted_by_key(rank) {
            reads.sort_by_cached_key(rank);
        }
    }

    /// Notes what the client is about to be told, and returns the entry unless that is no news.
    /// After an incremental fetch a partition that had records goes last, so that a busy one
    /// cannot starve the rest.
    pub(super) fn record<F>(&mut self, read: &Read<F>, is_full: bool) -> Option<&Entry> {
        let entry = self.entries[read.place].as_mut()?;
        // A follower takes no offsets from an answer that tells it of a fork.
        let is_taken_in = !read.error.is_error() && read.diverging.is_none();
        let offsets =
            [read.high_watermark, read.last_stable_offset, read.start_offset, read.settled_offset];
        let (told, has_records) = (is_taken_in.then_some(offsets), read.fetched.len > 0);
        if has_records && !is_full {
            (entry.rank, self.next_rank) = (self.next_rank, self.next_rank + 1);
        }
        let has_changed = std::mem::replace(&mut entry.told, told) != told;
        (has_changed || has_records || read.is_urgent || is_full).then_some(entry)
    }

    /// Takes a new watch, with room to spare, in which everything is due.
    fn close_gaps(&mut self) {
        if self.count < self.entries.len() {
            self.entries.retain(Option::is_some);
            for (place, entry) in self.entries.iter_mut().flatten().enumerate() {
                entry.item.place = place;
                if let Some(listed) = self.topics.get_mut(&entry.topic.key) {
                    listed.places.insert(entry.index, place);
                }
            }
        }
        self.watch = Watch::new(2 * self.count);
        (0..self.count).for_each(|place| self.watch.mark(place));
    }
}

impl TopicKey {
    fn new(name: &Str, id: TopicId, uses_topic_ids: bool) -> Self {
        Self { name: name.clone(), id: uses_topic_ids.then_some(id) }
    }

    fn size_bytes(&self) -> usize {
        size_of::<(Self, Listed, Topic)>() + self.name.len()
    }
}

impl Topic {
    /// Counted here, since an owner cannot tell which of its reads end up in a reply.
    pub(super) fn count_sent<H: Host>(&self, shard: &Shard<H>, bytes: usize, to_follower: bool) {
        if let Some(name) = self.found_as.get().filter(|_| bytes > 0) {
            self.meter.get_or_init(|| shard.meters.topic(name)).fetched(bytes, to_follower);
        }
    }

    /// None for an id that [`Self::routes`] has never found.
    fn name(&self) -> Option<&str> {
        if self.key.id.is_some() {
            self.found_as.get().map(Str::as_str)
        } else {
            Some(&self.key.name)
        }
    }

    fn routes<'a>(&self, view: &'a View) -> Result<&'a TopicRoutes, ErrorCode> {
        match (view.routes(&self.key.name, self.key.id), self.found_as.get()) {
            (Ok(routes), _) => {
                self.found_as.get_or_init(|| routes.name.clone());
                Ok(routes)
            }
            // The topic has been deleted, and another may have taken its name.
            (Err(_), Some(name)) => {
                view.routes(name, None).and(Err(ErrorCode::INCONSISTENT_TOPIC_ID))
            }
            (Err(error), None) => Err(error),
        }
    }
}

fn item(partition: &FetchPartition, place: usize) -> ReadItem {
    ReadItem {
        place,
        leader_epoch: partition.current_leader_epoch.max(LeaderEpoch::NONE),
        offset: partition.fetch_offset,
        bytes_max: partition.partition_max_bytes.max(0) as usize,
        last_epoch: partition.last_fetched_epoch.max(LeaderEpoch::NONE),
        start_offset: partition.log_start_offset,
        high_watermark: partition.high_watermark,
        synced_offset: partition.synced_offset,
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use protocol::messages::fetch::{FetchTopic, ForgottenTopic};

    use super::*;
    use crate::log::EpochEnd;
    use crate::node::Refusable;

    /// Each partition is asked for at the offset of its index.
    fn request(indexes: Range<i32>, epoch: i32) -> FetchRequest {
        let partition = |index| FetchPartition {
            partition: PartitionIndex(index),
            fetch_offset: Offset(index.into()),
            current_leader_epoch: LeaderEpoch(epoch),
            ..Default::default()
        };
        let topic =
            FetchTopic { partitions: indexes.map(partition).collect(), ..Default::default() };
        FetchRequest { topics: vec![topic], ..Default::default() }
    }

    fn forgetting(indexes: Range<i32>) -> FetchRequest {
        let partitions = indexes.map(PartitionIndex).collect();
        let forgotten_topics_data = vec![ForgottenTopic { partitions, ..Default::default() }];
        FetchRequest { forgotten_topics_data, ..Default::default() }
    }

    fn list_of(indexes: Range<i32>) -> FetchList {
        let mut list = FetchList::new();
        list.merge(&request(indexes, 3), true);
        list
    }

    fn due(list: &FetchList) -> Vec<i64> {
        let wanted = list.wanted(&list.watch.begin_round(1), &View::default(), |_| Ok(()));
        wanted.iter().map(|wanted| wanted.item.offset.0).collect()
    }

    fn quiet_read() -> Read<()> {
        let mut read = Read::refused(ErrorCode::NONE);
        read.is_urgent = false;
        read
    }

    #[test]
    fn a_later_fetch_reads_only_what_it_names_and_what_has_its_turn() {
        let mut list = list_of(0..1_000);
        assert_eq!(due(&list).len(), 1_000);
        list.merge(&request(500..502, 3), true);
        list.give_turns(2);
        assert_eq!(due(&list), [1, 2, 500, 501]);
        list.give_turns(usize::MAX);
        assert_eq!(due(&list).len(), 1_000);
    }

    #[test]
    fn partitions_that_come_and_go_leave_nothing_behind() {
        let mut list = list_of(0..10);
        for first in (10..10_000).step_by(5) {
            list.merge(&request(first..first + 5, 3), true);
            list.forget(&forgetting(first - 5..first), true);
        }
        assert!(list.places() <= 64);
        list.give_turns(usize::MAX);
        assert_eq!(due(&list), [0, 1, 2, 3, 4, 9995, 9996, 9997, 9998, 9999]);
        list.forget(&forgetting(0..10_000), true);
        assert_eq!((list.len(), list.topic_bytes), (0, 0));
    }

    #[test]
    fn a_partition_that_had_records_goes_last() {
        let (mut list, mut read) = (list_of(0..3), quiet_read());
        read.fetched.len = 1;
        list.record(&read, false);
        assert_eq!(due(&list), [1, 2, 0]);
    }

    #[test]
    fn a_new_leader_epoch_is_told_the_offsets_again() {
        let mut list = list_of(0..1);
        assert!(list.record(&quiet_read(), false).is_some());
        list.merge(&request(0..1, 3), true);
        assert!(list.record(&quiet_read(), false).is_none());
        list.merge(&request(0..1, 5), true);
        assert!(list.record(&quiet_read(), false).is_some());
    }

    #[test]
    fn the_answer_after_a_fork_is_news() {
        let (mut list, mut fork) = (list_of(0..1), Read::<()>::refused(ErrorCode::NONE));
        fork.diverging = Some(EpochEnd { epoch: LeaderEpoch(2), end_offset: Offset(80) });
        assert!(list.record(&fork, false).is_some());
        assert!(list.record(&quiet_read(), false).is_some());
        assert!(list.record(&quiet_read(), false).is_none());
    }
}
