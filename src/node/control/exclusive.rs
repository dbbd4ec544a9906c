//! A value that the tasks of one thread take turns with, across awaits.
//!
//! `async_lock::Mutex` reads the real clock, with which a simulation would not replay.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use async_lock::{Semaphore, SemaphoreGuard};

pub(super) struct Exclusive<T> {
    value: Cell<Option<Box<T>>>,
    turn: Semaphore,
}

pub(super) struct Held<'a, T> {
    value: Option<Box<T>>,
    home: &'a Cell<Option<Box<T>>>,
    _turn: SemaphoreGuard<'a>,
}

impl<T> Exclusive<T> {
    pub(super) fn new(value: T) -> Self {
        Self { value: Cell::new(Some(Box::new(value))), turn: Semaphore::new(1) }
    }

    pub(super) async fn lock(&self) -> Held<'_, T> {
        let _turn = self.turn.acquire().await;
        Held { value: self.value.take(), home: &self.value, _turn }
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("the last holder has put it back")
    }
}

impl<T> DerefMut for Held<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("the last holder has put it back")
    }
}

impl<T> Drop for Held<'_, T> {
    fn drop(&mut self) {
        self.home.set(self.value.take());
    }
}
