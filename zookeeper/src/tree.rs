//! A cluster's nodes as one session sees them: their paths, their format and who may touch them.
//!
//! The nodes outside `/shardlog` have Kafka's contents. Those inside hold:
//!
//! | Bytes | Contents |
//! |---|---|
//! | 2 | the format version |
//! | any | the value |
//! | 4 | CRC-32C of all the above |

use bytes::{BufMut, Bytes};
use futures_lite::future::{Boxed, FutureExt, pending};
use protocol::Wire;
use protocol::records::crc32c;
use zookeeper_client::{
    self as client, Acl, Acls, Client, CreateMode, MultiWriteError, MultiWriteResult, MultiWriter,
    Permission, Stat, WatchedEvent,
};

use crate::{Config, Error};

pub(crate) const BROKERS: &str = "/brokers";
pub(crate) const BROKER_IDS: &str = "/brokers/ids";
pub(crate) const BROKER_SEQUENCE: &str = "/brokers/seqid";
pub(crate) const CLUSTER: &str = "/cluster";
pub(crate) const CLUSTER_ID: &str = "/cluster/id";
pub(crate) const CONTROLLER: &str = "/controller";
pub(crate) const CONTROLLER_EPOCH: &str = "/controller_epoch";
pub(crate) const OWN: &str = "/shardlog";
pub(crate) const ELECTED: &str = "/shardlog/controller";
pub(crate) const HEAD: &str = "/shardlog/head";
pub(crate) const LOG: &str = "/shardlog/log";
pub(crate) const SNAPSHOTS: &str = "/shardlog/snapshots";

const VERSION: i16 = 0;

static READABLE: [Acl; 2] = [
    Acl::new_const(Permission::ALL, "auth", ""),
    Acl::new_const(Permission::READ, "world", "anyone"),
];

/// Its methods take paths within the chroot.
pub(crate) struct Tree<'a> {
    pub(crate) client: &'a Client,
    pub(crate) config: &'a Config,
}

/// Changes that are made all together or not at all.
pub(crate) struct Changes<'a> {
    tree: &'a Tree<'a>,
    writer: MultiWriter<'a>,
}

/// The change at this place found a node missing, present or of another version.
pub(crate) struct Conflict(pub(crate) usize);

/// Tells of a node's next change.
#[derive(Default)]
pub(crate) struct Watch(Option<Boxed<WatchedEvent>>);

impl<'a> Tree<'a> {
    pub(crate) fn new(client: &'a Client, config: &'a Config) -> Self {
        Self { client, config }
    }

    /// An empty path is the chroot itself.
    pub(crate) fn locate(&self, path: &str) -> String {
        let located = format!("{}{path}", self.config.chroot);
        if located.is_empty() { "/".into() } else { located }
    }

    /// Settings that were changed at run time may be secret, so only Kafka's nodes are readable.
    pub(crate) fn acls(&self, path: &str) -> Acls<'static> {
        match (self.config.set_acl, path.starts_with(OWN)) {
            (false, _) => Acls::anyone_all(),
            (true, false) => Acls::new(&READABLE),
            (true, true) => Acls::creator_all(),
        }
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Option<(Vec<u8>, Stat)>, Error> {
        unless_missing(self.client.get_data(&self.locate(path)).await)
    }

    /// Has this session's server catch up with the ensemble's leader.
    pub(crate) async fn catch_up(&self) -> Result<(), Error> {
        unless_missing(self.client.sync("/").await).map(drop)
    }

    pub(crate) async fn children(&self, path: &str) -> Result<Option<Vec<String>>, Error> {
        unless_missing(self.client.list_children(&self.locate(path)).await)
    }

    /// The value of one of our own nodes, and the node's version.
    pub(crate) async fn read<T: Wire>(&self, path: &str) -> Result<Option<(T, i32)>, Error> {
        let Some((bytes, stat)) = self.get(path).await? else { return Ok(None) };
        Ok(Some((unseal(bytes.into(), self.locate(path))?, stat.version)))
    }

    pub(crate) fn changes(&self) -> Changes<'_> {
        Changes { tree: self, writer: self.client.new_multi_writer() }
    }

    pub(crate) fn damaged(&self, path: &str, problem: &str) -> Error {
        Error::Damaged { path: self.locate(path), problem: problem.into() }
    }

    pub(crate) fn missing(&self, path: &str) -> Error {
        self.damaged(path, "it is missing")
    }
}

