//! The nodes' log lines and the run's own, each with its virtual time and its machine.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use tracing::Level;
use tracing::subscriber::DefaultGuard;

use crate::sim::World;

/// Collects what this thread logs, until dropped.
pub(super) struct Transcript {
    lines: Lines,
    _subscription: DefaultGuard,
}

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<u8>>>);

impl Transcript {
    pub(super) fn new() -> Self {
        let lines = Lines::default();
        let writer = lines.clone();
        let format = tracing_subscriber::fmt().without_time().with_max_level(Level::DEBUG);
        let subscriber = format.with_writer(move || writer.clone()).finish();
        Self { lines, _subscription: tracing::subscriber::set_default(subscriber) }
    }

    /// To be called after each step, so that the lines are those of the process that took it.
    pub(super) fn print(&self, world: &World) {
        for line in self.lines.take().lines() {
            let is_own = line.contains(" simulation: ");
            let machine = if is_own { "".into() } else { world.last_to_run() };
            println!("{:11.6} {machine:9} {line}", world.elapsed().as_secs_f64());
        }
    }
}

impl Drop for Transcript {
    fn drop(&mut self) {
        print!("{}", self.lines.take());
    }
}

impl Lines {
    fn take(&self) -> String {
        String::from_utf8(std::mem::take(&mut self.0.lock().unwrap())).unwrap()
    }
}

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
