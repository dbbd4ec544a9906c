//! One consumer's connection to one broker, and the check of what comes back on it.

use std::collections::BTreeMap;
use std::time::Instant;

use client::Connection;
use mio::event::Event;
use protocol::ApiKey;
use protocol::messages::fetch::FetchRequest;

use super::ledger::Digest;
use super::load::Books;
use crate::error::Failure;
use crate::wire::{Leader, Link, Poller, Topic, fetch};
use crate::workload::{Acks, Parameters};

pub(super) struct Reader<'a> {
    pub(super) link: Link<FetchRequest>,
    /// When records last arrived.
    pub(super) last_read: Instant,
    parameters: &'a Parameters,
    topic: &'a Topic,
    /// Of all that lies before its position in each partition.
    read: BTreeMap<usize, Digest>,
    /// By partition, if it drains the backlog rather than tails the producers.
    backlog: Option<Vec<Digest>>,
    fetches: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn connect(
        poller: &mut Poller,
        parameters: &'a Parameters,
        topic: &'a Topic,
        leader: &Leader,
    ) -> Result<Self, Failure> {
        Ok(Self {
            link: poller.link(Connection::open(&leader.endpoint)?)?,
            last_read: Instant::now(),
            parameters,
            topic,
            read: leader.partitions.iter().map(|&p| (p, Digest::default())).collect(),
            backlog: None,
            fetches: 0,
        })
    }

    /// Begins to read what comes after `written`.
    pub(super) fn tail(&mut self, written: &[Digest]) -> Result<(), Failure> {
        self.read.iter_mut().for_each(|(&partition, read)| *read = written[partition]);
        self.fetch()
    }

    /// Begins to read what has been `written`, and no more.
    pub(super) fn drain(&mut self, written: &[Digest]) -> Result<(), Failure> {
        self.backlog = Some(written.into());
        self.fetch()
    }

    pub(super) fn is_draining(&self) -> bool {
        self.backlog.is_some()
    }

    pub(super) fn is_behind(&self, written: &[Digest]) -> bool {
        let goal = self.backlog.as_deref().unwrap_or(written);
        self.read.iter().any(|(&partition, read)| read.end < goal[partition].end)
    }

    pub(super) fn check(&self, written: &[Digest]) -> Result<(), Failure> {
        let goal = self.backlog.as_deref().unwrap_or(written);
        self.read
            .iter()
            .try_for_each(|(&partition, read)| goal[partition].check_read(partition, read))
    }

    /// Takes in the answer, if it has arrived, and fetches again.
    pub(super) fn on_ready(&mut self, event: &Event, books: &mut Books) -> Result<(), Failure> {
        let mut answer = None;
        self.link.on_ready(event, |response, now| {
            answer = Some((response, now));
            Ok(())
        })?;
        let Some((response, now)) = answer else { return Ok(()) };
        let is_timed = self.backlog.is_none() && self.parameters.acks != Acks::None;
        for (partition, entry) in fetch::partitions(response)? {
            let read = self.read.get_mut(&partition).ok_or(Failure::mismatched(ApiKey::FETCH))?;
            let end = self.backlog.as_ref().map(|backlog| backlog[partition].end);
            fetch::for_each_batch(partition, entry, |batch| {
                books.tally.bytes_read += batch.header.size_bytes();
                if end.is_none_or(|end| read.end < end) {
                    read.add_read(partition, batch, &books.batches, self.parameters)?;
                    self.last_read = now;
                }
                if is_timed {
                    books.tally.time_read((partition, batch.header.base_offset), now);
                }
                Ok(())
            })?;
        }
        self.fetch()
    }

    fn fetch(&mut self) -> Result<(), Failure> {
        let positions = self.read.iter().map(|(&partition, read)| (partition, read.end));
        let positions = positions.filter(|&(partition, position)| {
            self.backlog.as_ref().is_none_or(|backlog| position < backlog[partition].end)
        });
        let mut request =
            fetch::request(self.topic, positions, self.parameters.fetch_partition_bytes);
        request.max_wait_ms = self.parameters.fetch_wait_ms as i32;
        request.min_bytes = self.parameters.fetch_min_bytes as i32;
        let partitions = &mut request.topics[0].partitions;
        let Some(first) = self.fetches.checked_rem(partitions.len()) else { return Ok(()) };
        // Or the last partitions would starve whenever the first ones fill the answer.
        partitions.rotate_left(first);
        self.fetches += 1;
        self.link.queue(&request)?;
        self.link.flush()
    }
}
