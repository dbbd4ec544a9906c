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
use security::Principal;

use super::acceptor::Accepted;
use super::caller::Caller;
use super::fetch_session::Session;
use super::lease::Lease;
use super::throttle::Throttle;
use super::timing::Stopwatch;
use super::{Api, Context, dispatch, produce};
use crate::host::{Frame, FrameError, FrameLimits, Host, Piece};
use crate::login::{Door, LoginError};
use crate::node::Served;

/// Past any of these, reading stops until the stage after it has caught up.
const PRODUCES_MAX: usize = 256;
const UNSENT_BYTES_MAX: usize = 64 * 1024;

/// A connection has one request at a time that is not a produce. Up to this size, it is free.
const UNCHARGED_BYTES_MAX: usize = 32 * 1024;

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
    #[error("a produce with acks=0 has failed, and there is no other way to say so")]
    Unacknowledged,
    #[error("its login has expired")]
    Expired,
}

struct Connection<H: Host> {
    api: Rc<Api<H>>,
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
    is_sending: Cell<bool>,
    is_reading: Cell<bool>,
    is_broken: Cell<bool>,
    /// As soon as the replies so far have been sent.
    must_close: Cell<bool>,
    /// Set by a stage that may have let another go on. No waker is needed within one task.
    has_moved: Cell<bool>,
    activity: Cell<u64>,
}

pub(super) async fn serve<H: Host>(api: Rc<Api<H>>, accepted: Accepted<H::Socket>) {
    let Accepted { socket, listener, place: _place } = accepted;
    let opened = match api.answerers.get(&listener) {
        Some(answerer) => Box::pin(answerer.answer(&api.shard.host, socket)).await,
        None => Some((socket, Principal::anonymous())),
    };
    let Some((socket, mut principal)) = opened else {
        return api.shard.meters.count(|guards| guards.failed_handshakes += 1);
    };
    let (host, lease) = (&api.shard.host, Lease::default());
    let mut reader = host.reader(&socket, api.limits.clone());
    if let Some(gate) = api.shard.settings.sasl.server(&listener) {
        let Some(admission) = Box::pin(api.admit(&socket, &mut reader, gate)).await else { return };
        principal = admission.principal.clone();
        lease.grant(admission);
    }
    let caller = Caller::new(principal, host.peer(&socket).ip());
    let connection = Connection {
        api,
        socket,
        listener,
        caller,
        lease,
        throttle: Throttle::default(),
        produces: RefCell::default(),
        unanswered: Cell::new(0),
        shard_moves: Cell::new(0),
        unsent: RefCell::default(),
        is_sending: Cell::new(false),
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

impl<H: Host> Connection<H> {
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

    /// The client decides how long this takes, by a long poll or by not reading. So the frame must
    /// not keep other connections from their memory meanwhile.
    async fn answer(
        &self,
        header: RequestHeader,
        Frame { bytes, charge, .. }: Frame,
        session: &mut Option<Session>,
    ) -> Result<(), Closing> {
        let charge = (bytes.len() > UNCHARGED_BYTES_MAX).then_some(charge);
        let left = async {
            self.client_has_left().await;
            Err(Closing::Left)
        };
        let mut stopwatch = Stopwatch::start(&self.api.shard, self.caller.address, header.api_key);
        let in_turn = async {
            self.until(|| self.has_answered_all()).await;
            stopwatch.had_its_turn();
            or(dispatch::answer(&self.context(header, &bytes), header, session), left).await
        };
        let in_the_way = async {
            let FrameLimits { memory, patience_when_contended, .. } = &self.api.limits;
            while charge.is_some() {
                self.host().sleep(*patience_when_contended).await;
                let waits_for_client = header.api_key == ApiKey::FETCH || self.is_sending.get();
                if waits_for_client && memory.is_contended() {
                    return Err(Closing::InTheWay(bytes.len()));
                }
            }
            pending().await
        };
        let reply = or(in_turn, in_the_way).await?;
        drop((bytes, charge));
        stopwatch.answered(&reply.account);
        self.host().send(&self.socket, reply.pieces).await.map_err(|_| Closing::Left)?;
        drop(reply.charges);
        stopwatch.sent();
        self.count_activity();
        Ok(())
    }

    async fn client_has_left(&self) {
        self.host().sleep(HANG_UP_DELAY).await;
        self.host().hung_up(&self.socket).await;
    }

    fn has_answered_all(&self) -> bool {
        self.unanswered.get() == 0
            && !self.is_sending.get()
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
            self.is_sending.set(true);
            let began = self.host().stamp();
            if self.is_broken.get()
                || replies.is_empty()
                || self.host().send(&self.socket, vec![Piece::Bytes(replies)]).await.is_err()
            {
                self.close();
            } else {
                let micros = self.host().stamp().micros_since(began);
                self.api.shard.count_send(Served::Produce, self.caller.address, micros);
            }
            self.is_sending.set(false);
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
