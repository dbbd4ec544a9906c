//! The CPU time of processes on this host, from /proc.

use std::collections::{BTreeSet, HashMap};
use std::{fs, io};

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::error::Failure;

/// The CPU time that some processes have used so far.
pub(super) struct CpuSample {
    /// User and system, of all threads, living or not. io_uring's workers are among them.
    total_ticks: u64,
    /// The living ones, by id.
    threads: HashMap<u32, Stat>,
    /// Those that a charged thread may run on.
    cores: BTreeSet<usize>,
}

/// The CPU time between two samples.
#[derive(Clone, Copy)]
pub(super) struct CpuTime {
    pub(super) charged_seconds: f64,
    /// A JVM's compiler threads are not charged, since their work ends once it is warm.
    pub(super) compiler_seconds: Option<f64>,
    /// Of one charged thread.
    pub(super) busiest_seconds: f64,
    /// At least one.
    pub(super) cores: usize,
}

impl CpuSample {
    /// `pids` must not repeat.
    pub(super) fn take(pids: &[u32]) -> Result<Self, Failure> {
        let mut sample = Self { total_ticks: 0, threads: HashMap::new(), cores: BTreeSet::new() };
        for &pid in pids {
            sample.add(pid).map_err(|cause| Failure::CpuTime { pid, cause })?;
        }
        Ok(sample)
    }

    pub(super) fn since(&self, earlier: &Self) -> CpuTime {
        let ticks_of = |compilers: bool| {
            let threads = self.threads.values().filter(move |t| t.is_compiler == compilers);
            threads
                .map(|t| t.ticks.saturating_sub(earlier.threads.get(&t.id).map_or(0, |t| t.ticks)))
        };
        let compiler_ticks = ticks_of(true).reduce(u64::saturating_add);
        let uncharged_ticks = earlier.total_ticks + compiler_ticks.unwrap_or(0);
        let seconds = |ticks| ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
        CpuTime {
            charged_seconds: seconds(self.total_ticks.saturating_sub(uncharged_ticks)),
            compiler_seconds: compiler_ticks.map(seconds),
            busiest_seconds: seconds(ticks_of(false).max().unwrap_or(0)),
            cores: self.cores.len().max(1),
        }
    }

    fn add(&mut self, pid: u32) -> io::Result<()> {
        let process = Stat::parse(&fs::read(format!("/proc/{pid}/stat"))?);
        self.total_ticks += process.ok_or(io::ErrorKind::InvalidData)?.ticks;
        let mut last_allowed = CpuSet::new();
        for task in fs::read_dir(format!("/proc/{pid}/task"))? {
            // A thread can end at any time.
            let line = fs::read(task?.path().join("stat"));
            let Some(thread) = line.ok().and_then(|line| Stat::parse(&line)) else { continue };
            if !thread.is_compiler
                && let Ok(allowed) = sched_getaffinity(Pid::from_raw(thread.id as i32))
                && allowed != last_allowed
            {
                self.cores.extend((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)));
                last_allowed = allowed;
            }
            self.threads.insert(thread.id, thread);
        }
        Ok(())
    }
}

#[derive(Debug, PartialEq)]
struct Stat {
    id: u32,
    is_compiler: bool,
    ticks: u64,
}

impl Stat {
    fn parse(line: &[u8]) -> Option<Self> {
        /// Counted from the field after the name. The system time follows it.
        const USER_TIME_FIELD: usize = 11;

        let line = String::from_utf8_lossy(line);
        let (id, rest) = line.split_once(" (")?;
        let (name, rest) = rest.rsplit_once(") ")?;
        let mut times =
            rest.split(' ').skip(USER_TIME_FIELD).map(|ticks| ticks.parse::<u64>().ok());
        Some(Self {
            id: id.parse().ok()?,
            // Linux keeps 15 bytes of "C2 CompilerThread0".
            is_compiler: matches!(name, "C1 CompilerThre" | "C2 CompilerThre"),
            ticks: times.next()?? + times.next()??,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stat_line_is_read_whatever_the_name_holds() {
        let parse = |name| {
            Stat::parse(format!("42 ({name}) S 1 2 3 0 -1 4 5 6 7 8 300 20 9 9 20 0").as_bytes())
        };
        assert_eq!(parse("a) S (b"), Some(Stat { id: 42, is_compiler: false, ticks: 320 }));
        assert!(parse("C2 CompilerThre").unwrap().is_compiler);
        assert_eq!(Stat::parse(b"42 (cut) S 1 2"), None);
    }

    #[test]
    fn compiler_threads_are_not_charged() {
        let second = rustix::param::clock_ticks_per_second();
        let sample = |total: u64, threads: &[(u32, bool, u64)]| {
            let stat = |&(id, is_compiler, s)| (id, Stat { id, is_compiler, ticks: s * second });
            let threads = threads.iter().map(stat).collect();
            CpuSample { total_ticks: total * second, threads, cores: BTreeSet::from([0]) }
        };
        // Thread 2 has ended and thread 3 is new.
        let before = sample(20, &[(1, true, 4), (2, true, 5), (4, false, 9)]);
        let time = sample(30, &[(1, true, 6), (3, true, 1), (4, false, 10)]).since(&before);
        assert_eq!((time.charged_seconds, time.compiler_seconds), (7.0, Some(3.0)));
        assert_eq!(time.busiest_seconds, 1.0);
    }

    #[test]
    fn only_a_living_process_can_be_sampled() {
        assert!(CpuSample::take(&[std::process::id()]).is_ok());
        assert!(matches!(CpuSample::take(&[u32::MAX]), Err(Failure::CpuTime { .. })));
    }
}
