//! Putting a cleaned segment in the place of a run of segments, whatever crashes on the way.
//!
//! 1. The draft is synced, with its names. A start removes it.
//! 2. A checkpoint names it in the run's place, and says that it is being swapped in. From here on,
//!    a start finishes the swap.
//! 3. Its files take their proper names, and the rest of the run is removed.
//! 4. A checkpoint says that no swap is under way, so that the next draft is not taken for this one.

use std::path::Path;
use std::rc::Rc;

use protocol::Offset;

use super::draft::SUFFIX;
use super::{Cleaning, Owner, Stop, URGENCY};
use crate::host::{Entry, Host, Open, Urgency};
use crate::log::Log;
use crate::log::aborted::RecentAborts;
use crate::log::checkpoint::{self, Checkpoint};
use crate::log::files::LazyFile;
use crate::log::segment::{Segment, parse_name};
use crate::log::unsettled::Unsettled;
use crate::stored::{self, DiskError, During};

impl<H: Host, O: Owner> Cleaning<'_, H, O> {
    pub(super) async fn swap(
        &mut self,
        run: &[Rc<Segment<H>>],
        draft: &Segment<H>,
    ) -> Result<(), Stop> {
        let (log, host) = (self.log, self.log.host());
        // Readers get the new files by these descriptors for as long as the names are changing.
        let cleaned = Rc::new(Segment::new(&log.path, draft.describe()));
        for (file, drafted) in files(&cleaned).zip(files(draft)) {
            file.pin(drafted.get(&log.storage, Open::Existing).await?);
        }

        let _durability = log.durability.lock().await;
        self.check_swap(run)?;
        log.change(async {
            log.mark_sparse(URGENCY).await?;
            host.sync_dir(&log.path, URGENCY).await.during("sync", &log.path)
        })
        .await?;
        // Only the log's writer could capture a new point, and the last one covers the run.
        let path = log.path.join(checkpoint::FILE_NAME);
        let stored = stored::load::<Checkpoint>(host, &path).await?;
        let mut checkpoint = stored.ok_or_else(|| DiskError::damaged(&path, "it is missing"))?;
        self.check_swap(run)?;

        log.substitute(run.len(), &cleaned, self.mapped_offset);
        self.generation = log.generation.get();
        log.refresh(&mut checkpoint);
        checkpoint.swapping = cleaned.base_offset();
        let commit = async {
            checkpoint.save(host, &log.path, URGENCY).await?;
            finish_swap(host, &log.path, &mut checkpoint, URGENCY).await
        };
        log.change(Unsettled::new(host, &log.path).during(commit)).await?;
        files(&cleaned).for_each(LazyFile::close);
        Ok(())
    }

    fn check_swap(&self, run: &[Rc<Segment<H>>]) -> Result<(), Stop> {
        if self.is_cancelled() || self.log.has_retired(&run[0]) {
            Err(Stop::Cancelled)
        } else {
            Ok(())
        }
    }
}

impl<H: Host> Log<H> {
    /// Has readers see `cleaned` in the place of `count` segments.
    fn substitute(&self, count: usize, cleaned: &Rc<Segment<H>>, mapped_offset: Offset) {
        let state = &mut *self.state.borrow_mut();
        let place = state.place_of(cleaned.base_offset());
        state.segments.drain(place + 1..place + count);
        state.segments[place] = Rc::clone(cleaned);
        state.cleaned_offset = state.cleaned_offset.max(mapped_offset.min(cleaned.next_offset()));
        state.recent_aborts = RecentAborts::after(&state.segments);
        self.tail.release_below(cleaned.next_offset());
        self.generation.update(|generation| generation + 1);
    }
}

fn files<H: Host>(segment: &Segment<H>) -> impl Iterator<Item = &LazyFile<H>> {
    let aborted = &segment.aborted.entries;
    let always = [&*segment.data, &segment.offsets.file, &segment.times.file];
    always.into_iter().chain((aborted.len() > 0).then_some(&aborted.file))
}

/// Does what is left of steps 3 and 4. The checkpoint is on the disk.
pub(in crate::log) async fn finish_swap(
    host: &impl Host,
    directory: &Path,
    checkpoint: &mut Checkpoint,
    urgency: Urgency,
) -> Result<(), DiskError> {
    let base_offset = std::mem::replace(&mut checkpoint.swapping, Offset::NONE);
    let cleaned = checkpoint.segments.iter().find(|it| it.summary.base_offset == base_offset);
    let cleaned =
        cleaned.ok_or_else(|| DiskError::damaged(directory, "a swap names no segment"))?;
    for entry in host.list(directory).await.during("list", directory)? {
        let Some((base, extension)) = entry.name.to_str().and_then(parse_name) else { continue };
        let path = directory.join(&entry.name);
        let is_replaced = match base == base_offset {
            true => extension == "txnindex" && cleaned.aborted.is_empty(),
            false => (base_offset..cleaned.summary.next_offset).contains(&base),
        };
        if is_replaced {
            host.remove_file(&path).await.during("remove", &path)?;
        } else if base == base_offset && extension.ends_with(SUFFIX) {
            let proper = path.with_extension("");
            let rename = async || host.rename(&path, &proper).await.during("rename", &path);
            stored::with_room(host, rename).await?;
        }
    }
    host.sync_dir(directory, urgency).await.during("sync", directory)?;
    checkpoint.save(host, directory, urgency).await
}

/// Removes what a clean had written when its process ended.
pub(in crate::log) async fn remove_drafts(
    host: &impl Host,
    directory: &Path,
    entries: &[Entry],
) -> Result<(), DiskError> {
    for entry in entries {
        let parsed = entry.name.to_str().and_then(parse_name);
        if parsed.is_some_and(|(_, extension)| extension.ends_with(SUFFIX)) {
            let path = directory.join(&entry.name);
            host.remove_file(&path).await.during("remove", &path)?;
        }
    }
    Ok(())
}
