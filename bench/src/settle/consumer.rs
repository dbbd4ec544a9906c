//! A member under the consumer protocol of KIP-848, with the coordinator's default assignor.

use std::time::Duration;

use client::{Connection, only};
use protocol::messages::consumer_group_describe::ConsumerGroupDescribeRequest;
use protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicPartitions,
};
use protocol::{ApiKey, ErrorCode, Uuid};

use super::board::Seat;
use super::{Group, Protocol, Standing};
use crate::error::{Failure, check};
use crate::report::Figure;
use crate::wire::TIMEOUT_MS;

pub(super) const PROTOCOL: Protocol = Protocol {
    attend,
    describe,
    settings: &["group.consumer.heartbeat.interval.ms", "group.consumer.assignment.interval.ms"],
    times: [Figure::ConsumerFormMs, Figure::ConsumerJoinMs, Figure::ConsumerLeaveMs],
    cpu: Figure::ConsumerCpuMs,
};

const LEAVING_EPOCH: i32 = -1;

fn attend(group: &Group, connection: &mut Connection, seat: &Seat) -> Result<(), Failure> {
    // Whatever a heartbeat leaves out is unchanged.
    let bare = ConsumerGroupHeartbeatRequest {
        group_id: group.id.clone(),
        member_id: Uuid::from_random(fastrand::u128(..)).to_string().into(),
        ..Default::default()
    };
    let mut request = ConsumerGroupHeartbeatRequest {
        rebalance_timeout_ms: TIMEOUT_MS,
        subscribed_topic_names: Some(vec![group.topic.name.clone()]),
        topic_partitions: Some(Vec::new()),
        ..bare.clone()
    };
    let mut owned = Vec::new();
    loop {
        let answer = heartbeat(connection, &request)?;
        request =
            ConsumerGroupHeartbeatRequest { member_epoch: answer.member_epoch, ..bare.clone() };
        let mut pause = Duration::from_millis(answer.heartbeat_interval_ms.max(0) as u64);
        if let Some(assignment) = answer.assignment {
            let topics = assignment.topic_partitions.into_iter();
            let mut assigned: Vec<_> = topics.flat_map(|topic| topic.partitions).collect();
            assigned.sort_unstable();
            // As Java's client does, it acknowledges a change at once.
            if std::mem::replace(&mut owned, assigned) != owned {
                let topic = TopicPartitions { topic_id: group.topic.id, partitions: owned.clone() };
                request.topic_partitions =
                    Some(Vec::from_iter((!owned.is_empty()).then_some(topic)));
                pause = Duration::ZERO;
            }
        }
        seat.hold(answer.member_epoch, &owned)?;
        if !seat.stay_for(pause) {
            break;
        }
    }
    seat.release()?;
    heartbeat(connection, &ConsumerGroupHeartbeatRequest { member_epoch: LEAVING_EPOCH, ..bare })?;
    Ok(())
}

fn heartbeat(
    connection: &mut Connection,
    request: &ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, Failure> {
    let answer = connection.call(request)?;
    check(ApiKey::CONSUMER_GROUP_HEARTBEAT, answer.error_code, answer.error_message.as_deref())?;
    Ok(answer)
}

fn describe(group: &Group, connection: &mut Connection) -> Result<Option<Standing>, Failure> {
    const API: ApiKey = ApiKey::CONSUMER_GROUP_DESCRIBE;
    let group_ids = vec![group.id.clone()];
    let request = ConsumerGroupDescribeRequest { group_ids, ..Default::default() };
    let described = only(API, connection.call(&request)?.groups)?;
    if described.error_code == ErrorCode::GROUP_ID_NOT_FOUND {
        return Ok(None);
    }
    check(API, described.error_code, described.error_message.as_deref())?;
    Ok(Some((described.group_state, described.members.len())))
}
