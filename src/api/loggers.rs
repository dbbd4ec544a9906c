//! The part of IncrementalAlterConfigs that the broker that is asked does by itself: log levels.

use foldhash::{HashMap, HashSet};
use protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterConfigsResourceResponse, AlterableConfig,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
};
use protocol::{BrokerId, ErrorCode, Str};

use super::{Context, certificates};
use crate::config::{LOGGERS, LogLevel, Logger, ResourceType, quoted};
use crate::host::Host;

const SET: i8 = 0;
const DELETE: i8 = 1;

type Refusal = (ErrorCode, String);

pub(super) async fn incremental_alter_configs<H: Host>(
    context: &Context<'_, H>,
    mut request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let is_own = |it: &AlterConfigsResource| it.resource_type == ResourceType::BrokerLogger as i8;
    let order = Vec::from_iter(request.resources.iter().map(is_own));
    let own = Vec::from_iter(request.resources.extract_if(.., |it| is_own(it)));
    if own.is_empty() {
        return certificates::incremental_alter_configs(context, request).await;
    }
    let mut own = alter(context.shard.settings.node_id, own, request.validate_only).into_iter();
    // The log is most wanted when there is no controller.
    let mut forwarded = match request.resources.is_empty() {
        true => Vec::new().into_iter(),
        false => {
            certificates::incremental_alter_configs(context, request).await.responses.into_iter()
        }
    };
    let responses =
        order.into_iter().filter_map(|is_own| if is_own { own.next() } else { forwarded.next() });
    IncrementalAlterConfigsResponse { responses: responses.collect(), throttle_time_ms: 0 }
}

fn alter(
    node_id: BrokerId,
    resources: Vec<AlterConfigsResource>,
    validate_only: bool,
) -> Vec<AlterConfigsResourceResponse> {
    let mut counts = HashMap::<Str, usize>::default();
    resources.iter().for_each(|it| *counts.entry(it.resource_name.clone()).or_default() += 1);
    let answer = |AlterConfigsResource { resource_type, resource_name, configs }| {
        let edits = if resource_name != node_id.to_string() {
            Err(invalid(format!("This is broker {node_id}, not {}.", quoted(&resource_name))))
        } else if counts[&resource_name] > 1 {
            Err(invalid("The request names this resource twice.".into()))
        } else {
            read_edits(&configs)
        };
        let (error_code, error_message) = match edits {
            Ok(edits) => {
                let wanted = edits.into_iter().filter(|_| !validate_only);
                wanted.for_each(|(logger, level)| LOGGERS.set(logger, level));
                (ErrorCode::NONE, None)
            }
            Err((code, message)) => (code, Some(message.into())),
        };
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    };
    resources.into_iter().map(answer).collect()
}

fn read_edits(configs: &[AlterableConfig]) -> Result<Vec<(Logger, Option<LogLevel>)>, Refusal> {
    let mut names = HashSet::default();
    let read = |AlterableConfig { name, config_operation, value }: &AlterableConfig| {
        let unknown = |word: &str, choices| {
            (ErrorCode::INVALID_CONFIG, format!("{} is unknown: {choices}.", quoted(word)))
        };
        let logger = || Logger::named(name).map_err(|choices| unknown(name, choices));
        let problem = match (*config_operation, value) {
            _ if !names.insert(name.clone()) => "is named twice",
            (SET, Some(level)) => {
                let level = LogLevel::named(level).map_err(|choices| unknown(level, choices));
                return Ok((logger()?, Some(level?)));
            }
            (SET, None) => "has a null level",
            (DELETE, _) if logger()? == Logger::ROOT => "must have a level",
            (DELETE, _) => return Ok((logger()?, None)),
            _ => "can only be set or deleted",
        };
        Err(invalid(format!("Logger {} {problem}.", quoted(name))))
    };
    configs.iter().map(read).collect()
}

fn invalid(message: String) -> Refusal {
    (ErrorCode::INVALID_REQUEST, message)
}
