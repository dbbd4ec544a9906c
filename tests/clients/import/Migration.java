// A Kafka cluster and its applications, which live through the change to shardlog.
//
//   Migration.java HOME BOOTSTRAP LOGIN_ADDRESS
//
// It runs the nodes of HOME/kafka-{1..4}.properties in this JVM, fills them, and stops them one by
// one while it goes on writing. After its second pause, shardlog is at the same addresses.

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Callable;
import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import kafka.tools.StorageTool;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.quota.*;
import org.apache.kafka.common.resource.*;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.common.utils.Utils;

public class Migration {
  static final List<Integer> ALL = List.of(1, 2, 3);
  static final List<String> COMPARED = List.of("compacted", "late", "ledger", "moving", "packed", "trimmed");
  static final List<String> PROTOCOLS = List.of("classic", "consumer");
  static final Duration POLL = Duration.ofMillis(50);

  static final Map<Integer, KafkaRaftServer> nodes = new TreeMap<>();
  static final Map<String, Consumer<String, String>> members = new TreeMap<>();
  static Path home;
  static String bootstrap;
  static Admin admin;
  static Producer<String, String> plain, teller;

  public static void main(String[] args) {
    int status = 1;
    try {
      home = Path.of(args[0]);
      bootstrap = args[1];
      startKafka();
      pause("running");
      fill();
      stopKafka();
      pause("stopped");
      carryOn();
      logIn(args[2]);
      System.out.println(overrides(ConfigResource.Type.BROKER, "", true));
      status = 0;
    } catch (Throwable failure) {
      failure.printStackTrace();
    }
    Runtime.getRuntime().halt(status);
  }

  static void pause(String state) throws Exception {
    System.out.println(state);
    if (System.in.read() < 0) throw new IllegalStateException("the test has ended");
  }

  static void startKafka() throws Exception {
    for (int id = 1; id <= 4; id++) {
      var file = home.resolve("kafka-" + id + ".properties").toString();
      var format = new String[] {"format", "--config", file, "--cluster-id", "aW1wb3J0ZWQtY2x1c3Rlcg"};
      StorageTool.execute(format, System.err);
      nodes.put(id, new KafkaRaftServer(KafkaConfig.fromProps(Utils.loadProps(file), false), Time.SYSTEM));
    }
    var starts = nodes.values().stream().map(node -> new Thread(node::startup)).toList();
    starts.forEach(Thread::start);
    for (var start : starts) start.join();
    admin = Admin.create(settings());
    until(() -> admin.describeCluster().nodes().get().size() == 3);
  }

  static void fill() throws Exception {
    var smallSegments = "internal.segment.bytes";
    create("compacted", Map.of("cleanup.policy", "compact", smallSegments, "1024", "min.cleanable.dirty.ratio", "0"), ALL);
    create("packed", Map.of("unclean.leader.election.enable", "true"), List.of(3, 2, 1), List.of(2, 3, 1));
    create("trimmed", Map.of(smallSegments, "1024", "retention.ms", "-1"), ALL);
    create("guarded", Map.of("min.insync.replicas", "2"), ALL);
    create("ledger", Map.of(), List.of(3, 1, 2));
    create("moving", Map.of(), List.of(1));
    create("lonely", Map.of(), List.of(3));
    create("gone", Map.of(), ALL);

    plain = producer();
    for (var topic : List.of("guarded", "moving", "lonely", "gone")) write(plain, topic, "early", 3);
    for (var codec : List.of("gzip", "snappy", "lz4", "zstd")) {
      try (var producer = producer("compression.type", codec)) {
        for (int n = 0; n < 20; n++) producer.send(new ProducerRecord<>("packed", n % 2, "k" + n, codec.repeat(50)));
      }
    }
    try (var forgotten = producer()) {
      write(forgotten, "trimmed", "deleted", 2);
    }
    write(plain, "trimmed", "old", 40);
    admin.deleteRecords(Map.of(first("trimmed"), RecordsToDelete.beforeOffset(25))).all().get();
    write(plain, "compacted", "superseded", 30);
    plain.send(new ProducerRecord<>("compacted", "k0", null)).get();
    write(plain, "compacted", "latest", 2);
    for (int round = 0; round < 20; round++) write(plain, "compacted", "hot", 1);
    until(() -> read("compacted", "read_uncommitted").size() < 30);
    set(ConfigResource.Type.TOPIC, "compacted", "min.compaction.lag.ms", "86400000");

    teller = producer("transactional.id", "teller", "transaction.timeout.ms", "900000");
    teller.initTransactions();
    for (var outcome : List.of("committed", "aborted", "committed")) {
      teller.beginTransaction();
      write(teller, "ledger", outcome, 2);
      if (outcome.equals("aborted")) teller.abortTransaction();
      else teller.commitTransaction();
    }

    for (var protocol : PROTOCOLS) {
      var member = consumer("group.id", protocol, "group.protocol", protocol, "max.poll.records", "1");
      member.subscribe(List.of("trimmed"));
      until(() -> !member.poll(POLL).isEmpty());
      member.commitSync();
      members.put(protocol, member);
    }
    try (var sharer = new KafkaShareConsumer<>(settings("group.id", "sharers"), new StringDeserializer(), new StringDeserializer())) {
      sharer.subscribe(List.of("trimmed"));
      until(() -> sharer.poll(POLL).isEmpty()
          && admin.listGroups().all().get().stream().anyMatch(group -> group.groupId().equals("sharers")));
    }
  }

