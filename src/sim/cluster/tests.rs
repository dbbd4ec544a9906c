//! The seeds that always run, and the entry point of `tests/simulate`.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::{Cluster, Outcome, run};
use crate::metadata::BrokerStatus;

#[test]
fn clusters_keep_their_promises_under_faults() {
    let outcomes: Vec<_> = (6..14).map(|seed| run(seed, false)).collect();
    let total = |count: fn(&Outcome) -> usize| outcomes.iter().map(count).sum::<usize>();
    assert!(total(|it| it.acknowledged_records) > 1000 && total(|it| it.elections) > 50);
    assert!(total(|it| it.acknowledged_commits) > 50);
    assert!(total(|it| it.moves.shard_moves.min(it.moves.directory_moves) as usize) > 10);
    assert!(total(|it| it.committed_transactions) > 10 && total(|it| it.cleaned_records) > 50);
    assert!(total(|it| it.excused_partitions) * 4 < total(|it| it.partitions));
}

#[test]
fn a_seed_replays_exactly() {
    // Another thread has other keys for its hash maps.
    let again = std::thread::spawn(|| run(12, false));
    assert_eq!(run(12, false), again.join().unwrap());
}

#[test]
fn a_broker_whose_disk_hangs_is_fenced_until_it_works_again() {
    // The quorum's disks are elsewhere, so only the heartbeats can tell the controller.
    let suits = |cluster: &Cluster| {
        let shape = &cluster.shared.shape;
        shape.broker_count == 3 && shape.voters[0].0 > 3 && shape.topics[0].factor == 3
    };
    let mut cluster = (0..).map(|seed| Cluster::new(seed, false)).find(suits).unwrap();
    cluster.start();
    let (id, hang) = (cluster.nodes[0].id, cluster.shared.shape.session_timeout * 4);
    cluster.nodes[0].machine.hang_disk(hang);
    cluster.run_for(hang);
    let status = cluster.shared.monitor.borrow().image().broker(id).map(|broker| broker.status);
    assert_eq!(status, Some(BrokerStatus::Fenced));
    cluster.end();
}

/// Seeds that have failed. A change to the broker's timing gives a seed another history, so each
/// fault also has a test of its own, beside the code that was at fault.
macro_rules! regressions {
    ($($name:ident: $seed:literal,)*) => {$(
        #[test]
        fn $name() {
            run($seed, false);
        }
    )*};
}

regressions! {
    a_follower_that_starts_afresh_keeps_no_stale_producers: 20,
    a_follower_hears_the_high_watermark_after_a_cut: 2223297322000309,
    a_follower_hears_the_high_watermark_after_a_cut_on_an_idle_partition: 2223297322000858,
    a_fork_before_the_leaders_start_leaves_no_stale_producers: 2223297322000767,
    a_replica_that_copies_afresh_is_not_admitted_for_what_it_dropped: 364,
    a_retry_of_a_cleaned_batch_is_known_to_a_replica_that_copied_the_log: 1061,
    a_fork_before_a_new_leaders_start_leaves_no_stale_producers: 2223297322004918,
    a_half_created_replica_that_has_moved_away_is_no_stray: 7100602,
    a_replica_in_two_directories_that_failed_is_copied_afresh: 7100176,
    the_last_copy_is_that_of_the_directory_which_failed_last: 765704869000141,
    an_allowed_unclean_election_excuses_a_calm_run_too: 765704869000420,
    a_half_created_replica_is_not_taken_for_a_damaged_one: 765704869003945,
    a_leader_that_is_dropped_with_its_disk_has_not_handed_over: 765704869004095,
    a_coordinator_moves_while_a_partition_of_its_transaction_is_offline: 765704869003253,
    a_write_without_its_partition_does_not_race_the_last_marker: 765704869005738,
    a_half_created_replica_that_has_moved_away_gets_nothing_from_the_journal: 765704869005973,
    a_copy_of_a_cleaned_log_knows_its_first_epoch: 765704869006369,
    a_marker_that_is_being_written_is_no_difference_between_replicas: 765704869006481,
    a_half_created_replica_gets_nothing_from_a_compacted_predecessor: 930000000052,
    the_only_copy_that_a_wipe_has_left_does_not_rot: 960000000756,
    a_copy_knows_a_producer_whose_last_five_batches_are_not_committed: 960000000964,
    a_rolling_restart_does_not_wait_for_a_busy_operator: 970000003447,
    a_leader_whose_disk_fails_as_it_moves_away_has_not_handed_over: 970000004338,
    a_lost_sole_replica_is_copied_from_one_that_was_added: 980000004244,
    the_operator_stays_until_a_wipe_is_known: 1040000004953,
}

#[test]
#[ignore = "tests/simulate runs this, and says which seeds"]
fn chosen_seeds() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let required = |name| number(name).expect(name);
    let seeds: Range<u64> = required("SIMULATE_FROM")..required("SIMULATE_TO");
    let limit = number("SIMULATE_SECONDS").map_or(Duration::MAX, Duration::from_secs);
    let (began, is_verbose) = (Instant::now(), number("SIMULATE_LOG") == Some(1));
    let seeds = seeds.step_by(required("SIMULATE_STEP") as usize);
    for seed in seeds.take_while(|_| began.elapsed() < limit) {
        match std::panic::catch_unwind(|| run(seed, is_verbose)) {
            Ok(Outcome {
                acknowledged_records, elections, partitions, excused_partitions, ..
            }) => println!(
                "passed {seed} {acknowledged_records} {elections} {partitions} {excused_partitions}"
            ),
            Err(_) if number("SIMULATE_KEEP_GOING") == Some(1) => println!("failed {seed}"),
            Err(_) => return println!("failed {seed}"),
        }
    }
}
