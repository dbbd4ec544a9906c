//! Connections under load, which never block, and the wait for any of them.

use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use client::{Connection, decode};
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use protocol::{Output, Request};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use crate::PATIENCE;
use crate::error::Failure;

const ALARM: Token = Token(usize::MAX);
/// So that a thread notices the end of a round.
const WAIT_MAX: Duration = Duration::from_millis(20);

/// A connection that carries requests of one kind.
pub(crate) struct Link<R> {
    connection: Connection,
    version: i16,
    /// The answers that came while the login was being renewed.
    set_aside: Vec<Bytes>,
    /// Bounded by the requests in flight.
    unsent: Output,
    /// These two are the next correlation ids.
    queued: i32,
    answered: i32,
    /// When the broker last answered, or was given something to answer.
    last_active: Instant,
    request: PhantomData<R>,
}

impl<R: Request> Link<R> {
    pub(crate) fn queue(&mut self, request: &R) -> Result<(), Failure> {
        if self.in_flight() == 0 {
            self.last_active = Instant::now();
        }
        if self.connection.renew_at.is_some_and(|due| self.last_active >= due) {
            self.renew_login()?;
        }
        let client_id = &self.connection.endpoint.settings.client_id;
        protocol::encode_request(&mut self.unsent, self.version, self.queued, client_id, request);
        self.queued = self.queued.wrapping_add(1);
        Ok(())
    }

    /// It blocks, which shows in the latency as it would in any client's.
    fn renew_login(&mut self) -> Result<(), Failure> {
        self.connection.stream.socket().set_nonblocking(false)?;
        self.connection.write(&self.unsent.bytes.split())?;
        while self.set_aside.len() < self.in_flight() {
            self.set_aside.push(self.connection.next_frame(R::KEY)?);
        }
        self.connection.log_in()?;
        Ok(self.connection.stream.socket().set_nonblocking(true)?)
    }

    /// Says that the request just queued will get no answer.
    pub(crate) fn expect_no_answer(&mut self) {
        self.answered = self.queued;
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.queued.wrapping_sub(self.answered) as usize
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.unsent.bytes.is_empty() && self.connection.stream.is_flushed()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight() == 0 && self.is_flushed()
    }

    pub(crate) fn check_alive(&self, now: Instant) -> Result<(), Failure> {
        if !self.is_idle() && now > self.last_active + PATIENCE {
            let silence = io::Error::other(format!("no answer to {} in {PATIENCE:?}", R::KEY));
            return Err(self.broken(silence));
        }
        Ok(())
    }

    /// Writes as much as the socket takes. The requests share a write.
    pub(crate) fn flush(&mut self) -> Result<(), Failure> {
        while !self.is_flushed() {
            let (stream, unsent) = (&mut self.connection.stream, &mut self.unsent.bytes);
            let outcome = match unsent.is_empty() {
                true => stream.flush(),
                false => stream.write(unsent).map(|written| unsent.advance(written)),
            };
            match outcome {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                outcome => outcome.map_err(|error| self.broken(error))?,
            }
        }
        Ok(())
    }

    /// Goes on writing, and hands over the answers that have arrived, each with the time.
    pub(crate) fn on_ready(
        &mut self,
        event: &Event,
        mut on_answer: impl FnMut(R::Response, Instant) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.flush()?;
        loop {
            let Connection { stream, inbox, .. } = &mut self.connection;
            let drained = match inbox.read(&mut *stream) {
                Ok(drained) => drained && !stream.may_have_more(),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(self.broken(error)),
            };
            self.last_active = Instant::now();
            let mut earlier = std::mem::take(&mut self.set_aside).into_iter();
            while let Some(frame) = earlier.next().or_else(|| self.connection.inbox.take_frame()) {
                if self.in_flight() == 0 {
                    return Err(Failure::mismatched(R::KEY));
                }
                let response = decode::<R>(self.version, self.answered, &frame)?;
                self.answered = self.answered.wrapping_add(1);
                on_answer(response, self.last_active)?;
            }
            // More data would raise another event, but a close that came with this one would not.
            if drained && !event.is_read_closed() {
                return Ok(());
            }
        }
    }

    fn broken(&self, error: io::Error) -> Failure {
        Failure::network(&self.connection.endpoint.address)(error)
    }
}

/// Waits for links, which it numbers from 0 in the order of their making.
pub(crate) struct Poller {
    poll: Poll,
    events: Events,
    links: usize,
    /// The poll's own timeout has only milliseconds.
    alarm: OwnedFd,
    alarm_set_for: Option<Instant>,
}

impl Poller {
    pub(crate) fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let alarm = time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        poll.registry().register(&mut SourceFd(&alarm.as_raw_fd()), ALARM, Interest::READABLE)?;
        Ok(Self { poll, events: Events::with_capacity(1024), links: 0, alarm, alarm_set_for: None })
    }

    pub(crate) fn link<R: Request>(&mut self, connection: Connection) -> Result<Link<R>, Failure> {
        let socket = connection.stream.socket();
        socket.set_nonblocking(true)?;
        let interests = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(
            &mut SourceFd(&socket.as_raw_fd()),
            Token(self.links),
            interests,
        )?;
        self.links += 1;
        Ok(Link {
            version: connection.versions.newest::<R>()?,
            connection,
            set_aside: Vec::new(),
            unsent: Output::default(),
            queued: 0,
            answered: 0,
            last_active: Instant::now(),
            request: PhantomData,
        })
    }

    /// Returns the links that are ready, by number: at `deadline` at the latest, perhaps with none.
    pub(crate) fn wait(
        &mut self,
        deadline: Option<Instant>,
    ) -> io::Result<impl Iterator<Item = (usize, &Event)>> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = if left == Some(Duration::ZERO) { Duration::ZERO } else { WAIT_MAX };
        if let Some(left) = left.filter(|left| !left.is_zero())
            && self.alarm_set_for != deadline
        {
            let it_value = left.try_into().map_err(io::Error::other)?;
            let times = Itimerspec { it_interval: Default::default(), it_value };
            time::timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &times)?;
            self.alarm_set_for = deadline;
        }
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => self.events.clear(),
            outcome => outcome?,
        }
        let links = self.events.iter().filter(|event| event.token() != ALARM);
        Ok(links.map(|event| (event.token().0, event)))
    }
}
