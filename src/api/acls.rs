//! DescribeAcls, which any shard answers from its image, and the way of the other two to the
//! controller.

use std::collections::BTreeMap;

use protocol::ErrorCode;
use protocol::messages::create_acls::{CreateAclsRequest, CreateAclsResponse};
use protocol::messages::delete_acls::{DeleteAclsFilter, DeleteAclsRequest, DeleteAclsResponse};
use protocol::messages::describe_acls::{
    AclDescription, DescribeAclsRequest, DescribeAclsResource, DescribeAclsResponse,
};

use super::{Context, admin};
use crate::acl::Filter;
use crate::controller::{AdminRequest, AdminResponse};
use crate::host::{Host, Slice};

const DISABLED: &str = "ACLs are off: this broker has no authorizer.class.name.";

pub(super) async fn describe_acls<H: Host>(
    context: &Context<'_, H>,
    request: DescribeAclsRequest,
) -> DescribeAclsResponse {
    let refused = |error_code, message: &str| DescribeAclsResponse {
        error_code,
        error_message: Some(message.into()),
        ..Default::default()
    };
    if context.shard.settings.authorizer.is_none() {
        return refused(ErrorCode::SECURITY_DISABLED, DISABLED);
    }
    let filter = match Filter::try_from(&DeleteAclsFilter {
        resource_type_filter: request.resource_type_filter,
        resource_name_filter: request.resource_name_filter,
        pattern_type_filter: request.pattern_type_filter,
        principal_filter: request.principal_filter,
        host_filter: request.host_filter,
        operation: request.operation,
        permission_type: request.permission_type,
    }) {
        Ok(filter) => filter,
        Err(invalid) => return refused(ErrorCode::INVALID_REQUEST, &invalid.to_string()),
    };
    let (image, mut slice) = (context.image(), Slice::default());
    let mut patterns = BTreeMap::<_, Vec<_>>::new();
    for acl in image.acls().candidates(&filter) {
        slice.pace(&context.shard.host).await;
        if filter.matches(acl) {
            let pattern = (acl.resource_type as i8, &acl.name, acl.pattern_type as i8);
            patterns.entry(pattern).or_default().push(AclDescription {
                principal: acl.principal.clone(),
                host: acl.host.clone(),
                operation: acl.operation as i8,
                permission_type: acl.permission as i8,
            });
        }
    }
    let resources = patterns.into_iter().map(|((resource_type, name, pattern_type), acls)| {
        DescribeAclsResource { resource_type, resource_name: name.clone(), pattern_type, acls }
    });
    DescribeAclsResponse { resources: resources.collect(), ..Default::default() }
}

pub(super) async fn create_acls<H: Host>(
    context: &Context<'_, H>,
    request: CreateAclsRequest,
) -> CreateAclsResponse {
    match forward(context, AdminRequest::CreateAcls(request)).await {
        AdminResponse::CreateAcls(response) => response,
        _ => Default::default(),
    }
}

pub(super) async fn delete_acls<H: Host>(
    context: &Context<'_, H>,
    request: DeleteAclsRequest,
) -> DeleteAclsResponse {
    match forward(context, AdminRequest::DeleteAcls(request)).await {
        AdminResponse::DeleteAcls(response) => response,
        _ => Default::default(),
    }
}

async fn forward<H: Host>(context: &Context<'_, H>, request: AdminRequest) -> AdminResponse {
    match context.shard.settings.authorizer {
        Some(_) => admin::forward(context, request).await,
        None => request.refusal(ErrorCode::SECURITY_DISABLED, DISABLED),
    }
}
