//! A Kafka node's directories: whose they are, whether it has stopped, and which replicas they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::hash::{Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use protocol::{BrokerEpoch, BrokerId, Offset, PartitionIndex, Str, TopicId, Uuid};
use rustix::process::{FlockType, fcntl_getlk};
use siphasher::sip::SipHasher13;

use super::cluster::Cluster;
use super::{Error, Finding, refuse, text};
use crate::log::DirectoryName;
use crate::stored::{DiskError, During};

const METADATA_LOG: &str = "__cluster_metadata-0";
const STOP_CLEANLY: &str = "start Kafka on it, and stop it cleanly";

pub(super) struct Source {
    pub(super) cluster_id: Str,
    pub(super) node_id: BrokerId,
    /// Under which the broker stopped. `NONE` for a mere controller.
    pub(super) broker_epoch: BrokerEpoch,
    /// Canonical, and in order.
    pub(super) directories: Vec<PathBuf>,
    directory_ids: Vec<Uuid>,
    pub(super) metadata_log: PathBuf,
    pub(super) replicas: Vec<Replica>,
    /// Differs once any file has changed.
    pub(super) fingerprint: u64,
}

/// One partition's directory, and what the files beside it say of it.
#[derive(Clone, Default)]
pub(super) struct Replica {
    pub(super) path: PathBuf,
    pub(super) topic: Str,
    pub(super) topic_id: TopicId,
    pub(super) index: PartitionIndex,
    pub(super) segments: Vec<Numbered>,
    pub(super) producer_snapshot: Option<PathBuf>,
    pub(super) start_offset: Offset,
    pub(super) high_watermark: Offset,
    /// All before this was on the disk.
    pub(super) recovery_point: Offset,
    /// Whether it may ever have been compacted, here or on the leader that it was copied from.
    pub(super) may_have_gaps: bool,
}

/// A file that is named for an offset.
#[derive(Clone)]
pub(super) struct Numbered {
    pub(super) path: PathBuf,
    pub(super) offset: Offset,
    pub(super) size_bytes: u64,
}

pub(super) type Listing = BTreeMap<String, Metadata>;

