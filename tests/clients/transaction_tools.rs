//! Kafka's tools for transactions.

use harness::{Broker, Kafka, Metadata, Process, Run, eventually};
use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use protocol::records::{BatchBuilder, Compression};
use protocol::{ErrorCode, PartitionIndex, ProducerId, Records};
use serde_json::Value;

use crate::coordinators::{self, Key};
use crate::driver::{Driver, Isolation};
use crate::dump_log::{decoded, dump_log};
use crate::record::{Record, now_ms};
use crate::tools::{assert_contains, columns, tool};
use crate::transactor::Transactor;
use crate::{create_topic, end_offset, start_broker};

#[test]
fn transactions_are_listed_described_aborted_and_dumped() {
    let mut broker = start_broker(&[("transaction.partition.verification.enable", "false")]);
    create_topic(&broker, "events", &[]);
    let ends = |broker: &Broker| {
        [Isolation::Committed, Isolation::Uncommitted].map(|it| end_offset(broker, "events", 0, it))
    };
    let mut client = Transactor::start(Driver::FranzGo, &broker);
    client.run(&["open done done", "open busy busy", "begin done", "begin busy"]);
    client.write("done", &[Record::text("events", 0, 0, "", "")]);
    client.run(&["commit done"]);
    eventually("the marker", || ends(&broker) == [2, 2]);
    let hanging = leave_hanging(&broker).0;
    client.write("busy", &[Record::text("events", 0, 3, "", "")]);

    let listed = tool(&broker, "transactions list").run();
    let states = columns(&listed, &["TransactionalId", "TransactionState"]);
    assert_eq!(states, ["busy Ongoing", "done CompleteCommit", "hanging Empty"]);

    let described = tool(&broker, "transactions describe --transactional-id busy").run();
    let names = ["TransactionState", "TransactionTimeoutMs", "TopicPartitions"];
    assert_eq!(columns(&described, &names), ["Ongoing 600000 events-0"]);

    let partition = "--topic events --partition 0";
    let producers = tool(&broker, &format!("transactions describe-producers {partition}")).run();
    assert_eq!(columns(&producers, &["CurrentTransactionStartOffset"]), ["2", "3", "None"]);

    let found = tool(&broker, "transactions find-hanging --broker-id 1").run();
    let found = columns(&found, &["Topic", "Partition", "ProducerId", "StartOffset"]);
    assert_eq!(found, [format!("events 0 {hanging} 2")]);

    assert_eq!(ends(&broker), [2, 4]);
    tool(&broker, &format!("transactions abort {partition} --start-offset 2")).run();
    assert_eq!(ends(&broker), [3, 5]);

    broker.stop();
    let dump = dump_log(&broker.segment_files("events", 0, "txnindex"), "--deep-iteration");
    let entry = format!("producerId: {hanging} firstOffset: 2 lastOffset: 4 lastStableOffset: 3");
    assert_contains(&dump, &entry);
    assert_states_are_decoded(&broker);
}

#[test]
fn features_shows_the_new_protocols_of_groups_and_transactions() {
    let described = tool(&start_broker(&[]), "features describe").run();

    for (feature, level) in [("group.version", 1), ("transaction.version", 2)] {
        let line = described.lines().find(|line| line.contains(feature)).unwrap_or(&described);
        let line = Vec::from_iter(line.split_whitespace()).join(" ");
        assert_contains(
            &line,
            &format!("SupportedMaxVersion: {level} FinalizedVersionLevel: {level} "),
        );
    }
}

harness::on_each_store!(the_message_copier_copies_each_record_once_through_its_coordinators_death);

fn the_message_copier_copies_each_record_once_through_its_coordinators_death(store: Metadata) {
    const RECORDS: i64 = 600;
    let mut cluster = coordinators::start_cluster(store, &[]);
    for topic in ["input", "output"] {
        create_topic(cluster.any_broker(), topic, &[]);
        cluster.wait_until_in_sync(topic);
    }
    let record = |offset: i64| Record::text("input", 0, offset, "key", &offset.to_string());
    let input: Vec<_> = (0..RECORDS).map(record).collect();
    Driver::FranzGo.produce(cluster.any_broker(), Compression::None, &input);
    let options = "--input-topic input --input-partition 0 --output-topic output
        --transactional-id copier --consumer-group copiers --transaction-size 5
        --enable-random-aborts";
    let mut copier = Process::spawn(
        Kafka::tool("transactional-message-copier")
            .args(["--broker-list", &cluster.bootstrap_servers()])
            .args(options.split_whitespace()),
    );
    let copied = |copier: &Process| {
        let status = serde_json::from_str::<Value>(copier.stdout().lines().last()?).unwrap();
        status["totalProcessed"].as_i64()
    };

    eventually("the first copies", || !copier.is_running() || copied(&copier) >= Some(50));
    coordinators::kill(&mut cluster, Key::Transaction("copier"));
    assert!(copied(&copier) < Some(RECORDS), "the copier had finished before the kill");
    assert!(copier.wait().success());

    let values = |records: Vec<Record>| Vec::from_iter(records.into_iter().map(|it| it.value));
    let read = |isolation| Driver::Kcat.consume_with(cluster.any_broker(), isolation, &["output"]);
    eventually("the last marker", || read(Isolation::Committed).len() >= input.len());
    assert!(read(Isolation::Uncommitted).len() > input.len(), "nothing was aborted");
    assert!(values(read(Isolation::Committed)) == values(input), "the copy differs");
}

/// Writes an hour-old record to partition 0, in a transaction that no coordinator knows of.
fn leave_hanging(broker: &Broker) -> ProducerId {
    let transactional_id = Some("hanging".into());
    let request = InitProducerIdRequest {
        transactional_id,
        transaction_timeout_ms: 60_000,
        ..Default::default()
    };
    let producer = broker.connect().call_latest(&request);
    assert_eq!(producer.error_code, ErrorCode::NONE);

    let mut batch = BatchBuilder::default()
        .producer(producer.producer_id, producer.producer_epoch, 0)
        .transactional();
    batch.push(now_ms() - 3_600_000, None, None);
    let records = Some(Records::Bytes(batch.finish().to_bytes()));
    let partition_data = vec![PartitionProduceData { index: PartitionIndex(0), records }];
    let topic_data =
        vec![TopicProduceData { name: "events".into(), partition_data, ..Default::default() }];
    let transactional_id = request.transactional_id;
    let request = ProduceRequest { transactional_id, acks: -1, timeout_ms: 60_000, topic_data };
    // Later versions would add the partition to the transaction.
    let response = broker.connect().call(11, &request);
    assert_eq!(response.responses[0].partition_responses[0].error_code, ErrorCode::NONE);
    producer.producer_id
}

fn assert_states_are_decoded(broker: &Broker) {
    let files = broker.segment_files("__transaction_state", 0, "log");
    let dump = dump_log(&files, "--transaction-log-decoder");
    let records = decoded(&dump);

    let own = records.iter().filter(|(key, _)| key["transactionalId"] == "done");
    let states: Vec<_> = own.map(|(_, value)| value).collect();
    assert_eq!(
        Vec::from_iter(states.iter().map(|it| &it["transactionStatus"])),
        ["Empty", "Ongoing", "PrepareCommit", "CompleteCommit"],
        "{dump}"
    );
    assert_eq!(states[1]["transactionPartitions"][0]["topic"], "events", "{dump}");
}
