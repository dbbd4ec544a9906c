//! What bounds a coordinator's memory.

use super::*;

const EXPIRY: [(&str, &str); 2] = [
    ("transactional.id.expiration.ms", "5000"),
    ("transaction.remove.expired.transaction.cleanup.interval.ms", "1000"),
];

#[test]
fn idle_ids_expire_but_not_those_in_a_transaction() {
    let (mut rig, first) = start(&EXPIRY);
    for number in 0..SWEEP_IDS_MAX * 2 {
        rig.call(init(&number.to_string(), None)).unwrap();
    }
    rig.call(add(first, &[0], V1));
    rig.pass(Duration::from_secs(4));
    assert_eq!(rig.state().store.len(), SWEEP_IDS_MAX * 2 + 1);
    rig.pass(Duration::from_secs(1));
    assert_eq!(rig.state().store.len(), 1);
    rig.call(end(first, Commit, V1)).unwrap();
    rig.pass(Duration::from_secs(9));
    rig.write_markers();
    rig.pass(Duration::from_secs(5));
    rig.fail_over();
    assert_eq!(rig.state().store, Store::default());
    assert_eq!(rig.call(add(first, &[0], V1)), [E::INVALID_PRODUCER_ID_MAPPING]);
}

#[test]
fn new_ids_are_refused_past_the_limit_and_a_long_one_counts_as_several() {
    let (mut rig, _) =
        start(&[EXPIRY[0], EXPIRY[1], ("transaction.coordinator.partition.ids.max", "3")]);
    assert_eq!(rig.call(init(&"x".repeat(513), None)), Err(E::POLICY_VIOLATION));
    rig.call(init(&"x".repeat(512), None)).unwrap();
    assert_eq!(rig.call(init("new", None)), Err(E::POLICY_VIOLATION));
    assert_eq!(rig.call(init(ID, None)), Ok(producer(0, 1)));
    rig.pass(Duration::from_secs(5));
    assert_eq!(rig.call(init("new", None)), Ok(producer(2, 0)));
}

#[test]
fn partitions_are_bounded_in_one_transaction_and_in_all() {
    let (mut rig, first) = start(&[("transaction.partitions.max", "2")]);
    assert_eq!(rig.call(add(first, &[0, 1, 2], V1)), [E::POLICY_VIOLATION; 3]);
    assert_eq!(rig.call(add(first, &[0, 1, 1], V1)), [E::NONE; 3]);
    assert_eq!(rig.call(add(first, &[2], V1)), [E::POLICY_VIOLATION]);
    let open = |rig: &mut Rig, number: usize| {
        let producer = rig.call(init(&number.to_string(), None)).unwrap();
        let transactional_id = number.to_string().into();
        rig.call(AddPartitions { transactional_id, ..add(producer, &[0, 1], V1) })[0]
    };
    assert!((1..add::FULL_TRANSACTIONS_MAX).all(|number| open(&mut rig, number) == E::NONE));
    assert_eq!(open(&mut rig, 0), E::POLICY_VIOLATION);
    rig.call(end(first, Commit, V1)).unwrap();
    rig.write_markers();
    assert_eq!(open(&mut rig, 0), E::NONE);
}

#[test]
fn a_transactions_record_always_fits_a_batch() {
    let (mut rig, first) = start(&[]);
    let names: Vec<_> = (0..4200).map(|number| format!("{number:0249}")).collect();
    let topics = (1000..).zip(&names).map(|(number, name)| crate::metadata::Topic {
        id: protocol::TopicId(protocol::Uuid::from_random(number)),
        name: name.into(),
        partitions: vec![Default::default()],
        ..Default::default()
    });
    rig.apply(topics.flat_map(|topic| topic.records().collect::<Vec<_>>()));
    let codes = names.chunks(600).map(|names| {
        let partitions = names.iter().map(|name| (name.into(), PartitionIndex(0))).collect();
        rig.call(AddPartitions { partitions, ..add(first, &[], V2) })[0]
    });
    assert_eq!(codes.collect::<Vec<_>>()[5..], [E::NONE, E::POLICY_VIOLATION]);
    rig.call(end(first, Commit, V2)).unwrap();
    assert!(rig.log.iter().all(|batch| batch.header.size_bytes() <= 1_048_588));
}
