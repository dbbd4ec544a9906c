//! A node's directories: whose they are, and which of them work.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_lock::Semaphore;
use protocol::{BrokerId, Str, Uuid};

use super::gauge::{self, Gauge};
use super::vouchers::Voucher;
use super::{Fatal, name_tag};
use crate::config::Settings;
use crate::host::{Host, Urgency};
use crate::node::disks::{Condition, Disks, Need};
use crate::stored::{self, DiskError, During, Stored};

const IDENTITY: &str = "shardlog.identity";
const QUORUM: &str = "shardlog.metadata";

/// A directory that exists, and that this process has locked, unless that has failed.
#[derive(Clone)]
pub(crate) struct Mount {
    pub(crate) path: PathBuf,
    /// Stays the same for as long as the kernel keeps what was written here: until a reboot, or
    /// another mount. Empty if that cannot be told.
    pub(crate) page_cache: Str,
    /// Why it cannot be used from the start.
    pub(crate) failure: Option<String>,
}

protocol::message! {
    struct Identity {
        cluster_id: Str,
        node_id: BrokerId,
        directory_id: Uuid,
    }
}

impl Stored for Identity {
    const KIND: [u8; 4] = *b"SLID";
    const VERSION: i16 = 0;
}

#[derive(Clone)]
pub(crate) struct Directories {
    /// `log.dirs` in order, and then `metadata.log.dir` if it is not among them.
    pub(super) all: Vec<Directory>,
    log_count: usize,
    quorum_path: PathBuf,
    /// The directory that holds it, on a voter.
    quorum_home: Option<usize>,
    configured_cluster_id: Option<Str>,
    pub(super) disks: Arc<Disks>,
    /// Held while vouchers are changed.
    pub(super) voucher_turn: Arc<Semaphore>,
}

#[derive(Clone)]
pub(super) struct Directory {
    pub(super) mount: Mount,
    pub(super) id: Uuid,
    identity: Option<Identity>,
    /// As the last process left it.
    pub(super) voucher: Option<Voucher>,
    pub(super) is_withdrawn: bool,
    gauge: Gauge,
}

impl Directory {
    pub(super) fn new(mount: Mount, id: Uuid) -> Self {
        let (identity, voucher, is_withdrawn, gauge) = Default::default();
        Self { mount, id, identity, voucher, is_withdrawn, gauge }
    }

    async fn read(&mut self, host: &impl Host) -> Result<(), DiskError> {
        self.identity = stored::load(host, &self.mount.path.join(IDENTITY)).await?;
        self.id = self.identity.as_ref().map_or(self.id, |identity| identity.directory_id);
        self.load_voucher(host).await
    }

    pub(super) fn refusal(&self, problem: impl ToString) -> Fatal {
        Fatal::Directory { path: self.mount.path.clone(), problem: problem.to_string() }
    }
}

impl Directories {
    /// Reads the directories, and refuses untouched any that is not this node's.
    pub(super) async fn inspect(
        host: &impl Host,
        settings: &Settings,
        mounts: Vec<Mount>,
    ) -> Result<Self, Fatal> {
        let (mut all, mut quorums) = (Vec::new(), Vec::new());
        for mount in mounts {
            let path = mount.path.clone();
            let mut directory = Directory::new(mount, Uuid::from_random(host.random()));
            let (entries, read) = match host.list(&path).await.during("list", &path) {
                Ok(entries) => (entries, directory.read(host).await),
                Err(error) => (Vec::new(), Err(error)),
            };
            match read {
                Err(later) if later.is_later() => return Err(later.into()),
                Err(error) => _ = directory.mount.failure.get_or_insert(error.to_string()),
                Ok(()) => {}
            }
            let has = |name| entries.iter().any(|entry| entry.name == name);
            let is_tagged_by_kafka = has(name_tag::FILE_NAME)
                && !name_tag::is_own(host, &path).await.unwrap_or_else(|error| {
                    directory.mount.failure.get_or_insert(error.to_string());
                    has(IDENTITY)
                });
            if is_tagged_by_kafka || has("__cluster_metadata-0") {
                return Err(directory
                    .refusal("holds Apache Kafka's data: give shardlog a directory of its own"));
            }
            quorums.extend(has(QUORUM).then(|| path.join(QUORUM)));
            all.push(directory);
        }
        // The metadata stays where it is, whatever becomes of the order of the directories.
        let preferred = settings.metadata_log_dir.as_ref().and_then(|wanted| {
            let place = settings.log_dirs.iter().position(|dir| dir == wanted);
            all.get(place.unwrap_or(settings.log_dirs.len()))
        });
        let home = preferred.unwrap_or(&all[0]);
        let is_alone = settings.is_lone_voter();
        let is_voter = settings.is_controller && settings.zookeeper.is_none();
        let is_new = all.iter().all(|directory| directory.identity.is_none());
        let failure = all.iter().find_map(|directory| directory.mount.failure.as_ref());
        if let Some(failure) = failure.filter(|_| is_voter && quorums.is_empty())
            && !is_new
        {
            return Err(Fatal::Write(format!("the metadata log may be out of reach: {failure}")));
        }
        let quorum_path = match &quorums[..] {
            [] if is_alone && !is_new => {
                return Err(home.refusal(format!(
                    "has no {QUORUM}, and neither has any other directory of this node: \
                     mount or list the one that has, since the topics are recorded there"
                )));
            }
            [] => home.mount.path.join(QUORUM),
            [only] => only.clone(),
            [first, second, ..] => {
                return Err(Fatal::Directory {
                    path: second.clone(),
                    problem: format!("and {first:?} both hold metadata"),
                });
            }
        };
        let disks =
            Disks::new(all.iter().map(|it| (it.mount.path.clone(), it.mount.failure.clone())));
        let mut directories = Self {
            all,
            log_count: settings.log_dirs.len(),
            quorum_home: disks.holding(&quorum_path).filter(|_| is_voter),
            quorum_path,
            configured_cluster_id: settings.cluster_id.clone(),
            disks,
            voucher_turn: Arc::new(Semaphore::new(1)),
        };
        directories.check_identities(settings.node_id)?;
        directories.check()?;
        directories.compare_vouchers();
        for Directory { mount: Mount { path, failure, .. }, .. } in &directories.all {
            if let Some(failure) = failure {
                tracing::error!("the directory {path:?} is offline: {failure}");
            }
        }
        Ok(directories)
    }

