//! Placement over racks, and beside brokers that are not active.

use std::collections::BTreeSet;

use protocol::ErrorCode as E;

use super::*;

/// How far the counts of the brokers differ.
fn spread(cluster: &Cluster, holds: impl Fn(&Partition, BrokerId) -> bool) -> usize {
    let count = |id| cluster.image.partitions().filter(|(_, it)| holds(it, id)).count();
    let counts: Vec<_> = cluster.image.brokers().map(|broker| count(broker.id)).collect();
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn racks_of_any_sizes_are_used_as_widely_as_can_be() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut cluster, mut brokers) = (Cluster::new(0, &[]), 0);
        let (racks, common_size) =
            (random.usize(1..=4), random.choice([None, Some(1), Some(2), Some(3)]).unwrap());
        for rack in 0..racks {
            for _ in 0..common_size.unwrap_or_else(|| random.i32(1..=3)) {
                brokers += 1;
                cluster.join(brokers, Some(&rack.to_string()));
            }
        }
        let factor = random.i16(1..=brokers.min(5) as i16);
        cluster.add(topic("a", random.i32(1..50), factor));
        for (_, partition) in cluster.image.partitions() {
            let ids = BTreeSet::from_iter(&partition.replicas);
            let used =
                BTreeSet::from_iter(ids.iter().map(|&&id| &cluster.image.broker(id).unwrap().rack));
            let factor = factor as usize;
            assert_eq!((ids.len(), used.len()), (factor, factor.min(racks)), "seed {seed}");
        }
        assert!(spread(&cluster, |it, id| it.leader == id) <= 1, "seed {seed}");
        if common_size.is_some() {
            assert!(spread(&cluster, |it, id| it.replicas.contains(&id)) <= 2, "seed {seed}");
        }
    }
}

#[test]
fn topics_of_any_shapes_add_up_evenly() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let brokers = random.i16(2..=7);
        let mut cluster = Cluster::new(brokers.into(), &[]);
        for number in 0..30 {
            cluster.add(topic(
                &number.to_string(),
                random.i32(1..10),
                random.i16(1..=brokers.min(3)),
            ));
        }
        let leaders = spread(&cluster, |it, id| it.leader == id);
        let replicas = spread(&cluster, |it, id| it.replicas.contains(&id));
        assert!(leaders <= 3 && replicas <= 3, "seed {seed}: {leaders}, {replicas}");
    }
}

#[test]
fn the_fenced_follow_only_if_needed_and_the_departing_not_at_all() {
    let mut cluster = Cluster::new(4, &[]);
    cluster.kill(1);
    cluster.beat(2, Intent::HandOver);
    for (name, factor, replicas) in [("a", 2, &[3, 4][..]), ("b", 3, &[4, 3, 1])] {
        cluster.add(topic(name, 1, factor));
        let partition = &cluster.image.topic(name).unwrap().partitions[0];
        assert_eq!((&partition.replicas, &partition.isr), (&ids(replicas), &ids(&replicas[..2])));
    }
    cluster.refuses(create([topic("c", 1, 4)]), &[E::INVALID_REPLICATION_FACTOR]);
    cluster.kill(3);
    cluster.kill(4);
    cluster.refuses(create([topic("c", 1, 1)]), &[E::INVALID_REPLICATION_FACTOR]);
}

#[test]
fn an_assignment_needs_one_active_broker() {
    let mut cluster = Cluster::new(3, &[]);
    cluster.kill(1);
    cluster.beat(2, Intent::HandOver);
    cluster.refuses(create([laid_out(&[&[1, 2]], None)]), &[E::INVALID_REPLICA_ASSIGNMENT]);
    let (_, records) = cluster.ask(create([laid_out(&[&[1, 2, 3]], None)]));
    assert_eq!(show(&records)[1..], ["0: leader 3 isr 3 min 1 at 0/0"]);
}
