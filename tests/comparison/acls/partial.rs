//! A caller who may do part of what it asks, and must learn nothing of the rest.

use protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use protocol::messages::create_topics::CreateTopicsRequest;
use protocol::messages::delete_groups::DeleteGroupsRequest;
use protocol::messages::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use protocol::messages::describe_topic_partitions::{DescribeTopicPartitionsRequest, TopicRequest};
use protocol::messages::fetch::FetchRequest;
use protocol::messages::list_groups::ListGroupsRequest;
use protocol::messages::list_transactions::ListTransactionsRequest;
use protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};
use protocol::messages::offset_delete::*;
use protocol::messages::offset_fetch::*;
use protocol::messages::txn_offset_commit::*;
use protocol::{PartitionIndex, Str};

use super::*;
use crate::batches::plain;
use crate::members::{
    Classic, Consumer, commit, describe_classic, describe_consumers, subscription,
};
use crate::requests::{self, LATEST, SET, Topic};
use crate::transactor::{Transactor, V2, find_coordinator};

/// One request with the items of two.
macro_rules! both {
    ($field:ident, $items:expr, $request:expr) => {{
        let [mut first, second] = $items.map($request);
        first.$field.extend(second.$field);
        first
    }};
}

fn everything_under(prefix: &str) -> [AclCreation; 3] {
    [TOPIC, GROUP, TRANSACTIONAL_ID].map(|resource_type| allow(ALL, resource_type, prefix))
}

/// Kafka puts some refusals first and some last, and shardlog leaves each in its place. So those
/// requests are written in Kafka's order.
pub fn items(side: &mut Side) {
    let (own, hidden) = (side.create("own-a", 1, &[]), side.create("hidden-a", 1, &[]));
    let (topics, names) = ([&own, &hidden], ["own-a", "hidden-a"]);
    let reversed = ["hidden-a", "own-a"];
    side.call(&both!(topics, topics, |it| commit("own-a", it, &[(0, 1)])));
    let transactor = Transactor::start(side, "own-a");
    grant(side, &everything_under("own-"));

    side.ask_all("produce", &both!(topic_data, topics, |it| it.produce(0, &plain(1))));
    side.ask_all("fetch", &both!(topics, topics, |it| it.fetch(&[(0, 0)])));
    side.ask_all("list offsets", &both!(topics, topics, |it| it.list_offsets(&[(0, LATEST)])));
    side.ask_all("epoch ends", &both!(topics, topics, |it| it.epoch_end(0, -1, 0)));
    side.ask_all("producers", &both!(topics, topics, |it| it.describe_producers(&[0])));
    side.ask_all("delete records", &both!(topics, topics, |it| it.delete_records(&[(0, 1)])));
    let missing = Topic::missing("hidden-missing");
    side.ask_all("produce to no topic", &missing.produce(0, &plain(1)));
    side.ask_all("fetch from no topic", &missing.fetch(&[(0, 0)]));
    side.ask_all("commit to no topic", &commit("own-a", &missing, &[(0, 1)]));

    side.ask_all("coordinators", &find_coordinator(0, &names));
    side.ask_all("commit", &both!(topics, topics, |it| commit("own-a", it, &[(0, 2)])));
    side.ask_all("offsets", &fetch_offsets(&names, Some(&topics)));
    side.ask_all("delete offsets", &delete_offsets("own-a", &topics));
    side.ask_all("delete in no group", &delete_offsets("own-none", &[&hidden]));
    side.ask_all("classic groups", &both!(groups, reversed, describe_classic));
    side.ask_all("consumer groups", &both!(group_ids, reversed, describe_consumers));
    side.ask_all("subscribe", &Consumer::new("own-b", "member", &topics).join);
    side.ask_latest(
        "delete groups",
        &DeleteGroupsRequest { groups_names: names.map(Str::from).into() },
    );

    let add = both!(v3_and_below_topics, names, |it| transactor.add(it, &[0, 1]));
    side.ask("add partitions", 3, &add);
    side.ask_all("add another's offsets", &transactor.add_offsets("hidden-a"));
    side.ask_latest("commit within", &commit_within(&transactor, "own-a", &[&hidden, &own]));
    side.ask_all("commit for another", &commit_within(&transactor, "hidden-a", &[&own]));

    let describe = |name| requests::describe(requests::TOPIC, name, &["retention.ms"]);
    let edit = |name| requests::edit(requests::TOPIC, name, &[("segment.ms", SET, Some("900000"))]);
    side.ask_all("describe settings", &both!(resources, names, describe));
    side.ask_all("edit settings", &both!(resources, names, edit));
    side.ask_all("edit settings, reversed", &both!(resources, reversed, edit));
    side.ask_latest("grow", &grow(&names));
    side.ask_latest(
        "delete",
        &requests::delete_topics(&["own-a", "hidden-a", "own-x", "hidden-x"]),
    );
}

