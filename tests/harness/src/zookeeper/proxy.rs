//! A way to one ZooKeeper server that can break just as a chosen request is under way.

use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::read_frame;
use crate::{eventually, eventually_some, free_address};

/// It serves until the test process ends.
pub struct Proxy {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

/// Either way, the client's connection breaks.
#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    /// The server carries the request out.
    Answer,
    /// The server gets the request only with [`Proxy::deliver_late`].
    Request,
}

#[derive(Default)]
struct State {
    plan: Option<(String, Loss)>,
    held: Option<(TcpStream, Vec<u8>)>,
    answer_count: usize,
    is_refusing: bool,
}

impl Proxy {
    pub fn start(server: SocketAddr) -> Self {
        let (address, state) = (free_address(), Arc::<Mutex<State>>::default());
        let listener = TcpListener::bind(address).expect("cannot listen on loopback");
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.lock().unwrap().is_refusing {
                    continue;
                }
                let state = Arc::clone(&shared);
                thread::spawn(move || relay(&client, &TcpStream::connect(server)?, &state));
            }
        });
        Self { address, state }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes every connection that is made from now on.
    pub fn refuse_connections(&self) {
        self.state.lock().unwrap().is_refusing = true;
    }

    /// Applies to the next request that has this text in it.
    pub fn lose(&self, loss: Loss, text: &str) {
        self.state.lock().unwrap().plan = Some((text.into(), loss));
    }

    /// How many of the chosen requests the server has answered.
    pub fn lost_answers(&self) -> usize {
        self.state.lock().unwrap().answer_count
    }

    /// Sends the request that was held on, in its own session, and waits until it is answered.
    #[track_caller]
    pub fn deliver_late(&self) {
        let (mut server, request) =
            eventually_some("a request to hold", || self.state.lock().unwrap().held.take());
        let before = self.lost_answers();
        server.write_all(&request).expect("the server has closed the connection");
        eventually("the late request's answer", || self.lost_answers() > before);
    }
}

fn relay(client: &TcpStream, server: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    // A request and its answer have the same id, after the size.
    let chosen_id = Mutex::new(None::<Vec<u8>>);
    let requests = || -> io::Result<()> {
        loop {
            let request = read_frame(client)?;
            let has = |text: &str| request.windows(text.len()).any(|part| part == text.as_bytes());
            let mut state = state.lock().unwrap();
            let loss = state.plan.take_if(|(text, _)| has(text)).map(|(_, loss)| loss);
            if loss.is_some() {
                *chosen_id.lock().unwrap() = Some(request[4..8].to_vec());
            }
            if loss == Some(Loss::Request) {
                state.held = Some((server.try_clone()?, request));
                return client.shutdown(Shutdown::Both);
            }
            drop(state);
            (&*server).write_all(&request)?;
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| requests().or_else(|_| server.shutdown(Shutdown::Both)));
        while let Ok(answer) = read_frame(server) {
            if chosen_id.lock().unwrap().as_deref() == Some(&answer[4..8]) {
                state.lock().unwrap().answer_count += 1;
                break;
            }
            _ = (&*client).write_all(&answer);
        }
        client.shutdown(Shutdown::Both)
    })
}
