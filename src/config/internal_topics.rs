//! How the coordinators' topics are created.

use super::layers::Overrides;
use super::sources::Given;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct InternalTopic {
    pub partition_count: i32,
    /// The name of the setting that gives the replication factor.
    pub factor_setting: &'static str,
    replication_factor: i16,
    configs: Overrides,
    /// Whether the factor and the minimum ISR were left at Kafka's defaults.
    is_factor_default: bool,
    is_min_isr_default: bool,
}

const MIN_ISR: &str = "min.insync.replicas";

/// These settings may be below the least that a topic takes, which would leave it uncreated.
fn segment_bytes(given: &Given, name: &'static str) -> String {
    given.get(name).integer::<u32>().max(1 << 20).to_string()
}

impl InternalTopic {
    pub(super) fn offsets(given: &Given) -> Self {
        let segment_bytes = segment_bytes(given, "offsets.topic.segment.bytes");
        let configs = [("compression.type", "producer"), ("segment.bytes", &segment_bytes)];
        let count = "offsets.topic.num.partitions";
        Self::read(given, count, "offsets.topic.replication.factor", &configs)
    }

    pub(super) fn transactions(given: &Given) -> Self {
        let segment_bytes = segment_bytes(given, "transaction.state.log.segment.bytes");
        let min_isr = given.get("transaction.state.log.min.isr").to_string();
        let configs = [
            ("compression.type", "uncompressed"),
            (MIN_ISR, &min_isr),
            ("segment.bytes", &segment_bytes),
            ("unclean.leader.election.enable", "false"),
        ];
        let count = "transaction.state.log.num.partitions";
        Self {
            is_min_isr_default: !given.has("transaction.state.log.min.isr"),
            ..Self::read(given, count, "transaction.state.log.replication.factor", &configs)
        }
    }

    /// The replication factor and the topic's settings. Defaults shrink to suit a lone broker.
    pub fn shape(&self, is_lone: bool) -> (i16, Overrides) {
        let mut configs = self.configs.clone();
        if is_lone && self.is_min_isr_default {
            configs.insert(MIN_ISR.into(), "1".into());
        }
        (if is_lone && self.is_factor_default { 1 } else { self.replication_factor }, configs)
    }

    fn read(
        given: &Given,
        count: &'static str,
        factor: &'static str,
        configs: &[(&str, &str)],
    ) -> Self {
        let configs = configs.iter().chain(&[("cleanup.policy", "compact")]);
        Self {
            partition_count: given.get(count).integer(),
            factor_setting: factor,
            replication_factor: given.get(factor).integer(),
            configs: configs.map(|&(name, value)| (name.into(), value.into())).collect(),
            is_factor_default: !given.has(factor),
            is_min_isr_default: false,
        }
    }
}

#[test]
fn a_segment_that_no_topic_may_have_is_raised() {
    let given = super::Settings::for_tests(&[("offsets.topic.segment.bytes", "100")]);
    assert_eq!(given.offsets_topic.shape(true).1["segment.bytes"], "1048576");
}
