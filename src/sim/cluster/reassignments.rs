//! An operator who keeps moving partitions between brokers, and draining brokers, beside the balancer.

use std::collections::BTreeSet;
use std::time::Duration;

use protocol::balance::{ReleasePartitionsRequest, SetStandingRequest, Standing};
use protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use protocol::{BrokerId, ErrorCode};

use super::client::Client;
use super::{Cluster, pick, some_time};
use crate::host::Clock;

impl Cluster {
    pub(super) fn start_reassignments(&mut self) {
        let gap_max = Duration::from_millis(pick(&mut self.rng, &[100, 1000, 3000]));
        self.shared.is_reassigning.set(true);
        self.spawn_client(async move |client| keep_reassigning(client, gap_max).await);
    }

    /// Has the operator and the balancer stop, and waits for what they have begun.
    pub(super) fn end_reassignments(&mut self) {
        if self.shared.is_reassigning.replace(false) {
            self.run_until("the balancer is paused", |cluster| {
                let monitor = cluster.shared.monitor.borrow();
                let settings = cluster.shared.shape.settings(BrokerId(1));
                let mode = monitor.image().layers(&settings).balancer().mode.name();
                (mode == "paused").then_some(()).ok_or(format!("it is {mode}"))
            });
        }
    }

    /// No broker keeps a replica that has moved away.
    pub(super) fn check_departures(&self) -> Result<(), String> {
        for ledger in self.shared.monitor.borrow().ledgers.values().filter(|it| !it.is_deleted) {
            for &(id, _) in &ledger.state.former {
                let node = &self.nodes[id.0 as usize - 1];
                let holds = |path: &std::path::PathBuf| {
                    node.machine.list_dir(path.join(&ledger.name)).is_some()
                };
                if node.log_dirs().iter().any(holds) {
                    return Err(format!("broker {id} still has {}", ledger.name));
                }
            }
        }
        Ok(())
    }
}

async fn keep_reassigning(client: &mut Client, gap_max: Duration) {
    let grace_ms = pick(&mut client.rng, &["0", "1000", "900000"]);
    for setting in [("shard.balancer.interval.ms", "200"), ("shard.balancer.grace.ms", grace_ms)] {
        configure(client, setting).await;
    }
    let mut drained = BTreeSet::new();
    while client.shared.is_reassigning.get() {
        match client.rng.u8(..10) {
            0 | 1 => _ = client.call_any(&ReleasePartitionsRequest::default()).await,
            2 => {
                let broker_id = BrokerId(client.rng.i32(1..=client.shared.brokers.len() as i32));
                let broker_id = drained.first().copied().unwrap_or(broker_id);
                let is_new = drained.insert(broker_id) || !drained.remove(&broker_id);
                let standing = if is_new { Standing::Drained } else { Standing::Member };
                client.call_any(&SetStandingRequest { broker_id, standing }).await;
            }
            _ => _ = reassign(client).await,
        }
        client.host.sleep(some_time(&mut client.rng, gap_max)).await;
    }
    configure(client, ("shard.balancer.mode", "paused")).await;
}

/// Starts, turns or cancels a move. A partition that has several replicas keeps several.
async fn reassign(client: &mut Client) -> Option<()> {
    let image = client.shared.monitor.borrow().image().clone();
    let (id, state) = client.rng.choice(Vec::from_iter(image.partitions()))?;
    let mut brokers = Vec::from_iter(image.brokers().map(|broker| broker.id));
    client.rng.shuffle(&mut brokers);
    brokers.truncate(client.rng.usize(state.target().count().min(2)..=3));
    let replicas = (!state.is_moving() || client.rng.bool()).then_some(brokers);
    let partitions = vec![ReassignablePartition { partition_index: id.index, replicas }];
    let topics =
        vec![ReassignableTopic { name: image.topic_by_id(id.topic_id)?.name.clone(), partitions }];
    let request =
        AlterPartitionReassignmentsRequest { topics, timeout_ms: 0, ..Default::default() };
    client.call_any(&request).await.map(drop)
}

async fn configure(client: &mut Client, (name, value): (&str, &str)) {
    let config =
        AlterableConfig { name: name.into(), config_operation: 0, value: Some(value.into()) };
    let every_broker =
        AlterConfigsResource { resource_type: 4, resource_name: "".into(), configs: vec![config] };
    let request =
        IncrementalAlterConfigsRequest { resources: vec![every_broker], validate_only: false };
    while client
        .call_any(&request)
        .await
        .is_none_or(|it| it.responses[0].error_code != ErrorCode::NONE)
    {
        client.rest().await;
    }
}

#[test]
fn replicas_change_brokers_under_faults() {
    let (mut removed, mut by_balancer) = (0, 0);
    let suits = |cluster: &Cluster| cluster.shared.shape.broker_count == 5;
    for mut cluster in (100..).map(|seed| Cluster::new(seed, false)).filter(suits).take(4) {
        cluster.start();
        cluster.start_reassignments();
        cluster.inflict_faults();
        for ledger in cluster.shared.monitor.borrow().ledgers.values() {
            removed += ledger.removals;
            by_balancer += ledger.balancers_moves;
        }
        cluster.end();
    }
    assert!(removed > 40 && by_balancer > 4, "{removed} and {by_balancer}");
}
