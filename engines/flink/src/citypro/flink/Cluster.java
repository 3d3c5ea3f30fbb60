package citypro.flink;

import java.net.InetSocketAddress;
import java.net.URI;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.flink.api.common.JobID;
import org.apache.flink.client.program.rest.RestClusterClient;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.fs.Path;
import org.apache.flink.runtime.client.JobStatusMessage;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.runtime.util.EnvironmentInformation;

/**
 * A Flink session cluster. A local one is driven by its REST API too, so both take the same path.
 */
final class Cluster {
  private static final int MANAGED_MEBIBYTES_PER_SLOT = 16;
  private static final int NETWORK_MEBIBYTES_PER_SLOT = 4;
  private static final List<String> HOST_SETTINGS =
      List.of(
          "rest.address",
          "rest.bind-address",
          "jobmanager.rpc.address",
          "jobmanager.bind-host",
          "taskmanager.host",
          "taskmanager.bind-host");

  private final RestClusterClient<String> client;
  private final String name;

  /** The cluster does not answer. */
  static final class Unreachable extends Exception {
    private static final long serialVersionUID = 1;

    Unreachable(String name, Throwable error) {
      super(name + " does not answer: " + Main.cause(error), error);
    }
  }

  private Cluster(InetSocketAddress rest, String name, Configuration chosen) throws Exception {
    // The worker starts this process again, and shows why, which trying again here would only
    // delay.
    Configuration settings = Configuration.fromMap(Map.of("rest.retry.max-attempts", "0"));
    // A job carries its link's secret, so one that goes to another machine goes by TLS.
    boolean isLocal = !rest.isUnresolved() && rest.getAddress().isLoopbackAddress();
    settings.setString("security.ssl.rest.enabled", Boolean.toString(!isLocal));
    settings.addAll(chosen);
    settings.setString("rest.address", rest.getHostString());
    settings.setString("rest.port", Integer.toString(rest.getPort()));
    this.client = new RestClusterClient<>(settings, name);
    this.name = name;
  }

  static Cluster open(Options options) throws Exception {
    InetSocketAddress rest = options.cluster();
    Cluster cluster =
        rest == null
            ? new Cluster(startLocal(options), "a local mini-cluster", options.settings())
            : new Cluster(
                rest,
                "the cluster at " + rest.getHostString() + ":" + rest.getPort(),
                options.settings());
    cluster.endedJobs();
    return cluster;
  }

  private static InetSocketAddress startLocal(Options options) throws Exception {
    String network = options.slots() * NETWORK_MEBIBYTES_PER_SLOT + "m";
    Configuration settings =
        Configuration.fromMap(
            Map.of(
                "rest.bind-port",
                "0",
                "web.submit.enable",
                "false",
                "taskmanager.memory.managed.size",
                options.slots() * MANAGED_MEBIBYTES_PER_SLOT + "m",
                "taskmanager.memory.network.min",
                network,
                "taskmanager.memory.network.max",
                network));
    HOST_SETTINGS.forEach(setting -> settings.setString(setting, Options.LOOPBACK));
    settings.addAll(options.settings());
    MiniCluster local =
        new MiniCluster(
            new MiniClusterConfiguration.Builder()
                .setConfiguration(settings)
                .setCommonBindAddress(Options.LOOPBACK)
                .setNumSlotsPerTaskManager(options.slots())
                .build());
    local.start();
    URI rest = local.getRestAddress().get();
    return new InetSocketAddress(rest.getHost(), rest.getPort());
  }

  String describe() {
    return "Apache Flink " + EnvironmentInformation.getVersion() + ", on " + name;
  }

  JobID submit(JobGraph job) throws Exception {
    job.addJar(new Path(Main.class.getProtectionDomain().getCodeSource().getLocation().toURI()));
    return client.submitJob(job).get();
  }

  /** If this fails, the job still ends once it finds its link closed. */
  void cancel(JobID job) {
    client.cancel(job);
  }

  List<JobID> endedJobs() throws Unreachable, InterruptedException {
    try {
      return client.listJobs().get().stream()
          .filter(job -> job.getJobState().isGloballyTerminalState())
          .map(JobStatusMessage::getJobId)
          .toList();
    } catch (ExecutionException error) {
      throw new Unreachable(name, error);
    }
  }

  String causeOfEnd(JobID job) throws InterruptedException {
    try {
      return client
          .requestJobResult(job)
          .get()
          .getSerializedThrowable()
          .map(Main::cause)
          .orElse("it was cancelled");
    } catch (ExecutionException error) {
      return Main.cause(error);
    }
  }
}
