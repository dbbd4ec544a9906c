//! `shardlog quorum`: the metadata quorum's voters, its founding and its rescue.

use std::io::{self, BufRead, IsTerminal, Write};
use std::path::{Path, PathBuf};

use shards::Placement;

use super::{Failure, mounts};
use crate::config::Settings;
use crate::host::Ring;
use crate::node::{self, Mount};
use crate::quorum::Rescue;

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    #[command(flatten)]
    Running(console::QuorumVerb),
    /// Make a stopped controller the first voter of a new cluster
    Found {
        #[arg(value_name = "server.properties")]
        file: PathBuf,
    },
    /// Rebuild a quorum that has lost its majority for good, from this stopped voter
    Rescue {
        #[arg(value_name = "server.properties")]
        file: PathBuf,
        /// A broker's shardlog.metadata-copy, which is used if it is newer; may be repeated
        #[arg(long = "copy", value_name = "FILE")]
        copies: Vec<PathBuf>,
        /// Only say what would be done
        #[arg(long, conflicts_with = "yes")]
        dry_run: bool,
        /// Do not ask
        #[arg(long)]
        yes: bool,
    },
}

pub(super) fn run(verb: Verb) -> Result<(), Failure> {
    match verb {
        Verb::Running(verb) => Ok(verb.run()?),
        Verb::Found { file } => on_stopped_controller(&file, found),
        Verb::Rescue { file, copies, dry_run, yes } => {
            on_stopped_controller(&file, async move |settings, mounts| {
                let rescue = node::plan_rescue(&Ring, &settings, mounts, &copies).await?;
                explain(&rescue);
                if dry_run {
                    return Ok(());
                }
                if !yes {
                    confirm()?;
                }
                let kept = rescue.carry_out(&Ring).await?;
                println!(
                    "Done. The old log is kept as {kept:?}. Start this node, then the brokers."
                );
                Ok(())
            })
        }
    }
}

async fn found(settings: Settings, mounts: Vec<Mount>) -> Result<(), Failure> {
    if !settings.voters.is_empty() || settings.is_lone_voter() {
        return Err(
            "with these settings the voters found the cluster by themselves: start them".into()
        );
    }
    node::found_quorum(&Ring, &settings, mounts).await?;
    println!(
        "Node {} is the first voter of a new cluster. Start it, then the others.",
        settings.node_id
    );
    Ok(())
}

fn on_stopped_controller(
    file: &Path,
    work: impl AsyncFnOnce(Settings, Vec<Mount>) -> Result<(), Failure> + Send + 'static,
) -> Result<(), Failure> {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let (settings, _) = Settings::load(Some(file), &[], variables)?;
    if settings.zookeeper.is_some() || !settings.is_controller {
        return Err(
            format!("{file:?} is not the file of a controller of the embedded quorum").into()
        );
    }
    shards::check_support()?;
    let (mounts, _locks) = mounts::lock(&settings)?;
    let placement =
        Placement { name: "quorum".into(), core: None, worker_cores: shards::allowed_cores()? };
    shards::start(placement, async move || work(settings, mounts).await)?.join()
}

fn explain(rescue: &Rescue<Ring>) {
    let Rescue { image, offset, copy, .. } = rescue;
    let (own, cluster) = (rescue.owner(), rescue.cluster_id().unwrap_or_default());
    let others = Vec::from_iter(rescue.others().iter().map(|(id, _)| id.0));
    let brokers = Vec::from_iter(image.brokers().map(|broker| broker.id.0));
    let (topics, partitions) = (image.topics().count(), image.partitions().count());
    let source = copy.as_ref().map_or("this node's log".into(), |path| format!("{path:?}"));
    println!(
        "\
Node {own} will be the only voter of cluster {cluster:?}, without the controllers {others:?}.
The metadata comes from {source}, up to offset {offset}:
{topics} topics, {partitions} partitions, and the brokers {brokers:?}.

Every later change to the metadata is lost:
- Later topics, partitions and moves are forgotten. Brokers keep such replicas on disk, as
  directories that end in -stray. A partition that has moved away altogether comes back empty.
- Deleted topics come back empty, and settings return to what they were.
- A broker that first registered later refuses to start while it holds partitions.

Afterwards:
- Running brokers exit, and must be started again.
- A partition has no leader until all its replicas are back. The most complete one then leads.
- Retention, compaction and automatic unclean elections wait until you have checked the settings
  and run `shardlog quorum release`.
- The old controllers exit when they hear of this. They rejoin without their shardlog.metadata.
"
    );
}

fn confirm() -> Result<(), Failure> {
    const WORD: &str = "rescue";
    if io::stdin().is_terminal() {
        print!("Type {WORD} to go on: ");
        io::stdout().flush()?;
    }
    match io::stdin().lock().lines().next().transpose()? {
        Some(line) if line.trim() == WORD => Ok(()),
        _ => Err(format!("nothing was changed: answer {WORD:?}, or give --yes").into()),
    }
}
