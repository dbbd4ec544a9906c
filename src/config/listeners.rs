//! Works out where the broker listens, and which address it tells the clients of each listener.

use std::collections::BTreeMap;
use std::net::IpAddr;

use protocol::Str;
use security::SecurityProtocol;

use super::sources::{ConfigError, Given};
use super::value::quoted;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Listener {
    /// In upper case.
    pub name: Str,
    /// Empty for all interfaces. An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    pub advertised_host: Str,
    /// 0 for the port that was bound.
    pub advertised_port: u16,
}

pub(super) struct Listeners {
    pub clients: Vec<Listener>,
    /// In the order of `controller.listener.names`.
    pub controllers: Vec<Listener>,
    /// Of those, and of the listener where this node calls the controllers.
    pub protocols: BTreeMap<Str, SecurityProtocol>,
}

const PROTOCOL_MAP: &str = "listener.security.protocol.map";

impl Listeners {
    /// Without any setting there is one listener, on port 9092 of `default_host`.
    pub fn read(given: &mut Given, default_host: &str) -> Result<Self, ConfigError> {
        fill_from_old_settings(given, default_host);
        let bound = addresses(given, "listeners")?;
        let advertised = addresses(given, "advertised.listeners")?;
        check_ports(given, &bound)?;
        check_advertised(given, &bound, &advertised)?;

        let controller_names = given.get("controller.listener.names").list();
        let mut listeners =
            Self { clients: Vec::new(), controllers: Vec::new(), protocols: BTreeMap::new() };
        for address in &bound {
            let is_controller =
                controller_names.iter().any(|name| name.eq_ignore_ascii_case(&address.name));
            let protocol = protocol_of(given, &address.name, is_controller)?;
            listeners.protocols.insert(address.name.clone(), protocol);
            let public = advertised.iter().find(|it| it.name == address.name).unwrap_or(address);
            let is_anywhere = public.host.is_empty() || public.is_wildcard();
            let listener = Listener {
                name: address.name.clone(),
                host: address.host.into(),
                port: address.port,
                advertised_host: if is_anywhere { host_name() } else { public.host.into() },
                advertised_port: public.port,
            };
            if is_controller { &mut listeners.controllers } else { &mut listeners.clients }
                .push(listener);
        }
        listeners.controllers.sort_by_key(|listener| {
            controller_names.iter().position(|name| name.eq_ignore_ascii_case(&listener.name))
        });
        if let Some(name) = Self::of_controllers(given) {
            listeners.protocols.insert(name.clone(), protocol_of(given, &name, true)?);
        }
        Ok(listeners)
    }

    /// The name of the listener where the controllers are called.
    pub fn of_controllers(given: &Given) -> Option<Str> {
        let names = given.get("controller.listener.names").list();
        names.first().map(|name| name.to_ascii_uppercase().into())
    }

    /// The name of the listener that followers fetch from. Empty on a node that is no broker.
    pub fn inter_broker(&self, given: &Given, is_alone: bool) -> Result<Str, ConfigError> {
        const KEY: &str = "inter.broker.listener.name";
        const BY_PROTOCOL: &str = "security.inter.broker.protocol";
        let Some(first) = self.clients.first() else { return Ok(Str::default()) };
        let key = match (given.get(KEY).text(), given.has(BY_PROTOCOL)) {
            (Some(_), true) => return Err(given.error(BY_PROTOCOL, format!("{KEY} is set too"))),
            (Some(_), false) => KEY,
            (None, _) => BY_PROTOCOL,
        };
        let name = given.get(key).text().unwrap_or_default();
        match self.clients.iter().find(|listener| listener.name.eq_ignore_ascii_case(name)) {
            Some(listener) => Ok(listener.name.clone()),
            None if given.has(key) => {
                Err(given.error(key, format!("{} is not a listener for clients", quoted(name))))
            }
            None if is_alone || self.clients.len() == 1 => Ok(first.name.clone()),
            None => Err(given.error("listeners", format!("set {KEY} to the one that brokers use"))),
        }
    }
}

/// One `NAME://host:port`.
struct Address<'a> {
    name: Str,
    host: &'a str,
    port: u16,
}

impl<'a> Address<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (name, rest) = text.split_once("://")?;
        let (host, port) = host_and_port(rest)?;
        let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let is_valid = !name.is_empty() && name.bytes().all(is_name);
        is_valid.then(|| Self { name: name.to_ascii_uppercase().into(), host, port })
    }

    fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    fn is_wildcard(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_unspecified())
    }
}

pub(super) fn host_and_port(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let is_host = |byte: u8| byte.is_ascii_alphanumeric() || b"-%._:".contains(&byte);
    (host.len() <= 255 && host.bytes().all(is_host)).then_some((host, port.parse().ok()?))
}

