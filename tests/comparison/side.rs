//! One of the two brokers, as a scenario sees it.

use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use harness::{Broker, Client, Kafka, Settings, eventually};
use protocol::messages::create_topics::CreateTopicsRequest;
use protocol::{ErrorCode, ProducerId, Request};

use crate::Scenario;
use crate::normal::{Aliases, Normal};
use crate::requests::{self, SET, TOPIC, Topic};
use crate::transcript::Transcript;

/// The topic whose changes show how far the broker has applied its metadata.
const BARRIER: &str = "barrier";

pub enum Server {
    Kafka(Kafka),
    Shardlog(Broker),
}

pub struct Side {
    server: Server,
    pub client: Client,
    scenario: &'static str,
    aliases: Aliases,
    transcript: Transcript,
    barriers: u32,
    /// Who new connections log in as, on a listener with SASL.
    user: Option<&'static str>,
}

impl Server {
    fn connect(&self, user: Option<&str>) -> Client {
        user.into_iter().fold(Client::connect(self.address()), Client::log_in)
    }

    fn address(&self) -> SocketAddr {
        match self {
            Self::Kafka(kafka) => kafka.address(),
            Self::Shardlog(broker) => broker.address(),
        }
    }
}

impl Side {
    /// Sends a request and records its answer, or that the connection was closed instead.
    #[track_caller]
    pub fn ask<R>(&mut self, label: &str, version: i16, request: &R) -> R::Response
    where
        R: Request<Response: Normal>,
    {
        self.client.send(version, request);
        self.hear::<R>(label, version)
    }

    #[track_caller]
    pub fn ask_latest<R>(&mut self, label: &str, request: &R) -> R::Response
    where
        R: Request<Response: Normal>,
    {
        self.ask(label, *R::VERSIONS.end(), request)
    }

    /// Asks at every version.
    #[track_caller]
    pub fn ask_all<R: Request<Response: Normal>>(&mut self, label: &str, request: &R) {
        for version in R::VERSIONS {
            self.ask(label, version, request);
        }
    }

    /// Records the answer to a request that has been sent on [`Self::client`].
    #[track_caller]
    pub fn hear<R: Request<Response: Normal>>(&mut self, label: &str, version: i16) -> R::Response {
        let received = self.client.try_receive::<R>();
        let response = self.unless_closed(received);
        let mut shown = response.clone();
        shown.iter_mut().for_each(|shown| shown.normalise(&mut self.aliases));
        let text = shown.map_or("closed".into(), |shown| format!("{shown:#?}"));
        self.transcript.record(format!("{}: {label}", self.scenario), Some(version), text);
        response.unwrap_or_default()
    }

    /// Records anything else that must be the same on both sides.
    #[track_caller]
    pub fn note(&mut self, label: &str, fact: impl Debug) {
        self.transcript.record(format!("{}: {label}", self.scenario), None, format!("{fact:#?}"));
    }

    /// A deliberate difference: `found` must be the first of `expected` on Kafka, the second here.
    pub fn differs<T: Debug + PartialEq>(&mut self, label: &str, found: T, expected: [T; 2]) {
        let (name, expected) = (self.name(), &expected[usize::from(!self.is_kafka())]);
        if found != *expected {
            let case = format!("{}: {label}", self.scenario);
            self.transcript.fail(format!("{case}\n  {name} gave {found:?}, not {expected:?}\n"));
        }
    }

