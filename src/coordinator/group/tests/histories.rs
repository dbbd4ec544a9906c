//! Random histories of one group whose members speak both protocols.
//!
//! No partition may have two owners, a new coordinator must find what the old one had, and once
//! the disturbances end every partition must have an owner.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use protocol::messages::sync_group::SyncGroupResponse;

use super::super::classic::{read_assignment, write_assignment};
use super::super::state::Membership;
use super::*;

type Partition = (TopicId, PartitionIndex);

/// An eager consumer: it gives up everything before it joins.
#[derive(Default)]
struct Classic {
    joined: JoinGroupResponse,
    is_settled: bool,
    joining: Option<Pending<JoinGroupResponse>>,
    syncing: Option<Pending<SyncGroupResponse>>,
    owned: Vec<Partition>,
}

impl Classic {
    fn act(&mut self, rig: &mut Rig) {
        let refusal = |error| JoinGroup::refusal(error, self.joined.member_id.clone());
        if let Some(joining) = &mut self.joining {
            let Some(answer) = joining.poll() else { return };
            (self.joined, self.joining) = (answer.unwrap_or_else(refusal), None);
            match self.joined.error_code {
                E::NONE => self.syncing = Some(rig.send(self.assign(rig))),
                E::UNKNOWN_MEMBER_ID => self.joined.member_id = Str::default(),
                _ => {}
            }
        } else if let Some(syncing) = &mut self.syncing {
            let Some(answer) = syncing.poll() else { return };
            (self.is_settled, self.syncing) = (answer.is_ok(), None);
            let assignment = read_assignment(&answer.unwrap_or_default().assignment, &rig.image);
            for (topic_id, indexes) in assignment.unwrap() {
                self.owned.extend(indexes.into_iter().map(|index| (topic_id, index)));
            }
        } else if !self.is_settled || rig.call(heartbeat(&self.joined)).is_error() {
            self.rejoin(rig);
        }
    }

    fn rejoin(&mut self, rig: &mut Rig) {
        let join = JoinGroup::new(join_request(&self.joined.member_id), 9, Client::default());
        let (joined, joining) = (self.joined.clone(), Some(rig.send(join)));
        *self = Self { joined, joining, ..Self::default() };
    }

    fn assign(&self, rig: &Rig) -> SyncGroup {
        let (topic, members) = (rig.image.topic(&TOPIC).unwrap(), &self.joined.members);
        let shares = members.iter().enumerate().map(|(place, member)| {
            let indexes = (place..topic.partitions.len()).step_by(members.len());
            let share = [(topic.id, indexes.map(|index| PartitionIndex(index as i32)).collect())];
            (&member.member_id, write_assignment(&share.into(), &member.metadata, &rig.image))
        });
        sync(&self.joined, &shares.collect::<Vec<_>>())
    }
}

struct History {
    rig: Rig,
    rng: Rng,
    classics: Vec<Classic>,
    consumers: Vec<Consumer>,
    /// A log with transactions cannot be compacted by the rig.
    has_transactions: bool,
    acknowledged: BTreeMap<i32, i64>,
    joins: usize,
}

impl History {
    fn step(&mut self) {
        let Self { rig, rng, classics, consumers, .. } = self;
        let classic = (!classics.is_empty()).then(|| rng.usize(..classics.len()));
        let consumer = (!consumers.is_empty()).then(|| rng.usize(..consumers.len()));
        match (rng.u32(..100), classic, consumer) {
            (0..30, Some(place), _) => classics[place].act(rig),
            (30..55, _, Some(place)) => _ = consumers[place].beat(rig),
            // The answer is lost.
            (55..58, _, Some(place)) => _ = rig.call(consumers[place].call()),
            (58..62, ..) if classics.len() < 4 => classics.push(Classic::default()),
            (62..65, ..) if consumers.len() < 4 => self.add_consumer(),
            (65..68, Some(place), _) => {
                let id = classics.remove(place).joined.member_id;
                rng.bool().then(|| rig.call(leave(&id)));
            }
            (68..73, _, Some(place)) => {
                let mut member = consumers.remove(place);
                let epoch = if member.request.instance_id.is_some() { -2 } else { -1 };
                rng.bool().then(|| member.leave(rig, epoch));
            }
            (73..75, _, Some(place)) => {
                let regex = ["", "top.*", "other|topic"][rng.usize(..3)];
                consumers[place].request.subscribed_topic_regex = Some(regex.into());
            }
            (75..77, ..) => {
                _ = rig.set_topic(
                    "other",
                    rig.image.topic("other").map_or(1, |it| it.partitions.len() as i32 + 1),
                )
            }
            (77..78, ..) if rig.image.topic("other").is_some() => rig.delete_topic("other"),
            (78..85, ..) => self.commit(),
            (85..88, ..) => self.fail_over(),
            _ => rig.pass(Duration::from_millis(rng.u64(..8000))),
        }
    }

