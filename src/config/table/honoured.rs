//! The broker settings that take effect.

use super::{CLEANUP_POLICIES, COMPRESSION_TYPES, HOUR_MS, LONG_MAX, TIMESTAMP_TYPES};
use crate::config::setting::Effect::Honoured;
use crate::config::setting::{Section, boolean, int, list, long, string};
use crate::config::value::Check::{MinusOneOrBetween, NotEmpty, NotZero, OneOfAnyCase};

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "The node", effect: Honoured, help: "", rows: &[
        int("node.id").at_least(0)
            .help("This node's id. Without it or `broker.id`, a lone broker is node 1, and a broker that joins a cluster is given an id."),
        int("broker.id").or("-1").at_least(-1)
            .help("The older name of `node.id`. If both are set, they must agree."),
        boolean("broker.id.generation.enable").or("true").unlisted()
            .help("Whether a broker that has no id, and is no voter, gets one from the controller or from ZooKeeper, and keeps it."),
        int("reserved.broker.max.id").or("1000").between(0, 2_000_000_000).unlisted()
            .help("The ids that are handed out lie above this one."),
        string("cluster.id").unlisted()
            .help("The id that a new cluster takes, and that existing data must have. Without it, a new cluster makes one up."),
        string("broker.rack")
            .help("This broker's rack. A partition's replicas are spread over racks."),
        list("process.roles").one_of(&["broker", "controller"])
            .help("Whether this node holds partitions, votes in the metadata quorum, or both. Without it, both."),
        list("controller.quorum.voters").or("")
            .help("The controllers that found the cluster, as `id@host:port`, the same on every node. Without it or `controller.quorum.bootstrap.servers`, this is a lone broker."),
        list("controller.quorum.bootstrap.servers").or("")
            .help("Some of the controllers, as `host:port`, from which this node learns of the rest. A controller that names only itself is a quorum of one."),
        boolean("controller.quorum.auto.join.enable").or("false")
            .help("Whether a new controller becomes a voter by itself once it has caught up."),
        list("controller.listener.names")
            .help("The listeners that are the controller's and not for clients. Other nodes reach a voter on the first."),
    ]},
    Section { title: "The cluster", effect: Honoured, help: "", rows: &[
        int("broker.heartbeat.interval.ms").or("2000").at_least(1)
            .help("How often a broker tells the controller that it is alive."),
        int("broker.session.timeout.ms").or("9000").at_least(1)
            .help("How long the controller waits for a silent broker before it fences it. A process that is gone is fenced at once."),
        int("initial.broker.registration.timeout.ms").or("60000").at_least(1)
            .help("How long a starting broker tries to register before it gives up."),
        int("controller.quorum.election.timeout.ms").or("1000").at_least(0)
            .help("How long a voter waits for a silent controller before it stands for election."),
        boolean("shard.rescue.hold").or("false").dynamic().unlisted()
            .help("While it is true, retention and compaction delete nothing, and no unclean election is automatic. A rescue of the quorum, or an import, sets it for all brokers."),
        boolean("controlled.shutdown.enable").or("true")
            .help("Whether a broker that is told to stop first hands over the partitions that it leads."),
        boolean("auto.leader.rebalance.enable").or("true")
            .help("Whether leadership returns to each partition's first replica by itself."),
        long("leader.imbalance.check.interval.seconds").or("300").at_least(1)
            .help("How often the controller looks for leadership to return."),
    ]},
    Section { title: "Replication", effect: Honoured, help: "", rows: &[
        string("inter.broker.listener.name")
            .help("The listener that followers fetch from, and on ZooKeeper the one where brokers reach the controller. Without it, the one named `PLAINTEXT`, or else the only one."),
        string("security.inter.broker.protocol").or("PLAINTEXT").one_of(&security::SecurityProtocol::NAMES)
            .help("Another way to name that listener, if its name is that of its protocol. Only one of the two may be set."),
        long("replica.lag.time.max.ms").or("30000").between(1, i32::MAX as i64)
            .help("A follower that has not caught up for this long leaves the in-sync set."),
        int("replica.fetch.wait.max.ms").or("500").at_least(0)
            .help("How long a follower's fetch may wait for records."),
        int("replica.fetch.min.bytes").or("1").at_least(0)
            .help("The bytes that a follower's fetch waits for."),
        int("replica.fetch.max.bytes").or("1048576").at_least(0)
            .help("The most bytes of one partition that a follower asks for, except that the first batch is always whole."),
        int("replica.fetch.response.max.bytes").or("10485760").at_least(0)
            .help("The most bytes that a follower asks for in one fetch, except that the first batch is always whole."),
        int("replica.socket.timeout.ms").or("30000").at_least(1)
            .help("How long a follower waits for an answer before it connects again, and asks for less."),
        string("replica.selector.class")
            .help("With `org.apache.kafka.common.replica.RackAwareReplicaSelector`, the only class known, a consumer that sets `client.rack` reads from a replica in that rack."),
    ]},
    Section { title: "Shards", effect: Honoured, help: "", rows: &[
        list("shard.cores").unlisted()
            .help("The CPUs that each run a shard, such as `0-3,8`. Without it, every CPU that the process may use."),
        list("shard.control.cores").unlisted()
            .help("The CPUs for the control thread, which accepts connections and runs the controller and the heartbeats. Without it, those of the shards."),
        list("shard.worker.cores").unlisted()
            .help("The CPUs for the kernel's workers, which write, sync and send files. A shard uses those on its own NUMA node, if there are any. Without it, those of the shards."),
        string("shard.log.dir.cores").unlisted()
            .help("For entries of `log.dirs`, the CPUs whose shards own its partitions, such as `/a:0-3,8,/b:4-7`. A directory that is left out may have any shard."),
        long("shard.memory.bytes").or("268435456").at_least(4_194_304).unlisted()
            .help("Each shard's budget for requests, the tails of logs and replies."),
        long("shard.journal.bytes").or("67108864").between(0, 1 << 30).unlisted()
            .help("The most that each shard's journal holds, on disk and in memory. With 0, every append goes straight to its segment."),
        string("shard.log.level").or("info").check(OneOfAnyCase(&["error", "warn", "info", "debug", "trace"])).unlisted()
            .help("The least severe messages that the broker logs, until `kafka-configs --entity-type broker-loggers` says otherwise."),
    ]},
    Section { title: "Listeners and connections", effect: Honoured, help: "", rows: &[
        list("listeners").or("PLAINTEXT://:9092").check(NotEmpty).dynamic()
            .help("Where to listen, as `NAME://host:port`. An empty host is every interface, and port 0 is any free port."),
        list("advertised.listeners")
            .help("The address that each listener's clients are told to use. Without one, the listener's own, or the machine's host name if it listens on every interface."),
        string("listener.security.protocol.map").or("SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT").dynamic()
            .help("Each listener's protocol, as `NAME:PROTOCOL`. The protocols are `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` and `SASL_SSL`."),
        string("host.name").unlisted()
            .help("Kafka 2's host to listen on, used if `listeners` is not set."),
        int("port").between(0, 65_535).unlisted()
            .help("Kafka 2's port to listen on, used if `listeners` is not set."),
        string("advertised.host.name").unlisted()
            .help("Kafka 2's host for clients, used if `advertised.listeners` is not set."),
        int("advertised.port").between(0, 65_535).unlisted()
            .help("Kafka 2's port for clients, used if `advertised.listeners` is not set."),
        long("connections.max.idle.ms").or("600000")
            .help("Close a connection that has been idle for this long; negative for never."),
        int("socket.listen.backlog.size").or("50").at_least(1)
            .help("How many connections may wait to be accepted. It applies only if set."),
        int("socket.receive.buffer.bytes").or("102400").check(MinusOneOrBetween(1, i32::MAX as i64))
            .help("Each socket's receive buffer. Unless it is set, or at -1, the kernel tunes the size."),
        int("socket.send.buffer.bytes").or("102400").check(MinusOneOrBetween(1, i32::MAX as i64))
            .help("Each socket's send buffer. Unless it is set, or at -1, the kernel tunes the size."),
    ]},
    Section { title: "Requests", effect: Honoured, help: "", rows: &[
        int("socket.request.max.bytes").or("104857600").at_least(1)
            .help("The largest request. A larger one closes its connection."),
        int("fetch.max.bytes").or("57671680").at_least(1024)
            .help("The most record bytes in the answer to a fetch, except that the first batch is always whole. More than 1 GiB counts as that."),
        int("max.incremental.fetch.session.cache.slots").or("1000").at_least(0)
            .help("The most fetch sessions that are kept."),
        int("max.request.partition.size.limit").or("2000").at_least(1)
            .help("The most partitions in one answer to DescribeTopicPartitions."),
        int("producer.id.expiration.ms").or("86400000").at_least(1).dynamic()
            .help("How long a partition remembers an idempotent producer that has stopped writing."),
        int("producer.id.expiration.check.interval.ms").or("600000").at_least(1).unlisted()
            .help("How often such producers are looked for. Past half of `shard.producer.ids.max`, a partition also looks as it gains producers."),
        boolean("auto.create.topics.enable").or("true")
            .help("Whether asking for a missing topic's metadata creates it, if the client allows that too."),
        boolean("delete.topic.enable").or("true")
            .help("Whether topics can be deleted."),
        int("num.partitions").or("1").at_least(1)
            .help("The partitions of a new topic that does not choose a count."),
        int("default.replication.factor").or("1").between(1, 32_767)
            .help("The replicas of a new topic that does not choose a count. Creation fails if there are fewer brokers."),
    ]},
    Section { title: "Storage", effect: Honoured, help: "", rows: &[
        list("log.dirs").check(NotEmpty)
            .help("The directories that hold the partitions."),
        list("log.dir").or("/tmp/kafka-logs").check(NotEmpty)
            .help("Used if `log.dirs` is not set."),
        string("metadata.log.dir")
            .help("The directory that holds the metadata log. Without it, the first of `log.dirs`."),
        long("log.retention.check.interval.ms").or("300000").at_least(1)
            .help("How often retention looks for segments to delete."),
        int("log.flush.offset.checkpoint.interval.ms").or("60000").at_least(0)
            .help("How often the broker records how much of each log is synced. After a crash, it checks only the rest."),
    ]},
    Section { title: "Defaults for topics", effect: Honoured, help: "", rows: &[
        list("log.cleanup.policy").or("delete").one_of(CLEANUP_POLICIES).dynamic()
            .help("The default of `cleanup.policy`."),
        string("compression.type").or("producer").one_of(COMPRESSION_TYPES).dynamic()
            .help("The default of `compression.type`."),
        int("compression.gzip.level").or("-1").check(MinusOneOrBetween(1, 9)).dynamic()
            .help("The default of `compression.gzip.level`."),
        int("compression.zstd.level").or("3").between(-131_072, 22).dynamic()
            .help("The default of `compression.zstd.level`."),
        long("log.flush.interval.messages").or(LONG_MAX).at_least(1).dynamic()
            .help("The default of `flush.messages`."),
        long("log.flush.interval.ms").at_least(0).dynamic()
            .help("The default of `flush.ms`."),
        long("log.flush.scheduler.interval.ms").or(LONG_MAX).at_least(0)
            .help("The default of `flush.ms`, unless `log.flush.interval.ms` is set."),
        int("log.index.interval.bytes").or("4096").at_least(0).dynamic()
            .help("The default of `index.interval.bytes`."),
        int("max.decompressed.message.bytes").or("2147483639").between(1, 2_147_483_639).dynamic()
            .help("The default of `max.decompressed.message.bytes`."),
        int("message.max.bytes").or("1048588").at_least(0).dynamic()
            .help("The default of `max.message.bytes`."),
        long("log.message.timestamp.after.max.ms").or("3600000").at_least(0).dynamic()
            .help("The default of `message.timestamp.after.max.ms`."),
        long("log.message.timestamp.before.max.ms").or(LONG_MAX).at_least(0).dynamic()
            .help("The default of `message.timestamp.before.max.ms`."),
        string("log.message.timestamp.type").or("CreateTime").one_of(TIMESTAMP_TYPES).dynamic()
            .help("The default of `message.timestamp.type`."),
        int("min.insync.replicas").or("1").at_least(1).dynamic()
            .help("The default of `min.insync.replicas`. Where brokers start with different values, a partition takes the greatest among its replicas."),
        boolean("unclean.leader.election.enable").or("false").dynamic()
            .help("The default of `unclean.leader.election.enable`. The active controller's value counts."),
        long("log.retention.bytes").or("-1").dynamic()
            .help("The default of `retention.bytes`."),
        long("log.retention.ms").check(NotZero).dynamic()
            .help("The default of `retention.ms`."),
        int("log.retention.minutes").check(NotZero).scale(60_000)
            .help("The default of `retention.ms` in minutes, unless `log.retention.ms` is set."),
        int("log.retention.hours").or("168").check(NotZero).scale(HOUR_MS)
            .help("The default of `retention.ms` in hours, unless `log.retention.ms` or `log.retention.minutes` is set."),
        int("log.segment.bytes").or("1073741824").at_least(1_048_576).dynamic()
            .help("The default of `segment.bytes`."),
        int("log.index.size.max.bytes").or("10485760").at_least(4).dynamic()
            .help("The default of `segment.index.bytes`."),
        long("log.roll.jitter.ms").at_least(0).dynamic()
            .help("The default of `segment.jitter.ms`."),
        int("log.roll.jitter.hours").or("0").at_least(0).scale(HOUR_MS)
            .help("The default of `segment.jitter.ms` in hours, unless `log.roll.jitter.ms` is set."),
        long("log.roll.ms").at_least(1).dynamic()
            .help("The default of `segment.ms`."),
        int("log.roll.hours").or("168").at_least(1).scale(HOUR_MS)
            .help("The default of `segment.ms` in hours, unless `log.roll.ms` is set."),
    ]},
];
