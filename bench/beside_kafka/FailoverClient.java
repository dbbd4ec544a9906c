import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.TopicPartitionInfo;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * The load of the failover benchmark: Kafka's own producer, with its default retries, linger and
 * metadata settings, sending numbered records at a steady pace.
 *
 * <p>Arguments: bootstrap servers, partitions, records per second. It reads one command a line, and
 * answers each with a line: a number, or what went wrong.
 */
public class FailoverClient {
    static final String TOPIC = "failover";
    static final int BROKERS = 3;
    static final int VALUE_BYTES = 100;
    static final int WARM_UP_RECORDS = 20_000;
    static final Duration PATIENCE = Duration.ofSeconds(60);
    /** A disturbance is over once no record has been this late for the length of CALM. */
    static final Duration LATE = Duration.ofMillis(250);
    static final Duration CALM = Duration.ofSeconds(1);
    /** A busy host may never be calm. */
    static final Duration CALM_PATIENCE = Duration.ofSeconds(4);

    final String servers;
    final int partitions;
    final long intervalNanos;
    final Admin admin;
    final KafkaProducer<byte[], byte[]> producer;
    final Thread pacer = new Thread(this::pace);
    /** When each unacknowledged record was due, by its number. */
    final ConcurrentSkipListMap<Long, Long> dueNanos = new ConcurrentSkipListMap<>();
    final AtomicLong longestDelayNanos = new AtomicLong();
    final AtomicLong sent = new AtomicLong();
    volatile boolean stopping;
    volatile Exception sendFailure;

    public static void main(String[] args) throws Exception {
        var client = new FailoverClient(args[0], Integer.parseInt(args[1]), Integer.parseInt(args[2]));
        var commands = new BufferedReader(new InputStreamReader(System.in));
        for (String command; (command = commands.readLine()) != null; ) {
            try {
                System.out.println(client.obey(command));
            } catch (Exception failure) {
                System.out.println(failure);
            }
        }
        System.exit(0);
    }

    FailoverClient(String servers, int partitions, int recordsPerSecond) {
        this.servers = servers;
        this.partitions = partitions;
        intervalNanos = 1_000_000_000L / recordsPerSecond;
        admin = Admin.create(Map.of("bootstrap.servers", servers));
        producer = new KafkaProducer<>(
                Map.of("bootstrap.servers", servers, "acks", "all", "enable.idempotence", true),
                new ByteArraySerializer(),
                new ByteArraySerializer());
    }

    long obey(String command) throws Exception {
        return switch (command) {
            case "start" -> start();
            case "controller" -> admin.describeMetadataQuorum().quorumInfo().get().leaderId();
            case "await-whole" -> awaitWhole();
            case "longest-delay" -> longestDelayMs();
            case "verify" -> verify();
            default -> throw new IllegalArgumentException("no such command: " + command);
        };
    }

    /** Creates the topic, warms the producer and sets the pace going. Returns the records sent. */
    long start() throws Exception {
        var topic = new NewTopic(TOPIC, partitions, (short) BROKERS);
        admin.createTopics(List.of(topic.configs(Map.of("min.insync.replicas", "2")))).all().get();
        awaitWhole();
        // In steps, so that it makes many requests and not a few large ones.
        while (sent.get() < WARM_UP_RECORDS && sendFailure == null) {
            IntStream.range(0, 100).forEach(i -> send(System.nanoTime()));
            producer.flush();
        }
        pacer.start();
        return sent.get();
    }

    /** Waits until all replicas are in sync and all brokers lead their share. Returns 0. */
    long awaitWhole() throws Exception {
        await("full in-sync sets and preferred leaders", () -> {
            try {
                var topics = admin.describeTopics(List.of(TOPIC)).allTopicNames().get();
                var all = topics.get(TOPIC).partitions();
                return all.stream().allMatch(FailoverClient::isWhole)
                        && all.stream().map(p -> p.leader().id()).distinct().count() == BROKERS;
            } catch (ExecutionException failure) {
                if (failure.getCause() instanceof RetriableException) return false;
                throw failure;
            }
        });
        return 0;
    }

