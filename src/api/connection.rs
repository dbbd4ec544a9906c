//! One client's connection: requests take effect in order, and replies leave in order.
//!
//! Produces are pipelined through three stages that share one task. `read` hands each to its
//! owners, `collect` encodes the answers as they come, and `send` sends all that has been encoded.
//! Any other request waits until those before it have been answered, and then has the connection
//! to itself.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::{or, pending, zip};
use protocol::{ApiKey, DecodeError, Output, RequestHeader, Str};
use shards::Priority;

use super::acceptor::Accepted;
use super::caller::Caller;
use super::fetch_session::Session;
use super::lease::Lease;
use super::lobby::Guest;
use super::throttle::Throttle;
use super::timing::Stopwatch;
use super::work::{Claim, UNCHARGED_BYTES_MAX};
use super::{Api, Context, dispatch, produce};
use crate::host::{Frame, FrameError, Host, Piece};
use crate::login::{Door, LoginError};
use crate::node::Served;

/// Past any of these, reading stops until the stage after it has caught up.
const PRODUCES_MAX: usize = 256;
const UNSENT_BYTES_MAX: usize = 64 * 1024;

/// The produces that were under way when reading stopped add to that. This much is free.
const UNCHARGED_ACKS_BYTES_MAX: usize = 256 * 1024;

/// When memory is short, a reply must leave at this rate, beside the patience that any frame gets.
const SEND_BYTES_PER_SECOND_MIN: usize = 4 << 20;

/// A request that has waited this long starts to watch for its client's leaving.
const HANG_UP_DELAY: Duration = Duration::from_secs(1);

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub(super) enum Closing {
    #[error("the client has left")]
    Left,
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error("a request is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("this broker does not serve {0:?}")]
    NotServed(ApiKey),
    #[error("a request of {0} bytes is waiting, and others need its memory")]
    InTheWay(usize),
    #[error("a reply of {0} bytes is not being read, and others need its memory or its files")]
    Unread(usize),
    #[error("there is no memory left for a reply of {0} bytes")]
    NoRoom(usize),
    #[error("a produce with acks=0 has failed, and there is no other way to say so")]
    Unacknowledged,
    #[error("its login has expired")]
    Expired,
}

struct Connection<'a, H: Host> {
    api: &'a Api<H>,
    socket: H::Socket,
    listener: Str,
    caller: Caller,
    lease: Lease,
    throttle: Throttle,
    produces: RefCell<VecDeque<produce::Pending>>,
    unanswered: Cell<usize>,
    /// How many partitions had changed shards when those were routed.
    shard_moves: Cell<u64>,
    unsent: RefCell<Output>,
    /// Of the replies to produces, while a send of them lasts.
    sending_bytes: Cell<usize>,
    /// Pays for those and the unsent ones.
    acks: Claim<'a>,
    is_reading: Cell<bool>,
    is_broken: Cell<bool>,
    /// As soon as the replies so far have been sent.
    must_close: Cell<bool>,
    /// Set by a stage that may have let another go on. No waker is needed within one task.
    has_moved: Cell<bool>,
    activity: Cell<u64>,
}

pub(super) async fn serve<H: Host>(api: Rc<Api<H>>, accepted: Accepted<H::Socket>) {
    let Accepted { socket, listener, place: _place, stranger } = accepted;
    let turned_out = async {
        match stranger {
            Some(stranger) => stranger.turned_out().await,
            None => pending().await,
        }
        None
    };
    let guest = Box::pin(or(api.identify(socket, &listener), turned_out)).await;
    let Some(Guest { socket, reader, principal, lease }) = guest else { return };
    let caller = Caller::new(principal, api.shard.host.peer(&socket).ip());
    let connection = Connection {
        api: &api,
        socket,
        listener,
        caller,
        lease,
        throttle: Throttle::default(),
        produces: RefCell::default(),
        unanswered: Cell::new(0),
        shard_moves: Cell::new(0),
        unsent: RefCell::default(),
        sending_bytes: Cell::new(0),
        acks: Claim::new(&api.shard.work_memory, UNCHARGED_ACKS_BYTES_MAX),
        is_reading: Cell::new(true),
        is_broken: Cell::new(false),
        must_close: Cell::new(false),
        has_moved: Cell::new(false),
        activity: Cell::new(0),
    };
    connection.api.shard.connections.update(|count| count + 1);
    let reading = connection.read(reader);
    let mut stages = pin!(zip(reading, zip(connection.collect(), connection.send())));
    let stages = poll_fn(|context| {
        loop {
            connection.has_moved.set(false);
            match connection.throttle.timed(&connection.api.shard, || stages.as_mut().poll(context))
            {
                Poll::Pending if connection.has_moved.get() => {}
                polled => return polled.map(drop),
            }
        }
    });
    or(stages, or(connection.close_when_idle(), connection.lease.watch(connection.host()))).await;
    connection.close();
    connection.api.shard.connections.update(|count| count - 1);
}

