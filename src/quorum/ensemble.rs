//! The metadata log in a ZooKeeper ensemble. The `zookeeper` crate keeps it, on a thread of its
//! own. Here its bytes become records and an image, so that any broker can take over at once.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_channel::{Receiver, Sender};
use bytes::Bytes;
use futures_channel::oneshot;
use protocol::{Offset, Str};
use security::sasl::ScramUser;
use zookeeper::{
    Appended, Belonging, Candidate, Command, Config, Election, Entry, Error, Event, Founding,
    Listing,
};

use super::{ControllerEpoch, MetadataOffset, NotLeader, Quorum, QuorumDescription, QuorumView};
use crate::host::{Host, timeout};
use crate::metadata::{BrokerStatus, ClusterRecord, Image, Record};

/// Of the newest batches, kept for the brokers that lag.
const RECENT_BYTES_MAX: usize = 1 << 20;
const RESIGNATION_PATIENCE: Duration = Duration::from_secs(2);

/// A handle on this broker's session, which is renewed for as long as the process runs.
#[derive(Clone)]
pub(crate) struct Ensemble<H> {
    host: H,
    shared: Rc<Shared>,
}

struct Shared {
    commands: Sender<Command>,
    state: RefCell<State>,
    changed: event_listener::Event,
}

#[derive(Default)]
struct State {
    image: Arc<Image>,
    offset: MetadataOffset,
    /// The batches that lead up to `offset`.
    recent: VecDeque<Bytes>,
    recent_bytes: usize,
    election: Election,
    failure: Option<Error>,
    has_ended: bool,
}

impl<H: Host> Ensemble<H> {
    /// Returns at once. The view is empty until ZooKeeper has answered.
    pub(crate) fn start(
        host: H,
        config: &Config,
        belonging: Belonging,
        own: Candidate,
    ) -> Result<Self, Error> {
        let (commands, events) = zookeeper::start(config, belonging, own)?;
        let (state, changed) = Default::default();
        let shared = Rc::new(Shared { commands, state, changed });
        host.spawn(Rc::clone(&shared).follow(events));
        Ok(Self { host, shared })
    }

    /// Who was the controller when ZooKeeper last answered.
    pub(crate) fn controller(&self) -> Option<(ControllerEpoch, Candidate)> {
        let Election { epoch, controller, .. } = &self.shared.state.borrow().election;
        Some((ControllerEpoch(*epoch), controller.clone()?))
    }

    /// Stands for election without waiting for that controller's session. To be repeated until
    /// there is another.
    pub(crate) fn depose(&self, ControllerEpoch(epoch): ControllerEpoch) {
        _ = self.shared.commands.try_send(Command::Depose { epoch });
    }

    /// Returns once the broker is in `/brokers/ids`.
    pub(crate) async fn list(&self, listing: Listing) {
        let (done, listed) = oneshot::channel();
        self.shared.tell(Command::List(listing, done)).await;
        _ = listed.await;
    }

    /// Ends, for one caller, if this node can take no part.
    pub(crate) async fn failed(&self) -> Error {
        self.shared.until(|state| state.failure.take()).await
    }
}

impl<H: Host> Quorum for Ensemble<H> {
    fn view(&self) -> QuorumView {
        let State { image, offset, election, .. } = &*self.shared.state.borrow();
        QuorumView {
            image: Arc::clone(image),
            offset: *offset,
            epoch: ControllerEpoch(election.epoch),
            leader: election.controller.as_ref().map(|controller| controller.id),
            is_active: election.is_active,
        }
    }

    fn changed(&self) -> impl Future<Output = ()> + 'static + use<H> {
        self.shared.changed.listen()
    }

    async fn commit(&self, epoch: ControllerEpoch, records: Vec<Record>) -> Result<(), NotLeader> {
        self.shared.commit(epoch, records).await
    }

    fn records_after(
        &self,
        offset: MetadataOffset,
        bytes_max: usize,
    ) -> Option<(Vec<Record>, MetadataOffset)> {
        self.shared.state.borrow().records_after(offset, bytes_max)
    }

    fn describe(&self) -> QuorumDescription {
        let QuorumView { offset, epoch, leader, .. } = self.view();
        let high_watermark = Offset(offset.0 as i64 + 1);
        QuorumDescription { leader, epoch, high_watermark, ..QuorumDescription::default() }
    }

    /// Ends the session, and so the listing too.
    async fn resign(&self) {
        self.shared.commands.close();
        let ended = self.shared.until(|state| state.has_ended.then_some(()));
        timeout(&self.host, RESIGNATION_PATIENCE, ended).await;
    }
}

/// How a cluster with this id would begin.
pub(crate) fn founding(cluster_id: Str, users: &[ScramUser]) -> Founding {
    let mut records = vec![Record::Cluster(ClusterRecord { id: cluster_id.clone() })];
    records.extend(users.iter().map(Record::from));
    Founding { cluster_id, first_batch: encode(&records) }
}

/// What a whole log adds up to.
pub(crate) fn replay(entries: &[Entry]) -> Result<Arc<Image>, Error> {
    let mut state = State::default();
    entries.iter().try_for_each(|entry| state.apply(entry))?;
    Ok(state.image)
}

