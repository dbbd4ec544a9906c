//! The log on a simulated machine, and the rig that its tests share.

mod cleaning;
mod damage;
mod failures;
mod full;
mod indexes;
mod journal;
mod model;
mod moves;
mod random;
mod recovery;
mod resources;
mod retention;

use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::{Buf, Bytes};
use protocol::records::{Batch, BatchBuilder, BatchHeader};
use protocol::{DecodeError, LeaderEpoch, Offset, TopicId, Uuid};

use super::{
    Allowance, Appended, Fetched, Log, OnBadBatch, Origin, Replay, Span, Storage, replay_journals,
};
use crate::config::TopicConfig;
use crate::host::{Disk, Host, Piece, Urgency};
use crate::sim::{Crash, Machine, SimHost, World};
use crate::stored::DiskError;

const DIRECTORY: &str = "/data/topic-0";
const TOPIC_ID: TopicId = TopicId(Uuid([7; 16]));
const URGENCY: Urgency = Urgency::Foreground;
const OPEN_FILES_MAX: usize = 8;
const TAIL_BYTES_MAX: usize = 256 * 1024;
/// The size of the batches that [`Rig::fill`] appends, and how many make a segment.
const BATCH_BYTES: usize = 1024;
const SEGMENT_BATCHES: usize = 10;

/// A machine whose process has one shard.
struct Rig {
    machine: Machine,
    host: SimHost,
    storage: Rc<Storage<SimHost>>,
    config: TopicConfig,
    /// Takes effect at a restart.
    journal_bytes: u64,
    world: World,
}

impl Rig {
    fn new(seed: u64) -> Self {
        let world = World::new(seed);
        let machine = world.machine("broker");
        machine.create_dirs("/data");
        let host = machine.start();
        let storage = Storage::new(host.clone(), OPEN_FILES_MAX, TAIL_BYTES_MAX, 0);
        let config = TopicConfig {
            segment_bytes: (SEGMENT_BATCHES * BATCH_BYTES) as u64,
            index_interval_bytes: 2 * BATCH_BYTES as u64,
            ..TopicConfig::default()
        };
        Self { machine, host, storage, config, journal_bytes: 0, world }
    }

    /// A checkpointed log of this many batches, whose process has then been replaced.
    fn with_log(batches: usize) -> Self {
        let mut rig = Self::new(0);
        let log = rig.create();
        rig.fill(&log, batches);
        rig.checkpoint(&log);
        rig.restart(Crash::Kill);
        rig
    }

    fn restart(&mut self, crash: Crash) {
        self.machine.crash(crash);
        self.machine.cancel_faults();
        self.host = self.machine.start();
        self.storage =
            Storage::new(self.host.clone(), OPEN_FILES_MAX, TAIL_BYTES_MAX, self.journal_bytes);
        let storage = Rc::clone(&self.storage);
        self.host.spawn(async move { _ = storage.reclaim_journal().await });
    }

    fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.host.block_on(future).expect("the process lives")
    }

    fn create(&self) -> Rc<Log<SimHost>> {
        self.create_at(DIRECTORY)
    }

    fn create_at(&self, path: &str) -> Rc<Log<SimHost>> {
        self.run(Log::create(&self.storage, path.into(), TOPIC_ID)).unwrap()
    }

    async fn opening(
        &self,
        derived: &mut impl Replay,
    ) -> Result<Option<Rc<Log<SimHost>>>, DiskError> {
        if self.journal_bytes > 0 {
            replay_journals(&self.host, &["/data".into()], |_| Some(TOPIC_ID)).await?;
        }
        Log::open(
            &self.storage,
            DIRECTORY.into(),
            TOPIC_ID,
            (&self.config, OnBadBatch::Cut),
            derived,
        )
        .await
    }

    fn try_open(&self) -> Result<Option<Rc<Log<SimHost>>>, DiskError> {
        self.run(self.opening(&mut Derived::default()))
    }

    fn open(&self) -> Rc<Log<SimHost>> {
        self.try_open().unwrap().expect("there is a log")
    }

    /// Appends the next [`standard`] batches.
    fn fill(&self, log: &Log<SimHost>, count: usize) {
        let end = log.end_offset().0;
        let batches: Vec<_> = (end..end + count as i64).map(standard).collect();
        self.run(log.append(&appended(&batches), &self.config)).unwrap();
    }

    fn checkpoint(&self, log: &Log<SimHost>) {
        self.run(log.checkpoint(log.capture(Bytes::new()), URGENCY)).unwrap();
    }

    /// Checks that the log is the [`standard`] batches of these offsets, each found by its offset.
    #[track_caller]
    fn assert_holds(&self, log: &Log<SimHost>, offsets: std::ops::Range<i64>) {
        assert_eq!(log.start_offset().0..log.end_offset().0, offsets);
        for offset in offsets {
            let span = Span { bytes_max: 1, ..span(Offset(offset), log.end_offset()) };
            let read = async { contents(&self.host, read(log, span).await.unwrap()).await };
            assert!(self.run(read).unwrap() == standard(offset).to_bytes(), "offset {offset}");
        }
    }

    fn edit(&self, path: impl AsRef<Path>, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.machine.read_file(&path).unwrap();
        edit(&mut bytes);
        self.machine.write_file(path, &bytes);
    }

    fn names(&self, directory: &str) -> Vec<String> {
        let entries = self.machine.list_dir(directory).unwrap();
        entries.into_iter().map(|entry| entry.name.into_string().unwrap()).collect()
    }

    /// The base offsets in the names of the log's files with this extension.
    fn bases(&self, extension: &str) -> Vec<i64> {
        let base = |name: &String| name.strip_suffix(extension)?.strip_suffix('.')?.parse().ok();
        self.names(DIRECTORY).iter().filter_map(base).collect()
    }
}

