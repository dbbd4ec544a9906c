//! Every request that shardlog advertises: refused without ACLs, and tried with each permission.

use std::collections::BTreeSet;
use std::fmt::Debug;

use protocol::balance::*;
use protocol::layout::*;
use protocol::messages::*;
use protocol::progress::DescribeProgressRequest;
use protocol::{ApiKey, BrokerId, PartitionIndex, Request, Str, Uuid};

use super::*;
use crate::batches::plain;
use crate::members::{Classic, Consumer, commit, subscription};
use crate::normal::Normal;
use crate::requests::{self, EARLIEST, LATEST, SET, Topic};
use crate::transactor::{COMMIT, Transactor, V2, find_coordinator};

/// Anyone may send these.
const OPEN: [ApiKey; 3] = [ApiKey::API_VERSIONS, ApiKey::SASL_HANDSHAKE, ApiKey::SASL_AUTHENTICATE];
/// These are answered with what the caller may see.
const LISTINGS: [ApiKey; 3] =
    [ApiKey::LIST_GROUPS, ApiKey::LIST_TRANSACTIONS, ApiKey::DESCRIBE_CLUSTER];

const ALTER: i8 = 7;
const CLUSTER_ACTION: i8 = 9;

/// A topic with records, a group with an offset and an open transaction, all of one name.
struct Targets {
    topic: Topic,
    transactor: Transactor,
}

struct Sweep<'a> {
    side: &'a mut Side,
    /// The caller's one permission, and whether it is on the cluster.
    held: Option<(i8, bool)>,
    asked: BTreeSet<ApiKey>,
    count: usize,
}

pub fn refused(side: &mut Side) {
    let targets = Targets::new(side, "guarded");
    let before = targets.state(side);
    side.switch_to("alice");
    let mut sweep = Sweep { side, held: None, asked: OPEN.into(), count: 0 };
    sweep.ask_everything(&targets);
    let asked = sweep.asked;

    side.switch_to("admin");
    side.settle();
    assert_eq!(before, targets.state(side));
    if !side.is_kafka() {
        let advertised = side.client.call(0, &api_versions::ApiVersionsRequest::default()).api_keys;
        assert_eq!(asked, advertised.iter().map(|api| api.api_key).collect());
    }
}

/// With one operation at a time, on the cluster or on all else, the same requests are refused.
pub fn permissions(side: &mut Side) {
    for (operation, is_on_cluster) in
        (READ..=IDEMPOTENT_WRITE).flat_map(|it| [(it, true), (it, false)])
    {
        side.switch_to("admin");
        let targets = Targets::new(side, &format!("guarded-{operation}-{is_on_cluster}"));
        let acls = match is_on_cluster {
            true => vec![allow(operation, CLUSTER, "kafka-cluster")],
            false => {
                [TOPIC, GROUP, TRANSACTIONAL_ID].map(|it| allow(operation, it, "guarded-")).into()
            }
        };
        grant(side, &acls);
        let held = Some((operation, is_on_cluster));
        Sweep { side, held, asked: BTreeSet::new(), count: 0 }.ask_everything(&targets);
    }
}

impl Targets {
    fn new(side: &mut Side, name: &str) -> Self {
        let topic = side.create(name, 1, &[]);
        side.call(&topic.produce(0, &plain(3)));
        side.call(&commit(name, &topic, &[(0, 1)]));
        let transactor = Transactor::start(side, name);
        transactor.write(side, V2, &topic, 0);
        Self { topic, transactor }
    }

