//! The newest batches of the logs that have readers, kept in the buffers that they arrived in.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use protocol::Offset;

/// What a held batch takes beside its buffer, a copy of its header included.
const BOOKKEEPING_BYTES: usize = size_of::<(Held, Lease)>() + 64;

/// Most readers are at most this many batches behind.
const RECENT_BATCHES: usize = 32;

/// A buffer that batches are slices of. One slice keeps all of it alive, so all of it is charged,
/// and once however many batches and logs share it.
#[derive(Clone)]
pub(crate) struct Origin(Rc<Buffer>);

struct Buffer {
    capacity: usize,
    leases: Cell<usize>,
    /// The last reply that counted this buffer.
    reply: Cell<u64>,
}

impl Origin {
    pub(crate) fn new(capacity: usize) -> Self {
        Self(Rc::new(Buffer { capacity, leases: Cell::new(0), reply: Cell::new(0) }))
    }

    /// What one more would add.
    fn cost_of_a_lease(&self) -> usize {
        BOOKKEEPING_BYTES + if self.0.leases.get() == 0 { self.0.capacity } else { 0 }
    }

    pub(super) fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// What holding this buffer adds to a reply's memory.
    pub(super) fn cost_to(&self, reply: u64) -> usize {
        if self.0.reply.replace(reply) == reply { 0 } else { self.0.capacity }
    }
}

/// Bytes that a write has copied, and the buffer that they are in.
pub(super) struct Copies {
    pub(super) bytes: Bytes,
    pub(super) origin: Origin,
}

/// A batch as it was written, in one piece or two.
pub(super) struct Held {
    pub(super) base_offset: Offset,
    pub(super) next_offset: Offset,
    pub(super) pieces: [Bytes; 2],
    pub(super) origin: Origin,
}

/// One log's held batches. They are all that it has from the first of them on.
#[derive(Default)]
pub(super) struct Tail {
    pub(super) batches: RefCell<VecDeque<Held>>,
    /// The sweep at which the log counts as having no readers again.
    read_until: Cell<u64>,
}

impl Tail {
    pub(super) fn clear(&self) {
        self.batches.take();
    }

    /// The place of the first batch that reaches past `offset`.
    pub(super) fn place_of(&self, offset: Offset) -> usize {
        let (batches, is_before) =
            (self.batches.borrow(), |held: &Held| held.next_offset <= offset);
        // Unlike a search of the whole, this stays with batches that are in the CPU's cache.
        match batches.iter().rev().take(RECENT_BATCHES).position(is_before) {
            Some(newer) => batches.len() - newer,
            None => batches.partition_point(is_before),
        }
    }

    pub(super) fn release_below(&self, offset: Offset) {
        let mut batches = self.batches.borrow_mut();
        while batches.pop_front_if(|held| held.next_offset <= offset).is_some() {}
        if batches.is_empty() && batches.capacity() > 64 {
            batches.shrink_to_fit();
        }
    }
}

/// The tails of a shard. The oldest batch makes room for the newest.
pub(super) struct Tails {
    bytes_max: usize,
    used_bytes: Cell<usize>,
    leases: RefCell<VecDeque<Lease>>,
    sweeps: Cell<u64>,
    replies: Cell<u64>,
}

/// What one batch is charged, for as long as its tail may have it.
struct Lease {
    tail: Weak<Tail>,
    next_offset: Offset,
    sweep: u64,
    origin: Origin,
}

impl Tails {
    pub(super) fn new(bytes_max: usize) -> Self {
        let (used_bytes, leases, sweeps, replies) = Default::default();
        Self { bytes_max, used_bytes, leases, sweeps, replies }
    }

    /// The bytes that they take, and the most that they may.
    pub(super) fn usage(&self) -> (usize, usize) {
        (self.used_bytes.get(), self.bytes_max)
    }

    pub(super) fn next_reply(&self) -> u64 {
        self.replies.update(|reply| reply + 1);
        self.replies.get()
    }

    pub(super) fn note_reader(&self, tail: &Tail) {
        tail.read_until.set(self.sweeps.get() + 2);
    }

    pub(super) fn has_readers(&self, tail: &Tail) -> bool {
        self.sweeps.get() < tail.read_until.get()
    }

    /// Adds the log's next batch, or empties the tail if that cannot be afforded.
    pub(super) fn hold(&self, tail: &Rc<Tail>, held: Held) {
        let (origin, next_offset) = (held.origin.clone(), held.next_offset);
        // One huge buffer is not worth everybody else's tail.
        if origin.0.capacity > self.bytes_max / 2 {
            return tail.clear();
        }
        self.used_bytes.update(|used| used + origin.cost_of_a_lease());
        origin.0.leases.update(|count| count + 1);
        tail.batches.borrow_mut().push_back(held);
        let (tail, sweep) = (Rc::downgrade(tail), self.sweeps.get());
        self.leases.borrow_mut().push_back(Lease { tail, next_offset, sweep, origin });
        self.evict_while(|_| self.used_bytes.get() > self.bytes_max);
    }

    pub(super) fn sweep(&self) {
        let sweep = self.sweeps.replace(self.sweeps.get() + 1);
        self.evict_while(|lease| lease.sweep < sweep);
        let mut leases = self.leases.borrow_mut();
        if leases.is_empty() {
            leases.shrink_to_fit();
        }
    }

    fn evict_while(&self, is_due: impl Fn(&Lease) -> bool) {
        let mut leases = self.leases.borrow_mut();
        while let Some(Lease { tail, next_offset, origin, .. }) =
            leases.pop_front_if(|lease| is_due(lease))
        {
            origin.0.leases.update(|count| count - 1);
            self.used_bytes.update(|used| used - origin.cost_of_a_lease());
            tail.upgrade().inspect(|tail| tail.release_below(next_offset));
        }
    }
}
