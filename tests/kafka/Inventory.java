import java.util.Collection;
import java.util.TreeSet;
import org.apache.kafka.common.message.ApiMessageType.ListenerType;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.coordinator.group.GroupConfig;
import org.apache.kafka.server.config.AbstractKafkaConfig;
import org.apache.kafka.server.config.DynamicConfig;
import org.apache.kafka.storage.internals.log.LogConfig;

/**
 * Prints all that Kafka defines, the internal settings too, one to a line:
 *
 * <pre>
 * request KEY NAME broker|controller|removed OLDEST-VERSION NEWEST-STABLE-VERSION
 * broker|topic|group SETTING
 * </pre>
 */
public final class Inventory {
    public static void main(String[] args) {
        for (var key : ApiKeys.values()) {
            var server = !key.hasValidVersion() ? "removed" : key.inScope(ListenerType.BROKER) ? "broker" : "controller";
            System.out.printf("request %d %s %s %d %d%n", key.id, key.name, server, key.oldestVersion(), key.latestVersion(false));
        }
        var broker = new TreeSet<>(AbstractKafkaConfig.CONFIG_DEF.names());
        broker.addAll(DynamicConfig.Broker.names());
        print("broker", broker);
        print("topic", LogConfig.configNames());
        print("group", GroupConfig.configNames());
    }

    private static void print(String scope, Collection<String> names) {
        new TreeSet<>(names).forEach(name -> System.out.println(scope + " " + name));
    }
}
