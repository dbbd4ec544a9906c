//! What a topic's settings demand of a batch, and of each record in it.

use super::walk::{Outline, Walk};
use super::{BatchHeader, Compression, NO_TIMESTAMP, Rejection, TimestampType};
use crate::ErrorCode;

/// The settings of a topic that bear on a produced batch. The default is Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// `max.message.bytes`: bounds the batch as sent, and again after recompression.
    pub max_message_bytes: usize,
    /// `max.decompressed.message.bytes`: bounds each *record* of a batch that came compressed.
    pub max_decompressed_bytes: usize,
    /// Whether `cleanup.policy` includes `compact`, so that records need keys.
    pub compacted: bool,
    pub timestamp_type: TimestampType,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// `compression.type`; `None` keeps the producer's.
    pub compression: Option<Compression>,
    /// 1 to 9, or -1 for the codec's default.
    pub gzip_level: i32,
    pub zstd_level: i32,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            max_message_bytes: 1_048_588,
            max_decompressed_bytes: 2_147_483_639,
            compacted: false,
            timestamp_type: TimestampType::CreateTime,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: 3_600_000,
            compression: None,
            gzip_level: -1,
            zstd_level: 3,
        }
    }
}

/// Keeps the answer to a batch of a million bad records small.
const MAX_RECORD_ERRORS: usize = 100;

/// Holds the records of one batch against the rules.
pub(super) struct Inspection {
    rules: Rules,
    now_ms: i64,
    base_timestamp_ms: i64,
    stamped_by_producer: bool,
    walk: Walk,
    index: i32,
    max_timestamp_ms: i64,
    faults: Option<Rejection>,
}

#[derive(Clone, Copy)]
enum Fault {
    NoKey,
    TimestampOutOfRange(i64),
    StampedByProducer,
    OffsetDelta(i32),
}

impl Inspection {
    #[inline]
    pub(super) fn new(header: &BatchHeader, rules: &Rules, now_ms: i64) -> Self {
        let max_record_bytes = match header.compression() {
            Some(Compression::None) => usize::MAX,
            _ => rules.max_decompressed_bytes,
        };
        Self {
            rules: *rules,
            now_ms,
            base_timestamp_ms: header.base_timestamp_ms,
            stamped_by_producer: header.timestamp_type() == TimestampType::LogAppendTime,
            walk: Walk::new(header.record_count, max_record_bytes),
            index: 0,
            max_timestamp_ms: NO_TIMESTAMP,
            faults: None,
        }
    }

    /// Inspects the next of the decompressed bytes.
    #[inline]
    pub(super) fn feed(&mut self, mut piece: &[u8]) -> Result<(), Rejection> {
        while let Some(record) = self.walk.next(&mut piece)? {
            let timestamp_ms = self.base_timestamp_ms.wrapping_add(record.timestamp_delta_ms);
            if let Some(fault) = self.find_fault(record, timestamp_ms) {
                self.note(fault);
            }
            self.max_timestamp_ms = self.max_timestamp_ms.max(timestamp_ms);
            self.index += 1;
        }
        Ok(())
    }

    /// Gives the verdict, and puts the timestamp that the log should hold into `header`.
    #[inline]
    pub(super) fn finish(&mut self, header: &mut BatchHeader) -> Result<(), Rejection> {
        self.walk.finish()?;
        if let Some(rejection) = self.faults.take() {
            return Err(rejection);
        }
        header.set_timestamp_type(self.rules.timestamp_type);
        header.max_timestamp_ms = match self.rules.timestamp_type {
            TimestampType::CreateTime => self.max_timestamp_ms,
            TimestampType::LogAppendTime => self.now_ms,
        };
        Ok(())
    }

    #[inline(always)]
    fn find_fault(&self, record: Outline, timestamp_ms: i64) -> Option<Fault> {
        if self.rules.compacted && !record.has_key {
            return Some(Fault::NoKey);
        }
        match self.rules.timestamp_type {
            TimestampType::CreateTime if !self.is_in_range(timestamp_ms) => {
                Some(Fault::TimestampOutOfRange(timestamp_ms))
            }
            TimestampType::LogAppendTime if self.stamped_by_producer => {
                Some(Fault::StampedByProducer)
            }
            // Kafka stores such a record, and consumers then see offsets repeat or go back.
            _ if record.offset_delta != self.index => Some(Fault::OffsetDelta(record.offset_delta)),
            _ => None,
        }
    }

    #[inline(always)]
    fn is_in_range(&self, timestamp_ms: i64) -> bool {
        let earliest = self.now_ms.saturating_sub(self.rules.timestamp_before_max_ms);
        let latest = self.now_ms.saturating_add(self.rules.timestamp_after_max_ms);
        (earliest..=latest).contains(&timestamp_ms) || timestamp_ms == NO_TIMESTAMP
    }

    #[cold]
    fn note(&mut self, fault: Fault) {
        let rejection = self.faults.get_or_insert_with(|| {
            Rejection::invalid(format!("Record {} was refused. {}", self.index, fault.describe()))
        });
        // One bad timestamp decides the code, whatever else is wrong.
        if matches!(fault, Fault::TimestampOutOfRange(_) | Fault::StampedByProducer) {
            rejection.code = ErrorCode::INVALID_TIMESTAMP;
        }
        if rejection.record_errors.len() < MAX_RECORD_ERRORS {
            rejection.record_errors.push((self.index, fault.describe()));
        }
    }
}

impl Fault {
    fn describe(self) -> String {
        match self {
            Self::NoKey => "The topic is compacted, so a record needs a key.".into(),
            Self::TimestampOutOfRange(timestamp_ms) => format!(
                "Timestamp {timestamp_ms} is further from the broker's clock than \
                 message.timestamp.before.max.ms or message.timestamp.after.max.ms allows."
            ),
            Self::StampedByProducer => "Only a broker may mark a batch as LogAppendTime.".into(),
            Self::OffsetDelta(delta) => {
                format!("Offset delta {delta} is not the record's place in its batch.")
            }
        }
    }
}
