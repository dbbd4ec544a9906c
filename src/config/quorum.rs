//! Checks that the quorum settings describe this node alone. A node that was meant to join
//! others would otherwise found a cluster of its own, and take writes that they never see.

use std::net::IpAddr;

use protocol::BrokerId;

use super::listeners::{Listeners, host_and_port, host_name};
use super::sources::{ConfigError, Given};
use super::value::quoted;

const ROLES: &str = "process.roles";
const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP_SERVERS: &str = "controller.quorum.bootstrap.servers";
const ALONE: &str = "clusters of several nodes are not built yet";

pub(super) fn check_alone(
    given: &Given,
    node_id: BrokerId,
    listeners: &Listeners,
) -> Result<(), ConfigError> {
    if given.get(ROLES).list().len() != 2 {
        return Err(given.error(ROLES, format!("must be broker,controller: {ALONE}")));
    }
    if let Some(voter) = sole_item(given, VOTERS)? {
        let id = voter_id(voter).ok_or_else(|| {
            given.error(VOTERS, format!("{} is not of the form id@host:port", quoted(voter)))
        })?;
        if id != node_id {
            let problem = format!("the voter is node {id}, but this is node {node_id}: {ALONE}");
            return Err(given.error(VOTERS, problem));
        }
    }
    if let Some(server) = sole_item(given, BOOTSTRAP_SERVERS)?
        && !is_own_controller(server, listeners)
    {
        let problem = format!("{} is not this node's controller listener: {ALONE}", quoted(server));
        return Err(given.error(BOOTSTRAP_SERVERS, problem));
    }
    Ok(())
}

fn sole_item<'a>(given: &'a Given, key: &'static str) -> Result<Option<&'a str>, ConfigError> {
    let mut items = given.get(key).list();
    if items.len() > 1 {
        return Err(given.error(key, format!("names {} nodes: {ALONE}", items.len())));
    }
    Ok(items.pop())
}

fn voter_id(voter: &str) -> Option<BrokerId> {
    let (id, address) = voter.split_once('@')?;
    host_and_port(address).and(id.parse().ok()).map(BrokerId)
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
