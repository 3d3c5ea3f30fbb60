package citypro.flink;

import java.net.InetSocketAddress;
import java.util.Iterator;
import java.util.List;
import org.apache.flink.configuration.Configuration;

/**
 * The command line, which `scripts/flink-engine --help` describes.
 *
 * @param cluster the REST address of an existing cluster, or null for a mini-cluster
 * @param listen where jobs connect to fetch rows and give results
 */
record Options(
    InetSocketAddress cluster, InetSocketAddress listen, int slots, Configuration settings) {
  static final String LOOPBACK = "127.0.0.1";
  private static final int DEFAULT_SLOTS = 32;
  private static final int MAX_SLOTS = 1000;
  private static final int MAX_PORT = 65_535;

  static Options parse(String... arguments) {
    InetSocketAddress cluster = null;
    InetSocketAddress listen = new InetSocketAddress(LOOPBACK, 0);
    int slots = DEFAULT_SLOTS;
    Configuration settings = new Configuration();
    for (Iterator<String> rest = List.of(arguments).iterator(); rest.hasNext(); ) {
      String flag = rest.next();
      String value = rest.hasNext() ? rest.next() : "";
      switch (flag) {
        case "--cluster" -> cluster = address(flag, value);
        case "--listen" -> listen = address(flag, value);
        case "--slots" ->
            slots = number(value, 1, MAX_SLOTS, "--slots takes a number from 1 to " + MAX_SLOTS);
        case "--set" -> {
          String[] setting = value.split("=", 2);
          require(setting.length == 2, "--set takes KEY=VALUE");
          settings.setString(setting[0], setting[1]);
        }
        default ->
            throw new IllegalArgumentException("there is no option " + flag + "; see --help");
      }
    }
    return new Options(cluster, listen, slots, settings);
  }

  private static InetSocketAddress address(String flag, String value) {
    String usage = flag + " takes HOST:PORT";
    int colon = value.lastIndexOf(':');
    require(colon > 0, usage);
    return new InetSocketAddress(
        value.substring(0, colon), number(value.substring(colon + 1), 0, MAX_PORT, usage));
  }

  private static int number(String text, int least, int most, String usage) {
    require(
        text.matches("\\d{1,9}")
            && Integer.parseInt(text) >= least
            && Integer.parseInt(text) <= most,
        usage);
    return Integer.parseInt(text);
  }

  private static void require(boolean holds, String usage) {
    if (!holds) {
      throw new IllegalArgumentException(usage);
    }
  }
}
