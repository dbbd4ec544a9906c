//! The guards of the requests that list, describe, create and delete topics.

use std::collections::BTreeSet;

use protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopicResult};
use protocol::messages::create_topics::{CreatableTopicResult, CreateTopicsRequest};
use protocol::messages::delete_topics::{DeletableTopicResult, DeleteTopicsRequest};
use protocol::messages::describe_topic_partitions::{
    DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponseTopic, TopicRequest,
};
use protocol::messages::metadata::{MetadataRequest, MetadataResponse, MetadataResponseTopic};
use protocol::{ErrorCode, Str, TopicId};

use super::{Access, DENIED, Guarded, Verdict, cluster};
use crate::acl::Operation::{Alter, Create, Delete, Describe, DescribeConfigs};
use crate::acl::Resource::{Cluster, Topic};
use crate::api::is_internal;
use crate::metadata::check_topic_name;

const DELETION_BY_ID_FROM: i16 = 6;

impl Guarded for MetadataRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let verdict = match &self.topics {
            Some(topics) if topics.iter().any(|it| it.topic_id != TopicId::ZERO) => {
                Verdict::serve(self).amend(hide_names)
            }
            Some(topics) if !topics.is_empty() => by_name(self, access),
            _ => Verdict::serve(self).amend(|response, access| {
                response.topics.retain(|it| it.name.as_ref().is_some_and(|name| access.sees(name)));
            }),
        };
        verdict.amend(|response, access| {
            cluster::narrow(&mut response.cluster_authorized_operations, access);
            for topic in &mut response.topics {
                let name = topic.name.as_deref().unwrap_or_default();
                access.narrow(&mut topic.topic_authorized_operations, Topic(name));
            }
        })
    }
}

fn by_name(mut request: MetadataRequest, access: &Access<'_>) -> Verdict<MetadataRequest> {
    let creates = request.allow_auto_topic_creation && access.settings.auto_create_topics;
    let mut seen = BTreeSet::new();
    request.topics.get_or_insert_default().retain(|topic| seen.insert(topic.name.clone()));
    let refusal = |name: &Str| {
        let (error_code, is_internal) = match access.check(Describe, Topic(name)) {
            Err(denied) => (denied, false),
            Ok(()) if !creates || access.image().topic(name).is_some() => return None,
            Ok(()) => (check_creation(name, access).err()?, is_internal(name)),
        };
        let name = Some(name.clone());
        Some(MetadataResponseTopic { error_code, name, is_internal, ..Default::default() })
    };
    let emptied = MetadataRequest { topics: Some(Vec::new()), ..request };
    let verdict = Verdict::each(
        request,
        |it| it.topics.get_or_insert_default(),
        |it| &mut it.topics,
        |topic| refusal(topic.name.as_ref()?),
    );
    // The brokers are wanted in any case.
    verdict.or_serve(emptied)
}

/// For topics that were asked for by id.
fn hide_names(response: &mut MetadataResponse, access: &Access<'_>) {
    for topic in response.topics.iter_mut().filter(|topic| !topic.error_code.is_error()) {
        let name = topic.name.as_deref().unwrap_or_default();
        if let Err(error_code) = access.check(Describe, Topic(name)) {
            let topic_id = topic.topic_id;
            *topic =
                MetadataResponseTopic { error_code, name: None, topic_id, ..Default::default() };
        }
    }
}

/// The handler is given a list of names, so that not even a page's cursor can name a hidden topic.
impl Guarded for DescribeTopicPartitionsRequest {
    fn guard(mut self, access: &Access<'_>) -> Verdict<Self> {
        let is_listing = self.topics.is_empty();
        let mut names: BTreeSet<Str> = match is_listing {
            true => {
                access.image().topic_ids().keys().filter(|it| access.sees(it)).cloned().collect()
            }
            false => self.topics.iter().map(|topic| topic.name.clone()).collect(),
        };
        if let Some(cursor) = &self.cursor {
            let is_among_them = names.contains(&cursor.topic_name);
            if cursor.partition_index.0 < 0 || !is_listing && !is_among_them {
                // The handler refuses it, and only repeats the names.
                return Verdict::serve(self);
            }
            names = names.split_off(&cursor.topic_name);
            self.cursor.take_if(|cursor| !is_among_them || !access.sees(&cursor.topic_name));
        }
        if names.is_empty() {
            return Verdict::refuse(Default::default());
        }
        self.topics = names.into_iter().map(|name| TopicRequest { name }).collect();
        let refusal = |TopicRequest { name }: &TopicRequest| {
            let error_code = access.check(Describe, Topic(name)).err()?;
            let name = Some(name.clone());
            Some(DescribeTopicPartitionsResponseTopic { error_code, name, ..Default::default() })
        };
        Verdict::each(self, |it| &mut it.topics, |it| &mut it.topics, refusal).amend(
            |response, access| {
                for topic in &mut response.topics {
                    let name = topic.name.as_deref().unwrap_or_default();
                    access.narrow(&mut topic.topic_authorized_operations, Topic(name));
                }
            },
        )
    }
}

