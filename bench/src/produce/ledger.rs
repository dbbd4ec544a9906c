//! What each partition must hold, kept in constant space however long the run.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use protocol::Offset;
use protocol::records::Batch;

use super::batches::{Batches, Fingerprint};
use crate::error::Failure;
use crate::workload::{Acks, Parameters};

/// Stands for a partition's batches and their offsets, in whatever order they were added.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Digest {
    pub(super) end: Offset,
    sum: u64,
}

impl Digest {
    /// Without acknowledgements, no offset is known.
    pub(super) fn add(&mut self, offset: Option<Offset>, fingerprint: Fingerprint, records: usize) {
        self.end = self.end + records as i64;
        self.sum = self.sum.wrapping_add(FixedState::default().hash_one((offset, fingerprint)));
    }

    /// Adds a batch that was read, which must follow on from the last.
    pub(super) fn add_read(
        &mut self,
        partition: usize,
        batch: &Batch,
        batches: &Batches,
        parameters: &Parameters,
    ) -> Result<(), Failure> {
        let (header, offset) = (&batch.header, batch.header.base_offset);
        if offset != self.end {
            return Err(Failure::WrongOffset { partition, expected: self.end, found: offset });
        }
        let is_whole = header.next_offset() == offset + header.record_count.into();
        let fingerprint = (batches.recognise(batch).filter(|_| is_whole))
            .ok_or(Failure::DamagedBatch { partition, offset })?;
        let offset = (parameters.acks != Acks::None).then_some(offset);
        self.add(offset, fingerprint, header.record_count as usize);
        Ok(())
    }

    /// Fails unless exactly what was written has been read.
    pub(super) fn check_read(&self, partition: usize, read: &Self) -> Result<(), Failure> {
        self.check_end(partition, "a reader got", read.end)?;
        if read.sum != self.sum {
            return Err(Failure::Wrong(format!(
                "partition {partition} gave a reader other records than it was given, or in \
                 another order"
            )));
        }
        Ok(())
    }

    pub(super) fn check_end(
        &self,
        partition: usize,
        what: &'static str,
        end: Offset,
    ) -> Result<(), Failure> {
        if end != self.end {
            return Err(Failure::WrongCount { partition, written: self.end.0, what, found: end.0 });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::workload::Workload;

    /// Batches 0, 1 and 2 are acknowledged at offsets 0, 2 and 4; these are read, at these offsets.
    fn check(read: &[(usize, i64)]) -> Result<(), String> {
        let parameters = Workload::from_lines("batch-records = 2").unwrap().parameters;
        let mut batches = Batches::new(&parameters);
        let mut sent = Vec::new();
        while sent.len() < 3 {
            let next = batches.take(None, Instant::now());
            if sent.iter().all(|(_, fingerprint)| *fingerprint != next.1) {
                sent.push(next);
            }
        }
        let (mut written, mut seen) = (Digest::default(), Digest::default());
        for index in [2, 0, 1] {
            written.add(Some(Offset(index as i64 * 2)), sent[index].1, 2);
        }
        let outcome = read.iter().try_for_each(|&(index, offset)| {
            let mut batch = Batch::parse(sent[index].0.clone()).unwrap();
            batch.header.base_offset = Offset(offset);
            seen.add_read(9, &batch, &batches, &parameters)
        });
        outcome.and_then(|()| written.check_read(9, &seen)).map_err(|failure| failure.to_string())
    }

    #[test]
    fn a_loss_a_repeat_a_gap_or_a_swap_is_found() {
        assert_eq!(check(&[(0, 0), (1, 2), (2, 4)]), Ok(()));
        for (read, words) in [
            (&[(0, 0), (1, 2)][..], "partition 9 was given 6 records, but a reader got 4"),
            (&[(0, 0), (1, 2), (2, 4), (2, 6)], "a reader got 8"),
            (&[(0, 0), (2, 4)], "gave offset 4 to a reader that expected 2"),
            (&[(0, 0), (2, 2), (1, 4)], "in another order"),
            (&[(0, 0), (0, 2), (2, 4)], "other records"),
        ] {
            assert!(check(read).unwrap_err().contains(words), "{read:?}");
        }
    }
}
