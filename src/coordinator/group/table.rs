//! A coordinator's groups by id, with the memory that they take and when each is next due.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::time::Instant;

use protocol::Str;

use super::Group;
use crate::coordinator::timers::Timers;

/// Holds only groups that exist. It dereferences to their map, for reading.
#[derive(Default)]
pub(super) struct Table {
    groups: BTreeMap<Str, Group>,
    bytes: usize,
    /// Never later than the group's deadline. A heartbeat puts that off, and leaves this alone.
    alarms: Timers<Str>,
}

impl Table {
    pub fn update<T>(&mut self, id: &Str, change: impl FnOnce(&mut Group) -> T) -> T {
        let group = self.groups.entry(id.clone()).or_default();
        let bytes = |group: &Group| if group.exists() { id.len() + group.bytes() } else { 0 };
        self.bytes -= bytes(group);
        let outcome = change(group);
        self.bytes += bytes(group);

        if !group.exists() {
            self.groups.remove(id);
            self.alarms.cancel(id);
        } else if let Some(deadline) = group.deadline()
            && group.alarm.is_none_or(|alarm| deadline < alarm)
        {
            group.alarm = Some(deadline);
            self.alarms.set(id.clone(), deadline);
        }
        outcome
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.alarms.next_deadline()
    }

    /// The group that is returned must be updated, which sets its next alarm.
    pub fn pop_due(&mut self, now: Instant) -> Option<Str> {
        let id = self.alarms.pop_due(now)?;
        self.groups.get_mut(&id)?.alarm = None;
        Some(id)
    }
}

impl Deref for Table {
    type Target = BTreeMap<Str, Group>;

    fn deref(&self) -> &Self::Target {
        &self.groups
    }
}
