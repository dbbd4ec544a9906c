import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** The command `secure`, which tests/clients/driver describes. */
record Secure(String trust, String identity, String saslBootstrap, String tokenUrl, String user, String password) {
    private static final String PACKAGE = "org.apache.kafka.common.security.";

    static void run(String bootstrap, List<String> args) throws Exception {
        new Secure(args.get(0), args.get(1), args.get(2), args.get(3), args.get(4), args.get(5)).produce(bootstrap);
    }

    private void produce(String bootstrap) throws Exception {
        System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", tokenUrl);
        var credentials = "LoginModule required username=\"%s\" password=\"%s\";".formatted(user, password);
        var producers = new ArrayList<KafkaProducer<String, String>>();
        producers.add(producer(bootstrap, "SSL", Map.of("ssl.keystore.type", "PEM", "ssl.keystore.location", identity)));
        producers.add(loggingIn("PLAIN", "plain.Plain" + credentials, Map.of()));
        producers.add(loggingIn("SCRAM-SHA-256", "scram.Scram" + credentials, Map.of()));
        producers.add(loggingIn("SCRAM-SHA-512", "scram.Scram" + credentials, Map.of()));
        producers.add(loggingIn("OAUTHBEARER", "oauthbearer.OAuthBearerLoginModule required;", Map.of(
                "sasl.login.callback.handler.class", PACKAGE + "oauthbearer.OAuthBearerLoginCallbackHandler",
                "sasl.oauthbearer.token.endpoint.url", tokenUrl,
                "sasl.oauthbearer.client.credentials.client.id", user,
                "sasl.oauthbearer.client.credentials.client.secret", password)));
        do {
            for (var producer : producers) {
                producer.send(new ProducerRecord<>("secure", user)).get();
            }
            Thread.sleep(50);
        } while (System.in.available() == 0);
        // A thread that renews the token would keep the JVM.
        System.exit(0);
    }

    private KafkaProducer<String, String> loggingIn(String mechanism, String login, Map<String, String> own) {
        var settings = new HashMap<>(own);
        settings.putAll(Map.of("sasl.mechanism", mechanism, "sasl.jaas.config", PACKAGE + login));
        return producer(saslBootstrap, "SASL_SSL", settings);
    }

    private KafkaProducer<String, String> producer(String bootstrap, String protocol, Map<String, String> own) {
        var settings = new HashMap<String, Object>(own);
        settings.putAll(Map.of("bootstrap.servers", bootstrap, "security.protocol", protocol));
        settings.putAll(Map.of("ssl.truststore.type", "PEM", "ssl.truststore.location", trust));
        return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }
}
