//! A broker's life: registration, heartbeats, shutdown and fencing.

use std::collections::BTreeSet;
use std::time::Instant;

use protocol::{BrokerEpoch, BrokerId, ErrorCode};

use super::draft::Draft;
use super::leadership::Revision;
use super::{Controller, Decision, Heartbeat, Intent, Registration};
use crate::metadata::{Broker, BrokerStatus, Image, Partition, PartitionId, Record};

impl Controller {
    /// The broker starts fenced, and so loses every leadership. Whatever it leads later has a new
    /// leader epoch, which is how followers and consumers learn that a crash may have cut its log.
    pub fn register(
        &mut self,
        image: &Image,
        registration: Registration,
        now: Instant,
    ) -> Decision<Result<BrokerEpoch, ErrorCode>> {
        let id = registration.broker.id;
        let old = image.broker(id);
        match old {
            _ if id.0 < 0 => return Decision::reply(Err(ErrorCode::INVALID_REGISTRATION)),
            Some(old) if old.incarnation == registration.broker.incarnation => {
                return Decision::reply(Ok(old.epoch));
            }
            Some(old) if !self.may_replace(old, &registration, now) => {
                return Decision::reply(Err(ErrorCode::DUPLICATE_BROKER_REGISTRATION));
            }
            _ => {}
        }

        let Registration { mut broker, previous_epoch, whole, mut offline, missing } = registration;
        offline.extend(await_last_copies(image, &mut broker, missing));
        // Nothing was entrusted to a registration that never became active, so those do not
        // spoil the claim: the process may have died before it learnt its epoch.
        let is_continuous =
            old.is_some_and(|old| (old.served_epoch..=old.epoch).contains(&previous_epoch));
        let (whole, offline) = (BTreeSet::from_iter(whole), BTreeSet::from_iter(offline));
        let epoch = BrokerEpoch(image.known_brokers().map(|it| it.epoch.0).max().unwrap_or(0) + 1);

        self.sessions.renew(id, now + self.settings.session_timeout, Vec::new());
        let mut draft = Draft::new(self, image);
        draft.push(Record::Broker(Broker {
            epoch,
            status: BrokerStatus::Fenced,
            standing: old.map(|old| old.standing).unwrap_or_default(),
            retired: false,
            served_epoch: old.map_or(BrokerEpoch::NONE, |old| old.served_epoch),
            predecessor: old.map(|old| old.incarnation).unwrap_or_default(),
            ..broker
        }));
        draft.revise_replicas_of(id, |revision| {
            if !(is_continuous && whole.contains(&revision.id)) {
                revision.distrust(id);
            }
            if offline.contains(&revision.id) {
                revision.set_offline(id);
            } else {
                revision.new.offline.retain(|&other| other != id);
            }
        });
        Decision { records: draft.finish(), reply: Ok(epoch) }
    }

    /// Unless the broker's status changes or it is handing over, this looks only at the
    /// partitions that the heartbeat names.
    pub fn heartbeat(
        &mut self,
        image: &Image,
        heartbeat: Heartbeat,
        now: Instant,
    ) -> Decision<Result<(), ErrorCode>> {
        let Heartbeat { id, epoch, intent, offline, damaged, restored, logs } = heartbeat;
        let old = match registered(image, id, epoch) {
            Ok(broker) => broker,
            Err(code) => return Decision::reply(Err(code)),
        };
        let retired = old.retired || intent != Intent::Serve;
        let status = match old.status {
            _ if !retired => BrokerStatus::Active,
            _ if intent == Intent::Stop => BrokerStatus::Fenced,
            BrokerStatus::Fenced => BrokerStatus::Fenced,
            BrokerStatus::Active | BrokerStatus::ShuttingDown => BrokerStatus::ShuttingDown,
        };
        let offline = BTreeSet::from_iter(offline);
        let (damaged, restored) = (BTreeSet::from_iter(damaged), BTreeSet::from_iter(restored));
        let mut named = offline.clone();
        named.extend(damaged.iter().chain(&restored).map(|&(partition, _)| partition));
        named.extend(logs.iter().map(|log| log.partition));
        match status {
            BrokerStatus::Fenced => self.sessions.end(id),
            _ => self.sessions.renew(id, now + self.settings.session_timeout, logs),
        }

        let mut draft = Draft::new(self, image);
        if (status, retired) != (old.status, old.retired) {
            let served_epoch = if retired { old.served_epoch } else { epoch };
            draft.push(Record::Broker(Broker { status, retired, served_epoch, ..old.clone() }));
        }
        let hands_over = intent == Intent::HandOver && status == BrokerStatus::ShuttingDown;
        let edit = |revision: &mut Revision| {
            let now = (revision.id, revision.old.leader_epoch);
            if offline.contains(&revision.id) || damaged.contains(&now) && revision.can_spare(id) {
                revision.set_offline(id);
            } else if restored.contains(&now) {
                revision.restore(id);
            } else if hands_over && revision.old.leader == id {
                revision.name_successor();
            }
        };
        if status != old.status || hands_over {
            draft.revise_replicas_of(id, edit);
        } else {
            for partition in named {
                draft.revise(partition, edit);
            }
        }
        Decision { records: draft.finish(), reply: Ok(()) }
    }

