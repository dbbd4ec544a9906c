//! Whom a node keeps a connection to, and where they may be.

use std::collections::BTreeMap;
use std::time::Instant;

use protocol::BrokerId;

use super::Voter;
use crate::peer::Address;
use crate::quorum::Roll;

/// The addresses to try for each other node, the likeliest first.
pub(in crate::quorum::embedded) type Contacts = BTreeMap<BrokerId, Vec<Address>>;

impl Voter {
    pub(in crate::quorum::embedded) fn roll(&self) -> Roll {
        let membership = self.consensus.membership();
        let ids = membership.voters.iter().map(|voter| voter.node_id);
        Roll {
            generation: self.generation,
            founder: self.founders.first().map(|founder| founder.directory_id),
            revision: membership.revision,
            voters: ids.map(|id| (id, membership.address(id).cloned())).collect(),
        }
    }

    /// That node has answered at one of the bootstrap addresses.
    pub(in crate::quorum::embedded) fn handle_found(&mut self, id: BrokerId, address: Address) {
        self.found.retain(|(_, known)| *known != address);
        self.found.push((id, address));
        self.has_news_of_peers = true;
    }

    /// None unless they may have changed since the last call.
    pub(in crate::quorum::embedded) fn take_contacts(&mut self) -> Option<Contacts> {
        self.contacts.take()
    }

    /// A node that has been away may know none of today's voters. It answers whoever calls, and
    /// hears of the rest from them.
    pub(super) fn review_contacts(&mut self, now: Instant) -> Contacts {
        let (membership, roll) = (self.consensus.membership(), self.roll());
        let is_lost = self.consensus.leader().is_none();
        let is_member = |id: &BrokerId| membership.nodes.contains_key(id);
        let (founder_ids, patience) = (self.config.founder_ids(), self.config.election_timeout);
        self.peers.retain(|id, peer| {
            // A leader's status waits behind its snapshot, however long that takes.
            let may_lead = peer.status.is_leader && peer.heard_at.is_some();
            is_member(id) || founder_ids.contains(id) || may_lead || peer.is_heard(now, patience)
        });

        let configured = self.config.voters.iter().chain(&self.found);
        let configured = configured.filter(|(id, _)| is_lost || is_member(id));
        let logged = membership.nodes.keys().filter_map(|&id| Some((id, membership.address(id)?)));
        let heard = || self.peers.iter().filter(|(_, peer)| peer.is_heard(now, patience));
        let claimed = heard().filter_map(|(&id, peer)| Some((id, peer.status.address.as_ref()?)));
        let told = heard()
            .filter(|(_, peer)| self.founders.is_empty() || peer.belongs_to(&self.founders))
            .filter(|(_, peer)| peer.status.roll.is_newer_than(&roll))
            .flat_map(|(_, peer)| peer.status.roll.addresses());

        let mut contacts = Contacts::new();
        let all = configured.map(|(id, at)| (*id, at)).chain(logged).chain(claimed).chain(told);
        for (id, address) in all.filter(|&(id, _)| id != self.identity.node_id) {
            let addresses = contacts.entry(id).or_default();
            addresses.extend((!addresses.contains(address)).then(|| address.clone()));
        }
        contacts
    }
}
