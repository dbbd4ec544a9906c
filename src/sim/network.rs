//! Listeners, connections and frames, and the links between machines that carry them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use rustix::io::Errno;
use security::tls::rustls::pki_types::{CertificateDer, ServerName};
use security::tls::rustls::{ClientConfig, ServerConfig};
use shards::{Budget, Priority};

use super::disk::SimFile;
use super::executor::Signal;
use super::pipe::{Ending, Packet, Pipe};
use super::{Crash, Machine, Shared, SimHost};
use crate::host::{Clock, FileRange, Frame, FrameError, FrameLimits, Handshakes, Network, Piece};

const SIZE_BYTES: usize = 4;
const CHARGE_BYTES_MIN: usize = 512;
const EPHEMERAL_PORT_MIN: u16 = 32_768;

pub(crate) struct SimListener(Rc<Backlog>);

#[derive(Default)]
struct Backlog {
    sockets: RefCell<VecDeque<SimSocket>>,
    changed: Signal,
}

#[derive(Clone)]
pub(crate) struct SimSocket(Rc<End>);

struct End {
    outgoing: Rc<Pipe>,
    incoming: Rc<Pipe>,
    peer: SocketAddr,
    sending: Cell<bool>,
}

pub(crate) struct SimReader {
    socket: SimSocket,
    limits: FrameLimits,
    pending: BytesMut,
}

impl SimHost {
    /// For a client, which takes any answer and keeps its own time.
    pub(crate) fn unlimited_reader(
        &self,
        socket: &<Self as Network>::Socket,
    ) -> <Self as Network>::Reader {
        let limits = FrameLimits {
            size_max: usize::MAX,
            memory: Budget::new(usize::MAX),
            credit: Budget::new(usize::MAX),
            priority: |_| Priority::Control,
            patience: Duration::MAX,
            patience_when_contended: Duration::MAX,
        };
        self.reader(socket, limits)
    }

    /// Listens on the machine's name until the listener is dropped or the process dies.
    pub(crate) fn listen(&self, port: u16) -> SimListener {
        let (sockets, backlog) = (&self.machine.0.sockets, Rc::default());
        if !self.group.is_dead() {
            assert!(sockets.backlog(port).is_none(), "port {port} is in use");
            sockets.listeners.borrow_mut().insert(port, Rc::downgrade(&backlog));
        }
        SimListener(backlog)
    }

    /// Takes as long as a packet does.
    async fn travel(&self, from: &Machine, to: &Machine) {
        let world = &self.machine.0.world;
        self.sleep(world.network_delay()).await;
        world.links.changed.until(|| world.links.carries(from, to).then_some(())).await;
        self.stop_if_dead().await;
    }
}

impl Network for SimHost {
    type Listener = SimListener;
    type Socket = SimSocket;
    type Reader = SimReader;

    async fn connect(&self, host: &str, port: u16) -> io::Result<SimSocket> {
        let (client, world) = (&self.machine, &self.machine.0.world);
        let unknown = || io::Error::new(io::ErrorKind::NotFound, format!("no host is {host:?}"));
        let server = world.links.find(host).ok_or_else(unknown)?;
        self.travel(client, &server).await;
        let socket = server.0.sockets.backlog(port).map(|backlog| {
            let [there, back] = Pipe::pair(client, &server);
            let client_port = EPHEMERAL_PORT_MIN | world.executor.new_id() as u16;
            backlog.sockets.borrow_mut().push_back(SimSocket::new(&back, &there, client_port));
            backlog.changed.notify();
            SimSocket::new(&there, &back, port)
        });
        self.travel(&server, client).await;
        socket.ok_or(Errno::CONNREFUSED.into())
    }

    async fn accept(&self, SimListener(backlog): &SimListener) -> io::Result<SimSocket> {
        self.stop_if_dead().await;
        Ok(backlog.changed.until(|| backlog.sockets.borrow_mut().pop_front()).await)
    }

    fn peer(&self, socket: &SimSocket) -> SocketAddr {
        socket.0.peer
    }

