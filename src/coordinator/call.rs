//! A request to a coordinator, and the way back for its answer.

use std::any::Any;
use std::collections::BTreeMap;

use futures_channel::oneshot;
use protocol::{ErrorCode, ProducerEpoch, ProducerId, Str};

use super::{Coordinator, Kind, Turn};

/// One kind of request, with the rule that answers it.
pub(crate) trait Call: Send + 'static {
    type Coordinator: Coordinator;
    type Answer: Send + 'static;
    const KIND: Kind;

    /// Whether to refuse the call, unrun, while too few replicas are in sync. Any call may write.
    fn is_write(&self) -> bool;

    /// The transaction that the call's records belong to. The call runs only within it.
    fn transaction(&self) -> Option<Transactional> {
        None
    }

    fn run(
        self,
        coordinator: &mut Self::Coordinator,
        responder: Responder<Self::Answer>,
        turn: &mut Turn<'_>,
    );
}

/// One slice of a listing, in order of id.
pub(crate) struct Page<T> {
    pub(crate) items: Vec<T>,
    /// Where to go on, unless that was all.
    pub(crate) next: Option<Str>,
}

impl<T> Page<T> {
    pub(super) const IDS_MAX: usize = 512;

    pub(super) fn of<V>(
        all: &BTreeMap<Str, V>,
        from: Str,
        show: impl Fn(&Str, &V) -> Option<T>,
    ) -> Self {
        let mut rest = all.range(from..);
        let shown = rest.by_ref().take(Self::IDS_MAX).filter_map(|(id, value)| show(id, value));
        Self { items: shown.collect(), next: rest.next().map(|(id, _)| id.clone()) }
    }
}

/// A producer that writes within a transaction.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Transactional {
    pub(crate) id: Str,
    pub(crate) producer_id: ProducerId,
    pub(crate) epoch: ProducerEpoch,
    /// Under transactions v2 a write adds its partition. Before, the producer must have done so.
    pub(crate) adds_partitions: bool,
}

/// Takes one call's answer, now or in a later turn. Dropping it answers NOT_COORDINATOR.
#[derive(Debug)]
pub(crate) struct Responder<T>(oneshot::Sender<Result<T, ErrorCode>>);

impl<T> Responder<T> {
    /// For an answer that rests on nothing uncommitted. Any other goes through [`Turn::reply`].
    pub(crate) fn reply_now(self, answer: T) {
        _ = self.0.send(Ok(answer));
    }

    pub(crate) fn refuse(self, error: ErrorCode) {
        _ = self.0.send(Err(error));
    }
}

/// A call and its responder, as they cross to the coordinator's shard.
pub(crate) trait AnyCall: Send {
    fn is_write(&self) -> bool;
    fn transaction(&self) -> Option<Transactional>;
    fn run(self: Box<Self>, coordinator: &mut dyn Coordinator, turn: &mut Turn<'_>);
    fn refuse(self: Box<Self>, error: ErrorCode);
}

/// Returns the call, ready to be sent, and its answer to come.
pub(crate) fn pack<C: Call>(
    call: C,
) -> (Box<dyn AnyCall>, impl Future<Output = Result<C::Answer, ErrorCode>> + Unpin) {
    let (sender, answer) = oneshot::channel();
    let answer = futures_util::FutureExt::map(answer, |answer| {
        answer.unwrap_or(Err(ErrorCode::NOT_COORDINATOR))
    });
    (Box::new((call, Responder(sender))), answer)
}

impl<C: Call> AnyCall for (C, Responder<C::Answer>) {
    fn is_write(&self) -> bool {
        self.0.is_write()
    }

    fn transaction(&self) -> Option<Transactional> {
        self.0.transaction()
    }

    fn run(self: Box<Self>, coordinator: &mut dyn Coordinator, turn: &mut Turn<'_>) {
        let coordinator = (coordinator as &mut dyn Any).downcast_mut();
        self.0.run(coordinator.expect("a call goes to the topic of its kind"), self.1, turn);
    }

    fn refuse(self: Box<Self>, error: ErrorCode) {
        self.1.refuse(error);
    }
}
