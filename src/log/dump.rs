//! Listing a log's files as they are, without a broker. It only reads, and blocks while it does.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use protocol::records::{Batch, BatchHeader};
use protocol::{LeaderEpoch, Offset};

use super::checkpoint::{self, Checkpoint};
use super::index::{Entry, OffsetEntry, TimeEntry};
use super::segment::{SyncedSegment, parse_name};
use super::{Aborted, journal};
use crate::listing::{self, Listing, list};
use crate::stored;

const WINDOW_BYTES: usize = 1 << 20;

type Dump = fn(&Path, &mut Listing) -> io::Result<()>;

/// The way to list a file of this name, if it is a log's or a journal's.
pub(crate) fn dump_for(name: &str) -> Option<Dump> {
    Some(match parse_name(name) {
        Some((_, "log")) => segment,
        Some((_, "index")) => offset_index,
        Some((_, "timeindex")) => time_index,
        Some((_, "txnindex")) => aborted_index,
        _ if name == checkpoint::FILE_NAME => checkpoint,
        _ if name.starts_with(journal::FILE_PREFIX) => journal::dump,
        _ => return None,
    })
}

fn base_offset(path: &Path) -> Offset {
    let name = path.file_name().and_then(|name| parse_name(name.to_str()?));
    name.map_or(Offset::ZERO, |(base_offset, _)| base_offset)
}

fn segment(path: &Path, listing: &mut Listing) -> io::Result<()> {
    let file = File::open(path)?;
    let segment = SegmentFile { len_bytes: file.metadata()?.len(), file };
    let (mut position, mut next_offset) = (0, base_offset(path));
    let mut epoch = LeaderEpoch::NONE;
    while position < segment.len_bytes {
        let found = segment.batch_at(position)?;
        let Some(batch) = found.as_ref().filter(|batch| batch.crc_is_valid()) else {
            let problem = match &found {
                Some(Batch { header, .. }) => &format!(
                    "the batch that claims offset {} has a wrong checksum",
                    header.base_offset
                ),
                None => "no whole batch begins here",
            };
            let resumed = segment.next_sound_batch(position, found)?;
            listing.gap(position, problem, resumed)?;
            position = resumed.unwrap_or(segment.len_bytes);
            continue;
        };
        // The checksum covers neither.
        if batch.header.base_offset < next_offset || batch.header.leader_epoch < epoch {
            listing.damage(
                position,
                format!("this batch does not follow offset {next_offset} in epoch {epoch}"),
            )?;
        }
        list_batch(listing, position, batch)?;
        (next_offset, epoch) = (batch.header.next_offset(), batch.header.leader_epoch);
        position += batch.header.size_bytes() as u64;
    }
    Ok(())
}

pub(super) fn list_batch(listing: &mut Listing, position: u64, batch: &Batch) -> io::Result<()> {
    let header = &batch.header;
    list!(listing, "batch", {
        position: position,
        size_bytes: header.size_bytes(),
        base_offset: header.base_offset.0,
        last_offset: header.last_offset().0,
        records: header.record_count,
        leader_epoch: header.leader_epoch.0,
        max_timestamp_ms: header.max_timestamp_ms,
        compression: header.compression().map(|codec| format!("{codec:?}").to_lowercase()),
        producer_id: header.producer_id.0,
        producer_epoch: header.producer_epoch.0,
        base_sequence: header.base_sequence,
        transactional: header.is_transactional(),
    })?;
    if let Some(marker) = batch.marker() {
        let outcome = format!("{:?}", marker.outcome).to_lowercase();
        return list!(listing, "marker", { outcome: outcome, coordinator_epoch: marker.coordinator_epoch });
    }
    let records = match listing.shows_records.then(|| batch.to_records()) {
        None => return Ok(()),
        Some(Err(rejection)) => return listing.damage(position, rejection),
        Some(Ok(records)) => records,
    };
    let nullable = |bytes: &Option<Bytes>| bytes.as_deref().map(listing::bytes);
    for record in records {
        let headers =
            record.headers.iter().map(|(name, value)| (listing::bytes(name), nullable(value)));
        let headers = Vec::from_iter(headers);
        list!(listing, "record", {
            offset: record.offset.0,
            timestamp_ms: record.timestamp_ms,
            key: nullable(&record.key),
            value: nullable(&record.value),
            headers: headers,
        })?;
    }
    Ok(())
}

struct SegmentFile {
    file: File,
    len_bytes: u64,
}

