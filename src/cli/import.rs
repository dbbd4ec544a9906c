//! `shardlog import`: fills a new node's directories from those of a stopped Apache Kafka node.

use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::Level;

use super::{Failure, mounts};
use crate::config::Settings;
use crate::import::{Finding, Import, Stage};

const NEXT_STEPS: &str = "\
Start the cluster once every node is imported. Retention, compaction and unclean elections then wait
until you have checked the settings and run `shardlog quorum release`.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The file that this node will start with
    #[arg(value_name = "server.properties")]
    file: PathBuf,
    /// All of Kafka's log.dirs on this node, and its metadata.log.dir. They are only read
    #[arg(long, value_name = "DIRECTORY,…", value_delimiter = ',', required = true)]
    from: Vec<PathBuf>,
    /// Check everything, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Go on without what is listed as "left behind"
    #[arg(long)]
    leave_behind: bool,
}

pub(super) fn run(Args { file, from, dry_run, leave_behind }: Args) -> Result<(), Failure> {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let (settings, _) = Settings::load(Some(&file), &[], variables)?;
    shards::check_support()?;
    // A write that waits for room says so.
    tracing_subscriber::fmt().with_max_level(Level::WARN).with_writer(std::io::stderr).init();

    let (mut import, mut findings) = Import::examine(&from, settings.clone())?;
    if import.stage() == Stage::Finished {
        println!("This node has been imported already.");
        return Ok(());
    }
    findings.iter().for_each(|finding| println!("{finding}"));
    let in_records = import.survey(&bar("checking"))?;
    in_records.iter().for_each(|finding| println!("{finding}"));
    findings.extend(in_records);
    if findings.iter().any(|finding| matches!(finding, Finding::Obstacle(_))) {
        return Err("nothing was written: see the lines that begin with \"cannot import\"".into());
    }
    println!("{import}");
    if !leave_behind && findings.iter().any(|finding| matches!(finding, Finding::Loss(_))) {
        return Err(
            "nothing was written: give --leave-behind if you can do without the above".into()
        );
    }
    if dry_run {
        println!("This node can be imported. Nothing was written.");
        return Ok(());
    }
    let (mounts, _locks) = mounts::lock_for_import(&settings)?;
    import.carry_out(mounts, &bar("importing"))?;
    println!("Done. {NEXT_STEPS}");
    Ok(())
}

/// Drawn only on a terminal.
fn bar(step: &'static str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left");
    ProgressBar::new(0)
        .with_style(style.expect("the template is valid"))
        .with_message(step)
        .with_finish(ProgressFinish::AndClear)
}
