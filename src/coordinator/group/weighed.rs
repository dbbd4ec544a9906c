//! Maps that know how much memory they take.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Deref;

use bytes::Bytes;
use protocol::{PartitionIndex, ProducerId, Str, TopicId};

/// A B-tree allocates this many entries at a time, and its nodes may be half empty.
const NODE_ENTRIES: usize = 11;
/// What shared text and bytes keep beside their contents.
const COUNTER_BYTES: usize = 24;

/// It dereferences to the map, for reading.
#[derive(Debug)]
pub(super) struct Weighed<K, V> {
    map: BTreeMap<K, V>,
    heap_bytes: usize,
}

/// How many there are of each key.
pub(super) type Tally<K> = Weighed<K, usize>;

pub(super) trait Weigh {
    /// An estimate of the memory that the value points to.
    fn heap_bytes(&self) -> usize;
}

/// The memory of a B-tree's nodes.
pub(super) fn tree_bytes<T>(len: usize) -> usize {
    if len == 0 { 0 } else { (2 * len + NODE_ENTRIES) * size_of::<T>() }
}

impl<K: Ord + Weigh, V: Weigh> Weighed<K, V> {
    pub fn bytes(&self) -> usize {
        tree_bytes::<(K, V)>(self.map.len()) + self.heap_bytes
    }

    /// How much more it would take with this entry.
    pub fn growth(&self, key: &K, value: &V) -> usize {
        match self.map.get(key) {
            Some(old) => value.heap_bytes().saturating_sub(old.heap_bytes()),
            None => 2 * size_of::<(K, V)>() + key.heap_bytes() + value.heap_bytes(),
        }
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.heap_bytes += value.heap_bytes();
        match self.map.entry(key) {
            Entry::Occupied(mut entry) => {
                self.heap_bytes -= entry.get().heap_bytes();
                Some(entry.insert(value))
            }
            Entry::Vacant(entry) => {
                self.heap_bytes += entry.key().heap_bytes();
                entry.insert(value);
                None
            }
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let (key, value) = self.map.remove_entry(key)?;
        self.heap_bytes -= key.heap_bytes() + value.heap_bytes();
        if self.map.is_empty() {
            // An emptied B-tree keeps its root.
            self.map = BTreeMap::new();
        }
        Some(value)
    }

    /// Inserts or removes, and returns the value that there was.
    pub fn set(&mut self, key: K, value: Option<V>) -> Option<V> {
        match value {
            Some(value) => self.insert(key, value),
            None => self.remove(&key),
        }
    }

    pub fn update<T>(&mut self, key: &K, change: impl FnOnce(&mut V) -> T) -> Option<T> {
        let value = self.map.get_mut(key)?;
        self.heap_bytes -= value.heap_bytes();
        let outcome = change(value);
        self.heap_bytes += value.heap_bytes();
        Some(outcome)
    }
}

impl<K: Ord + Weigh + Clone> Tally<K> {
    pub fn count(&self, key: &K) -> usize {
        self.map.get(key).copied().unwrap_or(0)
    }

    pub fn add<'a>(&mut self, keys: impl IntoIterator<Item = &'a K>)
    where
        K: 'a,
    {
        for key in keys {
            if self.update(key, |count| *count += 1).is_none() {
                self.insert(key.clone(), 1);
            }
        }
    }

    pub fn subtract<'a>(&mut self, keys: impl IntoIterator<Item = &'a K>)
    where
        K: 'a,
    {
        for key in keys {
            if self.update(key, |count| std::mem::replace(count, *count - 1)) == Some(1) {
                self.remove(key);
            }
        }
    }
}

impl<K, V> Default for Weighed<K, V> {
    fn default() -> Self {
        Self { map: BTreeMap::new(), heap_bytes: 0 }
    }
}

impl<K, V> Deref for Weighed<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &BTreeMap<K, V> {
        &self.map
    }
}

macro_rules! weightless {
    ($($type:ty),*) => {$(
        impl Weigh for $type {
            fn heap_bytes(&self) -> usize {
                0
            }
        }
    )*};
}

weightless!((), u64, usize, PartitionIndex, ProducerId, TopicId);

impl Weigh for Str {
    fn heap_bytes(&self) -> usize {
        if self.is_heap_allocated() { COUNTER_BYTES + self.len() } else { 0 }
    }
}

impl Weigh for Bytes {
    fn heap_bytes(&self) -> usize {
        if self.is_empty() { 0 } else { COUNTER_BYTES + self.len() }
    }
}

impl<T: Weigh> Weigh for Option<T> {
    fn heap_bytes(&self) -> usize {
        self.as_ref().map_or(0, T::heap_bytes)
    }
}

impl<T: Weigh> Weigh for Vec<T> {
    fn heap_bytes(&self) -> usize {
        self.iter().map(|element| size_of::<T>() + element.heap_bytes()).sum()
    }
}

impl<A: Weigh, B: Weigh> Weigh for (A, B) {
    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes() + self.1.heap_bytes()
    }
}
