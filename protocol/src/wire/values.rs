//! The wire forms of numbers, ids, strings, byte strings and collections.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{DecodeError, Reader, Wire, Writer};
use crate::{
    ApiKey, BrokerEpoch, BrokerId, ErrorCode, LeaderEpoch, Offset, PartitionIndex, ProducerEpoch,
    ProducerId, Str, TopicId, Uuid,
};

/// A count is only a claim, so an array reserves this much at most, and grows as elements arrive.
const ELEMENTS_RESERVED_MAX: usize = 64;

/// The record batches in a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Records {
    /// When decoded, a slice of the frame.
    Bytes(Bytes),
    /// This many bytes, which the sender supplies at a position in [`Output::gaps`](super::Output).
    Gap(usize),
}

impl Default for Records {
    fn default() -> Self {
        Self::Bytes(Bytes::new())
    }
}

/// A field that keeps its fixed-width length in flexible versions, as a request's client id does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inflexible<T>(pub T);

/// A struct that may be null, in a tagged field. There its marker is 0 for null, not -1.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaggedStruct<T>(pub Option<T>);

macro_rules! big_endian {
    ($($number:ty),*) => {$(
        impl Wire for $number {
            #[inline]
            fn write(&self, writer: &mut Writer<'_>) {
                writer.raw(&self.to_be_bytes());
            }

            #[inline]
            fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                reader.fixed().map(Self::from_be_bytes)
            }
        }
    )*};
}

big_endian!(i8, i16, i32, i64, u8, u16, u32, u64, f64);

macro_rules! transparent {
    ($($newtype:ty),*) => {$(
        impl Wire for $newtype {
            #[inline]
            fn write(&self, writer: &mut Writer<'_>) {
                writer.write(&self.0);
            }

            #[inline]
            fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                reader.read().map(Self)
            }
        }
    )*};
}

transparent!(ApiKey, TopicId, PartitionIndex, Offset, LeaderEpoch);
transparent!(BrokerId, BrokerEpoch, ProducerId, ProducerEpoch);

impl Wire for ErrorCode {
    #[inline]
    fn write(&self, writer: &mut Writer<'_>) {
        if self.is_error() {
            writer.note_error(*self);
        }
        writer.write(&self.0);
    }

    #[inline]
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.read().map(Self)
    }
}

/// `write` and `read` for a type that starts with a length, in which null is one more value.
macro_rules! non_null {
    () => {
        #[inline]
        fn write(&self, writer: &mut Writer<'_>) {
            Self::write_nullable(Some(self), writer);
        }

        #[inline]
        fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
            Self::read_nullable(reader)?.ok_or(DecodeError::UnexpectedNull)
        }
    };
}

impl Wire for bool {
    #[inline]
    fn write(&self, writer: &mut Writer<'_>) {
        writer.write(&u8::from(*self));
    }

    #[inline]
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(reader.read::<u8>()? != 0)
    }
}

impl Wire for Uuid {
    #[inline]
    fn write(&self, writer: &mut Writer<'_>) {
        writer.raw(&self.0);
    }

    #[inline]
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.fixed().map(Self)
    }
}

impl Wire for Str {
    non_null!();

    #[inline]
    fn write_nullable(text: Option<&Self>, writer: &mut Writer<'_>) {
        writer.string(text.map(Self::as_str));
    }

    /// Like Kafka, puts U+FFFD in place of bytes that are not UTF-8.
    #[inline]
    fn read_nullable(reader: &mut Reader<'_>) -> Result<Option<Self>, DecodeError> {
        let Some(bytes) = reader.string()? else { return Ok(None) };
        if let Ok(text) = str::from_utf8(bytes) {
            return Ok(Some(Self::new(text)));
        }
        let text = String::from_utf8_lossy(bytes);
        reader.weigh_text(&text)?;
        Ok(Some(text.into()))
    }
}

/// Decodes to a slice of the frame: copy one that is to be kept for long.
impl Wire for Bytes {
    non_null!();

    #[inline]
    fn write_nullable(bytes: Option<&Self>, writer: &mut Writer<'_>) {
        writer.length(bytes.map(Self::len));
        if let Some(bytes) = bytes {
            writer.raw(bytes);
        }
    }

    #[inline]
    fn read_nullable(reader: &mut Reader<'_>) -> Result<Option<Self>, DecodeError> {
        reader.bytes()
    }
}

impl Wire for Records {
    non_null!();

    #[inline]
    fn write_nullable(records: Option<&Self>, writer: &mut Writer<'_>) {
        match records {
            None => writer.length(None),
            Some(Self::Bytes(bytes)) => writer.write(bytes),
            Some(&Self::Gap(length)) => {
                writer.length(Some(length));
                writer.gap(length);
            }
        }
    }

    #[inline]
    fn read_nullable(reader: &mut Reader<'_>) -> Result<Option<Self>, DecodeError> {
        Ok(reader.bytes()?.map(Self::Bytes))
    }
}

impl<T: Wire> Wire for Vec<T> {
    non_null!();

    #[inline]
    fn write_nullable(elements: Option<&Self>, writer: &mut Writer<'_>) {
        writer.length(elements.map(Self::len));
        for element in elements.map_or(&[][..], Self::as_slice) {
            writer.write(element);
        }
    }

    #[inline]
    fn read_nullable(reader: &mut Reader<'_>) -> Result<Option<Self>, DecodeError> {
        let Some(count) = reader.count()? else { return Ok(None) };
        let mut elements = Self::with_capacity(count.min(ELEMENTS_RESERVED_MAX));
        for _ in 0..count {
            elements.push(reader.read()?);
        }
        Ok(Some(elements))
    }
}

/// An array of pairs.
impl<K: Wire + Ord, V: Wire> Wire for BTreeMap<K, V> {
    non_null!();

    fn write_nullable(map: Option<&Self>, writer: &mut Writer<'_>) {
        writer.length(map.map(Self::len));
        for (key, value) in map.into_iter().flatten() {
            writer.write(key);
            writer.write(value);
        }
    }

    fn read_nullable(reader: &mut Reader<'_>) -> Result<Option<Self>, DecodeError> {
        let Some(count) = reader.count()? else { return Ok(None) };
        (0..count).map(|_| reader.read::<(K, V)>()).collect::<Result<_, _>>().map(Some)
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.write(&self.0);
        writer.write(&self.1);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok((reader.read()?, reader.read()?))
    }
}

impl<T: Wire> Wire for Option<T> {
    #[inline]
    fn write(&self, writer: &mut Writer<'_>) {
        T::write_nullable(self.as_ref(), writer);
    }

    #[inline]
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        T::read_nullable(reader)
    }
}

impl<T: Wire> Wire for Inflexible<T> {
    fn write(&self, writer: &mut Writer<'_>) {
        let flexible = std::mem::take(&mut writer.flexible);
        writer.write(&self.0);
        writer.flexible = flexible;
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let flexible = std::mem::take(&mut reader.flexible);
        let value = reader.read();
        reader.flexible = flexible;
        value.map(Self)
    }
}

impl<T: Wire> Wire for TaggedStruct<T> {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.write(&self.0.is_some());
        self.0.iter().for_each(|value| writer.write(value));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.read::<bool>()?.then(|| reader.read()).transpose().map(Self)
    }
}
