//! DescribeConfigs and ListConfigResources, which any shard answers from its image.

use foldhash::HashSet;
use protocol::messages::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult,
    DescribeConfigsResult, DescribeConfigsSynonym,
};
use protocol::messages::list_config_resources::{
    ConfigResource, ListConfigResourcesRequest, ListConfigResourcesResponse,
};
use protocol::{ErrorCode, Str};

use crate::config::{Entry, Layers, ResourceType, Settings, quoted};
use crate::metadata::{Image, check_topic_name};

/// A few bytes of request can ask for thousands in return. Each topic may be described once,
/// which the image bounds; all else, repeats included, shares this much.
const EXTRA_BYTES_MAX: usize = 8 << 20;

type Refusal = (ErrorCode, Str);

/// One result for each resource, made when it is asked for.
pub(super) fn describe_configs<'a>(
    settings: &'a Settings,
    image: &'a Image,
    request: &'a DescribeConfigsRequest,
) -> impl Iterator<Item = DescribeConfigsResult> {
    let mut describer = Describer {
        image,
        layers: image.layers(settings),
        topics_described: HashSet::default(),
        extra_bytes: 0,
    };
    let types = request.resources.iter().map(|it| ResourceType::from_wire(it.resource_type));
    // As in Kafka, one unknown type fails every resource.
    let types: Option<Vec<_>> = types.collect();
    request.resources.iter().enumerate().map(move |(position, resource)| {
        let entries = match &types {
            Some(types) => describer.describe(types[position], &resource.resource_name),
            None => Err(invalid("The request has a resource of an unknown type.")),
        };
        let (error_code, message, configs) = match entries {
            Ok(entries) => (ErrorCode::NONE, Str::default(), select(entries, resource, request)),
            Err((code, message)) => (code, message, Vec::new()),
        };
        DescribeConfigsResult {
            error_code,
            error_message: Some(message),
            resource_type: resource.resource_type,
            resource_name: resource.resource_name.clone(),
            configs,
        }
    })
}

pub(super) fn list_config_resources(
    settings: &Settings,
    image: &Image,
    version: i16,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    // Version 0 asks only for subscriptions to client metrics.
    let wanted = if version == 0 {
        &[ResourceType::ClientMetrics as i8][..]
    } else {
        &request.resource_types
    };
    let mut response = ListConfigResourcesResponse::default();
    if wanted.iter().any(|&number| ResourceType::from_wire(number).is_none()) {
        response.error_code = ErrorCode::UNSUPPORTED_VERSION;
        return response;
    }
    for resource_type in ResourceType::ALL {
        let names = match resource_type {
            _ if !wanted.is_empty() && !wanted.contains(&(resource_type as i8)) => continue,
            ResourceType::ClientMetrics => continue,
            ResourceType::Group => image.configured_groups().cloned().collect(),
            ResourceType::Topic => image.topics().map(|topic| topic.name.clone()).collect(),
            ResourceType::Broker | ResourceType::BrokerLogger => {
                vec![settings.node_id.to_string().into()]
            }
        };
        let resource_type = resource_type as i8;
        let resources =
            names.into_iter().map(|resource_name| ConfigResource { resource_name, resource_type });
        response.config_resources.extend(resources);
    }
    response
}

struct Describer<'a> {
    image: &'a Image,
    layers: Layers<'a>,
    topics_described: HashSet<&'a str>,
    extra_bytes: usize,
}

impl Describer<'_> {
    fn describe(&mut self, resource_type: ResourceType, name: &str) -> Result<Vec<Entry>, Refusal> {
        let topic = self.image.topic(name).filter(|_| resource_type == ResourceType::Topic);
        if topic.is_some_and(|topic| self.topics_described.insert(&topic.name)) {
            return self.entries(resource_type, name);
        }
        if self.extra_bytes > EXTRA_BYTES_MAX {
            let message = "The answer is too large; ask for fewer resources at once.";
            return Err((ErrorCode::POLICY_VIOLATION, Str::new_static(message)));
        }
        let entries = self.entries(resource_type, name)?;
        self.extra_bytes += entries.iter().map(size_bytes).sum::<usize>();
        Ok(entries)
    }

    fn entries(&self, resource_type: ResourceType, name: &str) -> Result<Vec<Entry>, Refusal> {
        let Self { image, layers, .. } = self;
        let id = layers.settings.node_id;
        match resource_type {
            ResourceType::Topic => {
                check_topic_name(name).map_err(|error| {
                    (ErrorCode::INVALID_TOPIC_EXCEPTION, error.to_string().into())
                })?;
                let unknown = (ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, Str::default());
                Ok(layers.describe_topic(&image.topic(name).ok_or(unknown)?.configs))
            }
            ResourceType::Broker if name.is_empty() => Ok(layers.describe_cluster()),
            _ if name.is_empty() => Err(invalid("This type of resource needs a name.")),
            ResourceType::Broker | ResourceType::BrokerLogger if name.parse() != Ok(id.0) => {
                let message = format!("This is broker {id}, not {}.", quoted(name));
                Err((ErrorCode::INVALID_REQUEST, message.into()))
            }
            ResourceType::Broker => Ok(layers.describe_broker()),
            ResourceType::BrokerLogger => Ok(layers.describe_loggers()),
            ResourceType::ClientMetrics => Ok(layers.describe_client_metrics()),
            ResourceType::Group => Ok(layers.describe_group(image.group_overrides(name))),
        }
    }
}

fn invalid(message: &'static str) -> Refusal {
    (ErrorCode::INVALID_REQUEST, Str::new_static(message))
}

