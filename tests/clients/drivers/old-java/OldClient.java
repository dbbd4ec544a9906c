import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.Config;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.AppInfoParser;

/** Does a little of everything with what Kafka 2.1's client has, and prints what comes of it. */
public record OldClient(String bootstrap, AdminClient admin) {
    private static final Duration POLL = Duration.ofMillis(100);
    private static final TopicPartition PLAIN = new TopicPartition("plain", 0);
    private static final TopicPartition COPIED = new TopicPartition("copied", 0);

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        say("release", AppInfoParser.getVersion());
        try (var admin = AdminClient.create(Map.of("bootstrap.servers", args[0]))) {
            var client = new OldClient(args[0], admin);
            client.manageTopics();
            client.produce();
            client.transact();
            client.formGroup();
            client.tidy();
        }
    }

    private void manageTopics() throws Exception {
        var plain = new NewTopic("plain", 1, (short) 1).configs(Map.of("retention.ms", "-1"));
        admin.createTopics(List.of(plain, new NewTopic("copied", 1, (short) 1))).all().get();
        say("created again", failure(admin.createTopics(List.of(plain)).all()));
        admin.createPartitions(Map.of("plain", NewPartitions.increaseTo(2))).all().get();
        say("partitions", admin.describeTopics(List.of("plain")).all().get().get("plain").partitions().size());
        say("brokers", admin.describeCluster().nodes().get().size());

        var topic = new ConfigResource(ConfigResource.Type.TOPIC, "plain");
        var entries = List.of(new ConfigEntry("retention.ms", "-1"), new ConfigEntry("flush.ms", "9"));
        admin.alterConfigs(Map.of(topic, new Config(entries))).all().get();
        var entry = admin.describeConfigs(List.of(topic)).all().get().get(topic).get("flush.ms");
        say("setting", entry.value() + " " + entry.source());
    }

    private void produce() throws Exception {
        long time = 1000;
        for (var codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
            // The first is not idempotent, as these releases are not by default.
            var settings = Map.<String, Object>of("compression.type", codec, "enable.idempotence", time > 1000);
            try (var producer = producer(settings)) {
                var sent = new ArrayList<Future<RecordMetadata>>();
                for (int count = 0; count < 2; count++) {
                    var record = new ProducerRecord<>("plain", 0, time++, "key", codec);
                    record.headers().add("header", new byte[] {(byte) count});
                    sent.add(producer.send(record));
                    producer.flush();
                }
                say(codec, sent.get(0).get().offset() + " " + sent.get(1).get().offset());
            }
        }
        var records = read(PLAIN, "read_uncommitted");
        say("read", records.stream().map(it -> it.value() + it.headers().lastHeader("header").value()[0]).toList());
        try (var consumer = consumer(Map.of())) {
            say("offset by time", consumer.offsetsForTimes(Map.of(PLAIN, 1005L)).get(PLAIN).offset());
        }
    }

    private void transact() throws Exception {
        try (var zombie = producer(Map.of("transactional.id", "copier"));
                var heir = producer(Map.of("transactional.id", "copier"))) {
            zombie.initTransactions();
            begin(zombie, "committed", 1);
            zombie.commitTransaction();
            begin(zombie, "aborted", 2);
            zombie.abortTransaction();
            begin(zombie, "fenced", 3);
            heir.initTransactions();
            try {
                zombie.commitTransaction();
            } catch (ProducerFencedException error) {
                say("zombie", "fenced");
            }
            say("copied up to", committed("copiers"));
            begin(heir, "last", 4);
            heir.commitTransaction();
            // A new transaction begins only once the markers of the last are written.
            begin(heir, "open", 5);
            for (var isolation : List.of("read_committed", "read_uncommitted")) {
                say(isolation, read(COPIED, isolation).stream().map(ConsumerRecord::value).toList());
            }
            say("copied up to", committed("copiers"));
            heir.abortTransaction();
        }
    }

    private static void begin(KafkaProducer<String, String> producer, String value, long offset) throws Exception {
        producer.beginTransaction();
        producer.send(new ProducerRecord<>("copied", value)).get();
        producer.sendOffsetsToTransaction(Map.of(PLAIN, new OffsetAndMetadata(offset)), "copiers");
    }

    private void formGroup() throws Exception {
        var held = new ConcurrentHashMap<String, Integer>();
        var isLeaving = new AtomicBoolean();
        var second = new Thread(() -> {
            try (var consumer = member("second")) {
                while (!isLeaving.get()) {
                    consumer.poll(POLL);
                    held.put("second", consumer.assignment().size());
                }
            }
        });
        try (var first = member("first")) {
            for (int count = 0; count < 10; ) {
                count += first.poll(POLL).count();
            }
            first.commitSync();
            say("alone", first.assignment().size());
            second.start();
            while (first.assignment().size() != 1 || held.getOrDefault("second", 0) != 1) {
                first.poll(POLL);
            }
            var group = admin.describeConsumerGroups(List.of("readers")).all().get().get("readers");
            var members = group.members().stream().map(it -> it.clientId() + it.assignment().topicPartitions());
            say("together", group.state() + " " + group.partitionAssignor() + " " + members.sorted().toList());
            isLeaving.set(true);
            second.join();
            while (first.assignment().size() != 2) {
                first.poll(POLL);
            }
            say("in use", failure(admin.deleteConsumerGroups(List.of("readers")).all()));
        }
        say("read up to", committed("readers"));
    }

    private void tidy() throws Exception {
        admin.deleteConsumerGroups(List.of("readers")).all().get();
        say("groups", admin.listConsumerGroups().all().get().stream().map(it -> it.groupId()).toList());
        var deleted = admin.deleteRecords(Map.of(PLAIN, RecordsToDelete.beforeOffset(4)));
        say("log start", deleted.lowWatermarks().get(PLAIN).get().lowWatermark());
        var directories = admin.describeLogDirs(List.of(1)).all().get().get(1).values();
        say("has bytes", directories.iterator().next().replicaInfos.get(PLAIN).size > 0);
        admin.deleteTopics(List.of("copied")).all().get();
        say("topics", new TreeSet<>(admin.listTopics().names().get()));
    }

    private List<ConsumerRecord<String, String>> read(TopicPartition partition, String isolation) {
        try (var consumer = consumer(Map.of("isolation.level", isolation))) {
            consumer.assign(Set.of(partition));
            consumer.seekToBeginning(Set.of(partition));
            var records = new ArrayList<ConsumerRecord<String, String>>();
            for (long end = consumer.endOffsets(Set.of(partition)).get(partition); consumer.position(partition) < end; ) {
                consumer.poll(POLL).forEach(records::add);
            }
            return records;
        }
    }

    private Map<String, Long> committed(String group) throws Exception {
        var offsets = new TreeMap<String, Long>();
        admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get()
                .forEach((partition, it) -> offsets.put(partition.toString(), it.offset()));
        return offsets;
    }

    private KafkaConsumer<String, String> member(String name) {
        var consumer = consumer(Map.of("group.id", "readers", "client.id", name, "heartbeat.interval.ms", 100));
        consumer.subscribe(List.of("plain"));
        return consumer;
    }

    private KafkaConsumer<String, String> consumer(Map<String, Object> own) {
        var settings = new HashMap<>(own);
        settings.putAll(Map.of("bootstrap.servers", bootstrap, "auto.offset.reset", "earliest",
                "enable.auto.commit", false, "fetch.max.wait.ms", 50));
        return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    }

    private KafkaProducer<String, String> producer(Map<String, Object> own) {
        var settings = new HashMap<>(own);
        settings.put("bootstrap.servers", bootstrap);
        return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }

    private static String failure(Future<?> outcome) throws InterruptedException {
        try {
            outcome.get();
            return "no failure";
        } catch (ExecutionException error) {
            return error.getCause().getClass().getSimpleName();
        }
    }

    private static void say(String what, Object outcome) {
        System.out.println(what + ": " + outcome);
    }
}
