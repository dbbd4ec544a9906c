//! Listeners with TLS: traffic through them, and what callers can do to them.

mod certificates;
mod stores;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use harness::{
    Authority, Broker, Certificate, Client, Metrics, Settings, eventually, free_address,
};
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::messages::fetch::FetchRequest;
use protocol::messages::produce::ProduceRequest;
use security::tls::rustls::{CipherSuite, ProtocolVersion};
use security::tls::{Connector, explain};

use crate::launch::prepare;
use crate::requests::{BY_NAME, MIB, Requests, batch, fetch, fetched, noise, outcomes, produce};

/// A broker with the harness's open listener, and one named `SSL`.
struct Rig {
    broker: Broker,
    address: SocketAddr,
    certificate: Certificate,
    authority: Authority,
}

impl Rig {
    fn prepare(settings: Settings<'_>) -> Self {
        let (authority, address, mut broker) = (Authority::new(), free_address(), prepare(&[]));
        broker.set("listeners", &format!("PLAINTEXT://{},SSL://{address}", free_address()));
        let certificate = authority.equip(&mut broker);
        settings.iter().for_each(|(name, value)| _ = broker.set(name, value));
        Self { broker, address, certificate, authority }
    }

    fn start(settings: Settings<'_>) -> Self {
        let mut rig = Self::prepare(settings);
        rig.broker.restart();
        rig
    }

    /// A certificate that could take the place of the broker's.
    fn successor(&self) -> Certificate {
        self.authority.issue("CN=broker", &self.broker.hosts())
    }

    #[track_caller]
    fn connect(&self) -> Client {
        self.try_connect(None, &[]).unwrap()
    }

    /// Makes a call too, since only that shows whether the broker takes the client's certificate.
    fn try_connect(&self, own: Option<&Certificate>, more: Settings<'_>) -> Result<Client, String> {
        let properties = self.authority.client_properties(own);
        let lines = properties.lines().filter_map(|line| line.split_once('='));
        let settings = Vec::from_iter(more.iter().copied().chain(lines));
        let get = |name: &str| settings.iter().find(|it| it.0 == name).map(|it| it.1);
        let connector = Connector::new(get).unwrap();
        let client = Client::try_connect_over(self.address, &connector).and_then(|mut client| {
            client.try_call(0, &ApiVersionsRequest::default()).map(|_| client)
        });
        client.map_err(|error| explain(&error))
    }

    /// What a client sends first.
    fn hello(&self) -> Vec<u8> {
        let (mut session, mut hello) =
            (self.authority.connector(None).session("a").unwrap(), vec![]);
        session.write_tls(&mut hello).unwrap();
        hello
    }

    fn open_with(&self, bytes: &[u8]) -> TcpStream {
        let mut stream = Client::connect(self.address).stream().try_clone().unwrap();
        stream.write_all(bytes).unwrap();
        stream
    }
}