    /// Sends a request at its newest version without recording the answer.
    #[track_caller]
    pub fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.client.call_latest(request)
    }

    /// None if the broker has closed the connection, which is then replaced.
    #[track_caller]
    pub fn unless_closed<T>(&mut self, received: io::Result<T>) -> Option<T> {
        if let Err(error) = &received {
            let closes = [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset];
            assert!(closes.contains(&error.kind()), "neither an answer nor a close: {error}");
            self.client = self.connect();
        }
        received.ok()
    }

    pub fn connect(&self) -> Client {
        self.server.connect(self.user)
    }

    pub fn connect_anonymously(&self) -> Client {
        self.server.connect(None)
    }

    pub fn normalise(&mut self, response: &mut impl Normal) {
        response.normalise(&mut self.aliases);
    }

    /// Replaces the connection with one of this user.
    pub fn switch_to(&mut self, user: &'static str) {
        self.user = Some(user);
        self.client = self.connect();
    }

    /// Creates a topic, and waits until it can be used.
    #[track_caller]
    pub fn create(&mut self, name: &str, partitions: i32, settings: Settings<'_>) -> Topic {
        let topics = vec![requests::new_topic(name, partitions, settings)];
        let response = self.call(&CreateTopicsRequest { topics, ..Default::default() });
        let created = &response.topics[0];
        assert_eq!(created.error_code, ErrorCode::NONE, "{response:?}");
        self.aliases.topic(&mut created.topic_id.clone());
        self.settle();
        Topic { name: name.into(), id: created.topic_id }
    }

    /// Has the answers show this id, which the broker chose, by when it was first seen.
    pub fn alias_producer(&mut self, id: ProducerId) {
        self.aliases.producer_ids.push(id);
    }

    /// Waits until every change so far has taken effect. Kafka answers before that, and shows a
    /// change before it has acted on it, but finishes one before it shows the next.
    pub fn settle(&mut self) {
        for _ in 0..2 {
            self.barriers += 1;
            let (key, mark) = ("retention.bytes", self.barriers.to_string());
            self.call(&requests::edit(TOPIC, BARRIER, &[(key, SET, Some(&mark))]));
            eventually("the metadata to catch up", || {
                let shown = self.call(&requests::describe(TOPIC, BARRIER, &[key]));
                shown.results[0].configs.iter().any(|it| it.value.as_deref() == Some(&mark))
            });
        }
    }

    /// Stops the broker cleanly, and starts it again.
    pub fn restart(&mut self) {
        match &mut self.server {
            Server::Kafka(kafka) => kafka.restart(),
            Server::Shardlog(broker) => {
                broker.stop();
                broker.restart();
            }
        }
        self.client = self.connect();
        self.settle();
    }

    pub fn new(server: Server) -> Self {
        Self::with_user(server, None)
    }

    pub fn with_user(server: Server, user: Option<&'static str>) -> Self {
        let mut client = server.connect(user);
        let topics = vec![requests::new_topic(BARRIER, 1, &[])];
        eventually("the first topic", || {
            let request = CreateTopicsRequest { topics: topics.clone(), ..Default::default() };
            !client.call_latest(&request).topics[0].error_code.is_error()
        });
        let (aliases, transcript) = (Aliases::new(server.address()), Transcript::default());
        Self { server, client, scenario: "", aliases, transcript, barriers: 0, user }
    }

    pub fn play(&mut self, (name, scenario): Scenario) {
        (self.scenario, self.client) = (name, self.connect());
        self.aliases = Aliases::new(self.server.address());
        let start = Instant::now();
        let outcome = catch_unwind(AssertUnwindSafe(|| scenario(self)));
        println!("{}: {name} took {:.1?}", self.name(), start.elapsed());
        if outcome.is_err() {
            let log = match &self.server {
                Server::Kafka(kafka) => kafka.log(),
                Server::Shardlog(broker) => broker.log(),
            };
            let last = log.lines().last().unwrap_or_default();
            self.transcript.fail(format!("{name} panicked; {} last logged: {last}\n", self.name()));
        }
    }

    pub fn into_transcript(self) -> Transcript {
        self.transcript
    }

    pub fn is_kafka(&self) -> bool {
        matches!(self.server, Server::Kafka(_))
    }

    fn name(&self) -> &'static str {
        if self.is_kafka() { "Kafka" } else { "shardlog" }
    }
}
