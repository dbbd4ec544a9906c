//! A broker's registration.

use protocol::balance::Standing;
use protocol::{BrokerEpoch, BrokerId, Str, Uuid};

protocol::message! {
    pub(crate) struct Broker {
        pub id: BrokerId,
        pub epoch: BrokerEpoch,
        /// Differs for each start of the process.
        pub incarnation: Uuid,
        pub status: BrokerStatus,
        pub standing: Standing,
        pub rack: Option<Str>,
        pub endpoints: Vec<Endpoint>,
        /// The listener that followers fetch from.
        pub inter_broker_listener: Str,
        /// The ids of its log directories.
        pub directories: Vec<Uuid>,
        /// The value that it started with.
        pub min_insync_replicas: i32 = 1,
        /// It has asked to stop, so no late heartbeat makes it active again under this epoch.
        pub retired: bool,
        /// The latest epoch under which it was active.
        pub served_epoch: BrokerEpoch = BrokerEpoch::NONE,
        /// The incarnation that this one replaced.
        pub predecessor: Uuid,
        /// The highest `shardlog.version` that it knows.
        pub version_max: i16 [tag 0],
    }

    /// The address that a broker gives the clients of one listener.
    pub(crate) struct Endpoint {
        pub listener: Str,
        pub host: Str,
        pub port: u16,
    }
}

protocol::variants! {
    #[derive(Copy, Default, Eq)]
    pub(crate) enum BrokerStatus {
        /// Not known to be running. It leads nothing, and is in no in-sync set.
        #[default]
        Fenced = 0,
        Active = 1,
        /// It keeps each leadership until a successor takes it, and gets no new one.
        ShuttingDown = 2,
    }
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }

    pub fn inter_broker_endpoint(&self) -> Option<&Endpoint> {
        self.endpoint(&self.inter_broker_listener)
    }
}
