//! Moves between brokers: their steps, their turns and their refusals. Drains, and unregistering.

use protocol::ErrorCode as E;
use protocol::balance::{ReleasePartitionsRequest, SetStandingRequest, Standing};
use protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use protocol::messages::unregister_broker::UnregisterBrokerRequest;

use super::*;

/// Of a partition of `a`. Without replicas it cancels.
pub(super) fn reassign(index: i32, replicas: Option<&[i32]>) -> AdminRequest {
    let partition = ReassignablePartition {
        partition_index: PartitionIndex(index),
        replicas: replicas.map(ids),
    };
    let topics = vec![ReassignableTopic { name: "a".into(), partitions: vec![partition] }];
    AdminRequest::Reassign(AlterPartitionReassignmentsRequest { topics, ..Default::default() })
}

pub(super) fn stand(id: i32, standing: Standing) -> AdminRequest {
    AdminRequest::SetStanding(SetStandingRequest { broker_id: BrokerId(id), standing })
}

pub(super) fn release(topic: Option<&str>, indexes: Option<&[i32]>) -> AdminRequest {
    let indexes = indexes.map(|it| it.iter().copied().map(PartitionIndex).collect());
    AdminRequest::ReleasePartitions(ReleasePartitionsRequest {
        topic: topic.map(Into::into),
        indexes,
    })
}

pub(super) fn unregister(id: i32) -> AdminRequest {
    AdminRequest::UnregisterBroker(UnregisterBrokerRequest { broker_id: BrokerId(id) })
}

/// Five brokers, and one partition on these.
fn placed(replicas: &[i32], min_isr: &str) -> (Cluster, PartitionId) {
    let mut cluster = Cluster::new(5, &[("broker.session.timeout.ms", "60000")]);
    let topic_id = cluster.add(laid_out(&[replicas], Some(min_isr)));
    (cluster, PartitionId { topic_id, index: PartitionIndex(0) })
}

impl Cluster {
    #[track_caller]
    fn grant(&mut self, request: AdminRequest) -> Vec<String> {
        let (codes, records) = self.ask(request);
        assert_eq!(codes, [E::NONE]);
        show(&records)
    }

    pub(super) fn admit(&mut self, id: PartitionId, broker: i32) -> Vec<String> {
        self.change(id, Change::Admit((BrokerId(broker), self.epoch(broker))))
    }

    fn replicas(&self, id: PartitionId) -> Vec<i32> {
        self.image.partition(id).unwrap().replicas.iter().map(|id| id.0).collect()
    }
}

#[test]
fn a_follower_goes_once_its_replacement_is_in_sync_and_the_leader_keeps_its_epoch() {
    let (mut cluster, id) = placed(&[1, 2, 3], "2");
    let started = cluster.grant(reassign(0, Some(&[1, 4, 3])));
    assert_eq!(started, ["0: leader 1 isr 1,2,3 adding 4 removing 2 min 2 at 0/1"]);
    assert_eq!(cluster.replicas(id), [1, 4, 3, 2]);
    assert_eq!(cluster.fail_over(), []);
    assert_eq!(cluster.admit(id, 4), ["0: leader 1 isr 1,3,4 min 2 at 0/2"]);
    assert_eq!(cluster.replicas(id), [1, 4, 3]);
}

#[test]
fn a_leader_goes_by_a_hand_off_which_is_tried_again_after_a_while() {
    let (mut cluster, id) = placed(&[1, 2], "1");
    cluster.grant(reassign(0, Some(&[4, 2])));
    let moving = "isr 1,2,4 adding 4 removing 1 min 1";
    assert_eq!(cluster.admit(id, 4), [format!("0: leader 1 to 4 {moving} at 0/2")]);
    assert_eq!(cluster.change(id, Change::KeepLeading), [format!("0: leader 1 {moving} at 0/3")]);
    assert_eq!(cluster.controller.next_deadline(), Some(cluster.now + Duration::from_secs(5)));
    assert_eq!(show(&cluster.wait(5)), [format!("0: leader 1 to 4 {moving} at 0/4")]);
    assert_eq!(cluster.change(id, Change::HandOff), ["0: leader 4 isr 2,4 min 1 at 1/5"]);
}

#[test]
fn a_replica_that_returns_under_the_same_leader_starts_a_new_epoch() {
    let (mut cluster, _) = placed(&[1, 2, 3], "1");
    assert_eq!(cluster.grant(reassign(0, Some(&[1]))), ["0: leader 1 isr 1 min 1 at 0/1"]);
    let mut add = |replicas| cluster.grant(reassign(0, Some(replicas)));
    assert_eq!(add(&[1, 4]), ["0: leader 1 isr 1 adding 4 min 1 at 0/2"]);
    assert_eq!(add(&[1, 2]), ["0: leader 1 isr 1 adding 2 min 1 at 1/3"]);
    assert_eq!(add(&[1, 2, 3]), ["0: leader 1 isr 1 adding 2,3 min 1 at 1/4"]);
}

#[test]
fn the_factor_shrinks_only_once_all_that_stay_are_in_sync() {
    let (mut cluster, id) = placed(&[1, 2, 3], "1");
    cluster.change(id, Change::Drop(ids(&[2])));
    let started = cluster.grant(reassign(0, Some(&[1, 2])));
    assert_eq!(started, ["0: leader 1 isr 1,3 removing 3 min 1 at 0/2"]);
    assert_eq!(cluster.admit(id, 2), ["0: leader 1 isr 1,2 min 1 at 0/3"]);
}

