//! One thread's load: the producers and consumers of a share of the topic's partitions.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use client::Isolation;

use super::batches::Batches;
use super::ledger::Digest;
use super::producer::Producer;
use super::reader::Reader;
use super::schedule::Schedule;
use super::tally::Tally;
use crate::crew::Shift;
use crate::error::Failure;
use crate::wire::fetch;
use crate::wire::{Poller, RETRY_INTERVAL, Topic};
use crate::workload::{Acks, Parameters};
use crate::{PATIENCE, interrupt};

/// For how long after a round's end the requests that were due before it still go out.
const OVERTIME: Duration = Duration::from_secs(2);

pub(super) struct Load<'a> {
    parameters: &'a Parameters,
    topic: &'a Topic,
    length: Duration,
    /// Its links are those of the producers, and then those of the readers.
    poller: Poller,
    producers: Vec<Producer<'a>>,
    readers: Vec<Reader<'a>>,
    /// The number of this thread's first producer among those of all threads, and their count.
    first_producer: usize,
    all_producers: usize,
    books: Books,
}

/// What the producers and readers of a thread share.
pub(super) struct Books {
    pub(super) batches: Batches,
    /// By partition.
    pub(super) written: Vec<Digest>,
    pub(super) tally: Tally,
}

impl<'a> Load<'a> {
    pub(super) fn connect_all(
        parameters: &'a Parameters,
        shares: &'a [Topic],
        length: Duration,
    ) -> Result<Vec<Self>, Failure> {
        let producers_of = |index: usize| {
            let dealt = (parameters.producers + shares.len() - 1 - index) / shares.len();
            dealt.max(shares[index].leaders.len())
        };
        let connect = |(index, topic): (usize, &'a Topic)| {
            let (leaders, count, mut poller) =
                (&topic.leaders, producers_of(index), Poller::new()?);
            let mut producers = Vec::new();
            for (number, leader) in leaders.iter().cycle().take(count).enumerate() {
                let turn = number as f64 / count as f64;
                producers.push(Producer::connect(&mut poller, parameters, topic, leader, turn)?);
            }
            let consumers = parameters.consumers + usize::from(parameters.backlog > 0);
            let readers = (leaders.iter().cycle().take(consumers * leaders.len()))
                .map(|leader| Reader::connect(&mut poller, parameters, topic, leader))
                .collect::<Result<_, _>>()?;
            let books = Books {
                batches: Batches::new(parameters),
                written: vec![Digest::default(); topic.partitions],
                tally: Tally::new(parameters, Instant::now(), length).without_consumers(),
            };
            Ok(Self {
                parameters,
                topic,
                length,
                poller,
                producers,
                readers,
                first_producer: (0..index).map(producers_of).sum(),
                all_producers: (0..shares.len()).map(producers_of).sum(),
                books,
            })
        };
        shares.iter().enumerate().map(connect).collect()
    }

    /// Writes the backlog, or at least a batch to each partition. The first is slow, above all
    /// where followers have yet to begin fetching, and would weigh too much in a short round.
    pub(super) fn prepare(&mut self, shift: &Shift) -> Result<(), Failure> {
        let Parameters { backlog, batch_records, .. } = *self.parameters;
        for (number, producer) in self.producers.iter_mut().enumerate() {
            let mut batches = backlog.div_ceil(batch_records * self.all_producers);
            if number < self.topic.leaders.len() {
                batches = batches.max(producer.partitions());
            }
            let left = batches.div_ceil(producer.batches_per_request());
            producer.schedule = Schedule::FlatOut { left };
        }
        while self.is_producing() {
            self.turn(shift)?;
        }
        self.check_ends()
    }

    /// Produces until the shift ends, and waits until all of it is acknowledged and has been read.
    pub(super) fn run(&mut self, shift: &Shift) -> Result<(), Failure> {
        self.books.tally = Tally::new(self.parameters, shift.start, self.length);
        let backlog = self.books.written.iter().map(|digest| digest.end.0 as usize).sum();
        let tailing = self.parameters.consumers * self.topic.leaders.len();
        for (number, reader) in self.readers.iter_mut().enumerate() {
            let begin = if number < tailing { Reader::tail } else { Reader::drain };
            begin(reader, &self.books.written)?;
        }
        self.set_pace(shift.start);

        let end = loop {
            self.turn(shift)?;
            if let Some(end) = shift.end() {
                break end;
            }
        };
        self.producers.iter_mut().for_each(|producer| producer.schedule.end_at(end));
        while self.is_producing() {
            if end.elapsed() > OVERTIME {
                self.producers
                    .iter_mut()
                    .for_each(|producer| producer.schedule = Schedule::NOTHING);
            }
            self.turn(shift)?;
        }
        if self.parameters.acks == Acks::None {
            self.check_ends()?;
        }
        let produced = Instant::now();

        let is_catching_up = |reader: &Reader, books: &Books| {
            reader.is_behind(&books.written) && reader.last_read.max(produced).elapsed() < PATIENCE
        };
        while self.readers.iter().any(|reader| is_catching_up(reader, &self.books)) {
            self.turn(shift)?;
        }
        let tally = &mut self.books.tally;
        tally.elapsed = produced - shift.start;
        let draining = self.readers.iter().filter(|reader| reader.is_draining());
        if let Some(drained) = draining.map(|reader| reader.last_read).max() {
            (tally.backlog, tally.draining) = (backlog, drained - shift.start);
        }
        Ok(())
    }

