//! Carries a shard's requests about transactions to other brokers, many to a request.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::error::Error;
use std::rc::Rc;

use futures_channel::oneshot;
use protocol::{BrokerId, ErrorCode, PartitionIndex, Request, Str};

use super::broker_link::BrokerLink;
use super::shard::Shard;
use crate::host::{Host, timeout};

/// For each broker. A request is as slow as its slowest parcel, so one would not do.
const COURIERS_MAX: usize = 8;
const PARCELS_PER_REQUEST_MAX: usize = 1024;
/// Well within what the other broker decodes, even if each is of another topic.
const PARTITIONS_PER_REQUEST_MAX: usize = 50_000;

/// An error code for each partition of a parcel.
pub(super) type Receipt = BTreeMap<(Str, PartitionIndex), ErrorCode>;

/// One transaction's part of a request. Delivering it twice does no harm.
pub(super) trait Parcel: Sized + 'static {
    type Request: Request;

    fn partition_count(&self) -> usize;

    fn request(parcels: Vec<Self>) -> Self::Request;

    /// In the order of the parcels.
    fn receipts(response: <Self::Request as Request>::Response) -> Vec<Receipt>;
}

/// Each kind of parcel has connections of its own, since one kind may wait for another.
pub(super) struct Couriers<H: Host, P>(Rc<RefCell<BTreeMap<BrokerId, Route<H, P>>>>);

struct Route<H: Host, P> {
    /// Whoever queues one waits for its receipt, which bounds them.
    parcels: Vec<(P, oneshot::Sender<Receipt>)>,
    under_way: usize,
    /// Whether a courier has been started, and has yet to take the parcels.
    is_called: bool,
    idle: Vec<BrokerLink<H>>,
    is_used: bool,
}

impl<H: Host, P> Default for Couriers<H, P> {
    fn default() -> Self {
        Self(Rc::default())
    }
}

impl<H: Host, P: Parcel> Couriers<H, P> {
    /// The receipt is empty if the broker did not answer.
    pub(super) async fn send(&self, shard: &Rc<Shard<H>>, broker: BrokerId, parcel: P) -> Receipt {
        let (sender, receipt) = oneshot::channel();
        self.with_route(broker, |route| {
            route.parcels.push((parcel, sender));
            if !route.is_called && route.under_way < COURIERS_MAX {
                (route.is_called, route.under_way) = (true, route.under_way + 1);
                shard.host.spawn(Self(Rc::clone(&self.0)).run(Rc::clone(shard), broker));
            }
        });
        receipt.await.unwrap_or_default()
    }

    /// Closes the connections to brokers that have had nothing since the last sweep.
    pub(super) fn sweep(&self) {
        let mut routes = self.0.borrow_mut();
        routes.retain(|_, route| std::mem::take(&mut route.is_used) || route.under_way > 0);
    }

    async fn run(self, shard: Rc<Shard<H>>, broker: BrokerId) {
        let mut link = self.with_route(broker, |route| route.idle.pop());
        loop {
            let (parcels, senders): (Vec<_>, Vec<_>) = self.with_route(broker, |route| {
                route.is_called = false;
                let count = fitting(route.parcels.iter().map(|(it, _)| it.partition_count()));
                route.parcels.drain(..count).unzip()
            });
            if parcels.is_empty() {
                break;
            }
            let request = P::request(parcels);
            let delivery = deliver(&shard, broker, link.take(), &request);
            let patience = 2 * shard.settings.coordinator_write_timeout;
            if let Some(Ok((used, response))) = timeout(&shard.host, patience, delivery).await {
                link = Some(used);
                for (sender, receipt) in senders.into_iter().zip(P::receipts(response)) {
                    _ = sender.send(receipt);
                }
            }
        }
        self.with_route(broker, |route| {
            route.under_way -= 1;
            route.idle.extend(link);
        });
    }

    fn with_route<T>(&self, broker: BrokerId, action: impl FnOnce(&mut Route<H, P>) -> T) -> T {
        let mut routes = self.0.borrow_mut();
        let route = routes.entry(broker).or_insert_with(|| Route {
            parcels: Vec::new(),
            under_way: 0,
            is_called: false,
            idle: Vec::new(),
            is_used: false,
        });
        route.is_used = true;
        action(route)
    }
}

/// How many parcels of these sizes go into the next request. The first always does.
fn fitting(partition_counts: impl Iterator<Item = usize>) -> usize {
    let mut total = 0;
    let fits = |&(place, count): &(usize, usize)| {
        total += count;
        place == 0 || total <= PARTITIONS_PER_REQUEST_MAX
    };
    partition_counts.take(PARCELS_PER_REQUEST_MAX).enumerate().take_while(fits).count()
}

/// A connection that has been idle may have been closed, so its failure is not the last word.
async fn deliver<H: Host, R: Request>(
    shard: &Shard<H>,
    broker: BrokerId,
    idle: Option<BrokerLink<H>>,
    request: &R,
) -> Result<(BrokerLink<H>, R::Response), Box<dyn Error>> {
    if let Some(mut link) = idle
        && let Ok((response, _)) = link.call(&shard.host, request).await
    {
        return Ok((link, response));
    }
    let mut link = BrokerLink::connect(shard, broker).await?;
    let (response, _) = link.call(&shard.host, request).await?;
    Ok((link, response))
}

/// The partitions of each topic, in order of topic.
pub(super) fn by_topic(
    partitions: &[(Str, PartitionIndex)],
) -> impl Iterator<Item = (Str, Vec<PartitionIndex>)> + use<> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (name, index) in partitions {
        topics.entry(name.clone()).or_default().push(*index);
    }
    topics.into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_bounded_in_parcels_and_in_partitions() {
        let fit = |(parcels, partitions)| fitting(std::iter::repeat_n(partitions, parcels));
        assert_eq!([(0, 1), (2000, 1), (13, 20_000), (2, 60_000)].map(fit), [0, 1024, 2, 1]);
    }
}
