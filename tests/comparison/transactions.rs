//! The transaction coordinator's requests.

use protocol::messages::add_offsets_to_txn::AddOffsetsToTxnRequest;
use protocol::messages::add_partitions_to_txn::AddPartitionsToTxnRequest;
use protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use protocol::messages::describe_transactions::DescribeTransactionsRequest;
use protocol::messages::end_txn::EndTxnRequest;
use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::messages::list_transactions::ListTransactionsRequest;
use protocol::{ErrorCode as E, ProducerId, Request, Str};

use crate::requests::{self, TIMEOUT_MS, TOPIC};
use crate::side::Side;
use crate::transactor::{ABORT, COMMIT, Transactor, V1, V2, await_coordinators, find_coordinator};

const STATE_TOPIC: &str = "__transaction_state";

pub fn coordinators(side: &mut Side) {
    await_coordinators(side);
    for keys in [&["a"][..], &["a", "b", "a"], &[""], &[]] {
        // Version 0 has no type, and finds a group's coordinator.
        for version in 1..=6 {
            side.ask(&format!("{keys:?}"), version, &find_coordinator(1, keys));
        }
    }
    side.ask_all("the topic", &requests::metadata(&[STATE_TOPIC]));
    side.ask_latest("its settings", &requests::describe(TOPIC, STATE_TOPIC, &[]));
    let topics =
        vec![CreatePartitionsTopic { name: STATE_TOPIC.into(), count: 9, assignments: None }];
    let grow = CreatePartitionsRequest { topics, validate_only: true, timeout_ms: TIMEOUT_MS };
    let code = side.call(&grow).results[0].error_code;
    side.differs("growing it", code, [E::NONE, E::INVALID_TOPIC_EXCEPTION]);
}

pub fn init(side: &mut Side) {
    let first = Transactor::start(side, "init");
    for timeout_ms in [-1, 0, 900_001] {
        let request = InitProducerIdRequest { transaction_timeout_ms: timeout_ms, ..first.init() };
        side.ask_all(&format!("a timeout of {timeout_ms}"), &request);
    }
    for version in InitProducerIdRequest::VERSIONS {
        first.step(side, "anew", version, &Transactor::unborn("init").init());
    }
    for version in 3..=5 {
        let it = Transactor::start(side, "init");
        it.step(side, "a bump", version, &it.init());
        it.step(side, "its retry", version, &it.init());
        it.step(side, "a second bump", version, &it.shifted(1).init());
        it.step(side, "a stale retry", version, &it.init());
        it.step(side, "a newer epoch", version, &it.shifted(9).init());
        let other = Transactor { id: ProducerId(987_654), ..it.shifted(2) };
        it.step(side, "another producer id", version, &other.init());
    }
    let forgotten = Transactor { name: "init-forgotten".into(), ..first.shifted(5) };
    let reborn = Transactor::start_with(side, forgotten.init());
    side.ask_latest("a forgotten id starts afresh", &reborn.describe());
}

pub fn add(side: &mut Side) {
    side.create("added", 8, &[]);
    Transactor::start(side, "add");
    let it = Transactor::start(side, "add");
    side.ask_latest("verified too early", &it.verify("added", &[0]));
    for (label, topic, indexes) in [
        ("a missing topic", "missing", &[0][..]),
        ("an invalid topic", "a b", &[0]),
        ("a missing partition", "added", &[0, 8, -1]),
    ] {
        side.ask_all(label, &it.add(topic, indexes));
        side.ask_latest(&format!("{label}, verified"), &it.verify(topic, indexes));
    }
    for (label, impostor) in it.impostors() {
        side.ask_all(label, &impostor.add("added", &[0, 1]));
        side.ask_all(&format!("{label}, offsets"), &impostor.add_offsets("group"));
        side.ask_latest(&format!("{label}, verified"), &impostor.verify("added", &[0, 1]));
    }
    it.step(side, "an internal topic", 3, &it.add(STATE_TOPIC, &[0]));
    it.step(side, "no partition", 3, &it.add("added", &[]));
    for version in AddPartitionsToTxnRequest::VERSIONS {
        it.step(side, "one more", version, &it.add("added", &[0, version.into()]));
    }
    for version in AddOffsetsToTxnRequest::VERSIONS {
        it.step(side, "offsets", version, &it.add_offsets(&"g".repeat(version as usize)));
    }
    let other = Transactor::start(side, "add-other");
    let mut batched = it.verify("added", &[5, 6]);
    batched.transactions.extend(other.add("added", &[7]).transactions);
    batched.transactions.extend(Transactor::unborn("unknown").add("added", &[7]).transactions);
    (4..=5).for_each(|version| other.step(side, "batched", version, &batched));
}

