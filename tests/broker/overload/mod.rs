//! More than the broker can take. It pushes back or refuses, stays under a cap on its peak of
//! resident memory, and recovers.

mod crowds;
mod descriptors;
mod every_request;
mod page;
mod swelling;

use std::io::Write;

use harness::{Broker, Client, Metrics, Settings, eventually};
use rustix::net::sockopt::set_socket_recv_buffer_size;

use crate::launch::{prepare, proc_field};
use crate::requests::{MIB, Requests};

/// Of both shards together, with their journals.
const BUDGET_BYTES: usize = 2 * (16 + 4) * MIB;

/// A broker with little memory, and what it took before the test began.
struct Capped {
    broker: Broker,
    idle_bytes: usize,
}

impl Capped {
    fn prepare(settings: Settings<'_>) -> Broker {
        let own = [
            ("shard.memory.bytes", "16777216"),
            ("shard.journal.bytes", "4194304"),
            // So that the kernel does not take over what a client has not read.
            ("socket.send.buffer.bytes", "16384"),
            ("offsets.topic.num.partitions", "2"),
            ("transaction.state.log.num.partitions", "2"),
        ];
        prepare(&[&own, settings].concat())
    }

    fn start(settings: Settings<'_>) -> Self {
        let mut broker = Self::prepare(settings);
        // How much freed memory the allocator would keep for a second depends on the machine's load.
        broker.spawn(broker.command().env("MIMALLOC_PURGE_DELAY", "0"));
        broker.wait_until_serving();
        Self::watch(broker)
    }

    fn watch(broker: Broker) -> Self {
        let mut capped = Self { broker, idle_bytes: 0 };
        capped.assert_served();
        capped.idle_bytes = capped.peak_bytes();
        capped
    }

    /// The kernel keeps it, so no moment escapes.
    fn peak_bytes(&self) -> usize {
        let field = proc_field(&format!("/proc/{}/status", self.broker.pid()), "VmHWM");
        field.trim_end_matches(" kB").parse::<usize>().unwrap() * 1024
    }

    fn metric(&self, prefix: &str) -> usize {
        Metrics::of(&self.broker).sum(prefix) as usize
    }

    /// A client that sends these bytes and reads nothing.
    fn deaf(&self, bytes: &[u8]) -> Client {
        let client = self.broker.connect();
        set_socket_recv_buffer_size(client.stream(), 4096).unwrap();
        client.stream().write_all(bytes).unwrap();
        client
    }

    #[track_caller]
    fn assert_served(&self) {
        [self.broker.connect(), self.broker.connect()].iter_mut().for_each(Client::assert_served);
    }

    /// For when the test's clients have left. `beside_bytes` is for what docs/limits.md lists as
    /// outside the budget.
    #[track_caller]
    fn assert_recovers(mut self, beside_bytes: usize) {
        eventually("all to be given back", || {
            let metrics = Metrics::of(&self.broker);
            let used = |(shard, pool)| {
                let labels = format!("shard=\"{shard}\",pool=\"{pool}\"");
                metrics.get(&format!("shardlog_shard_memory_used_bytes{{{labels}}}")).unwrap()
            };
            let pools = ["requests", "work", "replies", "sessions"];
            let mut pools = pools.into_iter().flat_map(|pool| [(0, pool), (1, pool)]);
            metrics.sum("shardlog_shard_connections") == 0.0 && pools.all(|it| used(it) == 0.0)
        });
        self.assert_served();
        let (taken, cap) = (self.peak_bytes() - self.idle_bytes, BUDGET_BYTES + beside_bytes);
        println!("the broker took {} MiB, under a cap of {}", taken / MIB, cap / MIB);
        assert!(taken <= cap, "the broker took {taken} bytes, and its cap is {cap}");
        self.broker.stop();
    }
}
