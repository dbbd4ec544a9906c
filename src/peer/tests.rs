//! The handshake and the channel, on simulated machines.

use futures_lite::future::zip;

use super::*;
use crate::host::{Network, Piece};
use crate::sim::{SimHost, World};

const PORT: u16 = 9093;

type Outcome = Result<Channel<SimHost>, PeerError>;

struct Rig {
    caller: SimHost,
    server: SimHost,
    listener: <SimHost as Network>::Listener,
    world: World,
}

fn hello(node_id: i32, cluster_id: Option<&str>) -> Hello {
    let cluster_id = cluster_id.map(Str::new);
    Hello { purpose: Purpose::Quorum, node_id: BrokerId(node_id), cluster_id, ..Hello::default() }
}

fn framed(contents: &[u8]) -> Vec<u8> {
    [&(contents.len() as u32).to_be_bytes(), contents].concat()
}

impl Rig {
    fn new() -> Self {
        let world = World::new(1);
        let (caller, server) = (world.machine("caller").start(), world.machine("server").start());
        Self { caller, listener: server.listen(PORT), server, world }
    }

    async fn connect(&self, own: Hello) -> Outcome {
        let address = Address { host: "server".into(), port: PORT };
        connect(&self.caller, &Credentials::default(), &address, own).await
    }

    async fn accept(&self, own: Hello) -> Outcome {
        accept(&self.server, self.server.accept(&self.listener).await.unwrap(), own).await
    }

    fn meet(&self, caller: Hello, server: Hello) -> (Outcome, Outcome) {
        self.world.block_on(zip(self.connect(caller), self.accept(server)))
    }

    /// What the server makes of a caller that opens with these bytes, and then waits for the close.
    fn answer(&self, bytes: &[u8]) -> Result<i16, PeerError> {
        let call = async {
            let socket = self.caller.connect("server", PORT).await.unwrap();
            self.caller.send(&socket, vec![Piece::Bytes(bytes.to_vec().into())]).await.unwrap();
            self.caller.hung_up(&socket).await;
        };
        let answer = async { Ok(self.accept(hello(2, None)).await?.sender.version) };
        self.world.block_on(zip(call, answer)).1
    }
}

#[test]
fn each_side_learns_the_other_and_the_callers_purpose() {
    let rig = Rig::new();
    let server = Hello { purpose: Purpose::Controller, ..hello(2, Some("one")) };
    let (caller, server) = rig.meet(hello(1, None), server);
    assert_eq!(caller.unwrap().remote, hello(2, Some("one")));
    assert_eq!(server.unwrap().remote, hello(1, None));
}

#[test]
fn messages_of_any_size_arrive_in_order_until_the_channel_is_dropped() {
    let rig = Rig::new();
    let (caller, server) = rig.meet(hello(1, None), hello(2, None));
    let (mut caller, mut server) = (caller.unwrap(), server.unwrap());
    // With its length, the third fills one frame exactly.
    let sizes = [0, 1, 65_533, 65_534, 3 << 20];
    let messages = sizes.map(|size| Bytes::from_iter((0..size).map(|at| (at % 251) as u8)));
    let sending = async {
        for message in &messages {
            server.sender.send(message).await.unwrap();
        }
        drop(server);
    };
    let receiving = async {
        for message in &messages {
            assert!(caller.receiver.receive::<Bytes>(Duration::MAX).await.unwrap() == message);
        }
        caller.receiver.receive::<Bytes>(Duration::MAX).await
    };
    let ((), end) = rig.world.block_on(zip(sending, receiving));
    assert!(matches!(end, Err(PeerError::Frame(FrameError::Closed))));
}

#[test]
fn a_slow_message_is_not_silence() {
    let rig = Rig::new();
    let (caller, server) = rig.meet(hello(1, None), hello(2, None));
    let (mut caller, mut server) = (caller.unwrap(), server.unwrap());
    let (patience, message) = (Duration::from_millis(50), Bytes::from(vec![7; 8 << 20]));
    rig.world.change_conditions(|conditions| conditions.network_delay_max = patience / 2);
    let began = rig.world.elapsed();
    let receiving = server.receiver.receive::<Bytes>(patience);
    let (_, received) = rig.world.block_on(zip(caller.sender.send(&message), receiving));
    assert!(received.unwrap() == message && rig.world.elapsed() - began > patience);

    let silence = rig.world.block_on(server.receiver.receive::<Bytes>(patience));
    assert!(matches!(silence, Err(PeerError::Silent)));
}

#[test]
fn both_sides_refuse_another_cluster_by_name() {
    let rig = Rig::new();
    let (caller, server) = rig.meet(hello(1, Some("one")), hello(2, Some("two")));
    assert_eq!(
        [caller, server].map(|outcome| outcome.err().unwrap().to_string()),
        [
            r#"node 2 belongs to cluster "two", and this node to cluster "one""#,
            r#"node 1 belongs to cluster "one", and this node to cluster "two""#,
        ]
    );
}

#[test]
fn the_highest_common_version_is_used() {
    let rig = Rig::new();
    let greeting = |versions| framed(&Greeting { versions, hello: hello(1, None) }.encode());
    assert_eq!(rig.answer(&greeting(0..=99)).unwrap(), *VERSIONS.end());
    assert!(matches!(rig.answer(&greeting(98..=99)), Err(PeerError::NoCommonVersion { .. })));
}

#[test]
fn a_caller_that_is_no_node_gets_a_close() {
    let rig = Rig::new();
    let api_versions = framed(b"\0\x12\0\0\0\0\0\x01\0\x04kcat");
    for opening in [&api_versions[..], b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x01\x02\0", &[0; 4]] {
        assert!(matches!(rig.answer(opening), Err(PeerError::NotANode)), "{opening:?}");
    }
    assert!(matches!(rig.answer(&framed(MAGIC)), Err(PeerError::Malformed(_))));
    assert!(matches!(rig.answer(&[0, 0]), Err(PeerError::Silent)));
}

#[test]
fn a_dead_process_is_told_from_a_silent_machine() {
    let rig = Rig::new();
    let failure = || rig.world.block_on(rig.connect(hello(1, None))).err().unwrap();
    rig.server.machine().kill();
    assert!(failure().is_refused());
    rig.server.machine().cut_power();
    assert!(matches!(failure(), PeerError::Silent));
}
