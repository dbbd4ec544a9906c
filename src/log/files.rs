//! Files that are opened on use and closed when idle, so that descriptors stay bounded.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use super::Storage;
use crate::host::{Host, Open};
use crate::stored::{DiskError, During, with_room};

pub(super) struct LazyFile<H: Host>(Rc<Slot<H>>);

struct Slot<H: Host> {
    path: PathBuf,
    file: RefCell<Option<H::File>>,
    used: Cell<bool>,
}

impl<H: Host> LazyFile<H> {
    pub(super) fn new(path: PathBuf) -> Self {
        Self(Rc::new(Slot { path, file: RefCell::new(None), used: Cell::new(false) }))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0.path
    }

    /// `open` matters only if the file is not open yet.
    pub(super) async fn get(&self, storage: &Storage<H>, open: Open) -> Result<H::File, DiskError> {
        self.0.used.set(true);
        if let Some(file) = self.0.file.borrow().clone() {
            return Ok(file);
        }
        let attempt =
            async || storage.host.open(self.path(), open).await.during("open", self.path());
        let file = Box::pin(with_room(&storage.host, attempt)).await?;
        if self.0.file.replace(Some(file.clone())).is_none() {
            storage.files.admit(&self.0);
        }
        Ok(file)
    }

    /// Has `file` stand for this one, whatever its path names, until [`Self::close`].
    pub(super) fn pin(&self, file: H::File) {
        self.0.file.replace(Some(file));
    }

    pub(super) fn close(&self) {
        self.0.file.take();
    }

    pub(super) async fn remove(&self, host: &H) -> Result<(), DiskError> {
        self.close();
        match host.remove_file(self.path()).await.during("remove", self.path()) {
            Err(error) if error.is_not_found() => Ok(()),
            result => result,
        }
    }
}

/// The open files of a shard's logs, evicted by second chance.
pub(super) struct OpenFiles<H: Host> {
    slots: RefCell<VecDeque<Weak<Slot<H>>>>,
    count_max: usize,
}

impl<H: Host> OpenFiles<H> {
    pub(super) fn new(count_max: usize) -> Self {
        Self { slots: RefCell::default(), count_max }
    }

    pub(super) fn sweep(&self) {
        self.slots.borrow_mut().retain(Self::stays_open);
    }

    fn admit(&self, slot: &Rc<Slot<H>>) {
        let mut slots = self.slots.borrow_mut();
        while slots.len() >= self.count_max
            && let Some(oldest) = slots.pop_front()
        {
            if Self::stays_open(&oldest) {
                slots.push_back(oldest);
            }
        }
        slots.push_back(Rc::downgrade(slot));
    }

    /// Closes the file unless it has been used since it was last asked.
    fn stays_open(slot: &Weak<Slot<H>>) -> bool {
        let Some(slot) = slot.upgrade() else { return false };
        let used = slot.used.take();
        if !used {
            slot.file.take();
        }
        used
    }
}
