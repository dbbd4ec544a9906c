//! Who stays eligible, and who is elected when a leader is lost.

use protocol::ErrorCode as E;

use super::*;

/// Every broker has died and lost writes. All but the last have reported these logs.
fn after_power_cut(logs: &[(i32, i64)]) -> (Cluster, PartitionId) {
    let (mut cluster, id) = replicated("2");
    for broker in [3, 2, 1] {
        cluster.kill(broker);
    }
    for broker in 1..=3 {
        cluster.restart_damaged(broker);
    }
    for (broker, &log) in (1..).zip(logs) {
        assert_eq!(cluster.report(broker, id, 1, log).len(), 1);
    }
    (cluster, id)
}

impl Cluster {
    fn restart_damaged(&mut self, id: i32) -> Vec<Record> {
        let registration = Registration { whole: vec![], ..self.registration(id) };
        self.register(registration).records
    }

    fn report(&mut self, id: i32, partition: PartitionId, at: i32, log: (i32, i64)) -> Vec<String> {
        let (leader_epoch, last_epoch) = (LeaderEpoch(at), LeaderEpoch(log.0));
        let logs = vec![LogEnd { partition, leader_epoch, last_epoch, end_offset: Offset(log.1) }];
        show(&self.send(Heartbeat { logs, ..self.heartbeat(id, Intent::Serve) }).records)
    }
}

#[test]
fn only_those_that_leave_below_the_minimum_stay_eligible() {
    let (mut cluster, _) = replicated("2");
    for (broker, partition) in [
        (1, "0: leader 2 isr 2,3 min 2 at 1/1"),
        (3, "0: leader 2 isr 2 eligible 3 min 2 at 1/2"),
        (2, "0: leader -1 eligible 3,2 min 2 at 2/3"),
    ] {
        assert_eq!(show(&cluster.kill(broker))[1..], [partition]);
    }
    assert_eq!(show(&cluster.beat(1, Intent::Serve)), ["broker 1 Active at 1"]);
    let records = cluster.beat(3, Intent::Serve);
    assert_eq!(show(&records)[1..], ["0: leader 3 isr 3 eligible 2 min 2 at 3/4"]);
}

#[test]
fn a_dead_brokers_leaderships_are_shared_out() {
    let mut cluster = Cluster::new(3, &[]);
    cluster.add(laid_out(&[&[1, 2, 3][..]; 4], None));
    cluster.kill(1);
    let leaders = cluster.image.partitions().map(|(_, partition)| partition.leader);
    assert_eq!(leaders.collect::<Vec<_>>(), ids(&[2, 3, 2, 3]));
}

#[test]
fn a_damaged_replica_leaves_both_sets() {
    let (mut cluster, _) = replicated("3");
    cluster.kill(3);
    cluster.fail_over();
    let records = cluster.restart_damaged(1);
    assert_eq!(show(&records)[1..], ["0: leader 2 isr 2 eligible 3 min 3 at 1/2"]);
    assert_eq!(show(&cluster.restart_damaged(3))[1..], ["0: leader 2 isr 2 min 3 at 1/3"]);
}

#[test]
fn an_offline_replica_has_no_part_until_its_broker_registers_without_it() {
    let (mut cluster, id) = replicated("3");
    let heartbeat = Heartbeat { offline: vec![id], ..cluster.heartbeat(1, Intent::Serve) };
    let records = cluster.send(heartbeat.clone()).records;
    assert_eq!(show(&records), ["0: leader 2 isr 2,3 offline 1 min 3 at 1/1"]);
    assert_eq!(cluster.send(heartbeat).records, []);
    let admit = Change::Admit((BrokerId(1), cluster.epoch(1)));
    assert_eq!(cluster.change(id, admit), ["0: leader 2 isr 2,3 offline 1 min 3 at 1/2"]);

    cluster.fail_over();
    let registration = Registration { offline: vec![id], ..cluster.registration(3) };
    let records = cluster.register(registration).records;
    assert_eq!(show(&records)[1..], ["0: leader 2 isr 2 offline 1,3 min 3 at 1/3"]);
    assert_eq!(
        show(&cluster.restart_damaged(1))[1..],
        ["0: leader 2 isr 2 offline 3 min 3 at 1/4"]
    );
}

