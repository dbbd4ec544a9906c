//! The mark of a change that can be seen in the files but may not yet be on the disk.
//!
//! After a kill, a renamed checkpoint or a cut file looks just like a synced one, and a later power
//! cut would undo it under the records written since. An empty file tells recovery to sync first,
//! which spares it two syncs for every other log. The mark itself need only survive a kill.

use std::path::{Path, PathBuf};

use crate::host::{Host, Open};
use crate::stored::{DiskError, During, with_room};

pub(super) const FILE_NAME: &str = "unsettled";

pub(super) struct Unsettled<'a, H: Host> {
    host: &'a H,
    path: PathBuf,
    pub(super) is_marked: bool,
}

impl<'a, H: Host> Unsettled<'a, H> {
    pub(super) fn new(host: &'a H, directory: &Path) -> Self {
        Self { host, path: directory.join(FILE_NAME), is_marked: false }
    }

    /// Keeps the mark up while a change runs that syncs all it does.
    pub(super) async fn during(
        mut self,
        change: impl Future<Output = Result<(), DiskError>>,
    ) -> Result<(), DiskError> {
        self.mark().await?;
        change.await?;
        self.host.remove_file(&self.path).await.during("remove", &self.path)
    }

    pub(super) async fn mark(&mut self) -> Result<(), DiskError> {
        if !std::mem::replace(&mut self.is_marked, true) {
            let create = || self.host.open(&self.path, Open::OrCreate);
            with_room(self.host, async || create().await.during("create", &self.path)).await?;
        }
        Ok(())
    }
}
