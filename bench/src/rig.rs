//! What every round of a workload has at hand: the cluster, the host and the progress bar.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use client::{Cluster, Settings};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::Args;
use crate::crew::Shift;
use crate::error::Failure;
use crate::host::Host;
use crate::wire::Topic;
use crate::workload::Workload;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const PROGRESS_STEPS: u64 = 1000;

pub(crate) struct Rig<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) host: &'a Host,
    pub(crate) threads: usize,
    settings: Arc<Settings>,
    /// It is drawn only on a terminal, and never by a thread that is timing requests.
    progress: ProgressBar,
}

impl<'a> Rig<'a> {
    pub(crate) fn new(
        args: &'a Args,
        settings: &Arc<Settings>,
        host: &'a Host,
        workload: &'a Workload,
    ) -> Self {
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent:>3}% {msg:24}");
        let progress = ProgressBar::new(PROGRESS_STEPS)
            .with_style(style.expect("the template is valid"))
            .with_prefix(workload.name.clone())
            .with_finish(ProgressFinish::AndClear);
        progress.set_message("preparing");
        let threads = args.threads.into();
        Self { workload, host, threads, settings: Arc::clone(settings), progress }
    }

    /// A new connection each time, since a long round outlasts a broker's patience with an idle one.
    pub(crate) fn admin(&self) -> Result<Cluster, client::Error> {
        Cluster::connect(self.settings.clone())
    }

    /// For a topic, a group or a transactional id.
    pub(crate) fn fresh_name(&self) -> String {
        format!("shardlog-bench-{}-{:08x}", self.workload.name, fastrand::u32(..))
    }

    /// Lends out a fresh topic of the workload's shape.
    pub(crate) fn with_topic<T>(
        &self,
        use_it: impl FnOnce(&Topic) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let parameters = &self.workload.parameters;
        self.with_topic_of(parameters.partitions, &parameters.topic_configs(), use_it)
    }

    pub(crate) fn with_topic_of<T>(
        &self,
        partitions: usize,
        configs: &BTreeMap<&str, &str>,
        use_it: impl FnOnce(&Topic) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (name, mut admin) = (self.fresh_name(), self.admin()?);
        let copies = self.workload.parameters.replication_factor as i16;
        admin.create_topic(&name, Some(partitions as i32), Some(copies), configs.clone())?;
        let outcome =
            Topic::await_ready(&mut admin, &name, partitions).and_then(|topic| use_it(&topic));
        let deletion = self.admin().and_then(|mut admin| admin.delete_topic(&name));
        outcome.and_then(|outcome| Ok(deletion.map(|()| outcome)?))
    }

    /// Starts the progress bar anew.
    pub(crate) fn begin(&self, step: String) {
        self.progress.set_message(step);
        self.show_progress(0.0);
    }

    pub(crate) fn show_progress(&self, share: f64) {
        self.progress.set_position((share.min(1.0) * PROGRESS_STEPS as f64) as u64);
    }

    /// Leads a crew for so long.
    pub(crate) fn watch(&self, shift: &Shift, length: Duration) -> Result<(), Failure> {
        while let Some(left) = length.checked_sub(shift.start.elapsed()) {
            shift.check()?;
            self.show_progress(1.0 - left.div_duration_f64(length));
            thread::sleep(left.min(PROGRESS_INTERVAL));
        }
        Ok(())
    }
}
