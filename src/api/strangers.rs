//! The connections of a secured listener that have yet to show who they are. They may have only a
//! part of the places, and those of one address cannot keep another's out.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_channel::oneshot;

/// In a full house, one that has waited this long gives way to a newcomer.
const PATIENCE: Duration = Duration::from_secs(2);

/// The acceptor adds to them, and the shards take them out.
#[derive(Clone, Default)]
pub(super) struct Strangers(Arc<Mutex<Crowd>>);

/// They are numbered as they come.
#[derive(Default)]
struct Crowd {
    next_number: u64,
    by_number: BTreeMap<u64, Entry>,
    by_address: BTreeMap<IpAddr, BTreeSet<u64>>,
}

struct Entry {
    address: IpAddr,
    since: Instant,
    /// Dropping it turns the connection out.
    _stay: oneshot::Sender<()>,
}

/// Counts as one of them until dropped.
pub(super) struct Stranger {
    among: Strangers,
    number: u64,
    stay: oneshot::Receiver<()>,
}

impl Strangers {
    /// Returns the newcomer unless it is refused, and whether there were too many: it, or another,
    /// has then lost its place.
    pub(super) fn enter(
        &self,
        address: IpAddr,
        count_max: usize,
        now: Instant,
    ) -> (Option<Stranger>, bool) {
        let mut crowd = self.crowd();
        let is_full = crowd.by_number.len() >= count_max;
        if is_full {
            let Some(number) = crowd.who_gives_way(address, now) else { return (None, true) };
            crowd.remove(number);
        }
        let (number, (_stay, stay)) = (crowd.next_number, oneshot::channel());
        crowd.next_number += 1;
        crowd.by_number.insert(number, Entry { address, since: now, _stay });
        crowd.by_address.entry(address).or_default().insert(number);
        (Some(Stranger { among: self.clone(), number, stay }), is_full)
    }

    fn crowd(&self) -> MutexGuard<'_, Crowd> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Crowd {
    /// Those that are nearly through stay, so that a crowd of honest clients gets in by and by.
    fn who_gives_way(&self, newcomer: IpAddr, now: Instant) -> Option<u64> {
        let own_count = self.by_address.get(&newcomer).map_or(0, BTreeSet::len);
        let most = self.by_address.values().max_by_key(|numbers| numbers.len())?;
        if most.len() > own_count + 1 {
            return most.last().copied();
        }
        let oldest = match self.by_address.get(&newcomer) {
            Some(own) => own.first(),
            None => self.by_number.keys().next(),
        };
        oldest.copied().filter(|number| now >= self.by_number[number].since + PATIENCE)
    }

    fn remove(&mut self, number: u64) {
        if let Some(Entry { address, .. }) = self.by_number.remove(&number)
            && let Some(numbers) = self.by_address.get_mut(&address)
            && numbers.remove(&number)
            && numbers.is_empty()
        {
            self.by_address.remove(&address);
        }
    }
}

impl Stranger {
    /// Ends when it has had to give way.
    pub(super) async fn turned_out(mut self) {
        _ = (&mut self.stay).await;
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        self.among.crowd().remove(self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNT_MAX: usize = 4;

    fn enter(strangers: &Strangers, host: u8, now: Instant) -> Option<Stranger> {
        strangers.enter(IpAddr::from([10, 0, 0, host]), COUNT_MAX, now).0
    }

    fn staying(crowd: &mut [Stranger]) -> Vec<bool> {
        crowd.iter_mut().map(|it| it.stay.try_recv().is_ok()).collect()
    }

    #[test]
    fn the_address_that_has_most_gives_way_and_turns_nobody_out() {
        let (strangers, now) = (Strangers::default(), Instant::now());
        let mut crowd = [1, 1, 1, 1].map(|host| enter(&strangers, host, now).unwrap());
        assert!(enter(&strangers, 1, now).is_none());
        let mut others = [2, 2].map(|host| enter(&strangers, host, now).unwrap());
        assert_eq!(staying(&mut crowd), [true, true, false, false]);
        assert!([1, 2].into_iter().all(|host| enter(&strangers, host, now).is_none()));

        assert!(enter(&strangers, 2, now + PATIENCE).is_some());
        assert_eq!(staying(&mut crowd), [true, true, false, false]);
        assert_eq!(staying(&mut others), [false, true]);
        drop((crowd, others));
        assert!(strangers.crowd().by_address.is_empty());
    }

    #[test]
    fn among_equals_only_the_slow_give_way() {
        let (strangers, now) = (Strangers::default(), Instant::now());
        let mut crowd = [1, 2, 3, 4].map(|host| enter(&strangers, host, now).unwrap());
        assert!(enter(&strangers, 5, now).is_none());
        assert!(enter(&strangers, 5, now + PATIENCE).is_some());
        assert_eq!(staying(&mut crowd), [false, true, true, true]);
    }
}
