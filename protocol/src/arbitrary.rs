//! Random messages that a given version can carry without loss.

use bytes::Bytes;
use fastrand::Rng;

use crate::balance::Standing;
use crate::{
    ApiKey, BrokerEpoch, BrokerId, ErrorCode, Inflexible, LeaderEpoch, Offset, PartitionIndex,
    ProducerEpoch, ProducerId, Records, Str, TaggedStruct, TopicId, Uuid,
};

pub(crate) trait Arbitrary {
    fn arbitrary(rng: &mut Rng, version: i16) -> Self;
}

/// Called by `message!` for each struct. Some fields keep their default, which for a tagged field
/// means that it is left out.
#[doc(hidden)]
#[macro_export]
macro_rules! __arbitrary {
    ($name:ident { $($field:ident [$($versions:pat)?] [$($nullable:pat)?])* }) => {
        impl $crate::tests::Arbitrary for $name {
            fn arbitrary(_rng: &mut fastrand::Rng, _version: i16) -> Self {
                let mut _message = Self::default();
                $(if true $(&& matches!(_version, $versions))? {
                    if _rng.u8(..5) > 0 {
                        _message.$field = $crate::tests::Arbitrary::arbitrary(_rng, _version);
                    }
                    $(if !matches!(_version, $nullable) {
                        _message.$field.get_or_insert_default();
                    })?
                })*
                _message
            }
        }
    };
}

macro_rules! arbitrary {
    ($rng:ident, $version:ident; $($($type:ty),+ => $value:expr;)*) => {$($(
        impl Arbitrary for $type {
            fn arbitrary($rng: &mut Rng, $version: i16) -> Self {
                $value
            }
        }
    )+)*};
}

arbitrary! { rng, _version;
    bool => rng.bool();
    f64 => rng.f64();
    Standing => if rng.bool() { Self::Member } else { Self::Leaving };
    i8, i16, i32, i64, u16, u32 => (rng.i64(..) >> rng.u8(..64)) as Self;
    Uuid => Self(rng.u128(..).to_be_bytes());
    Str => (0..length(rng)).map(|_| rng.choice(['a', '.', '\0', 'é', '€', '🦀']).unwrap()).collect();
    Bytes => (0..length(rng)).map(|_| rng.u8(..)).collect();
    Records => Self::Bytes(Bytes::arbitrary(rng, _version));
    ApiKey, ErrorCode, TopicId, PartitionIndex, Offset, LeaderEpoch, BrokerId, BrokerEpoch,
        ProducerId, ProducerEpoch => Self(Arbitrary::arbitrary(rng, _version));
}

/// Usually short, and sometimes long enough for a varint of two bytes.
fn length(rng: &mut Rng) -> usize {
    if rng.u8(..12) == 0 { rng.usize(120..140) } else { rng.usize(..6) }
}

impl<T: Arbitrary> Arbitrary for Vec<T> {
    fn arbitrary(rng: &mut Rng, version: i16) -> Self {
        (0..rng.usize(..4)).map(|_| T::arbitrary(rng, version)).collect()
    }
}

impl<A: Arbitrary, B: Arbitrary> Arbitrary for (A, B) {
    fn arbitrary(rng: &mut Rng, version: i16) -> Self {
        (A::arbitrary(rng, version), B::arbitrary(rng, version))
    }
}

impl<T: Arbitrary> Arbitrary for Option<T> {
    fn arbitrary(rng: &mut Rng, version: i16) -> Self {
        (rng.u8(..4) > 0).then(|| T::arbitrary(rng, version))
    }
}

impl<T: Arbitrary> Arbitrary for Inflexible<T> {
    fn arbitrary(rng: &mut Rng, version: i16) -> Self {
        Self(T::arbitrary(rng, version))
    }
}

impl<T: Arbitrary> Arbitrary for TaggedStruct<T> {
    fn arbitrary(rng: &mut Rng, version: i16) -> Self {
        Self(Option::arbitrary(rng, version))
    }
}
