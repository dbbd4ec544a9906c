//! A blocking connection to a broker, and the request versions agreed with it.

use std::io::{self, Write};
use std::net::{TcpStream, ToSocketAddrs};

use bytes::Bytes;
use protocol::messages::api_versions::{ApiVersion, ApiVersionsRequest};
use protocol::{ApiKey, Output, Request};

use super::inbox::Inbox;
use crate::PATIENCE;
use crate::error::{Failure, check};

pub(super) const CLIENT_ID: &str = "shardlog-bench";

pub(crate) struct Connection {
    pub(super) address: String,
    pub(crate) versions: Versions,
    pub(super) stream: TcpStream,
    pub(super) inbox: Inbox,
}

impl Connection {
    pub(crate) fn open(address: &str) -> Result<Self, Failure> {
        let mut connection = Self {
            address: address.into(),
            versions: Versions(Vec::new()),
            stream: connect(address).map_err(Failure::network(address))?,
            inbox: Inbox::new(),
        };
        // Every broker answers version 0.
        let response = connection.call_at(0, &ApiVersionsRequest::default())?;
        check(ApiKey::API_VERSIONS, response.error_code, None)?;
        connection.versions = Versions(response.api_keys);
        Ok(connection)
    }

    pub(crate) fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, Failure> {
        self.call_at(self.versions.newest::<R>()?, request)
    }

    /// At the newest version up to `version_max`.
    pub(crate) fn call_up_to<R: Request>(
        &mut self,
        version_max: i16,
        request: &R,
    ) -> Result<R::Response, Failure> {
        self.call_at(self.versions.newest::<R>()?.min(version_max), request)
    }

    fn call_at<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response, Failure> {
        self.send(version, request)?;
        self.receive::<R>(version)
    }

    /// The answer must be received before the next request is sent.
    pub(crate) fn send<R: Request>(&mut self, version: i16, request: &R) -> Result<(), Failure> {
        let mut output = Output::default();
        protocol::encode_request(&mut output, version, 0, CLIENT_ID, request);
        self.stream.write_all(&output.bytes).map_err(Failure::network(&self.address))
    }

    pub(crate) fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response, Failure> {
        let frame = self.read_frame().map_err(|cause| {
            let timed_out = cause.kind() == io::ErrorKind::WouldBlock;
            let silence = || io::Error::other(format!("no answer to {} in {PATIENCE:?}", R::KEY));
            Failure::network(&self.address)(if timed_out { silence() } else { cause })
        })?;
        decode::<R>(version, 0, &frame)
    }

    fn read_frame(&mut self) -> io::Result<Bytes> {
        loop {
            match self.inbox.read(&self.stream) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                outcome => outcome?,
            };
            if let Some(frame) = self.inbox.take_frame() {
                return match self.inbox.take_frame() {
                    None => Ok(frame),
                    Some(_) => Err(io::Error::other("one request got two answers")),
                };
            }
        }
    }
}

fn connect(address: &str) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for candidate in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, PATIENCE));
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// The versions that a broker serves.
pub(crate) struct Versions(Vec<ApiVersion>);

impl Versions {
    /// The newest that both sides know.
    pub(crate) fn newest<R: Request>(&self) -> Result<i16, Failure> {
        let served = self.0.iter().find(|api| api.api_key == R::KEY);
        served
            .and_then(|api| {
                R::VERSIONS.rev().find(|v| (api.min_version..=api.max_version).contains(v))
            })
            .ok_or(Failure::NoCommonVersion(R::KEY))
    }
}

pub(super) fn decode<R: Request>(
    version: i16,
    correlation_id: i32,
    frame: &Bytes,
) -> Result<R::Response, Failure> {
    match protocol::decode_response::<R>(frame, version) {
        Ok((id, response)) if id == correlation_id => Ok(response),
        Ok(_) => Err(Failure::Mismatched(R::KEY)),
        Err(cause) => Err(Failure::Undecodable(R::KEY, cause)),
    }
}

/// The one entry of an answer to a request about one thing.
pub(crate) fn only<T>(api: ApiKey, entries: Vec<T>) -> Result<T, Failure> {
    <[T; 1]>::try_from(entries).map(|[entry]| entry).map_err(|_| Failure::Mismatched(api))
}

#[cfg(test)]
mod tests {
    use protocol::messages::produce::ProduceRequest;

    use super::*;

    #[test]
    fn the_newest_version_known_to_both_sides_is_chosen() {
        let newest = |api_key, min_version, max_version| {
            let served = Versions(vec![ApiVersion { api_key, min_version, max_version }]);
            served.newest::<ProduceRequest>().ok()
        };
        assert_eq!(newest(ApiKey::PRODUCE, 0, 7), Some(7));
        assert_eq!(newest(ApiKey::PRODUCE, 0, 99), Some(*ProduceRequest::VERSIONS.end()));
        assert_eq!(newest(ApiKey::PRODUCE, 0, 2), None);
        assert_eq!(newest(ApiKey::FETCH, 0, 7), None);
    }
}