pub fn listings(side: &mut Side) {
    let [seen, hidden, _] = ["list-a", "list-b", "list-c"].map(|name| side.create(name, 1, &[]));
    for name in ["list-a", "list-b"] {
        let transactor = Transactor::start(side, name);
        for topic in [&seen, &hidden] {
            side.call(&commit(name, topic, &[(0, 1)]));
            transactor.write(side, V2, topic, 0);
        }
    }
    let mut member = Classic::new(side, "list-c", subscription(&[&hidden], &[]));
    member.join(side, "join", 5);
    side.call(&member.sync(&[(&member, b"")]));
    Consumer::new("list-d", "member", &[&hidden]).beat(side, "subscribe");
    let describing = [TOPIC, GROUP, TRANSACTIONAL_ID]
        .map(|it| [allow(DESCRIBE, it, "list-"), deny(ALL, it, "list-b")]);
    grant(side, &[describing.as_flattened(), &[allow(READ, TOPIC, "list-a")]].concat());

    let asking = |topics| MetadataRequest {
        topics,
        allow_auto_topic_creation: false,
        include_cluster_authorized_operations: true,
        include_topic_authorized_operations: true,
    };
    side.ask("all topics", 0, &asking(Some(Vec::new())));
    for version in 1..=13 {
        side.ask("all topics", version, &asking(None));
    }
    side.ask_all(
        "named",
        &asking(requests::metadata(&["list-a", "list-b", "none", "list-b"]).topics),
    );
    side.ask_all("only hidden", &asking(requests::metadata(&["list-b"]).topics));
    let by_id = [&seen, &hidden].map(|it| MetadataRequestTopic { topic_id: it.id, name: None });
    side.ask_latest("by id", &asking(Some(by_id.into())));
    let by_id = [&seen, &hidden, &Topic::missing("")];
    let topics = by_id.map(|it| DeleteTopicState { name: None, topic_id: it.id }).into();
    side.ask_latest(
        "delete by id",
        &DeleteTopicsRequest { topics, timeout_ms: 60_000, ..Default::default() },
    );
    side.ask_all("delete by name", &requests::delete_topics(&["list-a", "list-b", "list-x"]));

    let mut page =
        DescribeTopicPartitionsRequest { response_partition_limit: 1, ..Default::default() };
    page.cursor = side.ask_latest("first page", &page).next_cursor;
    side.ask_latest("second page", &page);
    page.cursor.as_mut().unwrap().topic_name = "list-b".into();
    side.ask_latest("a page from a hidden topic", &page);
    side.ask_latest("named partitions", &describe_partitions(&["list-a", "list-b"]));

    side.ask_all("groups", &ListGroupsRequest::default());
    for version in 2..=10 {
        side.ask("all offsets", version, &fetch_offsets(&["list-a"], None));
    }
    side.ask_all("a group with a hidden topic", &describe_consumers("list-d"));
    let described = side.call(&describe_classic("list-c")).groups.remove(0).members.remove(0);
    side.differs(
        "a classic member's hidden topic",
        described.member_metadata.is_empty(),
        [false, true],
    );
    side.ask_all("transactions", &ListTransactionsRequest::default());
    let describe = |name| Transactor::unborn(name).describe();
    side.ask_all("a transaction", &both!(transactional_ids, ["list-a", "list-b"], describe));
}

