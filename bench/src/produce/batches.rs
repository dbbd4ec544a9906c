//! The batches that producers send: built and compressed ahead, and recognised when read back.

use std::time::{Duration, Instant};

use bytes::Bytes;
use client::wall_clock_ms;
use foldhash::HashMap;
use protocol::records::{Batch, BatchBuilder, BatchHeader, Checksum, crc32c};
use protocol::{ProducerEpoch, ProducerId};

use crate::workload::{Parameters, Values};

/// How old a record's timestamp may get. Brokers roll segments and expire them by it.
const AGE_MAX: Duration = Duration::from_secs(1);
/// Enough to tell a batch from its neighbours, and few enough to stay in the CPU's cache.
const STOCK_BYTES: usize = 512 * 1024;
const VOCABULARY_WORDS: usize = 256;

/// A checksum of a batch's keys and values, however they are encoded.
pub(super) type Fingerprint = u32;

/// An idempotent producer, and the number of a batch's first record.
pub(super) type Numbering = (ProducerId, ProducerEpoch, i32);

pub(super) struct Batches {
    stock: Vec<Prepared>,
    /// By the checksum of the encoded records; `None` where two share one.
    fingerprints: HashMap<u32, Option<Fingerprint>>,
    random: fastrand::Rng,
}

struct Prepared {
    header: BatchHeader,
    bytes: Bytes,
    fingerprint: Fingerprint,
    expires: Instant,
}

impl Batches {
    pub(super) fn new(parameters: &Parameters) -> Self {
        let Parameters { keys, batch_records, .. } = *parameters;
        let count = (STOCK_BYTES / parameters.batch_bytes()).max(keys.div_ceil(batch_records));
        let mut next_value = values(parameters);
        let (mut stock, mut fingerprints) = (Vec::new(), HashMap::default());
        for number in 0..count.max(2) {
            let mut builder = BatchBuilder::new(parameters.compression());
            for record in number * batch_records..(number + 1) * batch_records {
                let key = record.checked_rem(keys).map(|key| format!("key-{key}"));
                builder.push(0, key.as_ref().map(String::as_bytes), Some(&next_value()));
            }
            let batch = builder.finish();
            let fingerprint = decode_fingerprint(&batch).expect("it was just built");
            let known = fingerprints.entry(crc32c(&batch.records)).or_insert(Some(fingerprint));
            known.take_if(|known| *known != fingerprint);
            let (header, bytes) = (batch.header, batch.to_bytes());
            stock.push(Prepared { header, bytes, fingerprint, expires: Instant::now() });
        }
        Self { stock, fingerprints, random: fastrand::Rng::new() }
    }

    /// Any one of them, with a recent timestamp.
    pub(super) fn take(
        &mut self,
        numbering: Option<Numbering>,
        now: Instant,
    ) -> (Bytes, Fingerprint) {
        let index = self.random.usize(..self.stock.len());
        let Prepared { header, bytes, fingerprint, expires } = &mut self.stock[index];
        if numbering.is_some() || now >= *expires {
            if let Some(numbering) = numbering {
                (header.producer_id, header.producer_epoch, header.base_sequence) = numbering;
            }
            header.base_timestamp_ms = wall_clock_ms();
            header.max_timestamp_ms = header.base_timestamp_ms;
            let records = bytes.slice(BatchHeader::BYTES..);
            let mut checksum = Checksum::new(header);
            checksum.update(&records);
            header.crc = checksum.finish();
            *bytes = Batch { header: *header, records }.to_bytes();
            *expires = now + AGE_MAX;
        }
        (bytes.clone(), *fingerprint)
    }

    /// Only a batch that the broker has encoded anew needs decoding. `None` if that fails.
    pub(super) fn recognise(&self, batch: &Batch) -> Option<Fingerprint> {
        let known = self.fingerprints.get(&crc32c(&batch.records)).copied().flatten();
        known.or_else(|| decode_fingerprint(batch))
    }
}

fn decode_fingerprint(batch: &Batch) -> Option<Fingerprint> {
    let records = batch.to_records().ok()?;
    let parts = records.iter().flat_map(|record| [&record.key, &record.value]);
    let sums = parts.flat_map(|part| part.as_deref().map_or(u32::MAX, crc32c).to_be_bytes());
    Some(crc32c(&sums.collect::<Vec<_>>()))
}

fn values(parameters: &Parameters) -> impl FnMut() -> Vec<u8> {
    let word = |_| (0..fastrand::usize(3..10)).map(|_| fastrand::lowercase()).collect();
    let vocabulary: Vec<String> = (0..VOCABULARY_WORDS).map(word).collect();
    move || {
        let mut value = vec![0; parameters.record_bytes];
        match parameters.values {
            Values::Random => fastrand::fill(&mut value),
            Values::Text => {
                let words =
                    std::iter::repeat_with(|| &vocabulary[fastrand::usize(..VOCABULARY_WORDS)]);
                let text = words.flat_map(|word| word.bytes().chain(*b" "));
                value.iter_mut().zip(text).for_each(|(byte, letter)| *byte = letter);
            }
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use protocol::records::Compression;

    use super::*;
    use crate::workload::Workload;

    fn batches(lines: &str) -> Batches {
        Batches::new(&Workload::from_lines(lines).unwrap().parameters)
    }

    #[test]
    fn a_batch_has_the_workloads_shape_and_a_valid_checksum() {
        let mut batches = batches("batch-records = 50\nvalues = text\ncompression = zstd");
        let numbering = (ProducerId(7), ProducerEpoch(1), 100);
        let batch = Batch::parse(batches.take(Some(numbering), Instant::now()).0).unwrap();
        let BatchHeader { producer_id, producer_epoch, base_sequence, .. } = batch.header;
        assert_eq!((producer_id, producer_epoch, base_sequence), numbering);
        assert!(batch.crc_is_valid() && batch.records.len() < 50 * 1024 / 2);
        let records = batch.to_records().unwrap();
        assert_eq!((records.len(), records[0].value.as_ref().unwrap().len()), (50, 1024));
        assert!(records[49].timestamp_ms > 1_000_000_000_000);
    }

    #[test]
    fn there_are_as_many_keys_as_were_asked_for() {
        let stock = batches("batch-records = 7\nkeys = 1000").stock;
        let records = stock.into_iter().flat_map(|p| Batch::parse(p.bytes).unwrap().to_records());
        assert_eq!(records.flatten().map(|r| r.key).collect::<BTreeSet<_>>().len(), 1000);
    }

    #[test]
    fn a_batch_is_recognised_in_another_codec_but_not_with_other_records() {
        let mut batches = batches("batch-records = 3");
        let (bytes, fingerprint) = batches.take(None, Instant::now());
        let batch = Batch::parse(bytes).unwrap();
        let rebuilt = |order: [usize; 3]| {
            let (records, mut builder) = (batch.to_records(), BatchBuilder::new(Compression::Lz4));
            let records = records.unwrap();
            order.iter().for_each(|&i| builder.push(5, None, records[i].value.as_deref()));
            batches.recognise(&builder.finish())
        };
        assert_eq!(batches.recognise(&batch), Some(fingerprint));
        assert_eq!(rebuilt([0, 1, 2]), Some(fingerprint));
        assert_ne!(rebuilt([1, 0, 2]), Some(fingerprint));
    }
}