#[track_caller]
fn assert_closed(mut stream: TcpStream) {
    let outcome = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(outcome, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{outcome:?}");
}

#[test]
fn frames_of_every_size_pass_in_both_versions_from_memory_and_from_files() {
    let mut rig = Rig::start(&[]);
    let sizes = [0, 1, 3900, 4096, 16_200, 16_384, 40_000, MIB - 1000, 5, 300_000, 7, 130_000];
    let values = Vec::from_iter((0..).zip(sizes).map(|(seed, size)| noise(seed, size)));
    let versions = ["TLSv1.2", "TLSv1.3"];
    for version in versions {
        let mut client = rig.try_connect(None, &[("ssl.enabled.protocols", version)]).unwrap();
        client.create_topic(version, 1, &[]);
        // Sent at once, frames share records. Sent apart, each ends one.
        let mut frame = |value| client.frame(BY_NAME, &produce(version, [(0, batch(value))]));
        let frames = Vec::from_iter(values.iter().chain(&values).map(&mut frame));
        let (joined, apart) = frames.split_at(values.len());
        client.send_bytes(&joined.concat());
        for frame in apart {
            if version == "TLSv1.3" {
                client.session().refresh_traffic_keys().unwrap();
            }
            client.send_bytes(frame);
        }
        for offset in 0..frames.len() as i64 {
            assert_eq!(outcomes(client.receive::<ProduceRequest>()), [Ok(offset)]);
        }
        assert!(client.values((version, 0)) == [&values[..], &values].concat());
    }

    let mut idle = rig.connect();
    rig.broker.stop();
    assert!(idle.try_receive_frame().is_err());
    rig.broker.restart();
    for version in versions {
        assert!(rig.connect().values((version, 0)) == [&values[..], &values].concat());
    }
}

#[test]
fn consumers_that_do_not_read_leave_the_others_served() {
    let rig = Rig::start(&[("socket.send.buffer.bytes", "4096"), ("shard.cores", "0")]);
    let (mut client, value) = (rig.connect(), noise(0, MIB / 2));
    client.create_topic("t", 1, &[]);
    client.append(("t", 0), &value);
    let whole = client.try_fetch(("t", 0), 0);
    // They hold more than the shard's allowance for encrypted bytes.
    let connector = rig.authority.connector(None);
    let stall = |_| {
        let mut stalled = Client::try_connect_over(rig.address, &connector).unwrap();
        stalled.send(BY_NAME, &fetch("t", [(0, 0)]));
        stalled.stream().peek(&mut [0]).unwrap();
        stalled
    };
    let mut stalled = Vec::from_iter((0..70).map(stall));
    assert!(client.try_fetch(("t", 0), 0) == whole);
    assert!(fetched(stalled[0].receive::<FetchRequest>()) == [whole]);
}

#[test]
fn a_storm_of_handshakes_keeps_nobody_out() {
    let rig = Rig::start(&[("ssl.handshake.timeout.ms", "3600000")]);
    let (mut established, hello) = (rig.connect(), rig.hello());
    // The head of a hello of 60,000 bytes, and most of its first record.
    let large = [&[22, 3, 1, 0x40, 0, 1, 0, 0xea, 0x60][..], &[0; 16_000]].concat();
    let openings = [&[][..], &hello[..hello.len() / 2], &hello, &large, b"\0\0\0\x08shardlog"];
    let storm = Vec::from_iter(openings.iter().cycle().take(400).map(|it| rig.open_with(it)));
    established.assert_served();
    rig.connect().assert_served();

    storm.into_iter().skip(4).step_by(5).for_each(assert_closed);
    rig.broker.wait_for_line("on SSL has failed: the other end does not speak TLS");
}

#[test]
fn a_handshake_that_stalls_is_ended() {
    let rig = Rig::start(&[("listener.name.ssl.ssl.handshake.timeout.ms", "100")]);
    let hello = rig.hello();
    [&[], &hello[..10], &hello[..]].map(|it| rig.open_with(it)).into_iter().for_each(assert_closed);
    rig.broker.wait_for_line("on SSL has failed: it has taken too long");
    let failed = || Metrics::of(&rig.broker).sum("shardlog_failed_handshakes_total");
    eventually("their count", || failed() == 3.0);
}

#[test]
fn a_forged_record_ends_its_connection_and_a_close_is_announced() {
    let rig = Rig::start(&[]);
    let mut client = rig.connect();
    client.stream().write_all(&[&[23, 3, 3, 0, 40][..], &[7; 40]].concat()).unwrap();
    assert!(client.try_receive_frame().is_err());

    let mut client = rig.connect();
    client.send_bytes(&[255; 4]);
    client.expect_close();
}

#[test]
fn only_the_listed_versions_and_suites_are_agreed_on() {
    const CHACHA: &str = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256";
    const AES: &str = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";
    let rig = Rig::start(&[
        ("ssl.enabled.protocols", "TLSv1.3"),
        ("listener.name.SSL.ssl.enabled.protocols", "TLSv1.2,TLSv1.1"),
        ("ssl.cipher.suites", &format!("{CHACHA},TLS_AES_128_GCM_SHA256,{AES}")),
        ("listener.name.slip.ssl.client.auth", "required"),
    ]);
    rig.broker.wait_for_line("not offered: 'TLSv1.1'");
    rig.broker.wait_for_line("listener.name.slip.ssl.client.auth: has no effect");
    let mut client = rig.connect();
    assert_eq!(client.session().protocol_version(), Some(ProtocolVersion::TLSv1_2));
    let suite = client.session().negotiated_cipher_suite().unwrap().suite();
    assert_eq!(suite, CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256);
    for other in [
        ("ssl.enabled.protocols", "TLSv1.3"),
        ("ssl.cipher.suites", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"),
    ] {
        assert!(rig.try_connect(None, &[other]).is_err(), "{other:?}");
    }
}
