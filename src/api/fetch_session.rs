//! Incremental fetch sessions (KIP-227): a fetch names, and is told of, only what has changed.
//!
//! A session lives on its connection and ends with it, so no shard shares a cache. Clients start a
//! new session on a new connection anyway.

use foldhash::HashMap;
use protocol::messages::fetch::{FetchPartition, FetchRequest};
use protocol::{ErrorCode, LeaderEpoch, Offset, PartitionIndex, Str, TopicId};
use shards::Charge;

use super::Context;
use super::fetch::TOPIC_IDS_FROM;
use crate::host::Host;
use crate::node::{Read, ReadItem, Target, View};

/// Up to this size a follower's session is kept even if the shard has no memory for sessions left.
const FOLLOWER_PARTITIONS_MAX: usize = 100_000;

const OPEN: i32 = 0;
const CLOSE: i32 = -1;

/// The partitions of one fetch, and of the next if it has an id.
pub(super) struct Session {
    /// In the order in which they are served.
    pub(super) entries: Vec<Entry>,
    /// None for a fetch that stands alone.
    kept: Option<Kept>,
    is_full: bool,
}

struct Kept {
    id: i32,
    next_epoch: i32,
    uses_topic_ids: bool,
    /// A follower needs no slot.
    _slot: Option<Charge>,
    memory: Option<Charge>,
}

/// A topic as the request names it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct TopicKey {
    pub(super) name: Str,
    pub(super) id: Option<TopicId>,
}

pub(super) struct Entry {
    pub(super) topic: TopicKey,
    pub(super) index: PartitionIndex,
    pub(super) item: ReadItem,
    /// The name that the topic's id stood for when the session first found it.
    found_as: Option<Str>,
    /// The offsets that the client was last told.
    told: Option<[Offset; 4]>,
    had_records: bool,
}

impl Session {
    /// The session that the request opens or continues, brought up to date with it.
    pub(super) fn resume<H: Host>(
        context: &Context<'_, H>,
        request: &FetchRequest,
        is_follower: bool,
        kept: &mut Option<Self>,
    ) -> Result<Self, ErrorCode> {
        let uses_topic_ids = context.version >= TOPIC_IDS_FROM;
        let is_named = |session: &mut Self| session.id() == request.session_id;
        let mut session = if let OPEN | CLOSE = request.session_epoch {
            kept.take_if(|session| request.session_epoch == OPEN || is_named(session));
            let slot =
                (request.session_epoch == OPEN).then(|| context.api.session_slots.try_take(1));
            let kept = slot.filter(|slot| slot.is_some() || is_follower).map(|_slot| {
                let id = (context.shard.host.random() as i32 & i32::MAX).max(1);
                Kept { id, next_epoch: OPEN, uses_topic_ids, _slot, memory: None }
            });
            Self { entries: Vec::new(), kept, is_full: true }
        } else {
            let state = kept.as_ref().and_then(|session| session.kept.as_ref());
            let state = state.filter(|state| state.id == request.session_id);
            match state.ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)? {
                state if state.next_epoch != request.session_epoch => {
                    Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH)
                }
                state if state.uses_topic_ids != uses_topic_ids => {
                    Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR)
                }
                _ => kept.take().ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND),
            }
            .map(|session| Self { is_full: false, ..session })?
        };
        let known = session.entries.len();
        session.merge(request, uses_topic_ids);
        if let Some(state) = &mut session.kept {
            state.next_epoch = state.next_epoch.checked_add(1).unwrap_or(1);
            if state.memory.is_none() || session.entries.len() != known {
                state.memory = None;
                let bytes =
                    session.entries.iter().map(|entry| size_of::<Entry>() + entry.topic.name.len());
                state.memory = context.api.session_memory.try_take(bytes.sum());
            }
            // Without a session's rotation, a follower's busy partitions would starve the rest.
            let is_replication = is_follower && session.entries.len() <= FOLLOWER_PARTITIONS_MAX;
            match (state.memory.is_some() || is_replication, session.is_full) {
                (false, false) => return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND),
                (false, true) => session.kept = None,
                (true, false) if session.entries.is_empty() => session.kept = None,
                (true, _) => {}
            }
        }
        Ok(session)
    }

    /// 0 if there is none to continue.
    pub(super) fn id(&self) -> i32 {
        self.kept.as_ref().map_or(0, |kept| kept.id)
    }

    /// Whether the response must list every partition.
    pub(super) fn is_full(&self) -> bool {
        self.is_full
    }

    /// Keeps the session for the next fetch. After an incremental one, the partitions that had
    /// records go last, so that a busy one cannot starve the rest.
    pub(super) fn suspend(mut self, kept: &mut Option<Self>) {
        if self.kept.is_some() {
            self.entries.sort_by_key(|entry| entry.had_records && !self.is_full);
            *kept = Some(self);
        }
    }

    fn merge(&mut self, request: &FetchRequest, uses_topic_ids: bool) {
        if request.topics.is_empty() && request.forgotten_topics_data.is_empty() {
            return;
        }
        let key =
            |name: &Str, id| TopicKey { name: name.clone(), id: uses_topic_ids.then_some(id) };
        let places = self.entries.iter().enumerate();
        let mut places: HashMap<_, _> =
            places.map(|(place, e)| ((e.topic.clone(), e.index), place)).collect();
        for topic in &request.topics {
            for partition in &topic.partitions {
                let (topic, index, item) =
                    (key(&topic.topic, topic.topic_id), partition.partition, item(partition));
                let place = *places.entry((topic.clone(), index)).or_insert(self.entries.len());
                match self.entries.get_mut(place) {
                    Some(entry) => {
                        // A follower ignores an answer that was for the epoch before.
                        entry.told.take_if(|_| entry.item.leader_epoch != item.leader_epoch);
                        entry.item = item;
                    }
                    None => self.entries.push(Entry {
                        topic,
                        index,
                        item,
                        found_as: None,
                        told: None,
                        had_records: false,
                    }),
                }
            }
        }
        if !self.is_full && !request.forgotten_topics_data.is_empty() {
            for topic in &request.forgotten_topics_data {
                for &index in &topic.partitions {
                    places.remove(&(key(&topic.topic, topic.topic_id), index));
                }
            }
            self.entries.retain(|entry| places.contains_key(&(entry.topic.clone(), entry.index)));
        }
    }
}

