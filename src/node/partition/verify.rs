//! A transaction's first write to a partition waits until its coordinator has vouched for it.
//! Otherwise a late write could open a transaction that no marker will ever end.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use protocol::{ErrorCode, ProducerEpoch, ProducerId};

use super::Partition;
use super::produce::Arrival;
use crate::coordinator::Transactional;
use crate::host::Host;

/// How many turned-away batches a partition remembers.
const TURNED_AWAY_MAX: usize = 256;

/// Tells a question from an earlier one about the same producer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::node) struct Ticket(u64);

pub(super) type TurnedAway = VecDeque<((ProducerId, ProducerEpoch), i32)>;

#[derive(Default)]
pub(super) struct Verifications {
    by_producer: BTreeMap<ProducerId, Verification>,
    last_ticket: Ticket,
    /// Just while the writes that waited are let in.
    vouched_for: Option<(ProducerId, ProducerEpoch)>,
    /// The first sequences of batches that will be sent again. Later ones must not overtake them.
    pub(super) turned_away: TurnedAway,
}

struct Verification {
    ticket: Ticket,
    epoch: ProducerEpoch,
    /// Whether a marker has come since the question was put, which the answer may not know of.
    is_outdated: bool,
    /// All that the producer has sent since, in order.
    arrivals: Vec<Arrival>,
}

impl Verifications {
    /// A marker that raises the epoch ends only transactions of earlier ones. It fences their
    /// writes too, but just until the producer expires.
    pub(super) fn marker_came(&mut self, id: ProducerId, epoch: ProducerEpoch, bumps_epoch: bool) {
        let may_end = |asked| !bumps_epoch || asked < epoch;
        if let Some(verification) = self.by_producer.get_mut(&id) {
            verification.is_outdated |= may_end(verification.epoch);
        }
        self.vouched_for.take_if(|&mut (vouched, asked)| vouched == id && may_end(asked));
    }

    /// Gives up on every question, and returns what waited.
    pub(super) fn abandon(&mut self) -> impl Iterator<Item = Arrival> + use<> {
        std::mem::take(&mut self.by_producer).into_values().flat_map(|it| it.arrivals)
    }

    /// Where the transaction's batches must start, if the partition knows nothing of its producer.
    pub(super) fn first_sequence(&self, transaction: &Transactional) -> Option<i32> {
        let producer = (transaction.producer_id, transaction.epoch);
        let turned_away = self.turned_away.iter().filter(|(it, _)| *it == producer);
        transaction.adds_partitions.then_some(0).or(turned_away.map(|(_, first)| *first).min())
    }

    /// The partition knows the producer's sequence from now on.
    pub(super) fn accepted(&mut self, id: ProducerId) {
        self.turned_away.retain(|((other, _), _)| *other != id);
    }

    fn turn_away(&mut self, transaction: &Transactional, sequence: i32) {
        if self.turned_away.len() >= TURNED_AWAY_MAX {
            self.turned_away.pop_front();
        }
        self.turned_away.push_back(((transaction.producer_id, transaction.epoch), sequence));
    }
}

impl<H: Host> Partition<H> {
    /// Returns the arrival if it may be admitted now. Otherwise it waits, or has been refused.
    pub(super) fn verify(self: &Rc<Self>, arrival: Arrival) -> Option<Arrival> {
        let Some(transaction) = arrival.transaction() else { return Some(arrival) };
        let (id, epoch) = (transaction.producer_id, transaction.epoch);
        let mut verifications = self.verifications.borrow_mut();
        if let Some(verification) = verifications.by_producer.get_mut(&id) {
            verification.arrivals.push(arrival);
            return None;
        }
        let replica = self.replica.borrow();
        if let Err(error) = replica.producers().check_epoch(id, epoch) {
            self.refuse(arrival, error);
            return None;
        }
        let shard = self.shard.upgrade()?;
        if replica.producers().is_in_transaction(id, epoch)
            || verifications.vouched_for == Some((id, epoch))
            || !(transaction.adds_partitions || shard.live.get().verifies_partitions)
        {
            return Some(arrival);
        }
        verifications.last_ticket.0 += 1;
        let ticket = verifications.last_ticket;
        let verification =
            Verification { ticket, epoch, is_outdated: false, arrivals: vec![arrival] };
        verifications.by_producer.insert(id, verification);
        shard.verify(transaction, Rc::clone(self), ticket);
        None
    }

    pub(in crate::node) fn verified(
        self: &Rc<Self>,
        transaction: &Transactional,
        ticket: Ticket,
        verdict: Result<(), ErrorCode>,
    ) {
        let producer = (transaction.producer_id, transaction.epoch);
        let mut verifications = self.verifications.borrow_mut();
        if verifications.by_producer.get(&producer.0).is_none_or(|it| it.ticket != ticket) {
            return;
        }
        let Some(Verification { is_outdated, mut arrivals, .. }) =
            verifications.by_producer.remove(&producer.0)
        else {
            return;
        };
        if let Err(error) = verdict {
            let may_pass =
                [ErrorCode::COORDINATOR_LOAD_IN_PROGRESS, ErrorCode::CONCURRENT_TRANSACTIONS];
            if let Some(sequence) =
                arrivals[0].base_sequence().filter(|_| may_pass.contains(&error))
            {
                verifications.turn_away(transaction, sequence);
            }
            let is_asked = |it: &mut Arrival| it.transaction().as_ref() == Some(transaction);
            arrivals.extract_if(.., is_asked).for_each(|arrival| self.refuse(arrival, error));
        }
        verifications.vouched_for = (verdict.is_ok() && !is_outdated).then_some(producer);
        drop(verifications);
        self.readmit(arrivals);
        self.verifications.borrow_mut().vouched_for = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_outdates_a_question_unless_it_ends_an_earlier_transaction() {
        let outdates = |(marker_epoch, bumps_epoch)| {
            let (id, epoch, ticket) = (ProducerId(1), ProducerEpoch(5), Ticket(1));
            let asked = Verification { ticket, epoch, is_outdated: false, arrivals: Vec::new() };
            let mut all = Verifications { by_producer: [(id, asked)].into(), ..Default::default() };
            all.marker_came(id, ProducerEpoch(marker_epoch), bumps_epoch);
            all.by_producer[&id].is_outdated
        };
        assert_eq!([(5, false), (6, true), (5, true)].map(outdates), [true, true, false]);
    }
}