#[test]
fn a_damaged_replica_goes_only_while_another_is_in_sync_and_returns_in_a_new_epoch() {
    let (mut cluster, id) = replicated("1");
    let mut tell = |broker, damaged: &[i32], restored: &[i32]| {
        let name =
            |epochs: &[i32]| epochs.iter().map(|&it| (id, protocol::LeaderEpoch(it))).collect();
        let (damaged, restored) = (name(damaged), name(restored));
        let heartbeat = Heartbeat { damaged, restored, ..cluster.heartbeat(broker, Intent::Serve) };
        show(&cluster.send(heartbeat).records)
    };
    assert_eq!(tell(1, &[0], &[]), ["0: leader 2 isr 2,3 offline 1 min 1 at 1/1"]);
    assert_eq!(tell(3, &[0], &[]), [""; 0]);
    assert_eq!(tell(3, &[1], &[]), ["0: leader 2 isr 2 offline 1,3 min 1 at 1/2"]);
    assert_eq!(tell(2, &[1], &[]), [""; 0]);
    assert_eq!(tell(1, &[], &[1]), ["0: leader 2 isr 2 offline 3 min 1 at 2/3"]);
    assert_eq!(tell(3, &[], &[1]), [""; 0]);
    assert_eq!(tell(1, &[1], &[2]), [""; 0]);
}

#[test]
fn with_none_whole_the_last_epoch_decides_and_then_the_end() {
    for (last, leader) in [((5, 10), 2), ((5, 21), 3), ((6, 1), 3)] {
        let (mut cluster, id) = after_power_cut(&[(4, 99), (5, 20)]);
        let elected = format!("0: leader {leader} isr {leader} min 2 at 2/6");
        assert_eq!(cluster.report(3, id, 1, last)[1..], [elected]);
    }
}

#[test]
fn reports_of_another_leader_epoch_or_an_earlier_process_do_not_count() {
    let (mut cluster, id) = after_power_cut(&[(0, 9), (0, 5)]);
    assert_eq!(cluster.report(3, id, 0, (0, 1)), ["broker 3 Active at 6"]);
    cluster.kill(1);
    cluster.restart_damaged(1);
    assert_eq!(cluster.report(3, id, 1, (0, 1)), [""; 0]);
    assert_eq!(cluster.report(1, id, 1, (0, 2))[1..], ["0: leader 2 isr 2 min 2 at 2/6"]);
}

#[test]
fn a_sole_replica_needs_no_report() {
    let mut cluster = Cluster::new(1, &[]);
    cluster.add(topic("a", 1, 1));
    cluster.kill(1);
    assert_eq!(show(&cluster.restart_damaged(1))[1..], ["0: leader -1 min 1 at 1/2"]);
    assert_eq!(show(&cluster.beat(1, Intent::Serve))[1..], ["0: leader 1 isr 1 min 1 at 2/3"]);
}

#[test]
fn allowing_unclean_elections_elects_the_most_complete_at_once() {
    for topic in ["a", ""] {
        let (mut cluster, _) = after_power_cut(&[(0, 5), (0, 9)]);
        let (_, records) = cluster.ask(configure(topic, UNCLEAN_ELECTION, Some("true")));
        assert_eq!(show(&records)[1..], ["0: leader 2 isr 2 min 2 at 2/6"]);
    }
}

#[test]
fn an_unclean_election_does_not_wait_for_the_eligible() {
    let mut cluster = Cluster::new(2, &[(UNCLEAN_ELECTION, "true")]);
    cluster.add(laid_out(&[&[1, 2]], None));
    cluster.kill(2);
    cluster.beat(2, Intent::Serve);
    assert_eq!(show(&cluster.kill(1))[1..], ["0: leader 2 isr 2 min 1 at 1/2"]);
}

