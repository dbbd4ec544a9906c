//! A bounded queue from any thread to one task.
//!
//! A full mailbox makes its senders wait, and drops nothing. Replies never come through one: a
//! message carries a one-shot slot for its reply, so two full mailboxes cannot deadlock.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::task::Poll;

use atomic_waker::AtomicWaker;
use crossbeam_queue::ArrayQueue;
use event_listener::Event;
use futures_lite::future::yield_now;

/// Senders on other threads can keep a mailbox from ever emptying, so its receiver yields this often.
const STREAK_MAX: usize = 64;

/// Makes a mailbox that holds `capacity` messages.
pub fn new<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let shared = Arc::new(Shared {
        queue: ArrayQueue::new(capacity),
        receiver: AtomicWaker::new(),
        room: Event::new(),
        closed: AtomicBool::new(false),
    });
    (Sender(Arc::clone(&shared)), Receiver { shared, streak: 0 })
}

struct Shared<T> {
    queue: ArrayQueue<T>,
    receiver: AtomicWaker,
    room: Event,
    closed: AtomicBool,
}

impl<T> Shared<T> {
    /// Drops the messages of a closed mailbox, so that whoever waits for a reply hears of it.
    fn discard_if_closed(&self) -> bool {
        fence(Ordering::SeqCst);
        let closed = self.closed.load(Ordering::Relaxed);
        while closed && self.queue.pop().is_some() {}
        closed
    }
}

/// The end that any shard may hold.
pub struct Sender<T>(Arc<Shared<T>>);

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Sender<T> {
    /// How many messages wait for the receiver.
    pub fn depth(&self) -> usize {
        self.0.queue.len()
    }

    /// Queues a message, waiting for room. If the receiver is gone, the message is dropped.
    pub async fn send(&self, mut message: T) {
        let mut room = None;
        while let Err(refused) = self.0.queue.push(message) {
            message = refused;
            match room.take() {
                _ if self.0.discard_if_closed() => return,
                // Listen, then try once more: the room may have come in between.
                None => room = Some(self.0.room.listen()),
                Some(room) => room.await,
            }
        }
        if !self.0.discard_if_closed() {
            self.0.receiver.wake();
        }
    }
}

/// The end that the owner holds.
pub struct Receiver<T> {
    shared: Arc<Shared<T>>,
    /// Messages taken since the receiver last yielded.
    streak: usize,
}

impl<T> Receiver<T> {
    /// Takes the oldest message, waiting for one.
    pub async fn receive(&mut self) -> T {
        if self.streak == STREAK_MAX {
            self.streak = 0;
            yield_now().await;
        }
        let message = poll_fn(|context| {
            let message = self.shared.queue.pop().or_else(|| {
                self.streak = 0;
                self.shared.receiver.register(context.waker());
                self.shared.queue.pop()
            });
            message.map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        self.streak += 1;
        self.shared.room.notify(event_listener::IntoNotification::additional(1));
        message
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::Relaxed);
        self.shared.discard_if_closed();
        self.shared.room.notify(usize::MAX);
    }
}
