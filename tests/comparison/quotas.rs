//! DescribeClientQuotas, AlterClientQuotas, and what a client over its quota is told.

use protocol::ErrorCode as E;
use protocol::messages::alter_client_quotas::{
    AlterClientQuotasRequest, EntityData, OpData, RequestEntryData,
};
use protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use protocol::messages::create_topics::CreateTopicsRequest;
use protocol::messages::describe_client_quotas::{ComponentData, DescribeClientQuotasRequest};
use protocol::messages::fetch::FetchRequest;
use protocol::records::Compression;

use crate::batches::sized;
use crate::requests::{delete_topics, new_topic};
use crate::side::Side;

type Part<'a> = (&'a str, Option<&'a str>);
type Change<'a> = (&'a str, Option<f64>);

const PRODUCE: &str = "producer_byte_rate";
const FETCH: &str = "consumer_byte_rate";
const TIME: &str = "request_percentage";
const MUTATIONS: &str = "controller_mutation_rate";
const CONNECTIONS: &str = "connection_creation_rate";

const ANN: Part = ("user", Some("ann"));
const APP: Part = ("client-id", Some("an app/<default>"));
const ADDRESS: Part = ("ip", Some("192.0.2.1"));

fn alter(entries: &[(&[Part], &[Change])]) -> AlterClientQuotasRequest {
    let part = |&(of, name): &Part| EntityData {
        entity_type: of.into(),
        entity_name: name.map(Into::into),
    };
    let op = |&(key, value): &Change| OpData {
        key: key.into(),
        value: value.unwrap_or(0.0),
        remove: value.is_none(),
    };
    let entries = entries.iter().map(|(entity, changes)| RequestEntryData {
        entity: entity.iter().map(part).collect(),
        ops: changes.iter().map(op).collect(),
    });
    AlterClientQuotasRequest { entries: entries.collect(), validate_only: false }
}

/// Each component is a type, a match type and a name.
fn describe(components: &[(&str, i8, Option<&str>)], strict: bool) -> DescribeClientQuotasRequest {
    let components = components.iter().map(|&(of, match_type, name)| ComponentData {
        entity_type: of.into(),
        match_type,
        r#match: name.map(Into::into),
    });
    DescribeClientQuotasRequest { components: components.collect(), strict }
}

pub fn refusals(side: &mut Side) {
    let fine: &[Change] = &[(PRODUCE, Some(1.0))];
    let cases: [(&[Part], &[Change]); 21] = [
        (&[ANN], fine),
        (&[ANN], &[]),
        (&[], fine),
        (&[("group", Some("a"))], fine),
        (&[("user", Some(""))], fine),
        (&[ANN, ADDRESS], fine),
        (&[ADDRESS], fine),
        (&[ANN], &[(CONNECTIONS, Some(1.0))]),
        (&[ANN], &[("nothing", Some(1.0))]),
        (&[ANN], &[("nothing", None)]),
        (&[ANN], &[(PRODUCE, Some(0.0))]),
        (&[ANN], &[(TIME, Some(-1.0))]),
        (&[ANN], &[(TIME, Some(f64::NAN))]),
        (&[ANN], &[(FETCH, Some(1.5))]),
        (&[ANN], &[(FETCH, Some(1e19))]),
        (&[ANN], &[(TIME, Some(250.5)), (MUTATIONS, Some(0.1))]),
        (&[ANN], &[(PRODUCE, Some(1.0)), (PRODUCE, None)]),
        (&[ADDRESS], &[(CONNECTIONS, Some(0.5))]),
        (&[ADDRESS], &[(CONNECTIONS, Some(3e9))]),
        (&[("ip", Some("2001:db8::1"))], &[(CONNECTIONS, Some(1.0))]),
        (&[("ip", Some("[not an address"))], &[(CONNECTIONS, Some(1.0))]),
    ];
    let validation = |entries: &[(&[Part], &[Change])]| AlterClientQuotasRequest {
        validate_only: true,
        ..alter(entries)
    };
    for case in cases {
        side.ask_all(&format!("{case:?}"), &validation(&[case]));
    }
    side.ask_all("twice", &validation(&[cases[0], cases[0], (&[APP], fine)]));
    let by_name = validation(&[(&[("ip", Some("localhost"))], &[(CONNECTIONS, Some(1.0))])]);
    let code = side.call(&by_name).entries[0].error_code;
    side.differs("a host name", code, [E::NONE, E::INVALID_REQUEST]);
    side.settle();
    let filters: [&[_]; 9] = [
        &[],
        &[("", 2, None)],
        &[("group", 2, None)],
        &[("user", 0, None)],
        &[("user", 1, Some("ann"))],
        &[("user", 2, Some("ann"))],
        &[("user", 3, None)],
        &[("user", 2, None), ("user", 1, None)],
        &[("ip", 2, None), ("client-id", 2, None)],
    ];
    for filter in filters {
        side.ask_all(&format!("{filter:?}"), &describe(filter, false));
    }
}