pub fn subscriptions(side: &mut Side) {
    let hidden = side.create("subscribed", 1, &[]);
    Consumer::new("subscriber", "member", &[&Topic::missing("absent")]).beat(side, "subscribe");
    grant(side, &[allow(READ, GROUP, "subscriber")]);
    let described = side.call(&describe_consumers("subscriber")).groups.remove(0).members.remove(0);
    side.differs("an unassigned hidden topic", described.subscribed_topic_names.len(), [1, 0]);

    let mut member = Classic::new(side, "subscriber", subscription(&[&hidden], &[]));
    eventually("a classic member's assignment to name the hidden topic", || {
        let joined = side.client.call(3, &member.join);
        (member.join.member_id, member.generation) = (joined.member_id, joined.generation_id);
        let assignment = side.client.call(3, &member.sync(&[])).assignment;
        String::from_utf8_lossy(&assignment).contains("subscribed")
    });
}

pub fn creation(side: &mut Side) {
    side.create("new-x.y", 1, &[]);
    let acls = [
        allow(CREATE, TOPIC, "new-"),
        allow(DESCRIBE, TOPIC, "new-a"),
        allow(DESCRIBE, TOPIC, "old"),
    ];
    grant(side, &[&acls[..], &[allow(ALL, TOPIC, "new-b")]].concat());
    let mut request = requests::metadata(&["new-a", "new-z", "old"]);
    request.allow_auto_topic_creation = true;
    side.ask_latest("by metadata", &request);
    side.ask_latest("by request", &create(&["new-b", "new-c", "old"]));
    let message =
        side.ask_latest("a collision", &create(&["new-x_y"])).topics.remove(0).error_message;
    side.differs("the other topic is named", message.unwrap().contains("new-x.y"), [true, false]);

    side.switch_to("admin");
    let names = requests::metadata(&["new-a", "new-b", "new-c"]);
    eventually("the topics", || {
        side.call(&names).topics.iter().all(|it| !it.error_code.is_error())
    });
    side.ask_latest("what was refused", &requests::metadata(&["new-z", "old"]));
}

/// A connection and a fetch session that were opened while it was allowed.
pub fn sessions(side: &mut Side) {
    let topic = side.create("session", 1, &[]);
    grant(side, &[allow(ALL, TOPIC, "session")]);
    side.ask_latest("produce", &topic.produce(0, &plain(1)));
    let opening = FetchRequest { session_epoch: 0, ..topic.fetch(&[(0, 1)]) };
    let session_id = side.ask_latest("open", &opening).session_id;
    let next = |session_epoch| FetchRequest { session_id, session_epoch, ..topic.fetch(&[]) };
    side.ask_latest("nothing new", &next(1));

    for (epoch, label, acls) in
        [(2, "revoked", Vec::new()), (3, "restored", vec![allow(READ, TOPIC, "*")])]
    {
        let fresh = side.connect();
        let open = std::mem::replace(&mut side.client, fresh);
        grant(side, &acls);
        side.client = open;
        side.ask_latest(&format!("{label}: fetch"), &next(epoch));
        side.ask_latest(&format!("{label}: produce"), &topic.produce(0, &plain(1)));
    }
}

