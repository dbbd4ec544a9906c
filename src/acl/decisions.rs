//! What one connection has been found to be allowed, so that the table is searched once.

use std::cell::RefCell;

use foldhash::HashMap;
use protocol::Str;

use super::{Acls, Edition, Operations, Policy, Resource, Subject};

/// For each type of resource. When it is reached, they are all forgotten.
pub(super) const NAMES_MAX: usize = 256;
const NAME_BYTES_MAX: usize = 255;

/// It forgets everything when the ACLs change.
pub(crate) struct Decisions {
    pub subject: Subject,
    pub(super) known: RefCell<(Edition, [HashMap<Str, Operations>; 4])>,
}

impl Decisions {
    pub fn new(subject: Subject) -> Self {
        Self { subject, known: RefCell::default() }
    }

    pub fn permitted(&self, policy: &Policy, acls: &Acls, resource: Resource<'_>) -> Operations {
        let (edition, by_type) = &mut *self.known.borrow_mut();
        if edition.follow(acls) {
            *by_type = Default::default();
        }
        let (known, name) = match resource {
            Resource::Cluster => (&mut by_type[0], ""),
            Resource::Topic(name) => (&mut by_type[1], name),
            Resource::Group(id) => (&mut by_type[2], id),
            Resource::TransactionalId(id) => (&mut by_type[3], id),
        };
        if let Some(&permitted) = known.get(name) {
            return permitted;
        }
        let permitted = policy.permitted(acls, &self.subject, resource);
        if name.len() <= NAME_BYTES_MAX {
            if known.len() == NAMES_MAX {
                known.clear();
            }
            known.insert(name.into(), permitted);
        }
        permitted
    }
}
