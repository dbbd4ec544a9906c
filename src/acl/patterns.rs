//! A map from resource patterns, which finds those that cover a name without trying them all.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use protocol::Str;

use super::binding::{PatternType, ResourceType};
use super::{Acl, Resource};

/// It holds no value that is `T::default()`, so equal contents make equal maps.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Patterns<T>(BTreeMap<(ResourceType, PatternType), BTreeMap<Str, T>>);

impl<T: Default + PartialEq> Patterns<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values().flat_map(BTreeMap::values)
    }

    /// The value of this ACL's pattern.
    pub fn get(&self, acl: &Acl) -> Option<&T> {
        self.0.get(&(acl.resource_type, acl.pattern_type))?.get(&acl.name)
    }

    pub fn edit(&mut self, acl: &Acl, edit: impl FnOnce(&mut T)) {
        let names = self.0.entry((acl.resource_type, acl.pattern_type)).or_default();
        let value = names.entry(acl.name.clone()).or_default();
        edit(value);
        if *value == T::default() {
            names.remove(&acl.name);
            self.0.retain(|_, names| !names.is_empty());
        }
    }

    pub fn covering<'a>(&'a self, resource: Resource<'a>) -> impl Iterator<Item = &'a T> {
        let (resource_type, name) = resource.parts();
        let names = |pattern_type| self.0.get(&(resource_type, pattern_type)).into_iter();
        let literal = names(PatternType::Literal).flat_map(move |it| [it.get(name), it.get("*")]);
        let prefixed = names(PatternType::Prefixed).flat_map(move |it| prefixes_of(name, it));
        literal.flatten().chain(prefixed)
    }
}

/// Goes backwards from the name. At a key that is no prefix, it leaps to what the two share.
fn prefixes_of<'a, T>(name: &'a str, map: &'a BTreeMap<Str, T>) -> impl Iterator<Item = &'a T> {
    let mut end = Included(name);
    std::iter::from_fn(move || {
        loop {
            let (key, value) = map.range::<str, _>((Unbounded, end)).next_back()?;
            let shared = key.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
            if shared == key.len() {
                end = Excluded(key.as_str());
                return Some(value);
            }
            end = Included(&name[..name.floor_char_boundary(shared)]);
        }
    })
}