    /// All that a request could have changed.
    fn state(&self, side: &mut Side) -> String {
        let Self { topic, transactor } = self;
        let describe = |resource_type, name| requests::describe(resource_type, name, &[]);
        let answers: [&dyn Debug; 14] = [
            &side.call(&metadata::MetadataRequest { topics: None, ..Default::default() }).topics,
            &side.call(&topic.list_offsets(&[(0, EARLIEST)])),
            &side.call(&topic.list_offsets(&[(0, LATEST)])),
            &side.call(&describe(requests::TOPIC, &topic.name)),
            &side.call(&describe(requests::GROUP, &topic.name)),
            &side.call(&describe(requests::BROKER, "")),
            &side.call(&partial::fetch_offsets(&[&topic.name], None)),
            &side.call(&list_groups::ListGroupsRequest::default()),
            &side.call(&transactor.describe()),
            &side.call(&topic.describe_producers(&[0])),
            &side.call(&management::describe(any_acl())),
            &side.call(&describe_client_quotas::DescribeClientQuotasRequest::default()),
            &side.call(
                &describe_user_scram_credentials::DescribeUserScramCredentialsRequest::default(),
            ),
            &side.client.call(0, &api_versions::ApiVersionsRequest::default()),
        ];
        format!("{answers:#?}")
    }
}

