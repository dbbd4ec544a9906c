//! What a node's settings say about its quorum, and whether its log agrees.

use std::path::PathBuf;
use std::time::Duration;

use protocol::{BrokerId, Str};

use super::consensus::ELECTION_TICKS;
use super::log::Checkpoint;
use crate::peer::{Address, Credentials, Generation};

#[derive(Clone, Debug, Default)]
pub(crate) struct RaftConfig {
    pub(crate) node_id: BrokerId,
    /// The quorum's alone. It is made if it is missing, inside a directory that exists.
    pub(crate) directory: PathBuf,
    /// Those that found a quorum if all their directories are empty. After that the log says who
    /// votes.
    pub(crate) voters: Vec<(BrokerId, Address)>,
    /// Where else to look for a quorum. With none, and no other voter, this node is a quorum of
    /// one, which needs no network and cannot grow.
    pub(crate) bootstrap: Vec<Address>,
    /// Where this node is reached, unless `voters` says.
    pub(crate) address: Option<Address>,
    pub(crate) credentials: Credentials,
    /// Whether it asks for a vote when it first joins.
    pub(crate) auto_join: bool,
    /// Whether this node's other directories have been in a cluster. It then founds no new one.
    pub(crate) is_used: bool,
    /// What this node's other directories say.
    pub(crate) cluster_id: Option<Str>,
    /// A silent leader is replaced after one to two of these, and a silent connection after one.
    pub(crate) election_timeout: Duration,
    /// A snapshot replaces the log once that has grown by this much, and by the last one's size.
    pub(crate) snapshot_interval_bytes: u64,
}

impl RaftConfig {
    /// Replaying this much takes a few tens of milliseconds.
    pub(crate) const SNAPSHOT_INTERVAL_BYTES: u64 = 2 << 20;

    pub(super) fn is_alone(&self) -> bool {
        self.bootstrap.is_empty() && self.voters.iter().all(|&(id, _)| id == self.node_id)
    }

    /// In order.
    pub(super) fn founder_ids(&self) -> Vec<BrokerId> {
        let mut ids: Vec<_> = self.voters.iter().map(|&(id, _)| id).collect();
        ids.sort();
        if self.is_alone() { vec![self.node_id] } else { ids }
    }

    /// Those with whom this node would found a quorum now.
    pub(super) fn cofounders(&self) -> Vec<BrokerId> {
        if self.is_used { Vec::new() } else { self.founder_ids() }
    }

    pub(super) fn named_address(&self, node_id: BrokerId) -> Option<&Address> {
        self.voters.iter().find(|(id, _)| *id == node_id).map(|(_, address)| address)
    }

    pub(super) fn own_address(&self) -> Option<Address> {
        self.named_address(self.node_id).or(self.address.as_ref()).cloned()
    }

    /// The time between heartbeats.
    pub(super) fn tick(&self) -> Duration {
        (self.election_timeout / ELECTION_TICKS).max(Duration::from_millis(1))
    }

    pub(super) fn check(&self, checkpoint: &Checkpoint) -> Result<(), String> {
        let numbers = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect::<Vec<_>>();
        let Checkpoint { identity, founders, generation, .. } = checkpoint;
        let (own, owner) = (self.node_id, identity.node_id);
        let seats = numbers(&checkpoint.membership().seats());
        let named = numbers(&self.founder_ids());
        // Once the voters have changed, the settings may well be out of date.
        let is_as_founded = *generation == Generation::default()
            && founders.contains(identity)
            && founders.iter().map(|founder| &founder.node_id.0).eq(&seats);
        let must_agree =
            !seats.is_empty() && !named.is_empty() && (is_as_founded || self.is_alone());
        if owner != own {
            Err(format!("it is node {owner}'s, and this is node {own}"))
        } else if !named.is_empty() && !named.contains(&own.0) {
            Err(format!("node {own} is not one of the voters {named:?}"))
        } else if must_agree && seats != named {
            Err(format!("its quorum has the voters {seats:?}, and the settings name {named:?}"))
        } else if let Some(own) = &self.cluster_id
            && let Some(found) = checkpoint.cluster_id().filter(|found| found != own)
        {
            Err(format!("it is of cluster {found:?}, and this node of cluster {own:?}"))
        } else {
            Ok(())
        }
    }
}
