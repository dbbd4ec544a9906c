//! Committing, fetching and deleting offsets, and listing and deleting groups.

use harness::eventually;
use protocol::messages::delete_groups::DeleteGroupsRequest;
use protocol::messages::list_groups::ListGroupsRequest;
use protocol::messages::offset_commit::OffsetCommitRequest;
use protocol::messages::offset_delete::*;
use protocol::messages::offset_fetch::*;
use protocol::{PartitionIndex, Request, Str};

use crate::members::*;
use crate::requests::{Topic, delete_topics};
use crate::side::Side;

/// Asks for three partitions of the topic, or for everything.
pub fn fetch(group: &str, topic: Option<&Topic>) -> OffsetFetchRequest {
    let partition_indexes = [0, 1, 9].map(PartitionIndex).to_vec();
    let (old, topics) = topic
        .map(|Topic { name, id }| {
            let (name, topic_id) = (name.clone(), *id);
            let old = OffsetFetchRequestTopic {
                name: name.clone(),
                partition_indexes: partition_indexes.clone(),
            };
            (vec![old], vec![OffsetFetchRequestTopics { name, topic_id, partition_indexes }])
        })
        .unzip();
    let groups =
        vec![OffsetFetchRequestGroup { group_id: group.into(), topics, ..Default::default() }];
    OffsetFetchRequest { group_id: group.into(), topics: old, groups, require_stable: false }
}

fn delete(group: &str, topics: &[&Topic]) -> OffsetDeleteRequest {
    let partitions =
        [0, 9].map(|it| OffsetDeleteRequestPartition { partition_index: PartitionIndex(it) });
    let topic = |it: &&Topic| OffsetDeleteRequestTopic {
        name: it.name.clone(),
        partitions: partitions.to_vec(),
    };
    OffsetDeleteRequest { group_id: group.into(), topics: topics.iter().map(topic).collect() }
}

fn names(names: &[&str]) -> Vec<Str> {
    names.iter().map(|&name| name.into()).collect()
}

pub fn commits(side: &mut Side) {
    await_coordinators(side);
    let (topic, missing) = (side.create("commits", 2, &[]), Topic::missing("none"));
    for version in OffsetCommitRequest::VERSIONS {
        let group = format!("commits-{version}");
        side.ask("commit", version, &commit(&group, &topic, &[(0, version.into())]));
        side.ask_all(&format!("{group}: named"), &fetch(&group, Some(&topic)));
        side.ask_all(&format!("{group}: all"), &fetch(&group, None));
    }
    side.ask_all("described", &describe_classic("commits-2"));
    side.ask_all("an unknown group", &fetch("none", Some(&topic)));
    side.ask_all("all of an unknown group", &fetch("none", None));
    side.ask_all("a fetch of an unknown topic", &fetch("commits-2", Some(&missing)));
    let mut several = fetch("commits-2", Some(&topic));
    several.groups.extend(["none", "commits-3"].map(|it| fetch(it, None).groups.remove(0)));
    side.ask_latest("several groups", &several);
    several.groups[1] = several.groups[0].clone();
    let answered = side.call(&several).groups.len();
    side.differs("a group that is named twice", answered, [3, 2]);

    let changes: [Change<'_, OffsetCommitRequest>; _] = [
        ("no group id", &|it| it.group_id = "".into()),
        ("a generation", &|it| it.generation_id_or_member_epoch = 0),
        ("a member", &|it| it.member_id = "someone".into()),
        ("a retention", &|it| it.retention_time_ms = 86_400_000),
        ("no topics", &|it| it.topics.clear()),
        ("no partitions", &|it| it.topics[0].partitions.clear()),
        ("an unknown topic", &|it| it.topics.extend(commit("", &missing, &[(0, 1)]).topics)),
        ("odd partitions", &|it| it.topics = commit("", &topic, &[(-1, 1), (1, 1), (2, 1)]).topics),
        ("odd offsets", &|it| it.topics = commit("", &topic, &[(0, -7), (1, 1), (1, 2)]).topics),
        ("null metadata", &|it| it.topics[0].partitions[0].committed_metadata = None),
        ("the longest metadata", &|it| {
            it.topics[0].partitions[0].committed_metadata = Some("é".repeat(4096).into())
        }),
        ("too long metadata", &|it| {
            it.topics[0].partitions[0].committed_metadata = Some("m".repeat(4097).into())
        }),
        ("more than a batch", &|it| {
            let partitions = &mut it.topics[0].partitions;
            partitions[0].committed_metadata = Some("m".repeat(4096).into());
            *partitions = vec![partitions[0].clone(); 300];
        }),
    ];
    for (label, change) in changes {
        let mut request = commit(label, &topic, &[(0, 1), (1, 1)]);
        change(&mut request);
        side.ask_all(label, &request);
        side.ask_latest(&format!("after {label}"), &fetch(&request.group_id, Some(&topic)));
    }
}

