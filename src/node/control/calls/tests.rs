//! The calls and answers, held to the bytes that were released. Fields have distinct values, so that
//! none can change places with another unnoticed.

use bytes::Bytes;
use protocol::balance::{
    BrokerBalance, Move, ReleasePartitionsRequest, SetStandingRequest, Standing, UnderReplicated,
};
use protocol::{DecodeError, LeaderEpoch, Offset, PartitionIndex, TopicId, Uuid};

use super::*;
use crate::controller::balancer::{Rate, Space};
use crate::controller::{Change, Intent, LogEnd, Proposal};
use crate::metadata::{Broker, ClusterRecord, PartitionId};
use crate::peer::pinned::{check, check_bytes, check_variants};
use crate::peer::{Address, Generation};
use crate::quorum::{ControllerEpoch, Identity, MemberDescription, Roll};

const ID: BrokerId = BrokerId(1);
const EPOCH: BrokerEpoch = BrokerEpoch(2);
const MEMBER: Identity = Identity { node_id: ID, directory_id: Uuid([3; 16]) };

fn partition(index: i32) -> PartitionId {
    PartitionId { topic_id: TopicId(Uuid([4; 16])), index: PartitionIndex(index) }
}

fn address() -> Option<Address> {
    Some(Address { host: "h".into(), port: 5 })
}

#[test]
fn calls_are_as_released() {
    let registration = Registration {
        broker: Broker { id: ID, version_max: 6, ..Broker::default() },
        previous_epoch: EPOCH,
        whole: vec![partition(7)],
        offline: vec![partition(8)],
        missing: Vec::new(),
    };
    check("Registration", &[Registration { missing: vec![partition(1)], ..registration.clone() }]);
    let (leader_epoch, last_epoch) = (LeaderEpoch(9), LeaderEpoch(10));
    let log = LogEnd { partition: partition(11), leader_epoch, last_epoch, end_offset: Offset(12) };
    let heartbeat = Heartbeat {
        id: ID,
        epoch: EPOCH,
        intent: Intent::Stop,
        offline: vec![partition(13)],
        damaged: vec![(partition(14), leader_epoch)],
        restored: vec![(partition(15), leader_epoch)],
        logs: vec![log],
    };
    let change = Change::HandOff;
    let proposal = Proposal { partition: partition(16), leader_epoch, partition_epoch: 17, change };
    let payer = Payer { user: "u".into(), client_id: "c".into(), can_be_refused: true };
    let rate = Rate { bytes_in: 18, bytes_out: 19 };
    let report = LoadReport {
        id: ID,
        space: Space { used_bytes: 20, total_bytes: 21 },
        rate,
        rates: vec![(partition(22), rate)],
        sizes: vec![(partition(23), 24)],
    };
    let calls = [
        Call::Barrier,
        Call::FetchMetadata((MetadataOffset(25), 26)),
        Call::Register(registration),
        Call::Heartbeat(heartbeat),
        Call::Propose(Proposals { id: ID, epoch: EPOCH, proposals: vec![proposal] }),
        Call::Admin((AdminRequest::CreateTopics(Default::default()), Some(payer))),
        Call::AllocateProducerIds,
        Call::AllocateBrokerId,
        Call::DescribeQuorum,
        Call::ChangeVoters((VoterChange::Unregister(ID), 27)),
        Call::Report(report),
        Call::Balance(Errand::Plan),
    ];
    check_variants("Call", &calls);
}

#[test]
fn the_choices_within_calls_are_as_released() {
    use {Change::*, Standing::*, VoterChange::*};
    check_variants("Intent", &[Intent::Serve, Intent::HandOver, Intent::Stop]);
    check_variants("Change", &[Admit((ID, EPOCH)), Drop(vec![ID]), HandOff, KeepLeading]);
    check_variants("VoterChange", &[Add(MEMBER), Remove(MEMBER), Unregister(ID)]);
    check_variants("Errand", &[Errand::Describe, Errand::Plan, Errand::CarryOut]);
    check_variants("Standing", &[Member, Drained, Leaving, Unregistered]);
}

