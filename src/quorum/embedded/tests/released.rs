//! The voters' messages and the metadata log, beside those of other releases.

use std::collections::BTreeSet;
use std::fs;

use bytes::Bytes;
use harness::Fixture;
use protocol::{BrokerId, Uuid};

use super::rig::{Rig, log_path};
use crate::metadata::{ClusterVersion, Features, Record};
use crate::peer::Address;
use crate::peer::pinned::{check, check_variants};
use crate::quorum::Raft;
use crate::quorum::embedded::log::{self, Checkpoint, Log};
use crate::quorum::embedded::membership::{Change, Identity, Membership, Node, RaftId, Step};
use crate::quorum::embedded::messages::*;

fn member(id: u8) -> Identity {
    Identity { node_id: BrokerId(id.into()), directory_id: Uuid([id; 16]) }
}

#[test]
fn messages_are_as_released() {
    let address = Some(Address { host: "h".into(), port: 3 });
    let status = Status {
        directory_id: Uuid([4; 16]),
        is_founded: true,
        roster: vec![member(1)],
        is_leader: false,
        address: address.clone(),
        wants_seat: true,
        roll: Default::default(),
        version_max: 5,
    };
    let node = Node { address, has_seat: true };
    let change = Some(Change { step: Step::Vote, member: member(2), node: node.clone() });
    let nodes = [(BrokerId(1), node)].into();
    let membership =
        Membership { voters: vec![member(1)], learners: vec![member(2)], nodes, revision: 6 };
    let raft = RaftMessage {
        kind: 7,
        from: member(1).raft_id(),
        to: RaftId(8),
        term: 9,
        index: 10,
        log_term: 11,
        entries: vec![Entry { term: 12, records: "e".into(), change }],
        commit: 13,
        commit_term: 14,
        reject: true,
        reject_hint: 15,
        is_transfer: false,
        snapshot: Some(Snapshot { index: 16, term: 17, membership, records: "s".into() }),
    };
    check_variants("Message", &[Message::Status(status), Message::Raft(raft)]);
    check_variants("Step", &[Step::Learn, Step::Vote, Step::Leave]);
    check("Pulse", &[Pulse {}]);
}

#[test]
fn the_fixtures_have_every_kind_of_record() {
    let mut kinds = BTreeSet::new();
    for fixture in Fixture::released() {
        let path = fixture.path().join("embedded/101/a/shardlog.metadata").join(log::FILE_NAME);
        let checkpoint = log::replay(&fs::read(&path).unwrap(), &path).unwrap().checkpoint;
        assert!(checkpoint.snapshot.index > 0, "{} has no snapshot", fixture.release());
        for batch in checkpoint.batches().filter(|batch| !batch.is_empty()) {
            let records: Vec<((u8, u8), Bytes)> = protocol::decode(batch.clone(), 0).unwrap();
            kinds.extend(records.into_iter().map(|(kind, _)| kind));
        }
    }
    let missing = Vec::from_iter(Record::KINDS.iter().filter(|kind| !kinds.contains(kind)));
    assert!(missing.is_empty(), "no fixture has the types and versions {missing:?}");
}

#[test]
fn a_log_with_a_later_releases_records_is_refused_untouched() {
    let later = ClusterVersion(ClusterVersion::MAX + 1);
    let raised = Record::Features(Features { cluster: later, ..Features::default() });
    for (records, words) in [
        (encode_records(&vec![raised]), "as shardlog.version"),
        (Bytes::from_static(b"\x02\x63\0\x01"), "99 as a metadata record's type"),
        (Bytes::from_static(b"\x02\x01\x63\x01"), "99 as a metadata record's version"),
    ] {
        let rig = Rig::running(1, 1);
        rig.machine(0).kill();
        let (host, config) = (rig.machine(0).start(), rig.nodes[0].config.clone());
        let mut checkpoint = Checkpoint::new(member(0), vec![member(0)]);
        checkpoint.tail.entries.push(Entry { term: 1, records, change: None });
        checkpoint.tail.term = 1;
        host.block_on(Log::create(&host, log_path(), &checkpoint)).unwrap().unwrap();

        let contents = rig.machine(0).read_file(log_path());
        let error = host.block_on(Raft::open(host.clone(), config)).unwrap().err().unwrap();
        assert!(error.is_later() && error.to_string().contains(words), "{error}");
        assert_eq!(rig.machine(0).read_file(log_path()), contents);
    }
}
