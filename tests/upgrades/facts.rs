//! All that a cluster says of its lasting state, as lines of text.
//!
//! Old fixtures hold these lines, so a fact's name and form never change. New ones may be added.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::Path;

use harness::{Client, eventually, eventually_some};
use protocol::balance::DescribeBalanceRequest;
use protocol::layout::DescribeLayoutRequest;
use protocol::messages::metadata::{MetadataRequest, MetadataResponsePartition};
use protocol::messages::*;
use protocol::{BrokerId, ErrorCode, Offset, PartitionIndex, Str};

use crate::contents::JOURNALED;
use crate::questions::*;
use crate::records::{FIRST_TIME_MS, batches, fetch};
use crate::site::{Site, file_name};

const FILE_NAME: &str = "facts.txt";

pub type Facts = BTreeMap<String, String>;

pub fn save(directory: &Path, facts: &Facts) {
    let lines = facts.iter().map(|(name, value)| format!("{name}: {value}\n"));
    fs::write(directory.join(FILE_NAME), String::from_iter(lines)).unwrap();
}

pub fn load(directory: &Path) -> Facts {
    let text = fs::read_to_string(directory.join(FILE_NAME)).unwrap();
    let pairs = text.lines().map(|line| line.split_once(": ").unwrap());
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

pub fn gather(site: &Site) -> Facts {
    eventually_some("an answer to every question", || {
        Survey::take(site).inspect_err(|code| eprintln!("the survey met {code}")).ok()
    })
}

/// Waits until the cluster says all this again, and no more of these kinds.
#[track_caller]
pub fn require(site: &Site, expected: &Facts) {
    let kind = |name: &str| name.split(' ').next().unwrap().to_owned();
    let kinds = Vec::from_iter(expected.keys().map(|name| kind(name)));
    let mut shown = String::new();
    eventually("the facts of the fixture", || {
        let found = gather(site);
        let is_due = |name: &&String| kinds.contains(&kind(name)) && !name.contains(JOURNALED);
        let names = expected.keys().chain(found.keys().filter(is_due));
        let wrong = names.map(|name| (name, expected.get(name), found.get(name)));
        let wrong = wrong.filter(|(_, was, is)| was != is);
        let text = String::from_iter(
            wrong.map(|(name, was, is)| format!("{name}\n  was {was:?}\n  is  {is:?}\n")),
        );
        if text != shown {
            eprint!("{text}");
            shown = text;
        }
        shown.is_empty()
    });
}

struct Survey<'a> {
    site: &'a Site,
    facts: Facts,
}

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}

