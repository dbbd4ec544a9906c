//! Writes wire values in one pass, leaving gaps for records that are sent from elsewhere.

use bytes::BytesMut;

use super::{KAFKA_STRING_BYTES_MAX, Wire};
use crate::ErrorCode;

/// Appends to an [`Output`]. Writing cannot fail.
#[derive(Debug)]
pub struct Writer<'a> {
    output: &'a mut Output,
    version: i16,
    pub(crate) flexible: bool,
    string_bytes_max: usize,
    gap_bytes: usize,
}

/// Encoded bytes, less the contents of each [`Records::Gap`](crate::Records::Gap).
#[derive(Debug, Default)]
pub struct Output {
    pub bytes: BytesMut,
    /// Where in `bytes` the contents belong, in order: one position a gap, even an empty one.
    pub gaps: Vec<usize>,
    /// Each error that has been written, once.
    pub errors: Vec<ErrorCode>,
}

impl<'a> Writer<'a> {
    /// A writer for a format of our own: flexible, with strings of any length.
    #[inline]
    pub fn new(output: &'a mut Output, version: i16) -> Self {
        Self { output, version, flexible: true, string_bytes_max: usize::MAX, gap_bytes: 0 }
    }

    /// A writer for one of Kafka's formats. It cuts a string that Kafka would refuse as too long.
    #[inline]
    pub fn kafka(output: &'a mut Output, version: i16, flexible: bool) -> Self {
        Self { flexible, string_bytes_max: KAFKA_STRING_BYTES_MAX, ..Self::new(output, version) }
    }

    #[inline]
    pub fn version(&self) -> i16 {
        self.version
    }

    #[inline]
    pub fn write<T: Wire>(&mut self, value: &T) {
        value.write(self);
    }

    /// Ends a flexible struct with its tagged fields: `fields` must write `count` of them.
    #[inline]
    pub fn tagged_fields(&mut self, count: u32, fields: impl FnOnce(&mut Self)) {
        if self.flexible {
            self.varint(count);
            if count > 0 {
                fields(self);
            }
        }
    }

    /// Writes one tagged field.
    pub fn tagged_field(&mut self, tag: u32, value: impl FnOnce(&mut Self)) {
        self.varint(tag);
        let (start, first_gap) = (self.output.bytes.len(), self.output.gaps.len());
        let size = self.measure(value);

        // The size goes first but is known last. Tagged fields are rare and short: move the value.
        let end = self.output.bytes.len();
        self.varint(u32::try_from(size).unwrap_or(u32::MAX));
        let shift = self.output.bytes.len() - end;
        self.output.bytes[start..].rotate_right(shift);
        for gap in &mut self.output.gaps[first_gap..] {
            *gap += shift;
        }
    }

    /// Writes `contents` after their size as an int32.
    #[inline]
    pub(crate) fn frame(&mut self, contents: impl FnOnce(&mut Self)) {
        let start = self.output.bytes.len();
        self.write(&0i32);
        let size = i32::try_from(self.measure(contents)).unwrap_or(i32::MAX);
        self.output.bytes[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }

    /// Writes `contents` and returns their size, gaps included.
    #[inline]
    fn measure(&mut self, contents: impl FnOnce(&mut Self)) -> usize {
        let (start, gap_bytes) = (self.output.bytes.len(), self.gap_bytes);
        contents(self);
        (self.output.bytes.len() - start).saturating_add(self.gap_bytes - gap_bytes)
    }

    #[cold]
    pub(super) fn note_error(&mut self, error: ErrorCode) {
        if !self.output.errors.contains(&error) {
            self.output.errors.push(error);
        }
    }

    #[inline]
    pub(super) fn raw(&mut self, bytes: &[u8]) {
        self.output.bytes.extend_from_slice(bytes);
    }

    #[inline]
    pub(super) fn gap(&mut self, length: usize) {
        self.output.gaps.push(self.output.bytes.len());
        self.gap_bytes = self.gap_bytes.saturating_add(length);
    }

    #[inline]
    pub(crate) fn string(&mut self, text: Option<&str>) {
        let bytes_max = if self.flexible { self.string_bytes_max } else { KAFKA_STRING_BYTES_MAX };
        let text = text.map(|text| &text.as_bytes()[..text.floor_char_boundary(bytes_max)]);
        if self.flexible {
            self.length(text.map(<[u8]>::len));
        } else {
            self.write(&text.map_or(-1, |text| text.len() as i16));
        }
        self.raw(text.unwrap_or_default());
    }

    /// Writes the length of an array or a byte string, or null.
    #[inline]
    pub(super) fn length(&mut self, length: Option<usize>) {
        let length = length.map_or(-1, |length| i32::try_from(length).unwrap_or(i32::MAX));
        if self.flexible {
            self.varint(length.cast_unsigned().wrapping_add(1));
        } else {
            self.write(&length);
        }
    }

    #[inline]
    fn varint(&mut self, mut value: u32) {
        while value >= 0x80 {
            self.raw(&[value as u8 | 0x80]);
            value >>= 7;
        }
        self.raw(&[value as u8]);
    }
}
