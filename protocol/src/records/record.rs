//! One record, and its decoding when all its bytes are at hand.

use bytes::Bytes;

use super::rejection::Malformed;
use super::{BatchHeader, varint};
use crate::ids::Offset;

/// A record as a consumer sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub offset: Offset,
    pub timestamp_ms: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    /// Names and values. A name should be UTF-8, but Kafka does not insist.
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

impl Record {
    /// Decodes a batch's decompressed records into slices of `encoded`.
    pub(super) fn decode_all(
        header: &BatchHeader,
        encoded: &Bytes,
    ) -> Result<Vec<Self>, Malformed> {
        let share = |part: &[u8]| encoded.slice_ref(part);
        let mut rest = &encoded[..];
        let mut records = Vec::new();
        for _ in 0..header.record_count {
            let body = take_body(&mut rest).ok_or(Malformed::TooFewRecords)?;
            let mut headers = Vec::new();
            let fields = Fields::parse(body, |name, value| {
                headers.push((share(name), value.map(share)));
            })
            .ok_or(Malformed::Fields)?;
            records.push(Self {
                offset: header.offset_at(fields.offset_delta),
                timestamp_ms: header.timestamp_at(fields.timestamp_delta_ms),
                key: fields.key.map(share),
                value: fields.value.map(share),
                headers,
            });
        }
        if rest.is_empty() { Ok(records) } else { Err(Malformed::TooManyRecords) }
    }
}

/// A record's fields where they lie.
pub(super) struct Fields<'a> {
    pub(super) timestamp_delta_ms: i64,
    pub(super) offset_delta: i32,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
}

impl<'a> Fields<'a> {
    /// `None` unless the fields fill `body` exactly.
    #[inline(always)]
    pub(super) fn parse(
        mut body: &'a [u8],
        mut on_header: impl FnMut(&'a [u8], Option<&'a [u8]>),
    ) -> Option<Self> {
        let body = &mut body;
        let _attributes = body.split_off_first()?;
        let fields = Self {
            timestamp_delta_ms: varint::take_long(body)?,
            offset_delta: varint::take_int(body)?,
            key: take_nullable(body)?,
            value: take_nullable(body)?,
        };
        for _ in 0..u32::try_from(varint::take_int(body)?).ok()? {
            let name = take_nullable(body)??;
            on_header(name, take_nullable(body)?);
        }
        body.is_empty().then_some(fields)
    }
}

/// Takes a record off the front of `bytes`, if it is whole, and returns what follows its length.
#[inline(always)]
pub(super) fn take_body<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut rest = *bytes;
    let body = take_nullable(&mut rest)??;
    *bytes = rest;
    Some(body)
}

/// Takes a length and that many bytes. Any negative length means null.
#[inline(always)]
fn take_nullable<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(varint::take_int(bytes)?) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}
