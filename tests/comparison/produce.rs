//! Produce with sound batches, and what a topic's settings make of them.

use protocol::messages::list_offsets::ListOffsetsRequest;
use protocol::messages::produce::ProduceRequest;
use protocol::records::{BatchBuilder, BatchHeader, Compression};
use protocol::{Records, Request, TopicId};

use crate::batches::{THEN_MS, batch, edited, holding, plain, raw_snappy, sized, timed};
use crate::requests::{LATEST, SET, TOPIC, Topic, delete_topics, edit};
use crate::side::Side;

pub fn routing(side: &mut Side) {
    let (topic, other) = (side.create("routed", 4, &[]), side.create("routed-too", 1, &[]));
    let records = Some(plain(2).to_bytes());
    let mut request =
        topic.produce_bytes(&[3, 0, 9, 2, -1, 1].map(|index| (index, records.clone())));
    for topic in [&other, &Topic::missing("missing")] {
        request.topic_data.extend(topic.produce(0, &plain(1)).topic_data);
    }
    side.ask_all("many partitions", &request);
    side.ask_all("no partitions", &topic.produce_bytes(&[]));
    side.ask_all("no topics", &ProduceRequest { topic_data: Vec::new(), ..request });
    let nameless = Topic { name: "".into(), id: TopicId::ZERO };
    side.ask_all("no name or id", &nameless.produce(0, &plain(1)));
    side.ask_all("an illegal name", &Topic::missing("a b").produce(0, &plain(1)));
    let mixed = topic.produce_bytes(&[(0, records), (1, Some("rubbish".into()))]);
    side.ask_all("one good and one bad", &mixed);
    side.ask_latest("stored", &topic.fetch(&[(0, 0), (1, 0), (2, 0), (3, 0)]));

    let late = side.call(&topic.produce(0, &timed(Compression::None, &[10 * THEN_MS])));
    let start = late.responses[0].partition_responses[0].log_start_offset.0;
    side.differs("the log's start, beside an error", start, [0, -1]);
    let twice = side.create("routed-twice", 1, &[]);
    side.call(&twice.produce_bytes(&[1, 2].map(|count| (0, Some(plain(count).to_bytes())))));
    let end = side.call(&twice.list_offsets(&[(0, LATEST)])).topics[0].partitions[0].offset.0;
    side.differs("a partition twice", end, [2, 3]);

    let internal = side.create("__share_group_state", 1, &[]);
    side.ask_all("an internal topic", &internal.produce(0, &plain(1)));
    side.ask_all("deleting from an internal topic", &internal.delete_records(&[(0, 0)]));
    side.call(&delete_topics(&[&internal.name]));
    side.settle();
}

pub fn acks(side: &mut Side) {
    let topic = side.create("acks", 1, &[]);
    let demanding = side.create("acks-of-two", 1, &[("min.insync.replicas", "2")]);
    let with =
        |acks, topic: &Topic, index| ProduceRequest { acks, ..topic.produce(index, &plain(1)) };
    for acks in [1, -1, 2, -2] {
        side.ask_all(&format!("acks {acks}"), &with(acks, &topic, 0));
        side.ask_all(&format!("acks {acks}, no such partition"), &with(acks, &topic, 1));
        side.ask_all(&format!("acks {acks}, too few replicas"), &with(acks, &demanding, 0));
    }
    for version in ProduceRequest::VERSIONS {
        side.client.send_one_way(version, &with(0, &topic, 0));
        side.client.send(7, &topic.list_offsets(&[(0, LATEST)]));
        side.hear::<ListOffsetsRequest>(&format!("acks 0 at version {version} has no answer"), 7);

        side.ask("acks 0, no such partition", version, &with(0, &topic, 1));
        let bad = topic.produce_bytes(&[(0, Some("rubbish".into()))]);
        side.ask("acks 0, a bad batch", version, &ProduceRequest { acks: 0, ..bad });
    }
}

