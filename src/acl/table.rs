//! All of a cluster's ACLs.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::{Arc, Weak};

use protocol::Str;

use super::patterns::Patterns;
use super::{Acl, Filter, Resource};

/// A clone costs a counter, and never sees later changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Acls(Arc<Table>);

/// Tells whether the ACLs have changed since it was taken, without keeping the old ones alive.
#[derive(Clone, Default)]
pub(crate) struct Edition(Weak<Table>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Table {
    /// So that a decision costs no more for other users' ACLs. Each list is sorted.
    by_principal: BTreeMap<Str, Arc<Patterns<Vec<Acl>>>>,
    /// How many each pattern has, of any principal.
    counts: Patterns<usize>,
    count: usize,
}

impl Acls {
    pub fn len(&self) -> usize {
        self.0.count
    }

    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.of(None)
    }

    /// No other can match the filter.
    pub fn candidates<'a>(&'a self, filter: &'a Filter) -> impl Iterator<Item = &'a Acl> {
        self.of(filter.principal.as_deref())
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let own = self.0.by_principal.get(&acl.principal).and_then(|own| own.get(acl));
        own.is_some_and(|list| list.binary_search(acl).is_ok())
    }

    pub fn insert(&mut self, acl: &Acl) {
        if !self.contains(acl) {
            let table = Arc::make_mut(&mut self.0);
            let own = Arc::make_mut(table.by_principal.entry(acl.principal.clone()).or_default());
            own.edit(acl, |list| list.insert(list.partition_point(|it| it < acl), acl.clone()));
            table.counts.edit(acl, |count| *count += 1);
            table.count += 1;
        }
    }

    pub fn remove(&mut self, acl: &Acl) {
        if self.contains(acl) {
            let table = Arc::make_mut(&mut self.0);
            let own = Arc::make_mut(table.by_principal.entry(acl.principal.clone()).or_default());
            own.edit(acl, |list| list.retain(|it| it != acl));
            if own.is_empty() {
                table.by_principal.remove(&acl.principal);
            }
            table.counts.edit(acl, |count| *count -= 1);
            table.count -= 1;
        }
    }

    /// Those that name this very principal, or with `None` all.
    pub(super) fn of<'a>(&'a self, principal: Option<&'a str>) -> impl Iterator<Item = &'a Acl> {
        let bound = principal.map_or(Unbounded, Included);
        let principals = self.0.by_principal.range::<str, _>((bound, bound));
        principals.flat_map(|(_, own)| own.values().flatten())
    }

    pub(super) fn covering<'a>(
        &'a self,
        principal: &str,
        resource: Resource<'a>,
    ) -> impl Iterator<Item = &'a Acl> + use<'a> {
        let own = self.0.by_principal.get(principal).into_iter();
        own.flat_map(move |own| own.covering(resource).flatten())
    }

    /// Whether any ACL, of any principal, bears on the resource.
    pub(super) fn mention(&self, resource: Resource<'_>) -> bool {
        self.0.counts.covering(resource).next().is_some()
    }
}

impl Edition {
    /// Becomes the edition of these ACLs. Returns whether it was another.
    pub fn follow(&mut self, acls: &Acls) -> bool {
        // While a weak reference exists, no change is made in place and the address is not reused.
        let has_changed = self.0.as_ptr() != Arc::as_ptr(&acls.0);
        if has_changed {
            self.0 = Arc::downgrade(&acls.0);
        }
        has_changed
    }
}
