import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.state.BuiltInDslStoreSuppliers;

/**
 * A Kafka Streams application: `PaidOrders BOOTSTRAP STATE-DIRECTORY`.
 *
 * <p>It joins `orders` (order, customer) with `payments` (order, amount), and counts each customer's
 * paid orders by the minute. Every step of every count goes to `counts`, under "CUSTOMER@MINUTE".
 * It prints a line for each count, long before that is committed.
 */
public final class PaidOrders {
    /** No record is ever late, so the output does not depend on the order of arrival. */
    private static final Duration GRACE = Duration.ofHours(1);

    public static void main(String[] args) {
        var builder = new StreamsBuilder();
        KStream<String, String> orders = builder.stream("orders");
        KStream<String, String> payments = builder.stream("payments");
        var together = JoinWindows.ofTimeDifferenceAndGrace(Duration.ofSeconds(1), GRACE);
        orders.join(payments, (customer, amount) -> customer, together)
                .groupBy((order, customer) -> customer)
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), GRACE))
                .count()
                .toStream()
                .map((at, count) -> KeyValue.pair(at.key() + "@" + at.window().start() / 60_000, count.toString()))
                .peek((key, count) -> System.out.println("counted " + key))
                .to("counts");

        var streams = new KafkaStreams(builder.build(), settings(args[0], args[1]));
        streams.setStateListener((state, before) -> {
            if (state == KafkaStreams.State.PENDING_ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    private static Properties settings(String bootstrap, String stateDirectory) {
        var settings = new Properties();
        settings.put("application.id", "paid-orders");
        settings.put("bootstrap.servers", bootstrap);
        settings.put("state.dir", stateDirectory);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // So every task that moves is rebuilt from its changelog alone.
        settings.put("dsl.store.suppliers.class", BuiltInDslStoreSuppliers.InMemoryDslStoreSuppliers.class);
        settings.put("statestore.cache.max.bytes", 0);
        settings.put("commit.interval.ms", 500);
        settings.put("repartition.purge.interval.ms", 1_000);
        settings.put("session.timeout.ms", 6_000);
        settings.put("heartbeat.interval.ms", 300);
        return settings;
    }
}
