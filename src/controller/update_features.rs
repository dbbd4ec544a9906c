//! UpdateFeatures. All of a request's updates are made, or none.

use protocol::ErrorCode;
use protocol::messages::update_features::{
    FeatureUpdateKey, UpdatableFeatureResult, UpdateFeaturesRequest, UpdateFeaturesResponse,
};

use super::Decision;
use super::refusal::Refusal;
use crate::config::quoted;
use crate::metadata::{Features, Image, Record};

const UPGRADE: i8 = 1;
const SAFE_DOWNGRADE: i8 = 2;
const UNSAFE_DOWNGRADE: i8 = 3;

pub(super) fn decide(
    image: &Image,
    request: &UpdateFeaturesRequest,
) -> Decision<UpdateFeaturesResponse> {
    let (old, mut new) = (image.features(), image.features());
    if let Err(message) =
        request.feature_updates.iter().try_for_each(|it| update(old, &mut new, it))
    {
        return Decision::reply(refused(&Refusal::new(ErrorCode::INVALID_UPDATE_VERSION, message)));
    }
    let record = (new != old).then_some(Record::Features(Features { epoch: old.epoch + 1, ..new }));
    let results = request.feature_updates.iter().map(|update| UpdatableFeatureResult {
        feature: update.feature.clone(),
        error_code: ErrorCode::NONE,
        error_message: Some("NONE".into()),
    });
    let reply = UpdateFeaturesResponse {
        error_message: None,
        results: results.collect(),
        ..Default::default()
    };
    Decision::unless(request.validate_only, Vec::from_iter(record), reply)
}

pub(super) fn refused(refusal: &Refusal) -> UpdateFeaturesResponse {
    let (error_code, error_message) = (refusal.code, refusal.message.clone());
    UpdateFeaturesResponse { error_code, error_message, ..Default::default() }
}

fn update(old: Features, new: &mut Features, update: &FeatureUpdateKey) -> Result<(), String> {
    let FeatureUpdateKey { feature, max_version_level: wanted, upgrade_type, .. } = update;
    let Some(place) = old.levels().iter().position(|(name, _)| feature == name) else {
        let known = old.levels().map(|(name, _)| name).join(" and ");
        return Err(format!("There is no feature {}; shardlog has {known}.", quoted(feature)));
    };
    let ((_, present), (_, highest)) = (old.levels()[place], Features::default().levels()[place]);
    // As in Kafka, the flag that version 0 has in its place does not count.
    let may_fall = match *upgrade_type {
        UPGRADE => false,
        SAFE_DOWNGRADE | UNSAFE_DOWNGRADE => true,
        other => return Err(format!("The upgrade type {other} is unknown.")),
    };
    if !(0..=highest).contains(wanted) {
        return Err(format!("{feature} has the levels 0 to {highest}, and not {wanted}."));
    }
    if *wanted < present && !may_fall {
        return Err(format!("{feature} is at level {present}, so {wanted} is a downgrade."));
    }
    *new.levels_mut()[place].1 = *wanted;
    Ok(())
}
