//! The engine: threads that each run tasks around an io_uring ring of their own.
//!
//! [`start`] makes such a thread. Everything else here is called from its tasks, and none of it
//! blocks the thread. A task's waker works from any thread, so ordinary channels join shards.
//! This crate knows nothing of Kafka, and holds all of the project's `unsafe`.

mod background;
mod budget;
mod clock;
mod doorbell;
mod driver;
pub mod fs;
mod helper;
pub mod mailbox;
pub mod net;
mod numa;
mod ring;
mod rounds;
mod support;
mod task;
mod thread;
mod timer;

#[cfg(test)]
mod tests;

pub use background::{SLICE, background_turn};
pub use budget::{Budget, Charge, Priority};
pub use clock::{recent_time, wall_ms};
pub use driver::busy_time;
pub use numa::node_of;
pub use rounds::{Stall, Stalls, Stamp};
pub use rounds::{fresh_stamp, round_time, stalls, stamp, start_timing, take_longest_stall};
pub use support::{StartError, allowed_cores, check_support};
pub use task::spawn;
pub use thread::{Placement, Thread, start};
pub use timer::{sleep, sleep_until};
