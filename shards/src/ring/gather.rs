//! Buffers on their way out in vectored calls, which may each take only a part.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

/// The kernel's limit on the pieces of one call.
const PIECES_MAX: usize = 1024;

pub(crate) struct Gather {
    pieces: VecDeque<Bytes>,
    vectors: Vec<libc::iovec>,
}

impl Gather {
    pub(crate) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub(crate) fn count(&self) -> usize {
        self.pieces.len()
    }

    pub(crate) fn len_bytes(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum()
    }

    /// Another handle on the pieces of the next call.
    pub(crate) fn share(&self) -> Self {
        self.pieces.iter().take(PIECES_MAX).cloned().collect::<Vec<_>>().into()
    }

    /// The vectors of the next call. They are on the heap, and valid until `self` next changes,
    /// as it does in this call.
    pub(crate) fn vectors(&mut self) -> &mut [libc::iovec] {
        self.vectors.clear();
        self.vectors.extend(self.pieces.iter().take(PIECES_MAX).map(|piece| libc::iovec {
            iov_base: piece.as_ptr().cast_mut().cast(),
            iov_len: piece.len(),
        }));
        &mut self.vectors
    }

    /// Drops the first `count` bytes.
    pub(crate) fn advance(&mut self, mut count: usize) {
        while let Some(piece) = self.pieces.front_mut() {
            if piece.len() > count {
                return piece.advance(count);
            }
            count -= piece.len();
            self.pieces.pop_front();
        }
    }
}

impl From<Vec<Bytes>> for Gather {
    fn from(mut pieces: Vec<Bytes>) -> Self {
        pieces.retain(|piece| !piece.is_empty());
        Self { pieces: pieces.into(), vectors: Vec::new() }
    }
}
