//! What a group's rules may use from outside the group: the turn, and what all groups share.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use protocol::records::BatchHeader;
use protocol::{Str, TopicId};
use tracing::warn;

use super::consumer::Resolver;
use super::offsets::Journal;
use crate::acl::Edition;
use crate::coordinator::Turn;
use crate::metadata::Image;
use crate::pace::Seldom;

/// The most that a record takes in a batch, beyond its group's id and its own strings and arrays.
const RECORD_OVERHEAD_BYTES: usize = 72;
/// Every record repeats its group's id, and one turn may write one for each member or offset.
const GROUP_ID_BYTES_MAX: usize = 1024;

/// A turn, as one group sees it. It dereferences to the turn.
pub(super) struct Step<'a, 't> {
    pub group_id: &'a Str,
    pub shared: &'a mut Shared,
    turn: &'a mut Turn<'t>,
    /// Of all groups, as the step began.
    table_bytes: usize,
    /// Of the records that have been spread into the open batch.
    spread_bytes: usize,
}

#[derive(Default)]
pub(super) struct Shared {
    pub journal: Journal,
    pub topics: TopicWatch,
    pub resolver: Resolver,
    warnings: Seldom<60>,
}

pub(super) type TopicIds = Arc<BTreeMap<Str, TopicId>>;

/// Lets a group see at a glance whether topics may have changed since it last looked.
#[derive(Default)]
pub(super) struct TopicWatch {
    /// Rises with every change of metadata.
    pub version: u64,
    /// Rises when a topic is created or deleted, and when the ACLs change.
    pub names_version: u64,
    ids: TopicIds,
    acls: Edition,
}

impl<'a, 't> Step<'a, 't> {
    pub fn new(
        group_id: &'a Str,
        turn: &'a mut Turn<'t>,
        shared: &'a mut Shared,
        table_bytes: usize,
    ) -> Self {
        Self { group_id, shared, turn, table_bytes, spread_bytes: 0 }
    }

    /// Whether the coordinator may grow by this much.
    pub fn has_room(&mut self, growth_bytes: usize) -> bool {
        if growth_bytes > 0 && self.group_id.len() > GROUP_ID_BYTES_MAX {
            self.warn(format_args!("has an id of over {GROUP_ID_BYTES_MAX} bytes"));
            return false;
        }
        let used = self.table_bytes + self.shared.journal.bytes();
        let limit = self.settings.groups.memory_bytes;
        let has_room = growth_bytes == 0 || used + growth_bytes <= limit;
        if !has_room {
            self.warn(format_args!(
                "needs {growth_bytes} more bytes, but its coordinator holds {used} of {limit}"
            ));
        }
        has_room
    }

    /// Whether one batch can hold this many records, with this much in their strings and arrays.
    pub fn fits_batch(&mut self, record_count: usize, content_bytes: usize) -> bool {
        let bytes = BatchHeader::BYTES + record_count * self.overhead_bytes() + content_bytes;
        let limit = self.batch_bytes_max;
        if bytes > limit {
            self.warn(format_args!(
                "needs a batch of {bytes} bytes, but its topic's max.message.bytes is {limit}"
            ));
        }
        bytes <= limit
    }

    /// Announces one of many records that need not be committed together, and starts another
    /// batch if this one is half full. The other half is for records that are not announced.
    pub fn spread(&mut self, content_bytes: usize) {
        let bytes = self.overhead_bytes() + content_bytes;
        self.spread_bytes += bytes;
        if self.spread_bytes > self.batch_bytes_max / 2 {
            self.end_batch();
            self.spread_bytes = bytes;
        }
    }

    /// The end of a timeout that starts now. A negative one is none.
    pub fn after(&self, timeout_ms: i32) -> Instant {
        self.now + Duration::from_millis(timeout_ms.max(0) as u64)
    }

    fn overhead_bytes(&self) -> usize {
        RECORD_OVERHEAD_BYTES + self.group_id.len()
    }

    fn warn(&mut self, problem: Arguments<'_>) {
        if self.shared.warnings.admits(self.now) {
            warn!("refusing group {:?}: it {problem}", self.group_id);
        }
    }
}

impl<'t> Deref for Step<'_, 't> {
    type Target = Turn<'t>;

    fn deref(&self) -> &Turn<'t> {
        self.turn
    }
}

impl DerefMut for Step<'_, '_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.turn
    }
}

impl Shared {
    pub fn start(&mut self, turn: &Turn<'_>) {
        self.journal.start(turn.next_offset);
        self.topics.follow(turn.image);
    }
}

impl TopicWatch {
    /// Returns the topics that there were, if any has been created or deleted.
    pub fn follow(&mut self, image: &Image) -> Option<TopicIds> {
        self.version += 1;
        self.names_version += u64::from(self.acls.follow(image.acls()));
        if Arc::ptr_eq(&self.ids, image.topic_ids()) {
            return None;
        }
        self.names_version += 1;
        Some(std::mem::replace(&mut self.ids, Arc::clone(image.topic_ids())))
    }
}
