//! What is done in a session of its own, outside a broker's run. These block, and may be repeated.

use protocol::{BrokerId, Str};

use crate::election::Seat;
use crate::log::Log;
use crate::session::Sessions;
use crate::tree::{BROKER_IDS, BROKER_SEQUENCE, Tree};
use crate::{Belonging, Config, Entry, Error, founding};

/// All of a cluster's metadata.
pub struct Export {
    pub cluster_id: Str,
    pub entries: Vec<Entry>,
    /// The voters that [`hand_over`] has been told to have their copies.
    pub seeded: Vec<BrokerId>,
}

/// Returns the cluster's id, and a number from 1 up that nobody has had before.
pub fn draw_number(config: &Config, belonging: &Belonging) -> Result<(Str, i32), Error> {
    Sessions::new(config).persist(async |tree| {
        let cluster_id = founding::enter(tree, belonging).await?;
        let mut changes = tree.changes();
        changes.set(BROKER_SEQUENCE, &[], None)?;
        let version = changes.make().await?.map_err(|_| tree.missing(BROKER_SEQUENCE))?;
        Ok((cluster_id, version))
    })
}

pub fn export(config: &Config, belonging: &Belonging) -> Result<Export, Error> {
    Sessions::new(config).persist(async |tree| {
        // A server that lags may not have seen the log closed, and voters would get different copies.
        tree.catch_up().await?;
        let cluster_id = founding::enter(tree, belonging).await?;
        let (mut log, mut entries, mut offset) = (Log::open(tree).await?, Vec::new(), 0);
        while offset != log.head.end {
            entries.extend(log.read_after(tree, offset).await?);
            offset = entries.last().map_or(0, |entry| entry.offset);
        }
        Ok(Export { cluster_id, entries, seeded: log.head.seeded })
    })
}

/// Closes a stopped cluster's log for good, in favour of a quorum of these voters, and notes that
/// one of them has its copy. From then on no broker starts here.
pub fn hand_over(
    config: &Config,
    voters: &[BrokerId],
    seeded: Option<BrokerId>,
) -> Result<(), Error> {
    Sessions::new(config).persist(async |tree| {
        while !try_hand_over(tree, voters, seeded).await? {}
        Ok(())
    })
}

/// Returns false if another has changed the head or the epoch meanwhile.
async fn try_hand_over(
    tree: &Tree<'_>,
    voters: &[BrokerId],
    seeded: Option<BrokerId>,
) -> Result<bool, Error> {
    let (seat, log) = (Seat::read(tree).await?, Log::open(tree).await?);
    let mut head = log.head.clone();
    if head.voters.is_empty() {
        let listed = tree.children(BROKER_IDS).await?.unwrap_or_default();
        if seat.holder.is_some() || !listed.is_empty() {
            return Err(Error::Running);
        }
        head.voters = voters.to_vec();
    } else if head.voters != voters {
        return Err(Error::Left { voters: head.voters.iter().map(|id| id.0).collect() });
    }
    head.seeded.extend(seeded.filter(|id| !log.head.seeded.contains(id)));
    if head == log.head {
        return Ok(true);
    }
    // A broker that has read the open head can no longer be elected.
    let mut changes = seat.epoch.ending(tree)?;
    log.replace(&mut changes, &head)?;
    Ok(changes.make().await?.is_ok())
}
