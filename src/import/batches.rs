//! Reading one of Kafka's files batch by batch, each checked by its CRC.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use protocol::records::{Batch, BatchHeader, Record};

use super::{Error, refuse};
use crate::stored::{DiskError, During};

const READ_BYTES: usize = 1 << 20;
/// Every format has its number here.
const MAGIC_POSITION: usize = 16;

pub(super) struct Batches<'a> {
    path: &'a Path,
    reader: BufReader<File>,
    size_bytes: u64,
    /// Of the next batch.
    pub(super) position: u64,
}

impl<'a> Batches<'a> {
    pub(super) fn open(path: &'a Path) -> Result<Self, DiskError> {
        let file = File::open(path).during("open", path)?;
        let size_bytes = file.metadata().during("examine", path)?.len();
        let reader = BufReader::with_capacity(READ_BYTES.min(size_bytes as usize), file);
        Ok(Self { path, reader, size_bytes, position: 0 })
    }

    pub(super) fn read(&mut self) -> Result<Option<Batch>, Error> {
        let left_bytes = self.size_bytes - self.position;
        if left_bytes == 0 {
            return Ok(None);
        }
        let head =
            &mut [0; BatchHeader::BYTES][..left_bytes.min(BatchHeader::BYTES as u64) as usize];
        self.reader.read_exact(head).during("read", self.path)?;
        let header = BatchHeader::parse(head).filter(|it| it.size_bytes() as u64 <= left_bytes);
        let Some(header) = header else {
            // Zeros would be a hole, or preallocation.
            if head.get(MAGIC_POSITION).is_some_and(|&magic| magic < 2)
                && head[..MAGIC_POSITION][8..12] != [0; 4]
            {
                refuse!(
                    "{:?} has messages in the format of Kafka 0.10 or earlier, at byte {}",
                    self.path,
                    self.position
                );
            }
            return Err(self.damage("there is no whole batch").into());
        };
        let mut records = vec![0; header.size_bytes() - BatchHeader::BYTES];
        self.reader.read_exact(&mut records).during("read", self.path)?;
        let batch = Batch { header, records: records.into() };
        if !batch.crc_is_valid() {
            return Err(self.damage("a batch has a wrong checksum").into());
        }
        self.position += header.size_bytes() as u64;
        Ok(Some(batch))
    }

    fn damage(&self, problem: &str) -> DiskError {
        DiskError::damaged(self.path, format!("{problem} at byte {}", self.position))
    }
}

pub(super) fn records_of(batch: &Batch, path: &Path) -> Result<Vec<Record>, DiskError> {
    let offset = batch.header.base_offset;
    batch
        .to_records()
        .map_err(|error| DiskError::damaged(path, format!("at offset {offset}, {error}")))
}
