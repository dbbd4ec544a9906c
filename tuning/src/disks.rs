//! `disks`: how fast each directory is, by the calls that the broker makes.
//!
//! It writes only to files that have no name, so it touches no data, and a kill leaves nothing.

use std::cell::Cell;
use std::fs::TryLockError;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, io};

use bytes::Bytes;
use futures_util::future::try_join_all;
use rustix::fs::{Advice, fadvise};
use shards::Placement;
use shards::fs::{File, Open, Urgency};

use crate::survey::Directory;
use crate::text::{KIB, MIB, join, paragraph, size, table};
use crate::{Broker, Error, Host, Report};

/// Several files at once, as a broker has: one is copied to the page cache while another syncs.
const STREAMS: u64 = 4;
const BLOCK_BYTES: u64 = MIB;
const BLOCKS_PER_SYNC: u64 = 8;
const APPEND_BYTES: u64 = 4 * KIB;
const APPENDS_MAX: u64 = 1024;
/// A block for each stream, and the appends.
const BYTES_MIN: u64 = STREAMS * BLOCK_BYTES + APPENDS_MAX * APPEND_BYTES;

/// What measuring one directory may take.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// It may run over by the writes and syncs that are under way.
    pub time: Duration,
    /// Never more than a tenth of the free space.
    pub bytes: u64,
    /// Whether to measure a directory that a broker is using, which slows both.
    pub even_in_use: bool,
}

/// Measures the directories one after another, and tells `starting` of each.
pub fn disks(
    host: &Host,
    broker: &Broker,
    bounds: Bounds,
    mut starting: impl FnMut(&Path),
) -> Result<Measurements, Error> {
    shards::check_support()?;
    let worker_cores = shards::allowed_cores().map_err(shards::StartError::Other)?;
    let mut directories = Vec::new();
    for path in broker.directories() {
        let directory = Directory::read(host, path)?;
        starting(path);
        let outcome = match prepare(host, &directory, bounds) {
            Ok((place, bounds)) => {
                let worker_cores = worker_cores.clone();
                let placement = Placement { name: "disks".into(), core: None, worker_cores };
                shards::start(placement, async move || measure(&place, bounds).await)?.join()
            }
            Err(error) => Err(error),
        };
        let (error, figures) = (outcome.as_ref().err().map(io::Error::to_string), outcome.ok());
        directories.push(Measurement {
            path: directory.path,
            stack: directory.stack,
            figures,
            error,
        });
    }
    Ok(Measurements { directories })
}

#[derive(Debug, serde::Serialize)]
pub struct Measurements {
    pub(crate) directories: Vec<Measurement>,
}

#[derive(Debug, serde::Serialize)]
pub(crate) struct Measurement {
    path: PathBuf,
    stack: String,
    #[serde(flatten)]
    pub figures: Option<Figures>,
    pub error: Option<String>,
}

#[derive(Debug, serde::Serialize)]
pub(crate) struct Figures {
    pub written_bytes: u64,
    pub write_bytes_per_second: f64,
    pub read_bytes_per_second: f64,
    pub syncs: usize,
    pub sync_ms_p50: f64,
    pub sync_ms_p99: f64,
    pub sync_ms_max: f64,
}

/// Where to put the files, and the bounds for that place.
fn prepare(host: &Host, directory: &Directory, bounds: Bounds) -> io::Result<(PathBuf, Bounds)> {
    let place = host.locate_nearest(&directory.path)?;
    // A broker locks the directory itself. This lock ends with the statement.
    let is_in_use =
        matches!(std::fs::File::open(&place)?.try_lock_shared(), Err(TryLockError::WouldBlock));
    if directory.exists && is_in_use && !bounds.even_in_use {
        return Err(io::Error::other("a broker is using it: stop that, or give --even-in-use"));
    }
    let bytes = directory.space.map_or(0, |space| space.free_bytes / 10).min(bounds.bytes);
    if bytes < BYTES_MIN {
        let (needed, allowed) = (size(BYTES_MIN), size(bytes));
        return Err(io::Error::other(format!("measuring takes {needed}, and may use {allowed}")));
    }
    Ok((place, Bounds { bytes, ..bounds }))
}

