//! What a live leader proposes, and the hand-offs that shutdowns and preferred elections start.

use protocol::ErrorCode as E;

use super::*;

/// Broker 2 leads, and the preferred broker 1 is back in sync.
fn displaced(settings: &[(&str, &str)]) -> (Cluster, PartitionId) {
    let mut cluster = Cluster::new(3, settings);
    let topic_id = cluster.add(laid_out(&[&[1, 2, 3], &[3, 2, 1]], None));
    let id = PartitionId { topic_id, index: PartitionIndex(0) };
    cluster.kill(1);
    cluster.beat(1, Intent::Serve);
    cluster.change(id, Change::Admit((BrokerId(1), cluster.epoch(1))));
    (cluster, id)
}

#[test]
fn the_in_sync_set_changes_under_the_same_leader_epoch() {
    let (mut cluster, id) = replicated("2");
    let admit = |id: i32| Change::Admit((BrokerId(id), BrokerEpoch(id.into())));
    for (change, partition) in [
        (Change::Drop(ids(&[1, 2, 3])), "0: leader 1 isr 1 eligible 2,3 min 2 at 0/1"),
        (admit(3), "0: leader 1 isr 1,3 min 2 at 0/2"),
        (admit(3), "0: leader 1 isr 1,3 min 2 at 0/3"),
        (admit(2), "0: leader 1 isr 1,3,2 min 2 at 0/4"),
        (Change::Drop(ids(&[3])), "0: leader 1 isr 1,2 min 2 at 0/5"),
        (Change::HandOff, "0: leader 1 isr 1,2 min 2 at 0/6"),
    ] {
        assert_eq!(cluster.change(id, change), [partition]);
    }
}

#[test]
fn a_refused_admission_still_raises_the_partition_epoch() {
    let (mut cluster, id) = replicated("1");
    cluster.join(4, None);
    cluster.kill(2);
    cluster.beat(3, Intent::HandOver);
    let admit = |cluster: &mut Cluster, broker: i32| {
        cluster.change(id, Change::Admit((BrokerId(broker), BrokerEpoch(broker.into()))))
    };
    assert_eq!(admit(&mut cluster, 2), ["0: leader 1 isr 1 min 1 at 0/3"], "fenced");
    assert_eq!(admit(&mut cluster, 3), ["0: leader 1 isr 1 min 1 at 0/4"], "shutting down");
    assert_eq!(admit(&mut cluster, 4), ["0: leader 1 isr 1 min 1 at 0/5"], "no replica");
    cluster.join(2, None);
    assert_eq!(admit(&mut cluster, 2), ["0: leader 1 isr 1 min 1 at 0/6"], "restarted");
}

#[test]
fn a_proposal_counts_once_and_only_with_every_epoch_right() {
    let (mut cluster, id) = replicated("1");
    let mut good = cluster.proposal(id, Change::Drop(ids(&[2])));
    let spoilers: [fn(&mut Proposals); 5] = [
        |it| it.epoch.0 += 1,
        |it| (it.id, it.epoch) = (BrokerId(3), BrokerEpoch(3)),
        |it| it.proposals[0].leader_epoch.0 += 1,
        |it| it.proposals[0].partition_epoch += 1,
        |it| it.proposals[0].partition.index.0 = -1,
    ];
    for spoil in spoilers {
        let mut bad = good.clone();
        spoil(&mut bad);
        assert_eq!(cluster.propose(bad), []);
    }
    good.proposals.extend(cluster.proposal(id, Change::Drop(ids(&[3]))).proposals);
    assert_eq!(show(&cluster.propose(good.clone())), ["0: leader 1 isr 1,3 min 1 at 0/1"]);
    assert_eq!(cluster.propose(good), []);
}

