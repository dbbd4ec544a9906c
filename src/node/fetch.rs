//! A whole fetch: read from every owner, keep the byte limits in request order, and wait for more.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use protocol::ErrorCode;
use shards::Charge;

use super::message::Message;
use super::meters::{Spent, Stage};
use super::partition::{Read, ReadItem, Reader, Reading, Watch};
use super::scatter::Refusable;
use super::shard::Shard;
use super::view::{Target, View};
use crate::config::Rate;
use crate::host::{Host, Piece};

/// How many segment files one reply may take from each shard. The other partitions wait their turn.
const FILES_PER_SHARD_MAX: usize = 256;

pub(crate) struct FetchPlan {
    pub(crate) reader: Reader,
    pub(crate) wait_max: Duration,
    pub(crate) bytes_min: usize,
    pub(crate) bytes_max: usize,
    /// Says which partitions to read.
    pub(crate) watch: Arc<Watch>,
}

/// A partition of a fetch, and whom to ask about it.
pub(crate) struct Wanted {
    pub(crate) target: Result<Target, ErrorCode>,
    pub(crate) item: ReadItem,
}

pub(crate) struct Fetching<F> {
    /// The last read of each partition that was due. Those with records are in order.
    pub(crate) reads: Vec<Read<F>>,
    /// To be kept until the records have been sent.
    pub(crate) charges: [Option<Charge>; 2],
    pub(crate) spent: Spent,
}

impl<H: Host> Shard<H> {
    /// `wanted` gives the partitions at some places of the watch, in the order of serving them.
    pub(crate) async fn fetch(
        self: &Rc<Self>,
        plan: &FetchPlan,
        wanted: impl Fn(&[usize], &View) -> Vec<Wanted>,
    ) -> Fetching<H::File> {
        let deadline = self.host.now() + plan.wait_max;
        let (mut earlier, mut may_hold) = (Vec::<Read<_>>::new(), true);
        let mut spent = Spent::default();
        loop {
            let may_wait = plan.bytes_min > 0 && self.host.now() < deadline;
            let due = plan.watch.begin_round(plan.bytes_min);
            earlier.retain(|read| due.binary_search(&read.place).is_err());
            let wanted = wanted(&due, &self.view());
            let asked = self.host.stamp();
            let mut reads = self.read(plan, &wanted, may_hold).await;
            let answered = self.host.stamp();
            spent.add_read(answered.micros_since(asked), reads.iter().map(|read| read.disk_us));
            let bytes = keep_limits(plan, &wanted, &mut reads);
            let cut_bytes = |read: &Read<_>| read.throttled_bytes.saturating_sub(read.fetched.len);
            if let unsent_bytes @ 1.. = reads.iter().map(cut_bytes).sum::<usize>() {
                self.refund(Rate::Leader, unsent_bytes);
            }

            let is_urgent = reads.iter().any(|read| read.is_urgent || read.fetched.has_more);
            let waits = may_wait && !is_urgent && bytes < plan.bytes_min;
            if !waits {
                // When readers that have stalled hold the budget, the others are served from files.
                // Replication cannot wait for them, and is bounded by the number of followers.
                let held_bytes = reads.iter().map(|read| read.held_bytes).sum();
                let memory = self.reply_memory.try_take(held_bytes);
                if memory.is_some() || !may_hold || matches!(plan.reader, Reader::Follower { .. }) {
                    let has_file =
                        |it: &&Read<_>| matches!(it.fetched.pieces[..], [Piece::File(_)]);
                    let files = self.reply_files.try_take(reads.iter().filter(has_file).count());
                    let (reads, charges) = (join(earlier, reads), [memory, files]);
                    return Fetching { reads, charges, spent };
                }
                may_hold = false;
            }
            reads.retain(|read| read.is_quiet);
            earlier = join(earlier, reads);
            if waits {
                plan.watch.count(bytes);
                or(plan.watch.satisfied(), self.host.sleep_until(deadline)).await;
                spent.add(Stage::Wait, self.host.stamp().micros_since(answered));
            }
        }
    }

    /// Leaves due whatever will not report its next change.
    async fn read(
        self: &Rc<Self>,
        plan: &FetchPlan,
        wanted: &[Wanted],
        may_hold: bool,
    ) -> Vec<Read<H::File>> {
        let spare_files = self.reply_files.limit_bytes() - self.reply_files.used_bytes();
        let reading = Reading {
            reader: plan.reader.clone(),
            bytes_max: plan.bytes_max,
            may_hold,
            files_max: (spare_files / self.mailboxes.shards.len()).clamp(1, FILES_PER_SHARD_MAX),
            watch: Arc::clone(&plan.watch),
        };
        #[expect(clippy::result_large_err, reason = "every item becomes a `Read` anyway")]
        let items = wanted.iter().map(|it| Ok((it.target.map_err(Read::refused)?, it.item)));
        let joined = self.scatter(items, |part| Message::Read(reading.clone(), part)).await;
        let mut reads = joined.answers().await;
        for (read, Wanted { item, .. }) in reads.iter_mut().zip(wanted) {
            read.place = item.place;
            if !read.is_quiet {
                plan.watch.mark(item.place);
            }
        }
        reads
    }
}

fn join<T>(mut first: Vec<T>, mut second: Vec<T>) -> Vec<T> {
    if first.is_empty() {
        return second;
    }
    first.append(&mut second);
    first
}

/// Each owner has let its own first batch through. Only the first of all may keep that right.
fn keep_limits<F>(plan: &FetchPlan, wanted: &[Wanted], reads: &mut [Read<F>]) -> usize {
    let mut bytes = 0;
    for (read, Wanted { item, .. }) in reads.iter_mut().zip(wanted) {
        if bytes > 0 {
            read.fetched.limit(item.bytes_max.min(plan.bytes_max.saturating_sub(bytes)));
            read.aborted.retain(|_| read.fetched.len > 0);
        }
        bytes += read.fetched.len;
    }
    bytes
}
