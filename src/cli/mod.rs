//! The commands.

mod dev;
mod dump;
mod import;
mod leave_zookeeper;
mod manual;
mod monitoring;
mod mounts;
mod placement;
mod quorum;
mod sockets;
mod start;
mod systemd;
mod tune;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// A Kafka broker, thread-per-core on io_uring
#[derive(Parser)]
#[command(name = "shardlog", version)]
enum Command {
    /// Run a broker
    Start(start::Args),
    /// Run a cluster on this machine, to try things on
    Dev(dev::Args),
    /// Plan which cores and disks do what, check the host, and tune it
    #[command(subcommand)]
    Tune(tune::Verb),
    #[command(flatten)]
    Console(Box<console::Command>),
    /// Show and change the controllers; found or rescue their quorum
    #[command(subcommand)]
    Quorum(quorum::Verb),
    /// Print segments, journals or the metadata log, without a broker
    Dump(dump::Args),
    /// Fill a new node's directories from those of a stopped Apache Kafka node
    Import(import::Args),
    /// Give a voter the metadata that a stopped cluster has in ZooKeeper
    LeaveZookeeper(leave_zookeeper::Args),
    /// Measure any broker that speaks Kafka's protocol
    Bench(Box<bench::Args>),
    /// Print the script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a directory
    ManPages { directory: PathBuf },
}

/// Anything that ends a command. Its message is one line.
type Failure = Box<dyn Error + Send + Sync>;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Start(args) => start::run(args),
        Command::Dev(args) => dev::run(args),
        Command::Tune(verb) => match tune::run(verb) {
            Ok(code) => return code,
            Err(failure) => Err(failure),
        },
        Command::Quorum(verb) => quorum::run(verb),
        Command::Dump(args) => dump::run(args),
        Command::Import(args) => import::run(args),
        Command::LeaveZookeeper(args) => leave_zookeeper::run(args),
        Command::Console(command) => command.run().map_err(Into::into),
        Command::Bench(args) => bench::run(*args).map_err(Into::into),
        Command::Completions { shell } => manual::print_completions(shell),
        Command::ManPages { directory } => manual::write_man_pages(&directory),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("error: {failure}");
            ExitCode::FAILURE
        }
    }
}
