//! A group as ConsumerGroupDescribe shows it.

use protocol::Str;
use protocol::messages::consumer_group_describe::{self as shown, DescribedGroup, TopicPartitions};

use super::ConsumerGroup;
use crate::coordinator::Turn;
use crate::coordinator::group::assignor::Assignment;
use crate::metadata::Image;

const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

impl ConsumerGroup {
    pub fn describe(&self, group_id: Str, turn: &Turn<'_>) -> DescribedGroup {
        let members = self.members.iter().map(|(id, member)| shown::Member {
            member_id: id.clone(),
            instance_id: member.instance_id.clone(),
            rack_id: member.rack_id.clone(),
            member_epoch: self.holding(id).epoch,
            client_id: member.client.id.clone(),
            client_host: member.client.host.clone(),
            subscribed_topic_names: member.topics.clone(),
            subscribed_topic_regex: Some(member.regex.clone().unwrap_or_default()),
            assignment: show(&self.held_by(id), turn.image),
            target_assignment: show(self.target(id), turn.image),
            member_type: if member.classic.is_some() { CLASSIC_MEMBER } else { CONSUMER_MEMBER },
        });
        DescribedGroup {
            group_id,
            group_state: self.state().into(),
            group_epoch: self.epoch,
            assignment_epoch: self.target_epoch,
            assignor_name: self.assignor(turn.settings).name().into(),
            members: members.collect(),
            ..Default::default()
        }
    }
}

/// Leaves out topics that have been deleted.
fn show(assignment: &Assignment, image: &Image) -> shown::Assignment {
    let topics = assignment.iter().filter_map(|(topic_id, partitions)| {
        Some(TopicPartitions {
            topic_id: *topic_id,
            topic_name: image.topic_by_id(*topic_id)?.name.clone(),
            partitions: partitions.iter().copied().collect(),
        })
    });
    shown::Assignment { topic_partitions: topics.collect() }
}
