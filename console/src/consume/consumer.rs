//! The loop that fetches and prints. A position moves only past what has been printed or left out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, mem, thread};

use bytes::Buf;
use client::{Bound, Cluster, Isolation, Partition, Retries, Visibility, check};
use protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic, PartitionData};
use protocol::records::{Batch, BatchHeader};
use protocol::{ApiKey, ErrorCode, Offset, Records, Str};

use super::member::Member;
use super::printer::Printer;
use super::{Args, Options, Positions};
use crate::Error;

const API: ApiKey = ApiKey::FETCH;
/// The last that names topics.
const VERSION_MAX: i16 = 12;
const RESPONSE_BYTES_MAX: i32 = 16 << 20;
const PARTITION_BYTES_MAX: i32 = 1 << 20;
/// The longest wait for records or for the output. It also bounds how long one idle leader can
/// hold up the records of another.
const WAIT: Duration = Duration::from_millis(200);
const PRINT_BYTES: usize = 64 * 1024;

pub(super) struct Consumer<'a> {
    cluster: Cluster,
    args: &'a Args,
    reset: Option<Bound>,
    isolation: Isolation,
    member: Option<Member>,
    printer: Printer,
    positions: Positions,
    /// Only with `--until-end`.
    ends: Positions,
    /// What is about to be printed, and the positions once it has been.
    text: Vec<u8>,
    reached: Positions,
    records_left: u64,
    /// Whether the last fetch brought nothing, so that the next may wait.
    is_idle: bool,
    is_interrupted: Arc<AtomicBool>,
    /// The output has failed, or was given up in the middle of a text.
    is_cut_off: bool,
}

impl<'a> Consumer<'a> {
    pub(super) fn new(
        cluster: Cluster,
        args: &'a Args,
        Options { reset, isolation, membership }: Options,
        is_interrupted: Arc<AtomicBool>,
    ) -> Self {
        Self {
            cluster,
            args,
            reset,
            isolation,
            member: membership.map(Member::new),
            printer: Printer::start(),
            positions: Positions::new(),
            ends: Positions::new(),
            text: Vec::new(),
            reached: Positions::new(),
            records_left: args.max_records.unwrap_or(u64::MAX),
            is_idle: false,
            is_interrupted,
            is_cut_off: false,
        }
    }

    pub(super) fn run(mut self) -> Result<(), Error> {
        let outcome = self.read();
        let Some(mut member) = self.member else { return outcome };
        let committed = member.commit(&mut self.cluster, &self.positions);
        member.leave(&mut self.cluster);
        outcome?;
        if !committed? {
            Err("the group had moved on, so the last records were not committed".to_owned())?;
        }
        Ok(())
    }

    fn read(&mut self) -> Result<(), Error> {
        if self.member.is_none() {
            let partitions = self.chosen_partitions();
            let start =
                |partition: &Partition| Some((partition.clone(), Offset(self.args.offset?)));
            self.take_on(&partitions, partitions.iter().filter_map(start).collect())?;
        }
        let mut retries = Retries::new(self.cluster.settings().patience);
        while !self.must_stop() && !self.printer.is_closed() {
            if self.must_join() {
                self.join()?;
                continue;
            }
            let is_unread =
                |(it, at): &(&Partition, &Offset)| self.ends.get(it).is_none_or(|end| *at < end);
            let unread = self.positions.iter().filter(is_unread).map(|(it, _)| it.clone());
            let unread = Vec::from_iter(unread);
            match (unread.is_empty(), self.args.until_end) {
                (true, true) => break,
                (true, false) => thread::sleep(WAIT),
                (false, _) => match self.fetch(unread)? {
                    Some(error) => self.cluster.recover(&mut retries, error)?,
                    None => retries.reset(),
                },
            }
            self.notice_new_partitions()?;
            self.attend()?;
        }
        Ok(())
    }

