//! Running out of descriptors.

use harness::eventually;
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::messages::produce::ProduceRequest;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::Capped;
use crate::launch::{as_ordinary_user, descriptors};
use crate::requests::{BY_NAME, Requests, batch, fetch, noise, outcomes, produce};

#[test]
fn with_no_descriptor_left_callers_and_writes_wait_and_no_disk_fails() {
    let capped = Capped::start(&[]);
    let (broker, limit) = (&capped.broker, getrlimit(Resource::Nofile));
    let mut producer = broker.connect();
    producer.create_topic("t", 1, &[]);
    eventually("its files to be closed", || {
        !descriptors(broker).iter().any(|it| it.contains("/t-0"))
    });
    let set = |limit| prlimit(Pid::from_raw(broker.pid() as i32), Resource::Nofile, limit).unwrap();
    set(Rlimit { current: Some(3), ..limit });

    producer.send(BY_NAME, &produce("t", [(0, batch(noise(0, 200_000)))]));
    let mut callers = [(); 3].map(|()| broker.connect());
    callers.iter_mut().for_each(|client| client.send(0, &ApiVersionsRequest::default()));
    broker.wait_for_line("waiting to open a file");
    broker.wait_for_line("cannot accept connections");

    set(limit);
    assert_eq!(outcomes(producer.receive::<ProduceRequest>()), [Ok(0)]);
    callers.iter_mut().for_each(|client| _ = client.receive::<ApiVersionsRequest>());
    assert_eq!(capped.metric("shardlog_disk_offline"), 0);
    drop((producer, callers));
    capped.assert_recovers(0);
}

#[test]
fn consumers_that_never_read_cannot_keep_the_files_of_the_logs() {
    const CONSUMERS: i32 = 100;
    let mut broker = Capped::prepare(&[]);
    broker.spawn(&mut as_ordinary_user(&broker, &["-n 256"]));
    broker.wait_until_serving();
    let capped = Capped::watch(broker);
    let mut producer = capped.broker.connect();
    producer.create_topic("t", 2 * CONSUMERS, &[]);
    let value = noise(0, 200_000);
    (0..2 * CONSUMERS).for_each(|index| _ = producer.append(("t", index), &value));

    // With their sockets, they ask for more descriptors than there are.
    let stalled = Vec::from_iter((0..CONSUMERS).map(|number| {
        let request = fetch("t", [(2 * number, 0), (2 * number + 1, 0)]);
        capped.deaf(&capped.deaf(&[]).frame(BY_NAME, &request))
    }));
    capped.broker.wait_for_line("is not being read");
    producer.assert_served();
    eventually("their files to be closed", || {
        descriptors(&capped.broker).iter().filter(|it| it.contains("/t-")).count() <= 256 / 10
    });
    drop((producer, stalled));
    capped.assert_recovers(0);
}
