//! The guards of the requests that read and change settings.

use protocol::messages::alter_configs::{self, AlterConfigsRequest};
use protocol::messages::describe_configs::{DescribeConfigsRequest, DescribeConfigsResult};
use protocol::messages::incremental_alter_configs::{self, IncrementalAlterConfigsRequest};

use super::{Access, DENIED, Guarded, Verdict};
use crate::acl::Operation::{AlterConfigs, DescribeConfigs};
use crate::acl::Resource;
use crate::config::ResourceType;

macro_rules! by_resource {
    ($($type:ty: $operation:ident => $results:ident of $result:ty;)*) => {$(
        impl Guarded for $type {
            fn guard(self, access: &Access<'_>) -> Verdict<Self> {
                Verdict::each(self, |it| &mut it.resources, |it| &mut it.$results, |it| {
                    let resource = resource(it.resource_type, &it.resource_name);
                    let error_code = access.check($operation, resource).err()?;
                    let mut result = <$result>::default();
                    (result.error_code, result.error_message) = (error_code, DENIED);
                    result.resource_type = it.resource_type;
                    result.resource_name = it.resource_name.clone();
                    Some(result)
                })
            }
        }
    )*};
}

by_resource! {
    DescribeConfigsRequest: DescribeConfigs => results of DescribeConfigsResult;
    AlterConfigsRequest: AlterConfigs => responses of alter_configs::AlterConfigsResourceResponse;
    IncrementalAlterConfigsRequest: AlterConfigs
        => responses of incremental_alter_configs::AlterConfigsResourceResponse;
}

fn resource(resource_type: i8, name: &str) -> Resource<'_> {
    match ResourceType::from_wire(resource_type) {
        Some(ResourceType::Topic) => Resource::Topic(name),
        Some(ResourceType::Group) => Resource::Group(name),
        _ => Resource::Cluster,
    }
}