    /// A new connection to the broker was refused. Should it live after all, its next heartbeat
    /// brings it back.
    pub fn process_gone(&mut self, image: &Image, id: BrokerId, epoch: BrokerEpoch) -> Vec<Record> {
        if registered(image, id, epoch).is_err() {
            return Vec::new();
        }
        self.sessions.end(id);
        let mut draft = Draft::new(self, image);
        fence(&mut draft, image, &[id]);
        draft.finish()
    }

    fn may_replace(&self, old: &Broker, new: &Registration, now: Instant) -> bool {
        // A late copy of the last process's registration, with a claim that is out of date.
        if new.broker.incarnation == old.predecessor && old.served_epoch == old.epoch {
            return false;
        }
        // Directories are locked while in use, so their last user is gone. Without this, brokers
        // that restart together with the controller would wait out sessions that nobody holds.
        let is_heir = new.previous_epoch == old.epoch
            && new.broker.directories.iter().any(|id| old.directories.contains(id));
        !self.sessions.is_live(old.id, now) || is_heir && self.sessions.is_presumed(old.id)
    }
}

/// Returns the missing replicas that no other can replace, and keeps their broker's old directories
/// on record for them. A disk that is only unmounted would lose its records to an empty log. This is
/// decided here, since brokers that start together would each rely on the others.
fn await_last_copies(
    image: &Image,
    broker: &mut Broker,
    mut missing: Vec<PartitionId>,
) -> Vec<PartitionId> {
    let is_awaited = |state: &Partition| {
        // One is enough to hold off the last resort, and an unclean election needs a candidate.
        let is_first = state.offline.is_empty() || state.offline.contains(&broker.id);
        !state.is_replaceable(broker.id) && (is_first || state.is_whole(broker.id))
    };
    missing.retain(|&id| image.partition(id).is_some_and(is_awaited));
    let old = image.known_brokers().find(|old| old.id == broker.id && !missing.is_empty());
    for id in old.iter().flat_map(|old| &old.directories) {
        broker.directories.extend((!broker.directories.contains(id)).then_some(*id));
    }
    missing
}

/// All in one step, so that none of them is elected in place of another.
pub(super) fn fence(draft: &mut Draft, image: &Image, ids: &[BrokerId]) {
    let brokers = ids.iter().filter_map(|&id| image.broker(id));
    let unfenced: Vec<_> = brokers.filter(|it| it.status != BrokerStatus::Fenced).collect();
    for &broker in &unfenced {
        draft.push(Record::Broker(Broker { status: BrokerStatus::Fenced, ..broker.clone() }));
    }
    if !unfenced.is_empty() {
        draft.revise_where(|partition| partition.isr.iter().any(|id| ids.contains(id)), |_| {});
    }
}

pub(super) fn registered(
    image: &Image,
    id: BrokerId,
    epoch: BrokerEpoch,
) -> Result<&Broker, ErrorCode> {
    let broker = image.broker(id).ok_or(ErrorCode::BROKER_ID_NOT_REGISTERED)?;
    if broker.epoch == epoch { Ok(broker) } else { Err(ErrorCode::STALE_BROKER_EPOCH) }
}
