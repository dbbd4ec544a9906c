//! The buffer that a codec decompresses into.

use std::cell::Cell;
use std::ops::Range;

use super::KIB;

const MAX_SPARE_BYTES: usize = 256 * KIB;

thread_local! {
    /// The last window's memory, which the next need not allocate and zero again.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[derive(Default)]
pub(super) struct Window {
    buffer: Vec<u8>,
    unread: Range<usize>,
}

impl Window {
    /// Replaces the contents with what `fill` writes into `room_bytes`; it returns how much.
    pub(super) fn refill<E>(
        &mut self,
        room_bytes: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<(), E> {
        if self.buffer.is_empty() {
            self.buffer = SPARE.take();
        }
        if self.buffer.len() < room_bytes {
            self.buffer = vec![0; room_bytes];
        }
        self.unread = 0..fill(&mut self.buffer[..room_bytes])?;
        Ok(())
    }

    pub(super) fn unread_bytes(&self) -> usize {
        self.unread.len()
    }

    pub(super) fn read(&mut self, max_bytes: usize) -> &[u8] {
        let start = self.unread.start;
        self.unread.start += max_bytes.min(self.unread.len());
        &self.buffer[start..self.unread.start]
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if (1..=MAX_SPARE_BYTES).contains(&self.buffer.len()) {
            // Fails only while the thread exits.
            let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.buffer)));
        }
    }
}
