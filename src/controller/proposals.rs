//! The changes that a leader asks for: to its in-sync set, and to hand over.

use std::time::{Duration, Instant};

use protocol::BrokerId;

use super::brokers::registered;
use super::draft::Draft;
use super::leadership::{Revision, must_hand_off};
use super::{Change, Controller, Proposals};
use crate::metadata::{Image, Record};

/// Each try at a hand-off holds the partition's produces, so they get a while in between.
const RETRY_AFTER: Duration = Duration::from_secs(5);

impl Controller {
    pub fn propose(&mut self, image: &Image, proposals: Proposals, now: Instant) -> Vec<Record> {
        let Proposals { id, epoch, proposals } = proposals;
        if registered(image, id, epoch).is_err() {
            return Vec::new();
        }
        let mut failed = proposals.iter().filter(|it| it.change == Change::KeepLeading);
        if failed.any(|it| image.partition(it.partition).is_some_and(|it| must_hand_off(image, it)))
        {
            self.next_retry.get_or_insert(now + RETRY_AFTER);
        }
        let mut draft = Draft::new(self, image);
        for proposal in proposals {
            draft.revise(proposal.partition, |revision| {
                let old = revision.old;
                if (old.leader, old.leader_epoch, old.partition_epoch)
                    == (id, proposal.leader_epoch, proposal.partition_epoch)
                {
                    revision.raise_partition_epoch();
                    grant(revision, proposal.change);
                }
            });
        }
        draft.finish()
    }
}

fn grant(revision: &mut Revision, change: Change) {
    match change {
        // Under any other epoch, the disk that caught up may since have been emptied.
        Change::Admit((id, epoch)) if registered(revision.image, id, epoch).is_ok() => {
            revision.admit(id);
        }
        Change::Admit(_) => {}
        Change::Drop(ids) => {
            revision.shrink_isr(|this, id| id != this.old.leader && ids.contains(&id));
        }
        Change::HandOff => revision.hand_off(),
        Change::KeepLeading => revision.new.successor = BrokerId::NONE,
    }
}