impl SegmentFile {
    /// Fewer bytes where the file ends.
    fn read(&self, position: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len_bytes.saturating_sub(position).min(len as u64) as usize];
        self.file.read_exact_at(&mut bytes, position).map(|()| bytes)
    }

    fn batch_at(&self, position: u64) -> io::Result<Option<Batch>> {
        let header = BatchHeader::parse(&self.read(position, BatchHeader::BYTES)?);
        match header.filter(|header| position + header.size_bytes() as u64 <= self.len_bytes) {
            Some(header) => Ok(Batch::parse(self.read(position, header.size_bytes())?.into())),
            None => Ok(None),
        }
    }

    /// The bad batch's own length is tried first, since a value inside it may look like a batch.
    fn next_sound_batch(&self, position: u64, bad: Option<Batch>) -> io::Result<Option<u64>> {
        let is_sound = |at| io::Result::Ok(self.batch_at(at)?.is_some_and(|it| it.crc_is_valid()));
        if let Some(next) = bad.map(|bad| position + bad.header.size_bytes() as u64)
            && is_sound(next)?
        {
            return Ok(Some(next));
        }
        // Checking a checksum may take a long read, which few accidents get as far as.
        let is_likely = |header: BatchHeader| {
            (0..0x80).contains(&header.attributes)
                && (0..=header.last_offset_delta.saturating_add(1)).contains(&header.record_count)
        };
        for start in (position + 1..self.len_bytes).step_by(WINDOW_BYTES) {
            let window = self.read(start, WINDOW_BYTES + BatchHeader::BYTES - 1)?;
            for (at, bytes) in (start..).zip(window.windows(BatchHeader::BYTES)) {
                if BatchHeader::parse(bytes).is_some_and(is_likely) && is_sound(at)? {
                    return Ok(Some(at));
                }
            }
        }
        Ok(None)
    }
}

fn offset_index(path: &Path, listing: &mut Listing) -> io::Result<()> {
    let base = base_offset(path).0;
    index(
        path,
        listing,
        |it: OffsetEntry| it.offset_delta.into(),
        |listing, it| list!(listing, "index", { offset: base.saturating_add(it.offset_delta.into()), position: it.position }),
    )
}

fn time_index(path: &Path, listing: &mut Listing) -> io::Result<()> {
    let base = base_offset(path).0;
    index(
        path,
        listing,
        |it: TimeEntry| it.timestamp_ms,
        |listing, it| {
            let offset = base.saturating_add(it.offset_delta.into());
            list!(listing, "time_index", { timestamp_ms: it.timestamp_ms, offset: offset })
        },
    )
}

fn aborted_index(path: &Path, listing: &mut Listing) -> io::Result<()> {
    index(
        path,
        listing,
        |it: Aborted| it.last_offset.0,
        |listing, it| {
            list!(listing, "aborted", {
                producer_id: it.producer_id.0,
                first_offset: it.first_offset.0,
                last_offset: it.last_offset.0,
                last_stable_offset: it.last_stable_offset.0,
            })
        },
    )
}

/// An index has no checksum, so damage shows only where `key` does not rise.
fn index<E: Entry>(
    path: &Path,
    listing: &mut Listing,
    key: impl Fn(E) -> i64,
    list: impl Fn(&mut Listing, E) -> io::Result<()>,
) -> io::Result<()> {
    let mut last_key = None;
    for (position, bytes) in (0..).step_by(E::BYTES).zip(fs::read(path)?.chunks(E::BYTES)) {
        if bytes.len() < E::BYTES {
            return listing.damage(position, "the last entry is cut short");
        }
        let entry = E::get(bytes);
        if last_key.replace(key(entry)) >= Some(key(entry)) {
            listing.damage(position, "this entry is out of order")?;
        }
        list(listing, entry)?;
    }
    Ok(())
}

fn checkpoint(path: &Path, listing: &mut Listing) -> io::Result<()> {
    let checkpoint: Checkpoint = match stored::unseal(fs::read(path)?.into(), path) {
        Ok(checkpoint) => checkpoint,
        Err(error) => return listing.damage(0, error),
    };
    list!(listing, "checkpoint", {
        topic_id: checkpoint.topic_id.0.to_string(),
        start_offset: checkpoint.start_offset.0,
        cleaned_offset: checkpoint.cleaned_offset.0,
        is_cut: checkpoint.is_cut,
        journal_generation: format!("{:016x}", checkpoint.journal_generation),
    })?;
    for SyncedSegment { summary, .. } in &checkpoint.segments {
        list!(listing, "synced_segment", {
            base_offset: summary.base_offset.0,
            next_offset: summary.next_offset.0,
            size_bytes: summary.size_bytes,
            max_timestamp_ms: summary.max_timestamp_ms,
        })?;
    }
    let mut epochs = checkpoint.epochs.starts();
    epochs.try_for_each(|(epoch, offset)| {
        list!(listing, "epoch", { leader_epoch: epoch.0, start_offset: offset.0 })
    })
}
