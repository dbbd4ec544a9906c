//! The quorum on simulated machines.

mod alone;
mod rig;
