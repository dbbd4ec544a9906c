//! Elections and replication among voters that keep their disks.

use std::time::Duration;

use protocol::{BrokerId, Offset};
use rustix::io::Errno;

use super::rig::{ELECTION_TIMEOUT, Rig, log_path, millis};
use crate::host::Clock;
use crate::quorum::{MetadataOffset, NotLeader, Quorum};
use crate::sim::Crash;

/// Quorums of three and of five, with the leader in every place.
fn quorums() -> impl Iterator<Item = (Rig, usize)> {
    (0..12).map(|seed| {
        let rig = Rig::running(seed, [3, 5][seed as usize % 2]);
        while rig.leader() != seed as usize / 2 % rig.nodes.len() {
            let leader = rig.leader();
            rig.machine(leader).pause();
            rig.successor(leader);
            rig.machine(leader).resume();
            rig.converge();
        }
        let leader = rig.leader();
        (rig, leader)
    })
}

/// Virtual time, and so the same on every run.
#[track_caller]
fn within<T>(rig: &Rig, limit: Duration, work: impl FnOnce() -> T) -> T {
    let began = rig.world.elapsed();
    let result = work();
    let taken = rig.world.elapsed() - began;
    assert!(taken <= limit, "it took {taken:?}");
    result
}

#[test]
fn a_killed_leader_is_replaced_at_once_in_one_election() {
    for (rig, leader) in quorums() {
        let epoch = rig.view(leader).epoch;
        rig.machine(leader).kill();
        let successor = within(&rig, millis(50), || rig.successor(leader));
        assert_eq!(rig.view(successor).epoch.0, epoch.0 + 1);
        rig.start(leader);
        within(&rig, millis(250), || rig.converge());
        assert_eq!(rig.leader(), successor);
    }
}

#[test]
fn a_candidate_that_is_behind_does_not_hold_up_the_election() {
    for (rig, leader) in quorums() {
        let behind = &rig.others(leader)[..rig.nodes.len() / 2];
        behind.iter().for_each(|&index| rig.world.cut(rig.machine(leader), rig.machine(index)));
        rig.machine(behind[0]).kill();
        rig.commit(0);
        rig.machine(leader).kill();
        rig.start(behind[0]);
        within(&rig, millis(100), || rig.successor(leader));
    }
}

#[test]
fn a_leader_that_is_back_before_it_is_missed_is_replaced_at_once() {
    for (rig, leader) in quorums() {
        rig.machine(leader).kill();
        rig.start(leader);
        within(&rig, millis(100), || rig.commit(0));
    }
}

#[test]
fn slow_syncs_do_not_keep_an_election_from_ending() {
    for (rig, leader) in quorums() {
        rig.world.change_conditions(|conditions| conditions.sync_delay_max = millis(100));
        rig.machine(leader).kill();
        within(&rig, ELECTION_TIMEOUT, || rig.successor(leader));
    }
}

#[test]
fn a_silent_leader_is_replaced_and_its_connections_too() {
    let rig = Rig::running(1, 3);
    let leader = rig.leader();
    rig.machine(leader).cut_power();
    within(&rig, 2 * ELECTION_TIMEOUT + millis(100), || rig.successor(leader));
    rig.commit(0);
    rig.start(leader);
    within(&rig, ELECTION_TIMEOUT + millis(250), || rig.converge());
}

#[test]
fn a_leader_without_a_majority_steps_down_and_its_batch_is_replaced() {
    let rig = Rig::running(1, 3);
    let leader = rig.leader();
    for other in rig.others(leader) {
        rig.machine(other).kill();
    }
    let outcome = within(&rig, 2 * ELECTION_TIMEOUT + millis(100), || rig.try_commit(leader, 0));
    assert_eq!(outcome, Some(Err(NotLeader)));
    rig.machine(leader).kill();
    rig.others(leader).into_iter().for_each(|other| rig.start(other));
    rig.commit(0);
    rig.start(leader);
    rig.converge();
    rig.machine(leader).cut_power();
    rig.start(leader);
    rig.converge();
    assert!(rig.view(leader).image.topic("batch-1").is_none());
}

#[test]
fn a_voter_that_was_cut_off_does_not_disturb_the_leader() {
    let rig = Rig::running(1, 3);
    let (leader, epoch) = (rig.leader(), rig.view(0).epoch);
    let follower = rig.others(leader)[0];
    assert_eq!(rig.try_commit(follower, 0), Some(Err(NotLeader)));
    rig.world.partition(rig.machine(leader), rig.machine(follower));
    rig.world.run_for(5 * ELECTION_TIMEOUT);
    rig.isolate(follower);
    rig.world.run_for(5 * ELECTION_TIMEOUT);
    rig.world.heal_all();
    rig.converge();
    assert_eq!((rig.leader(), rig.view(follower).epoch), (leader, epoch));
}