impl Sweep<'_> {
    fn ask_everything(&mut self, targets: &Targets) {
        self.records(targets);
        self.groups(&targets.topic);
        self.transactions(targets);
        self.cluster(&targets.topic.name);
        self.users();
        if !self.side.is_kafka() {
            self.shardlogs_own(&targets.topic.name);
        }
        self.topics(&targets.topic);
    }

    /// With no permission, every version is refused alike. With one, it is refused or not alike.
    fn ask<R: Request<Response: Normal>>(&mut self, request: &R) {
        self.asked.insert(R::KEY);
        self.count += 1;
        let label = format!("{:?}: {} ({})", self.held, R::KEY, self.count);
        for version in R::VERSIONS {
            if self.held.is_none() {
                let denials = denials(&self.side.ask(&label, version, request));
                // Before version 3, it has no place for the error.
                let is_mute = R::KEY == ApiKey::DESCRIBE_LOG_DIRS && version < 3;
                let is_refused = !denials.is_empty() || is_mute || LISTINGS.contains(&R::KEY);
                assert!(is_refused, "{label} is served at version {version}");
            } else if version == *R::VERSIONS.end() || (R::KEY, version) == (ApiKey(24), 3) {
                let denials = denials(&self.side.client.call(version, request));
                self.side.note(&format!("{label} at version {version}"), denials);
            }
        }
    }

    /// Kafka has no say here.
    fn ask_own<R: Request>(&mut self, needed: i8, request: &R) {
        self.asked.insert(R::KEY);
        let implying = if needed == DESCRIBE { READ..=ALTER } else { needed..=needed };
        let is_allowed = self.held.is_some_and(|(held, is_on_cluster)| {
            is_on_cluster && held != CREATE && (held == needed || implying.contains(&held))
        });
        let denials = denials(&self.side.call(request));
        assert_eq!(denials, Vec::from_iter((!is_allowed).then_some("CLUSTER")), "{}", R::KEY);
    }

    fn records(&mut self, Targets { topic, .. }: &Targets) {
        self.ask(&topic.produce(0, &plain(1)));
        self.ask(&topic.fetch(&[(0, 0)]));
        let mut following = topic.fetch(&[(0, 0)]);
        (following.replica_id, following.replica_state.replica_id) = (BrokerId(2), BrokerId(2));
        self.ask(&following);
        self.ask(&topic.list_offsets(&[(0, LATEST)]));
        self.ask(&topic.epoch_end(0, -1, 0));
        self.ask(&topic.describe_producers(&[0]));
        self.ask(&topic.delete_records(&[(0, 2)]));
    }

    fn groups(&mut self, topic: &Topic) {
        let group = &topic.name;
        let member = Classic::new(self.side, group, subscription(&[topic], &[]));
        let (protocol_type, protocol_name) = (Some("consumer".into()), Some("range".into()));
        self.ask(&find_coordinator(0, &[group]));
        self.ask(&commit(group, topic, &[(0, 2)]));
        self.ask(&partial::fetch_offsets(&[group], Some(&[topic])));
        self.ask(&partial::delete_offsets(group, &[topic]));
        self.ask(&member.join);
        self.ask(&sync_group::SyncGroupRequest {
            protocol_type,
            protocol_name,
            ..member.sync(&[])
        });
        self.ask(&member.heartbeat());
        self.ask(&member.leave());
        self.ask(&list_groups::ListGroupsRequest::default());
        self.ask(&members::describe_classic(group));
        self.ask(&members::describe_consumers(group));
        self.ask(&delete_groups::DeleteGroupsRequest { groups_names: vec![group.clone()] });
        self.ask(&Consumer::new(&format!("{group}-2"), "member", &[topic]).join);
    }

    fn transactions(&mut self, Targets { topic, transactor }: &Targets) {
        use write_txn_markers::{
            WritableTxnMarker, WritableTxnMarkerTopic, WriteTxnMarkersRequest,
        };

        self.ask(&find_coordinator(1, &[&transactor.name]));
        self.ask(&transactor.produce(topic, 0, 1));
        self.ask(&transactor.add(&topic.name, &[0]));
        self.ask(&transactor.add_offsets(&topic.name));
        self.ask(&partial::commit_within(transactor, &topic.name, &[topic]));
        self.ask(&transactor.describe());
        self.ask(&list_transactions::ListTransactionsRequest::default());
        let (name, partition_indexes) = (topic.name.clone(), vec![PartitionIndex(0)]);
        let marker = WritableTxnMarker {
            producer_id: transactor.id,
            producer_epoch: transactor.epoch,
            topics: vec![WritableTxnMarkerTopic { name, partition_indexes }],
            ..Default::default()
        };
        self.ask(&WriteTxnMarkersRequest { markers: vec![marker] });
        self.ask(&transactor.end(COMMIT));
        self.ask(&transactor.init());
        self.ask(&init_producer_id::InitProducerIdRequest {
            transactional_id: None,
            ..Default::default()
        });
    }

    /// Where they are allowed, these name nobody who exists.
    fn cluster(&mut self, topic: &Str) {
        use alter_partition_reassignments::*;
        use alter_replica_log_dirs::*;
        use list_partition_reassignments::*;

        let (name, first) = (|| topic.clone(), || vec![PartitionIndex(0)]);
        let (nobody, voter_directory_id) = (BrokerId(99), Uuid([9; 16]));
        self.ask(&describe_cluster::DescribeClusterRequest {
            include_cluster_authorized_operations: true,
            ..Default::default()
        });
        self.ask(&describe_quorum::DescribeQuorumRequest::default());
        self.ask(&describe_log_dirs::DescribeLogDirsRequest { topics: None });
        let topics = vec![AlterReplicaLogDirTopic { name: name(), partitions: first() }];
        self.ask(&AlterReplicaLogDirsRequest {
            dirs: vec![AlterReplicaLogDir { path: "/none".into(), topics }],
        });
        self.ask(&elect_leaders::ElectLeadersRequest {
            topic_partitions: Some(vec![elect_leaders::TopicPartitions {
                topic: name(),
                partitions: first(),
            }]),
            ..Default::default()
        });
        let topics = vec![ReassignableTopic { name: name(), partitions: vec![Default::default()] }];
        self.ask(&AlterPartitionReassignmentsRequest { topics, ..Default::default() });
        let topic = ListPartitionReassignmentsTopics { name: name(), partition_indexes: first() };
        self.ask(&ListPartitionReassignmentsRequest {
            topics: Some(vec![topic]),
            ..Default::default()
        });
        self.ask(&update_features::UpdateFeaturesRequest::default());
        self.ask(&unregister_broker::UnregisterBrokerRequest { broker_id: nobody });
        self.ask(&unregister_controller::UnregisterControllerRequest { controller_id: nobody });
        self.ask(&add_raft_voter::AddRaftVoterRequest {
            voter_id: nobody,
            voter_directory_id,
            ..Default::default()
        });
        self.ask(&remove_raft_voter::RemoveRaftVoterRequest {
            voter_id: nobody,
            voter_directory_id,
            cluster_id: None,
        });
        self.ask(&list_config_resources::ListConfigResourcesRequest::default());
    }

    fn users(&mut self) {
        use alter_client_quotas::*;
        use alter_user_scram_credentials::*;
        use describe_user_scram_credentials::*;

        let bob = || Str::from("bob");
        let acl = AclCreation { principal: "User:bob".into(), ..allow(ALL, TOPIC, "bob") };
        let filter = DeleteAclsFilter { principal_filter: Some("User:carol".into()), ..any_acl() };
        self.ask(&CreateAclsRequest { creations: vec![acl] });
        self.ask(&DeleteAclsRequest { filters: vec![filter] });
        self.ask(&management::describe(any_acl()));

        let entity = vec![EntityData { entity_type: "user".into(), entity_name: Some(bob()) }];
        let ops = vec![OpData { key: "producer_byte_rate".into(), value: 1e6, remove: false }];
        let entries = vec![RequestEntryData { entity, ops }];
        self.ask(&AlterClientQuotasRequest { entries, validate_only: false });
        self.ask(&describe_client_quotas::DescribeClientQuotasRequest::default());

        let (salt, salted_password) = (vec![1; 16].into(), vec![2; 32].into());
        let credential = ScramCredentialUpsertion {
            name: bob(),
            mechanism: 1,
            iterations: 4096,
            salt,
            salted_password,
        };
        self.ask(&AlterUserScramCredentialsRequest {
            deletions: Vec::new(),
            upsertions: vec![credential],
        });
        self.ask(&DescribeUserScramCredentialsRequest {
            users: Some(vec![UserName { name: bob() }]),
        });
    }

    fn shardlogs_own(&mut self, topic: &Str) {
        self.ask_own(DESCRIBE, &DescribeLayoutRequest::default());
        self.ask_own(DESCRIBE, &DescribeBalanceRequest::default());
        self.ask_own(CLUSTER_ACTION, &DescribeProgressRequest::default());
        self.ask_own(ALTER, &MoveToShardRequest { topic: topic.clone(), ..Default::default() });
        self.ask_own(ALTER, &MoveToLogDirRequest::default());
        self.ask_own(ALTER, &DrainLogDirRequest::default());
        self.ask_own(ALTER, &RebalanceRequest::default());
        self.ask_own(ALTER, &SetStandingRequest { broker_id: BrokerId(99), ..Default::default() });
        self.ask_own(ALTER, &ReleasePartitionsRequest::default());
    }

    fn topics(&mut self, topic: &Topic) {
        use alter_configs::{AlterConfigsRequest, AlterConfigsResource};

        let (name, missing) = (&*topic.name, format!("{}-missing", topic.name));
        self.ask(&requests::metadata(&[name]));
        self.ask(&metadata::MetadataRequest {
            allow_auto_topic_creation: true,
            ..requests::metadata(&[&missing])
        });
        self.ask(&partial::describe_partitions(&[name]));
        for (resource_type, name, setting, value) in [
            (requests::TOPIC, name, "retention.ms", "123456789"),
            (requests::GROUP, name, "consumer.session.timeout.ms", "50000"),
            (requests::BROKER, "", "log.cleaner.backoff.ms", "200"),
            (requests::LOGGER, "1", "root", "INFO"),
        ] {
            self.ask(&requests::describe(resource_type, name, &[setting]));
            self.ask(&requests::edit(resource_type, name, &[(setting, SET, Some(value))]));
        }
        let (resource_type, resource_name) = (requests::TOPIC, name.into());
        let resources =
            vec![AlterConfigsResource { resource_type, resource_name, configs: Vec::new() }];
        self.ask(&AlterConfigsRequest { resources, validate_only: false });
        self.ask(&partial::create(&[&format!("{name}-new")]));
        self.ask(&partial::grow(&[name]));
        self.ask(&requests::delete_topics(&[name]));
    }
}

/// The kinds of resource that the errors in an answer name: `TOPIC` for TOPIC_AUTHORIZATION_FAILED.
fn denials(response: &impl Debug) -> Vec<String> {
    let text = format!("{response:?}");
    let kinds = text.split([' ', ',']).filter_map(|it| it.strip_suffix("_AUTHORIZATION_FAILED"));
    kinds.map(Into::into).collect()
}
