package citypro.flink;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.security.cert.Certificate;
import java.time.Duration;
import java.time.Instant;
import java.util.EnumMap;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.flink.api.common.JobID;
import org.apache.flink.util.IOUtils;

/** One run of a rule, as the bridge sees it. */
final class Run {
  private static final Duration TIME_TO_START = Duration.ofMinutes(2);

  private final Link link;
  private final Map<Link.End, Lines> ends = new EnumMap<>(Link.End.class);

  /**
   * A slow job must not hold up the others. The worker sends only a few batches ahead, which bounds
   * this queue.
   */
  private final ExecutorService sender = Executors.newSingleThreadExecutor();

  private JobID job;
  private Instant due = Instant.MAX;
  private boolean isClosed;

  Run(long id, InetSocketAddress bridge, Certificate certificate) {
    String secret = UUID.randomUUID().toString();
    link = new Link(bridge.getHostString(), bridge.getPort(), certificate, id, secret);
  }

  Link link() {
    return link;
  }

  synchronized Optional<JobID> job() {
    return Optional.ofNullable(job);
  }

  synchronized void submitted(JobID submitted) {
    job = submitted;
    due = Instant.now().plus(TIME_TO_START);
  }

  synchronized boolean isOverdue() {
    return !isAttached() && Instant.now().isAfter(due);
  }

  /**
   * Gives whether the job is now ready for rows. One that Flink has restarted has lost some, and is
   * turned away.
   */
  synchronized boolean attach(Link.End end, Lines lines) throws IOException {
    if (isClosed || ends.putIfAbsent(end, lines) != null) {
      throw new IOException("this run has ended");
    }
    return isAttached();
  }

  synchronized void send(String batch) {
    Lines source = ends.get(Link.End.SOURCE);
    if (!isClosed) {
      // If this fails, so does the job.
      sender.submit(
          () -> {
            source.write(batch);
            return null;
          });
    }
  }

  synchronized void close() {
    isClosed = true;
    sender.shutdownNow();
    ends.values().forEach(end -> IOUtils.closeQuietly(end::close));
  }

  private boolean isAttached() {
    return ends.size() == Link.End.values().length;
  }
}
