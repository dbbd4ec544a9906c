//! A broker's thread for ZooKeeper. It follows the log, stands for election, keeps the broker
//! listed, and writes while it is the controller, all in one sequence.

use std::time::{Duration, Instant};

use async_channel::{Receiver, Sender};
use bytes::Bytes;
use futures_channel::oneshot;
use futures_lite::future::or;
use protocol::BrokerId;

use crate::election::{Epoch, Seat};
use crate::log::{Fingerprint, Log};
use crate::session::Sessions;
use crate::tree::{CONTROLLER, HEAD, Tree, Watch};
use crate::{Belonging, Candidate, Config, Entry, Error, Listing, founding, listing};

const MESSAGES_MAX: usize = 16;
/// Brokers whose addresses are set wrongly would otherwise depose each other without pause.
const DEPOSING_INTERVAL: Duration = Duration::from_secs(1);

/// One that names an epoch is dropped unless that is the present one. Closing the channel ends
/// the session and the thread.
pub enum Command {
    /// The slot is dropped if the batch will never be in the log, or if that cannot be told. While
    /// ZooKeeper is away, it may be kept.
    Append { epoch: i32, records: Bytes, done: oneshot::Sender<Appended> },
    /// Of the log up to `offset`, and dropped unless that is its end.
    Snapshot { epoch: i32, offset: u64, records: Bytes },
    /// The controller's process is gone.
    Depose { epoch: i32 },
    /// Keeps this broker in `/brokers/ids` from now on. The slot is filled once it is there.
    List(Listing, oneshot::Sender<()>),
    /// This broker has just been fenced.
    Unlist { epoch: i32, id: BrokerId },
}

pub struct Appended {
    pub offset: u64,
    pub wants_snapshot: bool,
}

pub enum Event {
    /// Each follows the last, or is a later snapshot.
    Entry(Entry),
    Election(Election),
    /// There is a new session, and the log has been read to its end.
    Connected,
    /// The session is over, or was not made. Another will be tried.
    Interrupted(Error),
    /// The first session could not be made, or has shown that this node does not belong here.
    /// Nothing follows. Once a node has got through it keeps trying, since it can serve meanwhile.
    Refused(Error),
}

/// As last seen.
#[derive(Clone, Default, PartialEq)]
pub struct Election {
    pub epoch: i32,
    pub controller: Option<Candidate>,
    /// This process is the controller, has a session, and has reported the whole log. Once that
    /// ends, it does not return in the same epoch.
    pub is_active: bool,
}

struct Member {
    own: Candidate,
    belonging: Belonging,
    commands: Receiver<Command>,
    events: Sender<Event>,
    has_got_through: bool,
    /// Of the last entry, and the last election, that were reported.
    offset: u64,
    election: Election,
    fingerprint: Option<Fingerprint>,
    /// The log has lacked that entry, and has not been seen to have it since.
    doubts_log: bool,
    /// The append that is under way, or whose answer was lost.
    unsettled: Option<Unsettled>,
    listing: Option<(Listing, Option<oneshot::Sender<()>>)>,
    /// The epoch of a controller that is gone, and when this was told.
    deposed: Option<(i32, Instant)>,
}

/// A batch is sent once. If its answer is lost, the log tells whether it has arrived, and a later
/// epoch that it never will.
struct Unsettled {
    epoch: i32,
    offset: u64,
    done: oneshot::Sender<Appended>,
}

/// While this is the active controller. It ends with the session.
struct Term {
    epoch: Epoch,
    log: Log,
}

/// Starts the thread.
pub fn start(
    config: &Config,
    belonging: Belonging,
    own: Candidate,
) -> Result<(Sender<Command>, Receiver<Event>), Error> {
    let ((command_sender, commands), (events, event_receiver)) =
        (async_channel::bounded(MESSAGES_MAX), async_channel::bounded(MESSAGES_MAX));
    let member = Member {
        own,
        belonging,
        commands,
        events,
        has_got_through: false,
        offset: 0,
        election: Election::default(),
        fingerprint: None,
        doubts_log: false,
        unsettled: None,
        listing: None,
        deposed: None,
    };
    let sessions = Sessions::new(config);
    let thread = std::thread::Builder::new().name("zookeeper".into());
    thread.spawn(|| member.run(sessions)).map_err(Error::Thread)?;
    Ok((command_sender, event_receiver))
}

impl Member {
    fn run(mut self, mut sessions: Sessions) {
        while !self.commands.is_closed() {
            let Err(error) = sessions.run(async |tree| self.serve(tree).await) else { return };
            futures_lite::future::block_on(self.step_down());
            if !self.has_got_through && sessions.is_hopeless(&error) {
                _ = self.events.send_blocking(Event::Refused(error));
                return;
            }
            _ = self.events.send_blocking(Event::Interrupted(error));
        }
    }

