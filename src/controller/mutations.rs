//! Holds a client to its quota of partitions that are created and deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use protocol::messages::create_topics::CreatableTopicResult;
use protocol::{ErrorCode, Str, TopicId};

use super::{AdminRequest, AdminResponse, Controller, Decision};
use crate::metadata::{ConfigTarget, Image, Record};
use crate::quota::{Account, QuotaKind, throttle_time_ms};

const REFUSED: &str = "The client has used up its controller_mutation_rate.";

protocol::message! {
    /// The client that a request is charged to.
    pub(crate) struct Payer {
        pub user: Str,
        pub client_id: Str,
        /// Whether it understands THROTTLING_QUOTA_EXCEEDED. If not, it is only made to wait.
        pub can_be_refused: bool,
    }
}

impl AdminRequest {
    /// The first version whose clients can be refused, if the request changes partitions.
    pub fn refusable_from(&self) -> Option<i16> {
        match self {
            Self::CreateTopics(_) => Some(6),
            Self::DeleteTopics(..) => Some(5),
            Self::CreatePartitions(_) => Some(3),
            _ => None,
        }
    }
}

impl Controller {
    /// [`Self::handle`], less the topics that `payer` cannot afford.
    pub fn handle_for(
        &mut self,
        image: &Image,
        (request, payer): (AdminRequest, Option<Payer>),
        now: Instant,
    ) -> Decision<AdminResponse> {
        let mut decision = self.handle(image, request);
        let books = (&self.settings.quotas, &self.ledger);
        if let Some(Payer { user, client_id, can_be_refused }) = payer
            && let Some(account) =
                image.quotas().account(QuotaKind::Mutations, (&user, &client_id), books, now)
        {
            let costs = costs(image, &decision.records);
            let (refused, wait) = Default::default();
            let mut till = Till { account, can_be_refused, now, costs, refused, wait };
            till.charge(image, &mut decision.reply);
            decision.records.retain(|it| topic_of(it).is_none_or(|id| !till.refused.contains(&id)));
        }
        decision
    }
}

struct Till {
    account: Account,
    can_be_refused: bool,
    now: Instant,
    /// In partitions, for each topic that is to change.
    costs: BTreeMap<TopicId, usize>,
    refused: BTreeSet<TopicId>,
    wait: Duration,
}

impl Till {
    fn charge(&mut self, image: &Image, reply: &mut AdminResponse) {
        let (error_code, message) = (ErrorCode::THROTTLING_QUOTA_EXCEEDED, || Some(REFUSED.into()));
        let field = match reply {
            AdminResponse::CreateTopics(reply) => {
                for it in reply.topics.iter_mut().filter(|it| self.refuses(it.topic_id)) {
                    let (name, error_message) = (it.name.clone(), message());
                    *it =
                        CreatableTopicResult { name, error_code, error_message, ..<_>::default() };
                }
                &mut reply.throttle_time_ms
            }
            AdminResponse::DeleteTopics(reply) => {
                let deleted = reply.responses.iter_mut().filter(|it| !it.error_code.is_error());
                for it in deleted.filter(|it| self.refuses(it.topic_id)) {
                    (it.error_code, it.error_message) = (error_code, message());
                }
                &mut reply.throttle_time_ms
            }
            AdminResponse::CreatePartitions(reply) => {
                for it in &mut reply.results {
                    if image.topic(&it.name).is_some_and(|topic| self.refuses(topic.id)) {
                        (it.error_code, it.error_message) = (error_code, message());
                    }
                }
                &mut reply.throttle_time_ms
            }
            _ => return,
        };
        *field = throttle_time_ms(self.wait);
    }

    /// While any credit is left, a topic of any size passes, or a large one never would.
    fn refuses(&mut self, topic: TopicId) -> bool {
        let Some(&cost) = self.costs.get(&topic) else { return false };
        let debt = self.account.bucket.debt(self.account.limit, self.now);
        if self.can_be_refused && !debt.is_zero() {
            self.wait = debt;
            self.refused.insert(topic);
            return true;
        }
        let debt = self.account.spend(cost as f64, self.now);
        if !self.can_be_refused {
            self.wait = debt;
        }
        false
    }
}

fn costs(image: &Image, records: &[Record]) -> BTreeMap<TopicId, usize> {
    let mut costs = BTreeMap::new();
    for record in records {
        let (id, count) = match record {
            Record::Partition(it) => (it.topic_id, 1),
            Record::RemoveTopic(it) => {
                (it.id, image.topic_by_id(it.id).map_or(0, |topic| topic.partitions.len()))
            }
            _ => continue,
        };
        *costs.entry(id).or_default() += count;
    }
    costs
}

fn topic_of(record: &Record) -> Option<TopicId> {
    match record {
        Record::Topic(it) => Some(it.id),
        Record::RemoveTopic(it) => Some(it.id),
        Record::Partition(it) => Some(it.topic_id),
        Record::Config(it) => match it.target {
            ConfigTarget::Topic(id) => Some(id),
            _ => None,
        },
        _ => None,
    }
}
