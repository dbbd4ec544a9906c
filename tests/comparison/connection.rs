//! ApiVersions, the frames that end a connection, and the order of answers.

use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::messages::fetch::FetchRequest;
use protocol::messages::list_offsets::ListOffsetsRequest;
use protocol::messages::metadata::MetadataRequest;
use protocol::messages::produce::ProduceRequest;
use protocol::{ApiKey, BrokerId, decode_response};

use crate::batches::{idempotent, plain};
use crate::requests::{LATEST, metadata};
use crate::side::Side;

/// The keys that shardlog serves. Each must have the same versions as in Kafka.
const SERVED: &[i16] = &[
    0, 1, 2, 3, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28,
    29, 30, 31, 32, 33, 34, 35, 36, 37, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 55, 57, 60, 61, 64,
    65, 66, 68, 69, 74, 75, 80, 81, 94,
];

fn hello(name: &str, version: &str) -> ApiVersionsRequest {
    let (client_software_name, client_software_version) = (name.into(), version.into());
    ApiVersionsRequest { client_software_name, client_software_version, ..Default::default() }
}

pub fn api_versions(side: &mut Side) {
    let mut response = side.call(&hello("test", "1.0"));
    let has_features =
        (!response.supported_features.is_empty(), !response.finalized_features.is_empty());
    side.note("has features", has_features);
    response.api_keys.sort_by_key(|api| api.api_key.0);
    let (served, others): (Vec<_>, Vec<_>) =
        response.api_keys.into_iter().partition(|api| SERVED.contains(&api.api_key.0));
    side.note("ranges", served);
    let are_shardlogs_own =
        others.iter().all(|api| api.api_key.0 >= protocol::ApiKey::DESCRIBE_LAYOUT.0);
    side.differs("other APIs", are_shardlogs_own, [false, true]);

    for (name, version) in [("test", "1.0"), ("", "1"), ("a", ""), ("a b", "1"), ("a", "1-")] {
        side.ask_all(&format!("software {name:?} {version:?}"), &hello(name, version));
    }
    let own = side.call(&metadata(&[])).cluster_id;
    for (label, cluster_id, node_id) in [
        ("this broker", own.clone(), 1),
        ("another broker", own.clone(), 2),
        ("another cluster", Some("other".into()), 1),
        ("only a cluster", own, -1),
        ("only a broker", None, 1),
    ] {
        let node_id = BrokerId(node_id);
        side.ask_latest(label, &ApiVersionsRequest { cluster_id, node_id, ..hello("a", "1") });
    }
    for version in [6, 1000] {
        side.ask("a version from the future", version, &hello("a", "1"));
        side.ask("the connection stays open", version, &hello("a", "1"));
    }
}

/// A frame with a header of version 1 and a null client id.
fn frame(key: i16, version: i16, rest: &[u8]) -> Vec<u8> {
    let body =
        [&key.to_be_bytes()[..], &version.to_be_bytes(), b"\0\0\0\x07\xff\xff", rest].concat();
    [&(body.len() as i32).to_be_bytes()[..], &body].concat()
}

fn is_answered(side: &mut Side, frame: &[u8]) -> bool {
    side.client.send_bytes(frame);
    let received = side.client.try_receive_frame();
    side.unless_closed(received).is_some()
}

pub fn closes(side: &mut Side) {
    for (label, frame) in [
        ("a sound frame", frame(3, 1, b"\0\0\0\0")),
        ("bytes after the body", frame(3, 1, b"\0\0\0\0more")),
        ("an unknown key", frame(999, 0, b"")),
        ("a negative key", frame(-1, 0, b"")),
        ("a removed key", frame(4, 0, b"")),
        ("a controller's key", frame(52, 0, b"\0\0\x01\0")),
        ("a negative version", frame(3, -1, b"\0\0\0\0")),
        ("ApiVersions at a negative version", frame(18, -1, b"")),
        ("ApiVersions with an unreadable body", frame(18, 99, b"\0\xff\xff")),
        ("no body", frame(3, 1, b"")),
        ("a count beyond the frame", frame(3, 1, b"\x7f\xff\xff\xff")),
        ("a string beyond the frame", frame(3, 1, b"\0\0\0\x01\0\x09a")),
        ("null where it may not be", frame(3, 0, b"\xff\xff\xff\xff")),
        ("half a header", b"\0\0\0\x03\0\x03\0".into()),
        ("an empty frame", b"\0\0\0\0".into()),
        ("a negative size", b"\xff\xff\xff\xff".into()),
        ("a size over the limit", b"\x7f\0\0\0".into()),
    ] {
        let is_answered = is_answered(side, &frame);
        side.note(label, is_answered);
    }
    let apis = side.call(&hello("a", "1")).api_keys;
    for api in apis.iter().filter(|api| SERVED.contains(&api.api_key.0)) {
        // Zeros are an empty body at most versions.
        for version in [api.min_version - 1, api.max_version + 1] {
            let is_answered = is_answered(side, &frame(api.api_key.0, version, &[0; 64]));
            side.note(&format!("{} at version {version}", api.api_key), is_answered);
        }
    }
    let topic = side.create("old-produce", 1, &[]);
    for version in 0..3 {
        side.ask("Produce is advertised but refused", version, &topic.produce(0, &plain(1)));
    }
    let is_answered =
        is_answered(side, &frame(ApiKey::DESCRIBE_DELEGATION_TOKEN.0, 1, b"\0\0\0\0"));
    side.differs("an API that is not built", is_answered, [true, false]);
}

pub fn headers(side: &mut Side) {
    let unknown_tag = b"\x01\x63\x02ab";
    let body = [&unknown_tag[..], b"\x01\0\0", unknown_tag].concat();
    side.client.send_bytes(&frame(3, 12, &body));
    let frame = side.client.try_receive_frame().expect("no answer");
    let (correlation_id, response) = decode_response::<MetadataRequest>(&frame, 12).unwrap();
    side.note("unknown tags", (correlation_id, response.brokers.len(), response.topics));
}

pub fn order(side: &mut Side) {
    let topic = side.create("order", 4, &[]);
    let parked = FetchRequest { max_wait_ms: 100, min_bytes: 1, ..topic.fetch(&[(0, 0)]) };
    side.client.send(12, &parked);
    for sequence in 0..10 {
        (0..4).for_each(|p| side.client.send(9, &topic.produce(p, &idempotent(1, 0, sequence, 1))));
    }
    side.client.send(7, &topic.list_offsets(&[0, 1, 2, 3].map(|index| (index, LATEST))));

    side.hear::<FetchRequest>("a parked fetch does not see what follows it", 12);
    (0..40).for_each(|count| _ = side.hear::<ProduceRequest>(&format!("produce {count}"), 9));
    side.hear::<ListOffsetsRequest>("a request sees all that precedes it", 7);
}
