//! What a request costs beyond its frame: the memory for what it decodes into and for its reply,
//! and its turn on the shard.
//!
//! A request that waits for that memory holds only its frame. It is decoded again afterwards, and
//! one that changes nothing is even answered again.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use async_lock::{Semaphore, SemaphoreGuard};
use futures_lite::future::poll_once;
use protocol::{ApiKey, DecodeError, ErrorCode, Request, Wire, decode_weighed};
use shards::{Budget, Charge, Priority};

use super::Context;
use crate::host::{Host, Slice};

/// What serving one element of a request takes at most, its part of the reply included.
pub(super) const ELEMENT_BYTES: usize = 512;
/// A connection has one request at a time that is not a produce. Up to this size, its frame is
/// free. So is its work.
pub(super) const UNCHARGED_BYTES_MAX: usize = 32 * 1024;

/// Once a round of the shard's loop has lasted this long, heavy requests wait for turns.
const ROUND_MAX: Duration = Duration::from_millis(25);
pub(super) const LIGHT_ELEMENTS_MAX: usize = 1024;

/// Of one kind, on one shard.
const LISTINGS_MAX: usize = 2;
/// For the groups or transactions that one request describes.
const DESCRIBED_BYTES_MAX: usize = 32 << 20;

/// They change nothing, and their answers grow with the broker's state rather than the request.
/// These may wait for others halfway, with a part of the answer in hand.
const GATHERED: [ApiKey; 12] = [
    ApiKey::CONSUMER_GROUP_DESCRIBE,
    ApiKey::DESCRIBE_ACLS,
    ApiKey::DESCRIBE_CONFIGS,
    ApiKey::DESCRIBE_GROUPS,
    ApiKey::DESCRIBE_LAYOUT,
    ApiKey::DESCRIBE_LOG_DIRS,
    ApiKey::DESCRIBE_PRODUCERS,
    ApiKey::DESCRIBE_PROGRESS,
    ApiKey::DESCRIBE_TRANSACTIONS,
    ApiKey::LIST_GROUPS,
    ApiKey::LIST_TRANSACTIONS,
    ApiKey::OFFSET_FETCH,
];
/// And these are answered in one go.
const IMMEDIATE: [ApiKey; 7] = [
    ApiKey::DESCRIBE_BALANCE,
    ApiKey::DESCRIBE_CLIENT_QUOTAS,
    ApiKey::DESCRIBE_TOPIC_PARTITIONS,
    ApiKey::DESCRIBE_USER_SCRAM_CREDENTIALS,
    ApiKey::LIST_CONFIG_RESOURCES,
    ApiKey::LIST_PARTITION_REASSIGNMENTS,
    ApiKey::METADATA,
];

pub(super) fn is_listing(key: ApiKey) -> bool {
    GATHERED.contains(&key) || IMMEDIATE.contains(&key)
}

/// One shard's places for the listings that are being gathered. Each kind has its own, so a disk
/// that hangs holds up only those that ask about disks.
pub(super) struct Listings(BTreeMap<ApiKey, Semaphore>);

impl Listings {
    pub(super) fn new() -> Self {
        Self(GATHERED.map(|key| (key, Semaphore::new(LISTINGS_MAX))).into())
    }
}

/// What one request, or one connection's acknowledgements, hold of a shard's memory for work.
pub(super) struct Claim<'a> {
    memory: &'a Budget,
    free_bytes: usize,
    charge: Cell<Option<Charge>>,
    /// With those that are free.
    covered_bytes: Cell<usize>,
    is_waiting: Cell<bool>,
}

impl<'a> Claim<'a> {
    pub(super) fn new(memory: &'a Budget, free_bytes: usize) -> Self {
        let (charge, is_waiting) = Default::default();
        Self { memory, free_bytes, charge, covered_bytes: Cell::new(free_bytes), is_waiting }
    }

    pub(super) fn is_charged(&self) -> bool {
        self.covered_bytes.get() > self.free_bytes
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.is_waiting.get()
    }

