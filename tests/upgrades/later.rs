//! What this release does with a later one's files, metadata and messages.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::thread;

use bytes::BufMut;
use harness::{Broker, Cluster, Metadata, Run, Signal, free_address};
use protocol::messages::update_features::{FeatureUpdateKey, UpdateFeaturesRequest};
use protocol::records::{BatchBuilder, crc32c};
use protocol::{ErrorCode, Offset};

use crate::BINARY;
use crate::records::{VERSION, create, fetch, numbered, produce_request, send};
use crate::site::files;

const LATER: &str = "which only a later shardlog reads";
/// A batch of one record, which raises `shardlog.version` to 99.
const RAISE: &[u8] = b"\x02\x14\0\x12\0\0\0\0\0\0\0\x01\0\x01\0\x02\x01\0\x02\0\x63";

fn write(broker: &Broker) {
    let request = produce_request("t", 0, &numbered(BatchBuilder::default(), 0));
    send(|| broker.connect(), VERSION, &request);
}

/// Changes a byte of a file that ends with its checksum.
fn reseal(bytes: &mut Vec<u8>, position: usize) {
    bytes[position] = 99;
    bytes.truncate(bytes.len() - 4);
    bytes.put_u32(crc32c(bytes));
}

fn raise_version(bytes: &mut Vec<u8>) {
    reseal(bytes, 5);
}

fn raise_first_frame(bytes: &mut [u8]) {
    bytes[9] = 99;
    let end = 10 + u32::from_be_bytes(bytes[4..8].try_into().unwrap()) as usize;
    let crc = crc32c(&bytes[4..end]);
    bytes[..4].copy_from_slice(&crc.to_be_bytes());
}

/// Runs `check` while the file is as a later release might have written it.
fn with_later(file: &Path, raise: impl Fn(&mut Vec<u8>), check: impl FnOnce()) {
    let sound = fs::read(file).unwrap();
    let mut later = sound.clone();
    raise(&mut later);
    fs::write(file, later).unwrap();
    check();
    fs::write(file, sound).unwrap();
}

#[track_caller]
fn assert_refused(broker: &Broker, words: &str) {
    let finished = broker.command().finish("");
    let is_clear = finished.stderr.contains(words) && finished.stderr.contains(LATER);
    assert!(finished.status.code() == Some(1) && is_clear, "{finished:?}");
}

#[test]
fn a_later_file_stops_the_start_and_nothing_changes() {
    let mut cluster = Cluster::new(BINARY, 1, Metadata::OnControllers(1), &[]);
    cluster.start_all();
    create(&mut cluster.connect(), "t", &[&[1]], &[]);
    let data = cluster.node(1).log_dirs().remove(0);
    // Voters that have never changed are not saved.
    fs::write(data.join("shardlog.voters"), b"SLVT\0\0....").unwrap();
    let broker = cluster.node_mut(1);
    let journal = harness::eventually_some("a journal that has records", || {
        write(broker);
        broker.signal(Signal::STOP);
        let journal = broker
            .journal_files()
            .into_iter()
            .find(|it| it.metadata().is_ok_and(|it| it.len() > 0));
        broker.signal(if journal.is_some() { Signal::KILL } else { Signal::CONT });
        journal
    });
    broker.wait();

    let check = |broker: &Broker, file: &Path, raise: fn(&mut Vec<u8>)| {
        with_later(file, raise, || {
            let before = files(&broker.log_dirs()[0]);
            assert_refused(broker, file.file_name().unwrap().to_str().unwrap());
            assert!(files(&broker.log_dirs()[0]) == before, "{file:?} has led to a change");
        });
    };
    check(broker, &journal, |bytes| raise_first_frame(bytes));
    for name in ["shardlog.identity", "shardlog.voucher", "shardlog.voters", "t-0/checkpoint"] {
        check(broker, &data.join(name), raise_version);
    }
    broker.restart();
    assert!(fetch(&mut broker.connect(), "t", 0, Offset(0), false).high_watermark >= Offset(3));

    cluster.stop(&[1]);
    cluster.stop(&[101]);
    let controller = cluster.node(101);
    check(controller, &controller.log_dirs()[0].join("shardlog.metadata/quorum.log"), |it| {
        it[5] = 99
    });
}

