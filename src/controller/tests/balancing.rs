//! The balancer on made-up clusters, whose brokers report their load and finish moves in any order.

use std::collections::{BTreeMap, BTreeSet};

use futures_lite::future::block_on;
use protocol::balance::Standing;

use super::reassignments::{reassign, stand, unregister};
use super::*;
use crate::controller::balancer::{
    self, Aim, LoadReport, Observer, Outlook, Plan, Rate, Space, Step,
};

const SETTINGS: &[(&str, &str)] = &[
    ("broker.session.timeout.ms", "2000000000"),
    ("auto.leader.rebalance.enable", "false"),
    ("shard.balancer.grace.ms", "100000"),
];
const COPIES_MAX: usize = 4;
const MIB: u64 = 1 << 20;

struct World {
    cluster: Cluster,
    observer: Observer,
    random: fastrand::Rng,
    /// A partition that is not here is empty and idle.
    loads: BTreeMap<PartitionId, (u64, Rate)>,
    /// A broker that is not here has no limit.
    disk_bytes: BTreeMap<BrokerId, u64>,
    /// By how much a reported rate may be off.
    noise: f64,
    /// Every step so far, and whether it was a copy.
    steps: Vec<(Step, bool)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Holding {
    replicas: u64,
    leaders: u64,
    used_bytes: u64,
    traffic: u64,
}

impl World {
    fn new(brokers: i32, seed: u64) -> Self {
        let (observer, loads, disk_bytes, steps) = Default::default();
        let (cluster, random) = (Cluster::new(brokers, SETTINGS), fastrand::Rng::with_seed(seed));
        Self { cluster, observer, random, loads, disk_bytes, noise: 0.0, steps }
    }

    /// A topic `a` on these replicas, which the balancer may move.
    fn lay_out(&mut self, replicas: &[&[i32]]) -> Vec<PartitionId> {
        self.cluster.add(laid_out(replicas, None));
        self.cluster.handle(reassignments::release(None, None));
        self.cluster.image.partitions().map(|(id, _)| id).collect()
    }

    fn holdings(&self) -> BTreeMap<BrokerId, Holding> {
        let image = &self.cluster.image;
        let mut all = BTreeMap::from_iter(image.brokers().map(|it| (it.id, Holding::default())));
        for (id, state) in image.partitions() {
            let (size_bytes, rate) = self.loads.get(&id).copied().unwrap_or_default();
            for &broker in &state.replicas {
                let (holding, leads) = (all.entry(broker).or_default(), state.leader == broker);
                holding.replicas += 1;
                holding.leaders += u64::from(leads);
                holding.used_bytes += size_bytes;
                holding.traffic += if leads { rate.total() } else { rate.bytes_in };
            }
        }
        all
    }

    /// The least and the most that a running broker has.
    fn range(&self, of: fn(&Holding) -> u64) -> (u64, u64) {
        let holdings = self.holdings().into_iter().filter(|&(id, _)| self.is_running(id));
        let values = BTreeSet::from_iter(holdings.map(|(_, holding)| of(&holding)));
        (*values.first().unwrap(), *values.last().unwrap())
    }

    fn is_running(&self, id: BrokerId) -> bool {
        self.cluster.image.broker(id).is_some_and(|it| it.status == BrokerStatus::Active)
    }

    /// One interval passes, in which every running broker reports.
    fn look(&mut self) -> Outlook {
        let config = self.cluster.image.layers(&self.cluster.controller.settings).balancer();
        self.cluster.now += config.interval;
        let mut reports = BTreeMap::new();
        for (id, holding) in self.holdings().into_iter().filter(|&(id, _)| self.is_running(id)) {
            let total_bytes = self.disk_bytes.get(&id).copied().unwrap_or(0);
            let space = Space { used_bytes: holding.used_bytes, total_bytes };
            let rate = Rate { bytes_in: holding.traffic, bytes_out: 0 };
            reports.insert(id, LoadReport { id, space, rate, ..LoadReport::default() });
        }
        for (id, state) in self.cluster.image.partitions() {
            let Some(report) = reports.get_mut(&state.leader) else { continue };
            let (size_bytes, rate) = self.loads.get(&id).copied().unwrap_or_default();
            let factor = 1.0 + self.noise * (2.0 * self.random.f64() - 1.0);
            let [bytes_in, bytes_out] =
                [rate.bytes_in, rate.bytes_out].map(|it| (it as f64 * factor) as u64);
            report.sizes.push((id, size_bytes));
            report.rates.extend((rate.total() > 0).then_some((id, Rate { bytes_in, bytes_out })));
        }
        let Cluster { image, now, .. } = &self.cluster;
        reports.into_values().for_each(|report| self.observer.report(image, &config, report, *now));
        self.observer.outlook(image, config, *now)
    }

