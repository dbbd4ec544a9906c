//! A shard's helper threads, for blocking calls that the ring cannot make, or would make badly.

use std::cell::Cell;
use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::LocalKey;

use async_lock::Semaphore;
use futures_channel::oneshot;
use rustix::thread::{CpuSet, sched_setaffinity};

const HELPER_JOBS_MAX: usize = 64;
/// Each of these holds a descriptor.
const JANITOR_JOBS_MAX: usize = 2;
/// How many of a shard's connections may wait for disks at once.
pub(crate) const SENDERS_MAX: usize = 16;

/// Longer than the default on any host. From Linux 6.12 on, a thread with a shorter slice preempts
/// this one as soon as it wakes. Unlike a lower priority, that cannot starve it.
const LONG_SLICE_NS: u64 = 4_000_000;

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static CORES: Cell<Option<CpuSet>> = const { Cell::new(None) };
    static HELPER: Helper = Helper::new("helper", 1, HELPER_JOBS_MAX, || ());
    static JANITOR: Helper = Helper::new("janitor", 1, JANITOR_JOBS_MAX, give_way);
    static SENDERS: Helper = Helper::new("sender", SENDERS_MAX, SENDERS_MAX, give_way);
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

/// The same, for a call that may also wait for a disk. These run side by side.
pub(crate) async fn run_on_sender<T: Send + 'static>(
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    run_on(&SENDERS, call).await
}

pub(crate) fn has_free_sender() -> bool {
    SENDERS.with(|senders| senders.room.try_acquire().is_some())
}

async fn run_on<T: Send + 'static>(
    helper: &'static LocalKey<Helper>,
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let room = helper.with(|helper| helper.room.acquire_arc()).await;
    let (done, result) = oneshot::channel();
    let unfinished = helper.with(Helper::admit)?;
    let job = Box::new(move || {
        let result = call();
        // Before the caller hears, so that its next call finds this thread free.
        drop((unfinished, room));
        _ = done.send(result);
    });
    _ = helper.with(|helper| helper.jobs.send(job));
    result.await.map_err(io::Error::other)?
}

/// Threads that share a queue. Each starts with the first job that finds the others busy.
struct Helper {
    name: &'static str,
    prepare: fn(),
    threads: Cell<usize>,
    threads_max: usize,
    jobs: mpsc::Sender<Job>,
    /// Locked by the threads alone.
    queue: Arc<Mutex<mpsc::Receiver<Job>>>,
    room: Arc<Semaphore>,
    /// Each unfinished job holds a clone.
    unfinished: Arc<()>,
}

impl Helper {
    fn new(name: &'static str, threads_max: usize, jobs_max: usize, prepare: fn()) -> Self {
        let (jobs, queue) = mpsc::channel();
        Self {
            name,
            prepare,
            threads: Cell::new(0),
            threads_max,
            jobs,
            queue: Arc::new(Mutex::new(queue)),
            room: Arc::new(Semaphore::new(jobs_max)),
            unfinished: Arc::default(),
        }
    }

    /// Sees that one more job will have a thread.
    fn admit(&self) -> io::Result<Arc<()>> {
        if self.threads.get() < Arc::strong_count(&self.unfinished).min(self.threads_max) {
            match self.start_thread() {
                Ok(()) => self.threads.update(|count| count + 1),
                Err(error) if self.threads.get() == 0 => return Err(error),
                Err(_) => {}
            }
        }
        Ok(Arc::clone(&self.unfinished))
    }

    fn start_thread(&self) -> io::Result<()> {
        let (cores, prepare, queue) = (CORES.get(), self.prepare, Arc::clone(&self.queue));
        let next = move || queue.lock().ok()?.recv().ok();
        let thread = std::thread::Builder::new().name(self.name.into()).spawn(move || {
            // On failure it shares the shard's core, which is slower but right.
            _ = cores.map(|cores| sched_setaffinity(None, &cores));
            prepare();
            std::iter::from_fn(next).for_each(|job| job());
        });
        thread.map(drop)
    }
}

/// On failure the thread merely competes as any other does.
fn give_way() {
    // SAFETY: all zeros is a valid `sched_attr`.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    attributes.size = size_of_val(&attributes) as u32;
    attributes.sched_policy = libc::SCHED_BATCH as u32;
    attributes.sched_nice = rustix::process::getpriority_process(None).unwrap_or(0);
    attributes.sched_runtime = LONG_SLICE_NS;
    // SAFETY: during the call alone, the kernel reads `size` bytes, and may correct that field.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw mut attributes, 0) };
}
