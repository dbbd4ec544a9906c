//! One node, and the supervisor that restarts its process.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures_channel::oneshot;
use protocol::BrokerId;
use rustix::io::Errno;

use super::shape::{Shape, host_name};
use super::{pick, some_time};
use crate::config::Settings;
use crate::host::Host;
use crate::node::Fatal;
use crate::sim::process::run;
use crate::sim::{Machine, World};

pub(super) struct Node {
    pub(super) id: BrokerId,
    pub(super) machine: Machine,
    /// A process that has ended stays down for up to this long.
    pub(super) downtime_max: Duration,
    /// Why the last process ended by itself, if it did.
    pub(super) last_failure: Option<String>,
    settings: Settings,
    process: Option<Process>,
    starts_at: Duration,
}

struct Process {
    stop: Option<oneshot::Sender<()>>,
    exit: Rc<Cell<Option<Result<(), Fatal>>>>,
    /// A disk call has been set to fail.
    has_bad_disk: bool,
}

impl Node {
    pub(super) fn new(world: &World, shape: &Shape, id: BrokerId) -> Self {
        Self {
            id,
            machine: world.machine(&host_name(id)),
            downtime_max: Duration::from_millis(100),
            settings: shape.settings(id),
            last_failure: None,
            process: None,
            starts_at: Duration::ZERO,
        }
    }

    pub(super) fn log_dirs(&self) -> &[PathBuf] {
        &self.settings.log_dirs
    }

    /// A partition's segment files in all directories, with their contents.
    pub(super) fn segments(&self, name: &str) -> Vec<(PathBuf, Bytes)> {
        let paths = self.log_dirs().iter().map(|it| it.join(name)).flat_map(|directory| {
            let entries = self.machine.list_dir(&directory).unwrap_or_default();
            entries.into_iter().map(move |entry| directory.join(entry.name))
        });
        let read = |path: PathBuf| {
            let bytes = self.machine.read_file(&path).expect("it is listed");
            (path, bytes.into())
        };
        paths.filter(|path| path.extension().is_some_and(|it| it == "log")).map(read).collect()
    }

    pub(super) fn is_serving(&self) -> bool {
        self.machine.is_running() && self.process.as_ref().is_some_and(|it| it.stop.is_some())
    }

    pub(super) fn has_bad_disk(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.has_bad_disk)
    }

    /// As SIGTERM does.
    pub(super) fn stop(&mut self) {
        _ = self.process.as_mut().and_then(|process| process.stop.take()).map(|stop| stop.send(()));
    }

    pub(super) fn fail_disk_after(&mut self, calls: u64, errno: Errno) {
        if let Some(process) = &mut self.process {
            process.has_bad_disk = true;
            self.machine.fail_after(calls, errno);
        }
    }

    pub(super) fn break_directory(&mut self, path: &Path) {
        self.machine.break_directory(Some(path));
        self.process.iter_mut().for_each(|process| process.has_bad_disk = true);
    }

    /// Notices the end of the process, and starts the next when that is due.
    pub(super) fn supervise(&mut self, now: Duration, rng: &mut Rng) {
        let Some(process) = &self.process else {
            if now >= self.starts_at {
                self.start(rng);
            }
            return;
        };
        let exit = process.exit.take();
        let was_killed = exit.is_none();
        if let Some(exit) = exit {
            tracing::info!(target: "simulation", "node {} exits with {exit:?}", self.id);
            match exit {
                Ok(()) => assert!(process.stop.is_none(), "node {} has stopped unasked", self.id),
                Err(fatal @ (Fatal::Disk(_) | Fatal::Write(_))) if process.has_bad_disk => {
                    self.last_failure = Some(fatal.to_string());
                }
                Err(Fatal::UncleanStop) if process.stop.is_none() => {}
                Err(fatal) => panic!("node {} has failed: {fatal}", self.id),
            }
            self.machine.kill();
        }
        if !self.machine.is_running() {
            if process.has_bad_disk {
                self.machine.cancel_faults();
            }
            // A voucher outlives a failed sync if the process is killed at that moment, or has no
            // disk left to write to. Only a new mount voids it then.
            let is_mute = self.log_dirs().len() == 1 && self.machine.has_broken_directory();
            if self.machine.take_dropped_writes() && (was_killed || is_mute) {
                self.machine.cut_power();
            }
            self.process = None;
            self.starts_at = now + some_time(rng, self.downtime_max);
        }
    }

    fn start(&mut self, rng: &mut Rng) {
        let shard_count = if self.settings.is_broker { rng.usize(1..=3) } else { 0 };
        let descriptors_max = pick(rng, &[200, 10_000]);
        tracing::info!(target: "simulation", "node {} starts with {shard_count} shards", self.id);
        let ((stop, stopped), exit) = (oneshot::channel(), Rc::default());
        let has_bad_disk = self.machine.has_broken_directory();
        self.process = Some(Process { stop: Some(stop), exit: Rc::clone(&exit), has_bad_disk });
        let (host, settings) = (self.machine.start(), self.settings.clone());
        host.clone().spawn(async move {
            exit.set(Some(run(host, settings, shard_count, descriptors_max, stopped).await));
        });
    }
}
