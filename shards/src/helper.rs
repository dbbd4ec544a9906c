//! A shard's helper threads, for blocking calls that the ring cannot make, or would make badly.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::LocalKey;

use async_lock::Semaphore;
use futures_channel::oneshot;
use rustix::thread::{CpuSet, sched_setaffinity};

const HELPER_JOBS_MAX: usize = 64;
/// Each of these holds a descriptor.
const JANITOR_JOBS_MAX: usize = 2;

/// Longer than the default on any host. From Linux 6.12 on, a thread with a shorter slice preempts
/// this one as soon as it wakes. Unlike a lower priority, that cannot starve it.
const JANITOR_SLICE_NS: u64 = 4_000_000;

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static CORES: Cell<Option<CpuSet>> = const { Cell::new(None) };
    static HELPER: Helper = Helper::new("helper", HELPER_JOBS_MAX, || ());
    static JANITOR: Helper = Helper::new("janitor", JANITOR_JOBS_MAX, give_way);
}

pub(crate) fn place(cores: CpuSet) {
    CORES.set(Some(cores));
}

/// Runs `call` off the shard. Calls run in order, and run even if the future is then dropped.
pub(crate) async fn run<T: Send + 'static>(
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    run_on(&HELPER, call).await
}

/// The same, for a call that keeps a core busy and that nobody is waiting for.
pub(crate) async fn run_in_background<T: Send + 'static>(
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    run_on(&JANITOR, call).await
}

async fn run_on<T: Send + 'static>(
    helper: &'static LocalKey<Helper>,
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let room = helper.with(|helper| helper.room.acquire_arc()).await;
    let (done, result) = oneshot::channel();
    // If the thread is gone, the job is dropped, and with it `done`.
    _ = helper.with(Helper::jobs)?.send(Box::new(move || {
        _ = done.send(call());
        drop(room);
    }));
    result.await.map_err(io::Error::other)?
}

/// Its thread starts with its first job.
struct Helper {
    name: &'static str,
    prepare: fn(),
    jobs: RefCell<Option<mpsc::Sender<Job>>>,
    room: Arc<Semaphore>,
}

impl Helper {
    fn new(name: &'static str, jobs_max: usize, prepare: fn()) -> Self {
        Self { name, prepare, jobs: RefCell::new(None), room: Arc::new(Semaphore::new(jobs_max)) }
    }

    fn jobs(&self) -> io::Result<mpsc::Sender<Job>> {
        if let Some(jobs) = &*self.jobs.borrow() {
            return Ok(jobs.clone());
        }
        let (jobs, queue) = mpsc::channel::<Job>();
        let (cores, prepare) = (CORES.get(), self.prepare);
        std::thread::Builder::new().name(self.name.into()).spawn(move || {
            // On failure it shares the shard's core, which is slower but right.
            _ = cores.map(|cores| sched_setaffinity(None, &cores));
            prepare();
            queue.into_iter().for_each(|job| job());
        })?;
        self.jobs.replace(Some(jobs.clone()));
        Ok(jobs)
    }
}

/// On failure the thread merely competes as any other does.
fn give_way() {
    // SAFETY: all zeros is a valid `sched_attr`.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    attributes.size = size_of_val(&attributes) as u32;
    attributes.sched_policy = libc::SCHED_BATCH as u32;
    attributes.sched_nice = rustix::process::getpriority_process(None).unwrap_or(0);
    attributes.sched_runtime = JANITOR_SLICE_NS;
    // SAFETY: the kernel only reads the struct, and only during the call.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}
