//! `shardlog topic`, `group`, `produce` and `consume` against one broker.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::process::{Command, Stdio};

use harness::{Broker, Finished, Process, Run, Signal, eventually};
use protocol::records::{Batch, Compression};
use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use crate::launch::{BINARY, assert_refused, start};
use crate::requests::{Requests, delete_records};

/// The words of `line` are separated by spaces.
pub fn command(broker: &Broker, line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.current_dir(broker.home()).args(line.split(' '));
    command.arg(format!("--bootstrap-server={}", broker.address()));
    command
}

#[track_caller]
pub fn report(broker: &Broker, line: &str) -> Value {
    serde_json::from_str(&command(broker, line).arg("--json").run()).unwrap()
}

pub fn lines(numbers: Range<usize>) -> String {
    numbers.map(|number| format!("{number:09}\n")).collect()
}

/// With a topic `t` of one partition, which holds so many lines.
fn start_with_lines(count: usize) -> Broker {
    let broker =
        start(&[("group.initial.rebalance.delay.ms", "0"), ("offsets.topic.num.partitions", "1")]);
    command(&broker, "topic create t").run();
    command(&broker, "produce t").run_with_input(&lines(0..count));
    broker
}

#[track_caller]
fn committed(broker: &Broker, group: &str) -> usize {
    let described = report(broker, &format!("group describe {group}"));
    described["partitions"][0]["committed"].as_u64().unwrap_or(0) as usize
}

#[test]
fn a_topic_is_created_altered_described_and_deleted() {
    let broker = start(&[]);
    command(&broker, "topic create t --partitions 2 --config retention.ms=90000000").run();
    command(&broker, "topic create t --if-not-exists").run();
    command(&broker, "produce t").run_with_input(&lines(0..6));
    let change = "--partitions 3 --config cleanup.policy=delete --delete-config retention.ms";
    command(&broker, &format!("topic alter t {change}")).run();

    let ends = || {
        let partitions = report(&broker, "topic describe t")["partitions"].take();
        Value::from_iter(partitions.as_array().unwrap().iter().map(|it| it["end"].clone()))
    };
    eventually("the new partition's end", || ends() == json!([3, 3, 0]));
    let settings = json!([{ "setting": "cleanup.policy", "value": "delete" }]);
    assert_eq!(report(&broker, "topic describe t")["settings"], settings);
    assert_eq!(report(&broker, "topic list")["topics"][0]["partitions"], 3);

    for (line, words) in [
        ("topic create t", "TOPIC_ALREADY_EXISTS"),
        ("topic alter t --partitions 1", "INVALID_PARTITIONS"),
        ("topic alter t --config retention.ms=soon", "INVALID_CONFIG"),
        ("topic describe u", "no topic \"u\""),
        ("topic delete u", "no topic \"u\""),
        ("produce u", "no topic \"u\""),
        ("consume t u", "no topic \"u\""),
        ("produce t --partition 3", "only 3 partitions"),
        ("consume t --partition 3", "only 3 partitions"),
        ("consume t --partition 0 --offset 4", "t-0 has no offset 4"),
    ] {
        assert_refused(&mut command(&broker, line), &[words]);
    }
    command(&broker, "topic delete t").run();
    eventually("no topic", || command(&broker, "topic list").run().is_empty());
}

#[test]
fn lines_come_back_from_every_codec_and_from_the_middle_of_a_batch() {
    let broker = start_with_lines(0);
    let spelling = "--key-separator : --null-marker ~";
    for (codec, first) in Compression::ALL.into_iter().zip([0, 3, 6, 9, 12]) {
        let line = format!("produce t {spelling} --compression {codec:?}");
        command(&broker, &line).run_with_input("a:1:2\r\n~:\nb:~\n");
        let batch = Batch::parse(broker.connect().try_fetch(("t", 0), first).unwrap()).unwrap();
        assert_eq!((batch.header.compression(), batch.header.record_count), (Some(codec), 3));
        assert!(batch.header.producer_id.0 >= 0);
    }
    let all = command(&broker, "consume t --from-beginning --until-end --key-separator =").run();
    assert_eq!(all, "a=1:2\nnull=\nb=null\n".repeat(5));
    let last = report(&broker, "consume t --partition 0 --offset 14 --max-records 1");
    assert_eq!(
        [&last["offset"], &last["key"], &last["value"]],
        [&json!(14), &json!("b"), &json!(null)]
    );
    assert_eq!(command(&broker, "consume t --until-end").run(), "");
}

#[test]
fn produce_splits_batches_to_fit_and_fails_at_a_line_that_is_not_acknowledged() {
    let mut broker = start(&[]);
    command(&broker, "topic create t --config max.message.bytes=1000").run();
    let input = format!("{}{}\n{}", lines(0..500), "x".repeat(1000), lines(0..5));
    let Finished { status, stderr, .. } = command(&broker, "produce t").finish(&input);
    assert!(!status.success() && stderr.contains("line 501 is the first"), "{stderr}");
    assert_eq!(command(&broker, "consume t --from-beginning --until-end").run(), lines(0..500));

    let impatient = "produce t --command-property delivery.timeout.ms=100";
    let mut producer = Process::spawn_listening(&mut command(&broker, impatient));
    producer.send("at once\n");
    eventually("a line, before the input ends", || broker.connect().offsets(("t", 0)).1 == 501);
    broker.kill();
    producer.send("too late\n");
    assert_eq!(producer.wait().code(), Some(1));
    assert!(producer.stderr().contains("line 2 is the first"));
}

