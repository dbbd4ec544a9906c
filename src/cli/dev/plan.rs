//! The ports, directories and settings of a local cluster's brokers.

use std::fs::{self, File, TryLockError};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::cli::Failure;
use crate::cli::sockets::PORT_PATIENCE;

pub(super) const PROPERTIES: &str = "server.properties";

/// More would only take memory from the programs that are being tried.
const SHARDS_MAX: usize = 4;

pub(super) struct Plan {
    count: u16,
    first_port: u16,
    pub(super) data_dir: PathBuf,
}

impl Plan {
    pub(super) fn new(count: u16, first_port: u16, data_dir: PathBuf) -> Result<Self, Failure> {
        let ports = 3 * count;
        match first_port.checked_add(ports - 1) {
            Some(_) => Ok(Self { count, first_port, data_dir }),
            None => Err(format!("--port {first_port} leaves no room for {ports} ports").into()),
        }
    }

    pub(super) fn ids(&self) -> RangeInclusive<u16> {
        1..=self.count
    }

    pub(super) fn address(&self, id: u16) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.first_port + (id - 1)).into()
    }

    pub(super) fn status_address(&self, id: u16) -> SocketAddr {
        self.address(2 * self.count + id)
    }

    pub(super) fn home(&self, id: u16) -> PathBuf {
        self.data_dir.join(format!("broker-{id}"))
    }

    /// Writes each broker's settings, and returns the lock that keeps a second cluster out.
    pub(super) fn prepare(&self, cores: &[usize]) -> Result<File, Failure> {
        self.check_ports()?;
        let lock = self.lock()?;
        self.check_count()?;
        for id in self.ids() {
            let (home, text) = (self.home(id), self.properties(id, cores));
            fs::create_dir_all(&home)
                .and_then(|()| fs::write(home.join(PROPERTIES), text))
                .map_err(|error| format!("cannot write to {home:?}: {error}"))?;
        }
        Ok(lock)
    }

    fn controller_address(&self, id: u16) -> SocketAddr {
        self.address(self.count + id)
    }

    fn check_ports(&self) -> Result<(), Failure> {
        let deadline = Instant::now() + PORT_PATIENCE;
        let (first, last) = (self.first_port, self.status_address(self.count).port());
        for address in (1..=3 * self.count).map(|place| self.address(place)) {
            while let Err(error) = TcpListener::bind(address) {
                if error.kind() != io::ErrorKind::AddrInUse || Instant::now() >= deadline {
                    return Err(format!(
                        "cannot listen on {address}: {error}. The cluster needs ports {first} to \
                         {last}; --port chooses others"
                    )
                    .into());
                }
                thread::sleep(Duration::from_millis(5));
            }
        }
        Ok(())
    }

    fn lock(&self) -> Result<File, Failure> {
        let path = &self.data_dir;
        let directory = fs::create_dir_all(path)
            .and_then(|()| File::open(path))
            .map_err(|error| format!("cannot create {path:?}: {error}"))?;
        directory.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => format!("{path:?} is in use; --data-dir chooses another"),
            TryLockError::Error(error) => format!("cannot lock {path:?}: {error}"),
        })?;
        Ok(directory)
    }

    /// A quorum keeps the voters that founded it. One broker's directory may have been deleted.
    fn check_count(&self) -> Result<(), Failure> {
        let path = self.data_dir.join("brokers");
        match fs::read_to_string(&path).map(|text| text.trim().parse::<u16>()) {
            Ok(Ok(count)) if count == self.count => Ok(()),
            Ok(Ok(count)) => Err(format!(
                "the cluster in {:?} was made with --brokers {count}: keep that, delete the \
                 directory, or choose another with --data-dir",
                self.data_dir
            )
            .into()),
            Ok(Err(_)) => Err(format!("{path:?} does not hold a count of brokers").into()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                fs::write(&path, format!("{}\n", self.count))
                    .map_err(|error| format!("cannot write {path:?}: {error}").into())
            }
            Err(error) => Err(format!("cannot read {path:?}: {error}").into()),
        }
    }

    fn properties(&self, id: u16, cores: &[usize]) -> String {
        let voter = |id| format!("{id}@{}", self.controller_address(id));
        let voters = self.ids().map(voter).collect::<Vec<_>>().join(",");
        let cores = share(cores, usize::from(id - 1), self.count.into());
        let cores = cores.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        let (clients, controller) = (self.address(id), self.controller_address(id));
        let status = self.status_address(id);
        let replicas = self.count.min(3);
        let min_isr = replicas.div_ceil(2);
        format!(
            "# `shardlog dev` rewrites this file at each start, and runs the broker in this directory.
# To change a setting, give it --override key=value.
node.id={id}
process.roles=broker,controller
listeners=PLAINTEXT://{clients},CONTROLLER://{controller}
controller.listener.names=CONTROLLER
controller.quorum.voters={voters}
status.listener={status}
log.dirs=logs
shard.cores={cores}
default.replication.factor={replicas}
min.insync.replicas={min_isr}
leader.imbalance.check.interval.seconds=5
"
        )
    }
}

/// One broker's cores: its own, unless there are too few.
fn share(cores: &[usize], place: usize, brokers: usize) -> &[usize] {
    let each = (cores.len() / brokers).clamp(1, SHARDS_MAX);
    &cores[place * each % cores.len()..][..each]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brokers_share_cores_only_when_there_are_too_few() {
        let shares = |count: usize| {
            let cores: Vec<_> = (10..10 + count).collect();
            [0, 1, 2].map(|place| share(&cores, place, 3).to_vec())
        };
        assert_eq!(shares(2), [[10], [11], [10]]);
        assert_eq!(shares(8), [[10, 11], [12, 13], [14, 15]]);
        assert_eq!(shares(64)[2], [18, 19, 20, 21]);
    }
}