#[test]
fn an_unclean_election_can_be_asked_for() {
    let (mut cluster, _) = replicated("2");
    cluster.refuses(elect(UNCLEAN, Some(&[0])), &[E::ELECTION_NOT_NEEDED]);
    for broker in [3, 2, 1] {
        cluster.kill(broker);
    }
    cluster.refuses(elect(UNCLEAN, None), &[E::ELIGIBLE_LEADERS_NOT_AVAILABLE]);
    cluster.beat(3, Intent::Serve);
    let (codes, records) = cluster.ask(elect(UNCLEAN, Some(&[0, 0, 1])));
    assert_eq!(codes, [E::NONE, E::ELECTION_NOT_NEEDED, E::UNKNOWN_TOPIC_OR_PARTITION]);
    assert_eq!(show(&records), ["0: leader 3 isr 3 min 2 at 2/4"]);
}

#[test]
fn the_minimum_is_the_topics_or_the_clusters_or_the_greatest_of_the_brokers() {
    let mut cluster = Cluster::new(3, &[(MIN_ISR, "3")]);
    let topic_id = cluster.add(laid_out(&[&[1, 2, 3]], None));
    let id = PartitionId { topic_id, index: PartitionIndex(0) };
    let min_isr = |cluster: &Cluster| cluster.image.partition(id).unwrap().min_isr;
    assert_eq!(min_isr(&cluster), 1);
    cluster.kill(3);
    let mut registration = cluster.registration(3);
    registration.broker.min_insync_replicas = 2;
    cluster.register(registration).reply.unwrap();
    assert_eq!(min_isr(&cluster), 2);
    for (topic, value, expected) in
        [("", Some("1"), 1), ("a", Some("9"), 3), ("a", None, 1), ("", None, 2)]
    {
        cluster.handle(configure(topic, MIN_ISR, value));
        assert_eq!(min_isr(&cluster), expected);
    }
}

#[test]
fn a_new_minimum_clears_the_eligible_only_under_a_leader() {
    let (mut cluster, _) = replicated("3");
    cluster.kill(3);
    cluster.kill(2);
    let (_, records) = cluster.ask(configure("a", MIN_ISR, Some("2")));
    assert_eq!(show(&records), ["min.insync.replicas=2", "0: leader 1 isr 1 min 2 at 0/3"]);
    cluster.kill(1);
    let (_, records) = cluster.ask(configure("a", MIN_ISR, Some("1")));
    assert_eq!(show(&records)[1..], ["0: leader -1 eligible 1 min 1 at 1/5"]);
}

#[test]
fn of_brokers_that_have_all_lost_their_directories_the_last_whole_one_waits_for_its_own() {
    let (mut cluster, id) = replicated("2");
    let [old, new] = [1, 2].map(|byte| protocol::Uuid([byte; 16]));
    (1..=3).for_each(|broker| _ = cluster.kill(broker));
    let mut register = |broker, directory, is_missing: bool| {
        cluster.kill(broker);
        let mut registration = cluster.registration(broker);
        registration.broker.directories = vec![directory];
        if is_missing {
            (registration.whole, registration.missing) = (vec![], vec![id]);
        }
        cluster.register(registration);
        let offline = cluster.image.partition(id).unwrap().offline.clone();
        (offline, cluster.image.broker(BrokerId(broker)).unwrap().directories.clone())
    };
    register(2, old, false);
    assert_eq!(register(3, new, true), (vec![], vec![new]));
    assert_eq!(register(1, new, true).0, []);
    assert_eq!(register(2, new, true), (vec![BrokerId(2)], vec![new, old]));
    assert_eq!(register(2, old, false), (vec![], vec![old]));
}

#[test]
fn only_one_replica_is_awaited_so_that_an_unclean_election_has_a_candidate() {
    let (mut cluster, id) = replicated("1");
    (1..=3).for_each(|broker| _ = cluster.kill(broker));
    for broker in [3, 1, 2, 3] {
        cluster.kill(broker);
        let registration = cluster.registration(broker);
        cluster.register(Registration { whole: vec![], missing: vec![id], ..registration });
    }
    assert_eq!(cluster.image.partition(id).unwrap().offline, [BrokerId(3)]);
}
