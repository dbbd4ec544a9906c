//! What the active controller knows of the running brokers, and keeps only in memory.

use std::collections::BTreeMap;
use std::time::Instant;

use protocol::{BrokerId, LeaderEpoch, Offset};

use super::LogEnd;
use crate::metadata::PartitionId;

/// Each belongs to the broker's registered epoch: a registration replaces it, and fencing ends it.
#[derive(Default)]
pub(super) struct Sessions(BTreeMap<BrokerId, Session>);

struct Session {
    deadline: Instant,
    /// Taken over from an earlier controller, without a word from the broker since.
    is_presumed: bool,
    /// Of the latest heartbeat.
    logs: BTreeMap<PartitionId, LogEnd>,
}

/// A log's last epoch and its end. The greater is the more complete.
pub(super) type Completeness = (LeaderEpoch, Offset);

impl Sessions {
    pub fn presume(&mut self, id: BrokerId, deadline: Instant) {
        self.0.insert(id, Session { deadline, is_presumed: true, logs: BTreeMap::new() });
    }

    pub fn renew(&mut self, id: BrokerId, deadline: Instant, logs: Vec<LogEnd>) {
        let logs = logs.into_iter().map(|log| (log.partition, log)).collect();
        self.0.insert(id, Session { deadline, is_presumed: false, logs });
    }

    pub fn end(&mut self, id: BrokerId) {
        self.0.remove(&id);
    }

    /// Ends the sessions that have run out, and says whose they were.
    pub fn expire(&mut self, now: Instant) -> Vec<BrokerId> {
        self.0.extract_if(.., |_, session| session.deadline <= now).map(|(id, _)| id).collect()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.values().map(|session| session.deadline).min()
    }

    pub fn is_live(&self, id: BrokerId, now: Instant) -> bool {
        self.0.get(&id).is_some_and(|session| session.deadline > now)
    }

    pub fn is_presumed(&self, id: BrokerId) -> bool {
        self.0.get(&id).is_some_and(|session| session.is_presumed)
    }

    /// What the broker has reported of its replica under this leaderless epoch.
    pub fn report(
        &self,
        id: BrokerId,
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
    ) -> Option<Completeness> {
        let log = self.0.get(&id)?.logs.get(&partition)?;
        (log.leader_epoch == leader_epoch).then_some((log.last_epoch, log.end_offset))
    }
}
