//! The controller's side of the calls. While this node is active, one task decides them in turn,
//! each against an image that holds the records of the last.

use std::cell::Cell;
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_lite::future::{or, pending};
use protocol::{BrokerEpoch, BrokerId, Uuid};
use shards::mailbox::{self, Receiver, Sender};

use super::calls::{Answer, Call, Reply};
use super::liveness::Contacts;
use super::steward::Steward;
use super::vitals;
use crate::acl::Audit;
use crate::config::Settings;
use crate::controller::balancer::Plan;
use crate::controller::{Controller, Decision, Intent};
use crate::host::{Host, timeout};
use crate::metadata::{Image, Record};
use crate::peer::{Channel, PeerError};
use crate::quorum::{ControllerEpoch, MetadataOffset, NotLeader, Quorum, QuorumView};

const JOBS_MAX: usize = 1024;
const RECORDS_BYTES_MAX: usize = 4 << 20;
/// How long a call waits for an election to end, before the caller is sent on.
const ELECTION_PATIENCE: Duration = Duration::from_millis(100);
/// How long an answer waits for the brokers to act on its records.
const BROKER_PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Service<H: Host, Q> {
    pub(super) host: H,
    pub(super) settings: Arc<Settings>,
    pub(super) quorum: Q,
    pub(super) contacts: Contacts,
    pub(super) steward: Steward,
    pub(super) audit: Audit,
    /// Of this process, whose broker calls without a connection.
    pub(super) incarnation: Uuid,
    /// What it has decided, for the metrics.
    pub(super) tally: Cell<status::snapshot::Controller>,
    jobs: Sender<Job>,
}

enum Job {
    /// Dropping the slot says that this node is not active.
    Call(Box<Call>, oneshot::Sender<Answer>),
    ProcessGone(BrokerId, BrokerEpoch),
    Balance(Plan, oneshot::Sender<()>),
}

impl<H: Host, Q: Quorum> Service<H, Q> {
    pub(super) fn start(
        host: H,
        settings: Arc<Settings>,
        quorum: Q,
        incarnation: Uuid,
    ) -> Rc<Self> {
        let (jobs, queue) = mailbox::new(JOBS_MAX);
        let (contacts, steward, audit) = (Contacts::default(), Steward::new(), Audit::default());
        let tally = Cell::default();
        let service = Rc::new(Self {
            host,
            settings,
            quorum,
            contacts,
            steward,
            audit,
            incarnation,
            tally,
            jobs,
        });
        service.host.spawn(Rc::clone(&service).run(queue));
        service.host.spawn(Rc::clone(&service).watch_brokers());
        service.host.spawn(Rc::clone(&service).keep_balanced());
        service
    }

    /// Answers one connection's calls until it ends.
    pub(super) async fn serve(&self, Channel { remote, mut sender, mut receiver }: Channel<H>) {
        let _contact = self.contacts.open(remote.node_id);
        let patience = self.settings.connection_idle_max.unwrap_or(Duration::MAX);
        let understood = |call: Result<Call, PeerError>| {
            if let Err(error @ PeerError::Malformed(_)) = &call {
                tracing::warn!("Closed a connection from node {}: {error}", remote.node_id);
            }
            call.ok()
        };
        let mut call = understood(receiver.receive(patience).await);
        while let Some(current) = call {
            // Nothing is due before the answer, so this ends early only if the caller has gone.
            let mut next = pin!(receiver.receive::<Call>(patience));
            let answer = async {
                let reply = self.answer(remote.node_id, current).await;
                sender.send(&(reply, self.quorum.roll())).await.is_ok()
            };
            let gone = async {
                _ = next.as_mut().await;
                false
            };
            if !or(answer, gone).await {
                return;
            }
            call = understood(next.await);
        }
    }

