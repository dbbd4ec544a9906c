//! Making imported directories those of a node that has stopped cleanly. Each step may be repeated.

use protocol::{BrokerEpoch, BrokerId, Str, Uuid};

use super::{Directories, Fatal, Mount};
use crate::config::Settings;
use crate::host::Host;
use crate::metadata::Image;
use crate::quorum::{Rank, Seed};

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
