//! `shardlog group`.

use std::collections::{BTreeMap, BTreeSet};

use client::{Bound, Cluster, Partition, Target, check, only};
use protocol::messages::consumer_group_describe::ConsumerGroupDescribeRequest;
use protocol::messages::describe_groups::DescribeGroupsRequest;
use protocol::messages::list_groups::ListGroupsRequest;
use protocol::{ApiKey, ErrorCode, Str};

use crate::access::{Access, name};
use crate::consume::assignment::{self, PROTOCOL_TYPE};
use crate::report::{Format, Table, row};
use crate::{Error, topic};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the groups
    List,
    /// Show a group's members, and its lag in each partition
    Describe {
        #[arg(value_parser = name)]
        group: Str,
    },
}

/// A group of either protocol.
struct Group {
    protocol: &'static str,
    state: Str,
    assignor: Str,
    members: Vec<Member>,
}

struct Member {
    id: Str,
    client_id: Str,
    host: Str,
    partitions: Vec<Partition>,
}

pub(crate) fn run(Args { verb, format, access }: Args) -> Result<(), Error> {
    let cluster = &mut access.connect()?;
    match verb {
        Verb::List => format.print(&[cluster.retry(list)?]),
        Verb::Describe { group } => format.print(&describe(cluster, &group)?),
    }
}

fn list(cluster: &mut Cluster) -> Result<Table, client::Error> {
    let mut rows = BTreeMap::new();
    for id in cluster.brokers() {
        let response = cluster.call(Target::Broker(id), &ListGroupsRequest::default())?;
        check(ApiKey::LIST_GROUPS, response.error_code, None)?;
        for group in response.groups {
            let row = row! {
                group: &group.group_id,
                protocol: group.group_type.to_lowercase().as_str(),
                state: &group.group_state,
                coordinator: id,
            };
            rows.insert(group.group_id, row);
        }
    }
    Ok(Table::new("groups", rows.into_values()))
}

fn describe(cluster: &mut Cluster, id: &Str) -> Result<[Table; 3], Error> {
    let found = cluster.retry(|cluster| match describe_consumer(cluster, id)? {
        None => describe_classic(cluster, id),
        found => Ok(found),
    })?;
    let group = found.ok_or_else(|| format!("there is no group {id:?}"))?;
    let committed = cluster.retry(|cluster| cluster.committed_offsets(id, false))?;
    let owners: BTreeMap<_, _> = (group.members.iter())
        .flat_map(|member| member.partitions.iter().map(|partition| (partition, &member.id)))
        .collect();
    let partitions = BTreeSet::from_iter(committed.keys().chain(owners.keys().copied()).cloned());
    let partitions = Vec::from_iter(partitions);
    cluster.retry(|cluster| cluster.follow(partitions.iter().map(|it| it.topic.clone())))?;
    let ends = topic::bounds(cluster, &partitions, Bound::End);

    let lag = |partition| Some((*ends.get(partition)? - *committed.get(partition)?).max(0));
    let summary = row! {
        group: id,
        protocol: group.protocol,
        state: &group.state,
        assignor: &group.assignor,
        members: group.members.len(),
        // A sum that left some out would pass for good news.
        lag: committed.keys().map(lag).sum::<Option<i64>>().filter(|_| !committed.is_empty()),
    };
    let members = group.members.iter().map(|member| {
        row! {
            member: &member.id,
            client: &member.client_id,
            host: member.host.trim_start_matches('/'),
            partitions: member.partitions.len(),
        }
    });
    let offsets = partitions.iter().map(|partition| {
        row! {
            topic: &partition.topic,
            partition: partition.index,
            committed: committed.get(partition).copied(),
            end: ends.get(partition).copied(),
            lag: lag(partition),
            member: owners.get(partition).copied(),
        }
    });
    Ok([
        Table::single("group", summary),
        Table::new("members", members),
        Table::new("partitions", offsets),
    ])
}

/// `None` unless it is a group of KIP-848.
fn describe_consumer(cluster: &mut Cluster, id: &Str) -> Result<Option<Group>, client::Error> {
    const API: ApiKey = ApiKey::CONSUMER_GROUP_DESCRIBE;
    let request =
        ConsumerGroupDescribeRequest { group_ids: vec![id.clone()], ..Default::default() };
    let group = match cluster.call(Target::Group(id), &request) {
        Err(client::Error::NoCommonVersion(API)) => return Ok(None),
        response => only(API, response?.groups)?,
    };
    if matches!(group.error_code, ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::UNSUPPORTED_VERSION) {
        return Ok(None);
    }
    check(API, group.error_code, group.error_message.as_deref())?;
    let members = group.members.into_iter().map(|member| Member {
        id: member.member_id,
        client_id: member.client_id,
        host: member.client_host,
        partitions: (member.assignment.topic_partitions.iter())
            .flat_map(|it| it.partitions.iter().map(|&index| Partition::new(&it.topic_name, index)))
            .collect(),
    });
    let (state, assignor) = (group.group_state, group.assignor_name);
    Ok(Some(Group { protocol: "consumer", state, assignor, members: members.collect() }))
}

fn describe_classic(cluster: &mut Cluster, id: &Str) -> Result<Option<Group>, client::Error> {
    const API: ApiKey = ApiKey::DESCRIBE_GROUPS;
    let request = DescribeGroupsRequest { groups: vec![id.clone()], ..Default::default() };
    let group = only(API, cluster.call(Target::Group(id), &request)?.groups)?;
    if group.error_code == ErrorCode::GROUP_ID_NOT_FOUND {
        return Ok(None);
    }
    check(API, group.error_code, group.error_message.as_deref())?;
    if group.group_state == "Dead" {
        return Ok(None);
    }
    // Kafka Connect's workers, for one, are assigned other things than partitions.
    let has_partitions = group.protocol_type == PROTOCOL_TYPE;
    let members = group.members.into_iter().map(|member| Member {
        id: member.member_id,
        client_id: member.client_id,
        host: member.client_host,
        partitions: (assignment::decode(&member.member_assignment).ok())
            .filter(|_| has_partitions)
            .unwrap_or_default(),
    });
    let (state, assignor) = (group.group_state, group.protocol_data);
    Ok(Some(Group { protocol: "classic", state, assignor, members: members.collect() }))
}
