//! Life within the limits of an ordinary user: locked memory and descriptors.

use harness::{Broker, Client, eventually};
use protocol::messages::api_versions::ApiVersionsRequest;

use crate::launch::{as_ordinary_user, assert_refused, descriptors, prepare, start};
use crate::requests::{
    BY_NAME, Requests, batch, fetch, fetched, noise, outcomes, produce, records,
};

const DESCRIPTORS: usize = 256;

#[test]
fn an_ordinary_user_serves_more_partitions_and_clients_than_it_has_descriptors() {
    const PARTITIONS: i32 = 300;
    let mut broker = prepare(&[("log.roll.ms", "1")]);
    let restart = |broker: &mut Broker| {
        broker.spawn(&mut as_ordinary_user(broker, &["-l 8192", &format!("-n {DESCRIPTORS}")]));
        broker.wait_until_serving();
    };
    restart(&mut broker);
    let mut client = broker.connect();
    client.call(0, &ApiVersionsRequest::default());
    let crowd: Vec<Client> = (0..DESCRIPTORS).map(|_| broker.connect()).collect();

    // The second round rolls every segment, so that all the logs want a checkpoint at once.
    client.create_topic("t", PARTITIONS, &[]);
    let value = |index, round| noise((round * PARTITIONS + index) as u64, 5000);
    for round in 0..2 {
        let request = produce("t", (0..PARTITIONS).map(|i| (i, batch(value(i, round)))));
        let offsets = outcomes(client.call(BY_NAME, &request));
        assert_eq!(offsets, [Ok(round.into()); PARTITIONS as usize]);
    }
    drop(crowd);
    broker.kill();
    restart(&mut broker);

    let mut client = broker.connect();
    let mut unread: Vec<_> = (0..PARTITIONS).collect();
    eventually("every partition to be read", || {
        let response = client.call(BY_NAME, &fetch("t", unread.iter().map(|&index| (index, 1))));
        let mut answers = fetched(response).into_iter();
        unread.retain(|&index| {
            let first = records(answers.next().unwrap().unwrap()).into_iter().next();
            first.inspect(|r| assert!(r.value.as_deref() == Some(&value(index, 1)))).is_none()
        });
        unread.is_empty()
    });
    broker.stop();
}

#[test]
fn too_low_a_limit_says_which_to_raise() {
    let broker = prepare(&[]);
    assert_refused(&mut as_ordinary_user(&broker, &["-l 64"]), &["ulimit -l"]);
    assert_refused(&mut as_ordinary_user(&broker, &["-n 32"]), &["ulimit -n"]);
}

#[test]
fn an_idle_partition_holds_no_descriptor() {
    let broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("idle", 8, &[]);
    // Too large for the journal.
    (0..8).for_each(|index| _ = client.append(("idle", index), noise(0, 20_000)));
    let holds_any = || descriptors(&broker).iter().any(|target| target.contains("/idle-"));
    assert!(holds_any());
    eventually("the files to be closed", || !holds_any());
    assert_eq!(client.append(("idle", 0), "a"), 1);
    assert_eq!(client.values(("idle", 0)).len(), 2);
}
