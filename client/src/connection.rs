//! A blocking connection to a broker, and the request versions agreed with it.

use std::io::{self, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use protocol::messages::api_versions::{ApiVersion, ApiVersionsRequest};
use protocol::{ApiKey, Output, Request};

use crate::{Errand, Error, Inbox, Login, Settings, Stream, check};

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
    pub stream: Stream,
    pub inbox: Inbox,
    /// When to [`log_in`](Self::log_in) again, if the broker ends sessions.
    pub renew_at: Option<Instant>,
}

impl Connection {
    /// Every connection of every command is made here.
    pub fn open(endpoint: &Endpoint) -> Result<Self, Error> {
        let mut connection = Self {
            endpoint: endpoint.clone(),
            versions: Versions(Vec::new()),
            stream: connect(endpoint).map_err(Error::network(&endpoint.address))?,
            inbox: Inbox::new(),
            renew_at: None,
        };
        // Every broker answers version 0.
        connection.send(0, &ApiVersionsRequest::default())?;
        let response = connection.receive::<ApiVersionsRequest>(0)?;
        check(ApiKey::API_VERSIONS, response.error_code, None)?;
        connection.versions = Versions(response.api_keys);
        connection.log_in()?;
        Ok(connection)
    }

    /// Does nothing without SASL. No answer may be outstanding.
    pub fn log_in(&mut self) -> Result<(), Error> {
        let Endpoint { address, settings } = self.endpoint.clone();
        let Some(config) = &settings.protection.sasl else { return Ok(()) };
        let (started, mut random) = (Instant::now(), [0; 16]);
        getrandom::fill(&mut random)
            .map_err(|it| Error::network(&address)(io::Error::other(it.to_string())))?;
        let refused = |cause| Error::Login { address: address.clone(), cause };
        let (mut login, mut errand) =
            Login::new(config, &settings.client_id, u128::from_ne_bytes(random))
                .map_err(refused)?;
        loop {
            let next = match errand {
                Errand::Call(request) => {
                    self.write(&request)?;
                    login.receive(&self.only_frame(ApiKey::SASL_AUTHENTICATE)?)
                }
                Errand::Resume => login.resume(),
                Errand::Done { renew_in } => {
                    self.renew_at = renew_in.map(|period| started + period);
                    return Ok(());
                }
            };
            errand = next.map_err(refused)?;
        }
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
        if self.renew_at.is_some_and(|due| Instant::now() >= due) {
            self.log_in()?;
        }
        let (client_id, mut output) = (&self.endpoint.settings.client_id, Output::default());
        protocol::encode_request(&mut output, version, 0, client_id, request);
        self.write(&output.bytes)
    }

    pub fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response, Error> {
        decode::<R>(version, 0, &self.only_frame(R::KEY)?)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let written = self.stream.write_all(bytes).and_then(|()| self.stream.flush());
        written.map_err(Error::network(&self.endpoint.address))
    }

    /// Waits for the next answer, which is to a request of `api`.
    pub fn next_frame(&mut self, api: ApiKey) -> Result<Bytes, Error> {
        loop {
            if let Some(frame) = self.inbox.take_frame() {
                return Ok(frame);
            }
            let Err(cause) = self.inbox.read(&mut self.stream) else { continue };
            return Err(Error::network(&self.endpoint.address)(match cause.kind() {
                io::ErrorKind::Interrupted => continue,
                io::ErrorKind::WouldBlock => {
                    io::Error::other(format!("no answer to {api} came in time"))
                }
                _ => cause,
            }));
        }
    }

    fn only_frame(&mut self, api: ApiKey) -> Result<Bytes, Error> {
        let frame = self.next_frame(api)?;
        let surplus = || io::Error::other("one request got two answers");
        match self.inbox.take_frame() {
            None => Ok(frame),
            Some(_) => Err(Error::network(&self.endpoint.address)(surplus())),
        }
    }

    fn wait_at_most(&self, timeout: Duration) -> Result<(), Error> {
        let outcome = self.stream.socket().set_read_timeout(Some(timeout));
        outcome.map_err(Error::network(&self.endpoint.address))
    }
}

fn connect(Endpoint { address, settings }: &Endpoint) -> io::Result<Stream> {
    let timeout = settings.request_timeout;
    let mut outcome = Err(io::Error::other("the name has no address"));
    for candidate in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, timeout));
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    let host = address.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']));
    Stream::open(stream, host, settings.protection.tls.as_ref())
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
