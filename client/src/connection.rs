//! A blocking connection to a broker, and the request versions agreed with it.

use std::io::{self, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use protocol::messages::api_versions::{ApiVersion, ApiVersionsRequest};
use protocol::{ApiKey, Output, Request};

use crate::{Error, Inbox, Settings, check};

/// All that it takes to connect to one broker.
#[derive(Clone)]
pub struct Endpoint {
    /// As `host:port`.
    pub address: String,
    pub settings: Arc<Settings>,
}

/// Its parts are open, so that a caller can go on with them without blocking.
pub struct Connection {
    pub endpoint: Endpoint,
    pub versions: Versions,
    pub stream: TcpStream,
    pub inbox: Inbox,
}

impl Connection {
    /// Every connection of every command is made here.
    pub fn open(endpoint: &Endpoint) -> Result<Self, Error> {
        let mut connection = Self {
            endpoint: endpoint.clone(),
            versions: Versions(Vec::new()),
            stream: connect(endpoint).map_err(Error::network(&endpoint.address))?,
            inbox: Inbox::new(),
        };
        // Every broker answers version 0.
        connection.send(0, &ApiVersionsRequest::default())?;
        let response = connection.receive::<ApiVersionsRequest>(0)?;
        check(ApiKey::API_VERSIONS, response.error_code, None)?;
        connection.versions = Versions(response.api_keys);
        Ok(connection)
    }

    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, Error> {
        self.call_up_to(i16::MAX, request)
    }

    /// At the newest version up to `version_max`.
    pub fn call_up_to<R: Request>(
        &mut self,
        version_max: i16,
        request: &R,
    ) -> Result<R::Response, Error> {
        let version = self.versions.newest::<R>()?.min(version_max);
        self.send(version, request)?;
        self.receive::<R>(version)
    }

    /// For a request that the broker may rightly hold for as long as `held`.
    pub fn call_held<R: Request>(
        &mut self,
        held: Duration,
        request: &R,
    ) -> Result<R::Response, Error> {
        let usual = self.endpoint.settings.request_timeout;
        self.wait_at_most(usual + held)?;
        let response = self.call(request)?;
        self.wait_at_most(usual).map(|()| response)
    }

    /// The answer must be received before the next request is sent.
    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Result<(), Error> {
        let (Endpoint { address, settings }, mut output) = (&self.endpoint, Output::default());
        protocol::encode_request(&mut output, version, 0, &settings.client_id, request);
        self.stream.write_all(&output.bytes).map_err(Error::network(address))
    }

    pub fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response, Error> {
        let frame = self.read_frame().map_err(|cause| {
            let timed_out = cause.kind() == io::ErrorKind::WouldBlock;
            let silence = || io::Error::other(format!("no answer to {} came in time", R::KEY));
            Error::network(&self.endpoint.address)(if timed_out { silence() } else { cause })
        })?;
        decode::<R>(version, 0, &frame)
    }

    fn wait_at_most(&self, timeout: Duration) -> Result<(), Error> {
        self.stream.set_read_timeout(Some(timeout)).map_err(Error::network(&self.endpoint.address))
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

fn connect(Endpoint { address, settings }: &Endpoint) -> io::Result<TcpStream> {
    let timeout = settings.request_timeout;
    let mut outcome = Err(io::Error::other("the name has no address"));
    for candidate in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, timeout));
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    Ok(stream)
}

/// The versions that a broker serves.
pub struct Versions(Vec<ApiVersion>);

impl Versions {
    /// The newest that both sides know.
    pub fn newest<R: Request>(&self) -> Result<i16, Error> {
        let served = self.0.iter().find(|api| api.api_key == R::KEY);
        served
            .and_then(|api| {
                R::VERSIONS.rev().find(|v| (api.min_version..=api.max_version).contains(v))
            })
            .ok_or(Error::NoCommonVersion(R::KEY))
    }
}

/// Fails unless it is the answer to the request that had this correlation id.
pub fn decode<R: Request>(
    version: i16,
    correlation_id: i32,
    frame: &Bytes,
) -> Result<R::Response, Error> {
    match protocol::decode_response::<R>(frame, version) {
        Ok((id, response)) if id == correlation_id => Ok(response),
        Ok(_) => Err(Error::Mismatched(R::KEY)),
        Err(cause) => Err(Error::Undecodable(R::KEY, cause)),
    }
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
