//! The metadata with which a rebuilt quorum begins.
//!
//! Brokers and clients may have seen changes that it lacks. So every counter leaps past what those
//! can have used, and nobody is trusted to be whole: each partition waits for all its replicas to
//! say what they hold, and the most complete one leads.

use protocol::{BrokerEpoch, BrokerId, LeaderEpoch};

use super::{BrokerStatus, ConfigTarget, Image, Record, Topic};
use crate::config::RESCUE_HOLD;

/// More than any one epoch can have risen by in the changes that were lost.
pub(crate) const EPOCH_LEAP: i32 = 1_000_000;
const PRODUCER_ID_LEAP: i64 = 1 << 40;
/// Also past the default of `reserved.broker.max.id`, where the first is handed out.
const BROKER_ID_LEAP: i32 = 100_000;

pub(crate) fn after_rescue(image: &Image) -> Vec<Record> {
    let mut records = image.records();
    let highest_broker_id = image.brokers().map(|broker| broker.id).max().unwrap_or_default();
    for record in &mut records {
        match record {
            Record::Broker(broker) => {
                broker.epoch = BrokerEpoch(broker.epoch.0 + i64::from(EPOCH_LEAP));
                broker.status = BrokerStatus::Fenced;
            }
            Record::Partition(record) => {
                let state = &mut record.partition;
                (state.leader, state.successor) = (BrokerId::NONE, BrokerId::NONE);
                (state.isr, state.eligible, state.offline) = Default::default();
                // A broker deletes a replica that was moved away, and it may have been moved back.
                state.former.clear();
                state.leader_epoch.0 += EPOCH_LEAP;
                state.partition_epoch += EPOCH_LEAP;
            }
            Record::ProducerIds(ids) => ids.next += PRODUCER_ID_LEAP,
            Record::BrokerIds(ids) => {
                ids.last.0 = ids.last.max(highest_broker_id).0.saturating_add(BROKER_ID_LEAP);
            }
            _ => {}
        }
    }
    // One broker's release from an earlier hold would go before this one.
    records.retain(|record| !matches!(record, Record::Config(it) if it.name == RESCUE_HOLD));
    records.push(ConfigTarget::Cluster.record(&RESCUE_HOLD.into(), Some(&"true".into())));
    records
}

impl Topic {
    /// Where the epochs of an added partition begin. Before a rescue, the topic may have had it.
    pub(crate) fn first_leader_epoch(&self) -> LeaderEpoch {
        let epoch = self.partitions.first().map_or(0, |partition| partition.leader_epoch.0);
        LeaderEpoch(epoch - epoch % EPOCH_LEAP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;
    use crate::metadata::{Broker, Partition};

    #[test]
    fn nobody_leads_nothing_is_deleted_and_no_number_returns() {
        let ids = vec![BrokerId(1), BrokerId(2)];
        let partition = Partition {
            replicas: ids.clone(),
            isr: ids[..1].to_vec(),
            eligible: ids[1..].to_vec(),
            former: vec![(BrokerId(3), LeaderEpoch(6))],
            leader: ids[0],
            leader_epoch: LeaderEpoch(7),
            ..Partition::default()
        };
        let configs = [("unclean.leader.election.enable".into(), "true".into())].into();
        let topic =
            Topic { name: "a".into(), partitions: vec![partition], configs, ..Topic::default() };
        let broker = Broker { id: ids[0], status: BrokerStatus::Active, ..Broker::default() };
        let (mut before, mut after) = (Image::default(), Image::default());
        topic.records().chain([Record::Broker(broker)]).for_each(|record| before.apply(&record));
        let released = Some("false".into());
        before.apply(&ConfigTarget::Broker(ids[0]).record(&RESCUE_HOLD.into(), released.as_ref()));
        after_rescue(&before).iter().for_each(|record| after.apply(record));

        let rescued = after.topic("a").unwrap();
        let expected = Partition {
            replicas: ids.clone(),
            leader: BrokerId::NONE,
            leader_epoch: LeaderEpoch(1_000_007),
            partition_epoch: 1_000_000,
            ..Partition::default()
        };
        assert_eq!(rescued.partitions, [expected]);
        let first_epochs = [&topic, rescued].map(|topic| topic.first_leader_epoch().0);
        assert_eq!(first_epochs, [0, 1_000_000]);
        let broker = after.broker(ids[0]).unwrap();
        assert_eq!((broker.status, broker.epoch.0), (BrokerStatus::Fenced, 1_000_000));
        assert!(after.next_producer_id() > 1 << 32 && after.last_generated_broker_id().0 > 100_000);

        let settings = Settings::for_tests(&[("node.id", "1"), ("log.retention.bytes", "1")]);
        let (layers, configs) = (after.layers(&settings), &rescued.configs);
        let config = layers.topic_config(configs);
        assert_eq!((config.retention_ms, config.retention_bytes), (None, None));
        assert_eq!(config.compaction_lag_min_ms, i64::MAX);
        assert!(!layers.allows_unclean_election(configs));
    }
}
