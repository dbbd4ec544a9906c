import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** A member of a group, on a thread of its own. */
final class Member implements Runnable, ConsumerRebalanceListener {
    private final String name;
    private final String subscription;
    private final boolean isClassic;
    private final Map<String, Object> settings = new HashMap<>();
    private volatile boolean isLeaving;

    /** The `members` command. */
    static void serve(String bootstrap) {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        var members = new HashMap<String, Member>();
        Driver.input().map(line -> line.split(" ")).forEach(words -> {
            var name = words[1];
            if (words[0].equals("join")) {
                members.put(name, new Member(bootstrap, words));
                new Thread(members.get(name), name).start();
            } else {
                members.remove(name).isLeaving = true;
            }
        });
    }

    private Member(String bootstrap, String[] words) {
        name = words[1];
        subscription = words[3];
        isClassic = !words[4].equals("consumer");
        settings.put("bootstrap.servers", bootstrap);
        settings.put("group.id", words[2]);
        settings.put("group.protocol", isClassic ? "classic" : "consumer");
        settings.put("group.instance.id", words[6].equals("static") ? name : null);
        settings.put("auto.offset.reset", "earliest");
        settings.put("auto.commit.interval.ms", 300);
        if (isClassic) {
            var assignor = words[4].equals("eager") ? RangeAssignor.class : CooperativeStickyAssignor.class;
            settings.put("partition.assignment.strategy", assignor.getName());
            settings.put("session.timeout.ms", words[5]);
            settings.put("heartbeat.interval.ms", 200);
        }
        if (subscription.startsWith("^")) {
            settings.put("metadata.max.age.ms", 500);
        }
    }

    @Override
    public void run() {
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            if (!subscription.startsWith("^")) {
                consumer.subscribe(List.of(subscription), this);
            } else if (isClassic) {
                consumer.subscribe(Pattern.compile(subscription), this);
            } else {
                consumer.subscribe(new SubscriptionPattern(subscription), this);
            }
            while (!isLeaving) {
                for (var record : consumer.poll(Duration.ofMillis(200))) {
                    report("read " + record.topic() + ":" + record.partition() + " " + record.offset());
                }
            }
        }
        report("left");
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        report("assigned" + format(partitions));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        report("revoked" + format(partitions));
    }

    @Override
    public void onPartitionsLost(Collection<TopicPartition> partitions) {
        report("lost" + format(partitions));
    }

    private static String format(Collection<TopicPartition> partitions) {
        return partitions.stream().map(it -> " " + it.topic() + ":" + it.partition()).collect(Collectors.joining());
    }

    private void report(String event) {
        System.out.print(name + " " + event + "\n");
    }
}
