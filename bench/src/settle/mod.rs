//! Rounds of kind `settle`: how long a group takes to form, to take in a member and to lose one.

mod board;
mod classic;
mod consumer;

use std::thread;
use std::time::{Duration, Instant};

use client::{Connection, Coordinated, only};
use protocol::messages::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use protocol::{ApiKey, BrokerId, Str};

use self::board::{Board, Seat};
use crate::PATIENCE;
use crate::crew::{self, Shift};
use crate::error::{Failure, check};
use crate::report::{Figure, Round};
use crate::rig::Rig;
use crate::wire::{RETRY_INTERVAL, Topic, once_ready};
use crate::workload::GroupProtocol;

const BROKER_RESOURCE: i8 = 4;

/// One of the two ways for a group to work, and where its figures go.
struct Protocol {
    /// Is a member from when its seat is called until it is dismissed.
    attend: fn(&Group, &mut Connection, &Seat) -> Result<(), Failure>,
    /// Asks the coordinator; `None` if it does not know the group.
    describe: fn(&Group, &mut Connection) -> Result<Option<Standing>, Failure>,
    /// The broker's, which make up most of the times.
    settings: &'static [&'static str],
    /// To form, after a join and after a leave.
    times: [Figure; 3],
    cpu: Figure,
}

/// A group's state, and its number of members.
type Standing = (Str, usize);

struct Group<'a> {
    id: Str,
    topic: &'a Topic,
    /// Of the classic protocol. In the other, the coordinator decides.
    heartbeat_interval: Duration,
}

pub(crate) fn round(rig: &Rig, topic: &Topic) -> Result<Round, Failure> {
    let parameters = &rig.workload.parameters;
    let protocols = match parameters.group_protocol {
        GroupProtocol::Classic => &[classic::PROTOCOL][..],
        GroupProtocol::Consumer => &[consumer::PROTOCOL],
        GroupProtocol::Both => &[classic::PROTOCOL, consumer::PROTOCOL],
    };
    let mut round = Round::default();
    if parameters.group_protocol != GroupProtocol::Consumer {
        round.notes.push(format!("Classic members beat every {} ms.", parameters.heartbeat_ms));
    }
    let meter = rig.host.start_meter()?;
    for protocol in protocols {
        let heartbeat_interval = Duration::from_millis(parameters.heartbeat_ms as u64);
        let group = Group { id: rig.fresh_name().into(), topic, heartbeat_interval };
        measure(rig, &group, protocol, &mut round)?;
    }
    meter.stop()?.report(&mut round, parameters.members);
    Ok(round)
}

fn measure(
    rig: &Rig,
    group: &Group,
    protocol: &Protocol,
    round: &mut Round,
) -> Result<(), Failure> {
    let (broker, endpoint, mut coordinator) = once_ready(|| {
        let (broker, endpoint) = rig.admin()?.find_coordinator(Coordinated::Group, &group.id)?;
        let mut coordinator = Connection::open(&endpoint)?;
        // Its answer shows that it has loaded.
        (protocol.describe)(group, &mut coordinator)?;
        Ok((broker, endpoint, coordinator))
    })?;
    round.notes.extend(describe_settings(&mut coordinator, broker, protocol.settings)?);

    let members = rig.workload.parameters.members;
    let board = Board::new(members + 1, group.topic.partitions);
    let mut attendees = (0..=members)
        .map(|number| Ok((Connection::open(&endpoint)?, board.seat(number))))
        .collect::<Result<Vec<_>, Failure>>()?;
    let attend = |(connection, seat): &mut (Connection, Seat), shift: &Shift| {
        if seat.await_call(shift) { (protocol.attend)(group, connection, seat) } else { Ok(()) }
    };
    let mut lead = |shift: &Shift| {
        board.await_attendees(shift)?;
        let meter = rig.host.start_meter()?;
        // The one that leaves is an old one, so that its partitions are not simply handed back.
        let steps = [0..members, 0..members + 1, 1..members + 1];
        for (done, (present, figure)) in (1..).zip(steps.into_iter().zip(protocol.times)) {
            let start = Instant::now();
            board.call(present.clone());
            let settled = board.await_settled(shift)?;
            round.set(figure, (settled - start).as_secs_f64() * 1e3);
            confirm(group, protocol, &mut coordinator, present.len())?;
            rig.show_progress(f64::from(done) / 3.0);
        }
        round.set(protocol.cpu, meter.stop()?.broker_cpu_seconds().map(|seconds| seconds * 1e3));
        Ok(())
    };
    crew::run(&mut attendees, attend, |shift| {
        let outcome = lead(shift);
        board.close();
        outcome
    })?;
    once_ready(|| Ok(rig.admin()?.delete_group(&group.id)?))
}

/// Fails unless the coordinator agrees. It may describe only what it has replicated.
fn confirm(
    group: &Group,
    protocol: &Protocol,
    coordinator: &mut Connection,
    members: usize,
) -> Result<(), Failure> {
    let start = Instant::now();
    while (protocol.describe)(group, coordinator)? != Some(("Stable".into(), members)) {
        if start.elapsed() > PATIENCE {
            return Err(Failure::Stalled("the coordinator to call a settled group stable"));
        }
        thread::sleep(RETRY_INTERVAL);
    }
    Ok(())
}

/// A note for each that the broker has.
fn describe_settings(
    connection: &mut Connection,
    broker: BrokerId,
    names: &[&str],
) -> Result<Vec<String>, Failure> {
    const API: ApiKey = ApiKey::DESCRIBE_CONFIGS;
    let resources = vec![DescribeConfigsResource {
        resource_type: BROKER_RESOURCE,
        resource_name: broker.to_string().into(),
        configuration_keys: Some(names.iter().map(|&name| name.into()).collect()),
    }];
    let response = connection.call(&DescribeConfigsRequest { resources, ..Default::default() })?;
    let result = only(API, response.results)?;
    check(API, result.error_code, result.error_message.as_deref())?;
    let note = |name: &&str| {
        let value = result.configs.iter().find(|config| config.name == *name)?.value.as_ref()?;
        Some(format!("The broker has {name}={value}."))
    };
    Ok(names.iter().filter_map(note).collect())
}
