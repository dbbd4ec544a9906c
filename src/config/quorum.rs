//! Works out this node's roles and its quorum, and checks that they agree. A node that was meant
//! to join others could otherwise found a cluster of its own, and take writes that they never see.

use std::net::IpAddr;

use protocol::{BrokerId, Str};

use super::listeners::{Listeners, host_and_port, host_name};
use super::sources::{ConfigError, Given};
use super::value::quoted;

const ROLES: &str = "process.roles";
const VOTERS: &str = "controller.quorum.voters";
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
}

impl Membership {
    pub fn read(given: &Given, listeners: &Listeners) -> Result<Self, ConfigError> {
        let roles = given.get(ROLES).list();
        let has = |role| roles.is_empty() || roles.contains(&role);
        let (is_broker, is_controller) = (has("broker"), has("controller"));
        let voters = voters(given)?;
        let node_id = match given_id(given)? {
            Some(id) => id,
            None if is_controller && voters.len() <= 1 => BrokerId(1),
            None if is_controller => {
                return Err(given.error(VOTERS, "set node.id to say which voter this node is"));
            }
            None if given.get("broker.id.generation.enable").boolean() => BrokerId::NONE,
            None => return Err(given.error("broker.id.generation.enable", "set node.id")),
        };
        let membership = Self { node_id, is_broker, is_controller, voters };
        check_bootstrap_servers(given, listeners)?;
        membership.check_voters(given)?;
        membership.check_listeners(given, listeners)?;
        Ok(membership)
    }

    fn check_voters(&self, given: &Given) -> Result<(), ConfigError> {
        let id = self.node_id;
        if self.voters.is_empty() {
            if self.is_broker && self.is_controller {
                return Ok(());
            }
            return Err(given.error(ROLES, format!("a node with one role needs {VOTERS}")));
        }
        let problem = match (self.is_controller, self.voters.iter().any(|voter| voter.id == id)) {
            (true, false) => {
                format!("this is node {id}, which is no voter: add it, or set {ROLES}=broker")
            }
            (false, true) => {
                format!("this is node {id}, which is a voter: add controller to {ROLES}")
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
            (_, None) if self.is_controller && !self.voters.is_empty() => {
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

fn check_bootstrap_servers(given: &Given, listeners: &Listeners) -> Result<(), ConfigError> {
    let servers = given.get(BOOTSTRAP_SERVERS).list();
    match servers.into_iter().find(|server| !is_own_controller(server, listeners)) {
        Some(server) => Err(given.error(
            BOOTSTRAP_SERVERS,
            format!(
                "{} is not this node's controller listener; name the quorum in {VOTERS} instead",
                quoted(server)
            ),
        )),
        None => Ok(()),
    }
}

fn is_own_controller(server: &str, listeners: &Listeners) -> bool {
    let Some((host, port)) = host_and_port(server) else { return false };
    let Listeners { clients, controllers } = listeners;
    let is_own_host = host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
        || host == host_name()
        || clients
            .iter()
            .chain(controllers)
            .any(|it| it.host == host || it.advertised_host == host);
    is_own_host && controllers.iter().any(|it| it.port == port || it.advertised_port == port)
}
