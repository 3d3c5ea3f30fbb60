import com.sun.management.OperatingSystemMXBean;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.data.RowData;

/**
 * Flink's side of the comparison. Each line of input names a rule's file, a CSV file and whether the rule needs a
 * watermark, with tabs between. Each line of output gives the number of results, and the CPU time in nanoseconds.
 */
public final class Replay {
    /** One task, no checkpoints, state on the heap, and no copies between operators: Flink at its cheapest. */
    private static final Map<String, String> SETTINGS = Map.ofEntries(
            Map.entry("parallelism.default", "1"),
            Map.entry("pipeline.object-reuse", "true"),
            Map.entry("state.backend.type", "hashmap"),
            Map.entry("table.optimizer.agg-phase-strategy", "ONE_PHASE"),
            Map.entry("table.local-time-zone", "UTC"),
            Map.entry("rest.address", "127.0.0.1"),
            Map.entry("rest.bind-address", "127.0.0.1"),
            Map.entry("jobmanager.rpc.address", "127.0.0.1"),
            Map.entry("jobmanager.bind-host", "127.0.0.1"),
            Map.entry("taskmanager.host", "127.0.0.1"),
            Map.entry("taskmanager.bind-host", "127.0.0.1"));

    private static final AtomicLong RESULTS = new AtomicLong();

    public static void main(String[] arguments) throws Exception {
        var system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        var requests = new BufferedReader(new InputStreamReader(System.in));
        for (String request; (request = requests.readLine()) != null; ) {
            String[] parts = request.split("\t");
            System.gc();
            long before = system.getProcessCpuTime();
            run(Files.readString(Path.of(parts[0])), Path.of(parts[1]), Boolean.parseBoolean(parts[2]));
            System.out.println(RESULTS.getAndSet(0) + " " + (system.getProcessCpuTime() - before));
        }
    }

    private static void run(String rule, Path trades, boolean needsWatermark) throws Exception {
        var environment = StreamExecutionEnvironment.createLocalEnvironment(Configuration.fromMap(SETTINGS));
        var tables = StreamTableEnvironment.create(environment);
        tables.executeSql("""
                CREATE TABLE trades (
                  millis BIGINT, symbol STRING, account BIGINT, kind STRING, price DOUBLE,
                  ts AS TO_TIMESTAMP_LTZ(millis, 3) %s
                ) WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '%s')
                """.formatted(needsWatermark ? ", WATERMARK FOR ts AS ts - INTERVAL '5' SECOND" : "", trades.toUri()));
        Table results = tables.sqlQuery(rule);
        // Flink's own row type spares it a conversion.
        var internalRow = results.getResolvedSchema().toSourceRowDataType().bridgedTo(RowData.class);
        tables.<RowData>toDataStream(results, internalRow).sinkTo(new Counter());
        environment.execute();
    }

    private static final class Counter implements Sink<RowData> {
        @Override
        public SinkWriter<RowData> createWriter(WriterInitContext context) {
            return new SinkWriter<>() {
                private long rows;

                @Override
                public void write(RowData row, Context context) {
                    rows++;
                }

                @Override
                public void flush(boolean isAtEnd) {
                    RESULTS.addAndGet(rows);
                    rows = 0;
                }

                @Override
                public void close() {}
            };
        }
    }
}