impl Guarded for CreateTopicsRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let verdict = Verdict::each(
            self,
            |it| &mut it.topics,
            |it| &mut it.topics,
            |topic| {
                let error_code = check_creation(&topic.name, access).err()?;
                let (name, blank) = (topic.name.clone(), Default::default());
                Some(CreatableTopicResult { name, error_code, error_message: DENIED, ..blank })
            },
        );
        verdict.amend(|it, access| it.topics.iter_mut().for_each(|it| hide_details(it, access)))
    }
}

fn check_creation(name: &str, access: &Access<'_>) -> Result<(), ErrorCode> {
    if access.has(Create, Cluster) { Ok(()) } else { access.check(Create, Topic(name)) }
}

fn hide_details(topic: &mut CreatableTopicResult, access: &Access<'_>) {
    match topic.error_code {
        ErrorCode::NONE if !access.has(DescribeConfigs, Topic(&topic.name)) => {
            topic.topic_config_error_code = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
            (topic.num_partitions, topic.replication_factor) = (-1, -1);
            topic.configs = Some(Vec::new());
        }
        // The controller's message names the other topic.
        ErrorCode::INVALID_TOPIC_EXCEPTION if check_topic_name(&topic.name).is_ok() => {
            topic.error_message = Some("The name is taken: '.' and '_' count as one.".into());
        }
        _ => {}
    }
}

impl Guarded for CreatePartitionsRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        Verdict::each(
            self,
            |it| &mut it.topics,
            |it| &mut it.results,
            |topic| {
                let error_code = access.check(Alter, Topic(&topic.name)).err()?;
                let name = topic.name.clone();
                Some(CreatePartitionsTopicResult { name, error_code, error_message: DENIED })
            },
        )
    }
}

impl Guarded for DeleteTopicsRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        if access.has(Delete, Cluster) {
            Verdict::serve(self)
        } else if access.version < DELETION_BY_ID_FROM {
            let refusal = |name: &Str| refuse_deletion(Some(name), TopicId::ZERO, access);
            Verdict::each(self, |it| &mut it.topic_names, |it| &mut it.responses, refusal)
        } else {
            Verdict::each(
                self,
                |it| &mut it.topics,
                |it| &mut it.responses,
                |topic| refuse_deletion(topic.name.as_ref(), topic.topic_id, access),
            )
        }
    }
}

fn refuse_deletion(
    name: Option<&Str>,
    topic_id: TopicId,
    access: &Access<'_>,
) -> Option<DeletableTopicResult> {
    let (name, error_code) = match (name, topic_id) {
        (Some(name), TopicId::ZERO)
            if access.sees(name) && access.image().topic(name).is_none() =>
        {
            // The controller may know of the topic already, so it is asked only by one who may.
            let may_ask = access.has(Delete, Topic(name));
            (Some(name), (!may_ask).then_some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?)
        }
        (Some(name), TopicId::ZERO) => {
            let checked = access.check(Delete, Topic(name));
            (Some(name), checked.and_then(|()| access.check(Describe, Topic(name))).err()?)
        }
        // The controller refuses both at once, and neither.
        (Some(_), _) | (None, TopicId::ZERO) => return None,
        (None, id) => {
            let name = access.image().topic_by_id(id).map(|topic| &topic.name);
            (name.filter(|name| access.sees(name)), access.check_topic(Delete, "", Some(id)).err()?)
        }
    };
    let error_message = DENIED.filter(|_| error_code == ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    Some(DeletableTopicResult { name: name.cloned(), topic_id, error_code, error_message })
}