async fn measure(place: &Path, Bounds { time, bytes, .. }: Bounds) -> io::Result<Figures> {
    // Random, for the disks that compress.
    let block: Bytes = (0..BLOCK_BYTES / 8).flat_map(|_| fastrand::u64(..).to_le_bytes()).collect();
    // First, while the disk has nothing else of ours to digest.
    let append = block.slice(..APPEND_BYTES as usize);
    let mut syncs = Scratch::new(place).await?.sync_appends(append, time / 4).await?;
    syncs.sort();
    let milliseconds =
        |share: f64| syncs[((syncs.len() - 1) as f64 * share).round() as usize].as_secs_f64() * 1e3;

    let files = try_join_all((0..STREAMS).map(|_| Scratch::new(place))).await?;
    let blocks = (bytes - APPENDS_MAX * APPEND_BYTES) / STREAMS / BLOCK_BYTES;
    let start = Instant::now();
    try_join_all(files.iter().map(|file| file.fill(&block, blocks, start + time / 2))).await?;
    let written_bytes: u64 = files.iter().map(|file| file.len_bytes.get()).sum();
    let write_bytes_per_second = written_bytes as f64 / start.elapsed().as_secs_f64();

    files.iter().try_for_each(|file| fadvise(&file.handle, 0, None, Advice::DontNeed))?;
    let start = Instant::now();
    let read = try_join_all(files.iter().map(|file| file.read(start + time / 4))).await?;
    Ok(Figures {
        written_bytes,
        write_bytes_per_second,
        read_bytes_per_second: read.iter().sum::<u64>() as f64 / start.elapsed().as_secs_f64(),
        syncs: syncs.len(),
        sync_ms_p50: milliseconds(0.5),
        sync_ms_p99: milliseconds(0.99),
        sync_ms_max: milliseconds(1.0),
    })
}

/// A file with no name. Each of its loops runs once at least.
struct Scratch {
    handle: std::fs::File,
    file: File,
    len_bytes: Cell<u64>,
}

impl Scratch {
    async fn new(place: &Path) -> io::Result<Self> {
        let handle = tempfile::tempfile_in(place)?;
        let path = PathBuf::from(format!("/proc/self/fd/{}", handle.as_raw_fd()));
        Ok(Self { file: File::open(&path, Open::Existing).await?, handle, len_bytes: Cell::new(0) })
    }

    async fn append(&self, bytes: &Bytes) -> io::Result<()> {
        let position = self.len_bytes.replace(self.len_bytes.get() + bytes.len() as u64);
        self.file.write_at(position, vec![bytes.clone()]).await
    }

    async fn sync_appends(&self, bytes: Bytes, time: Duration) -> io::Result<Vec<Duration>> {
        let (deadline, mut times) = (Instant::now() + time, Vec::new());
        for _ in 0..APPENDS_MAX {
            let start = Instant::now();
            self.append(&bytes).await?;
            self.file.sync(Urgency::Foreground).await?;
            times.push(start.elapsed());
            if Instant::now() >= deadline {
                break;
            }
        }
        Ok(times)
    }

    async fn fill(&self, block: &Bytes, blocks: u64, deadline: Instant) -> io::Result<()> {
        for count in 1..=blocks {
            self.append(block).await?;
            if Instant::now() >= deadline {
                break;
            }
            if count.is_multiple_of(BLOCKS_PER_SYNC) {
                self.file.sync(Urgency::Foreground).await?;
            }
        }
        self.file.sync(Urgency::Foreground).await
    }

    /// Returns how many bytes it read.
    async fn read(&self, deadline: Instant) -> io::Result<u64> {
        let mut position = 0;
        loop {
            let count = self.file.read_at(position, BLOCK_BYTES as usize).await?.len();
            position += count as u64;
            if count == 0 || Instant::now() >= deadline {
                return Ok(position);
            }
        }
    }
}

impl Report for Measurements {
    fn has_failures(&self) -> bool {
        self.directories.iter().any(|directory| directory.error.is_some())
    }
}

impl fmt::Display for Measurements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |Measurement { path, stack, figures, .. }: &Measurement| {
            let it = figures.as_ref()?;
            let times = [it.sync_ms_p50, it.sync_ms_p99, it.sync_ms_max];
            Some([
                path.display().to_string(),
                stack.clone(),
                format!("{:.0}", it.write_bytes_per_second / 1e6),
                format!("{:.0}", it.read_bytes_per_second / 1e6),
                join(times.map(|ms| format!("{ms:.2}")), " / "),
                size(it.written_bytes),
            ])
        };
        let rows: Vec<_> = self.directories.iter().filter_map(row).collect();
        let mut parts = Vec::new();
        if !rows.is_empty() {
            let header =
                ["directory", "on", "write MB/s", "read MB/s", "sync ms: p50 / p99 / max", "wrote"];
            parts.push(table(header, rows).to_string());
            parts.push(paragraph(
                "",
                "Writes and reads are of 1 MiB, in 4 files at once, and count once the disk has \
                 done them. A sync follows a 4 KiB append, as a produce with flush.messages=1 does.",
            ));
        }
        for Measurement { path, error, .. } in &self.directories {
            let failure = error.as_ref().map(|error| format!("{}: {error}", path.display()));
            parts.extend(failure.map(|failure| paragraph("FAIL  ", &failure)));
        }
        f.write_str(&parts.join("\n\n"))
    }
}
