//! How busy the brokers, the load generator and the devices are during a round.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use super::cpu::{CpuSample, CpuTime};
use super::{Host, devices};
use crate::error::Failure;
use crate::report::{Figure, Round};

/// The counters at one moment.
pub(crate) struct Meter<'a> {
    host: &'a Host,
    brokers: CpuSample,
    generator: CpuSample,
    cores_idle_seconds: Option<f64>,
    disk_busy_seconds: Option<f64>,
    links_busy_seconds: BTreeMap<PathBuf, f64>,
    taken: Instant,
}

/// What they rose by.
pub(crate) struct Usage {
    pub(crate) seconds: f64,
    brokers: Option<CpuTime>,
    generator: CpuTime,
    cores_idle_seconds: Option<f64>,
    disk_busy_seconds: Option<f64>,
    busiest_link_seconds: Option<f64>,
}

impl<'a> Meter<'a> {
    pub(super) fn start(host: &'a Host) -> Result<Self, Failure> {
        Ok(Self {
            host,
            cores_idle_seconds: devices::cores_idle_seconds(),
            disk_busy_seconds: host.data_dir.as_deref().and_then(devices::disk_busy_seconds),
            links_busy_seconds: devices::links_busy_seconds(),
            brokers: CpuSample::take(&host.broker_pids)?,
            generator: CpuSample::take(&[std::process::id()])?,
            taken: Instant::now(),
        })
    }

    pub(crate) fn stop(self) -> Result<Usage, Failure> {
        let seconds = self.taken.elapsed().as_secs_f64();
        let now = Self::start(self.host)?;
        let links = (now.links_busy_seconds.iter())
            .filter_map(|(link, busy)| Some(busy - self.links_busy_seconds.get(link)?));
        let rise = |read: fn(&Self) -> Option<f64>| Some(read(&now)? - read(&self)?);
        Ok(Usage {
            seconds,
            brokers: (!self.host.broker_pids.is_empty()).then(|| now.brokers.since(&self.brokers)),
            generator: now.generator.since(&self.generator),
            cores_idle_seconds: rise(|meter| meter.cores_idle_seconds),
            disk_busy_seconds: rise(|meter| meter.disk_busy_seconds),
            busiest_link_seconds: links.max_by(f64::total_cmp),
        })
    }
}

impl Usage {
    pub(crate) fn broker_cpu_seconds(&self) -> Option<f64> {
        self.brokers.map(|cpu| cpu.charged_seconds)
    }

    pub(crate) fn per_cpu_second(&self, count: f64) -> Option<f64> {
        self.broker_cpu_seconds().map(|seconds| count / seconds)
    }

    /// `threads` are those that made the load.
    pub(crate) fn report(&self, round: &mut Round, threads: usize) {
        let cores = |seconds: f64| seconds / self.seconds;
        let percent = |seconds: f64| cores(seconds) * 100.0;
        round.set(Figure::Seconds, self.seconds);
        if let Some(brokers) = self.brokers {
            round.set(Figure::BrokerCores, cores(brokers.charged_seconds));
            round.set(Figure::CompilerCores, brokers.compiler_seconds.map(cores));
            let each_core = brokers.charged_seconds / brokers.cores as f64;
            round.set(Figure::BrokerBusyPercent, percent(each_core.max(brokers.busiest_seconds)));
        }
        let CpuTime { charged_seconds, cores: allowed, .. } = self.generator;
        round.set(Figure::GeneratorCores, cores(charged_seconds));
        round.set(
            Figure::GeneratorBusyPercent,
            percent(charged_seconds / threads.min(allowed) as f64),
        );
        let busy = self.cores_idle_seconds.map(|idle| (self.seconds - idle).max(0.0));
        round.set(Figure::HostBusyPercent, busy.map(percent));
        round.set(Figure::DiskBusyPercent, self.disk_busy_seconds.map(percent));
        round.set(Figure::LinkBusyPercent, self.busiest_link_seconds.map(percent));
    }
}
