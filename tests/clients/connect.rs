//! A Kafka Connect worker runs the connectors of drivers/java/Lines.java.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use harness::{Broker, PATIENCE, Process, Signal, eventually, free_address};
use serde_json::{Value, json};

use crate::driver::java_class;
use crate::start_broker;

const WORKER_SETTINGS: &str = "
group.id=workers
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
config.storage.topic=connect-configs
config.storage.replication.factor=1
offset.storage.topic=connect-offsets
offset.storage.replication.factor=1
offset.storage.partitions=2
status.storage.topic=connect-status
status.storage.replication.factor=1
status.storage.partitions=2
exactly.once.source.support=enabled
consumer.isolation.level=read_committed
plugin.discovery=service_load
scheduled.rebalance.max.delay.ms=0
task.shutdown.graceful.timeout.ms=60000
";

#[test]
fn a_worker_runs_a_source_and_a_sink_and_resumes_after_a_restart() {
    let mut broker = start_broker(&[]);
    let [source, sink] = ["source", "sink"].map(|name| broker.home().join(name));
    write_lines(&source, 50);
    write_lines(&sink, 0);

    let mut worker = Worker::start(&broker);
    worker.put(
        "source",
        json!({"connector.class": "Lines$Source", "file": source, "topic": "lines"}),
    );
    worker.put("sink", json!({"connector.class": "Lines$Sink", "file": sink, "topics": "lines"}));
    worker.assert_copies(&source, &sink);
    worker.stop();

    broker.kill();
    broker.restart();
    write_lines(&source, 100);

    // It finds its connectors and their offsets in its topics.
    let mut worker = Worker::start(&broker);
    worker.assert_copies(&source, &sink);
    for name in ["source", "sink"] {
        let path = format!("/connectors/{name}/status");
        eventually(&format!("the {name} to be reported as running"), || {
            worker.call("GET", &path, "").is_some_and(|it| it["tasks"][0]["state"] == "RUNNING")
        });
    }
}

fn write_lines(file: &Path, count: usize) {
    fs::write(file, String::from_iter((0..count).map(|it| format!("line {it}\n")))).unwrap();
}

struct Worker {
    process: Process,
    rest: SocketAddr,
}

impl Worker {
    fn start(broker: &Broker) -> Self {
        let (rest, file) = (free_address(), broker.home().join("worker.properties"));
        let own = format!("bootstrap.servers={}\nlisteners=http://{rest}", broker.address());
        fs::write(&file, own + WORKER_SETTINGS).unwrap();
        let mut command = java_class("org.apache.kafka.connect.cli.ConnectDistributed");
        Self { process: Process::spawn(command.arg(file)), rest }
    }

    fn stop(mut self) {
        self.process.signal(Signal::TERM);
        self.process.wait();
    }

    /// The worker refuses while it starts or rebalances.
    #[track_caller]
    fn put(&mut self, connector: &str, settings: Value) {
        let path = format!("/connectors/{connector}/config");
        eventually(&path, || self.call("PUT", &path, &settings.to_string()).is_some());
    }

    #[track_caller]
    fn assert_copies(&mut self, source: &Path, sink: &Path) {
        let read = |file| fs::read_to_string(file).unwrap();
        eventually("the last line", || {
            assert!(self.process.is_running(), "the worker has ended");
            read(sink).len() >= read(source).len()
        });
        assert_eq!(read(sink), read(source));
    }

    /// The answer, if it is a success.
    fn call(&mut self, method: &str, path: &str, body: &str) -> Option<Value> {
        assert!(self.process.is_running(), "the worker has ended");
        let mut stream = TcpStream::connect(self.rest).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        let request = format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).ok()?;
        let mut response = String::new();
        stream.read_to_string(&mut response).ok()?;
        let (head, body) = response.split_once("\r\n\r\n")?;
        if !head.starts_with("HTTP/1.1 2") {
            // Shown only if the test fails.
            eprintln!("{method} {path}: {body:.300}");
            return None;
        }
        Some(serde_json::from_str(body).unwrap())
    }
}
