//! Adding and removing voters, and rebuilding a quorum from one.

use std::path::Path;
use std::time::Duration;

use protocol::{BrokerId, ErrorCode};

use super::rig::{DIRECTORY, ELECTION_TIMEOUT, Process, Rig, millis};
use crate::host::Host;
use crate::metadata::{ClusterRecord, Record};
use crate::peer::Generation;
use crate::quorum::{Identity, MetadataCopy, MetadataOffset, Quorum, Rescue, VoterChange, found};
use crate::sim::{Conditions, Crash};

impl Rig {
    /// The first `founders` name each other. The rest know only those nodes' addresses.
    fn with_spares(seed: u64, founders: usize, size: usize) -> Self {
        let mut rig = Self::new(seed, size);
        for (index, node) in rig.nodes.iter_mut().enumerate() {
            node.config.voters.truncate(founders);
            if index >= founders {
                node.config.bootstrap = node.config.voters.drain(..).map(|(_, at)| at).collect();
            }
        }
        rig
    }

    fn identity(&self, index: usize) -> Identity {
        self.raft(index).0.voter.borrow().identity
    }

    fn voter_ids(&self) -> Vec<usize> {
        let voters = self.raft(self.leader()).roll().voters;
        voters.iter().map(|(id, _)| id.0 as usize).collect()
    }

    /// Asks one leader after another, as a broker does.
    fn change(&self, change: VoterChange) -> Result<(), ErrorCode> {
        let outcome = self.wait("an answer", || {
            let Process { host, raft } = self.process(self.active()?)?;
            host.block_on(raft.change_voters(change, 3 * ELECTION_TIMEOUT))?.ok()
        });
        outcome.map_err(|refusal| refusal.code)
    }

    fn add(&self, index: usize) -> Result<(), ErrorCode> {
        self.change(VoterChange::Add(self.identity(index)))
    }

    fn remove(&self, index: usize) -> Result<(), ErrorCode> {
        self.change(VoterChange::Remove(self.identity(index)))
    }

    fn name_cluster(&self) {
        let Process { host, raft } = self.process(self.leader()).unwrap();
        let cluster = vec![Record::Cluster(ClusterRecord { id: "one".into() })];
        host.block_on(raft.commit(raft.view().epoch, cluster)).unwrap().unwrap();
    }
}

#[test]
fn a_slow_snapshot_is_taken_from_a_leader_that_is_no_founder() {
    let mut rig = Rig::with_spares(1, 2, 4);
    rig.nodes[3].config.bootstrap = Vec::from_iter(rig.nodes[2].config.address.clone());
    (0..3).for_each(|index| rig.start(index));
    rig.commit(0);
    assert_eq!([rig.add(2), rig.remove(0), rig.remove(1)], [Ok(()); 3]);
    (0..2).for_each(|index| rig.machine(index).kill());
    (0..4).for_each(|_| rig.commit(3 << 20));
    let (offset, began) = (rig.view(2).offset, rig.world.elapsed());
    assert!(rig.raft(2).records_after(MetadataOffset(0), 0).is_none());

    rig.world.change_conditions(|conditions| conditions.socket_buffer_bytes = 64);
    rig.start(3);
    rig.wait("the snapshot", || (rig.view(3).offset >= offset).then_some(()));
    assert!(rig.world.elapsed() > began + 2 * ELECTION_TIMEOUT, "it was not slow");
}

#[test]
fn every_voter_can_be_replaced_and_the_new_ones_find_each_other_again() {
    let rig = Rig::with_spares(1, 3, 6);
    (0..3).for_each(|index| rig.start(index));
    for (old, new) in (0..3).zip(3..) {
        rig.commit(5000);
        rig.start(new);
        assert_eq!(rig.add(new), Ok(()));
        assert_eq!(rig.remove(old), Ok(()));
        rig.machine(old).kill();
        assert_eq!(rig.change(VoterChange::Unregister(BrokerId(old as i32))), Ok(()));
    }
    assert_eq!(rig.raft(rig.leader()).describe().learners, []);
    (3..6).for_each(|index| rig.machine(index).cut_power());
    (3..6).for_each(|index| rig.start(index));
    rig.commit(0);
    assert_eq!(rig.voter_ids(), [3, 4, 5]);
}

