//! One journal file: a write in flight takes all that queued behind the last, and so does a sync.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};

use bytes::Bytes;
use event_listener::Event;
use futures_lite::future::yield_now;

use super::format::{Frame, LogName, Place};
use super::{FILE_PREFIX, Promise};
use crate::host::{Host, Open, Urgency};
use crate::log::Log;
use crate::log::tail::{Copies, Origin};
use crate::stored::{DiskError, During};

/// Logs keep slices of a frame, each of which keeps all of it alive. So it ends at about this size.
const FRAME_BYTES: usize = 60 * 1024;

pub(in crate::log) struct JournalFile<H: Host> {
    host: H,
    pub(super) directory: PathBuf,
    pub(super) path: PathBuf,
    file: OnceCell<H::File>,
    frame: RefCell<Frame>,
    /// Where `frame` goes, and where its entries will find it once it is finished.
    frame_position: Cell<u64>,
    frame_copies: RefCell<Rc<OnceCell<Copies>>>,
    /// The finished frames that the next write takes.
    unwritten: RefCell<Vec<Bytes>>,
    written: Progress,
    synced: Progress,
    /// What has failed. Nothing is written or synced after that.
    failure: OnceCell<(&'static str, io::Error)>,
    /// By their numbers in the file, each with the most that it has been promised.
    pub(super) logs: RefCell<Vec<(Weak<Log<H>>, Promise)>>,
    pub(super) is_retired: Cell<bool>,
    /// The entries whose bytes their logs have yet to stage.
    unstaged: Cell<usize>,
    all_staged: Event,
}

/// How far the file has been written, or synced, and who waits for more.
#[derive(Default)]
struct Progress {
    position: Cell<u64>,
    wanted: Cell<u64>,
    is_running: Cell<bool>,
    waiting: RefCell<VecDeque<(u64, Waker)>>,
}

/// A write in a journal. The file is kept for as long as this is, so stage the bytes first.
pub(in crate::log) struct Entry<H: Host> {
    pub(super) file: Rc<JournalFile<H>>,
    end: u64,
    promise: Promise,
    frame: Rc<OnceCell<Copies>>,
    within_frame: Range<usize>,
}

impl<H: Host> JournalFile<H> {
    pub(super) fn new(host: &H, directory: &Path) -> Rc<Self> {
        let name = format!("{FILE_PREFIX}{:016}-{:016x}", host.wall_ms(), host.random() as u64);
        Rc::new(Self {
            host: host.clone(),
            directory: directory.to_owned(),
            path: directory.join(name),
            file: OnceCell::new(),
            frame: RefCell::default(),
            frame_position: Cell::new(0),
            frame_copies: RefCell::default(),
            unwritten: RefCell::default(),
            written: Progress::default(),
            synced: Progress::default(),
            failure: OnceCell::new(),
            logs: RefCell::default(),
            is_retired: Cell::new(false),
            unstaged: Cell::new(0),
            all_staged: Event::new(),
        })
    }

    pub(super) fn exists(&self) -> bool {
        self.file.get().is_some()
    }

    pub(super) fn size_bytes(&self) -> u64 {
        self.frame_position.get() + self.frame.borrow().len() as u64
    }

    /// Returns the log's number. A write must follow at once.
    pub(super) fn introduce(&self, log: Weak<Log<H>>, name: &LogName) -> u32 {
        self.frame.borrow_mut().introduce(name);
        let mut logs = self.logs.borrow_mut();
        logs.push((log, Promise::Kill));
        logs.len() as u32 - 1
    }

    /// `fill` must append `len` bytes.
    pub(super) fn add(
        self: Rc<Self>,
        (log, promise): (u32, Promise),
        place: Place,
        len: usize,
        fill: impl FnOnce(&mut Vec<u8>),
    ) -> Entry<H> {
        fill(self.frame.borrow_mut().begin_write(log, place, len));
        let (end, frame_len) = (self.size_bytes(), self.frame.borrow().len());
        let frame = Rc::clone(&self.frame_copies.borrow());
        if frame_len >= FRAME_BYTES {
            self.finish_frame();
        }
        self.written.wanted.set(end);
        if promise == Promise::PowerCut {
            self.synced.wanted.set(end);
            self.logs.borrow_mut()[log as usize].1 = promise;
        }
        if !self.written.is_running.replace(true) {
            self.host.spawn(Rc::clone(&self).write());
        }
        self.unstaged.update(|count| count + 1);
        Entry { file: self, end, promise, frame, within_frame: frame_len - len..frame_len }
    }

