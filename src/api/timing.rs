//! Timing a request through its stages, for the metrics.

use std::net::IpAddr;

use protocol::{ApiKey, ErrorCode};

use crate::host::{Host, Stamp};
use crate::node::{Produced, Served, Shard, Spent, Stage};

/// What a handler tells of its reply.
#[derive(Default)]
pub(super) struct Account {
    /// Each once.
    pub(super) errors: Vec<ErrorCode>,
    /// These two are only a fetch's.
    pub(super) spent: Spent,
    pub(super) is_for_follower: bool,
}

/// Times any request but a produce.
pub(super) struct Stopwatch<'a, H: Host> {
    shard: &'a Shard<H>,
    client: IpAddr,
    kind: Served,
    last: Stamp,
    queue_us: u32,
}

/// Times a produce.
#[derive(Clone, Copy)]
pub(super) struct ProduceTimes {
    pub(super) client: IpAddr,
    pub(super) received: Stamp,
    pub(super) checked: Stamp,
}

impl<'a, H: Host> Stopwatch<'a, H> {
    pub(super) fn start(shard: &'a Shard<H>, client: IpAddr, key: ApiKey) -> Self {
        let kind = if key == ApiKey::FETCH { Served::FetchConsumer } else { Served::Other(key) };
        let mut stopwatch = Self { shard, client, kind, last: Stamp::default(), queue_us: 0 };
        stopwatch.lap();
        stopwatch
    }

    pub(super) fn had_its_turn(&mut self) {
        self.queue_us = self.lap();
    }

    pub(super) fn answered(&mut self, account: &Account) {
        let Account { errors, spent, is_for_follower } = account;
        if *is_for_follower {
            self.kind = Served::FetchFollower;
        }
        let mut spent = *spent;
        spent[self.kind.handling()] = self.lap().saturating_sub(spent.total_us());
        spent[Stage::Queue] = self.queue_us;
        self.shard.count_request(self.kind, self.client, &spent);
        if !errors.is_empty() {
            self.shard.count_errors(self.kind, errors);
        }
    }

    pub(super) fn sent(mut self) {
        let micros = self.lap();
        self.shard.count_send(self.kind, self.client, micros);
    }

    /// Off the data path it reads the real clock, which also sees what takes a single round.
    fn lap(&mut self) -> u32 {
        let now = match self.kind {
            Served::Other(_) => self.shard.host.fresh_stamp(),
            _ => self.shard.host.stamp(),
        };
        now.micros_since(std::mem::replace(&mut self.last, now))
    }
}

impl ProduceTimes {
    /// `in_turn` is when the produces before it had their answers.
    pub(super) fn count<H: Host>(self, shard: &Shard<H>, in_turn: Stamp, answers: &[Produced]) {
        if shard.settings.status.listener.is_none() {
            return;
        }
        let away_us = shard.host.stamp().micros_since(self.checked);
        let passage = |produced: &Produced| match produced {
            Produced::Stored { passage_us, .. } => *passage_us,
            Produced::Refused(ErrorCode::REQUEST_TIMED_OUT, _) => [0, 0, away_us],
            _ => [0; 3],
        };
        let total = |parts: &[u32; 3]| parts.iter().copied().fold(0, u32::saturating_add);
        let slowest = answers.iter().map(passage).max_by_key(total).unwrap_or_default();
        let [held_us, disk_us, replication_us] = slowest;
        let rest_us = away_us.saturating_sub(total(&slowest));
        let behind_us = in_turn.micros_since(self.checked).saturating_sub(total(&slowest));

        let mut spent = Spent::default();
        spent[Stage::Queue] = held_us + behind_us;
        spent[Stage::Work] = self.checked.micros_since(self.received);
        spent[Stage::Hop] = rest_us.saturating_sub(behind_us);
        (spent[Stage::Disk], spent[Stage::Replication]) = (disk_us, replication_us);
        shard.count_request(Served::Produce, self.client, &spent);
    }
}
