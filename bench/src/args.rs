//! The command line of `shardlog bench`.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use client::{Given, Settings};

use crate::PATIENCE;
use crate::error::{Error, Failure};
use crate::workload::{Definition, Overrides, Workload};

const SECONDS_MAX: f64 = 86_400.0;

/// Puts a Kafka-protocol cluster under load, and reports what it achieved and what that cost.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(value_name = "WORKLOAD", help = workloads_help())]
    workloads: Vec<String>,

    /// A file of more workloads; all of them are run unless some are named
    #[arg(long)]
    file: Option<PathBuf>,

    /// Brokers to ask for the cluster's metadata, with commas between [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    bootstrap_server: Vec<String>,

    /// A properties file of Kafka's client settings: those of TLS and SASL, and client.id
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,

    /// The length of a round
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "5", value_parser = positive)]
    pub(crate) round: Duration,

    /// Rounds of each workload, each on a fresh topic or group; the median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) rounds: u16,

    /// Unmeasured load before each workload; a JVM needs a minute or so
    #[arg(long = "warm-up-seconds", value_name = "SECONDS", default_value = "3")]
    #[arg(value_parser = seconds)]
    pub(crate) warm_up: Duration,

    /// Find the highest rate with a p99 within this: end to end if there are consumers
    #[arg(long, value_name = "MS", value_parser = milliseconds, conflicts_with = "rate")]
    pub(crate) sweep_p99_ms: Option<f64>,

    /// Threads that produce and consume, each for its share of the partitions
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub(crate) threads: u16,

    /// A broker's process on this host, to measure its CPU time; repeat it for each broker
    #[arg(long = "broker-pid", value_name = "PID", help_heading = "Host")]
    pub(crate) broker_pids: Vec<u32>,

    /// A broker's log directory on this host, or another on its disk, to measure that disk
    #[arg(long, value_name = "DIRECTORY", help_heading = "Host")]
    pub(crate) data_dir: Option<PathBuf>,

    /// Take the host's ceilings from this file, or save them there if there is none
    #[arg(long, value_name = "FILE", help_heading = "Host")]
    pub(crate) ceilings: Option<PathBuf>,

    /// Do not measure the host's ceilings
    #[arg(long, conflicts_with = "ceilings", help_heading = "Host")]
    pub(crate) no_ceilings: bool,

    /// The run's name in reports [default: the bootstrap servers]
    #[arg(long, value_name = "TEXT", help_heading = "Output")]
    pub(crate) label: Option<String>,

    /// Print JSON, with every round, instead of tables
    #[arg(long, help_heading = "Output")]
    pub(crate) json: bool,

    /// Also write a report with plots, as one file
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub(crate) html: Option<PathBuf>,

    /// Run nothing, but show earlier output of --json side by side
    #[arg(long, value_name = "FILE", num_args = 1.., help_heading = "Output")]
    #[arg(conflicts_with_all = ["workloads", "file", "label", "sweep_p99_ms", "Parameters"])]
    pub(crate) combine: Vec<PathBuf>,

    #[command(flatten)]
    overrides: Overrides,
}

impl Args {
    pub(crate) fn settings(&self) -> Result<Arc<Settings>, String> {
        let mut given = Given::default();
        given.add("default", "client.id", "shardlog-bench");
        if let Some(path) = &self.command_config {
            given.add_file(path)?;
        }
        if !self.bootstrap_server.is_empty() {
            given.add("--bootstrap-server", "bootstrap.servers", &self.bootstrap_server.join(","));
        }
        let settings = Settings::take_from(&mut given)?;
        given.warn_of_the_rest(|_| false);
        Ok(Arc::new(Settings { request_timeout: PATIENCE, patience: PATIENCE, ..settings }))
    }

    /// The workloads that were asked for, in order: none if the choice was left open.
    pub(crate) fn chosen_workloads(&self) -> Result<Vec<Workload>, Error> {
        let table = Definition::table();
        let mut own = Vec::new();
        if let Some(path) = &self.file {
            own = (fs::read_to_string(path).map_err(Failure::Host))
                .and_then(|text| Definition::parse_all(&text, &table).map_err(Failure::Invalid))
                .map_err(Error::during(format!("reading {path:?}")))?;
        } else if self.workloads.is_empty() && !self.overrides.is_empty() {
            own.push(Definition::custom());
        }

        let known = || own.iter().chain(&table);
        let resolve = |name: &String| {
            let names = || known().map(|known| &*known.name).collect::<Vec<_>>().join(", ");
            (known().find(|known| known.name == *name))
                .ok_or_else(|| format!("there is no such workload, only {}", names()))
                .and_then(|definition| definition.resolve(&self.overrides))
                .map_err(Failure::Invalid)
                .map_err(Error::in_workload(name))
        };
        if self.workloads.is_empty() {
            return own.iter().map(|definition| resolve(&definition.name)).collect();
        }
        self.workloads.iter().map(resolve).collect()
    }
}

fn workloads_help() -> String {
    let names: Vec<_> = Definition::table().into_iter().map(|workload| workload.name).collect();
    format!(
        "Any of {} [default: the one that the flags describe, or else those of kind produce]",
        names.join(", ")
    )
}

fn seconds(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(seconds @ 0.0..=SECONDS_MAX) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(format!("expected a number of seconds, up to {SECONDS_MAX}")),
    }
}

fn positive(text: &str) -> Result<Duration, String> {
    Some(seconds(text)?).filter(|d| !d.is_zero()).ok_or_else(|| "must be more than 0".into())
}

fn milliseconds(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|ms: &f64| ms.is_finite() && *ms > 0.0);
    number.ok_or("expected a number of milliseconds above 0")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        args: Args,
    }

    /// The name, partitions and rate of each.
    fn workloads(line: &str) -> Option<Vec<(String, usize, usize)>> {
        let args = Command::try_parse_from(line.split(' ')).ok()?.args;
        let outline = |w: Workload| (w.name, w.parameters.partitions, w.parameters.rate);
        Some(args.chosen_workloads().ok()?.into_iter().map(outline).collect())
    }

    #[test]
    fn flags_change_only_what_they_name() {
        let expected = [("bulk".into(), 16, 9), ("small".into(), 100, 9)];
        assert_eq!(workloads("bench bulk small --rate 9 --idempotent").unwrap(), expected);
    }

    #[test]
    fn flags_alone_describe_a_workload() {
        assert_eq!(workloads("bench --partitions 3").unwrap(), [("custom".into(), 3, 0)]);
        assert_eq!(workloads("bench --warm-up-seconds=0").unwrap(), []);
    }

    #[test]
    fn senseless_values_are_refused() {
        for bad in [
            "huge",
            "--seconds=0",
            "--seconds=-1",
            "--seconds=nan",
            "--rounds=0",
            "--acks=2",
            "--sweep-p99-ms=inf",
            "--sweep-p99-ms=1 --rate=1",
            "--combine=a.json --partitions=3",
        ] {
            assert!(workloads(&format!("bench {bad}")).is_none(), "{bad}");
        }
    }
}