#[test]
fn a_voter_that_has_slept_through_every_change_follows_strangers() {
    let rig = Rig::with_spares(1, 3, 5);
    (0..5).for_each(|index| rig.start(index));
    rig.commit(0);
    rig.machine(2).kill();
    assert_eq!([rig.add(3), rig.add(4), rig.remove(0), rig.remove(1)], [Ok(()); 4]);
    let gone = [0, 1, if rig.leader() == 3 { 4 } else { 3 }];
    gone.into_iter().for_each(|index| rig.machine(index).kill());
    rig.start(2);
    rig.wait("a commit", || rig.try_commit(rig.active()?, 0)?.ok());
    assert_eq!(rig.voter_ids(), [2, 3, 4]);
}

#[test]
fn the_leader_hands_over_before_it_is_removed() {
    let rig = Rig::running(1, 3);
    for _ in 0..2 {
        let (leader, began) = (rig.leader(), rig.world.elapsed());
        assert_eq!(rig.remove(leader), Ok(()));
        rig.machine(leader).kill();
        rig.commit(0);
        assert!(rig.world.elapsed() - began < ELECTION_TIMEOUT / 2);
    }
    assert_eq!(rig.remove(rig.leader()), Err(ErrorCode::VOTER_NOT_FOUND));
}

#[test]
fn no_change_leaves_the_voters_without_a_majority() {
    let rig = Rig::with_spares(1, 3, 4);
    (0..4).for_each(|index| rig.start(index));
    rig.commit(0);
    let [dead, other] = rig.others(rig.leader())[..2].try_into().unwrap();
    let (dead_voter, spare) = (rig.identity(dead), rig.identity(3));
    rig.machine(dead).kill();
    rig.machine(3).kill();
    rig.world.run_for(2 * ELECTION_TIMEOUT);
    assert_eq!(rig.change(VoterChange::Add(spare)), Err(ErrorCode::REQUEST_TIMED_OUT));
    assert_eq!(rig.remove(other), Err(ErrorCode::INVALID_REQUEST));
    assert_eq!(rig.remove(rig.leader()), Err(ErrorCode::INVALID_REQUEST));
    assert_eq!(rig.add(other), Err(ErrorCode::DUPLICATE_VOTER));
    let unregistration = VoterChange::Unregister(dead_voter.node_id);
    assert_eq!(rig.change(unregistration), Err(ErrorCode::INVALID_REQUEST));
    assert_eq!(
        [VoterChange::Remove(dead_voter), unregistration].map(|it| rig.change(it)),
        [Ok(()); 2]
    );
    assert_eq!(rig.change(unregistration), Err(ErrorCode::CONTROLLER_ID_NOT_REGISTERED));
}

#[test]
fn bootstrap_servers_found_nothing_and_a_seat_is_claimed_only_once() {
    let mut rig = Rig::new(1, 3);
    for node in &mut rig.nodes {
        node.config.bootstrap = node.config.voters.drain(..).map(|(_, at)| at).collect();
        node.config.auto_join = true;
    }
    (0..3).for_each(|index| rig.start(index));
    rig.world.run_for(5 * ELECTION_TIMEOUT);
    assert_eq!(rig.active(), None);

    rig.machine(0).kill();
    let host = rig.machine(0).start();
    let found = || host.block_on(found(&host, Path::new(DIRECTORY), BrokerId(0))).unwrap().unwrap();
    assert_eq!([found(), found()], [true, false]);
    rig.machine(0).kill();
    rig.start(0);
    rig.converge();

    rig.commit(0);
    rig.wipe(0);
    rig.start(0);
    rig.converge();
    assert_eq!(rig.remove(1), Ok(()));
    assert_eq!(rig.change(VoterChange::Unregister(BrokerId(1))), Ok(()));
    rig.world.run_for(5 * ELECTION_TIMEOUT);
    assert_eq!(rig.voter_ids(), [0, 2]);
}