impl Source {
    pub(super) fn open(paths: &[PathBuf], findings: &mut Vec<Finding>) -> Result<Self, Error> {
        let canonical = |path: &PathBuf| path.canonicalize().during("open", path);
        let directories: BTreeSet<_> = paths.iter().map(canonical).collect::<Result<_, _>>()?;
        let directories = Vec::from_iter(directories);
        let (mut owners, mut directory_ids) = (BTreeSet::new(), Vec::new());
        for directory in &directories {
            let (cluster_id, node_id, directory_id) = identity(directory)?;
            check_is_stopped(directory)?;
            owners.insert((cluster_id, node_id));
            directory_ids.extend(directory_id);
        }
        let Some((cluster_id, node_id)) = owners.pop_first().filter(|_| owners.is_empty()) else {
            refuse!("--from names the directories of several nodes: import each node by itself");
        };
        let logs = directories.iter().map(|directory| directory.join(METADATA_LOG));
        let Ok([metadata_log]) = <[_; 1]>::try_from(Vec::from_iter(logs.filter(|it| it.is_dir())))
        else {
            refuse!(
                "exactly one directory must hold {METADATA_LOG}: give --from all of Kafka's \
                 log.dirs, and its metadata.log.dir"
            );
        };

        let fingerprint = fingerprint(&directories)?;
        let (mut replicas, mut epochs, mut futures) = (Vec::new(), Vec::new(), Vec::new());
        let mut expected = BTreeSet::new();
        for directory in &directories {
            let listing = list(directory)?;
            let is_replica = |name: &String| {
                name != METADATA_LOG
                    && matches!(DirectoryName::parse(name), Some(DirectoryName::Partition(..)))
            };
            match text::clean_stop(directory)? {
                Some(epoch) => epochs.push(epoch),
                None if listing.keys().any(is_replica) => {
                    refuse!("Kafka was not stopped cleanly in {directory:?}: {STOP_CLEANLY}")
                }
                None => {}
            }
            let offsets =
                |name| text::offsets(&directory.join(format!("{name}-offset-checkpoint")));
            let (starts, watermarks) = (offsets("log-start")?, offsets("replication")?);
            let (points, cleaned) = (offsets("recovery-point")?, offsets("cleaner")?);
            for (name, _) in
                listing.iter().filter(|(name, it)| it.is_dir() && *name != METADATA_LOG)
            {
                let path = directory.join(name);
                let of =
                    |offsets: &BTreeMap<_, Offset>| offsets.get(name).copied().unwrap_or_default();
                if let Some(DirectoryName::Partition(topic, index)) = DirectoryName::parse(name) {
                    let replica = Replica {
                        path,
                        topic,
                        index,
                        start_offset: of(&starts),
                        high_watermark: of(&watermarks),
                        recovery_point: of(&points),
                        may_have_gaps: cleaned.contains_key(name),
                        ..Replica::default()
                    };
                    match replica.with_files() {
                        Ok(replica) => replicas.extend(replica),
                        Err(error) => findings.push(Finding::Obstacle(error.to_string())),
                    }
                    continue;
                }
                let moving = name.strip_suffix("-future").and_then(|rest| rest.rsplit_once('.'));
                futures.extend(moving.map(|(replica, _)| replica.to_owned()));
                findings
                    .push(Finding::Note(format!("{path:?} is no live replica, and is skipped")));
            }
            expected.extend(points.into_iter().filter(|it| it.1 > Offset::ZERO).map(|it| it.0));
        }

        let mut names = BTreeSet::new();
        for name in replicas.iter().map(Replica::name).filter(|name| !names.insert(name.clone())) {
            findings.push(Finding::Obstacle(format!("{name:?} is in two directories")));
        }
        let is_missing = |name: &String| !directories.iter().any(|it| it.join(name).is_dir());
        for name in futures.into_iter().filter(is_missing) {
            let problem = format!("of {name:?} there is only a -future copy: {STOP_CLEANLY}");
            findings.push(Finding::Obstacle(problem));
        }
        for name in expected.into_iter().filter(is_missing) {
            findings.push(Finding::Loss(format!("{name:?} had records here, and is gone")));
        }
        let broker_epoch = epochs.into_iter().min().unwrap_or(BrokerEpoch::NONE);
        Ok(Self {
            cluster_id,
            node_id,
            broker_epoch,
            directories,
            directory_ids,
            metadata_log,
            replicas,
            fingerprint,
        })
    }

    /// Requires every directory that the broker had when it last ran.
    pub(super) fn check_is_complete(&self, cluster: &Cluster) -> Result<(), Error> {
        let id = self.node_id;
        let Some(broker) = cluster.brokers.get(&id) else {
            if self.replicas.is_empty() {
                return Ok(());
            }
            refuse!("node {id} holds replicas, and is not registered in Kafka's metadata");
        };
        if let Some(missing) = broker.log_dirs.iter().find(|it| !self.directory_ids.contains(it)) {
            refuse!(
                "node {id} has another directory, with the directory.id {missing}: give --from \
                 all of Kafka's log.dirs"
            );
        }
        Ok(())
    }

    /// No lock of ours keeps Kafka from starting meanwhile.
    pub(super) fn check_is_unchanged(&self) -> Result<(), Error> {
        self.directories.iter().try_for_each(|directory| check_is_stopped(directory))?;
        if fingerprint(&self.directories)? != self.fingerprint {
            refuse!(
                "Kafka's files have changed meanwhile: empty the new directories and begin again"
            );
        }
        Ok(())
    }
}

impl Replica {
    pub(super) fn name(&self) -> String {
        format!("{}-{}", self.topic, self.index)
    }