pub fn regexes(side: &mut Side) {
    let [own, hidden] = ["regex-a", "regex-b"].map(|name| side.create(name, 1, &[]));
    let mut member = Consumer::new("regex", "member", &[]);
    let subscribed_topic_regex = Some("regex-.*".into());
    let mut request =
        ConsumerGroupHeartbeatRequest { subscribed_topic_regex, ..member.join.clone() };
    let mut await_assignment = |side: &mut Side, count| {
        eventually("an assignment", || {
            let response = side.call(&request);
            assert_eq!(response.error_code, ErrorCode::NONE);
            member.owned =
                response.assignment.map_or(member.owned.clone(), |it| it.topic_partitions);
            (request.member_epoch, request.topic_partitions) =
                (response.member_epoch, Some(member.owned.clone()));
            member.owned.len() == count
        });
        member.owned.first().map(|topic| topic.topic_id)
    };
    grant(side, &[allow(READ, GROUP, "regex"), allow(READ, TOPIC, "regex-a")]);
    assert_eq!(await_assignment(side, 1), Some(own.id));
    // Kafka looks again only after ten minutes.
    if !side.is_kafka() {
        grant(side, &[allow(READ, GROUP, "regex")]);
        await_assignment(side, 0);
        grant(side, &[allow(READ, GROUP, "regex"), allow(READ, TOPIC, "regex-b")]);
        assert_eq!(await_assignment(side, 1), Some(hidden.id));
    }
}

/// Of partition 0 of the topics, or with `None` of all. Old versions ask about the first group.
pub fn fetch_offsets(groups: &[&str], topics: Option<&[&Topic]>) -> OffsetFetchRequest {
    let first = || vec![PartitionIndex(0)];
    let old =
        |it: &&Topic| OffsetFetchRequestTopic { name: it.name.clone(), partition_indexes: first() };
    let new = |it: &&Topic| OffsetFetchRequestTopics {
        name: it.name.clone(),
        topic_id: it.id,
        partition_indexes: first(),
    };
    let group = |&id: &&str| OffsetFetchRequestGroup {
        group_id: id.into(),
        topics: topics.map(|topics| topics.iter().map(new).collect()),
        ..Default::default()
    };
    OffsetFetchRequest {
        group_id: groups[0].into(),
        topics: topics.map(|topics| topics.iter().map(old).collect()),
        groups: groups.iter().map(group).collect(),
        require_stable: false,
    }
}

pub fn delete_offsets(group: &str, topics: &[&Topic]) -> OffsetDeleteRequest {
    let topic = |it: &&Topic| OffsetDeleteRequestTopic {
        name: it.name.clone(),
        partitions: vec![Default::default()],
    };
    OffsetDeleteRequest { group_id: group.into(), topics: topics.iter().map(topic).collect() }
}

pub fn commit_within(
    producer: &Transactor,
    group: &str,
    topics: &[&Topic],
) -> TxnOffsetCommitRequest {
    let topic = |it: &&Topic| TxnOffsetCommitRequestTopic {
        name: it.name.clone(),
        topic_id: it.id,
        partitions: vec![Default::default()],
    };
    TxnOffsetCommitRequest {
        transactional_id: producer.name.clone(),
        group_id: group.into(),
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        topics: topics.iter().map(topic).collect(),
        ..Default::default()
    }
}

pub fn describe_partitions(names: &[&str]) -> DescribeTopicPartitionsRequest {
    let topics = names.iter().map(|&name| TopicRequest { name: name.into() }).collect();
    DescribeTopicPartitionsRequest { topics, ..Default::default() }
}

pub fn create(names: &[&str]) -> CreateTopicsRequest {
    let topics = names.iter().map(|name| requests::new_topic(name, 1, &[])).collect();
    CreateTopicsRequest { topics, ..Default::default() }
}

pub fn grow(names: &[&str]) -> CreatePartitionsRequest {
    let topic =
        |&name: &&str| CreatePartitionsTopic { name: name.into(), count: 2, assignments: None };
    let topics = names.iter().map(topic).collect();
    CreatePartitionsRequest { topics, timeout_ms: 60_000, validate_only: false }
}
