import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Drives Kafka's Java client. tests/clients/driver describes the commands. */
public record Driver(String bootstrap) {
    public static void main(String[] args) throws Exception {
        var driver = new Driver(args[0]);
        var rest = List.of(args).subList(2, args.length);
        switch (args[1]) {
            case "create" -> driver.create(Integer.parseInt(rest.get(0)), rest.subList(1, rest.size()));
            case "delete" -> driver.delete(rest);
            case "list" -> driver.list();
            case "produce" -> driver.produce(rest.get(0));
            case "consume" -> driver.consume(rest.get(0), rest.subList(1, rest.size()));
            case "members" -> Member.serve(args[0]);
            case "transact" -> Transactor.serve(args[0]);
            case "secure" -> Secure.run(args[0], rest);
            default -> throw new IllegalArgumentException("no command named " + args[1]);
        }
    }

    private Admin admin() {
        return Admin.create(Map.of("bootstrap.servers", bootstrap));
    }

    private void create(int partitions, List<String> topics) throws Exception {
        var wanted = topics.stream().map(name -> new NewTopic(name, Optional.of(partitions), Optional.empty()));
        try (var admin = admin()) {
            admin.createTopics(wanted.toList()).all().get();
        }
    }

    private void delete(List<String> topics) throws Exception {
        try (var admin = admin()) {
            admin.deleteTopics(topics).all().get();
        }
    }

    private void list() throws Exception {
        try (var admin = admin()) {
            var topics = admin.describeTopics(admin.listTopics().names().get()).allTopicNames().get();
            topics.forEach((name, topic) -> System.out.println(name + " " + topic.partitions().size()));
        }
    }

    private void produce(String codec) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap, "compression.type", codec);
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (var sent : input().map(Driver::parse).map(producer::send).toList()) {
                System.out.println(sent.get().offset());
            }
        }
    }

    private void consume(String isolation, List<String> topics) {
        // Without a reset policy, an offset that the broker calls out of range is an error.
        Map<String, Object> settings =
                Map.of("bootstrap.servers", bootstrap, "auto.offset.reset", "none", "isolation.level", isolation);
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            var partitions = new ArrayList<TopicPartition>();
            for (var topic : topics) {
                consumer.partitionsFor(topic).forEach(it -> partitions.add(new TopicPartition(topic, it.partition())));
            }
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            var ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(it -> consumer.position(it) < ends.get(it))) {
                consumer.poll(Duration.ofSeconds(1)).forEach(record -> System.out.println(format(record)));
            }
        }
    }

    static Stream<String> input() {
        return new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines();
    }

    static ProducerRecord<byte[], byte[]> parse(String line) {
        var fields = line.split(" ");
        var record = new ProducerRecord<>(
                fields[0], Integer.valueOf(fields[1]), Long.valueOf(fields[3]), decode(fields[4]), decode(fields[5]));
        for (int i = 6; i < fields.length; i += 2) {
            record.headers().add(fields[i], decode(fields[i + 1]));
        }
        return record;
    }

    private static String format(ConsumerRecord<byte[], byte[]> record) {
        var line = new StringBuilder(record.topic() + " " + record.partition() + " " + record.offset());
        line.append(" " + record.timestamp() + " " + encode(record.key()) + " " + encode(record.value()));
        record.headers().forEach(header -> line.append(" " + header.key() + " " + encode(header.value())));
        return line.toString();
    }

    private static byte[] decode(String field) {
        return field.equals("null") ? null : HexFormat.of().parseHex(field.substring(1));
    }

    private static String encode(byte[] bytes) {
        return bytes == null ? "null" : "x" + HexFormat.of().formatHex(bytes);
    }
}
