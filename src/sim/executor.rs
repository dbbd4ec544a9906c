//! Runs tasks in a seeded order, on a clock that jumps to the next event when none is ready.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem::take;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use fastrand::Rng;
use protocol::Str;

const STEPS_MAX: u64 = 10_000_000;

pub(super) struct Executor {
    rng: RefCell<Rng>,
    began: Instant,
    elapsed: Cell<Duration>,
    next_id: Cell<u64>,
    tasks: RefCell<BTreeMap<u64, Task>>,
    ready: Arc<Mutex<Vec<Arc<Alarm>>>>,
    events: RefCell<BTreeMap<(Duration, u64), Event>>,
    polling: Cell<bool>,
    has_dead_tasks: Cell<bool>,
    steps_left: Cell<u64>,
    trace: Cell<u64>,
    last_to_run: RefCell<Str>,
}

struct Task {
    group: Rc<Group>,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

/// The tasks of one process, which pause and die together.
#[derive(Default)]
pub(super) struct Group {
    name: Str,
    dead: Cell<bool>,
    paused: Cell<bool>,
    /// Woken during the pause.
    parked: RefCell<Vec<Arc<Alarm>>>,
}

enum Event {
    Wake(Waker),
    Run(Box<dyn FnOnce()>),
}

/// A task's waker.
struct Alarm {
    task: u64,
    queued: AtomicBool,
    ready: Arc<Mutex<Vec<Arc<Alarm>>>>,
}

impl Executor {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            rng: RefCell::new(Rng::with_seed(seed)),
            // A day ahead, so that going back from the first instant cannot underflow.
            began: Instant::now() + Duration::from_secs(86_400),
            elapsed: Cell::default(),
            next_id: Cell::default(),
            tasks: RefCell::default(),
            ready: Arc::default(),
            events: RefCell::default(),
            polling: Cell::default(),
            has_dead_tasks: Cell::default(),
            steps_left: Cell::new(STEPS_MAX),
            trace: Cell::default(),
            last_to_run: RefCell::default(),
        }
    }

    pub(super) fn spawn(&self, group: &Rc<Group>, future: impl Future<Output = ()> + 'static) {
        if !group.is_dead() {
            let task = Task { group: Rc::clone(group), future: Box::pin(future) };
            self.tasks.borrow_mut().insert(self.ready_task(), task);
        }
    }

    /// Does the next thing, unless it is later than `until`.
    pub(super) fn step(&self, until: Duration) -> bool {
        match self.pick() {
            Some(alarm) => self.run(alarm),
            None => return self.fire(until),
        }
        true
    }

    /// Runs `future` among the tasks. Returns None if its group dies first.
    pub(super) fn block_on<T>(
        &self,
        group: Option<&Group>,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let mut future = pin!(future);
        let task = self.ready_task();
        while !group.is_some_and(Group::is_dead) {
            match self.pick() {
                Some(alarm) if alarm.task == task => {
                    if let Poll::Ready(output) = self.poll(group, alarm, future.as_mut()) {
                        return Some(output);
                    }
                }
                Some(alarm) => self.run(alarm),
                None => assert!(self.fire(Duration::MAX), "deadlock: nothing is left to happen"),
            }
        }
        None
    }

    /// Drops the group's tasks: at once, or as soon as the task that is running has yielded.
    pub(super) fn kill(&self, group: &Group) {
        group.parked.take();
        self.has_dead_tasks.set(true);
        if !self.polling.get() {
            self.drop_dead_tasks();
        }
    }

    pub(super) fn clear(&self) {
        drop(self.tasks.take());
        drop(self.events.take());
        self.ready.lock().unwrap().clear();
    }

    fn ready_task(&self) -> u64 {
        let task = self.new_id();
        Arc::new(Alarm { task, queued: false.into(), ready: Arc::clone(&self.ready) }).wake();
        task
    }

    fn pick(&self) -> Option<Arc<Alarm>> {
        assert!(!self.polling.get(), "a task may not run the world");
        let left = self.steps_left.get().checked_sub(1);
        self.steps_left.set(left.expect("livelock: the limit on steps is reached"));
        let mut ready = self.ready.lock().unwrap();
        let count = ready.len();
        (count > 0).then(|| ready.swap_remove(self.rng().usize(..count)))
    }

    fn run(&self, alarm: Arc<Alarm>) {
        let id = alarm.task;
        let Some(mut task) = self.tasks.borrow_mut().remove(&id) else { return };
        self.last_to_run.replace(task.group.name.clone());
        let poll = self.poll(Some(&task.group), alarm, task.future.as_mut());
        if poll.is_pending() && !task.group.is_dead() {
            self.tasks.borrow_mut().insert(id, task);
        }
    }

    fn poll<F: Future + ?Sized>(
        &self,
        group: Option<&Group>,
        alarm: Arc<Alarm>,
        future: Pin<&mut F>,
    ) -> Poll<F::Output> {
        if let Some(group) = group.filter(|group| group.paused.get()) {
            group.parked.borrow_mut().push(alarm);
            return Poll::Pending;
        }
        self.record(alarm.task);
        alarm.queued.store(false, Ordering::Relaxed);
        self.polling.set(true);
        let poll = future.poll(&mut Context::from_waker(&alarm.into()));
        self.polling.set(false);
        self.drop_dead_tasks();
        poll
    }

    fn drop_dead_tasks(&self) {
        if self.has_dead_tasks.take() {
            let is_dead = |_: &u64, task: &mut Task| task.group.is_dead();
            // Dropped only after the borrow has ended, since a task may spawn as it is dropped.
            let dead: Vec<_> = self.tasks.borrow_mut().extract_if(.., is_dead).collect();
            drop(dead);
        }
    }

    /// Fires all the events of the next instant that has any, so that the tasks they wake race.
    fn fire(&self, until: Duration) -> bool {
        let next = self.events.borrow().first_key_value().map(|(&(at, _), _)| at);
        let Some(now) = next.filter(|&at| at <= until) else {
            if until < Duration::MAX {
                self.elapsed.set(until.max(self.elapsed()));
            }
            return false;
        };
        self.elapsed.set(now);
        self.record(now.as_nanos() as u64);
        while let Some(event) = self.take_due_event() {
            match event {
                Event::Wake(waker) => waker.wake(),
                Event::Run(action) => action(),
            }
        }
        true
    }

    fn take_due_event(&self) -> Option<Event> {
        let mut events = self.events.borrow_mut();
        events.first_entry().filter(|first| first.key().0 <= self.elapsed()).map(|due| due.remove())
    }

    pub(super) fn after(&self, delay: Duration, action: impl FnOnce() + 'static) {
        let key = (self.elapsed() + delay, self.new_id());
        self.events.borrow_mut().insert(key, Event::Run(Box::new(action)));
    }

    pub(super) async fn sleep_until(&self, deadline: Instant) {
        struct Timer<'a>(&'a Executor, (Duration, u64));
        impl Drop for Timer<'_> {
            fn drop(&mut self) {
                self.0.events.borrow_mut().remove(&self.1);
            }
        }
        let timer = Timer(self, (deadline.saturating_duration_since(self.began), self.new_id()));
        poll_fn(|context| {
            if self.now() >= deadline {
                return Poll::Ready(());
            }
            self.events.borrow_mut().insert(timer.1, Event::Wake(context.waker().clone()));
            Poll::Pending
        })
        .await;
    }

    pub(super) fn now(&self) -> Instant {
        self.began + self.elapsed()
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.elapsed.get()
    }

    pub(super) fn new_id(&self) -> u64 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    pub(super) fn rng(&self) -> RefMut<'_, Rng> {
        self.rng.borrow_mut()
    }

    pub(super) fn chance(&self, chance: f64) -> bool {
        chance > 0.0 && self.rng().f64() < chance
    }

    pub(super) fn delay(&self, max: Duration) -> Duration {
        Duration::from_nanos(self.rng().u64(..=max.as_nanos() as u64))
    }

    pub(super) fn limit_steps(&self, steps: u64) {
        self.steps_left.set(steps);
    }

    pub(super) fn record(&self, value: u64) {
        self.trace
            .update(|hash| (hash.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    }

    pub(super) fn record_bytes(&self, bytes: &[u8]) {
        self.record(protocol::records::crc32c(bytes).into());
    }

    pub(super) fn last_to_run(&self) -> Str {
        self.last_to_run.borrow().clone()
    }

    pub(super) fn trace(&self) -> u64 {
        self.trace.get()
    }
}

impl Group {
    pub(super) fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub(super) fn is_dead(&self) -> bool {
        self.dead.get()
    }

    /// From now on none of the tasks runs. [`Executor::kill`] drops them.
    pub(super) fn doom(&self) {
        self.dead.set(true);
    }

    pub(super) fn set_paused(&self, paused: bool) {
        self.paused.set(paused);
        for alarm in self.parked.take() {
            alarm.queued.store(false, Ordering::Relaxed);
            alarm.wake();
        }
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.queued.swap(true, Ordering::Relaxed) {
            self.ready.lock().unwrap().push(Arc::clone(self));
        }
    }
}

/// Wakes the tasks that wait for something to change.
#[derive(Default)]
pub(super) struct Signal(RefCell<Vec<Waker>>);

impl Signal {
    /// Tries `attempt` now and after each change, until it gives something.
    pub(super) async fn until<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        poll_fn(|context| {
            if let Some(output) = attempt() {
                return Poll::Ready(output);
            }
            let mut wakers = self.0.borrow_mut();
            if !wakers.iter().any(|waker| waker.data() == context.waker().data()) {
                wakers.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await
    }

    pub(super) fn notify(&self) {
        take(&mut *self.0.borrow_mut()).into_iter().for_each(Waker::wake);
    }
}
