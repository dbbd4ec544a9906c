//! Gathers the records of one decision, each step of which sees the steps before it.

use std::collections::BTreeMap;

use protocol::BrokerId;

use super::Controller;
use super::leadership::{Revision, Tally};
use crate::metadata::{Image, Partition, PartitionId, PartitionRecord, Record};

pub(super) struct Draft<'a> {
    controller: &'a Controller,
    /// With every record so far but those of partitions, which would each copy a whole topic.
    image: Image,
    revised: BTreeMap<PartitionId, Partition>,
    tally: Tally,
    records: Vec<Record>,
}

impl<'a> Draft<'a> {
    pub fn new(controller: &'a Controller, image: &Image) -> Self {
        let (revised, tally, records) = Default::default();
        Self { controller, image: image.clone(), revised, tally, records }
    }

    /// Adds a record that is not a partition's.
    pub fn push(&mut self, record: Record) {
        self.image.apply(&record);
        self.records.push(record);
    }

    /// Edits a partition and then lets every rule have its say. Gives the state that results, or
    /// `None` if there is no such partition.
    pub fn revise(
        &mut self,
        id: PartitionId,
        edit: impl FnOnce(&mut Revision),
    ) -> Option<&Partition> {
        let topic = self.image.topic_by_id(id.topic_id)?;
        let stored = self.image.partition(id)?;
        let old = self.revised.get(&id).unwrap_or(stored);
        let mut revision = Revision {
            controller: self.controller,
            image: &self.image,
            tally: &mut self.tally,
            topic,
            id,
            old,
            new: old.clone(),
        };
        edit(&mut revision);
        if let Some(partition) = revision.finish() {
            self.revised.insert(id, partition.clone());
            let PartitionId { topic_id, index } = id;
            self.records.push(Record::Partition(PartitionRecord { topic_id, index, partition }));
        }
        Some(self.revised.get(&id).unwrap_or(stored))
    }

    pub fn revise_where(
        &mut self,
        is_affected: impl Fn(&Partition) -> bool,
        mut edit: impl FnMut(&mut Revision),
    ) {
        let image = self.image.clone();
        for (id, _) in image.partitions().filter(|(_, partition)| is_affected(partition)) {
            self.revise(id, &mut edit);
        }
    }

    pub fn revise_replicas_of(&mut self, broker: BrokerId, edit: impl FnMut(&mut Revision)) {
        self.revise_where(|partition| partition.replicas.contains(&broker), edit);
    }

    /// Brings every partition into line with settings that may have changed.
    pub fn review_all(&mut self) {
        self.revise_where(|_| true, |_| {});
    }

    pub fn finish(self) -> Vec<Record> {
        self.tally.log();
        self.records
    }
}
