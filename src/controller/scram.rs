//! AlterUserScramCredentials. As in Kafka, a request may make one change for each user.

use std::collections::BTreeMap;

use protocol::messages::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest as Request, AlterUserScramCredentialsResponse as Response,
    AlterUserScramCredentialsResult, ScramCredentialDeletion, ScramCredentialUpsertion,
};
use protocol::{ErrorCode, Str};
use security::sasl::Scram;

use super::Decision;
use super::refusal::{Outcome, Refusal, check_batch, status};
use crate::metadata::{Image, Record, ScramCredential, ScramRecord};

/// Of a name, and of a salt. Both must fit into the small frames of a login.
const FIELD_BYTES_MAX: usize = 1024;

pub(super) fn decide(image: &Image, request: &Request) -> Decision<Response> {
    if let Err(refusal) = check_batch(users(request).count(), "changes") {
        return Decision::reply(refused(request, &refusal));
    }
    let deletions = request.deletions.iter().map(|it| delete(image, it));
    let changes = deletions.chain(request.upsertions.iter().map(upsert));
    let mut outcomes = BTreeMap::<&Str, Outcome<ScramRecord>>::new();
    for (user, change) in users(request).zip(changes) {
        let outcome = match outcomes.remove(user) {
            None => change,
            Some(first) => first.and(Err(Refusal::new(
                ErrorCode::DUPLICATE_RESOURCE,
                "The request changes this user more than once.",
            ))),
        };
        outcomes.insert(user, outcome);
    }
    let records = outcomes.values().flatten().cloned().map(Record::Scram).collect();
    Decision {
        records,
        reply: response(outcomes.into_iter().map(|(user, it)| (user, it.map(drop)))),
    }
}

pub(super) fn refused(request: &Request, refusal: &Refusal) -> Response {
    response(BTreeMap::from_iter(users(request).map(|user| (user, Err(refusal.clone())))))
}

fn users(request: &Request) -> impl Iterator<Item = &Str> {
    request.deletions.iter().map(|it| &it.name).chain(request.upsertions.iter().map(|it| &it.name))
}

fn response<'a>(outcomes: impl IntoIterator<Item = (&'a Str, Outcome)>) -> Response {
    let results = outcomes.into_iter().map(|(user, outcome)| {
        let (error_code, error_message) = status(outcome);
        AlterUserScramCredentialsResult { user: user.clone(), error_code, error_message }
    });
    Response { throttle_time_ms: 0, results: results.collect() }
}

fn delete(image: &Image, deletion: &ScramCredentialDeletion) -> Outcome<ScramRecord> {
    let &ScramCredentialDeletion { ref name, mechanism } = deletion;
    check(name, mechanism)?;
    if image.scram_users().credential(name, mechanism).is_none() {
        return Err(Refusal::new(ErrorCode::RESOURCE_NOT_FOUND, "There is no such credential."));
    }
    Ok(ScramRecord { user: name.clone(), mechanism, credential: None })
}

fn upsert(upsertion: &ScramCredentialUpsertion) -> Outcome<ScramRecord> {
    let ScramCredentialUpsertion { name, mechanism, iterations, salt, salted_password } = upsertion;
    let scram = check(name, *mechanism)?;
    if !Scram::ITERATIONS.contains(iterations) {
        let (min, max) = Scram::ITERATIONS.into_inner();
        return Err(unacceptable(format!("The iterations must be from {min} to {max}.")));
    }
    if [name.len(), salt.len(), salted_password.len()].iter().any(|&it| it > FIELD_BYTES_MAX) {
        let message = format!("A name, a salt or a key may have at most {FIELD_BYTES_MAX} bytes.");
        return Err(unacceptable(message));
    }
    if salted_password.is_empty() {
        return Err(unacceptable("The salted password is empty."));
    }
    let credential = Some(ScramCredential::new(scram, *iterations, salt, salted_password));
    // A copy, so that the image does not keep the request.
    Ok(ScramRecord { user: name.as_str().into(), mechanism: *mechanism, credential })
}

fn check(name: &str, mechanism: i8) -> Outcome<Scram> {
    if name.is_empty() {
        return Err(unacceptable("The user's name is empty."));
    }
    Scram::from_code(mechanism).ok_or_else(|| {
        Refusal::new(ErrorCode::UNSUPPORTED_SASL_MECHANISM, "There is no such SCRAM mechanism.")
    })
}

fn unacceptable(message: impl Into<Str>) -> Refusal {
    Refusal::new(ErrorCode::UNACCEPTABLE_CREDENTIAL, message)
}
