//! Draining a broker, having it leave, and unregistering it.

use protocol::balance::{SetStandingRequest, Standing};
use protocol::{BrokerId, ErrorCode};

use super::draft::Draft;
use super::refusal::{Outcome, Refusal};
use crate::metadata::{Broker, BrokerStatus, Image, Record};

pub(super) fn set(draft: &mut Draft, image: &Image, request: &SetStandingRequest) -> Outcome {
    let &SetStandingRequest { broker_id: id, standing } = request;
    if standing == Standing::Unregistered {
        return Err(Refusal::invalid_request("Only UnregisterBroker unregisters a broker."));
    }
    let old = find(image, id)?;
    if standing != old.standing {
        draft.push(Record::Broker(Broker { standing, ..old.clone() }));
        let returns = (old.standing, standing) == (Standing::Drained, Standing::Member);
        draft.revise_replicas_of(id, |revision| {
            if returns && revision.old.replicas.first() == Some(&id) {
                revision.name_preferred_successor();
            }
        });
    }
    Ok(())
}

/// Its replicas stay assigned, as those of a dead broker do.
pub(super) fn unregister(draft: &mut Draft, image: &Image, id: BrokerId) -> Outcome {
    let (status, standing) = (BrokerStatus::Fenced, Standing::Unregistered);
    draft.push(Record::Broker(Broker { status, standing, ..find(image, id)?.clone() }));
    draft.revise_replicas_of(id, |_| {});
    Ok(())
}

pub(super) fn is_drained(image: &Image, id: BrokerId) -> bool {
    image.broker(id).is_some_and(|broker| broker.standing == Standing::Drained)
}

fn find(image: &Image, id: BrokerId) -> Outcome<&Broker> {
    image.broker(id).ok_or_else(|| {
        Refusal::new(ErrorCode::BROKER_ID_NOT_REGISTERED, format!("Broker {id} is not registered."))
    })
}
