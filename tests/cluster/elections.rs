//! Who leads when no replica is known to be whole, and how leadership returns.

use harness::Cluster;
use protocol::ErrorCode;

use crate::load::Load;
use crate::records::{assert_serves, cut, identical_replicas, lose_power, numbers, stored, write};
use crate::topics::{self, Election, TOPIC, elect};
use crate::{start_cluster, start_cluster_with_controller};

/// Brokers 1, 2 and 3 are down, with 5, 10 and 15 committed records.
fn killed_one_after_another() -> Cluster {
    let mut cluster = start_cluster_with_controller(&[]);
    topics::create(&cluster, &[&[1, 2, 3]], &[]);
    for id in 1..=3 {
        cluster.wait_for(TOPIC, "the next leader", |state| state.leader == Some(id));
        write(&cluster, i64::from(id - 1) * 5..i64::from(id) * 5);
        if id == 3 {
            // So that its segment has it all, and can be cut.
            stored(cluster.node(id), 0);
        }
        cluster.kill(&[id]);
    }
    cluster
}

#[test]
fn after_a_power_cut_the_most_complete_log_wins() {
    let mut cluster = killed_one_after_another();
    (1..=3).for_each(|id| lose_power(cluster.node(id)));
    cut(cluster.node(3), 0, 7);

    cluster.start(&[1, 3]);
    let state = cluster.partitions(TOPIC).remove(0);
    assert_eq!((state.leader, state.eligible), (None, vec![]));

    cluster.start(&[2]);
    cluster.wait_for(TOPIC, "the longest log to lead", |state| state.leader == Some(2));
    assert_eq!(numbers(&identical_replicas(&cluster, 0)), Vec::from_iter(0..10));
}

/// Lets the replica with the least lead, and requires that the others then follow its history.
fn elects_uncleanly(permit: impl Fn(&Cluster)) {
    let mut cluster = killed_one_after_another();
    cluster.start(&[1]);
    cluster.wait_for(TOPIC, "no leader", |state| state.leader.is_none());

    permit(&cluster);
    assert_serves(cluster.node(1), 0..5);
    write(&cluster, 5..7);
    cluster.start_all();
    assert_eq!(numbers(&identical_replicas(&cluster, 0)), Vec::from_iter(0..7));
}

#[test]
fn a_topic_may_allow_unclean_elections() {
    elects_uncleanly(|cluster| {
        topics::set(&mut cluster.connect(), TOPIC, "unclean.leader.election.enable", "true");
    });
}

#[test]
fn an_operator_may_ask_for_an_unclean_election() {
    elects_uncleanly(|cluster| assert_eq!(elect(cluster, Election::Unclean, 0), ErrorCode::NONE));
}

#[test]
fn leadership_returns_by_itself() {
    let mut cluster = start_cluster(&[
        ("auto.leader.rebalance.enable", "true"),
        ("leader.imbalance.check.interval.seconds", "1"),
    ]);
    let load = Load::start(&cluster);
    cluster.kill(&[1]);
    load.advance();
    cluster.start(&[1]);
    cluster.wait_for(TOPIC, "preferred leaders", |state| state.leader == Some(state.replicas[0]));
    load.verify(&cluster);
}

#[test]
fn leadership_returns_on_request_and_keeps_what_only_the_leader_acknowledged() {
    let mut cluster = start_cluster(&[]);
    let load = Load::start_with_acks(&cluster, 1);
    let elect = |cluster: &Cluster| elect(cluster, Election::Preferred, 0);
    assert_eq!(elect(&cluster), ErrorCode::ELECTION_NOT_NEEDED);
    cluster.stop(&[1]);
    assert_eq!(elect(&cluster), ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE);
    cluster.start(&[1]);
    assert_ne!(cluster.wait_until_in_sync(TOPIC)[0].leader, Some(1));

    assert_eq!(elect(&cluster), ErrorCode::NONE);
    assert_eq!(cluster.partitions(TOPIC)[0].leader, Some(1));
    load.verify(&cluster);
}