    /// Returns whether all is still.
    fn round(&mut self) -> bool {
        let (outlook, before) = (self.look(), self.cluster.image.clone());
        let plan = block_on(balancer::plan(&before, &outlook, &mut async || {}));
        self.observer.carried_out(&plan, self.cluster.now);
        let records = self.cluster.controller.carry_out(&before, &plan);
        self.cluster.apply(records);
        self.check(&before, &plan);
        self.make_progress(0.6);
        plan == Plan::default()
    }

    /// What every plan must keep to.
    fn check(&mut self, before: &Image, plan: &Plan) {
        let crowding = |replicas: &[BrokerId]| {
            let racks =
                Vec::from_iter(replicas.iter().filter_map(|&id| before.broker(id)?.rack.as_ref()));
            racks
                .iter()
                .map(|rack| racks.iter().filter(|&other| other == rack).count() - 1)
                .sum::<usize>()
        };
        for step in &plan.steps {
            let old = before.partition(step.partition).unwrap();
            assert_eq!(plan.steps.iter().filter(|it| it.partition == step.partition).count(), 1);
            assert!(!old.is_pinned, "{step:?}");
            assert_eq!(BTreeSet::from_iter(&step.target).len(), old.origin().count(), "{step:?}");
            let is_repair = step.aim <= Aim::Rebuild;
            assert!(is_repair || crowding(&step.target) <= crowding(&old.replicas), "{step:?}");
            assert!(is_repair || old.isr.len() == old.replicas.len(), "{step:?}");
            self.steps
                .push((step.clone(), step.target.iter().any(|id| !old.replicas.contains(id))));
        }
        let (mut copies, holdings) = (BTreeMap::<_, usize>::new(), self.holdings());
        for (id, state) in self.cluster.image.partitions().filter(|(_, it)| it.is_balancers_move())
        {
            let Some(&to) = state.adding.iter().find(|id| !state.isr.contains(id)) else {
                continue;
            };
            if state.leader == BrokerId::NONE {
                continue;
            }
            *copies.entry(("to", to)).or_default() += 1;
            *copies.entry(("from", state.leader)).or_default() += 1;
            if let Some(total) = self.disk_bytes.get(&to)
                && !before.partition(id).unwrap().is_moving()
            {
                assert!(holdings[&to].used_bytes * 100 <= total * 80, "{state:?}");
            }
        }
        assert!(copies.values().all(|&count| count <= COPIES_MAX), "{copies:?}");
    }

    /// Each replica that is behind catches up, and each hand-off ends, with this chance.
    fn make_progress(&mut self, chance: f64) {
        let image = self.cluster.image.clone();
        for (id, old) in image.partitions().filter(|(_, it)| it.leader != BrokerId::NONE) {
            for behind in old.replicas.iter().filter(|id| !old.isr.contains(id)) {
                if self.is_running(*behind) && self.random.f64() < chance {
                    self.cluster.admit(id, behind.0);
                }
            }
            if old.successor != BrokerId::NONE && self.random.f64() < chance {
                self.cluster.change(id, Change::HandOff);
            }
            let in_sync = self.cluster.image.partition(id).unwrap().isr.len();
            assert!(in_sync >= old.origin().filter(|id| old.isr.contains(id)).count(), "{old:?}");
        }
    }

