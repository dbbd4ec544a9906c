//! The latest offset of each key, within a budget of memory.
//!
//! Keys are known by a 128-bit SipHash under a secret of this one map, so nobody can choose two
//! that collide. The map is many small tables, each of which grows by itself in a few microseconds.

use std::collections::HashMap;

use foldhash::fast::FixedState;
use protocol::Offset;
use siphasher::sip128::{Hasher128, SipHasher13};

const TABLE_SLOTS_MAX: usize = 4096;
const TABLE_SLOTS_MIN: usize = 8;
/// A digest, an offset and the table's control byte.
const SLOT_BYTES: usize = size_of::<(Digest, u32)>() + 1;

/// In words that leave no padding beside an offset.
type Digest = [u32; 4];

pub(super) struct KeyMap {
    hasher: SipHasher13,
    /// They hold offsets less `first_offset`.
    tables: Vec<HashMap<Digest, u32, FixedState>>,
    table_keys_max: usize,
    first_offset: Option<Offset>,
}

impl KeyMap {
    /// Takes memory only as keys come. There will be no more of them than `keys_max`.
    pub(super) fn new(bytes_max: usize, keys_max: usize, secret: u128) -> Self {
        let slots = (bytes_max / SLOT_BYTES).max(TABLE_SLOTS_MIN);
        let table_slots = 1 << slots.min(TABLE_SLOTS_MAX).ilog2();
        // A table doubles once it is fuller than this.
        let table_keys_max = table_slots / 8 * 7;
        // With room to spare, since keys do not spread quite evenly.
        let count = (slots / table_slots).min(keys_max / (table_keys_max / 2) + 1);
        Self {
            hasher: SipHasher13::new_with_key(&secret.to_le_bytes()),
            tables: vec![HashMap::default(); count],
            table_keys_max,
            first_offset: None,
        }
    }

    /// What turns a key into the form that the other methods take.
    pub(super) fn hasher(&self) -> SipHasher13 {
        self.hasher
    }

    /// Offsets must rise from call to call. False if there is no room, which the first always has.
    pub(super) fn insert(&mut self, key: &SipHasher13, offset: Offset) -> bool {
        let Ok(delta) = u32::try_from(offset - *self.first_offset.get_or_insert(offset)) else {
            return false;
        };
        let (place, digest) = self.locate(key);
        let table = &mut self.tables[place];
        if let Some(latest) = table.get_mut(&digest) {
            *latest = delta;
        } else if table.len() < self.table_keys_max {
            table.insert(digest, delta);
        } else {
            return false;
        }
        true
    }

    pub(super) fn has_later(&self, key: &SipHasher13, offset: Offset) -> bool {
        let (place, digest) = self.locate(key);
        let latest = self.tables[place].get(&digest).zip(self.first_offset);
        latest.is_some_and(|(&delta, first_offset)| first_offset + delta.into() > offset)
    }

    /// Frees a little of the memory, and ends the map's use. False once there is none left.
    pub(super) fn release_some(&mut self) -> bool {
        self.tables.pop().is_some()
    }

    fn locate(&self, key: &SipHasher13) -> (usize, Digest) {
        let hash = key.finish128().as_u128();
        let digest = [0, 32, 64, 96].map(|shift| (hash >> shift) as u32);
        (digest[0] as usize % self.tables.len(), digest)
    }
}

#[cfg(test)]
mod tests {
    use std::hash::Hasher;

    use super::*;

    fn key(map: &KeyMap, number: i64) -> SipHasher13 {
        let mut hasher = map.hasher();
        hasher.write_i64(number);
        hasher
    }

    fn bytes(map: &KeyMap) -> usize {
        map.tables.iter().map(|table| table.capacity().div_ceil(7) * 8 * SLOT_BYTES).sum()
    }

    #[test]
    fn a_full_map_is_within_its_budget_and_still_takes_the_keys_that_it_has() {
        for budget in [200, 10_000, 1 << 20] {
            let mut map = KeyMap::new(budget, usize::MAX, 1);
            let count = (0..).take_while(|&n| map.insert(&key(&map, n), Offset(n))).count();
            assert!(bytes(&map) <= budget && count * 50 > budget, "{count} in {budget}");
            assert!(map.insert(&key(&map, 0), Offset(1 << 30)));
            assert!(map.has_later(&key(&map, 0), Offset(5)));
            assert!(map.has_later(&key(&map, 2), Offset(1)));
            assert!(!map.has_later(&key(&map, 2), Offset(2)));
            assert!(!map.has_later(&key(&map, -1), Offset(0)));
        }
    }

    #[test]
    fn few_keys_take_little_memory_however_many_records_they_have() {
        let mut map = KeyMap::new(128 << 20, usize::MAX, 1);
        assert!((0..10_000).all(|n| map.insert(&key(&map, n % 100), Offset(n))));
        assert!(bytes(&map) < 20_000);
    }

    #[test]
    fn an_offset_too_far_from_the_first_ends_the_map() {
        let mut map = KeyMap::new(1000, 10, 1);
        assert!(map.insert(&key(&map, 0), Offset(1 << 40)));
        assert!(!map.insert(&key(&map, 0), Offset((1 << 40) + (1 << 32))));
    }
}
