//! Spreading an import's work over a few threads, each with a ring of its own.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use shards::Placement;

use super::Error;

/// They mostly wait for the disks, so the number of cores does not matter.
const THREADS_MAX: usize = 8;

/// Returns the outputs in the order of the tasks. After a failure, no further task is begun.
/// `work` has its thread to itself, and may block.
pub(super) fn work_off<T: Send + Sync + 'static, R: Send + 'static>(
    tasks: Vec<T>,
    work: impl AsyncFn(&T) -> Result<R, Error> + Send + Sync + 'static,
) -> Result<Vec<R>, Error> {
    let thread_count = tasks.len().min(THREADS_MAX);
    let worker_cores = shards::allowed_cores().map_err(shards::StartError::from)?;
    let shared = Arc::new((tasks, work, AtomicUsize::new(0)));
    let start = |_| {
        let (shared, worker_cores) = (Arc::clone(&shared), worker_cores.clone());
        shards::start(
            Placement { name: "import".into(), core: None, worker_cores },
            async move || {
                let ((tasks, work, next), mut outputs) = (&*shared, Vec::new());
                loop {
                    let place = next.fetch_add(1, Relaxed);
                    let Some(task) = tasks.get(place) else { return outputs };
                    let output = work(task).await;
                    if output.is_err() {
                        next.fetch_max(tasks.len(), Relaxed);
                    }
                    outputs.push((place, output));
                }
            },
        )
    };
    // Any one thread gets through all the tasks.
    let (threads, failures): (Vec<_>, Vec<_>) =
        (0..thread_count).map(start).partition(Result::is_ok);
    if let Some(Err(failure)) = failures.into_iter().next().filter(|_| threads.is_empty()) {
        return Err(failure.into());
    }
    let mut outputs = Vec::from_iter(threads.into_iter().flatten().flat_map(shards::Thread::join));
    outputs.sort_by_key(|&(place, _)| place);
    outputs.into_iter().map(|(_, output)| output).collect()
}
