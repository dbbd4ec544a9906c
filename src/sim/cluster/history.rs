//! What the clients have sent to one partition and been told of it, and the promises made to them.

use std::collections::BTreeMap;

use protocol::records::{Batch, Record};
use protocol::{Offset, ProducerId};

use super::ledger::Ledger;

/// What a record's value opens with. A producer's rise in the order in which it sends them.
pub(super) type RecordId = u64;

/// The bits of an id from here up are its sender's own.
pub(super) const SENDER_SHIFT: u32 = 24;

pub(super) fn record_id(record: &Record) -> Option<RecordId> {
    record.value.as_ref()?.first_chunk().copied().map(RecordId::from_be_bytes)
}

#[derive(Default)]
pub(super) struct History {
    sent: BTreeMap<RecordId, Sent>,
    /// From reads, and from answers under acks=all.
    by_offset: BTreeMap<Offset, RecordId>,
    by_record: BTreeMap<RecordId, Offset>,
    /// Where acks=1 has said that a record is.
    written: Vec<(Offset, RecordId)>,
    pub(super) acknowledged: usize,
    /// Retention or DeleteRecords may have removed what is below this.
    pub(super) removable_below: Offset,
}

struct Sent {
    /// NONE for acks=1, which is sent only once.
    producer: ProducerId,
    is_refused: bool,
}

impl Ledger {
    pub(super) fn sent(&mut self, record: RecordId, producer: ProducerId) {
        self.history.sent.insert(record, Sent { producer, is_refused: false });
    }

    /// Its only attempt has definitely failed.
    pub(super) fn refused(&mut self, record: RecordId) {
        let sent = Sent { producer: ProducerId::NONE, is_refused: true };
        self.history.sent.insert(record, sent);
        assert!(
            !self.history.by_record.contains_key(&record),
            "{}: a refused record was read",
            self.name
        );
    }

    pub(super) fn acknowledged(&mut self, record: RecordId, offset: Offset, acks_all: bool) {
        self.history.acknowledged += 1;
        match acks_all {
            true => self.place(record, offset),
            false => self.history.written.push((offset, record)),
        }
    }

    /// Takes in a batch that a consumer has been given.
    pub(super) fn read(&mut self, batch: &Batch) {
        assert!(
            batch.crc_is_valid(),
            "{}: a damaged batch was read: {:?}",
            self.name,
            batch.header
        );
        let records = batch.to_records().expect("the batch is well formed");
        for record in records.iter().filter(|_| !batch.header.is_control()) {
            // A tombstone has no room for an id.
            record_id(record).into_iter().for_each(|id| self.place(id, record.offset));
        }
    }

    /// Checks the whole history against a last read, which has covered these offsets.
    pub(super) fn conclude(&mut self, start: Offset, end: Offset, keeps_acks_1: bool) {
        let last = self.history.by_offset.last_key_value().map_or(Offset::NONE, |(&last, _)| last);
        self.require(last < end, format_args!("offset {last} is lost: the log ends at {end}"));
        let removable_below = self.history.removable_below;
        self.require(start <= removable_below, format_args!("the log starts at {start} unasked"));

        let History { by_offset, written, .. } = &self.history;
        let is_lost = |(offset, id): &&(Offset, RecordId)| by_offset.get(offset) != Some(id);
        let lost =
            written.iter().filter(|(offset, _)| keeps_acks_1 && *offset >= start).find(is_lost);
        let lost = lost.copied();
        self.require(lost.is_none(), format_args!("a rolling restart has lost the write {lost:?}"));

        let History { by_offset, sent, .. } = &self.history;
        let mut latest = BTreeMap::new();
        let overtaken = by_offset.iter().find(|&(_, &id)| {
            let producer = sent[&id].producer;
            producer != ProducerId::NONE && latest.insert(id >> SENDER_SHIFT, id) >= Some(id)
        });
        if let Some((&offset, _)) = overtaken.filter(|_| !self.has_forgotten_producers) {
            self.require(
                false,
                format_args!("the record at {offset} is out of its producer's order"),
            );
        }
    }

    fn place(&mut self, record: RecordId, offset: Offset) {
        let (name, history) = (&self.name, &mut self.history);
        let sent = history.sent.get(&record).filter(|sent| !sent.is_refused);
        assert!(sent.is_some(), "{name}: the record at {offset} was never sent, or was refused");
        let other_record = history.by_offset.insert(offset, record).filter(|&it| it != record);
        let other_offset = history.by_record.insert(record, offset).filter(|&it| it != offset);
        if !self.is_deleted {
            self.require(
                offset < self.committed,
                format_args!("a client has seen uncommitted {offset}"),
            );
        }
        self.require(other_record.is_none(), format_args!("offset {offset} has had two records"));
        self.require(
            other_offset.is_none() || self.has_forgotten_producers,
            format_args!("the record at {offset} is also at {other_offset:?}"),
        );
    }
}
