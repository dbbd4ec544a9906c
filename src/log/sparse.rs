//! The mark of a log whose offsets may have gaps.
//!
//! A batch's CRC does not cover its base offset, so recovery takes a gap for damage unless an empty
//! file says that the log has had one. Gaps lie only inside segments: each is named for the offset
//! at which the last one ends, so that a lost tail can never pass for a gap.

use super::Log;
use crate::host::{Host, Open, Urgency};
use crate::stored::{DiskError, During, with_room};

pub(super) const FILE_NAME: &str = "sparse";

impl<H: Host> Log<H> {
    /// A mark that an earlier process made may not be on the disk, so each process makes its own.
    pub(super) async fn mark_sparse(&self, urgency: Urgency) -> Result<(), DiskError> {
        if !self.is_marked_sparse.get() {
            let path = self.path.join(FILE_NAME);
            let create = || self.host().open(&path, Open::OrCreate);
            with_room(self.host(), async || create().await.during("create", &path)).await?;
            self.host().sync_dir(&self.path, urgency).await.during("sync", &self.path)?;
            self.is_marked_sparse.set(true);
        }
        Ok(())
    }
}