    /// TLS has a clock and random numbers of its own, so no run with it would replay.
    async fn accept_tls(
        &self,
        _: SimSocket,
        _: Arc<ServerConfig>,
        _: &Handshakes,
    ) -> io::Result<(SimSocket, Option<CertificateDer<'static>>)> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn connect_tls(
        &self,
        _: SimSocket,
        _: Arc<ClientConfig>,
        _: ServerName<'static>,
    ) -> io::Result<SimSocket> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn reader(&self, socket: &SimSocket, limits: FrameLimits) -> SimReader {
        SimReader { socket: socket.clone(), limits, pending: BytesMut::new() }
    }

    fn set_limits(&self, reader: &mut SimReader, limits: FrameLimits) {
        reader.limits = limits;
    }

    async fn receive(&self, reader: &mut SimReader) -> Result<Frame, FrameError> {
        self.stop_if_dead().await;
        reader.fill(SIZE_BYTES).await?;
        let (size, limit) = (reader.pending.get_i32(), reader.limits.size_max);
        let valid = usize::try_from(size).ok().filter(|&size| size <= limit);
        let size = valid.ok_or(FrameError::Size { size, limit })?;
        let head_bytes = size.min(2);
        reader.fill(head_bytes).await?;
        let priority = (reader.limits.priority)(&reader.pending[..head_bytes]);
        let mut charge = reader.limits.memory.open(priority);
        charge.grow(size.max(CHARGE_BYTES_MIN)).await;
        reader.fill(size).await?;
        Ok(Frame { bytes: reader.pending.split_to(size).freeze(), capacity: size, charge })
    }

    async fn send(&self, socket: &SimSocket, pieces: Vec<Piece<SimFile>>) -> io::Result<()> {
        self.stop_if_dead().await;
        let (end, world) = (&socket.0, &self.machine.0.world);
        end.check_open()?;
        assert!(!end.sending.replace(true), "a send began while another was unfinished");
        if world.executor.chance(world.conditions.get().reset_chance) {
            for pipe in [&end.outgoing, &end.incoming] {
                pipe.lose_some();
                pipe.end(Ending::Reset);
            }
        }
        let sent = end.send(pieces).await;
        end.sending.set(false);
        sent
    }

    async fn peek(&self, SimSocket(end): &SimSocket, len: usize) -> io::Result<Vec<u8>> {
        self.stop_if_dead().await;
        let attempt = || end.incoming.peek(len).or_else(|| end.ending().map(|_| Vec::new()));
        Ok(end.incoming.changed.until(attempt).await)
    }

    async fn hung_up(&self, SimSocket(end): &SimSocket) {
        self.stop_if_dead().await;
        end.incoming.changed.until(|| end.ending()).await;
    }

    fn shut_down(&self, socket: &SimSocket) {
        socket.0.close();
    }
}

impl SimSocket {
    fn new(outgoing: &Rc<Pipe>, incoming: &Rc<Pipe>, peer_port: u16) -> Self {
        let end = Rc::new(End {
            outgoing: Rc::clone(outgoing),
            incoming: Rc::clone(incoming),
            peer: SocketAddr::new(outgoing.to.0.address, peer_port),
            sending: Cell::new(false),
        });
        let mut pipes = outgoing.from.0.sockets.outgoing.borrow_mut();
        pipes.retain(|pipe| pipe.strong_count() > 0);
        pipes.push(Rc::downgrade(outgoing));
        Self(end)
    }
}

