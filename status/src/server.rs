//! The HTTP server. One thread moves bytes and answers what is quick, and waits for no client. A
//! second gathers snapshots, which may take a while.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::routes::{Request, Routed, Routes};
use crate::{Response, Source};

/// One more takes the place of the one that is nearest to its deadline.
const CONNECTIONS_MAX: usize = 32;
const REQUEST_BYTES_MAX: usize = 16 * 1024;

const READ_PATIENCE: Duration = Duration::from_secs(5);
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

/// Serves until the process ends.
pub fn serve(
    listener: TcpListener,
    routes: Routes,
    source: impl Source + 'static,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (jobs, queue) = mpsc::sync_channel(CONNECTIONS_MAX);
    let desk = Desk { routes: routes.clone(), jobs };
    let server = Server { listener, bell: Arc::clone(&bell), desk, connections: Vec::new() };
    let named = |name: &str| thread::Builder::new().name(name.into());
    named("status-gather").spawn(move || gather(&routes, source, queue, &bell))?;
    named("status").spawn(|| server.run()).map(drop)
}

struct Server {
    listener: TcpListener,
    /// Rung when a job is done.
    bell: Arc<OwnedFd>,
    desk: Desk,
    connections: Vec<Connection>,
}

/// Where requests are handed in.
struct Desk {
    routes: Routes,
    jobs: SyncSender<(Request, SyncSender<Vec<u8>>)>,
}

/// It carries one request.
struct Connection {
    socket: TcpStream,
    state: State,
    deadline: Instant,
}

enum State {
    Reading(Vec<u8>),
    Waiting(Receiver<Vec<u8>>),
    Writing {
        bytes: Vec<u8>,
        written: usize,
    },
    /// To close with bytes unread would reset the connection, and might lose the response.
    Draining,
}

fn gather(
    routes: &Routes,
    mut source: impl Source,
    queue: Receiver<(Request, SyncSender<Vec<u8>>)>,
    bell: &OwnedFd,
) {
    for (request, reply) in queue {
        _ = reply.send(routes.render(&request, &mut source).encode(request.wants_body));
        _ = rustix::io::write(bell, &1u64.to_ne_bytes());
    }
}

impl Server {
    fn run(mut self) {
        loop {
            self.wait();
            _ = rustix::io::read(&self.bell, &mut [0; 8]);
            self.accept();
            let now = Instant::now();
            self.connections.retain_mut(|connection| {
                now < connection.deadline
                    && connection.advance(&self.desk, now) == ErrorKind::WouldBlock
            });
        }
    }

    fn wait(&self) {
        let mut awaited = vec![
            PollFd::new(&self.listener, PollFlags::IN),
            PollFd::new(&self.bell, PollFlags::IN),
        ];
        awaited.extend(self.connections.iter().filter_map(|it| match it.state {
            State::Reading(_) | State::Draining => Some(PollFd::new(&it.socket, PollFlags::IN)),
            State::Writing { .. } => Some(PollFd::new(&it.socket, PollFlags::OUT)),
            State::Waiting(_) => None,
        }));
        let deadline = self.connections.iter().map(|it| it.deadline).min();
        let patience = deadline.and_then(|it| Timespec::try_from(it - Instant::now()).ok());
        // After a signal, the loop only looks around once for nothing.
        _ = poll(&mut awaited, patience.as_ref());
    }

    /// One at a time, so that each is read before another can take its place.
    fn accept(&mut self) {
        match self.listener.accept() {
            Ok((socket, _)) if socket.set_nonblocking(true).is_ok() => {
                if self.connections.len() == CONNECTIONS_MAX {
                    self.connections.sort_by_key(|it| it.deadline);
                    self.connections.remove(0);
                }
                let (state, deadline) =
                    (State::Reading(Vec::new()), Instant::now() + READ_PATIENCE);
                self.connections.push(Connection { socket, state, deadline });
            }
            // Without a descriptor to spare, the listener would stay ready and the loop would spin.
            Err(error) if error.kind() != ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_millis(20));
            }
            _ => {}
        }
    }
}

impl Connection {
    /// Goes as far as it can. Returns why it has stopped, which is `WouldBlock` unless it is over.
    fn advance(&mut self, desk: &Desk, now: Instant) -> ErrorKind {
        loop {
            if let Err(error) = self.step(desk, now) {
                return error.kind();
            }
        }
    }

    fn step(&mut self, desk: &Desk, now: Instant) -> io::Result<()> {
        let mut buffer = [0; 4096];
        match &mut self.state {
            State::Reading(bytes) => {
                bytes.extend_from_slice(read(&self.socket, &mut buffer)?);
                if let Some(state) = desk.take(bytes) {
                    (self.state, self.deadline) = (state, now + ANSWER_PATIENCE);
                }
            }
            State::Waiting(reply) => {
                let bytes = reply.try_recv().map_err(|_| ErrorKind::WouldBlock)?;
                self.state = State::Writing { bytes, written: 0 };
            }
            State::Writing { bytes, written } if *written < bytes.len() => {
                *written += self.socket.write(&bytes[*written..])?;
            }
            State::Writing { .. } => {
                self.socket.shutdown(Shutdown::Write)?;
                (self.state, self.deadline) = (State::Draining, now + CLOSE_PATIENCE);
            }
            State::Draining => {
                read(&self.socket, &mut buffer)?;
                // However fast the client sends, the others get their turns.
                return Err(ErrorKind::WouldBlock.into());
            }
        }
        Ok(())
    }
}

fn read<'a>(mut socket: &TcpStream, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    match socket.read(buffer)? {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        len => Ok(&buffer[..len]),
    }
}

impl Desk {
    /// None while the request is not whole.
    fn take(&self, bytes: &[u8]) -> Option<State> {
        let answer = |response: Response, wants_body| {
            Some(State::Writing { bytes: response.encode(wants_body), written: 0 })
        };
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Request::new(&mut headers);
        match head.parse(bytes) {
            Ok(status) if status.is_complete() => {}
            Ok(_) if bytes.len() < REQUEST_BYTES_MAX => return None,
            Ok(_) => return answer(Response::line(431, "the request is too large"), true),
            Err(error) => return answer(Response::line(400, &error.to_string()), true),
        }
        let request = Request::from(&head);
        let wants_body = request.wants_body;
        match self.routes.route(&head, request) {
            Routed::Answered(response) => answer(response, wants_body),
            Routed::Slow(request) => {
                let (reply, answered) = mpsc::sync_channel(1);
                match self.jobs.try_send((request, reply)) {
                    Ok(()) => Some(State::Waiting(answered)),
                    Err(_) => answer(Response::line(503, "too many requests wait"), wants_body),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
