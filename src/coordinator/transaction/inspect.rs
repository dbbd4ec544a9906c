//! DescribeTransactions and ListTransactions. They show the state at once, committed or not.

use std::collections::BTreeSet;
use std::sync::Arc;

use protocol::messages::{describe_transactions as describe, list_transactions as list};
use protocol::{ProducerId, Str};

use super::Transactions;
use super::state::{PHASES, Phase};
use crate::coordinator::{Call, Kind, Page, Responder, Turn};

/// Answered with `None` if the id is unknown.
pub(crate) struct DescribeTransaction {
    pub(crate) transactional_id: Str,
}

impl Call for DescribeTransaction {
    type Coordinator = Transactions;
    type Answer = Option<describe::TransactionState>;
    const KIND: Kind = Kind::Transaction;

    fn is_write(&self) -> bool {
        false
    }

    fn run(self, all: &mut Transactions, responder: Responder<Self::Answer>, _: &mut Turn<'_>) {
        responder.reply_now(all.store.get(&self.transactional_id).map(|transaction| {
            let topics =
                transaction.partitions.iter().map(|(topic, indexes)| describe::TopicData {
                    topic: topic.clone(),
                    partitions: indexes.iter().copied().collect(),
                });
            describe::TransactionState {
                transactional_id: self.transactional_id,
                transaction_state: transaction.phase.name(),
                transaction_timeout_ms: transaction.timeout_ms,
                transaction_start_time_ms: transaction.start_ms,
                producer_id: transaction.producer.id,
                producer_epoch: transaction.producer.epoch,
                topics: topics.collect(),
                ..Default::default()
            }
        }));
    }
}

/// Applies all of a request's filters but its pattern, which may be too slow for one turn.
#[derive(Clone)]
pub(crate) struct ListTransactions {
    phases: Vec<Phase>,
    /// Empty is any.
    producer_ids: Arc<BTreeSet<ProducerId>>,
    /// Negative is any.
    older_than_ms: i64,
    from: Str,
}

impl ListTransactions {
    pub(crate) fn new(request: &list::ListTransactionsRequest) -> Self {
        let names = &request.state_filters;
        let is_wanted = |name| names.is_empty() || names.iter().any(|it| it == name);
        Self {
            phases: PHASES.iter().filter(|it| is_wanted(it.1)).map(|it| it.0).collect(),
            producer_ids: Arc::new(request.producer_id_filters.iter().copied().collect()),
            older_than_ms: request.duration_filter,
            from: Str::default(),
        }
    }

    /// Begins at this id, or the one after it.
    pub(crate) fn page(&self, from: Str) -> Self {
        Self { from, ..self.clone() }
    }

    /// Kafka has two more states, in which no transaction is ever listed.
    pub(crate) fn is_state(name: &str) -> bool {
        PHASES.iter().any(|it| it.1 == name) || ["Dead", "PrepareEpochFence"].contains(&name)
    }
}

impl Call for ListTransactions {
    type Coordinator = Transactions;
    type Answer = Page<list::TransactionState>;
    const KIND: Kind = Kind::Transaction;

    fn is_write(&self) -> bool {
        false
    }

    fn run(self, all: &mut Transactions, responder: Responder<Self::Answer>, turn: &mut Turn<'_>) {
        let Self { phases, producer_ids, older_than_ms, from } = self;
        responder.reply_now(Page::of(&all.store, from, |id, it| {
            let is_wanted = phases.contains(&it.phase)
                && (producer_ids.is_empty() || producer_ids.contains(&it.producer.id))
                && (older_than_ms < 0 || turn.wall_ms.saturating_sub(it.start_ms) > older_than_ms);
            is_wanted.then(|| list::TransactionState {
                transactional_id: id.clone(),
                producer_id: it.producer.id,
                transaction_state: it.phase.name(),
            })
        }));
    }
}
