//! One producer connection, whose requests go round its broker's partitions.

use std::collections::VecDeque;
use std::iter::{Cycle, Skip};
use std::slice::Chunks;
use std::time::Instant;

use bytes::Bytes;
use mio::event::Event;
use protocol::ApiKey;
use protocol::messages::produce::ProduceRequest;

use super::link::Link;
use super::requests::ProduceRequests;
use super::schedule::Schedule;
use super::tally::Tally;
use crate::PATIENCE;
use crate::connection::{decode, only};
use crate::error::{Failure, check_partition};
use crate::topic::{Leader, index_of};
use crate::workload::Workload;

const API: ApiKey = ApiKey::PRODUCE;

pub(super) struct Producer<'a> {
    pub(super) schedule: Schedule,
    link: Link,
    version: i16,
    workload: &'a Workload,
    /// The partitions of each request to come.
    groups: Skip<Cycle<Chunks<'a, usize>>>,
    in_flight: VecDeque<InFlight<'a>>,
}

struct InFlight<'a> {
    group: &'a [usize],
    due: Instant,
    sent: Instant,
}

impl<'a> Producer<'a> {
    /// Connection `index` of `count`, which start evenly spread over their leader's partitions.
    pub(super) fn new(
        link: Link,
        workload: &'a Workload,
        leader: &'a Leader,
        index: usize,
        count: usize,
    ) -> Result<Self, Failure> {
        let groups = leader.partitions.chunks(workload.partitions_per_request);
        let first = index * groups.len() / count;
        Ok(Self {
            schedule: Schedule::FlatOut,
            version: link.versions.newest::<ProduceRequest>()?,
            link,
            workload,
            groups: groups.cycle().skip(first),
            in_flight: VecDeque::new(),
        })
    }

    /// Sends, in one write, the requests that are due and have room in flight.
    pub(super) fn send_due(
        &mut self,
        requests: &mut ProduceRequests,
        now: Instant,
    ) -> Result<(), Failure> {
        while self.in_flight.len() < self.workload.requests_in_flight
            && let Some(due) = self.schedule.take_due(now)
        {
            let group = self.groups.next().expect("a leader has partitions");
            self.link.queue(requests.frame(group, self.version, now));
            self.in_flight.push_back(InFlight { group, due, sent: now });
        }
        self.link.flush()
    }

    /// Counts the acknowledgements that have arrived.
    pub(super) fn on_ready(&mut self, event: &Event, tally: &mut Tally) -> Result<(), Failure> {
        self.link.on_ready(event, |frame| {
            let request = self.in_flight.pop_front().ok_or(Failure::Mismatched(API))?;
            check_acknowledgement(&frame, self.version, request.group)?;
            tally.add(request.group, self.workload.records_per_batch, request.due.elapsed());
            Ok(())
        })
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub(super) fn is_stalled(&self, now: Instant) -> bool {
        self.in_flight.front().is_some_and(|oldest| now - oldest.sent > PATIENCE)
    }
}

fn check_acknowledgement(frame: &Bytes, version: i16, group: &[usize]) -> Result<(), Failure> {
    let response = decode::<ProduceRequest>(version, index_of(group[0]).0, frame)?;
    let entries = only(API, response.responses)?.partition_responses;
    if entries.len() != group.len() {
        return Err(Failure::Mismatched(API));
    }
    // Kafka answers for the partitions in no particular order.
    group.iter().try_for_each(|&partition| {
        let entry = entries.iter().find(|entry| entry.index == index_of(partition));
        check_partition(API, partition, entry.ok_or(Failure::Mismatched(API))?.error_code)
    })
}

#[cfg(test)]
mod tests {
    use protocol::messages::produce::{
        PartitionProduceResponse, ProduceResponse, TopicProduceResponse,
    };
    use protocol::{ErrorCode, Output, RequestHeader};

    use super::*;

    /// Checks an answer to a request for partitions 3 and 5.
    fn check(correlation_id: i32, entries: &[(usize, ErrorCode)]) -> Result<(), String> {
        let entry = |&(partition, error_code)| PartitionProduceResponse {
            index: index_of(partition),
            error_code,
            ..Default::default()
        };
        let partition_responses = entries.iter().map(entry).collect();
        let topic = TopicProduceResponse { partition_responses, ..Default::default() };
        let response = ProduceResponse { responses: vec![topic], ..Default::default() };
        let header = RequestHeader { api_key: API, api_version: 12, correlation_id };
        let mut output = Output::default();
        protocol::encode_response::<ProduceRequest>(&mut output, header, &response);
        check_acknowledgement(&output.bytes.freeze().slice(4..), 12, &[3, 5])
            .map_err(|f| f.to_string())
    }

    #[test]
    fn an_error_code_a_missing_partition_or_an_answer_out_of_order_fails_the_run() {
        let ok = |partition| (partition, ErrorCode::NONE);
        assert_eq!(check(3, &[ok(5), ok(3)]), Ok(()));
        for mismatched in [check(4, &[ok(3), ok(5)]), check(3, &[ok(3)]), check(3, &[ok(3), ok(3)])]
        {
            assert!(mismatched.unwrap_err().contains("does not match"));
        }
        let message = check(3, &[ok(3), (5, ErrorCode::MESSAGE_TOO_LARGE)]).unwrap_err();
        assert!(message.contains("partition 5 was answered with MESSAGE_TOO_LARGE"), "{message}");
    }
}
