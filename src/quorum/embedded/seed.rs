//! Founding a quorum on metadata that was kept elsewhere.
//!
//! Each voter is given the same first state while it is stopped, so they have nothing to agree on.
//! That is safe only once for each: a second copy would be a voter that has lost its memory.

use std::path::Path;

use protocol::{BrokerId, Uuid};
use siphasher::sip128::SipHasher13;

use super::log::{Checkpoint, FILE_NAME, Log};
use super::membership::Identity;
use super::messages::encode_records;
use crate::host::{Host, Open};
use crate::metadata::Image;
use crate::stored::{DiskError, During};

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

    fn founders(&self) -> Vec<Identity> {
        self.voters.iter().map(|&node_id| self.identity(node_id)).collect()
    }

    /// Every voter works out the same.
    fn identity(&self, node_id: BrokerId) -> Identity {
        let hash = SipHasher13::new().hash(format!("{} {node_id}", self.cluster_id).as_bytes());
        Identity { node_id, directory_id: Uuid::from_random(hash.as_u128()) }
    }
}
