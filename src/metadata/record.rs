//! The changes that the controller decides and every broker replays, and their form as bytes.

use bytes::Bytes;
use protocol::{BrokerId, DecodeError, PartitionIndex, Reader, Str, TopicId, Wire, Writer};

use super::{Broker, Features, Partition, ScramRecord};
use crate::acl::Acl;
use crate::quota::QuotaRecord;

/// Declares [`Record`]. Each is written as its type, its version and its fields, whatever the
/// version of the format around it.
macro_rules! records {
    ($($(#[$doc:meta])* $variant:ident($body:ty): type $type:literal, version $version:literal;)*) => {
        /// One change to the cluster's metadata.
        #[derive(Clone, Debug, PartialEq)]
        pub(crate) enum Record {
            $($(#[$doc])* $variant($body),)*
        }

        #[cfg(test)]
        impl Record {
            /// Each type, with the version in which it is written.
            pub const KINDS: &[(u8, u8)] = &[$(($type, $version)),*];
        }

        impl Wire for Record {
            fn write(&self, writer: &mut Writer<'_>) {
                let (record_type, version, body): (u8, u8, _) = match self {
                    $(Self::$variant(body) => ($type, $version, protocol::encode(body, $version)),)*
                };
                writer.write(&record_type);
                writer.write(&version);
                writer.write(&body);
            }

            fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                let (record_type, version): (u8, u8) = reader.read()?;
                let body: Bytes = reader.read()?;
                match (record_type, version) {
                    $(($type, ..=$version) => {
                        protocol::decode(body, version.into()).map(Self::$variant)
                    })*
                    $(($type, _))|* => Err(unknown("a metadata record's version", version)),
                    _ => Err(unknown("a metadata record's type", record_type)),
                }
            }
        }
    };
}

records! {
    /// The whole state of a broker that has started, or whose status has changed.
    Broker(Broker): type 0, version 0;
    /// A topic is born. Its settings and partitions follow.
    Topic(TopicRecord): type 1, version 0;
    /// The whole state of a partition that exists, or of a topic's next one.
    Partition(PartitionRecord): type 2, version 0;
    /// A topic is gone, with its partitions and settings.
    RemoveTopic(RemoveTopicRecord): type 3, version 0;
    Config(ConfigRecord): type 4, version 0;
    /// A block of producer ids was handed out.
    ProducerIds(ProducerIdsRecord): type 5, version 0;
    /// The cluster is born. Its first active controller writes this.
    Cluster(ClusterRecord): type 6, version 0;
    /// An id was handed to a broker that had none.
    BrokerIds(BrokerIdsRecord): type 7, version 0;
    /// A user's credential for one SCRAM mechanism is set or removed.
    Scram(ScramRecord): type 10, version 0;
    Quota(QuotaRecord): type 13, version 0;
    Acl(Acl): type 11, version 0;
    RemoveAcl(Acl): type 12, version 0;
    Features(Features): type 20, version 0;
}

protocol::message! {
    pub(crate) struct TopicRecord {
        pub id: TopicId,
        pub name: Str,
    }

    pub(crate) struct PartitionRecord {
        pub topic_id: TopicId,
        pub index: PartitionIndex,
        pub partition: Partition,
    }

    pub(crate) struct RemoveTopicRecord {
        pub id: TopicId,
    }

    pub(crate) struct ConfigRecord {
        pub target: ConfigTarget,
        pub name: Str,
        /// `None` removes the override.
        pub value: Option<Str>,
    }

    pub(crate) struct ProducerIdsRecord {
        /// Every id below this one is taken.
        pub next: i64,
    }

    pub(crate) struct BrokerIdsRecord {
        /// No id above this one has been handed out.
        pub last: BrokerId,
    }

    pub(crate) struct ClusterRecord {
        pub id: Str,
    }
}

/// Whose setting a [`ConfigRecord`] changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum ConfigTarget {
    /// The defaults of all brokers.
    #[default]
    Cluster,
    Broker(BrokerId),
    Topic(TopicId),
    Group(Str),
}

impl ConfigTarget {
    /// The record that sets `name`, or without a value removes it.
    pub fn record(&self, name: &Str, value: Option<&Str>) -> Record {
        let (target, name, value) = (self.clone(), name.clone(), value.cloned());
        Record::Config(ConfigRecord { target, name, value })
    }
}

impl Wire for ConfigTarget {
    fn write(&self, writer: &mut Writer<'_>) {
        match *self {
            Self::Cluster => writer.write(&0u8),
            Self::Broker(id) => writer.write(&(1u8, id)),
            Self::Topic(id) => writer.write(&(2u8, id)),
            Self::Group(ref id) => writer.write(&(3u8, id.clone())),
        }
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        match reader.read::<u8>()? {
            0 => Ok(Self::Cluster),
            1 => reader.read().map(Self::Broker),
            2 => reader.read().map(Self::Topic),
            3 => reader.read().map(Self::Group),
            variant => Err(unknown("the target of a setting", variant)),
        }
    }
}

fn unknown(of: &'static str, variant: u8) -> DecodeError {
    DecodeError::UnknownVariant { of, variant: variant.into() }
}
