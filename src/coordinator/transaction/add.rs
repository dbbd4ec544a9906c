//! Adding partitions to a transaction, which opens it, and checking that they were added.

use std::time::{Duration, Instant};

use protocol::{ErrorCode, PartitionIndex, ProducerEpoch, ProducerId, Str, TopicId};

use super::state::{Phase, Transaction};
use super::{Due, Transactions};
use crate::coordinator::{Call, Kind, Responder, Turn};
use crate::metadata::Image;

/// An add that finds the last transaction's markers still being written waits for them here,
/// which is quicker than its caller's retry. Each leader of a partition may send one.
pub(super) const PARKED_MAX: usize = 32;
pub(super) const PARKED_TIME_MAX: Duration = Duration::from_secs(1);

/// One coordinator's transactions may together hold this many times the partitions that one may.
pub(super) const FULL_TRANSACTIONS_MAX: usize = 10;

/// Answered with an error code for each partition, in order.
#[derive(Clone, Debug)]
pub(crate) struct AddPartitions {
    pub transactional_id: Str,
    pub producer_id: ProducerId,
    pub epoch: ProducerEpoch,
    pub partitions: Vec<(Str, PartitionIndex)>,
    /// The topics that the partitions' leaders mean. Empty from a client.
    pub topic_ids: Vec<TopicId>,
    /// Whether only to say which of them are in the open transaction.
    pub verify_only: bool,
    pub is_v2: bool,
}

pub(super) struct Parked {
    call: AddPartitions,
    responder: Responder<Vec<ErrorCode>>,
    deadline: Instant,
}

impl Call for AddPartitions {
    type Coordinator = Transactions;
    type Answer = Vec<ErrorCode>;
    const KIND: Kind = Kind::Transaction;

    fn is_write(&self) -> bool {
        !self.verify_only
    }

    fn run(self, all: &mut Transactions, responder: Responder<Self::Answer>, turn: &mut Turn<'_>) {
        // Markers go only to partitions that the coordinator knows. But AddOffsetsToTxn may come
        // before the request that creates its topic, and the commit that follows is verified.
        let may_be_early = !self.is_v2 && !self.verify_only;
        // On its way from a topic to a new one of that name, it would take the name for deleted.
        let knows_topics = self.topic_ids.iter().all(|&id| turn.image.topic_by_id(id).is_some());
        let refusal = self.refusal(|topic, index| match Kind::of_topic(topic) {
            _ if !knows_topics => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            Some(Kind::Group) if may_be_early => Ok(()),
            _ => Self::check_exists(turn.image, topic, index),
        });
        let id = &self.transactional_id;
        let phase = all.store.get(id).map(|transaction| transaction.phase);
        let answer = match refusal {
            Some(codes) => codes,
            None if id.is_empty() => self.for_each(ErrorCode::INVALID_REQUEST),
            None if self.verify_only => self.verify(all.store.get(id)),
            None if matches!(phase, Some(Phase::Prepared(_))) => {
                return all.park(self, responder, turn);
            }
            None => return all.add(&id.clone(), [(self, responder)], turn),
        };
        turn.reply(responder, answer);
    }
}

impl AddPartitions {
    /// If any partition fails the check, none is attempted.
    pub(crate) fn refusal(
        &self,
        check: impl Fn(&str, PartitionIndex) -> Result<(), ErrorCode>,
    ) -> Option<Vec<ErrorCode>> {
        let errors = self.partitions.iter().map(|(topic, index)| check(topic, *index).err());
        errors.clone().flatten().next()?;
        Some(errors.map(|error| error.unwrap_or(ErrorCode::OPERATION_NOT_ATTEMPTED)).collect())
    }

    pub(crate) fn check_exists(
        image: &Image,
        topic: &str,
        index: PartitionIndex,
    ) -> Result<(), ErrorCode> {
        let partition = image.topic(topic).and_then(|it| it.partitions.get(index.0 as usize));
        partition.map(drop).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    fn verify(&self, transaction: Option<&Transaction>) -> Vec<ErrorCode> {
        let transaction = match self.check_producer(transaction) {
            Ok(Transaction { phase: Phase::Prepared(_), .. }) => {
                return self.for_each(ErrorCode::CONCURRENT_TRANSACTIONS);
            }
            Ok(transaction) => transaction,
            Err(error) => return self.for_each(error),
        };
        let code = |(topic, index): &(Str, _)| match transaction.contains(topic, *index) {
            true => ErrorCode::NONE,
            false => ErrorCode::TRANSACTION_ABORTABLE,
        };
        self.partitions.iter().map(code).collect()
    }

    fn check_producer<'a>(
        &self,
        transaction: Option<&'a Transaction>,
    ) -> Result<&'a Transaction, ErrorCode> {
        match transaction.filter(|it| it.producer.id == self.producer_id) {
            None => Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING),
            Some(it) if it.producer.epoch != self.epoch => Err(ErrorCode::PRODUCER_FENCED),
            Some(it) => Ok(it),
        }
    }

    fn for_each(&self, code: ErrorCode) -> Vec<ErrorCode> {
        vec![code; self.partitions.len()]
    }
}

