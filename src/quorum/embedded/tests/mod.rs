//! The quorum on simulated machines, and once on a real one.

mod alone;
mod bad_messages;
mod changes;
mod failover;
mod faults;
mod joining;
mod proposals;
mod real;
mod released;
mod rig;
