//! A Kafka Streams application, drivers/java/PaidOrders.java, is exact whatever is killed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use harness::{Cluster, Process, Signal, eventually};
use protocol::records::Compression;
use tempfile::TempDir;

use crate::coordinators::{self, Key, committed_offsets};
use crate::driver::{Driver, Isolation, java_class};
use crate::record::{Record, now_ms};
use crate::{PARTITIONS, create_topic};

const APPLICATION: &str = "paid-orders";
const CUSTOMERS: i64 = 7;
const ROUND_INTERVAL: Duration = Duration::from_millis(300);

#[test]
fn counts_every_paid_order_once_while_brokers_and_instances_are_killed() {
    let cleanup = ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "500");
    let mut cluster = coordinators::start_cluster(harness::Metadata::OnBrokers, &[cleanup]);
    for topic in ["orders", "payments", "counts"] {
        create_topic(cluster.any_broker(), topic, &[]);
        cluster.wait_until_in_sync(topic);
    }
    let mut shop = Shop::new();
    let mut instances = vec![Instance::start(&cluster), Instance::start(&cluster)];

    // Each kill comes just after some work, and so most likely in the middle of a transaction.
    shop.trade_until_all_count(&cluster, &mut instances);
    coordinators::kill(&mut cluster, Key::Transaction(APPLICATION));
    shop.trade_until_all_count(&cluster, &mut instances);
    coordinators::heal(&mut cluster);

    shop.trade_until_all_count(&cluster, &mut instances);
    instances[0].process.signal(Signal::KILL);
    instances[0] = Instance::start(&cluster);

    shop.trade_until_all_count(&cluster, &mut instances);
    coordinators::kill(&mut cluster, Key::Group(APPLICATION));
    shop.trade_until_all_count(&cluster, &mut instances);

    let expected = shop.expected_counts();
    let total = |counts: &Counts| counts.values().map(Vec::len).sum::<usize>();
    eventually("the last count", || {
        assert!(instances.iter_mut().all(|instance| instance.process.is_running()));
        shop.is_consumed(&cluster) && total(&counts(&cluster)) >= total(&expected)
    });
    instances.iter_mut().for_each(|instance| instance.process.signal(Signal::TERM));
    instances.iter_mut().for_each(|instance| _ = instance.process.wait());
    assert_eq!(counts(&cluster), expected);
}

/// The values under each key, in order.
type Counts = BTreeMap<String, Vec<usize>>;

fn counts(cluster: &Cluster) -> Counts {
    let text = |bytes: Option<Vec<u8>>| String::from_utf8(bytes.unwrap()).unwrap();
    let mut counts = Counts::new();
    for record in Driver::Kcat.consume_with(cluster.any_broker(), Isolation::Committed, &["counts"])
    {
        counts.entry(text(record.key)).or_default().push(text(record.value).parse().unwrap());
    }
    counts
}

/// The source of orders and payments.
struct Shop {
    opened_ms: i64,
    rounds: i64,
    /// How many orders are paid, for each customer and minute.
    paid: BTreeMap<String, usize>,
}

impl Shop {
    fn new() -> Self {
        Self { opened_ms: now_ms() - 1_800_000, rounds: 0, paid: BTreeMap::new() }
    }

    #[track_caller]
    fn trade_until_all_count(&mut self, cluster: &Cluster, instances: &mut [Instance]) {
        let before: Vec<_> = instances.iter().map(Instance::counted).collect();
        let mut next_round = Instant::now();
        eventually("every instance to count", || {
            if Instant::now() >= next_round {
                self.trade(cluster);
                next_round = Instant::now() + ROUND_INTERVAL;
            }
            assert!(instances.iter_mut().all(|instance| instance.process.is_running()));
            instances.iter().zip(&before).all(|(instance, &before)| instance.counted() > before)
        });
    }

    /// Gives each partition two orders. One of them is paid a round later, so the join must have
    /// kept it. The other's payment comes too late to match.
    fn trade(&mut self, cluster: &Cluster) {
        let round = self.rounds;
        let time_ms = |round: i64| self.opened_ms + round % 40 * 5_000;
        let customer =
            |round: i64, index: i32| format!("customer-{}", (round + i64::from(index)) % CUSTOMERS);
        let mut records = Vec::new();
        for index in 0..PARTITIONS {
            for (offset, kind, delay_ms) in [(2 * round, "paid", 0), (2 * round + 1, "late", 2_000)]
            {
                let order = |round: i64| format!("{kind}-{round}-{index}");
                records.push(Record {
                    timestamp_ms: time_ms(round),
                    ..Record::text("orders", index, offset, &order(round), &customer(round, index))
                });
                records.push(Record {
                    timestamp_ms: time_ms(round - 1) + delay_ms,
                    ..Record::text("payments", index, offset, &order(round - 1), "9.99")
                });
            }
            if round > 0 {
                let key = format!("{}@{}", customer(round - 1, index), time_ms(round - 1) / 60_000);
                *self.paid.entry(key).or_default() += 1;
            }
        }
        Driver::FranzGo.produce(cluster.any_broker(), Compression::None, &records);
        self.rounds += 1;
    }

    fn is_consumed(&self, cluster: &Cluster) -> bool {
        let offsets = committed_offsets(cluster.any_broker(), APPLICATION);
        ["orders", "payments"].into_iter().all(|topic| {
            (0..PARTITIONS).all(|it| offsets.get(&(topic.into(), it)) == Some(&(2 * self.rounds)))
        })
    }

    fn expected_counts(&self) -> Counts {
        self.paid.iter().map(|(key, &count)| (key.clone(), Vec::from_iter(1..=count))).collect()
    }
}

struct Instance {
    process: Process,
    _state: TempDir,
}

impl Instance {
    fn start(cluster: &Cluster) -> Self {
        let state = TempDir::new().unwrap();
        let mut command = java_class("PaidOrders");
        command.arg(cluster.bootstrap_servers()).arg(state.path());
        Self { process: Process::spawn(&mut command), _state: state }
    }

    fn counted(&self) -> usize {
        self.process.stdout().lines().count()
    }
}
