//! A follower's connection to a leader, and what its incremental session remembers.

use std::collections::BTreeMap;
use std::error::Error;
use std::ops::Bound;
use std::time::{Duration, Instant};

use protocol::BrokerId;
use protocol::messages::fetch::{
    FetchPartition, FetchRequest, FetchResponse, FetchTopic, ForgottenTopic, ReplicaState,
};

use crate::host::Host;
use crate::log::Origin;
use crate::metadata::PartitionId;
use crate::node::broker_link::BrokerLink;
use crate::node::rota::Rota;
use crate::node::shard::Shard;

pub(super) struct Session<H: Host> {
    link: BrokerLink<H>,
    id: i32,
    epoch: i32,
    /// As the leader will have them after the next request.
    pub(super) asked: BTreeMap<PartitionId, FetchPartition>,
    /// What that request must say.
    changed: Vec<FetchTopic>,
    forgotten: Vec<ForgottenTopic>,
    rota: Rota,
    last_turn: PartitionId,
}

impl<H: Host> Session<H> {
    pub(super) async fn open(shard: &Shard<H>, leader: BrokerId) -> Result<Self, Box<dyn Error>> {
        let link = BrokerLink::connect(shard, leader).await?;
        let rota = Rota::new(&shard.settings, shard.host.now());
        let (asked, changed, forgotten, last_turn) = Default::default();
        Ok(Self { link, id: 0, epoch: 0, asked, changed, forgotten, rota, last_turn })
    }

    /// The partitions to look at although nothing has made them due: for a full fetch, all.
    pub(super) fn take_turns<T>(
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

    pub(super) fn ask(&mut self, id: PartitionId, fetch: FetchPartition) {
        if self.asked.insert(id, fetch.clone()).as_ref() == Some(&fetch) {
            return;
        }
        match self.changed.last_mut() {
            Some(topic) if topic.topic_id == id.topic_id => topic.partitions.push(fetch),
            _ => self.changed.push(FetchTopic {
                topic_id: id.topic_id,
                partitions: vec![fetch],
                ..FetchTopic::default()
            }),
        }
    }

    pub(super) fn forget(&mut self, id: PartitionId) {
        if self.asked.remove(&id).is_some() {
            let (topic_id, partitions) = (id.topic_id, vec![id.index]);
            self.forgotten.push(ForgottenTopic { topic_id, partitions, ..Default::default() });
        }
    }

    /// After an error, or if the future is dropped, the session must end.
    pub(super) async fn fetch(
        &mut self,
        shard: &Shard<H>,
        wait_max: Duration,
        bytes_max: usize,
    ) -> Result<(FetchResponse, Origin), Box<dyn Error>> {
        let clamp = |number: u128| number.min(i32::MAX as u128) as i32;
        let request = FetchRequest {
            cluster_id: shard.view().image.cluster_id().cloned(),
            replica_state: ReplicaState {
                replica_id: shard.settings.node_id,
                replica_epoch: shard.broker_epoch.get(),
            },
            max_wait_ms: clamp(wait_max.as_millis()),
            min_bytes: clamp(shard.settings.replica_fetch_bytes_min as u128),
            max_bytes: clamp(bytes_max as u128),
            session_id: self.id,
            session_epoch: self.epoch,
            topics: std::mem::take(&mut self.changed),
            forgotten_topics_data: std::mem::take(&mut self.forgotten),
            ..FetchRequest::default()
        };
        let (response, capacity) = self.link.call(&shard.host, &request).await?;
        if response.error_code.is_error() {
            return Err(response.error_code.to_string().into());
        }
        self.id = response.session_id;
        self.epoch = if self.id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
        Ok((response, Origin::new(capacity)))
    }
}
