//! A broker's way to the active controller, wherever that is.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use protocol::{BrokerId, Str, Uuid};

use super::Fatal;
use super::calls::{Answer, Call, Reply};
use super::liveness::refuses;
use super::service::Service;
use crate::config::Settings;
use crate::host::{Host, timeout};
use crate::peer::{self, Address, Channel, Hello, PeerError, Purpose};
use crate::quorum::{MetadataOffset, Quorum};

/// Between two rounds of the voters.
const PAUSE: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(5)..=Duration::from_millis(100);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Link<H: Host, Q> {
    host: H,
    settings: Arc<Settings>,
    cluster_id: RefCell<Option<Str>>,
    local: Option<Rc<Service<H, Q>>>,
    voters: Vec<(BrokerId, Address)>,
    /// The place in `voters` of the one to try.
    target: Cell<usize>,
    /// Connections to the target with no call under way. There are as many as callers at once.
    idle: RefCell<Vec<Channel<H>>>,
    last_complaint: Cell<Instant>,
}

impl<H: Host, Q: Quorum> Link<H, Q> {
    pub(super) fn new(
        host: H,
        settings: Arc<Settings>,
        cluster_id: Option<Str>,
        local: Option<Rc<Service<H, Q>>>,
    ) -> Self {
        let mut voters = super::voters(&settings);
        if voters.is_empty() {
            voters.push((settings.node_id, Address::default()));
        }
        let last_complaint = Cell::new(host.now());
        let (cluster_id, (target, idle)) = (RefCell::new(cluster_id), Default::default());
        Self { host, settings, cluster_id, local, voters, target, idle, last_complaint }
    }

    /// How long a controller may be silent before the next is tried: well within a session.
    pub(super) fn patience(&self) -> Duration {
        (self.settings.session_timeout / 3).min(Duration::from_secs(3))
    }

    /// Tells a controller in this process which broker is beside it.
    pub(super) fn introduce(&self, incarnation: Uuid) {
        self.local.iter().for_each(|service| service.local_incarnation.set(Some(incarnation)));
    }

    /// Returns the cluster's id, and an offset that is past all that had been committed.
    pub(super) async fn barrier(&self) -> Result<(Str, MetadataOffset), Fatal> {
        let (offset, id) = self
            .call_for(&Call::Barrier, |answer| match answer {
                Answer::Cluster(id) => Some(id),
                _ => None,
            })
            .await?;
        match self.cluster_id.replace(Some(id.clone())) {
            Some(own) if own != id => Err(Fatal::OtherCluster { own, theirs: id }),
            _ => Ok((id, offset)),
        }
    }

    pub(super) async fn learn_cluster_id(&self) -> Result<Str, Fatal> {
        Ok(self.barrier().await?.0)
    }

    pub(super) async fn allocate_broker_id(&self) -> Result<BrokerId, Fatal> {
        let id = |answer| if let Answer::BrokerId(id) = answer { Some(id) } else { None };
        Ok(self.call_for(&Call::AllocateBrokerId, id).await?.1)
    }

    /// Calls until there is an answer of the kind that `expected` takes.
    pub(super) async fn call_for<T>(
        &self,
        call: &Call,
        expected: impl Fn(Answer) -> Option<T>,
    ) -> Result<(MetadataOffset, T), Fatal> {
        loop {
            let (offset, answer) = self.call(call).await?;
            match expected(answer) {
                Some(answer) => return Ok((offset, answer)),
                None => self.host.sleep(*PAUSE.end()).await,
            }
        }
    }

    /// Calls until a controller answers. It fails only if all the other voters refuse this node.
    pub(super) async fn call(&self, call: &Call) -> Result<(MetadataOffset, Answer), Fatal> {
        let (began, mut pause, mut refusers) = (self.host.now(), *PAUSE.start(), BTreeSet::new());
        let others = self.voters.len() - usize::from(self.local.is_some());
        let mut problem = String::new();
        loop {
            for _ in &self.voters {
                let target = self.target.get();
                let hint = match self.attempt(target, call).await {
                    Ok(Reply::Answered(answered)) => return Ok(answered),
                    Ok(Reply::NotActive(hint)) => hint,
                    Err(error) => {
                        if error.is_mismatch()
                            && refusers.insert(target)
                            && refusers.len() == others
                        {
                            return Err(Fatal::Refused(error));
                        }
                        problem = format!(" ({}: {error})", self.voters[target].1);
                        None
                    }
                };
                self.move_on(target, hint);
            }
            let now = self.host.now();
            if now >= began.max(self.last_complaint.get()) + COMPLAINT_INTERVAL {
                self.last_complaint.set(now);
                tracing::warn!("waiting for an active controller among the voters{problem}");
            }
            self.host.sleep(pause).await;
            pause = (pause * 2).min(*PAUSE.end());
        }
    }

    /// Waits until so many voters refuse connections that no controller can be active.
    pub(super) async fn until_quorum_is_gone(&self) {
        let is_gone = async |(id, address): &(BrokerId, Address)| {
            *id != self.settings.node_id && refuses(&self.host, &address.host, address.port).await
        };
        loop {
            self.host.sleep(*PAUSE.end()).await;
            let gone = join_all(self.voters.iter().map(is_gone)).await;
            if gone.into_iter().filter(|&is_gone| is_gone).count() * 2 >= self.voters.len() {
                return;
            }
        }
    }

    fn move_on(&self, failed: usize, hint: Option<BrokerId>) {
        // Another caller may have moved on already.
        if self.target.get() == failed {
            let hinted = self.voters.iter().position(|(id, _)| Some(*id) == hint);
            self.target.set(hinted.unwrap_or((failed + 1) % self.voters.len()));
            self.idle.take();
        }
    }

    async fn attempt(&self, target: usize, call: &Call) -> Result<Reply, PeerError> {
        let (node_id, (id, address)) = (self.settings.node_id, &self.voters[target]);
        if let Some(service) = self.local.as_ref().filter(|_| *id == node_id) {
            return Ok(service.answer(node_id, call.clone()).await);
        }
        let idle = self.idle.borrow_mut().pop();
        let send = async {
            let cluster_id = self.cluster_id.borrow().clone();
            let hello = Hello { purpose: Purpose::Controller, node_id, cluster_id };
            let mut channel = match idle {
                Some(channel) => channel,
                None => peer::connect(&self.host, address, hello).await?,
            };
            channel.sender.send(call).await.map(|()| channel)
        };
        let mut channel =
            timeout(&self.host, self.patience(), send).await.ok_or(PeerError::Silent)??;
        // Repeating an admin call changes its answer, so that is put off for longer.
        let patience = if let Call::Admin(_) = call {
            self.settings.session_timeout * 2
        } else {
            self.patience()
        };
        let reply = channel.receiver.receive(patience).await?;
        if self.target.get() == target {
            self.idle.borrow_mut().push(channel);
        }
        Ok(reply)
    }
}