    pub(super) async fn answer(&self, caller: BrokerId, call: Call) -> Reply {
        let own = Some(self.settings.node_id);
        let is_settled =
            |view: &QuorumView| view.is_active || view.leader.is_some() && view.leader != own;
        self.until(ELECTION_PATIENCE, is_settled).await;
        let answered = match call {
            _ if !self.quorum.view().is_active => None,
            Call::FetchMetadata((after, wait_ms)) => {
                self.fetch_metadata(caller, after, wait_ms).await
            }
            Call::Report(report) => {
                self.take_report(report);
                Some((self.quorum.view().offset, Answer::Done))
            }
            Call::Balance(errand) => Box::pin(self.run_errand(errand))
                .await
                .map(|balance| (self.quorum.view().offset, Answer::Balance(balance))),
            Call::ChangeVoters((change, wait_ms)) => {
                let patience = Duration::from_millis(wait_ms.into());
                let outcome = self.quorum.change_voters(change, patience).await.ok();
                let answer =
                    outcome.map(|it| it.map_or_else(Answer::VotersKept, |()| Answer::Done));
                answer.map(|answer| (self.quorum.view().offset, answer))
            }
            call => self
                .decide_and_wait(caller, call)
                .await
                .map(|answer| (self.quorum.view().offset, answer)),
        };
        answered.map_or_else(|| Reply::NotActive(self.quorum.view().leader), Reply::Answered)
    }

    pub(super) async fn process_gone(&self, id: BrokerId, epoch: BrokerEpoch) {
        self.jobs.send(Job::ProcessGone(id, epoch)).await;
    }

    /// None if this node is not active.
    pub(super) async fn submit_plan(&self, plan: Plan) -> Option<()> {
        let (done, committed) = oneshot::channel();
        self.jobs.send(Job::Balance(plan, done)).await;
        committed.await.ok()
    }

    async fn fetch_metadata(
        &self,
        caller: BrokerId,
        after: MetadataOffset,
        wait_ms: u32,
    ) -> Option<(MetadataOffset, Answer)> {
        self.contacts.applied(caller, after, self.host.wall_ms());
        let patience = Duration::from_millis(wait_ms.into());
        self.until(patience, |view| view.offset > after || !view.is_active).await;
        let view = self.quorum.view();
        // A caller that is ahead has heard from a later controller.
        if !view.is_active || view.offset < after {
            return None;
        }
        Some(match self.quorum.records_after(after, RECORDS_BYTES_MAX) {
            Some((records, offset)) => (offset, Answer::Records(records)),
            None => (view.offset, Answer::Snapshot(view.image.records())),
        })
    }

    async fn decide_and_wait(&self, caller: BrokerId, call: Call) -> Option<Answer> {
        if let Call::Register(registration) = &call {
            self.check_predecessor(&registration.broker).await;
        }
        if let Call::Admin((request, _)) = &call
            && let Some(refusal) = self.vet(request).await
        {
            return Some(Answer::Admin(refusal));
        }
        let is_stopping = matches!(&call, Call::Heartbeat(beat) if beat.intent == Intent::Stop);
        let (reply, answer) = oneshot::channel();
        self.jobs.send(Job::Call(Box::new(call), reply)).await;
        let mut answer = answer.await.ok()?;
        if let Answer::Admin(response) = &mut answer {
            let has_ended = |view: &QuorumView| !response.awaits_hand_off(&view.image);
            self.until(self.settings.session_timeout, has_ended).await;
            response.settle(&self.quorum.view().image);
        }
        // So that no broker sends clients to one that has exited, or denies a topic that was just made.
        if is_stopping || matches!(answer, Answer::Admin(_)) {
            let view = self.quorum.view();
            timeout(&self.host, BROKER_PATIENCE, self.contacts.all_applied(&view, caller)).await;
        }
        Some(answer)
    }

    async fn until(&self, patience: Duration, condition: impl Fn(&QuorumView) -> bool) {
        let wait = async {
            while !condition(&self.quorum.view()) {
                self.quorum.changed().await;
            }
        };
        timeout(&self.host, patience, wait).await;
    }