    pub(crate) fn disks(&self) -> Arc<Disks> {
        Arc::clone(&self.disks)
    }

    pub(super) fn logs(&self) -> &[Directory] {
        &self.all[..self.log_count]
    }

    /// With their places. Each is judged when its turn comes.
    pub(super) fn online_logs(&self) -> impl Iterator<Item = (usize, &Directory)> {
        self.logs().iter().enumerate().filter(|&(place, _)| !self.disks.is_offline(place))
    }

    /// Fails if the node cannot go on without the directories that are offline.
    pub(super) fn check(&self) -> Result<(), Fatal> {
        let last = self.disks.failure(0).filter(|_| self.online_logs().next().is_none());
        match (last, self.quorum_home.and_then(|place| self.disks.failure(place))) {
            (Some(cause), _) => Err(Fatal::Write(format!("no log directory works: {cause}"))),
            (_, Some(cause)) => {
                Err(Fatal::Write(format!("the directory of the metadata log has failed: {cause}")))
            }
            (None, None) => Ok(()),
        }
    }

    /// Takes the directory offline in which a step of the start has failed, and goes on without it.
    pub(super) async fn bear<T>(
        &self,
        host: &impl Host,
        result: Result<T, DiskError>,
    ) -> Result<Option<T>, Fatal> {
        match result {
            Ok(output) => Ok(Some(output)),
            Err(later) if later.is_later() => Err(later.into()),
            Err(error) => {
                self.disks.fail(&error);
                self.withdraw(host).await;
                self.check().map(|()| None)
            }
        }
    }

    /// Looks at how full the directories are, and returns when to look again.
    pub(super) async fn measure(&self, host: &impl Host, settings: &Settings) -> Duration {
        let (mut pause, reserve_bytes) = (gauge::PAUSE_MAX, settings.disks.reserve_bytes);
        for (place, Directory { mount, gauge, .. }) in self.all.iter().enumerate() {
            if !self.disks.is_offline(place) {
                match gauge.look(host, (place, &mount.path), reserve_bytes, &self.disks).await {
                    Ok(wanted) => pause = pause.min(wanted),
                    Err(error) if error.is_shortage() => {}
                    Err(error) => _ = self.disks.fail(&error),
                }
            }
        }
        pause
    }

    pub(super) fn has_room(&self) -> bool {
        (0..self.log_count).any(|place| self.disks.condition(place) == Condition::Sound)
    }

    pub(super) fn is_any_exhausted(&self) -> bool {
        let mut online = (0..self.all.len()).filter(|&place| !self.disks.is_offline(place));
        online.any(|place| !self.disks.has_room(place, Need::Upkeep))
    }

    pub(super) fn quorum_path(&self) -> &Path {
        &self.quorum_path
    }

    pub(super) fn cluster_id(&self) -> Option<Str> {
        self.configured_cluster_id
            .clone()
            .or_else(|| Some(self.identities().next()?.cluster_id.clone()))
    }

    pub(super) fn node_id(&self) -> Option<BrokerId> {
        self.identities().next().map(|identity| identity.node_id)
    }

    /// Marks the directories that are new as this node's.
    pub(super) async fn claim(
        &mut self,
        host: &impl Host,
        settings: &Settings,
        cluster_id: &Str,
    ) -> Result<(), Fatal> {
        for (place, directory) in self.all.iter_mut().enumerate() {
            if directory.identity.is_some() || self.disks.is_offline(place) {
                continue;
            }
            let (cluster_id, node_id) = (cluster_id.clone(), settings.node_id);
            let identity = Identity { cluster_id, node_id, directory_id: directory.id };
            let path = directory.mount.path.join(IDENTITY);
            match stored::save(host, &path, &identity, Urgency::Foreground).await {
                Ok(()) => directory.identity = Some(identity),
                Err(error) => _ = self.disks.fail(&error),
            }
        }
        self.check()
    }

    fn identities(&self) -> impl Iterator<Item = &Identity> {
        self.all.iter().filter_map(|directory| directory.identity.as_ref())
    }

    fn check_identities(&self, configured_id: BrokerId) -> Result<(), Fatal> {
        let own_id =
            if configured_id == BrokerId::NONE { self.node_id() } else { Some(configured_id) };
        for (place, directory) in self.all.iter().enumerate() {
            let Some(Identity { cluster_id, node_id, .. }) = &directory.identity else { continue };
            if let Some(own) = own_id.filter(|own| own != node_id) {
                return Err(
                    directory.refusal(format!("belongs to node {node_id}, and this is node {own}"))
                );
            }
            if let Some(own) = self.cluster_id().filter(|own| own != cluster_id) {
                return Err(directory.refusal(format!(
                    "belongs to cluster {cluster_id:?}, and this node to {own:?}"
                )));
            }
            if let Some(twin) = self.all[..place].iter().find(|earlier| earlier.id == directory.id)
            {
                return Err(directory.refusal(format!("is a copy of {:?}", twin.mount.path)));
            }
        }
        Ok(())
    }
}
