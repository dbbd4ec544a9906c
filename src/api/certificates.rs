//! The part of changing settings that the broker that is asked does first: it tries out new stores.

use protocol::messages::{alter_configs as whole, incremental_alter_configs as incremental};
use protocol::{ErrorCode, Str};

use super::{Context, admin, guard};
use crate::config::{Overrides, ResourceType, Scope, is_tls_key};
use crate::host::Host;

const SET: i8 = 0;
const DELETE: i8 = 1;

/// A key, an operation and a value.
type Edit<'a> = (&'a Str, i8, Option<&'a Str>);

/// Answers for the resources that fail the trial, and passes the others on.
macro_rules! tried_first {
    ($handler:ident($request:ty) -> $response:ty, $of:ident, $replaces:literal, $operation:expr) => {
        pub(super) async fn $handler<H: Host>(
            context: &Context<'_, H>,
            mut request: $request,
        ) -> $response {
            let mut refused = Vec::new();
            for (place, resource) in std::mem::take(&mut request.resources).into_iter().enumerate()
            {
                let operation: fn(&$of::AlterableConfig) -> i8 = $operation;
                let edits =
                    resource.configs.iter().map(|it| (&it.name, operation(it), it.value.as_ref()));
                let outcome = match ResourceType::from_wire(resource.resource_type) {
                    Some(ResourceType::Broker) => {
                        try_out(context, &resource.resource_name, $replaces, edits.collect()).await
                    }
                    _ => Ok(()),
                };
                let Err(message) = outcome else {
                    request.resources.push(resource);
                    continue;
                };
                let response = $of::AlterConfigsResourceResponse {
                    error_code: ErrorCode::INVALID_REQUEST,
                    error_message: Some(message.into()),
                    resource_type: resource.resource_type,
                    resource_name: resource.resource_name,
                };
                refused.push((place, response));
            }
            let mut response = admin::$handler(context, request).await;
            guard::put_back(refused, &mut response.responses);
            response
        }
    };
}

tried_first!(
    alter_configs(whole::AlterConfigsRequest) -> whole::AlterConfigsResponse,
    whole, true, |_| SET
);
tried_first!(
    incremental_alter_configs(incremental::IncrementalAlterConfigsRequest)
        -> incremental::IncrementalAlterConfigsResponse,
    incremental, false, |edit| edit.config_operation
);

async fn try_out<H: Host>(
    context: &Context<'_, H>,
    broker: &str,
    replaces: bool,
    mut edits: Vec<Edit<'_>>,
) -> Result<(), String> {
    let (settings, image) = (&context.shard.settings, context.image());
    edits.retain(|(key, ..)| is_tls_key(key));
    if broker != settings.node_id.to_string() {
        return match edits.iter().all(|&(_, operation, _)| operation == DELETE) {
            true => Ok(()),
            false => Err("TLS is changed for one broker at a time, by asking that broker.".into()),
        };
    }
    let old = image.broker_configs(settings.node_id);
    if edits.is_empty() && !(replaces && old.keys().any(|key| is_tls_key(key))) {
        return Ok(());
    }
    let mut new = if replaces { Overrides::new() } else { old.clone() };
    for (key, operation, value) in edits {
        match (operation, value) {
            (SET, Some(value)) => {
                Scope::Broker.check(key, value).and_then(|()| settings.tls.check_key(key))?;
                new.insert(key.clone(), value.clone())
            }
            (DELETE, _) => new.remove(key),
            _ => return Err("A setting of TLS can only be given a value, or deleted.".into()),
        };
    }
    settings.tls.try_out(new).await
}
