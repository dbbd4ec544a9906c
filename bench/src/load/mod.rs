//! The load itself: all producers and readers on one thread, over non-blocking sockets.

mod link;
mod producer;
mod reader;
mod requests;
mod schedule;
mod tally;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use self::link::Link;
use self::producer::Producer;
use self::reader::Reader;
use self::requests::ProduceRequests;
use self::schedule::{Schedule, request_interval};
use self::tally::Tally;
use crate::PATIENCE;
use crate::connection::Connection;
use crate::error::Failure;
use crate::topic::Topic;
use crate::workload::Workload;

/// The other tokens count the producers and then the readers.
const METRONOME: Token = Token(usize::MAX);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct Load<'a> {
    workload: &'a Workload,
    poll: Poll,
    events: Events,
    requests: ProduceRequests<'a>,
    producers: Vec<Producer<'a>>,
    readers: Vec<Reader<'a>>,
    tally: Tally,
}

impl<'a> Load<'a> {
    pub(crate) fn connect(workload: &'a Workload, topic: &'a Topic) -> Result<Self, Failure> {
        let poll = Poll::new().map_err(Failure::Host)?;
        let mut tokens = (0..).map(Token);
        let mut link = |address| {
            Link::new(Connection::open(address)?, poll.registry(), tokens.next().expect("endless"))
        };

        let leaders = &topic.leaders;
        let connections = workload.producer_connections.max(leaders.len());
        let mut producers = Vec::new();
        for (index, leader) in leaders.iter().cycle().take(connections).enumerate() {
            producers.push(Producer::new(
                link(&leader.address)?,
                workload,
                leader,
                index,
                connections,
            )?);
        }
        let mut readers = Vec::new();
        for leader in leaders.iter().cycle().take(workload.readers * leaders.len()) {
            readers.push(Reader::new(link(&leader.address)?, workload, topic, leader)?);
        }
        Ok(Self {
            workload,
            poll,
            events: Events::with_capacity(1024),
            requests: ProduceRequests::new(workload, topic),
            producers,
            readers,
            tally: Tally::new(workload.partitions),
        })
    }

    /// Has a few unmeasured requests acknowledged. Followers can take a second to begin fetching
    /// a new topic, and that would be much of a round.
    pub(crate) fn await_followers(&mut self) -> Result<(), Failure> {
        self.send_due()?;
        self.await_acknowledgements()?;
        self.tally.restart_measuring();
        Ok(())
    }

    /// Produces for `length`, and waits until all of it is acknowledged and has been read.
    /// Returns the time until the last acknowledgement, or `length` if that is more.
    pub(crate) fn run(
        &mut self,
        length: Duration,
        progress: &ProgressBar,
    ) -> Result<Duration, Failure> {
        self.readers.iter_mut().try_for_each(Reader::fetch)?;
        let start = Instant::now();
        self.produce(start, length, progress)?;
        self.await_acknowledgements()?;
        let elapsed = start.elapsed();
        self.let_readers_catch_up()?;
        Ok(elapsed)
    }

    pub(crate) fn into_tally(self) -> Tally {
        self.tally
    }

    fn produce(
        &mut self,
        start: Instant,
        length: Duration,
        progress: &ProgressBar,
    ) -> Result<(), Failure> {
        let count = self.producers.len();
        for (index, producer) in self.producers.iter_mut().enumerate() {
            producer.schedule = Schedule::new(self.workload, start, index, count);
        }
        let metronome = request_interval(self.workload)
            .map(|interval| Metronome::start(interval, self.poll.registry()))
            .transpose()
            .map_err(Failure::Host)?;
        self.send_due()?;

        let (progress_before, mut shown) = (progress.position(), Duration::ZERO);
        while let Some(left) = length.checked_sub(start.elapsed()) {
            let ticked = self.turn(left.min(PROGRESS_INTERVAL), true)?;
            if ticked && let Some(metronome) = &metronome {
                metronome.acknowledge().map_err(Failure::Host)?;
                self.send_due()?;
            }
            if length - left >= shown + PROGRESS_INTERVAL {
                shown = length - left;
                progress.set_position(progress_before + shown.as_millis() as u64);
            }
        }
        progress.set_position(progress_before + length.as_millis() as u64);
        Ok(())
    }

    fn send_due(&mut self) -> Result<(), Failure> {
        let now = Instant::now();
        self.producers
            .iter_mut()
            .try_for_each(|producer| producer.send_due(&mut self.requests, now))
    }

    fn await_acknowledgements(&mut self) -> Result<(), Failure> {
        while self.producers.iter().any(Producer::is_waiting) {
            self.turn(PROGRESS_INTERVAL, false)?;
        }
        Ok(())
    }

    /// Serves the sockets that are ready, and returns whether the metronome ticked.
    fn turn(&mut self, timeout: Duration, producing: bool) -> Result<bool, Failure> {
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(false),
            outcome => outcome.map_err(Failure::Host)?,
        }
        let mut ticked = false;
        for event in &self.events {
            let Token(index) = event.token();
            if event.token() == METRONOME {
                ticked = true;
            } else if let Some(producer) = self.producers.get_mut(index) {
                producer.on_ready(event, &mut self.tally)?;
                if producing {
                    producer.send_due(&mut self.requests, Instant::now())?;
                }
            } else {
                self.readers[index - self.producers.len()].on_ready(event)?;
            }
        }
        let now = Instant::now();
        if self.producers.iter().any(|producer| producer.is_stalled(now)) {
            return Err(Failure::Stalled);
        }
        Ok(ticked)
    }

    fn let_readers_catch_up(&mut self) -> Result<(), Failure> {
        let produced = Instant::now();
        let is_catching_up = |reader: &Reader, tally: &Tally| {
            reader.positions().any(|(partition, offset)| offset.0 < tally.acknowledged[partition])
                && reader.last_read.max(produced).elapsed() < PATIENCE
        };
        while self.readers.iter().any(|reader| is_catching_up(reader, &self.tally)) {
            self.turn(PROGRESS_INTERVAL, false)?;
        }
        self.tally.check_against("a reader got", self.readers.iter().flat_map(Reader::positions))
    }
}

/// Wakes the loop when a paced request is due; the poll's own timeout has only milliseconds.
struct Metronome(OwnedFd);

impl Metronome {
    fn start(interval: Duration, registry: &Registry) -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        let interval = interval.try_into().map_err(io::Error::other)?;
        let times = Itimerspec { it_interval: interval, it_value: interval };
        time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &times)?;
        registry.register(&mut SourceFd(&timer.as_raw_fd()), METRONOME, Interest::READABLE)?;
        Ok(Self(timer))
    }

    /// It does not tick again until this is called.
    fn acknowledge(&self) -> io::Result<()> {
        rustix::io::read(&self.0, &mut [0; 8])?;
        Ok(())
    }
}
