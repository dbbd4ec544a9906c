//! For tests and fuzzers: made-up messages that a given version can carry without loss.

use bytes::Bytes;

use crate::balance::Standing;
use crate::{
    ApiKey, BrokerEpoch, BrokerId, ErrorCode, Inflexible, LeaderEpoch, Offset, PartitionIndex,
    ProducerEpoch, ProducerId, Records, Str, TaggedStruct, TopicId, Uuid,
};

/// Makes every choice.
pub trait Source {
    /// Says which field the next values are for.
    fn enter(&mut self, _message: &'static str, _field: &'static str) {}
    /// A number from 0 up to, and not including, `count`.
    fn below(&mut self, count: u8) -> u8;
    /// For a field of so many bits.
    fn number(&mut self, bits: u32) -> i64;
    fn real(&mut self) -> f64;
    fn uuid(&mut self) -> Uuid;
    fn text(&mut self) -> Str;
    fn bytes(&mut self) -> Bytes;
}

pub trait Arbitrary {
    fn arbitrary(source: &mut impl Source, version: i16) -> Self;
}

/// Called by `message!` for each struct. Some fields keep their default, which for a tagged field
/// means that it is left out. The binder keeps a field of another crate's type from being an error.
#[doc(hidden)]
#[macro_export]
macro_rules! __arbitrary {
    ($name:ident { $($field:ident: $type:ty [$($versions:pat)?] [$($nullable:pat)?])* }) => {
        impl $crate::arbitrary::Arbitrary for $name
        where
            $(for<'any> $type: $crate::arbitrary::Arbitrary,)*
        {
            fn arbitrary(_source: &mut impl $crate::arbitrary::Source, _version: i16) -> Self {
                let mut _message = Self::default();
                $(if true $(&& matches!(_version, $versions))? {
                    _source.enter(stringify!($name), stringify!($field));
                    if _source.below(8) < 7 {
                        _message.$field = $crate::arbitrary::Arbitrary::arbitrary(_source, _version);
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
    ($source:ident, $version:ident; $($($type:ty),+ => $value:expr;)*) => {$($(
        impl Arbitrary for $type {
            fn arbitrary($source: &mut impl Source, $version: i16) -> Self {
                $value
            }
        }
    )+)*};
}

arbitrary! { source, _version;
    bool => source.below(2) == 1;
    f64 => source.real();
    Standing => [Self::Member, Self::Drained, Self::Leaving][usize::from(source.below(3))];
    i8, i16, i32, i64, u16, u32 => source.number(Self::BITS) as Self;
    Uuid => source.uuid();
    Str => source.text();
    Bytes => source.bytes();
    Records => Self::Bytes(source.bytes());
    ApiKey, ErrorCode, TopicId, PartitionIndex, Offset, LeaderEpoch, BrokerId, BrokerEpoch,
        ProducerId, ProducerEpoch => Self(Arbitrary::arbitrary(source, _version));
}

impl<T: Arbitrary> Arbitrary for Vec<T> {
    fn arbitrary(source: &mut impl Source, version: i16) -> Self {
        let count = [1, 1, 1, 2, 0, 3][usize::from(source.below(6))];
        (0..count).map(|_| T::arbitrary(source, version)).collect()
    }
}

impl<A: Arbitrary, B: Arbitrary> Arbitrary for (A, B) {
    fn arbitrary(source: &mut impl Source, version: i16) -> Self {
        (A::arbitrary(source, version), B::arbitrary(source, version))
    }
}

impl<T: Arbitrary> Arbitrary for Option<T> {
    fn arbitrary(source: &mut impl Source, version: i16) -> Self {
        (source.below(4) < 3).then(|| T::arbitrary(source, version))
    }
}

impl<T: Arbitrary> Arbitrary for Inflexible<T> {
    fn arbitrary(source: &mut impl Source, version: i16) -> Self {
        Self(T::arbitrary(source, version))
    }
}

impl<T: Arbitrary> Arbitrary for TaggedStruct<T> {
    fn arbitrary(source: &mut impl Source, version: i16) -> Self {
        Self(Option::arbitrary(source, version))
    }
}