pub fn codecs(side: &mut Side) {
    for target in ["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"] {
        let topic = side.create(&format!("codec-{target}"), 6, &[("compression.type", target)]);
        let raw = holding(Compression::Snappy, 1, &raw_snappy(&plain(1).records));
        let batches = Compression::ALL.map(|codec| batch(codec, 3));
        for (index, batch) in (0..).zip(batches.iter().chain([&raw])) {
            let label = format!("batch {index} to {target}");
            side.ask_all(&label, &topic.produce(index, batch));
            let mut fetched =
                side.ask_latest(&format!("{label}, read"), &topic.fetch(&[(index, 0)]));
            let Some(Records::Bytes(bytes)) = fetched.responses[0].partitions[0].records.take()
            else {
                panic!("the records are null");
            };
            side.note(
                &format!("{label}, kept"),
                bytes[BatchHeader::BYTES..].starts_with(&batch.records),
            );
        }
        side.ask_all(&format!("{target}, by old consumers"), &topic.fetch(&[(0, 0), (4, 0)]));
    }
}

pub fn timestamps(side: &mut Side) {
    let created = side.create("create-time", 1, &[]);
    let cleared = side.create("cleared-time", 5, &[]);
    let stamped = side.create("append-time", 1, &[("message.timestamp.type", "LogAppendTime")]);
    let bounded = side.create("recent-time", 1, &[("message.timestamp.before.max.ms", "1000")]);
    for topic in [&created, &stamped, &bounded] {
        for codec in [Compression::None, Compression::Lz4] {
            let claiming =
                |ms| edited(timed(codec, &[5, 9, 2]), |it| it.header.max_timestamp_ms = ms);
            for (label, batch) in [
                ("out of order", timed(codec, &[5, 9, 2])),
                ("a maximum of -1", claiming(-1)),
                ("too high a maximum", claiming(THEN_MS + 99)),
                ("no timestamp", timed(codec, &[-THEN_MS - 1])),
                ("before 1970", timed(codec, &[-THEN_MS - 5])),
                ("far in the future", timed(codec, &[0, 10 * THEN_MS, 1, 10 * THEN_MS])),
            ] {
                side.ask_all(
                    &format!("{}, {codec:?}, {label}", topic.name),
                    &topic.produce(0, &batch),
                );
            }
        }
        side.ask_latest(&topic.name, &topic.fetch(&[(0, 0)]));
    }
    side.ask_all("the first stamped record", &stamped.list_offsets(&[(0, THEN_MS + 100)]));
    let flagged = edited(plain(2), |batch| batch.header.attributes |= 1 << 3);
    side.ask_all("stamped by the producer", &stamped.produce(0, &flagged));
    for (index, codec) in (0..).zip(Compression::ALL) {
        let flagged = edited(batch(codec, 2), |batch| batch.header.attributes |= 1 << 3);
        side.ask_latest(
            &format!("a stamp that is not due, {codec:?}"),
            &cleared.produce(index, &flagged),
        );
        side.ask_latest(&format!("is cleared, {codec:?}"), &cleared.fetch(&[(index, 0)]));
    }
}

pub fn topic_rules(side: &mut Side) {
    let limit = sized(Compression::None, 500).header.size_bytes().to_string();
    let small = side.create("small", 1, &[("max.message.bytes", &limit)]);
    side.ask_all("at the limit", &small.produce(0, &sized(Compression::None, 500)));
    side.ask_all("over the limit", &small.produce(0, &sized(Compression::None, 501)));
    let shrunk = small.produce(0, &sized(Compression::Gzip, 5000));
    side.ask_all("under it when compressed", &shrunk);
    for (label, key, value) in [
        ("over it when stored", "compression.type", "uncompressed"),
        ("a record over its own limit", "max.decompressed.message.bytes", "1000"),
    ] {
        side.call(&edit(TOPIC, "small", &[(key, SET, Some(value))]));
        side.settle();
        side.ask_all(label, &shrunk);
    }

    let short = [("segment.bytes", "1048576"), ("max.message.bytes", "2000000")];
    let short = side.create("short-segments", 1, &short);
    side.ask_latest("larger than a segment", &short.produce(0, &sized(Compression::None, 1 << 20)));

    let compacted = side.create("keyed", 1, &[("cleanup.policy", "compact")]);
    for codec in [Compression::None, Compression::Gzip] {
        for (label, late_ms) in [("null keys", 0), ("null keys and a bad time", 10 * THEN_MS)] {
            let mut builder = BatchBuilder::new(codec);
            builder.push(THEN_MS, None, Some(b"value"));
            builder.push(THEN_MS + late_ms, Some(b""), None);
            builder.push(THEN_MS, None, None);
            side.ask_all(&format!("{label}, {codec:?}"), &compacted.produce(0, &builder.finish()));
        }
    }
}