pub fn end(side: &mut Side) {
    side.create("ended", 1, &[]);
    for version in EndTxnRequest::VERSIONS {
        for committed in [COMMIT, ABORT] {
            let name = format!("end-{version}-{committed}");
            Transactor::start(side, &name);
            Transactor::start(side, &name);
            let it = Transactor::start(side, &name);
            side.client.call(3, &it.add("ended", &[0]));
            for (label, impostor) in it.impostors() {
                side.ask(&format!("{name}: {label}"), version, &impostor.end(committed));
            }
            it.step(side, "the end", version, &it.end(committed));
            it.step(side, "its retry", version, &it.end(committed));
            if version == V2.end && !committed {
                let code = side.call(&it.end(COMMIT)).error_code;
                side.differs(
                    "a commit after an abort",
                    code,
                    [E::INVALID_TXN_STATE, E::PRODUCER_FENCED],
                );
            } else {
                it.step(side, "the opposite", version, &it.end(!committed));
            }
            let next = it.shifted((version == V2.end).into());
            it.step(side, "a commit of nothing", version, &next.end(COMMIT));
            it.step(side, "an abort of nothing", version, &next.end(ABORT));

            let fresh = Transactor::start(side, &name);
            it.step(side, "before any transaction", version, &fresh.end(committed));
        }
    }
}

pub fn fencing(side: &mut Side) {
    for protocol in [V1, V2] {
        let name = format!("fenced-{}", protocol.name);
        let topic = side.create(&name, 2, &[]);
        let old = Transactor::start(side, &name);
        old.write(side, protocol, &topic, 0);
        old.step(side, "a successor", 5, &Transactor::unborn(&name).init());
        let new = Transactor::start(side, &name);
        topic.inspect(side, "fenced");
        side.ask_all(&format!("{name}: a write"), &old.produce(&topic, 0, 1));
        side.ask_all(&format!("{name}: a write elsewhere"), &old.produce(&topic, 1, 0));
        side.ask_all(&format!("{name}: an add"), &old.add(&name, &[0]));
        side.ask_all(&format!("{name}: a commit"), &old.end(COMMIT));
        old.step(side, "a recovery", 5, &old.init());

        new.write(side, protocol, &topic, 0);
        new.step(side, "a bump within a transaction", 5, &new.init());
        new.step(side, "its retry", 5, &new.init());
        topic.inspect(side, "bumped");

        new.shifted(1).write(side, protocol, &topic, 0);
        let code = side.call(&old.init()).error_code;
        let expected = [E::CONCURRENT_TRANSACTIONS, E::PRODUCER_FENCED];
        side.differs("a zombie recovers during a transaction", code, expected);
    }
}

pub fn timeouts(side: &mut Side) {
    for protocol in [V1, V2] {
        let name = format!("timed-out-{}", protocol.name);
        side.create(&name, 1, &[]);
        let hasty =
            InitProducerIdRequest { transaction_timeout_ms: 1, ..Transactor::unborn(&name).init() };
        let it = Transactor::start_with(side, hasty);
        side.client.call(if protocol == V1 { 3 } else { 5 }, &it.add(&name, &[0]));
        it.await_markers(side);
        it.step(side, "an add", 3, &it.add(&name, &[0]));
        it.step(side, "an abort", protocol.end, &it.end(ABORT));
        it.step(side, "a recovery", 5, &it.init());
    }
}

pub fn listing(side: &mut Side) {
    let topic = side.create("listed", 1, &[]);
    let [_, open, mut done] =
        ["list.idle", "list.open", "list-é"].map(|it| Transactor::start(side, it));
    open.write(side, V2, &topic, 0);
    done.write(side, V2, &topic, 0);
    done.finish(side, V2, COMMIT);
    let ids = ["list.idle", "list.open", "list-é", "unknown", "", "list.open"];
    side.ask_all(
        "described",
        &DescribeTransactionsRequest { transactional_ids: ids.map(Str::from).into() },
    );

    let matching = |text: &str| ListTransactionsRequest {
        transactional_id_pattern: Some(text.into()),
        ..Default::default()
    };
    let own =
        ListTransactionsRequest { producer_id_filters: vec![open.id, done.id], ..matching("") };
    side.ask_all("by producer", &own);
    for states in [
        &["Ongoing", "Dead", "ongoing", "x", "x"][..],
        &["x"],
        &["CompleteCommit", "PrepareEpochFence"],
    ] {
        let state_filters = states.iter().map(|&state| state.into()).collect();
        side.ask_all(
            &format!("{states:?}"),
            &ListTransactionsRequest { state_filters, ..own.clone() },
        );
    }
    for duration_filter in [-5, 3_600_000, i64::MAX] {
        let request = ListTransactionsRequest { duration_filter, ..matching("list.*") };
        side.ask_latest(&format!("older than {duration_filter}"), &request);
    }
    for text in [
        "list",
        "list..",
        r"list\..*",
        r"\Qlist.\E[[:lower:]]{4}",
        "(?i)LIST.[^i].*",
        r"\154ist.*{",
        "(?P<n>list.)(idle|open)",
        "(",
        "list.*+",
        "(?=l).*",
        r"(l)\1",
        "l{1001}",
        r"\p{Alpha}*",
    ] {
        side.ask_latest(&format!("matching {text}"), &matching(text));
    }
}

/// It forgets every transactional id, so it is played last.
pub fn deletion(side: &mut Side) {
    let it = Transactor::start(side, "deleted");
    side.ask_latest("the topic", &requests::delete_topics(&[STATE_TOPIC]));
    side.settle();
    await_coordinators(side);
    side.ask_latest("its ids", &it.describe());
}
