//! Stock Kafka clients and tools against the real binary. `tests/run` installs them.

mod admin;
mod cluster;
mod driver;
mod dump_log;
mod kcat;
mod record;
mod round_trip;
mod stored;
mod tools;

use harness::{Broker, Settings};
use protocol::ErrorCode;
use protocol::messages::create_topics;

/// Enough that each of the two shards owns several.
const PARTITIONS: i32 = 4;

fn start_broker(settings: Settings<'_>) -> Broker {
    Broker::start(env!("CARGO_BIN_EXE_shardlog"), settings)
}

/// Creates a topic without the cost of starting a client.
fn create_topic(broker: &Broker, name: &str, settings: Settings<'_>) {
    let configs = settings.iter().map(|&(name, value)| create_topics::CreatableTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    });
    let topic = create_topics::CreatableTopic {
        name: name.into(),
        num_partitions: PARTITIONS,
        replication_factor: 1,
        configs: configs.collect(),
        ..Default::default()
    };
    let request = create_topics::CreateTopicsRequest { topics: vec![topic], ..Default::default() };
    let response = broker.connect().call_latest(&request);
    assert_eq!(response.topics[0].error_code, ErrorCode::NONE, "{response:?}");
}