#[test]
fn a_newcomer_with_a_running_voters_id_disturbs_nobody() {
    let mut rig = Rig::with_spares(1, 3, 4);
    (0..3).for_each(|index| rig.start(index));
    rig.commit(0);
    for namesake in 0..3 {
        rig.world.run_for(ELECTION_TIMEOUT);
        let before = rig.view(rig.leader());
        rig.nodes[3].config.node_id = BrokerId(namesake);
        rig.start(3);
        rig.world.run_for(5 * ELECTION_TIMEOUT);
        let after = rig.view(rig.leader());
        assert_eq!((after.epoch, after.offset), (before.epoch, before.offset));
        rig.wipe(3);
    }
}

#[test]
fn a_voter_that_would_found_a_quorum_alone_gets_no_company() {
    let mut rig = Rig::with_spares(1, 1, 2);
    (0..2).for_each(|index| rig.start(index));
    assert_eq!(rig.add(1), Err(ErrorCode::UNSUPPORTED_VERSION));

    rig.machine(0).kill();
    let other = rig.nodes[1].config.address.clone();
    (rig.nodes[0].config.voters, rig.nodes[0].config.bootstrap) = (vec![], Vec::from_iter(other));
    rig.start(0);
    assert_eq!(rig.add(1), Ok(()));
    rig.converge();
}

#[test]
fn a_rescue_takes_the_best_metadata_and_the_old_voters_give_up() {
    let mut rig = Rig::running(1, 3);
    rig.name_cluster();
    rig.commit(0);
    rig.converge();
    let old = rig.view(0);
    rig.machine(0).kill();
    rig.wait("a commit", || rig.try_commit(rig.active()?, 0)?.ok());
    let new = rig.view(rig.leader());
    (1..3).for_each(|index| rig.machine(index).kill());

    let host = rig.machine(0).start();
    let rescue = async {
        let mut rescue = Rescue::open(&host, Path::new(DIRECTORY)).await.unwrap();
        assert!(rescue.image == *old.image);
        for (offset, image) in [(new.offset, &new.image), (MetadataOffset(1), &old.image)] {
            let copy = MetadataCopy {
                generation: Generation::default(),
                offset,
                records: image.records(),
            };
            rescue.consider(Path::new("copy"), copy).unwrap();
        }
        assert!(rescue.image == *new.image);
        rescue.carry_out(&host).await.unwrap();
    };
    host.block_on(rescue).unwrap();
    rig.machine(0).kill();

    // Out of its reach, the two others cannot know.
    rig.isolate(0);
    (0..3).for_each(|index| rig.start(index));
    rig.wait("both quorums", || {
        (rig.view(0).is_active && rig.view(1).leader.is_some()).then_some(())
    });
    assert!(rig.view(0).offset > new.offset && rig.view(0).epoch > rig.view(1).epoch);
    rig.world.heal_all();
    for index in 1..3 {
        let Process { host, raft } = rig.process(index).unwrap();
        let error = host.block_on(raft.failed()).unwrap().to_string();
        assert!(error.contains("replaced this one by a rescue"), "{error}");
        rig.wipe(index);
    }
    // An empty node passes through no state of the old history.
    rig.history = Default::default();
    (1..3).for_each(|index| rig.start(index));
    rig.converge();
}

/// `QUORUM_SEEDS` applies here too.
#[test]
fn voters_change_under_faults() {
    let seeds = super::faults::seeds(6);
    let changes: usize = seeds.clone().map(change_under_faults).sum();
    assert!(changes > seeds.count(), "only {changes} changes were made");
}

