//! `shardlog bench`: a load generator that speaks only the wire protocol, so it drives Kafka too.

mod args;
mod connection;
mod cpu;
mod error;
mod inbox;
mod load;
mod report;
mod round;
mod topic;
mod workload;

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub use crate::args::Args;
pub use crate::error::Error;
use crate::error::Failure;
use crate::report::{Figures, Report};
use crate::round::Round;
use crate::topic::Admin;
use crate::workload::{WORKLOADS, Workload};

/// How long a broker may keep the run waiting, for anything.
const PATIENCE: Duration = Duration::from_secs(30);

/// Runs the workloads, with progress on stderr, and prints the report to stdout.
pub fn run(mut args: Args) -> Result<(), Error> {
    if args.workloads.is_empty() {
        let brokers = Admin::connect(&args.bootstrap_server)
            .and_then(|mut admin| admin.count_brokers())
            .map_err(Error::counting_brokers)?;
        let fits = |workload: &&Workload| workload.replication_factor as usize <= brokers.max(1);
        args.workloads.extend(WORKLOADS.iter().filter(fits));
    }
    args.broker_pids.sort_unstable();
    args.broker_pids.dedup();

    let mut report = Report::default();
    for &workload in &args.workloads {
        let rounds = run_workload(&args, workload);
        report.add(workload, rounds.map_err(|failure| Error::during(workload, failure))?);
    }
    print(&report, args.json).map_err(Error::printing)
}

fn run_workload(args: &Args, workload: &Workload) -> Result<Vec<Figures>, Failure> {
    let progress = progress_bar(workload, args.warm_up + args.round * args.rounds.into());
    let round = Round {
        workload,
        bootstrap_servers: &args.bootstrap_server,
        broker_pids: &args.broker_pids,
        progress: &progress,
    };
    if !args.warm_up.is_zero() {
        progress.set_message("warming up");
        round.run(args.warm_up)?;
    }
    (1..=args.rounds)
        .map(|number| {
            progress.set_message(format!("round {number} of {}", args.rounds));
            Ok(Figures::new(workload, &round.run(args.round)?))
        })
        .collect()
}

/// Counts milliseconds of load. It is drawn only on a terminal.
fn progress_bar(workload: &Workload, total: Duration) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent:>3}% {msg:16}");
    ProgressBar::new(total.as_millis() as u64)
        .with_style(style.expect("the template is valid"))
        .with_prefix(workload.name)
        .with_finish(ProgressFinish::AndClear)
}

fn print(report: &Report, json: bool) -> io::Result<()> {
    let text = if json { serde_json::to_string_pretty(report)? } else { report.to_string() };
    writeln!(io::stdout(), "{text}")
}
