//! Who is the controller: whoever holds `/controller`.
//!
//! Taking it raises `/controller_epoch` in the same step, and every write to the log checks that
//! node's version. So it may be taken from anybody at any time: the loser can write nothing more.

use futures_lite::future::zip;
use protocol::{BrokerId, Str, Uuid};
use serde_json::json;

use crate::tree::{CONTROLLER, CONTROLLER_EPOCH, Changes, Conflict, ELECTED, Tree, seal};
use crate::{Error, timestamp};

protocol::message! {
    /// A broker's process, and where the others reach it. It may lead before it has registered.
    pub struct Candidate {
        pub id: BrokerId,
        pub incarnation: Uuid,
        pub host: Str,
        pub port: u16,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Epoch {
    pub(crate) number: i32,
    version: i32,
}

/// The holder is never older than the epoch. If it is newer, the seat cannot be taken.
pub(crate) struct Seat {
    pub(crate) epoch: Epoch,
    pub(crate) holder: Option<Candidate>,
}

impl Seat {
    pub(crate) async fn read(tree: &Tree<'_>) -> Result<Self, Error> {
        // A session's requests are answered in order.
        let (epoch, (held, elected)) =
            zip(tree.get(CONTROLLER_EPOCH), zip(tree.get(CONTROLLER), tree.read(ELECTED))).await;
        let (text, stat) = epoch?.ok_or_else(|| tree.missing(CONTROLLER_EPOCH))?;
        let number = str::from_utf8(&text).ok().and_then(|text| text.parse().ok());
        let number = number
            .filter(|number| (0..i32::MAX).contains(number))
            .ok_or_else(|| tree.damaged(CONTROLLER_EPOCH, "it holds no epoch"))?;
        let (elected, _) = elected?.ok_or_else(|| tree.missing(ELECTED))?;
        Ok(Self { epoch: Epoch { number, version: stat.version }, holder: held?.map(|_| elected) })
    }

    /// Returns the new epoch, or None if the seat has changed since it was read.
    pub(crate) async fn take(
        &self,
        tree: &Tree<'_>,
        own: &Candidate,
    ) -> Result<Option<Epoch>, Error> {
        let json = json!({
            "version": 2,
            "brokerid": own.id.0,
            "timestamp": timestamp(),
            "kraftControllerEpoch": -1,
        });
        let mut changes = self.epoch.ending(tree)?;
        if self.holder.is_some() {
            changes.delete(CONTROLLER)?;
        }
        changes.create_ephemeral(CONTROLLER, json.to_string().as_bytes())?;
        changes.set(ELECTED, &seal(own), None)?;
        Ok(changes
            .make()
            .await?
            .ok()
            .map(|version| Epoch { number: self.epoch.number + 1, version }))
    }
}

impl Epoch {
    /// Begins changes that are made only in this epoch.
    pub(crate) fn guarding<'a>(self, tree: &'a Tree<'_>) -> Result<Changes<'a>, Error> {
        let mut changes = tree.changes();
        changes.check(CONTROLLER_EPOCH, self.version)?;
        Ok(changes)
    }

    /// Begins changes that are made only in this epoch, and start the next.
    pub(crate) fn ending<'a>(self, tree: &'a Tree<'_>) -> Result<Changes<'a>, Error> {
        let (mut changes, next) = (tree.changes(), (self.number + 1).to_string());
        changes.set(CONTROLLER_EPOCH, next.as_bytes(), Some(self.version))?;
        Ok(changes)
    }
}

impl Conflict {
    /// Of guarded changes to `path`, which nobody but the controller touches.
    pub(crate) fn into_error(self, tree: &Tree<'_>, path: &str) -> Error {
        match self {
            Self(0) => Error::Deposed,
            _ => tree.damaged(path, "somebody other than the controller has changed it"),
        }
    }
}