#[test]
fn no_replica_goes_that_the_minimum_counts_on() {
    let (mut cluster, id) = placed(&[1, 2, 3], "2");
    cluster.change(id, Change::Drop(ids(&[2, 3])));
    cluster.grant(reassign(0, Some(&[4, 2, 3])));
    assert_eq!(cluster.admit(id, 4), ["0: leader 1 isr 1,4 adding 4 removing 1 min 2 at 0/3"]);
    cluster.admit(id, 3);
    assert_eq!(cluster.change(id, Change::HandOff), ["0: leader 4 isr 4,3 min 2 at 1/5"]);
}

#[test]
fn the_minimum_rises_with_the_factor_only_at_the_end() {
    let (mut cluster, id) = placed(&[1], "2");
    cluster.grant(reassign(0, Some(&[1, 2, 3])));
    assert_eq!(cluster.admit(id, 2), ["0: leader 1 isr 1,2 adding 2,3 min 1 at 0/2"]);
    assert_eq!(cluster.admit(id, 3), ["0: leader 1 isr 1,2,3 min 2 at 0/3"]);
}

#[test]
fn a_cancelled_move_keeps_a_new_replica_while_the_minimum_needs_it() {
    let (mut cluster, id) = placed(&[1, 2], "2");
    cluster.grant(reassign(0, Some(&[3, 4])));
    cluster.admit(id, 3);
    cluster.change(id, Change::Drop(ids(&[2])));
    let cancelled = cluster.grant(reassign(0, None));
    assert_eq!(cancelled, ["0: leader 1 isr 1,3 adding 3 removing 3 min 2 at 0/4"]);
    assert_eq!(cluster.admit(id, 2), ["0: leader 1 isr 1,2 min 2 at 0/5"]);
    assert_eq!(cluster.replicas(id), [1, 2]);
    cluster.refuses(reassign(0, None), &[E::NO_REASSIGNMENT_IN_PROGRESS]);
}

#[test]
fn no_replica_goes_while_it_may_be_the_only_whole_one() {
    let (mut cluster, id) = placed(&[1], "1");
    cluster.grant(reassign(0, Some(&[2, 3])));
    cluster.admit(id, 2);
    cluster.kill(1);
    cluster.refuses(reassign(0, None), &[E::INVALID_REPLICA_ASSIGNMENT]);
    cluster.kill(2);
    let leaderless = "0: leader -1 eligible 2 adding 2,3 removing 2,3 min 1 at 2/5";
    assert_eq!(cluster.grant(reassign(0, None)), [leaderless]);
}

#[test]
fn bad_targets_are_refused() {
    let (mut cluster, _) = placed(&[1, 2], "1");
    for replicas in [&[][..], &[1, 1], &[1, 9], &[-1]] {
        cluster.refuses(reassign(0, Some(replicas)), &[E::INVALID_REPLICA_ASSIGNMENT]);
    }
    cluster.refuses(reassign(1, Some(&[1])), &[E::UNKNOWN_TOPIC_OR_PARTITION]);
    let AdminRequest::Reassign(mut request) = reassign(0, Some(&[1])) else { unreachable!() };
    request.allow_replication_factor_change = false;
    cluster.refuses(AdminRequest::Reassign(request), &[E::INVALID_REPLICATION_FACTOR]);
}

#[test]
fn what_an_operator_places_is_pinned_until_it_is_released() {
    let (mut cluster, id) = placed(&[1, 2], "1");
    let is_pinned = |cluster: &Cluster| cluster.image.partition(id).unwrap().is_pinned;
    cluster.refuses(release(Some("a"), Some(&[0, 1])), &[E::UNKNOWN_TOPIC_OR_PARTITION]);
    cluster.refuses(release(Some("b"), None), &[E::UNKNOWN_TOPIC_OR_PARTITION]);
    for request in [release(Some("a"), Some(&[0])), release(Some("a"), None), release(None, None)] {
        assert!(is_pinned(&cluster));
        cluster.grant(request);
        assert!(!is_pinned(&cluster));
        cluster.grant(reassign(0, Some(&[1, 2])));
    }
}

#[test]
fn a_drained_broker_leads_only_what_no_other_can_even_after_a_restart() {
    let (mut cluster, id) = placed(&[1, 2], "1");
    assert_eq!(
        cluster.grant(stand(1, Standing::Drained))[1],
        "0: leader 1 to 2 isr 1,2 min 1 at 0/1"
    );
    cluster.change(id, Change::HandOff);
    cluster.kill(1);
    cluster.join(1, None);
    cluster.admit(id, 1);
    cluster.refuses(elect(PREFERRED, Some(&[0])), &[E::PREFERRED_LEADER_NOT_AVAILABLE]);

    assert_eq!(show(&cluster.kill(2))[1], "0: leader 1 isr 1 min 1 at 2/5");
    cluster.join(2, None);
    assert_eq!(cluster.admit(id, 2), ["0: leader 1 to 2 isr 1,2 min 1 at 2/6"]);
    cluster.change(id, Change::HandOff);
    assert_eq!(
        cluster.grant(stand(1, Standing::Member))[1],
        "0: leader 2 to 1 isr 1,2 min 1 at 3/8"
    );
}

#[test]
fn an_unregistered_broker_loses_its_roles_and_its_epoch_is_never_given_again() {
    let (mut cluster, _) = placed(&[5, 2], "1");
    let heartbeat = cluster.heartbeat(5, Intent::Serve);
    assert_eq!(cluster.grant(unregister(5))[1], "0: leader 2 isr 2 min 1 at 1/1");
    cluster.refuses(unregister(5), &[E::BROKER_ID_NOT_REGISTERED]);
    assert_eq!(cluster.send(heartbeat.clone()).reply, Err(E::BROKER_ID_NOT_REGISTERED));

    let snapshot = std::mem::take(&mut cluster.image).records();
    cluster.apply(snapshot);
    cluster.fail_over();
    cluster.join(5, None);
    assert!(cluster.epoch(5) > heartbeat.epoch);
}
