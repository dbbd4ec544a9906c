//! DescribeClientQuotas and AlterClientQuotas.

use protocol::ErrorCode;
use protocol::messages::alter_client_quotas::{
    AlterClientQuotasRequest, AlterClientQuotasResponse,
};
use protocol::messages::describe_client_quotas::{
    ComponentData, DescribeClientQuotasRequest, DescribeClientQuotasResponse, EntityData,
    EntryData, ValueData,
};

use super::{Context, admin};
use crate::controller::{AdminRequest, AdminResponse};
use crate::host::Host;
use crate::quota::Filter;

const EXACTLY: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

pub(super) async fn alter_client_quotas<H: Host>(
    context: &Context<'_, H>,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    match admin::forward(context, AdminRequest::AlterQuotas(request)).await {
        AdminResponse::AlterQuotas(response) => response,
        _ => Default::default(),
    }
}

pub(super) async fn describe_client_quotas<H: Host>(
    context: &Context<'_, H>,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let mut filter = Filter::default();
    for component in &request.components {
        if let Err(message) = narrow(&mut filter, component) {
            let of = &component.entity_type;
            let error_code = match of.is_empty() || Filter::knows(of) {
                true => ErrorCode::INVALID_REQUEST,
                false => ErrorCode::UNSUPPORTED_VERSION,
            };
            let error_message = Some(message.into());
            return DescribeClientQuotasResponse {
                error_code,
                error_message,
                entries: None,
                throttle_time_ms: 0,
            };
        }
    }
    let image = context.image();
    let chosen = image.quotas().entities().filter(|(it, _)| filter.passes(it, request.strict));
    let entries =
        chosen.map(|(entity, values)| EntryData {
            entity: Vec::from_iter(entity.parts().map(|(of, name)| EntityData {
                entity_type: of.into(),
                entity_name: name.cloned(),
            })),
            values: Vec::from_iter(
                values.iter().map(|(kind, &value)| ValueData { key: kind.key().into(), value }),
            ),
        });
    DescribeClientQuotasResponse { entries: Some(entries.collect()), ..Default::default() }
}

fn narrow(filter: &mut Filter, component: &ComponentData) -> Result<(), String> {
    let of = &component.entity_type;
    match (component.match_type, component.r#match.as_deref()) {
        (EXACTLY, name @ Some(_)) | (DEFAULT, name @ None) => filter.want_named(of, name),
        (ANY, None) => filter.want_any(of),
        (EXACTLY | DEFAULT | ANY, _) => {
            Err("An exact match takes a name, and no other does.".into())
        }
        (unknown, _) => Err(format!("Match type {unknown} is unknown.")),
    }
}
