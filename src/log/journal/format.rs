//! A journal file is a row of frames.
//!
//! ```text
//! frame:  CRC-32C of the rest (4), length of the body (4), version (2), entries
//! entry:  0, topic id (16), generation (8), length (2), directory name     introduces a log
//!         1, log (4), segment's base offset (8), position (8), length (4), bytes
//! ```
//!
//! Logs are numbered in the order in which the file introduces them.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use protocol::records::crc32c;
use protocol::{Offset, Str, TopicId, Uuid};

use crate::stored::DiskError;

const VERSION: i16 = 0;
const CRC_BYTES: usize = 4;
const HEADER_BYTES: usize = 10;
const LOG: u8 = 0;
const WRITE: u8 = 1;

/// Which log, and which of its histories, the writes belong to.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::log) struct LogName {
    pub(in crate::log) directory: Str,
    pub(in crate::log) topic_id: TopicId,
    pub(in crate::log) generation: u64,
}

/// Where bytes belong in a log. Later places are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::log) struct Place {
    pub(in crate::log) base_offset: Offset,
    pub(in crate::log) position: u64,
}

#[derive(Default)]
pub(super) struct Frame(Vec<u8>);

impl Frame {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn introduce(&mut self, name: &LogName) {
        let bytes = self.begin_entry(LOG);
        bytes.put_slice(&name.topic_id.0.0);
        bytes.put_u64(name.generation);
        bytes.put_u16(name.directory.len() as u16);
        bytes.put_slice(name.directory.as_bytes());
    }

    /// The caller must append exactly `len` bytes to the result.
    pub(super) fn begin_write(&mut self, log: u32, place: Place, len: usize) -> &mut Vec<u8> {
        let bytes = self.begin_entry(WRITE);
        bytes.put_u32(log);
        bytes.put_i64(place.base_offset.0);
        bytes.put_u64(place.position);
        bytes.put_u32(len as u32);
        bytes
    }

    /// Returns a buffer of the exact size, and leaves the frame empty.
    pub(super) fn finish(&mut self) -> Bytes {
        let bytes = &mut self.0;
        let body_len = (bytes.len() - HEADER_BYTES) as u32;
        let mut header = &mut bytes[CRC_BYTES..HEADER_BYTES];
        header.put_u32(body_len);
        header.put_i16(VERSION);
        let crc = crc32c(&bytes[CRC_BYTES..]);
        bytes[..CRC_BYTES].copy_from_slice(&crc.to_be_bytes());
        let finished = Bytes::copy_from_slice(bytes);
        bytes.clear();
        finished
    }

    fn begin_entry(&mut self, kind: u8) -> &mut Vec<u8> {
        if self.0.is_empty() {
            self.0.resize(HEADER_BYTES, 0);
        }
        self.0.push(kind);
        &mut self.0
    }
}

/// Whether `bytes` are the beginning of a frame, and no more.
pub(super) fn is_cut_short(bytes: &[u8]) -> bool {
    let Some(mut header) = bytes.get(CRC_BYTES..HEADER_BYTES) else { return true };
    let (len, version) = (header.get_u32() as usize, header.get_i16());
    // No frame comes near this.
    const BYTES_MAX: usize = 1 << 20;
    version == VERSION && (bytes.len() - HEADER_BYTES + 1..BYTES_MAX).contains(&len)
}

/// What the frames of one file have said so far.
#[derive(Default)]
pub(super) struct Contents(pub(super) Vec<(LogName, Vec<(Place, Bytes)>)>);

impl Contents {
    /// Takes in the frame that opens `bytes`. False if there is no whole one.
    pub(super) fn take_frame(&mut self, bytes: &mut Bytes, path: &Path) -> Result<bool, DiskError> {
        let Some(mut body) = take_body(bytes, path)? else { return Ok(false) };
        while !body.is_empty() {
            let taken = self.take_entry(&mut body);
            taken.ok_or_else(|| DiskError::damaged(path, "an entry is malformed"))?;
        }
        Ok(true)
    }

    fn take_entry(&mut self, body: &mut Bytes) -> Option<()> {
        match Item::take(body)? {
            Item::Log(name) => self.0.push((name, Vec::new())),
            Item::Write { log, place, bytes } => self.0.get_mut(log)?.1.push((place, bytes)),
        }
        Some(())
    }
}

pub(super) fn has_this_version(frame: &[u8]) -> bool {
    frame.get(..HEADER_BYTES).is_some_and(|header| header.ends_with(&VERSION.to_be_bytes()))
}

/// Takes the frame that opens `bytes`, if there is a whole one, and returns its entries.
pub(super) fn take_body(bytes: &mut Bytes, path: &Path) -> Result<Option<Bytes>, DiskError> {
    let Some(mut header) = bytes.get(..HEADER_BYTES) else { return Ok(None) };
    let (crc, len, version) = (header.get_u32(), header.get_u32() as usize, header.get_i16());
    if bytes.get(CRC_BYTES..HEADER_BYTES + len).is_none_or(|rest| crc32c(rest) != crc) {
        return Ok(None);
    }
    if version != VERSION {
        return Err(DiskError::UnknownVersion { path: path.to_owned(), version });
    }
    Ok(Some(bytes.split_to(HEADER_BYTES + len).split_off(HEADER_BYTES)))
}

/// An entry that has been read.
pub(super) enum Item {
    Log(LogName),
    Write { log: usize, place: Place, bytes: Bytes },
}

impl Item {
    pub(super) fn take(body: &mut Bytes) -> Option<Self> {
        let take = |body: &mut Bytes, len: usize| (len <= body.len()).then(|| body.split_to(len));
        match body.try_get_u8().ok()? {
            LOG => {
                let topic_id = TopicId(Uuid(body.try_get_u128().ok()?.to_be_bytes()));
                let (generation, len) = (body.try_get_u64().ok()?, body.try_get_u16().ok()?);
                let directory = str::from_utf8(&take(body, len.into())?).ok()?.into();
                Some(Self::Log(LogName { directory, topic_id, generation }))
            }
            WRITE => {
                let log = body.try_get_u32().ok()? as usize;
                let base_offset = Offset(body.try_get_i64().ok().filter(|base| *base >= 0)?);
                let position = body.try_get_u64().ok().filter(|it| *it <= u32::MAX.into())?;
                let len = body.try_get_u32().ok()? as usize;
                Some(Self::Write {
                    log,
                    place: Place { base_offset, position },
                    bytes: take(body, len)?,
                })
            }
            _ => None,
        }
    }
}
