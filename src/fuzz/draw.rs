//! Turns a fuzzer's bytes into the values of a request: mostly names and numbers that mean something
//! to the broker, so that a request gets past its first check. Zeros give the most ordinary ones.

use bytes::{Buf, Bytes};
use protocol::arbitrary::Source;
use protocol::messages::consumer_protocol_subscription::ConsumerProtocolSubscription;
use protocol::records::{BatchBuilder, Compression};
use protocol::{ProducerEpoch, ProducerId, Str, Uuid, encode_versioned};

use super::batches;
use super::node::NOW_MS;

/// Texts, each with the words by which a field's name, or else its message's, asks for them.
#[rustfmt::skip]
const TEXTS: &[(&[&str], &[&str])] = &[
    (&["group", "key"], &["g", "n", "other", "x", "producer_byte_rate", "request_percentage", "connection_creation_rate"]),
    (&["transactional"], &["x", "y"]),
    (&["protocol_type"], &["consumer", "connect"]),
    (&["protocol", "Protocol", "assignor"], &["range", "uniform"]),
    (&["regex", "pattern"], &["t|c", ".*", "(", "(a*)*b{99}"]),
    (&["path", "log_dir"], &["/one", "/two", "/one/.."]),
    (&["principal"], &["User:a", "User:*"]),
    (&["host"], &["*", "10.0.0.2", "::1"]),
    (&["entity_type"], &["user", "client-id", "ip"]),
    (&["feature"], &["group.version", "transaction.version", "shardlog.version"]),
    (&["mechanism"], &["PLAIN", "SCRAM-SHA-256"]),
    (&["resource_name"], &["t", "1", "", "g", "kafka-cluster"]),
    (&["value"], &["1", "0", "-1", "9223372036854775807", "2147483647", "compact", "true", "0.5", "zstd", "0:1", "LogAppendTime"]),
    (&["AlterableConfig", "TopicConfig", "configuration"], &[
        "retention.ms", "retention.bytes", "segment.ms", "segment.bytes", "segment.jitter.ms", "segment.index.bytes",
        "cleanup.policy", "flush.ms", "flush.messages", "max.message.bytes", "min.insync.replicas", "compression.type",
        "index.interval.bytes", "delete.retention.ms", "min.compaction.lag.ms", "max.compaction.lag.ms",
        "file.delete.delay.ms", "message.timestamp.type", "message.timestamp.before.max.ms", "message.timestamp.after.max.ms",
        "leader.replication.throttled.replicas", "leader.replication.throttled.rate", "replica.alter.log.dirs.io.max.bytes.per.second",
        "log.retention.ms", "log.roll.ms", "log.cleaner.backoff.ms", "max.connections", "max.connection.creation.rate",
        "producer.id.expiration.ms", "consumer.session.timeout.ms", "consumer.heartbeat.interval.ms",
    ]),
    (&[""], &["t", "c", "new", "__consumer_offsets", "__transaction_state", "", "..", "a/\n\0"]),
];

/// What the broker has made up.
#[derive(Clone, Default)]
pub(super) struct Known {
    pub(super) topic_ids: Vec<Uuid>,
    pub(super) member_id: Str,
}

pub(crate) struct Draw<'a> {
    rest: &'a [u8],
    known: &'a Known,
    message: &'static str,
    field: &'static str,
}

impl<'a> Draw<'a> {
    pub(super) fn new(input: &'a [u8], known: &'a Known) -> Self {
        Self { rest: input, known, message: "", field: "" }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.rest.is_empty()
    }

    pub(super) fn pick<'b, T>(&mut self, all: &'b [T]) -> &'b T {
        &all[usize::from(self.below(all.len() as u8))]
    }

    fn raw(&mut self) -> &'a [u8] {
        let len = usize::from(self.below(40)).min(self.rest.len());
        self.rest.split_off(..len).unwrap_or_default()
    }

    fn batch(&mut self) -> Bytes {
        let mut builder = BatchBuilder::new(*self.pick(&Compression::ALL));
        let kind = self.below(3);
        if kind > 0 {
            let (id, epoch) = (ProducerId(self.number(64)), ProducerEpoch(self.number(16) as i16));
            builder = builder.producer(id, epoch, self.number(32) as i32);
        }
        if kind > 1 {
            builder = builder.transactional();
        }
        for _ in 0..=self.below(3) {
            let timestamp_ms = if self.below(4) < 3 { NOW_MS } else { self.number(64) };
            let [key, value] = [(); 2].map(|()| *self.pick(&[Some(&b"a"[..]), Some(b"b"), None]));
            builder.push(timestamp_ms, key, value);
        }
        let mut bytes = builder.finish().to_bytes().to_vec();
        if self.below(4) == 3 {
            let place = usize::from(self.below(bytes.len().min(255) as u8));
            bytes[place] = self.number(8) as u8;
            batches::mend(&mut bytes);
        }
        bytes.into()
    }
}

impl Source for Draw<'_> {
    fn enter(&mut self, message: &'static str, field: &'static str) {
        (self.message, self.field) = (message, field);
    }

    fn below(&mut self, count: u8) -> u8 {
        self.rest.try_get_u8().unwrap_or(0) % count
    }

    fn number(&mut self, bits: u32) -> i64 {
        let (min, max) = (i64::MIN >> (64 - bits), i64::MAX >> (64 - bits));
        let usual = match self.field {
            "resource_type" => 2,
            "acks" | "replication_factor" | "broker_ids" | "replicas" | "broker_id" => 1,
            "replica_id" | "current_leader_epoch" | "session_epoch" => -1,
            "iterations" => 4096,
            field if field.ends_with("_ms") || field.ends_with("max_bytes") => 10_000,
            _ => 0,
        };
        *self.pick(&[usual, usual, usual, 1, 1, 0, 2, 3, 4, 8, 32, -1, -2, -3, min, max, max - 1])
    }

    fn real(&mut self) -> f64 {
        *self.pick(&[1e6, 1.0, 0.0, -1.0, 1e-300, f64::MAX, f64::INFINITY, f64::NAN])
    }

    fn uuid(&mut self) -> Uuid {
        let place = usize::from(self.below(6));
        self.known.topic_ids.get(place).copied().unwrap_or(Uuid([place as u8 % 2; 16]))
    }

    fn text(&mut self) -> Str {
        let has =
            |name: &'static str| move |it: &&(&[&str], _)| it.0.iter().any(|w| name.contains(w));
        match self.below(16) {
            15 => return String::from_utf8_lossy(self.raw()).into(),
            14 => return "l".repeat(*self.pick(&[249, 250, 32_767])).into(),
            _ if self.field.contains("member") || self.field.contains("instance") => {
                return (*self.pick(&[self.known.member_id.as_str(), "m", "", "z"])).into();
            }
            _ => {}
        }
        let special = &TEXTS[..TEXTS.len() - 1];
        let found = special.iter().find(has(self.field)).or(TEXTS.iter().find(has(self.message)));
        (*self.pick(found.expect("the last suits any name").1)).into()
    }

    fn bytes(&mut self) -> Bytes {
        match (self.below(8), self.field) {
            (..7, "records") => self.batch(),
            (..7, "metadata") => subscription(),
            (..7, _) => vec![1; 32].into(),
            _ => Bytes::copy_from_slice(self.raw()),
        }
    }
}

pub(super) fn subscription() -> Bytes {
    let topics = vec!["t".into()];
    encode_versioned(&ConsumerProtocolSubscription { topics, ..Default::default() }, 3, i16::MAX)
}
