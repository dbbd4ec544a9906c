//! The two halves of consumer lag: groups' offsets from their coordinators, and high watermarks from
//! the partitions' leaders. Either may be on any shard of any broker.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::zip;
use futures_util::future::join_all;
use protocol::progress::{
    DescribeProgressRequest, DescribeProgressResponse, GroupProgress, TopicOffsets,
};
use protocol::{BrokerId, PartitionIndex, Str};

use super::broker_link::BrokerLink;
use super::message::{Mailboxes, Message};
use super::shard::Shard;
use super::view::Target;
use crate::coordinator::Kind;
use crate::coordinator::group::SurveyGroups;
use crate::host::{Host, Slice, timeout};
use crate::metadata::PartitionId;

/// How long a broker has to answer. It gives each of its shards half of that.
pub(crate) const BROKER_PATIENCE: Duration = Duration::from_secs(1);
const SHARD_PATIENCE: Duration = Duration::from_millis(500);

/// For one broker's groups together. See [`SurveyGroups`].
const WEIGHT_MAX: usize = 1 << 20;

/// How many partitions are read between two looks at the clock.
const STRIDE: i32 = 512;

pub(crate) type Inquiries = Vec<(BrokerId, DescribeProgressRequest)>;

/// For each inquiry, the broker's response unless it was silent.
pub(crate) type Findings = Vec<(BrokerId, Option<DescribeProgressResponse>)>;

impl<F> Mailboxes<F> {
    /// Has a shard ask the brokers, which may include its own.
    pub(crate) async fn inquire(&self, shard: usize, inquiries: Inquiries) -> Option<Findings> {
        self.ask(shard, |reply| Message::Inquire(inquiries, reply)).await
    }
}

impl<H: Host> Shard<H> {
    pub(super) async fn inquire(self: &Rc<Self>, inquiries: Inquiries) -> Findings {
        let inquire = async |(id, request)| match id == self.settings.node_id {
            true => (id, Some(self.describe_progress(request).await)),
            false => {
                let response = timeout(&self.host, BROKER_PATIENCE, self.ask_broker(id, request));
                (id, response.await.flatten().filter(|it| !it.error_code.is_error()))
            }
        };
        join_all(inquiries.into_iter().map(inquire)).await
    }

    pub(crate) async fn describe_progress(
        self: &Rc<Self>,
        DescribeProgressRequest { include_groups, mut topics }: DescribeProgressRequest,
    ) -> DescribeProgressResponse {
        let coordinators = match include_groups {
            true => self.coordinators(&self.view(), Kind::Group).collect(),
            false => Vec::new(),
        };
        let weight = Cell::new(0);
        let surveys = coordinators.into_iter().map(|target| self.survey_groups(target, &weight));
        let view = self.view();
        topics.retain(|name| view.routes(name, None).is_ok());
        topics.sort();
        topics.dedup();
        let (surveys, high_watermarks) = zip(join_all(surveys), self.high_watermarks(topics)).await;
        DescribeProgressResponse {
            lacks_groups: surveys.iter().any(|(_, is_whole)| !is_whole),
            groups: surveys.into_iter().flat_map(|(groups, _)| groups).collect(),
            high_watermarks,
            ..DescribeProgressResponse::default()
        }
    }

    /// Of those among the topics' partitions that this shard leads.
    pub(super) async fn own_high_watermarks(&self, topics: &[Str]) -> Vec<TopicOffsets> {
        let (view, mut slice, mut all) = (self.view(), Slice::default(), Vec::new());
        for routes in topics.iter().filter_map(|name| view.routes(name, None).ok()) {
            let mut offsets = Vec::new();
            for index in (0..routes.partition_count() as i32).map(PartitionIndex) {
                if index.0 % STRIDE == 0 {
                    slice.pace(&self.host).await;
                }
                let partition = self.partition(PartitionId { topic_id: routes.id, index }).ok();
                offsets.extend(partition.and_then(|it| Some((index, it.led_high_watermark()?))));
            }
            all.push(TopicOffsets { topic: routes.name.clone(), offsets });
        }
        all.retain(|topic| !topic.offsets.is_empty());
        all
    }

    async fn high_watermarks(&self, topics: Vec<Str>) -> Vec<TopicOffsets> {
        let topics = Arc::<[Str]>::from(topics);
        let shards = if topics.is_empty() { 0 } else { self.mailboxes.shards.len() };
        let ask = async |shard| {
            let message = |reply| Message::HighWatermarks(Arc::clone(&topics), reply);
            timeout(&self.host, SHARD_PATIENCE, self.mailboxes.ask(shard, message)).await.flatten()
        };
        join_all((0..shards).map(ask)).await.into_iter().flatten().flatten().collect()
    }

    /// One coordinator's groups, and whether they are all there.
    async fn survey_groups(
        self: &Rc<Self>,
        target: Target,
        weight: &Cell<usize>,
    ) -> (Vec<GroupProgress>, bool) {
        let mut groups = Vec::new();
        let survey = async {
            let mut next = Some(Str::default());
            while let Some(from) = next.filter(|_| weight.get() < WEIGHT_MAX) {
                let mut part = self.call(target, SurveyGroups { from }).await.ok()?;
                groups.append(&mut part.groups);
                weight.update(|weight| weight + part.weight);
                if part.next.is_none() {
                    return Some(());
                }
                next = part.next;
                self.host.background_turn().await;
            }
            None
        };
        let is_whole = timeout(&self.host, SHARD_PATIENCE, survey).await.flatten().is_some();
        (groups, is_whole)
    }

    /// Keeps the connection for the next time. The other end may have closed it by then.
    async fn ask_broker(
        &self,
        id: BrokerId,
        request: DescribeProgressRequest,
    ) -> Option<DescribeProgressResponse> {
        let ask = async |mut link: BrokerLink<H>| {
            let (response, _) = link.call(&self.host, &request).await.ok()?;
            self.progress_links.borrow_mut().insert(id, link);
            Some(response)
        };
        let kept = self.progress_links.borrow_mut().remove(&id);
        if let Some(link) = kept
            && let Some(response) = ask(link).await
        {
            return Some(response);
        }
        let link = BrokerLink::connect(self, id).await.ok()?;
        ask(link).await
    }
}