    /// Until it has been still for longer than any of its waits.
    #[track_caller]
    fn settle(&mut self) {
        let mut still_rounds = 0;
        for _ in 0..1000 {
            still_rounds = if self.round() { still_rounds + 1 } else { 0 };
            if still_rounds == 25 {
                return;
            }
        }
        panic!("it is still moving: {:?}", self.steps.last());
    }

    fn copies(&self) -> usize {
        self.steps.iter().filter(|(_, is_copy)| *is_copy).count()
    }

    /// Partitions of one factor, most of them on the first brokers.
    fn scatter(&mut self, brokers: i32, factor: usize, count: usize) -> Vec<PartitionId> {
        let mut draw = || {
            let mut all = Vec::from_iter(1..=brokers);
            all.sort_by_cached_key(|&id| self.random.i32(..=id * 10));
            all[..factor].to_vec()
        };
        let replicas = Vec::from_iter((0..count).map(|_| draw()));
        self.lay_out(&Vec::from_iter(replicas.iter().map(Vec::as_slice)))
    }
}

#[test]
fn any_cluster_ends_even_with_its_racks_apart() {
    for seed in 0..25 {
        let mut world = World::new(0, seed);
        let (racks, each) = (world.random.i32(1..=4), world.random.i32(1..=3));
        let brokers = racks * each;
        (1..=brokers).for_each(|id| world.cluster.join(id, Some(&(id % racks).to_string())));
        let factor = world.random.usize(1..=3.min(brokers as usize));
        let count = world.random.usize(1..60);
        world.scatter(brokers, factor, count);
        world.settle();

        for (_, state) in world.cluster.image.partitions() {
            let own = BTreeSet::from_iter(state.replicas.iter().map(|id| id.0 % racks));
            assert_eq!(own.len(), factor.min(racks as usize), "seed {seed}: {state:?}");
            assert_eq!(state.leader, state.replicas[0], "seed {seed}");
        }
        for (least, most) in [world.range(|it| it.replicas), world.range(|it| it.leaders)] {
            assert!(most - least <= (most / 20).max(1), "seed {seed}: {:?}", world.holdings());
        }
    }
}

#[test]
fn any_cluster_comes_to_rest_and_no_noise_makes_it_swing() {
    let mut aims = BTreeSet::new();
    for seed in 0..25 {
        let mut world = World::new(0, seed);
        let (brokers, racks) = (world.random.i32(5..=8), world.random.u8(1..=4));
        for id in 1..=brokers {
            world.cluster.join(id, Some(&world.random.u8(..racks).to_string()));
            world.disk_bytes.insert(BrokerId(id), world.random.u64(500..3000) * MIB);
        }
        let factor = world.random.usize(1..=3);
        for id in world.scatter(brokers, factor, 30) {
            let bytes_in = (world.random.f64().powi(4) * 20e6) as u64;
            let rate = Rate { bytes_in, bytes_out: bytes_in * world.random.u64(1..5) };
            world.loads.insert(id, (world.random.u64(..100) * MIB, rate));
        }
        let pinned = world.cluster.image.partitions().next().unwrap().1.replicas.clone();
        world.cluster.handle(reassign(0, Some(&Vec::from_iter(pinned.iter().map(|id| id.0)))));
        (0..world.random.usize(..8)).for_each(|_| _ = world.round());
        let victim = world.random.i32(1..=brokers);
        match seed % 3 {
            0 => _ = world.cluster.kill(victim),
            1 => _ = world.cluster.handle(stand(victim, Standing::Leaving)),
            _ => {}
        }
        world.settle();
        aims.extend(world.steps.drain(..).map(|(step, _)| step.aim));
        assert!((0..30).all(|_| world.round()), "seed {seed}: {:?}", world.steps);

        // Noise may tip a gap over the edge of the slack. What follows must be a true gain.
        let spread = |world: &World| -> u128 {
            world.holdings().values().map(|it| u128::from(it.traffic).pow(2)).sum()
        };
        world.noise = 0.1;
        for _ in 0..3 {
            let before = spread(&world);
            world.settle();
            let steps = std::mem::take(&mut world.steps);
            assert!(steps.is_empty() || spread(&world) < before, "seed {seed}: {steps:?}");
        }
    }
    assert!(aims.range(Aim::Decommission..).count() == 7, "{aims:?}");
}

#[test]
fn a_new_broker_gets_its_share_of_each_topic_by_the_fewest_copies() {
    let mut world = World::new(3, 0);
    let topics = ["a", "b"].map(|name| world.cluster.add(topic(name, 12, 3)));
    world.settle();
    assert_eq!(world.steps, []);

    world.cluster.join(4, None);
    assert!((0..4).any(|_| !world.round()), "it begins within 20 s");
    world.settle();
    assert_eq!((world.range(|it| it.replicas), world.range(|it| it.leaders)), ((18, 18), (6, 6)));
    assert_eq!(world.copies(), 18);
    let of_first =
        world.steps.iter().filter(|(it, is_copy)| *is_copy && it.partition.topic_id == topics[0]);
    assert!((8..=10).contains(&of_first.count()));

    world.steps.clear();
    world.cluster.handle(stand(4, Standing::Leaving));
    world.settle();
    assert_eq!((world.copies(), world.cluster.image.broker(BrokerId(4))), (18, None));
}

#[test]
fn a_rolling_restart_moves_nothing_and_a_broker_that_stays_down_is_rebuilt() {
    let mut world = World::new(4, 0);
    world.cluster.add(topic("a", 8, 3));
    for id in 1..=4 {
        world.cluster.kill(id);
        assert!((0..15).all(|_| world.round()));
        world.cluster.join(id, None);
        assert!((0..15).all(|_| world.round()));
    }
    world.cluster.handle(stand(4, Standing::Drained));
    world.cluster.kill(4);
    world.settle();
    assert_eq!(world.steps, []);

    world.cluster.handle(stand(4, Standing::Member));
    world.settle();
    assert_eq!((world.copies(), world.range(|it| it.replicas)), (6, (8, 8)));
}

#[test]
fn a_decommission_that_waits_for_dead_replicas_goes_on_once_they_are_rebuilt() {
    let mut world = World::new(6, 0);
    let id = world.lay_out(&[&[1, 2, 3]])[0];
    world.cluster.handle(configure("a", MIN_ISR, Some("2")));
    world.cluster.kill(2);
    world.cluster.kill(3);
    world.cluster.handle(stand(1, Standing::Leaving));
    world.settle();
    assert_eq!(
        BTreeSet::from_iter(&world.cluster.image.partition(id).unwrap().isr),
        ids(&[4, 5, 6]).iter().collect()
    );
    assert_eq!(world.cluster.image.broker(BrokerId(1)), None);
}

#[test]
fn a_move_to_a_broker_that_is_gone_is_called_off() {
    let mut world = World::new(3, 0);
    let id = world.lay_out(&[&[1]])[0];
    world.cluster.kill(2);
    world.cluster.handle(reassign(0, Some(&[2])));
    world.cluster.handle(reassignments::release(None, None));
    world.cluster.handle(unregister(2));
    let (outlook, image) = (world.look(), world.cluster.image.clone());
    let plan = block_on(balancer::plan(&image, &outlook, &mut async || {}));
    let records = world.cluster.controller.carry_out(&image, &plan);
    world.cluster.apply(records);
    assert_eq!(world.cluster.image.partition(id).unwrap().replicas, ids(&[1]));
    assert_eq!(world.cluster.controller.carry_out(&world.cluster.image, &plan), []);
}

#[test]
fn hot_partitions_spread_by_hand_offs_where_they_can_and_else_by_copies() {
    let replicated: [&[i32]; 3] = [&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]];
    for (replicas, copies) in [(replicated, 0), ([&[1], &[2], &[3]], 4)] {
        let mut world = World::new(3, 0);
        for id in world.lay_out(&replicas.repeat(3)).into_iter().step_by(3) {
            world.loads.insert(id, (MIB, Rate { bytes_in: 10 * MIB, bytes_out: 30 * MIB }));
        }
        world.settle();
        let (least, most) = world.range(|it| it.traffic);
        assert_eq!((least, world.range(|it| it.leaders), world.copies()), (most, (3, 3), copies));
    }
}

