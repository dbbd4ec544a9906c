//! When a broker moves partitions between its shards by itself, and which. No I/O.
//!
//! Busy time says that a shard is hot, and the partitions' traffic says what to move. Three things
//! keep partitions from going to and fro: the same shard must be hot for several samples, a move
//! must narrow the gap, and a partition that has moved rests.

use std::collections::BTreeMap;

use crate::metadata::PartitionId;
use crate::node::load::{ShardLoad, Traffic};
use crate::node::view::ShardId;

const HOT_SAMPLES_MIN: u32 = 5;
const REST_SAMPLES: u64 = 60;
/// For each round.
const MOVES_MAX: usize = 32;

/// How many times as busy as another a shard must be to give it partitions, and how many times its
/// work theirs must be.
const BUSY_RATIO_MIN: f64 = 1.1;
const WORK_RATIO_MIN: f64 = 1.5;

/// This many bytes cost a shard about as much as one more request.
const BYTES_PER_REQUEST: f64 = 16.0 * 1024.0;

pub(in crate::node::control) struct Balancer {
    busy_min: f64,
    samples: u64,
    streak: Option<Streak>,
    /// With the sample at which each has moved.
    resting: BTreeMap<PartitionId, u64>,
}

/// The sums of the samples for which one shard has been hot.
struct Streak {
    shard: usize,
    samples: u32,
    heats: Vec<Heat>,
    /// Of the hot shard's partitions.
    works: BTreeMap<PartitionId, f64>,
}

#[derive(Clone, Copy, Default)]
struct Heat {
    busy: f64,
    work: f64,
}

impl Heat {
    fn of(load: &ShardLoad) -> Self {
        Self { busy: load.busy, work: load.traffic.values().map(work).sum() }
    }

    fn far_exceeds(self, other: Self) -> bool {
        self.busy > other.busy * BUSY_RATIO_MIN && self.work > other.work * WORK_RATIO_MIN
    }
}

fn work(traffic: &Traffic) -> f64 {
    traffic.requests as f64 + (traffic.bytes_in + traffic.bytes_out) as f64 / BYTES_PER_REQUEST
}

impl Balancer {
    /// A shard that is less busy than `busy_min` is never hot.
    pub(in crate::node::control) fn new(busy_min: f64) -> Self {
        Self { busy_min, samples: 0, streak: None, resting: BTreeMap::new() }
    }

    /// Takes in a sample of every shard, and returns the moves to make.
    pub(in crate::node::control) fn observe(
        &mut self,
        loads: &[ShardLoad],
        may_move: impl Fn(PartitionId, ShardId) -> bool,
    ) -> Vec<(PartitionId, ShardId)> {
        self.samples += 1;
        self.resting.retain(|_, moved_at| self.samples < *moved_at + REST_SAMPLES);
        let heats: Vec<_> = loads.iter().map(Heat::of).collect();
        let is_hot = |&shard: &usize| {
            heats[shard].busy >= self.busy_min
                && heats.iter().any(|&it| heats[shard].far_exceeds(it))
        };
        let hottest = (0..heats.len())
            .filter(is_hot)
            .max_by(|&a, &b| heats[a].busy.total_cmp(&heats[b].busy));
        // Two hot shards may take turns at being the hottest.
        let streak = self.streak.take().filter(|streak| is_hot(&streak.shard));
        let Some(mut streak) = streak.or(hottest.map(|shard| Streak::new(shard, heats.len())))
        else {
            return Vec::new();
        };
        streak.add(loads, &heats);
        if streak.samples < HOT_SAMPLES_MIN {
            self.streak = Some(streak);
            return Vec::new();
        }
        let moves = streak.relieve(|id, to| !self.resting.contains_key(&id) && may_move(id, to));
        self.resting.extend(moves.iter().map(|&(id, _)| (id, self.samples)));
        // A shard that cannot be helped must not keep another from being seen to.
        let next = (1..heats.len()).map(|step| (streak.shard + step) % heats.len()).find(is_hot);
        self.streak = next.filter(|_| moves.is_empty()).map(|it| Streak::new(it, heats.len()));
        moves
    }
}

impl Streak {
    fn new(shard: usize, shard_count: usize) -> Self {
        Self {
            shard,
            samples: 0,
            heats: vec![Heat::default(); shard_count],
            works: BTreeMap::new(),
        }
    }

    fn add(&mut self, loads: &[ShardLoad], heats: &[Heat]) {
        self.samples += 1;
        for (sum, heat) in self.heats.iter_mut().zip(heats) {
            *sum = Heat { busy: sum.busy + heat.busy, work: sum.work + heat.work };
        }
        for (&id, traffic) in &loads[self.shard].traffic {
            *self.works.entry(id).or_default() += work(traffic);
        }
    }