#[test]
fn a_group_goes_on_where_it_stopped_printing() {
    let broker = start_with_lines(10);
    let consume = |flags| command(&broker, &format!("consume t --group g\x1b[2J {flags}"));
    assert_eq!(consume("--from-beginning --max-records 3").run(), lines(0..3));
    let described = report(&broker, "group describe g\x1b[2J");
    assert_eq!(
        [&described["group"]["lag"], &described["group"]["state"]],
        [&json!(7), &json!("Empty")]
    );
    for line in ["group list", "group describe g\x1b[2J"] {
        let table = command(&broker, line).run();
        assert!(table.contains(r"g\u{1b}[2J") && !table.contains('\x1b'), "{table:?}");
    }
    assert_refused(&mut command(&broker, "group describe h"), &["no group \"h\""]);

    let full = consume("--until-end").stdout(File::create("/dev/full").unwrap()).output().unwrap();
    assert!(!full.status.success() && full.stderr.starts_with(b"error: cannot print"), "{full:?}");
    let peek = "--max-records 2 --command-property enable.auto.commit=false";
    assert_eq!(consume(peek).run(), lines(3..5));
    assert_eq!(consume("--max-records 1").run(), lines(3..4));

    broker.connect().call_latest(&delete_records(("t", 0), 6));
    let Finished { stdout, stderr, .. } = consume("--from-beginning --until-end").finish("");
    assert_eq!(stdout, lines(6..10));
    assert_eq!(stderr, "warning: t-0 has no offset 4, so reading goes on at 6\n");
}

#[test]
fn a_stalled_reader_has_no_more_committed_than_it_got_and_a_closed_pipe_is_no_error() {
    const COUNT: usize = 50_000;
    let broker = start_with_lines(COUNT);
    let spawn = |line| {
        let mut command = command(&broker, line);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut output, mut first) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        output.read_line(&mut first).unwrap();
        (child, output, first)
    };

    let (mut child, mut output, mut got) =
        spawn("consume t --group g --from-beginning --command-property heartbeat.interval.ms=50");
    // More than one write, so that there is something to commit while the next one is stuck.
    output.by_ref().take(100_000).read_to_string(&mut got).unwrap();
    eventually("a commit", || committed(&broker, "g") > 0);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(child.wait().unwrap().success());
    output.read_to_string(&mut got).unwrap();
    assert!(got.starts_with(&lines(0..committed(&broker, "g"))) && got.lines().count() < COUNT);

    // The second has nothing more to print when its reader leaves.
    for line in ["consume t --from-beginning", "consume t --partition 0 --offset 49999"] {
        let (mut child, output, _) = spawn(line);
        drop(output);
        eventually("the end", || child.try_wait().unwrap().is_some());
        let ended = child.wait_with_output().unwrap();
        assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
    }
}

#[test]
fn a_consumer_finds_partitions_that_are_added() {
    let broker = start_with_lines(1);
    let consumers = ["consume t --from-beginning", "consume t --from-beginning --group g"]
        .map(|line| Process::spawn(&mut command(&broker, line)));
    let await_output =
        |text: &str| eventually(text, || consumers.iter().all(|it| it.stdout() == text));
    await_output("000000000\n");
    command(&broker, "topic alter t --partitions 2").run();
    command(&broker, "produce t --partition 1").run_with_input("later\n");
    await_output("000000000\nlater\n");
}

#[test]
fn a_client_properties_file_is_obeyed_or_refused() {
    let broker = start_with_lines(2);
    let with_file = |line: &str, text: &str| {
        fs::write(broker.home().join("client.properties"), text).unwrap();
        let mut command = Command::new(BINARY);
        command.current_dir(broker.home()).args(line.split(' '));
        command.arg("--command-config=client.properties");
        command
    };
    let base = format!("\u{feff}bootstrap.servers = {}\r\nacks: 1\r\n", broker.address());
    let text =
        format!("{base}group.id=g \r\nauto.offset.reset=EARLIEST\r\nssl.key.password=secret");
    let Finished { stdout, stderr, .. } = with_file("consume t --until-end", &text).finish("");
    assert_eq!(stdout, lines(0..2));
    assert_eq!(stderr, "warning: these settings have no effect: ssl.key.password\n");
    assert_eq!(committed(&broker, "g"), 2);

    for (line, setting, words) in [
        ("topic list", "security.protocol=TLS", "SASL_SSL"),
        ("layout", "ssl.truststore.location=absent.pem\nsecurity.protocol=SSL", "absent.pem"),
        ("produce t", "transactional.id=x", "no transactions"),
        ("consume t", "isolation.level=committed", "read_committed"),
    ] {
        let mut command = with_file(line, &format!("{base}{setting}"));
        assert_refused(&mut command, &["client.properties:3", words]);
    }
}