    /// May be dropped at any wait, so `self` changes only after what it records has happened.
    async fn serve(&mut self, tree: &Tree<'_>) -> Result<(), Error> {
        let cluster_id = Some(founding::enter(tree, &self.belonging).await?);
        self.belonging = Belonging { cluster_id, founding: None };
        if self.offset > 0 {
            self.check_history(tree).await?;
        }
        self.catch_up(tree).await?;
        if tree.config.set_acl && !self.has_got_through {
            founding::restrict(tree).await?;
        }
        self.has_got_through = true;
        self.report(Event::Connected).await;

        let [mut controller, mut head, mut own_node] = <[Watch; 3]>::default();
        let mut term = None;
        loop {
            if controller.renew(tree, CONTROLLER).await? {
                self.follow_election(tree, &mut term).await?;
            }
            if term.is_none() && head.renew(tree, HEAD).await? {
                self.catch_up(tree).await?;
            }
            if let Some((listing, done)) = &mut self.listing
                && own_node.renew(tree, &listing.path).await?
                && listing.assert(tree).await?
            {
                _ = done.take().map(|done| done.send(()));
            }
            let change = async {
                or(controller.changed(), or(head.changed(), own_node.changed())).await;
                None
            };
            match or(change, async { Some(self.commands.recv().await) }).await {
                None => {}
                Some(Ok(command)) => self.obey(tree, &mut term, command).await?,
                Some(Err(_)) => return Ok(()),
            }
        }
    }

    async fn obey(
        &mut self,
        tree: &Tree<'_>,
        term: &mut Option<Term>,
        command: Command,
    ) -> Result<(), Error> {
        match (command, term) {
            (Command::Append { epoch, records, done }, Some(term))
                if epoch == term.epoch.number =>
            {
                self.unsettled = Some(Unsettled { epoch, offset: self.offset + 1, done });
                let entry = term.log.append(tree, term.epoch, records).await?;
                self.deliver(entry, term.log.wants_snapshot()).await;
            }
            (Command::Snapshot { epoch, offset, records }, Some(term))
                if (epoch, offset) == (term.epoch.number, self.offset) =>
            {
                term.log.compact(tree, term.epoch, records).await?;
            }
            (Command::Unlist { epoch, id }, Some(term)) if epoch == term.epoch.number => {
                listing::remove(tree, term.epoch, id).await?;
            }
            (Command::Depose { epoch }, term @ None)
                if epoch == self.election.epoch
                    && self.deposed.is_none_or(|(_, at)| at.elapsed() >= DEPOSING_INTERVAL) =>
            {
                self.deposed = Some((epoch, Instant::now()));
                self.follow_election(tree, term).await?;
            }
            (Command::List(listing, done), _) => self.listing = Some((listing, Some(done))),
            _ => {}
        }
        Ok(())
    }

    /// Takes the seat if it is empty, or held by a process that is gone, or by this one in a term
    /// that has ended.
    async fn follow_election(
        &mut self,
        tree: &Tree<'_>,
        term: &mut Option<Term>,
    ) -> Result<(), Error> {
        loop {
            let seat = Seat::read(tree).await?;
            if seat.holder.is_some() && term.as_ref().is_some_and(|term| term.epoch == seat.epoch) {
                return Ok(());
            }
            *term = None;
            let (epoch, controller) = (seat.epoch.number, seat.holder.clone());
            self.announce(Election { epoch, controller, is_active: false }).await;
            // One who cannot read the log must not stand.
            self.catch_up(tree).await?;
            self.unsettled.take_if(|append| append.epoch < epoch);

            let is_gone = self.deposed.is_some_and(|(deposed, _)| deposed == epoch);
            if !is_gone && seat.holder.as_ref().is_some_and(|holder| *holder != self.own) {
                return Ok(());
            }
            if let Some(epoch) = seat.take(tree, &self.own).await? {
                *term = Some(Term { epoch, log: self.catch_up(tree).await? });
                self.unsettled = None;
                let controller = Some(self.own.clone());
                self.announce(Election { epoch: epoch.number, controller, is_active: true }).await;
                return Ok(());
            }
        }
    }

    /// A log that has been rolled back may have grown again, and must not be joined to the old one.
    async fn check_history(&mut self, tree: &Tree<'_>) -> Result<(), Error> {
        tree.catch_up().await?;
        let found = Log::open(tree).await?.fingerprint(tree, self.offset).await;
        self.doubts_log |= matches!(found, Err(Error::Behind { .. }));
        if let Some((found, own)) = found?.zip(self.fingerprint) {
            self.doubts_log = found != own;
        }
        if self.doubts_log { Err(Error::Rewritten { seen: self.offset }) } else { Ok(()) }
    }

    async fn catch_up(&mut self, tree: &Tree<'_>) -> Result<Log, Error> {
        let mut log = Log::open(tree).await?;
        if !log.head.voters.is_empty() {
            return Err(Error::Left { voters: log.head.voters.iter().map(|id| id.0).collect() });
        }
        while self.offset != log.head.end {
            for entry in log.read_after(tree, self.offset).await? {
                self.deliver(entry, false).await;
            }
        }
        Ok(log)
    }

    async fn deliver(&mut self, entry: Entry, wants_snapshot: bool) {
        let Entry { offset, epoch, is_snapshot, .. } = entry;
        let fingerprint = entry.fingerprint();
        self.report(Event::Entry(entry)).await;
        (self.offset, self.fingerprint) = (offset, fingerprint);
        if let Some(append) = self.unsettled.take_if(|append| append.offset <= offset)
            && (append.offset, append.epoch, is_snapshot) == (offset, epoch, false)
        {
            _ = append.done.send(Appended { offset, wants_snapshot });
        }
    }

    async fn step_down(&mut self) {
        self.announce(Election { is_active: false, ..self.election.clone() }).await;
    }

    async fn announce(&mut self, election: Election) {
        if election != self.election {
            self.report(Event::Election(election.clone())).await;
            self.election = election;
        }
    }

    async fn report(&self, event: Event) {
        // Whoever has stopped listening closes the commands too.
        _ = self.events.send(event).await;
    }
}
