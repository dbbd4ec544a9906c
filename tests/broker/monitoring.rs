//! One broker's counts, its status port, and its log as JSON.

use std::net::TcpListener;

use harness::{Broker, Metrics, Run, eventually_some};
use protocol::ErrorCode;
use serde_json::Value;

use crate::launch::{assert_refused, prepare, start};
use crate::requests::{self, Requests};

/// A scrape that no shard has been too late for.
fn scrape(broker: &Broker) -> Metrics {
    eventually_some("every shard's answer", || {
        Some(Metrics::of(broker)).filter(|it| it.sum("shardlog_shard_responsive") == 2.0)
    })
}

#[test]
fn requests_errors_and_bytes_are_counted_exactly() {
    let broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 4, &[]);
    let batch = requests::batch("value");
    for partition in 0..4 {
        client.try_append(("t", partition), batch.clone()).unwrap();
    }
    let unknown = requests::produce("t", [8, 9].map(|partition| (partition, batch.clone())));
    client.call(12, &unknown);
    assert_eq!(client.try_fetch(("t", 0), 7), Err(ErrorCode::OFFSET_OUT_OF_RANGE));
    client.call_latest(&requests::create_topic("t", 1, &[]));
    // It reads, finds too little, waits, and reads again. Only what is sent counts.
    let mut patient = requests::fetch("t", [(0, 0), (1, 0)]);
    (patient.min_bytes, patient.max_wait_ms) = (100_000, 50);
    client.call(12, &patient);

    let (metrics, size) = (scrape(&broker), batch.len() as f64);
    for (series, expected) in [
        (r#"shardlog_topic_records_in_total{topic="t"}"#, 4.0),
        (r#"shardlog_topic_in_bytes_total{topic="t"}"#, 4.0 * size),
        (r#"shardlog_topic_size_bytes{topic="t"}"#, 4.0 * size),
        (r#"shardlog_topic_out_bytes_total{topic="t"}"#, 2.0 * size),
        ("shardlog_disk_written_bytes_total", 4.0 * size),
        ("shardlog_leaders", 4.0),
        ("shardlog_shard_replicas", 4.0),
        (r#"shardlog_request_duration_seconds_count{api="Produce"}"#, 5.0),
        (r#"shardlog_request_stage_seconds_count{api="Produce",stage="queue"}"#, 5.0),
        (r#"shardlog_request_duration_seconds_count{api="FetchConsumer"}"#, 2.0),
        (r#"shardlog_request_errors_total{api="Produce",error="UNKNOWN_TOPIC_OR_PARTITION"}"#, 1.0),
        (r#"shardlog_request_errors_total{api="FetchConsumer",error="OFFSET_OUT_OF_RANGE"}"#, 1.0),
        (r#"shardlog_request_errors_total{api="CreateTopics",error="TOPIC_ALREADY_EXISTS"}"#, 1.0),
        ("shardlog_request_errors_total", 3.0),
        ("shardlog_partition_", 0.0),
    ] {
        assert_eq!(metrics.sum(series), expected, "{series}");
    }

    client.delete_topic("t");
    assert_eq!(scrape(&broker).sum("shardlog_topic_"), 0.0);
}

#[test]
fn a_status_port_that_was_chosen_must_be_usable() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let finished = prepare(&[("status.listener", &address)]).command().finish("");
    let complaint = format!("error: cannot listen on status.listener {address}: ");
    assert!(!finished.status.success() && finished.stderr.contains(&complaint), "{finished:?}");

    let malformed = prepare(&[("status.listener", "9644")]);
    assert_refused(&mut malformed.command(), &["status.listener", "host:port"]);
    assert!(!start(&[("status.listener", "off")]).log().contains("http://"));
}

#[test]
fn each_line_of_a_json_log_is_an_object() {
    let mut broker = prepare(&[("shard.log.format", "json"), ("log.dirs", "a\"b")]);
    broker.spawn(&mut broker.command());
    broker.wait_for_line("serving clients on");
    broker.stop();
    let lines = Vec::from_iter(broker.log().lines().map(|it| it.parse::<Value>().unwrap()));
    let last = lines.last().unwrap();
    assert_eq!([&last["level"], &last["message"]], ["INFO", "stopped"]);
    assert!(last["timestamp"].is_string() && last["target"].is_string(), "{last}");
}
