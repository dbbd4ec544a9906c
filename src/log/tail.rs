//! The newest batches of the logs that have readers, kept in the buffers that they arrived in.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use protocol::Offset;
use shards::{Budget, Charge};

/// A buffer that batches are slices of. One slice keeps all of it alive, so all of it is charged,
/// and once however many batches and logs share it.
#[derive(Clone)]
pub(crate) struct Origin(Rc<Buffer>);

struct Buffer {
    capacity: usize,
    charge: RefCell<Weak<Charge>>,
    /// The last reply that counted this buffer.
    reply: Cell<u64>,
}

impl Origin {
    pub(crate) fn new(capacity: usize) -> Self {
        Self(Rc::new(Buffer { capacity, charge: RefCell::default(), reply: Cell::new(0) }))
    }

    /// What holding this buffer adds to a reply's memory.
    pub(super) fn cost_to(&self, reply: u64) -> usize {
        if self.0.reply.replace(reply) == reply { 0 } else { self.0.capacity }
    }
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

    pub(super) fn release_below(&self, offset: Offset) {
        let mut batches = self.batches.borrow_mut();
        let count = batches.partition_point(|held| held.next_offset <= offset);
        batches.drain(..count);
        if batches.is_empty() && batches.capacity() > 64 {
            batches.shrink_to_fit();
        }
    }
}

/// The tails of a shard. The oldest write makes room for the newest.
pub(super) struct Tails {
    budget: Budget,
    writes: RefCell<VecDeque<Write>>,
    sweeps: Cell<u64>,
    replies: Cell<u64>,
}

struct Write {
    tail: Weak<Tail>,
    next_offset: Offset,
    sweep: u64,
    _charges: Vec<Rc<Charge>>,
}

impl Tails {
    pub(super) fn new(bytes_max: usize) -> Self {
        let budget = Budget::new(bytes_max);
        Self { budget, writes: RefCell::default(), sweeps: Cell::new(0), replies: Cell::new(0) }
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

    /// Adds the batches of one write, or empties the tail if they cannot be afforded.
    pub(super) fn hold(&self, tail: &Rc<Tail>, batches: Vec<Held>, headers: &Origin) {
        let bookkeeping = size_of::<Write>() + batches.len() * (size_of::<Held>() + 64);
        let origins = batches.iter().map(|held| &held.origin).chain([headers]);
        let charges = origins.map(|origin| self.charge(origin));
        let charges = charges.chain([self.take(bookkeeping).map(Rc::new)]).collect();
        let (Some(_charges), Some(last)) = (charges, batches.last()) else { return tail.clear() };
        let (next_offset, sweep) = (last.next_offset, self.sweeps.get());
        tail.batches.borrow_mut().extend(batches);
        let write = Write { tail: Rc::downgrade(tail), next_offset, sweep, _charges };
        self.writes.borrow_mut().push_back(write);
    }

    pub(super) fn sweep(&self) {
        let sweep = self.sweeps.replace(self.sweeps.get() + 1);
        while self.writes.borrow().front().is_some_and(|write| write.sweep < sweep) {
            self.evict();
        }
    }

    fn charge(&self, origin: &Origin) -> Option<Rc<Charge>> {
        let paid = origin.0.charge.borrow().upgrade();
        paid.or_else(|| {
            let charge = Rc::new(self.take(origin.0.capacity)?);
            origin.0.charge.replace(Rc::downgrade(&charge));
            Some(charge)
        })
    }

    fn take(&self, bytes: usize) -> Option<Charge> {
        // One huge buffer is not worth everybody else's tail.
        if bytes > self.budget.limit_bytes() / 2 {
            return None;
        }
        loop {
            match self.budget.try_take(bytes) {
                None => self.evict()?,
                charge => return charge,
            }
        }
    }

    fn evict(&self) -> Option<()> {
        let oldest = self.writes.borrow_mut().pop_front()?;
        oldest.tail.upgrade().inspect(|tail| tail.release_below(oldest.next_offset));
        Some(())
    }
}
