//! What an operator is told: how the cluster stands, what is moving, and why a broker cannot leave.

use std::collections::BTreeMap;

use protocol::BrokerId;
use protocol::balance::{Balance, BrokerBalance, Move, Standing, UnderReplicated};

use super::board::DISK_MARGIN_PERCENT;
use super::observer::{Member, Outlook, Role};
use super::{Pace, Step};
use crate::config::BalancerMode;
use crate::controller::standing::is_drained;
use crate::metadata::{Broker, BrokerStatus, Image, Partition, PartitionId};

const LISTED_MAX: usize = 1000;

pub(crate) async fn describe(
    image: &Image,
    outlook: &Outlook,
    steps: &[Step],
    pace: &mut impl Pace,
) -> Balance {
    let mut away = outlook.members.iter().filter(|(_, member)| member.role == Role::Away);
    let planned = steps.iter().take(LISTED_MAX).filter_map(|step| {
        let from = image.partition(step.partition)?.target().collect();
        let ends = (from, step.target.clone());
        Some(describe_move(image, outlook, step.partition, ends, step.aim.name()))
    });
    let mut balance = Balance {
        mode: outlook.config.mode.name().into(),
        awaited_broker: away.next().map_or(BrokerId::NONE, |(&id, _)| id),
        is_settled: outlook.is_settled,
        plan: planned.collect(),
        ..Balance::default()
    };
    let mut brokers = BTreeMap::new();
    for broker in image.brokers() {
        let mut described = describe_broker(broker, &outlook.members[&broker.id]);
        if broker.standing == Standing::Leaving {
            described.obstacle = obstacle(image, outlook, broker.id, pace).await.map(Into::into);
        }
        brokers.insert(broker.id, described);
    }
    for (id, partition) in image.partitions() {
        count(&mut brokers, image, partition);
        note(&mut balance, image, outlook, id, partition);
        if balance.partition_count % 64 == 0 {
            pace().await;
        }
    }
    Balance { brokers: brokers.into_values().collect(), ..balance }
}

/// Why the balancer cannot empty this broker, if it cannot.
pub(crate) async fn obstacle(
    image: &Image,
    outlook: &Outlook,
    id: BrokerId,
    pace: &mut impl Pace,
) -> Option<String> {
    if outlook.config.mode == BalancerMode::Paused {
        return Some("The balancer is paused.".into());
    }
    let stays = |role| matches!(role, Role::Serving | Role::Away);
    let others = outlook.members.iter().filter(|&(&other, it)| other != id && stays(it.role));
    let rooms = Vec::from_iter(others.map(|(_, member)| room_bytes(outlook, member)));
    let mut size_bytes = 0u64;
    for (seen, (partition, state)) in image.partitions().enumerate() {
        if seen.is_multiple_of(64) {
            pace().await;
        }
        if !state.target().any(|replica| replica == id) {
            continue;
        }
        let factor = state.target().count();
        let size = outlook.measure(partition).0.unwrap_or(0);
        let problem = if factor > rooms.len() {
            format!("has {factor} replica(s), and {} broker(s) would be left", rooms.len())
        } else if state.is_pinned {
            "was placed by hand: release it, or reassign it".into()
        } else if state.leader == BrokerId::NONE {
            "has no leader to be copied from".into()
        } else if rooms.iter().all(|room| room.is_none_or(|room| room < size)) {
            "fits on no other broker within shard.balancer.disk.percent".into()
        } else {
            size_bytes = size_bytes.saturating_add(size);
            continue;
        };
        let topic = &image.topic_by_id(partition.topic_id)?.name;
        return Some(format!("Partition {topic}-{} {problem}.", partition.index));
    }
    let room_bytes = rooms.into_iter().flatten().fold(0, u64::saturating_add);
    (size_bytes > room_bytes).then(|| {
        format!(
            "It holds {size_bytes} bytes, and the others have room for {room_bytes} within \
             shard.balancer.disk.percent."
        )
    })
}

