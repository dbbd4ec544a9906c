//! A group's members, by member id and by the instance id of the static ones.

use std::ops::Deref;

use protocol::{ErrorCode, Str};

use super::weighed::{Weigh, Weighed};

/// A member's timeouts and waiting requests, which are too brief to weigh one by one.
const ATTENDANCE_BYTES: usize = 1024;

/// It dereferences to the members, for reading.
#[derive(Debug)]
pub(super) struct Roster<M> {
    members: Weighed<Str, M>,
    instances: Weighed<Str, Str>,
}

pub(super) trait Enrolled: Weigh {
    fn instance_id(&self) -> Option<&Str>;
}

impl<M: Enrolled> Roster<M> {
    /// Inserts or removes, and returns the member that there was.
    pub fn set(&mut self, id: &Str, member: Option<M>) -> Option<M> {
        let instance_id = member.as_ref().and_then(M::instance_id).cloned();
        let old = self.members.set(id.clone(), member);
        if let Some(instance_id) = old.as_ref().and_then(M::instance_id)
            && self.instances.get(instance_id) == Some(id)
        {
            self.instances.remove(instance_id);
        }
        if let Some(instance_id) = instance_id {
            self.instances.insert(instance_id, id.clone());
        }
        old
    }

    /// The change must leave the instance id alone.
    pub fn update(&mut self, id: &Str, change: impl FnOnce(&mut M)) {
        self.members.update(id, change);
    }

    /// The id of the static member that has this instance id.
    pub fn holder(&self, instance_id: Option<&Str>) -> Option<&Str> {
        self.instances.get(instance_id?)
    }

    pub fn identify(&self, id: &Str, instance_id: Option<&Str>) -> Result<&M, ErrorCode> {
        match (instance_id, self.holder(instance_id)) {
            (Some(_), None) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            (_, Some(holder)) if holder != id => Err(ErrorCode::FENCED_INSTANCE_ID),
            _ => self.members.get(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    /// Who leaves. An administrator names a static member by its instance id alone.
    pub fn leaver(&self, id: &Str, instance_id: Option<&Str>) -> Result<Str, ErrorCode> {
        let id = self.holder(instance_id).filter(|_| id.is_empty()).unwrap_or(id);
        self.identify(id, instance_id).map(|_| id.clone())
    }

    pub fn bytes(&self) -> usize {
        self.members.bytes() + self.instances.bytes() + self.members.len() * ATTENDANCE_BYTES
    }

    /// How much more it would take with this member, which replaces any of the same instance id.
    pub fn growth(&self, id: &Str, member: &M) -> usize {
        let old_id = self.holder(member.instance_id()).unwrap_or(id);
        let attendance = if self.members.contains_key(old_id) { 0 } else { ATTENDANCE_BYTES };
        self.members.growth(old_id, member) + attendance + id.len().saturating_sub(old_id.len())
    }
}

impl<M> Default for Roster<M> {
    fn default() -> Self {
        Self { members: Weighed::default(), instances: Weighed::default() }
    }
}

impl<M> Deref for Roster<M> {
    type Target = Weighed<Str, M>;

    fn deref(&self) -> &Weighed<Str, M> {
        &self.members
    }
}
