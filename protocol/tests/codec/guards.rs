//! Requests that no honest client sends.

use bytes::Bytes;
use protocol::messages::metadata::MetadataRequest;
use protocol::messages::produce::ProduceRequest;
use protocol::{DecodeError, Request, decode_request, decode_weighed};

fn frame<R: Request>(version: i16, body: &[&[u8]]) -> Bytes {
    let tags: &[u8] = if version >= R::FLEXIBLE_FROM { &[0] } else { &[] };
    let header = [&R::KEY.0.to_be_bytes()[..], &version.to_be_bytes(), &[0; 6], tags];
    [&header, body].concat().concat().into()
}

/// The reason that a request is refused, which must be found in a few kilobytes of memory.
fn refusal<R: Request>(version: i16, body: &[&[u8]]) -> DecodeError {
    let frame = frame::<R>(version, body);
    let mut error = None;
    let allocations = allocation_counter::measure(|| error = decode_request::<R>(&frame).err());
    assert!(allocations.bytes_total < 16 * 1024, "{allocations:?}");
    error.expect("the request was accepted")
}

#[test]
fn a_count_above_the_bytes_left_is_refused() {
    assert_eq!(
        refusal::<MetadataRequest>(1, &[&i32::MAX.to_be_bytes(), &[0; 6]]),
        DecodeError::CountTooLarge { count: i32::MAX as usize, bytes_left: 6 }
    );
    let (no_topics, huge_varint) = (&[1, 0, 0][..], &[0xff, 0xff, 0xff, 0xff, 0x0f][..]);
    for body in [&[huge_varint][..], &[no_topics, huge_varint]] {
        let error = refusal::<MetadataRequest>(12, body);
        assert!(matches!(error, DecodeError::CountTooLarge { .. }), "{error}");
    }
}

#[test]
fn a_count_that_could_be_true_reserves_little() {
    let body = [&200_000i32.to_be_bytes()[..], &vec![0xff; 200_000]];
    assert_eq!(refusal::<MetadataRequest>(1, &body), DecodeError::UnexpectedNull);
}

#[test]
fn elements_are_capped_across_all_the_arrays_of_a_request() {
    let (start, name) = ([0; 8], [0; 2]);
    let (topics, partitions) = (125_000i32.to_be_bytes(), 125_001i32.to_be_bytes());
    let body = [&start[..], &topics, &name, &partitions, &vec![0; 600_000]];
    assert_eq!(refusal::<ProduceRequest>(3, &body), DecodeError::TooManyElements);
}

#[test]
fn a_request_at_the_element_cap_is_accepted() {
    let frame = frame::<MetadataRequest>(1, &[&250_000i32.to_be_bytes(), &vec![0; 500_000]]);
    let request = decode_request::<MetadataRequest>(&frame).unwrap();
    assert_eq!(request.topics.unwrap().len(), 250_000);
}

#[test]
fn elements_weigh_more_after_an_overlong_name_and_so_does_text_that_swells() {
    let weight = |name: &[u8]| {
        let (length, count) = ((name.len() as i16).to_be_bytes(), 10i32.to_be_bytes());
        let body = [&[0; 8][..], &[0, 0, 0, 1], &length, name, &count, &[0; 80]];
        decode_weighed::<ProduceRequest>(&frame::<ProduceRequest>(3, &body)).unwrap().1
    };
    assert_eq!([&[b't'; 249][..], &[b't'; 512], &[0xff; 256]].map(weight), [11, 31, 44]);
}

#[test]
fn null_is_refused_where_the_version_does_not_allow_it() {
    assert_eq!(refusal::<MetadataRequest>(0, &[&[0xff; 4]]), DecodeError::UnexpectedNull);
    let all_topics = decode_request::<MetadataRequest>(&frame::<MetadataRequest>(1, &[&[0xff; 4]]));
    assert_eq!(all_topics.unwrap().topics, None);
}

#[test]
fn overlong_strings_and_varints_are_refused() {
    assert_eq!(
        refusal::<ProduceRequest>(9, &[&[0x81, 0x80, 0x02], &[b'x'; 40_000]]),
        DecodeError::StringTooLong { bytes: 32_768 }
    );
    assert_eq!(refusal::<ProduceRequest>(9, &[&[0x80; 5], &[0]]), DecodeError::VarintTooLong);
}

#[test]
fn invalid_utf8_is_replaced() {
    let frame = frame::<MetadataRequest>(1, &[&[0, 0, 0, 1, 0, 3], b"a\xffb"]);
    let topics = decode_request::<MetadataRequest>(&frame).unwrap().topics.unwrap();
    assert_eq!(topics[0].name.as_deref(), Some("a\u{fffd}b"));
}
