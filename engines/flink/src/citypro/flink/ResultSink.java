package citypro.flink;

import java.io.IOException;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.eventtime.Watermark;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ArrayNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.JsonNodeFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.types.Row;
import org.apache.flink.util.function.ThrowingRunnable;

/** Gives the bridge a rule's results, how far they are complete, and what the rule has used. */
record ResultSink(Link link) implements Sink<Row> {
  private static final int ROWS_PER_MESSAGE = 256;
  private static final long FLUSH_MILLIS = 50;
  private static final long USAGE_MILLIS = 1000;

  @Override
  public SinkWriter<Row> createWriter(WriterInitContext context) throws IOException {
    return new Writer(link.connect(Link.End.SINK), link.run());
  }

  private static final class Writer implements SinkWriter<Row> {
    private final Lines bridge;
    private final long run;
    private final ArrayNode rows = JsonNodeFactory.instance.arrayNode();
    private final ScheduledExecutorService clock = Executors.newSingleThreadScheduledExecutor();

    Writer(Lines bridge, long run) {
      this.bridge = bridge;
      this.run = run;
      Usage usage = new Usage();
      every(FLUSH_MILLIS, () -> flush(false));
      every(USAGE_MILLIS, () -> bridge.write(usage.report(run)));
    }

    /** A write that fails keeps its rows, so the task's next one fails too. */
    private void every(long millis, ThrowingRunnable<IOException> work) {
      clock.scheduleWithFixedDelay(
          ThrowingRunnable.unchecked(work), millis, millis, TimeUnit.MILLISECONDS);
    }

    @Override
    public synchronized void write(Row row, Context context) throws IOException {
      ArrayNode values =
          rows.addArray().add((Long) row.getField(0)).add((String) row.getField(1)).addArray();
      for (int index = 2; index < row.getArity(); index++) {
        Type.write(row.getField(index), values);
      }
      if (rows.size() >= ROWS_PER_MESSAGE) {
        flush(false);
      }
    }

    @Override
    public synchronized void flush(boolean isEnd) throws IOException {
      if (!rows.isEmpty()) {
        bridge.write(Lines.message("results", run).<ObjectNode>set("rows", rows));
        rows.removeAll();
      }
    }

    @Override
    public synchronized void writeWatermark(Watermark watermark) throws IOException {
      flush(false);
      long passed = watermark.getTimestamp();
      bridge.write(
          Lines.message("progress", run)
              .put("time", passed == Long.MAX_VALUE ? passed : passed + 1));
    }

    @Override
    public void close() throws IOException {
      clock.shutdownNow();
      bridge.close();
    }
  }
}
