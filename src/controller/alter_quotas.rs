//! AlterClientQuotas.

use std::collections::{BTreeMap, BTreeSet};

use protocol::messages::alter_client_quotas::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, RequestEntryData, ResponseEntryData,
};

use super::Decision;
use super::refusal::{Outcome, Refusal, check_batch, repeated, status};
use crate::config::quoted;
use crate::metadata::{Image, Record};
use crate::quota::{Entity, QuotaRecord};

pub(super) fn decide(
    image: &Image,
    request: &AlterClientQuotasRequest,
) -> Decision<AlterClientQuotasResponse> {
    if let Err(refusal) = check_batch(request.entries.len(), "entities") {
        return Decision::reply(refused(request, &refusal));
    }
    let repeated = repeated(request.entries.iter().filter_map(|it| Entity::parse(parts(it)).ok()));
    let mut records = Vec::new();
    let reply = reply(request, |entry| {
        let entity = Entity::parse(parts(entry)).map_err(Refusal::invalid_request)?;
        if repeated.contains(&entity) {
            return Err(Refusal::invalid_request("The request names this entity twice."));
        }
        let changes = changes(entry).map_err(Refusal::invalid_request)?.into_iter();
        let is_news = |it: &QuotaRecord| image.quotas().get(&it.entity, it.kind) != it.value;
        records.extend(changes.filter(is_news).map(Record::Quota));
        Ok(())
    });
    Decision::unless(request.validate_only, records, reply)
}

pub(super) fn refused(
    request: &AlterClientQuotasRequest,
    refusal: &Refusal,
) -> AlterClientQuotasResponse {
    reply(request, |_| Err(refusal.clone()))
}

/// Answers each entity once.
fn reply(
    request: &AlterClientQuotasRequest,
    mut decide: impl FnMut(&RequestEntryData) -> Outcome,
) -> AlterClientQuotasResponse {
    let mut seen = BTreeSet::new();
    let distinct = request.entries.iter().filter(|it| seen.insert(BTreeMap::from_iter(parts(it))));
    let entries = distinct.map(|entry| {
        let (error_code, error_message) = status(decide(entry));
        ResponseEntryData { error_code, error_message, entity: entry.entity.clone() }
    });
    AlterClientQuotasResponse { entries: entries.collect(), throttle_time_ms: 0 }
}

fn changes(entry: &RequestEntryData) -> Result<Vec<QuotaRecord>, String> {
    if let Some(key) = repeated(entry.ops.iter().map(|op| &op.key)).first() {
        return Err(format!("{} is named twice.", quoted(key)));
    }
    let entity = Entity::parse(parts(entry))?;
    let parse = |key, value| {
        let parts = entity.parts().map(|(of, name)| (of, name.map(|name| name.as_str())));
        QuotaRecord::parse(parts, key, value)
    };
    // A key that is unknown has no value to remove.
    let changes = entry.ops.iter().filter_map(|op| match op.remove {
        true => parse(&op.key, None).ok().map(Ok),
        false => Some(parse(&op.key, Some(op.value))),
    });
    changes.collect()
}

fn parts(entry: &RequestEntryData) -> impl Iterator<Item = (&str, Option<&str>)> {
    entry.entity.iter().map(|part| (&*part.entity_type, part.entity_name.as_deref()))
}