    async fn run(self: Rc<Self>, mut queue: Receiver<Job>) {
        loop {
            let view = self.quorum.view();
            if view.is_active {
                tracing::info!("this node is the active controller, in epoch {}", view.epoch);
                let Err(NotLeader) = self.lead(view.epoch, &mut queue).await;
                tracing::info!("this node is no longer the active controller");
            } else {
                or(self.quorum.changed(), async { drop(queue.receive().await) }).await;
            }
        }
    }

    async fn lead(
        &self,
        epoch: ControllerEpoch,
        queue: &mut Receiver<Job>,
    ) -> Result<Infallible, NotLeader> {
        let image = || {
            let view = self.quorum.view();
            if view.is_active && view.epoch == epoch { Ok(view.image) } else { Err(NotLeader) }
        };
        let commit = async |records: Vec<Record>| match records.is_empty() {
            true => Ok(()),
            false => {
                let tally = vitals::tally(self.tally.get(), &*image()?, &records);
                self.quorum.commit(epoch, records).await.map(|()| self.tally.set(tally))
            }
        };
        let mut controller = Controller::new(Arc::clone(&self.settings), self.host.random() as u64);
        commit(controller.activate(&*image()?, self.host.now())).await?;
        loop {
            let (changed, deadline) = (self.quorum.changed(), controller.next_deadline());
            image()?;
            let due = async {
                let Some(deadline) = deadline else { return pending().await };
                self.host.sleep_until(deadline).await;
            };
            let no_job = async {
                or(due, changed).await;
                None
            };
            // Jobs go first: a heartbeat that has waited behind a slow commit still counts.
            let job = or(async { Some(queue.receive().await) }, no_job).await;
            let image = image()?;
            match job {
                None => commit(controller.tick(&image, self.host.now())).await?,
                Some(Job::ProcessGone(id, epoch)) => {
                    commit(controller.process_gone(&image, id, epoch)).await?
                }
                Some(Job::Balance(plan, done)) => {
                    commit(controller.carry_out(&image, &plan)).await?;
                    _ = done.send(());
                }
                Some(Job::Call(call, reply)) => {
                    if *call == Call::Barrier {
                        self.quorum.commit(epoch, Vec::new()).await?;
                    }
                    let decision = self.decide(&mut controller, &image, *call);
                    commit(decision.records).await?;
                    _ = reply.send(decision.reply);
                }
            }
        }
    }

    fn decide(&self, controller: &mut Controller, image: &Image, call: Call) -> Decision<Answer> {
        let now = self.host.now();
        let only = |reply| Decision { records: Vec::new(), reply };
        match call {
            Call::Barrier => only(Answer::Cluster(image.cluster_id().cloned().unwrap_or_default())),
            Call::FetchMetadata(_) | Call::ChangeVoters(_) | Call::Report(_) | Call::Balance(_) => {
                only(Answer::Done)
            }
            Call::DescribeQuorum => {
                only(Answer::Quorum(self.contacts.observing(self.quorum.describe(), image)))
            }
            Call::Register(registration) => controller
                .register(image, registration, now)
                .map(|reply| reply.map_or_else(Answer::Refused, Answer::Registered)),
            Call::Heartbeat(heartbeat) => controller
                .heartbeat(image, heartbeat, now)
                .map(|reply| reply.map_or_else(Answer::Refused, |()| Answer::Done)),
            Call::Propose(proposals) => {
                Decision { records: controller.propose(image, proposals, now), reply: Answer::Done }
            }
            Call::Admin(request) => controller.handle_for(image, request, now).map(Answer::Admin),
            Call::AllocateProducerIds => controller
                .allocate_producer_ids(image)
                .map(|ids| Answer::ProducerIds((ids.start, ids.end))),
            Call::AllocateBrokerId => controller.allocate_broker_id(image).map(Answer::BrokerId),
        }
    }
}
