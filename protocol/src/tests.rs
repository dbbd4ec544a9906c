//! Properties of every generated message at every version, with `kafka-protocol` as the oracle.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use kafka_protocol::messages as oracle;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use crate::arbitrary::{Arbitrary, Source};
use crate::{
    ErrorCode, Output, Request, RequestHeader, Str, Uuid, decode_request, decode_response,
    encode_request, encode_response,
};

/// Called by `messages` with all of its APIs.
macro_rules! test_apis {
    ($($api:ident::$request:ident $(= $oracle:ident)?,)*) => {
        mod tests {$(
            mod $api {
                use $crate::messages::$api::$request;
                use $crate::tests;

                #[test]
                fn round_trips() {
                    tests::round_trips::<$request>();
                }

                $(#[test]
                fn agrees_with_the_oracle() {
                    tests::agrees_with_the_oracle::<$request, kafka_protocol::messages::$oracle>();
                })?

                #[test]
                fn survives_damage() {
                    tests::survives_damage::<$request>();
                }
            }
        )*}
    };
}
pub(crate) use test_apis;

const CORRELATION_ID: i32 = 0x0102_0304;
const CLIENT_ID: &str = "client";

pub(crate) trait Api: Request<Response: Arbitrary> + Arbitrary {}
impl<R: Request<Response: Arbitrary> + Arbitrary> Api for R {}

impl Source for Rng {
    fn below(&mut self, count: u8) -> u8 {
        self.u8(..count)
    }

    /// With one code, an answer to ApiVersions is read in another version.
    fn number(&mut self, _bits: u32) -> i64 {
        let number = self.i64(..) >> self.u8(..64);
        if number as i16 == ErrorCode::UNSUPPORTED_VERSION.0 { 0 } else { number }
    }

    fn real(&mut self) -> f64 {
        self.f64()
    }

    fn uuid(&mut self) -> Uuid {
        Uuid(self.u128(..).to_be_bytes())
    }

    fn text(&mut self) -> Str {
        (0..length(self)).map(|_| self.choice(['a', '.', '\0', 'é', '€', '🦀']).unwrap()).collect()
    }

    fn bytes(&mut self) -> Bytes {
        (0..length(self)).map(|_| self.u8(..)).collect()
    }
}

/// Usually short, and sometimes long enough for a varint of two bytes.
fn length(rng: &mut Rng) -> usize {
    if rng.u8(..12) == 0 { rng.usize(120..140) } else { rng.usize(..6) }
}

/// A request and its response, and their frames without the size.
struct Exchange<R: Request> {
    version: i16,
    request: R,
    response: R::Response,
    request_frame: Bytes,
    response_frame: Bytes,
}

impl<R: Request> Exchange<R> {
    fn new(version: i16, request: R, response: R::Response) -> Self {
        let mut output = Output::default();
        encode_request(&mut output, version, CORRELATION_ID, CLIENT_ID, &request);
        let request_frame = take_frame(&mut output);
        encode_response::<R>(&mut output, RequestHeader::peek(&request_frame).unwrap(), &response);
        Self { version, request, response, request_frame, response_frame: take_frame(&mut output) }
    }
}

fn take_frame(output: &mut Output) -> Bytes {
    let size = output.bytes.split_to(4);
    assert_eq!(*size, (output.bytes.len() as u32).to_be_bytes());
    output.bytes.split().freeze()
}

/// Checks `seeds` random exchanges at each version.
fn for_each_exchange<R: Api>(seeds: u64, check: impl Fn(Exchange<R>, &mut Rng)) {
    for version in R::VERSIONS {
        for seed in 0..seeds {
            let case = AssertUnwindSafe(|| {
                let rng = &mut Rng::with_seed(seed);
                let request = R::arbitrary(rng, version);
                check(Exchange::new(version, request, Arbitrary::arbitrary(rng, version)), rng);
            });
            assert!(catch_unwind(case).is_ok(), "{} version {version}, seed {seed}", R::KEY);
        }
    }
}

pub(crate) fn round_trips<R: Api>() {
    for_each_exchange::<R>(100, |exchange, _| {
        assert_eq!(decode_request(&exchange.request_frame), Ok(exchange.request));
        assert_eq!(
            decode_response::<R>(&exchange.response_frame, exchange.version),
            Ok((CORRELATION_ID, exchange.response))
        );
    });
}

/// The oracle reads our frames and writes the same bytes again, which we read as what we sent.
pub(crate) fn agrees_with_the_oracle<R: Api, O: kafka_protocol::protocol::Request>() {
    assert_eq!((R::KEY.0, *R::VERSIONS.start()), (O::KEY, O::VERSIONS.min));
    for_each_exchange::<R>(100, |exchange, _| {
        let version = exchange.version;
        if version > O::VERSIONS.max {
            return;
        }
        let (header, frame) = rewrite::<oracle::RequestHeader, O>(&exchange.request_frame, version);
        assert_eq!(header.correlation_id, CORRELATION_ID);
        assert_eq!(header.client_id.as_deref(), Some(CLIENT_ID));
        assert_eq!(frame, exchange.request_frame);
        assert_eq!(decode_request(&frame), Ok(exchange.request));

        let (_, frame) =
            rewrite::<oracle::ResponseHeader, O::Response>(&exchange.response_frame, version);
        assert_eq!(frame, exchange.response_frame);
        assert_eq!(decode_response::<R>(&frame, version), Ok((CORRELATION_ID, exchange.response)));
    });
}

/// Has the oracle decode a frame and encode it again.
fn rewrite<Header, Body>(frame: &Bytes, version: i16) -> (Header, Bytes)
where
    Header: Encodable + Decodable,
    Body: Encodable + Decodable + HeaderVersion,
{
    let (mut frame, mut rewritten) = (frame.clone(), BytesMut::new());
    let header = Header::decode(&mut frame, Body::header_version(version)).unwrap();
    header.encode(&mut rewritten, Body::header_version(version)).unwrap();
    Body::decode(&mut frame, version).unwrap().encode(&mut rewritten, version).unwrap();
    (header, rewritten.freeze())
}

/// A cut frame is refused. A mutated one is refused, or decodes to something that we can encode.
pub(crate) fn survives_damage<R: Api>() {
    for_each_exchange::<R>(30, |exchange, rng| {
        let Exchange { version, request_frame, response_frame, .. } = exchange;
        for _ in 0..20 {
            assert!(decode_request::<R>(&cut(&request_frame, rng)).is_err());
            assert!(decode_response::<R>(&cut(&response_frame, rng), version).is_err());

            let request = decode_request::<R>(&mutate(&request_frame, rng));
            let response = decode_response::<R>(&mutate(&response_frame, rng), version);
            let again =
                Exchange::new(version, request.unwrap_or_default(), response.unwrap_or_default().1);
            assert!(decode_request::<R>(&again.request_frame).is_ok());
        }
    });
}

fn cut(frame: &Bytes, rng: &mut Rng) -> Bytes {
    frame.slice(..rng.usize(..frame.len()))
}

fn mutate(frame: &Bytes, rng: &mut Rng) -> Bytes {
    let mut bytes = frame.to_vec();
    for _ in 0..rng.usize(1..4) {
        let byte = [0, 1, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..6)];
        let start = rng.usize(..bytes.len());
        bytes[start..].iter_mut().take(rng.usize(1..=5)).for_each(|old| *old = byte);
    }
    bytes.into()
}
