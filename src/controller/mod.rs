//! Decides changes to the metadata: a request, an image and the time go in, and records and a
//! reply come out.

mod acls;
mod admin;
mod alter_configs;
mod alter_quotas;
pub(crate) mod balancer;
mod brokers;
mod calls;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod draft;
mod elect_leaders;
mod envelope;
mod leadership;
mod moves;
mod mutations;
mod placement;
mod proposals;
mod reassignments;
mod refusal;
mod scram;
mod sessions;
mod standing;
#[cfg(test)]
mod tests;
mod update_features;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use protocol::{BrokerId, Uuid};

pub(crate) use self::admin::{AdminRequest, AdminResponse};
pub(crate) use self::calls::{
    Change, Heartbeat, Intent, LogEnd, Proposal, Proposals, Registration,
};
use self::draft::Draft;
use self::leadership::must_hand_off;
pub(crate) use self::mutations::Payer;
use self::sessions::Sessions;
pub(crate) use self::update_features::version_obstacle;
use crate::config::Settings;
use crate::metadata::{
    BrokerIdsRecord, BrokerStatus, ClusterRecord, Image, ProducerIdsRecord, Record,
};
use crate::quota::Ledger;

const PRODUCER_ID_BLOCK: i64 = 1000;

/// Lives for one period of being the active controller, which starts with [`Self::activate`].
/// The image given to each decision must hold the records of every earlier one.
pub(crate) struct Controller {
    settings: Arc<Settings>,
    random: fastrand::Rng,
    sessions: Sessions,
    /// What clients have spent of their `controller_mutation_rate`.
    ledger: Ledger,
    next_rebalance: Option<Instant>,
    /// When to ask again for the hand-offs that have failed, and that a move or a drain needs.
    next_retry: Option<Instant>,
}

/// The caller commits the records, all or none, and only then sends the reply.
#[derive(Debug, PartialEq)]
pub(crate) struct Decision<T> {
    pub records: Vec<Record>,
    pub reply: T,
}

impl Controller {
    /// Topic ids come from `seed`. It must differ at each start, or a deleted topic's id returns.
    pub fn new(settings: Arc<Settings>, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let (sessions, ledger) = Default::default();
        Self { settings, random, sessions, ledger, next_rebalance: None, next_retry: None }
    }

    /// Names a new cluster, and gives every unfenced broker a full session in which to find this
    /// controller.
    pub fn activate(&mut self, image: &Image, now: Instant) -> Vec<Record> {
        for broker in image.brokers().filter(|broker| broker.status != BrokerStatus::Fenced) {
            self.sessions.presume(broker.id, now + self.settings.session_timeout);
        }
        self.schedule_rebalance(now);
        if image.cluster_id().is_none() {
            let random = || Uuid::from_random(self.random.u128(..)).to_string().into();
            let id = self.settings.cluster_id.clone().unwrap_or_else(random);
            let users = self.settings.sasl.first_users.iter().map(Record::from);
            return [Record::Cluster(ClusterRecord { id })].into_iter().chain(users).collect();
        }
        // This node may allow unclean elections where the last controller did not.
        let mut draft = Draft::new(self, image);
        draft.review_all();
        draft.finish()
    }

    /// Fences the brokers whose sessions have run out, and returns leadership to the preferred
    /// replicas when that is due.
    pub fn tick(&mut self, image: &Image, now: Instant) -> Vec<Record> {
        let expired = self.sessions.expire(now);
        let rebalances = self.next_rebalance.is_some_and(|due| due <= now);
        if rebalances {
            self.schedule_rebalance(now);
        }
        let retries = self.next_retry.take_if(|due| *due <= now).is_some();
        let mut draft = Draft::new(self, image);
        brokers::fence(&mut draft, image, &expired);
        if retries {
            draft.revise_where(|partition| must_hand_off(image, partition), |_| {});
        }
        if rebalances {
            draft.revise_where(
                |partition| partition.replicas.first() != Some(&partition.leader),
                |revision| revision.name_preferred_successor(),
            );
        }
        draft.finish()
    }

    /// When to call [`Self::tick`]. Any decision may change it.
    pub fn next_deadline(&self) -> Option<Instant> {
        [self.sessions.next_deadline(), self.next_rebalance, self.next_retry]
            .into_iter()
            .flatten()
            .min()
    }

    /// A block of ids that nobody has had before.
    pub fn allocate_producer_ids(&mut self, image: &Image) -> Decision<Range<i64>> {
        let first = image.next_producer_id();
        let next = first + PRODUCER_ID_BLOCK;
        Decision {
            records: vec![Record::ProducerIds(ProducerIdsRecord { next })],
            reply: first..next,
        }
    }

    /// An id that no node has had before. `NONE`, which cannot register, if none is left.
    pub fn allocate_broker_id(&mut self, image: &Image) -> Decision<BrokerId> {
        let floor = image.last_generated_broker_id().max(self.settings.reserved_broker_id_max);
        let is_voter = |id| self.settings.voters.iter().any(|voter| voter.id == id);
        let mut above = (floor.0..i32::MAX).map(|id| BrokerId(id + 1));
        // Those that were drawn from ZooKeeper have left no other trace.
        let is_known = |id| image.known_brokers().any(|broker| broker.id == id);
        match above.find(|&id| !is_known(id) && !is_voter(id)) {
            Some(last) => {
                Decision { records: vec![Record::BrokerIds(BrokerIdsRecord { last })], reply: last }
            }
            None => Decision::reply(BrokerId::NONE),
        }
    }

    fn schedule_rebalance(&mut self, now: Instant) {
        self.next_rebalance = self.settings.leader_rebalance_interval.map(|period| now + period);
    }
}

impl<T> Decision<T> {
    /// Changes nothing.
    fn reply(reply: T) -> Self {
        Self { records: Vec::new(), reply }
    }

    /// With `validate_only`, the reply is the same but nothing changes.
    fn unless(validate_only: bool, records: Vec<Record>, reply: T) -> Self {
        Self { records: if validate_only { Vec::new() } else { records }, reply }
    }

    pub fn map<U>(self, wrap: impl FnOnce(T) -> U) -> Decision<U> {
        Decision { records: self.records, reply: wrap(self.reply) }
    }
}
