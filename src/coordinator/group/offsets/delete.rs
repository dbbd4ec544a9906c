//! OffsetDelete.

use std::collections::BTreeSet;

use protocol::messages::offset_delete::OffsetDeleteRequest;
use protocol::{ErrorCode, Str};

use crate::coordinator::group::Groups;
use crate::coordinator::group::state::Membership;
use crate::coordinator::{Call, Kind, Responder, Turn};

/// Answers with the topics that keep their offsets, because the group reads them.
pub(crate) struct DeleteOffsets(pub OffsetDeleteRequest);

impl Call for DeleteOffsets {
    type Coordinator = Groups;
    type Answer = BTreeSet<Str>;
    const KIND: Kind = Kind::Group;

    fn is_write(&self) -> bool {
        true
    }

    fn run(self, groups: &mut Groups, responder: Responder<Self::Answer>, turn: &mut Turn<'_>) {
        let OffsetDeleteRequest { group_id, topics } = self.0;
        groups.visit(&group_id, turn, |group, step| {
            if !group.exists() {
                return responder.refuse(ErrorCode::GROUP_ID_NOT_FOUND);
            }
            if matches!(&group.membership, Membership::Classic(it) if it.has_other_than_consumers())
            {
                return responder.refuse(ErrorCode::NON_EMPTY_GROUP);
            }
            let subscriptions = group.subscriptions();
            let (kept, deleted): (Vec<_>, Vec<_>) =
                topics.into_iter().partition(|topic| subscriptions.contains(&topic.name));
            let keys = deleted.iter().flat_map(|topic| {
                topic.partitions.iter().map(|it| (topic.name.clone(), it.partition_index))
            });
            let keys: BTreeSet<_> = keys.filter(|key| group.offsets.contains_key(key)).collect();
            group.delete_offsets(keys.into_iter().collect(), step);
            step.reply(responder, kept.into_iter().map(|topic| topic.name).collect());
        });
    }
}
