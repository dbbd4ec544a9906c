//! Rounds of kind `compaction`: steady traffic, first alone and then while another topic is compacted.
//!
//! Nothing in the protocol says when a cleaner runs, but DescribeLogDirs shows partitions shrink. So
//! the time that counts is from the last look before the first shrinks until the last one has.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use client::{Connection, Isolation, only, wall_clock_ms};
use foldhash::quality::FixedState;
use protocol::messages::describe_log_dirs::{DescribableLogDirTopic, DescribeLogDirsRequest};
use protocol::messages::produce::PartitionProduceData;
use protocol::records::{BatchBuilder, Record};
use protocol::{ApiKey, Records};

use crate::crew::Shift;
use crate::error::{Failure, check, check_partition};
use crate::report::{Figure, Latencies, Latency, Round};
use crate::rig::Rig;
use crate::wire::fetch;
use crate::wire::{Topic, index_of};
use crate::workload::Acks;
use crate::{PATIENCE, interrupt, produce};

/// Each partition takes so many records, or more. The more partitions, the more signs of progress.
const PARTITION_RECORDS_MIN: usize = 20_000;
const PARTITIONS_MAX: usize = 16;
const VALUE_BYTES: usize = 100;
const BATCH_RECORDS: usize = 1000;
const SEGMENTS: usize = 8;
/// The least that Kafka allows.
const SEGMENT_BYTES_MIN: usize = 1 << 20;
/// Holds the cleaner back until it is set to 0.
const LAG: &str = "min.compaction.lag.ms";
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// Once every partition has shrunk, so long without a change means that the cleaner is done.
const QUIET: Duration = Duration::from_millis(500);

pub(crate) fn round(rig: &Rig, length: Duration) -> Result<Round, Failure> {
    let parameters = &rig.workload.parameters;
    let partitions = (parameters.stale_records / PARTITION_RECORDS_MIN).min(PARTITIONS_MAX);
    let records_each = parameters.stale_records / partitions;
    let segment_bytes = (records_each * VALUE_BYTES / SEGMENTS).clamp(SEGMENT_BYTES_MIN, 1 << 30);
    let segment_bytes = segment_bytes.to_string();
    let configs = BTreeMap::from([
        ("cleanup.policy", "compact"),
        ("segment.bytes", &*segment_bytes),
        (LAG, "31536000000"),
    ]);
    rig.with_topic_of(partitions, &configs, |topic| {
        let stale = Stale { topic, records_each };
        stale.fill()?;
        let lead = |shift: &Shift| stale.watch(rig, shift, length);
        let (mut round, spans, watched) = produce::round_led_by(rig, parameters, length, lead)?;
        stale.check()?;

        let (mut usual, mut beside) = (Latencies::new(), Latencies::new());
        let Range { start, end } = watched.compacting;
        for (due, acknowledged) in spans {
            if watched.usual.contains(&due) {
                usual.record(acknowledged - due);
            }
            if due < end && acknowledged > start {
                beside.record(acknowledged - due);
            }
        }
        let Some((before, during)) = usual.percentiles().zip(beside.percentiles()) else {
            let advice = "a window holds no request: raise --rate, --seconds or --stale-records";
            return Err(Failure::Invalid(advice.into()));
        };
        round.set_latency(Latency::Produce, &usual);
        round.set_latency(Latency::ProduceWhileCompacting, &beside);
        round.set(Figure::CompactionP99Ratio, during.p99 / before.p99);
        round.set(Figure::CompactionSeconds, (end - start).as_secs_f64());
        round.set(Figure::CompactionFreedMegabytes, watched.freed_bytes as f64 / 1e6);
        Ok(round)
    })
}

/// A topic in which most records have a later one of the same key.
struct Stale<'a> {
    topic: &'a Topic,
    records_each: usize,
}

struct Watched {
    usual: Range<Instant>,
    compacting: Range<Instant>,
    freed_bytes: i64,
}