#[test]
fn a_full_broker_sheds_its_largest_replica_whatever_the_counts() {
    let mut world = World::new(2, 0);
    let partitions = world.lay_out(&[&[1], &[1], &[2], &[2]]);
    world.disk_bytes.insert(BrokerId(1), 100);
    world
        .loads
        .extend([(partitions[0], (30, Rate::default())), (partitions[1], (60, Rate::default()))]);
    world.settle();
    assert_eq!((world.steps[0].0.partition, world.steps[0].0.aim), (partitions[1], Aim::DiskSpace));
    assert_eq!(
        (world.holdings()[&BrokerId(1)].used_bytes, world.range(|it| it.replicas)),
        (30, (2, 2))
    );
}

#[test]
fn a_steady_load_calls_for_no_new_plan() {
    let mut world = World::new(3, 0);
    let id = world.lay_out(&[&[1, 2, 3]])[0];
    world.loads.insert(id, (MIB, Rate { bytes_in: 10 * MIB, bytes_out: 0 }));
    world.settle();
    world.settle();
    let digest = world.look().digest();
    assert!((0..50).all(|_| world.look().digest() == digest));
    world.loads.insert(id, (MIB, Rate { bytes_in: 30 * MIB, bytes_out: 0 }));
    assert!(world.look().digest() != digest);
}

