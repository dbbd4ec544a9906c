//! Holds one connection to its client's quotas.
//!
//! A request that overdraws an account is still answered at once. Its reply says how long the client
//! should wait, and the connection is not read for that long.

use std::cell::{Cell, Ref, RefCell};
use std::time::{Duration, Instant};

use protocol::messages::add_partitions_to_txn::AddPartitionsToTxnRequest;
use protocol::messages::write_txn_markers::WriteTxnMarkersRequest;
use protocol::{ApiKey, Request};

use super::Context;
use crate::host::Host;
use crate::node::Shard;
use crate::quota::{Account, QuotaKind, throttle_time_ms};

/// How soon a muted connection notices that the quotas have changed, or that it has been closed.
const NAP_MAX: Duration = Duration::from_millis(500);

/// A producer that leaves instead of waiting runs up a debt, which others would pay without end. So
/// a produce waits for at most this, or for as many requests of its own size as could be under way.
const DEBT_MAX: Duration = Duration::from_secs(60);
const OWED_REQUESTS_MAX: f64 = 64.0;

/// From this version on, only brokers send it.
const VERIFICATION_FROM: i16 = 4;

/// Where the client id begins in a request, and the size that came before that request.
const CLIENT_ID_AT: usize = 8;
const SIZE_BYTES: usize = 4;

#[derive(Default)]
pub(super) struct Throttle {
    accounts: RefCell<Option<Box<Accounts>>>,
    muted_until: Cell<Option<Instant>>,
    /// Whether the last fetch was turned away. The next is served even if other connections have
    /// overdrawn the account again, or one of them could starve the rest.
    has_waited: Cell<bool>,
    /// Known only after the first request, which must be paid for too.
    has_free_time: Cell<bool>,
    working_since: Cell<Option<Instant>>,
    unpaid_time: Cell<Duration>,
}

struct Accounts {
    epoch: u64,
    /// As it is in a request's header, with its length.
    client_id: Box<[u8]>,
    produce: Option<Account>,
    fetch: Option<Account>,
    time: Option<Account>,
}

/// What the quotas say to a fetch.
#[derive(Clone, Copy)]
pub(super) enum Ration {
    Unlimited,
    Bytes(usize),
    /// The reply is to be empty.
    Nothing {
        throttle_time_ms: i32,
    },
}

impl Throttle {
    /// Runs one turn of the connection's task, and counts it as request time.
    #[inline]
    pub(super) fn timed<H: Host, T>(&self, shard: &Shard<H>, work: impl FnOnce() -> T) -> T {
        if shard.quotas.are_set.get() && !self.has_free_time.get() {
            self.working_since.set(Some(shard.host.now()));
        }
        let outcome = work();
        if let Some(since) = self.working_since.take() {
            self.unpaid_time.update(|time| time + (shard.host.now() - since));
        }
        outcome
    }

    #[inline]
    pub(super) fn is_muted(&self) -> bool {
        self.muted_until.get().is_some()
    }

    /// Waits until the connection may be read again.
    pub(super) async fn wait<H: Host>(&self, shard: &Shard<H>, is_closed: &Cell<bool>) {
        let Some(until) = self.muted_until.take() else { return };
        shard.meters.count(|guards| {
            guards.throttled_requests += 1;
            guards.throttled_time += until.saturating_duration_since(shard.host.now());
        });
        let epoch = self.accounts.borrow().as_ref().map(|accounts| accounts.epoch);
        while shard.host.now() < until
            && epoch == Some(shard.quotas.epoch.get())
            && !is_closed.get()
        {
            shard.host.sleep_until(until.min(shard.host.now() + NAP_MAX)).await;
        }
    }

    /// Returns the time for the reply.
    fn mute(&self, wait: Duration, now: Instant) -> i32 {
        let wait_ms = throttle_time_ms(wait);
        if wait_ms > 0 {
            self.muted_until.set(Some(now + Duration::from_millis(wait_ms as u64)));
        }
        wait_ms
    }

    fn take_unpaid_time(&self, now: Instant) -> Duration {
        self.unpaid_time.take()
            + self.working_since.replace(Some(now)).map_or(Duration::ZERO, |it| now - it)
    }
}

