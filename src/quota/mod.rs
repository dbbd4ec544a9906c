//! The rules of quotas: whose limit applies, and how long whoever exceeds it must wait.

mod bucket;
mod entity;
mod ledger;
mod table;

pub(crate) use bucket::{Bucket, Limit, throttle_time_ms};
pub(crate) use entity::{Entity, Filter, QuotaKind, QuotaRecord};
pub(crate) use ledger::{Account, Ledger};
pub(crate) use table::QuotaTable;