#[test]
fn what_keeps_a_broker_from_leaving_is_named() {
    let obstacle = |world: &mut World| {
        let (outlook, image) = (world.look(), &world.cluster.image);
        block_on(balancer::obstacle(image, &outlook, BrokerId(1), &mut async || {}))
            .unwrap_or_default()
    };
    let mut world = World::new(2, 0);
    let partitions = world.lay_out(&[&[1, 2], &[1, 2]]);
    assert_eq!(
        obstacle(&mut world),
        "Partition a-0 has 2 replica(s), and 1 broker(s) would be left."
    );
    world.cluster.join(3, None);
    assert_eq!(obstacle(&mut world), "");

    world.loads.extend(partitions.iter().map(|&id| (id, (500, Rate::default()))));
    world.disk_bytes.extend([(BrokerId(2), 1000), (BrokerId(3), 1000)]);
    assert!(
        obstacle(&mut world).starts_with("It holds 1000 bytes, and the others have room for 800")
    );
    world.cluster.handle(reassign(1, Some(&[1, 2])));
    assert!(obstacle(&mut world).starts_with("Partition a-1 was placed by hand"));
}

#[test]
#[ignore = "a measurement: run it with --nocapture"]
fn plans_for_half_a_million_replicas() {
    let mut world = World::new(0, 0);
    (1..=180).for_each(|id| world.cluster.join(id, Some(&(id % 3).to_string())));
    for number in 0..167 {
        let id = TopicId(Uuid::from_random(world.random.u128(..)));
        let mut records = vec![Record::Topic(crate::metadata::TopicRecord {
            id,
            name: number.to_string().into(),
        })];
        for index in 0..1000 {
            let first = number * 1000 + index;
            let replicas = [0, 1, 2].map(|n| (first + n + 3 * n * (first / 180)) % 180 + 1);
            records.push(partition(id, index, &replicas, 0));
            let bytes_in = (world.random.f64().powi(50) * 1e7) as u64;
            let load = (MIB, Rate { bytes_in, bytes_out: 3 * bytes_in });
            world.loads.insert(PartitionId { topic_id: id, index: PartitionIndex(index) }, load);
        }
        world.cluster.apply(records);
    }
    for (case, joining) in [("even counts", 0..0), ("20 new brokers", 181..201)] {
        joining.for_each(|id| world.cluster.join(id, Some(&(id % 3).to_string())));
        let outlook = (0..4).map(|_| world.look()).last().unwrap();
        let (began, mut pauses) = (Instant::now(), Vec::new());
        let pace = &mut async || pauses.push(began.elapsed());
        let plan = block_on(balancer::plan(&world.cluster.image, &outlook, pace));
        let longest = pauses.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
        let (steps, took) = (plan.steps.len(), began.elapsed());
        println!("{case}: {steps} steps in {took:?}, at most {longest:?} without a pause");
        assert!(steps > 0);
    }
}
