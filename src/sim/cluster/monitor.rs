//! Follows the metadata and the replicas step by step, and checks the rules of the metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Arguments;
use std::sync::Arc;

use protocol::{BrokerId, LeaderEpoch};
use tracing::Level;

use super::groups::Group;
use super::history::record_id;
use super::ledger::Ledger;
use super::transactions::Transaction;
use crate::coordinator::Kind;
use crate::metadata::{BrokerStatus, Image, Partition, PartitionId};
use crate::node::inspection::{Inspector, Voter};
use crate::quorum::{ControllerEpoch, MetadataOffset};

pub(super) struct Monitor {
    /// A disk has been wiped, or a partition's directory deleted.
    pub(super) has_lost_files: bool,
    pub(super) wiped: BTreeSet<BrokerId>,
    /// A disk has failed, or has changed what it held.
    pub(super) has_bad_disks: bool,
    pub(super) ledgers: BTreeMap<PartitionId, Ledger>,
    pub(super) groups: BTreeMap<&'static str, Group>,
    pub(super) transactions: Vec<Transaction>,
    inspector: Inspector,
    /// The committed metadata after each batch, with the last voter's copy that matched it.
    images: BTreeMap<MetadataOffset, Arc<Image>>,
    controllers: BTreeMap<ControllerEpoch, BrokerId>,
    /// What each running voter last showed.
    views: Vec<(MetadataOffset, ControllerEpoch, Option<BrokerId>)>,
}

impl Monitor {
    pub(super) fn new() -> Self {
        Self {
            has_lost_files: false,
            wiped: BTreeSet::new(),
            has_bad_disks: false,
            ledgers: BTreeMap::new(),
            groups: BTreeMap::new(),
            transactions: Vec::new(),
            inspector: Inspector::new(),
            images: [Default::default()].into(),
            controllers: BTreeMap::new(),
            views: Vec::new(),
        }
    }

    /// All that any voter has ever known to be committed.
    pub(super) fn image(&self) -> &Arc<Image> {
        self.latest().1
    }

    pub(super) fn ledger(&mut self, id: PartitionId) -> &mut Ledger {
        self.ledgers.get_mut(&id).expect("nobody knows of a partition before it is committed")
    }

    /// For a promise that only the loss of records in one of these topics may break.
    #[track_caller]
    pub(super) fn require(&mut self, topics: &[&str], is_kept: bool, breach: Arguments) {
        if !is_kept {
            let mut own = self.ledgers.values_mut().filter(|it| topics.contains(&&*it.topic));
            let excuse = own.find(|ledger| ledger.may_have_lost_records());
            excuse.unwrap_or_else(|| panic!("{breach}")).is_excused = true;
        }
    }

    /// A transaction coordinator that has lost records may give out an epoch again, and forget what
    /// is open.
    pub(super) fn may_have_lost_transactions(&self) -> bool {
        let mut ledgers = self.ledgers.values();
        ledgers.any(|it| it.topic == Kind::Transaction.topic() && it.may_have_lost_records())
    }

    pub(super) fn has_lost_partition(&self, topic: &str) -> bool {
        self.ledgers.values().any(|ledger| ledger.topic == topic && ledger.is_gone())
    }

    /// To be called after each step.
    pub(super) fn check(&mut self) {
        for (place, voter) in self.inspector.voters().into_iter().enumerate() {
            self.check_voter(place, &*voter);
        }
        for (partition, batch) in self.inspector.batches() {
            let (ledger, header) = (self.ledger(partition), &batch.header);
            if header.is_transactional() && tracing::enabled!(target: "simulation", Level::DEBUG) {
                let (name, offset, marker) = (&ledger.name, header.base_offset, batch.marker());
                let (id, epoch) = (header.producer_id, header.producer_epoch);
                let record = batch.to_records().ok().and_then(|all| record_id(all.first()?));
                tracing::debug!(
                    target: "simulation",
                    "{name} gets {record:?} {marker:?} of producer {id}/{epoch} at {offset}"
                );
            }
            ledger.truth.write(batch);
        }
        for sighting in self.inspector.sightings() {
            let has_lost_files = self.has_lost_files;
            let ledger = self.ledger(sighting.partition);
            ledger.has_lost_files = has_lost_files;
            ledger.observe(sighting);
        }
    }

