//! A broker's way to the active controller, wherever that is.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future::{or, pending};
use futures_util::future::join_all;
use protocol::{BrokerId, DecodeError, Str, Uuid};
use zookeeper::{Listing, Server};

use super::Fatal;
use super::calls::{Answer, Call, Reply};
use super::controllers::{Candidate, Controllers};
use super::liveness::refuses;
use super::service::Service;
use crate::config::Settings;
use crate::host::{Host, timeout};
use crate::metadata::Endpoint;
use crate::pace::BackOff;
use crate::peer::{self, Address, Channel, Hello, PeerError, Purpose};
use crate::quorum::{Ensemble, MetadataOffset, Quorum, Roll};

/// Between two rounds of the voters, or two calls to the one that ZooKeeper names.
const BACK_OFF: BackOff = BackOff::new(Duration::from_millis(5), PAUSE_MAX);
const PAUSE_MAX: Duration = Duration::from_millis(100);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Link<H: Host, Q> {
    host: H,
    settings: Arc<Settings>,
    /// Differs for each start of the process.
    pub(super) incarnation: Uuid,
    cluster_id: RefCell<Option<Str>>,
    pub(super) local: Option<Rc<Service<H, Q>>>,
    /// Says who the controller is. Without it, the voters are asked in turn.
    ensemble: Option<Ensemble<H>>,
    pub(super) controllers: Controllers,
    /// Connections to the target with no call under way. There are as many as callers at once.
    idle: RefCell<Vec<Channel<H>>>,
    last_answer: Cell<Instant>,
    last_complaint: Cell<Instant>,
}

impl<H: Host, Q: Quorum> Link<H, Q> {
    pub(super) fn new(
        host: H,
        settings: Arc<Settings>,
        cluster_id: Option<Str>,
        local: Option<Rc<Service<H, Q>>>,
        ensemble: Option<Ensemble<H>>,
    ) -> Self {
        let controllers = Controllers::new(&settings, local.is_some());
        local.iter().for_each(|service| _ = controllers.learn(service.quorum.roll()));
        let fresh = || Uuid::from_random(host.random());
        Self {
            incarnation: local.as_ref().map_or_else(fresh, |service| service.incarnation),
            cluster_id: RefCell::new(cluster_id),
            idle: RefCell::default(),
            last_answer: Cell::new(host.now()),
            last_complaint: Cell::new(host.now()),
            host,
            settings,
            local,
            ensemble,
            controllers,
        }
    }

    /// How long a controller may be silent before the next is tried: well within a session.
    pub(super) fn patience(&self) -> Duration {
        (self.settings.session_timeout / 3).min(Duration::from_secs(3))
    }

    /// For how long no controller has answered.
    pub(super) fn silence(&self) -> Duration {
        self.host.now() - self.last_answer.get()
    }

    pub(super) fn is_cut_off(&self) -> bool {
        self.silence() > self.settings.session_timeout
    }

