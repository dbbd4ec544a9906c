//! Formats that another crate declares with `message!`.

use std::collections::BTreeMap;

use bytes::Bytes;
use protocol::messages::metadata::MetadataRequest;
use protocol::{
    ApiKey, DecodeError, Inflexible, Offset, Output, Reader, Records, Str, Writer, decode, encode,
    encode_request,
};

protocol::message! {
    /// One of each kind of field.
    pub(crate) struct Stored {
        /// Private, and in every version.
        generation: u64,
        pub(crate) ratio: f64,
        port: u16 = 9092,
        blob: Bytes,
        starts: BTreeMap<Str, Offset>,
        end: Option<Offset>,
        parts: Option<Vec<Option<Plain>>>,
        nothing: Empty,
    }

    #[derive(Copy, Eq)]
    struct Plain { number: u8 }

    struct Empty {}

    struct Tagged {
        number: u8,
        note: Str [tag 0],
        level: i8 [versions 1..] [tag 200] = -1,
        records: Option<Records> [tag 201],
    }
}

#[test]
fn every_kind_of_field_round_trips() {
    let stored = Stored {
        generation: u64::MAX,
        ratio: 0.25,
        blob: Bytes::from_static(b"blob"),
        starts: [("a".into(), Offset(1)), ("b".into(), Offset::NONE)].into(),
        end: Some(Offset::NONE),
        parts: Some(vec![None, Some(Plain { number: 7 })]),
        ..Default::default()
    };
    assert_eq!(stored.port, 9092);
    for value in [stored, Stored::default()] {
        assert_eq!(decode(encode(&value, 0), 0), Ok(value));
    }
}

#[test]
fn tagged_fields_are_written_only_when_they_say_something() {
    let tagged = Tagged { number: 7, level: 5, ..Default::default() };
    assert_eq!(*encode(&Tagged::default(), 1), [0, 0]);
    assert_eq!(*encode(&tagged, 0), [7, 0]);
    assert_eq!(*encode(&tagged, 1), [7, 1, 0xc8, 0x01, 1, 5]);
}

#[test]
fn an_older_reader_skips_tags_that_it_does_not_know() {
    let tagged = Tagged { number: 7, note: "n".repeat(300).into(), level: 5, records: None };
    let bytes = encode(&vec![tagged.clone(), tagged.clone()], 1);
    assert_eq!(decode(bytes.clone(), 1), Ok(vec![Plain { number: 7 }; 2]));
    assert_eq!(decode(bytes, 0), Ok(vec![Tagged { level: -1, ..tagged }; 2]));
}

#[test]
fn a_tagged_field_cannot_read_past_its_size() {
    let bytes = Bytes::from_static(&[7, 1, 0, 1, 3, b'h', b'i']);
    assert_eq!(decode::<Tagged>(bytes, 0), Err(DecodeError::Truncated));
}

#[test]
fn a_gap_in_a_tagged_field_counts_in_its_size() {
    let with = |records| Tagged { records: Some(records), ..Default::default() };
    let mut output = Output::default();
    Writer::new(&mut output, 0).write(&with(Records::Gap(200)));
    assert_eq!(output.gaps, [output.bytes.len()]);
    output.bytes.extend([9; 200]);
    assert_eq!(output.bytes, encode(&with(Records::Bytes(vec![9; 200].into())), 0));
}

#[test]
fn our_own_formats_have_no_limits_but_their_bytes() {
    let value = (Str::from("x".repeat(40_000)), vec![true; 1_000_001]);
    assert!(decode(encode(&value, 0), 0) == Ok(value));
}

#[test]
fn our_own_formats_refuse_trailing_bytes() {
    let bytes = Bytes::from_static(&[7, 0, 0, 0]);
    assert_eq!(decode::<Plain>(bytes, 0), Err(DecodeError::TrailingBytes { bytes: 2 }));
}

#[test]
fn an_inflexible_field_keeps_its_fixed_length() {
    protocol::message! {
        struct Header {
            size: i32,
            api_key: ApiKey,
            api_version: i16,
            correlation_id: i32,
            client_id: Inflexible<Option<Str>>,
        }
    }
    let mut output = Output::default();
    encode_request(&mut output, 12, 1, "me", &MetadataRequest::default());
    let frame = output.bytes.freeze();
    let header: Header = Reader::kafka(&frame, 2, true).read().unwrap();
    assert_eq!(header.client_id.0.as_deref(), Some("me"));
    assert!(frame.starts_with(&encode(&header, 2)));
}
