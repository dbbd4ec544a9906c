//! Replication's client: one task for each shard and leader, fetching in an incremental session.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::rc::Rc;
use std::time::{Duration, Instant};

use event_listener::Event;
use futures_lite::future::or;
use futures_util::future::join_all;
use protocol::messages::fetch::{
    FetchPartition, FetchRequest, FetchResponse, FetchTopic, ForgottenTopic, ReplicaState,
};
use protocol::{BrokerId, ErrorCode};

use super::broker_link::BrokerLink;
use super::partition::Partition;
use super::rota::Rota;
use super::shard::Shard;
use crate::host::{Host, timeout};
use crate::log::Origin;
use crate::metadata::PartitionId;

/// The first retry is soon, since a new leader often hears of its role a moment after its followers.
const BACK_OFF: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(5)..=Duration::from_secs(1);

/// How long a fetch that waits at the leader may keep a new partition from being fetched. The
/// second is added for each partition, since a new session must name them all again.
const INTERRUPT_DELAY: Duration = Duration::from_millis(2);
const INTERRUPT_DELAY_EACH: Duration = Duration::from_micros(10);

pub(super) struct Fetcher<H: Host> {
    leader: BrokerId,
    followed: RefCell<BTreeMap<PartitionId, Rc<Followed<H>>>>,
    /// Those for which the next request may have to say something new.
    due: RefCell<BTreeSet<PartitionId>>,
    /// Whether a partition has come since `added` was last told.
    has_grown: Cell<bool>,
    added: Event,
}

struct Followed<H: Host> {
    partition: Rc<Partition<H>>,
    /// After an error: how long it was made to wait, and until when.
    back_off: Cell<Option<(Duration, Instant)>>,
}

/// A connection to the leader, and what its session remembers.
struct Session<H: Host> {
    link: BrokerLink<H>,
    id: i32,
    epoch: i32,
    asked: BTreeMap<PartitionId, FetchPartition>,
    rota: Rota,
    last_turn: PartitionId,
}

impl<H: Host> Session<H> {
    /// The partitions to look at although nothing has made them due: for a full fetch, all.
    fn take_turns<T>(
        &mut self,
        followed: &BTreeMap<PartitionId, T>,
        now: Instant,
    ) -> impl Iterator<Item = PartitionId> {
        let mut count = self.rota.take_turns(followed.len(), now);
        if self.id == 0 {
            self.asked.clear();
            count = followed.len();
        }
        let later = followed.range((Bound::Excluded(self.last_turn), Bound::Unbounded));
        later.chain(followed).take(count).map(|(&id, _)| id).inspect(|&id| self.last_turn = id)
    }
}

impl<H: Host> Shard<H> {
    /// Starts fetching for a partition, if another broker leads it.
    pub(super) fn follow(self: &Rc<Self>, partition: &Rc<Partition<H>>) {
        let leader = partition.leader();
        if leader == BrokerId::NONE || leader == self.settings.node_id {
            return;
        }
        let mut fetchers = self.fetchers.borrow_mut();
        let fetcher = fetchers.entry(leader).or_insert_with(|| {
            let fetcher = Rc::new(Fetcher {
                leader,
                followed: RefCell::default(),
                due: RefCell::default(),
                has_grown: Cell::new(false),
                added: Event::new(),
            });
            self.host.spawn(Rc::clone(&fetcher).run(Rc::clone(self)));
            fetcher
        });
        let followed = Followed { partition: Rc::clone(partition), back_off: Cell::new(None) };
        fetcher.followed.borrow_mut().insert(partition.id, Rc::new(followed));
        fetcher.due.borrow_mut().insert(partition.id);
        fetcher.has_grown.set(true);
    }

    /// Ends the fetches that lack a new partition. That costs their connections, so it is done once
    /// for all the changes of a message.
    pub(super) fn interrupt_fetchers(&self) {
        for fetcher in self.fetchers.borrow().values().filter(|it| it.has_grown.take()) {
            fetcher.added.notify(usize::MAX);
        }
    }

    pub(super) fn unfollow(&self, leader: BrokerId, id: PartitionId) {
        if let Some(fetcher) = self.fetchers.borrow().get(&leader) {
            fetcher.followed.borrow_mut().remove(&id);
            fetcher.due.borrow_mut().insert(id);
        }
    }
}

impl<H: Host> Fetcher<H> {
    async fn run(self: Rc<Self>, shard: Rc<Shard<H>>) {
        let (mut session, mut back_off) = (None, *BACK_OFF.start());
        while !self.followed.borrow().is_empty() {
            let added = self.added.listen();
            let interrupted = async {
                added.await;
                let count = self.followed.borrow().len() as u32;
                shard.host.sleep(INTERRUPT_DELAY + INTERRUPT_DELAY_EACH * count).await;
                None
            };
            let patience = shard.settings.replica_socket_timeout;
            let fetch = timeout(&shard.host, patience, self.fetch(&shard, &mut session));
            match or(
                async { Some(fetch.await.unwrap_or(Err("it does not answer".into()))) },
                interrupted,
            )
            .await
            {
                Some(Ok((answered, response, origin))) => {
                    self.replicate(&shard, &answered, response, &origin).await;
                    (session, back_off) = (Some(answered), *BACK_OFF.start());
                }
                Some(Err(problem)) => {
                    if back_off < *BACK_OFF.end() && back_off * 2 >= *BACK_OFF.end() {
                        tracing::warn!("cannot fetch from broker {}: {problem}", self.leader);
                    }
                    timeout(&shard.host, back_off, self.added.listen()).await;
                    back_off = (back_off * 2).min(*BACK_OFF.end());
                }
                None => {}
            }
        }
        shard.fetchers.borrow_mut().remove(&self.leader);
    }

