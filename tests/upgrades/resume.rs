//! The clients of a fixture go on where they were, which shows the state that no request describes.

use harness::{Client, eventually, password};
use protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use protocol::messages::heartbeat::HeartbeatRequest;
use protocol::records::BatchBuilder;
use protocol::{PartitionIndex, ProducerEpoch};

use crate::contents::{CODECS, PARTITIONS};
use crate::coordinated::{
    PENDING_OFFSET, Transaction, group_coordinator, new_producer, transaction_coordinator,
};
use crate::questions::*;
use crate::records::{self, numbered, ok};
use crate::site::Site;

pub fn go_on(site: &Site) {
    (0..PARTITIONS).for_each(|index| retry_and_append(site, index));
    commit_the_open_transaction(site);
    send_heartbeats(site);
    for (mechanism, user) in [("SCRAM-SHA-256", "ada"), ("SCRAM-SHA-512", "bob")] {
        let mut client = Client::connect(site.login_address());
        ok(client.try_log_in(mechanism, user, &password(user)).error_code);
    }
}

fn retry_and_append(site: &Site, index: i32) {
    let client = &mut site.leader(CODECS, index);
    let end = offset_at(client, CODECS, PartitionIndex(index), -1).unwrap();
    let all = producers(client, CODECS, PartitionIndex(index)).unwrap();
    let last = all.iter().max_by_key(|it| it.last_timestamp).unwrap();
    let (id, epoch) = (last.producer_id, ProducerEpoch(last.producer_epoch as i16));
    for (sequence, offset) in [(last.last_sequence - 5, end - 6), (last.last_sequence + 1, end)] {
        let batch = numbered(BatchBuilder::default().producer(id, epoch, sequence), 0);
        assert_eq!(records::write(site, CODECS, index, &batch), offset);
    }
    let (fresh, _) = new_producer(site, None);
    assert!(all.iter().all(|it| it.producer_id < fresh), "a producer id has returned");
}

fn commit_the_open_transaction(site: &Site) {
    let open = transaction(&mut transaction_coordinator(site), "open").unwrap();
    let producer = (open.producer_id, open.producer_epoch);
    Transaction { site, id: "open", producer, is_original_protocol: false }.end(true);
    eventually("the transaction's offset", || {
        commits(&mut group_coordinator(site), "copiers").is_ok_and(|all| all[0].1 == PENDING_OFFSET)
    });
}

fn send_heartbeats(site: &Site) {
    let client = &mut group_coordinator(site);
    let member_id = classic_group(client, "classic").unwrap().members.remove(0).member_id;
    let request = HeartbeatRequest {
        group_id: "classic".into(),
        generation_id: 1,
        member_id,
        ..Default::default()
    };
    ok(client.call(4, &request).error_code);

    let member = consumer_group(client, "modern").unwrap().members.remove(0);
    let (group_id, member_id, member_epoch) =
        ("modern".into(), member.member_id, member.member_epoch);
    let answer = client.call(
        1,
        &ConsumerGroupHeartbeatRequest { group_id, member_id, member_epoch, ..Default::default() },
    );
    ok(answer.error_code);
    assert_eq!(answer.member_epoch, member_epoch);
}
