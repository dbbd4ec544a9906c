//! The quota of partitions that a client creates and deletes.

use std::time::Duration;

use protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use protocol::messages::delete_topics::DeleteTopicsRequest;

use super::*;
use crate::quota::QuotaRecord;

const OK: ErrorCode = ErrorCode::NONE;
const REFUSED: ErrorCode = ErrorCode::THROTTLING_QUOTA_EXCEEDED;

/// Each user gets two partitions a second, and may save up ten.
fn cluster() -> Cluster {
    let mut cluster = Cluster::new(1, &[("controller.quota.window.num", "5")]);
    let quota = QuotaRecord::parse([("user", None)], "controller_mutation_rate", Some(2.0));
    cluster.apply(vec![Record::Quota(quota.unwrap())]);
    cluster
}

impl Cluster {
    /// The error codes and the throttle time.
    fn mutate(
        &mut self,
        user: &str,
        can_be_refused: bool,
        request: AdminRequest,
    ) -> (Vec<ErrorCode>, i32) {
        let payer = Payer { user: user.into(), client_id: "app".into(), can_be_refused };
        let decision = self.controller.handle_for(&self.image, (request, Some(payer)), self.now);
        let reply = self.commit(decision).reply;
        let throttle_time_ms = match &reply {
            AdminResponse::CreateTopics(it) => it.throttle_time_ms,
            AdminResponse::DeleteTopics(it) => it.throttle_time_ms,
            AdminResponse::CreatePartitions(it) => it.throttle_time_ms,
            _ => unreachable!(),
        };
        (codes(&reply), throttle_time_ms)
    }

    fn partition_counts(&self) -> Vec<usize> {
        self.image.topics().map(|topic| topic.partitions.len()).collect()
    }
}

#[test]
fn a_client_in_debt_is_refused_and_changes_nothing_until_it_has_paid() {
    let mut cluster = cluster();
    let topics = [topic("a", 9, 1), topic("bad", 50, 2), topic("b", 7, 1), topic("c", 1, 1)];
    let expected = vec![OK, ErrorCode::INVALID_REPLICATION_FACTOR, OK, REFUSED];
    assert_eq!(cluster.mutate("ann", true, create(topics)), (expected, 3_000));

    let wanted = CreatePartitionsTopic { name: "a".into(), count: 10, assignments: None };
    let grow = AdminRequest::CreatePartitions(CreatePartitionsRequest {
        topics: vec![wanted],
        ..<_>::default()
    });
    let topic_names = vec!["a".into(), "b".into()];
    let delete =
        AdminRequest::DeleteTopics(DeleteTopicsRequest { topic_names, ..<_>::default() }, 5);
    cluster.now += Duration::from_secs(1);
    assert_eq!(cluster.mutate("ann", true, grow.clone()), (vec![REFUSED], 2_000));
    assert_eq!(cluster.mutate("ann", true, delete.clone()), (vec![REFUSED; 2], 2_000));
    assert_eq!(cluster.partition_counts(), [9, 7]);

    assert_eq!(cluster.mutate("bob", true, grow), (vec![OK], 0));
    cluster.now += Duration::from_secs(2);
    assert_eq!(cluster.mutate("ann", true, delete), (vec![OK, REFUSED], 5_000));
    assert_eq!(cluster.partition_counts(), [7]);
}

#[test]
fn an_old_client_is_only_made_to_wait() {
    let mut cluster = cluster();
    let request = create([topic("a", 12, 1), topic("b", 4, 1)]);
    assert_eq!(cluster.mutate("ann", false, request), (vec![OK, OK], 3_000));
    assert_eq!(cluster.partition_counts(), [12, 4]);
}
