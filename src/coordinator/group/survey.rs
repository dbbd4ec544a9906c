//! Every group's committed offsets, a slice at a time, for working out lag.

use protocol::Str;
use protocol::progress::{GroupProgress, TopicOffsets};

use super::Groups;
use super::state::{Group, Membership};
use crate::coordinator::{Call, Kind, Responder, Turn};

/// Roughly what reading and showing them costs, where one offset weighs 1.
const GROUP_WEIGHT: usize = 32;
const TOPIC_WEIGHT: usize = 8;
const NAME_BYTES_PER_WEIGHT: usize = 16;
const SLICE_WEIGHT: usize = 1024;

/// Begins at the group with this id, or the one after it.
pub(crate) struct SurveyGroups {
    pub(crate) from: Str,
}

#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) groups: Vec<GroupProgress>,
    pub(crate) weight: usize,
    /// Where to go on, unless that was all.
    pub(crate) next: Option<Str>,
}

impl Call for SurveyGroups {
    type Coordinator = Groups;
    type Answer = Survey;
    const KIND: Kind = Kind::Group;

    fn is_write(&self) -> bool {
        false
    }

    fn run(self, groups: &mut Groups, responder: Responder<Survey>, _: &mut Turn<'_>) {
        let mut survey = Survey::default();
        for (id, group) in groups.table.range(self.from..) {
            if survey.weight >= SLICE_WEIGHT {
                survey.next = Some(id.clone());
                break;
            }
            let progress = describe(id, group);
            survey.weight += GROUP_WEIGHT + id.len() / NAME_BYTES_PER_WEIGHT;
            survey.weight += TOPIC_WEIGHT * progress.committed.len() + group.offsets.len();
            survey.groups.push(progress);
        }
        responder.reply_now(survey);
    }
}

fn describe(id: &Str, group: &Group) -> GroupProgress {
    let (state, members) = match &group.membership {
        Membership::Classic(it) => (it.state(), it.members.len()),
        Membership::Consumer(it) => (it.state(), it.members.len()),
    };
    let mut committed = Vec::<TopicOffsets>::new();
    for ((topic, index), slot) in group.offsets.iter() {
        let Some(commit) = &slot.committed else { continue };
        let offset = (*index, commit.value.offset);
        match committed.last_mut() {
            Some(last) if last.topic == *topic => last.offsets.push(offset),
            _ => committed.push(TopicOffsets { topic: topic.clone(), offsets: vec![offset] }),
        }
    }
    GroupProgress { id: id.clone(), state: state.into(), members: members as u32, committed }
}
