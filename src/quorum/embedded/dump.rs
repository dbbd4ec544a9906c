//! Listing a metadata log, or a broker's copy of the metadata. It only reads, and blocks meanwhile.

use std::path::Path;
use std::{fs, io};

use bytes::Bytes;

use super::MetadataCopy;
use super::log::{Checkpoint, HEADER_BYTES, KIND, Update, VERSION, check_header, read_frame};
use super::membership::{Change, Identity};
use super::messages::{Entry, decode_records};
use crate::listing::{Listing, list};
use crate::stored::{self, Stored};

type Dump = fn(&Path, &mut Listing) -> io::Result<()>;

/// The way to list a file that begins with these four bytes, if it holds metadata.
pub(crate) fn dump_for(kind: [u8; 4]) -> Option<Dump> {
    match kind {
        KIND => Some(log),
        MetadataCopy::KIND => Some(copy),
        _ => None,
    }
}

fn log(path: &Path, listing: &mut Listing) -> io::Result<()> {
    let contents = fs::read(path)?;
    if let Err(error) = check_header(&contents, path) {
        return listing.damage(0, error);
    }
    let mut position = HEADER_BYTES;
    while position < contents.len() {
        let at = position as u64;
        let Some((value, end)) = read_frame(&contents, position) else {
            let resumed =
                (position + 1..contents.len()).find(|&at| read_frame(&contents, at).is_some());
            listing.gap(at, "no sound frame begins here", resumed.map(|at| at as u64))?;
            position = resumed.unwrap_or(contents.len());
            continue;
        };
        let listed = match position {
            HEADER_BYTES => protocol::decode(value, VERSION).map(|it| checkpoint(listing, at, it)),
            _ => protocol::decode(value, VERSION).map(|it| update(listing, at, it)),
        };
        listed.unwrap_or_else(|error| listing.damage(at, error))?;
        position = end;
    }
    Ok(())
}

fn checkpoint(listing: &mut Listing, position: u64, checkpoint: Checkpoint) -> io::Result<()> {
    let Checkpoint { identity, generation, snapshot, tail, .. } = checkpoint;
    list!(listing, "snapshot", {
        node_id: identity.node_id.0,
        directory_id: identity.directory_id.to_string(),
        rescued_ms: Some(generation.since_ms).filter(|&ms| ms != 0),
        offset: snapshot.index,
        epoch: snapshot.term,
    })?;
    let membership = &snapshot.membership;
    for (role, members) in [("a voter", &membership.voters), ("an observer", &membership.learners)]
    {
        for member in members {
            let address = membership.address(member.node_id).map(ToString::to_string);
            controller(listing, member, role, address)?;
        }
    }
    records(listing, position, &snapshot.records)?;
    update(listing, position, tail)
}

/// Its entries replace any earlier ones from the same offset on.
fn update(listing: &mut Listing, position: u64, update: Update) -> io::Result<()> {
    list!(listing, "write", {
        position: position,
        epoch: update.term,
        voted_for: (update.vote.0 != 0).then(|| update.vote.node_id().0),
        committed_offset: update.commit,
    })?;
    for (offset, Entry { term, records: batch, change }) in
        (update.first_index..=u64::MAX).zip(update.entries)
    {
        list!(listing, "entry", { offset: offset, epoch: term })?;
        if let Some(Change { step, member, node }) = change {
            controller(listing, &member, step.outcome(), node.address.map(|it| it.to_string()))?;
        }
        records(listing, position, &batch)?;
    }
    Ok(())
}

fn controller(
    listing: &mut Listing,
    member: &Identity,
    role: &str,
    address: Option<String>,
) -> io::Result<()> {
    let (id, directory_id) = (member.node_id.0, member.directory_id.to_string());
    list!(listing, "controller", { id: id, directory_id: directory_id, is: role, address: address })
}

fn records(listing: &mut Listing, position: u64, batch: &Bytes) -> io::Result<()> {
    match decode_records(batch) {
        Ok(records) => records.iter().try_for_each(|record| record.list(listing)),
        Err(error) => listing.damage(position, error),
    }
}

fn copy(path: &Path, listing: &mut Listing) -> io::Result<()> {
    match stored::unseal(fs::read(path)?.into(), path) {
        Ok(MetadataCopy { offset, records, .. }) => {
            list!(listing, "copy", { offset: offset.0 })?;
            records.iter().try_for_each(|record| record.list(listing))
        }
        Err(error) => listing.damage(0, error),
    }
}
