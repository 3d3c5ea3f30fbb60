package citypro.flink;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.flink.api.common.eventtime.Watermark;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.api.connector.source.SourceSplit;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.types.Row;

/** Takes a rule's batches from the bridge. Its watermark is that of the slowest feed. */
final class FeedSource extends UnsplitSource<Row> {
  private static final long serialVersionUID = 1;

  private final Link link;
  private final Inputs inputs;

  FeedSource(Link link, Inputs inputs) {
    this.link = link;
    this.inputs = inputs;
  }

  @Override
  public Boundedness getBoundedness() {
    return Boundedness.CONTINUOUS_UNBOUNDED;
  }

  @Override
  public SourceReader<Row, SourceSplit> createReader(SourceReaderContext context)
      throws IOException {
    return new Reader(link.connect(Link.End.SOURCE));
  }

  private final class Reader implements SourceReader<Row, SourceSplit> {
    private final Lines bridge;
    private final ExecutorService fetcher = Executors.newSingleThreadExecutor();
    private final long[] watermarks = new long[inputs.feeds().size()];
    private CompletableFuture<String> next;

    Reader(Lines bridge) {
      this.bridge = bridge;
      Arrays.fill(watermarks, Long.MIN_VALUE);
    }

    @Override
    public void start() {
      next = CompletableFuture.supplyAsync(this::fetch, fetcher);
    }

    private String fetch() {
      try {
        String line = bridge.read();
        if (line == null) {
          // Ending in peace would close every window, with only some of its rows.
          throw new IOException("its worker has gone");
        }
        return line;
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }

    @Override
    public CompletableFuture<Void> isAvailable() {
      return next.handle((line, error) -> null);
    }

    @Override
    public InputStatus pollNext(ReaderOutput<Row> output) throws IOException {
      if (!next.isDone()) {
        return InputStatus.NOTHING_AVAILABLE;
      }
      JsonNode batch = Lines.parse(next.join());
      start();
      int feed = inputs.indexOf(batch.get("feed").asText());
      batch.get("rows").forEach(row -> output.collect(inputs.read(feed, row), row.get(0).asLong()));
      watermarks[feed] = Math.max(watermarks[feed], batch.get("watermark").asLong());
      long slowest = Arrays.stream(watermarks).min().orElseThrow();
      if (slowest > Long.MIN_VALUE) {
        // A row may still come at CityPro's watermark, and not at Flink's.
        output.emitWatermark(new Watermark(slowest - 1));
      }
      bridge.write(Lines.message("taken", link.run()));
      return InputStatus.MORE_AVAILABLE;
    }

    @Override
    public List<SourceSplit> snapshotState(long checkpoint) {
      return List.of();
    }

    @Override
    public void addSplits(List<SourceSplit> splits) {}

    @Override
    public void notifyNoMoreSplits() {}

    @Override
    public void close() throws IOException {
      fetcher.shutdownNow();
      bridge.close();
    }
  }
}
