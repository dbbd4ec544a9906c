//! ListOffsets, OffsetForLeaderEpoch and DeleteRecords.

use protocol::messages::delete_records::DeleteRecordsRequest;
use protocol::messages::list_offsets::ListOffsetsRequest;
use protocol::records::Compression;
use protocol::{BrokerId, LeaderEpoch, Request};

use crate::batches::{THEN_MS, plain, timed};
use crate::requests::{EARLIEST, LATEST, MAX_TIMESTAMP, Topic};
use crate::side::Side;

pub fn list_offsets(side: &mut Side) {
    // A partition for each codec, one that has lost its first records, and an empty one.
    let topic = side.create("offsets", 7, &[]);
    for (index, codec) in (0..).zip(Compression::ALL.into_iter().chain([Compression::None])) {
        for times_ms in [&[10, 30, 20][..], &[5, 15], &[40, 70, 70, 60], &[70, 50]] {
            side.call(&topic.produce(index, &timed(codec, times_ms)));
        }
    }
    side.call(&topic.delete_records(&[(5, 2)]));
    let times = [0, 10, 11, 20, 30, 31, 55, 70, 71].map(|ms| THEN_MS + ms);
    for timestamp in (-7..=0).chain(times).chain([i64::MAX]) {
        let request = topic.list_offsets(&Vec::from_iter((-1..8).map(|index| (index, timestamp))));
        side.ask_all(&format!("at {timestamp}"), &request);
        for (replica_id, isolation_level) in [(-1, 1), (-2, 0), (2, 0)] {
            let label =
                format!("at {timestamp}, replica {replica_id}, isolation {isolation_level}");
            let replica_id = BrokerId(replica_id);
            side.ask_latest(
                &label,
                &ListOffsetsRequest { replica_id, isolation_level, ..request.clone() },
            );
        }
    }
    side.ask_all("twice", &topic.list_offsets(&[(0, LATEST), (1, LATEST), (0, EARLIEST)]));
    side.ask_all("no partitions", &topic.list_offsets(&[]));
    side.ask_all("a missing topic", &Topic::missing("missing").list_offsets(&[(0, LATEST)]));
    for epoch in [-2, 0, 1] {
        let mut request = topic.list_offsets(&[(0, LATEST)]);
        request.topics[0].partitions[0].current_leader_epoch = LeaderEpoch(epoch);
        side.ask_all(&format!("leader epoch {epoch}"), &request);
    }
}

pub fn epoch_ends(side: &mut Side) {
    let topic = side.create("epoch-ends", 2, &[]);
    side.call(&topic.produce(0, &plain(3)));
    for index in 0..3 {
        for current in -2..=1 {
            for wanted in -2..=1 {
                let label = format!("partition {index} in epoch {current}, the end of {wanted}");
                side.ask_all(&label, &topic.epoch_end(index, current, wanted));
            }
        }
    }
    side.ask_all("a missing topic", &Topic::missing("missing").epoch_end(0, -1, 0));
}

pub fn delete_records(side: &mut Side) {
    let topic = side.create("trimmed", 3, &[]);
    for (index, version) in (0..).zip(DeleteRecordsRequest::VERSIONS) {
        side.call(&topic.produce(index, &timed(Compression::None, &[1, 9, 2])));
        side.call(&topic.produce(index, &timed(Compression::None, &[3, 4, 5])));
        for offset in [0, 2, 1, 7, -2, 4, -1, 6] {
            let label = format!("before {offset}");
            side.ask(&label, version, &topic.delete_records(&[(index, offset)]));
            for timestamp in [EARLIEST, 0] {
                let label = format!("{label} of {index}, then at {timestamp}");
                side.ask_latest(&label, &topic.list_offsets(&[(index, timestamp)]));
            }
            side.ask_latest(&format!("{label} of {index}, then read"), &topic.fetch(&[(index, 2)]));
        }
    }
    let latest =
        side.call(&topic.list_offsets(&[(0, MAX_TIMESTAMP)])).topics[0].partitions[0].offset.0;
    side.differs("the greatest timestamp has been deleted", latest, [1, -1]);
    side.ask_all("written again", &topic.produce(0, &plain(1)));
    side.ask_all("missing partitions", &topic.delete_records(&[(9, 0), (1, 0), (-1, 0)]));
    side.ask_all("a partition twice", &topic.delete_records(&[(0, 9), (0, 7)]));
    side.ask_all("no partitions", &topic.delete_records(&[]));
    side.ask_all("a missing topic", &Topic::missing("missing").delete_records(&[(0, 0)]));
    for (number, policy) in ["compact", "compact,delete", ""].into_iter().enumerate() {
        let topic = side.create(&format!("policy-{number}"), 1, &[("cleanup.policy", policy)]);
        side.call(&topic.produce(0, &plain(2)));
        side.ask_all(&format!("policy {policy:?}"), &topic.delete_records(&[(0, 1)]));
    }
}
