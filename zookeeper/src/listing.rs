//! `/brokers/ids`, where tools look for the brokers.
//!
//! The controller decides which process has an id, and a process lists itself only after that.
//! So the nodes follow the metadata, and nothing is concluded from them.

use protocol::{BrokerId, Str};
use security::SecurityProtocol;
use serde_json::{Map, Value, json};

use crate::election::Epoch;
use crate::tree::{BROKER_IDS, Conflict, Tree};
use crate::{Error, Server, timestamp};

/// A broker's node, in Kafka's JSON.
pub struct Listing {
    pub(crate) path: String,
    json: String,
    has_been_made: bool,
}

impl Listing {
    /// `endpoints` are the listeners' names, protocols and advertised addresses.
    pub fn new(
        id: BrokerId,
        endpoints: &[(Str, SecurityProtocol, Server)],
        rack: Option<&str>,
    ) -> Self {
        let protocols = endpoints.iter().map(|(name, it, _)| (name.to_string(), it.name().into()));
        // For tools from before listeners had names, which know only the clear.
        let first = endpoints.iter().find(|it| it.1 == SecurityProtocol::Plaintext).map(|it| &it.2);
        let mut json = json!({
            "version": 5,
            "host": first.map(|address| &address.host),
            "port": first.map_or(-1, |address| i32::from(address.port)),
            "endpoints": Vec::from_iter(endpoints.iter().map(|(name, _, at)| format!("{name}://{at}"))),
            "listener_security_protocol_map": Map::<String, Value>::from_iter(protocols),
            "features": {},
            "jmx_port": -1,
            "timestamp": timestamp(),
        });
        if let Some(rack) = rack {
            json["rack"] = rack.into();
        }
        Self { path: path(id), json: json.to_string(), has_been_made: false }
    }

    /// Returns whether this session now has the node. If not, the node's next change is the time
    /// to try again.
    pub(crate) async fn assert(&mut self, tree: &Tree<'_>) -> Result<bool, Error> {
        let mut changes = tree.changes();
        let found = tree.get(&self.path).await?;
        match &found {
            None => {}
            Some((_, stat)) if stat.ephemeral_owner == tree.client.session_id().0 => {
                return Ok(true);
            }
            // At first another's node is a predecessor's. Later it is a successor's.
            Some((json, _)) if self.has_been_made && json != self.json.as_bytes() => {
                return Ok(false);
            }
            Some(_) => changes.delete(&self.path)?,
        }
        changes.create_ephemeral(&self.path, self.json.as_bytes())?;
        let is_made = changes.make().await?.is_ok();
        if !is_made && tree.get(BROKER_IDS).await?.is_none() {
            return Err(tree.missing(BROKER_IDS));
        }
        self.has_been_made |= is_made;
        Ok(is_made)
    }
}

/// Deletes a fenced broker's node, which would last as long as its session. A successor's cannot be
/// there yet, since that needs a later write of this controller, or a later epoch.
pub(crate) async fn remove(tree: &Tree<'_>, epoch: Epoch, id: BrokerId) -> Result<(), Error> {
    let mut changes = epoch.guarding(tree)?;
    changes.delete(&path(id))?;
    match changes.make().await? {
        Err(Conflict(0)) => Err(Error::Deposed),
        _ => Ok(()),
    }
}

fn path(id: BrokerId) -> String {
    format!("{BROKER_IDS}/{id}")
}
