//! Distinct types for Kafka's ids, offsets and epochs, so that one cannot be passed for another.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use base64::Engine;
use base64::display::Base64Display;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($number:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $number);

        impl $name {
            /// Unknown or absent. This is not the `Default`, which is 0.
            pub const NONE: Self = Self(-1);
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

numbers! {
    /// A record's position in its partition.
    Offset(i64);
    /// Rises whenever a partition gets a leader.
    LeaderEpoch(i32);
    /// A broker's `node.id`.
    BrokerId(i32);
    /// Tells one registration of a broker from the next.
    BrokerEpoch(i64);
    /// A partition's number within its topic.
    PartitionIndex(i32);
    /// Names an idempotent or transactional producer.
    ProducerId(i64);
    /// Fences the earlier holders of a [`ProducerId`].
    ProducerEpoch(i16);
}

impl Offset {
    pub const ZERO: Self = Self(0);
}

// Offsets come from clients, so their arithmetic saturates.
impl Add<i64> for Offset {
    type Output = Self;

    #[inline]
    fn add(self, count: i64) -> Self {
        Self(self.0.saturating_add(count))
    }
}

impl Sub for Offset {
    type Output = i64;

    #[inline]
    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// A 128-bit id, shown as Kafka shows it: 22 characters of base64url.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(pub [u8; 16]);

impl Uuid {
    /// Unknown or absent.
    pub const ZERO: Self = Self([0; 16]);

    /// A version-4 id. Its version bits set it apart from the small numbers that Kafka reserves.
    pub fn from_random(bits: u128) -> Self {
        const BASE64_DASH: u8 = 62;
        let mut bytes = bits.to_be_bytes();
        bytes[6] = bytes[6] & 0x0f | 0x40;
        bytes[8] = bytes[8] & 0x3f | 0x80;
        // A command line would take a leading dash for an option.
        if bytes[0] >> 2 == BASE64_DASH {
            bytes[0] &= 0x7f;
        }
        Self(bytes)
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Base64Display::new(&self.0, &URL_SAFE_NO_PAD).fmt(f)
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Uuid {
    type Err = ParseUuidError;

    fn from_str(text: &str) -> Result<Self, ParseUuidError> {
        let mut bytes = [0; 16];
        match URL_SAFE_NO_PAD.decode_slice(text.strip_suffix("==").unwrap_or(text), &mut bytes) {
            Ok(16) => Ok(Self(bytes)),
            _ => Err(ParseUuidError),
        }
    }
}

/// The text given for a [`Uuid`] is not one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an id must be 16 bytes written as 22 characters of base64url")]
pub struct ParseUuidError;

/// Tells a topic from earlier ones of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicId(pub Uuid);

impl TopicId {
    /// Unknown or absent.
    pub const ZERO: Self = Self(Uuid::ZERO);
}

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for TopicId {
    type Err = ParseUuidError;

    fn from_str(text: &str) -> Result<Self, ParseUuidError> {
        text.parse().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offset_arithmetic_saturates() {
        assert_eq!(Offset(5) + 2, Offset(7));
        assert_eq!(Offset(5) - Offset(7), -2);
        assert_eq!(Offset(i64::MAX) + 1, Offset(i64::MAX));
        assert_eq!(Offset(i64::MIN) - Offset(1), i64::MIN);
    }

    #[test]
    fn uuid_text_is_kafkas() {
        let one = Uuid(1u128.to_be_bytes());
        assert_eq!(one.to_string(), "AAAAAAAAAAAAAAAAAAAAAQ");
        assert_eq!("AAAAAAAAAAAAAAAAAAAAAQ".parse(), Ok(one));
        assert_eq!("AAAAAAAAAAAAAAAAAAAAAQ==".parse(), Ok(one));
        for text in ["", "AAAA", "AAAAAAAAAAAAAAAAAAAA/Q", "AAAAAAAAAAAAAAAAAAAAAAAAAAAA"] {
            assert_eq!(text.parse::<Uuid>(), Err(ParseUuidError), "{text}");
        }
    }

    #[test]
    fn random_uuids_are_version_4_and_never_start_with_a_dash() {
        for first_byte in 0..=255 {
            let id = Uuid::from_random(first_byte << 120);
            assert_eq!((id.0[6] >> 4, id.0[8] >> 6), (4, 2));
            assert!(!id.to_string().starts_with('-'), "{id}");
            assert_eq!(id.to_string().parse(), Ok(id));
        }
    }
}
