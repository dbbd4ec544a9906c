//! An operator who keeps moving partitions between shards and directories.

use std::time::Duration;

use protocol::layout::{
    DescribeLayoutRequest, DescribeLayoutResponse, DrainLogDirRequest, MoveToLogDirRequest,
    MoveToShardRequest,
};
use protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use protocol::{BrokerId, ErrorCode};

use super::client::Client;
use super::shape::Fate;
use super::{Cluster, pick, some_time};
use crate::host::Clock;

const DESCRIBE: DescribeLayoutRequest = DescribeLayoutRequest { include_partitions: true };

/// What a run's moves came to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Tally {
    /// By the processes that ran at the end.
    pub(super) shard_moves: i64,
    pub(super) directory_moves: i64,
    /// The errors that producers and consumers have met, but for timeouts.
    pub(super) errors: usize,
}

impl Cluster {
    pub(super) fn start_moves(&mut self) {
        let gap_max = Duration::from_millis(pick(&mut self.rng, &[30, 300, 1500]));
        self.spawn_client(async move |client| keep_moving(client, gap_max).await);
    }
}

/// Returns once the run is ending and no move is under way.
async fn keep_moving(client: &mut Client, gap_max: Duration) {
    let brokers = 1..=client.shared.brokers.len() as i32;
    while !client.is_ending() {
        let broker = BrokerId(client.rng.i32(brokers.clone()));
        visit(client, broker, gap_max).await;
        client.host.sleep(some_time(&mut client.rng, gap_max)).await;
    }
    while throttle(client, "1000000000").await.is_none() {
        client.rest().await;
    }
    for broker in brokers.map(BrokerId) {
        while finish(client, broker).await.is_none() {
            client.rest().await;
        }
    }
}

async fn visit(client: &mut Client, broker: BrokerId, gap_max: Duration) -> Option<()> {
    if client.rng.u8(..8) == 0 {
        let rate = pick(&mut client.rng, &["5000", "100000", "1000000000"]);
        throttle(client, rate).await?;
    }
    let mut connection = client.connect(broker).await?;
    let DescribeLayoutResponse { shards, log_dirs, partitions, .. } =
        connection.call(&DESCRIBE).await?;
    for _ in 0..client.rng.usize(1..8) {
        let partition = client.rng.choice(&partitions)?;
        let (topic, index) = (partition.topic.clone(), partition.index);
        let path = client.rng.choice(&log_dirs)?.path.clone();
        match client.rng.u8(..20) {
            0 => {
                let is_draining = client.rng.u8(..3) == 0;
                connection.call(&DrainLogDirRequest { path, is_draining }).await?
            }
            1..=5 => connection.call(&MoveToLogDirRequest { topic, index, path }).await?,
            _ => {
                let shard = client.rng.i32(0..shards.len() as i32);
                connection.call(&MoveToShardRequest { topic, index, shard }).await?
            }
        };
        client.host.sleep(some_time(&mut client.rng, gap_max)).await;
    }
    Some(())
}

async fn throttle(client: &mut Client, bytes_per_second: &str) -> Option<()> {
    let config = AlterableConfig {
        name: "replica.alter.log.dirs.io.max.bytes.per.second".into(),
        config_operation: 0,
        value: Some(bytes_per_second.into()),
    };
    let every_broker =
        AlterConfigsResource { resource_type: 4, resource_name: "".into(), configs: vec![config] };
    let request =
        IncrementalAlterConfigsRequest { resources: vec![every_broker], validate_only: false };
    let response = client.call_any(&request).await?;
    (response.responses[0].error_code == ErrorCode::NONE).then_some(())
}

/// None until the broker has ended all its moves.
async fn finish(client: &mut Client, broker: BrokerId) -> Option<()> {
    let mut connection = client.connect(broker).await?;
    for directory in connection.call(&DESCRIBE).await?.log_dirs {
        connection.call(&DrainLogDirRequest { path: directory.path, is_draining: false }).await?;
    }
    let layout = connection.call(&DESCRIBE).await?;
    layout.log_dirs.iter().all(|directory| directory.moves_out == 0).then(|| {
        client.shared.moves.update(|tally| Tally {
            shard_moves: tally.shard_moves + layout.shard_moves,
            directory_moves: tally.directory_moves + layout.log_dir_moves,
            ..tally
        });
    })
}

impl Client {
    pub(super) fn count_error(&self, error: ErrorCode) {
        let is_error = error.is_error() && error != ErrorCode::REQUEST_TIMED_OUT;
        self.shared.moves.update(|it| Tally { errors: it.errors + usize::from(is_error), ..it });
    }
}

#[test]
fn moves_by_themselves_fail_no_request_and_change_no_leader_or_in_sync_set() {
    let suits = |cluster: &Cluster| {
        let shape = &cluster.shared.shape;
        let is_plain = |fate| [Fate::Kept, Fate::Compaction].contains(&fate);
        let is_writable = shape.topics.iter().all(|it| it.factor == 3 && is_plain(it.fate));
        is_writable
            && (shape.broker_count, cluster.nodes[0].log_dirs().len()) == (3, 2)
            && !shape.groups.is_empty()
            && !shape.transactors.is_empty()
    };
    let mut cluster = (0..).map(|seed| Cluster::new(seed, false)).find(suits).unwrap();
    cluster.start();
    cluster.run_for(cluster.shared.shape.rest_max * 5);
    cluster.run_until("all is in sync", Cluster::check_in_sync);
    let facts = |cluster: &Cluster| {
        let monitor = cluster.shared.monitor.borrow();
        let epochs = monitor.image().partitions().map(|(_, state)| state.partition_epoch);
        (Vec::from_iter(epochs), cluster.shared.moves.get().errors)
    };
    let before = facts(&cluster);
    cluster.spawn_client(async |client| keep_moving(client, Duration::from_millis(30)).await);
    cluster.run_for(Duration::from_secs(10));
    assert_eq!(facts(&cluster), before);
    let moves = cluster.end().moves;
    assert!(moves.shard_moves > 20 && moves.directory_moves > 5, "{moves:?}");
}