pub(super) fn host_name() -> Str {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// Up to Kafka 2, `host.name`, `port` and their advertised twins stood in for the listener lists.
fn fill_from_old_settings(given: &mut Given, default_host: &str) {
    let host = given.get("host.name").text().unwrap_or(default_host).to_owned();
    let port = given.get("port").integer_if_fits().unwrap_or(9092_u16);
    if given.has("advertised.host.name") || given.has("advertised.port") {
        let host = given.get("advertised.host.name").text().unwrap_or(&host).to_owned();
        let port = given.get("advertised.port").integer_if_fits().unwrap_or(port);
        given.fill("advertised.listeners", format!("PLAINTEXT://{host}:{port}"));
    }
    if !host.is_empty() || given.has("port") {
        given.fill("listeners", format!("PLAINTEXT://{host}:{port}"));
    }
}

fn addresses<'a>(given: &'a Given, key: &'static str) -> Result<Vec<Address<'a>>, ConfigError> {
    let mut addresses = Vec::<Address>::new();
    for item in given.get(key).list() {
        let address = Address::parse(item).ok_or_else(|| {
            given.error(key, format!("{} is not of the form NAME://host:port", quoted(item)))
        })?;
        if addresses.iter().any(|earlier| earlier.name == address.name) {
            return Err(given.error(key, format!("two listeners are named {}", address.name)));
        }
        addresses.push(address);
    }
    Ok(addresses)
}

/// Only an IPv4 and an IPv6 address may share a port.
fn check_ports(given: &Given, bound: &[Address]) -> Result<(), ConfigError> {
    for (index, one) in bound.iter().enumerate().filter(|(_, one)| one.port != 0) {
        for other in bound[..index].iter().filter(|other| other.port == one.port) {
            if one.ip().zip(other.ip()).is_none_or(|(a, b)| a.is_ipv4() == b.is_ipv4()) {
                let problem = format!("{} and {} share port {}", other.name, one.name, one.port);
                return Err(given.error("listeners", problem));
            }
        }
    }
    Ok(())
}

fn check_advertised(
    given: &Given,
    bound: &[Address],
    advertised: &[Address],
) -> Result<(), ConfigError> {
    let controller_names = given.get("controller.listener.names").list();
    for address @ Address { name, host, .. } in advertised {
        let is_known = bound.iter().any(|listener| listener.name == *name)
            || controller_names.iter().any(|controller| controller.eq_ignore_ascii_case(name));
        let problem = if !is_known {
            format!("{name} is not one of the listeners")
        } else if address.is_wildcard() {
            format!("clients cannot connect to {host}; give {name} an address that they can reach")
        } else {
            continue;
        };
        return Err(given.error("advertised.listeners", problem));
    }
    Ok(())
}

fn protocol_of(
    given: &Given,
    name: &str,
    is_controller: bool,
) -> Result<SecurityProtocol, ConfigError> {
    let map = given.get(PROTOCOL_MAP).to_string().to_ascii_uppercase();
    let mut protocols = BTreeMap::new();
    for item in map.split(',').filter(|item| !item.trim().is_empty()) {
        let (listener, protocol) = item.split_once(':').unwrap_or_default();
        let protocol = SecurityProtocol::parse(protocol.trim()).ok_or_else(|| {
            let (item, names) = (quoted(item), SecurityProtocol::NAMES.join(", "));
            let problem = format!("{item} is not a listener's name, ':' and one of {names}");
            given.error(PROTOCOL_MAP, problem)
        })?;
        if protocols.insert(listener.trim(), protocol).is_some_and(|other| other != protocol) {
            let problem = format!("{} has two protocols", quoted(listener.trim()));
            return Err(given.error(PROTOCOL_MAP, problem));
        }
    }
    // Where any listener is secured, an open controller has to be asked for.
    let is_secured = |text: &str| text.starts_with("SSL") || text.starts_with("SASL_");
    let others = ["listeners", "controller.listener.names"].map(|key| given.get(key).to_string());
    let may_assume = is_controller
        && !given.has(PROTOCOL_MAP)
        && !others.join(",").to_ascii_uppercase().split(',').any(is_secured);
    let assumed = may_assume.then_some(SecurityProtocol::Plaintext);
    protocols.get(name).copied().or(assumed).ok_or_else(|| {
        let mut problem =
            format!("{name} has no protocol; add {name}:PLAINTEXT or another to {PROTOCOL_MAP}");
        if !is_controller {
            problem += ", or if it is the controller's, add it to controller.listener.names";
        }
        given.error("listeners", problem)
    })
}
