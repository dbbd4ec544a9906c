//! The host that the load runs on: what it can do at most, and what a round takes of that.

mod ceilings;
mod cpu;
mod devices;
mod meter;

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use rustix::fs::Advice;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub(crate) use self::ceilings::Ceilings;
use self::cpu::CpuSample;
use self::meter::Meter;
use crate::Args;
use crate::error::Failure;
use crate::report::{Figure, Round};

pub(crate) struct Host {
    pub(crate) ceilings: Option<Ceilings>,
    /// None repeats.
    broker_pids: Vec<u32>,
    data_dir: Option<PathBuf>,
}

/// What a round moved each second, in all brokers together.
pub(crate) struct Traffic {
    pub(crate) stored_bytes: f64,
    pub(crate) carried_bytes: f64,
    /// `None` unless each must be synced.
    pub(crate) synced_batches: Option<f64>,
}

impl Host {
    pub(crate) fn survey(args: &Args) -> Result<Self, Failure> {
        // A large group takes more connections than the usual soft limit allows.
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
            .map_err(io::Error::from)?;

        let mut broker_pids = args.broker_pids.clone();
        broker_pids.sort_unstable();
        broker_pids.dedup();
        CpuSample::take(&broker_pids)?;
        let data_dir = args.data_dir.clone();
        if let Some(path) = &data_dir {
            fs::read_dir(path).map_err(|cause| Failure::Invalid(format!("{path:?}: {cause}")))?;
        }
        let ceilings = match &args.ceilings {
            _ if args.no_ceilings => None,
            Some(file) => Some(Ceilings::kept_in(file, data_dir.as_deref())?),
            None => Some(Ceilings::measure(data_dir.as_deref())?),
        };
        Ok(Self { ceilings, broker_pids, data_dir })
    }

    pub(crate) fn start_meter(&self) -> Result<Meter<'_>, Failure> {
        Meter::start(self)
    }

    /// So that a round on this host's brokers does not pay for writing back earlier data.
    pub(crate) fn sync(&self) -> io::Result<()> {
        match &self.data_dir {
            Some(path) => rustix::fs::syncfs(File::open(path)?)?,
            None if !self.broker_pids.is_empty() => rustix::fs::sync(),
            None => {}
        }
        Ok(())
    }

    /// Drops a topic's synced segments from the page cache, if they are in the data directory.
    pub(crate) fn evict(&self, topic: &str) -> io::Result<()> {
        let Some(path) = &self.data_dir else { return Ok(()) };
        for partition in fs::read_dir(path)? {
            let partition = partition?;
            if !partition.file_name().to_string_lossy().starts_with(topic) {
                continue;
            }
            // Retention may delete a file at any time.
            for file in fs::read_dir(partition.path())?.flatten().flat_map(|f| File::open(f.path()))
            {
                rustix::fs::fadvise(file, 0, None, Advice::DontNeed)?;
            }
        }
        Ok(())
    }

    /// This host's ceilings say nothing of brokers elsewhere.
    pub(crate) fn report_shares(&self, round: &mut Round, traffic: &Traffic, is_on_loopback: bool) {
        let is_local = is_on_loopback || !self.broker_pids.is_empty();
        let Some(ceilings) = self.ceilings.filter(|_| is_local) else { return };
        let (stored, carried) = (traffic.stored_bytes / 1e6, traffic.carried_bytes / 1e6);
        for (figure, used, ceiling) in [
            (Figure::DiskPercent, Some(stored), ceilings.disk_megabytes_per_second),
            (Figure::SyncPercent, traffic.synced_batches, ceilings.syncs_per_second),
            (Figure::LoopbackPercent, Some(carried), Some(ceilings.loopback_megabytes_per_second)),
            (Figure::MemoryCopyPercent, Some(carried), Some(ceilings.copy_megabytes_per_second)),
        ] {
            round.set(figure, used.zip(ceiling).map(|(used, ceiling)| used / ceiling * 100.0));
        }
    }
}
