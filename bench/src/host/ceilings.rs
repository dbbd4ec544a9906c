//! The most that this host does with no broker in the way.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::error::Failure;

const TRIAL: Duration = Duration::from_millis(300);
const MIB: usize = 1 << 20;
/// Beyond any cache of a CPU.
const COPY_BYTES: usize = 128 * MIB;
const WRITE_BYTES_BETWEEN_SYNCS: usize = 64 * MIB;
const SYNCED_APPEND_BYTES: usize = 1024;

/// Megabytes are millions of bytes. The first two need a directory on the disk.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Ceilings {
    pub(crate) disk_megabytes_per_second: Option<f64>,
    pub(crate) syncs_per_second: Option<f64>,
    pub(crate) loopback_megabytes_per_second: f64,
    pub(crate) copy_megabytes_per_second: f64,
}

impl Ceilings {
    pub(super) fn measure(directory: Option<&Path>) -> Result<Self, Failure> {
        let appends = |bytes| {
            let trial = |path| {
                synced_appends_per_second(path, bytes)
                    .map_err(|cause| Failure::Invalid(format!("cannot write in {path:?}: {cause}")))
            };
            directory.map(trial).transpose()
        };
        Ok(Self {
            syncs_per_second: appends(SYNCED_APPEND_BYTES)?,
            disk_megabytes_per_second: appends(WRITE_BYTES_BETWEEN_SYNCS)?
                .map(|rate| rate * megabytes(WRITE_BYTES_BETWEEN_SYNCS)),
            loopback_megabytes_per_second: loopback_megabytes_per_second()?,
            copy_megabytes_per_second: copy_megabytes_per_second()?,
        })
    }

    /// Reads them from the file, or measures them and makes it.
    pub(super) fn kept_in(file: &Path, directory: Option<&Path>) -> Result<Self, Failure> {
        let unusable = |cause: io::Error| Failure::Invalid(format!("{file:?}: {cause}"));
        match fs::read(file) {
            Ok(json) => serde_json::from_slice(&json).map_err(|cause| unusable(cause.into())),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                let ceilings = Self::measure(directory)?;
                let json = serde_json::to_string_pretty(&ceilings).map_err(io::Error::from)?;
                fs::write(file, json).map(|()| ceilings).map_err(unusable)
            }
            Err(cause) => Err(unusable(cause)),
        }
    }
}

fn synced_appends_per_second(directory: &Path, bytes: usize) -> io::Result<f64> {
    // It loses its name at once, so it is never left behind in a broker's directory.
    let path = directory.join(format!(".shardlog-bench-{:08x}", fastrand::u32(..)));
    let mut file = File::create_new(&path)?;
    fs::remove_file(&path)?;
    rustix::fs::syncfs(&file)?;
    let mut piece = vec![0; bytes.min(MIB)];
    fastrand::fill(&mut piece);
    per_second(|| {
        (0..bytes / piece.len()).try_for_each(|_| file.write_all(&piece))?;
        file.sync_data()
    })
}

/// On one connection, between two threads.
fn loopback_megabytes_per_second() -> io::Result<f64> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut sender = TcpStream::connect(listener.local_addr()?)?;
    let (mut receiver, _) = listener.accept()?;
    let (piece, mut buffer) = (vec![1; MIB / 4], vec![0; MIB / 4]);
    let reader = thread::Builder::new()
        .spawn(move || while receiver.read(&mut buffer).is_ok_and(|bytes| bytes > 0) {})?;
    let rate = per_second(|| sender.write_all(&piece));
    drop(sender);
    reader.join().expect("it only reads");
    Ok(rate? * megabytes(piece.len()))
}

fn copy_megabytes_per_second() -> io::Result<f64> {
    // Not zeroes, so that every page is there beforehand.
    let (source, mut target) = (vec![1u8; COPY_BYTES], vec![2u8; COPY_BYTES]);
    let rate = per_second(|| {
        black_box(&mut target).copy_from_slice(black_box(&source));
        Ok(())
    });
    Ok(rate? * megabytes(COPY_BYTES))
}

fn per_second(mut step: impl FnMut() -> io::Result<()>) -> io::Result<f64> {
    let (start, mut steps) = (Instant::now(), 0.0);
    while steps == 0.0 || start.elapsed() < TRIAL {
        step()?;
        steps += 1.0;
    }
    Ok(steps / start.elapsed().as_secs_f64())
}

fn megabytes(bytes: usize) -> f64 {
    bytes as f64 / 1e6
}
