//! Making the lost indexes of synced segments again.

use std::collections::BTreeMap;
use std::path::Path;

use protocol::Offset;
use protocol::records::BatchHeader;

use super::aborted::{OpenTransactions, Page};
use super::checkpoint::Checkpoint;
use super::index::{Entry, OffsetEntry, TimeEntry};
use super::replay::replay_segment;
use super::scan::{Lengths, Scan, trim_indexes};
use super::segment::{Segment, SyncedSegment};
use super::{Aborted, Storage};
use crate::host::{Host, Urgency};
use crate::stored::DiskError;

const URGENCY: Urgency = Urgency::Foreground;

pub(super) fn is_indexed(synced: &SyncedSegment, files: &BTreeMap<Offset, Lengths>) -> bool {
    let lengths = files[&synced.summary.base_offset];
    lengths.offsets >= u64::from(synced.offset_entries) * OffsetEntry::BYTES as u64
        && lengths.times >= u64::from(synced.time_entries) * TimeEntry::BYTES as u64
        && lengths.aborted >= (Page::count_entries(&synced.aborted) * Aborted::BYTES) as u64
}

/// Rebuilds the indexes that are shorter than the checkpoint says, and saves what they now hold.
pub(super) async fn rebuild_indexes<H: Host>(
    storage: &Storage<H>,
    directory: &Path,
    checkpoint: &mut Checkpoint,
    files: &mut BTreeMap<Offset, Lengths>,
    scan: Scan<'_>,
) -> Result<(), DiskError> {
    // No index is this long, so one that a crash leaves half rebuilt cannot pass for whole.
    for synced in checkpoint.segments.iter_mut().filter(|synced| !is_indexed(synced, files)) {
        synced.offset_entries = u32::MAX;
    }
    checkpoint.save(&storage.host, directory, URGENCY).await?;

    // An aborted transaction may have begun in any earlier segment.
    let lost_aborts =
        |synced: &SyncedSegment| !synced.aborted.is_empty() && !is_indexed(synced, files);
    let last_with_aborts = checkpoint.segments.iter().rposition(lost_aborts);
    let (count, mut transactions) = (checkpoint.segments.len(), OpenTransactions::default());
    for (place, synced) in checkpoint.segments.iter_mut().enumerate() {
        let mut pass = |header: &BatchHeader, marker| transactions.pass(header, marker);
        if is_indexed(synced, files) {
            if Some(place) < last_with_aborts {
                let segment = Segment::new(directory, synced.clone());
                let visit = |header: &BatchHeader, marker| _ = pass(header, marker);
                replay_segment(storage, &segment, segment.next_offset(), visit).await?;
            }
            continue;
        }
        let old = &synced.summary;
        let lengths = files.entry(old.base_offset).or_default();
        let segment = Segment::empty(directory, old.base_offset, old.created_ms);
        tracing::warn!("rebuilding the indexes of {:?}", segment.data.path());
        trim_indexes(storage, &segment, *lengths).await?;
        // Batches before the log's start may be of a fork, with epochs above those that follow.
        scan.extend(storage, &segment, old.size_bytes, None, pass).await?;
        if segment.size_bytes() < old.size_bytes || segment.next_offset() != old.next_offset {
            let problem = format!("the batch at byte {} is bad", segment.size_bytes());
            return Err(DiskError::damaged(segment.data.path(), problem));
        }
        if place + 1 < count {
            segment.index_timestamp();
        }
        segment.sync_indexes(storage, URGENCY).await?;
        lengths.aborted = segment.aborted.entries.len_bytes();
        (lengths.offsets, lengths.times) = (segment.offsets.len_bytes(), segment.times.len_bytes());
        let times_ms = (old.created_ms, old.modified_ms);
        *synced = segment.describe();
        (synced.summary.created_ms, synced.summary.modified_ms) = times_ms;
    }
    checkpoint.save(&storage.host, directory, URGENCY).await
}
