package citypro.flink;

import java.io.IOException;
import java.io.InputStream;
import java.io.Serializable;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.cert.Certificate;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/**
 * How a job reaches the bridge. Only the job is given the secret, so nobody else can read its rows
 * or give results.
 */
record Link(String host, int port, Certificate certificate, long run, String secret)
    implements Serializable {
  private static final int MAX_GREETING_BYTES = 200;

  enum End {
    SOURCE,
    SINK
  }

  Lines connect(End end) throws IOException {
    Lines lines = Lines.over(Tls.trusting(certificate).createSocket(host, port));
    lines.write(Lines.message(end.name(), run).put("secret", secret));
    return lines;
  }

  /** Reads no further than the first line, nor much from a stranger. */
  static JsonNode readGreeting(InputStream input) throws IOException {
    StringBuilder line = new StringBuilder();
    for (int next = input.read(); next != '\n'; next = input.read()) {
      if (next < 0 || line.length() == MAX_GREETING_BYTES) {
        throw new IOException("this is no greeting");
      }
      line.append((char) next);
    }
    return Lines.parse(line.toString());
  }

  boolean isProvenBy(JsonNode greeting) {
    byte[] given = greeting.path("secret").asText().getBytes(StandardCharsets.UTF_8);
    return MessageDigest.isEqual(secret.getBytes(StandardCharsets.UTF_8), given);
  }
}
