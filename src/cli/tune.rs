//! `shardlog tune`: from the broker's settings to the `tuning` crate, and its reports to the screen.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use tuning::{Bounds, Broker, Cores, Host, Report};

use super::{Failure, start};
use crate::config::{Notice, Settings};

/// 1 is for a command that could not run, and 2 for bad arguments.
const FOUND_FAULTS: u8 = 3;

/// A plan replaces these, so one that no longer fits `log.dirs` must not stop it.
const NO_LAYOUT: [&str; 4] =
    ["shard.cores=", "shard.control.cores=", "shard.worker.cores=", "shard.log.dir.cores="];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Propose which cores run shards, which take interrupts, and which use each disk
    Plan(Common),
    /// Say what is wrong with the host, why it matters and how to fix it
    ///
    /// The exit code is 3 if a check fails, and 0 if there are only warnings.
    Check {
        #[command(flatten)]
        common: Common,
        /// Exit with 3 for a warning too
        #[arg(long)]
        strict: bool,
    },
    /// Change the kernel's settings to suit the broker, saving the old values first
    ///
    /// The changes last until a reboot. The exit code is 3 if one of them fails.
    Apply {
        #[command(flatten)]
        common: Common,
        /// Show the changes, and make none
        #[arg(long)]
        dry_run: bool,
        /// Print the changes as a shell script, and make none
        #[arg(long, conflicts_with_all = ["dry_run", "json"])]
        script: bool,
    },
    /// Restore what was there before `apply`
    ///
    /// This goes by the saved values alone, and does not read the broker's settings.
    Undo {
        #[command(flatten)]
        common: Common,
        /// Show the changes, and make none
        #[arg(long)]
        dry_run: bool,
    },
    /// Measure each data directory's bandwidth and sync latency, touching no data
    Disks {
        #[command(flatten)]
        common: Common,
        /// The most time to spend on each directory
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=3600))]
        seconds: u64,
        /// The most to write in each directory, and never over a tenth of its free space
        #[arg(long, value_name = "MiB", default_value_t = 4096)]
        size: u32,
        /// Also measure directories that a broker is using, which slows that broker
        #[arg(long)]
        even_in_use: bool,
    },
}

#[derive(clap::Args)]
pub(super) struct Common {
    #[command(flatten)]
    settings: start::Args,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Take this directory for the host's `/`: its proc, sys, var/lib and data directories
    #[arg(long, value_name = "directory", default_value = "/")]
    root: PathBuf,
}

pub(super) fn run(verb: Verb) -> Result<ExitCode, Failure> {
    let is_good = match verb {
        Verb::Plan(mut common) => {
            common.settings.overrides.extend(NO_LAYOUT.map(String::from));
            common.show(&tuning::plan(&common.host()?, &common.broker()?)?)?
        }
        Verb::Check { common, strict } => {
            let findings = tuning::check(&common.host()?, &common.broker()?)?;
            common.show(&findings)? && !(strict && findings.has_warnings())
        }
        Verb::Apply { common, script: true, .. } => {
            print(&tuning::script(&common.host()?, &common.broker()?)?)?;
            true
        }
        Verb::Apply { common, dry_run, .. } => {
            let apply = if dry_run { tuning::preview } else { tuning::apply };
            common.show(&apply(&common.host()?, &common.broker()?)?)?
        }
        Verb::Undo { common, dry_run } => {
            let undo = if dry_run { tuning::preview_undo } else { tuning::undo };
            common.show(&undo(&common.host()?)?)?
        }
        Verb::Disks { common, seconds, size, even_in_use } => {
            let time = Duration::from_secs(seconds);
            let bounds = Bounds { time, bytes: u64::from(size) << 20, even_in_use };
            let starting = |path: &Path| {
                if io::stderr().is_terminal() {
                    eprintln!("Measuring {path:?}, for up to {seconds} s");
                }
            };
            common.show(&tuning::disks(&common.host()?, &common.broker()?, bounds, starting)?)?
        }
    };
    Ok(if is_good { ExitCode::SUCCESS } else { FOUND_FAULTS.into() })
}

/// What the settings say about the host.
pub(super) fn broker(settings: &Settings) -> Broker {
    let cores = |list: &Option<Vec<usize>>| list.iter().flatten().copied().collect();
    let near = settings.near_cores.iter().map(|list| Cores::from_iter(list.iter().copied()));
    Broker {
        has_shards: settings.is_broker,
        shard_cores: cores(&settings.cores),
        control_cores: cores(&settings.control_cores),
        worker_cores: cores(&settings.worker_cores),
        log_dirs: settings.log_dirs.iter().cloned().zip(near).collect(),
        metadata_dir: settings
            .metadata_log_dir
            .clone()
            .filter(|it| !settings.log_dirs.contains(it)),
        shard_memory_bytes: settings.shard_memory_bytes as u64 + settings.journal_bytes,
        listen_backlog: settings.listen_backlog.map(u64::from),
        send_buffer_bytes: settings.socket_send_buffer_bytes.map(|bytes| bytes as u64),
        receive_buffer_bytes: settings.socket_receive_buffer_bytes.map(|bytes| bytes as u64),
    }
}

impl Common {
    fn host(&self) -> Result<Host, Failure> {
        Ok(Host::at(&self.root)?)
    }

    fn broker(&self) -> Result<Broker, Failure> {
        let (settings, notices) = self.settings.load()?;
        for notice in notices {
            if let Notice::Warning(line) = notice {
                eprintln!("warning: {line}");
            }
        }
        Ok(broker(&settings))
    }

    /// Returns whether the report has no failure.
    fn show(&self, report: &impl Report) -> Result<bool, Failure> {
        print(&if self.json { report.to_json()? } else { report.to_string() })?;
        Ok(!report.has_failures())
    }
}

fn print(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
