//! Admin requests on their way from a broker to the controller and back.

use protocol::ErrorCode as E;
use protocol::messages::delete_topics::DeleteTopicsRequest;

use super::*;

/// One of each kind, with one entry that succeeds or needs nothing done.
fn requests() -> Vec<AdminRequest> {
    let by_name = DeleteTopicsRequest { topic_names: vec!["b".into()], ..Default::default() };
    vec![
        create([topic("a", 1, 1)]),
        create([topic("b", 1, 1)]),
        topics::grow([topics::growth("a", 2, None)]),
        configure("a", "flush.ms", Some("1")),
        configs::replace(configs::BROKER, "2", &[("log.roll.ms", "1")]),
        elect(UNCLEAN, Some(&[0])),
        reassignments::reassign(0, Some(&[2])),
        reassignments::release(Some("a"), Some(&[0])),
        reassignments::stand(1, protocol::balance::Standing::Drained),
        reassignments::unregister(1),
        AdminRequest::DeleteTopics(by_name, 1),
        topics::delete(&[(Some("a"), TopicId::ZERO)]),
    ]
}

#[test]
fn requests_and_replies_keep_every_field() {
    let mut cluster = Cluster::new(2, &[]);
    for request in requests() {
        assert_eq!(protocol::decode(protocol::encode(&request, 0), 0), Ok(request.clone()));
        let reply = cluster.handle(request).reply;
        assert!(matches!(codes(&reply)[..], [E::NONE | E::ELECTION_NOT_NEEDED]), "{reply:?}");
        assert_eq!(protocol::decode(protocol::encode(&reply, 0), 0), Ok(reply));
    }
}

#[test]
fn a_refusal_fails_every_entry_for_good() {
    let (cluster, _) = replicated("1");
    for request in requests() {
        let mut reply = request.refusal(E::REQUEST_TIMED_OUT, "No controller.");
        reply.settle(&cluster.image);
        assert_eq!(codes(&reply), [E::REQUEST_TIMED_OUT]);
    }
}
