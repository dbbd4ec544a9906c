//! Kafka's tools for the quorum, for features and for log levels.

use harness::{Cluster, Metadata, Run};

use crate::BINARY;
use crate::cluster::tool;

#[test]
fn the_tools_replace_a_controller_and_change_features_and_log_levels() {
    let mut cluster = Cluster::new(BINARY, 1, Metadata::OnControllers(2), &[]);
    cluster.add_controller(103);
    cluster.start_all();
    let voters =
        || Vec::from_iter(cluster.quorum().current_voters.iter().map(|it| it.replica_id.0));

    let home = cluster.node(103).home();
    let add = "metadata-quorum --command-config server.properties add-controller";
    assert!(tool(&cluster, add).current_dir(home).run().contains("Added controller 103"));
    assert_eq!(voters(), [101, 102, 103]);

    let quorum = cluster.quorum();
    let leader = quorum.current_voters.iter().find(|it| it.replica_id == quorum.leader_id).unwrap();
    let (id, directory) = (leader.replica_id.0, leader.replica_directory_id);
    tool(
        &cluster,
        &format!("metadata-quorum remove-controller -i {id} -d {directory} --unregister"),
    )
    .run();
    assert!(voters().len() == 2 && !voters().contains(&id));

    tool(&cluster, "features downgrade --feature transaction.version=1").run();
    let described = tool(&cluster, "features describe").run();
    let line = described.lines().find(|line| line.contains("transaction.version")).unwrap();
    assert!(line.contains("FinalizedVersionLevel: 1"), "{described}");
    let refused = tool(&cluster, "features upgrade --feature transaction.version=3").finish("");
    assert!(!refused.status.success() && refused.stdout.contains("levels 0 to 2"), "{refused:?}");

    let loggers = "configs --entity-type broker-loggers --entity-name 1";
    tool(&cluster, &format!("{loggers} --alter --add-config shardlog.api=DEBUG")).run();
    let described = tool(&cluster, &format!("{loggers} --describe")).run();
    assert!(
        described.contains("shardlog.api=DEBUG") && described.contains("root=INFO"),
        "{described}"
    );
}
