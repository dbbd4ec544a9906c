//! One group as its members report it, and the rules that every report must keep.

use std::collections::{BTreeMap, BTreeSet};

use crate::coordinators::Partition;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Eager,
    Cooperative,
    /// KIP-848.
    Consumer,
}

#[derive(Debug)]
pub struct Group {
    pub name: String,
    pub protocol: Protocol,
    /// Those that were told to join, and have neither left nor been killed.
    pub members: BTreeMap<String, Member>,
    /// The first offset that no member has read.
    pub unread: BTreeMap<Partition, i64>,
    /// What the coordinator has said is committed. Nothing before it may be read again.
    pub committed: BTreeMap<Partition, i64>,
    /// How often a member has found that it was put out of the group.
    pub losses: usize,
    /// Sessions are so short that a slow member may be put out before it knows.
    pub is_hasty: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub owned: BTreeSet<Partition>,
    /// How many partitions it has gained or given up.
    pub moves: usize,
}

impl Group {
    pub fn new(scenario: &str, protocol: Protocol) -> Self {
        Self {
            name: format!("{scenario}-{}", protocol.name()),
            protocol,
            members: BTreeMap::new(),
            unread: BTreeMap::new(),
            committed: BTreeMap::new(),
            losses: 0,
            is_hasty: false,
        }
    }

    /// Takes in the words of a line of the journal, which the `driver` script describes.
    pub fn observe(&mut self, member: &str, event: &[&str]) {
        match event {
            ["assigned", partitions @ ..] => {
                partitions.iter().for_each(|word| self.assign(member, parse(word)));
            }
            [how @ ("revoked" | "lost"), partitions @ ..] => {
                self.losses += usize::from(*how == "lost" && !partitions.is_empty());
                let member = self.members.get_mut(member).unwrap();
                member.moves +=
                    partitions.iter().filter(|it| member.owned.remove(&parse(it))).count();
            }
            ["read", partition, offset] => {
                self.read(member, parse(partition), offset.parse().unwrap());
            }
            ["left"] => _ = self.members.remove(member),
            _ => panic!("not an event: {event:?}"),
        }
    }

    /// Whether each of the partitions has one owner, and the members have even shares.
    pub fn shares_evenly(&self, partitions: &BTreeSet<&Partition>) -> bool {
        let mut owned: Vec<_> = self.members.values().flat_map(|member| &member.owned).collect();
        owned.sort();
        let shares = || self.members.values().map(|member| member.owned.len());
        owned.iter().eq(partitions) && shares().max() <= shares().min().map(|least| least + 1)
    }

    fn assign(&mut self, member: &str, partition: Partition) {
        for (other, Member { owned, .. }) in &self.members {
            assert!(
                self.is_hasty || other == member || !owned.contains(&partition),
                "in {}, {member} was given {partition:?} while {other} had it",
                self.name
            );
        }
        let member = self.members.get_mut(member).unwrap();
        member.moves += usize::from(member.owned.insert(partition));
    }

    fn read(&mut self, member: &str, partition: Partition, offset: i64) {
        let what = format!("in {}, {member} read {partition:?} at {offset}", self.name);
        assert!(self.members[member].owned.contains(&partition), "{what}, which it does not own");
        let committed = self.committed.get(&partition).copied().unwrap_or(0);
        assert!(offset >= committed, "{what}, though {committed} was committed");
        let unread = self.unread.entry(partition).or_default();
        assert!(offset <= *unread, "{what}, though nobody has read {unread}");
        *unread = (offset + 1).max(*unread);
    }
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Eager => "eager",
            Self::Cooperative => "cooperative",
            Self::Consumer => "consumer",
        }
    }
}

fn parse(word: &str) -> Partition {
    let (topic, index) = word.split_once(':').unwrap();
    (topic.into(), index.parse().unwrap())
}
