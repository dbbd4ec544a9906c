//! Measuring how much room a directory has, and keeping its spare files.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::time::Duration;

use crate::host::{Host, Space};
use crate::node::disks::{Disks, UNLIMITED_BYTES};
use crate::stored::{DiskError, During, MissingSpares};

const DEFAULT_RESERVE_BYTES_MAX: u64 = 1 << 30;
const SPARE_BYTES_MAX: u64 = 32 << 20;

/// The next look comes before writes this fast could have used up the room.
const FILL_BYTES_PER_MS: i64 = 8 << 20;
const PAUSE_MS_MIN: i64 = 100;
pub(super) const PAUSE_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct Gauge {
    is_full: Cell<bool>,
    /// The filesystem cannot take space without writing it.
    has_no_spares: Cell<bool>,
}

impl Gauge {
    /// Tells `disks` of the directory's room, and returns when to look again.
    pub(super) async fn look(
        &self,
        host: &impl Host,
        (place, path): (usize, &Path),
        reserve_bytes: Option<u64>,
        disks: &Disks,
    ) -> Result<Duration, DiskError> {
        let space = host.space(path).await.during("measure", path)?;
        disks.show_space(place, &space);
        let Space { total_bytes, usable_bytes } = space;
        let reserve = reserve_bytes.unwrap_or((total_bytes / 10).min(DEFAULT_RESERVE_BYTES_MAX));
        let free = match total_bytes {
            // It does not say.
            0 => UNLIMITED_BYTES,
            _ => self.stock(host, path, usable_bytes, reserve).await?.min(UNLIMITED_BYTES as u64)
                as i64,
        };
        let reserve = reserve as i64;
        // A disk that is full needs a little more to count as sound again.
        let floor = |is_full| if is_full { reserve + reserve / 4 } else { reserve };
        let is_full = free <= floor(self.is_full.get());
        match (self.is_full.replace(is_full), is_full) {
            (false, true) => tracing::warn!(
                "{path:?} is nearly full, and takes no new records: {free} bytes are free, and \
                 shard.disk.reserve.bytes is {reserve}"
            ),
            (true, false) => tracing::info!("{path:?} has room again"),
            _ => {}
        }
        disks.measured(place, free, [floor(is_full), reserve / 2]);
        let pause_ms = ((free - reserve) / FILL_BYTES_PER_MS).max(PAUSE_MS_MIN);
        Ok(Duration::from_millis(pause_ms as u64).min(PAUSE_MAX))
    }

    /// Makes the missing spare files if there is room. Returns what is free once they are all there.
    async fn stock(
        &self,
        host: &impl Host,
        path: &Path,
        usable_bytes: u64,
        reserve_bytes: u64,
    ) -> Result<u64, DiskError> {
        if self.has_no_spares.get() {
            return Ok(usable_bytes);
        }
        let wanted_bytes = (reserve_bytes / 2).min(SPARE_BYTES_MAX);
        let missing = MissingSpares::find(host, path, wanted_bytes).await?;
        let free_bytes = usable_bytes.saturating_sub(missing.bytes());
        if missing.bytes() == 0 || free_bytes <= wanted_bytes {
            return Ok(free_bytes);
        }
        match missing.create(host).await {
            // A quota, or a lack of inodes.
            Err(error) if error.is_full() => Ok(0),
            Err(error) if error.kind() == Some(io::ErrorKind::Unsupported) => {
                tracing::warn!("{error}; if this disk fills up, deleting from it may not work");
                self.has_no_spares.set(true);
                Ok(usable_bytes)
            }
            created => created.map(|()| free_bytes),
        }
    }
}