#[test]
fn a_broker_that_shuts_down_stops_following_and_is_given_successors() {
    let mut cluster = Cluster::new(3, &[]);
    let topic_id = cluster.add(laid_out(&[&[1, 2, 3], &[1, 2, 3], &[2, 1, 3]], Some("2")));
    let id = PartitionId { topic_id, index: PartitionIndex(0) };
    assert_eq!(
        show(&cluster.beat(1, Intent::HandOver)),
        [
            "broker 1 ShuttingDown at 1",
            "0: leader 1 to 2 isr 1,2,3 min 2 at 0/1",
            "1: leader 1 to 3 isr 1,2,3 min 2 at 0/1",
            "2: leader 2 isr 2,3 min 2 at 0/1",
        ]
    );
    assert_eq!(cluster.beat(1, Intent::HandOver), []);
    assert_eq!(cluster.change(id, Change::HandOff), ["0: leader 2 isr 2,3 min 2 at 1/2"]);
    let records = cluster.beat(1, Intent::Stop);
    assert_eq!(show(&records), ["broker 1 Fenced at 1", "1: leader 3 isr 2,3 min 2 at 1/2"]);
}

#[test]
fn a_successor_that_fails_is_forgotten_and_the_next_heartbeat_names_another() {
    let (mut cluster, id) = replicated("1");
    cluster.beat(1, Intent::HandOver);
    assert_eq!(cluster.change(id, Change::KeepLeading), ["0: leader 1 isr 1,2,3 min 1 at 0/2"]);
    let records = cluster.beat(1, Intent::HandOver);
    assert_eq!(show(&records), ["0: leader 1 to 2 isr 1,2,3 min 1 at 0/3"]);
    assert_eq!(show(&cluster.kill(2))[1..], ["0: leader 1 isr 1,3 min 1 at 0/4"]);
    assert_eq!(show(&cluster.beat(1, Intent::HandOver)), ["0: leader 1 to 3 isr 1,3 min 1 at 0/5"]);
    assert_eq!(show(&cluster.beat(3, Intent::HandOver))[1..], ["0: leader 1 isr 1 min 1 at 0/6"]);
    assert_eq!(cluster.beat(1, Intent::HandOver), []);
}

#[test]
fn leadership_returns_by_itself_unless_that_is_turned_off() {
    let interval = ("leader.imbalance.check.interval.seconds", "2");
    let (mut cluster, id) = displaced(&[interval]);
    assert_eq!(cluster.controller.next_deadline(), Some(cluster.now + Duration::from_secs(2)));
    assert_eq!(cluster.wait(1), []);
    assert_eq!(show(&cluster.wait(1)), ["0: leader 2 to 1 isr 2,3,1 min 1 at 1/3"]);
    assert_eq!(cluster.change(id, Change::HandOff), ["0: leader 1 isr 2,3,1 min 1 at 2/4"]);
    assert_eq!(cluster.wait(2), []);

    let (mut cluster, _) = displaced(&[interval, ("auto.leader.rebalance.enable", "false")]);
    assert_eq!(cluster.wait(2), []);
}

#[test]
fn a_preferred_election_is_answered_by_how_the_hand_off_ends() {
    for (change, code) in [
        (Some(Change::HandOff), E::NONE),
        (Some(Change::KeepLeading), E::PREFERRED_LEADER_NOT_AVAILABLE),
        (None, E::REQUEST_TIMED_OUT),
    ] {
        let (mut cluster, id) = displaced(&[]);
        let Decision { records, mut reply } = cluster.handle(elect(PREFERRED, None));
        assert_eq!(show(&records), ["0: leader 2 to 1 isr 2,3,1 min 1 at 1/3"]);
        assert!(reply.awaits_hand_off(&cluster.image));
        if let Some(change) = change {
            cluster.change(id, change);
            assert!(!reply.awaits_hand_off(&cluster.image));
        }
        reply.settle(&cluster.image);
        assert_eq!(codes(&reply), [code]);
    }
}

#[test]
fn an_election_that_cannot_happen_gets_kafkas_error() {
    let (mut cluster, id) = displaced(&[]);
    cluster.change(id, Change::Drop(ids(&[1])));
    let codes =
        [E::PREFERRED_LEADER_NOT_AVAILABLE, E::ELECTION_NOT_NEEDED, E::UNKNOWN_TOPIC_OR_PARTITION];
    cluster.refuses(elect(PREFERRED, Some(&[0, 1, 2])), &codes);
    cluster.refuses(elect(7, Some(&[0])), &[E::INVALID_REQUEST]);
}
