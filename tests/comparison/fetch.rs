//! Fetch without a session.

use std::time::Instant;

use protocol::messages::fetch::{FetchRequest, ReplicaState};
use protocol::records::Compression;
use protocol::{BrokerEpoch, BrokerId, LeaderEpoch, TopicId};

use crate::batches::{plain, sized};
use crate::requests::{Topic, delete_topics};
use crate::side::Side;

/// Longer than the client's patience, so a fetch that should not wait and does fails the test.
const FOR_EVER_MS: i32 = 600_000;

fn waiting(min_bytes: i32, request: FetchRequest) -> FetchRequest {
    FetchRequest { max_wait_ms: FOR_EVER_MS, min_bytes, ..request }
}

pub fn positions(side: &mut Side) {
    let topic = side.create("positions", 3, &[]);
    (0..3).for_each(|_| _ = side.call(&topic.produce(0, &plain(3))));
    side.call(&topic.delete_records(&[(0, 1)]));
    for isolation_level in [0, 1] {
        let mut ask = |label: &str, request| {
            let label = format!("{label}, isolation {isolation_level}");
            side.ask_all(&label, &FetchRequest { isolation_level, ..request });
        };
        for offset in [-1, 0, 1, 3, 4, 8, 9, 10, i64::MAX] {
            ask(&format!("offset {offset}"), topic.fetch(&[(0, offset)]));
        }
        ask("an empty partition", topic.fetch(&[(1, 0), (2, 1)]));
        ask("a missing partition", topic.fetch(&[(0, 6), (3, 0), (-1, 0)]));
        ask("a missing topic", Topic::missing("missing").fetch(&[(0, 0), (1, 0)]));
    }
    side.ask_all("nothing", &topic.fetch(&[]));
    side.ask_all("no name or id", &Topic { name: "".into(), id: TopicId::ZERO }.fetch(&[(0, 0)]));
    side.ask_all("a partition twice", &topic.fetch(&[(0, 3), (1, 0), (0, 6)]));
    side.ask_all("a rack", &FetchRequest { rack_id: "south".into(), ..topic.fetch(&[(0, 6)]) });
    for epoch in [-2, 0, 1].map(LeaderEpoch) {
        let request = topic.fetch_with(&[(0, 6)], |it| it.current_leader_epoch = epoch);
        side.ask_all(&format!("leader epoch {epoch}"), &request);
        for position in [(0, 0), (0, 6), (0, 9), (0, 12), (1, 0), (1, 2)] {
            let request = topic.fetch_with(&[position], |it| it.last_fetched_epoch = epoch);
            side.ask_all(&format!("last epoch {epoch} at {position:?}"), &request);
        }
    }
}

pub fn limits(side: &mut Side) {
    let topic = side.create("limits", 5, &[]);
    let batch = sized(Compression::None, 100);
    let size = batch.header.size_bytes() as i32;
    // Neighbours lie on different shards. The last stays empty.
    for index in [0, 1, 2, 3].repeat(3) {
        side.call(&topic.produce(index, &batch));
    }
    let orders = [[4, 0, 1, 2, 3], [3, 2, 4, 1, 0], [1, 3, 0, 2, 4]];
    for order in orders.map(|order| order.map(|index| (index, 0))) {
        for each in [0, 1, size - 1, size, 2 * size, 9 * size] {
            for max_bytes in [0, 1, size, 2 * size - 1, 2 * size, 4 * size, 7 * size, i32::MAX] {
                let request = topic.fetch_with(&order, |it| it.partition_max_bytes = each);
                let label = format!("{order:?}, {each} each, {max_bytes} in all");
                side.ask_latest(&label, &FetchRequest { max_bytes, ..request });
            }
        }
    }
    let request = topic.fetch_with(&[(0, 0), (1, 0)], |it| it.partition_max_bytes = 1);
    side.ask_all("one batch despite both limits", &FetchRequest { max_bytes: 1, ..request });

    let rolled = side.create("rolled", 1, &[("segment.bytes", "1048576")]);
    (0..2).for_each(|_| _ = side.call(&rolled.produce(0, &sized(Compression::None, 600_000))));
    let request = rolled.fetch_with(&[(0, 0)], |it| it.partition_max_bytes = i32::MAX);
    side.ask_latest("a segment's end stops both the read and the wait", &waiting(2 << 20, request));

    let request = topic.fetch_with(&[(0, 0)], |it| it.partition_max_bytes = size);
    let (max_wait_ms, start) = (if side.is_kafka() { 300 } else { FOR_EVER_MS }, Instant::now());
    side.ask_latest("more than fits", &FetchRequest { max_wait_ms, ..waiting(2 * size, request) });
    let has_waited = start.elapsed().as_millis() + 5 >= max_wait_ms as u128;
    side.differs("a wait for more than fits", has_waited, [true, false]);
}

pub fn long_polls(side: &mut Side) {
    let topic = side.create("polls", 2, &[]);
    let size = plain(1).header.size_bytes() as i32;
    let both = |offsets: [i64; 2]| topic.fetch(&[(0, offsets[0]), (1, offsets[1])]);
    let diverging = topic.fetch_with(&[(0, 5)], |it| it.last_fetched_epoch = LeaderEpoch(0));
    for (label, request) in [
        ("no minimum", waiting(0, both([0, 0]))),
        ("no time", FetchRequest { max_wait_ms: -1, ..waiting(1, both([0, 0])) }),
        ("no partitions", waiting(1, topic.fetch(&[]))),
        ("an error", waiting(1, both([0, 7]))),
        ("a fork", waiting(1, diverging)),
    ] {
        side.ask_all(&format!("{label}, so no wait"), &request);
    }
    let start = Instant::now();
    side.ask_latest("in vain", &FetchRequest { max_wait_ms: 200, ..waiting(1, both([0, 0])) });
    side.note("waited", start.elapsed().as_millis() >= 195);

    let mut other = side.connect();
    side.client.send(17, &waiting(1, both([0, 0])));
    other.call_latest(&topic.produce(1, &plain(1)));
    side.hear::<FetchRequest>("woken by a record", 17);

    side.client.send(17, &waiting(3 * size, both([0, 1])));
    [0, 1, 0].into_iter().for_each(|index| _ = other.call_latest(&topic.produce(index, &plain(1))));
    side.hear::<FetchRequest>("woken by enough bytes on two shards", 17);

    // The error depends on whether the fetch or the deletion comes first.
    side.client.send(12, &waiting(1, topic.fetch(&[(0, 2)])));
    other.call_latest(&delete_topics(&["polls"]));
    let code = side.client.receive::<FetchRequest>().responses[0].partitions[0].error_code;
    side.note("woken by a deletion", code.is_error());
    side.settle();
}

pub fn followers(side: &mut Side) {
    let topic = side.create("followed", 1, &[]);
    side.call(&topic.produce(0, &plain(1)));
    for (id, leader_epoch) in [(-2, -1), (-3, -1), (2, -1), (2, 0), (2, 1)] {
        let request = FetchRequest {
            replica_id: BrokerId(id),
            replica_state: ReplicaState { replica_id: BrokerId(id), replica_epoch: BrokerEpoch(1) },
            ..topic.fetch_with(&[(0, 0)], |it| it.current_leader_epoch = LeaderEpoch(leader_epoch))
        };
        side.ask_all(&format!("replica {id} in epoch {leader_epoch}"), &request);
    }
}
