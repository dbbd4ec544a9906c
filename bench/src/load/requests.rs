//! Produce requests, built once and sent many times.

use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use protocol::Records;
use protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use protocol::records::BatchBuilder;

use crate::PATIENCE;
use crate::connection::encode;
use crate::topic::{Topic, index_of};
use crate::workload::Workload;

/// How old a record's timestamp may get. Brokers roll segments and expire them by it.
const MAX_AGE: Duration = Duration::from_secs(1);
const ACKS_ALL: i16 = -1;

/// A request for each group of partitions. Its correlation id is the group's first partition, so
/// nothing in it varies.
pub(super) struct ProduceRequests<'a> {
    workload: &'a Workload,
    topic: &'a Topic,
    /// Random, and one for each record of a batch.
    values: Vec<u8>,
    batch: Bytes,
    expires: Instant,
    /// By the group's first partition.
    frames: Vec<Option<Bytes>>,
}

impl<'a> ProduceRequests<'a> {
    pub(super) fn new(workload: &'a Workload, topic: &'a Topic) -> Self {
        let mut values = vec![0; workload.records_per_batch * workload.value_bytes];
        fastrand::fill(&mut values);
        let frames = vec![None; workload.partitions];
        let mut requests =
            Self { workload, topic, values, batch: Bytes::new(), expires: Instant::now(), frames };
        requests.renew(Instant::now());
        requests
    }

    /// Groups are not empty and do not overlap. `version` is the one agreed with their leader.
    pub(super) fn frame(&mut self, group: &[usize], version: i16, now: Instant) -> Bytes {
        if now >= self.expires {
            self.renew(now);
        }
        let build = || {
            let data = |&partition: &usize| PartitionProduceData {
                index: index_of(partition),
                records: Some(Records::Bytes(self.batch.clone())),
            };
            let topic = TopicProduceData {
                name: self.topic.name.clone(),
                topic_id: self.topic.id,
                partition_data: group.iter().map(data).collect(),
            };
            let request = ProduceRequest {
                transactional_id: None,
                acks: ACKS_ALL,
                timeout_ms: PATIENCE.as_millis() as i32,
                topic_data: vec![topic],
            };
            encode(version, index_of(group[0]).0, &request)
        };
        self.frames[group[0]].get_or_insert_with(build).clone()
    }

    fn renew(&mut self, now: Instant) {
        let timestamp_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let mut builder = BatchBuilder::default();
        for value in self.values.chunks(self.workload.value_bytes) {
            builder.push(timestamp_ms, None, Some(value));
        }
        self.batch = builder.finish().to_bytes();
        self.expires = now + MAX_AGE;
        self.frames.fill(None);
    }
}

#[cfg(test)]
mod tests {
    use protocol::TopicId;
    use protocol::records::Batch;

    use super::*;

    #[test]
    fn a_request_holds_the_workloads_batch_and_is_reused_until_it_is_old() {
        let topic = Topic { name: "t".into(), id: TopicId::ZERO, leaders: Vec::new() };
        let now = Instant::now();
        let mut requests = ProduceRequests::new(Workload::named("bulk").unwrap(), &topic);
        let frame = requests.frame(&[3, 7], 12, now);

        let request: ProduceRequest = protocol::decode_request(&frame.slice(4..)).unwrap();
        let [first, data] = &request.topic_data[0].partition_data[..] else { panic!("not two") };
        assert_eq!((request.acks, first.index.0, data.index.0), (-1, 3, 7));
        let Some(Records::Bytes(batch)) = data.records.clone() else { panic!("no records") };
        let records = Batch::parse(batch).unwrap().to_records().unwrap();
        assert_eq!((records.len(), records[0].value.as_ref().unwrap().len()), (128, 1024));
        assert_ne!(records[0].value, records[1].value);

        assert_eq!(requests.frame(&[3, 7], 12, now).as_ptr(), frame.as_ptr());
        assert_ne!(requests.frame(&[3, 7], 12, Instant::now() + MAX_AGE).as_ptr(), frame.as_ptr());
    }
}
