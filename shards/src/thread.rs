//! A shard's thread, from pinning it to draining its ring.

use std::io;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use glommio::{LocalExecutor, LocalExecutorBuilder};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::{StartError, allowed_cores, doorbell, driver, fs, helper, numa, ring};

/// Puts off glommio's preemption for good. The driver shares out the thread, and a timer that
/// fired just as glommio resumed would make it park with tasks still to run.
const NEVER: Duration = Duration::from_secs(100 * 365 * 86_400);

/// As much as a main thread has. An unoptimised build copies a future on the stack at each level
/// that it is nested in, and pages that are never touched cost nothing.
const STACK_BYTES: usize = 8 << 20;

/// Where a thread and its helpers run.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The thread's name.
    pub name: String,
    /// The one core to pin it to, whose NUMA node then gives it memory. With none, it moves among
    /// `worker_cores`.
    pub core: Option<usize>,
    /// Where the kernel's io_uring workers and the helper thread may run.
    pub worker_cores: Vec<usize>,
}

/// A running shard.
#[derive(Debug)]
pub struct Thread<T>(std::thread::JoinHandle<Option<std::thread::Result<T>>>);

impl<T> Thread<T> {
    /// Waits for the shard's exit, and returns its main task's result or passes a task's panic on.
    pub fn join(self) -> T {
        let ended = self.0.join();
        let result =
            ended.and_then(|ran| ran.expect("a shard that has started runs its main task"));
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// Starts a shard that runs `main`, and returns once its ring is up.
///
/// When `main` ends or any task panics, the other tasks are dropped and their operations cancelled.
/// Nothing that they began changes a file after the exit.
pub fn start<T, F>(
    placement: Placement,
    main: impl FnOnce() -> F + Send + 'static,
) -> Result<Thread<T>, StartError>
where
    T: Send + 'static,
    F: Future<Output = T> + 'static,
{
    let (report, outcome) = mpsc::channel();
    let builder = std::thread::Builder::new().name(placement.name.clone()).stack_size(STACK_BYTES);
    let thread = builder.spawn(move || {
        let executor = prepare(&placement).map_err(|error| report.send(error)).ok()?;
        drop(report);
        let result = executor.run(driver::run(Box::pin(async { main().await })));
        ring::close();
        fs::finish_truncations();
        Some(result)
    })?;
    match outcome.recv() {
        Ok(error) => Err(error),
        Err(mpsc::RecvError) => Ok(Thread(thread)),
    }
}

fn prepare(placement: &Placement) -> Result<LocalExecutor, StartError> {
    // The kernel would let a thread leave the cores that `taskset` gave the process.
    let allowed = allowed_cores()?;
    let mut cores = placement.core.iter().chain(&placement.worker_cores);
    if let Some(&core) = cores.find(|core| !allowed.contains(core)) {
        return Err(StartError::Core(core));
    }
    if placement.worker_cores.is_empty() {
        return Err(StartError::Other(io::Error::other("it has no core for its workers")));
    }
    let mut workers = CpuSet::new();
    placement.worker_cores.iter().for_each(|&core| workers.set(core));
    // Pin first, so that the rings' memory comes from this core's NUMA node.
    match placement.core {
        Some(id) if core_affinity::set_for_current(core_affinity::CoreId { id }) => {
            numa::prefer_node_of(id);
        }
        Some(id) => return Err(StartError::Core(id)),
        None => sched_setaffinity(None, &workers).map_err(|e| StartError::Other(e.into()))?,
    }
    helper::place(workers);
    doorbell::install()?;
    ring::open(&placement.worker_cores)?;
    make_executor().inspect_err(|_| ring::close())
}

fn make_executor() -> Result<LocalExecutor, StartError> {
    /// glommio refuses less, in words that do not say what to change.
    const MEMLOCK_BYTES_MIN: u64 = 512 * 1024;
    if getrlimit(Resource::Memlock).current.is_some_and(|bytes| bytes < MEMLOCK_BYTES_MIN) {
        return Err(StartError::LockedMemory);
    }
    // glommio panics if its buffers are unlocked while it is still setting them up.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    // glommio's own rings carry no I/O, so they are as small as it allows.
    let builder = LocalExecutorBuilder::new(glommio::Placement::Unbound).io_memory(0).ring_depth(8);
    // It starts a thread that is never used, and that would pass for the shard in `top`.
    let own_name = rustix::thread::name().map_err(io::Error::from)?;
    _ = rustix::thread::set_name(c"glommio-idle");
    let executor = builder.preempt_timer(NEVER).make();
    _ = rustix::thread::set_name(&own_name);
    let executor = executor.map_err(io::Error::from)?;
    unlock_glommio_buffers();
    Ok(executor)
}

/// Gives back the 192 KiB that each executor locks for file I/O which it never does here.
///
/// Otherwise about 40 shards use up the default memlock limit, which zero-copy sends need too.
/// glommio does not show its rings, so this asks every ring of the process; ours refuse.
fn unlock_glommio_buffers() {
    const UNREGISTER_BUFFERS: libc::c_uint = 1;
    for entry in std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten() {
        let is_ring = std::fs::read_link(entry.path())
            .is_ok_and(|target| target.as_os_str() == "anon_inode:[io_uring]");
        let fd = entry.file_name().to_str().and_then(|name| name.parse::<libc::c_int>().ok());
        if let (true, Some(fd)) = (is_ring, fd) {
            let none = std::ptr::null::<libc::c_void>();
            // SAFETY: the call is given no memory. Another thread may have reused the number by now:
            // it fails on what is not a ring, and no ring here does I/O with registered buffers.
            unsafe { libc::syscall(libc::SYS_io_uring_register, fd, UNREGISTER_BUFFERS, none, 0) };
        }
    }
}
