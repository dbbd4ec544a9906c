//! A whole fetch: read from every owner, keep the byte limits in request order, and wait for more.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use protocol::ErrorCode;
use shards::Charge;

use super::message::Message;
use super::partition::{Read, ReadItem, Reader, Reading, Watch};
use super::scatter::Refusable;
use super::shard::Shard;
use super::view::Target;
use crate::host::{Host, Piece};

/// How many segment files one reply may take from each shard. The other partitions wait their turn.
const FILES_PER_SHARD_MAX: usize = 256;

pub(crate) struct FetchPlan {
    pub(crate) reader: Reader,
    pub(crate) wait_max: Duration,
    pub(crate) bytes_min: usize,
    pub(crate) bytes_max: usize,
    pub(crate) items: Vec<Result<(Target, ReadItem), ErrorCode>>,
}

/// One read for each item of the plan.
pub(crate) struct Fetching<F> {
    pub(crate) reads: Vec<Read<F>>,
    /// To be kept until the records have been sent.
    pub(crate) charges: [Option<Charge>; 2],
}

impl<H: Host> Shard<H> {
    pub(crate) async fn fetch(self: &Rc<Self>, plan: &FetchPlan) -> Fetching<H::File> {
        let deadline = self.host.now() + plan.wait_max;
        let mut may_hold = true;
        loop {
            let may_wait =
                plan.bytes_min > 0 && !plan.items.is_empty() && self.host.now() < deadline;
            let watch = may_wait.then(|| Watch::new(plan.bytes_min));
            let spare_files = self.reply_files.limit_bytes() - self.reply_files.used_bytes();
            let reading = Reading {
                reader: plan.reader.clone(),
                bytes_max: plan.bytes_max,
                may_hold,
                files_max: (spare_files / self.mailboxes.shards.len())
                    .clamp(1, FILES_PER_SHARD_MAX),
                watch: watch.clone(),
            };
            #[expect(clippy::result_large_err, reason = "every item becomes a `Read` anyway")]
            let items = plan.items.iter().map(|item| item.map_err(Read::refused));
            let joined = self.scatter(items, |part| Message::Read(reading.clone(), part)).await;
            let mut reads = joined.answers().await;
            let bytes = keep_limits(plan, &mut reads);

            let is_urgent = reads.iter().any(|read| read.is_urgent || read.fetched.has_more);
            if let Some(watch) = watch.filter(|_| !is_urgent && bytes < plan.bytes_min) {
                drop(reads);
                watch.count(bytes);
                or(watch.satisfied(), self.host.sleep_until(deadline)).await;
                continue;
            }
            // When readers that have stalled hold the budget, the others are served from files.
            // Replication cannot wait for them, and is bounded by the number of followers.
            let memory = self.reply_memory.try_take(reads.iter().map(|read| read.held_bytes).sum());
            if memory.is_none() && may_hold && matches!(plan.reader, Reader::Consumer { .. }) {
                may_hold = false;
                continue;
            }
            let has_file = |read: &&Read<_>| matches!(read.fetched.pieces[..], [Piece::File(_)]);
            let files = self.reply_files.try_take(reads.iter().filter(has_file).count());
            return Fetching { reads, charges: [memory, files] };
        }
    }
}

/// Each owner has let its own first batch through. Only the first of all may keep that right.
fn keep_limits<F>(plan: &FetchPlan, reads: &mut [Read<F>]) -> usize {
    let mut bytes = 0;
    for (read, item) in reads.iter_mut().zip(&plan.items) {
        if let (Ok((_, item)), 1..) = (item, bytes) {
            read.fetched.limit(item.bytes_max.min(plan.bytes_max.saturating_sub(bytes)));
            read.aborted.retain(|_| read.fetched.len > 0);
        }
        bytes += read.fetched.len;
    }
    bytes
}
