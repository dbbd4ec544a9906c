//! Rounds of kind `produce`: producers, the consumers that tail them, and a backlog to drain.

mod batches;
mod ledger;
mod load;
mod producer;
mod reader;
mod schedule;
mod tally;

use std::time::{Duration, Instant};

use client::Target;

use self::load::Load;
use self::tally::Tally;
use crate::crew::{self, Shift};
use crate::error::Failure;
use crate::host::Traffic;
use crate::report::{Figure, Latency, Round};
use crate::rig::Rig;
use crate::workload::Parameters;

/// When a batch was due, and when it was acknowledged.
pub(crate) type Span = (Instant, Instant);

pub(crate) fn round(
    rig: &Rig,
    parameters: &Parameters,
    length: Duration,
) -> Result<Round, Failure> {
    let (round, _, ()) = round_led_by(rig, parameters, length, |shift| rig.watch(shift, length))?;
    Ok(round)
}

/// A round that lasts as long as `lead` does, which is expected to be about `length`. For kind
/// `compaction`, it returns the span of every batch too.
pub(crate) fn round_led_by<T>(
    rig: &Rig,
    parameters: &Parameters,
    length: Duration,
    lead: impl FnOnce(&Shift) -> Result<T, Failure>,
) -> Result<(Round, Vec<Span>, T), Failure> {
    rig.with_topic(|topic| {
        let shares = topic.split(rig.threads.min(parameters.producers));
        let mut loads = Load::connect_all(parameters, &shares, length)?;
        crew::run(&mut loads, Load::prepare, |_| Ok(()))?;
        rig.host.sync()?;
        if parameters.backlog > 0 {
            rig.host.evict(&topic.name)?;
        }

        let meter = rig.host.start_meter()?;
        let led = crew::run(&mut loads, Load::run, lead)?;
        let usage = meter.stop()?;
        crew::run(&mut loads, |load, _| load.check(), |_| Ok(()))?;

        let tallies = loads.into_iter().map(Load::into_tally);
        let tally = tallies.reduce(Tally::merge).expect("a topic has partitions");
        let mut round = figures(parameters, &tally);
        usage.report(&mut round, shares.len());
        let records = (tally.batches * parameters.batch_records) as f64;
        round.set(Figure::RecordsPerCpuSecond, usage.per_cpu_second(records));
        let is_on_loopback = rig.admin()?.with(Target::Controller, |connection| {
            Ok(connection.stream.socket().peer_addr().is_ok_and(|peer| peer.ip().is_loopback()))
        })?;
        rig.host.report_shares(&mut round, &traffic(parameters, &tally), is_on_loopback);
        Ok((round, tally.spans.unwrap_or_default(), led))
    })
}

fn figures(parameters: &Parameters, tally: &Tally) -> Round {
    let seconds = tally.elapsed.as_secs_f64();
    let megabytes = |records: f64| records * parameters.record_bytes as f64 / 1e6;
    let rate = (tally.batches * parameters.batch_records) as f64 / seconds;
    let mut round = Round::new(&tally.timeline);
    round.set(Figure::RecordsPerSecond, rate);
    round.set(Figure::MegabytesPerSecond, megabytes(rate));
    if parameters.rate > 0 {
        round.set(Figure::TargetRatePercent, rate / parameters.rate as f64 * 100.0);
    }
    if parameters.backlog > 0 {
        let seconds = tally.draining.as_secs_f64();
        round.set(Figure::BacklogSeconds, seconds);
        round.set(Figure::BacklogMegabytesPerSecond, megabytes(tally.backlog as f64) / seconds);
    }
    round.set_latency(Latency::Produce, &tally.produce);
    round.set_latency(Latency::EndToEnd, &tally.end_to_end);
    round
}

fn traffic(parameters: &Parameters, tally: &Tally) -> Traffic {
    let per_second = |count: usize| count as f64 / tally.elapsed.as_secs_f64();
    let copies = parameters.replication_factor;
    let is_synced = parameters.topic_configs().get("flush.messages") == Some(&"1");
    Traffic {
        stored_bytes: per_second(tally.bytes * copies),
        carried_bytes: per_second(tally.bytes * copies + tally.bytes_read),
        synced_batches: is_synced.then(|| per_second(tally.batches * copies)),
    }
}
