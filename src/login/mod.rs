//! SASL logins on a connection, in Kafka's SaslHandshake and SaslAuthenticate: making one, and
//! checking one.

pub(crate) mod audit;
mod exchange;
mod users;

use std::io;
use std::time::Instant;

use bytes::Bytes;
use client::{Errand, Login};
use security::Principal;
use security::sasl::{ClientConfig, Mechanism, Refusal};

use self::exchange::{Exchange, Turn};
use self::users::Users;
use crate::config::Gate;
use crate::host::{FrameError, Host, Piece, Slice, timeout};
use crate::metadata::Image;

/// What a login has established.
pub(crate) struct Admission {
    pub principal: Principal,
    mechanism: Mechanism,
    /// From then on, only another login is accepted.
    pub expires: Option<Instant>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoginError {
    #[error("its login has failed")]
    Failed,
    #[error("the login has taken too long")]
    Slow,
    #[error("cannot log in: {0}")]
    Refused(#[from] client::LoginError),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Send(#[from] io::Error),
}

/// Logs in to another node. Returns when to do so again, if its sessions end.
pub(crate) async fn log_in<H: Host>(
    host: &H,
    socket: &H::Socket,
    reader: &mut H::Reader,
    config: &ClientConfig,
) -> Result<Option<Instant>, LoginError> {
    let (started, mut slice) = (host.now(), Slice::default());
    let (mut login, mut errand) = Login::new(config, "shardlog-broker", host.random())?;
    loop {
        errand = match errand {
            Errand::Call(request) => {
                host.send(socket, vec![Piece::Bytes(request)]).await?;
                login.receive(&host.receive(reader).await?.bytes)?
            }
            Errand::Resume => {
                slice.pace(host).await;
                login.resume()?
            }
            Errand::Done { renew_in } => return Ok(renew_in.map(|period| started + period)),
        };
    }
}

/// Checks the login of another node, which lasts as long as its connection.
pub(crate) async fn admit<H: Host>(
    host: &H,
    socket: &H::Socket,
    reader: &mut H::Reader,
    gate: &Gate,
    image: &Image,
) -> Result<Principal, LoginError> {
    let first = host.receive(reader).await?.bytes;
    let door = Door { host, socket, gate, image };
    Ok(door.check(reader, first, None).await?.principal)
}

/// A connection on which a login is to be checked.
pub(crate) struct Door<'a, H: Host> {
    pub host: &'a H,
    pub socket: &'a H::Socket,
    pub gate: &'a Gate,
    pub image: &'a Image,
}

impl<H: Host> Door<'_, H> {
    /// Goes on from the `first` request. After an `earlier` login, only its user is admitted.
    pub(crate) async fn check(
        &self,
        reader: &mut H::Reader,
        first: Bytes,
        earlier: Option<&Admission>,
    ) -> Result<Admission, LoginError> {
        let Self { host, socket, gate, .. } = *self;
        let mut exchange = Exchange::new(&gate.config, earlier, host.random());
        let outcome = timeout(host, gate.patience, self.converse(&mut exchange, reader, first));
        let outcome = outcome.await.unwrap_or(Err(LoginError::Slow));
        let audit = |refusal| audit::failed(host, socket, gate, exchange.mechanism(), refusal);
        match outcome {
            Ok(Ok(admission)) => {
                audit::admitted(host, socket, &admission, earlier.is_some());
                Ok(admission)
            }
            Ok(Err((refusal, reply))) => {
                audit(&refusal);
                host.sleep(gate.failure_delay).await;
                if let Some(reply) = reply {
                    timeout(host, gate.patience, self.send(reply)).await;
                }
                Err(LoginError::Failed)
            }
            Err(error) => {
                exchange.failure().map(audit);
                Err(error)
            }
        }
    }

    async fn converse(
        &self,
        exchange: &mut Exchange<'_>,
        reader: &mut H::Reader,
        mut frame: Bytes,
    ) -> Result<Result<Admission, (Refusal, Option<Bytes>)>, LoginError> {
        let Self { host, gate, image, .. } = *self;
        let mut charge = None;
        loop {
            if exchange.mechanism() == Some(Mechanism::OAuthBearer) {
                // Signatures take long enough for a storm of them to hold up other connections.
                host.background_turn().await;
            }
            let turn = exchange.handle(&frame, &Users { gate, image }, host.now(), host.wall_ms());
            // A deaf or silent client must not keep them.
            drop((frame, charge));
            match turn {
                Turn::Reply(reply) => self.send(reply).await?,
                Turn::Admit(admission, reply) => {
                    self.send(reply).await?;
                    return Ok(Ok(admission));
                }
                Turn::Refuse(refusal, reply) => return Ok(Err((refusal, reply))),
            }
            let next = host.receive(reader).await?;
            (frame, charge) = (next.bytes, Some(next.charge));
        }
    }

    async fn send(&self, reply: Bytes) -> io::Result<()> {
        self.host.send(self.socket, vec![Piece::Bytes(reply)]).await
    }
}
