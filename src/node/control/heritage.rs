//! Making imported directories those of a node that has stopped cleanly. Each step may be repeated.

use protocol::{BrokerEpoch, BrokerId, Str, Uuid};

use super::{Directories, Fatal, Mount};
use crate::config::Settings;
use crate::host::Host;
use crate::metadata::Image;
use crate::quorum::{Rank, Seed};
use crate::stored::{self, Stored};

pub(crate) const RECEIPT: &str = "shardlog.import";

protocol::message! {
    /// What an import leaves in each directory that it writes.
    pub(crate) struct Receipt {
        pub source_fingerprint: u64,
        pub directory_count: u32,
    }
}

impl Stored for Receipt {
    const KIND: [u8; 4] = *b"SLIM";
    const VERSION: i16 = 0;
}

/// Who a node was under Kafka.
pub(crate) struct Heritage {
    pub(crate) cluster_id: Str,
    /// For its first directory.
    pub(crate) directory_id: Uuid,
    /// For which its logs are whole.
    pub(crate) broker_epoch: BrokerEpoch,
    /// In order.
    pub(crate) voters: Vec<BrokerId>,
    /// A voter's idea of the metadata.
    pub(crate) proposal: Option<(Rank, Image)>,
}

pub(crate) async fn inherit(
    host: &impl Host,
    settings: &Settings,
    mounts: Vec<Mount>,
    Heritage { cluster_id, directory_id, broker_epoch, voters, proposal }: &Heritage,
) -> Result<(), Fatal> {
    let mut directories = Directories::inspect(host, settings, mounts).await?;
    if let Some((rank, image)) = proposal {
        let (directory, node_id) = (directories.quorum_path(), settings.node_id);
        Seed { directory, cluster_id, node_id, voters }.propose(host, *rank, image).await?;
    }
    directories.all[0].id = *directory_id;
    directories.claim(host, settings, cluster_id).await?;
    if settings.is_broker {
        directories.vouch(host, *broker_epoch, true).await?;
    }
    match (0..directories.all.len()).find_map(|place| directories.disks.failure(place)) {
        Some(cause) => Err(Fatal::Write(cause.to_string())),
        None => Ok(()),
    }
}

/// Until a node has registered, the metadata knows only its first directory, and would miss no other.
pub(super) async fn check_complete(
    host: &impl Host,
    directories: &Directories,
) -> Result<(), Fatal> {
    let mut counts = Vec::new();
    for directory in directories.all.iter().filter(|it| it.mount.failure.is_none()) {
        let receipt = stored::load::<Receipt>(host, &directory.mount.path.join(RECEIPT)).await?;
        counts.extend(receipt.map(|it| (directory, it.directory_count as usize)));
    }
    match counts.first() {
        Some((directory, count)) if counts.len() < *count => Err(directory.refusal(format!(
            "is one of {count} that were imported together: mount or list the others"
        ))),
        _ => Ok(()),
    }
}
