//! Reading one replica through, to check it and to work out the segments that it will have.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::PathBuf;

use indicatif::ProgressBar;
use protocol::records::{Batch, BatchBuilder, BatchHeader, NO_TIMESTAMP};
use protocol::{LeaderEpoch, Offset};

use super::batches::Batches;
use super::internal::Inspector;
use super::producers::Forgotten;
use super::source::Replica;
use super::{Error, Finding, text};
use crate::coordinator::Kind;
use crate::stored::DiskError;

/// A replica as it will be.
pub(super) struct Outline {
    /// Never empty. Each is named for the offset at which the one before ends.
    pub(super) segments: Vec<(Offset, Contents)>,
    pub(super) start_offset: Offset,
    pub(super) end_offset: Offset,
    /// Where each leader epoch starts.
    pub(super) epochs: Vec<(LeaderEpoch, Offset)>,
    pub(super) forgotten: Forgotten,
    pub(super) findings: Vec<Finding>,
}

pub(super) enum Contents {
    /// Bytes of one of Kafka's segments: nearly always all of them.
    Part(PathBuf, Range<u64>),
    /// A batch without records, which carries the log over a gap at its end.
    Filler(Batch),
    Nothing,
}

pub(super) fn read(replica: &Replica, bar: &ProgressBar) -> Result<Outline, Error> {
    let first_offset = replica.segments.first().map_or(Offset::ZERO, |first| first.offset);
    let mut recorded = VecDeque::from(text::epochs(&replica.path)?);
    let mut outline = Outline {
        segments: Vec::new(),
        start_offset: replica.start_offset.max(first_offset),
        end_offset: first_offset,
        epochs: Vec::new(),
        forgotten: Forgotten::read(replica.producer_snapshot.as_deref())?,
        findings: Vec::new(),
    };
    let mut inspector = Kind::of_topic(&replica.topic).map(Inspector::new);
    let mut has_gap = false;
    for segment in &replica.segments {
        let mut batches = Batches::open(&segment.path)?;
        while let Some(batch) = batches.read()? {
            let header = &batch.header;
            // No checksum covers these.
            if header.base_offset < outline.end_offset.max(segment.offset)
                || header.next_offset() <= header.base_offset
                || header.leader_epoch < outline.last_epoch()
            {
                let problem = format!(
                    "offset {} of leader epoch {} is out of order",
                    header.base_offset, header.leader_epoch
                );
                return Err(DiskError::damaged(&segment.path, problem).into());
            }
            if header.base_offset > outline.end_offset.max(outline.start_offset) {
                has_gap = true;
            }
            let bytes = batches.position - header.size_bytes() as u64..batches.position;
            match outline.segments.last_mut() {
                // An index holds offsets as 32 bits above the segment's.
                Some((base_offset, Contents::Part(_, part)))
                    if bytes.start > 0
                        && header.last_offset() - *base_offset <= i32::MAX.into() =>
                {
                    part.end = bytes.end;
                }
                _ => outline.begin(Contents::Part(segment.path.clone(), bytes)),
            }
            outline.extend(header, &mut recorded);
            outline.forgotten.see(header);
            if let Some(inspector) = &mut inspector {
                inspector.see(&batch, &segment.path)?;
            }
        }
        bar.inc(segment.size_bytes);
    }

    let active_offset = replica.segments.last().map_or(first_offset, |last| last.offset);
    if outline.end_offset < active_offset {
        let before = recorded.iter().filter(|&&(_, start)| start < active_offset);
        let epoch = before.map(|&(epoch, _)| epoch).fold(outline.last_epoch(), LeaderEpoch::max);
        let filler = filler(active_offset + -1, epoch);
        outline.begin(Contents::Filler(filler.clone()));
        outline.extend(&filler.header, &mut recorded);
        has_gap = true;
    }
    if outline.segments.is_empty() {
        outline.begin(Contents::Nothing);
    }
    let known_offset = replica.recovery_point.max(outline.start_offset);
    if outline.end_offset < known_offset {
        let problem = format!(
            "it ends at offset {}, and Kafka had it up to {known_offset}",
            outline.end_offset
        );
        return Err(DiskError::damaged(&replica.path, problem).into());
    }
    if has_gap && !replica.may_have_gaps {
        outline.findings.push(Finding::Loss(format!(
            "{:?} lacks some offsets, and Kafka has no record of compacting it: a segment may be gone",
            replica.path
        )));
    }
    outline.findings.extend(inspector.into_iter().flat_map(Inspector::findings));
    Ok(outline)
}

impl Outline {
    fn begin(&mut self, contents: Contents) {
        self.segments.push((self.end_offset, contents));
    }

    /// Kafka's cleaner removes an epoch's first batches too. Its own list still knows where in the
    /// gap that epoch began, and a later start would hide a fork from a follower.
    fn extend(&mut self, header: &BatchHeader, recorded: &mut VecDeque<(LeaderEpoch, Offset)>) {
        while let Some(&(epoch, start)) = recorded.front().filter(|it| it.1 <= header.base_offset) {
            recorded.pop_front();
            if start >= self.end_offset && epoch <= header.leader_epoch {
                self.note_epoch(epoch, start);
            }
        }
        self.note_epoch(header.leader_epoch, header.base_offset);
        self.end_offset = header.next_offset();
    }

    fn note_epoch(&mut self, epoch: LeaderEpoch, start: Offset) {
        if epoch > self.last_epoch() {
            self.epochs.pop_if(|&mut (_, before)| before == start);
            self.epochs.push((epoch, start));
        }
    }

    fn last_epoch(&self) -> LeaderEpoch {
        self.epochs.last().map_or(LeaderEpoch::NONE, |&(epoch, _)| epoch)
    }
}

fn filler(offset: Offset, epoch: LeaderEpoch) -> Batch {
    let mut builder = BatchBuilder::default();
    builder.push(NO_TIMESTAMP, None, None);
    let mut batch = builder.finish().emptied();
    (batch.header.base_offset, batch.header.leader_epoch) = (offset, epoch);
    batch
}
