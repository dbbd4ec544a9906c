//! Founding a quorum, and rebuilding one, on a controller that is stopped.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::join_all;
use protocol::{BrokerId, Str};

use super::{Directories, Fatal, Mount, keepsakes};
use crate::config::Settings;
use crate::host::{Host, Open, timeout};
use crate::peer::{self, Address, Hello, Purpose};
use crate::quorum::{self, Rescue};
use crate::stored::{self, During};

const PROBE_PATIENCE: Duration = Duration::from_secs(2);

/// Makes this node the first voter of a new cluster.
pub(crate) async fn found_quorum(
    host: &impl Host,
    settings: &Settings,
    mounts: Vec<Mount>,
) -> Result<(), Fatal> {
    let directories = Directories::inspect(host, settings, mounts).await?;
    let path = directories.quorum_path();
    let refusal = |problem| Err(Fatal::Directory { path: path.to_owned(), problem });
    for (address, Hello { cluster_id, .. }) in
        answering(host, settings, super::bootstrap_servers(settings)).await
    {
        if let Some(id) = cluster_id {
            return refusal(format!(
                "is not to be a new cluster's, since {address} answers for the cluster {id:?}: \
                 start this node, and it joins that one. If that node is still empty, stop it first"
            ));
        }
    }
    if directories.node_id().is_some() || !quorum::found(host, path, settings.node_id).await? {
        return refusal("is of a node that belongs to a cluster already".into());
    }
    Ok(())
}

/// Works out what a rescue would make of this node's log and of brokers' copies. Changes nothing.
pub(crate) async fn plan_rescue<H: Host>(
    host: &H,
    settings: &Settings,
    mounts: Vec<Mount>,
    copies: &[PathBuf],
) -> Result<Rescue<H>, Fatal> {
    let directories = Directories::inspect(host, settings, mounts).await?;
    let path = Rescue::<H>::path_in(directories.quorum_path());
    host.open(&path, Open::Existing).await.during("open", &path)?;
    let refusal = |problem| Err(Fatal::Directory { path: path.clone(), problem });
    let mut rescue = Rescue::open(host, directories.quorum_path()).await?;
    if rescue.owner() != settings.node_id {
        return refusal(format!(
            "is node {}'s, and this is node {}",
            rescue.owner(),
            settings.node_id
        ));
    }

    let named = super::voters(settings).into_iter().map(|(_, address)| address);
    let logged = rescue.others().into_iter().filter_map(|(_, address)| address);
    let others = logged.chain(named).chain(super::bootstrap_servers(settings)).collect();
    let is_kin = |id: &Option<Str>| *id == rescue.cluster_id();
    if let Some((address, Hello { node_id, .. })) = answering(host, settings, others)
        .await
        .into_iter()
        .find(|(_, hello)| is_kin(&hello.cluster_id))
    {
        return refusal(format!(
            "is not the last of its quorum: controller {node_id} runs at {address}. If most voters \
             can be started, start them. If not, stop them all and rescue the one that has most"
        ));
    }

    for own in settings.log_dirs.iter().map(|directory| keepsakes::copy_in(directory)) {
        match stored::load(host, &own).await {
            Ok(Some(copy)) => rescue.consider(&own, copy)?,
            Err(later) if later.is_later() => return Err(later.into()),
            // A damaged one must not stand in the way.
            Ok(None) | Err(_) => {}
        }
    }
    for path in copies {
        let missing = || Fatal::Directory { path: path.clone(), problem: "does not exist".into() };
        rescue.consider(path, stored::load(host, path).await?.ok_or_else(missing)?)?;
    }
    Ok(rescue)
}

async fn answering(
    host: &impl Host,
    settings: &Settings,
    addresses: Vec<Address>,
) -> Vec<(Address, Hello)> {
    let credentials = peer::Credentials::of(settings);
    let probe = async |address: Address| {
        let own = Hello { purpose: Purpose::Probe, node_id: BrokerId::NONE, ..Hello::default() };
        let channel =
            timeout(host, PROBE_PATIENCE, peer::connect(host, &credentials, &address, own))
                .await?
                .ok()?;
        Some((address, channel.remote))
    };
    join_all(addresses.into_iter().map(probe)).await.into_iter().flatten().collect()
}