#[test]
fn a_later_checkpoint_is_not_taken_for_damage() {
    let mut cluster = Cluster::new(BINARY, 2, Metadata::OnControllers(1), &[]);
    cluster.start_all();
    create(&mut cluster.connect(), "t", &[&[1, 2]], &[]);
    write(cluster.node(1));
    cluster.stop(&[2]);
    let replica = cluster.node(2).partition_dir("t", 0);
    // The replica's own state follows the one leader epoch, and its length. It has a version too.
    let raise_state = |bytes: &mut Vec<u8>| {
        let epochs = [&[2][..], &[0; 4 + 8 + 2]].concat();
        let position = bytes.windows(epochs.len()).rposition(|at| at == epochs).unwrap();
        reseal(bytes, position + epochs.len() + 1);
    };
    for raise in [&raise_version as &dyn Fn(&mut Vec<u8>), &raise_state] {
        with_later(&replica.join("checkpoint"), raise, || {
            let before = files(&replica);
            cluster.start(&[2]);
            cluster.node(2).wait_for_line(LATER);
            cluster.stop(&[2]);
            assert!(files(&replica) == before);
        });
    }
    cluster.start(&[2]);
    cluster.wait_until_in_sync("t");
}

#[test]
fn the_clusters_version_does_not_rise_past_a_node() {
    let mut cluster = Cluster::new(BINARY, 1, Metadata::OnControllers(1), &[]);
    cluster.start_all();
    let feature = "shardlog.version".into();
    let feature_updates =
        vec![FeatureUpdateKey { feature, max_version_level: 99, ..Default::default() }];
    let answer = cluster
        .connect()
        .call_latest(&UpdateFeaturesRequest { feature_updates, ..Default::default() });
    assert_eq!(answer.error_code, ErrorCode::INVALID_UPDATE_VERSION);
    assert!(
        answer
            .error_message
            .unwrap()
            .starts_with("Node 1 is known to support shardlog.version only")
    );
}

#[test]
fn a_broker_stops_when_its_cluster_has_moved_on() {
    let address = free_address();
    let listener = TcpListener::bind(address).unwrap();
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|it| _ = play_later_controller(it))
    });
    let voters = format!("101@{address}");
    let settings = [
        ("node.id", "1"),
        ("process.roles", "broker"),
        ("controller.listener.names", "CONTROLLER"),
        ("controller.quorum.voters", &voters),
    ];
    let broker = Broker::new(BINARY, &settings);
    assert_refused(&broker, "the cluster has 99 as shardlog.version");
    assert!(files(&broker.log_dirs()[0]).is_empty());
}

/// Speaks versions 0 to 99, and has a field in its greeting that this release does not know.
fn play_later_controller(mut stream: TcpStream) -> std::io::Result<()> {
    let mut answer = |reply: &dyn Fn(&[u8]) -> Vec<u8>| {
        let mut size = [0; 4];
        stream.read_exact(&mut size)?;
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        stream.read_exact(&mut frame)?;
        let reply = reply(&frame);
        stream.write_all(&[&(reply.len() as u32).to_be_bytes()[..], &reply].concat())
    };
    let hello = [&b"\x01\0\0\0\x65\x02c"[..], &[0; 32 + 9], b"\x01\x07\x01!"].concat();
    answer(&|_| [&b"shardlog\0\0\0\x63"[..], &hello].concat())?;
    // Answered at offset 1, with the cluster's id or else the records, and then an empty roll.
    let roll = [&[0; 9][..], b"\xff", &[0; 8], b"\x01\0"].concat();
    loop {
        answer(&|call| {
            let body = if call[1] == 0 { b"\x02\x02c".to_vec() } else { [b"\x03", RAISE].concat() };
            [&[0, 0][..], &1_u64.to_be_bytes(), &body, &roll].concat()
        })?;
    }
}

#[cfg(feature = "stock-clients")]
#[test]
fn a_broker_stops_at_a_later_releases_nodes_in_zookeeper() {
    const BATCH: &str = "/shardlog/log/00000000000000000002";
    let ensemble = harness::Ensemble::start(1, &[("forceSync", "no")], "");
    let chroot = ensemble.new_chroot();
    let settings = [("broker.id", "1"), ("zookeeper.connect", &chroot.connect_string())];
    let mut broker = Broker::start(BINARY, &settings);
    broker.stop();
    let (before, head) = (files(&broker.log_dirs()[0]), chroot.get("/shardlog/head").unwrap());

    let records = protocol::encode(&bytes::Bytes::from(RAISE), 0);
    let mut raised = [&[0, 0, 0, 0, 0, 1][..], &records, &[0; 5]].concat();
    raised.put_u32(crc32c(&raised));
    let mut later = chroot.get(BATCH).unwrap().to_vec();
    reseal(&mut later, 1);
    for (node, words) in [(raised, "99 as shardlog.version"), (later, "format version 99")] {
        chroot.set(BATCH, &node).unwrap();
        assert_refused(&broker, words);
        assert!(files(&broker.log_dirs()[0]) == before);
        assert_eq!(chroot.get("/shardlog/head").unwrap(), head);
    }
}
