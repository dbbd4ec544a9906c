//! One round: a fresh topic, a timed load on it, a check of what it holds, and its deletion.

use std::time::Duration;

use hdrhistogram::Histogram;
use indicatif::ProgressBar;

use crate::cpu::{CpuSample, CpuTime};
use crate::error::Failure;
use crate::load::Load;
use crate::topic::{Admin, Topic};
use crate::workload::Workload;

pub(crate) struct Round<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) bootstrap_servers: &'a [String],
    pub(crate) broker_pids: &'a [u32],
    pub(crate) progress: &'a ProgressBar,
}

pub(crate) struct Measurement {
    pub(crate) records: u64,
    pub(crate) elapsed: Duration,
    /// From when each request was due until it was acknowledged.
    pub(crate) latency_us: Histogram<u64>,
    pub(crate) broker_cpu: Option<CpuTime>,
    pub(crate) generator_cpu: CpuTime,
}

impl Round<'_> {
    pub(crate) fn run(&self, length: Duration) -> Result<Measurement, Failure> {
        let name = format!("shardlog-bench-{}-{:08x}", self.workload.name, fastrand::u32(..));
        let mut admin = Admin::connect(self.bootstrap_servers)?;
        // So that this round does not pay for writing back the last one's data.
        rustix::fs::sync();
        admin.create(&name, self.workload)?;
        let measurement =
            admin.await_ready(&name, self.workload).and_then(|topic| self.measure(&topic, length));
        // On a new connection, since a long round outlasts a broker's patience with an idle one.
        let deletion = Admin::connect(self.bootstrap_servers).and_then(|mut a| a.delete(&name));
        measurement.and_then(|measurement| deletion.map(|()| measurement))
    }

    fn measure(&self, topic: &Topic, length: Duration) -> Result<Measurement, Failure> {
        let generator_pid = [std::process::id()];
        let mut load = Load::connect(self.workload, topic)?;
        if self.workload.replication_factor > 1 {
            load.await_followers()?;
        }
        let brokers_before = CpuSample::take(self.broker_pids)?;
        let generator_before = CpuSample::take(&generator_pid)?;
        let elapsed = load.run(length, self.progress)?;
        let broker_cpu = CpuSample::take(self.broker_pids)?.since(&brokers_before);
        let generator_cpu = CpuSample::take(&generator_pid)?.since(&generator_before);

        let tally = load.into_tally();
        tally.check_against("its log ends at", topic.end_offsets()?)?;
        Ok(Measurement {
            records: tally.measured_records,
            elapsed,
            latency_us: tally.latency_us,
            broker_cpu: (!self.broker_pids.is_empty()).then_some(broker_cpu),
            generator_cpu,
        })
    }
}
