//! What a partition makes of trouble with its files.

use std::ops::Range;
use std::rc::Rc;

use protocol::{ErrorCode, Offset};

use super::Partition;
use crate::config::Settings;
use crate::coordinator::Kind;
use crate::host::Host;
use crate::node::disks::Need;
use crate::node::message::ControlMessage;
use crate::stored::DiskError;

/// A follower that stays where it is has its next batch checked at every so many visits.
const VISITS_FOR_A_CHECK: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::node) enum Damage {
    /// The replica goes on, and serves what it can.
    Bearable,
    /// It has retired.
    Disabling,
}

#[derive(Default)]
pub(super) struct Doubts {
    is_damaged: bool,
    /// Where followers that are behind stood at the last visit, and at how many before it.
    stalls: Vec<(Offset, u32)>,
}

impl<H: Host> Partition<H> {
    /// Whether the disk takes this partition's new records.
    pub(super) fn has_room(&self) -> bool {
        self.volume.serves(Need::Records)
            || Kind::of_topic(&self.topic).is_some() && self.volume.serves(Need::Upkeep)
    }

    pub(in crate::node) async fn scrub(&self, bytes_per_second: f64) {
        self.verify_log(self.log.start_offset()..self.log.end_offset(), bytes_per_second).await;
    }

    /// A follower refuses a bad batch and asks for it again, which is all that its leader sees.
    pub(in crate::node) fn check_stalled_followers(self: &Rc<Self>, _: &Settings) {
        let stalls = &mut self.doubts.borrow_mut().stalls;
        let visits_before = |offset| stalls.iter().find(|it| it.0 == offset).map(|it| it.1);
        let stall = |offset| (offset, visits_before(offset).map_or(0, |it| it.wrapping_add(1)));
        *stalls = Vec::from_iter(self.replica.borrow().lagging_offsets().map(stall));
        for &(offset, _) in stalls.iter().filter(|(_, visits)| visits % VISITS_FOR_A_CHECK == 1) {
            let partition = Rc::clone(self);
            self.host
                .spawn(async move { partition.verify_log(offset..offset + 1, f64::MAX).await });
        }
    }

    /// Takes in an error that has changed no file, and returns what to tell the client that met it.
    pub(super) fn unreadable(&self, error: &DiskError) -> ErrorCode {
        if !self.work.borrow().is_open() {
            // Its files may be gone.
        } else if !error.is_damage() {
            self.shard.upgrade().inspect(|shard| shard.report_disk_error(error));
        } else if !std::mem::replace(&mut self.doubts.borrow_mut().is_damaged, true) {
            tracing::error!(
                "{error}; this replica is copied afresh once another is in sync, and until then \
                 keeps its files and serves what it can"
            );
            self.tell_control(ControlMessage::Damaged(self.id, Damage::Bearable));
        }
        ErrorCode::KAFKA_STORAGE_ERROR
    }

    /// Takes in an error that keeps the writer from going on. If it has cut a change short, what
    /// the kernel holds for the whole directory can no longer be trusted.
    pub(in crate::node) fn fail(self: &Rc<Self>, error: DiskError) {
        if std::mem::replace(&mut self.work.borrow_mut().has_failed, true) {
            return;
        }
        if self.log.has_failed() || !error.is_damage() {
            self.shard.upgrade().inspect(|shard| shard.fail_directory(&error));
        } else {
            tracing::error!("a partition is offline: {error}");
            self.tell_control(ControlMessage::Damaged(self.id, Damage::Disabling));
        }
        self.retire();
    }

    async fn verify_log(&self, offsets: Range<Offset>, bytes_per_second: f64) {
        if self.doubts.borrow().is_damaged {
            return;
        }
        if let Err(error) = self.log.verify(offsets, bytes_per_second).await {
            self.unreadable(&error);
        }
    }
}
