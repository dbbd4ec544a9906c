//! A node's directories: whose they are, and whether the last process left their logs whole.

use std::path::{Path, PathBuf};

use protocol::{BrokerEpoch, BrokerId, Str, Uuid};

use super::Fatal;
use crate::config::Settings;
use crate::host::{Host, Urgency};
use crate::metadata::Broker;
use crate::stored::{self, During, Stored};

const IDENTITY: &str = "shardlog.identity";
const VOUCHER: &str = "shardlog.voucher";
const QUORUM: &str = "shardlog.metadata";

/// A directory that exists, and that this process has locked.
#[derive(Clone)]
pub(crate) struct Mount {
    pub(crate) path: PathBuf,
    /// Stays the same for as long as the kernel keeps what was written here: until a reboot, or
    /// another mount. Empty if that cannot be told.
    pub(crate) page_cache: Str,
}

protocol::message! {
    struct Identity {
        cluster_id: Str,
        node_id: BrokerId,
        directory_id: Uuid,
    }

    /// Says that the logs here have all that a broker wrote to them under this epoch.
    struct Voucher {
        broker_epoch: BrokerEpoch,
        /// While the broker runs, that holds only as long as this page cache does.
        page_cache: Option<Str>,
    }
}

impl Stored for Identity {
    const KIND: [u8; 4] = *b"SLID";
    const VERSION: i16 = 0;
}

impl Stored for Voucher {
    const KIND: [u8; 4] = *b"SLVO";
    const VERSION: i16 = 0;
}

#[derive(Clone)]
pub(crate) struct Directories {
    /// `log.dirs` in order, and then `metadata.log.dir` if it is not among them.
    all: Vec<Directory>,
    log_count: usize,
    quorum_path: PathBuf,
    configured_cluster_id: Option<Str>,
}

#[derive(Clone)]
pub(super) struct Directory {
    pub(super) mount: Mount,
    pub(super) id: Uuid,
    identity: Option<Identity>,
    voucher: Option<Voucher>,
}

impl Directory {
    /// Whether nothing that was entrusted to this broker can have been lost. A process that died
    /// between registering and vouching never served, so the voucher before it still counts.
    pub(super) fn is_whole(&self, registered: &Broker) -> bool {
        self.voucher.as_ref().is_some_and(|voucher| {
            let is_cached = |cache: &Str| !cache.is_empty() && *cache == self.mount.page_cache;
            (registered.served_epoch..=registered.epoch).contains(&voucher.broker_epoch)
                && voucher.page_cache.as_ref().is_none_or(is_cached)
        })
    }

    /// The epoch of the last process that used it.
    pub(super) fn vouched_epoch(&self) -> Option<BrokerEpoch> {
        self.voucher.as_ref().map(|voucher| voucher.broker_epoch)
    }

    pub(super) fn was_stopped_cleanly(&self) -> bool {
        self.voucher.as_ref().is_some_and(|voucher| voucher.page_cache.is_none())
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
            let entries = host.list(&path).await.during("list", &path)?;
            let has = |name| entries.iter().any(|entry| entry.name == name);
            let identity: Option<Identity> = stored::load(host, &path.join(IDENTITY)).await?;
            let directory = Directory {
                id: identity
                    .as_ref()
                    .map_or_else(|| Uuid::from_random(host.random()), |i| i.directory_id),
                voucher: stored::load(host, &path.join(VOUCHER)).await?,
                identity,
                mount,
            };
            if has("meta.properties") || has("__cluster_metadata-0") {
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
        let is_alone = settings.is_controller && settings.voters.len() <= 1;
        let quorum_path = match &quorums[..] {
            [] if is_alone && all.iter().any(|directory| directory.identity.is_some()) => {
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
        let (log_count, configured_cluster_id) =
            (settings.log_dirs.len(), settings.cluster_id.clone());
        let directories = Self { all, log_count, quorum_path, configured_cluster_id };
        directories.check_identities(settings.node_id)?;
        Ok(directories)
    }

    pub(super) fn logs(&self) -> &[Directory] {
        &self.all[..self.log_count]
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
        for directory in self.all.iter_mut().filter(|directory| directory.identity.is_none()) {
            let (cluster_id, node_id) = (cluster_id.clone(), settings.node_id);
            let identity = Identity { cluster_id, node_id, directory_id: directory.id };
            stored::save(
                host,
                &directory.mount.path.join(IDENTITY),
                &identity,
                Urgency::Foreground,
            )
            .await?;
            directory.identity = Some(identity);
        }
        Ok(())
    }

    /// To be called before the first write under an epoch, and with `is_synced` after the last.
    pub(super) async fn vouch(
        &self,
        host: &impl Host,
        broker_epoch: BrokerEpoch,
        is_synced: bool,
    ) -> Result<(), Fatal> {
        for Directory { mount, .. } in self.logs() {
            let voucher = Voucher {
                broker_epoch,
                page_cache: (!is_synced).then(|| mount.page_cache.clone()),
            };
            stored::save(host, &mount.path.join(VOUCHER), &voucher, Urgency::Foreground).await?;
        }
        Ok(())
    }

    /// After a failed write or sync, the page cache may have dropped what was acknowledged. No sync
    /// is needed here: a reboot voids the vouchers anyway.
    pub(super) async fn withdraw(&self, host: &impl Host) {
        for Directory { mount, .. } in self.logs() {
            // A filesystem that refuses this needs a remount, which voids them too.
            _ = host.remove_file(&mount.path.join(VOUCHER)).await;
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_voucher_counts_from_the_last_epoch_that_served_and_in_its_own_page_cache() {
        let registered =
            Broker { served_epoch: BrokerEpoch(5), epoch: BrokerEpoch(8), ..Broker::default() };
        for (epoch, page_cache, is_whole) in [
            (4, None, false),
            (5, None, true),
            (8, Some("this boot"), true),
            (8, Some("last boot"), false),
            (9, None, false),
        ] {
            let page_cache = page_cache.map(Str::from);
            let directory = Directory {
                mount: Mount { path: PathBuf::new(), page_cache: "this boot".into() },
                id: Uuid::ZERO,
                identity: None,
                voucher: Some(Voucher { broker_epoch: BrokerEpoch(epoch), page_cache }),
            };
            assert_eq!(directory.is_whole(&registered), is_whole, "{epoch}");
        }
    }
}
