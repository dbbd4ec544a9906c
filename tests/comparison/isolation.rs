//! Transactions as partitions see them: writes, markers, and reading only what is committed.

use harness::eventually;
use protocol::messages::fetch::FetchRequest;
use protocol::messages::produce::ProduceRequest;
use protocol::messages::write_txn_markers::*;
use protocol::{ErrorCode as E, PartitionIndex, ProducerId, Request};

use crate::batches::{THEN_MS, idempotent, plain, timed};
use crate::requests::{self, EARLIEST, LATEST, MAX_TIMESTAMP, Topic};
use crate::side::Side;
use crate::transactor::{ABORT, COMMIT, Transactor, V1, V2, await_coordinators};

pub fn writes(side: &mut Side) {
    for version in ProduceRequest::VERSIONS {
        let name = format!("written-{version}");
        let topic = side.create(&name, 3, &[]);
        let protocol = if version > V1.produce { V2 } else { V1 };
        Transactor::start(side, &name);
        Transactor::start(side, &name);
        let mut it = Transactor::start(side, &name);
        for (label, impostor) in it.impostors() {
            side.ask(label, version, &impostor.produce(&topic, 0, 0));
        }
        it.step(side, "before any add", version, &it.produce(&topic, 1, 0));
        side.client.call(3, &it.add(&name, &[0]));
        for (label, request) in [
            ("first", it.produce(&topic, 0, 0)),
            ("a duplicate", it.produce(&topic, 0, 0)),
            ("a gap", it.produce(&topic, 0, 2)),
            ("next", it.produce(&topic, 0, 1)),
            ("elsewhere, in mid-sequence", it.produce(&topic, 2, 5)),
            ("not transactional", topic.produce(0, &idempotent(it.id.0, it.epoch.0, 2, 1))),
        ] {
            side.ask(label, version, &request);
        }
        it.finish(side, protocol, COMMIT);
        side.client.call(3, &it.add(&name, &[0]));
        side.ask("the next transaction goes on", version, &it.produce(&topic, 0, 2));
        side.ask("the next transaction starts again", version, &it.produce(&topic, 0, 0));
        let (earlier, last) = (it.clone(), if protocol == V1 { 2 } else { 0 });
        it.finish(side, protocol, ABORT);
        it.step(side, "a late duplicate", version, &earlier.produce(&topic, 0, last));
        it.step(side, "a late write", version, &earlier.produce(&topic, 0, last + 1));
        topic.inspect(side, "at the end");
    }
}

pub fn reads(side: &mut Side) {
    for protocol in [V1, V2] {
        let name = format!("isolated-{}", protocol.name);
        let topic = side.create(&name, 1, &[]);
        let [mut long, mut short] =
            ["long", "short"].map(|it| Transactor::start(side, &format!("{name}-{it}")));
        side.call(&topic.produce(0, &plain(1)));
        long.write(side, protocol, &topic, 0);
        for (count, committed) in (0..).zip([ABORT, COMMIT, ABORT]) {
            short.write(side, protocol, &topic, if protocol == V1 { count } else { 0 });
            short.finish(side, protocol, committed);
        }
        side.call(&topic.produce(0, &timed(protocol::records::Compression::None, &[50])));
        topic.inspect(side, "held back");
        side.ask_all(&format!("{name}: held back"), &topic.fetch_committed(0));
        side.ask_latest(&format!("{name}: past the stable offset"), &topic.fetch_committed(4));
        for timestamp in [LATEST, EARLIEST, MAX_TIMESTAMP, THEN_MS, THEN_MS + 50] {
            side.ask_all(
                &format!("{name}: offset at {timestamp}"),
                &topic.list_committed(timestamp),
            );
        }

        let waiting =
            FetchRequest { max_wait_ms: 60_000, min_bytes: 1, ..topic.fetch_committed(1) };
        let mut reader = side.connect();
        reader.send(12, &waiting);
        long.finish(side, protocol, ABORT);
        side.client = reader;
        side.hear::<FetchRequest>(&format!("{name}: a marker wakes a fetch"), 12);

        topic.inspect(side, "released");
        side.ask_all(&format!("{name}: released"), &topic.fetch_committed(0));
        for offset in 1..=10 {
            side.ask_latest(&format!("{name}: from {offset}"), &topic.fetch_committed(offset));
        }
        side.call(&topic.delete_records(&[(0, 4)]));
        side.ask_latest(&format!("{name}: after a deletion"), &topic.fetch_committed(4));
    }
}

