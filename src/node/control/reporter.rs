//! What a broker tells the balancer: how full its disks are, and its partitions' sizes and traffic.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use protocol::LeaderEpoch;

use super::Fatal;
use super::broker::Broker;
use super::calls::Call;
use super::exclusive::Exclusive;
use super::layout::Layout;
use crate::controller::balancer::{LoadReport, Rate, Space};
use crate::host::{Host, Slice, timeout};
use crate::metadata::{BrokerStatus, PartitionId};
use crate::node::Condition;
use crate::node::load::SAMPLE_INTERVAL;
use crate::node::message::Message;
use crate::node::partition::{Answer, Query, Question};
use crate::quorum::Quorum;

/// In one report.
const RATES_MAX: usize = 1024;
const SIZES_MAX: usize = 4096;

const MEASURE_PATIENCE: Duration = Duration::from_secs(1);

impl<H: Host, Q: Quorum> Broker<H, Q> {
    pub(super) async fn report_load(&self, layout: &Exclusive<Layout<H>>) -> Result<(), Fatal> {
        let (mut report, mut last_sized) = (LoadReport::default(), None);
        loop {
            self.until(|| self.status() == Some(BrokerStatus::Active)).await;
            report.id = self.settings.node_id;
            report.sizes = self.sizes(layout, &mut last_sized).await;
            report.space = self.space().await;
            self.link.call(&Call::Report(report)).await?;
            let interval = self.applied.borrow().image.layers(&self.settings).balancer().interval;
            report = self.watch_traffic(interval).await;
        }
    }

    /// Takes `interval`, and fills in the rates over that time.
    async fn watch_traffic(&self, interval: Duration) -> LoadReport {
        let samples = interval.div_duration_f64(SAMPLE_INTERVAL).ceil() as u32;
        let (mut report, mut rates) = (LoadReport::default(), BTreeMap::<PartitionId, Rate>::new());
        for _ in 0..samples {
            self.host.sleep(interval / samples).await;
            let loads = self.mailboxes.ask_all(Message::Load).await;
            let (image, mut slice) = (self.applied.borrow().image.clone(), Slice::default());
            for (id, traffic) in loads.into_iter().flatten().flat_map(|load| load.traffic) {
                let leads =
                    image.partition(id).is_some_and(|it| it.leader == self.settings.node_id);
                let own = leads.then(|| rates.entry(id).or_default());
                for rate in own.into_iter().chain([&mut report.rate]) {
                    rate.bytes_in += traffic.bytes_in / u64::from(samples);
                    rate.bytes_out += traffic.bytes_out / u64::from(samples);
                }
                slice.pace(&self.host).await;
            }
        }
        report.rates = rates.into_iter().collect();
        if report.rates.len() > RATES_MAX {
            report.rates.select_nth_unstable_by_key(RATES_MAX, |(_, rate)| Reverse(rate.total()));
            report.rates.truncate(RATES_MAX);
        }
        report
    }

    /// The partitions that it leads take turns, from the one after `last`.
    async fn sizes(
        &self,
        layout: &Exclusive<Layout<H>>,
        last: &mut Option<PartitionId>,
    ) -> Vec<(PartitionId, u64)> {
        let (own_id, mut led, mut added) = (self.settings.node_id, Vec::new(), Vec::new());
        for (target, state) in layout.lock().await.replicas() {
            if state.leader == own_id && Some(target.partition) > *last && led.len() < SIZES_MAX {
                led.push(target);
            } else if state.adding.contains(&own_id) && added.len() < SIZES_MAX {
                added.push(target);
            }
        }
        *last = led.get(SIZES_MAX - 1).map(|target| target.partition);
        led.append(&mut added);
        let query = Query { leader_epoch: LeaderEpoch::NONE, question: Question::Extent };
        let queries = led.iter().map(|&target| (target, query));
        let extents: Vec<Answer> = self.mailboxes.ask_owners(queries, Message::Query).await;
        let sizes = led.iter().zip(extents).filter_map(|(target, extent)| {
            Some((target.partition, extent.ok()?.size_bytes.try_into().ok()?))
        });
        sizes.collect()
    }

    /// A disk that takes no more records counts as used up.
    async fn space(&self) -> Space {
        let mut all = Space::default();
        for (directory, path) in self.settings.log_dirs.iter().enumerate() {
            let condition = self.mailboxes.disks.condition(directory);
            if condition != Condition::Offline
                && let Some(Ok(space)) =
                    timeout(&self.host, MEASURE_PATIENCE, self.host.space(path)).await
            {
                let free_bytes = if condition == Condition::Full { 0 } else { space.usable_bytes };
                let used_bytes = space.total_bytes.saturating_sub(free_bytes);
                all.used_bytes = all.used_bytes.saturating_add(used_bytes);
                all.total_bytes = all.total_bytes.saturating_add(space.total_bytes);
            }
        }
        all
    }
}