fn file(base_offset: i64, extension: &str) -> PathBuf {
    format!("{DIRECTORY}/{base_offset:020}.{extension}").into()
}

/// A batch with a record for each timestamp.
fn batch(base_offset: Offset, epoch: LeaderEpoch, timestamps_ms: &[i64], value: &[u8]) -> Batch {
    let mut builder = BatchBuilder::default();
    timestamps_ms.iter().for_each(|&timestamp_ms| builder.push(timestamp_ms, None, Some(value)));
    let mut batch = builder.finish();
    (batch.header.base_offset, batch.header.leader_epoch) = (base_offset, epoch);
    batch
}

/// One record, in epoch 1, whose timestamp is its offset in seconds.
fn standard(offset: i64) -> Batch {
    const FRAMING_BYTES: usize = BatchHeader::BYTES + 9;
    let value = [offset as u8 | 0x80; BATCH_BYTES - FRAMING_BYTES];
    batch(Offset(offset), LeaderEpoch(1), &[offset * 1000], &value)
}

fn appended(batches: &[Batch]) -> Vec<Appended> {
    let one = |batch: &Batch| Appended::new(batch.clone(), || Origin::new(batch.records.len()));
    batches.iter().map(one).collect()
}

fn span(from: Offset, below: Offset) -> Span {
    Span { from, below, committed: below, bytes_max: usize::MAX, at_least_one: true }
}

type File = <SimHost as Disk>::File;

async fn read(log: &Log<SimHost>, span: Span) -> Result<Fetched<File>, DiskError> {
    let mut allowance = Allowance::new(&log.storage, true, 1);
    match log.read_memory(span, &mut allowance) {
        Some(fetched) => Ok(fetched),
        None => log.read_files(span, &mut allowance).await,
    }
}

async fn contents(host: &SimHost, fetched: Fetched<File>) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for piece in fetched.pieces {
        bytes.extend_from_slice(&match piece {
            Piece::Bytes(piece) => piece,
            Piece::File(range) => host.read_at(&range.file, range.position, range.len).await?,
        });
    }
    Ok(bytes)
}

/// Stands for the producer state: the CRC of every batch, so it shows any that is missed or doubled.
#[derive(Debug, Default, PartialEq)]
struct Derived(Vec<u32>);

impl Derived {
    fn of(batches: &[Batch]) -> Self {
        Self(batches.iter().map(|batch| batch.header.crc).collect())
    }

    fn to_bytes(&self) -> Bytes {
        self.0.iter().flat_map(|crc| crc.to_be_bytes()).collect()
    }
}

impl Replay for Derived {
    fn restore(&mut self, derived: Bytes) -> Result<(), DecodeError> {
        self.0 = derived.chunks(4).map(|mut crc| crc.get_u32()).collect();
        Ok(())
    }

    fn replay(
        &mut self,
        header: &BatchHeader,
        _: Option<protocol::records::Marker>,
    ) -> Option<super::Aborted> {
        self.0.push(header.crc);
        None
    }
}