    fn add_consumer(&mut self) {
        self.joins += 1;
        let mut member = Consumer::new(&format!("consumer-{}", self.joins));
        member.request.instance_id = ["i", "j"].get(self.rng.usize(..4)).map(|&it| it.into());
        member.request.server_assignor = self.rng.bool().then(|| "range".into());
        self.consumers.push(member);
    }

    fn commit(&mut self) {
        let Self { rig, rng, .. } = self;
        let (index, offset, producer) = (rng.i32(0..2), rng.i64(0..1000), rng.i64(0..2));
        if self.has_transactions && rng.bool() {
            match rng.bool() {
                true => rig.call(rig.commit_in(producer, &[(2 + index, offset)])),
                false => rig.write_marker(
                    ProducerId(producer),
                    [Outcome::Commit, Outcome::Abort][index as usize],
                ),
            }
            return;
        }
        let mut commit = rig.commit_of(&TOPIC, &[(index, offset)]);
        if let Some(Consumer { request }) = self.consumers.first() {
            commit.request.member_id = request.member_id.clone();
            commit.request.generation_id_or_member_epoch = request.member_epoch;
        }
        if rig.send(commit).poll() == Some(Ok(())) {
            self.acknowledged.insert(index, offset);
        }
    }

    fn fail_over(&mut self) {
        let rig = &mut self.rig;
        let before = durable(rig);
        if !self.has_transactions && self.rng.bool() {
            rig.compact(self.rng.bool());
        }
        rig.fail_over();
        let after = durable(rig);
        assert_eq!(before.0, after.0);
        assert!(before.1.is_none() || before.1 == after.1, "{:?}\n{:?}", before.1, after.1);
        for (index, offset) in &self.acknowledged {
            assert_eq!(rig.fetch(*index, false), Ok(*offset));
        }
    }

    /// A member that has been removed has lost its partitions, and has been silent or will be told.
    fn owned(&mut self) -> BTreeSet<Partition> {
        let members: Vec<_> = match self.rig.state().table.get(&GROUP).map(|it| &it.membership) {
            Some(Membership::Classic(group)) => group.members.keys().cloned().collect(),
            Some(Membership::Consumer(group)) => group.members.keys().cloned().collect(),
            None => Vec::new(),
        };
        for member in self.classics.iter_mut().filter(|it| !members.contains(&it.joined.member_id))
        {
            (member.owned, member.is_settled, member.syncing) = Default::default();
        }
        for member in
            self.consumers.iter_mut().filter(|it| !members.contains(&it.request.member_id))
        {
            member.request.topic_partitions = Some(Vec::new());
        }
        let classics = self.classics.iter().flat_map(|member| member.owned.clone());
        let all: Vec<_> = classics.chain(self.consumers.iter().flat_map(Consumer::owned)).collect();
        let distinct = BTreeSet::from_iter(all.iter().copied());
        assert_eq!(distinct.len(), all.len(), "a partition has two owners: {all:?}");
        distinct
    }

    fn settle(&mut self) {
        for _ in 0..80 {
            self.classics.iter_mut().for_each(|member| member.act(&mut self.rig));
            self.consumers.iter_mut().for_each(|member| _ = member.beat(&mut self.rig));
            self.rig.pass(Duration::from_secs(2));
            self.owned();
        }
        let id = self.rig.image.topic(&TOPIC).unwrap().id;
        let owned = self.owned().into_iter().filter(|(topic_id, _)| *topic_id == id).count();
        assert_eq!(owned, if self.classics.len() + self.consumers.len() == 0 { 0 } else { 4 });
    }
}

/// The offsets, and the members unless a classic rebalance has run ahead of its record.
fn durable(rig: &Rig) -> (String, Option<String>) {
    let groups = rig.state();
    let blank = Group::default();
    let group = groups.table.get(&GROUP).unwrap_or(&blank);
    let bytes = if group.exists() { GROUP.len() + group.bytes() } else { 0 };
    assert_eq!(groups.table.bytes(), bytes);
    let members = match &group.membership {
        Membership::Classic(it) if it.state().ends_with("Rebalance") => None,
        Membership::Classic(it) => Some(format!("{:?}", it.snapshot())),
        Membership::Consumer(it) => Some(it.durable()),
    };
    (format!("{:?}", group.offsets), members)
}

/// `GROUP_SEEDS=1000..9000` runs other seeds.
#[test]
fn random_histories_keep_the_invariants() {
    let seeds = std::env::var("GROUP_SEEDS").unwrap_or("0..60".into());
    let (first, end) = seeds.split_once("..").expect("GROUP_SEEDS is a range");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let interval = ["0", "1000"][rng.usize(..2)];
        let delay = ["0", "3000"][rng.usize(..2)];
        let mut history = History {
            rig: rig(&[
                ("group.consumer.assignment.interval.ms", interval),
                ("group.initial.rebalance.delay.ms", delay),
            ]),
            has_transactions: rng.bool(),
            rng,
            classics: Vec::new(),
            consumers: Vec::new(),
            acknowledged: BTreeMap::new(),
            joins: 0,
        };
        for _ in 0..500 {
            history.step();
            history.owned();
        }
        history.settle();
    }
}
