//! UpdateFeatures, changes of voters, live settings and log levels.

use protocol::messages::add_raft_voter::{AddRaftVoterRequest, Listener};
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use protocol::messages::remove_raft_voter::RemoveRaftVoterRequest;
use protocol::messages::unregister_controller::UnregisterControllerRequest;
use protocol::messages::update_features::{FeatureUpdateKey, UpdateFeaturesRequest};
use protocol::{BrokerId, ErrorCode as E, Str, Uuid};

use crate::requests::{self, APPEND, BROKER, DELETE, Edit, LOGGER, SET, TOPIC};
use crate::side::Side;

const GROUPS: &str = "group.version";
const TRANSACTIONS: &str = "transaction.version";

/// Each is a feature, a level and an upgrade type.
fn update(updates: &[(&str, i16, i8)], validate_only: bool) -> UpdateFeaturesRequest {
    let key = |&(feature, max_version_level, upgrade_type): &(&str, i16, i8)| FeatureUpdateKey {
        feature: feature.into(),
        max_version_level,
        allow_downgrade: upgrade_type > 1,
        upgrade_type,
    };
    let feature_updates = updates.iter().map(key).collect();
    UpdateFeaturesRequest { feature_updates, validate_only, ..Default::default() }
}

fn note_levels(side: &mut Side, label: &str) {
    side.settle();
    let (client_software_name, client_software_version) = ("a".into(), "1".into());
    let request =
        ApiVersionsRequest { client_software_name, client_software_version, ..Default::default() };
    let response = side.call(&request);
    let levels = [GROUPS, TRANSACTIONS].map(|name| {
        let supported = response.supported_features.iter().find(|it| it.name == name).cloned();
        (supported, response.finalized_features.iter().find(|it| it.name == name).cloned())
    });
    side.note(label, levels);
}

pub fn features(side: &mut Side) {
    let cases: [&[_]; 11] = [
        &[],
        &[(GROUPS, 1, 1)],
        &[(GROUPS, 0, 1)],
        &[(GROUPS, 0, 2)],
        &[(GROUPS, 2, 1)],
        &[(GROUPS, -1, 2)],
        &[(GROUPS, 1, 9)],
        &[(TRANSACTIONS, 1, 3), (GROUPS, 1, 2)],
        &[(TRANSACTIONS, 3, 1)],
        &[("nothing", 0, 2)],
        &[(GROUPS, 0, 2), ("nothing", 1, 1)],
    ];
    for (updates, version) in cases.into_iter().flat_map(|updates| [(updates, 1), (updates, 2)]) {
        side.ask(&format!("{updates:?}"), version, &update(updates, true));
    }
    side.ask_all("all or none", &update(cases[10], false));
    note_levels(side, "unchanged");

    side.ask_all("down", &update(&[(GROUPS, 0, 2), (TRANSACTIONS, 1, 2)], false));
    note_levels(side, "lowered");
    let heartbeat =
        ConsumerGroupHeartbeatRequest { group_id: "lowered".into(), ..Default::default() };
    let code = side.call(&heartbeat).error_code;
    side.note("a heartbeat of the consumer protocol", code);
    side.ask_all("up", &update(&[(GROUPS, 1, 1), (TRANSACTIONS, 2, 1)], false));
    note_levels(side, "raised");

    let code = side.call(&update(&[("share.version", 1, 2)], true)).error_code;
    side.differs("a feature that is Kafka's alone", code, [E::NONE, E::INVALID_UPDATE_VERSION]);
}

pub fn voters(side: &mut Side) {
    const SOME: Uuid = Uuid([7; 16]);
    let listener = Listener { name: "CONTROLLER".into(), host: "127.0.0.1".into(), port: 0 };
    let add = |cluster_id: Option<&str>, id, voter_directory_id| AddRaftVoterRequest {
        cluster_id: cluster_id.map(Str::from),
        timeout_ms: 1000,
        voter_id: BrokerId(id),
        voter_directory_id,
        listeners: vec![listener.clone()],
        ack_when_committed: true,
    };
    let remove = |cluster_id: Option<&str>, id, voter_directory_id| RemoveRaftVoterRequest {
        cluster_id: cluster_id.map(Str::from),
        voter_id: BrokerId(id),
        voter_directory_id,
    };
    for case @ (cluster_id, id, directory_id) in
        [(Some("other"), 2, SOME), (Some(""), 2, SOME), (None, -1, SOME), (None, 2, Uuid::ZERO)]
    {
        side.ask_all(&format!("add {case:?}"), &add(cluster_id, id, directory_id));
        side.ask_all(&format!("remove {case:?}"), &remove(cluster_id, id, directory_id));
    }
    side.ask_all("no listener", &AddRaftVoterRequest { listeners: vec![], ..add(None, 2, SOME) });
    side.ask_all("a quorum that cannot grow", &add(None, 2, SOME));
    for controller_id in [-1, 1, 2].map(BrokerId) {
        side.ask_all(
            &format!("unregister {controller_id}"),
            &UnregisterControllerRequest { controller_id },
        );
    }

    // Kafka gives shardlog's answers too, unless it has `controller.quorum.voters`, as here.
    let code = side.call(&add(None, 1, SOME)).error_code;
    side.differs("a voter's id", code, [E::UNSUPPORTED_VERSION, E::DUPLICATE_VOTER]);
    let code = side.call(&remove(None, 2, SOME)).error_code;
    side.differs("no such voter", code, [E::UNSUPPORTED_VERSION, E::VOTER_NOT_FOUND]);
}

pub fn live_settings(side: &mut Side) {
    for (name, value) in [
        ("log.cleaner.backoff.ms", "200"),
        ("max.connections", "1000"),
        ("max.connections", "-1"),
        ("producer.id.expiration.ms", "1000"),
        ("transaction.partition.verification.enable", "false"),
    ] {
        for broker in ["", "1"] {
            let mut request = requests::edit(BROKER, broker, &[(name, SET, Some(value))]);
            request.validate_only = true;
            side.ask_latest(&format!("{name}={value} for {broker:?}"), &request);
        }
    }
}

pub fn loggers(side: &mut Side) {
    let cases: [(&str, &[Edit<'_>]); 11] = [
        ("1", &[]),
        ("1", &[("root", SET, Some("FATAL"))]),
        ("1", &[("root", SET, Some("debug"))]),
        ("1", &[("root", SET, Some("OFF"))]),
        ("1", &[("root", SET, None)]),
        ("1", &[("root", DELETE, None)]),
        ("1", &[("root", APPEND, Some("INFO"))]),
        ("1", &[("root", SET, Some("INFO")), ("root", SET, Some("WARN"))]),
        ("1", &[("nothing", SET, Some("INFO"))]),
        ("2", &[("root", SET, Some("INFO"))]),
        ("", &[("root", SET, Some("INFO"))]),
    ];
    for (name, edits) in cases {
        let mut request = requests::edit(LOGGER, name, edits);
        request.validate_only = true;
        side.ask_all(&format!("{name:?} {edits:?}"), &request);
    }

    let mut mixed = requests::edit(TOPIC, "missing", &[("retention.ms", SET, Some("1"))]);
    mixed.resources.extend(requests::edit(LOGGER, "1", &[("root", SET, Some("ERROR"))]).resources);
    side.ask_latest("beside a topic", &mixed);
    let root = side.call(&requests::describe(LOGGER, "1", &["root"])).results[0].configs.remove(0);
    side.note("the new level", (root.value, root.config_source));
}
