//! One direction of a connection: an ordered stream with delay and a bounded buffer.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::Machine;
use super::executor::Signal;
use super::files::Inode;

pub(super) struct Pipe {
    pub(super) from: Machine,
    pub(super) to: Machine,
    back: RefCell<Weak<Pipe>>,
    /// Each with the time at which it can arrive.
    in_flight: RefCell<VecDeque<(Duration, Packet)>>,
    /// Whether a delivery is planned, or waits for the link.
    moving: Cell<bool>,
    arrived: RefCell<BytesMut>,
    /// In flight or arrived, and not yet read.
    unread_bytes: Cell<usize>,
    /// Whether the sending end is closed, which then answers data with a reset.
    pub(super) closed: Cell<bool>,
    /// What the receiving end has heard of that.
    pub(super) ending: Cell<Option<Ending>>,
    pub(super) changed: Signal,
}

pub(super) enum Packet {
    Bytes(Bytes),
    /// Read when it arrives.
    Pages {
        inode: Inode,
        position: usize,
        len: usize,
    },
    End(Ending),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Closed,
    Reset,
}

impl Pipe {
    /// The pipe from `one` to `other`, and the one back.
    pub(super) fn pair(one: &Machine, other: &Machine) -> [Rc<Self>; 2] {
        let [there, back] = [(one, other), (other, one)].map(|(from, to)| {
            Rc::new(Self {
                from: from.clone(),
                to: to.clone(),
                back: RefCell::default(),
                in_flight: RefCell::default(),
                moving: Cell::default(),
                arrived: RefCell::default(),
                unread_bytes: Cell::default(),
                closed: Cell::default(),
                ending: Cell::default(),
                changed: Signal::default(),
            })
        });
        there.back.replace(Rc::downgrade(&back));
        back.back.replace(Rc::downgrade(&there));
        [there, back]
    }

    pub(super) fn room_bytes(&self) -> usize {
        let buffer_bytes = self.from.0.world.conditions.get().socket_buffer_bytes;
        buffer_bytes.saturating_sub(self.unread_bytes.get())
    }

    pub(super) fn push(self: &Rc<Self>, delay: Duration, packet: Packet) {
        let executor = &self.from.0.world.executor;
        self.unread_bytes.update(|unread| unread + packet.len());
        self.in_flight.borrow_mut().push_back((executor.elapsed() + delay, packet));
        if !self.moving.replace(true) {
            self.deliver_after(delay);
        }
    }

    pub(super) fn end(self: &Rc<Self>, ending: Ending) {
        self.closed.set(true);
        self.changed.notify();
        self.push(self.from.0.world.network_delay(), Packet::End(ending));
    }

    /// Loses all but the first few of the packets in flight.
    pub(super) fn lose_some(&self) {
        let mut in_flight = self.in_flight.borrow_mut();
        let kept = self.from.0.world.executor.rng().usize(..=in_flight.len());
        in_flight.truncate(kept);
    }

    /// The sender vanishes without a word. Its pages go with it.
    pub(super) fn vanish(&self) {
        self.closed.set(true);
        self.in_flight.take();
    }

    /// Moves what has arrived to `buffer`. Returns whether there was anything.
    pub(super) fn read(&self, buffer: &mut BytesMut) -> bool {
        let arrived = self.arrived.take();
        let len = arrived.len();
        if len > 0 {
            buffer.unsplit(arrived);
            self.unread_bytes.update(|unread| unread - len);
            self.changed.notify();
        }
        len > 0
    }

    /// Up to `len` of the bytes that have arrived, if any have.
    pub(super) fn peek(&self, len: usize) -> Option<Vec<u8>> {
        let arrived = self.arrived.borrow();
        (!arrived.is_empty()).then(|| arrived[..len.min(arrived.len())].to_vec())
    }

    pub(super) fn deliver_after(self: &Rc<Self>, delay: Duration) {
        // Keeps the way back too, which may have to carry a reset.
        let (pipe, back) = (Rc::clone(self), self.back.borrow().upgrade());
        self.from.0.world.executor.after(delay, move || pipe.deliver(back));
    }

    fn deliver(self: Rc<Self>, back: Option<Rc<Self>>) {
        let world = &self.from.0.world;
        if !world.links.carries(&self.from, &self.to) {
            return world.links.hold(&self);
        }
        let now = world.executor.elapsed();
        let mut in_flight = self.in_flight.borrow_mut();
        while let Some((_, packet)) = in_flight.pop_front_if(|(arrives, _)| *arrives <= now) {
            self.receive(packet, back.as_ref());
        }
        self.changed.notify();
        match in_flight.front() {
            Some((arrives, _)) => self.deliver_after(*arrives - now),
            None => self.moving.set(false),
        }
    }

    fn receive(&self, packet: Packet, back: Option<&Rc<Self>>) {
        let mut arrived = self.arrived.borrow_mut();
        match (packet, back) {
            (Packet::End(ending), back) => {
                self.ending.set(Some(ending));
                back.inspect(|back| back.changed.notify());
            }
            (_, Some(back)) if back.closed.get() => back.end(Ending::Reset),
            (Packet::Bytes(bytes), _) => arrived.extend_from_slice(&bytes),
            (Packet::Pages { inode, position, len }, _) => {
                let end = arrived.len() + len;
                arrived.extend_from_slice(inode.borrow().read(position, len));
                // What a truncation has taken since reads as zeros.
                arrived.resize(end, 0);
            }
        }
    }
}

impl Packet {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Pages { len, .. } => *len,
            Self::End(_) => 0,
        }
    }

    /// Takes up to `len_max` bytes off the front.
    pub(super) fn split_to(&mut self, len_max: usize) -> Self {
        let taken = len_max.min(self.len());
        match self {
            Self::Bytes(bytes) => Self::Bytes(bytes.split_to(taken)),
            Self::Pages { inode, position, len } => {
                let front =
                    Self::Pages { inode: Rc::clone(inode), position: *position, len: taken };
                (*position, *len) = (*position + taken, *len - taken);
                front
            }
            Self::End(ending) => Self::End(*ending),
        }
    }
}
