//! `shardlog bench`: a load generator that speaks only the wire protocol, so it drives Kafka too.

mod args;
mod commits;
mod compaction;
mod crew;
mod error;
mod host;
mod interrupt;
mod produce;
mod report;
mod rig;
mod settle;
mod sweep;
mod transactions;
mod wire;
mod workload;

use std::fs;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use client::{Cluster, Settings};

pub use crate::args::Args;
pub use crate::error::Error;
use crate::error::Failure;
use crate::host::Host;
use crate::report::{Outcome, Report, Round, Run};
use crate::rig::Rig;
use crate::workload::{Definition, Kind, Overrides, Workload};

/// How long a broker may keep the run waiting, for an answer or for a sign of progress.
const PATIENCE: Duration = Duration::from_secs(60);

/// Runs the workloads, with progress on stderr, and prints the report to stdout.
pub fn run(args: Args) -> Result<(), Error> {
    if !args.combine.is_empty() {
        return publish(&Report::combine(&args.combine)?, &args);
    }
    let settings = args.settings().map_err(Failure::Invalid);
    let settings = settings.map_err(Error::during("reading the client's settings"))?;
    let workloads = choose_workloads(&args, &settings)?;
    let host = Host::survey(&args).map_err(Error::during("measuring the host"))?;
    interrupt::catch().map_err(Error::during("catching signals"))?;

    let label = args.label.clone().unwrap_or_else(|| settings.bootstrap_servers.join(","));
    let mut run = Run { label, ceilings: host.ceilings, workloads: Vec::new() };
    let ending = workloads.iter().try_for_each(|workload| {
        let outcome = run_workload(&Rig::new(&args, &settings, &host, workload), &args);
        run.workloads.push(outcome.map_err(Error::in_workload(&workload.name))?);
        Ok(())
    });
    // What came before a failure still stands.
    if !run.workloads.is_empty() {
        publish(&Report::of(run), &args)?;
    }
    ending
}

fn choose_workloads(args: &Args, settings: &Arc<Settings>) -> Result<Vec<Workload>, Error> {
    let mut workloads = args.chosen_workloads()?;
    if args.sweep_p99_ms.is_some() {
        for workload in &workloads {
            sweep::check(&workload.parameters).map_err(Error::in_workload(&workload.name))?;
        }
    }
    let brokers = Cluster::connect(Arc::clone(settings))
        .map(|cluster| cluster.brokers().len().max(1))
        .map_err(Error::during("reaching the cluster"))?;
    if workloads.is_empty() {
        let table = Definition::table().into_iter();
        workloads.extend(table.flat_map(|definition| definition.resolve(&Overrides::default())));
        workloads.retain(|Workload { parameters, .. }| {
            parameters.kind == Kind::Produce && parameters.replication_factor <= brokers
        });
    }
    Ok(workloads)
}

fn run_workload(rig: &Rig, args: &Args) -> Result<Outcome, Failure> {
    let parameters = &rig.workload.parameters;
    let mut sweep = None;
    let rounds = match parameters.kind {
        Kind::Produce => {
            warm_up(rig, args, |length| produce::round(rig, parameters, length))?;
            let mut parameters = parameters.clone();
            if let Some(p99_ms_max) = args.sweep_p99_ms {
                parameters.rate = sweep.insert(sweep::run(rig, p99_ms_max, args.round)?).rate;
            }
            measure(rig, args, |length| produce::round(rig, &parameters, length))?
        }
        Kind::Compaction => repeat(rig, args, |length| compaction::round(rig, length))?,
        Kind::Commits => repeat(rig, args, |length| commits::round(rig, length))?,
        Kind::Transactions => repeat(rig, args, |length| transactions::round(rig, length))?,
        // Nothing is written to the topic, and its thousands of partitions take long to make.
        Kind::Settle => rig.with_topic(|topic| repeat(rig, args, |_| settle::round(rig, topic)))?,
    };
    Ok(Outcome::new(rig.workload.clone(), rounds, sweep))
}

/// Runs a round of about the given length.
trait RunRound: Fn(Duration) -> Result<Round, Failure> {}
impl<F: Fn(Duration) -> Result<Round, Failure>> RunRound for F {}

fn repeat(rig: &Rig, args: &Args, round: impl RunRound) -> Result<Vec<Round>, Failure> {
    warm_up(rig, args, &round)?;
    measure(rig, args, &round)
}

fn warm_up(rig: &Rig, args: &Args, round: impl RunRound) -> Result<(), Failure> {
    let start = Instant::now();
    while let Some(left) = args.warm_up.checked_sub(start.elapsed()).filter(|d| !d.is_zero()) {
        rig.begin("warming up".into());
        round(left)?;
    }
    Ok(())
}

fn measure(rig: &Rig, args: &Args, round: impl RunRound) -> Result<Vec<Round>, Failure> {
    (1..=args.rounds)
        .map(|number| {
            rig.begin(format!("round {number} of {}", args.rounds));
            round(args.round)
        })
        .collect()
}

fn publish(report: &Report, args: &Args) -> Result<(), Error> {
    let text = if args.json { report.to_json() } else { report.to_tables() };
    writeln!(io::stdout(), "{text}").map_err(Error::during("printing the report"))?;
    let Some(path) = &args.html else { return Ok(()) };
    fs::write(path, report.to_html()).map_err(Error::during(format!("writing {path:?}")))
}