    pub(super) fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size_bytes).sum()
    }

    /// None if Kafka had only begun to create it.
    fn with_files(self) -> Result<Option<Self>, Error> {
        let (path, listing) = (&self.path, list(&self.path)?);
        if listing.keys().any(|name| name.ends_with(".swap")) {
            refuse!("{path:?} is in the middle of a compaction: {STOP_CLEANLY}");
        }
        let segments = numbered(path, &listing, ".log");
        let is_blank = segments.iter().all(|it| (it.offset, it.size_bytes) == (Offset::ZERO, 0));
        let topic_id = match text::topic_id(path)? {
            Some(id) => id,
            None if is_blank && self.recovery_point == Offset::ZERO => return Ok(None),
            None => refuse!("{path:?} has no partition.metadata to say whose it is"),
        };
        let producer_snapshot = numbered(path, &listing, ".snapshot").pop().map(|it| it.path);
        Ok(Some(Self { topic_id, segments, producer_snapshot, ..self }))
    }
}

/// Follows symbolic links, as Kafka does.
pub(super) fn list(directory: &Path) -> Result<Listing, DiskError> {
    let entry = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.during("list", directory)?;
        let metadata = fs::metadata(entry.path()).during("examine", &entry.path())?;
        Ok((entry.file_name().to_string_lossy().into_owned(), metadata))
    };
    fs::read_dir(directory).during("list", directory)?.map(entry).collect()
}

/// In the order of their offsets.
pub(super) fn numbered(directory: &Path, listing: &Listing, suffix: &str) -> Vec<Numbered> {
    let file = |(name, metadata): (&String, &Metadata)| {
        let offset = name.strip_suffix(suffix)?.parse().ok().filter(|&offset| offset >= 0)?;
        Some(Numbered {
            path: directory.join(name),
            offset: Offset(offset),
            size_bytes: metadata.len(),
        })
    };
    let mut files = Vec::from_iter(listing.iter().filter_map(file));
    files.sort_by_key(|file| file.offset);
    files
}

/// The ids of the cluster, the node and the directory.
fn identity(directory: &Path) -> Result<(Str, BrokerId, Option<Uuid>), Error> {
    let path = directory.join("meta.properties");
    if !path.exists() {
        refuse!("{directory:?} is not one of Kafka's log directories: it has no meta.properties");
    }
    let properties = client::properties::read(&path).map_err(Error::Refused)?;
    let get = |key| properties.iter().rfind(|it| it.key == key).map(|it| it.value.as_str());
    match (get("version"), get("cluster.id"), get("node.id").and_then(|id| id.parse().ok())) {
        (Some("1"), Some(cluster_id), Some(node_id)) => {
            let directory_id = get("directory.id").and_then(|id| id.parse().ok());
            Ok((cluster_id.into(), BrokerId(node_id), directory_id))
        }
        _ => refuse!(
            "{directory:?} is not of a Kafka node in KRaft mode; one on ZooKeeper must migrate first"
        ),
    }
}

/// Asks about Kafka's lock without taking it.
fn check_is_stopped(directory: &Path) -> Result<(), Error> {
    let path = directory.join(".lock");
    let file = match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        file => file.during("open", &path)?,
    };
    let holder = fcntl_getlk(&file, &FlockType::WriteLock.into()).map_err(io::Error::from);
    if holder.during("test the lock of", &path)?.is_some() {
        refuse!("Kafka is running in {directory:?}: stop it first");
    }
    Ok(())
}

fn fingerprint(directories: &[PathBuf]) -> Result<u64, DiskError> {
    let mut hasher = SipHasher13::new();
    for directory in directories {
        for name in list(directory)?.into_keys() {
            if let Some(DirectoryName::Partition(..)) = DirectoryName::parse(&name)
                && directory.join(&name).is_dir()
            {
                for (file, it) in list(&directory.join(&name))? {
                    (&name, file, it.len(), it.mtime(), it.mtime_nsec()).hash(&mut hasher);
                }
            }
        }
    }
    Ok(hasher.finish())
}
