//! Disk calls that take time and can fail or be cut short, and a test's own way to the files.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_channel::oneshot;
use rustix::io::Errno;

use super::executor::Executor;
use super::files::{Change, Files, Inode};
use super::{Crash, Machine, SimHost};
use crate::host::{Disk, Entry, Open, Space, Urgency};

const CAPACITY_BYTES: u64 = 1 << 40;

#[derive(Default)]
pub(super) struct Drive {
    files: RefCell<Files>,
    /// Calls that have not yet had their effect. They have it even if their futures are dropped.
    in_flight: RefCell<BTreeMap<u64, Effect>>,
    /// Each comes after this many more calls of its kind.
    crash: Cell<Option<(u64, Crash)>>,
    failure: Cell<Option<(u64, Errno)>>,
    /// Every call under this directory fails.
    broken: RefCell<Option<PathBuf>>,
    /// The directories that are filesystems of their own, with what each may hold.
    capacities: RefCell<BTreeMap<PathBuf, u64>>,
    has_dropped_writes: Cell<bool>,
    /// No call ends before this much time has passed in the world.
    hangs_until: Cell<Duration>,
    /// Has one more reference for each open file.
    descriptors: Rc<()>,
    bytes_read: Cell<u64>,
    mutations: Cell<u64>,
}

type Effect = Box<dyn FnOnce(&mut Files, Outcome)>;

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Whole,
    /// The call fails, or its process dies. A write gets this share of its bytes in.
    Partial(f64),
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Read,
    Open { creates: bool },
    Write,
    Sync,
    SyncDir,
}

/// An open file. Clones share one descriptor.
#[derive(Clone)]
pub(crate) struct SimFile(Rc<(Inode, PathBuf, Rc<()>)>);

impl SimFile {
    pub(super) fn inode(&self) -> Inode {
        Rc::clone(&self.0.0)
    }

    /// As it was opened.
    fn path(&self) -> &Path {
        &self.0.1
    }
}

impl Disk for SimHost {
    type File = SimFile;

    async fn open(&self, path: &Path, open: Open) -> io::Result<SimFile> {
        let (own, call) = (path.to_owned(), Call::Open { creates: open != Open::Existing });
        let inode = self.atomic(call, path, move |files| files.open(&own, open)).await?;
        Ok(SimFile(Rc::new((inode, path.to_owned(), Rc::clone(&self.drive().descriptors)))))
    }

    async fn read_at(&self, file: &SimFile, position: u64, len: usize) -> io::Result<Bytes> {
        let inode = file.inode();
        let read = move |_: &mut Files| {
            Ok(Bytes::copy_from_slice(inode.borrow().read(position as usize, len)))
        };
        let bytes = self.atomic(Call::Read, file.path(), read).await?;
        self.drive().bytes_read.update(|read| read + bytes.len() as u64);
        Ok(bytes)
    }

    async fn write_at(&self, file: &SimFile, position: u64, data: Vec<Bytes>) -> io::Result<()> {
        let (inode, mut data) = (file.inode(), Bytes::from(data.concat()));
        self.executor().record_bytes(&data);
        let volume = self.drive().volume(file.path());
        self.call(Call::Write, file.path(), move |files, outcome| {
            if let Outcome::Partial(share) = outcome {
                data.truncate((data.len() as f64 * share) as usize);
            }
            let room = volume.map_or(u64::MAX, |(path, capacity)| {
                let end = inode.borrow().bytes.len() as u64;
                (end + capacity.saturating_sub(files.used_bytes(&path))).saturating_sub(position)
            });
            let fits = data.len() as u64 <= room;
            data.truncate(room as usize);
            if !data.is_empty() {
                files.change(&inode, Change::Write { position: position as usize, data });
            }
            Some(if fits { Ok(()) } else { Err(Errno::NOSPC.into()) })
        })
        .await
    }

