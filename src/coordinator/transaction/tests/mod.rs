//! The rules of transactions, through the rig.

mod fencing;
mod histories;
mod limits;
mod protocols;

use protocol::messages::transaction_log::TransactionLogKey;
use protocol::records::Outcome::{Abort, Commit};
use protocol::{ErrorCode as E, PartitionIndex, ProducerEpoch, RecordKey};

use super::*;
use crate::coordinator::Event;

type Rig = crate::coordinator::rig::Rig<Transactions>;

const ID: &str = "id";
const TIMEOUT: Duration = Duration::from_secs(60);
const MILLISECOND: Duration = Duration::from_millis(1);
const V1: bool = false;
const V2: bool = true;

/// With the topic `t`, and [`ID`] held by the producer that is returned.
fn start(settings: &[(&str, &str)]) -> (Rig, Producer) {
    let mut rig = Rig::new(settings);
    rig.set_topic("t", 100);
    let producer = rig.call(init(ID, None)).unwrap();
    (rig, producer)
}

fn producer(id: i64, epoch: i16) -> Producer {
    Producer { id: ProducerId(id), epoch: ProducerEpoch(epoch) }
}

fn init(id: &str, expected: Option<Producer>) -> InitProducer {
    InitProducer { transactional_id: id.into(), timeout_ms: TIMEOUT.as_millis() as i32, expected }
}

fn add(producer: Producer, indexes: &[i32], is_v2: bool) -> AddPartitions {
    AddPartitions {
        transactional_id: ID.into(),
        producer_id: producer.id,
        epoch: producer.epoch,
        partitions: indexes.iter().map(|&index| ("t".into(), PartitionIndex(index))).collect(),
        topic_ids: Vec::new(),
        verify_only: false,
        is_v2,
    }
}

fn verify(producer: Producer, indexes: &[i32]) -> AddPartitions {
    AddPartitions { verify_only: true, ..add(producer, indexes, V1) }
}

fn end(producer: Producer, outcome: Outcome, is_v2: bool) -> EndTransaction {
    EndTransaction { transactional_id: ID.into(), producer, outcome, is_v2 }
}

impl Rig {
    fn phase(&self) -> Phase {
        self.state().store[ID].phase
    }

    /// Returns them too.
    fn write_markers(&mut self) -> Vec<Markers> {
        let markers = std::mem::take(&mut self.markers);
        markers.iter().for_each(|it| self.turn(Event::MarkersWritten(it.clone())));
        markers
    }

    /// Moves [`ID`] to its last epoch, by its record and without 32,766 bumps.
    fn exhaust(&mut self) -> Producer {
        self.rewrite(|transaction| transaction.producer.epoch = state::LAST_EPOCH)
    }

    /// Has a new coordinator find a changed record of [`ID`].
    fn rewrite(&mut self, change: impl FnOnce(&mut state::Transaction)) -> Producer {
        let mut transaction = self.state().store[ID].clone();
        change(&mut transaction);
        let key = TransactionLogKey { transactional_id: ID.into() }.encode();
        let value = TransactionLogKey::encode_value(&transaction.to_record(), 1);
        let mut builder = protocol::records::BatchBuilder::default();
        builder.push(self.wall_ms, Some(&key), Some(&value));
        self.log.push(builder.finish());
        self.fail_over();
        transaction.producer
    }
}
