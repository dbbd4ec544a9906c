//! A cluster's brokers, a connection to each that has been needed, and the choice among them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use protocol::messages::find_coordinator::FindCoordinatorRequest;
use protocol::messages::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseTopic,
};
use protocol::{ApiKey, BrokerId, Request, Str, TopicId};

use crate::{Connection, Endpoint, Error, Retries, Settings, check};

/// Its methods make one attempt. [`retry`](Self::retry) makes more.
pub struct Cluster {
    pub(crate) settings: Arc<Settings>,
    /// The bootstrap servers and the brokers. The first is asked what any can answer.
    addresses: VecDeque<String>,
    brokers: BTreeMap<BrokerId, String>,
    controller: BrokerId,
    coordinators: BTreeMap<Str, String>,
    /// By address.
    connections: BTreeMap<String, Connection>,
    /// Those whose leaders are followed, and when they were last looked up.
    pub(crate) topics: BTreeMap<Str, MetadataResponseTopic>,
    pub(crate) refreshed: Instant,
}

/// Who is to answer a request.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Broker(BrokerId),
    /// The broker that takes changes to topics.
    Controller,
    /// The coordinator of this group.
    Group(&'a Str),
}

/// What a coordinator is looked up for, numbered as on the wire.
#[derive(Clone, Copy)]
pub enum Coordinated {
    Group = 0,
    Transaction = 1,
}

impl Cluster {
    /// Fails unless a bootstrap server answers.
    pub fn connect(settings: Arc<Settings>) -> Result<Self, Error> {
        let mut cluster = Self {
            addresses: settings.bootstrap_servers.clone().into(),
            settings,
            brokers: BTreeMap::new(),
            controller: BrokerId::NONE,
            coordinators: BTreeMap::new(),
            connections: BTreeMap::new(),
            topics: BTreeMap::new(),
            refreshed: Instant::now(),
        };
        cluster.metadata(Some(&[]))?;
        Ok(cluster)
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn brokers(&self) -> Vec<BrokerId> {
        self.brokers.keys().copied().collect()
    }

    pub fn endpoint(&self, id: BrokerId) -> Result<Endpoint, Error> {
        let gone = || Error::NoRoute(format!("the cluster has no running broker {id}"));
        self.brokers.get(&id).map(|address| self.endpoint_at(address)).ok_or_else(gone)
    }

    /// Repeats `step` until it succeeds, fails for good, or has used up the settings' patience.
    pub fn retry<T>(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut retries = Retries::new(self.settings.patience);
        loop {
            match step(self) {
                Err(error) => self.recover(&mut retries, error)?,
                success => return success,
            }
        }
    }

    /// Pauses and finds out anew who does what, unless the error is to stand.
    pub fn recover(&mut self, retries: &mut Retries, error: Error) -> Result<(), Error> {
        retries.after(error)?;
        self.coordinators.clear();
        // The one that was asked may be cut off from the rest.
        self.addresses.rotate_left(1);
        // If this fails, so will the next attempt, with an error that says more.
        _ = self.refresh();
        Ok(())
    }

    pub fn call<R: Request>(&mut self, target: Target, request: &R) -> Result<R::Response, Error> {
        self.with(target, |connection| connection.call(request))
    }

    /// Lends out a connection, which is closed if `talk` fails.
    pub fn with<T>(
        &mut self,
        target: Target,
        talk: impl FnOnce(&mut Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let address = match target {
            Target::Broker(id) => self.endpoint(id)?.address,
            Target::Controller => {
                self.brokers.get(&self.controller).unwrap_or(&self.addresses[0]).clone()
            }
            Target::Group(group) => match self.coordinators.get(group) {
                Some(address) => address.clone(),
                None => {
                    let address = self.find_coordinator(Coordinated::Group, group)?.1.address;
                    self.coordinators.entry(group.clone()).or_insert(address).clone()
                }
            },
        };
        self.with_address(address, talk)
    }

    /// Asks each broker in turn, until one answers.
    pub fn call_any<R: Request>(
        &mut self,
        version_max: i16,
        request: &R,
    ) -> Result<R::Response, Error> {
        let ask = |cluster: &mut Self| {
            let address = cluster.addresses[0].clone();
            cluster.with_address(address, |connection| connection.call_up_to(version_max, request))
        };
        for _ in 1..self.addresses.len() {
            match ask(self) {
                Err(Error::Network { .. }) => self.addresses.rotate_left(1),
                outcome => return outcome,
            }
        }
        ask(self)
    }

    /// Of these topics, or of all. It creates none.
    pub fn metadata(&mut self, topics: Option<&[Str]>) -> Result<MetadataResponse, Error> {
        let response = self.call_any(i16::MAX, &metadata_request(topics))?;
        check(ApiKey::METADATA, response.error_code, None)?;
        self.controller = response.controller_id;
        self.brokers = (response.brokers.iter())
            .map(|broker| (broker.node_id, address(&broker.host, broker.port)))
            .collect();
        let known = || self.settings.bootstrap_servers.iter().chain(self.brokers.values());
        self.addresses.retain(|address| known().any(|other| other == address));
        for address in known() {
            if !self.addresses.contains(address) {
                self.addresses.push_back(address.clone());
            }
        }
        self.connections.retain(|address, _| self.addresses.contains(address));
        Ok(response)
    }

    pub fn find_coordinator(
        &mut self,
        coordinated: Coordinated,
        key: &Str,
    ) -> Result<(BrokerId, Endpoint), Error> {
        /// The last that asks about one key.
        const VERSION_MAX: i16 = 3;
        let (key, key_type) = (key.clone(), coordinated as i8);
        let request = FindCoordinatorRequest { key, key_type, ..Default::default() };
        let found = self.call_any(VERSION_MAX, &request)?;
        check(ApiKey::FIND_COORDINATOR, found.error_code, found.error_message.as_deref())?;
        Ok((found.node_id, self.endpoint_at(&address(&found.host, found.port))))
    }

    fn with_address<T>(
        &mut self,
        address: String,
        talk: impl FnOnce(&mut Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let endpoint = self.endpoint_at(&address);
        let mut entry = match self.connections.entry(address) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(Connection::open(&endpoint)?),
        };
        talk(entry.get_mut()).inspect_err(|_| drop(entry.remove()))
    }

    fn endpoint_at(&self, address: &str) -> Endpoint {
        Endpoint { address: address.into(), settings: self.settings.clone() }
    }
}

pub(crate) fn metadata_request(topics: Option<&[Str]>) -> MetadataRequest {
    let topic =
        |name: &Str| MetadataRequestTopic { name: Some(name.clone()), topic_id: TopicId::ZERO };
    MetadataRequest {
        topics: topics.map(|names| names.iter().map(topic).collect()),
        allow_auto_topic_creation: false,
        ..Default::default()
    }
}

fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_ipv6_host_gets_brackets() {
        assert_eq!([address("::1", 9092), address("b", 9092)], ["[::1]:9092", "b:9092"]);
    }
}
