//! Where a broker looks for the active controller of the embedded quorum.
//!
//! Every reply says who the voters are. The settings only have to lead to one controller, and what
//! else they name is tried only when the voters are of no help: a host that is gone may be silent.

use std::cell::{Cell, Ref, RefCell};

use protocol::BrokerId;

use crate::config::Settings;
use crate::peer::{Address, Generation};
use crate::quorum::Roll;

/// The id of a bootstrap server is `NONE`.
pub(super) type Candidate = (BrokerId, Address);

pub(super) struct Controllers {
    /// This node's id, if it is one. It needs no address.
    local: Option<BrokerId>,
    named: Vec<Candidate>,
    bootstrap: Vec<Address>,
    roll: RefCell<Roll>,
    /// The one to try.
    target: RefCell<Candidate>,
    /// Of the quorum that first answered this process.
    served_by: Cell<Option<Generation>>,
    has_met_another: Cell<bool>,
}

impl Controllers {
    pub(super) fn new(settings: &Settings, is_controller: bool) -> Self {
        let controllers = Self {
            local: is_controller.then_some(settings.node_id),
            named: super::voters(settings),
            bootstrap: super::bootstrap_servers(settings),
            roll: RefCell::default(),
            target: RefCell::default(),
            served_by: Cell::default(),
            has_met_another: Cell::default(),
        };
        controllers.target.replace(controllers.round(false).into_iter().next().unwrap_or_default());
        controllers
    }

    pub(super) fn roll(&self) -> Ref<'_, Roll> {
        self.roll.borrow()
    }

    /// Returns false if this is the roll of a quorum that this broker must not obey.
    pub(super) fn learn(&self, roll: Roll) -> bool {
        if roll.is_foreign_to(&self.roll()) {
            if !self.has_met_another.replace(true) {
                tracing::error!(
                    "ignoring controllers of this cluster's id that are not of the quorum which \
                     this broker knows from shardlog.voters: theirs has been replaced by a rescue, \
                     or was founded anew"
                );
            }
            return false;
        }
        let is_first = self.roll().voters.is_empty();
        if roll.is_newer_than(&self.roll()) || is_first {
            self.roll.replace(roll);
            if let Some(voter) = self.voters().into_iter().next().filter(|_| is_first)
                && !self.voters().contains(&self.target())
            {
                self.target.replace(voter);
            }
        }
        true
    }

    pub(super) fn note_answer(&self) {
        self.served_by.set(Some(self.first_generation()));
    }

    /// Of the quorum whose metadata this process has.
    pub(super) fn first_generation(&self) -> Generation {
        self.served_by.get().unwrap_or(self.roll().generation)
    }

    /// Whether what this process has heard may be unknown to today's quorum.
    pub(super) fn has_been_rescued(&self) -> bool {
        self.first_generation() < self.roll().generation
    }

    pub(super) fn is_local(&self, (id, _): &Candidate) -> bool {
        self.local == Some(*id)
    }

    /// An address in the settings wins over the log's.
    pub(super) fn voters(&self) -> Vec<Candidate> {
        let roll = self.roll();
        let locate = |(id, logged): &(BrokerId, Option<Address>)| {
            let named = self.named.iter().find(|(named, _)| named == id).map(|(_, at)| at);
            let unneeded = (self.local == Some(*id)).then(Address::default);
            Some((*id, named.or(logged.as_ref()).cloned().or(unneeded)?))
        };
        match roll.voters.is_empty() {
            true => self.named.clone(),
            false => roll.voters.iter().filter_map(locate).collect(),
        }
    }

    /// The voters, and if `is_wide` or none is known, every other place.
    pub(super) fn round(&self, is_wide: bool) -> Vec<Candidate> {
        let mut round = self.voters();
        if is_wide || round.is_empty() {
            let roll = self.roll();
            let logged = roll.addresses().map(|(id, at)| (id, at.clone()));
            for spare in logged.chain(self.configured()) {
                round.extend(round.iter().all(|(_, at)| *at != spare.1).then_some(spare));
            }
            let local = self.local.filter(|&own| round.iter().all(|(id, _)| *id != own));
            round.extend(local.map(|own| (own, Address::default())));
        }
        round
    }

    /// At a start, only the settings count: directories of another cluster would lead to that one.
    pub(super) fn are_all_among(&self, refusers: &[Candidate]) -> bool {
        let refuses =
            |it: &Candidate| self.is_local(it) || refusers.iter().any(|(_, at)| *at == it.1);
        match self.served_by.get() {
            None => self.configured().all(|it| refuses(&it)),
            Some(_) => self.round(true).iter().all(refuses),
        }
    }

    fn configured(&self) -> impl Iterator<Item = Candidate> {
        let bootstrap = self.bootstrap.iter().map(|at| (BrokerId::NONE, at.clone()));
        self.named.iter().cloned().chain(bootstrap)
    }

    pub(super) fn target(&self) -> Candidate {
        self.target.borrow().clone()
    }

    /// Turns to the node that `from` has named, or else to the next. Returns false if another
    /// caller has moved on already.
    pub(super) fn move_on(
        &self,
        from: &Candidate,
        hint: Option<BrokerId>,
        is_wide: bool,
        unreachable: &[Candidate],
    ) -> bool {
        let round = self.round(is_wide);
        let hinted = round.iter().filter(|(id, _)| Some(*id) == hint);
        let after = round.iter().skip_while(|&it| it != from).nth(1);
        let next = hinted.min_by_key(|&it| unreachable.contains(it)).or(after).or(round.first());
        let is_target = *self.target.borrow() == *from;
        if let Some(next) = next.filter(|_| is_target) {
            self.target.replace(next.clone());
        }
        is_target
    }
}
