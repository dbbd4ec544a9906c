//! What Kafka stores after an int16: the keys and values of its internal topics, and the
//! subscriptions and assignments of classic consumers.

use std::ops::RangeInclusive;

use bytes::Bytes;

use crate::{DecodeError, Output, Reader, Wire, Writer};

/// The key of a record in an internal topic, and the facts about its value.
pub trait RecordKey: Wire {
    /// The number that leads the key.
    const TYPE: i16;
    /// The versions of the value, one of which leads it.
    const VERSIONS: RangeInclusive<i16>;
    const FLEXIBLE_FROM: i16;
    type Value: Wire;

    fn encode(&self) -> Bytes {
        let mut output = Output::default();
        Writer::kafka(&mut output, 0, false).write(&Self::TYPE);
        Writer::kafka(&mut output, 0, false).write(self);
        output.bytes.freeze()
    }

    /// Does not look at the type.
    fn decode(key: &Bytes) -> Result<Self, DecodeError> {
        decode_versioned(key, 0, i16::MAX).map(|(_, key)| key)
    }

    fn encode_value(value: &Self::Value, version: i16) -> Bytes {
        encode_versioned(value, version, Self::FLEXIBLE_FROM)
    }

    fn decode_value(value: &Bytes) -> Result<Self::Value, DecodeError> {
        let version = leading_number(value)?;
        if !Self::VERSIONS.contains(&version) {
            let variant = version.into();
            return Err(DecodeError::UnknownVariant { of: "a record's version", variant });
        }
        decode_versioned(value, version, Self::FLEXIBLE_FROM).map(|(_, value)| value)
    }
}

/// The type of a key, or the version of anything else.
pub fn leading_number(bytes: &[u8]) -> Result<i16, DecodeError> {
    bytes.first_chunk().copied().map(i16::from_be_bytes).ok_or(DecodeError::Truncated)
}

pub fn encode_versioned(value: &impl Wire, version: i16, flexible_from: i16) -> Bytes {
    let mut output = Output::default();
    let mut writer = Writer::kafka(&mut output, version, version >= flexible_from);
    writer.write(&version);
    writer.write(value);
    output.bytes.freeze()
}

/// Returns the version too. One above `version_max` is read as that, and what it adds is ignored.
pub fn decode_versioned<T: Wire>(
    bytes: &Bytes,
    version_max: i16,
    flexible_from: i16,
) -> Result<(i16, T), DecodeError> {
    let stated = leading_number(bytes)?;
    let version = stated.clamp(0, version_max);
    let mut reader = Reader::bounded(bytes, version, version >= flexible_from);
    reader.read::<i16>()?;
    Ok((stated, reader.read()?))
}
