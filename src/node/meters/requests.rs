//! Each kind of request's times and errors, and the log line for a slow one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::IpAddr;

use protocol::{ApiKey, ErrorCode};
use status::snapshot::Requests;
use status::{Histogram, Recorder};

use super::stages::{Spent, Stage};
use crate::host::Host;
use crate::node::shard::Shard;

const DENIALS: [ErrorCode; 4] = [
    ErrorCode::TOPIC_AUTHORIZATION_FAILED,
    ErrorCode::GROUP_AUTHORIZATION_FAILED,
    ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
    ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
];

/// A kind of request that the broker serves, which bounds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Served {
    Produce,
    FetchConsumer,
    FetchFollower,
    Other(ApiKey),
}

#[derive(Default)]
pub(in crate::node) struct RequestMeters {
    produce: RequestMeter,
    fetch_consumer: RequestMeter,
    fetch_follower: RequestMeter,
    others: RefCell<BTreeMap<ApiKey, Box<RequestMeter>>>,
}

#[derive(Default)]
struct RequestMeter {
    duration: Recorder,
    /// Most requests spend no time in most stages. That is not recorded, but made up for on reading.
    stages: [Recorder; Stage::ALL.len()],
    errors: RefCell<BTreeMap<ErrorCode, u64>>,
    slow: Cell<u64>,
}

impl<H: Host> Shard<H> {
    /// Counts a request whose reply is ready.
    #[inline]
    pub(crate) fn count_request(&self, kind: Served, client: IpAddr, spent: &Spent) {
        if self.settings.status.listener.is_none() {
            return;
        }
        let total_us = spent.total_us();
        self.meters.requests.with(kind, |meter| {
            meter.duration.record(total_us);
            for stage in Stage::ALL {
                if spent[stage] > 0 {
                    meter.stages[stage as usize].record(spent[stage]);
                }
            }
        });
        if self.is_slow(total_us - spent[Stage::Wait]) {
            self.report_slow(kind, client, spent);
        }
    }

    /// Counts one send, which may carry the replies to several produces.
    pub(crate) fn count_send(&self, kind: Served, client: IpAddr, micros: u32) {
        if self.settings.status.listener.is_none() {
            return;
        }
        self.meters.requests.with(kind, |meter| meter.stages[Stage::Send as usize].record(micros));
        if self.is_slow(micros) {
            let mut spent = Spent::default();
            spent[Stage::Send] = micros;
            self.report_slow(kind, client, &spent);
        }
    }

    /// Takes the errors of one reply, each once.
    #[cold]
    pub(crate) fn count_errors(&self, kind: Served, errors: &[ErrorCode]) {
        self.meters.requests.with(kind, |meter| {
            let mut counts = meter.errors.borrow_mut();
            errors.iter().for_each(|&error| *counts.entry(error).or_default() += 1);
        });
        if errors.iter().any(|error| DENIALS.contains(error)) {
            self.meters.count(|guards| guards.denials += 1);
        }
    }

    fn is_slow(&self, micros: u32) -> bool {
        u128::from(micros) > self.settings.status.slow.as_micros()
    }

    #[cold]
    fn report_slow(&self, kind: Served, client: IpAddr, spent: &Spent) {
        self.meters.requests.with(kind, |meter| meter.slow.update(|count| count + 1));
        if self.meters.slow_requests.admits(self.host.now()) {
            let (api, stage) = (kind.name(), spent.longest().name());
            tracing::warn!("a {api} request from {client} was slow in the stage {stage}: {spent}");
        }
    }
}

impl RequestMeters {
    #[inline]
    fn with(&self, kind: Served, count: impl FnOnce(&RequestMeter)) {
        match kind {
            Served::Produce => count(&self.produce),
            Served::FetchConsumer => count(&self.fetch_consumer),
            Served::FetchFollower => count(&self.fetch_follower),
            Served::Other(key) => count(self.others.borrow_mut().entry(key).or_default()),
        }
    }

    pub(in crate::node) fn read(&self) -> Vec<(Served, Requests)> {
        let others = self.others.borrow();
        let others = others.iter().map(|(&key, meter)| (Served::Other(key), &**meter));
        let meters = [
            (Served::Produce, &self.produce),
            (Served::FetchConsumer, &self.fetch_consumer),
            (Served::FetchFollower, &self.fetch_follower),
        ];
        meters.into_iter().chain(others).map(|(kind, meter)| (kind, meter.read(kind))).collect()
    }
}

impl RequestMeter {
    fn read(&self, kind: Served) -> Requests {
        let duration = self.duration.histogram();
        let stage = |&stage: &Stage| -> (_, Histogram) {
            let mut histogram = self.stages[stage as usize].histogram();
            if stage != Stage::Send {
                histogram.counts[0] += duration.count() - histogram.count();
            }
            (stage.name(), histogram)
        };
        let errors = self.errors.borrow();
        Requests {
            api: kind.name(),
            duration,
            stages: kind.stages().iter().map(stage).collect(),
            errors: errors.iter().map(|(error, &count)| (error.to_string(), count)).collect(),
            slow: self.slow.get(),
        }
    }
}

/// Adds one shard's counts of a kind to another's.
pub(crate) fn add_up(sum: &mut Requests, more: &Requests) {
    sum.duration += more.duration;
    sum.stages.iter_mut().zip(&more.stages).for_each(|(sum, more)| sum.1 += more.1);
    for (error, count) in &more.errors {
        match sum.errors.iter_mut().find(|(known, _)| known == error) {
            Some((_, sum)) => *sum += count,
            None => sum.errors.push((error.clone(), *count)),
        }
    }
    sum.slow += more.slow;
}

impl Served {
    /// The stage for what a handler has not accounted for by itself.
    pub(crate) fn handling(self) -> Stage {
        match self {
            Self::Other(ApiKey::JOIN_GROUP | ApiKey::SYNC_GROUP) => Stage::Wait,
            _ => Stage::Work,
        }
    }

    fn stages(self) -> &'static [Stage] {
        use Stage::*;
        match self {
            Self::Produce => &[Queue, Work, Hop, Disk, Replication, Send],
            Self::FetchConsumer | Self::FetchFollower => &[Queue, Work, Hop, Disk, Wait, Send],
            _ if self.handling() == Wait => &[Queue, Wait, Send],
            _ => &[Queue, Work, Send],
        }
    }

    /// As Kafka's metrics spell it: `ListOffsets`.
    fn name(self) -> String {
        let Self::Other(key) = self else { return format!("{self:?}") };
        let capitalised = |word: &str| word[..1].to_owned() + &word[1..].to_lowercase();
        key.to_string().split('_').map(capitalised).collect()
    }
}