    static boolean isWhole(TopicPartitionInfo partition) {
        return partition.isr().size() == BROKERS
                && partition.leader() != null
                && partition.leader().id() == partition.replicas().get(0).id();
    }

    /**
     * Waits until the records sent so far are acknowledged, and then for calm. Returns the longest
     * delay of a record acknowledged since the last call.
     */
    long longestDelayMs() throws Exception {
        var sentSoFar = dueNanos.headMap(sent.get());
        await("records to be acknowledged", sentSoFar::isEmpty);

        long start = System.nanoTime();
        var calmSince = new AtomicLong(start);
        await("later records to be acknowledged", () -> {
            var oldest = dueNanos.firstEntry();
            long now = System.nanoTime();
            if (oldest != null && now - oldest.getValue() > LATE.toNanos()) calmSince.set(now);
            // A stall that began meanwhile is seen to its end, so that the right event is charged.
            boolean stalled = oldest != null && now - oldest.getValue() > CALM.toNanos();
            return now - calmSince.get() > CALM.toNanos()
                    || now - start > CALM_PATIENCE.toNanos() && !stalled;
        });
        return Math.round(longestDelayNanos.getAndSet(0) / 1e6);
    }

    /** Stops producing, and requires each record once and in order. Returns their number. */
    long verify() throws Exception {
        stopping = true;
        pacer.join();
        await("the last acknowledgements", dueNanos::isEmpty);

        var all = IntStream.range(0, partitions).mapToObj(p -> new TopicPartition(TOPIC, p)).toList();
        long[] expected = IntStream.range(0, partitions).asLongStream().toArray();
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(Map.of("bootstrap.servers", servers), bytes, bytes)) {
            consumer.assign(all);
            consumer.seekToBeginning(all);
            var ends = consumer.endOffsets(all);
            long start = System.nanoTime();
            while (all.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
                checkPatience(start, "the records to be read back");
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    int partition = record.partition();
                    long found = ByteBuffer.wrap(record.value()).getLong();
                    if (found < expected[partition]) throw fault("doubled", found);
                    if (found > expected[partition]) throw fault("lost or overtaken", expected[partition]);
                    expected[partition] += partitions;
                }
            }
        }
        for (long next : expected) {
            if (next < sent.get()) throw fault("lost", next);
        }
        return sent.get();
    }

    Exception fault(String what, long number) {
        return new Exception("record %d, of partition %d, was %s".formatted(number, number % partitions, what));
    }

    /** Never skips: a record that could not go out on time keeps the time at which it was due. */
    void pace() {
        for (long due = System.nanoTime(); !stopping && sendFailure == null; due += intervalNanos) {
            while (due - System.nanoTime() > 0) LockSupport.parkNanos(due - System.nanoTime());
            send(due);
        }
    }

    /** Records go round the partitions, so that every broker always has some on their way. */
    void send(long due) {
        long number = sent.getAndIncrement();
        byte[] value = ByteBuffer.allocate(VALUE_BYTES).putLong(number).array();
        dueNanos.put(number, due);
        try {
            producer.send(new ProducerRecord<>(TOPIC, (int) (number % partitions), null, value), (ack, failure) -> {
                if (failure != null) {
                    sendFailure = failure;
                    return;
                }
                longestDelayNanos.accumulateAndGet(System.nanoTime() - due, Math::max);
                dueNanos.remove(number);
            });
        } catch (RuntimeException failure) {
            sendFailure = failure;
        }
    }

    void await(String what, Callable<Boolean> condition) throws Exception {
        for (long start = System.nanoTime(); ; Thread.sleep(50)) {
            if (sendFailure != null) throw new Exception("a record failed: " + sendFailure);
            if (condition.call()) return;
            checkPatience(start, what);
        }
    }

    static void checkPatience(long startNanos, String what) throws Exception {
        if (System.nanoTime() - startNanos > PATIENCE.toNanos()) {
            throw new Exception("gave up waiting for " + what);
        }
    }
}