    fn must_stop(&self) -> bool {
        self.records_left == 0 || self.is_cut_off || self.is_interrupted.load(Ordering::Relaxed)
    }

    fn must_join(&self) -> bool {
        self.member.as_ref().is_some_and(Member::must_join)
    }

    fn attend(&mut self) -> Result<(), client::Error> {
        self.member.as_mut().map_or(Ok(()), |it| it.attend(&mut self.cluster, &self.positions))
    }

    fn join(&mut self) -> Result<(), Error> {
        let Some(member) = &mut self.member else { return Ok(()) };
        if !member.commit(&mut self.cluster, &mem::take(&mut self.positions))? {
            eprintln!("warning: the group had moved on, so some records may be printed again");
        }
        match member.join(&mut self.cluster, &self.args.topics)? {
            Some((partitions, committed)) => self.take_on(&partitions, committed),
            None => Ok(()),
        }
    }

    fn chosen_partitions(&self) -> Vec<Partition> {
        let all = self.args.topics.iter().flat_map(|topic| self.cluster.partitions(topic));
        all.filter(|it| self.args.partition.is_none_or(|only| it.index.0 as usize == only))
            .collect()
    }

    /// Those that `positions` lacks begin where the settings say.
    fn take_on(&mut self, partitions: &[Partition], mut positions: Positions) -> Result<(), Error> {
        if let Some(lacking) = partitions.iter().find(|it| !positions.contains_key(it)) {
            let why =
                || format!("{lacking} has no committed offset, and auto.offset.reset is none");
            positions = self.add_bounds(partitions, self.reset.ok_or_else(why)?, positions)?;
        }
        self.positions = positions;
        if self.args.until_end {
            self.ends = self.add_bounds(partitions, Bound::End, self.ends.clone())?;
        }
        Ok(())
    }

    /// In a group, its leader deals them out.
    fn notice_new_partitions(&mut self) -> Result<(), Error> {
        self.cluster.refresh_if_old();
        if self.member.is_none() && !self.args.until_end {
            let known = mem::take(&mut self.positions);
            self.positions = self.add_bounds(&self.chosen_partitions(), Bound::Start, known)?;
        }
        Ok(())
    }

    fn add_bounds(
        &mut self,
        partitions: &[Partition],
        bound: Bound,
        mut known: Positions,
    ) -> Result<Positions, client::Error> {
        let isolation = self.isolation;
        self.cluster.retry(|it| it.list_offsets(partitions, bound, isolation, &mut known))?;
        Ok(known)
    }

    /// Prints what the leaders have, and returns the gravest error that any of them met.
    fn fetch(&mut self, mut partitions: Vec<Partition>) -> Result<Option<client::Error>, Error> {
        // Or the last would starve whenever the first fill the answer.
        fastrand::shuffle(&mut partitions);
        let max_wait_ms = if self.is_idle { WAIT.as_millis() as i32 } else { 0 };
        let answers = self.cluster.ask_leaders(
            VERSION_MAX,
            &partitions,
            |partition, current_leader_epoch| FetchPartition {
                partition: partition.index,
                current_leader_epoch,
                fetch_offset: self.positions[partition],
                partition_max_bytes: PARTITION_BYTES_MAX,
                ..Default::default()
            },
            |topics| request(topics, max_wait_ms, self.isolation),
        );

        self.is_idle = true;
        let mut errors = Vec::new();
        for answer in answers {
            let answer = answer.and_then(|it| check(API, it.error_code, None).map(|()| it));
            let Ok(response) = answer.map_err(|error| errors.push(error)) else { continue };
            for topic in response.responses {
                for entry in topic.partitions {
                    let partition = Partition::new(&topic.topic, entry.partition_index);
                    let position = self.positions.get(&partition);
                    let position = *position.ok_or(client::Error::Mismatched(API))?;
                    match entry.error_code {
                        ErrorCode::NONE => self.take_in(&partition, position, entry)?,
                        ErrorCode::OFFSET_OUT_OF_RANGE => self.reposition(partition, position)?,
                        code => errors.extend(check(API, code, None).err()),
                    }
                }
            }
        }
        self.print()?;
        Ok(errors.into_iter().min_by_key(client::Error::is_passing))
    }