    fn latest(&self) -> (MetadataOffset, &Arc<Image>) {
        let (&offset, image) = self.images.last_key_value().expect("the empty image is there");
        (offset, image)
    }

    fn check_voter(&mut self, place: usize, voter: &dyn Voter) {
        let view = voter.view();
        let shown = (view.offset, view.epoch, view.leader);
        self.views.resize(self.views.len().max(place + 1), Default::default());
        if std::mem::replace(&mut self.views[place], shown) == shown {
            return;
        }
        if let Some(leader) = view.leader {
            let first = *self.controllers.entry(view.epoch).or_insert(leader);
            assert_eq!(first, leader, "two controllers in epoch {}", view.epoch);
        }
        while self.latest().0 < view.offset {
            let (offset, before) = self.latest();
            let before = Arc::clone(before);
            let (records, offset) = voter.batch_after(offset).expect("a new batch is not trimmed");
            let mut image = Image::clone(&before);
            records.iter().for_each(|record| image.apply(record));
            self.check_change(&before, &image);
            self.images.insert(offset, Arc::new(image));
        }
        let (_, agreed) = self.images.range(..=view.offset).next_back().expect("the empty image");
        assert_eq!(*agreed, view.image, "voters disagree at offset {}", view.offset);
    }

    fn check_change(&mut self, before: &Image, image: &Image) {
        for old in before.brokers() {
            let new = image.broker(old.id).expect("brokers stay registered");
            assert!(new.epoch >= old.epoch, "the epoch of broker {} has fallen", old.id);
            if new != old {
                let (id, status, epoch) = (new.id, new.status, new.epoch);
                tracing::debug!(target: "simulation", "broker {id} is {status:?} in epoch {epoch}");
            }
        }
        assert!(image.next_producer_id() >= before.next_producer_id(), "producer ids are reused");
        for (id, ledger) in &mut self.ledgers {
            ledger.is_deleted = image.partition(*id).is_none();
        }
        for (id, state) in image.partitions() {
            let topic = image.topic_by_id(id.topic_id).expect("a partition has a topic");
            let ledger = self.ledgers.entry(id).or_insert_with(|| Ledger::new(topic, id, state));
            check_state(&ledger.name, image, state);
            if before.partition(id) != Some(state) {
                tracing::debug!(target: "simulation", "{} is {}", ledger.name, describe(state));
                ledger.has_lost_files = self.has_lost_files;
                ledger.has_bad_disks = self.has_bad_disks;
                ledger.wiped.clone_from(&self.wiped);
                ledger.decide(state, image);
            }
        }
    }
}

fn check_state(name: &str, image: &Image, state: &Partition) {
    let is_fenced = |&id: &_| image.broker(id).is_none_or(|it| it.status == BrokerStatus::Fenced);
    let is_led = match state.leader {
        BrokerId::NONE => state.isr.is_empty(),
        leader => state.isr.contains(&leader) && state.leader_epoch != LeaderEpoch::NONE,
    };
    assert!(is_led, "{name}: the leader and the ISR disagree in {state:?}");
    assert!(!state.isr.iter().any(is_fenced), "{name}: a fenced broker is in sync in {state:?}");
}

pub(super) fn describe(state: &Partition) -> String {
    let ids = |ids: &[BrokerId]| Vec::from_iter(ids.iter().map(|id| id.0));
    let Partition { leader, successor, leader_epoch, partition_epoch, min_isr, .. } = state;
    format!(
        "led by {leader} (next {successor}) in epochs {leader_epoch}/{partition_epoch}, on {:?} \
         with ISR {:?} of at least {min_isr}, eligible {:?}, offline {:?}, +{:?} -{:?}",
        ids(&state.replicas),
        ids(&state.isr),
        ids(&state.eligible),
        ids(&state.offline),
        ids(&state.adding),
        ids(&state.removing),
    )
}
