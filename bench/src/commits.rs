//! Rounds of kind `commits`: groups without members, each committing offsets on its own connection.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use client::{Connection, Coordinated, Endpoint, only};
use mio::event::Event;
use protocol::ApiKey;
use protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
    OffsetCommitResponse,
};
use protocol::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};

use crate::crew::{self, Shift};
use crate::error::{Failure, check, check_partition};
use crate::report::{Figure, Latencies, Latency, Round, Timeline};
use crate::rig::Rig;
use crate::wire::{Link, Poller, Topic, index_of, once_ready};

pub(crate) fn round(rig: &Rig, length: Duration) -> Result<Round, Failure> {
    rig.with_topic(|topic| {
        let count = rig.workload.parameters.groups;
        let threads = rig.threads.min(count);
        let mut teams = (0..threads)
            .map(|first| Team::connect(rig, topic, (first..count).step_by(threads), length))
            .collect::<Result<Vec<_>, _>>()?;
        rig.host.sync()?;

        let meter = rig.host.start_meter()?;
        crew::run(&mut teams, Team::run, |shift| rig.watch(shift, length))?;
        let usage = meter.stop()?;

        let mut admin = rig.admin()?;
        for group in teams.iter().flat_map(|team| &team.groups) {
            group.check()?;
            once_ready(|| Ok(admin.delete_group(&group.request.group_id)?))?;
        }
        let Team { mut latencies, mut timeline, .. } = teams.pop().expect("there is a group");
        for team in &teams {
            latencies.merge(&team.latencies);
            timeline.merge(&team.timeline);
        }
        let (mut round, commits) = (Round::new(&timeline), latencies.count() as f64);
        round.set(Figure::CommitsPerSecond, commits / usage.seconds);
        round.set(Figure::CommitsPerCpuSecond, usage.per_cpu_second(commits));
        round.set_latency(Latency::OffsetCommit, &latencies);
        usage.report(&mut round, threads);
        Ok(round)
    })
}

/// The groups of one thread.
struct Team {
    poller: Poller,
    groups: Vec<Group>,
    in_flight: usize,
    length: Duration,
    latencies: Latencies,
    timeline: Timeline,
}

impl Team {
    fn connect(
        rig: &Rig,
        topic: &Topic,
        numbers: impl Iterator<Item = usize>,
        length: Duration,
    ) -> Result<Self, Failure> {
        let mut poller = Poller::new()?;
        let groups = numbers.map(|number| Group::connect(rig, &mut poller, topic, number));
        Ok(Self {
            groups: groups.collect::<Result<_, _>>()?,
            poller,
            in_flight: rig.workload.parameters.in_flight,
            length,
            latencies: Latencies::new(),
            timeline: Timeline::new(Instant::now(), length),
        })
    }

    fn run(&mut self, shift: &Shift) -> Result<(), Failure> {
        self.timeline = Timeline::new(shift.start, self.length);
        self.groups.iter_mut().try_for_each(|group| group.fill(self.in_flight))?;
        while self.groups.iter().any(|group| !group.link.is_idle()) {
            shift.check()?;
            for (number, event) in self.poller.wait(None)? {
                let group = &mut self.groups[number];
                group.on_ready(event, &mut self.latencies, &mut self.timeline)?;
                if shift.end().is_none() {
                    group.fill(self.in_flight)?;
                }
            }
            let now = Instant::now();
            self.groups.iter().try_for_each(|group| group.link.check_alive(now))?;
        }
        Ok(())
    }
}

struct Group {
    coordinator: Endpoint,
    link: Link<OffsetCommitRequest>,
    /// The last one sent. Each commits the next offset.
    request: OffsetCommitRequest,
    sent: VecDeque<Instant>,
}

impl Group {
    /// Makes the first commit too, which may have to wait for the coordinator to load.
    fn connect(
        rig: &Rig,
        poller: &mut Poller,
        topic: &Topic,
        number: usize,
    ) -> Result<Self, Failure> {
        let count = rig.workload.parameters.partitions_per_request.min(topic.partitions);
        let partitions = (number..number + count).map(|n| OffsetCommitRequestPartition {
            partition_index: index_of(n % topic.partitions),
            ..Default::default()
        });
        let (name, topic_id, partitions) = (topic.name.clone(), topic.id, partitions.collect());
        let request = OffsetCommitRequest {
            group_id: rig.fresh_name().into(),
            topics: vec![OffsetCommitRequestTopic { name, topic_id, partitions }],
            ..Default::default()
        };
        let (coordinator, connection) = once_ready(|| {
            let (_, endpoint) =
                rig.admin()?.find_coordinator(Coordinated::Group, &request.group_id)?;
            let mut connection = Connection::open(&endpoint)?;
            check_answer(connection.call(&request)?, count)?;
            Ok((endpoint, connection))
        })?;
        Ok(Self { coordinator, link: poller.link(connection)?, request, sent: VecDeque::new() })
    }

    fn fill(&mut self, in_flight: usize) -> Result<(), Failure> {
        let now = Instant::now();
        while self.sent.len() < in_flight {
            for partition in &mut self.request.topics[0].partitions {
                partition.committed_offset = partition.committed_offset + 1;
            }
            self.link.queue(&self.request)?;
            self.sent.push_back(now);
        }
        self.link.flush()
    }

    fn on_ready(
        &mut self,
        event: &Event,
        latencies: &mut Latencies,
        timeline: &mut Timeline,
    ) -> Result<(), Failure> {
        self.link.on_ready(event, |response, now| {
            latencies.record(now - self.sent.pop_front().expect("the link matches answers"));
            timeline.add(now, 1);
            check_answer(response, self.request.topics[0].partitions.len())
        })
    }

    /// Fails unless the coordinator holds the last commit.
    fn check(&self) -> Result<(), Failure> {
        const API: ApiKey = ApiKey::OFFSET_FETCH;
        /// The last that asks about one group.
        const VERSION_MAX: i16 = 7;
        let OffsetCommitRequestTopic { name, partitions, .. } = &self.request.topics[0];
        let partition_indexes = partitions.iter().map(|p| p.partition_index).collect();
        let request = OffsetFetchRequest {
            group_id: self.request.group_id.clone(),
            topics: Some(vec![OffsetFetchRequestTopic { name: name.clone(), partition_indexes }]),
            ..Default::default()
        };
        let response = Connection::open(&self.coordinator)?.call_up_to(VERSION_MAX, &request)?;
        check(API, response.error_code, None)?;
        let entries = only(API, response.topics)?.partitions;
        for OffsetCommitRequestPartition { partition_index, committed_offset, .. } in partitions {
            let entry = entries.iter().find(|entry| entry.partition_index == *partition_index);
            let entry = entry.ok_or(Failure::mismatched(API))?;
            check_partition(API, partition_index.0 as usize, entry.error_code)?;
            let found = entry.committed_offset;
            if found != *committed_offset {
                return Err(Failure::Wrong(format!(
                    "a group committed offset {committed_offset} of partition {partition_index}, \
                     but got back {found}"
                )));
            }
        }
        Ok(())
    }
}

fn check_answer(response: OffsetCommitResponse, partitions: usize) -> Result<(), Failure> {
    const API: ApiKey = ApiKey::OFFSET_COMMIT;
    let entries = only(API, response.topics)?.partitions;
    if entries.len() != partitions {
        return Err(Failure::mismatched(API));
    }
    entries
        .iter()
        .try_for_each(|e| check_partition(API, e.partition_index.0 as usize, e.error_code))
}
