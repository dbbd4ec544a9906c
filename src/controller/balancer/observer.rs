//! What the active controller learns of the brokers' load, and of how long things have been so.
//! The next controller starts afresh.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use protocol::BrokerId;
use protocol::balance::Standing;

use super::Plan;
use crate::config::BalancerConfig;
use crate::metadata::{Broker, BrokerStatus, Image, PartitionId};

/// Each report counts for one part in so many of a rate, so that a burst moves nothing.
const SMOOTHING: u64 = 8;

protocol::message! {
    /// The sender bounds each list.
    pub(crate) struct LoadReport {
        pub id: BrokerId,
        pub space: Space,
        /// Of all its replicas.
        pub rate: Rate,
        /// Of the busiest partitions that it leads.
        pub rates: Vec<(PartitionId, Rate)>,
        /// In bytes, of the partitions that it leads, which take turns, and of those that it is given.
        pub sizes: Vec<(PartitionId, u64)>,
    }

    /// Of all a broker's disks. Both are 0 if they do not say.
    #[derive(Copy)]
    pub(crate) struct Space {
        pub used_bytes: u64,
        pub total_bytes: u64,
    }

    /// For each second. Followers' fetches count too.
    #[derive(Copy)]
    pub(crate) struct Rate {
        pub bytes_in: u64,
        pub bytes_out: u64,
    }
}

#[derive(Default)]
pub(crate) struct Observer {
    brokers: BTreeMap<BrokerId, Observed>,
    measures: Arc<HashMap<PartitionId, Measure>>,
    /// How many measures were left when those of deleted partitions were last dropped.
    pruned_len: usize,
    /// Rises when the load has changed enough to call for another plan.
    revision: u64,
}

struct Observed {
    condition: (BrokerStatus, Standing),
    since: Instant,
    /// None while it is giving something up.
    calm_since: Option<Instant>,
    load: Option<Load>,
    smoothed: Rate,
    /// The percentage of its disks in use, and its smoothed traffic, as of the last revision.
    noted: (u64, u64),
}

#[derive(Clone, Default)]
pub(super) struct Load {
    pub space: Space,
    pub rate: Rate,
    /// The bytes that it has of each replica that it is given.
    pub copied: Arc<BTreeMap<PartitionId, u64>>,
}

#[derive(Clone, Copy, Default)]
struct Measure {
    size_bytes: Option<u64>,
    rate: Option<(Rate, Instant)>,
}

/// All that a plan rests on besides the metadata.
pub(crate) struct Outlook {
    pub config: BalancerConfig,
    /// No broker is away, and none has come or gone lately.
    pub(super) is_steady: bool,
    /// Nor has anything moved lately, so the measures show things as they are.
    pub(super) is_settled: bool,
    /// One for each registered broker.
    pub(super) members: BTreeMap<BrokerId, Member>,
    measures: Arc<HashMap<PartitionId, Measure>>,
    revision: u64,
    now: Instant,
}

pub(super) struct Member {
    pub role: Role,
    /// It has given nothing up lately, so its disks will not get emptier by themselves.
    pub is_calm: bool,
    pub load: Option<Load>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Serving,
    /// It is expected back, or has yet to report. It keeps what it has, and gets no more.
    Away,
    Leaving,
    /// Down for longer than the grace period, or unregistered.
    Dead,
}

/// While this and the image stay the same, another plan would find nothing new.
#[derive(PartialEq)]
pub(crate) struct Digest(BalancerConfig, [bool; 2], Vec<(Role, bool)>, u64);

impl Observer {
    pub fn report(
        &mut self,
        image: &Image,
        config: &BalancerConfig,
        report: LoadReport,
        now: Instant,
    ) {
        let LoadReport { id, space, rate, rates, sizes } = report;
        let Some(broker) = image.broker(id) else { return };
        let (mut copied, mut is_news) = (BTreeMap::new(), false);
        let measures = Arc::make_mut(&mut self.measures);
        for (partition, size_bytes) in sizes {
            match image.partition(partition) {
                Some(state) if state.leader == id => {
                    let measure = measures.entry(partition).or_default();
                    is_news |= measure.size_bytes.replace(size_bytes).is_none();
                }
                Some(_) => _ = copied.insert(partition, size_bytes),
                None => {}
            }
        }
        for (partition, sample) in rates {
            let Some(state) = image.partition(partition).filter(|it| it.leader == id) else {
                continue;
            };
            let measure = measures.entry(partition).or_default();
            let old = measure.rate_at(now, config.interval);
            // What a follower reads to catch up is no lasting load.
            let is_usual = !state.is_moving() && state.isr.len() == state.replicas.len();
            measure.rate = Some((if is_usual { old.towards(sample) } else { old }, now));
        }
        if measures.len() > 2 * self.pruned_len {
            measures.retain(|&partition, _| image.partition(partition).is_some());
            self.pruned_len = measures.len();
        }

        let observed = self.observe(broker, now);
        observed.load = Some(Load { space, rate, copied: Arc::new(copied) });
        observed.smoothed = observed.smoothed.towards(rate);
        let (percent, traffic) = (space.percent_with(0), observed.smoothed.total());
        let tolerance = (traffic / 20).max(config.traffic_gap_min / 8);
        if is_news || percent != observed.noted.0 || traffic.abs_diff(observed.noted.1) > tolerance
        {
            observed.noted = (percent, traffic);
            self.revision += 1;
        }
    }

