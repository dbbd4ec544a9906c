//! Works out this node's roles and its quorum, and checks that they agree. A node that was meant
//! to join others could otherwise found a cluster of its own, and take writes that they never see.

use std::net::IpAddr;

use protocol::{BrokerId, Str};

use super::ensemble::{self, CONNECT};
use super::listeners::{Listeners, host_and_port, host_name};
use super::sources::{ConfigError, Given};
use super::value::quoted;

const ROLES: &str = "process.roles";
const VOTERS: &str = "controller.quorum.voters";
const GENERATES_ID: &str = "broker.id.generation.enable";
const BOOTSTRAP_SERVERS: &str = "controller.quorum.bootstrap.servers";

/// A member of the metadata quorum, and the address of its controller listener.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Voter {
    pub id: BrokerId,
    pub host: Str,
    pub port: u16,
}

/// This node's place in the cluster.
pub(super) struct Membership {
    pub node_id: BrokerId,
    pub is_broker: bool,
    pub is_controller: bool,
    pub voters: Vec<Voter>,
    /// But for this node itself.
    pub bootstrap_servers: Vec<(Str, u16)>,
}

impl Membership {
    pub fn read(given: &Given, listeners: &Listeners) -> Result<Self, ConfigError> {
        if ensemble::is_used(given) {
            return Self::on_zookeeper(given);
        }
        let roles = given.get(ROLES).list();
        let has = |role| roles.is_empty() || roles.contains(&role);
        let (is_broker, is_controller) = (has("broker"), has("controller"));
        let (voters, bootstrap_servers) = (voters(given)?, bootstrap_servers(given, listeners)?);
        let node_id = match given_id(given)? {
            Some(id) => id,
            None if is_controller && !bootstrap_servers.is_empty() => {
                return Err(
                    given.error(BOOTSTRAP_SERVERS, "set node.id to say which controller this is")
                );
            }
            None if is_controller && voters.len() <= 1 => BrokerId(1),
            None if is_controller => {
                return Err(given.error(VOTERS, "set node.id to say which voter this node is"));
            }
            None => id_to_come(given)?,
        };
        let membership = Self { node_id, is_broker, is_controller, voters, bootstrap_servers };
        membership.check_voters(given)?;
        membership.check_listeners(given, listeners)?;
        Ok(membership)
    }

    fn on_zookeeper(given: &Given) -> Result<Self, ConfigError> {
        let of_quorum = [VOTERS, BOOTSTRAP_SERVERS, ROLES, "controller.listener.names"];
        if let Some(key) = of_quorum.into_iter().find(|&key| !given.get(key).list().is_empty()) {
            let problem = format!(
                "is for the embedded quorum, and {CONNECT} is set too: the metadata cannot be in \
                 both, so remove one of them"
            );
            return Err(given.error(key, problem));
        }
        let node_id = given_id(given)?.map_or_else(|| id_to_come(given), Ok)?;
        // ZooKeeper's counter knows nothing of the ids that were chosen by hand.
        let reserved_max: i32 = given.get("reserved.broker.max.id").integer();
        if node_id.0 > reserved_max && given.get(GENERATES_ID).boolean() {
            let key = if given.has("node.id") { "node.id" } else { "broker.id" };
            let problem = format!(
                "ids above {reserved_max} are handed out by ZooKeeper: raise \
                 reserved.broker.max.id, or set {GENERATES_ID}=false"
            );
            return Err(given.error(key, problem));
        }
        let (voters, bootstrap_servers) = Default::default();
        Ok(Self { node_id, is_broker: true, is_controller: true, voters, bootstrap_servers })
    }

    fn check_voters(&self, given: &Given) -> Result<(), ConfigError> {
        let id = self.node_id;
        if self.voters.is_empty() {
            if self.is_broker && self.is_controller
                || !given.get(BOOTSTRAP_SERVERS).list().is_empty()
            {
                return Ok(());
            }
            return Err(given.error(
                ROLES,
                format!("a node with one role needs {VOTERS} or {BOOTSTRAP_SERVERS}"),
            ));
        }
        let problem = match (self.is_controller, self.voters.iter().any(|voter| voter.id == id)) {
            (true, false) => {
                format!(
                    "this is node {id}, which is no voter: set {ROLES}=broker, or use {BOOTSTRAP_SERVERS} instead"
                )
            }
            (false, true) => {
                format!("this is node {id}, which is a voter: add controller to {ROLES}")
            }
            (true, true) if self.voters.len() == 1 && !self.bootstrap_servers.is_empty() => {
                format!("would have this node found a cluster alone, beside {BOOTSTRAP_SERVERS}")
            }
            _ => return Ok(()),
        };
        Err(given.error(VOTERS, problem))
    }

