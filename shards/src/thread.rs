//! A shard's thread, from pinning it to draining its ring.

use std::io;
use std::sync::mpsc;

use glommio::{LocalExecutor, LocalExecutorBuilder};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::{StartError, driver, helper, ring};

/// Where a thread and its helpers run.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The thread's name.
    pub name: String,
    /// The one core to pin it to. With none, it moves among `worker_cores`.
    pub core: Option<usize>,
    /// Where the kernel's io_uring workers and the helper thread may run.
    pub worker_cores: Vec<usize>,
}

/// A running shard.
#[derive(Debug)]
pub struct Thread<T>(std::thread::JoinHandle<Option<T>>);

impl<T> Thread<T> {
    /// Waits for the shard's main task and returns its result.
    pub fn join(self) -> T {
        match self.0.join() {
            Ok(result) => result.expect("a shard that has started runs its main task"),
            Err(panic) => std::panic::resume_unwind(panic),
        }
    }
}

/// Starts a shard that runs `main`, and returns once its ring is up.
///
/// When `main` ends, the other tasks are dropped and their operations cancelled.
pub fn start<T, F>(
    placement: Placement,
    main: impl FnOnce() -> F + Send + 'static,
) -> Result<Thread<T>, StartError>
where
    T: Send + 'static,
    F: Future<Output = T> + 'static,
{
    let (report, outcome) = mpsc::channel();
    let thread = std::thread::Builder::new().name(placement.name.clone()).spawn(move || {
        let executor = prepare(&placement).map_err(|error| report.send(error)).ok()?;
        drop(report);
        let result = executor.run(driver::run(async { main().await }));
        ring::close();
        Some(result)
    })?;
    match outcome.recv() {
        Ok(error) => Err(error),
        Err(mpsc::RecvError) => Ok(Thread(thread)),
    }
}

fn prepare(placement: &Placement) -> Result<LocalExecutor, StartError> {
    let mut workers = CpuSet::new();
    for &core in &placement.worker_cores {
        if core >= CpuSet::MAX_CPU {
            return Err(StartError::Core(core));
        }
        workers.set(core);
    }
    // Pin first, so that the rings' memory comes from this core's NUMA node.
    match placement.core {
        Some(id) if core_affinity::set_for_current(core_affinity::CoreId { id }) => {}
        Some(id) => return Err(StartError::Core(id)),
        None => sched_setaffinity(None, &workers).map_err(|e| StartError::Other(e.into()))?,
    }
    helper::place(workers);
    ring::open(&placement.worker_cores)?;
    // glommio's own rings carry only its preemption timer, so they are as small as it allows.
    let builder = LocalExecutorBuilder::new(glommio::Placement::Unbound).io_memory(0).ring_depth(8);
    let executor = builder.make().map_err(io::Error::from)?;
    unlock_glommio_buffers();
    Ok(executor)
}

/// Gives back the 192 KiB that each executor locks for file I/O which it never does here.
///
/// Otherwise about 30 shards use up the default memlock limit. glommio does not show its rings,
/// so this asks every ring of the process; ours register no buffers, and refuse.
fn unlock_glommio_buffers() {
    const UNREGISTER_BUFFERS: libc::c_uint = 1;
    for entry in std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten() {
        let is_ring = std::fs::read_link(entry.path())
            .is_ok_and(|target| target.as_os_str() == "anon_inode:[io_uring]");
        let fd = entry.file_name().to_str().and_then(|name| name.parse::<libc::c_int>().ok());
        if let (true, Some(fd)) = (is_ring, fd) {
            // SAFETY: the call takes no pointer, and fails on a descriptor that is not a ring.
            unsafe { libc::syscall(libc::SYS_io_uring_register, fd, UNREGISTER_BUFFERS, 0, 0) };
        }
    }
}
