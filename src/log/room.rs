//! The logs' writes on a full disk: they wait for room, and raise an alarm so that no more come.

use std::path::Path;

use bytes::Bytes;

use super::Storage;
use crate::host::Host;
use crate::stored::{self, DiskError, During};

pub(super) type Alarm = Box<dyn Fn(&DiskError)>;

impl<H: Host> Storage<H> {
    /// `alarm` is told at once of each write that finds no room.
    pub(crate) fn when_full(&self, alarm: impl Fn(&DiskError) + 'static) {
        _ = self.alarm.set(Box::new(alarm));
    }

    pub(super) async fn write_at(
        &self,
        (file, path): (&H::File, &Path),
        position: u64,
        pieces: impl Fn() -> Vec<Bytes>,
    ) -> Result<(), DiskError> {
        let write = async || {
            let written = self.host.write_at(file, position, pieces()).await;
            written.during("write", path).inspect_err(|error| self.raise_if_full(error))
        };
        stored::with_room(&self.host, write).await
    }

    pub(super) fn raise_if_full(&self, error: &DiskError) {
        self.alarm.get().filter(|_| error.is_full()).inspect(|alarm| alarm(error));
    }
}
