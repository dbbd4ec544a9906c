//! No message makes a voter panic, or write what it cannot read back.

use std::collections::VecDeque;

use bytes::Bytes;
use protocol::{BrokerId, Uuid};

use super::rig::History;
use crate::quorum::embedded::consensus::Consensus;
use crate::quorum::embedded::log::Checkpoint;
use crate::quorum::embedded::membership::{Change, Identity, Membership, Step};
use crate::quorum::embedded::messages::{Entry, RaftMessage, Snapshot, encode_records};

fn member(node_id: usize, directory: u8) -> Identity {
    Identity { node_id: BrokerId(node_id as i32), directory_id: Uuid([directory; 16]) }
}

/// Three voters exchange real messages, so that the garbled ones among them meet every state.
#[test]
fn garbled_messages_cause_no_panic() {
    let (mut refused, mut applied) = (0, 0);
    for seed in 0..600 {
        let (mut rng, history) = (fastrand::Rng::with_seed(seed), History::default());
        let founders = [0, 1, 2].map(|node_id| member(node_id, 1));
        let open = |checkpoint| Consensus::new(checkpoint, fastrand::Rng::with_seed(seed)).unwrap();
        let mut voters = founders.map(|own| open(Checkpoint::new(own, founders.to_vec())));
        let mut in_flight = VecDeque::<RaftMessage>::new();
        for _ in 0..300 {
            let mut index = rng.usize(..3);
            match in_flight.pop_front_if(|_| rng.u8(..8) > 0) {
                Some(mut message) => {
                    index = message.to.node_id().0 as usize;
                    while rng.u8(..8) == 0 {
                        garble(&mut message, &mut rng);
                    }
                    // The voter has checked who a message is from and for.
                    if message.to == founders[index].raft_id()
                        && message.from.node_id().0 != index as i32
                    {
                        refused += usize::from(voters[index].step(message).is_err());
                    }
                }
                None if voters[index].is_active() && rng.bool() => {
                    voters[index].propose(encode_records(&history.batch(0).1));
                }
                None => match rng.u8(..8) {
                    0 if voters[index].leader().is_none() => voters[index].campaign(),
                    1 => voters[index].trim(0),
                    2 => {
                        let ((snapshot, tail), identity) = (voters[index].state(), founders[index]);
                        let founders = founders.to_vec();
                        voters[index] = open(Checkpoint {
                            identity,
                            founders,
                            snapshot,
                            tail,
                            ..Default::default()
                        });
                    }
                    _ => voters[index].tick(),
                },
            }
            while voters[index].poll_unsaved().unwrap().is_some() {}
            in_flight.extend(voters[index].take_messages());
        }
        applied += voters[0].offset().0;
    }
    assert!(refused > 600 && applied > 600, "{refused} refused, {applied} applied");
}

fn garble(message: &mut RaftMessage, rng: &mut fastrand::Rng) {
    let number = |rng: &mut fastrand::Rng, near: u64| match rng.u8(..12) {
        0 => [u64::MAX, 1 << 60, i32::MAX as u64][rng.usize(..3)],
        1..4 => rng.u64(..3),
        _ => near.wrapping_add_signed(rng.i64(-2..=3)),
    };
    let anybody = |rng: &mut fastrand::Rng| member(rng.usize(..3), rng.u8(..3));
    let records = |rng: &mut fastrand::Rng| Bytes::from(vec![rng.u8(..3); rng.usize(..2)]);
    match rng.u8(..12) {
        0 | 1 => message.kind = rng.u8(..11),
        2 => message.term = number(rng, message.term),
        3 => message.index = number(rng, message.index),
        4 => message.log_term = number(rng, message.log_term),
        5 => message.commit = number(rng, message.commit),
        6 => message.commit_term = number(rng, message.term),
        7 => (message.reject, message.reject_hint) = (rng.bool(), number(rng, message.index)),
        8 => (message.from, message.is_transfer) = (anybody(rng).raft_id(), rng.bool()),
        9 => {
            let [voters, learners] =
                [4, 2].map(|end| (0..rng.u8(..end)).map(|_| anybody(rng)).collect());
            message.kind = 8;
            message.snapshot = Some(Snapshot {
                index: number(rng, message.commit),
                term: number(rng, message.term),
                membership: Membership { voters, learners, ..Default::default() },
                records: records(rng),
            });
        }
        _ => {
            let step = [Step::Learn, Step::Vote, Step::Leave][rng.usize(..3)];
            let change =
                rng.bool().then(|| Change { step, member: anybody(rng), ..Default::default() });
            let term = if rng.bool() { message.term } else { number(rng, message.term) };
            message.entries.push(Entry { term, records: records(rng), change });
            message.commit = message.commit.saturating_add(rng.u64(..3));
        }
    }
}
