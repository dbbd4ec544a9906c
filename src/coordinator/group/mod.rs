//! Groups.

pub(crate) mod assignor;
pub(crate) mod pattern;

use std::time::Instant;

use protocol::DecodeError;

use super::{Coordinator, Entry, Turn};

#[derive(Default)]
pub(crate) struct Groups {}

impl Coordinator for Groups {
    fn replay(&mut self, _: Entry) -> Result<(), DecodeError> {
        Ok(())
    }

    fn start(&mut self, _: &mut Turn<'_>) {}

    fn deadline(&self) -> Option<Instant> {
        None
    }

    fn wake(&mut self, _: &mut Turn<'_>) {}
}
