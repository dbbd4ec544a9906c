import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.errors.InvalidProducerEpochException;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** A transactional producer, and the consumer whose offsets it sends. */
final class Transactor {
    private final KafkaProducer<byte[], byte[]> producer;
    private KafkaConsumer<byte[], byte[]> consumer;

    /** The `transact` command. */
    static void serve(String bootstrap) throws Exception {
        var transactors = new HashMap<String, Transactor>();
        for (var lines = Driver.input().iterator(); lines.hasNext(); ) {
            var words = lines.next().split(" ", 3);
            try {
                switch (words[0]) {
                    case "open" -> transactors.put(words[1], new Transactor(bootstrap, words[2].split(" ")));
                    case "begin" -> transactors.get(words[1]).producer.beginTransaction();
                    case "write" -> transactors.get(words[1]).write(words[2]);
                    case "take" -> transactors.get(words[1]).take();
                    case "commit" -> transactors.get(words[1]).producer.commitTransaction();
                    case "abort" -> transactors.get(words[1]).producer.abortTransaction();
                    default -> throw new IllegalArgumentException("no step named " + words[0]);
                }
                System.out.println("ok");
            } catch (ProducerFencedException | InvalidProducerEpochException error) {
                System.out.println("fenced");
            }
        }
    }

    private Transactor(String bootstrap, String[] words) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", bootstrap, "transactional.id", words[0], "transaction.timeout.ms", 600_000);
        producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        producer.initTransactions();
        if (words.length > 1) {
            settings = Map.of("bootstrap.servers", bootstrap, "group.id", words[1], "enable.auto.commit", false,
                    "auto.offset.reset", "earliest", "max.poll.records", 1);
            consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
            consumer.subscribe(List.of(words[2]));
        }
    }

    private void write(String record) throws Exception {
        try {
            producer.send(Driver.parse(record)).get();
        } catch (ExecutionException error) {
            throw error.getCause() instanceof Exception cause ? cause : error;
        }
    }

    private void take() {
        ConsumerRecords<byte[], byte[]> records;
        do {
            records = consumer.poll(Duration.ofSeconds(1));
        } while (records.isEmpty());
        producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
    }
}