    async fn allocate(&self, file: &SimFile, len_bytes: u64) -> io::Result<()> {
        let len = file.inode().borrow().bytes.len();
        let zeros = vec![0; (len_bytes as usize).saturating_sub(len)];
        self.write_at(file, len as u64, vec![zeros.into()]).await
    }

    async fn truncate(&self, file: &SimFile, len_bytes: u64) -> io::Result<()> {
        let inode = file.inode();
        self.atomic(Call::Write, file.path(), move |files| {
            files.change(&inode, Change::Resize { len: len_bytes as usize });
            Ok(())
        })
        .await
    }

    async fn sync(&self, file: &SimFile, _: Urgency) -> io::Result<()> {
        let (inode, version) = (file.inode(), self.drive().files.borrow().version);
        let sync = move |_: &mut Files| {
            inode.borrow_mut().sync(version);
            Ok(())
        };
        self.atomic(Call::Sync, file.path(), sync).await.inspect_err(|_| {
            file.inode().borrow_mut().fail_sync();
            self.drive().has_dropped_writes.set(true);
        })
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        let own = path.to_owned();
        self.atomic(Call::Write, path, move |files| files.create_dir(&own)).await
    }

    async fn sync_dir(&self, path: &Path, _: Urgency) -> io::Result<()> {
        let (own, version) = (path.to_owned(), self.drive().files.borrow().version);
        self.atomic(Call::SyncDir, path, move |files| files.sync_dir(&own, version)).await
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let own = path.to_owned();
        self.atomic(Call::Open { creates: false }, path, move |files| files.list(&own)).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let paths = (from.to_owned(), to.to_owned());
        self.atomic(Call::Write, from, move |files| files.rename(&paths.0, &paths.1)).await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        let own = path.to_owned();
        self.atomic(Call::Write, path, move |files| files.remove_file(&own)).await
    }

    async fn remove_dir(&self, path: &Path) -> io::Result<()> {
        let own = path.to_owned();
        self.atomic(Call::Write, path, move |files| files.remove_dir(&own)).await
    }

    async fn space(&self, path: &Path) -> io::Result<Space> {
        let (volume, capacity) = self.drive().volume(path).unwrap_or(("/".into(), CAPACITY_BYTES));
        self.atomic(Call::Read, path, move |files| {
            let usable_bytes = capacity.saturating_sub(files.used_bytes(&volume));
            Ok(Space { total_bytes: CAPACITY_BYTES, usable_bytes })
        })
        .await
    }
}

impl SimHost {
    fn drive(&self) -> &Drive {
        &self.machine.0.drive
    }

