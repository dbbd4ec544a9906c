//! The TLS handshakes that open connections, at either end.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use security::Principal;
use security::tls::{explain, server_name};

use crate::config::ListenerTls;
use crate::host::{Handshakes, Host};
use crate::quota::{Bucket, Limit};

const LOG_LINES: Limit = Limit { per_second: 1.0, burst: Duration::from_secs(20) };

/// Answers the handshakes of one listener, on one thread.
pub(crate) struct Answerer {
    tls: Arc<ListenerTls>,
    handshakes: Handshakes,
    log_lines: Bucket,
}

impl Answerer {
    pub(crate) fn new(tls: &Arc<ListenerTls>) -> Self {
        let handshakes = Handshakes::new(tls.handshake_timeout);
        Self { tls: Arc::clone(tls), handshakes, log_lines: Bucket::default() }
    }

    /// Returns the secured socket, and whom its certificate names. A failure is logged here.
    pub(crate) async fn answer<H: Host>(
        &self,
        host: &H,
        socket: H::Socket,
    ) -> Option<(H::Socket, Principal)> {
        let caller = host.peer(&socket);
        let reason = match host.accept_tls(socket, self.tls.server()?, &self.handshakes).await {
            Ok((socket, certificate)) => match self.tls.principal(certificate.as_ref()) {
                Ok(principal) => return Some((socket, principal)),
                Err(reason) => {
                    host.shut_down(&socket);
                    reason
                }
            },
            Err(error) if error.kind() == io::ErrorKind::InvalidData => explain(&error),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => "it has taken too long".into(),
            // Probes of the port come and go without a word.
            Err(_) => return None,
        };
        if self.log_lines.credit(LOG_LINES, host.now()) >= 1.0 {
            self.log_lines.spend(LOG_LINES, 1.0, host.now());
            let listener = &self.tls.name;
            tracing::info!(target: "audit", "a TLS handshake from {caller} on {listener} has failed: {reason}");
        }
        None
    }
}

/// Secures a connection to the node at `name`, if its listener uses TLS.
pub(crate) async fn call<H: Host>(
    host: &H,
    socket: H::Socket,
    name: &str,
    tls: Option<&Arc<ListenerTls>>,
) -> io::Result<H::Socket> {
    let Some(tls) = tls else { return Ok(socket) };
    let connector = tls.connector().ok_or_else(|| io::Error::other("this node calls no other"))?;
    let secured = Box::pin(host.connect_tls(socket, connector.config(), server_name(name)?)).await;
    secured.map_err(|error| io::Error::other(format!("TLS has failed: {}", explain(&error))))
}
