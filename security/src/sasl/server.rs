//! The end of a login that checks it.

use std::time::Duration;

use super::oauth::{self, Validator};
use super::scram::{self, Challenged};
use super::{Mechanism, Options, Scram, ScramCredential, SettingError, plain};
use crate::Principal;

/// How one listener checks logins.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerConfig {
    /// At least one.
    pub offers: Vec<Offer>,
}

/// How one mechanism is checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    checker: Checker,
    session_max: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
enum Checker {
    Plain(plain::Users),
    Scram(Scram),
    OAuthBearer(Validator),
}

/// Where SCRAM's users are kept.
pub trait Directory {
    fn credential(&self, user: &str, scram: Scram) -> Option<&ScramCredential>;
    /// Anybody's, on which that of an unknown user is modelled, and a secret that every broker has.
    fn model(&self, scram: Scram) -> (Option<&ScramCredential>, &[u8]);
}

/// One login. It is over once it has granted or refused.
pub struct Server<'a> {
    offer: &'a Offer,
    state: State,
}

enum State {
    New {
        random: u128,
    },
    Challenged(Box<Challenged>),
    /// The client has been told that its token is bad, and has only to acknowledge that.
    Failing(Refusal),
    Over,
}

/// What to send the client.
#[derive(Debug)]
pub enum Step {
    Challenge(Vec<u8>),
    Done(Vec<u8>, Granted),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Granted {
    pub principal: Principal,
    /// How soon the client must log in again.
    pub lifetime: Option<Duration>,
}

/// Why a login has failed. It is for the audit log: the client must not learn it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// As the client gave it.
    pub user: Option<String>,
    pub reason: &'static str,
}

impl ServerConfig {
    /// Fetches the keys that sign tokens, and goes on doing so on a thread. It blocks.
    pub fn start(&self) -> Result<(), SettingError> {
        self.offers.iter().try_for_each(|offer| match &offer.checker {
            Checker::OAuthBearer(validator) => validator.start(),
            Checker::Plain(_) | Checker::Scram(_) => Ok(()),
        })
    }

    pub fn offer(&self, mechanism: &str) -> Option<&Offer> {
        self.offers.iter().find(|offer| offer.mechanism().name() == mechanism)
    }
}

impl Offer {
    pub fn read(options: &Options) -> Result<Self, SettingError> {
        let checker = match options.mechanism {
            Mechanism::Plain => Checker::Plain(plain::Users::read(options)?),
            Mechanism::Scram(scram) => Checker::Scram(scram),
            Mechanism::OAuthBearer => Checker::OAuthBearer(Validator::read(options)?),
        };
        let session_ms = options.number::<i64>("connections.max.reauth.ms")?.filter(|&ms| ms > 0);
        Ok(Self { checker, session_max: session_ms.map(|ms| Duration::from_millis(ms as u64)) })
    }

    pub fn mechanism(&self) -> Mechanism {
        match self.checker {
            Checker::Plain(_) => Mechanism::Plain,
            Checker::Scram(scram) => Mechanism::Scram(scram),
            Checker::OAuthBearer(_) => Mechanism::OAuthBearer,
        }
    }
}

impl<'a> Server<'a> {
    /// `random` must be unpredictable.
    pub fn new(offer: &'a Offer, random: u128) -> Self {
        Self { offer, state: State::New { random } }
    }

    pub fn answer(
        &mut self,
        message: &[u8],
        users: &impl Directory,
        wall_ms: i64,
    ) -> Result<Step, Refusal> {
        let state = std::mem::replace(&mut self.state, State::Over);
        let message = str::from_utf8(message).map_err(|_| Refusal::MALFORMED)?;
        let challenge;
        (self.state, challenge) = match (state, &self.offer.checker) {
            (State::New { .. }, Checker::Plain(users)) => {
                return Ok(self.done(String::new(), users.check(message)?, None));
            }
            (State::New { random }, Checker::Scram(scram)) => {
                let (state, challenge) = scram::challenge(*scram, message, users, random)?;
                (State::Challenged(Box::new(state)), challenge)
            }
            (State::Challenged(state), _) => {
                let (user, reply) = state.verify(message)?;
                return Ok(self.done(reply, &user, None));
            }
            (State::New { .. }, Checker::OAuthBearer(validator)) => {
                let (acts_as, token) = oauth::parse(message).ok_or(Refusal::MALFORMED)?;
                match validator.check(token, wall_ms) {
                    Ok((user, _)) if acts_as.is_some_and(|other| other != user) => {
                        return Err(Refusal::impersonation(&user));
                    }
                    Ok((user, left)) => return Ok(self.done(String::new(), &user, Some(left))),
                    Err(refusal) => (State::Failing(refusal), oauth::INVALID_TOKEN.into()),
                }
            }
            (State::Failing(refusal), _) => return Err(refusal),
            (State::Over, _) => return Err(Refusal::MALFORMED),
        };
        Ok(Step::Challenge(challenge.into()))
    }

    /// Why it has failed already, if the client should leave without a further message.
    pub fn failure(&self) -> Option<&Refusal> {
        if let State::Failing(refusal) = &self.state { Some(refusal) } else { None }
    }

    fn done(&self, reply: String, user: &str, valid_for: Option<Duration>) -> Step {
        let lifetime = valid_for.into_iter().chain(self.offer.session_max).min();
        Step::Done(reply.into(), Granted { principal: Principal::user(user), lifetime })
    }
}

impl Refusal {
    pub(super) const MALFORMED: Self = Self::because("its message is malformed");

    pub const fn because(reason: &'static str) -> Self {
        Self { user: None, reason }
    }

    pub fn of(user: &str, reason: &'static str) -> Self {
        Self { user: Some(user.into()), reason }
    }

    pub(super) fn wrong_password(user: &str) -> Self {
        Self::of(user, "the user is unknown, or the password is wrong")
    }

    pub(super) fn impersonation(user: &str) -> Self {
        Self::of(user, "it asks to act as another user")
    }
}
