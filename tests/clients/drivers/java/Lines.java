import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** Two connectors for Kafka Connect. Neither remembers anything but through the worker's offsets. */
public final class Lines {
    private static final String VERSION = "1";

    /** Sends each line of `file` to `topic`. */
    public static final class Source extends SourceConnector {
        private Map<String, String> settings;

        @Override public String version() { return VERSION; }
        @Override public ConfigDef config() { return new ConfigDef(); }
        @Override public Class<? extends Task> taskClass() { return Reader.class; }
        @Override public void start(Map<String, String> settings) { this.settings = settings; }
        @Override public List<Map<String, String>> taskConfigs(int most) { return List.of(settings); }
        @Override public void stop() {}
    }

    /** Appends each record of `topics` to `file`. */
    public static final class Sink extends SinkConnector {
        private Map<String, String> settings;

        @Override public String version() { return VERSION; }
        @Override public ConfigDef config() { return new ConfigDef(); }
        @Override public Class<? extends Task> taskClass() { return Writer.class; }
        @Override public void start(Map<String, String> settings) { this.settings = settings; }
        @Override public List<Map<String, String>> taskConfigs(int most) { return List.of(settings); }
        @Override public void stop() {}
    }

    public static final class Reader extends SourceTask {
        private static final Map<String, String> PARTITION = Map.of("file", "the only one");
        private Map<String, String> settings;
        private int sent;

        @Override public String version() { return VERSION; }
        @Override public void stop() {}

        @Override
        public void start(Map<String, String> settings) {
            this.settings = settings;
            var offset = context.offsetStorageReader().offset(PARTITION);
            sent = offset == null ? 0 : ((Number) offset.get("lines")).intValue();
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(100);
            var records = new ArrayList<SourceRecord>();
            try {
                for (var lines = Files.readAllLines(Path.of(settings.get("file"))); sent < lines.size(); sent++) {
                    var offset = Map.of("lines", sent + 1);
                    records.add(new SourceRecord(
                            PARTITION, offset, settings.get("topic"), Schema.STRING_SCHEMA, lines.get(sent)));
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            return records;
        }
    }

    public static final class Writer extends SinkTask {
        private Path file;

        @Override public String version() { return VERSION; }
        @Override public void start(Map<String, String> settings) { file = Path.of(settings.get("file")); }
        @Override public void stop() {}

        @Override
        public void put(Collection<SinkRecord> records) {
            var lines = records.stream().map(record -> (String) record.value()).toList();
            try {
                Files.write(file, lines, StandardOpenOption.APPEND);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }
    }
}