#[test]
fn what_is_acknowledged_survives_a_power_cut_of_all() {
    for seed in 0..20 {
        let rig = Rig::running(seed, 3);
        let leader = rig.leader();
        rig.commit(0);
        (0..3).for_each(|index| rig.machine(index).cut_power());
        rig.others(leader).into_iter().for_each(|other| rig.start(other));
        within(&rig, millis(100), || rig.commit(0));
        rig.start(leader);
        rig.converge();
    }
}

#[test]
fn what_a_killed_voter_left_unsynced_is_synced_before_it_counts() {
    for seed in 0..20 {
        let rig = Rig::running(seed, 3);
        let (leader, follower) = (rig.leader(), rig.others(rig.leader())[0]);
        rig.world.run_for(millis(10));
        let machine = rig.machine(follower);
        machine.crash_after(1, Crash::Kill);
        rig.try_commit(leader, 0);
        rig.wait("the crash", || (!machine.is_running()).then_some(()));
        rig.isolate(follower);
        rig.start(follower);
        rig.raft(follower);
        let opened = machine.read_file(log_path());
        machine.cut_power();
        assert!(machine.read_file(log_path()) == opened);
    }
}

#[test]
fn a_lagging_voter_gets_a_snapshot_of_megabytes() {
    let rig = Rig::running(1, 3);
    let leader = rig.leader();
    let (follower, offset) = (rig.others(leader)[0], rig.view(leader).offset);
    rig.machine(follower).kill();
    (0..4).for_each(|_| rig.commit(3 << 20));
    assert!(rig.raft(leader).records_after(offset, 0).is_none());
    rig.start(follower);
    within(&rig, millis(400), || rig.converge());
    assert!(rig.raft(follower).records_after(MetadataOffset(0), 0).is_none());

    rig.commit(0);
    rig.converge();
    (0..3).for_each(|index| rig.machine(index).cut_power());
    rig.start(follower);
    assert!(rig.view(follower).image.topic("batch-1").is_some(), "the snapshot was not kept");
}

#[test]
fn resigning_hands_over_to_a_voter_that_is_up() {
    for (rig, leader) in quorums() {
        rig.machine(*rig.others(leader).last().unwrap()).kill();
        rig.world.run_for(millis(10));
        let process = rig.process(leader).unwrap();
        within(&rig, millis(30), || process.host.block_on(process.raft.resign()));
        assert_eq!(rig.try_commit(leader, 0), Some(Err(NotLeader)));
        let successor = within(&rig, millis(10), || rig.successor(leader));
        assert_eq!(rig.view(leader).leader, Some(BrokerId(successor as i32)));
    }
}

#[test]
fn resigning_without_a_successor_returns_soon() {
    let rig = Rig::running(1, 3);
    let leader = rig.leader();
    let process = rig.process(leader).unwrap();
    rig.isolate(leader);
    within(&rig, ELECTION_TIMEOUT / 2, || process.host.block_on(process.raft.resign()));
    assert_eq!((rig.view(leader).is_active, rig.view(leader).leader), (false, None));
}

#[test]
fn a_leader_whose_disk_fails_falls_silent() {
    let rig = Rig::running(1, 3);
    let leader = rig.leader();
    rig.machine(leader).fail_after(0, Errno::IO);
    assert_eq!(rig.try_commit(leader, 0), Some(Err(NotLeader)));
    let (offset, mutations) = (rig.view(leader).offset, rig.machine(leader).mutations());
    rig.successor(leader);
    rig.commit(0);
    assert_eq!((rig.view(leader).offset, rig.machine(leader).mutations()), (offset, mutations));
}

#[test]
fn the_leader_describes_how_far_each_voter_is() {
    let rig = Rig::running(1, 3);
    let leader = rig.leader();
    let (host, [behind, level]) =
        (rig.process(leader).unwrap().host, rig.others(leader)[..].try_into().unwrap());
    rig.machine(behind).kill();
    let killed_ms = host.wall_ms();
    rig.commit(0);
    rig.world.run_for(ELECTION_TIMEOUT);

    let (description, view) = (rig.raft(leader).describe(), rig.view(leader));
    let end = Offset(view.offset.0 as i64 + 1);
    assert_eq!((description.leader, description.epoch), (view.leader, view.epoch));
    assert_eq!(description.high_watermark, end);
    let [own, level, behind] = [leader, level, behind].map(|index| &description.voters[index]);
    assert_eq!([own, level, behind].map(|voter| end - voter.log_end_offset), [0, 0, 1]);
    assert_eq!(own.last_caught_up_ms, host.wall_ms());
    assert!(level.last_caught_up_ms >= host.wall_ms() - 110);
    assert!((killed_ms - 110..=killed_ms + 2).contains(&behind.last_fetch_ms));
    assert_eq!(own.endpoint.as_ref(), Some(&rig.nodes[leader].config.voters[leader].1));
}