fn indexes(partitions: &[PartitionIndex]) -> Vec<i32> {
    partitions.iter().map(|index| index.0).collect()
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

impl Survey<'_> {
    fn take(site: &Site) -> Outcome<Facts> {
        let (mut survey, client) = (Survey { site, facts: Facts::new() }, &mut site.connect());
        survey.cluster(client)?;
        survey.topics(client)?;
        survey.security(client)?;
        for (&id, node) in site.nodes.iter().filter(|(id, _)| **id <= 2) {
            let client = &mut node.connect();
            survey.settings(client, ("broker", 4), &id.to_string())?;
            survey.layout(client, id)?;
            survey.groups(client)?;
            survey.transactions(client)?;
        }
        Ok(survey.facts)
    }

    /// `value` must be made of numbers, strings, tuples and lists, whose `Debug` stays the same.
    fn note(&mut self, name: String, value: impl Debug) {
        self.facts.insert(name, format!("{value:?}"));
    }

    fn cluster(&mut self, client: &mut Client) -> Outcome {
        let versions = client.call(
            3,
            &api_versions::ApiVersionsRequest {
                client_software_name: "a".into(),
                client_software_version: "1".into(),
                ..Default::default()
            },
        );
        for feature in versions.finalized_features {
            self.note(format!("feature {}", feature.name), feature.max_version_level);
        }
        let balance = client.call(0, &DescribeBalanceRequest::default());
        check(balance.error_code)?;
        self.note("pinned partitions".into(), balance.pinned_count);
        for broker in balance.brokers {
            self.note(format!("broker {}", broker.id), (broker.rack, broker.standing as u8));
        }
        let request = list_partition_reassignments::ListPartitionReassignmentsRequest::default();
        for topic in client.call(0, &request).topics {
            for it in topic.partitions {
                let change = (ids(&it.adding_replicas), ids(&it.removing_replicas));
                self.note(format!("reassignment {}-{}", topic.name, it.partition_index), change);
            }
        }
        self.settings(client, ("brokers", 4), "")?;
        self.settings(client, ("group", 32), "modern")
    }

    /// Those that were set at run time.
    fn settings(
        &mut self,
        client: &mut Client,
        (scope, resource_type): (&str, i8),
        name: &str,
    ) -> Outcome {
        const DYNAMIC: [i8; 4] = [1, 2, 3, 8];
        let resource = describe_configs::DescribeConfigsResource {
            resource_type,
            resource_name: name.into(),
            configuration_keys: None,
        };
        let request = describe_configs::DescribeConfigsRequest {
            resources: vec![resource],
            ..Default::default()
        };
        let result = client.call(4, &request).results.remove(0);
        check(result.error_code)?;
        let set = result.configs.into_iter().filter(|it| DYNAMIC.contains(&it.config_source));
        self.note(format!("settings {scope} {name:?}"), sorted(set.map(|it| (it.name, it.value))));
        Ok(())
    }

    fn topics(&mut self, client: &mut Client) -> Outcome {
        let all = client.call(12, &MetadataRequest { topics: None, ..Default::default() });
        self.note("cluster id".into(), all.cluster_id);
        for topic in all.topics {
            let name = topic.name.unwrap_or_default();
            let replicas = Vec::from_iter(topic.partitions.iter().map(|it| ids(&it.replica_nodes)));
            self.note(format!("topic {name}"), (topic.topic_id.0.to_string(), replicas));
            self.settings(client, ("topic", 2), &name)?;
            for partition in &topic.partitions {
                let is_kept = |id: &&BrokerId| self.site.nodes.contains_key(&id.0);
                if partition.replica_nodes.iter().filter(is_kept).count()
                    != partition.isr_nodes.len()
                {
                    return Err(ErrorCode::NOT_ENOUGH_REPLICAS);
                }
                if !topic.is_internal {
                    self.partition(&name, partition)?;
                }
            }
        }
        Ok(())
    }

    fn partition(&mut self, topic: &Str, state: &MetadataResponsePartition) -> Outcome {
        let leader =
            self.site.nodes.get(&state.leader_id.0).ok_or(ErrorCode::LEADER_NOT_AVAILABLE)?;
        let (client, index) = (&mut leader.connect(), state.partition_index);
        let name = format!("{topic}-{index}");
        let times = [-2, -1, FIRST_TIME_MS + 10, FIRST_TIME_MS + 100];
        let found = times.into_iter().map(|timestamp| offset_at(client, topic, index, timestamp));
        let found = found.collect::<Outcome<Vec<_>>>()?;
        self.note(format!("offsets {name}"), &found);

        let (mut next, mut all, mut aborted) = (Offset(found[0]), Vec::new(), Vec::new());
        while next.0 < found[1] {
            let data = fetch(client, topic, index.0, next, false);
            check(data.error_code)?;
            let stable = fetch(client, topic, index.0, next, true).aborted_transactions;
            aborted.extend(
                stable.into_iter().flatten().map(|it| (it.producer_id.0, it.first_offset.0)),
            );
            all.extend(batches(&data));
            next = all
                .last()
                .map(|last| last.header.next_offset())
                .filter(|&it| it > next)
                .ok_or(ErrorCode::OFFSET_NOT_AVAILABLE)?;
        }
        let stable = fetch(client, topic, index.0, next, true).last_stable_offset;
        aborted.sort();
        aborted.dedup();
        self.note(format!("isolation {name}"), (stable.0, aborted));

        let headers = || all.iter().map(|batch| &batch.header);
        let described =
            headers().map(|it| (it.base_offset.0, it.leader_epoch.0, it.attributes, it.crc));
        self.note(format!("batches {name}"), Vec::from_iter(described));
        let data = all.iter().filter(|batch| !batch.header.is_control());
        let records = data.flat_map(|batch| batch.to_records().unwrap()).map(|record| {
            let text =
                record.value.map(|it| String::from_utf8_lossy(&it[..it.len().min(8)]).into_owned());
            (record.offset.0, text.unwrap_or_default())
        });
        self.note(format!("records {name}"), Vec::from_iter(records));

        let mut epochs = Vec::from_iter(headers().map(|it| it.leader_epoch));
        epochs.dedup();
        let ends = epochs.into_iter().map(|epoch| epoch_end(client, topic, index, epoch));
        self.note(format!("epochs {name}"), ends.collect::<Outcome<Vec<_>>>()?);
        let producers = producers(client, topic, index)?.into_iter().map(|it| {
            (it.producer_id.0, it.producer_epoch, it.last_sequence, it.current_txn_start_offset.0)
        });
        self.note(format!("producers {name}"), sorted(producers));
        Ok(())
    }

    fn layout(&mut self, client: &mut Client, id: i32) -> Outcome {
        let layout = client.call(0, &DescribeLayoutRequest { include_partitions: true });
        check(layout.error_code)?;
        for (place, directory) in (0..).zip(&layout.log_dirs) {
            let names = |is_here: &dyn Fn(i32, i32) -> bool| {
                let here =
                    layout.partitions.iter().filter(|it| is_here(it.log_dir, it.future_log_dir));
                Vec::from_iter(here.map(|it| format!("{}-{}", it.topic, it.index)))
            };
            let contents =
                (&directory.state, names(&|at, _| at == place), names(&|_, to| to == place));
            self.note(
                format!("directory {} of {id}", file_name(Path::new(&*directory.path))),
                contents,
            );
        }
        Ok(())
    }

    fn security(&mut self, client: &mut Client) -> Outcome {
        let acls = client.call(
            3,
            &describe_acls::DescribeAclsRequest {
                resource_type_filter: 1,
                resource_name_filter: None,
                pattern_type_filter: 1,
                principal_filter: None,
                host_filter: None,
                operation: 1,
                permission_type: 1,
            },
        );
        check(acls.error_code)?;
        for it in acls.resources {
            let entries = it
                .acls
                .into_iter()
                .map(|it| (it.principal, it.host, it.operation, it.permission_type));
            self.note(
                format!("acls {} {} {}", it.resource_type, it.pattern_type, it.resource_name),
                sorted(entries),
            );
        }
        let request =
            describe_user_scram_credentials::DescribeUserScramCredentialsRequest { users: None };
        for it in client.call(0, &request).results {
            let credentials = it.credential_infos.iter().map(|it| (it.mechanism, it.iterations));
            self.note(format!("user {}", it.user), sorted(credentials));
        }
        let quotas =
            client.call(1, &describe_client_quotas::DescribeClientQuotasRequest::default());
        for it in quotas.entries.unwrap_or_default() {
            let entity = sorted(it.entity.into_iter().map(|it| (it.entity_type, it.entity_name)));
            let values = sorted(it.values.into_iter().map(|it| (it.key, it.value.to_string())));
            self.note(format!("quotas {entity:?}"), values);
        }
        Ok(())
    }

    fn groups(&mut self, client: &mut Client) -> Outcome {
        let listed = client.call(5, &list_groups::ListGroupsRequest::default());
        check(listed.error_code)?;
        for group in listed.groups {
            let id = group.group_id;
            self.note(
                format!("group {id}"),
                (&group.group_type, group.protocol_type, group.group_state),
            );
            self.note(format!("commits {id}"), commits(client, &id)?);
            if group.group_type == "consumer" {
                let group = consumer_group(client, &id)?;
                let members = group.members.into_iter().map(|it| {
                    let held = [it.assignment, it.target_assignment].map(|it| {
                        sorted(
                            it.topic_partitions
                                .into_iter()
                                .map(|it| (it.topic_name, sorted(indexes(&it.partitions)))),
                        )
                    });
                    (
                        it.member_id,
                        it.member_epoch,
                        it.subscribed_topic_names,
                        it.subscribed_topic_regex,
                        held,
                    )
                });
                self.note(
                    format!("members {id}"),
                    (group.group_epoch, group.assignment_epoch, sorted(members)),
                );
            } else {
                let members = classic_group(client, &id)?.members.into_iter().map(|it| {
                    (
                        it.member_id,
                        it.group_instance_id,
                        it.member_metadata.to_vec(),
                        it.member_assignment.to_vec(),
                    )
                });
                self.note(format!("members {id}"), sorted(members));
            }
        }
        Ok(())
    }

    fn transactions(&mut self, client: &mut Client) -> Outcome {
        let listed = client.call(0, &list_transactions::ListTransactionsRequest::default());
        check(listed.error_code)?;
        for id in listed.transaction_states.into_iter().map(|it| it.transactional_id) {
            let it = transaction(client, &id)?;
            if it.transaction_state.starts_with("Prepare") {
                return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
            }
            let topics =
                sorted(it.topics.into_iter().map(|it| (it.topic, sorted(indexes(&it.partitions)))));
            let state = (
                it.transaction_state,
                it.producer_id.0,
                it.producer_epoch.0,
                it.transaction_timeout_ms,
                topics,
            );
            self.note(format!("transaction {id}"), state);
        }
        Ok(())
    }
}
