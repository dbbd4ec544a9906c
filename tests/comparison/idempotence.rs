//! InitProducerId, and the sequences of idempotent producers.

use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::messages::produce::ProduceRequest;
use protocol::{ErrorCode as E, ProducerEpoch, ProducerId, Request};

use crate::batches::{edited, idempotent, plain};
use crate::side::Side;

fn init(transactional_id: Option<&str>, id: i64, epoch: i16) -> InitProducerIdRequest {
    InitProducerIdRequest {
        transactional_id: transactional_id.map(Into::into),
        transaction_timeout_ms: 1000,
        producer_id: ProducerId(id),
        producer_epoch: ProducerEpoch(epoch),
    }
}

pub fn producer_ids(side: &mut Side) {
    // Kafka fetches its first block of ids when it is first asked.
    let first = harness::eventually_some("a producer id", || {
        Some(side.call(&init(None, -1, -1))).filter(|response| !response.error_code.is_error())
    });
    for (label, request) in [
        ("new", init(None, -1, -1)),
        ("again", init(None, first.producer_id.0, 0)),
        ("only an id", init(None, 5, -1)),
        ("only an epoch", init(None, -1, 5)),
        ("an empty transactional id", init(Some(""), -1, -1)),
        ("a transactional id, before FindCoordinator", init(Some("any"), -1, -1)),
    ] {
        side.ask_all(label, &request);
    }
    let again = side.call(&init(None, first.producer_id.0, 0));
    side.note("ids are never reused", again.producer_id != first.producer_id);
}

pub fn sequences(side: &mut Side) {
    let versions = Vec::from_iter(ProduceRequest::VERSIONS);
    let topic = side.create("sequences", versions.len() as i32, &[]);
    let stamped =
        side.create("stamped-sequences", 1, &[("message.timestamp.type", "LogAppendTime")]);
    // A producer's id, epoch and first sequence, and a count of records.
    let steps = [
        ("first", (1, 0, 0, 2)),
        ("next", (1, 0, 2, 3)),
        ("a duplicate of the last", (1, 0, 2, 3)),
        ("a duplicate of the first", (1, 0, 0, 2)),
        ("an overlap", (1, 0, 2, 2)),
        ("a gap", (1, 0, 6, 1)),
        ("third", (1, 0, 5, 1)),
        ("fourth", (1, 0, 6, 1)),
        ("fifth", (1, 0, 7, 1)),
        ("sixth", (1, 0, 8, 1)),
        ("a duplicate five back", (1, 0, 2, 3)),
        ("a duplicate six back", (1, 0, 0, 2)),
        ("a new epoch that goes on", (1, 1, 9, 1)),
        ("a new epoch from 0", (1, 2, 0, 1)),
        ("an old epoch", (1, 0, 9, 1)),
        ("a duplicate of an old epoch", (1, 0, 8, 1)),
        ("a stranger in mid-sequence", (2, 3, 77, 1)),
        ("the last sequence", (3, 0, i32::MAX, 1)),
        ("the one after", (3, 0, 0, 1)),
        ("across the last sequence", (4, 0, i32::MAX - 1, 3)),
        ("after the wrap", (4, 0, 1, 1)),
        ("an id without an epoch", (5, -1, 0, 1)),
        ("a sequence without an id", (-1, 0, 5, 1)),
    ];
    for (label, (id, epoch, sequence, count)) in steps {
        let batch = idempotent(id, epoch, sequence, count);
        for (index, &version) in (0..).zip(&versions) {
            side.ask(label, version, &topic.produce(index, &batch));
        }
        side.ask_latest(&format!("{label}, stamped"), &stamped.produce(0, &batch));
    }
    side.ask_latest("stored", &topic.fetch(&[(0, 0)]));

    let empty = side.create("unwritten", 1, &[]);
    let response = side.call(&empty.produce(0, &idempotent(1, 0, 5, 1)));
    let code = response.responses[0].partition_responses[0].error_code;
    side.differs(
        "the first batch ever, in mid-sequence",
        code,
        [E::NONE, E::OUT_OF_ORDER_SEQUENCE_NUMBER],
    );
}

pub fn transactions(side: &mut Side) {
    let topic = side.create("transactions", 1, &[]);
    let named = |request| ProduceRequest { transactional_id: Some("any".into()), ..request };
    side.ask_all("an id, but a plain batch", &named(topic.produce(0, &plain(1))));
    let batch = edited(idempotent(1, 0, 0, 1), |batch| batch.header.attributes |= 1 << 4);
    side.ask_all("a transactional batch, but no id", &topic.produce(0, &batch));
    side.ask_all("no coordinator", &named(topic.produce(0, &batch)));
}
