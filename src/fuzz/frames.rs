//! Request and response frames: what decodes, encodes and decodes again.

use bytes::Bytes;
use protocol::arbitrary::{Arbitrary, Source};
use protocol::{
    ApiKey, Output, Request, RequestHeader, decode_request, decode_response, encode_request,
};

use super::draw::{Draw, Known};
use crate::api::SUBJECTS;

/// A request that the broker serves.
pub(crate) struct Subject {
    key: ApiKey,
    /// Makes up a frame, with its size.
    pub(super) draw: fn(&mut Draw<'_>) -> Bytes,
    parse: fn(&Bytes, i16),
    pub(super) check_response: fn(&Bytes, i16),
}

impl Subject {
    pub(crate) const fn of<R: Request + Arbitrary>() -> Self {
        Self {
            key: R::KEY,
            draw: |draw| {
                let older = draw.below((R::VERSIONS.end() - R::VERSIONS.start() + 1) as u8);
                let version = R::VERSIONS.end() - i16::from(older);
                frame(version, &R::arbitrary(draw, version))
            },
            parse: |bytes, version| {
                if let Ok(request) = decode_request::<R>(bytes) {
                    // Text that was not UTF-8 grows, and may then be too long.
                    let again = decode_request::<R>(&frame(version, &request).slice(4..));
                    assert!(again.is_ok() || bytes.len() > 10_000, "{again:?}");
                }
                _ = decode_response::<R>(&bytes.slice(4..), version);
            },
            check_response: |bytes, version| {
                decode_response::<R>(bytes, version).expect("a response is well formed");
            },
        }
    }
}

pub(super) fn frame<R: Request>(version: i16, request: &R) -> Bytes {
    let mut output = Output::default();
    encode_request(&mut output, version, 0, "fuzz", request);
    output.bytes.freeze()
}

pub(super) fn run(input: &[u8]) {
    let bytes = Bytes::copy_from_slice(input);
    protocol::client_id(input);
    if let Ok(header) = RequestHeader::peek(&bytes)
        && let Some(subject) = SUBJECTS.iter().find(|subject| subject.key == header.api_key)
    {
        (subject.parse)(&bytes, header.api_version);
    }
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let known = Known::default();
    let seed = |subject: &Subject, older| (subject.draw)(&mut Draw::new(&[older], &known));
    SUBJECTS.iter().flat_map(|it| [0, 3].map(|older| seed(it, older)[4..].to_vec())).collect()
}
