//! What the control thread adds to a node's health and its metrics.

use std::future::pending;
use std::time::Duration;

use protocol::BrokerId;
use status::snapshot::Controller;
use status::{Health, Phase};

use super::Fatal;
use super::broker::Broker;
use super::link::Link;
use crate::host::{Host, timeout};
use crate::metadata::{BrokerStatus, Image, PartitionId, Record};
use crate::node::census::Outlook;
use crate::pace::Seldom;
use crate::quorum::Quorum;

const PULSE_INTERVAL: Duration = Duration::from_secs(1);

/// Shows that this thread makes progress, and speaks up for any that does not.
pub(super) async fn keep_pulse(host: impl Host, health: Health) {
    let pulse = health.watch("the control thread".into(), host.now());
    let complaints = Seldom::<10>::default();
    loop {
        host.sleep(PULSE_INTERVAL).await;
        pulse.beat(host.now());
        if let Err(reason) = health.progress(host.now())
            && complaints.admits(host.now())
        {
            tracing::warn!("{reason}");
        }
    }
}

/// Adds what committing the records will have done to the partitions.
pub(super) fn tally(mut counts: Controller, image: &Image, records: &[Record]) -> Controller {
    for record in records {
        let Record::Partition(record) = record else { continue };
        let id = PartitionId { topic_id: record.topic_id, index: record.index };
        let (Some(old), new) = (image.partition(id), &record.partition) else { continue };
        let is_election = new.leader != old.leader && new.leader != BrokerId::NONE;
        counts.elections += u64::from(is_election);
        counts.unclean_elections += u64::from(is_election && !old.is_whole(new.leader));
        counts.isr_shrinks += u64::from(old.isr.iter().any(|id| !new.isr.contains(id)));
        counts.isr_expansions += u64::from(new.isr.iter().any(|id| !old.isr.contains(id)));
    }
    counts
}

impl<H: Host, Q: Quorum> Link<H, Q> {
    /// `applied` is a broker's metadata, which counts unless this node is the active controller.
    pub(super) fn outlook(&self, applied: Option<Image>) -> Outlook {
        let Some(service) = &self.local else {
            let target = Some(self.controllers.target().0).filter(|&id| id != BrokerId::NONE);
            let controller_id = target.filter(|_| !self.is_cut_off());
            return Outlook { image: applied.unwrap_or_default(), controller_id, controller: None };
        };
        let view = service.quorum.view();
        let controller = Controller {
            is_active: view.is_active,
            epoch: view.epoch.0,
            metadata_offset: view.offset.0,
            ..service.tally.get()
        };
        let image =
            applied.filter(|_| !view.is_active).unwrap_or_else(|| Image::clone(&view.image));
        Outlook { image, controller_id: view.leader, controller: Some(controller) }
    }

    /// For a node that is only a controller: it serves while it knows of an active one.
    pub(super) async fn watch_quorum(&self, health: &Health) -> Result<(), Fatal> {
        let Some(service) = &self.local else { return pending().await };
        loop {
            let has_leader = service.quorum.view().leader.is_some();
            health.enter(if has_leader { Phase::Serving } else { Phase::CutOff });
            service.quorum.changed().await;
        }
    }
}

impl<H: Host, Q: Quorum> Broker<H, Q> {
    /// From when the broker first serves.
    pub(super) async fn watch_standing(&self) {
        let phase = || match self.status() {
            Some(BrokerStatus::Active) if self.link.is_cut_off() => Phase::CutOff,
            Some(BrokerStatus::Active) => Phase::Serving,
            _ => Phase::Fenced,
        };
        loop {
            let shown = phase();
            self.mailboxes.health.enter(shown);
            timeout(&self.host, PULSE_INTERVAL, self.until(|| phase() != shown)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::{Partition, Topic};

    #[test]
    fn elections_and_changes_of_the_in_sync_set_are_counted() {
        let state = |leader, isr: &[i32]| Partition {
            leader: BrokerId(leader),
            isr: isr.iter().copied().map(BrokerId).collect(),
            ..Partition::default()
        };
        let topic = Topic { partitions: vec![state(1, &[1, 2])], ..Topic::default() };
        let mut image = Image::default();
        topic.records().for_each(|record| image.apply(&record));
        for (index, new, expected) in [
            (0, state(2, &[1, 2]), [1, 0, 0, 0]),
            (0, state(2, &[2]), [1, 0, 1, 0]),
            (0, state(1, &[1, 2, 3]), [0, 0, 0, 1]),
            (0, state(3, &[3]), [1, 1, 1, 1]),
            (0, state(-1, &[]), [0, 0, 1, 0]),
            (1, state(1, &[1, 2]), [0, 0, 0, 0]),
        ] {
            let it = tally(Controller::default(), &image, &[topic.partition_record(index, new)]);
            let counts = [it.elections, it.unclean_elections, it.isr_shrinks, it.isr_expansions];
            assert_eq!(counts, expected);
        }
    }
}
