//! Following the leaders of some topics' partitions, and asking each about its own.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
};
use protocol::messages::metadata::{MetadataResponsePartition, MetadataResponseTopic};
use protocol::{ApiKey, BrokerId, ErrorCode, LeaderEpoch, Offset, PartitionIndex, Request, Str};

use crate::{Cluster, Error, Target, check};

/// How soon partitions that are added to a topic are noticed.
const METADATA_AGE_MAX: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: Str,
    pub index: PartitionIndex,
}

impl Partition {
    pub fn new(topic: &Str, index: PartitionIndex) -> Self {
        Self { topic: topic.clone(), index }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic.escape_debug(), self.index)
    }
}

/// Numbered as on the wire, as is the next.
#[derive(Clone, Copy)]
pub enum Isolation {
    Uncommitted = 0,
    Committed = 1,
}

#[derive(Clone, Copy)]
pub enum Bound {
    Start = -2,
    End = -1,
}

impl Cluster {
    /// Looks these topics up, now and from now on. Some may not exist.
    pub fn follow(&mut self, topics: impl IntoIterator<Item = Str>) -> Result<(), Error> {
        topics.into_iter().for_each(|topic| _ = self.topics.entry(topic).or_default());
        self.refresh()
    }

    /// Follows a topic that must exist.
    pub fn follow_existing(&mut self, topic: &Str) -> Result<&MetadataResponseTopic, Error> {
        self.follow([topic.clone()])?;
        match &self.topics[topic] {
            found if found.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => {
                Err(Error::NoTopic(topic.to_string()))
            }
            found => check(ApiKey::METADATA, found.error_code, None).map(|()| found),
        }
    }

    /// If that fails, what is known stays.
    pub fn refresh_if_old(&mut self) {
        if self.refreshed.elapsed() > METADATA_AGE_MAX {
            _ = self.refresh();
        }
    }

    pub(crate) fn refresh(&mut self) -> Result<(), Error> {
        self.refreshed = Instant::now();
        let names = Vec::from_iter(self.topics.keys().cloned());
        for found in self.metadata(Some(&names))?.topics {
            if let Some(known) = found.name.as_ref().and_then(|name| self.topics.get_mut(name)) {
                update(known, found);
            }
        }
        Ok(())
    }

    /// 0 for a topic that is not followed, or has never been found.
    pub fn count_partitions(&self, topic: &str) -> usize {
        self.topics.get(topic).map_or(0, |topic| topic.partitions.len())
    }

    pub fn partitions(&self, topic: &Str) -> Vec<Partition> {
        let indexes = 0..self.count_partitions(topic) as i32;
        indexes.map(|index| Partition::new(topic, PartitionIndex(index))).collect()
    }

