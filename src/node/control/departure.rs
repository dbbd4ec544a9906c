//! Moving a stopped cluster's metadata from ZooKeeper to the embedded quorum, one voter at a time.
//!
//! The log in ZooKeeper is closed before anything is copied, so all voters get the same, and no
//! broker can go on with the original. Each step may be repeated.

use zookeeper::{Belonging, Config};

use super::{Directories, Fatal, Mount};
use crate::config::Settings;
use crate::host::Host;
use crate::quorum::{Seed, replay};

/// Gives the voter that has these settings its metadata log. Returns false if it had that already.
/// This blocks while it waits for ZooKeeper.
pub(crate) async fn leave_zookeeper(
    host: &impl Host,
    mut settings: Settings,
    config: Config,
    mounts: Vec<Mount>,
) -> Result<bool, Fatal> {
    // Until this is done, the directories are those of a node on ZooKeeper.
    settings.zookeeper = Some(config.clone());
    let directories = Directories::inspect(host, &settings, mounts).await?;
    let (node_id, directory) = (settings.node_id, directories.quorum_path());
    let refusal = |problem| Fatal::Directory { path: directory.to_owned(), problem };
    let mut voters: Vec<_> = settings.voters.iter().map(|voter| voter.id).collect();
    voters.extend(voters.is_empty().then_some(node_id));

    let belonging = Belonging { cluster_id: directories.cluster_id(), founding: None };
    let export = zookeeper::export(&config, &belonging)?;
    if directories.node_id().is_none() && replay(&export.entries)?.broker(node_id).is_some() {
        return Err(refusal(format!(
            "would not lie beside broker {node_id}'s data: check log.dirs"
        )));
    }
    let seed = Seed { directory, cluster_id: &export.cluster_id, node_id, voters: &voters };
    let is_planted = seed.is_planted(host).await?;
    if !is_planted {
        zookeeper::hand_over(&config, &voters, None)?;
        let closed = zookeeper::export(&config, &belonging)?;
        if closed.seeded.contains(&node_id) {
            return Err(refusal(format!(
                "is missing, and voter {node_id} has had its copy: start it, and it joins the others"
            )));
        }
        seed.plant(host, &*replay(&closed.entries)?).await?;
    }
    zookeeper::hand_over(&config, &voters, Some(node_id))?;
    Ok(!is_planted)
}
