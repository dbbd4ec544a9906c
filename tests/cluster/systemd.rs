//! What a broker tells its service manager, on a real NOTIFY_SOCKET.

use std::os::unix::net::UnixDatagram;
use std::time::Instant;

use harness::{Broker, Client, Metadata, PATIENCE, Signal};

use crate::{BINARY, prepare};

/// Listens as systemd does.
struct Manager {
    socket: UnixDatagram,
    heard: Vec<String>,
}

impl Manager {
    fn start(broker: &mut Broker) -> Self {
        let path = broker.home().join("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        broker.spawn(broker.command().env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "400000"));
        Self { socket, heard: Vec::new() }
    }

    /// Returns what has come before that line.
    #[track_caller]
    fn wait_for(&mut self, line: &str) -> Vec<String> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(place) = self.heard.iter().position(|heard| heard == line) {
                return self.heard.drain(..=place).take(place).collect();
            }
            assert!(Instant::now() < deadline, "no {line} in {:?}", self.heard);
            let mut message = [0; 4096];
            let length = self.socket.recv(&mut message).expect("the broker has gone silent");
            self.heard.extend(str::from_utf8(&message[..length]).unwrap().lines().map(Into::into));
        }
    }
}

#[test]
fn a_broker_asks_for_time_until_it_serves_and_then_feeds_the_watchdog() {
    const MORE_TIME: &str = "EXTEND_TIMEOUT_USEC=300000000";
    let mut cluster = prepare(1, Metadata::OnControllers(1), &[]);
    let mut manager = Manager::start(cluster.node_mut(1));
    let mut early = manager.wait_for("STATUS=waiting for a controller");
    early.extend(manager.wait_for(MORE_TIME));
    assert!(!early.contains(&"READY=1".into()), "{early:?}");

    let mut controllers_manager = Manager::start(cluster.node_mut(101));
    controllers_manager.wait_for("READY=1");
    drop(controllers_manager);
    manager.wait_for("READY=1");
    Client::connect(cluster.addresses()[&1]);
    let mut late = Vec::from_iter((0..3).flat_map(|_| manager.wait_for("WATCHDOG=1")));

    cluster.node_mut(1).signal(Signal::TERM);
    late.extend(manager.wait_for("STOPPING=1"));
    assert!(!late.iter().any(|line| line == MORE_TIME || line == "READY=1"), "{late:?}");
    drop(manager);
    assert!(cluster.await_exit(1).success());
}

#[test]
fn a_broker_serves_without_its_service_manager_and_says_so_once() {
    const COMPLAINT: &str = "cannot reach the service manager";
    let mut broker = Broker::new(BINARY, &[]);
    broker.spawn(broker.command().env("NOTIFY_SOCKET", broker.home().join("missing")));
    broker.wait_until_serving();
    broker.wait_for_line(COMPLAINT);
    broker.stop();
    assert_eq!(broker.log().matches(COMPLAINT).count(), 1);
}
