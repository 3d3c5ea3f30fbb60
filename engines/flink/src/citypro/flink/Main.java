package citypro.flink;

import java.io.FileDescriptor;
import java.io.FileOutputStream;
import org.apache.flink.util.ExceptionUtils;

/**
 * Runs CityPro's rules on Apache Flink. A worker starts it, and speaks to it on standard input and
 * output.
 */
public final class Main {
  private Main() {}

  public static void main(String[] arguments) {
    Lines worker = new Lines(System.in, new FileOutputStream(FileDescriptor.out));
    // Whatever a library prints must not be taken for a message.
    System.setOut(System.err);
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(1, error));
    Options options;
    try {
      options = Options.parse(arguments);
    } catch (IllegalArgumentException wrong) {
      fail(2, wrong);
      return;
    }
    try {
      new Bridge(worker, Cluster.open(options), options, Tls.generate()).serve();
    } catch (Exception error) {
      fail(1, error);
    }
    // Jobs end by themselves when their links close.
    System.exit(0);
  }

  /** The worker shows the last line that this process wrote. */
  static void fail(int status, Throwable error) {
    System.err.println(
        "error: " + (error instanceof Cluster.Unreachable ? error.getMessage() : cause(error)));
    Runtime.getRuntime().halt(status);
  }

  /** The innermost cause, on one line. */
  static String cause(Throwable error) {
    Throwable root =
        ExceptionUtils.findThrowable(error, inner -> inner.getCause() == null).orElse(error);
    String message = root.getMessage() == null ? root.toString() : root.getMessage();
    return message.lines().findFirst().orElse(root.toString());
  }
}
