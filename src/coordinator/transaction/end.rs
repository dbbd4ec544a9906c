//! Ending a transaction: the decision is logged, markers go to its partitions, and it is complete.

use std::collections::BTreeMap;

use protocol::records::Outcome;
use protocol::{ErrorCode, Str};

use super::state::{Phase, Producer, Transaction};
use super::{Due, Transactions, new_producer_id};
use crate::coordinator::{Call, Kind, Markers, Responder, Turn};

/// Answered, once the decision is committed, with who the producer is from then on.
pub(crate) struct EndTransaction {
    pub(crate) transactional_id: Str,
    pub(crate) producer: Producer,
    pub(crate) outcome: Outcome,
    /// Under v2 each end bumps the epoch, so a late request cannot end the next transaction.
    pub(crate) is_v2: bool,
}

impl Call for EndTransaction {
    type Coordinator = Transactions;
    type Answer = Result<Producer, ErrorCode>;
    const KIND: Kind = Kind::Transaction;

    fn is_write(&self) -> bool {
        true
    }

    fn run(self, all: &mut Transactions, responder: Responder<Self::Answer>, turn: &mut Turn<'_>) {
        let answer = all.end(self, turn);
        turn.reply(responder, answer);
    }
}

impl Transactions {
    fn end(&mut self, call: EndTransaction, turn: &mut Turn<'_>) -> Result<Producer, ErrorCode> {
        let EndTransaction { transactional_id: id, producer, outcome, is_v2 } = call;
        let old = self.store.get(&id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?;
        let is_retry = is_v2 && old.predecessor() == Some(producer);
        match old.phase {
            Phase::Prepared(_) if is_v2 => Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            Phase::Complete(done) if is_retry => match (done, outcome) {
                _ if done == outcome => Ok(old.producer),
                // A timeout or another producer came first. A client survives being fenced.
                (Outcome::Abort, _) => Err(ErrorCode::PRODUCER_FENCED),
                (Outcome::Commit, _) => Err(ErrorCode::INVALID_TXN_STATE),
            },
            _ if producer.id != old.producer.id => Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING),
            _ if producer.epoch != old.producer.epoch => Err(ErrorCode::PRODUCER_FENCED),
            Phase::Prepared(_) => Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            Phase::Ongoing => self.decide(&id, outcome, is_v2, turn),
            // The producer cannot know whether a write of its own has opened a transaction.
            _ if is_v2 && outcome == Outcome::Abort => self.decide(&id, outcome, is_v2, turn),
            Phase::Complete(done) if !is_v2 && done == outcome => Ok(producer),
            Phase::Empty | Phase::Complete(_) => Err(ErrorCode::INVALID_TXN_STATE),
        }
    }

    /// Returns who the producer will be. It fails, and changes nothing, for want of a producer id.
    pub(super) fn decide(
        &mut self,
        id: &Str,
        outcome: Outcome,
        is_v2: bool,
        turn: &mut Turn<'_>,
    ) -> Result<Producer, ErrorCode> {
        let old = &self.store[id];
        let needs_id = is_v2 && old.producer.is_exhausted();
        let decided = Transaction {
            producer: if is_v2 { old.producer.bumped() } else { old.producer },
            previous_id: is_v2.then_some(old.producer.id),
            next_id: needs_id.then(|| new_producer_id(turn)).transpose()?,
            phase: Phase::Prepared(outcome),
            is_v2,
            start_ms: if old.phase == Phase::Ongoing { old.start_ms } else { turn.wall_ms },
            update_ms: turn.wall_ms,
            ..old.clone()
        };
        let successor = successor(&decided);
        self.timers.cancel(&Due::Timeout(id.clone()));
        self.store.write(id, Some(decided), turn);
        self.send_markers(id, outcome, turn);
        Ok(successor)
    }

    pub(super) fn send_markers(&mut self, id: &Str, outcome: Outcome, turn: &mut Turn<'_>) {
        let decided = &self.store[id];
        if decided.partitions.is_empty() {
            return self.complete(id, outcome, turn);
        }
        let topics = decided.partitions.iter();
        let partitions =
            topics.flat_map(|(topic, indexes)| indexes.iter().map(|&index| (topic.clone(), index)));
        turn.send(Markers {
            transactional_id: id.clone(),
            producer_id: decided.producer.id,
            epoch: decided.producer.epoch,
            outcome,
            transaction_version: decided.version(),
            partitions: partitions.collect(),
        });
    }

    /// Nothing else changes a decided transaction, so it is as it was when its markers were sent.
    pub(super) fn complete(&mut self, id: &Str, outcome: Outcome, turn: &mut Turn<'_>) {
        let decided = &self.store[id];
        let complete = Transaction {
            producer: successor(decided),
            next_id: None,
            phase: Phase::Complete(outcome),
            partitions: BTreeMap::new(),
            update_ms: turn.wall_ms,
            ..*decided
        };
        self.store.write(id, Some(complete), turn);
        self.unpark(id, turn);
    }
}

fn successor(decided: &Transaction) -> Producer {
    decided.next_id.map_or(decided.producer, Producer::first)
}