impl Stale<'_> {
    fn keys(&self) -> usize {
        self.records_each / 3
    }

    /// Scattered, so that every segment keeps some records and loses some.
    fn key_at(&self, offset: usize) -> usize {
        FixedState::default().hash_one(offset) as usize % self.keys()
    }

    fn fill(&self) -> Result<(), Failure> {
        const API: ApiKey = ApiKey::PRODUCE;
        let mut connections = self.connect()?;
        let mut value = [0; VALUE_BYTES];
        for first in (0..self.records_each).step_by(BATCH_RECORDS) {
            interrupt::check()?;
            let (mut builder, now_ms) = (BatchBuilder::default(), wall_clock_ms());
            for offset in first..self.records_each.min(first + BATCH_RECORDS) {
                fastrand::fill(&mut value);
                builder.push(now_ms, Some(&self.key_at(offset).to_be_bytes()), Some(&value));
            }
            let batch = builder.finish().to_bytes();
            for (leader, connection) in self.topic.leaders.iter().zip(&mut connections) {
                let data = leader.partitions.iter().map(|&partition| PartitionProduceData {
                    index: index_of(partition),
                    records: Some(Records::Bytes(batch.clone())),
                });
                let response =
                    connection.call(&self.topic.produce_request(Acks::All, data.collect()))?;
                for entry in only(API, response.responses)?.partition_responses {
                    check_partition(API, entry.index.0 as usize, entry.error_code)?;
                }
            }
        }
        Ok(())
    }

    /// Lets `length` pass, releases the cleaner, and waits until it is done. The brokers are asked
    /// for the sizes throughout, so that the asking weighs on both windows alike.
    fn watch(&self, rig: &Rig, shift: &Shift, length: Duration) -> Result<Watched, Failure> {
        let (mut admin, mut connections) = (rig.admin()?, self.connect()?);
        let mut look = || {
            shift.check()?;
            thread::sleep(LOOK_INTERVAL);
            let asked = Instant::now();
            Ok::<_, Failure>((asked, self.sizes(&mut connections)?))
        };
        let (_, full) = look()?;
        while shift.start.elapsed() < length {
            rig.show_progress(shift.start.elapsed().div_duration_f64(length) / 2.0);
            if look()?.1 != full {
                return Err(Failure::Wrong(format!("a topic was compacted within its {LAG}")));
            }
        }
        let released = Instant::now();
        admin.configure_topic(&self.topic.name, [(LAG, Some("0"))])?;

        let (mut least, mut compacting) = (full.clone(), released..released);
        loop {
            let (asked, sizes) = look()?;
            if sizes.iter().zip(&least).any(|(size, least)| size < least) {
                least.iter_mut().zip(sizes).for_each(|(least, size)| *least = size.min(*least));
                compacting.end = Instant::now();
            } else if least == full {
                compacting.start = asked;
            }
            let shrunk = least.iter().zip(&full).filter(|(least, full)| least < full).count();
            rig.show_progress(0.5 + shrunk as f64 / full.len() as f64 / 2.0);
            if shrunk == full.len() && compacting.end.elapsed() > QUIET {
                let freed_bytes = full.iter().sum::<i64>() - least.iter().sum::<i64>();
                // A fresh topic's first requests are slow, which would flatter the ratio.
                let usual = shift.start + length / 5..released;
                return Ok(Watched { usual, compacting, freed_bytes });
            }
            if compacting.end.elapsed() > PATIENCE {
                return Err(Failure::Stalled("the compacted topic to shrink"));
            }
        }
    }

    /// Of each partition, on its leader.
    fn sizes(&self, connections: &mut [Connection]) -> Result<Vec<i64>, Failure> {
        const API: ApiKey = ApiKey::DESCRIBE_LOG_DIRS;
        let mut sizes = Vec::new();
        for (leader, connection) in self.topic.leaders.iter().zip(connections) {
            let partitions: Vec<_> = leader.partitions.iter().copied().map(index_of).collect();
            let topic = self.topic.name.clone();
            let asked = DescribableLogDirTopic { topic, partitions: partitions.clone() };
            let response =
                connection.call(&DescribeLogDirsRequest { topics: Some(vec![asked]) })?;
            check(API, response.error_code, None)?;
            for index in partitions {
                let topics = response.results.iter().flat_map(|directory| &directory.topics);
                let found = topics.flat_map(|t| &t.partitions).find(|p| p.partition_index == index);
                sizes.push(found.ok_or(Failure::mismatched(API))?.partition_size);
            }
        }
        Ok(sizes)
    }

    /// Fails unless each partition has lost records, but no key's last.
    fn check(&self) -> Result<(), Failure> {
        let mut last_offsets = vec![None; self.keys()];
        (0..self.records_each).for_each(|offset| last_offsets[self.key_at(offset)] = Some(offset));
        // Of each partition: all its records, and those that are their key's last.
        let mut counts = vec![(0, 0); self.topic.partitions];
        fetch::read_all(self.topic, Isolation::Uncommitted, |partition, batch| {
            let damaged = || Failure::DamagedBatch { partition, offset: batch.header.base_offset };
            for Record { offset, key, .. } in batch.to_records().map_err(|_| damaged())? {
                let (offset, (kept, last)) = (offset.0 as usize, &mut counts[partition]);
                if key.as_deref() != Some(&self.key_at(offset).to_be_bytes()) {
                    return Err(damaged());
                }
                *kept += 1;
                *last += usize::from(last_offsets[self.key_at(offset)] == Some(offset));
            }
            Ok(())
        })?;
        let (written, keys) = (self.records_each, last_offsets.iter().flatten().count());
        for (partition, (kept, last)) in counts.into_iter().enumerate() {
            if kept >= written || last != keys {
                return Err(Failure::Wrong(format!(
                    "compaction left partition {partition} with {kept} of {written} records, and \
                     with the last values of {last} of {keys} keys"
                )));
            }
        }
        Ok(())
    }

    fn connect(&self) -> Result<Vec<Connection>, client::Error> {
        self.topic.leaders.iter().map(|leader| Connection::open(&leader.endpoint)).collect()
    }
}
