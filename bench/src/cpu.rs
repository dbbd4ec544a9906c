//! The CPU time of processes on this host, from /proc.

use std::collections::HashMap;
use std::{fs, io};

use crate::error::Failure;

/// The CPU time that some processes have used so far.
pub(crate) struct CpuSample {
    /// User and system, of all threads, living or not. io_uring's workers are among them.
    total_ticks: u64,
    /// By thread id.
    compiler_ticks: HashMap<u32, u64>,
}

/// The CPU time between two samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CpuTime {
    pub(crate) charged_seconds: f64,
    /// A JVM's compiler threads are not charged, since their work ends once it is warm.
    pub(crate) compiler_seconds: f64,
}

impl CpuSample {
    /// `pids` must not repeat.
    pub(crate) fn take(pids: &[u32]) -> Result<Self, Failure> {
        let mut sample = Self { total_ticks: 0, compiler_ticks: HashMap::new() };
        for &pid in pids {
            sample.add(pid).map_err(|cause| Failure::CpuTime { pid, cause })?;
        }
        Ok(sample)
    }

    pub(crate) fn since(&self, earlier: &Self) -> CpuTime {
        let compiler_ticks: u64 = (self.compiler_ticks.iter())
            .map(|(id, ticks)| ticks.saturating_sub(*earlier.compiler_ticks.get(id).unwrap_or(&0)))
            .sum();
        let charged_ticks = self.total_ticks.saturating_sub(earlier.total_ticks + compiler_ticks);
        let seconds = |ticks| ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
        CpuTime {
            charged_seconds: seconds(charged_ticks),
            compiler_seconds: seconds(compiler_ticks),
        }
    }

    fn add(&mut self, pid: u32) -> io::Result<()> {
        let process = Stat::parse(&fs::read(format!("/proc/{pid}/stat"))?);
        self.total_ticks += process.ok_or(io::ErrorKind::InvalidData)?.ticks;
        for task in fs::read_dir(format!("/proc/{pid}/task"))? {
            // A thread can end between the listing and the read.
            if let Ok(line) = fs::read(task?.path().join("stat"))
                && let Some(thread) = Stat::parse(&line)
                && thread.is_compiler
            {
                self.compiler_ticks.insert(thread.id, thread.ticks);
            }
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
        let sample = |total: u64, threads: &[(u32, u64)]| CpuSample {
            total_ticks: total * second,
            compiler_ticks: threads.iter().map(|&(id, seconds)| (id, seconds * second)).collect(),
        };
        // Thread 2 has ended and thread 3 is new.
        let time = sample(30, &[(1, 6), (3, 1)]).since(&sample(20, &[(1, 4), (2, 5)]));
        assert_eq!(time, CpuTime { charged_seconds: 7.0, compiler_seconds: 3.0 });
    }

    #[test]
    fn only_a_living_process_can_be_sampled() {
        assert!(CpuSample::take(&[std::process::id()]).is_ok());
        assert!(matches!(CpuSample::take(&[u32::MAX]), Err(Failure::CpuTime { .. })));
    }
}
