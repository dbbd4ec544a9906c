//! Listing a journal file.

use std::path::Path;
use std::{fs, io};

use bytes::{Buf, Bytes};
use protocol::records::Batch;

use super::format::{Item, LogName, take_body};
use crate::listing::{Listing, list};
use crate::log::dump::list_batch;

pub(in crate::log) fn dump(path: &Path, listing: &mut Listing) -> io::Result<()> {
    let file = Bytes::from(fs::read(path)?);
    let mut logs = Logs::default();
    let mut rest = file.clone();
    while !rest.is_empty() {
        let position = (file.len() - rest.len()) as u64;
        match take_body(&mut rest, path) {
            Ok(Some(body)) => logs.list_frame(listing, position, body)?,
            Ok(None) => {
                let is_sound = |&at: &usize| {
                    super::format::has_this_version(&file[at..])
                        && matches!(take_body(&mut file.slice(at..), path), Ok(Some(_)))
                };
                let resumed = (position as usize + 1..file.len()).find(is_sound);
                listing.gap(position, "no sound frame begins here", resumed.map(|at| at as u64))?;
                rest = file.slice(resumed.unwrap_or(file.len())..);
                logs.has_gap = true;
            }
            Err(error) => return listing.damage(position, error),
        }
    }
    Ok(())
}

#[derive(Default)]
struct Logs {
    /// By number.
    names: Vec<LogName>,
    /// A lost frame may have introduced logs, so the numbers of later ones are unknown.
    has_gap: bool,
}

impl Logs {
    fn list_frame(
        &mut self,
        listing: &mut Listing,
        position: u64,
        mut body: Bytes,
    ) -> io::Result<()> {
        list!(listing, "frame", { position: position, body_bytes: body.len() })?;
        while !body.is_empty() {
            match Item::take(&mut body) {
                Some(Item::Log(name)) => {
                    list!(listing, "log", {
                        directory: name.directory.as_str(),
                        topic_id: name.topic_id.0.to_string(),
                        generation: format!("{:016x}", name.generation),
                    })?;
                    self.names.extend((!self.has_gap).then_some(name));
                }
                Some(Item::Write { log, place, mut bytes }) => {
                    list!(listing, "write", {
                        directory: self.names.get(log).map(|name| name.directory.as_str()),
                        segment: place.base_offset.0,
                        position: place.position,
                        size_bytes: bytes.len(),
                    })?;
                    let end = place.position + bytes.len() as u64;
                    while let Some(batch) = Batch::parse(bytes.clone()) {
                        list_batch(listing, end - bytes.len() as u64, &batch)?;
                        bytes.advance(batch.header.size_bytes());
                    }
                }
                None => {
                    self.has_gap = true;
                    return listing.damage(position, "an entry of this frame is malformed");
                }
            }
        }
        Ok(())
    }
}