/// None if it would not even be given an empty replica.
fn room_bytes(outlook: &Outlook, member: &Member) -> Option<u64> {
    let space = member.load.as_ref().map(|load| load.space).filter(|it| it.total_bytes > 0);
    let Some(space) = space else { return Some(u64::MAX) };
    let percent = outlook.config.disk_percent_max - DISK_MARGIN_PERCENT;
    (space.total_bytes / 100 * percent).checked_sub(space.used_bytes)
}

fn describe_broker(broker: &Broker, member: &Member) -> BrokerBalance {
    let state = match broker.status {
        BrokerStatus::Active => "up",
        BrokerStatus::ShuttingDown => "stopping",
        BrokerStatus::Fenced if member.role == Role::Dead => "dead",
        BrokerStatus::Fenced => "down",
    };
    let load = member.load.as_ref();
    BrokerBalance {
        id: broker.id,
        rack: broker.rack.clone(),
        state: state.into(),
        standing: broker.standing,
        used_bytes: signed(load.map(|load| load.space.used_bytes)),
        total_bytes: signed(load.map(|load| load.space.total_bytes)),
        bytes_in_per_second: signed(load.map(|load| load.rate.bytes_in)),
        bytes_out_per_second: signed(load.map(|load| load.rate.bytes_out)),
        ..BrokerBalance::default()
    }
}

fn count(brokers: &mut BTreeMap<BrokerId, BrokerBalance>, image: &Image, partition: &Partition) {
    for &id in &partition.replicas {
        let Some(broker) = brokers.get_mut(&id) else { continue };
        broker.replicas += 1;
        if partition.leader == id {
            let could_lead = |&other: &BrokerId| other != id && !is_drained(image, other);
            broker.leaders += 1;
            broker.yieldable_leaders += i32::from(partition.isr.iter().any(could_lead));
        }
    }
}

fn note(balance: &mut Balance, image: &Image, outlook: &Outlook, id: PartitionId, it: &Partition) {
    // A replica that is being added is not missing.
    let is_under_replicated = it.isr.len() < it.origin().count();
    balance.partition_count += 1;
    balance.pinned_count += i32::from(it.is_pinned);
    balance.leaderless_count += i32::from(it.leader == BrokerId::NONE);
    balance.under_replicated_count += i32::from(is_under_replicated);
    balance.move_count += i32::from(it.is_moving());
    if is_under_replicated && balance.under_replicated.len() < LISTED_MAX {
        balance.under_replicated.push(UnderReplicated {
            topic: image.topic_by_id(id.topic_id).map(|it| it.name.clone()).unwrap_or_default(),
            index: id.index,
            leader: it.leader,
            replicas: it.replicas.clone(),
            isr: it.isr.clone(),
        });
    }
    if it.is_moving() && balance.moves.len() < LISTED_MAX {
        let mover = if it.is_pinned { "operator" } else { "balancer" };
        let ends = (it.origin().collect(), it.target().collect());
        balance.moves.push(describe_move(image, outlook, id, ends, mover));
    }
}

fn describe_move(
    image: &Image,
    outlook: &Outlook,
    id: PartitionId,
    (from, to): (Vec<BrokerId>, Vec<BrokerId>),
    reason: &str,
) -> Move {
    let size_bytes = outlook.measure(id).0;
    let new = || to.iter().filter(|broker| !from.contains(broker));
    let copied = |broker| outlook.members.get(broker)?.load.as_ref()?.copied.get(&id).copied();
    let copied = new().filter_map(copied).map(|bytes| bytes.min(size_bytes.unwrap_or(bytes)));
    Move {
        topic: image.topic_by_id(id.topic_id).map(|topic| topic.name.clone()).unwrap_or_default(),
        index: id.index,
        reason: reason.into(),
        size_bytes: signed(size_bytes.map(|size| size.saturating_mul(new().count() as u64))),
        copied_bytes: signed(Some(copied.fold(0, u64::saturating_add))),
        from,
        to,
    }
}

fn signed(count: Option<u64>) -> i64 {
    count.map_or(-1, |count| count.try_into().unwrap_or(i64::MAX))
}