    fn check_listeners(&self, given: &Given, listeners: &Listeners) -> Result<(), ConfigError> {
        let problem = match (listeners.clients.first(), listeners.controllers.first()) {
            (None, _) if self.is_broker => "none is for clients; all are the controller's".into(),
            (Some(client), _) if !self.is_broker => {
                format!(
                    "{} is not in controller.listener.names, and this is no broker",
                    client.name
                )
            }
            (_, Some(controller)) if !self.is_controller => {
                format!(
                    "{} is in controller.listener.names, but this is no controller",
                    controller.name
                )
            }
            // It would be guarded by the protocol of the one that is called.
            (_, Some(own)) if Listeners::of_controllers(given).as_ref() != Some(&own.name) => {
                "a controller needs the first of controller.listener.names".into()
            }
            (_, None)
                if self.is_controller && self.voters.len() + self.bootstrap_servers.len() > 0 =>
            {
                "a voter needs one that is named in controller.listener.names".into()
            }
            _ => return Ok(()),
        };
        Err(given.error("listeners", problem))
    }
}

fn given_id(given: &Given) -> Result<Option<BrokerId>, ConfigError> {
    let id = |name| given.get(name).integer_if_fits().filter(|&id: &i32| id >= 0);
    match (id("node.id"), id("broker.id")) {
        (Some(node), Some(broker)) if node != broker => {
            Err(given.error("broker.id", format!("{broker} differs from node.id, which is {node}")))
        }
        (node, broker) => Ok(node.or(broker).map(BrokerId)),
    }
}

fn id_to_come(given: &Given) -> Result<BrokerId, ConfigError> {
    let is_allowed = given.get(GENERATES_ID).boolean();
    is_allowed.then_some(BrokerId::NONE).ok_or_else(|| given.error(GENERATES_ID, "set node.id"))
}

fn voters(given: &Given) -> Result<Vec<Voter>, ConfigError> {
    let mut voters = Vec::<Voter>::new();
    for item in given.get(VOTERS).list() {
        let voter = parse_voter(item).ok_or_else(|| {
            given.error(VOTERS, format!("{} is not of the form id@host:port", quoted(item)))
        })?;
        if voters.iter().any(|other| other.id == voter.id) {
            return Err(given.error(VOTERS, format!("names node {} twice", voter.id)));
        }
        if let Some(other) = voters.iter().find(|it| it.host == voter.host && it.port == voter.port)
        {
            let problem = format!("nodes {} and {} have the same address", other.id, voter.id);
            return Err(given.error(VOTERS, problem));
        }
        voters.push(voter);
    }
    voters.sort_by_key(|voter| voter.id);
    Ok(voters)
}

fn parse_voter(text: &str) -> Option<Voter> {
    let (id, address) = text.split_once('@')?;
    let (id, (host, port)) = (id.parse().ok()?, host_and_port(address)?);
    (id >= 0 && !host.is_empty()).then(|| Voter { id: BrokerId(id), host: host.into(), port })
}

fn bootstrap_servers(given: &Given, listeners: &Listeners) -> Result<Vec<(Str, u16)>, ConfigError> {
    let mut servers = Vec::new();
    for item in given.get(BOOTSTRAP_SERVERS).list() {
        let (host, port) =
            host_and_port(item).filter(|(host, _)| !host.is_empty()).ok_or_else(|| {
                given.error(
                    BOOTSTRAP_SERVERS,
                    format!("{} is not of the form host:port", quoted(item)),
                )
            })?;
        servers.extend((!is_own_controller(host, port, listeners)).then(|| (host.into(), port)));
    }
    Ok(servers)
}

/// A node that takes another for itself would found a second cluster, so doubt means no.
fn is_own_controller(host: &str, port: u16, listeners: &Listeners) -> bool {
    let Listeners { clients, controllers, .. } = listeners;
    let ip = host.parse::<IpAddr>().ok();
    let is_own_host = host == "localhost"
        || ip.is_some_and(|ip| ip.is_loopback())
        || host == host_name()
        || clients
            .iter()
            .chain(controllers)
            .any(|it| it.host == host || it.advertised_host == host);
    controllers.iter().any(|it| {
        let bound = it.host.parse::<IpAddr>().ok().filter(|bound| !bound.is_unspecified());
        let is_bound_elsewhere = ip.zip(bound).is_some_and(|(ip, bound)| ip != bound);
        (it.advertised_host == host && it.advertised_port == port)
            || (is_own_host && !is_bound_elsewhere && it.port == port)
    })
}
