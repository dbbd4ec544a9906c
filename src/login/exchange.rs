//! The requests of one login and their answers, as the side that checks it sees them.

use std::time::Instant;

use bytes::Bytes;
use protocol::messages::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use protocol::messages::sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse};
use protocol::{ApiKey, ErrorCode, Output, Request, RequestHeader, decode_request};
use security::sasl::{Directory, Granted, Mechanism, Refusal, Server, ServerConfig, Step};

use super::Admission;

const OUT_OF_ORDER: Refusal = Refusal::because("it has sent another request before logging in");

pub(super) struct Exchange<'a> {
    config: &'a ServerConfig,
    earlier: Option<&'a Admission>,
    random: u128,
    /// None until the handshake.
    chosen: Option<Chosen<'a>>,
}

struct Chosen<'a> {
    mechanism: Mechanism,
    server: Server<'a>,
    /// After version 0 of the handshake, messages travel without a request around them.
    is_bare: bool,
}

/// Each has a whole frame to send.
pub(super) enum Turn {
    Reply(Bytes),
    Admit(Admission, Bytes),
    Refuse(Refusal, Option<Bytes>),
}

impl<'a> Exchange<'a> {
    pub fn new(config: &'a ServerConfig, earlier: Option<&'a Admission>, random: u128) -> Self {
        Self { config, earlier, random, chosen: None }
    }

    pub fn mechanism(&self) -> Option<Mechanism> {
        self.chosen.as_ref().map(|chosen| chosen.mechanism)
    }

    /// Why it has failed, if the client has been told and has only to acknowledge that.
    pub fn failure(&self) -> Option<&Refusal> {
        self.chosen.as_ref()?.server.failure()
    }

    pub fn handle(
        &mut self,
        frame: &Bytes,
        users: &impl Directory,
        now: Instant,
        wall_ms: i64,
    ) -> Turn {
        let Some(Chosen { mechanism, server, is_bare }) = &mut self.chosen else {
            return self.shake_hands(frame);
        };
        let (header, message) = match open::<SaslAuthenticateRequest>(frame) {
            _ if *is_bare => (None, frame.clone()),
            Some((header, request)) => (Some(header), request.auth_bytes),
            None => return Turn::Refuse(OUT_OF_ORDER, out_of_order(frame)),
        };
        let reply = |message: Vec<u8>, session_lifetime_ms| match header {
            None => [&(message.len() as u32).to_be_bytes()[..], &message].concat().into(),
            Some(header) => {
                let (auth_bytes, blank) = (message.into(), Default::default());
                let response =
                    SaslAuthenticateResponse { auth_bytes, session_lifetime_ms, ..blank };
                seal::<SaslAuthenticateRequest>(header, &response)
            }
        };
        let refusal = match server.answer(&message, users, wall_ms) {
            Ok(Step::Challenge(challenge)) => return Turn::Reply(reply(challenge, 0)),
            Ok(Step::Done(message, Granted { principal, lifetime })) => {
                let expires = lifetime.and_then(|lifetime| now.checked_add(lifetime));
                let admission = Admission { principal, mechanism: *mechanism, expires };
                if self.earlier.is_none_or(|earlier| earlier.is_renewed_by(&admission)) {
                    let lifetime_ms = lifetime.map_or(0, |it| it.as_millis() as i64);
                    return Turn::Admit(admission, reply(message, lifetime_ms));
                }
                let reason = "the connection began with another user or mechanism";
                Refusal::of(admission.principal.name(), reason)
            }
            Err(refusal) => refusal,
        };
        let response = SaslAuthenticateResponse {
            error_code: ErrorCode::SASL_AUTHENTICATION_FAILED,
            error_message: Some(format!("Authentication by {mechanism} has failed.").into()),
            ..Default::default()
        };
        Turn::Refuse(refusal, header.map(|it| seal::<SaslAuthenticateRequest>(it, &response)))
    }

    fn shake_hands(&mut self, frame: &Bytes) -> Turn {
        let Some((header, request)) = open::<SaslHandshakeRequest>(frame) else {
            return Turn::Refuse(OUT_OF_ORDER, None);
        };
        let reply = |error_code| {
            let mechanisms = self.config.offers.iter().map(|it| it.mechanism().name().into());
            let response = SaslHandshakeResponse { error_code, mechanisms: mechanisms.collect() };
            seal::<SaslHandshakeRequest>(header, &response)
        };
        let Some(offer) = self.config.offer(&request.mechanism) else {
            let refusal = Refusal::because("its mechanism is not enabled");
            return Turn::Refuse(refusal, Some(reply(ErrorCode::UNSUPPORTED_SASL_MECHANISM)));
        };
        let (mechanism, server) = (offer.mechanism(), Server::new(offer, self.random));
        let reply = reply(ErrorCode::NONE);
        self.chosen = Some(Chosen { mechanism, server, is_bare: header.api_version == 0 });
        Turn::Reply(reply)
    }
}

impl Admission {
    fn is_renewed_by(&self, other: &Self) -> bool {
        self.principal == other.principal && self.mechanism == other.mechanism
    }
}

/// Only a repeated handshake is told of its mistake. No other request is even decoded.
fn out_of_order(frame: &Bytes) -> Option<Bytes> {
    let header =
        RequestHeader::peek(frame).ok().filter(|it| it.api_key == ApiKey::SASL_HANDSHAKE)?;
    let response =
        SaslHandshakeResponse { error_code: ErrorCode::ILLEGAL_SASL_STATE, mechanisms: Vec::new() };
    Some(seal::<SaslHandshakeRequest>(header, &response))
}

fn open<R: Request>(frame: &Bytes) -> Option<(RequestHeader, R)> {
    RequestHeader::peek(frame).ok().zip(decode_request(frame).ok())
}

fn seal<R: Request>(header: RequestHeader, response: &R::Response) -> Bytes {
    let mut output = Output::default();
    protocol::encode_response::<R>(&mut output, header, response);
    output.bytes.freeze()
}
