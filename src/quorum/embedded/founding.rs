//! How a node with an empty directory comes to belong to a quorum.
//!
//! A quorum is known by its founders: the directories that its voters had at the start. Each
//! empty voter tells the others its roster, the directories that it hears. One that gets its own
//! full roster back from everybody founds the quorum, and the rest follow. A node whose settings
//! name no voters never founds one: it waits until it hears a leader.
//!
//! No second quorum can arise beside it. A crash changes nothing, since a directory's id and its
//! founders are synced before anybody hears of them. After a wipe, a new roster needs the word of
//! every other voter that it is empty and hears the new directory. Such a voter no longer hears
//! the old one, so nobody is left who could tell it of the first founding.

use protocol::BrokerId;

use super::membership::Identity;
use super::messages::Status;
use crate::peer::Generation;

/// The directories that this node hears of those that are to found, and its own, in order.
pub(super) fn roster(
    own: Identity,
    founder_ids: &[BrokerId],
    heard: &[(BrokerId, &Status)],
) -> Vec<Identity> {
    let all = heard.iter().map(|&(node_id, status)| status.identity(node_id)).chain([own]);
    let mut roster: Vec<_> = all.filter(|it| founder_ids.contains(&it.node_id)).collect();
    roster.sort();
    roster
}

/// The quorum that an empty node may now enter, if there is one.
pub(super) fn decide(
    own: Identity,
    founder_ids: &[BrokerId],
    heard: &[(BrokerId, &Status)],
) -> Option<(Vec<Identity>, Generation)> {
    let founded = || heard.iter().map(|&(_, status)| status).filter(|status| status.is_founded);
    // A leader has a majority behind it, so a newcomer need not trust a single stray node.
    let trusted = founded().filter(|status| status.is_leader || status.roster.contains(&own));
    if let Some(status) = trusted.max_by_key(|status| status.roll.generation) {
        return Some((status.roster.clone(), status.roll.generation));
    }
    let roster = roster(own, founder_ids, heard);
    let is_full = roster.contains(&own) && roster.iter().map(|it| &it.node_id).eq(founder_ids);
    let mut founders = heard.iter().filter(|(node_id, _)| founder_ids.contains(node_id));
    let all_agree =
        founded().next().is_none() && founders.all(|(_, status)| status.roster == roster);
    (is_full && all_agree).then_some((roster, Generation::default()))
}

impl Status {
    pub(super) fn identity(&self, node_id: BrokerId) -> Identity {
        Identity { node_id, directory_id: self.directory_id }
    }
}
