//! What a voter shows to the rest of its node, and to an operator.

use std::time::Instant;

use protocol::Offset;

use super::Voter;
use crate::metadata::{ClusterVersion, Record};
use crate::quorum::embedded::membership::Identity;
use crate::quorum::{MemberDescription, MetadataOffset, QuorumDescription, QuorumView};

impl Voter {
    pub(in crate::quorum::embedded) fn view(&self) -> QuorumView {
        QuorumView {
            image: self.consensus.image(),
            offset: self.consensus.offset(),
            epoch: self.consensus.epoch(),
            leader: self.consensus.leader().filter(|_| !self.is_stopped),
            is_active: self.consensus.is_active() && !self.is_stopped,
        }
    }

    pub(in crate::quorum::embedded) fn records_after(
        &self,
        offset: MetadataOffset,
        bytes_max: usize,
    ) -> Option<(Vec<Record>, MetadataOffset)> {
        self.consensus.records_after(offset, bytes_max)
    }

    pub(in crate::quorum::embedded) fn describe(
        &self,
        now: Instant,
        wall_ms: i64,
    ) -> QuorumDescription {
        let end = |last: MetadataOffset| Offset(last.0.cast_signed()) + 1;
        let to_wall_ms = |at: Option<Instant>| {
            at.map_or(-1, |at| wall_ms - now.saturating_duration_since(at).as_millis() as i64)
        };
        let describe = |&member: &Identity| {
            let Identity { node_id, directory_id } = member;
            let matched = self.consensus.matched(member.raft_id());
            let (last, answered_at, caught_up_at) = match self.peers.get(&node_id) {
                _ if member == self.identity => {
                    (Some(self.consensus.last_offset()), Some(now), matched.map(|_| now))
                }
                Some(peer) if peer.status.directory_id == directory_id && matched.is_some() => {
                    (matched, peer.answered_at, peer.caught_up_at)
                }
                _ => (None, None, None),
            };
            let logged = self.consensus.membership().address(node_id);
            MemberDescription {
                node_id,
                directory_id,
                log_end_offset: last.filter(|last| last.0 > 0).map_or(Offset::NONE, end),
                last_fetch_ms: to_wall_ms(answered_at),
                last_caught_up_ms: to_wall_ms(caught_up_at),
                endpoint: logged.or(self.config.named_address(node_id)).cloned(),
                version_max: match self.peers.get(&node_id) {
                    _ if member == self.identity => ClusterVersion::MAX,
                    peer => peer.map_or(0, |peer| peer.status.version_max),
                },
            }
        };
        let (view, membership) = (self.view(), self.consensus.membership());
        QuorumDescription {
            leader: view.leader,
            epoch: view.epoch,
            high_watermark: end(view.offset),
            voters: membership.voters.iter().map(describe).collect(),
            learners: membership.learners.iter().map(describe).collect(),
        }
    }
}
