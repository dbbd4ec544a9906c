//! ApiVersions.

use protocol::ErrorCode;
use protocol::messages::api_versions::{
    ApiVersion, ApiVersionsRequest, ApiVersionsResponse, FinalizedFeatureKey, SupportedFeatureKey,
};
use protocol::{ApiKey, BrokerId};

use super::Context;
use super::dispatch::SERVED;
use crate::host::Host;
use crate::metadata::Features;
use crate::node::Shard;

/// Older clients fail on a supported feature whose least level is 0.
const ZERO_LEVELS_FROM: i16 = 4;

pub(super) async fn api_versions<H: Host>(
    context: &Context<'_, H>,
    request: ApiVersionsRequest,
) -> ApiVersionsResponse {
    answer(context.shard, context.version, request)
}

/// It needs no caller, since it comes before any login.
pub(super) fn answer<H: Host>(
    shard: &Shard<H>,
    version: i16,
    request: ApiVersionsRequest,
) -> ApiVersionsResponse {
    let names = [&request.client_software_name, &request.client_software_version];
    let is_named = version < 3 || names.into_iter().all(|name| is_software_name(name));
    let error_code = match (&request.cluster_id, request.node_id) {
        _ if !is_named => ErrorCode::INVALID_REQUEST,
        (None, BrokerId::NONE) => return supported(shard, version),
        (None, _) | (_, BrokerId::NONE) => ErrorCode::INVALID_REQUEST,
        // The client says whom it meant to call.
        (cluster_id, node_id) => {
            if cluster_id.as_ref() == shard.view().image.cluster_id()
                && node_id == shard.settings.node_id
            {
                return supported(shard, version);
            }
            ErrorCode::REBOOTSTRAP_REQUIRED
        }
    };
    ApiVersionsResponse { error_code, ..ApiVersionsResponse::default() }
}

/// Tells a newer client which version to ask in.
pub(super) fn unsupported() -> ApiVersionsResponse {
    ApiVersionsResponse {
        error_code: ErrorCode::UNSUPPORTED_VERSION,
        ..versions(|key| key == ApiKey::API_VERSIONS)
    }
}

fn supported<H: Host>(shard: &Shard<H>, version: i16) -> ApiVersionsResponse {
    let has_quorum = shard.settings.zookeeper.is_none();
    let features = shard.view().image.features();
    let supported = Features::highest().levels().map(|(name, max_version)| SupportedFeatureKey {
        name: name.into(),
        min_version: 0,
        max_version,
    });
    let enabled = features.levels().into_iter().filter(|&(_, level)| level > 0);
    let finalized = enabled.map(|(name, level)| FinalizedFeatureKey {
        name: name.into(),
        max_version_level: level,
        min_version_level: level,
    });
    ApiVersionsResponse {
        supported_features: if version >= ZERO_LEVELS_FROM { supported.into() } else { Vec::new() },
        finalized_features_epoch: features.epoch,
        finalized_features: finalized.collect(),
        ..versions(|key| has_quorum || key != ApiKey::DESCRIBE_QUORUM)
    }
}

fn versions(is_wanted: impl Fn(ApiKey) -> bool) -> ApiVersionsResponse {
    let api_keys =
        SERVED.iter().filter(|(key, _)| is_wanted(*key)).map(|(api_key, versions)| ApiVersion {
            api_key: *api_key,
            min_version: *versions.start(),
            max_version: *versions.end(),
        });
    ApiVersionsResponse { api_keys: api_keys.collect(), ..ApiVersionsResponse::default() }
}

fn is_software_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || "-.".contains(c))
}
