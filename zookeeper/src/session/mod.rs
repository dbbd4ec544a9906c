//! Sessions, each with one server, and run on the calling thread.
//!
//! A session is given up when its connection breaks, though ZooKeeper would let it move to another
//! server. So a blip, an expiry and a restart of the whole ensemble all take one path, which is in
//! daily use. The nodes of the old session stay until the new one replaces them.

mod diagnosis;

use std::time::{Duration, Instant};

use async_executor::Executor;
use async_io::Timer;
use diagnosis::Diagnosis;
use futures_lite::future::or;
use rustls_pki_types::ServerName;
use zookeeper_client::{
    self as client, Client, SaslOptions, SessionState, StateWatcher, TlsOptions,
};

use crate::tree::Tree;
use crate::{Config, Error, Server};

const CONNECT_PATIENCE_MIN: Duration = Duration::from_secs(1);
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);
/// The pause between two rounds of the servers grows by this much with each, up to a limit.
const PAUSE_STEP: Duration = Duration::from_millis(20);
const PAUSE_STEPS_MAX: usize = 25;
/// The end of a shorter session counts as one more failure.
const LASTING: Duration = Duration::from_secs(10);

/// Tries the servers in turn.
pub(crate) struct Sessions {
    config: Config,
    next_server: usize,
    began: Instant,
    /// In a row, and without a session that lasted.
    failures: usize,
    diagnosis: Diagnosis,
}

/// Runs the client's own task beside ours. Dropping it ends that task and its connection.
struct Tasks(Executor<'static>);

impl spawns_core::Spawn for Tasks {
    fn spawn(&self, task: spawns_core::Task) {
        self.0.spawn(Box::into_pin(task.future)).detach();
    }
}

impl Sessions {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            config: config.clone(),
            next_server: fastrand::usize(..config.servers.len()),
            began: Instant::now(),
            failures: 0,
            diagnosis: Diagnosis::new(),
        }
    }

    /// Repeats `work` in new sessions until it succeeds, or there is no hope that it will.
    pub(crate) fn persist<T>(
        mut self,
        work: impl AsyncFn(&Tree<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            match self.run(async |tree| work(tree).await) {
                Err(error) if !self.is_hopeless(&error) => {}
                outcome => return outcome,
            }
        }
    }

    /// For one who has not got through yet.
    pub(crate) fn is_hopeless(&self, error: &Error) -> bool {
        let has_tried_all = self.failures >= self.config.servers.len();
        !error.may_pass() || has_tried_all && self.began.elapsed() >= self.config.connection_timeout
    }

    /// Does `work` in a new session. It is dropped if the connection breaks.
    pub(crate) fn run<T>(
        &mut self,
        work: impl AsyncFnOnce(&Tree<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let server_count = self.config.servers.len();
        if self.failures.is_multiple_of(server_count) {
            let rounds = self.failures / server_count;
            std::thread::sleep(PAUSE_STEP * rounds.min(PAUSE_STEPS_MAX) as u32);
        }
        let server = &self.config.servers[self.next_server];
        self.next_server = (self.next_server + 1) % server_count;

        let (tasks, mut connected_at) = (Tasks(Executor::new()), None);
        let session = async {
            let client = self.connect(server).await?;
            connected_at = Some(Instant::now());
            let lost = async {
                until_disconnected(client.state_watcher()).await;
                Err(Error::Disconnected)
            };
            let outcome = or(work(&Tree::new(&client, &self.config)), lost).await;
            close(client).await;
            outcome
        };
        let outcome = self.diagnosis.listen(|| {
            let _scope = spawns_core::enter(&tasks);
            async_io::block_on(tasks.0.run(session))
        });
        let has_lasted = connected_at.is_some_and(|at| at.elapsed() > LASTING);
        self.failures = if has_lasted { 1 } else { self.failures + 1 };
        outcome
    }

    async fn connect(&self, server: &Server) -> Result<Client, Error> {
        let Config { servers, session_timeout, connection_timeout, tls, digest, .. } = &self.config;
        let unreachable = |cause: String| Error::Unreachable { server: server.clone(), cause };
        let mut connector =
            Client::connector().with_session_timeout(*session_timeout).with_fail_eagerly();
        if let Some(digest) = digest {
            let (username, password) = (digest.username.clone(), digest.password.expose());
            connector = connector.with_sasl(SaslOptions::digest_md5(username, password.to_owned()));
        }
        let mut address = server.to_string();
        if let Some(tls) = tls {
            // The client would panic.
            ServerName::try_from(&*server.host).map_err(|error| unreachable(error.to_string()))?;
            let mut options = TlsOptions::new().with_pem_ca(&tls.trust.to_pem())?;
            if let Some((chain, key)) = tls.identity.as_ref().map(|identity| identity.to_pem()) {
                options = options.with_pem_identity(&chain, key.expose())?;
            }
            (connector, address) = (connector.with_tls(options), format!("tcp+tls://{server}"));
        }
        // A silent server must leave time for the others.
        let patience = *session_timeout.min(connection_timeout) / servers.len() as u32;
        let silence = async {
            Timer::after(patience.max(CONNECT_PATIENCE_MIN)).await;
            Err(client::Error::Timeout)
        };
        or(connector.connect(&address), silence).await.map_err(|error| match error {
            client::Error::AuthFailed => Error::Login,
            client::Error::NoHosts => unreachable(self.diagnosis.take()),
            error => unreachable(error.to_string()),
        })
    }
}

/// Ends the session, and with it its ephemeral nodes, if ZooKeeper can still be told.
async fn close(client: Client) {
    let state = client.state_watcher();
    drop(client);
    or(until_disconnected(state), async { _ = Timer::after(CLOSE_PATIENCE).await }).await;
}

async fn until_disconnected(mut state: StateWatcher) {
    if state.state() == SessionState::SyncConnected {
        state.changed().await;
    }
}
