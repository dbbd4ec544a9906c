//! The records of `__consumer_offsets`, without the group's id. `None` is a tombstone.

use bytes::Bytes;
use protocol::messages::group_log::*;
use protocol::{DecodeError, Offset, RecordKey, Str, leading_number};

use super::Step;
use super::offsets::Key;

/// The versions that Kafka writes. Only an old one can hold an offset's own expiry time.
const OFFSET_VERSION: i16 = 4;
const EXPIRING_OFFSET_VERSION: i16 = 1;
const CLASSIC_VERSION: i16 = 3;

#[derive(Debug)]
pub(super) enum Record {
    Offset(Key, Option<OffsetCommitValue>),
    /// A whole classic group, as it was when it last settled.
    Classic(Option<GroupMetadataValue>),
    Consumer(ConsumerRecord),
}

#[derive(Clone, Debug)]
pub(super) enum ConsumerRecord {
    /// Its tombstone ends the group.
    Epoch(Option<ConsumerGroupMetadataValue>),
    Member(Str, Option<Box<ConsumerGroupMemberMetadataValue>>),
    TargetEpoch(Option<ConsumerGroupTargetAssignmentMetadataValue>),
    Target(Str, Option<ConsumerGroupTargetAssignmentMemberValue>),
    Holding(Str, Option<ConsumerGroupCurrentMemberAssignmentValue>),
    Regex(Str, Option<ConsumerGroupRegularExpressionValue>),
}

impl Record {
    /// Returns the group's id too, or nothing for a type of key that is not ours to read.
    pub fn decode(key: &Bytes, value: Option<&Bytes>) -> Result<Option<(Str, Self)>, DecodeError> {
        Ok(match leading_number(key)? {
            OffsetCommitKey::TYPE => {
                let (key, value) = decode::<OffsetCommitKey>(key, value)?;
                Some((key.group, Self::Offset((key.topic, key.partition), value)))
            }
            GroupMetadataKey::TYPE => {
                let (key, value) = decode::<GroupMetadataKey>(key, value)?;
                Some((key.group, Self::Classic(value)))
            }
            _ => ConsumerRecord::decode(key, value)?.map(|(id, it)| (id, Self::Consumer(it))),
        })
    }

    pub fn write(&self, step: &mut Step<'_, '_>) -> Offset {
        let group = step.group_id.clone();
        match self {
            Self::Offset((topic, partition), value) => {
                let expires = value.as_ref().is_some_and(|value| value.expire_timestamp != -1);
                let version = if expires { EXPIRING_OFFSET_VERSION } else { OFFSET_VERSION };
                let key = OffsetCommitKey { group, topic: topic.clone(), partition: *partition };
                write(step, &key, value.as_ref(), version)
            }
            Self::Classic(value) => {
                write(step, &GroupMetadataKey { group }, value.as_ref(), CLASSIC_VERSION)
            }
            Self::Consumer(record) => record.write(step),
        }
    }

    pub fn is_tombstone(&self) -> bool {
        match self {
            Self::Offset(_, value) => value.is_none(),
            Self::Classic(value) => value.is_none(),
            Self::Consumer(record) => record.is_tombstone(),
        }
    }

    pub fn classic_bytes(value: &GroupMetadataValue) -> usize {
        GroupMetadataKey::encode_value(value, CLASSIC_VERSION).len()
    }
}