    /// Takes the session, and gives it back only with its response: any other end closes it.
    async fn fetch(
        &self,
        shard: &Shard<H>,
        session: &mut Option<Session<H>>,
    ) -> Result<(Session<H>, FetchResponse, Origin), Box<dyn std::error::Error>> {
        let mut session = match session.take() {
            Some(session) => session,
            None => {
                let link = BrokerLink::connect(shard, self.leader).await?;
                let (asked, last_turn) = Default::default();
                let rota = Rota::new(&shard.settings, shard.host.now());
                Session { link, id: 0, epoch: 0, asked, rota, last_turn }
            }
        };
        let request = self.request(shard, &mut session);
        let (response, capacity) = session.link.call(&shard.host, &request).await?;
        if response.error_code.is_error() {
            return Err(response.error_code.to_string().into());
        }
        session.id = response.session_id;
        session.epoch = if session.id == 0 { 0 } else { session.epoch.checked_add(1).unwrap_or(1) };
        Ok((session, response, Origin::new(capacity)))
    }

    /// Names only what has changed since the last request of the session.
    fn request(&self, shard: &Shard<H>, session: &mut Session<H>) -> FetchRequest {
        let (settings, now) = (&shard.settings, shard.host.now());
        let (mut topics, mut forgotten) = (Vec::<FetchTopic>::new(), Vec::new());
        let mut wait_max = settings.replica_fetch_wait_max;
        let mut due = self.due.take();
        due.extend(session.take_turns(&self.followed.borrow(), now));
        due.retain(|&id| {
            let Some(followed) = self.followed.borrow().get(&id).cloned() else {
                forgotten.extend(session.asked.remove(&id).map(|_| id));
                return false;
            };
            let resting = followed.back_off.get().map_or(Duration::ZERO, |(_, until)| until - now);
            let Some(fetch) = followed.partition.next_fetch(settings).filter(|_| resting.is_zero())
            else {
                wait_max = wait_max.min(resting.max(*BACK_OFF.start()));
                forgotten.extend(session.asked.remove(&id).map(|_| id));
                return true;
            };
            // Compaction waits to hear of the sync.
            let awaits_sync =
                fetch.synced_offset < fetch.fetch_offset && followed.partition.is_compacted();
            if session.asked.insert(id, fetch.clone()).as_ref() != Some(&fetch) {
                match topics.last_mut() {
                    Some(topic) if topic.topic_id == id.topic_id => topic.partitions.push(fetch),
                    _ => topics.push(FetchTopic {
                        topic_id: id.topic_id,
                        partitions: vec![fetch],
                        ..FetchTopic::default()
                    }),
                }
            }
            awaits_sync
        });
        self.due.replace(due);
        let forget = |id: PartitionId| ForgottenTopic {
            topic_id: id.topic_id,
            partitions: vec![id.index],
            ..ForgottenTopic::default()
        };
        let clamp = |number: u128| number.min(i32::MAX as u128) as i32;
        FetchRequest {
            cluster_id: shard.view().image.cluster_id().cloned(),
            replica_state: ReplicaState {
                replica_id: settings.node_id,
                replica_epoch: shard.broker_epoch.get(),
            },
            max_wait_ms: clamp(wait_max.as_millis()),
            min_bytes: clamp(settings.replica_fetch_bytes_min as u128),
            max_bytes: clamp(settings.replica_fetch_response_bytes_max as u128),
            session_id: session.id,
            session_epoch: session.epoch,
            topics,
            forgotten_topics_data: forgotten.into_iter().map(forget).collect(),
            ..FetchRequest::default()
        }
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
            return shard.host.sleep(*BACK_OFF.start()).await;
        }
        let answers = response.responses.into_iter().flat_map(|topic| {
            let topic_id = topic.topic_id;
            topic
                .partitions
                .into_iter()
                .map(move |data| (PartitionId { topic_id, index: data.partition_index }, data))
        });
        let replicate = async |(id, data)| {
            let followed = self.followed.borrow().get(&id).cloned();
            let Some((followed, asked)) = followed.zip(session.asked.get(&id)) else { return };
            self.due.borrow_mut().insert(id);
            let failure = followed.partition.replicate(asked, data, origin).await.err();
            followed.back_off.set(failure.map(|error| {
                let waited = followed.back_off.get().map(|(waited, _)| waited);
                if error == ErrorCode::CORRUPT_MESSAGE && waited.is_none() {
                    let (leader, offset) = (self.leader, asked.fetch_offset);
                    tracing::warn!(
                        "broker {leader} sent a bad batch for {id:?} after offset {offset}"
                    );
                }
                let wait =
                    waited.map_or(*BACK_OFF.start(), |waited| (waited * 2).min(*BACK_OFF.end()));
                (wait, shard.host.now() + wait)
            }));
        };
        join_all(answers.map(replicate)).await;
    }
}
