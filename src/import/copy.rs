//! Writing one replica. It gets its name only when it is whole and on the disk.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use indicatif::ProgressBar;
use protocol::BrokerId;

use super::survey::{Contents, Outline};
use super::target::{Home, UNFINISHED};
use super::{Error, source};
use crate::config::TopicConfig;
use crate::host::Ring;
use crate::log::Adoption;
use crate::replica::Replica;
use crate::stored::{DiskError, During};

const STEP_BYTES: u64 = 32 << 20;

pub(super) struct Job {
    pub(super) replica: source::Replica,
    pub(super) outline: Outline,
    pub(super) home: Home,
    pub(super) config: TopicConfig,
}

impl Job {
    /// The new name is not synced.
    pub(super) async fn run(&self, bar: &ProgressBar) -> Result<(), Error> {
        let Self { replica, outline, home, config } = self;
        let draft = home.directory.join(UNFINISHED).join(replica.name());
        fs::create_dir(&draft).during("create", &draft)?;

        let mut derived = Replica::new(BrokerId::NONE);
        outline.forgotten.replay(&mut derived);
        let mut adoption = Adoption::new(Ring, &draft, config);
        for (base_offset, contents) in &outline.segments {
            let size_bytes = write(&adoption.segment_path(*base_offset), contents, bar)?;
            adoption.add(*base_offset, size_bytes, &mut derived).await?;
        }
        let offsets = outline.start_offset..outline.end_offset;
        derived.imported(offsets.clone(), replica.high_watermark);
        adoption.finish(replica.topic_id, offsets, &outline.epochs, derived.derived()).await?;
        Ok(fs::rename(&draft, home.directory.join(replica.name())).during("rename", &draft)?)
    }
}

/// Makes a synced segment, and returns its size.
fn write(path: &Path, contents: &Contents, bar: &ProgressBar) -> Result<u64, DiskError> {
    let mut file = File::create_new(path).during("create", path)?;
    match contents {
        Contents::Part(from, part) => {
            let original = File::open(from).during("open", from)?;
            clone_or_copy(&original, part.clone(), &file, bar).during("copy a segment to", path)?;
        }
        Contents::Filler(batch) => file.write_all(&batch.to_bytes()).during("write", path)?,
        Contents::Nothing => {}
    }
    file.sync_all().during("sync", path)?;
    Ok(file.metadata().during("examine", path)?.len())
}

fn clone_or_copy(
    mut from: &File,
    part: Range<u64>,
    mut to: &File,
    bar: &ProgressBar,
) -> io::Result<()> {
    if part == (0..from.metadata()?.len()) && rustix::fs::ioctl_ficlone(to, from).is_ok() {
        bar.inc(part.end);
        return Ok(());
    }
    from.seek(SeekFrom::Start(part.start))?;
    let mut left_bytes = part.end - part.start;
    while left_bytes > 0 {
        let copied = io::copy(&mut from.take(left_bytes.min(STEP_BYTES)), &mut to)?;
        if copied == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        left_bytes -= copied;
        bar.inc(copied);
    }
    Ok(())
}
