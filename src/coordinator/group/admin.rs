//! ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups.

use std::collections::BTreeSet;
use std::sync::Arc;

use protocol::messages::list_groups::{ListGroupsRequest, ListedGroup};
use protocol::messages::{consumer_group_describe, describe_groups};
use protocol::{ErrorCode, Str};

use super::Groups;
use super::classic::CONSUMER_PROTOCOL_TYPE;
use super::state::Membership;
use crate::coordinator::{Call, Kind, Page, Responder, Turn};

/// How many offsets one turn deletes.
pub(super) const DELETIONS_MAX: usize = 4096;

/// Its filters are in lower case. An empty one lets all pass.
#[derive(Clone, Default)]
pub(crate) struct ListGroups {
    states: Arc<BTreeSet<Str>>,
    types: Arc<BTreeSet<Str>>,
    from: Str,
}

/// Refuses a group of the consumer protocol as one that is not found.
pub(crate) struct DescribeClassicGroup(pub Str);

/// Refuses a classic group as one that is not found, which makes clients ask the other way.
pub(crate) struct DescribeConsumerGroup(pub Str);

/// Answers whether the group is gone. One with many offsets takes several calls.
pub(crate) struct DeleteGroup(pub Str);

impl ListGroups {
    pub(crate) fn new(request: &ListGroupsRequest) -> Self {
        let states = request.states_filter.iter().map(|it| it.trim().to_lowercase().into());
        let types = request.types_filter.iter().map(|it| it.to_lowercase().into());
        let (states, types) = (Arc::new(states.collect()), Arc::new(types.collect()));
        Self { states, types, from: Str::default() }
    }

    /// Begins at the group with this id, or the one after it.
    pub(crate) fn page(&self, from: Str) -> Self {
        Self { from, ..self.clone() }
    }
}

impl Call for ListGroups {
    type Coordinator = Groups;
    type Answer = Page<ListedGroup>;
    const KIND: Kind = Kind::Group;

    fn is_write(&self) -> bool {
        false
    }

    fn run(self, groups: &mut Groups, responder: Responder<Self::Answer>, _: &mut Turn<'_>) {
        let passes = |filter: &BTreeSet<Str>, name: &str| {
            filter.is_empty() || filter.contains(name.to_lowercase().as_str())
        };
        let page = Page::of(&groups.table, self.from, |id, group| {
            let (kind, state, protocol_type) = match &group.membership {
                Membership::Classic(it) => ("classic", it.state(), it.protocol_type.clone()),
                Membership::Consumer(it) => ("consumer", it.state(), CONSUMER_PROTOCOL_TYPE.into()),
            };
            (passes(&self.states, state) && passes(&self.types, kind)).then(|| ListedGroup {
                group_id: id.clone(),
                protocol_type,
                group_state: state.into(),
                group_type: kind.into(),
            })
        });
        responder.reply_now(page);
    }
}

impl Call for DescribeClassicGroup {
    type Coordinator = Groups;
    type Answer = describe_groups::DescribedGroup;
    const KIND: Kind = Kind::Group;

    fn is_write(&self) -> bool {
        false
    }

    fn run(self, groups: &mut Groups, responder: Responder<Self::Answer>, _: &mut Turn<'_>) {
        match groups.table.get(&self.0).map(|group| &group.membership) {
            Some(Membership::Classic(group)) => responder.reply_now(group.describe(self.0)),
            _ => responder.refuse(ErrorCode::GROUP_ID_NOT_FOUND),
        }
    }
}

impl Call for DescribeConsumerGroup {
    type Coordinator = Groups;
    type Answer = consumer_group_describe::DescribedGroup;
    const KIND: Kind = Kind::Group;

    fn is_write(&self) -> bool {
        false
    }

    fn run(self, groups: &mut Groups, responder: Responder<Self::Answer>, turn: &mut Turn<'_>) {
        match groups.table.get(&self.0).map(|group| &group.membership) {
            Some(Membership::Consumer(group)) => responder.reply_now(group.describe(self.0, turn)),
            _ => responder.refuse(ErrorCode::GROUP_ID_NOT_FOUND),
        }
    }
}

impl Call for DeleteGroup {
    type Coordinator = Groups;
    type Answer = bool;
    const KIND: Kind = Kind::Group;

    fn is_write(&self) -> bool {
        true
    }

    fn run(self, groups: &mut Groups, responder: Responder<bool>, turn: &mut Turn<'_>) {
        groups.visit(&self.0, turn, |group, step| {
            if !group.exists() {
                return responder.refuse(ErrorCode::GROUP_ID_NOT_FOUND);
            }
            if group.has_members() {
                return responder.refuse(ErrorCode::NON_EMPTY_GROUP);
            }
            group.delete_offsets(group.offsets.keys().take(DELETIONS_MAX).cloned().collect(), step);
            let is_gone = group.offsets.is_empty();
            if is_gone {
                group.dissolve(step);
            }
            step.reply(responder, is_gone);
        });
    }
}
