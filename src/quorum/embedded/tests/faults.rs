//! Seeded runs under random faults. The rig checks the invariants as they go.
//!
//! `QUORUM_SEEDS=1000..2000` runs other seeds.

use std::ops::Range;
use std::rc::Rc;

use super::rig::{Process, Rig, millis};
use crate::host::Host;
use crate::quorum::Quorum;
use crate::sim::{Conditions, Crash};

const FAULTS: usize = 40;

pub(super) fn seeds(usual_count: u64) -> Range<u64> {
    let Ok(range) = std::env::var("QUORUM_SEEDS") else { return 0..usual_count };
    let (first, end) = range.split_once("..").expect("a range such as 1000..2000");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn three_voters_survive_faults() {
    seeds(16).for_each(|seed| drop(run(seed, 3)));
}

#[test]
fn five_voters_survive_faults() {
    seeds(16).for_each(|seed| drop(run(seed, 5)));
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..2 {
        assert_eq!(run(seed, 5).world.trace(), run(seed, 5).world.trace());
    }
}

fn run(seed: u64, size: usize) -> Rig {
    let rig = Rig::new(seed, size);
    let mut rng = rig.world.rng();
    rig.world.change_conditions(|conditions| {
        conditions.network_delay_max = millis(rng.u64(1..10));
        conditions.sync_delay_max = millis(rng.u64(1..20));
        conditions.slow_sync_chance = [0.0, 0.01][rng.usize(..2)];
        conditions.loss_chance = [0.0, 0.01][rng.usize(..2)];
        conditions.reset_chance = [0.0, 0.005][rng.usize(..2)];
    });
    (0..size).for_each(|index| rig.start(index));

    // A quorum survives only one lost disk at a time.
    let (mut may_wipe, mut agreed_at) = (true, None);
    for _ in 0..FAULTS {
        let wait_ms_max = [5, 50, 500, 2500][rng.usize(..4)];
        for _ in 0..rng.usize(1..6) {
            commit_on_every_active_node(&rig, rng.usize(..2000));
            rig.world.run_for(millis(rng.u64(..wait_ms_max)) / 3);
        }
        // A voter shows a snapshot while it is still syncing it, so agreeing once is not enough.
        if !may_wipe && rig.is_converged() {
            let offset = rig.view(0).offset;
            may_wipe = *agreed_at.get_or_insert(offset) < offset;
        }
        let index = rig.active().filter(|_| rng.bool()).unwrap_or(rng.usize(..size));
        let machine = rig.machine(index);
        let crash = [Crash::Kill, Crash::PowerCut][rng.usize(..2)];
        match rng.usize(..16) {
            0 | 1 => machine.crash(crash),
            2 => machine.crash_after(rng.u64(..8), crash),
            3 => machine.pause(),
            4 | 5 => rig.world.cut(machine, rig.machine(rig.others(index)[rng.usize(..size - 1)])),
            6 => rig.isolate(index),
            7 if may_wipe => {
                (may_wipe, agreed_at) = (false, None);
                machine.crash(crash);
                rig.wipe(index);
            }
            8 => {
                if let Some(Process { host, raft }) = rig.process(index) {
                    host.spawn(async move { raft.resign().await });
                }
            }
            9 | 10 => rig.world.heal_all(),
            11 | 12 => (0..size).for_each(|index| revive(&rig, index)),
            13 => revive(&rig, rng.usize(..size)),
            _ => heal(&rig),
        }
    }

    rig.world.change_conditions(|conditions| *conditions = Conditions::default());
    for index in 0..size {
        rig.machine(index).cancel_faults();
    }
    heal(&rig);
    rig.wait("a commit", || rig.try_commit(rig.active()?, 0)?.ok());
    rig.converge();
    rig
}

fn commit_on_every_active_node(rig: &Rig, padding_bytes: usize) {
    let processes = (0..rig.nodes.len()).filter_map(|index| rig.process(index));
    for Process { host, raft } in processes.filter(|process| process.raft.view().is_active) {
        let history = Rc::clone(&rig.history);
        host.spawn(async move { history.commit(&raft, padding_bytes).await.unwrap_or_default() });
    }
}

fn revive(rig: &Rig, index: usize) {
    if rig.machine(index).is_running() { rig.machine(index).resume() } else { rig.start(index) }
}

fn heal(rig: &Rig) {
    rig.world.heal_all();
    (0..rig.nodes.len()).for_each(|index| revive(rig, index));
}