pub fn filters(side: &mut Side) {
    let (any_user, any_app) = (("user", None), ("client-id", None));
    let entities: [&[Part]; 8] = [
        &[ANN],
        &[APP],
        &[ANN, APP],
        &[any_user],
        &[any_user, APP],
        &[ANN, any_app],
        &[ADDRESS],
        &[("ip", None)],
    ];
    let change_all = |side: &mut Side, value| {
        let (of_clients, of_addresses) =
            ([(PRODUCE, value), (FETCH, value)], [(CONNECTIONS, value)]);
        let entries =
            entities.map(|it| (it, if it[0].0 == "ip" { &of_addresses[..] } else { &of_clients }));
        side.ask_latest(&format!("all to {value:?}"), &alter(&entries));
        side.settle();
    };
    change_all(side, Some(1e9));
    side.ask_latest("all or none", &alter(&[(&[ANN], &[(TIME, Some(9.0)), (FETCH, Some(0.0))])]));
    side.ask_latest("some", &alter(&[(&[APP], &[(TIME, Some(12.5)), (FETCH, None)])]));
    side.settle();
    let filters: [&[_]; 9] = [
        &[],
        &[("user", 0, ANN.1)],
        &[("user", 0, Some("nobody"))],
        &[("user", 1, None)],
        &[("user", 2, None)],
        &[("user", 2, None), ("client-id", 0, APP.1)],
        &[("client-id", 1, None)],
        &[("ip", 0, ADDRESS.1)],
        &[("ip", 2, None)],
    ];
    for (filter, strict) in filters.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        side.ask_all(&format!("{filter:?}, strict: {strict}"), &describe(filter, strict));
    }
    side.call(&alter(&[(&[APP], &[(TIME, None)])]));
    change_all(side, None);
    side.ask_latest("nothing is left", &describe(&[], false));
}

/// Each request has a connection of its own, since the last may no longer be read.
pub fn throttling(side: &mut Side) {
    let topic = side.create("throttled", 1, &[]);
    side.create("doomed", 1, &[]);
    let limited: &[Part] = &[("client-id", Some("limited"))];
    let set = |side: &mut Side, bytes, mutations| {
        side.call(&alter(&[(
            limited,
            &[(PRODUCE, bytes), (FETCH, bytes), (MUTATIONS, mutations)],
        )]));
        side.settle();
    };
    let connect = |side: &Side| {
        let mut client = side.connect();
        client.client_id = "limited".into();
        client
    };
    set(side, Some(1.0), Some(0.001));

    let produced = connect(side).call_latest(&topic.produce(0, &sized(Compression::None, 10_400)));
    side.note(
        "a produce",
        (&produced.responses[0].partition_responses, produced.throttle_time_ms / 1_000_000),
    );
    // Kafka does not let this one overdraw, and so never serves it.
    let request = FetchRequest { session_epoch: 0, ..topic.fetch(&[(0, 0)]) };
    let first = connect(side).call_latest(&request);
    side.differs("a batch larger than all that can be saved", first.responses.len(), [0, 1]);
    let empty = connect(side).call_latest(&request);
    side.note("a fetch", (empty.responses, empty.session_id, empty.throttle_time_ms / 1_000_000));

    let create = |names: &[&str]| {
        let topics = names.iter().map(|name| new_topic(name, 1, &[])).collect();
        CreateTopicsRequest { topics, timeout_ms: 60_000, validate_only: false }
    };
    let topics =
        vec![CreatePartitionsTopic { name: "throttled".into(), count: 2, assignments: None }];
    let grow = CreatePartitionsRequest { topics, timeout_ms: 60_000, validate_only: false };
    let delete = delete_topics(&["doomed"]);
    let it = connect(side).call(6, &create(&["afforded"]));
    side.note("on credit", (it.topics[0].error_code, it.throttle_time_ms));
    for (label, versions) in [("refused", [6, 3, 5]), ("made to wait", [5, 2, 4])] {
        let it = connect(side).call(versions[0], &create(&["unafforded"]));
        side.note(
            &format!("creation {label}"),
            (it.topics[0].error_code, it.topics[0].num_partitions, it.throttle_time_ms > 0),
        );
        let it = connect(side).call(versions[1], &grow);
        side.note(&format!("growth {label}"), (it.results[0].error_code, it.throttle_time_ms > 0));
        let it = connect(side).call(versions[2], &delete);
        side.note(
            &format!("deletion {label}"),
            (it.responses[0].error_code, it.throttle_time_ms > 0),
        );
    }
    set(side, None, None);
}