impl<H: Host> Connection<'_, H> {
    fn host(&self) -> &H {
        &self.api.shard.host
    }

    async fn read(&self, mut reader: H::Reader) {
        let mut session = None;
        let closing = loop {
            let has_room = || {
                self.unanswered.get() < PRODUCES_MAX
                    && self.unsent.borrow().bytes.len() < UNSENT_BYTES_MAX
            };
            self.until(has_room).await;
            if self.throttle.is_muted() {
                let muted = self.throttle.wait(&self.api.shard, &self.is_broken);
                Box::pin(or(muted, self.client_has_left())).await;
            }
            let handled = match self.host().receive(&mut reader).await {
                _ if self.is_broken.get() || self.must_close.get() => Err(Closing::Left),
                Ok(frame) if self.lease.is_renewed_by(self.host(), &frame.bytes) => {
                    Box::pin(self.renew(frame.bytes, &mut reader)).await
                }
                Ok(_) if self.lease.has_expired() => Err(Closing::Expired),
                Ok(frame) => self.handle(frame, &mut session).await,
                Err(error) => Err(error.into()),
            };
            if let Err(closing) = handled {
                break closing;
            }
        };
        if !matches!(
            closing,
            Closing::Left | Closing::Frame(FrameError::Closed | FrameError::Io(_))
        ) {
            self.report(closing);
        }
        self.is_reading.set(false);
        self.has_moved.set(true);
    }

    async fn handle(&self, frame: Frame, session: &mut Option<Session>) -> Result<(), Closing> {
        self.count_activity();
        let header = RequestHeader::peek(&frame.bytes)?;
        if header.api_key == ApiKey::PRODUCE {
            if self.shard_moves.get() != self.api.shard.shard_moves() {
                // By a newer route, this one could overtake those before it.
                self.until(|| self.unanswered.get() == 0).await;
                self.shard_moves.set(self.api.shard.shard_moves());
            }
            let Frame { bytes, charge, capacity } = frame;
            let context = self.context(header, &bytes);
            let pending = produce::begin(&context, header, capacity, charge).await?;
            self.produces.borrow_mut().push_back(pending);
            self.unanswered.update(|count| count + 1);
            return Ok(());
        }
        Box::pin(self.answer(header, frame, session)).await
    }

    async fn renew(&self, handshake: Bytes, reader: &mut H::Reader) -> Result<(), Closing> {
        self.until(|| self.has_answered_all()).await;
        let (shard, socket) = (&self.api.shard, &self.socket);
        let gate = shard.settings.sasl.server(&self.listener).ok_or(Closing::Expired)?;
        let door = Door { host: self.host(), socket, gate, image: &shard.view().image.clone() };
        self.lease.renew(door, reader, handshake).await.map_err(|error| match error {
            LoginError::Slow => Closing::Expired,
            LoginError::Failed => {
                shard.meters.count(|guards| guards.failed_logins += 1);
                Closing::Left
            }
            _ => Closing::Left,
        })
    }

    fn context<'a>(&'a self, header: RequestHeader, frame: &'a Bytes) -> Context<'a, H> {
        let Self { api, listener, caller, throttle, .. } = self;
        Context {
            api,
            shard: &api.shard,
            listener,
            caller,
            throttle,
            version: header.api_version,
            frame,
        }
    }

    /// The client decides how long this takes, by a long poll or by not reading. So it must
    /// not keep other connections from their memory meanwhile.
    async fn answer(
        &self,
        header: RequestHeader,
        Frame { bytes, charge, .. }: Frame,
        session: &mut Option<Session>,
    ) -> Result<(), Closing> {
        let charge = (bytes.len() > UNCHARGED_BYTES_MAX).then_some(charge);
        let claim = Claim::new(&self.api.shard.work_memory, UNCHARGED_BYTES_MAX);
        let left = async {
            self.client_has_left().await;
            Err(Closing::Left)
        };
        let mut stopwatch = Stopwatch::start(&self.api.shard, self.caller.address, header.api_key);
        let in_turn = async {
            self.until(|| self.has_answered_all()).await;
            stopwatch.had_its_turn();
            or(dispatch::answer(&self.context(header, &bytes), header, session, &claim), left).await
        };
        let in_the_way = async {
            self.until(|| charge.is_some() || claim.is_charged()).await;
            Box::pin(self.until_in_the_way(header.api_key, charge.is_some(), &claim)).await;
            Err(Closing::InTheWay(bytes.len()))
        };
        let reply = or(in_turn, in_the_way).await?;
        drop((bytes, charge));
        stopwatch.answered(&reply.account);
        let is_owing = reply.holds_unpaid_files;
        let watched_bytes = (is_owing || claim.is_charged()).then(|| reply.len_bytes());
        let sent =
            async { self.host().send(&self.socket, reply.pieces).await.map_err(|_| Closing::Left) };
        let unread = async {
            let Some(bytes) = watched_bytes else { return pending().await };
            Err(Box::pin(self.until_unread(bytes, is_owing)).await)
        };
        or(sent, unread).await?;
        drop(reply.charges);
        stopwatch.sent();
        self.count_activity();
        Ok(())
    }

    /// Ends once a request that waits for clients has memory that others wait for.
    async fn until_in_the_way(&self, key: ApiKey, is_frame_charged: bool, claim: &Claim<'_>) {
        let shard = &self.api.shard;
        loop {
            self.host().sleep(self.api.limits.patience_when_contended).await;
            let waits_for_clients = claim.is_waiting()
                || self.sending_bytes.get() > 0
                || [ApiKey::FETCH, ApiKey::JOIN_GROUP, ApiKey::SYNC_GROUP].contains(&key);
            let is_wanted = is_frame_charged && shard.request_memory.is_contended()
                || claim.is_charged() && shard.work_memory.is_contended();
            if waits_for_clients && is_wanted {
                return;
            }
        }
    }

    /// Ends once a send has had its time, and what it holds is scarce.
    async fn until_unread(&self, bytes: usize, is_owing: bool) -> Closing {
        let (memory, patience) =
            (&self.api.shard.work_memory, self.api.limits.patience_when_contended);
        let allowed = Duration::from_secs_f64(bytes as f64 / SEND_BYTES_PER_SECOND_MIN as f64);
        self.host().sleep(patience + allowed).await;
        // Not every reply can wait for memory, so some must be free before anybody asks.
        while !(is_owing
            || memory.is_contended()
            || memory.used_bytes() > memory.limit_bytes() / 4 * 3)
        {
            self.host().sleep(patience).await;
        }
        Closing::Unread(bytes)
    }

    async fn client_has_left(&self) {
        self.host().sleep(HANG_UP_DELAY).await;
        self.host().hung_up(&self.socket).await;
    }

    fn has_answered_all(&self) -> bool {
        self.unanswered.get() == 0
            && self.sending_bytes.get() == 0
            && self.unsent.borrow().bytes.is_empty()
    }

    /// Goes on after the client has left, since the frames stay charged until they are written.
    async fn collect(&self) {
        loop {
            self.until(|| !self.produces.borrow().is_empty() || !self.is_reading.get()).await;
            let Some(pending) = self.produces.borrow_mut().pop_front() else { return };
            let shard = &self.api.shard;
            if !pending.finish(shard, &self.listener, &self.unsent).await
                && !self.must_close.replace(true)
            {
                self.report(Closing::Unacknowledged);
            }
            let bytes = self.sending_bytes.get() + self.unsent.borrow().bytes.len();
            if bytes > UNCHARGED_ACKS_BYTES_MAX
                && !self.is_broken.get()
                && !Box::pin(self.acks.settle(bytes, Priority::Control)).await
            {
                self.report(Closing::NoRoom(bytes));
                self.unsent.take();
                self.close();
            }
            self.unanswered.update(|count| count - 1);
            self.has_moved.set(true);
        }
    }

    async fn send(&self) {
        loop {
            let has_ended = || !self.is_reading.get() && self.unanswered.get() == 0;
            let is_closing = || self.must_close.get() && !self.is_broken.get();
            self.until(|| !self.unsent.borrow().bytes.is_empty() || has_ended() || is_closing())
                .await;
            let replies = self.unsent.take().bytes.freeze();
            if replies.is_empty() && has_ended() {
                return;
            }
            self.sending_bytes.set(replies.len());
            let began = self.host().stamp();
            let sent = async {
                !self.is_broken.get()
                    && !replies.is_empty()
                    && self.host().send(&self.socket, vec![Piece::Bytes(replies)]).await.is_ok()
            };
            let unread = async {
                self.until(|| self.acks.is_charged()).await;
                self.report(Box::pin(self.until_unread(self.sending_bytes.get(), false)).await);
                false
            };
            if !or(sent, unread).await {
                self.close();
            } else {
                let micros = self.host().stamp().micros_since(began);
                self.api.shard.count_send(Served::Produce, self.caller.address, micros);
            }
            self.sending_bytes.set(0);
            if self.unsent.borrow().bytes.len() <= UNCHARGED_ACKS_BYTES_MAX {
                self.acks.release();
            }
            self.has_moved.set(true);
        }
    }

    /// Counts requests and replies rather than timing each, so it may close up to a quarter late.
    async fn close_when_idle(&self) {
        if let Some(idle_max) = self.api.shard.settings.connection_idle_max {
            let mut idle_quarters = 0;
            while idle_quarters < 4 {
                let activity = self.activity.get();
                self.host().sleep(idle_max / 4).await;
                idle_quarters = if self.activity.get() == activity { idle_quarters + 1 } else { 0 };
            }
            self.close();
        }
        pending().await
    }

    fn count_activity(&self) {
        self.activity.update(|count| count + 1);
    }

    fn report(&self, closing: Closing) {
        if matches!(
            closing,
            Closing::InTheWay(_)
                | Closing::Unread(_)
                | Closing::NoRoom(_)
                | Closing::Frame(FrameError::Stalled { .. })
        ) {
            self.api.shard.meters.count(|guards| guards.shed_connections += 1);
        }
        tracing::info!("closing the connection from {}: {closing}", self.host().peer(&self.socket));
    }

    /// Makes every stage's I/O fail, so that each ends by itself.
    fn close(&self) {
        self.is_broken.set(true);
        self.host().shut_down(&self.socket);
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        poll_fn(|_| if condition() { Poll::Ready(()) } else { Poll::Pending }).await;
    }
}
