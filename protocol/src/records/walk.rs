//! Checks the framing of records that arrive in pieces, without ever holding one.

use super::record::{Fields, take_body};
use super::rejection::Malformed;
use super::varint;

/// A walk over the decompressed records of one batch.
pub(super) struct Walk {
    records_left: i32,
    max_record_bytes: usize,
    /// The record that the last piece ended in.
    partial: Option<Partial>,
}

/// As much of a record as a broker cares about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Outline {
    pub(super) timestamp_delta_ms: i64,
    pub(super) offset_delta: i32,
    pub(super) has_key: bool,
    pub(super) has_value: bool,
}

impl Walk {
    pub(super) fn new(record_count: i32, max_record_bytes: usize) -> Self {
        Self { records_left: record_count, max_record_bytes, partial: None }
    }

    /// Advances `piece` to the end of the next record, or uses it up and returns `None`.
    #[inline(always)]
    pub(super) fn next(&mut self, piece: &mut &[u8]) -> Result<Option<Outline>, Malformed> {
        self.next_with_key(piece, |_| {})
    }

    /// The same, and shows `on_key` as much of the record's key as it passes.
    #[inline(always)]
    pub(super) fn next_with_key(
        &mut self,
        piece: &mut &[u8],
        mut on_key: impl FnMut(&[u8]),
    ) -> Result<Option<Outline>, Malformed> {
        if piece.is_empty() {
            return Ok(None);
        }
        if self.records_left <= 0 {
            return Err(Malformed::TooManyRecords);
        }
        if self.partial.is_none()
            && let Some(body) = take_body(piece)
        {
            if body.len() > self.max_record_bytes {
                return Err(Malformed::RecordTooLarge);
            }
            let fields = Fields::parse(body, |_, _| {}).ok_or(Malformed::Fields)?;
            self.records_left -= 1;
            on_key(fields.key.unwrap_or_default());
            return Ok(Some(Outline {
                timestamp_delta_ms: fields.timestamp_delta_ms,
                offset_delta: fields.offset_delta,
                has_key: fields.key.is_some(),
                has_value: fields.value.is_some(),
            }));
        }
        self.next_across_pieces(piece, &mut on_key)
    }

    /// To be called after the last piece.
    pub(super) fn finish(&self) -> Result<(), Malformed> {
        if self.records_left > 0 { Err(Malformed::TooFewRecords) } else { Ok(()) }
    }

    #[cold]
    fn next_across_pieces(
        &mut self,
        piece: &mut &[u8],
        on_key: &mut dyn FnMut(&[u8]),
    ) -> Result<Option<Outline>, Malformed> {
        let outline =
            self.partial.get_or_insert_default().read(piece, self.max_record_bytes, on_key)?;
        if outline.is_some() {
            self.partial = None;
            self.records_left -= 1;
        }
        Ok(outline)
    }
}

/// A record being read field by field, which can stop after any byte.
#[derive(Default)]
struct Partial {
    field: Field,
    /// The field's bytes so far.
    held: [u8; varint::LONG_BYTES],
    held_bytes: usize,
    /// The rest of a key, value or header, which comes before `field`.
    skip_bytes: usize,
    /// The part of the record's length that no field has claimed yet.
    unclaimed_bytes: usize,
    headers_left: usize,
    outline: Outline,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Field {
    #[default]
    Length,
    Attributes,
    TimestampDelta,
    OffsetDelta,
    KeyLength,
    ValueLength,
    HeaderCount,
    HeaderNameLength,
    HeaderValueLength,
    End,
}

impl Partial {
    fn read(
        &mut self,
        piece: &mut &[u8],
        max_bytes: usize,
        on_key: &mut dyn FnMut(&[u8]),
    ) -> Result<Option<Outline>, Malformed> {
        loop {
            let skipped = self.skip_bytes.min(piece.len());
            self.skip_bytes -= skipped;
            if self.field == Field::ValueLength {
                on_key(&piece[..skipped]);
            }
            *piece = &piece[skipped..];
            if self.field == Field::End && self.skip_bytes == 0 {
                return Ok(Some(self.outline));
            }
            let Some(&byte) = piece.split_off_first() else { return Ok(None) };
            *self.held.get_mut(self.held_bytes).ok_or(Malformed::Fields)? = byte;
            self.held_bytes += 1;
            if varint::is_last(byte) || self.field == Field::Attributes {
                self.field = self.complete_field().ok_or(Malformed::Fields)?;
                if self.unclaimed_bytes > max_bytes {
                    return Err(Malformed::RecordTooLarge);
                }
            }
        }
    }

