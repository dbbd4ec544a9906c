//! ACLs in a cluster: they last, they reach every broker, and they bind the nodes themselves.

use harness::{Broker, Cluster, Metadata, Metrics, Settings, eventually};
use protocol::ErrorCode;
use protocol::messages::create_acls::{AclCreation, CreateAclsRequest};
use protocol::messages::delete_acls::{DeleteAclsFilter, DeleteAclsRequest};

use crate::records::{ACKS_ALL, assert_serves, try_write, write};
use crate::topics::{self, TOPIC};
use crate::{prepare, start_on, started};

const AUTHORIZER: (&str, &str) =
    ("authorizer.class.name", "kafka.security.authorizer.AclAuthorizer");
/// The tests are `User:ANONYMOUS`, and so are the brokers.
const OPEN_BY_DEFAULT: Settings<'_> = &[AUTHORIZER, ("allow.everyone.if.no.acl.found", "true")];

const TOPIC_TYPE: i8 = 2;
const CLUSTER_TYPE: i8 = 4;
const ALL: i8 = 2;
const WRITE: i8 = 4;
const CLUSTER_ACTION: i8 = 9;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

harness::on_each_store! {
    acls_outlast_snapshots_and_count_from_a_brokers_first_answer,
    a_broker_needs_cluster_action_to_call_the_controller,
}

fn acl(permission_type: i8, operation: i8, resource_type: i8, name: &str) -> AclCreation {
    AclCreation {
        resource_type,
        resource_name: name.into(),
        resource_pattern_type: 3,
        principal: "User:ANONYMOUS".into(),
        host: "*".into(),
        operation,
        permission_type,
    }
}

fn create(broker: &Broker, creations: &[AclCreation]) {
    let request = CreateAclsRequest { creations: creations.into() };
    eventually("the ACLs to be created", || {
        let results = broker.connect().call_latest(&request).results;
        results.iter().all(|result| result.error_code == ErrorCode::NONE)
    });
}

/// Returns how many there were.
fn delete(broker: &Broker, permission_type: i8) -> usize {
    let filters = vec![DeleteAclsFilter {
        resource_type_filter: 1,
        resource_name_filter: None,
        pattern_type_filter: 1,
        principal_filter: None,
        host_filter: None,
        operation: 1,
        permission_type,
    }];
    let response = broker.connect().call_latest(&DeleteAclsRequest { filters });
    response.filter_results[0].matching_acls.len()
}

/// The brokers are no super users, so they cannot be voters.
fn start_open(store: Metadata) -> Cluster {
    start_on(store.apart_from_brokers(), OPEN_BY_DEFAULT)
}

fn acls_outlast_snapshots_and_count_from_a_brokers_first_answer(store: Metadata) {
    let mut cluster = start_open(store);
    topics::create(&cluster, &[&[1, 2, 3]], &[]);
    write(&cluster, 0..3);
    cluster.kill(&[3]);
    create(
        cluster.node(1),
        &[acl(ALLOW, ALL, TOPIC_TYPE, TOPIC), acl(DENY, WRITE, TOPIC_TYPE, TOPIC)],
    );
    // Either store takes a snapshot after 2 MiB.
    let long = |number| acl(ALLOW, ALL, TOPIC_TYPE, &format!("{number:02000}"));
    create(cluster.node(2), &Vec::from_iter((0..1200).map(long)));
    create(cluster.node(2), &[long(1200)]);

    let is_refused = |broker: &Broker| {
        try_write(broker, ACKS_ALL, 3).error_code == ErrorCode::TOPIC_AUTHORIZATION_FAILED
    };
    cluster.start(&[3]);
    assert!(is_refused(cluster.node(3)));
    let denied = || Metrics::of(cluster.node(3)).sum("shardlog_denied_requests_total");
    eventually("its count", || denied() >= 1.0);
    let line = cluster.node(3).wait_for_line("denied Write on Topic");
    assert!(line.contains(TOPIC) && line.contains("to User:ANONYMOUS from 127."), "{line}");

    cluster.kill(if let Metadata::InZooKeeper = store { &[1, 2, 3] } else { &[1, 2, 3, 101] });
    cluster.start_all();
    assert!((1..=3).all(|id| is_refused(cluster.node(id))));
    assert_eq!(delete(cluster.node(3), DENY), 1);
    eventually("the denial to end", || (1..=3).all(|id| !is_refused(cluster.node(id))));
    assert_eq!(delete(cluster.node(1), ALLOW), 1202);
}

fn a_broker_needs_cluster_action_to_call_the_controller(store: Metadata) {
    let cluster = start_open(store);
    let own = |permission, operation| acl(permission, operation, CLUSTER_TYPE, "kafka-cluster");
    create(cluster.node(1), &[own(ALLOW, ALL)]);
    topics::create(&cluster, &[&[1, 2, 3]], &[]);
    write(&cluster, 0..3);
    assert_serves(cluster.node(1), 0..3);

    let controller = cluster.node(cluster.controller());
    let creations = vec![own(DENY, CLUSTER_ACTION)];
    cluster.connect().send(3, &CreateAclsRequest { creations });
    controller.wait_for_line("for a broker's calls to the controller");
}

#[test]
fn a_controller_takes_no_vote_from_one_that_is_no_super_user() {
    let settings = [OPEN_BY_DEFAULT, &[("super.users", "User:ANONYMOUS")]].concat();
    let mut cluster = started(prepare(1, Metadata::OnControllers(3), &settings));
    cluster.kill(&[103]);
    cluster.node_mut(103).set("super.users", "User:another");
    cluster.spawn(103);
    cluster.node(103).wait_for_line("which only super.users may send");
}