pub fn deletion(side: &mut Side) {
    await_coordinators(side);
    let [read, unread] = ["read", "unread"].map(|name| side.create(name, 2, &[]));
    let topics = [&read, &unread, &Topic::missing("none")];
    let groups = ["of-nobody", "of-classics", "of-consumers", "of-workers", "of-unreadables"];
    for group in groups {
        for topic in [&read, &unread] {
            side.call(&commit(group, topic, &[(0, 1), (1, 1)]));
        }
    }
    let mut members = [groups[1], groups[3], groups[4]].map(|it| Classic::new(side, it, "".into()));
    members[0].join.protocols[0].metadata = subscription(&[&read], &[]);
    members[1].join.protocol_type = "connect".into();
    for member in &mut members {
        member.join(side, &member.join.group_id.clone(), 9);
        side.call(&member.sync(&[]));
    }
    let mut consumer = Consumer::new(groups[2], "a", &[&read]);
    consumer.beat(side, "the consumer");
    for group in groups.into_iter().chain(["none", ""]) {
        side.ask_all(&format!("offsets of {group:?}"), &delete(group, &topics));
        side.ask_latest(&format!("left in {group:?}"), &fetch(group, None));
    }

    for (states, types) in [
        (&[][..], &[][..]),
        (&["Stable"], &[]),
        (&[" EMPTY ", "nonsense"], &[]),
        (&[], &["Consumer"]),
        (&["stable"], &["classic", "share"]),
        (&[], &["nonsense"]),
    ] {
        let request =
            ListGroupsRequest { states_filter: names(states), types_filter: names(types) };
        for version in ListGroupsRequest::VERSIONS {
            let mut response = side.client.call(version, &request);
            response.groups.retain(|group| group.group_id.starts_with("of-"));
            response.groups.sort_by_key(|group| group.group_id.clone());
            side.note(&format!("list of {states:?} {types:?} at {version}"), response);
        }
    }

    side.call(&delete_topics(&["unread"]));
    eventually("the deleted topic's offsets to go", || {
        let topics = side.client.call(7, &fetch(groups[0], None)).topics;
        topics.iter().all(|topic| topic.name != "unread")
    });
    let again = side.create("unread", 2, &[]);
    side.ask_all("a topic of the same name", &fetch(groups[0], Some(&again)));

    let all =
        DeleteGroupsRequest { groups_names: names(&[&groups[..], &["none", "none"]].concat()) };
    side.ask_all("groups in use", &all);
    members.iter().for_each(|member| _ = side.call(&member.leave()));
    side.call(&consumer.bare(-1));
    side.ask_latest("empty groups", &all);
    for group in groups {
        side.ask_all(&format!("{group} is gone"), &describe_classic(group));
        side.ask_latest(&format!("{group} has no offsets"), &fetch(group, None));
    }
}

/// The groups that [`after_restart`] looks at.
pub fn before_restart(side: &mut Side) {
    await_coordinators(side);
    let topic = side.create("lasting", 1, &[]);
    let mut classic = Classic::new(side, "lasting-classics", subscription(&[&topic], &[]));
    classic.join.session_timeout_ms = 600_000;
    classic.join(side, "a classic member", 9);
    side.call(&classic.sync(&[(&classic, b"all")]));
    side.call(&classic.commit(&topic, 4));
    let mut consumer = Consumer::new("lasting-consumers", "a", &[&topic]);
    consumer.beat(side, "a consumer");
    side.call(&consumer.bare(-1));
}

pub fn after_restart(side: &mut Side) {
    await_coordinators(side);
    side.ask_latest("the classic group", &describe_classic("lasting-classics"));
    side.ask_latest("its offsets", &fetch("lasting-classics", None));
    side.ask_latest("the group of consumers", &describe_consumers("lasting-consumers"));
}
