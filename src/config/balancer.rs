//! What governs the balancer.

use std::time::Duration;

use super::layers::{Layers, Overrides};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BalancerConfig {
    pub mode: BalancerMode,
    pub grace: Duration,
    pub interval: Duration,
    /// To one broker, and from one.
    pub copies_max: usize,
    pub disk_percent_max: u64,
    pub traffic_gap_min: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BalancerMode {
    On,
    /// It starts only what an operator asks for.
    Advise,
    Paused,
}

impl Layers<'_> {
    /// No one broker's settings count, so that it is the same under any controller.
    pub fn balancer(&self) -> BalancerConfig {
        let layers = Layers { broker: &Overrides::new(), ..*self };
        let period = |name| Duration::from_millis(layers.current(name).integer());
        BalancerConfig {
            mode: match layers.current("shard.balancer.mode").text() {
                Some("advise") => BalancerMode::Advise,
                Some("paused") => BalancerMode::Paused,
                _ => BalancerMode::On,
            },
            grace: period("shard.balancer.grace.ms"),
            interval: period("shard.balancer.interval.ms"),
            copies_max: layers.current("shard.balancer.copies.per.broker").integer(),
            disk_percent_max: layers.current("shard.balancer.disk.percent").integer(),
            traffic_gap_min: layers.current("shard.balancer.traffic.gap.bytes").integer(),
        }
    }
}

impl BalancerMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::On => "on",
            Self::Advise => "advise",
            Self::Paused => "paused",
        }
    }
}
