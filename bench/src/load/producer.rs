//! One producer connection, whose requests go round its broker's partitions.

use std::collections::VecDeque;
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
    partitions: &'a [usize],
    /// An index into `partitions`.
    next: usize,
    in_flight: VecDeque<InFlight>,
}

struct InFlight {
    partition: usize,
    due: Instant,
    sent: Instant,
}

impl<'a> Producer<'a> {
    pub(super) fn new(
        link: Link,
        workload: &'a Workload,
        leader: &'a Leader,
        first: usize,
    ) -> Result<Self, Failure> {
        Ok(Self {
            schedule: Schedule::FlatOut,
            version: link.versions.newest::<ProduceRequest>()?,
            link,
            workload,
            partitions: &leader.partitions,
            next: first,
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
            let partition = self.partitions[self.next];
            self.next = (self.next + 1) % self.partitions.len();
            self.link.queue(requests.frame(partition, self.version, now));
            self.in_flight.push_back(InFlight { partition, due, sent: now });
        }
        self.link.flush()
    }

    /// Counts the acknowledgements that have arrived.
    pub(super) fn on_ready(&mut self, event: &Event, tally: &mut Tally) -> Result<(), Failure> {
        self.link.on_ready(event, |frame| {
            let request = self.in_flight.pop_front().ok_or(Failure::Mismatched(API))?;
            check_acknowledgement(&frame, self.version, request.partition)?;
            tally.add(request.partition, self.workload.records_per_request, request.due.elapsed());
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

fn check_acknowledgement(frame: &Bytes, version: i16, partition: usize) -> Result<(), Failure> {
    let response = decode::<ProduceRequest>(version, index_of(partition).0, frame)?;
    let entry = only(API, only(API, response.responses)?.partition_responses)?;
    if entry.index != index_of(partition) {
        return Err(Failure::Mismatched(API));
    }
    check_partition(API, partition, entry.error_code)
}

#[cfg(test)]
mod tests {
    use protocol::messages::produce::{
        PartitionProduceResponse, ProduceResponse, TopicProduceResponse,
    };
    use protocol::{ErrorCode, Output, RequestHeader};

    use super::*;

    /// Checks an answer about partition 3, with this correlation id and code.
    fn check(correlation_id: i32, error_code: ErrorCode) -> Result<(), String> {
        let entry =
            PartitionProduceResponse { index: index_of(3), error_code, ..Default::default() };
        let topic = TopicProduceResponse { partition_responses: vec![entry], ..Default::default() };
        let response = ProduceResponse { responses: vec![topic], ..Default::default() };
        let header = RequestHeader { api_key: API, api_version: 12, correlation_id };
        let mut output = Output::default();
        protocol::encode_response::<ProduceRequest>(&mut output, header, &response);
        check_acknowledgement(&output.bytes.freeze().slice(4..), 12, 3).map_err(|f| f.to_string())
    }

    #[test]
    fn an_error_code_or_an_answer_out_of_order_fails_the_run() {
        assert_eq!(check(3, ErrorCode::NONE), Ok(()));
        assert!(check(4, ErrorCode::NONE).unwrap_err().contains("does not match"));
        let message = check(3, ErrorCode::MESSAGE_TOO_LARGE).unwrap_err();
        assert!(message.contains("partition 3 was answered with MESSAGE_TOO_LARGE"), "{message}");
    }
}