    pub fn outlook(&mut self, image: &Image, config: BalancerConfig, now: Instant) -> Outlook {
        self.brokers.retain(|&id, _| image.broker(id).is_some());
        let has_lasted = |since: Instant, intervals| now >= since + config.interval * intervals;
        let (mut members, mut is_steady) = (BTreeMap::new(), true);
        for broker in image.brokers() {
            let Observed { condition, since, calm_since, load, .. } = &*self.observe(broker, now);
            let role = match condition {
                (_, Standing::Leaving) => Role::Leaving,
                (BrokerStatus::Active, Standing::Member) if load.is_some() => Role::Serving,
                (BrokerStatus::Fenced, Standing::Member) if now >= *since + config.grace => {
                    Role::Dead
                }
                _ => Role::Away,
            };
            is_steady &= role != Role::Away && has_lasted(*since, 2);
            let is_calm = calm_since.is_some_and(|since| has_lasted(since, 3));
            members.insert(broker.id, Member { role, is_calm, load: load.clone() });
        }
        let is_settled = is_steady && members.values().all(|member| member.is_calm);
        let (measures, revision) = (Arc::clone(&self.measures), self.revision);
        Outlook { config, is_steady, is_settled, members, measures, revision, now }
    }

    /// To be told of every plan that is carried out, even an empty one.
    pub fn carried_out(&mut self, plan: &Plan, now: Instant) {
        for (&id, observed) in &mut self.brokers {
            let yields = plan.yielding.contains(&id) || plan.steps.iter().any(|it| it.from == id);
            observed.calm_since = observed.calm_since.or(Some(now)).filter(|_| !yields);
        }
    }

    fn observe(&mut self, broker: &Broker, now: Instant) -> &mut Observed {
        let condition = (broker.status, broker.standing);
        let observed = self.brokers.entry(broker.id).or_insert(Observed {
            condition,
            since: now,
            calm_since: Some(now),
            load: None,
            smoothed: Rate::default(),
            noted: (0, 0),
        });
        if std::mem::replace(&mut observed.condition, condition) != condition {
            observed.since = now;
            observed.load.take_if(|_| broker.status == BrokerStatus::Fenced);
        }
        observed
    }
}

impl Outlook {
    pub fn digest(&self) -> Digest {
        let members = self.members.values().map(|member| (member.role, member.is_calm)).collect();
        Digest(self.config, [self.is_steady, self.is_settled], members, self.revision)
    }

    /// A partition's size, once its leader has said, and its rate there.
    pub(super) fn measure(&self, id: PartitionId) -> (Option<u64>, Rate) {
        let measure = self.measures.get(&id).copied().unwrap_or_default();
        (measure.size_bytes, measure.rate_at(self.now, self.config.interval))
    }
}

impl Measure {
    /// Each report that has left the partition out counts as one of no traffic.
    fn rate_at(&self, now: Instant, interval: Duration) -> Rate {
        let Some((rate, then)) = self.rate else { return Rate::default() };
        let missed =
            (now.saturating_duration_since(then).div_duration_f64(interval) - 1.5).max(0.0);
        let left = (1.0 - 1.0 / SMOOTHING as f64).powf(missed);
        let fade = |bytes: u64| (bytes as f64 * left) as u64;
        Rate { bytes_in: fade(rate.bytes_in), bytes_out: fade(rate.bytes_out) }
    }
}

impl Rate {
    pub fn total(self) -> u64 {
        self.bytes_in.saturating_add(self.bytes_out)
    }

    fn towards(self, sample: Self) -> Self {
        let blend = |old: u64, new: u64| old - old / SMOOTHING + new / SMOOTHING;
        Self {
            bytes_in: blend(self.bytes_in, sample.bytes_in),
            bytes_out: blend(self.bytes_out, sample.bytes_out),
        }
    }
}

impl Space {
    /// How full the disks would be with so much more, rounded up.
    pub(super) fn percent_with(self, more_bytes: u64) -> u64 {
        let used = u128::from(self.used_bytes) + u128::from(more_bytes);
        match self.total_bytes {
            0 => 0,
            total => (used * 100).div_ceil(total.into()).try_into().unwrap_or(u64::MAX),
        }
    }
}
