package citypro.flink;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;

/** Messages, one line of JSON each. Any thread may write, and one may read. */
final class Lines {
  private static final ObjectMapper JSON = new ObjectMapper();

  private final BufferedReader input;
  private final OutputStream output;

  Lines(InputStream input, OutputStream output) {
    this.input = new BufferedReader(new InputStreamReader(input, StandardCharsets.UTF_8));
    this.output = output;
  }

  static Lines over(Socket socket) throws IOException {
    socket.setTcpNoDelay(true);
    socket.setKeepAlive(true);
    // Without a limit, closing TLS waits for good behind a write that the other end does not read.
    socket.setSoLinger(true, 1);
    return new Lines(socket.getInputStream(), socket.getOutputStream());
  }

  static ObjectNode message(String type) {
    return JSON.createObjectNode().put("type", type);
  }

  static ObjectNode message(String type, long run) {
    return message(type).put("run", run);
  }

  static JsonNode parse(String line) throws IOException {
    return JSON.readTree(line);
  }

  /** Null at the end. */
  String read() throws IOException {
    return input.readLine();
  }

  void write(JsonNode message) throws IOException {
    write(JSON.writeValueAsString(message));
  }

  synchronized void write(String line) throws IOException {
    output.write((line + "\n").getBytes(StandardCharsets.UTF_8));
  }

  void close() throws IOException {
    output.close();
  }
}
