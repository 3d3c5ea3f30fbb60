package citypro.flink;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.flink.api.common.JobID;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.util.function.RunnableWithException;

/**
 * The engine's side of the protocol. Each run of a rule is one Flink job, which connects back here
 * for its rows.
 */
final class Bridge {
  private static final int PROTOCOL = 1;
  private static final Duration PULSE = Duration.ofSeconds(1);
  private static final Duration TIME_TO_GREET = Duration.ofSeconds(30);

  private final Lines worker;
  private final Cluster cluster;
  private final Options options;
  private final Tls tls;
  private final ServerSocket listener;
  private final Map<Long, Run> runs = new ConcurrentHashMap<>();

  /** Flink's planner takes seconds, and is not made for many threads. */
  private final ExecutorService planner = Executors.newSingleThreadExecutor();

  Bridge(Lines worker, Cluster cluster, Options options, Tls tls) throws IOException {
    this.worker = worker;
    this.cluster = cluster;
    this.options = options;
    this.tls = tls;
    listener = tls.listeners().createServerSocket();
    listener.bind(options.listen());
  }

  /** Returns when the worker closes its end. */
  void serve() throws IOException {
    worker.write(
        Lines.message("hello")
            .put("protocol", PROTOCOL)
            .put("description", cluster.describe())
            .put("slots", options.slots()));
    inBackground(this::keepPulsing);
    inBackground(this::keepAccepting);
    for (String line = worker.read(); line != null; line = worker.read()) {
      JsonNode message = Lines.parse(line);
      long id = message.path("run").asLong();
      switch (message.path("type").asText()) {
        case "check" -> check(id, message.get("plan"));
        case "start" -> start(id, message.get("name").asText(), message.get("plan"));
        case "batch" -> forward(id, line);
        case "stop" -> stop(id);
        default ->
            throw new IOException("the worker sent a message of type " + message.path("type"));
      }
    }
  }

  private void check(long id, JsonNode plan) throws IOException {
    try {
      new Translation(plan);
      worker.write(Lines.message("accepted", id));
    } catch (Refusal refusal) {
      worker.write(Lines.message("failed", id).put("cause", refusal.getMessage()));
    }
  }

  private void start(long id, String name, JsonNode plan) {
    Run run =
        new Run(
            id,
            InetSocketAddress.createUnresolved(
                options.listen().getHostString(), listener.getLocalPort()),
            tls.certificate());
    runs.put(id, run);
    planner.execute(
        () -> {
          try {
            if (runs.containsKey(id)) {
              run.submitted(
                  cluster.submit(
                      Job.plan(name, new Translation(plan), run.link(), options.settings())));
            }
          } catch (Exception error) {
            fail(id, "Flink cannot start it: " + Main.cause(error));
          }
        });
  }

  private void forward(long id, String batch) {
    Run run = runs.get(id);
    if (run != null) {
      run.send(batch);
    }
  }

  private boolean stop(long id) {
    Run run = runs.remove(id);
    if (run != null) {
      run.close();
      run.job().ifPresent(cluster::cancel);
    }
    return run != null;
  }

  private void fail(long id, String cause) {
    if (stop(id)) {
      tell(Lines.message("failed", id).put("cause", cause).toString());
    }
  }

  private void tell(String line) {
    try {
      worker.write(line);
    } catch (IOException gone) {
      Main.fail(1, gone);
    }
  }

  /**
   * Says that it is alive only when the cluster has answered, so the worker sees either one stall.
   */
  private void keepPulsing() throws Exception {
    while (true) {
      List<JobID> ended = cluster.endedJobs();
      for (Run run : runs.values()) {
        if (run.job().filter(ended::contains).isPresent()) {
          fail(
              run.link().run(),
              "its Flink job ended: " + cluster.causeOfEnd(run.job().orElseThrow()));
        } else if (run.isOverdue()) {
          fail(
              run.link().run(), "its Flink job has not started; the cluster may have no free slot");
        }
      }
      worker.write(Lines.message("alive"));
      Thread.sleep(PULSE.toMillis());
    }
  }

  private void keepAccepting() throws IOException {
    while (true) {
      Socket socket = listener.accept();
      inBackground(() -> relay(socket));
    }
  }

  /** What a job's source or sink writes is already in the protocol's terms. */
  private void relay(Socket socket) {
    try (socket) {
      Lines job = Lines.over(socket);
      socket.setSoTimeout((int) TIME_TO_GREET.toMillis());
      JsonNode greeting = Link.readGreeting(socket.getInputStream());
      socket.setSoTimeout(0);
      Run run = runs.get(greeting.path("run").asLong());
      if (run == null || !run.link().isProvenBy(greeting)) {
        return;
      }
      if (run.attach(Link.End.valueOf(greeting.path("type").asText()), job)) {
        tell(Lines.message("started", run.link().run()).toString());
      }
      for (String line = job.read(); line != null && line.endsWith("}"); line = job.read()) {
        tell(line);
      }
    } catch (IOException broken) {
      // If it was a job's, the job fails, and the cluster gives the cause.
    }
  }

  private static void inBackground(RunnableWithException work) {
    new Thread(
            () -> {
              try {
                work.run();
              } catch (Exception error) {
                Main.fail(1, error);
              }
            })
        .start();
  }
}
