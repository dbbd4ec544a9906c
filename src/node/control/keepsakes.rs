//! What a broker keeps on its disks for the day when its controllers are gone: who they last were,
//! and the metadata that it last had from them.

use std::path::{Path, PathBuf};

use super::Fatal;
use super::broker::Broker;
use super::directories::Directories;
use crate::host::{Host, Urgency, timeout};
use crate::metadata::BrokerStatus;
use crate::quorum::{MetadataCopy, MetadataOffset, Quorum, Roll};
use crate::stored::{self, Stored};

const VOTERS: &str = "shardlog.voters";
const COPY: &str = "shardlog.metadata-copy";

impl Stored for Roll {
    const KIND: [u8; 4] = *b"SLVT";
    const VERSION: i16 = 0;
}

pub(super) fn copy_in(directory: &Path) -> PathBuf {
    directory.join(COPY)
}

impl<H: Host, Q: Quorum> Broker<H, Q> {
    /// Without these files, the settings may still lead to the quorum.
    pub(super) async fn recall_voters(&self, directories: &Directories) -> Result<(), Fatal> {
        for (_, directory) in directories.online_logs().filter(|_| self.may_lose_controllers()) {
            match stored::load(&self.host, &directory.mount.path.join(VOTERS)).await {
                Ok(roll) => _ = self.link.controllers.learn(roll.unwrap_or_default()),
                Err(later) if later.is_later() => return Err(later.into()),
                Err(error) => tracing::warn!("{error}"),
            }
        }
        Ok(())
    }

    pub(super) async fn keep_keepsakes(&self, directories: &Directories) -> Result<(), Fatal> {
        if !self.may_lose_controllers() {
            return std::future::pending().await;
        }
        let (mut saved, mut copied) = (Roll::default(), MetadataOffset::default());
        let patience = self.settings.session_timeout;
        loop {
            let has_changed = || self.link.controllers.roll().is_newer_than(&saved);
            if timeout(&self.host, patience / 2, self.until(has_changed)).await.is_some() {
                saved = self.link.controllers.roll().clone();
                for (_, directory) in directories.online_logs() {
                    self.save(&directory.mount.path.join(VOTERS), &saved).await;
                }
            } else if self.link.silence() >= patience
                && copied != self.applied.borrow().image_offset
            {
                copied = self.copy_metadata(directories).await;
            }
        }
    }

    /// For a broker that stops without a controller having heard of it.
    pub(super) async fn keep_last_metadata(&self, directories: &Directories) {
        if self.may_lose_controllers() && self.status() != Some(BrokerStatus::Fenced) {
            timeout(&self.host, self.settings.session_timeout, self.copy_metadata(directories))
                .await;
        }
    }

    async fn copy_metadata(&self, directories: &Directories) -> MetadataOffset {
        let copy = MetadataCopy {
            generation: self.link.controllers.first_generation(),
            offset: self.applied.borrow().image_offset,
            records: self.applied.borrow().image.records(),
        };
        if let Some((_, directory)) = directories.online_logs().next() {
            let path = copy_in(&directory.mount.path);
            if self.save(&path, &copy).await {
                tracing::warn!("no controller answers; kept this broker's metadata in {path:?}");
            }
        }
        copy.offset
    }

    async fn save(&self, path: &Path, value: &impl Stored) -> bool {
        let saved = stored::save(&self.host, path, value, Urgency::Foreground).await;
        if let Err(error) = &saved {
            self.mailboxes.disks.report(error);
            self.notify();
        }
        saved.is_ok()
    }

    fn may_lose_controllers(&self) -> bool {
        self.settings.zookeeper.is_none() && !self.settings.is_lone_voter()
    }
}