  /** Each node that stops falls behind those that go on. */
  static void stopKafka() throws Exception {
    stop(4);
    var alice = new ClientQuotaEntity(Map.of("user", "alice"));
    var limit = List.of(new ClientQuotaAlteration.Op("producer_byte_rate", 1e6));
    admin.alterClientQuotas(List.of(new ClientQuotaAlteration(alice, limit))).all().get();
    var scram = new ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096);
    admin.alterUserScramCredentials(List.of(new UserScramCredentialUpsertion("alice", scram, "secret"))).all().get();
    admin.createAcls(List.of(acl("User:alice"), acl("User:bob"))).all().get();
    admin.deleteAcls(List.of(acl("User:bob").toFilter())).all().get();
    set(ConfigResource.Type.BROKER, "", "log.retention.ms", "999999999");
    set(ConfigResource.Type.BROKER, "1", "message.max.bytes", "2000000");
    set(ConfigResource.Type.GROUP, "consumer", "consumer.heartbeat.interval.ms", "600");

    stop(3);
    admin.deleteTopics(List.of("gone")).all().get();
    create("late", Map.of(), List.of(2, 1));
    var toStopped = Optional.of(new NewPartitionReassignment(List.of(3)));
    admin.alterPartitionReassignments(Map.of(first("moving"), toStopped)).all().get();
    for (var topic : List.of("late", "packed", "guarded")) write(plain, topic, "without 3", 3);