impl Entry {
    pub(super) fn route(&mut self, view: &View) -> Result<Target, ErrorCode> {
        match (view.routes(&self.topic.name, self.topic.id), &self.found_as) {
            (Ok(routes), _) => {
                self.found_as.get_or_insert_with(|| routes.name.clone());
                routes.target(self.index)
            }
            // The topic has been deleted, and another may have taken its name.
            (Err(_), Some(name)) => {
                view.routes(name, None).and(Err(ErrorCode::INCONSISTENT_TOPIC_ID))
            }
            (Err(error), None) => Err(error),
        }
    }

    /// Notes what the client is about to be told. Returns whether that is any news.
    pub(super) fn record<F>(&mut self, read: &Read<F>) -> bool {
        // A follower takes no offsets from an answer that tells it of a fork.
        let is_taken_in = !read.error.is_error() && read.diverging.is_none();
        let offsets =
            [read.high_watermark, read.last_stable_offset, read.start_offset, read.settled_offset];
        let told = is_taken_in.then_some(offsets);
        self.had_records = read.fetched.len > 0;
        std::mem::replace(&mut self.told, told) != told || self.had_records || read.is_urgent
    }
}

fn item(partition: &FetchPartition) -> ReadItem {
    ReadItem {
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
    use protocol::LeaderEpoch;
    use protocol::messages::fetch::FetchTopic;

    use super::*;
    use crate::log::EpochEnd;
    use crate::node::Refusable;

    fn request(epoch: i32) -> FetchRequest {
        let current_leader_epoch = LeaderEpoch(epoch);
        let partitions = vec![FetchPartition { current_leader_epoch, ..Default::default() }];
        let topics = vec![FetchTopic { partitions, ..Default::default() }];
        FetchRequest { topics, ..Default::default() }
    }

    #[test]
    fn a_new_leader_epoch_is_told_the_offsets_again() {
        let mut session = Session { entries: Vec::new(), kept: None, is_full: false };
        session.merge(&request(3), true);
        session.entries[0].told = Some([Offset(16); 4]);
        session.merge(&request(3), true);
        assert!(session.entries[0].told.is_some());
        session.merge(&request(5), true);
        assert_eq!(session.entries[0].told, None);
    }

    #[test]
    fn the_answer_after_a_fork_is_news() {
        let mut session = Session { entries: Vec::new(), kept: None, is_full: false };
        session.merge(&request(3), true);
        let mut read = Read::<()>::refused(ErrorCode::NONE);
        read.diverging = Some(EpochEnd { epoch: LeaderEpoch(2), end_offset: Offset(80) });
        assert!(session.entries[0].record(&read));
        (read.diverging, read.is_urgent) = (None, false);
        assert!(session.entries[0].record(&read));
        assert!(!session.entries[0].record(&read));
    }
}