    /// Sends each leader one request, made of the `entries` for its partitions by topic, and then
    /// takes all the answers. `entries` are given the leader's epoch.
    pub fn ask_leaders<'a, R: Request, T>(
        &mut self,
        version_max: i16,
        partitions: impl IntoIterator<Item = &'a Partition>,
        mut entry: impl FnMut(&Partition, LeaderEpoch) -> T,
        request: impl Fn(BTreeMap<Str, Vec<T>>) -> R,
    ) -> Vec<Result<R::Response, Error>> {
        let (mut led, mut answers) = (BTreeMap::<_, BTreeMap<_, Vec<_>>>::new(), Vec::new());
        for partition in partitions {
            let Some(state) = self.state(partition).filter(|it| it.leader_id != BrokerId::NONE)
            else {
                answers.push(Err(Error::NoRoute(format!("{partition} has no leader"))));
                continue;
            };
            let entries = led.entry(state.leader_id).or_default().entry(partition.topic.clone());
            entries.or_default().push(entry(partition, state.leader_epoch));
        }

        let mut asked = Vec::new();
        for (leader, entries) in led {
            let sent = self.with(Target::Broker(leader), |connection| {
                let version = connection.versions.newest::<R>()?.min(version_max);
                connection.send(version, &request(entries)).map(|()| version)
            });
            asked.push((Target::Broker(leader), sent));
        }
        answers.extend(asked.into_iter().map(|(leader, sent)| {
            sent.and_then(|version| {
                self.with(leader, |connection| connection.receive::<R>(version))
            })
        }));
        answers
    }

    /// Adds a bound of each partition that `found` lacks. If it fails, it has added those it could.
    pub fn list_offsets(
        &mut self,
        partitions: &[Partition],
        bound: Bound,
        isolation: Isolation,
        found: &mut BTreeMap<Partition, Offset>,
    ) -> Result<(), Error> {
        const API: ApiKey = ApiKey::LIST_OFFSETS;
        let timeout_ms = self.settings.broker_timeout_ms();
        let answers = self.ask_leaders(
            i16::MAX,
            partitions.iter().filter(|partition| !found.contains_key(partition)),
            |partition, current_leader_epoch| ListOffsetsPartition {
                partition_index: partition.index,
                current_leader_epoch,
                timestamp: bound as i64,
            },
            |topics| ListOffsetsRequest {
                replica_id: BrokerId::NONE,
                isolation_level: isolation as i8,
                topics: (topics.into_iter())
                    .map(|(name, partitions)| ListOffsetsTopic { name, partitions })
                    .collect(),
                timeout_ms,
            },
        );
        let mut outcome = Ok(());
        for answer in answers {
            let Ok(response) = answer.map_err(|error| outcome = Err(error)) else { continue };
            for topic in response.topics {
                for entry in topic.partitions {
                    let partition = Partition::new(&topic.name, entry.partition_index);
                    match check(API, entry.error_code, None) {
                        Ok(()) => _ = found.insert(partition, entry.offset),
                        refusal => outcome = refusal,
                    }
                }
            }
        }
        outcome?;
        let is_whole = partitions.iter().all(|partition| found.contains_key(partition));
        if is_whole { Ok(()) } else { Err(Error::Mismatched(API)) }
    }

    fn state(&self, partition: &Partition) -> Option<&MetadataResponsePartition> {
        self.topics.get(&partition.topic)?.partitions.get(partition.index.0 as usize)
    }
}

/// A broker that lags must not take back what another has said.
fn update(known: &mut MetadataResponseTopic, mut found: MetadataResponseTopic) {
    found.partitions.sort_unstable_by_key(|partition| partition.partition_index);
    if found.error_code.is_error() {
        known.error_code = found.error_code;
        return;
    }
    if found.topic_id == known.topic_id {
        for (index, old) in known.partitions.drain(..).enumerate() {
            match found.partitions.get_mut(index) {
                Some(new) if new.leader_epoch >= old.leader_epoch => {}
                Some(new) => *new = old,
                None => found.partitions.push(old),
            }
        }
    }
    *known = found;
}

#[cfg(test)]
mod tests {
    use protocol::{TopicId, Uuid};

    use super::*;

    fn topic(id: u8, epochs: &[i32]) -> MetadataResponseTopic {
        let partitions = (0..).zip(epochs).map(|(index, &epoch)| MetadataResponsePartition {
            partition_index: PartitionIndex(index),
            leader_epoch: LeaderEpoch(epoch),
            ..Default::default()
        });
        let topic_id = TopicId(Uuid([id; 16]));
        MetadataResponseTopic { topic_id, partitions: partitions.collect(), ..Default::default() }
    }

    #[test]
    fn older_metadata_is_taken_only_for_a_new_topic_of_the_same_name() {
        let mut known = topic(1, &[3, 3, 3]);
        update(&mut known, topic(1, &[2, 4]));
        assert_eq!(known, topic(1, &[3, 4, 3]));
        update(&mut known, topic(2, &[0]));
        assert_eq!(known, topic(2, &[0]));
    }
}