impl<H: Host> Context<'_, H> {
    /// Returns the throttle time. As in Kafka, with acks=0 only the bytes count.
    #[inline]
    pub(super) fn charge_produce(&self, wants_reply: bool) -> i32 {
        let Some((accounts, now)) = self.accounts() else { return 0 };
        let bytes = (SIZE_BYTES + self.frame.len()) as f64;
        let for_bytes = accounts.produce.as_ref().map(|account| spend_bytes(account, bytes, now));
        let for_time = self.charge_time(&accounts, !wants_reply, now);
        self.throttle.mute(for_time.max(for_bytes.unwrap_or_default()), now)
    }

    /// Unless it is [`Ration::Nothing`], [`Self::charge_fetch`] must follow.
    #[inline]
    pub(super) fn ration(&self, is_follower: bool) -> Ration {
        let Some((accounts, now)) = self.accounts() else { return Ration::Unlimited };
        let is_exempt = is_follower && self.is_from_broker();
        let for_time = self.charge_time(&accounts, is_exempt, now);
        let account = accounts.fetch.as_ref().filter(|_| !is_exempt);
        let for_bytes = account.map(|it| it.bucket.debt(it.limit, now)).unwrap_or_default();
        if !self.throttle.has_waited.take() {
            let throttle_time_ms = self.throttle.mute(for_time.max(for_bytes), now);
            if throttle_time_ms > 0 {
                self.throttle.has_waited.set(true);
                return Ration::Nothing { throttle_time_ms };
            }
        }
        account.map_or(Ration::Unlimited, |Account { bucket, limit }| {
            let window = self.shard.settings.quotas.window.as_secs_f64();
            Ration::Bytes(bucket.credit(*limit, now).max(limit.per_second * window) as usize)
        })
    }

    #[inline]
    pub(super) fn charge_fetch(&self, ration: Ration, reply_bytes: usize) {
        if let Ration::Bytes(_) = ration
            && let Some((accounts, now)) = self.accounts()
            && let Some(account) = &accounts.fetch
        {
            account.spend(reply_bytes as f64, now);
        }
    }

    /// For any other request. The controller may already have given the response a throttle time.
    pub(super) fn charge<R: Request>(&self, response: &mut R::Response) {
        let mut unsent_ms = 0;
        self.charge_request(R::KEY, R::throttle_time_ms(response).unwrap_or(&mut unsent_ms));
    }

    fn charge_request(&self, key: ApiKey, throttle_time_ms: &mut i32) {
        let Some(accounts) = self.open_accounts() else { return };
        let is_for_brokers = key == WriteTxnMarkersRequest::KEY
            || key == AddPartitionsToTxnRequest::KEY && self.version >= VERIFICATION_FROM;
        let now = self.shard.host.now();
        let for_time = self.charge_time(&accounts, is_for_brokers && self.is_from_broker(), now);
        *throttle_time_ms =
            self.throttle.mute(for_time.max(super::duration(*throttle_time_ms)), now);
    }

    /// Pays for the work since the last request. One pause of the process must not silence a client
    /// for long, so the wait and the debt are bounded.
    fn charge_time(&self, accounts: &Accounts, is_exempt: bool, now: Instant) -> Duration {
        let Some(account) = &accounts.time else { return Duration::ZERO };
        let time = self.throttle.take_unpaid_time(now);
        if is_exempt {
            return Duration::ZERO;
        }
        let wait = account.spend(100.0 * time.as_secs_f64(), now);
        if wait > account.limit.burst {
            account.bucket.forgive(account.limit, account.limit.burst, now);
        }
        wait.min(self.shard.settings.quotas.window)
    }

    /// Anybody can claim to be a follower.
    fn is_from_broker(&self) -> bool {
        *self.listener == self.shard.settings.inter_broker_listener && self.may_act_as_broker()
    }

    /// None if this client has no limit. Otherwise the time comes with them.
    #[inline]
    fn accounts(&self) -> Option<(Ref<'_, Accounts>, Instant)> {
        let has_limit =
            |it: &Ref<Accounts>| it.produce.is_some() || it.fetch.is_some() || it.time.is_some();
        Some((self.open_accounts().filter(has_limit)?, self.shard.host.now()))
    }

    #[inline]
    fn open_accounts(&self) -> Option<Ref<'_, Accounts>> {
        if !self.shard.quotas.are_set.get() {
            return None;
        }
        let (epoch, client_id) = (self.shard.quotas.epoch.get(), raw_client_id(self.frame));
        let kept = &self.throttle.accounts;
        if !kept
            .borrow()
            .as_ref()
            .is_some_and(|it| it.epoch == epoch && *it.client_id == *client_id)
        {
            self.reopen_accounts(epoch, client_id);
        }
        Ref::filter_map(kept.borrow(), Option::as_deref).ok()
    }

    #[cold]
    fn reopen_accounts(&self, epoch: u64, raw_client_id: &[u8]) {
        let client = (self.caller.principal.name(), &*self.client_id());
        let [produce, fetch, time] =
            [QuotaKind::ProduceBytes, QuotaKind::FetchBytes, QuotaKind::RequestTime]
                .map(|kind| self.shard.open_account(kind, client));
        self.throttle.has_free_time.set(time.is_none());
        let accounts = Accounts { epoch, client_id: raw_client_id.into(), produce, fetch, time };
        self.throttle.accounts.replace(Some(Box::new(accounts)));
    }
}

impl Ration {
    pub(super) fn bytes_max(self) -> usize {
        if let Self::Bytes(bytes) = self { bytes } else { usize::MAX }
    }

    pub(super) fn throttle_time_ms(self) -> i32 {
        if let Self::Nothing { throttle_time_ms } = self { throttle_time_ms } else { 0 }
    }
}

fn spend_bytes(account: &Account, bytes: f64, now: Instant) -> Duration {
    let wait = account.spend(bytes, now);
    let owed = Duration::try_from_secs_f64(OWED_REQUESTS_MAX * bytes / account.limit.per_second);
    let debt_max = owed.unwrap_or(Duration::MAX).max(DEBT_MAX);
    if wait > debt_max {
        account.bucket.forgive(account.limit, debt_max, now);
    }
    wait.min(debt_max)
}

fn raw_client_id(frame: &[u8]) -> &[u8] {
    let rest = frame.get(CLIENT_ID_AT..).unwrap_or_default();
    let len = rest.first_chunk().map_or(0, |&len| i16::from_be_bytes(len).max(0) as usize);
    rest.get(..size_of::<i16>() + len).unwrap_or_default()
}
