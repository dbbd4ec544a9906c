//! A shard's helper thread, for the few blocking calls that Linux 6.1 has no opcode for.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::{Arc, mpsc};

use async_lock::Semaphore;
use futures_channel::oneshot;
use rustix::thread::{CpuSet, sched_setaffinity};

const JOBS_MAX: usize = 64;

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static CORES: Cell<Option<CpuSet>> = const { Cell::new(None) };
    static JOBS: RefCell<Option<mpsc::Sender<Job>>> = const { RefCell::new(None) };
    static ROOM: Arc<Semaphore> = Arc::new(Semaphore::new(JOBS_MAX));
}

pub(crate) fn place(cores: CpuSet) {
    CORES.set(Some(cores));
}

/// Runs `call` off the shard. Calls run in order, and run even if the future is then dropped.
pub(crate) async fn run<T: Send + 'static>(
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let room = ROOM.with(Arc::clone).acquire_arc().await;
    let (done, result) = oneshot::channel();
    // If the thread is gone, the job is dropped, and with it `done`.
    _ = jobs()?.send(Box::new(move || {
        _ = done.send(call());
        drop(room);
    }));
    result.await.map_err(io::Error::other)?
}

fn jobs() -> io::Result<mpsc::Sender<Job>> {
    if let Some(jobs) = JOBS.with_borrow(Clone::clone) {
        return Ok(jobs);
    }
    let (jobs, queue) = mpsc::channel::<Job>();
    let cores = CORES.get();
    std::thread::Builder::new().name("helper".into()).spawn(move || {
        // On failure it shares the shard's core, which is slower but right.
        _ = cores.map(|cores| sched_setaffinity(None, &cores));
        queue.into_iter().for_each(|job| job());
    })?;
    JOBS.set(Some(jobs.clone()));
    Ok(jobs)
}
