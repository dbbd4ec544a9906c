//! `shardlog leave-zookeeper`: gives one voter the metadata that a stopped cluster has in ZooKeeper.

use std::path::PathBuf;

use shards::Placement;

use super::{Failure, mounts};
use crate::config::Settings;
use crate::host::Ring;
use crate::node;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The file that this voter will start with, which names the quorum
    #[arg(value_name = "new.properties")]
    file: PathBuf,
    /// A file that the brokers have used until now, which names the ensemble
    #[arg(long, value_name = "old.properties")]
    from: PathBuf,
}

pub(super) fn run(Args { file, from }: Args) -> Result<(), Failure> {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let (for_old, for_new): (Vec<_>, Vec<_>) =
        variables.partition(|(name, _)| name.contains("ZOOKEEPER") || name == "KAFKA_OPTS");
    let (old, _) = Settings::load(Some(&from), &[], for_old)?;
    let config = old.zookeeper.ok_or_else(|| format!("{from:?} has no zookeeper.connect"))?;
    let (settings, _) = Settings::load(Some(&file), &[], for_new)?;
    if settings.zookeeper.is_some() || !settings.is_controller {
        return Err(
            format!("{file:?} is not a voter's file; only the voters need this step").into()
        );
    }
    if settings.voters.is_empty() && !settings.is_lone_voter() {
        return Err(
            format!("{file:?} must name the first voters in controller.quorum.voters").into()
        );
    }
    shards::check_support()?;
    let (mounts, _locks) = mounts::lock(&settings)?;
    let id = settings.node_id;
    let placement =
        Placement { name: "leave".into(), core: None, worker_cores: shards::allowed_cores()? };
    let leave = async move || node::leave_zookeeper(&Ring, settings, config, mounts).await;
    match shards::start(placement, leave)?.join()? {
        true => {
            println!("Voter {id} now has the metadata. Start the cluster once every voter has.")
        }
        false => println!("Voter {id} has the metadata already."),
    }
    Ok(())
}
