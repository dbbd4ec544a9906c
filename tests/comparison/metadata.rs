//! Metadata and DescribeTopicPartitions.

use harness::eventually;
use protocol::messages::describe_topic_partitions::*;
use protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};
use protocol::{ErrorCode, PartitionIndex, Request, TopicId};

use crate::batches::plain;
use crate::requests::{LATEST, Topic, metadata};
use crate::side::Side;

pub fn lookups(side: &mut Side) {
    let (known, missing) = (side.create("known", 3, &[]), Topic::missing("missing"));
    side.ask_all("null", &MetadataRequest { topics: None, ..metadata(&[]) });
    side.ask_all("empty", &metadata(&[]));
    side.ask_all("twice", &metadata(&["known", "known"]));
    side.ask_all("illegal", &metadata(&["", ".", "..", "a b", "é", &"x".repeat(250), "known"]));
    let with_operations = |request| MetadataRequest {
        include_cluster_authorized_operations: true,
        include_topic_authorized_operations: true,
        ..request
    };
    for version in 4..=*MetadataRequest::VERSIONS.end() {
        let request = metadata(&["known", "missing", "a b", "__consumer_offsets"]);
        side.ask("missing", version, &request);
        side.ask("operations", version, &with_operations(request));
    }
    let topic = |name: Option<&str>, topic_id| MetadataRequestTopic {
        name: name.map(Into::into),
        topic_id,
    };
    for (label, topics) in [
        ("by id", vec![topic(None, known.id)]),
        ("by id, twice", vec![topic(None, known.id), topic(None, known.id)]),
        ("by an unknown id", vec![topic(None, missing.id), topic(None, known.id)]),
        ("by id, with another name", vec![topic(Some("barrier"), known.id)]),
        ("by id and by name", vec![topic(None, known.id), topic(Some("barrier"), TopicId::ZERO)]),
    ] {
        let request = with_operations(MetadataRequest { topics: Some(topics), ..metadata(&[]) });
        (10..=*MetadataRequest::VERSIONS.end()).for_each(|v| _ = side.ask(label, v, &request));
    }
    let topics = Some(vec![topic(None, TopicId::ZERO)]);
    let response = side.call(&MetadataRequest { topics, ..metadata(&[]) });
    let codes: Vec<_> = response.topics.iter().map(|topic| topic.error_code).collect();
    side.differs("neither name nor id", codes, [vec![ErrorCode::UNKNOWN_SERVER_ERROR], vec![]]);
}

pub fn auto_creation(side: &mut Side) {
    let creating =
        |name: &str| MetadataRequest { allow_auto_topic_creation: true, ..metadata(&[name]) };
    for version in MetadataRequest::VERSIONS {
        let name = format!("auto-{version}");
        side.ask("first answer", version, &creating(&name));
        eventually("the topic", || !side.call(&metadata(&[&name])).topics[0].partitions.is_empty());
        side.ask("once created", version, &creating(&name));
    }
    side.ask_all("illegal", &creating("a b"));
    side.create("col.lide", 1, &[]);
    side.ask_latest("colliding", &creating("col_lide"));
    side.ask_latest("reserved", &creating("__cluster_metadata"));

    let never = Topic::missing("never");
    side.client.call(9, &never.produce(0, &plain(1)));
    side.client.call(12, &never.fetch(&[(0, 0)]));
    side.call(&never.list_offsets(&[(0, LATEST)]));
    side.call(&page(&["never"], 10, None));
    side.call(&metadata(&["never"]));
    side.settle();
    side.ask_latest("nothing else creates", &metadata(&["never", "col_lide"]));

    let internal = "__transaction_state";
    side.ask_latest("internal", &creating(internal));
    eventually("the topic", || {
        side.call(&metadata(&[internal])).topics[0].topic_id != TopicId::ZERO
    });
    side.settle();
}

fn page(names: &[&str], limit: i32, from: Option<(&str, i32)>) -> DescribeTopicPartitionsRequest {
    DescribeTopicPartitionsRequest {
        topics: names.iter().map(|&name| TopicRequest { name: name.into() }).collect(),
        response_partition_limit: limit,
        cursor: from.map(|(name, index)| Cursor {
            topic_name: name.into(),
            partition_index: PartitionIndex(index),
        }),
    }
}

pub fn pages(side: &mut Side) {
    side.create("page-a", 3, &[]);
    side.create("page-c", 2, &[]);
    let code = side.call(&page(&[""], 1, None)).topics[0].error_code;
    side.differs(
        "an empty name",
        code,
        [ErrorCode::UNKNOWN_SERVER_ERROR, ErrorCode::INVALID_TOPIC_EXCEPTION],
    );
    let lists: [&[&str]; 5] = [
        &[],
        &["page-c", "page-a", "page-a"],
        &["page-a", "page-b", "page-c"],
        &["page-c", "page-d"],
        &["a b", "__consumer_offsets"],
    ];
    let cursors = [("page-a", 1), ("page-a", 3), ("page-a", 9), ("page-a", -1), ("page-b", 0)];
    for names in lists {
        for limit in [-1, 0, 1, 2, 3, 4, 5, 2000] {
            for cursor in cursors.map(Some).into_iter().chain([None]) {
                let label = format!("{names:?}, {limit} from {cursor:?}");
                side.ask_all(&label, &page(names, limit, cursor));
            }
        }
    }
}