impl Transactions {
    /// The id's markers have been written.
    pub(super) fn unpark(&mut self, id: &Str, turn: &mut Turn<'_>) {
        if let Some(parked) = self.parked.remove(id) {
            self.timers.cancel(&Due::Parked(id.clone()));
            self.add(id, parked.into_iter().map(|it| (it.call, it.responder)), turn);
        }
    }

    /// Tells those that have waited too long to try again.
    pub(super) fn turn_away_parked(&mut self, id: &Str, turn: &Turn<'_>) {
        let Some(parked) = self.parked.get_mut(id) else { return };
        while let Some(Parked { call, responder, .. }) =
            parked.pop_front_if(|it| it.deadline <= turn.now)
        {
            responder.reply_now(call.for_each(ErrorCode::CONCURRENT_TRANSACTIONS));
        }
        match parked.front() {
            Some(next) => self.timers.set(Due::Parked(id.clone()), next.deadline),
            None => _ = self.parked.remove(id),
        }
    }

    fn park(&mut self, call: AddPartitions, responder: Responder<Vec<ErrorCode>>, turn: &Turn<'_>) {
        let id = &call.transactional_id;
        let (parked, deadline) =
            (self.parked.entry(id.clone()).or_default(), turn.now + PARKED_TIME_MAX);
        match parked.len() {
            0 => self.timers.set(Due::Parked(id.clone()), deadline),
            PARKED_MAX.. => {
                return responder.reply_now(call.for_each(ErrorCode::CONCURRENT_TRANSACTIONS));
            }
            _ => {}
        }
        parked.push_back(Parked { call, responder, deadline });
    }

    /// Answers calls for one id that is not [`Phase::Prepared`], and writes one record for all.
    fn add(
        &mut self,
        id: &Str,
        calls: impl IntoIterator<Item = (AddPartitions, Responder<Vec<ErrorCode>>)>,
        turn: &mut Turn<'_>,
    ) {
        let mut draft = None;
        for (call, responder) in calls {
            let grown = self.grown(&call, draft.as_ref(), turn);
            let outcome = grown.map(|grown| draft = grown.or(draft.take()));
            turn.reply(responder, call.for_each(outcome.err().unwrap_or(ErrorCode::NONE)));
        }
        if let Some(transaction) = draft {
            if self.store[id].phase != Phase::Ongoing {
                self.timers.set(Due::Timeout(id.clone()), super::timeout_of(&transaction, turn));
            }
            self.store.write(id, Some(transaction), turn);
        }
    }

    /// The draft, or else the stored transaction, with the call's partitions. `None` if it has them.
    fn grown(
        &mut self,
        call: &AddPartitions,
        draft: Option<&Transaction>,
        turn: &Turn<'_>,
    ) -> Result<Option<Transaction>, ErrorCode> {
        let id = &call.transactional_id;
        let old = call.check_producer(draft.or(self.store.get(id)))?;
        let is_open = old.phase == Phase::Ongoing;
        if is_open && call.partitions.iter().all(|(topic, index)| old.contains(topic, *index)) {
            return Ok(None);
        }
        let mut new = Transaction {
            previous_id: None,
            phase: Phase::Ongoing,
            is_v2: call.is_v2,
            start_ms: if is_open { old.start_ms } else { turn.wall_ms },
            update_ms: turn.wall_ms,
            ..old.clone()
        };
        let partitions_max = turn.settings.transactions.partitions_max;
        let mut count = new.partition_count();
        for (topic, index) in &call.partitions {
            // The image's copy of a name is shared, and the request's would not be.
            let name = turn.image.topic(topic).map_or(topic, |topic| &topic.name);
            count += usize::from(new.partitions.entry(name.clone()).or_default().insert(*index));
            if count > partitions_max {
                let why =
                    format_args!("a partition: transaction.partitions.max is {partitions_max}");
                return Err(self.refuse(turn, why));
            }
        }
        let others = self.store.partition_count() - self.store[id].partition_count();
        let why = if others + count > partitions_max * FULL_TRANSACTIONS_MAX {
            "open transactions hold too many together; raise transaction.partitions.max"
        } else if batch_bytes_max(id, &new) > turn.batch_bytes_max {
            "the transaction's record would pass max.message.bytes of __transaction_state"
        } else {
            return Ok(Some(new));
        };
        Err(self.refuse(turn, format_args!("a partition: {why}")))
    }
}

/// No less than a batch takes with the record of this transaction, now or when it is decided.
fn batch_bytes_max(id: &str, transaction: &Transaction) -> usize {
    const FIXED_BYTES: usize = 192;
    let topics = transaction.partitions.iter();
    let topic_bytes = topics.map(|(topic, indexes)| topic.len() + 8 + 4 * indexes.len());
    FIXED_BYTES + id.len() + topic_bytes.sum::<usize>()
}