    /// Fails unless the partitions hold exactly what was written.
    pub(super) fn check(&self) -> Result<(), Failure> {
        self.readers.iter().try_for_each(|reader| reader.check(&self.books.written))?;
        self.check_ends()?;
        if self.parameters.consumers == 0 { self.read_back() } else { Ok(()) }
    }

    pub(super) fn into_tally(self) -> Tally {
        self.books.tally
    }

    fn set_pace(&mut self, start: Instant) {
        let Parameters { rate, batch_records, .. } = *self.parameters;
        let count = self.all_producers as f64;
        for (number, producer) in (self.first_producer..).zip(&mut self.producers) {
            let records = (producer.batches_per_request() * batch_records) as f64;
            producer.schedule = match rate {
                0 => Schedule::FlatOut { left: usize::MAX },
                _ => Schedule::paced(start, rate as f64 / count / records, number as f64 / count),
            };
        }
    }

    fn is_producing(&self) -> bool {
        let now = Instant::now();
        !self.producers.iter().all(|producer| producer.is_done(now))
    }

    /// Sends what is due, and serves the sockets that are ready.
    fn turn(&mut self, shift: &Shift) -> Result<(), Failure> {
        shift.check()?;
        let now = Instant::now();
        for producer in &mut self.producers {
            producer.link.check_alive(now)?;
            // Sending to the others took time, which is not the broker's.
            if producer.next_send(now).is_some_and(|due| due <= now) {
                producer.send_due(&mut self.books, Instant::now())?;
            }
        }
        self.readers.iter().try_for_each(|reader| reader.link.check_alive(now))?;
        let next_send = self.producers.iter().filter_map(|producer| producer.next_send(now)).min();
        for (number, event) in self.poller.wait(next_send)? {
            match number.checked_sub(self.producers.len()) {
                None => self.producers[number].on_ready(event, &mut self.books)?,
                Some(reader) => self.readers[reader].on_ready(event, &mut self.books)?,
            }
        }
        Ok(())
    }

    /// Unless all replicas acknowledge, the ends that brokers report take a while to catch up.
    fn check_ends(&self) -> Result<(), Failure> {
        let (mut ends, mut last_moved) = (self.topic.end_offsets()?, Instant::now());
        while self.parameters.acks != Acks::All
            && ends.iter().any(|(&partition, &end)| end < self.books.written[partition].end)
            && last_moved.elapsed() < PATIENCE
        {
            interrupt::check()?;
            thread::sleep(RETRY_INTERVAL / 10);
            if std::mem::replace(&mut ends, self.topic.end_offsets()?) != ends {
                last_moved = Instant::now();
            }
        }
        ends.into_iter().try_for_each(|(partition, end)| {
            self.books.written[partition].check_end(partition, "its log ends at", end)
        })
    }

    /// Where the topic's settings have let records go, the rest get only their checksums checked.
    fn read_back(&self) -> Result<(), Failure> {
        let configs = self.parameters.topic_configs();
        let lets_go = ["retention.bytes", "retention.ms", "cleanup.policy"];
        let may_have_gaps = lets_go.iter().any(|name| configs.contains_key(name));
        let mut read = vec![Digest::default(); self.topic.partitions];
        let mut thinned = BTreeSet::new();
        fetch::read_all(self.topic, Isolation::Uncommitted, |partition, batch| {
            let (header, read) = (&batch.header, &mut read[partition]);
            let follows = header.base_offset == read.end
                && header.record_count as usize == self.parameters.batch_records;
            if may_have_gaps && !follows {
                thinned.insert(partition);
                return Ok(());
            }
            read.add_read(partition, batch, &self.books.batches, self.parameters)
        })?;
        let starts = if may_have_gaps { self.topic.start_offsets()? } else { Default::default() };
        thinned.extend(starts.into_iter().filter(|(_, start)| start.0 > 0).map(|(p, _)| p));
        let partitions = self.topic.leaders.iter().flat_map(|leader| &leader.partitions);
        (partitions.filter(|partition| !thinned.contains(partition)))
            .try_for_each(|&p| self.books.written[p].check_read(p, &read[p]))
    }
}
