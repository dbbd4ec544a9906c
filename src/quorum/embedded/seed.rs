//! Founding a quorum on metadata that was kept elsewhere.
//!
//! Each voter is given the same first state while it is stopped, so they have nothing to agree on.
//! Or each proposes its own, and the first election decides.
//! Either is safe only once for each: a second copy would be a voter that has lost its memory.

use std::path::Path;

use protocol::{BrokerId, LeaderEpoch, Offset, Uuid};
use siphasher::sip128::SipHasher13;

use super::log::{Checkpoint, FILE_NAME, Log};
use super::membership::Identity;
use super::messages::{Entry, encode_records};
use crate::host::{Host, Open};
use crate::metadata::Image;
use crate::stored::{DiskError, During};

/// Where the terms of a quorum begin whose voters made proposals: above every [`Rank`]. It is no part
/// of a controller epoch.
pub(super) const TERM_AFTER_PROPOSALS: u64 = 1 << 62;

/// Where another Raft log ended, as one number that sorts as Raft does: by epoch, and then by offset.
#[derive(Clone, Copy)]
pub(crate) struct Rank(u64);

impl Rank {
    const EPOCH_BITS: u32 = 25;
    const OFFSET_BITS: u32 = 36;

    /// None if either is too large.
    pub(crate) fn new(epoch: LeaderEpoch, end_offset: Offset) -> Option<Self> {
        let fit = |number: i64, bits| u64::try_from(number).ok().filter(|it| it >> bits == 0);
        let epoch = fit(epoch.0.into(), Self::EPOCH_BITS)?;
        Some(Self((epoch << Self::OFFSET_BITS | fit(end_offset.0, Self::OFFSET_BITS)?) + 1))
    }
}

/// One voter's part in such a founding.
pub(crate) struct Seed<'a> {
    pub(crate) directory: &'a Path,
    pub(crate) cluster_id: &'a str,
    pub(crate) node_id: BrokerId,
    /// In order.
    pub(crate) voters: &'a [BrokerId],
}

impl Seed<'_> {
    /// Whether the voter has a log of this quorum. Any other log is an error.
    pub(crate) async fn is_planted(&self, host: &impl Host) -> Result<bool, DiskError> {
        let path = self.directory.join(FILE_NAME);
        match host.open(&path, Open::Existing).await.during("open", &path) {
            Err(error) if error.is_not_found() => return Ok(false),
            file => drop(file?),
        }
        let (_, checkpoint) = Log::open(host, self.directory, Checkpoint::default).await?;
        if (checkpoint.identity.node_id, checkpoint.founders) == (self.node_id, self.founders()) {
            return Ok(true);
        }
        let problem = "it is not of the quorum that these voters found on this cluster's metadata";
        Err(DiskError::Foreign { path, problem: problem.into() })
    }

    pub(crate) async fn plant(&self, host: &impl Host, image: &Image) -> Result<(), DiskError> {
        let mut first = Checkpoint::new(self.identity(self.node_id), self.founders());
        first.snapshot.records = encode_records(&image.records());
        (first.snapshot.index, first.snapshot.term) = (1, 1);
        (first.tail.commit, first.tail.term, first.tail.first_index) = (1, 1, 2);
        Log::open(host, self.directory, || first).await.map(drop)
    }

    /// Gives the voter one uncommitted entry, with the rank as its term. So the first leader has the
    /// highest rank of some majority, and with it all that the other log had committed; and its entry
    /// replaces the others'. Equal ranks must come with equal images.
    pub(crate) async fn propose(
        &self,
        host: &impl Host,
        Rank(term): Rank,
        image: &Image,
    ) -> Result<(), DiskError> {
        let mut first = Checkpoint::new(self.identity(self.node_id), self.founders());
        first.tail.term = TERM_AFTER_PROPOSALS;
        first.tail.entries.push(Entry {
            term,
            records: encode_records(&image.records()),
            change: None,
        });
        Log::open(host, self.directory, || first).await.map(drop)
    }

    fn founders(&self) -> Vec<Identity> {
        self.voters.iter().map(|&node_id| self.identity(node_id)).collect()
    }

    /// Every voter works out the same.
    fn identity(&self, node_id: BrokerId) -> Identity {
        let hash = SipHasher13::new().hash(format!("{} {node_id}", self.cluster_id).as_bytes());
        Identity { node_id, directory_id: Uuid::from_random(hash.as_u128()) }
    }
}
