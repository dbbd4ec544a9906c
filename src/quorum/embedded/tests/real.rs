//! The same code on real rings, sockets and files. A thread that ends stands for a dead process.

use std::sync::mpsc;
use std::time::Duration;

use futures_channel::oneshot;
use protocol::BrokerId;
use shards::Placement;
use shards::net::{ListenOptions, Listener};

use super::rig::{History, accept_voters};
use crate::host::{Host, Ring};
use crate::peer::Address;
use crate::quorum::{Quorum, Raft, RaftConfig};

/// Longer than the test waits, so only a refused connection can bring on the second election.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(120);

#[test]
fn a_leader_commits_megabytes_and_dies_and_another_takes_over() {
    let root = tempfile::tempdir().unwrap();
    let bind = || Listener::bind(([127, 0, 0, 1], 0).into(), ListenOptions::default()).unwrap();
    let listeners = [bind(), bind(), bind()];
    let address = |listener: &Listener| Address {
        host: "127.0.0.1".into(),
        port: listener.address().unwrap().port(),
    };
    let voters: Vec<_> = (0..).map(BrokerId).zip(listeners.iter().map(address)).collect();

    let (report, reports) = mpsc::channel();
    let start = |(node_id, listener): (BrokerId, Listener)| {
        let config = RaftConfig {
            node_id,
            directory: root.path().join(node_id.to_string()),
            voters: voters.clone(),
            election_timeout: ELECTION_TIMEOUT,
            snapshot_interval_bytes: RaftConfig::SNAPSHOT_INTERVAL_BYTES,
            ..RaftConfig::default()
        };
        let (report, (stop, stopped)) = (report.clone(), oneshot::channel::<()>());
        let worker_cores = shards::allowed_cores().unwrap();
        let placement = Placement { name: format!("voter-{node_id}"), core: None, worker_cores };
        let main = async move || {
            let raft = Raft::open(Ring, config).await.unwrap();
            Ring.spawn(accept_voters(Ring, listener, node_id, raft.clone()));
            let lead = async {
                while !raft.view().is_active {
                    raft.changed().await;
                }
                let view = raft.view();
                let is_first = view.image.topics().next().is_none();
                raft.commit(view.epoch, History::default().batch(3 << 20).1).await.unwrap();
                report.send(is_first).unwrap();
            };
            futures_lite::future::or(lead, async { stopped.await.unwrap_or_default() }).await;
        };
        (stop, shards::start(placement, main).unwrap())
    };
    let nodes: Vec<_> = (0..).map(BrokerId).zip(listeners).map(start).collect();

    for is_first in [true, false] {
        assert_eq!(reports.recv_timeout(ELECTION_TIMEOUT / 2), Ok(is_first));
    }
    for (stop, thread) in nodes {
        drop(stop);
        thread.join();
    }
}
