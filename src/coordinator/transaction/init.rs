//! InitProducerId: a producer takes over a transactional id, or bumps its own epoch.

use std::collections::BTreeMap;

use protocol::records::Outcome;
use protocol::{ErrorCode, Str};

use super::state::{Phase, Producer, Transaction};
use super::{Transactions, new_producer_id};
use crate::coordinator::{Call, Kind, Responder, Turn};

pub(crate) struct InitProducer {
    pub(crate) transactional_id: Str,
    pub(crate) timeout_ms: i32,
    /// Who the producer has been so far. One that names nobody fences whoever holds the id.
    pub(crate) expected: Option<Producer>,
}

impl Call for InitProducer {
    type Coordinator = Transactions;
    type Answer = Result<Producer, ErrorCode>;
    const KIND: Kind = Kind::Transaction;

    fn is_write(&self) -> bool {
        true
    }

    fn run(self, all: &mut Transactions, responder: Responder<Self::Answer>, turn: &mut Turn<'_>) {
        let answer = all.init(self, turn);
        turn.reply(responder, answer);
    }
}

impl Transactions {
    fn init(&mut self, call: InitProducer, turn: &mut Turn<'_>) -> Result<Producer, ErrorCode> {
        let InitProducer { transactional_id: id, timeout_ms, expected } = call;
        let (producer, previous_id) = match self.store.get(&id) {
            None => {
                self.check_room_for(&id, turn)?;
                (Producer::first(new_producer_id(turn)?), None)
            }
            Some(Transaction { phase: Phase::Prepared(_), .. }) => {
                return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
            }
            Some(old) if expected.is_some() && expected == old.predecessor() => {
                (old.producer, old.previous_id)
            }
            Some(old) if expected.is_some_and(|expected| expected != old.producer) => {
                return Err(ErrorCode::PRODUCER_FENCED);
            }
            Some(Transaction { phase: Phase::Ongoing, .. }) => {
                self.decide(&id, Outcome::Abort, true, turn)?;
                return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
            }
            Some(old) if old.producer.is_exhausted() => {
                (Producer::first(new_producer_id(turn)?), expected.map(|it| it.id))
            }
            Some(old) => (old.producer.bumped(), expected.map(|it| it.id)),
        };
        let transaction = Transaction {
            producer,
            previous_id,
            next_id: None,
            phase: Phase::Empty,
            is_v2: false,
            partitions: BTreeMap::new(),
            timeout_ms,
            start_ms: -1,
            update_ms: turn.wall_ms,
        };
        self.store.write(&id, Some(transaction), turn);
        Ok(producer)
    }

    fn check_room_for(&mut self, id: &str, turn: &Turn<'_>) -> Result<(), ErrorCode> {
        let ids_max = turn.settings.transactions.ids_max;
        if self.store.slots_with(id) <= ids_max {
            return Ok(());
        }
        Err(self.refuse(
            turn,
            format_args!(
                "a transactional id: transaction.coordinator.partition.ids.max is {ids_max}"
            ),
        ))
    }
}
