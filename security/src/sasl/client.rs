//! The end of a login that makes it.

use super::oauth::Tokens;
use super::scram::{Prover, ScramUser};
use super::{Mechanism, Options, Scram, SettingError, plain};
use crate::Secret;

/// Who a broker or a command logs in as, and how.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientConfig(Credentials);

#[derive(Clone, Debug, PartialEq)]
enum Credentials {
    Plain(String, Secret),
    Scram(Scram, String, Secret),
    OAuthBearer(Tokens),
}

/// One login.
pub struct Client<'a>(Option<Prover<'a>>);

/// What follows from the server's message.
#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Send(Vec<u8>),
    /// A small part of a long computation has been done. Pass the same message again.
    Working,
    Done,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClientError {
    #[error("the server's message is malformed")]
    Malformed,
    #[error("the server has not shown that it knows the password")]
    Unproven,
    #[error("the server does not accept the token")]
    TokenRefused,
    #[error("no token has been fetched")]
    NoToken,
}

impl ClientConfig {
    pub fn read(options: &Options) -> Result<Self, SettingError> {
        Ok(Self(match options.mechanism {
            Mechanism::Plain => {
                let (name, password) = options.name_and_password()?;
                Credentials::Plain(name, password)
            }
            Mechanism::Scram(scram) => {
                let (name, password) = options.name_and_password()?;
                Credentials::Scram(scram, name, password)
            }
            Mechanism::OAuthBearer => Credentials::OAuthBearer(Tokens::read(options)?),
        }))
    }

    /// Fetches a token, if it takes one, and goes on doing so on a thread. It blocks.
    pub fn start(&self) -> Result<(), SettingError> {
        match &self.0 {
            Credentials::OAuthBearer(tokens) => tokens.start(),
            Credentials::Plain(..) | Credentials::Scram(..) => Ok(()),
        }
    }

    pub fn mechanism(&self) -> Mechanism {
        match self.0 {
            Credentials::Plain(..) => Mechanism::Plain,
            Credentials::Scram(scram, ..) => Mechanism::Scram(scram),
            Credentials::OAuthBearer(_) => Mechanism::OAuthBearer,
        }
    }

    /// What a server needs to accept this login, if it is by SCRAM. It takes milliseconds.
    pub fn scram_user(&self) -> Option<ScramUser> {
        let Credentials::Scram(scram, name, password) = &self.0 else { return None };
        Some(ScramUser::new(*scram, name, password))
    }
}

impl<'a> Client<'a> {
    /// Returns it with its first message. `random` must be unpredictable.
    pub fn new(config: &'a ClientConfig, random: u128) -> Result<(Self, Vec<u8>), ClientError> {
        let (prover, message) = match &config.0 {
            Credentials::Plain(name, password) => (None, plain::message(name, password)),
            Credentials::Scram(scram, name, password) => {
                let (prover, message) = Prover::new(*scram, name, password, random);
                (Some(prover), message)
            }
            Credentials::OAuthBearer(tokens) => {
                (None, tokens.message().ok_or(ClientError::NoToken)?)
            }
        };
        Ok((Self(prover), message.into()))
    }

    pub fn answer(&mut self, message: &[u8]) -> Result<Progress, ClientError> {
        match &mut self.0 {
            Some(prover) => {
                prover.answer(str::from_utf8(message).map_err(|_| ClientError::Malformed)?)
            }
            None if message.is_empty() => Ok(Progress::Done),
            // Only OAUTHBEARER has anything to say.
            None => Err(ClientError::TokenRefused),
        }
    }
}
