//! Founding a quorum, and entering one with an empty disk or the wrong one.

use super::rig::{ELECTION_TIMEOUT, Rig, log_path, millis};
use crate::metadata::{ClusterRecord, Record};
use crate::quorum::{MetadataOffset, Quorum};
use crate::sim::Crash;

fn has_no_leader(rig: &Rig) -> bool {
    (0..100).all(|_| {
        rig.world.run_for(ELECTION_TIMEOUT / 10);
        rig.active().is_none()
    })
}

#[test]
fn founding_waits_for_every_voter_and_is_then_quick() {
    let rig = Rig::new(1, 3);
    (0..2).for_each(|index| rig.start(index));
    assert!(has_no_leader(&rig));
    rig.start(2);
    let began = rig.world.elapsed();
    rig.commit(0);
    assert!(rig.world.elapsed() - began < millis(100));
    rig.converge();
}

#[test]
fn a_crash_or_a_wipe_in_the_middle_of_founding_leaves_one_quorum() {
    for seed in 0..180 {
        let rig = Rig::new(seed, 3);
        let (victim, mutations) = (seed as usize % 3, seed / 3 % 20);
        rig.machine(victim)
            .crash_after(mutations, [Crash::Kill, Crash::PowerCut][rig.world.rng().usize(..2)]);
        (0..3).for_each(|index| rig.start(index));
        rig.wait("the crash", || {
            rig.active().map(|leader| rig.try_commit(leader, 0));
            (!rig.machine(victim).is_running()).then_some(())
        });
        if seed >= 60 {
            rig.wipe(victim);
        }
        rig.start(victim);
        rig.converge();
        rig.commit(0);
    }
}

#[test]
fn a_founding_that_was_held_up_on_the_way_does_not_split_the_quorum() {
    for seed in 0..100 {
        let (rig, victim) = (Rig::new(seed, 3), seed as usize % 3);
        (0..3).for_each(|index| rig.start(index));
        rig.world.run_for(millis(4 + seed / 6));
        let others = rig.others(victim);
        rig.world.cut(rig.machine(victim), rig.machine(others[0]));
        rig.world.partition(rig.machine(others[0]), rig.machine(others[1]));
        rig.world.run_for(millis(seed % 8));
        rig.wipe(victim);
        rig.start(victim);
        rig.world.run_for(millis(20));
        rig.world.heal_all();
        rig.converge();
    }
}

#[test]
fn each_voter_in_turn_can_lose_its_disk() {
    for (size, padding_bytes) in [(3, 0), (3, 20_000), (5, 0)] {
        let rig = Rig::running(1, size);
        let directories =
            || rig.raft(rig.leader()).describe().voters.into_iter().map(|voter| voter.directory_id);
        let founders: Vec<_> = directories().collect();
        for index in 0..size {
            rig.commit(padding_bytes);
            rig.wipe(index);
            rig.start(index);
            let describe = || Some(rig.raft(rig.active()?).describe());
            let learner = rig.wait("a learner", || describe()?.learners.pop());
            assert_eq!(learner.node_id.0, index as i32);
            rig.converge();
        }
        assert!(directories().all(|directory| !founders.contains(&directory)));
    }
}

#[test]
fn an_empty_voter_does_not_help_elect_one_that_lacks_what_it_has_forgotten() {
    let rig = Rig::running(1, 3);
    let leader = rig.leader();
    let [behind, wiped] = rig.others(leader)[..].try_into().unwrap();
    rig.machine(behind).kill();
    rig.commit(0);
    rig.machine(leader).kill();
    rig.wipe(wiped);
    [behind, wiped].into_iter().for_each(|index| rig.start(index));
    assert!(has_no_leader(&rig));
    rig.start(leader);
    rig.converge();
}

#[test]
fn empty_voters_do_not_found_a_quorum_beside_one_that_remembers() {
    let rig = Rig::running(1, 3);
    rig.machine(2).kill();
    for index in 0..2 {
        rig.wipe(index);
    }
    (0..2).for_each(|index| rig.start(index));
    assert!(has_no_leader(&rig));
    rig.start(2);
    assert!(has_no_leader(&rig));
}

#[test]
fn a_node_that_has_been_in_a_cluster_founds_no_other() {
    let mut rig = Rig::new(1, 3);
    rig.nodes[0].config.is_used = true;
    (0..3).for_each(|index| rig.start(index));
    assert!(has_no_leader(&rig));
}

#[test]
fn a_promotion_survives_a_power_cut() {
    let rig = Rig::running(1, 3);
    rig.wipe(0);
    rig.start(0);
    rig.converge();
    let leader = rig.leader();
    rig.world.run_for(millis(10));
    (0..3).for_each(|index| rig.machine(index).cut_power());
    rig.wipe(leader);
    (0..3).for_each(|index| rig.start(index));
    rig.converge();
}

#[test]
fn a_voter_from_another_founding_is_left_out() {
    let stranger = Rig::running(1, 3);
    (0..5).for_each(|_| stranger.commit(0));
    let log = stranger.machine(2).read_file(log_path()).unwrap();

    let mut rig = Rig::running(2, 3);
    rig.wipe(2);
    rig.commit(0);
    rig.machine(2).write_file(log_path(), &log);
    let history = std::mem::take(&mut rig.history);
    rig.start(2);
    rig.history = history;
    let before = [0, 2].map(|index| rig.view(index).offset);
    rig.world.run_for(5 * ELECTION_TIMEOUT);
    assert_eq!([0, 2].map(|index| rig.view(index).offset), before);
    assert_eq!(rig.view(2).leader, None);
    rig.commit(0);
}

#[test]
fn an_empty_voter_of_another_cluster_is_left_out() {
    let mut rig = Rig::running(1, 3);
    let (process, epoch) = (rig.process(rig.leader()).unwrap(), rig.view(0).epoch);
    let cluster = vec![Record::Cluster(ClusterRecord { id: "one".into() })];
    process.host.block_on(process.raft.commit(epoch, cluster)).unwrap().unwrap();
    rig.converge();
    rig.wipe(2);
    rig.nodes[2].config.cluster_id = Some("two".into());
    rig.start(2);
    rig.world.run_for(10 * ELECTION_TIMEOUT);
    assert_eq!(rig.view(2).offset, MetadataOffset(0));
    assert_eq!(rig.raft(rig.leader()).describe().learners, []);
}

#[test]
fn a_log_restored_from_a_copy_causes_no_panic() {
    let rig = Rig::running(1, 3);
    let follower = rig.others(rig.leader())[0];
    let copy = rig.machine(follower).read_file(log_path()).unwrap();
    rig.commit(0);
    rig.converge();
    rig.world.run_for(millis(10));
    rig.machine(follower).kill();
    rig.machine(follower).write_file(log_path(), &copy);
    rig.start(follower);
    rig.world.run_for(3 * ELECTION_TIMEOUT);
    rig.commit(0);
}
