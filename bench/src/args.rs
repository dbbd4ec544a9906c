//! The command line of `shardlog bench`.

use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use crate::workload::{WORKLOADS, Workload};

const MAX_SECONDS: f64 = 86_400.0;

/// Puts a Kafka-protocol cluster under load, and reports what it achieved and what that cost.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The workloads to run, in order [default: all that the cluster has enough brokers for]
    #[arg(value_name = "WORKLOAD", value_parser = workload_parser())]
    pub(crate) workloads: Vec<&'static Workload>,

    /// Brokers to ask for the cluster's metadata; the first that answers is used
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', default_value = "127.0.0.1:9092")]
    pub(crate) bootstrap_server: Vec<String>,

    /// The length of a round
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "5", value_parser = positive)]
    pub(crate) round: Duration,

    /// Rounds of each workload, each on a fresh topic; the median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) rounds: u16,

    /// The length of an unmeasured round before each workload; a JVM needs a minute or so
    #[arg(long = "warm-up-seconds", value_name = "SECONDS", default_value = "3")]
    #[arg(value_parser = seconds)]
    pub(crate) warm_up: Duration,

    /// A broker's process on this host, to measure its CPU time; repeat it for each broker
    #[arg(long = "broker-pid", value_name = "PID")]
    pub(crate) broker_pids: Vec<u32>,

    /// Print JSON, with every round, instead of a table
    #[arg(long)]
    pub(crate) json: bool,
}

fn workload_parser() -> impl TypedValueParser<Value = &'static Workload> {
    let names = WORKLOADS.iter().map(|w| PossibleValue::new(w.name).help(w.stands_for));
    PossibleValuesParser::new(names)
        .try_map(|name| Workload::named(&name).ok_or("no such workload"))
}

fn seconds(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(seconds @ 0.0..=MAX_SECONDS) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(format!("expected a number of seconds, up to {MAX_SECONDS}")),
    }
}

fn positive(text: &str) -> Result<Duration, String> {
    Some(seconds(text)?).filter(|d| !d.is_zero()).ok_or_else(|| "must be more than 0".into())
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

    fn parse(line: &str) -> Option<Args> {
        Command::try_parse_from(line.split(' ')).ok().map(|command| command.args)
    }

    #[test]
    fn workloads_and_pids_can_be_listed() {
        let args = parse("bench bulk small --seconds 0.5 --broker-pid 7 --broker-pid 8").unwrap();
        assert_eq!(args.workloads.iter().map(|w| w.name).collect::<Vec<_>>(), ["bulk", "small"]);
        assert_eq!((args.round, args.broker_pids), (Duration::from_millis(500), vec![7, 8]));
    }

    #[test]
    fn senseless_values_are_refused() {
        for bad in ["huge", "--seconds=0", "--seconds=-1", "--seconds=nan", "--rounds=0"] {
            assert!(parse(&format!("bench {bad}")).is_none(), "{bad}");
        }
        assert!(parse("bench --warm-up-seconds=0").is_some());
    }
}