    /// On ZooKeeper, shows a broker that has registered among `/brokers/ids`.
    pub(super) async fn list(&self, endpoints: &[Endpoint]) {
        let Some(ensemble) = &self.ensemble else { return };
        let address = |at: &Endpoint| Server { host: at.host.to_string(), port: at.port };
        let listed = |at: &Endpoint| {
            (at.listener.clone(), self.settings.protocol(&at.listener), address(at))
        };
        let endpoints = Vec::from_iter(endpoints.iter().map(listed));
        let Settings { node_id, rack, .. } = &*self.settings;
        ensemble.list(Listing::new(*node_id, &endpoints, rack.as_deref())).await;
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
                None => self.host.sleep(PAUSE_MAX).await,
            }
        }
    }

    /// Calls until a controller answers. It fails only if all the others refuse this node, the
    /// quorum has been rebuilt, or the cluster has moved on to a later release.
    pub(super) async fn call(&self, call: &Call) -> Result<(MetadataOffset, Answer), Fatal> {
        match &self.ensemble {
            Some(ensemble) => Ok(self.call_elected(ensemble, call).await),
            None => self.call_voters(call).await,
        }
    }

    async fn call_elected(&self, ensemble: &Ensemble<H>, call: &Call) -> (MetadataOffset, Answer) {
        let (began, mut back_off) = (self.host.now(), BACK_OFF);
        loop {
            let (news, mut problem) = (ensemble.changed(), String::new());
            if let Some((epoch, controller)) = ensemble.controller() {
                let address = Address { host: controller.host, port: controller.port };
                match self.attempt_elected(ensemble, &address, controller.incarnation, call).await {
                    Ok(Reply::Answered(answered)) => {
                        self.last_answer.set(self.host.now());
                        return answered;
                    }
                    Ok(Reply::NotActive(_)) => {}
                    Err(error) => {
                        if error.is_gone() {
                            ensemble.depose(epoch);
                        }
                        self.idle.take();
                        problem = format!(" ({address}: {error})");
                    }
                }
            }
            self.complain(began, &problem);
            timeout(&self.host, back_off.take(), news).await;
        }
    }

    async fn call_voters(&self, call: &Call) -> Result<(MetadataOffset, Answer), Fatal> {
        let (began, mut back_off, controllers) = (self.host.now(), BACK_OFF, &self.controllers);
        let (mut unreachable, mut refusers) = (Vec::new(), Vec::<Candidate>::new());
        let (mut is_wide, mut problem) = (false, String::new());
        loop {
            for _ in controllers.round(is_wide) {
                let target = controllers.target();
                let reply = self.attempt(&target, call).await;
                if controllers.has_been_rescued() {
                    return Err(Fatal::Rescued);
                }
                let hint = match reply {
                    Ok(Reply::Answered(answered)) => {
                        controllers.note_answer();
                        self.last_answer.set(self.host.now());
                        return Ok(answered);
                    }
                    Ok(Reply::NotActive(hint)) => {
                        hint.filter(|&id| is_wide || refusers.iter().all(|(other, _)| *other != id))
                    }
                    // Going on would leave this broker serving by metadata that stands still.
                    Err(PeerError::Malformed(DecodeError::UnknownVariant { of, variant })) => {
                        return Err(Fatal::Outdated { of, variant });
                    }
                    Err(error) => {
                        problem = format!(" ({}: {error})", target.1);
                        unreachable
                            .extend((!unreachable.contains(&target)).then(|| target.clone()));
                        if error.is_mismatch() && !refusers.contains(&target) {
                            refusers.push(target.clone());
                            if controllers.are_all_among(&refusers) {
                                return Err(Fatal::Refused(error));
                            }
                        }
                        None
                    }
                };
                if controllers.move_on(&target, hint, is_wide, &unreachable) {
                    self.idle.take();
                }
            }
            is_wide = self.host.now() >= began + self.patience()
                || controllers.voters().iter().all(|voter| unreachable.contains(voter));
            self.complain(began, &format!(" among the voters{problem}"));
            self.host.sleep(back_off.take()).await;
        }
    }

    fn complain(&self, began: Instant, details: &str) {
        let now = self.host.now();
        if now >= began.max(self.last_complaint.get()) + COMPLAINT_INTERVAL {
            self.last_complaint.set(now);
            tracing::warn!("waiting for an active controller{details}");
        }
    }

    /// Waits until so many voters refuse connections that no controller can be active.
    pub(super) async fn until_quorum_is_gone(&self) {
        if self.ensemble.is_some() {
            return pending().await;
        }
        let is_gone = async |(id, address): &(BrokerId, Address)| {
            *id != self.settings.node_id && refuses(&self.host, &address.host, address.port).await
        };
        loop {
            self.host.sleep(PAUSE_MAX).await;
            let voters = self.controllers.voters();
            let gone = join_all(voters.iter().map(is_gone)).await;
            if gone.into_iter().filter(|&is_gone| is_gone).count() * 2 >= voters.len().max(1) {
                return;
            }
        }
    }

    async fn attempt(&self, target: &Candidate, call: &Call) -> Result<Reply, PeerError> {
        let (reply, roll) = match self.local.as_ref().filter(|_| self.controllers.is_local(target))
        {
            Some(service) => {
                (service.answer(self.settings.node_id, call.clone()).await, service.quorum.roll())
            }
            None => {
                let (reply, channel) = self.exchange(&target.1, None, call).await?;
                if self.controllers.target() == *target {
                    self.idle.borrow_mut().push(channel);
                }
                reply
            }
        };
        if self.controllers.learn(roll) {
            return Ok(reply);
        }
        // A new connection tells that controller.
        self.idle.take();
        Ok(Reply::NotActive(None))
    }

    /// Gives up as soon as ZooKeeper names another process.
    async fn attempt_elected(
        &self,
        ensemble: &Ensemble<H>,
        address: &Address,
        incarnation: Uuid,
        call: &Call,
    ) -> Result<Reply, PeerError> {
        if let Some(service) = self.local.as_ref().filter(|_| incarnation == self.incarnation) {
            return Ok(service.answer(self.settings.node_id, call.clone()).await);
        }
        self.idle.borrow_mut().retain(|channel| channel.remote.incarnation == incarnation);
        let succeeded = async {
            while ensemble.controller().is_none_or(|(_, now)| now.incarnation == incarnation) {
                ensemble.changed().await;
            }
            Err(PeerError::Silent)
        };
        let ((reply, _), channel) =
            or(self.exchange(address, Some(incarnation), call), succeeded).await?;
        self.idle.borrow_mut().push(channel);
        Ok(reply)
    }

    /// Uses an idle connection, or makes one: to that process alone, if it is known.
    async fn exchange(
        &self,
        address: &Address,
        incarnation: Option<Uuid>,
        call: &Call,
    ) -> Result<((Reply, Roll), Channel<H>), PeerError> {
        let (node_id, idle) = (self.settings.node_id, self.idle.borrow_mut().pop());
        let send = async {
            let cluster_id = self.cluster_id.borrow().clone();
            let (purpose, generation) = (Purpose::Controller, self.controllers.roll().generation);
            let hello = Hello { purpose, node_id, cluster_id, generation, ..Hello::default() };
            let credentials = || peer::Credentials::of(&self.settings);
            let mut channel = match (idle, incarnation) {
                (Some(channel), _) => channel,
                (None, Some(wanted)) => {
                    peer::connect_to(&self.host, &credentials(), address, hello, wanted).await?
                }
                (None, None) => peer::connect(&self.host, &credentials(), address, hello).await?,
            };
            channel.sender.send(call).await.map(|()| channel)
        };
        let mut channel =
            timeout(&self.host, self.patience(), send).await.ok_or(PeerError::Silent)??;
        // Repeating an admin call changes its answer, so that is put off for longer.
        let patience = if let Call::Admin(_) | Call::ChangeVoters(_) | Call::Balance(_) = call {
            self.settings.session_timeout * 2
        } else {
            self.patience()
        };
        Ok((channel.receiver.receive(patience).await?, channel))
    }
}