impl ConsumerRecord {
    fn decode(key: &Bytes, value: Option<&Bytes>) -> Result<Option<(Str, Self)>, DecodeError> {
        Ok(Some(match leading_number(key)? {
            ConsumerGroupMetadataKey::TYPE => {
                let (key, value) = decode::<ConsumerGroupMetadataKey>(key, value)?;
                (key.group_id, Self::Epoch(value))
            }
            ConsumerGroupMemberMetadataKey::TYPE => {
                // A classic member's metadata would keep the whole read alive.
                let value = value.map(|value| Bytes::copy_from_slice(value));
                let (key, value) = decode::<ConsumerGroupMemberMetadataKey>(key, value.as_ref())?;
                (key.group_id, Self::Member(key.member_id, value.map(Box::new)))
            }
            ConsumerGroupTargetAssignmentMetadataKey::TYPE => {
                let (key, value) = decode::<ConsumerGroupTargetAssignmentMetadataKey>(key, value)?;
                (key.group_id, Self::TargetEpoch(value))
            }
            ConsumerGroupTargetAssignmentMemberKey::TYPE => {
                let (key, value) = decode::<ConsumerGroupTargetAssignmentMemberKey>(key, value)?;
                (key.group_id, Self::Target(key.member_id, value))
            }
            ConsumerGroupCurrentMemberAssignmentKey::TYPE => {
                let (key, value) = decode::<ConsumerGroupCurrentMemberAssignmentKey>(key, value)?;
                (key.group_id, Self::Holding(key.member_id, value))
            }
            ConsumerGroupRegularExpressionKey::TYPE => {
                let (key, value) = decode::<ConsumerGroupRegularExpressionKey>(key, value)?;
                (key.group_id, Self::Regex(key.regular_expression, value))
            }
            _ => return Ok(None),
        }))
    }

    pub fn write(&self, step: &mut Step<'_, '_>) -> Offset {
        let group_id = step.group_id.clone();
        match self {
            Self::Epoch(value) => {
                write(step, &ConsumerGroupMetadataKey { group_id }, value.as_ref(), 0)
            }
            Self::Member(id, value) => {
                let key = ConsumerGroupMemberMetadataKey { group_id, member_id: id.clone() };
                write(step, &key, value.as_deref(), 0)
            }
            Self::TargetEpoch(value) => {
                let key = ConsumerGroupTargetAssignmentMetadataKey { group_id };
                write(step, &key, value.as_ref(), 0)
            }
            Self::Target(id, value) => {
                let member_id = id.clone();
                let key = ConsumerGroupTargetAssignmentMemberKey { group_id, member_id };
                write(step, &key, value.as_ref(), 0)
            }
            Self::Holding(id, value) => {
                let member_id = id.clone();
                let key = ConsumerGroupCurrentMemberAssignmentKey { group_id, member_id };
                write(step, &key, value.as_ref(), 0)
            }
            Self::Regex(regex, value) => {
                let regular_expression = regex.clone();
                let key = ConsumerGroupRegularExpressionKey { group_id, regular_expression };
                write(step, &key, value.as_ref(), 0)
            }
        }
    }

    pub fn is_tombstone(&self) -> bool {
        matches!(
            self,
            Self::Epoch(None)
                | Self::Member(_, None)
                | Self::TargetEpoch(None)
                | Self::Target(_, None)
                | Self::Holding(_, None)
                | Self::Regex(_, None)
        )
    }

    /// The bytes of its strings and arrays, or a few more.
    pub fn content_bytes(&self) -> usize {
        fn of<K: RecordKey>(name: &Str, value: Option<&K::Value>) -> usize {
            name.len() + value.map_or(0, |value| K::encode_value(value, 0).len())
        }
        match self {
            Self::Epoch(_) | Self::TargetEpoch(_) => 0,
            Self::Member(id, it) => of::<ConsumerGroupMemberMetadataKey>(id, it.as_deref()),
            Self::Target(id, it) => of::<ConsumerGroupTargetAssignmentMemberKey>(id, it.as_ref()),
            Self::Holding(id, it) => of::<ConsumerGroupCurrentMemberAssignmentKey>(id, it.as_ref()),
            Self::Regex(regex, it) => of::<ConsumerGroupRegularExpressionKey>(regex, it.as_ref()),
        }
    }
}

fn decode<K: RecordKey>(
    key: &Bytes,
    value: Option<&Bytes>,
) -> Result<(K, Option<K::Value>), DecodeError> {
    Ok((K::decode(key)?, value.map(K::decode_value).transpose()?))
}

fn write<K: RecordKey>(
    step: &mut Step<'_, '_>,
    key: &K,
    value: Option<&K::Value>,
    version: i16,
) -> Offset {
    match value {
        Some(value) => step.write(key, value, version),
        None => step.delete(key),
    }
}
