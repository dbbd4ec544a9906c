//! Connections that have yet to log in. They get small frames, little time, and memory of their own.

use std::cell::Cell;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::or;
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::{ApiKey, Request, RequestHeader, Str, decode_request};
use security::Principal;
use security::sasl::Refusal;
use shards::{Budget, Priority};

use super::dispatch::Reply;
use super::lease::Lease;
use super::{Api, versions};
use crate::config::Gate;
use crate::host::{FrameError, FrameLimits, Host};
use crate::login::{Admission, Door, LoginError, audit};

const MEMORY_BYTES: usize = 4 << 20;

/// With this many waiting on a shard, the slow ones soon have to give up their places.
const CROWD: usize = 128;
const PATIENCE_IN_A_CROWD: Duration = Duration::from_secs(2);

/// A connection that has shown who it is.
pub(super) struct Guest<H: Host> {
    pub(super) socket: H::Socket,
    pub(super) reader: H::Reader,
    pub(super) principal: Principal,
    pub(super) lease: Lease,
}

/// One shard's.
pub(super) struct Lobby {
    memory: Budget,
    waiting: Cell<usize>,
}

/// Is counted until dropped, as it is when a stranger is turned out.
struct Waiting<'a>(&'a Cell<usize>);

impl<'a> Waiting<'a> {
    fn among(count: &'a Cell<usize>) -> Self {
        count.update(|count| count + 1);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.update(|count| count - 1);
    }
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
    /// Takes a new connection through what its listener has of TLS and logins.
    pub(super) async fn identify(&self, socket: H::Socket, listener: &Str) -> Option<Guest<H>> {
        let (host, lease) = (&self.shard.host, Lease::default());
        let opened = match self.answerers.get(listener) {
            Some(answerer) => answerer.answer(host, socket).await,
            None => Some((socket, Principal::anonymous())),
        };
        let Some((socket, mut principal)) = opened else {
            self.shard.meters.count(|guards| guards.failed_handshakes += 1);
            return None;
        };
        let mut reader = host.reader(&socket, self.limits.clone());
        if let Some(gate) = self.shard.settings.sasl.server(listener) {
            let admission = self.admit(&socket, &mut reader, gate).await?;
            principal = admission.principal.clone();
            lease.grant(admission);
        }
        Some(Guest { socket, reader, principal, lease })
    }

    /// Checks its login, with the lobby's limits on its reader meanwhile.
    async fn admit(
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
        let admission = {
            let _waiting = Waiting::among(&lobby.waiting);
            or(login, too_slow).await
        };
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