    /// Lets it hold `bytes` in all, if there is room now.
    #[inline]
    fn try_cover(&self, bytes: usize, priority: Priority) -> bool {
        let Some(lacking @ 1..) = bytes.checked_sub(self.covered_bytes.get()) else { return true };
        let mut charge = self.take_charge(priority);
        let fits = charge.try_grow(lacking);
        self.charge.set(Some(charge));
        self.covered_bytes.update(|covered| if fits { bytes } else { covered });
        fits
    }

    /// Waits for the same. Dropping the future gives up all that the claim held.
    pub(super) async fn cover(&self, bytes: usize, priority: Priority) {
        let mut charge = self.take_charge(priority);
        let covered_bytes = self.covered_bytes.replace(self.free_bytes);
        self.is_waiting.set(true);
        charge.grow(bytes.saturating_sub(covered_bytes)).await;
        self.is_waiting.set(false);
        self.charge.set(Some(charge));
        self.covered_bytes.set(bytes.max(covered_bytes));
    }

    /// Holds what a reply of this size takes, and no more if it can. It may use the budget's
    /// overdraft, but does not wait.
    pub(super) async fn settle(&self, bytes: usize, priority: Priority) -> bool {
        if bytes > self.covered_bytes.get() {
            return poll_once(self.cover(bytes, priority)).await.is_some();
        }
        if bytes <= self.free_bytes {
            self.release();
        } else if let Some(less) = self.memory.try_take(bytes - self.free_bytes) {
            self.charge.set(Some(less));
            self.covered_bytes.set(bytes);
        }
        true
    }

    pub(super) fn release(&self) {
        self.charge.take();
        self.covered_bytes.set(self.free_bytes);
    }

    fn take_charge(&self, priority: Priority) -> Charge {
        let mut charge = self.charge.take().unwrap_or_else(|| self.memory.open(priority));
        charge.set_priority(priority);
        charge
    }
}

impl<H: Host> Context<'_, H> {
    /// Decodes the request once its work is paid for. One that `is_urgent` may use the reserve.
    pub(super) async fn decode<R: Request>(
        &self,
        claim: &Claim<'_>,
        is_urgent: fn(&R) -> bool,
    ) -> Result<R, DecodeError> {
        // Strings are copied out of the frame, and then into the reply.
        let text_bytes = 2 * self.frame.len().saturating_sub(UNCHARGED_BYTES_MAX);
        loop {
            let (request, elements) = decode_weighed(self.frame)?;
            let bytes = elements * ELEMENT_BYTES + text_bytes;
            let priority = if is_urgent(&request) { Priority::Control } else { Priority::Bulk };
            if claim.try_cover(bytes, priority) {
                if elements > LIGHT_ELEMENTS_MAX {
                    Box::pin(self.give_way()).await;
                }
                return Ok(request);
            }
            drop(request);
            Box::pin(claim.cover(bytes, priority)).await;
        }
    }

    /// Waits until a request of this kind may be answered. The place is kept until it has been.
    pub(super) async fn await_turn(&self, key: ApiKey) -> Option<SemaphoreGuard<'_>> {
        if !is_listing(key) {
            return None;
        }
        let place = match self.api.listings.0.get(&key) {
            Some(places) => Some(places.acquire().await),
            None => None,
        };
        self.give_way().await;
        place
    }

    /// Keeps a crowd of heavy requests from making one long stall together.
    pub(super) async fn give_way(&self) {
        let host = &self.shard.host;
        if host.round_time() > ROUND_MAX {
            host.background_turn().await;
        }
    }
}

/// Paces and bounds an answer that describes the groups or transactions that a request names.
#[derive(Default)]
pub(super) struct Tally {
    bytes: usize,
    slice: Slice,
}

impl Tally {
    /// Whether one more may follow `last`. It is to be asked before each.
    pub(super) async fn admit<H: Host>(
        &mut self,
        context: &Context<'_, H>,
        last: Option<&impl Wire>,
    ) -> Result<(), ErrorCode> {
        self.slice.pace(&context.shard.host).await;
        if let Some(last) = last.filter(|_| self.bytes <= DESCRIBED_BYTES_MAX) {
            self.bytes += protocol::encode(last, context.version).len();
        }
        if self.bytes > DESCRIBED_BYTES_MAX { Err(ErrorCode::POLICY_VIOLATION) } else { Ok(()) }
    }
}
