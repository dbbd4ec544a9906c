//! Random histories: whatever happened, a new coordinator carries on where the old one stopped.

use proptest::prelude::*;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Init { names_itself: bool },
    Add { index: i32, is_v2: bool },
    End { is_commit: bool, is_v2: bool },
    WriteMarkers,
    Pass { seconds: u64 },
    Compact { keeps_tombstones: bool },
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        1 => any::<bool>().prop_map(|names_itself| Step::Init { names_itself }),
        3 => (0..3, any::<bool>()).prop_map(|(index, is_v2)| Step::Add { index, is_v2 }),
        3 => any::<(bool, bool)>().prop_map(|(is_commit, is_v2)| Step::End { is_commit, is_v2 }),
        3 => Just(Step::WriteMarkers),
        1 => (0..200u64).prop_map(|seconds| Step::Pass { seconds }),
        1 => any::<bool>().prop_map(|keeps_tombstones| Step::Compact { keeps_tombstones }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn replay_gives_the_same_state_and_the_same_markers(
        starts_exhausted: bool,
        steps in prop::collection::vec((any_step(), 0..2usize, any::<bool>()), 0..40),
    ) {
        let (mut rig, first) = start(&[
            ("transactional.id.expiration.ms", "150000"),
            ("transaction.remove.expired.transaction.cleanup.interval.ms", "50000"),
        ]);
        // The latest producer, and the one before it.
        let mut known = [if starts_exhausted { rig.exhaust() } else { first }; 2];
        for (step, age, fails_over) in steps {
            let caller = known[age];
            let mut answer = Ok(known[0]);
            match step {
                Step::Init { names_itself } => answer = rig.call(init(ID, names_itself.then_some(caller))),
                Step::Add { index, is_v2 } => drop(rig.send(add(caller, &[index], is_v2))),
                Step::End { is_commit, is_v2 } => answer = rig.call(end(caller, Outcome::of(is_commit), is_v2)),
                Step::WriteMarkers => drop(rig.write_markers()),
                Step::Pass { seconds } => rig.pass(Duration::from_secs(seconds)),
                // The planted record has no offset of its own.
                Step::Compact { .. } if starts_exhausted => {}
                Step::Compact { keeps_tombstones } => rig.compact(keeps_tombstones),
            }
            if let Some(new) = answer.ok().filter(|&new| new != known[0]) {
                prop_assert!((new.id, new.epoch) > (known[0].id, known[0].epoch));
                prop_assert!(new.epoch <= state::LAST_EPOCH);
                known = [new, known[0]];
            }
            let live = (rig.state().store.clone(), rig.markers.clone());
            let is_decided = live.0.values().any(|it| matches!(it.phase, Phase::Prepared(_)));
            prop_assert_eq!(live.1.len(), usize::from(is_decided));
            if fails_over {
                rig.fail_over();
                prop_assert_eq!((rig.state().store.clone(), rig.markers.clone()), live);
            }
        }
        rig.write_markers();
        rig.pass(TIMEOUT);
        rig.write_markers();
        prop_assert!(rig.state().store.values().all(|it| it.phase.is_idle()));
    }
}
