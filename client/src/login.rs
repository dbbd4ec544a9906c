//! The requests of one SASL login, for whoever sends them.

use std::time::Duration;

use bytes::Bytes;
use protocol::messages::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use protocol::messages::sasl_handshake::SaslHandshakeRequest;
use protocol::{DecodeError, ErrorCode, Output, Request, Str, decode_response};
use security::sasl::{Client, ClientConfig, ClientError, Mechanism, Progress};

/// Of both requests. Every Kafka from 2.2 on serves it.
const VERSION: i16 = 1;
/// A session that is said to last longer is renewed all the same.
const LIFETIME_MAX: Duration = Duration::from_secs(365 * 86_400);

/// It does no I/O, so that a broker can use it too.
pub struct Login<'a> {
    mechanism: Mechanism,
    client_id: &'a str,
    client: Client<'a>,
    /// Until the handshake has been answered.
    first_message: Option<Vec<u8>>,
    latest: SaslAuthenticateResponse,
}

/// What the owner of a [`Login`] does next.
pub enum Errand {
    /// Sends this whole frame, and passes the answer to [`Login::receive`].
    Call(Bytes),
    /// Calls [`Login::resume`], perhaps after other work.
    Resume,
    /// The broker ends the session soon after `renew_in`, unless there has been another login.
    Done { renew_in: Option<Duration> },
}

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("{0} is not enabled there, but only {1:?}")]
    Mechanism(Mechanism, Vec<Str>),
    #[error("that listener expects no login now; is its protocol without SASL?")]
    Unexpected,
    #[error("the answer is {0}: {1:?}")]
    Refused(ErrorCode, Str),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("the answer cannot be decoded: {0}")]
    Undecodable(#[from] DecodeError),
}

impl<'a> Login<'a> {
    /// `random` must be unpredictable.
    pub fn new(
        config: &'a ClientConfig,
        client_id: &'a str,
        random: u128,
    ) -> Result<(Self, Errand), LoginError> {
        let ((client, message), mechanism) = (Client::new(config, random)?, config.mechanism());
        let (first_message, latest) = (Some(message), Default::default());
        let login = Self { mechanism, client_id, client, first_message, latest };
        let errand = login.call(&SaslHandshakeRequest { mechanism: mechanism.name().into() });
        Ok((login, errand))
    }

    pub fn receive(&mut self, frame: &Bytes) -> Result<Errand, LoginError> {
        if let Some(message) = self.first_message.take() {
            let (_, response) = decode_response::<SaslHandshakeRequest>(frame, VERSION)?;
            return match response.error_code {
                ErrorCode::NONE => Ok(self.send(message)),
                ErrorCode::ILLEGAL_SASL_STATE => Err(LoginError::Unexpected),
                _ => Err(LoginError::Mechanism(self.mechanism, response.mechanisms)),
            };
        }
        (_, self.latest) = decode_response::<SaslAuthenticateRequest>(frame, VERSION)?;
        if self.latest.error_code.is_error() {
            let message = self.latest.error_message.take().unwrap_or_default();
            return Err(LoginError::Refused(self.latest.error_code, message));
        }
        self.resume()
    }

    pub fn resume(&mut self) -> Result<Errand, LoginError> {
        Ok(match self.client.answer(&self.latest.auth_bytes)? {
            Progress::Send(message) => self.send(message),
            Progress::Working => Errand::Resume,
            Progress::Done => {
                let ms = u64::try_from(self.latest.session_lifetime_ms).ok().filter(|&ms| ms > 0);
                let renew_in = ms.map(|ms| Duration::from_millis(ms).min(LIFETIME_MAX) * 3 / 4);
                Errand::Done { renew_in }
            }
        })
    }

    fn send(&self, message: Vec<u8>) -> Errand {
        self.call(&SaslAuthenticateRequest { auth_bytes: message.into() })
    }

    fn call(&self, request: &impl Request) -> Errand {
        let mut output = Output::default();
        protocol::encode_request(&mut output, VERSION, 0, self.client_id, request);
        Errand::Call(output.bytes.freeze())
    }
}
