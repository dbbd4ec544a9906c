//! Connections that have yet to log in. They get small frames, little time, and memory of their own.

use std::cell::Cell;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::or;
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::{ApiKey, Request, RequestHeader, decode_request};
use security::sasl::Refusal;
use shards::{Budget, Priority};

use super::dispatch::Reply;
use super::{Api, versions};
use crate::config::Gate;
use crate::host::{FrameError, FrameLimits, Host};
use crate::login::{Admission, Door, LoginError, audit};

const MEMORY_BYTES: usize = 4 << 20;

/// With this many waiting on a shard, the slow ones soon have to give up their places.
const CROWD: usize = 128;
const PATIENCE_IN_A_CROWD: Duration = Duration::from_secs(2);

/// One shard's.
pub(super) struct Lobby {
    memory: Budget,
    waiting: Cell<usize>,
}

impl Lobby {
    pub(super) fn new() -> Self {
        Self { memory: Budget::new(MEMORY_BYTES), waiting: Cell::new(0) }
    }

    fn limits(&self, gate: &Gate) -> FrameLimits {
        FrameLimits {
            size_max: gate.frame_bytes_max,
            memory: self.memory.clone(),
            credit: Budget::new(0),
            priority: |_| Priority::Control,
            patience: gate.patience,
            patience_when_contended: PATIENCE_IN_A_CROWD / 2,
        }
    }
}

impl<H: Host> Api<H> {
    /// Checks a new connection's login, with the lobby's limits on its reader meanwhile.
    pub(super) async fn admit(
        &self,
        socket: &H::Socket,
        reader: &mut H::Reader,
        gate: &Gate,
    ) -> Option<Admission> {
        let (host, lobby) = (&self.shard.host, &self.lobby);
        host.set_limits(reader, lobby.limits(gate));
        let login = async {
            let first = self.answer_versions(socket, reader).await?;
            let image = &self.shard.view().image.clone();
            Door { host, socket, gate, image }.check(reader, first, None).await
        };
        let too_slow = async {
            let mut left = gate.patience;
            loop {
                host.sleep(left.min(PATIENCE_IN_A_CROWD)).await;
                left = left.saturating_sub(PATIENCE_IN_A_CROWD);
                if left.is_zero() || lobby.waiting.get() >= CROWD {
                    return Err(LoginError::Slow);
                }
            }
        };
        lobby.waiting.update(|count| count + 1);
        let admission = or(login, too_slow).await;
        lobby.waiting.update(|count| count - 1);
        host.set_limits(reader, self.limits.clone());
        let reason = match admission {
            Ok(admission) => return Some(admission),
            Err(LoginError::Slow) => "it has taken too long",
            Err(LoginError::Frame(FrameError::Size { .. })) => {
                "its request is too large, or is TLS"
            }
            Err(LoginError::Failed) => {
                self.shard.meters.count(|guards| guards.failed_logins += 1);
                return None;
            }
            Err(_) => return None,
        };
        audit::failed(host, socket, gate, None, &Refusal::because(reason));
        None
    }

    /// As in Kafka, a client may ask until it has been told. Returns the request after that.
    async fn answer_versions(
        &self,
        socket: &H::Socket,
        reader: &mut H::Reader,
    ) -> Result<Bytes, LoginError> {
        let (host, mut has_answer) = (&self.shard.host, false);
        loop {
            let frame = host.receive(reader).await?.bytes;
            let header = RequestHeader::peek(&frame).ok();
            let header = header.filter(|it| it.api_key == ApiKey::API_VERSIONS && !has_answer);
            let Some(header @ RequestHeader { api_version: version, .. }) = header else {
                return Ok(frame);
            };
            let response = match decode_request(&frame) {
                _ if !ApiVersionsRequest::VERSIONS.contains(&version) => versions::unsupported(),
                Ok(request) => versions::answer(&self.shard, version, request),
                Err(_) => return Ok(frame),
            };
            has_answer = !response.error_code.is_error();
            host.send(socket, Reply::of::<ApiVersionsRequest>(header, &response).pieces).await?;
        }
    }
}
