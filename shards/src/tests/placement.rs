//! Where shards and their workers run, and what they need from the host.

use std::process::Command;

use futures_util::future::join_all;
use rustix::process::{Pid, geteuid, getpid};
use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_setaffinity};

use super::*;
use crate::fs::Urgency;
use crate::{StartError, check_support, helper};

fn cores_of(thread: Option<Pid>) -> Vec<usize> {
    let cores = sched_getaffinity(thread).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&core| cores.is_set(core)).collect()
}

/// Runs the calling test again in a child, where `test` may change the whole process.
fn in_own_process(test: fn()) {
    const CHILD: &str = "SHARDS_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut child = Command::new("/proc/self/exe");
    let output = child.args(["--exact", &name]).env(CHILD, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

#[test]
fn a_shard_is_named_and_pinned() {
    check_support().unwrap();
    for core in allowed_cores().unwrap().into_iter().take(4) {
        let placement = Placement { name: "shard-7".into(), core: Some(core), ..anywhere() };
        let seen = async || (std::fs::read_to_string("/proc/thread-self/comm"), cores_of(None));
        let (name, cores) = on_shard_at(placement, seen);
        assert_eq!((name.unwrap().trim(), cores), ("shard-7", vec![core]));
    }
}

#[test]
fn a_core_that_the_process_is_not_allowed_is_refused() {
    in_own_process(|| {
        let cores = allowed_cores().unwrap();
        let mut only = CpuSet::new();
        only.set(cores[0]);
        sched_setaffinity(Some(getpid()), &only).unwrap();
        for core in [*cores.get(1).unwrap_or(&(cores[0] + 1)), usize::MAX] {
            let pinned = Placement { core: Some(core), ..anywhere() };
            let workers = Placement { worker_cores: vec![core], ..anywhere() };
            for placement in [pinned, workers] {
                let started = start(placement, || async {});
                assert!(matches!(started, Err(StartError::Core(refused)) if refused == core));
            }
        }
    });
}

#[test]
fn kernel_workers_are_capped_and_stay_on_the_worker_cores() {
    let cores = allowed_cores().unwrap();
    let worker_cores = vec![*cores.last().unwrap()];
    let placement =
        Placement { core: Some(cores[0]), worker_cores: worker_cores.clone(), ..anywhere() };
    on_shard_at(placement, async move || {
        let file = file_of(&noise(MIB)).await;
        file.sync(Urgency::Foreground).await.unwrap();
        join_all((0..100).map(|_| file.read_at(0, 256 * KIB))).await;
        let name = format!("iou-wrk-{}\n", gettid().as_raw_nonzero());
        let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let workers: Vec<_> = threads
            .filter(|thread| {
                std::fs::read_to_string(thread.path().join("comm")).is_ok_and(|comm| comm == name)
            })
            .map(|thread| Pid::from_raw(thread.file_name().to_str().unwrap().parse().unwrap()))
            .collect();
        assert!((1..=ring::WORKERS_MAX as usize).contains(&workers.len()), "{workers:?}");
        for worker in workers {
            assert_eq!(cores_of(worker), worker_cores);
        }
        assert_eq!(helper::run(|| Ok(cores_of(None))).await.unwrap(), worker_cores);
    });
}

/// Takes this process down to an ordinary user's rights, and to a limit on locked memory.
fn become_ordinary(memlock_bytes: usize) {
    const NOBODY: u32 = 65534;
    let limit = Some(memlock_bytes as u64);
    setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit }).unwrap();
    // Only now, after the exec: `nobody` may be unable to read the test binary.
    if geteuid().is_root() {
        // SAFETY: the calls take no pointer.
        assert_eq!(unsafe { (libc::setgid(NOBODY), libc::setuid(NOBODY)) }, (0, 0));
    }
}

#[test]
fn sixty_four_shards_start_under_the_default_memlock_limit_as_an_ordinary_user() {
    in_own_process(|| {
        become_ordinary(8 * MIB);
        let shards = [(); 64].map(|()| {
            let (go, wait) = oneshot::channel::<()>();
            let main = async || {
                wait.await.unwrap();

                let (socket, peer) = connection().await;
                drop(peer);
                socket.receive_small(1, false).await.unwrap().is_empty()
            };
            (go, start(anywhere(), main).unwrap())
        });
        // Not every kernel counts rings against the limit, but zero-copy sends always need it.
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let pinned = status.lines().find_map(|line| line.strip_prefix("VmPin:"));
        assert_eq!(pinned.map(str::trim), Some("0 kB"));
        for (go, shard) in shards {
            go.send(()).unwrap();
            assert!(shard.join());
        }
    });
}

#[test]
fn too_little_locked_memory_is_named_as_the_cause() {
    in_own_process(|| {
        become_ordinary(64 * KIB);
        let refusal = start(anywhere(), || async {}).unwrap_err();
        assert!(matches!(refusal, StartError::LockedMemory), "{refusal}");
    });
}
