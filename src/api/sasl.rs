//! DescribeUserScramCredentials, and the requests of a login where none is under way.

use std::collections::BTreeMap;

use protocol::messages::describe_user_scram_credentials::{
    CredentialInfo, DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
    DescribeUserScramCredentialsResult,
};
use protocol::messages::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use protocol::messages::sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse};
use protocol::{ErrorCode, Str};

use super::Context;
use crate::host::Host;

pub(super) async fn sasl_handshake<H: Host>(
    _: &Context<'_, H>,
    _: SaslHandshakeRequest,
) -> SaslHandshakeResponse {
    SaslHandshakeResponse { error_code: ErrorCode::ILLEGAL_SASL_STATE, mechanisms: Vec::new() }
}

pub(super) async fn sasl_authenticate<H: Host>(
    _: &Context<'_, H>,
    _: SaslAuthenticateRequest,
) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse {
        error_code: ErrorCode::ILLEGAL_SASL_STATE,
        error_message: Some("No login is under way on this connection.".into()),
        ..Default::default()
    }
}

pub(super) async fn describe_user_scram_credentials<H: Host>(
    context: &Context<'_, H>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let image = context.image();
    let mut mentions = BTreeMap::<Str, usize>::new();
    for user in request.users.into_iter().flatten() {
        *mentions.entry(user.name).or_default() += 1;
    }
    if mentions.is_empty() {
        mentions.extend(image.scram_users().iter().map(|(user, _)| (user.clone(), 1)));
    }
    let describe = |(user, count): (Str, usize)| {
        let credentials = image.scram_users().get(&user).filter(|_| count == 1);
        let (error_code, message) = match (credentials, count) {
            (Some(_), _) => (ErrorCode::NONE, ""),
            (None, 1) => (ErrorCode::RESOURCE_NOT_FOUND, "This user has no SCRAM credential."),
            (None, _) => (ErrorCode::DUPLICATE_RESOURCE, "The request names this user again."),
        };
        let infos = credentials.into_iter().flatten().map(|(&mechanism, credential)| {
            CredentialInfo { mechanism, iterations: credential.iterations }
        });
        let (error_message, credential_infos) = (Some(message.into()), infos.collect());
        DescribeUserScramCredentialsResult { user, error_code, error_message, credential_infos }
    };
    let results = mentions.into_iter().map(describe).collect();
    DescribeUserScramCredentialsResponse { results, ..Default::default() }
}