    /// Gives the partitions, heaviest first, each to the cool shard that has the least work by then.
    fn relieve(
        &self,
        may_move: impl Fn(PartitionId, ShardId) -> bool,
    ) -> Vec<(PartitionId, ShardId)> {
        let hot = self.heats[self.shard];
        let cool = || (0..self.heats.len()).filter(|&shard| hot.far_exceeds(self.heats[shard]));
        let mut works: Vec<_> = self.heats.iter().map(|heat| heat.work).collect();
        let mut partitions: Vec<_> = self.works.iter().map(|(&id, &work)| (id, work)).collect();
        partitions.sort_by(|a, b| b.1.total_cmp(&a.1));
        partitions.retain(|&(_, work)| work * 1000.0 >= hot.work);

        let mut moves = Vec::new();
        for (id, work) in partitions {
            let takers = cool().filter(|&shard| may_move(id, ShardId(shard)));
            if let Some(to) = takers.min_by(|&a, &b| works[a].total_cmp(&works[b]))
                // A move that took the whole gap would only turn it round.
                && work <= (works[self.shard] - works[to]) * 0.75
                && moves.len() < MOVES_MAX
            {
                works[self.shard] -= work;
                works[to] += work;
                moves.push((id, ShardId(to)));
            }
        }
        moves
    }
}

#[cfg(test)]
mod tests {
    use protocol::PartitionIndex;

    use super::*;

    /// A broker whose shards are each fully busy with 1,000 requests a second.
    struct Rig {
        balancer: Balancer,
        shard_count: usize,
        /// By partition: its shard, and its requests for each second.
        partitions: Vec<(usize, u64)>,
        pinned: Vec<i32>,
    }

    impl Rig {
        fn new(shard_count: usize, partitions: &[(usize, u64)]) -> Self {
            let partitions = partitions.to_vec();
            Self { balancer: Balancer::new(0.4), shard_count, partitions, pinned: Vec::new() }
        }

        /// Returns how many moves were made.
        fn run(&mut self, samples: u64) -> usize {
            (0..samples).map(|_| self.sample()).sum()
        }

        fn sample(&mut self) -> usize {
            let mut loads = vec![ShardLoad::default(); self.shard_count];
            for (index, &(shard, requests)) in (0..).map(PartitionIndex).zip(&self.partitions) {
                let id = PartitionId { index, ..PartitionId::default() };
                loads[shard].traffic.insert(id, Traffic { requests, ..Traffic::default() });
                loads[shard].busy += requests as f64 / 1000.0;
            }
            let moves = self.balancer.observe(&loads, |id, _| !self.pinned.contains(&id.index.0));
            moves.iter().for_each(|(id, to)| self.partitions[id.index.0 as usize].0 = to.0);
            moves.len()
        }

        fn totals(&self) -> Vec<u64> {
            let of = |shard| self.partitions.iter().filter(move |it| it.0 == shard).map(|it| it.1);
            (0..self.shard_count).map(|shard| of(shard).sum()).collect()
        }
    }

    #[test]
    fn a_shard_that_stays_hot_is_relieved_in_one_round() {
        let mut rig = Rig::new(3, &[(0, 100); 9]);
        assert_eq!(rig.run(4), 0);
        assert_eq!(rig.run(1), 6);
        assert_eq!(rig.totals(), [300, 300, 300]);
        assert_eq!(rig.run(200), 0);
    }

    #[test]
    fn bursts_move_nothing() {
        let mut rig = Rig::new(2, &[(0, 0); 4]);
        for requests in [200, 0].repeat(10) {
            rig.partitions.iter_mut().for_each(|partition| partition.1 = requests);
            assert_eq!(rig.run(4), 0);
        }
    }

    #[test]
    fn nothing_moves_where_nothing_would_be_gained() {
        let lightly_loaded: &[_] = &[(0, 100), (0, 100), (0, 100)];
        let one_hot_partition = &[(0, 900)];
        let odd_number = &[(0, 300), (0, 300), (1, 300)];
        let nearly_even = &[(0, 700), (0, 100), (1, 600)];
        for partitions in [lightly_loaded, one_hot_partition, odd_number, nearly_even] {
            assert_eq!(Rig::new(2, partitions).run(100), 0, "{partitions:?}");
        }
    }

    #[test]
    fn a_pinned_partition_stays_and_the_others_leave() {
        let mut rig = Rig::new(2, &[(0, 400), (0, 200), (0, 200)]);
        rig.pinned.push(0);
        rig.run(5);
        assert_eq!(rig.partitions, [(0, 400), (1, 200), (1, 200)]);
    }

    #[test]
    fn a_shard_that_cannot_be_helped_does_not_hide_one_that_can() {
        let mut rig = Rig::new(3, &[(0, 950), (1, 400), (1, 400)]);
        rig.run(10);
        assert_eq!(rig.totals(), [950, 400, 400]);
    }

    #[test]
    fn a_partition_that_has_moved_rests() {
        let mut rig = Rig::new(2, &[(0, 300), (0, 300), (1, 0)]);
        rig.pinned.extend([1, 2]);
        assert_eq!(rig.run(5), 1);
        (rig.partitions[1].1, rig.partitions[2].1) = (0, 500);
        assert_eq!(rig.run(REST_SAMPLES - 1), 0);
        assert_eq!(rig.run(5), 1);
    }

    #[test]
    fn any_steady_load_comes_to_rest_and_no_shard_ends_hotter_than_the_hottest_began() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (shard_count, count) = (rng.usize(2..6), rng.usize(1..30));
            let draw = |_| (rng.usize(..shard_count) / 2, rng.u64(..20).pow(2));
            let mut rig = Rig::new(shard_count, &Vec::from_iter((0..count).map(draw)));
            let hottest = rig.totals().into_iter().max();
            rig.run(300);
            assert_eq!(rig.run(130), 0, "seed {seed}");
            assert!(rig.totals().into_iter().max() <= hottest, "seed {seed}");
        }
    }
}
