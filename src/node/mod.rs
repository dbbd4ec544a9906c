//! What runs on a broker's threads: shards that own partitions, and the control thread that tells
//! them which. This is where the rules of `replica` and `controller` meet the disk and the network.

mod broker_link;
mod census;
mod chores;
mod cleaner;
mod control;
mod controller_calls;
mod coordinators;
mod couriers;
mod disks;
mod fetch;
mod fetcher;
#[cfg(test)]
pub(crate) mod inspection;
mod load;
mod markers;
mod message;
mod meters;
mod moves;
mod partition;
mod producer_ids;
mod progress;
mod quotas;
mod reconcile;
mod rota;
mod scatter;
mod scrubber;
mod shard;
mod throttle;
mod verifier;
mod view;

pub(crate) use census::{Census, Outlook};
pub(crate) use control::{Control, Directories, Errand, Fatal, Mount, Ports, identify};
pub(crate) use control::{Diversion, PeerListener, leave_zookeeper};
pub(crate) use control::{Heritage, RECEIPT, Receipt, found_quorum, inherit, plan_rescue};
pub(crate) use disks::Condition;
pub(crate) use fetch::{FetchPlan, Fetching, Wanted};
pub(crate) use load::{ShardLoad, Traffic};
pub(crate) use message::{ControlInbox, Mailboxes, ShardInbox};
pub(crate) use meters::{Served, Spent, Stage, TopicMeter, add_up};
pub(crate) use moves::Wish;
pub(crate) use partition::{
    Acks, LeaderHint, Position, Produced, Query, Question, Read, ReadItem, Reader, Seek, Source,
    Visibility, Watch, Writing,
};
pub(crate) use progress::{BROKER_PATIENCE, Findings, Inquiries};
pub(crate) use rota::Rota;
pub(crate) use scatter::Joined;
#[cfg(test)]
pub(crate) use scatter::Refusable;
pub(crate) use shard::Shard;
pub(crate) use view::{Target, TopicRoutes, View};
