//! A connection to another broker, in Kafka's protocol, for one request at a time.

use std::error::Error;
use std::time::Instant;

use protocol::{BrokerId, Output, Request};
use security::sasl::ClientConfig;
use shards::{Budget, Priority};

use super::shard::Shard;
use crate::host::{FrameLimits, Host, Piece};
use crate::{login, tls};

/// After an error or a dropped call, it must be dropped.
pub(super) struct BrokerLink<H: Host> {
    socket: H::Socket,
    reader: H::Reader,
    /// The next login, and when it is due.
    login: Option<(Box<ClientConfig>, Instant)>,
}

impl<H: Host> BrokerLink<H> {
    pub(super) async fn connect(shard: &Shard<H>, id: BrokerId) -> Result<Self, Box<dyn Error>> {
        let view = shard.view();
        let endpoint = view.image.broker(id).and_then(|broker| broker.inter_broker_endpoint());
        let endpoint = endpoint.ok_or("it has no inter-broker listener")?;
        let socket = shard.host.connect(&endpoint.host, endpoint.port).await?;
        let settings = &shard.settings;
        let of_listener = settings.tls.of(&settings.inter_broker_listener);
        let socket = tls::call(&shard.host, socket, &endpoint.host, of_listener).await?;
        // One response at a time bounds this memory, and replication never waits for a budget.
        let patience = settings.replica_socket_timeout;
        let limits = FrameLimits {
            size_max: i32::MAX as usize,
            memory: Budget::new(usize::MAX),
            credit: Budget::new(8 * settings.replica_fetch_response_bytes_max),
            priority: |_| Priority::Control,
            patience,
            patience_when_contended: patience,
        };
        let mut link = Self { reader: shard.host.reader(&socket, limits), socket, login: None };
        if let Some(config) = &settings.sasl.inter_broker {
            link.log_in(&shard.host, Box::new(config.clone())).await?;
        }
        Ok(link)
    }

    async fn log_in(&mut self, host: &H, config: Box<ClientConfig>) -> Result<(), Box<dyn Error>> {
        let due = Box::pin(login::log_in(host, &self.socket, &mut self.reader, &config)).await?;
        self.login = due.map(|due| (config, due));
        Ok(())
    }

    /// Asks in the newest version, which `peer::pinned` holds to one that earlier releases serve.
    /// Returns the response, and the capacity of its buffer.
    pub(super) async fn call<R: Request>(
        &mut self,
        host: &H,
        request: &R,
    ) -> Result<(R::Response, usize), Box<dyn Error>> {
        if let Some((config, _)) = self.login.take_if(|(_, due)| host.now() >= *due) {
            self.log_in(host, config).await?;
        }
        let (version, mut output) = (*R::VERSIONS.end(), Output::default());
        protocol::encode_request(&mut output, version, 0, "shardlog-broker", request);
        host.send(&self.socket, vec![Piece::Bytes(output.bytes.freeze())]).await?;
        let frame = host.receive(&mut self.reader).await?;
        let (_, response) = protocol::decode_response::<R>(&frame.bytes, version)?;
        Ok((response, frame.capacity))
    }
}
