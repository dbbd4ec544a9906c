//! Drives the balancer on the active controller, and answers what operators ask of it. Plans are made
//! in slices beside the queue of calls, so no heartbeat waits for one.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use protocol::balance::{Balance, SetStandingRequest, Standing};
use protocol::{BrokerId, ErrorCode};

use super::calls::Errand;
use super::service::Service;
use crate::config::BalancerMode;
use crate::controller::balancer::{self, Digest, LoadReport, Observer, Outlook, Pace, Plan};
use crate::controller::{AdminRequest, AdminResponse, version_obstacle};
use crate::host::{Host, Slice};
use crate::metadata::BrokerStatus;
use crate::quorum::{ControllerEpoch, MetadataOffset, Quorum, QuorumView};

/// Between two looks while moves are under way.
const BUSY_PAUSE: Duration = Duration::from_millis(50);
/// After a plan, it rests for so many times as long as that took.
const REST_FACTOR: u32 = 4;

pub(super) struct Steward {
    /// With the period of being active that it belongs to.
    observer: RefCell<Option<(ControllerEpoch, Observer)>>,
    /// One plan is made and carried out at a time, or each would start its own share of moves.
    turn: async_lock::Semaphore,
}

/// What the last look led to.
#[derive(Default)]
struct Round {
    basis: Option<(ControllerEpoch, MetadataOffset, Digest)>,
    is_busy: bool,
    has_advised: bool,
}

impl Steward {
    pub(super) fn new() -> Self {
        Self { observer: RefCell::default(), turn: async_lock::Semaphore::new(1) }
    }

    fn observe<T>(&self, view: &QuorumView, act: impl FnOnce(&mut Observer) -> T) -> T {
        let mut observer = self.observer.borrow_mut();
        observer.take_if(|(epoch, _)| *epoch < view.epoch);
        act(&mut observer.get_or_insert_with(|| (view.epoch, Observer::default())).1)
    }
}

impl<H: Host, Q: Quorum> Service<H, Q> {
    pub(super) async fn keep_balanced(self: Rc<Self>) {
        let mut round = Round::default();
        loop {
            let (changed, view) = (self.quorum.changed(), self.quorum.view());
            if !view.is_active {
                changed.await;
                continue;
            }
            let began = self.host.now();
            self.balance(&mut round).await;
            let interval = view.image.layers(&self.settings).balancer().interval;
            let pause = if round.is_busy { BUSY_PAUSE } else { interval / 4 };
            let rest = ((self.host.now() - began) * REST_FACTOR).min(interval * 2);
            self.host.sleep(pause.max(rest)).await;
        }
    }

    pub(super) fn take_report(&self, report: LoadReport) {
        let view = self.quorum.view();
        let config = view.image.layers(&self.settings).balancer();
        self.steward.observe(&view, |it| it.report(&view.image, &config, report, self.host.now()));
    }

    /// None if this node has ceased to be active.
    pub(super) async fn run_errand(&self, errand: Errand) -> Option<Balance> {
        let _turn = match errand {
            Errand::Describe => None,
            Errand::Plan | Errand::CarryOut => Some(self.steward.turn.acquire().await),
        };
        let (view, outlook) = self.look()?;
        if errand == Errand::CarryOut && outlook.config.mode == BalancerMode::Paused {
            let error_message = Some("The balancer is paused.".into());
            let error_code = ErrorCode::POLICY_VIOLATION;
            return Some(Balance { error_code, error_message, ..Balance::default() });
        }
        let (image, pace) = (&view.image, &mut self.pace());
        let plan = match errand {
            Errand::Describe => Plan::default(),
            Errand::Plan | Errand::CarryOut => balancer::plan(image, &outlook, pace).await,
        };
        let balance = balancer::describe(image, &outlook, &plan.steps, pace).await;
        if errand == Errand::CarryOut {
            self.carry_out(&view, plan).await?;
        }
        Some(Balance { controller_id: self.settings.node_id, ..balance })
    }

    /// The refusal of a version that some node lacks, or of a decommission that could not be finished.
    pub(super) async fn vet(&self, request: &AdminRequest) -> Option<AdminResponse> {
        if let AdminRequest::UpdateFeatures(update) = request {
            let (image, quorum) = (self.quorum.view().image, self.quorum.describe());
            let members = quorum.voters.iter().chain(&quorum.learners);
            let controllers = members.map(|member| (member.node_id, member.version_max));
            let obstacle = version_obstacle(&image, controllers, update)?;
            return Some(request.refusal(ErrorCode::INVALID_UPDATE_VERSION, &obstacle));
        }
        let &AdminRequest::SetStanding(SetStandingRequest {
            broker_id,
            standing: Standing::Leaving,
        }) = request
        else {
            return None;
        };
        let obstacle = self.obstacle(broker_id).await?;
        Some(request.refusal(ErrorCode::POLICY_VIOLATION, &obstacle))
    }

    async fn obstacle(&self, id: BrokerId) -> Option<String> {
        let (view, outlook) = self.look()?;
        let is_running = view.image.broker(id)?.status != BrokerStatus::Fenced;
        match balancer::obstacle(&view.image, &outlook, id, &mut self.pace()).await {
            None if is_running && self.quorum.describe().voters.iter().any(|it| it.node_id == id) => {
                Some("It is a voter, and would stop once it is empty: remove it from the quorum first.".into())
            }
            obstacle => obstacle,
        }
    }

    /// Makes a plan and carries it out, unless nothing has changed since the last.
    async fn balance(&self, round: &mut Round) {
        let _turn = self.steward.turn.acquire().await;
        let Some((view, outlook)) = self.look() else { return };
        let basis = Some((view.epoch, view.offset, outlook.digest()));
        if outlook.config.mode == BalancerMode::Paused || view.image.brokers().nth(1).is_none() {
            *round = Round::default();
            return self
                .steward
                .observe(&view, |it| it.carried_out(&Plan::default(), self.host.now()));
        }
        if round.basis == basis {
            return;
        }
        let mut plan = balancer::plan(&view.image, &outlook, &mut self.pace()).await;
        let planned = plan.steps.len();
        if outlook.config.mode == BalancerMode::Advise {
            plan.keep_orders();
        }
        let has_advised = plan.steps.len() < planned;
        if has_advised && !round.has_advised {
            tracing::info!("the balancer advises moves: see `shardlog cluster balance --dry-run`");
        }
        *round = Round { basis, is_busy: plan != Plan::default(), has_advised };
        self.carry_out(&view, plan).await;
    }

    async fn carry_out(&self, view: &QuorumView, plan: Plan) -> Option<()> {
        self.steward.observe(view, |observer| observer.carried_out(&plan, self.host.now()));
        for steps in plan.steps.chunk_by(|one, next| one.aim == next.aim) {
            tracing::info!("the balancer starts {} move(s): {}", steps.len(), steps[0].aim.name());
        }
        if plan.steps.is_empty() && plan.emptied.is_empty() {
            return Some(());
        }
        self.submit_plan(plan).await
    }

    fn look(&self) -> Option<(QuorumView, Outlook)> {
        let view = Some(self.quorum.view()).filter(|view| view.is_active)?;
        let config = view.image.layers(&self.settings).balancer();
        let outlook =
            self.steward.observe(&view, |it| it.outlook(&view.image, config, self.host.now()));
        Some((view, outlook))
    }

    fn pace(&self) -> impl Pace {
        let mut slice = Slice::default();
        async move || slice.pace(&self.host).await
    }
}
