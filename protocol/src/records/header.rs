//! The 61 bytes that open every batch.

use bytes::{Buf, BufMut};

use super::{Compression, NO_TIMESTAMP};
use crate::ids::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};

/// A batch's header, field by field in the order of the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// The bytes of the batch that follow this field.
    pub length: i32,
    pub leader_epoch: LeaderEpoch,
    pub magic: i8,
    /// Covers all that follows it, so the fields above can change freely.
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp_ms: i64,
    pub max_timestamp_ms: i64,
    pub producer_id: ProducerId,
    pub producer_epoch: ProducerEpoch,
    pub base_sequence: i32,
    pub record_count: i32,
}

/// Whose clock a timestamp comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    /// The producer's, record by record.
    CreateTime,
    /// The broker's: the batch's `max_timestamp_ms` stands for all its records.
    LogAppendTime,
}

pub(super) const MAGIC: i8 = 2;
/// The base offset and the length, which `length` does not count.
pub(super) const PREFIX_BYTES: usize = 12;
pub(super) const MAGIC_POSITION: usize = 16;
pub(super) const CHECKSUMMED_FROM: usize = 21;

const COMPRESSION: i16 = 0b111;
const LOG_APPEND_TIME: i16 = 1 << 3;
pub(super) const TRANSACTIONAL: i16 = 1 << 4;
pub(super) const CONTROL: i16 = 1 << 5;
pub(super) const DELETE_HORIZON: i16 = 1 << 6;
/// The flags that say what a batch is, however its records are encoded.
const KIND: i16 = LOG_APPEND_TIME | TRANSACTIONAL | CONTROL;

impl BatchHeader {
    pub const BYTES: usize = 61;

    /// Reads the header at the start of `bytes`; the records need not follow.
    /// `None` if it is cut short, is not of format 2, or claims a batch smaller than itself.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut bytes = bytes.get(..Self::BYTES)?;
        let header = Self {
            base_offset: Offset(bytes.get_i64()),
            length: bytes.get_i32(),
            leader_epoch: LeaderEpoch(bytes.get_i32()),
            magic: bytes.get_i8(),
            crc: bytes.get_u32(),
            attributes: bytes.get_i16(),
            last_offset_delta: bytes.get_i32(),
            base_timestamp_ms: bytes.get_i64(),
            max_timestamp_ms: bytes.get_i64(),
            producer_id: ProducerId(bytes.get_i64()),
            producer_epoch: ProducerEpoch(bytes.get_i16()),
            base_sequence: bytes.get_i32(),
            record_count: bytes.get_i32(),
        };
        (header.magic == MAGIC && header.length >= Self::length_for(0)).then_some(header)
    }

    #[inline]
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut out = &mut bytes[..];
        out.put_i64(self.base_offset.0);
        out.put_i32(self.length);
        out.put_i32(self.leader_epoch.0);
        out.put_i8(self.magic);
        out.put_u32(self.crc);
        out.put_i16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp_ms);
        out.put_i64(self.max_timestamp_ms);
        out.put_i64(self.producer_id.0);
        out.put_i16(self.producer_epoch.0);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        bytes
    }

    /// The size of the whole batch, this header included.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        PREFIX_BYTES + self.length.max(0) as usize
    }

    #[inline]
    pub fn last_offset(&self) -> Offset {
        self.offset_at(self.last_offset_delta)
    }

    #[inline]
    pub fn next_offset(&self) -> Offset {
        Offset(self.last_offset().0.wrapping_add(1))
    }

    /// The last record's sequence, which starts again at 0 after `i32::MAX`; -1 if there is none.
    #[inline]
    pub fn last_sequence(&self) -> i32 {
        match self.base_sequence {
            -1 => -1,
            base => base.wrapping_add(self.last_offset_delta) & i32::MAX,
        }
    }

    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    #[inline]
    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    /// When compaction may drop the batch's tombstones or its marker, once it has decided that.
    pub fn delete_horizon_ms(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp_ms)
    }

    /// `None` if the attributes name a codec that does not exist.
    #[inline]
    pub fn compression(&self) -> Option<Compression> {
        Compression::ALL.get((self.attributes & COMPRESSION) as usize).copied()
    }

    #[inline]
    pub fn timestamp_type(&self) -> TimestampType {
        match self.attributes & LOG_APPEND_TIME {
            0 => TimestampType::CreateTime,
            _ => TimestampType::LogAppendTime,
        }
    }

    #[inline]
    pub(super) fn offset_at(&self, delta: i32) -> Offset {
        Offset(self.base_offset.0.wrapping_add(delta.into()))
    }

    /// The timestamp that a consumer sees on a record with this delta.
    pub(super) fn timestamp_at(&self, delta_ms: i64) -> i64 {
        match self.timestamp_type() {
            TimestampType::CreateTime => self.base_timestamp_ms.wrapping_add(delta_ms),
            TimestampType::LogAppendTime => self.max_timestamp_ms,
        }
    }

    pub(super) fn set_timestamp_type(&mut self, timestamp_type: TimestampType) {
        match timestamp_type {
            TimestampType::CreateTime => self.attributes &= !LOG_APPEND_TIME,
            TimestampType::LogAppendTime => self.attributes |= LOG_APPEND_TIME,
        }
    }

    /// Describes freshly encoded records. As in Kafka, flags that the encoder did not set are lost.
    pub(super) fn set_encoding(&mut self, compression: Compression, records_bytes: usize) {
        self.attributes = self.attributes & KIND | compression as i16;
        self.length = Self::length_for(records_bytes);
    }

    /// The header of the same batch without its records. The CRC is then out of date.
    pub(super) fn emptied(&self) -> Self {
        Self {
            length: Self::length_for(0),
            attributes: self.attributes & KIND,
            base_timestamp_ms: NO_TIMESTAMP,
            record_count: 0,
            ..*self
        }
    }

    pub(super) fn checked_length_for(records_bytes: usize) -> Option<i32> {
        i32::try_from(Self::BYTES - PREFIX_BYTES + records_bytes).ok()
    }

    fn length_for(records_bytes: usize) -> i32 {
        Self::checked_length_for(records_bytes).expect("a batch is under 2 GiB")
    }
}
