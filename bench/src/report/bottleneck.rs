//! What held a workload back, going by how busy each thing was.

use serde::{Deserialize, Serialize};

use super::{Figure, Round};

const SATURATED_PERCENT: f64 = 85.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Bottleneck {
    TargetRate,
    BrokerCore,
    /// Neither the brokers nor the load had the cores to themselves.
    SharedCores,
    Disk,
    Network,
    LoadGenerator,
    /// Nothing was saturated, so the time went on round trips and timers.
    Waiting,
    /// Nothing that was measured was saturated, but the brokers' CPU or disk was not measured.
    Unknown,
}

impl Bottleneck {
    pub(super) fn of(round: &Round) -> Self {
        let has = |figure| round.figures.contains_key(&figure);
        if has(Figure::TargetRatePercent) && round.kept_pace() {
            return Self::TargetRate;
        }
        // The page cache can take more than the disk's ceiling for a while, with the disk at rest.
        let disk = if has(Figure::DiskBusyPercent) {
            Figure::DiskBusyPercent
        } else {
            Figure::DiskPercent
        };
        // The last of the saturated ones is named. A disk that takes many requests at once is
        // "busy" long before it is full, and a saturated generator casts doubt on all the rest.
        let suspects = [
            (disk, Self::Disk),
            (Figure::LoopbackPercent, Self::Network),
            (Figure::LinkBusyPercent, Self::Network),
            (Figure::HostBusyPercent, Self::SharedCores),
            (Figure::BrokerBusyPercent, Self::BrokerCore),
            (Figure::GeneratorBusyPercent, Self::LoadGenerator),
        ];
        let is_saturated = |figure| round.figures.get(figure) >= Some(&SATURATED_PERCENT);
        match suspects.iter().rfind(|(figure, _)| is_saturated(figure)) {
            Some(&(_, bottleneck)) => bottleneck,
            None if has(Figure::BrokerBusyPercent) && has(disk) => Self::Waiting,
            None => Self::Unknown,
        }
    }

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::TargetRate => "the target rate",
            Self::BrokerCore => "a broker core",
            Self::SharedCores => "the host's shared cores",
            Self::Disk => "the disk",
            Self::Network => "the network",
            Self::LoadGenerator => "the load generator",
            Self::Waiting => "round trips and timers",
            Self::Unknown => "none that was measured",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Bottleneck::*;
    use super::Figure::*;
    use super::*;

    #[test]
    fn what_is_saturated_is_named_and_nothing_is_guessed() {
        for (figures, expected) in [
            (&[(BrokerBusyPercent, 99.0), (DiskBusyPercent, 100.0)][..], BrokerCore),
            (&[(BrokerBusyPercent, 99.0), (GeneratorBusyPercent, 90.0)], LoadGenerator),
            (&[(BrokerBusyPercent, 40.0), (DiskBusyPercent, 95.0)], Disk),
            (&[(LinkBusyPercent, 93.0), (TargetRatePercent, 60.0)], Network),
            (&[(LinkBusyPercent, 93.0), (TargetRatePercent, 100.0)], TargetRate),
            (&[(BrokerBusyPercent, 40.0), (DiskBusyPercent, 5.0), (DiskPercent, 99.0)], Waiting),
            (&[(BrokerBusyPercent, 40.0), (HostBusyPercent, 99.0)], SharedCores),
            (&[(GeneratorBusyPercent, 40.0)], Unknown),
        ] {
            let round = Round { figures: figures.iter().copied().collect(), ..Round::default() };
            assert_eq!(Bottleneck::of(&round), expected, "{figures:?}");
        }
    }
}
