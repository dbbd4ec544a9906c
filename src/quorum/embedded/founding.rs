//! How a node with an empty directory comes to belong to a quorum.
//!
//! A quorum is known by its founders: the directories that its voters had at the start. Each
//! empty voter tells the others its roster, the directories that it hears. One that gets its own
//! full roster back from everybody founds the quorum, and the rest follow.
//!
//! No second quorum can arise beside it. A crash changes nothing, since a directory's id and its
//! founders are synced before anybody hears of them. After a wipe, a new roster needs the word of
//! every other voter that it is empty and hears the new directory. Such a voter no longer hears
//! the old one, so nobody is left who could tell it of the first founding.

use protocol::BrokerId;

use super::membership::Identity;
use super::messages::Status;

/// The directories that this node hears, and its own, in order.
pub(super) fn roster(own: Identity, heard: &[(BrokerId, &Status)]) -> Vec<Identity> {
    let others = heard.iter().map(|&(node_id, status)| status.identity(node_id));
    let mut roster: Vec<_> = others.chain([own]).collect();
    roster.sort();
    roster
}

/// The founders of the quorum that an empty node may now enter, if there is one.
pub(super) fn decide(
    own: Identity,
    voter_ids: &[BrokerId],
    heard: &[(BrokerId, &Status)],
) -> Option<Vec<Identity>> {
    let is_full = |roster: &[Identity]| roster.iter().map(|voter| &voter.node_id).eq(voter_ids);
    let statuses = || heard.iter().map(|&(_, status)| status);
    let quorums = || statuses().filter(|status| status.is_founded).map(|status| &status.roster);
    // A newcomer could do nothing without a majority, so it need not trust a single stray node.
    let has_majority =
        |founders| quorums().filter(|&other| other == founders).count() * 2 > voter_ids.len();
    let mut known = quorums().filter(|founders| is_full(founders));
    if let Some(founders) =
        known.find(|&founders| founders.contains(&own) || has_majority(founders))
    {
        return Some(founders.clone());
    }
    let roster = roster(own, heard);
    let all_agree = statuses().all(|status| !status.is_founded && status.roster == roster);
    (all_agree && is_full(&roster)).then_some(roster)
}

impl Status {
    pub(super) fn identity(&self, node_id: BrokerId) -> Identity {
        Identity { node_id, directory_id: self.directory_id }
    }
}
