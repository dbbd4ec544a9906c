//! Starts a local cluster's processes, relays their logs, and stops them.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Stdio};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use protocol::messages::metadata::MetadataRequest;
use protocol::{Output, encode_request};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use signal_hook::iterator::Signals;

use super::plan::Plan;
use crate::cli::Failure;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const ANSWER_PATIENCE: Duration = Duration::from_millis(250);
const EVENTS_MAX: usize = 64;
/// After this, a broker that has not stopped is killed.
const STOP_PATIENCE: Duration = Duration::from_secs(15);

/// Runs the cluster until SIGINT or SIGTERM.
pub(super) fn run(plan: &Plan, overrides: &[String]) -> Result<(), Failure> {
    let (sender, events) = mpsc::sync_channel(EVENTS_MAX);
    relay_signals(sender.clone())?;
    let mut supervisor = Supervisor { plan, overrides, brokers: BTreeMap::new(), sender, events };
    let outcome = supervisor.supervise();
    outcome.and(supervisor.stop())
}

struct Supervisor<'a> {
    plan: &'a Plan,
    overrides: &'a [String],
    brokers: BTreeMap<u16, Broker>,
    sender: SyncSender<Event>,
    events: Receiver<Event>,
}

struct Broker {
    process: Child,
    is_serving: bool,
}

enum Event {
    Ended(u16),
    StartAgain,
    Stop,
}

impl Supervisor<'_> {
    fn supervise(&mut self) -> Result<(), Failure> {
        self.start_missing()?;
        let mut has_served = false;
        loop {
            let is_starting = self.brokers.values().any(|broker| !broker.is_serving);
            let patience = if is_starting { POLL_INTERVAL } else { Duration::MAX };
            let Ok(event) = self.events.recv_timeout(patience) else {
                if self.poll() {
                    has_served = true;
                    self.announce();
                }
                continue;
            };
            match event {
                Event::Ended(id) if has_served => {
                    let (status, own) = (self.reap(id)?, process::id());
                    say(&format!(
                        "Broker {id} has ended ({status}). To start it again: kill -USR1 {own}"
                    ));
                    if self.brokers.len() * 2 <= self.plan.ids().len() {
                        say("Until most brokers run again, no new leaders can be elected.");
                    }
                }
                Event::Ended(id) => {
                    return Err(format!("broker {id} did not start ({})", self.reap(id)?).into());
                }
                Event::StartAgain => self.start_missing()?,
                Event::Stop => return Ok(()),
            }
        }
    }

    fn start_missing(&mut self) -> Result<(), Failure> {
        for id in self.plan.ids() {
            if !self.brokers.contains_key(&id) {
                self.brokers.insert(id, Broker { process: self.start(id)?, is_serving: false });
            }
        }
        Ok(())
    }

    /// Call it on the main thread: a child dies with the thread that started it.
    fn start(&self, id: u16) -> Result<Child, Failure> {
        let (log, writer) = io::pipe()?;
        let process =
            super::shardlog(["dev", "--child-of", &process::id().to_string()], self.overrides)?
                .current_dir(self.plan.home(id))
                // So that the terminal's Ctrl-C reaches only this process.
                .process_group(0)
                .stdin(Stdio::null())
                .stdout(writer.try_clone()?)
                .stderr(writer)
                .spawn()
                .map_err(|error| format!("cannot start broker {id}: {error}"))?;
        let events = self.sender.clone();
        thread::spawn(move || {
            for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
                _ = writeln!(io::stderr(), "broker {id} | {}", String::from_utf8_lossy(&line));
            }
            _ = events.send(Event::Ended(id));
        });
        Ok(process)
    }

    /// Returns whether all serve now.
    fn poll(&mut self) -> bool {
        self.brokers.iter_mut().all(|(&id, broker)| {
            broker.is_serving = broker.is_serving || ask(self.plan.address(id)).is_ok();
            broker.is_serving
        })
    }

    fn announce(&self) {
        let mut text =
            format!("\nThe cluster is ready, with its data in {:?}.\n", self.plan.data_dir);
        for (&id, Broker { process, .. }) in &self.brokers {
            let (address, status) = (self.plan.address(id), self.plan.status_address(id));
            text += &format!("  broker {id}  {address}  http://{status}/  pid {}\n", process.id());
        }
        let addresses: Vec<_> =
            self.plan.ids().map(|id| self.plan.address(id).to_string()).collect();
        say(&format!("{text}bootstrap.servers={}\nCtrl-C stops it.\n", addresses.join(",")));
    }

    /// A second Ctrl-C kills whatever is left.
    fn stop(&mut self) -> Result<(), Failure> {
        // A broker may have been frozen, to see what happens.
        self.signal_all(Signal::TERM);
        self.signal_all(Signal::CONT);
        let deadline = Instant::now() + STOP_PATIENCE;
        let mut outcome = Ok(());
        while !self.brokers.is_empty() {
            match self.events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Event::Ended(id)) => {
                    let (had_served, status) = (self.brokers[&id].is_serving, self.reap(id)?);
                    if had_served && !status.success() {
                        outcome =
                            Err(format!("broker {id} did not stop cleanly ({status})").into());
                    }
                }
                Ok(Event::StartAgain) => {}
                Ok(Event::Stop) | Err(_) => {
                    self.signal_all(Signal::KILL);
                    for broker in self.brokers.values_mut() {
                        broker.process.wait()?;
                    }
                    return Err("killed the brokers that had not stopped".into());
                }
            }
        }
        outcome
    }

    fn signal_all(&self, signal: Signal) {
        for broker in self.brokers.values() {
            // Until it is reaped, the pid is this broker's even if it has ended.
            _ = kill_process(Pid::from_child(&broker.process), signal);
        }
    }

    fn reap(&mut self, id: u16) -> io::Result<process::ExitStatus> {
        self.brokers.remove(&id).expect("a broker ends once").process.wait()
    }
}

/// A broker accepts connections before it serves them, and its log may be set to say nothing.
fn ask(broker: SocketAddr) -> io::Result<()> {
    let mut request = Output::default();
    encode_request(&mut request, 1, 0, "shardlog-dev", &MetadataRequest::default());
    let mut stream = TcpStream::connect_timeout(&broker, ANSWER_PATIENCE)?;
    stream.set_read_timeout(Some(ANSWER_PATIENCE))?;
    stream.write_all(&request.bytes)?;
    stream.read_exact(&mut [0; 4])
}

fn relay_signals(events: SyncSender<Event>) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGUSR1])?;
    thread::spawn(move || {
        for signal in &mut signals {
            _ = events.send(if signal == SIGUSR1 { Event::StartAgain } else { Event::Stop });
        }
    });
    Ok(())
}

/// The cluster runs on even if nobody reads this.
fn say(text: &str) {
    _ = writeln!(io::stdout(), "{text}");
}