    /// A call that happens wholly or not at all.
    async fn atomic<T: 'static>(
        &self,
        call: Call,
        path: &Path,
        effect: impl FnOnce(&mut Files) -> io::Result<T> + 'static,
    ) -> io::Result<T> {
        self.call(call, path, |files, outcome| (outcome == Outcome::Whole).then(|| effect(files)))
            .await
    }

    async fn call<T: 'static>(
        &self,
        call: Call,
        path: &Path,
        effect: impl FnOnce(&mut Files, Outcome) -> Option<io::Result<T>> + 'static,
    ) -> io::Result<T> {
        self.stop_if_dead().await;
        let (drive, executor) = (self.drive(), self.executor());
        let failure = count_down(&drive.failure, |errno| call.can_fail_with(errno));
        let is_broken = drive.broken.borrow().as_ref().is_some_and(|it| path.starts_with(it));
        let failure = failure.or(is_broken.then_some(Errno::IO));
        let outcome = failure.map_or(Outcome::Whole, |_| Outcome::Partial(executor.rng().f64()));
        let (sender, result) = oneshot::channel();
        let id = executor.new_id();
        let effect = move |files: &mut Files, outcome| drop(sender.send(effect(files, outcome)));
        drive.in_flight.borrow_mut().insert(id, Box::new(effect));

        drive.mutations.update(|count| count + u64::from(call.mutates()));
        if let Some(crash) = count_down(&drive.crash, |_| call.mutates()) {
            self.machine.crash(crash);
            self.stop_if_dead().await;
        }
        // Others may see the effect well before the caller hears of it.
        let delay = self.delay(call) + drive.hangs_until.get().saturating_sub(executor.elapsed());
        let (returns, machine) = (executor.now() + delay, self.machine.clone());
        let takes_effect = if executor.chance(0.25) { executor.delay(delay) } else { delay };
        executor.after(takes_effect, move || machine.0.drive.finish(id, outcome));
        let result = result.await;
        executor.sleep_until(returns).await;
        self.stop_if_dead().await;
        match failure {
            Some(errno) => Err(errno.into()),
            None => result.ok().flatten().expect("only a crash or a failure cuts a call short"),
        }
    }

    fn delay(&self, call: Call) -> Duration {
        let (conditions, executor) = (self.machine.0.world.conditions.get(), self.executor());
        executor.delay(match call {
            Call::Sync | Call::SyncDir if executor.chance(conditions.slow_sync_chance) => {
                conditions.slow_sync_delay_max
            }
            Call::Sync | Call::SyncDir => conditions.sync_delay_max,
            _ => conditions.disk_delay_max,
        })
    }
}

/// Counts a call against a planned fault that applies to it, and returns the fault if it is due.
fn count_down<T: Copy>(plan: &Cell<Option<(u64, T)>>, applies: impl Fn(T) -> bool) -> Option<T> {
    let (calls, fault) = plan.get().filter(|&(_, fault)| applies(fault))?;
    plan.set(calls.checked_sub(1).map(|calls| (calls, fault)));
    (calls == 0).then_some(fault)
}

impl Call {
    fn mutates(self) -> bool {
        matches!(self, Self::Open { creates: true } | Self::Write | Self::Sync | Self::SyncDir)
    }

    fn can_fail_with(self, errno: Errno) -> bool {
        match errno {
            Errno::MFILE | Errno::NFILE => matches!(self, Self::Open { .. } | Self::SyncDir),
            Errno::NOSPC => self.mutates(),
            _ => true,
        }
    }
}

impl Drive {
    fn volume(&self, path: &Path) -> Option<(PathBuf, u64)> {
        let capacities = self.capacities.borrow();
        let found = capacities.iter().find(|(volume, _)| path.starts_with(volume));
        found.map(|(volume, &capacity)| (volume.clone(), capacity))
    }

    fn finish(&self, id: u64, outcome: Outcome) {
        if let Some(effect) = self.in_flight.borrow_mut().remove(&id) {
            effect(&mut self.files.borrow_mut(), outcome);
        }
    }

    /// Settles the calls of a process that has died.
    pub(super) fn interrupt(&self, executor: &Executor) {
        for effect in self.in_flight.take().into_values() {
            let mut rng = executor.rng();
            let outcomes = [Outcome::Whole, Outcome::Partial(0.0), Outcome::Partial(rng.f64())];
            effect(&mut self.files.borrow_mut(), outcomes[rng.usize(..outcomes.len())]);
        }
    }

    pub(super) fn lose_power(&self, executor: &Executor) {
        self.files.borrow_mut().lose_power(&mut executor.rng());
    }
}

/// These take no time, see what the process would, and make what they change durable.
impl Machine {
    pub(crate) fn read_file(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let inode = self.0.drive.files.borrow_mut().open(path.as_ref(), Open::Existing).ok()?;
        Some(inode.borrow().bytes.clone())
    }

    pub(crate) fn list_dir(&self, path: impl AsRef<Path>) -> Option<Vec<Entry>> {
        self.0.drive.files.borrow().list(path.as_ref()).ok()
    }

