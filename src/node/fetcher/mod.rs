//! Replication's client: one task for each shard, leader and lane.

mod appetite;
mod lane;
mod session;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::rc::Rc;
use std::time::{Duration, Instant};

use appetite::Appetite;
use event_listener::Event;
use futures_lite::future::or;
use futures_util::future::join_all;
pub(super) use lane::Lane;
use protocol::messages::fetch::{FetchPartition, FetchResponse, PartitionData};
use protocol::{BrokerId, ErrorCode, Offset, Records};
use session::Session;

use super::partition::Partition;
use super::shard::Shard;
use crate::config::Rate;
use crate::host::{Host, timeout};
use crate::log::Origin;
use crate::metadata::PartitionId;
use crate::pace::BackOff;

/// The first retry is soon, since a new leader often hears of its role a moment after its followers.
const BACK_OFF: BackOff = BackOff::new(Duration::from_millis(5), Duration::from_secs(1));

/// How long a fetch that waits at the leader may keep a new partition from being fetched. The
/// second is added for each partition, since a new session must name them all again.
const INTERRUPT_DELAY: Duration = Duration::from_millis(2);
const INTERRUPT_DELAY_EACH: Duration = Duration::from_micros(10);

/// Checking fewer bytes than this is not worth a turn in the background.
const BACKGROUND_BYTES_MIN: usize = 64 * 1024;

/// By leader and lane.
pub(super) type Fetchers<H> = BTreeMap<(BrokerId, Lane), Rc<Fetcher<H>>>;

pub(super) struct Fetcher<H: Host> {
    leader: BrokerId,
    lane: Lane,
    followed: RefCell<BTreeMap<PartitionId, Rc<Followed<H>>>>,
    /// Those for which the next request may have to say something new.
    due: RefCell<BTreeSet<PartitionId>>,
    /// Whether a partition has come since `added` was last told.
    has_grown: Cell<bool>,
    added: Event,
}

struct Followed<H: Host> {
    partition: Rc<Partition<H>>,
    /// After an error: the pauses to come, and when this one ends.
    back_off: Cell<Option<(BackOff, Instant)>>,
    /// The leader's, in its last answer with records.
    high_watermark: Cell<Option<Offset>>,
    was_asked_for: Cell<bool>,
}

impl<H: Host> Shard<H> {
    /// Starts fetching for a partition, if another broker leads it.
    pub(super) fn follow(self: &Rc<Self>, partition: &Rc<Partition<H>>) {
        let (leader, lane) = (partition.leader(), partition.lane());
        if leader == BrokerId::NONE || leader == self.settings.node_id {
            return;
        }
        let mut fetchers = self.fetchers.borrow_mut();
        let fetcher = fetchers.entry((leader, lane)).or_insert_with(|| {
            let (followed, due, has_grown, added) = Default::default();
            let fetcher = Rc::new(Fetcher { leader, lane, followed, due, has_grown, added });
            self.host.spawn(Rc::clone(&fetcher).run(Rc::clone(self)));
            fetcher
        });
        let (back_off, high_watermark, was_asked_for) = Default::default();
        let followed =
            Followed { partition: Rc::clone(partition), back_off, high_watermark, was_asked_for };
        fetcher.followed.borrow_mut().insert(partition.id, Rc::new(followed));
        fetcher.due.borrow_mut().insert(partition.id);
        fetcher.has_grown.set(true);
    }

    /// Moves a partition that is followed to the lane that its state now calls for.
    pub(super) fn change_lane(self: &Rc<Self>, partition: &Rc<Partition<H>>) {
        let (leader, lane) = (partition.leader(), partition.lane());
        let mut others = Lane::ALL.into_iter().filter(|&other| other != lane);
        if others.any(|other| self.leave_lane(leader, other, partition.id)) {
            self.follow(partition);
        }
    }

    /// Ends the fetches that lack a new partition. That costs their connections, so it is done once
    /// for all the changes of a message.
    pub(super) fn interrupt_fetchers(&self) {
        for fetcher in self.fetchers.borrow().values().filter(|it| it.has_grown.take()) {
            fetcher.added.notify(usize::MAX);
        }
    }

    pub(super) fn unfollow(&self, leader: BrokerId, id: PartitionId) {
        Lane::ALL.into_iter().for_each(|lane| _ = self.leave_lane(leader, lane, id));
    }

    /// Returns whether the partition was in it.
    fn leave_lane(&self, leader: BrokerId, lane: Lane, id: PartitionId) -> bool {
        let fetchers = self.fetchers.borrow();
        let has_left = |it: &&Rc<Fetcher<H>>| it.followed.borrow_mut().remove(&id).is_some();
        let fetcher = fetchers.get(&(leader, lane)).filter(has_left);
        fetcher.map(|fetcher| fetcher.due.borrow_mut().insert(id)).is_some()
    }
}