impl End {
    async fn send(&self, pieces: Vec<Piece<SimFile>>) -> io::Result<()> {
        let (pipe, world) = (&self.outgoing, &self.outgoing.from.0.world);
        let delay = world.network_delay();
        for piece in pieces {
            let mut rest = match piece {
                Piece::Bytes(bytes) => {
                    world.executor.record_bytes(&bytes);
                    Packet::Bytes(bytes)
                }
                Piece::File(FileRange { file, position, len }) => {
                    let (inode, position) = (file.inode(), position as usize);
                    if inode.borrow().read(position, len).len() < len {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                    Packet::Pages { inode, position, len }
                }
            };
            while rest.len() > 0 {
                let room = || match self.check_open() {
                    Ok(()) => Some(pipe.room_bytes()).filter(|&room| room > 0).map(Ok),
                    Err(error) => Some(Err(error)),
                };
                pipe.push(delay, rest.split_to(pipe.changed.until(room).await?));
            }
        }
        Ok(())
    }

    fn check_open(&self) -> io::Result<()> {
        if self.outgoing.closed.get() || self.incoming.ending.get() == Some(Ending::Reset) {
            return Err(Errno::PIPE.into());
        }
        Ok(())
    }

    fn ending(&self) -> Option<Ending> {
        self.incoming.ending.get().or(self.outgoing.closed.get().then_some(Ending::Closed))
    }

    fn close(&self) {
        if !self.outgoing.closed.get() {
            // Unread bytes make it a reset, which frees a peer that waits for room.
            let unread = self.incoming.read(&mut BytesMut::new());
            self.outgoing.end(if unread { Ending::Reset } else { Ending::Closed });
            self.incoming.changed.notify();
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.close();
    }
}

impl SimReader {
    async fn fill(&mut self, len: usize) -> Result<(), FrameError> {
        let end = &self.socket.0;
        let attempt = || {
            while self.pending.len() < len {
                if !end.incoming.read(&mut self.pending) {
                    return Some(Err(match end.ending()? {
                        Ending::Closed => FrameError::Closed,
                        Ending::Reset => FrameError::Io(Errno::CONNRESET.into()),
                    }));
                }
            }
            Some(Ok(()))
        };
        end.incoming.changed.until(attempt).await
    }
}

/// What one machine's kernel holds.
#[derive(Default)]
pub(super) struct Sockets {
    listeners: RefCell<BTreeMap<u16, Weak<Backlog>>>,
    outgoing: RefCell<Vec<Weak<Pipe>>>,
}

impl Sockets {
    fn backlog(&self, port: u16) -> Option<Rc<Backlog>> {
        self.listeners.borrow().get(&port)?.upgrade()
    }

    pub(super) fn abandon(&self, crash: Crash) {
        self.listeners.take();
        for pipe in self.outgoing.borrow().iter().filter_map(Weak::upgrade) {
            match crash {
                Crash::PowerCut => pipe.vanish(),
                Crash::Kill if pipe.closed.get() => {}
                Crash::Kill => {
                    pipe.lose_some();
                    pipe.end(Ending::Reset);
                }
            }
        }
    }
}

/// The machines, and which of them reach which.
#[derive(Default)]
pub(super) struct Links {
    machines: RefCell<Vec<Machine>>,
    cut: RefCell<BTreeSet<(IpAddr, IpAddr)>>,
    /// Pipes whose packets wait for a link or a machine to come back.
    held: RefCell<Vec<Rc<Pipe>>>,
    changed: Signal,
}

impl Links {
    pub(super) fn add(&self, machine: &Machine) {
        assert!(self.find(machine.name()).is_none(), "two machines are {}", machine.name());
        self.machines.borrow_mut().push(machine.clone());
    }

    pub(super) fn machine_count(&self) -> usize {
        self.machines.borrow().len()
    }

    pub(super) fn take_machines(&self) -> Vec<Machine> {
        self.machines.take()
    }

    fn find(&self, name: &str) -> Option<Machine> {
        self.machines.borrow().iter().find(|machine| machine.name() == name).cloned()
    }

    pub(super) fn carries(&self, from: &Machine, to: &Machine) -> bool {
        to.0.powered.get() && !self.cut.borrow().contains(&(from.0.address, to.0.address))
    }

    pub(super) fn cut(&self, from: &Machine, to: &Machine) {
        self.cut.borrow_mut().insert((from.0.address, to.0.address));
    }

    pub(super) fn heal(&self, one: &Machine, other: &Machine) {
        let (one, other) = (one.0.address, other.0.address);
        self.cut.borrow_mut().retain(|&link| link != (one, other) && link != (other, one));
        self.release();
    }

    pub(super) fn heal_all(&self) {
        self.cut.take();
        self.release();
    }

    pub(super) fn hold(&self, pipe: &Rc<Pipe>) {
        self.held.borrow_mut().push(Rc::clone(pipe));
    }

    /// Has all that was held try again.
    pub(super) fn release(&self) {
        for pipe in self.held.take() {
            pipe.deliver_after(pipe.from.0.world.network_delay());
        }
        self.changed.notify();
    }
}

impl Shared {
    pub(super) fn network_delay(&self) -> Duration {
        let conditions = self.conditions.get();
        self.executor.delay(match self.executor.chance(conditions.loss_chance) {
            true => conditions.retransmission_delay_max,
            false => conditions.network_delay_max,
        })
    }
}
