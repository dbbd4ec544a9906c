//! Registration, sessions and ids.

use protocol::ErrorCode as E;

use super::*;

#[test]
fn the_first_controller_names_the_cluster() {
    let mut cluster = Cluster::new(0, &[("cluster.id", "chosen")]);
    assert_eq!(cluster.image.cluster_id().unwrap(), "chosen");
    assert_eq!(cluster.fail_over(), []);
    let random = Cluster::new(0, &[]);
    assert!(random.image.cluster_id().unwrap().parse::<Uuid>().is_ok());
}

#[test]
fn a_broker_starts_fenced_and_its_first_heartbeat_unfences_it() {
    let mut cluster = Cluster::new(1, &[]);
    let mut registration = cluster.registration(2);
    let broker = Broker { epoch: BrokerEpoch(2), ..registration.broker.clone() };
    registration.broker.status = BrokerStatus::Active;
    let records = vec![Record::Broker(broker.clone())];
    assert_eq!(
        cluster.register(registration.clone()),
        Decision { records, reply: Ok(broker.epoch) }
    );

    let active = Broker { status: BrokerStatus::Active, served_epoch: broker.epoch, ..broker };
    assert_eq!(cluster.beat(2, Intent::Serve), [Record::Broker(active)]);
    assert_eq!(cluster.beat(2, Intent::Serve), []);
    assert_eq!(cluster.register(registration), Decision::reply(Ok(BrokerEpoch(2))));
}

#[test]
fn calls_of_unknown_brokers_and_other_epochs_change_nothing() {
    let (mut cluster, _) = replicated("2");
    let unknown = cluster.heartbeat(4, Intent::Serve);
    assert_eq!(cluster.send(unknown), Decision::reply(Err(E::BROKER_ID_NOT_REGISTERED)));
    let stale = Heartbeat { epoch: BrokerEpoch(0), ..cluster.heartbeat(1, Intent::Stop) };
    assert_eq!(cluster.send(stale), Decision::reply(Err(E::STALE_BROKER_EPOCH)));
    assert_eq!(cluster.controller.process_gone(&cluster.image, BrokerId(1), BrokerEpoch(0)), []);
    for (id, code) in [(-1, E::INVALID_REGISTRATION), (1, E::DUPLICATE_BROKER_REGISTRATION)] {
        let registration = cluster.registration(id);
        assert_eq!(cluster.register(registration), Decision::reply(Err(code)));
    }
}

#[test]
fn a_second_incarnation_is_let_in_once_the_session_ends() {
    let ends: [fn(&mut Cluster); 3] = [
        |cluster| drop(cluster.kill(1)),
        |cluster| drop(cluster.beat(1, Intent::Stop)),
        |cluster| cluster.now += Duration::from_secs(9),
    ];
    for end in ends {
        let mut cluster = Cluster::new(1, &[]);
        let second = cluster.registration(1);
        assert_eq!(cluster.register(second.clone()).reply, Err(E::DUPLICATE_BROKER_REGISTRATION));
        end(&mut cluster);
        assert_eq!(cluster.register(second).reply, Ok(BrokerEpoch(2)));
    }
}

#[test]
fn silent_brokers_are_fenced_together_when_their_sessions_run_out() {
    let (mut cluster, _) = replicated("2");
    assert_eq!(cluster.controller.next_deadline(), Some(cluster.now + Duration::from_secs(9)));
    assert_eq!(cluster.wait(8), []);
    cluster.beat(3, Intent::Serve);
    assert_eq!(
        show(&cluster.wait(1)),
        [
            "broker 1 Fenced at 1",
            "broker 2 Fenced at 2",
            "0: leader 3 isr 3 eligible 1,2 min 2 at 1/1"
        ]
    );
    assert_eq!(cluster.controller.next_deadline(), Some(cluster.now + Duration::from_secs(8)));
    assert_eq!(show(&cluster.beat(1, Intent::Serve)), ["broker 1 Active at 1"]);
}

#[test]
fn a_new_controller_gives_full_sessions_which_only_an_heir_cuts_short() {
    let mut cluster = Cluster::new(2, &[]);
    cluster.wait(8);
    assert_eq!(cluster.fail_over(), []);
    assert_eq!(cluster.wait(8), []);
    let heir = cluster.registration(1);
    let mut stranger = cluster.registration(1);
    stranger.broker.directories = vec![Uuid([9; 16])];
    assert_eq!(cluster.register(stranger).reply, Err(E::DUPLICATE_BROKER_REGISTRATION));
    assert_eq!(cluster.register(heir).reply, Ok(BrokerEpoch(3)));
    assert_eq!(show(&cluster.wait(1)), ["broker 2 Fenced at 2"]);
}

#[test]
fn a_restarted_broker_leads_only_under_a_new_leader_epoch() {
    let mut cluster = Cluster::new(1, &[]);
    cluster.add(topic("a", 1, 1));
    cluster.fail_over();
    let registration = cluster.registration(1);
    assert_eq!(
        show(&cluster.register(registration).records),
        ["broker 1 Fenced at 2", "0: leader -1 eligible 1 min 1 at 1/1"]
    );
    assert_eq!(
        show(&cluster.beat(1, Intent::Serve)),
        ["broker 1 Active at 2", "0: leader 1 isr 1 min 1 at 2/2"]
    );
}

#[test]
fn a_late_copy_of_a_dead_process_registration_is_refused() {
    let (mut cluster, _) = replicated("3");
    cluster.kill(2);
    let dead = cluster.registration(2);
    cluster.register(dead.clone()).reply.unwrap();
    cluster.kill(2);
    cluster.join(2, None);
    cluster.kill(2);
    assert_eq!(cluster.register(dead), Decision::reply(Err(E::DUPLICATE_BROKER_REGISTRATION)));
}

#[test]
fn a_claim_to_be_whole_counts_unless_the_broker_has_served_since() {
    for (serves, partition) in [(false, None), (true, Some("0: leader 1 isr 1,3 min 3 at 0/2"))] {
        let (mut cluster, _) = replicated("3");
        cluster.kill(2);
        let (first, second) = (cluster.registration(2), cluster.registration(2));
        cluster.register(first).reply.unwrap();
        if serves {
            cluster.beat(2, Intent::Serve);
        }
        cluster.kill(2);
        assert_eq!(show(&cluster.register(second).records)[1..], *partition.as_slice());
    }
}

#[test]
fn no_late_heartbeat_revives_a_broker_that_asked_to_stop() {
    for intent in [Intent::HandOver, Intent::Stop] {
        let mut cluster = Cluster::new(1, &[]);
        cluster.beat(1, intent);
        assert_eq!(cluster.beat(1, Intent::Serve), []);
        cluster.kill(1);
        cluster.fail_over();
        assert_eq!(cluster.beat(1, Intent::Serve), []);
        assert_eq!(cluster.beat(1, Intent::HandOver), []);
        cluster.join(1, None);
        assert_eq!(cluster.image.broker(BrokerId(1)).unwrap().status, BrokerStatus::Active);
    }
}

#[test]
fn generated_ids_skip_the_reserved_the_registered_and_the_given() {
    let mut cluster = Cluster::new(0, &[("reserved.broker.max.id", "5")]);
    cluster.join(7, None);
    for last in [6, 8, 9].map(BrokerId) {
        cluster.fail_over();
        let decision = cluster.controller.allocate_broker_id(&cluster.image);
        let records = vec![Record::BrokerIds(BrokerIdsRecord { last })];
        assert_eq!(cluster.commit(decision), Decision { records, reply: last });
    }
}
