//! Reads wire values from untrusted bytes.

use bytes::Bytes;

use super::{KAFKA_STRING_BYTES_MAX, Wire};
use crate::ApiKey;

/// A position in a frame, and the rules by which to read it.
#[derive(Debug)]
pub struct Reader<'a> {
    frame: &'a Bytes,
    rest: &'a [u8],
    version: i16,
    pub(crate) flexible: bool,
    string_bytes_max: usize,
    elements_left: usize,
    /// Of the arrays so far. See [`decode_weighed`](crate::decode_weighed).
    pub(crate) weight: usize,
    weight_max: usize,
    /// Of the last string, if no array has begun since.
    name_bytes: usize,
}

/// Array elements and tagged fields in one message. A byte on the wire can take dozens in memory.
const MESSAGE_ELEMENTS_MAX: usize = 1_000_000;
/// Serving a request takes hundreds of bytes for each element.
const REQUEST_WEIGHT_MAX: usize = 250_000;
/// Each partition is looked up by its topic's name, so after a name that no topic can have, an
/// element weighs one more for this many bytes.
const NAME_BYTES_PER_WEIGHT: usize = 256;

impl<'a> Reader<'a> {
    /// A reader for a format of our own: flexible, and bounded only by the bytes that there are.
    #[inline]
    pub fn new(frame: &'a Bytes, version: i16) -> Self {
        Self {
            frame,
            rest: frame,
            version,
            flexible: true,
            string_bytes_max: usize::MAX,
            elements_left: usize::MAX,
            weight: 0,
            weight_max: usize::MAX,
            name_bytes: 0,
        }
    }

    /// A reader for one of Kafka's formats.
    #[inline]
    pub fn kafka(frame: &'a Bytes, version: i16, flexible: bool) -> Self {
        Self { flexible, string_bytes_max: KAFKA_STRING_BYTES_MAX, ..Self::new(frame, version) }
    }

    #[inline]
    pub(crate) fn bounded(frame: &'a Bytes, version: i16, flexible: bool) -> Self {
        Self { elements_left: MESSAGE_ELEMENTS_MAX, ..Self::kafka(frame, version, flexible) }
    }

    #[inline]
    pub(crate) fn request(frame: &'a Bytes, version: i16, flexible: bool) -> Self {
        Self { weight_max: REQUEST_WEIGHT_MAX, ..Self::bounded(frame, version, flexible) }
    }

    #[inline]
    pub fn version(&self) -> i16 {
        self.version
    }

    #[inline]
    pub fn read<T: Wire>(&mut self) -> Result<T, DecodeError> {
        T::read(self)
    }

    /// Fails unless every byte has been read.
    pub fn finish(self) -> Result<(), DecodeError> {
        match self.rest.len() {
            0 => Ok(()),
            bytes => Err(DecodeError::TrailingBytes { bytes }),
        }
    }

    /// Reads the tagged fields that end a flexible struct. `field` gets each tag and a reader over
    /// that field alone; whatever it leaves unread is skipped.
    #[inline]
    pub fn tagged_fields(
        &mut self,
        mut field: impl FnMut(u32, &mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        if !self.flexible {
            return Ok(());
        }
        let count = self.varint()? as usize;
        self.claim_elements(count)?;
        for _ in 0..count {
            let tag = self.varint()?;
            let size = self.varint()? as usize;
            let value = self.take(size)?;
            let after = std::mem::replace(&mut self.rest, value);
            field(tag, self)?;
            self.rest = after;
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn take(&mut self, length: usize) -> Result<&'a [u8], DecodeError> {
        self.rest.split_off(..length).ok_or(DecodeError::Truncated)
    }

    #[inline]
    pub(super) fn fixed<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    /// A string's bytes, which may not be UTF-8.
    #[inline]
    pub(super) fn string(&mut self) -> Result<Option<&'a [u8]>, DecodeError> {
        match self.length::<i16>()? {
            None => Ok(None),
            Some(bytes) if bytes > self.string_bytes_max => {
                Err(DecodeError::StringTooLong { bytes })
            }
            Some(bytes) => {
                self.name_bytes = bytes;
                self.take(bytes).map(Some)
            }
        }
    }

    /// Counts a string that takes more room than it did in the frame.
    #[cold]
    pub(super) fn weigh_text(&mut self, text: &str) -> Result<(), DecodeError> {
        self.name_bytes = text.len();
        self.add_weight(text.len() / NAME_BYTES_PER_WEIGHT)
    }

    /// A byte string, as a slice of the frame.
    #[inline]
    pub(super) fn bytes(&mut self) -> Result<Option<Bytes>, DecodeError> {
        let Some(length) = self.length::<i32>()? else { return Ok(None) };
        Ok(Some(self.frame.slice_ref(self.take(length)?)))
    }

    /// The number of elements in the array that follows.
    #[inline]
    pub(super) fn count(&mut self) -> Result<Option<usize>, DecodeError> {
        let Some(count) = self.length::<i32>()? else { return Ok(None) };
        self.claim_elements(count)?;
        let each = 1 + std::mem::take(&mut self.name_bytes) / NAME_BYTES_PER_WEIGHT;
        self.add_weight(count.saturating_mul(each))?;
        Ok(Some(count))
    }

    #[inline]
    fn add_weight(&mut self, weight: usize) -> Result<(), DecodeError> {
        self.weight = self.weight.saturating_add(weight);
        if self.weight > self.weight_max { Err(DecodeError::TooManyElements) } else { Ok(()) }
    }

    /// A length or null: a varint when flexible, or else a `Fixed`.
    #[inline]
    fn length<Fixed: Wire + TryInto<usize>>(&mut self) -> Result<Option<usize>, DecodeError> {
        if self.flexible {
            Ok((self.varint()? as usize).checked_sub(1))
        } else {
            Ok(self.read::<Fixed>()?.try_into().ok())
        }
    }

    #[inline]
    fn claim_elements(&mut self, count: usize) -> Result<(), DecodeError> {
        if count > self.rest.len() {
            return Err(DecodeError::CountTooLarge { count, bytes_left: self.rest.len() });
        }
        self.elements_left =
            self.elements_left.checked_sub(count).ok_or(DecodeError::TooManyElements)?;
        Ok(())
    }

    #[inline]
    fn varint(&mut self) -> Result<u32, DecodeError> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.fixed()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(DecodeError::VarintTooLong)
    }
}

/// Why some bytes are not the message that they should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the message ends in the middle of a field")]
    Truncated,
    #[error("{bytes} bytes follow the end of the message")]
    TrailingBytes { bytes: usize },
    #[error("a varint is longer than 5 bytes")]
    VarintTooLong,
    #[error("a field that cannot be null is null")]
    UnexpectedNull,
    #[error("a string has {bytes} bytes, above the limit of {KAFKA_STRING_BYTES_MAX}")]
    StringTooLong { bytes: usize },
    #[error("{count} elements cannot fit in the {bytes_left} bytes that are left")]
    CountTooLarge { count: usize, bytes_left: usize },
    #[error("it has too many elements; a request may have {REQUEST_WEIGHT_MAX}")]
    TooManyElements,
    #[error("version {version} of {api_key} is not supported")]
    UnsupportedVersion { api_key: ApiKey, version: i16 },
    #[error("expected a request for {expected}, found {found}")]
    WrongApi { expected: ApiKey, found: ApiKey },
    #[error("{of} has no variant {variant}")]
    UnknownVariant { of: &'static str, variant: i32 },
}