    /// Waits until no entry is under way.
    pub(super) async fn settled(&self) -> Result<(), DiskError> {
        while self.unstaged.get() > 0 {
            self.all_staged.listen().await;
        }
        self.check()
    }

    fn finish_frame(&self) {
        let mut frame = self.frame.borrow_mut();
        if frame.len() > 0 {
            let bytes = frame.finish();
            self.frame_position.update(|position| position + bytes.len() as u64);
            self.unwritten.borrow_mut().push(bytes.clone());
            _ = self.frame_copies.take().set(Copies { origin: Origin::new(bytes.len()), bytes });
        }
    }

    async fn write(self: Rc<Self>) {
        while self.written.is_behind() && self.failure.get().is_none() {
            self.finish_frame();
            let (position, end) = (self.written.position.get(), self.frame_position.get());
            let frames = self.unwritten.take();
            let write = async {
                let file = match self.file.get() {
                    Some(file) => file,
                    None => {
                        let file = Box::pin(self.host.open(&self.path, Open::Empty)).await?;
                        self.file.get_or_init(|| file)
                    }
                };
                self.host.write_at(file, position, frames).await
            };
            match write.await {
                Ok(()) => self.written.reach(end),
                Err(error) => self.fail("write", error),
            }
            if self.needs_sync() && !self.synced.is_running.replace(true) {
                self.host.spawn(Rc::clone(&self).sync());
            }
            // What has queued behind the logs that this write has freed joins the next one. So the
            // requests that came together are answered together, in one send.
            for _ in 0..2 * usize::from(self.written.is_behind()) {
                yield_now().await;
            }
        }
        self.written.is_running.set(false);
    }

    /// Runs beside the writes, so that those who need no sync wait for none.
    async fn sync(self: Rc<Self>) {
        while let Some(file) = self.file.get().filter(|_| self.needs_sync()) {
            let end = self.written.position.get();
            let sync = async {
                self.host.sync(file, Urgency::Foreground).await?;
                if self.synced.position.get() == 0 {
                    self.host.sync_dir(&self.directory, Urgency::Foreground).await?;
                }
                Ok(())
            };
            match sync.await {
                Ok(()) => self.synced.reach(end),
                Err(error) => self.fail("sync", error),
            }
        }
        self.synced.is_running.set(false);
    }

    fn needs_sync(&self) -> bool {
        self.synced.is_behind()
            && self.synced.position.get() < self.written.position.get()
            && self.failure.get().is_none()
    }

    fn fail(&self, action: &'static str, error: io::Error) {
        _ = self.failure.set((action, error));
        self.written.wake_through(u64::MAX);
        self.synced.wake_through(u64::MAX);
    }

    fn check(&self) -> Result<(), DiskError> {
        let Some((action, error)) = self.failure.get() else { return Ok(()) };
        Err(io::Error::new(error.kind(), error.to_string())).during(action, &self.path)
    }
}

impl Progress {
    fn is_behind(&self) -> bool {
        self.position.get() < self.wanted.get()
    }

    fn reach(&self, position: u64) {
        self.position.set(position);
        self.wake_through(position);
    }

    fn wake_through(&self, position: u64) {
        let mut waiting = self.waiting.borrow_mut();
        while let Some((_, waker)) = waiting.pop_front_if(|(end, _)| *end <= position) {
            waker.wake();
        }
    }

    fn wait_for(&self, end: u64, waker: &Waker) {
        let mut waiting = self.waiting.borrow_mut();
        // Nearly always the last.
        let place = waiting.iter().rposition(|(other, _)| *other <= end).map_or(0, |at| at + 1);
        waiting.insert(place, (end, waker.clone()));
    }
}

impl<H: Host> Entry<H> {
    /// Waits until the promise holds, and returns the bytes.
    pub(super) async fn kept(&self) -> Result<Copies, DiskError> {
        let progress = match self.promise {
            Promise::Kill => &self.file.written,
            Promise::PowerCut => &self.file.synced,
        };
        poll_fn(|context| {
            if progress.position.get() >= self.end || self.file.failure.get().is_some() {
                return Poll::Ready(self.file.check());
            }
            progress.wait_for(self.end, context.waker());
            Poll::Pending
        })
        .await?;
        let Copies { bytes, origin } = self.frame.get().expect("a written frame is finished");
        Ok(Copies { bytes: bytes.slice(self.within_frame.clone()), origin: origin.clone() })
    }
}

impl<H: Host> Drop for Entry<H> {
    fn drop(&mut self) {
        self.file.unstaged.update(|count| count - 1);
        if self.file.is_retired.get() && self.file.unstaged.get() == 0 {
            self.file.all_staged.notify(1);
        }
    }
}