    /// Makes or replaces a file, and makes the directories that lead to it.
    pub(crate) fn write_file(&self, path: impl AsRef<Path>, bytes: &[u8]) {
        let path = path.as_ref();
        path.parent().inspect(|parent| self.create_dirs(parent));
        let mut files = self.0.drive.files.borrow_mut();
        let inode = files.open(path, Open::Empty).expect("a file can be there");
        files.change(&inode, Change::Write { position: 0, data: Bytes::copy_from_slice(bytes) });
        files.sync_path(path);
    }

    pub(crate) fn create_dirs(&self, path: impl AsRef<Path>) {
        let path = path.as_ref();
        if self.list_dir(path).is_none() {
            path.parent().inspect(|parent| self.create_dirs(parent));
            self.0.drive.files.borrow_mut().create_dir(path).expect("a directory can be there");
        }
        self.0.drive.files.borrow_mut().sync_path(path);
    }

    /// Removes a file, or a directory with all that it holds.
    pub(crate) fn remove(&self, path: impl AsRef<Path>) {
        for entry in self.list_dir(&path).unwrap_or_default() {
            self.remove(path.as_ref().join(entry.name));
        }
        let mut files = self.0.drive.files.borrow_mut();
        files.unlink(path.as_ref()).expect("the name exists");
        files.sync_path(path.as_ref());
    }

    pub(crate) fn wipe_disk(&self) {
        assert!(!self.is_running(), "{} is using its disk", self.name());
        self.0.drive.files.take();
    }

    /// Lets this many more calls that change or sync something begin, and crashes in the next.
    pub(crate) fn crash_after(&self, mutations: u64, crash: Crash) {
        self.0.drive.crash.set(Some((mutations, crash)));
    }

    /// Lets this many more calls that can fail with `errno` pass, and fails the next. EMFILE is for
    /// calls that open something, ENOSPC for changing and syncing, and anything else for every call.
    pub(crate) fn fail_after(&self, calls: u64, errno: Errno) {
        self.0.drive.failure.set(Some((calls, errno)));
    }

    /// Fails every call under a directory, until this is called again.
    pub(crate) fn break_directory(&self, path: Option<&Path>) {
        self.0.drive.broken.replace(path.map(Path::to_owned));
    }

    pub(crate) fn has_broken_directory(&self) -> bool {
        self.0.drive.broken.borrow().is_some()
    }

    /// Whether a sync has failed since this was last asked.
    pub(crate) fn take_dropped_writes(&self) -> bool {
        self.0.drive.has_dropped_writes.take()
    }

    /// As if another program had taken all but so much of a directory's filesystem, or given it back.
    pub(crate) fn leave_room(&self, path: impl AsRef<Path>, room_bytes: Option<u64>) {
        let (path, Drive { capacities, files, .. }) = (path.as_ref(), &self.0.drive);
        let mut capacities = capacities.borrow_mut();
        match room_bytes {
            Some(room) => {
                capacities.insert(path.to_owned(), files.borrow().used_bytes(path) + room)
            }
            None => capacities.remove(path),
        };
    }

    /// Holds up every call that begins within `duration`, until that has passed.
    pub(crate) fn hang_disk(&self, duration: Duration) {
        self.0.drive.hangs_until.set(self.0.world.executor.elapsed() + duration);
    }

    /// Calls off the planned crash and failure. Returns whether either was still to come.
    pub(crate) fn cancel_faults(&self) -> bool {
        self.0.drive.crash.take().is_some() | self.0.drive.failure.take().is_some()
    }

    pub(crate) fn open_files(&self) -> usize {
        Rc::strong_count(&self.0.drive.descriptors) - 1
    }

    /// All that `read_at` has ever returned.
    pub(crate) fn bytes_read(&self) -> u64 {
        self.0.drive.bytes_read.get()
    }

    /// How many calls that change or sync something have ever begun.
    pub(crate) fn mutations(&self) -> u64 {
        self.0.drive.mutations.get()
    }
}
