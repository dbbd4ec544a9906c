//! `shardlog dev`: a local cluster of real processes, to try things on.

mod plan;
mod supervisor;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use plan::{PROPERTIES, Plan};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::Failure;

#[derive(clap::Args)]
pub(super) struct Args {
    /// How many brokers to run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=9))]
    brokers: u16,
    /// The first broker's port on 127.0.0.1. The other brokers' follow it, then the controllers', and then the status pages'
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Where the brokers keep their settings and data, from one run to the next
    #[arg(long, default_value = "data/dev")]
    data_dir: PathBuf,
    /// A setting for every broker; may be repeated
    #[arg(long = "override", value_name = "key=value")]
    overrides: Vec<String>,
    /// Become the broker of the working directory, for as long as this parent process lives
    #[arg(long, hide = true)]
    child_of: Option<u32>,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    if let Some(parent) = args.child_of {
        return become_broker(parent, &args.overrides);
    }
    shards::check_support()?;
    let plan = Plan::new(args.brokers, args.port, args.data_dir)?;
    let _lock = plan.prepare(&shards::allowed_cores()?)?;
    supervisor::run(&plan, &args.overrides)
}

/// Only a process itself can ask to die with its parent. The request outlasts `exec`.
fn become_broker(parent: u32, overrides: &[String]) -> Result<(), Failure> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    if std::os::unix::process::parent_id() != parent {
        return Err("the cluster has already stopped".into());
    }
    Err(shardlog(["start", PROPERTIES], overrides)?.exec().into())
}

/// This program again, without the `KAFKA_*` variables, which would win over the plan.
fn shardlog<'a>(
    args: impl IntoIterator<Item = &'a str>,
    overrides: &[String],
) -> Result<Command, Failure> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(args).args(overrides.iter().map(|setting| format!("--override={setting}")));
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"KAFKA_") {
            command.env_remove(name);
        }
    }
    Ok(command)
}
