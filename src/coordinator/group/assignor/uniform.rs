//! The uniform assignor. Members keep what they have, the rest goes to those who have least, and
//! then partitions move for as long as a move narrows a gap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use protocol::{PartitionIndex, TopicId};

use super::{Assignment, Audience, Subscriber};

/// Levelling one pool can unsettle another that shares members with it. A few rounds settle all
/// but long chains of subscriptions, which the next assignment then takes further.
const ROUNDS_MAX: usize = 16;

type Partition = (TopicId, PartitionIndex);

/// The partitions of one audience, which any of its members may hold.
struct Pool {
    members: Vec<usize>,
    /// For each of `members`, a seat. What it had comes first, and so is the last to be moved.
    held: Vec<Vec<Partition>>,
    free: Vec<Partition>,
}

pub(super) fn assign(members: &[Subscriber<'_>], mut audiences: Vec<Audience>) -> Vec<Assignment> {
    // Partitions with few possible owners are placed first, and the others fill the gaps.
    audiences.sort_by_key(|audience| audience.members.len());
    let mut loads = vec![0; members.len()];
    let mut pools = keep_current(members, &audiences, &mut loads);
    pools.iter_mut().for_each(|pool| pool.deal(&mut loads));
    for _ in 0..ROUNDS_MAX {
        if pools.iter_mut().rev().map(|pool| pool.level(&mut loads)).sum::<usize>() == 0 {
            break;
        }
    }
    let mut assignments = vec![Assignment::new(); members.len()];
    for pool in pools {
        for (member, held) in pool.members.into_iter().zip(pool.held) {
            for (topic, index) in held {
                assignments[member].entry(topic).or_default().insert(index);
            }
        }
    }
    assignments
}

fn keep_current(
    members: &[Subscriber<'_>],
    audiences: &[Audience],
    loads: &mut [usize],
) -> Vec<Pool> {
    let mut pools = Vec::new();
    // Each topic's pool, and which of its partitions are free.
    let mut topics = BTreeMap::new();
    for (pool, audience) in audiences.iter().enumerate() {
        let held = vec![Vec::new(); audience.members.len()];
        pools.push(Pool { members: audience.members.clone(), held, free: Vec::new() });
        topics.extend(audience.topics.iter().map(|&(id, count)| (id, (pool, vec![true; count]))));
    }
    for (member, subscriber) in members.iter().enumerate() {
        for (topic, indexes) in subscriber.current {
            let Some((pool, are_free)) = topics.get_mut(topic) else { continue };
            let pool = &mut pools[*pool];
            let Ok(seat) = pool.members.binary_search(&member) else { continue };
            for &index in indexes {
                if are_free.get_mut(index.0 as usize).is_some_and(std::mem::take) {
                    pool.held[seat].push((*topic, index));
                    loads[member] += 1;
                }
            }
        }
    }
    for (topic, (pool, are_free)) in topics {
        let free = (0..).zip(are_free).filter(|&(_, is_free)| is_free);
        pools[pool].free.extend(free.map(|(index, _)| (topic, PartitionIndex(index))));
    }
    pools
}

impl Pool {
    /// Gives each free partition to the member that has least. That spreads every topic too.
    fn deal(&mut self, loads: &mut [usize]) {
        let mut lightest: BinaryHeap<_> = self.seats(loads).map(Reverse).collect();
        for partition in self.free.drain(..) {
            let mut top = lightest.peek_mut().expect("an audience has a member");
            let Reverse((load, seat)) = &mut *top;
            self.held[*seat].push(partition);
            loads[self.members[*seat]] += 1;
            *load += 1;
        }
    }

    /// Moves partitions until no holder has two more than another member. Returns how many.
    fn level(&mut self, loads: &mut [usize]) -> usize {
        let least = self.seats(loads).map(|(load, _)| load).min().unwrap_or(0);
        let is_donor =
            |&(load, seat): &(usize, usize)| load > least + 1 && !self.held[seat].is_empty();
        let mut donors: BinaryHeap<_> = self.seats(loads).filter(is_donor).collect();
        if donors.is_empty() {
            return 0;
        }
        let mut by_load: BTreeSet<_> = self.seats(loads).collect();
        let mut moves = 0;
        while let Some((most, donor)) = donors.pop()
            && let Some(&(least, taker)) = by_load.first()
            && most > least + 1
        {
            let partition = self.held[donor].pop();
            self.held[taker].extend(partition);
            for (seat, old, new) in [(donor, most, most - 1), (taker, least, least + 1)] {
                by_load.remove(&(old, seat));
                by_load.insert((new, seat));
                loads[self.members[seat]] = new;
            }
            if !self.held[donor].is_empty() {
                donors.push((most - 1, donor));
            }
            moves += 1;
        }
        moves
    }

    /// Each seat, after its member's load.
    fn seats(&self, loads: &[usize]) -> impl Iterator<Item = (usize, usize)> {
        self.members.iter().map(|&member| loads[member]).zip(0..)
    }
}