    fn reposition(&mut self, partition: Partition, lost: Offset) -> Result<(), Error> {
        let absence = format!("{partition} has no offset {lost}");
        let bound = self.reset.ok_or_else(|| absence.clone())?;
        let found = self.add_bounds(std::slice::from_ref(&partition), bound, Positions::new())?;
        eprintln!("warning: {absence}, so reading goes on at {}", found[&partition]);
        self.positions.extend(found);
        Ok(())
    }

    fn take_in(
        &mut self,
        partition: &Partition,
        mut position: Offset,
        entry: PartitionData,
    ) -> Result<(), Error> {
        let Some(Records::Bytes(mut bytes)) = entry.records else { return Ok(()) };
        let mut visibility = Visibility::new(entry.aborted_transactions);
        let end = self.ends.get(partition).copied().unwrap_or(Offset(i64::MAX));
        // The last batch may be cut short.
        while let Some(batch) = Batch::parse(bytes.clone()) {
            bytes.advance(batch.header.size_bytes());
            self.is_idle = false;
            let records = match batch.crc_is_valid() {
                true if !visibility.shows(&batch) => Ok(Vec::new()),
                true => batch.to_records().map_err(|why| why.to_string()),
                false => Err("its checksum is wrong".into()),
            };
            let records = records.or_else(|why| {
                self.print()?;
                let offset = batch.header.base_offset;
                Err(Error::from(format!(
                    "{partition} has a damaged batch at offset {offset}: {why}"
                )))
            })?;
            let wanted = position..end;
            for record in records.iter().filter(|record| wanted.contains(&record.offset)) {
                if self.must_stop() || self.must_join() {
                    return Ok(());
                }
                self.args.style.append(&mut self.text, partition, record);
                self.records_left -= 1;
                self.reached.insert(partition.clone(), record.offset + 1);
                if self.text.len() >= PRINT_BYTES {
                    self.print()?;
                }
            }
            position = position.max(batch.header.next_offset().min(end));
            self.reached.insert(partition.clone(), position);
        }
        if bytes.len() >= BatchHeader::BYTES && BatchHeader::parse(&bytes).is_none() {
            self.print()?;
            Err(format!("{partition} has no batch of format 2 at offset {position}"))?;
        }
        Ok(())
    }

    /// Moves the positions once the text has been written, and stays in the group until then.
    fn print(&mut self) -> Result<(), Error> {
        let (text, reached) = (mem::take(&mut self.text), mem::take(&mut self.reached));
        if self.is_cut_off {
            return Ok(());
        }
        if !text.is_empty() {
            self.is_cut_off = true;
            self.printer.print(text);
            loop {
                match self.printer.await_outcome(WAIT) {
                    Some(Ok(())) => break,
                    Some(Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                    Some(Err(error)) => return Err(Error::Output(error)),
                    None if self.is_interrupted.load(Ordering::Relaxed) => return Ok(()),
                    None => self.attend()?,
                }
            }
            self.is_cut_off = false;
        }
        self.positions.extend(reached);
        Ok(self.attend()?)
    }
}

fn request(
    topics: BTreeMap<Str, Vec<FetchPartition>>,
    max_wait_ms: i32,
    isolation: Isolation,
) -> FetchRequest {
    let topic = |(topic, partitions)| FetchTopic { topic, partitions, ..Default::default() };
    let mut topics = Vec::from_iter(topics.into_iter().map(topic));
    fastrand::shuffle(&mut topics);
    FetchRequest {
        max_wait_ms,
        min_bytes: 1,
        max_bytes: RESPONSE_BYTES_MAX,
        isolation_level: isolation as i8,
        topics,
        ..Default::default()
    }
}
