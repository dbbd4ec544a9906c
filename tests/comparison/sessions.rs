//! Incremental fetch sessions.

use protocol::messages::fetch::{FetchRequest, ForgottenTopic};
use protocol::{ErrorCode, PartitionIndex, Request};

use crate::batches::plain;
use crate::requests::{Topic, delete_topics};
use crate::side::Side;

const VERSIONS: std::ops::RangeInclusive<i16> = 7..=*FetchRequest::VERSIONS.end();

/// A client's view of its session.
struct Session {
    version: i16,
    id: i32,
    epoch: i32,
}

impl Session {
    fn new(version: i16) -> Self {
        Self { version, id: 0, epoch: 0 }
    }

    /// Sends the session's next request, the first of which opens it.
    fn next(&mut self, side: &mut Side, label: &str, request: FetchRequest) {
        self.id = side.ask(label, self.version, &within(self.id, self.epoch, request)).session_id;
        self.epoch += 1;
    }
}

fn within(session_id: i32, session_epoch: i32, request: FetchRequest) -> FetchRequest {
    FetchRequest { session_id, session_epoch, ..request }
}

fn forget(topic: &Topic, indexes: &[i32]) -> FetchRequest {
    let partitions = indexes.iter().copied().map(PartitionIndex).collect();
    let forgotten = ForgottenTopic { topic: topic.name.clone(), topic_id: topic.id, partitions };
    FetchRequest { forgotten_topics_data: vec![forgotten], ..Default::default() }
}

pub fn life(side: &mut Side) {
    let topic = side.create("sessions", 2, &[]);
    let (full, same) = (|| topic.fetch(&[(0, 0), (1, 0)]), || topic.fetch(&[]));
    for version in VERSIONS {
        let mut ask = |label, id, epoch, request| {
            side.ask(label, version, &within(id, epoch, request)).session_id
        };
        ask("an unknown session", 12345, 1, full());
        ask("an epoch without a session", 0, 1, full());
        let id = ask("opened", 0, 0, full());
        ask("an epoch too high", id, 2, same());
        ask("continued", id, 1, same());
        ask("an epoch too low", id, 1, same());
        ask("a fetch beside it", 0, -1, full());
        ask("continued again", id, 2, same());
        let new = ask("replaced", id, 0, full());
        ask("the replaced one", id, 3, same());
        ask("closed", new, -1, full());
        ask("the closed one", new, 1, same());
        let id = ask("opened to be emptied", 0, 0, full());
        ask("emptied", id, 1, forget(&topic, &[0, 1]));
        ask("the emptied one", id, 2, same());
        let id = ask("opened with nothing", 0, 0, same());
        ask("filled", id, 1, full());
    }
    for (opened, continued) in [(12, 13), (13, 12)] {
        let id = side.client.call(opened, &within(0, 0, full())).session_id;
        side.ask("between names and ids", continued, &within(id, 1, same()));
    }
    let id = side.call(&within(0, 0, full())).session_id;
    let code = side.connect().call_latest(&within(id, 1, same())).error_code;
    let expected = [ErrorCode::NONE, ErrorCode::FETCH_SESSION_ID_NOT_FOUND];
    side.differs("continued on another connection", code, expected);
}

pub fn changes(side: &mut Side) {
    for version in VERSIONS {
        let topic = side.create(&format!("changes-{version}"), 3, &[]);
        let (mut session, same) = (Session::new(version), || topic.fetch(&[]));
        session.next(side, "opened", topic.fetch(&[(0, 0), (1, 0)]));
        session.next(side, "no news", same());
        side.call(&topic.produce(1, &plain(2)));
        session.next(side, "records", same());
        session.next(side, "the same records", same());
        session.next(side, "moved on", topic.fetch(&[(1, 2)]));
        side.call(&topic.delete_records(&[(1, 1)]));
        session.next(side, "a new start", same());
        session.next(side, "added", topic.fetch(&[(2, 0)]));
        session.next(side, "an error", topic.fetch(&[(0, 5)]));
        session.next(side, "the same error", same());
        session.next(side, "mended", topic.fetch(&[(0, 0)]));
        session.next(side, "a missing partition", topic.fetch(&[(9, 0)]));
        side.call(&topic.produce(2, &plain(1)));
        session.next(side, "forgotten", forget(&topic, &[1, 2, 9]));

        side.call(&delete_topics(&[&topic.name]));
        side.settle();
        session.next(side, "deleted", same());
        side.create(&topic.name, 1, &[]);
        session.next(side, "recreated", same());
    }
}

pub fn fairness(side: &mut Side) {
    let topic = side.create("fairness", 4, &[]);
    (0..4).for_each(|index| _ = side.call(&topic.produce(index, &plain(1))));
    let mut session = Session::new(*VERSIONS.end());
    let narrow = |request| FetchRequest { max_bytes: 1, ..request };
    session.next(side, "opened", narrow(topic.fetch(&[(2, 0), (0, 0), (1, 0), (3, 0)])));
    for turn in 0..6 {
        session.next(side, &format!("turn {turn}"), narrow(topic.fetch(&[])));
    }
}
