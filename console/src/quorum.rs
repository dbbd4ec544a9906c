//! The verbs of `shardlog quorum` that speak to a running cluster.

use client::{Cluster, Target, check, only};
use protocol::messages::add_raft_voter::{AddRaftVoterRequest, Listener};
use protocol::messages::describe_quorum::{
    DescribeQuorumRequest, Node, ReplicaState, RequestPartitionData, RequestTopicData,
    ResponsePartitionData,
};
use protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use protocol::messages::remove_raft_voter::RemoveRaftVoterRequest;
use protocol::messages::unregister_controller::UnregisterControllerRequest;
use protocol::{ApiKey, BrokerId, Uuid};

use crate::Error;
use crate::access::Access;
use crate::report::{Format, Table, row};

const ADDITION_TIMEOUT_MS: i32 = 10_000;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the controllers, and how far each one's log is
    Status(Status),
    /// Give a vote to a controller that is running
    Add(Controller),
    /// Take a controller's vote away
    Remove(Controller),
    /// Forget a stopped controller that has no vote
    Unregister(Controller),
    /// After a rescue or an import, let retention, compaction and unclean elections go on
    Release(Release),
}

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Args)]
pub struct Controller {
    /// Its node.id
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    id: i32,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Args)]
pub struct Release {
    #[command(flatten)]
    access: Access,
}

impl Verb {
    pub fn run(self) -> Result<(), Error> {
        match self {
            Self::Status(Status { format, access }) => {
                format.print(&[Quorum::describe(&mut access.connect()?)?.table()])
            }
            Self::Add(Controller { id, access }) => add(&mut access.connect()?, BrokerId(id)),
            Self::Remove(Controller { id, access }) => remove(&mut access.connect()?, BrokerId(id)),
            Self::Unregister(Controller { id, access }) => {
                let request = UnregisterControllerRequest { controller_id: BrokerId(id) };
                let it = access.connect()?.call(Target::Controller, &request)?;
                Ok(check(
                    ApiKey::UNREGISTER_CONTROLLER,
                    it.error_code,
                    it.error_message.as_deref(),
                )?)
            }
            Self::Release(Release { access }) => release(&mut access.connect()?),
        }
    }
}

struct Quorum {
    log: ResponsePartitionData,
    nodes: Vec<Node>,
}

impl Quorum {
    fn describe(cluster: &mut Cluster) -> Result<Self, client::Error> {
        const API: ApiKey = ApiKey::DESCRIBE_QUORUM;
        let partitions = vec![RequestPartitionData::default()];
        let topics = vec![RequestTopicData { topic_name: "__cluster_metadata".into(), partitions }];
        let request = DescribeQuorumRequest { topics };
        cluster.retry(|cluster| {
            let response = cluster.call(Target::Controller, &request)?;
            check(API, response.error_code, response.error_message.as_deref())?;
            let log = only(API, only(API, response.topics)?.partitions)?;
            check(API, log.error_code, log.error_message.as_deref())?;
            Ok(Self { log, nodes: response.nodes })
        })
    }

    /// Brokers observe too, but have no directory for metadata.
    fn controllers(&self) -> impl Iterator<Item = &ReplicaState> {
        let observers = self.log.observers.iter();
        let learners = observers.filter(|it| it.replica_directory_id != Uuid::ZERO);
        self.log.current_voters.iter().chain(learners)
    }

    fn directory_id(&self, id: BrokerId) -> Result<Uuid, String> {
        let found = self.controllers().find(|it| it.replica_id == id);
        found.map(|it| it.replica_directory_id).ok_or_else(|| {
            format!("the quorum knows no controller {id}; a new one is known once it has started")
        })
    }

    fn listeners(&self, id: BrokerId) -> impl Iterator<Item = Listener> {
        let listeners =
            self.nodes.iter().filter(move |it| it.node_id == id).flat_map(|it| &it.listeners);
        listeners.map(|it| Listener { name: it.name.clone(), host: it.host.clone(), port: it.port })
    }

    fn table(&self) -> Table {
        let row = |state: &ReplicaState| {
            let role = match self.log.current_voters.contains(state) {
                true if state.replica_id == self.log.leader_id => "leader",
                true => "voter",
                false => "observer",
            };
            let address = self
                .listeners(state.replica_id)
                .next()
                .map(|it| format!("{}:{}", it.host, it.port));
            row! {
                id: state.replica_id,
                role: role,
                address: address.as_deref(),
                directory_id: state.replica_directory_id.to_string().as_str(),
                end_offset: state.log_end_offset,
                lag: (state.log_end_offset.0 >= 0)
                    .then(|| (self.log.high_watermark.0 - state.log_end_offset.0).max(0)),
            }
        };
        Table::new("controllers", self.controllers().map(row))
    }
}

fn add(cluster: &mut Cluster, voter_id: BrokerId) -> Result<(), Error> {
    let quorum = Quorum::describe(cluster)?;
    let request = AddRaftVoterRequest {
        cluster_id: None,
        timeout_ms: ADDITION_TIMEOUT_MS,
        voter_id,
        voter_directory_id: quorum.directory_id(voter_id)?,
        listeners: quorum.listeners(voter_id).collect(),
        ack_when_committed: true,
    };
    let response = cluster.call(Target::Controller, &request)?;
    Ok(check(ApiKey::ADD_RAFT_VOTER, response.error_code, response.error_message.as_deref())?)
}

fn remove(cluster: &mut Cluster, voter_id: BrokerId) -> Result<(), Error> {
    let voter_directory_id = Quorum::describe(cluster)?.directory_id(voter_id)?;
    let request = RemoveRaftVoterRequest { cluster_id: None, voter_id, voter_directory_id };
    let response = cluster.call(Target::Controller, &request)?;
    Ok(check(ApiKey::REMOVE_RAFT_VOTER, response.error_code, response.error_message.as_deref())?)
}

fn release(cluster: &mut Cluster) -> Result<(), Error> {
    const API: ApiKey = ApiKey::INCREMENTAL_ALTER_CONFIGS;
    const BROKER: i8 = 4;
    const DELETE: i8 = 1;
    let hold =
        AlterableConfig { name: "shard.rescue.hold".into(), config_operation: DELETE, value: None };
    let all_brokers = AlterConfigsResource {
        resource_type: BROKER,
        resource_name: "".into(),
        configs: vec![hold],
    };
    let request =
        IncrementalAlterConfigsRequest { resources: vec![all_brokers], validate_only: false };
    Ok(cluster.retry(|cluster| {
        let response = only(API, cluster.call(Target::Controller, &request)?.responses)?;
        check(API, response.error_code, response.error_message.as_deref())
    })?)
}