fn size_bytes(entry: &Entry) -> usize {
    let values = entry.synonyms.iter().map(|synonym| &synonym.value).chain([&entry.value]);
    size_of::<Entry>() + entry.name.len() + values.flatten().map(Str::len).sum::<usize>()
}

/// The entries that were asked for, with the details that were asked for. No keys means all.
fn select(
    entries: Vec<Entry>,
    resource: &DescribeConfigsResource,
    request: &DescribeConfigsRequest,
) -> Vec<DescribeConfigsResourceResult> {
    let keys: HashSet<_> = resource.configuration_keys.iter().flatten().collect();
    let wanted = entries.into_iter().filter(|entry| keys.is_empty() || keys.contains(&entry.name));
    let results = wanted.map(|entry| {
        let synonyms = if request.include_synonyms { entry.synonyms } else { Vec::new() };
        let synonyms = synonyms.into_iter().map(|synonym| DescribeConfigsSynonym {
            name: synonym.name,
            value: synonym.value,
            source: synonym.source as i8,
        });
        DescribeConfigsResourceResult {
            name: entry.name,
            value: entry.value,
            read_only: entry.read_only,
            config_source: entry.source as i8,
            is_sensitive: entry.sensitive,
            synonyms: synonyms.collect(),
            config_type: entry.kind.map_or(0, |kind| kind as i8),
            documentation: entry.documentation.filter(|_| request.include_documentation),
        }
    });
    results.collect()
}

#[cfg(test)]
mod tests {
    use protocol::ErrorCode as E;

    use super::*;
    use crate::metadata::Topic;

    fn image() -> Image {
        let configs = [("segment.bytes".into(), "1073741824".into())].into();
        let topic = Topic { name: "a".into(), configs, ..Topic::default() };
        let mut image = Image::default();
        topic.records().for_each(|record| image.apply(&record));
        image
    }

    fn describe(
        resources: &[(i8, &str)],
        keys: &[&str],
        details: bool,
    ) -> Vec<DescribeConfigsResult> {
        let resources = resources.iter().map(|&(resource_type, name)| DescribeConfigsResource {
            resource_type,
            resource_name: name.into(),
            configuration_keys: Some(keys.iter().map(|&key| key.into()).collect()),
        });
        let request = DescribeConfigsRequest {
            resources: resources.collect(),
            include_synonyms: details,
            include_documentation: details,
        };
        describe_configs(&Settings::for_tests(&[]), &image(), &request).collect()
    }

    #[test]
    fn each_resource_gets_kafkas_error_or_as_many_settings() {
        for (resource, code, count) in [
            ((2, "a"), E::NONE, 37),
            ((2, "b"), E::UNKNOWN_TOPIC_OR_PARTITION, 0),
            ((2, ""), E::INVALID_TOPIC_EXCEPTION, 0),
            ((4, "1"), E::NONE, 350),
            ((4, ""), E::NONE, 0),
            ((4, "2"), E::INVALID_REQUEST, 0),
            ((8, "1"), E::NONE, 10),
            ((8, ""), E::INVALID_REQUEST, 0),
            ((16, "x"), E::NONE, 3),
            ((32, "x"), E::NONE, 21),
            ((32, ""), E::INVALID_REQUEST, 0),
        ] {
            let result = &describe(&[resource], &[], false)[0];
            assert_eq!((result.error_code, result.configs.len()), (code, count), "{resource:?}");
        }
        let results = describe(&[(2, "a"), (3, "a")], &[], false);
        assert_eq!(
            results.iter().map(|it| it.error_code).collect::<Vec<_>>(),
            [E::INVALID_REQUEST; 2]
        );
    }

    #[test]
    fn an_override_equal_to_the_default_is_still_the_topics() {
        for details in [false, true] {
            let results = describe(&[(2, "a")], &["segment.bytes", "nothing"], details);
            let [config] = &results[0].configs[..] else { panic!("{results:?}") };
            assert_eq!((config.config_source, config.config_type), (1, 3));
            let sources: Vec<_> = config.synonyms.iter().map(|synonym| synonym.source).collect();
            assert_eq!(sources, if details { &[1, 5][..] } else { &[] });
            assert_eq!(config.documentation.is_some(), details);
        }
    }

    #[test]
    fn repeats_are_answered_up_to_a_bound_that_spares_new_topics() {
        let mut resources = vec![(4, "1"); 10_000];
        resources.extend([(2, "a"); 2]);
        let codes: Vec<_> =
            describe(&resources, &[], true).iter().map(|it| it.error_code).collect();
        assert_eq!(codes[..2], [E::NONE; 2]);
        assert!(codes[200..10_000].iter().all(|&code| code == E::POLICY_VIOLATION));
        assert_eq!(codes[10_000..], [E::NONE, E::POLICY_VIOLATION]);
    }

    #[test]
    fn resources_are_listed_by_type() {
        for (version, types, code, expected) in [
            (1, &[][..], E::NONE, &[(8, "1"), (4, "1"), (2, "a")][..]),
            (1, &[2, 2, 32], E::NONE, &[(2, "a")]),
            (1, &[2, 3], E::UNSUPPORTED_VERSION, &[]),
            (0, &[], E::NONE, &[]),
        ] {
            let request = ListConfigResourcesRequest { resource_types: types.to_vec() };
            let reply =
                list_config_resources(&Settings::for_tests(&[]), &image(), version, request);
            let listed =
                reply.config_resources.iter().map(|it| (it.resource_type, &*it.resource_name));
            assert_eq!((reply.error_code, &listed.collect::<Vec<_>>()[..]), (code, expected));
        }
    }
}