impl<H: Host> Fetcher<H> {
    async fn run(self: Rc<Self>, shard: Rc<Shard<H>>) {
        let (mut session, mut back_off, mut appetite) = (None, BACK_OFF, Appetite::WHOLE);
        while !self.followed.borrow().is_empty() {
            let Some(bytes_max) = self.lane.wait_for_turn(&shard).await else { continue };
            let (bytes_max, began) = (bytes_max.min(appetite.bytes_max), shard.host.now());
            let added = self.added.listen();
            let interrupted = async {
                added.await;
                let count = self.followed.borrow().len() as u32;
                shard.host.sleep(INTERRUPT_DELAY + INTERRUPT_DELAY_EACH * count).await;
                None
            };
            let patience = shard.settings.replica_socket_timeout;
            let fetch =
                timeout(&shard.host, patience, self.fetch(&shard, session.take(), bytes_max));
            let fetched = async {
                Some(fetch.await.unwrap_or_else(|| {
                    appetite.timed_out(bytes_max);
                    Err("it does not answer in time".into())
                }))
            };
            match or(fetched, interrupted).await {
                Some(Ok((answered, response, origin))) => {
                    appetite.answered(shard.host.now() - began, patience);
                    self.replicate(&shard, &answered, response, &origin).await;
                    (session, back_off) = (Some(answered), BACK_OFF);
                }
                Some(Err(problem)) => {
                    if back_off.is_last_short() {
                        tracing::warn!("cannot fetch from broker {}: {problem}", self.leader);
                    }
                    timeout(&shard.host, back_off.take(), self.added.listen()).await;
                }
                None => {}
            }
        }
        shard.fetchers.borrow_mut().remove(&(self.leader, self.lane));
    }

    /// Gives the session back only with its response: any other end closes it.
    async fn fetch(
        &self,
        shard: &Shard<H>,
        session: Option<Session<H>>,
        bytes_max: usize,
    ) -> Result<(Session<H>, FetchResponse, Origin), Box<dyn Error>> {
        let mut session = match session {
            Some(session) => session,
            None => Session::open(shard, self.leader).await?,
        };
        let wait_max = self.update(shard, &mut session);
        let (response, origin) = session.fetch(shard, wait_max, bytes_max).await?;
        Ok((session, response, origin))
    }

    /// Tells the session what has changed, and returns how long its next fetch may wait.
    fn update(&self, shard: &Shard<H>, session: &mut Session<H>) -> Duration {
        let (settings, now) = (&shard.settings, shard.host.now());
        let (followed, mut due) = (self.followed.borrow(), self.due.borrow_mut());
        let mut wait_max = settings.replica_fetch_wait_max;
        due.extend(session.take_turns(&followed, now));
        due.retain(|&id| {
            let Some(Followed { partition, back_off, was_asked_for, .. }) =
                followed.get(&id).map(Rc::as_ref)
            else {
                session.forget(id);
                return false;
            };
            let resting = back_off.get().map_or(Duration::ZERO, |(_, until)| until - now);
            // One that has been away for a move may have missed an answer, which a session that
            // has kept it would not repeat.
            let kept = if was_asked_for.replace(true) { None } else { session.asked.get(&id) };
            let kept_epoch = kept.map(|kept| kept.current_leader_epoch);
            let is_ready = |it: &FetchPartition| {
                resting.is_zero() && kept_epoch != Some(it.current_leader_epoch)
            };
            let Some(fetch) = partition.next_fetch(settings).filter(is_ready) else {
                wait_max = wait_max.min(resting.max(BACK_OFF.peek()));
                session.forget(id);
                return true;
            };
            // Compaction and moves wait to hear of the sync.
            let awaits_sync = fetch.synced_offset < fetch.fetch_offset
                && (partition.sync_if_awaited() || partition.is_compacted());
            session.ask(id, fetch);
            awaits_sync
        });
        wait_max
    }

    async fn replicate(
        &self,
        shard: &Shard<H>,
        session: &Session<H>,
        response: FetchResponse,
        origin: &Origin,
    ) {
        if session.asked.is_empty() {
            // The leader answers a fetch of nothing at once.
            return shard.host.sleep(BACK_OFF.peek()).await;
        }
        let answers = response.responses.into_iter().flat_map(|topic| {
            let id = move |index| PartitionId { topic_id: topic.topic_id, index };
            topic.partitions.into_iter().map(move |data| (id(data.partition_index), data))
        });
        let replicate = async |(id, data)| {
            let followed = self.followed.borrow().get(&id).cloned();
            if let Some((followed, asked)) = followed.zip(session.asked.get(&id)) {
                self.due.borrow_mut().insert(id);
                self.replicate_one(shard, &followed, asked, data, origin).await;
            }
        };
        join_all(answers.map(replicate)).await;
    }

    async fn replicate_one(
        &self,
        shard: &Shard<H>,
        followed: &Followed<H>,
        asked: &FetchPartition,
        data: PartitionData,
        origin: &Origin,
    ) {
        let bytes =
            if let Some(Records::Bytes(records)) = &data.records { records.len() } else { 0 };
        let high_watermark = data.high_watermark;
        if self.lane != Lane::InSync && bytes >= BACKGROUND_BYTES_MIN {
            shard.host.background_turn().await;
        }
        let failure = followed.partition.replicate(asked, data, origin).await.err();
        if bytes > 0 {
            let before = followed.high_watermark.replace(Some(high_watermark));
            // Otherwise a partition that is written faster than the limit would never arrive.
            let is_free = self.lane == Lane::CatchingUp(Some(Rate::Balancer));
            let produced = before.filter(|_| is_free).map_or(0, |before| high_watermark - before);
            let copied = followed.partition.end_offset() - asked.fetch_offset;
            let gain = 1.0 - (produced as f64 / copied.max(1) as f64).clamp(0.0, 1.0);
            self.lane.spend(shard, (bytes as f64 * gain) as usize);
        }
        followed.back_off.set(failure.map(|error| {
            let earlier = followed.back_off.get().map(|(back_off, _)| back_off);
            if error == ErrorCode::CORRUPT_MESSAGE && earlier.is_none() {
                let (leader, id, offset) = (self.leader, followed.partition.id, asked.fetch_offset);
                tracing::warn!("broker {leader} sent a bad batch for {id:?} after offset {offset}");
            }
            let mut back_off = earlier.unwrap_or(BACK_OFF);
            let until = shard.host.now() + back_off.take();
            (back_off, until)
        }));
    }
}