    stop(2);
    for (var topic : List.of("late", "packed")) write(plain, topic, "without 2", 3);
    try (var hasty = producer("acks", "1", "enable.idempotence", "false")) {
      write(hasty, "guarded", "on the leader alone", 1);
    }
    teller.beginTransaction();
    write(teller, "ledger", "open", 2);
    write(plain, "ledger", "behind the open one", 1);
    admin.close();
    admin = Admin.create(settings());
    Files.write(home.resolve("before"), describe());
    admin.close();
    stop(1);
  }

  static void carryOn() throws Exception {
    admin = Admin.create(settings());
    Files.write(home.resolve("after"), describe());
    teller.commitTransaction();
    write(plain, "trimmed", "new", 1);
    for (var protocol : PROTOCOLS) {
      // A commit counts only from one that the coordinator still knows as a member.
      var member = members.get(protocol);
      var id = member.groupMetadata().memberId();
      member.commitSync();
      System.out.println(protocol + " kept its member: " + id.equals(member.groupMetadata().memberId()));
      member.close();
      try (var successor = consumer("group.id", protocol, "group.protocol", protocol)) {
        successor.subscribe(List.of("trimmed"));
        var records = new ArrayList<ConsumerRecord<String, String>>();
        until(() -> records.addAll(successor.poll(POLL).records(first("trimmed"))));
        System.out.println(protocol + " resumes at " + records.get(0).offset());
      }
    }
    until(() -> read("ledger", "read_committed").size() > 4);
    for (var topic : List.of("ledger", "guarded", "lonely")) {
      System.out.println(topic + " " + read(topic, "read_committed").stream().map(ConsumerRecord::value).toList());
    }
    try (var fresh = producer()) {
      write(fresh, "lonely", "new", 1);
    }
    var ids = producers("lonely").stream().map(ProducerState::producerId).sorted().toList();
    System.out.println("the new producer's id is the highest: "
        + (ids.get(1) > producers("ledger").stream().mapToLong(ProducerState::producerId).max().orElseThrow()));
  }

  static void logIn(String address) throws Exception {
    var login = "org.apache.kafka.common.security.scram.ScramLoginModule required username=alice password=secret;";
    try (var alice = Admin.create(settings("bootstrap.servers", address, "security.protocol", "SASL_PLAINTEXT",
        "sasl.mechanism", "SCRAM-SHA-256", "sasl.jaas.config", login))) {
      System.out.println("alice sees " + alice.listTopics().names().get());
    }
  }

  /** All that must be the same on both sides. */
  static List<String> describe() throws Exception {
    var lines = new ArrayList<String>();
    lines.add("cluster " + admin.describeCluster().clusterId().get());
    lines.add("topics " + new TreeSet<>(admin.listTopics().names().get()));
    for (var topic : COMPARED) {
      var description = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
      lines.add(topic + " " + description.topicId() + " " + overrides(ConfigResource.Type.TOPIC, topic));
      for (var partition : description.partitions()) {
        // Its move ends once its new broker is back.
        if (!topic.equals("moving")) lines.add(topic + " on " + partition.replicas().stream().map(Node::id).toList());
      }
      for (var isolation : List.of("read_uncommitted", "read_committed")) {
        for (var record : read(topic, isolation)) lines.add(isolation + " " + record);
      }
    }
    for (var topic : List.of("ledger", "trimmed")) producers(topic).forEach(state -> lines.add(topic + " " + state));
    var open = admin.describeTransactions(List.of("teller")).description("teller").get();
    lines.add("teller " + List.of(open.state(), open.producerId(), open.producerEpoch(), open.topicPartitions()));
    for (var group : PROTOCOLS) {
      lines.add(group + " " + admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get());
    }
    lines.add("cluster " + overrides(ConfigResource.Type.BROKER, ""));
    lines.add("broker " + overrides(ConfigResource.Type.BROKER, "1"));
    lines.add("group " + overrides(ConfigResource.Type.GROUP, "consumer"));
    lines.add("acls " + admin.describeAcls(AclBindingFilter.ANY).values().get());
    lines.add("users " + admin.describeUserScramCredentials().all().get());
    lines.add("quotas " + admin.describeClientQuotas(ClientQuotaFilter.all()).entities().get());
    return lines;
  }

  static Map<String, String> overrides(ConfigResource.Type type, String name) throws Exception {
    return overrides(type, name, false);
  }

  static Map<String, String> overrides(ConfigResource.Type type, String name, boolean shardlogs) throws Exception {
    var resource = new ConfigResource(type, name);
    var overrides = new TreeMap<String, String>();
    for (var entry : admin.describeConfigs(List.of(resource)).all().get().get(resource).entries()) {
      // A topic inherits these from whichever broker happens to be asked.
      if (type == ConfigResource.Type.TOPIC && entry.source() == ConfigEntry.ConfigSource.DYNAMIC_BROKER_CONFIG) {
        continue;
      }
      if (entry.source().name().startsWith("DYNAMIC") && entry.name().startsWith("shard.") == shardlogs) {
        overrides.put(entry.name(), entry.value());
      }
    }
    return overrides;
  }

  static List<ProducerState> producers(String topic) throws Exception {
    var states = admin.describeProducers(List.of(first(topic))).partitionResult(first(topic)).get();
    return states.activeProducers().stream().sorted(Comparator.comparing(ProducerState::producerId)).toList();
  }

  static List<ConsumerRecord<String, String>> read(String topic, String isolation) {
    var records = new ArrayList<ConsumerRecord<String, String>>();
    try (var reader = consumer("isolation.level", isolation)) {
      for (int index = 0; index < reader.partitionsFor(topic).size(); index++) {
        var partition = new TopicPartition(topic, index);
        reader.assign(List.of(partition));
        long end = reader.endOffsets(List.of(partition)).get(partition);
        while (reader.position(partition) < end) reader.poll(POLL).forEach(records::add);
      }
    }
    return records;
  }

  static void write(Producer<String, String> producer, String topic, String value, int count) throws Exception {
    for (int n = 0; n < count; n++) {
      var headers = new RecordHeaders().add("n", String.valueOf(n).getBytes(UTF_8));
      producer.send(new ProducerRecord<>(topic, 0, "k" + n % 5, value, headers)).get();
    }
  }

  @SafeVarargs
  static void create(String name, Map<String, String> configs, List<Integer>... replicas) throws Exception {
    var assignment = new TreeMap<Integer, List<Integer>>();
    for (var brokers : replicas) assignment.put(assignment.size(), brokers);
    admin.createTopics(List.of(new NewTopic(name, assignment).configs(configs))).all().get();
  }

  static void set(ConfigResource.Type type, String resource, String name, String value) throws Exception {
    var change = new AlterConfigOp(new ConfigEntry(name, value), AlterConfigOp.OpType.SET);
    admin.incrementalAlterConfigs(Map.of(new ConfigResource(type, resource), List.of(change))).all().get();
  }

  static AclBinding acl(String principal) {
    return new AclBinding(
        new ResourcePattern(ResourceType.TOPIC, "led", PatternType.PREFIXED),
        new AccessControlEntry(principal, "*", AclOperation.READ, AclPermissionType.ALLOW));
  }

  static void stop(int id) {
    nodes.get(id).shutdown();
    nodes.get(id).awaitShutdown();
  }

  static TopicPartition first(String topic) {
    return new TopicPartition(topic, 0);
  }

  static Producer<String, String> producer(String... pairs) {
    return new KafkaProducer<>(settings(pairs), new StringSerializer(), new StringSerializer());
  }

  static Consumer<String, String> consumer(String... pairs) {
    var settings = settings(pairs);
    settings.putAll(Map.of("auto.offset.reset", "earliest", "enable.auto.commit", "false", "fetch.max.wait.ms", "20"));
    if ("classic".equals(settings.get("group.protocol"))) settings.put("session.timeout.ms", "300000");
    return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
  }

  static Map<String, Object> settings(String... pairs) {
    var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", bootstrap, "linger.ms", "1"));
    for (int n = 0; n < pairs.length; n += 2) settings.put(pairs[n], pairs[n + 1]);
    return settings;
  }

  static void until(Callable<Boolean> condition) throws Exception {
    while (!condition.call()) Thread.sleep(POLL.toMillis());
  }
}