pub fn markers(side: &mut Side) {
    let marker = |it: &Transactor, topic: &str, indexes: &[i32], coordinator_epoch, version| {
        let partition_indexes = indexes.iter().copied().map(PartitionIndex).collect();
        let marker = WritableTxnMarker {
            producer_id: it.id,
            producer_epoch: it.epoch,
            transaction_result: ABORT,
            topics: vec![WritableTxnMarkerTopic { name: topic.into(), partition_indexes }],
            coordinator_epoch,
            transaction_version: version,
        };
        WriteTxnMarkersRequest { markers: vec![marker] }
    };
    for version in WriteTxnMarkersRequest::VERSIONS {
        let name = format!("marked-{version}");
        let topic = side.create(&name, 1, &[]);
        Transactor::start(side, &name);
        let it = Transactor::start(side, &name);
        it.write(side, V2, &topic, 0);
        let stranger = Transactor { id: ProducerId(987_654), ..it.clone() };
        for (label, request) in [
            ("none", WriteTxnMarkersRequest::default()),
            ("a missing topic", marker(&it, "missing", &[0], 5, 0)),
            ("an older epoch", marker(&it.shifted(-1), &name, &[0], 5, 0)),
            ("v2 without a bump", marker(&it, &name, &[0], 5, 2)),
            ("a stranger, and a missing partition", marker(&stranger, &name, &[0, 1], 5, 0)),
            ("v2 with a bump", marker(&it.shifted(1), &name, &[0], 5, 2)),
            ("its retry", marker(&it.shifted(1), &name, &[0], 5, 2)),
            ("an older coordinator", marker(&it.shifted(1), &name, &[0], 4, 0)),
            ("an operator's", marker(&it.shifted(1), &name, &[0], -1, 0)),
        ] {
            side.ask(label, version, &request);
        }
        topic.inspect(side, "at the end");
    }
}

pub fn producers(side: &mut Side) {
    let topic = side.create("producers", 2, &[]);
    side.call(&topic.produce(0, &idempotent(987_654, 3, 0, 4)));
    side.call(&topic.produce(0, &plain(1)));
    side.ask_all("some partitions", &topic.describe_producers(&[0, 1, 2, -1]));
    for name in ["missing", "a b", ""] {
        side.ask_all(&format!("topic {name:?}"), &Topic::missing(name).describe_producers(&[0]));
    }
}

const KEPT: &str = "kept";

/// Leaves a transaction of each kind for [`after_restart`].
pub fn before_restart(side: &mut Side) {
    let topic = side.create(KEPT, 1, &[]);
    for (name, outcome) in
        [("kept-aborted", Some(ABORT)), ("kept-open", None), ("kept-committed", Some(COMMIT))]
    {
        let mut it = Transactor::start(side, name);
        it.write(side, V2, &topic, 0);
        outcome.into_iter().for_each(|committed| it.finish(side, V2, committed));
    }
}

pub fn after_restart(side: &mut Side) {
    await_coordinators(side);
    let id = side.call(&requests::metadata(&[KEPT])).topics[0].topic_id;
    let topic = Topic { name: KEPT.into(), id };
    eventually("the leader", || {
        side.call(&topic.list_committed(LATEST)).topics[0].partitions[0].error_code == E::NONE
    });
    let [_, mut open, committed] = ["kept-aborted", "kept-open", "kept-committed"].map(|name| {
        let request = Transactor::unborn(name).describe();
        let state = side.call(&request).transaction_states.remove(0);
        side.alias_producer(state.producer_id);
        side.ask_latest(name, &request);
        Transactor { name: name.into(), id: state.producer_id, epoch: state.producer_epoch }
    });
    topic.inspect(side, "as it was");
    side.ask_latest("a commit's retry", &committed.shifted(-1).end(COMMIT));
    open.write(side, V2, &topic, 1);
    open.finish(side, V2, COMMIT);
    topic.inspect(side, "carried on");
}
