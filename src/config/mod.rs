//! Settings. Parsing, DescribeConfigs and the reference page all come from one [`table`].

mod balancer;
mod cores;
mod describe;
mod disks;
mod dynamic;
mod ensemble;
mod groups;
mod internal_topics;
mod layers;
mod listeners;
mod live;
mod loggers;
mod quorum;
#[cfg(test)]
mod reference;
mod setting;
mod settings;
mod sources;
mod table;
#[cfg(test)]
mod tests;
mod throttles;
mod transactions;
mod value;

pub(crate) use balancer::{BalancerConfig, BalancerMode};
pub(crate) use describe::{Entry, ResourceType};
pub(crate) use dynamic::{Scope, check_topic_overrides};
pub(crate) use groups::GroupConfig;
pub(crate) use internal_topics::InternalTopic;
pub(crate) use layers::{Layers, Overrides, TopicConfig};
pub(crate) use listeners::Listener;
pub(crate) use live::{LiveSettings, RESCUE_HOLD};
pub(crate) use loggers::{LOGGERS, LogLevel, Logger};
pub(crate) use quorum::Voter;
pub(crate) use settings::Settings;
pub(crate) use sources::Notice;
pub(crate) use throttles::Rate;
pub(crate) use value::quoted;
