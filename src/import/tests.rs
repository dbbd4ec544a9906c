//! What a real Kafka seldom leaves behind, on files and records made for the purpose.

use std::fs;
use std::path::Path;

use indicatif::ProgressBar;
use protocol::messages::kraft_log::{self, KraftRecord, PartitionRecord};
use protocol::records::BatchBuilder;
use protocol::{BrokerId, LeaderEpoch, Offset, TopicId, Uuid};

use super::cluster::{self, Cluster};
use super::source::{self, Replica};
use super::survey::{self, Outline};
use super::{Error, Finding, translate};

fn topic(name: &str) -> KraftRecord {
    let topic_id = TopicId(Uuid([name.as_bytes()[0]; 16]));
    KraftRecord::Topic(kraft_log::TopicRecord { name: name.into(), topic_id })
}

fn translated(records: impl IntoIterator<Item = KraftRecord>) -> (Vec<String>, Vec<Finding>) {
    let (mut cluster, mut findings) = (Cluster::default(), Vec::new());
    records.into_iter().for_each(|record| cluster.take(record));
    let image = translate::image(&"id".into(), &cluster, &mut findings);
    (image.topics().map(|topic| topic.name.to_string()).collect(), findings)
}

#[test]
fn only_metadata_transactions_that_have_ended_count() {
    let begin = || KraftRecord::BeginTransaction(Default::default());
    let (end, abort) = (
        KraftRecord::EndTransaction(Default::default()),
        KraftRecord::AbortTransaction(Default::default()),
    );
    let records = [
        begin(),
        topic("ended"),
        end,
        begin(),
        topic("aborted"),
        abort,
        topic("plain"),
        begin(),
        topic("open"),
    ];
    assert_eq!(translated(records), (vec!["ended".into(), "plain".into()], vec![]));
}

#[test]
fn tiered_storage_is_an_obstacle_and_tokens_are_a_loss() {
    let tiered = kraft_log::ConfigRecord {
        resource_type: cluster::TOPIC,
        resource_name: "t".into(),
        name: "remote.storage.enable".into(),
        value: Some("TRUE".into()),
    };
    let token = KraftRecord::DelegationToken(Default::default());
    let (_, findings) = translated([topic("t"), KraftRecord::Config(tiered), token]);
    assert!(matches!(findings[..], [Finding::Obstacle(_), Finding::Loss(_)]), "{findings:?}");
}

#[test]
fn the_last_leader_alone_is_eligible_unless_it_is_not_known_to_be_whole() {
    let ids = |ids: &[i32]| Vec::from_iter(ids.iter().copied().map(BrokerId));
    let check = |leader, isr: &[i32], elr: &[i32], last_known: &[i32], expected: &[i32]| {
        let state = translate::partition(&PartitionRecord {
            replicas: ids(&[1, 2, 3]),
            leader: BrokerId(leader),
            leader_epoch: LeaderEpoch(7),
            isr: isr.into(),
            eligible_leader_replicas: Some(ids(elr)),
            last_known_elr: Some(ids(last_known)),
            ..PartitionRecord::default()
        });
        assert_eq!((state.eligible, state.leader_epoch), (ids(expected), LeaderEpoch(8)));
    };
    check(2, &[1, 2], &[], &[], &[2]);
    check(-1, &[3], &[], &[], &[3]);
    check(-1, &[], &[1, 3], &[3], &[3]);
    check(-1, &[], &[1, 2], &[3], &[1, 2]);
    check(-1, &[], &[], &[3], &[]);
}

/// Each segment is its base offset, and the offsets and epochs of its one-record batches.
fn replica(directory: &Path, segments: &[(i64, &[(i64, i32)])]) -> Replica {
    for &(base_offset, batches) in segments {
        let bytes = batches.iter().flat_map(|&(offset, epoch)| {
            let mut builder = BatchBuilder::default();
            builder.push(0, None, None);
            let mut batch = builder.finish();
            (batch.header.base_offset, batch.header.leader_epoch) =
                (Offset(offset), LeaderEpoch(epoch));
            batch.to_bytes()
        });
        fs::write(directory.join(format!("{base_offset:020}.log")), Vec::from_iter(bytes)).unwrap();
    }
    let segments = source::numbered(directory, &source::list(directory).unwrap(), ".log");
    Replica { path: directory.into(), segments, may_have_gaps: true, ..Replica::default() }
}

fn surveyed(replica: &Replica) -> Result<Outline, Error> {
    survey::read(replica, &ProgressBar::hidden())
}

#[test]
fn gaps_move_inside_segments_and_keep_their_epochs() {
    const FAR: i64 = 1 << 33;
    let home = tempfile::tempdir().unwrap();
    let segments: [(_, &[_]); 5] = [
        (0, &[(2, 0)]),
        (5, &[]),
        (10, &[(12, 3)]),
        (FAR, &[(FAR, 3), (FAR + 1, 3)]),
        (FAR + 9, &[]),
    ];
    let mut replica = replica(home.path(), &segments);
    let epochs = format!("0\n4\n0 0\n1 4\n3 8\n4 {}\n", FAR + 9);
    fs::write(home.path().join("leader-epoch-checkpoint"), epochs).unwrap();

    let outline = surveyed(&replica).unwrap();
    let bases = Vec::from_iter(outline.segments.iter().map(|(base, _)| base.0));
    assert_eq!((bases, outline.end_offset.0), (vec![0, 3, 13, FAR + 1, FAR + 2], FAR + 9));
    let epochs = Vec::from_iter(outline.epochs.iter().map(|(epoch, start)| (epoch.0, start.0)));
    assert_eq!((epochs, outline.findings), (vec![(0, 0), (1, 4), (3, 8)], vec![]));

    replica.may_have_gaps = false;
    assert!(matches!(surveyed(&replica).unwrap().findings[..], [Finding::Loss(_)]));
}

#[test]
fn disorder_old_formats_and_a_missing_end_are_refused() {
    let refusal = |batches: &[(i64, i32)], spoil: fn(&mut Replica)| {
        let home = tempfile::tempdir().unwrap();
        let mut replica = replica(home.path(), &[(0, batches)]);
        spoil(&mut replica);
        surveyed(&replica).err().unwrap().to_string()
    };
    assert!(refusal(&[(0, 0), (0, 0)], |_| {}).contains("out of order"));
    assert!(refusal(&[(0, 1), (1, 0)], |_| {}).contains("out of order"));
    assert!(refusal(&[(0, 0)], |it| it.recovery_point = Offset(2)).contains("ends at offset 1"));
    let make_old = |replica: &mut Replica| {
        let mut bytes = fs::read(&replica.segments[0].path).unwrap();
        bytes[16] = 1;
        fs::write(&replica.segments[0].path, bytes).unwrap();
    };
    assert!(refusal(&[(0, 0)], make_old).contains("format of Kafka 0.10"));
}