impl Shared {
    async fn follow(self: Rc<Self>, events: Receiver<Event>) {
        // A problem is logged once, however often it recurs before the next session.
        let mut logged = Vec::new();
        let failure = loop {
            let Ok(event) = events.recv().await else { break None };
            let mut state = self.state.borrow_mut();
            match event {
                Event::Entry(entry) => match state.apply(&entry) {
                    Ok(()) => {}
                    Err(error) => break Some(error),
                },
                Event::Election(election) => state.election = election,
                Event::Connected => {
                    logged.clear();
                    tracing::info!("connected to ZooKeeper");
                }
                Event::Interrupted(error) => {
                    const LOGGED_MAX: usize = 32;
                    let problem = error.to_string();
                    if !logged.contains(&problem) && logged.len() < LOGGED_MAX {
                        tracing::warn!("{problem}");
                        logged.push(problem);
                    }
                }
                Event::Refused(error) => break Some(error),
            }
            self.changed.notify(usize::MAX);
        };
        let mut state = self.state.borrow_mut();
        (state.failure, state.election.is_active, state.has_ended) = (failure, false, true);
        self.commands.close();
        self.changed.notify(usize::MAX);
    }

    async fn commit(
        &self,
        ControllerEpoch(epoch): ControllerEpoch,
        records: Vec<Record>,
    ) -> Result<(), NotLeader> {
        let (done, appended) = oneshot::channel();
        self.tell(Command::Append { epoch, records: encode(&records), done }).await;
        let Appended { offset, wants_snapshot } = appended.await.map_err(|_| NotLeader)?;
        let applied = |state: &mut State| {
            (state.offset.0 >= offset).then(|| (state.offset.0, Arc::clone(&state.image)))
        };
        let (offset, image) = self.until(applied).await;
        for record in &records {
            // One that is stopping ends its own session, and one that has never served is new.
            if let Record::Broker(broker) = record
                && broker.status == BrokerStatus::Fenced
                && !broker.retired
                && broker.served_epoch == broker.epoch
            {
                self.tell(Command::Unlist { epoch, id: broker.id }).await;
            }
        }
        if wants_snapshot {
            let records = encode(&image.records());
            self.tell(Command::Snapshot { epoch, offset, records }).await;
        }
        Ok(())
    }

    /// Drops the command if the thread has ended.
    async fn tell(&self, command: Command) {
        _ = self.commands.send(command).await;
    }

    async fn until<T>(&self, condition: impl Fn(&mut State) -> Option<T>) -> T {
        loop {
            if let Some(value) = condition(&mut self.state.borrow_mut()) {
                return value;
            }
            self.changed.listen().await;
        }
    }
}

impl State {
    fn apply(&mut self, entry: &Entry) -> Result<(), Error> {
        let records = decode(&entry.records).map_err(|error| entry.undecodable(error))?;
        if entry.is_snapshot {
            (self.image, self.recent, self.recent_bytes) = Default::default();
        } else {
            self.keep(entry.records.clone());
        }
        let image = Arc::make_mut(&mut self.image);
        records.iter().for_each(|record| image.apply(record));
        self.offset = MetadataOffset(entry.offset);
        Ok(())
    }

    fn keep(&mut self, batch: Bytes) {
        let size_bytes = |batch: &Bytes| size_of_val(batch) + batch.len();
        while self.recent_bytes > RECENT_BYTES_MAX
            && let Some(oldest) = self.recent.pop_front()
        {
            self.recent_bytes -= size_bytes(&oldest);
        }
        self.recent_bytes += size_bytes(&batch);
        self.recent.push_back(batch);
    }

    fn records_after(
        &self,
        mut offset: MetadataOffset,
        bytes_max: usize,
    ) -> Option<(Vec<Record>, MetadataOffset)> {
        let count = usize::try_from(self.offset.0.checked_sub(offset.0)?).ok()?;
        let (mut records, mut bytes) = (Vec::new(), 0);
        for batch in self.recent.range(self.recent.len().checked_sub(count)?..) {
            if bytes > 0 && bytes + batch.len() > bytes_max {
                break;
            }
            records.extend(decode(batch).ok()?);
            (bytes, offset.0) = (bytes + batch.len(), offset.0 + 1);
        }
        Some((records, offset))
    }
}

/// Each record carries a version of its own, so a batch needs none.
fn encode(records: &Vec<Record>) -> Bytes {
    protocol::encode(records, 0)
}

fn decode(batch: &Bytes) -> Result<Vec<Record>, protocol::DecodeError> {
    protocol::decode(batch.clone(), 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::ProducerIdsRecord;

    #[test]
    fn only_the_newest_batches_are_served_and_always_at_least_one() {
        let record = |next| Record::ProducerIds(ProducerIdsRecord { next });
        let mut state = State::default();
        let mut append = |records: Vec<Record>| {
            state.keep(encode(&records));
            state.offset.0 += 1;
        };
        append(vec![Record::Cluster(ClusterRecord { id: "x".repeat(RECENT_BYTES_MAX).into() })]);
        (2..=4).for_each(|next| append(vec![record(next)]));

        let after = |offset, bytes_max| state.records_after(MetadataOffset(offset), bytes_max);
        assert_eq!(after(1, 1000), Some(([2, 3, 4].map(record).into(), MetadataOffset(4))));
        assert_eq!(after(2, 0), Some((vec![record(3)], MetadataOffset(3))));
        assert_eq!(after(4, 0), Some((Vec::new(), MetadataOffset(4))));
        assert_eq!((after(0, 1000), after(5, 1000)), (None, None));
    }
}