impl Changes<'_> {
    pub(crate) fn check(&mut self, path: &str, version: i32) -> Result<(), Error> {
        Ok(self.writer.add_check_version(&self.tree.locate(path), version)?)
    }

    pub(crate) fn create(&mut self, path: &str, data: &[u8]) -> Result<(), Error> {
        self.create_as(CreateMode::Persistent, path, data)
    }

    pub(crate) fn create_ephemeral(&mut self, path: &str, data: &[u8]) -> Result<(), Error> {
        self.create_as(CreateMode::Ephemeral, path, data)
    }

    pub(crate) fn set(
        &mut self,
        path: &str,
        data: &[u8],
        version: Option<i32>,
    ) -> Result<(), Error> {
        Ok(self.writer.add_set_data(&self.tree.locate(path), data, version)?)
    }

    pub(crate) fn delete(&mut self, path: &str) -> Result<(), Error> {
        Ok(self.writer.add_delete(&self.tree.locate(path), None)?)
    }

    /// Returns the new version of the first node that is set, or 0. After an error, the changes may
    /// have been made, or may yet be.
    pub(crate) async fn make(mut self) -> Result<Result<i32, Conflict>, Error> {
        use client::Error::{BadVersion, NoNode, NodeExists};
        let version = |result| match result {
            MultiWriteResult::SetData { stat } => Some(stat.version),
            _ => None,
        };
        match self.writer.commit().await {
            Ok(results) => Ok(Ok(results.into_iter().find_map(version).unwrap_or(0))),
            Err(MultiWriteError::OperationFailed {
                index,
                source: BadVersion | NoNode | NodeExists,
            }) => Ok(Err(Conflict(index))),
            Err(error) => Err(client::Error::from(error).into()),
        }
    }

    fn create_as(&mut self, mode: CreateMode, path: &str, data: &[u8]) -> Result<(), Error> {
        let options = mode.with_acls(self.tree.acls(path));
        Ok(self.writer.add_create(&self.tree.locate(path), data, &options)?)
    }
}

impl Watch {
    /// Returns true, at first and after each change, when the node is to be read again.
    pub(crate) async fn renew(&mut self, tree: &Tree<'_>, path: &str) -> Result<bool, Error> {
        if self.0.is_some() {
            return Ok(false);
        }
        let (_, watcher) = tree.client.check_and_watch_stat(&tree.locate(path)).await?;
        self.0 = Some(watcher.changed().boxed());
        Ok(true)
    }

    pub(crate) async fn changed(&mut self) {
        let Some(change) = &mut self.0 else { return pending().await };
        change.await;
        self.0 = None;
    }
}

pub(crate) fn unless_missing<T>(outcome: Result<T, client::Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(client::Error::NoNode) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

pub(crate) fn seal(value: &impl Wire) -> Vec<u8> {
    let mut bytes = VERSION.to_be_bytes().to_vec();
    bytes.put(protocol::encode(value, VERSION));
    bytes.put_u32(crc32c(&bytes));
    bytes
}

fn unseal<T: Wire>(bytes: Bytes, path: String) -> Result<T, Error> {
    let sound = bytes.split_last_chunk().filter(|(all, crc)| crc32c(all).to_be_bytes() == **crc);
    let problem = match sound.and_then(|(all, _)| all.split_first_chunk()) {
        None => "its checksum is wrong".into(),
        Some((&version, value)) => match i16::from_be_bytes(version) {
            VERSION => match protocol::decode(bytes.slice_ref(value), VERSION) {
                Ok(value) => return Ok(value),
                Err(error) => error.to_string(),
            },
            version => return Err(Error::UnknownVersion { path, version }),
        },
    };
    Err(Error::Damaged { path, problem })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(bytes: Vec<u8>) -> Result<u64, Error> {
        unseal(bytes.into(), "/node".into())
    }

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        let sealed = seal(&7_u64);
        assert_eq!(open(sealed.clone()).unwrap(), 7);
        for position in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[position] ^= 1;
            for bytes in [changed, sealed[..position].to_vec()] {
                assert!(matches!(open(bytes), Err(Error::Damaged { .. })), "{position}");
            }
        }
    }

    #[test]
    fn a_later_format_is_refused() {
        let mut bytes = vec![0, 1];
        bytes.put_u32(crc32c(&bytes));
        assert!(matches!(open(bytes), Err(Error::UnknownVersion { version: 1, .. })));
    }
}
