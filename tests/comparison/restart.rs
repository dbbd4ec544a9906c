//! What a restart keeps, and the new leader epoch that it brings.

use harness::eventually;
use protocol::LeaderEpoch;
use protocol::records::Compression;

use crate::batches::{THEN_MS, idempotent, plain, timed};
use crate::requests::{EARLIEST, LATEST, MAX_TIMESTAMP, TOPIC, describe, metadata};
use crate::side::Side;

pub fn epochs_and_producers(side: &mut Side) {
    // Written in both epochs, in the first only, in the second only, and cut back to the second.
    let topic = side.create("restarted", 4, &[("retention.bytes", "1000000")]);
    let all = [0, 1, 2, 3];
    for index in [0, 1, 3] {
        side.call(&topic.produce(index, &plain(3)));
    }
    side.call(&topic.delete_records(&[(1, 1)]));
    // A producer whose records are old may be forgotten.
    let stamped = side.create("remembered", 1, &[("message.timestamp.type", "LogAppendTime")]);
    side.call(&stamped.produce(0, &idempotent(1, 0, 0, 3)));

    side.restart();
    eventually("the leaders", || {
        let mut request = topic.list_offsets(&all.map(|index| (index, LATEST)));
        request.topics.extend(stamped.list_offsets(&[(0, LATEST)]).topics);
        side.call(&request)
            .topics
            .iter()
            .flat_map(|it| &it.partitions)
            .all(|it| !it.error_code.is_error())
    });
    side.ask_all("metadata", &metadata(&["restarted"]));
    side.ask_latest("settings", &describe(TOPIC, "restarted", &[]));
    side.ask_latest("a duplicate", &stamped.produce(0, &idempotent(1, 0, 0, 3)));
    side.ask_latest("a gap", &stamped.produce(0, &idempotent(1, 0, 4, 1)));
    side.ask_latest("the next", &stamped.produce(0, &idempotent(1, 0, 3, 2)));
    side.call(&topic.produce(0, &plain(2)));
    side.call(&topic.produce(2, &plain(2)));
    side.call(&topic.produce(3, &timed(Compression::None, &[8, 9])));
    side.call(&topic.delete_records(&[(3, 4)]));

    side.ask_latest("records", &topic.fetch(&[(0, 0), (1, 1), (2, 0), (3, 4)]));
    for timestamp in [EARLIEST, LATEST, MAX_TIMESTAMP, THEN_MS + 1] {
        let request = topic.list_offsets(&all.map(|index| (index, timestamp)));
        side.ask_latest(&format!("offsets at {timestamp}"), &request);
    }
    for epoch in 0..=3 {
        let request =
            topic.fetch_with(&[(0, 5)], |it| it.current_leader_epoch = LeaderEpoch(epoch));
        side.ask_all(&format!("a fetch in epoch {epoch}"), &request);
        for index in all {
            let label = format!("partition {index}, epoch {epoch}");
            side.ask_all(&format!("{label}, its end"), &topic.epoch_end(index, -1, epoch));
            for offset in [0, 3, 4, 6] {
                let request = topic.fetch_with(&[(index, offset)], |it| {
                    it.last_fetched_epoch = LeaderEpoch(epoch)
                });
                side.ask_latest(&format!("{label} before offset {offset}"), &request);
            }
        }
    }
}
