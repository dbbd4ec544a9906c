//! UpdateFeatures. All of a request's updates are made, or none.

use protocol::messages::update_features::{
    FeatureUpdateKey, UpdatableFeatureResult, UpdateFeaturesRequest, UpdateFeaturesResponse,
};
use protocol::{BrokerId, ErrorCode};

use super::Decision;
use super::refusal::Refusal;
use crate::config::quoted;
use crate::metadata::{ClusterVersion, Features, Image, Record};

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

/// Why `shardlog.version` cannot have the level that is asked for, if a node stands in the way.
/// `controllers` are the quorum's members, each with the highest that it is known to support.
pub(crate) fn version_obstacle(
    image: &Image,
    controllers: impl Iterator<Item = (BrokerId, i16)>,
    request: &UpdateFeaturesRequest,
) -> Option<String> {
    let name = ClusterVersion::NAME;
    let updates = request.feature_updates.iter().filter(|update| update.feature == name);
    let wanted = updates.map(|update| update.max_version_level).max()?;
    let nodes = image.brokers().map(|broker| (broker.id, broker.version_max)).chain(controllers);
    let (highest, id) = nodes.map(|(id, highest)| (highest, id)).min()?;
    (wanted > highest.max(image.features().cluster.0)).then(|| {
        format!(
            "Node {id} is known to support {name} only up to {highest}, and not {wanted}: upgrade \
             and start it, or unregister it."
        )
    })
}

pub(super) fn refused(refusal: &Refusal) -> UpdateFeaturesResponse {
    let (error_code, error_message) = (refusal.code, refusal.message.clone());
    UpdateFeaturesResponse { error_code, error_message, ..Default::default() }
}

fn update(old: Features, new: &mut Features, update: &FeatureUpdateKey) -> Result<(), String> {
    let FeatureUpdateKey { feature, max_version_level: wanted, upgrade_type, .. } = update;
    let Some(place) = old.levels().iter().position(|(name, _)| feature == name) else {
        let known = old.levels().map(|(name, _)| name).join(", ");
        return Err(format!("There is no feature {}; shardlog has {known}.", quoted(feature)));
    };
    let ((_, present), (_, highest)) = (old.levels()[place], Features::highest().levels()[place]);
    // As in Kafka, the flag that version 0 has in its place does not count.
    let may_fall = match *upgrade_type {
        UPGRADE => false,
        SAFE_DOWNGRADE | UNSAFE_DOWNGRADE => true,
        other => return Err(format!("The upgrade type {other} is unknown.")),
    };
    if !(0..=highest).contains(wanted) {
        return Err(format!("{feature} has the levels 0 to {highest}, and not {wanted}."));
    }
    if *wanted < present && feature == ClusterVersion::NAME {
        return Err(format!("{feature} cannot be lowered: what it has allowed is on the disks."));
    }
    if *wanted < present && !may_fall {
        return Err(format!("{feature} is at level {present}, so {wanted} is a downgrade."));
    }
    *new.levels_mut()[place].1 = *wanted;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::Broker;

    fn request(max_version_level: i16, upgrade_type: i8) -> UpdateFeaturesRequest {
        let feature = ClusterVersion::NAME.into();
        let key =
            FeatureUpdateKey { feature, max_version_level, upgrade_type, ..Default::default() };
        UpdateFeaturesRequest { feature_updates: vec![key], ..Default::default() }
    }

    #[test]
    fn the_oldest_node_holds_the_clusters_version_back() {
        let mut image = Image::default();
        for (id, version_max) in [(1, 3), (2, 2)] {
            image.apply(&Record::Broker(Broker {
                id: BrokerId(id),
                version_max,
                ..Broker::default()
            }));
        }
        for (controller, wanted, holder) in [(3, 2, None), (3, 3, Some(2)), (1, 2, Some(9))] {
            let controllers = [(BrokerId(9), controller)].into_iter();
            let obstacle = version_obstacle(&image, controllers, &request(wanted, UPGRADE));
            let named = obstacle.map(|text| text.split(' ').nth(1).unwrap().parse().unwrap());
            assert_eq!(named, holder);
        }
    }

    #[test]
    fn the_clusters_version_never_falls() {
        let mut image = Image::default();
        image.apply(&Record::Features(Features {
            cluster: ClusterVersion(1),
            ..Features::default()
        }));
        let Decision { records, reply } = decide(&image, &request(0, UNSAFE_DOWNGRADE));
        assert_eq!((records, reply.error_code), (vec![], ErrorCode::INVALID_UPDATE_VERSION));
    }
}