/// Returns how often the voters were seen to have changed.
fn change_under_faults(seed: u64) -> usize {
    const SIZE: usize = 5;
    let mut rig = Rig::with_spares(seed, 3, SIZE);
    let addresses = Vec::from_iter(rig.nodes.iter().flat_map(|node| node.config.address.clone()));
    (0..SIZE).for_each(|index| rig.start(index));
    rig.commit(0);
    // As the manual says to, once a cluster is founded.
    for node in &mut rig.nodes {
        (node.config.voters, node.config.bootstrap) = (Vec::new(), addresses.clone());
    }
    let (mut rng, mut seen, mut may_wipe) = (rig.world.rng(), Vec::new(), true);
    rig.world.change_conditions(|conditions| {
        conditions.network_delay_max = millis(rng.u64(1..10));
        conditions.sync_delay_max = millis(rng.u64(1..20));
        conditions.loss_chance = [0.0, 0.01][rng.usize(..2)];
    });
    let revive = |index: usize| match rig.machine(index).is_running() {
        true => rig.machine(index).resume(),
        false => rig.start(index),
    };
    for _ in 0..60 {
        // A deposed leader is asked too.
        for Process { host, raft } in (0..SIZE).filter_map(|index| rig.process(index)) {
            let (description, history) = (raft.describe(), rig.history.clone());
            let named = |members: &[crate::quorum::MemberDescription]| {
                Vec::from_iter(
                    members
                        .iter()
                        .map(|it| Identity { node_id: it.node_id, directory_id: it.directory_id }),
                )
            };
            let (voters, learners) = (named(&description.voters), named(&description.learners));
            let change = match rng.usize(..5) {
                0 | 1 => rng.choice(learners).map(VoterChange::Add),
                2 | 3 => rng.choice(voters.clone()).map(VoterChange::Remove),
                _ => rng.choice(learners).map(|it| VoterChange::Unregister(it.node_id)),
            };
            if raft.view().is_active {
                seen.push(voters);
                host.spawn(async move {
                    _ = history.commit(&raft, 500).await;
                    if let Some(change) = change {
                        _ = raft.change_voters(change, Duration::ZERO).await;
                    }
                });
            }
        }
        let wait_ms_max = [10, 50, 500, 2500][rng.usize(..4)];
        rig.world.run_for(millis(rng.u64(..wait_ms_max)));
        let index = rig.active().filter(|_| rng.bool()).unwrap_or(rng.usize(..SIZE));
        let (machine, crash) = (rig.machine(index), [Crash::Kill, Crash::PowerCut][rng.usize(..2)]);
        match rng.usize(..12) {
            0 => machine.crash(crash),
            1 => machine.crash_after(rng.u64(..8), crash),
            2 => machine.pause(),
            3 => rig.world.cut(machine, rig.machine(rig.others(index)[rng.usize(..SIZE - 1)])),
            4 => rig.isolate(index),
            // Only a quorum of three or more, with no change under way, promises to outlive it.
            5 if may_wipe => {
                (0..SIZE).for_each(|index| _ = rig.machine(index).cancel_faults());
                rig.world.heal_all();
                (0..SIZE).for_each(revive);
                rig.world.run_for(5 * ELECTION_TIMEOUT);
                if rig.voter_ids().len() >= 3 {
                    may_wipe = false;
                    rig.wipe(index);
                }
            }
            _ => {
                rig.world.heal_all();
                (0..SIZE).for_each(revive);
            }
        }
    }

    rig.world.change_conditions(|conditions| *conditions = Conditions::default());
    (0..SIZE).for_each(|index| _ = rig.machine(index).cancel_faults());
    rig.world.heal_all();
    (0..SIZE).for_each(revive);
    rig.world.run_for(5 * ELECTION_TIMEOUT);
    for index in 0..SIZE {
        let outcome = rig.add(index);
        assert!(
            matches!(outcome, Ok(()) | Err(ErrorCode::DUPLICATE_VOTER)),
            "seed {seed}: {outcome:?}"
        );
    }
    rig.commit(0);
    rig.converge();
    seen.dedup();
    seen.len() - 1
}
