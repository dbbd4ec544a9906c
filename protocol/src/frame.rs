//! Requests and responses as they travel: a size, a header and a body.
//!
//! Encoding writes the size. Decoding takes a frame from which the transport has removed it.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use bytes::Bytes;

use crate::{ApiKey, DecodeError, ErrorCode, Output, Reader, Str, Wire, Writer};

/// The body of a request, and the facts about its API.
pub trait Request: Wire + Clone + Debug + Default + PartialEq {
    const KEY: ApiKey;
    /// The versions that Kafka 4.4 serves, which leaves out one that is marked unstable.
    const VERSIONS: RangeInclusive<i16>;
    /// The first version with varint lengths and tagged fields, or `i16::MAX`.
    const FLEXIBLE_FROM: i16;
    type Response: Wire + Clone + Debug + Default + PartialEq;

    /// The response's `throttle_time_ms`. Only an API that has one is ever throttled.
    fn throttle_time_ms(_: &mut Self::Response) -> Option<&mut i32> {
        None
    }
}

/// Declares requests that Kafka lacks. Each has one version, which is flexible.
macro_rules! own_requests {
    ($($key:ident: $request:ty => $response:ty,)*) => {$(
        impl $crate::Request for $request {
            const KEY: $crate::ApiKey = $crate::ApiKey::$key;
            const VERSIONS: std::ops::RangeInclusive<i16> = 0..=0;
            const FLEXIBLE_FROM: i16 = 0;
            type Response = $response;
        }
    )*};
}
pub(crate) use own_requests;

/// The start of a request, which is the same in every API and version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    pub api_key: ApiKey,
    pub api_version: i16,
    pub correlation_id: i32,
}

impl RequestHeader {
    const BYTES: usize = 8;

    #[inline]
    pub fn peek(frame: &[u8]) -> Result<Self, DecodeError> {
        let &[k0, k1, v0, v1, correlation_id @ ..] =
            frame.first_chunk::<{ Self::BYTES }>().ok_or(DecodeError::Truncated)?;
        Ok(Self {
            api_key: ApiKey(i16::from_be_bytes([k0, k1])),
            api_version: i16::from_be_bytes([v0, v1]),
            correlation_id: i32::from_be_bytes(correlation_id),
        })
    }
}

/// Decodes a request's body. Like Kafka, ignores any bytes after it.
pub fn decode_request<R: Request>(frame: &Bytes) -> Result<R, DecodeError> {
    decode_weighed(frame).map(|(request, _)| request)
}

/// The same, with the request's weight: how many elements its arrays have, where those that follow
/// an overlong name count several times.
pub fn decode_weighed<R: Request>(frame: &Bytes) -> Result<(R, usize), DecodeError> {
    let RequestHeader { api_key, api_version: version, .. } = RequestHeader::peek(frame)?;
    if api_key != R::KEY {
        return Err(DecodeError::WrongApi { expected: R::KEY, found: api_key });
    }
    if !R::VERSIONS.contains(&version) {
        return Err(DecodeError::UnsupportedVersion { api_key, version });
    }
    let mut reader = Reader::request(frame, version, version >= R::FLEXIBLE_FROM);
    reader.take(RequestHeader::BYTES)?;
    let client_id_bytes = reader.read::<i16>()?;
    reader.take(usize::try_from(client_id_bytes).unwrap_or(0))?;
    reader.tagged_fields(|_, _| Ok(()))?;
    Ok((reader.read()?, reader.weight))
}

/// The client id in a request's header. Null and unreadable ones are empty.
pub fn client_id(frame: &[u8]) -> Str {
    let id = frame.get(RequestHeader::BYTES..).and_then(|rest| {
        let (length, rest) = rest.split_first_chunk()?;
        rest.get(..usize::try_from(i16::from_be_bytes(*length)).ok()?)
    });
    String::from_utf8_lossy(id.unwrap_or_default()).into()
}

/// Appends the response to the request that had this header.
///
/// ApiVersions at a version that we lack is answered in version 0, which every client reads.
pub fn encode_response<R: Request>(
    output: &mut Output,
    header: RequestHeader,
    response: &R::Response,
) {
    let falls_back = R::KEY == ApiKey::API_VERSIONS && !R::VERSIONS.contains(&header.api_version);
    let version = if falls_back { 0 } else { header.api_version };
    Writer::kafka(output, version, version >= R::FLEXIBLE_FROM).frame(|writer| {
        writer.write(&header.correlation_id);
        if R::KEY != ApiKey::API_VERSIONS {
            writer.tagged_fields(0, |_| {});
        }
        writer.write(response);
    });
}

/// Appends a request.
pub fn encode_request<R: Request>(
    output: &mut Output,
    version: i16,
    correlation_id: i32,
    client_id: &str,
    request: &R,
) {
    // The client id keeps its int16 length in flexible versions too.
    Writer::kafka(output, version, false).frame(|writer| {
        writer.write(&R::KEY);
        writer.write(&version);
        writer.write(&correlation_id);
        writer.string(Some(client_id));
        writer.flexible = version >= R::FLEXIBLE_FROM;
        writer.tagged_fields(0, |_| {});
        writer.write(request);
    });
}

/// Decodes the correlation id and body of the response to a request of this version. Like Kafka's
/// clients, ignores any bytes after the body.
pub fn decode_response<R: Request>(
    frame: &Bytes,
    version: i16,
) -> Result<(i32, R::Response), DecodeError> {
    let fell_back = R::KEY == ApiKey::API_VERSIONS
        && frame.get(4..6) == Some(&ErrorCode::UNSUPPORTED_VERSION.0.to_be_bytes());
    let version = if fell_back { 0 } else { version };
    let mut reader = Reader::kafka(frame, version, version >= R::FLEXIBLE_FROM);
    let correlation_id = reader.read()?;
    if R::KEY != ApiKey::API_VERSIONS {
        reader.tagged_fields(|_, _| Ok(()))?;
    }
    Ok((correlation_id, reader.read()?))
}
