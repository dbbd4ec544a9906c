//! Settings. Parsing, DescribeConfigs and the reference page all come from one [`table`].

mod authorizer;
mod balancer;
mod cores;
#[cfg(all(test, feature = "stock-clients"))]
mod coverage;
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
mod per_listener;
mod providers;
mod quorum;
mod quotas;
#[cfg(test)]
mod reference;
mod sasl;
mod setting;
mod settings;
mod sources;
mod status;
mod table;
#[cfg(test)]
mod tests;
mod throttles;
mod tls;
mod transactions;
mod value;

pub(crate) use self::status::StatusSettings;
pub(crate) use balancer::{BalancerConfig, BalancerMode};
#[cfg(all(test, feature = "stock-clients"))]
pub(crate) use coverage::coverage;
pub(crate) use describe::{Entry, ResourceType};
pub(crate) use dynamic::{Scope, check_topic_overrides};
pub(crate) use groups::GroupConfig;
pub(crate) use internal_topics::InternalTopic;
pub(crate) use layers::{Layers, Overrides, TopicConfig};
pub(crate) use listeners::Listener;
pub(crate) use live::{LiveSettings, RESCUE_HOLD};
pub(crate) use loggers::{LOGGERS, LogLevel, Logger};
pub(crate) use quorum::Voter;
pub(crate) use quotas::QuotaSettings;
pub(crate) use sasl::Gate;
pub(crate) use settings::Settings;
pub(crate) use sources::Notice;
pub(crate) use table::is_secret;
pub(crate) use throttles::Rate;
pub(crate) use tls::{ListenerTls, is_tls_key};
pub(crate) use value::quoted;
