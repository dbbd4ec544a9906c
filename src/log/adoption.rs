//! Making a log of segments that were written elsewhere: their indexes, and a checkpoint.
//!
//! Nothing here survives a crash halfway, so the directory must not have its name yet.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use protocol::records::BatchHeader;
use protocol::{LeaderEpoch, Offset, TopicId};

use super::checkpoint::Checkpoint;
use super::scan::Scan;
use super::segment::{self, Segment};
use super::{OnBadBatch, Replay, Storage, sparse};
use crate::config::TopicConfig;
use crate::host::{Host, Open, Urgency};
use crate::stored::{DiskError, During};

const URGENCY: Urgency = Urgency::Foreground;
/// Those of the segment at hand.
const OPEN_FILES_MAX: usize = 8;

pub(crate) struct Adoption<'a, H: Host> {
    storage: Rc<Storage<H>>,
    directory: &'a Path,
    config: &'a TopicConfig,
    checkpoint: Checkpoint,
    has_gap: bool,
}

impl<'a, H: Host> Adoption<'a, H> {
    pub(crate) fn new(host: H, directory: &'a Path, config: &'a TopicConfig) -> Self {
        let checkpoint =
            Checkpoint { journal_generation: host.random() as u64, ..Checkpoint::default() };
        let storage = Storage::new(host, OPEN_FILES_MAX, 0, 0);
        Self { storage, directory, config, checkpoint, has_gap: false }
    }

    pub(crate) fn segment_path(&self, base_offset: Offset) -> PathBuf {
        segment::file_path(self.directory, base_offset, "log")
    }

    /// Reads back and indexes the next segment, which is synced.
    pub(crate) async fn add(
        &mut self,
        base_offset: Offset,
        size_bytes: u64,
        derived: &mut impl Replay,
    ) -> Result<(), DiskError> {
        let segment = Segment::empty(self.directory, base_offset, self.storage.host.wall_ms());
        let scan = Scan { config: self.config, is_sparse: true, on_bad_batch: OnBadBatch::Cut };
        let (mut end_offset, has_gap) = (base_offset, &mut self.has_gap);
        let replay = |header: &BatchHeader, marker| {
            *has_gap |=
                header.base_offset > std::mem::replace(&mut end_offset, header.next_offset());
            derived.replay(header, marker)
        };
        scan.extend(&self.storage, &segment, size_bytes, None, replay).await?;
        if segment.size_bytes() < size_bytes {
            let problem = format!("the batch at byte {} is bad", segment.size_bytes());
            return Err(DiskError::damaged(segment.data.path(), problem));
        }
        segment.index_timestamp();
        segment.sync_indexes(&self.storage, URGENCY).await?;
        self.checkpoint.segments.push(segment.describe());
        Ok(())
    }

    /// `offsets` are those that the log is to serve, and `epochs` where each leader epoch starts.
    pub(crate) async fn finish(
        self,
        topic_id: TopicId,
        offsets: Range<Offset>,
        epochs: &[(LeaderEpoch, Offset)],
        derived: Bytes,
    ) -> Result<(), DiskError> {
        let (host, directory) = (&self.storage.host, self.directory);
        let mut checkpoint =
            Checkpoint { topic_id, start_offset: offsets.start, derived, ..self.checkpoint };
        if checkpoint.segments.last().map(|last| last.summary.next_offset) != Some(offsets.end) {
            let problem = format!("it does not end at offset {}", offsets.end);
            return Err(DiskError::damaged(directory, problem));
        }
        epochs.iter().for_each(|&(epoch, start)| checkpoint.epochs.extend(epoch, start, start));
        if self.has_gap {
            let path = directory.join(sparse::FILE_NAME);
            host.open(&path, Open::OrCreate).await.during("create", &path)?;
        }
        checkpoint.save(host, directory, URGENCY).await
    }
}