    /// Takes in the field whose bytes are held, and returns the one after it.
    fn complete_field(&mut self) -> Option<Field> {
        let (held, held_bytes) = (self.held, std::mem::take(&mut self.held_bytes));
        let mut held = &held[..held_bytes];
        if self.field != Field::Length {
            self.claim(held_bytes)?;
        }
        let mut int = || varint::take_int(&mut held);
        match self.field {
            Field::Length => {
                self.unclaimed_bytes = usize::try_from(int()?).ok()?;
                Some(Field::Attributes)
            }
            Field::Attributes => Some(Field::TimestampDelta),
            Field::TimestampDelta => {
                self.outline.timestamp_delta_ms = varint::take_long(&mut held)?;
                Some(Field::OffsetDelta)
            }
            Field::OffsetDelta => {
                self.outline.offset_delta = int()?;
                Some(Field::KeyLength)
            }
            Field::KeyLength => {
                self.outline.has_key = self.skip_nullable(int()?)?;
                Some(Field::ValueLength)
            }
            Field::ValueLength => {
                self.outline.has_value = self.skip_nullable(int()?)?;
                Some(Field::HeaderCount)
            }
            Field::HeaderCount => {
                self.headers_left = usize::try_from(int()?).ok()?;
                self.next_header()
            }
            Field::HeaderNameLength => {
                self.skip_nullable(int()?)?.then_some(Field::HeaderValueLength)
            }
            Field::HeaderValueLength => {
                self.skip_nullable(int()?)?;
                self.next_header()
            }
            Field::End => None,
        }
    }

    fn next_header(&mut self) -> Option<Field> {
        if self.headers_left == 0 {
            return (self.unclaimed_bytes == 0).then_some(Field::End);
        }
        self.headers_left -= 1;
        Some(Field::HeaderNameLength)
    }

    /// Arranges to pass over `length` bytes, and tells whether they are other than null.
    fn skip_nullable(&mut self, length: i32) -> Option<bool> {
        self.skip_bytes = length.max(0) as usize;
        self.claim(self.skip_bytes)?;
        Some(length >= 0)
    }

    fn claim(&mut self, bytes: usize) -> Option<()> {
        self.unclaimed_bytes = self.unclaimed_bytes.checked_sub(bytes)?;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn walk(bytes: &[u8], count: i32, piece_bytes: usize) -> Option<Vec<Outline>> {
        let mut walk = Walk::new(count, usize::MAX);
        let mut outlines = Vec::new();
        for mut piece in bytes.chunks(piece_bytes) {
            while let Some(outline) = walk.next(&mut piece).ok()? {
                outlines.push(outline);
            }
        }
        walk.finish().ok().map(|()| outlines)
    }

    #[test]
    fn the_verdict_does_not_depend_on_where_pieces_end() {
        // Two records: one with a key and two headers, one with neither key nor value.
        let valid =
            b"\x20\x00\x80\x01\x00\x02k\x02v\x04\x02a\x01\x02b\x02c\x0c\x00\x03\x02\x01\x01\x00";
        let outlines = [
            Outline { timestamp_delta_ms: 64, offset_delta: 0, has_key: true, has_value: true },
            Outline { timestamp_delta_ms: -2, offset_delta: 1, has_key: false, has_value: false },
        ];
        assert_eq!(walk(valid, 2, valid.len()).unwrap(), outlines);

        for position in 0..valid.len() {
            for byte in 0..=u8::MAX {
                let mut bytes = *valid;
                bytes[position] = byte;
                let whole = walk(&bytes, 2, bytes.len());
                for piece_bytes in [1, 2, 7, 18] {
                    assert_eq!(walk(&bytes, 2, piece_bytes), whole, "{bytes:x?} by {piece_bytes}");
                }
            }
        }
    }
}