#[test]
fn answers_are_as_released() {
    let records = vec![Record::Cluster(ClusterRecord { id: "c".into() })];
    let member = MemberDescription {
        node_id: ID,
        directory_id: MEMBER.directory_id,
        log_end_offset: Offset(6),
        last_fetch_ms: 7,
        last_caught_up_ms: 8,
        endpoint: address(),
        version_max: 9,
    };
    let quorum = QuorumDescription {
        leader: Some(ID),
        epoch: ControllerEpoch(10),
        high_watermark: Offset(11),
        voters: vec![member],
        learners: Vec::new(),
    };
    let response = AdminResponse::CreateTopics(Default::default());
    let answers = [
        Answer::Done,
        Answer::Refused(ErrorCode(12)),
        Answer::Cluster("c".into()),
        Answer::Records(records.clone()),
        Answer::Snapshot(records),
        Answer::Registered(EPOCH),
        Answer::Admin(response),
        Answer::ProducerIds((13, 14)),
        Answer::BrokerId(ID),
        Answer::Quorum(quorum),
        Answer::VotersKept(Refusal::new(ErrorCode(15), "m")),
        Answer::Balance(balance()),
    ];
    check_variants("Answer", &answers);
}

#[test]
fn replies_are_as_released() {
    let answered = Reply::Answered((MetadataOffset(6), Answer::Done));
    check_variants("Reply", &[answered, Reply::NotActive(Some(ID))]);
    let roll = Roll {
        generation: Generation { since_ms: 7 },
        founder: Some(MEMBER.directory_id),
        revision: 8,
        voters: vec![(ID, address())],
    };
    check("Roll", &[roll]);
}

#[test]
fn forwarded_requests_are_as_released() {
    use AdminRequest::*;
    let indexes = Some(vec![PartitionIndex(6)]);
    let requests = [
        CreateTopics(Default::default()),
        DeleteTopics(Default::default(), 6),
        CreatePartitions(Default::default()),
        AlterConfigs(Default::default()),
        IncrementalAlterConfigs(Default::default()),
        AlterQuotas(Default::default()),
        ElectLeaders(Default::default()),
        UpdateFeatures(Default::default()),
        Reassign(Default::default()),
        ReleasePartitions(ReleasePartitionsRequest { topic: Some("t".into()), indexes }),
        AlterScram(Default::default()),
        SetStanding(SetStandingRequest { broker_id: ID, standing: Standing::Leaving }),
        UnregisterBroker(Default::default()),
        CreateAcls(Default::default()),
        DeleteAcls(Default::default()),
    ];
    let exchange = |request: &AdminRequest| (request.clone(), request.refusal(ErrorCode(7), "m"));
    let bytes = requests.each_ref().map(|request| protocol::encode(&exchange(request), 0));
    check_bytes("Admin", &bytes);

    let is_forwarded = |key: &i16| {
        let envelope = Bytes::from([&key.to_be_bytes()[..], b"\0\0\x01\0"].concat());
        let read = protocol::decode::<AdminRequest>(envelope, 0);
        !matches!(read, Err(DecodeError::UnknownVariant { .. }))
    };
    assert_eq!((0..=i16::MAX).filter(is_forwarded).count(), requests.len());
}

fn balance() -> Balance {
    let ids = |id| vec![BrokerId(id)];
    let broker = BrokerBalance {
        id: ID,
        rack: Some("r".into()),
        state: "s".into(),
        standing: Standing::Drained,
        replicas: 16,
        leaders: 17,
        yieldable_leaders: 18,
        used_bytes: 19,
        total_bytes: 20,
        bytes_in_per_second: 21,
        bytes_out_per_second: 22,
        obstacle: Some("o".into()),
    };
    let (topic, index) = (Str::from("t"), PartitionIndex(23));
    let under_replicated = UnderReplicated {
        topic: topic.clone(),
        index,
        leader: ID,
        replicas: ids(24),
        isr: ids(25),
    };
    let (from, to, reason) = (ids(26), ids(27), "r".into());
    Balance {
        error_code: ErrorCode(30),
        error_message: Some("e".into()),
        controller_id: ID,
        mode: "m".into(),
        awaited_broker: BrokerId(31),
        is_settled: true,
        brokers: vec![broker],
        partition_count: 32,
        pinned_count: 33,
        leaderless_count: 34,
        under_replicated_count: 35,
        move_count: 36,
        under_replicated: vec![under_replicated],
        moves: vec![Move { topic, index, from, to, reason, size_bytes: 28, copied_bytes: 29 }],
        plan: Vec::new(),
    }
}
