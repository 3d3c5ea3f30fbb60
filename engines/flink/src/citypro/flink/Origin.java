package citypro.flink;

import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.stream.Stream;

/**
 * The rows that a row came from. They are a result's evidence and part of its id, so every engine
 * must derive them alike.
 *
 * @param rows each is `FEED EDGE SEQUENCE`, and a space
 * @param branch tells apart rows that the same rows gave rise to
 */
record Origin(List<String> rows, long branch) {
  static final int MAX_ROWS = 16;
  private static final long SPREAD = 1_000_003;
  private static final int DIGITS = 16;

  static Origin parse(String text) {
    List<String> rows = new ArrayList<>();
    int start = 0;
    while (text.charAt(start) != '#') {
      int end = text.indexOf(' ', text.indexOf(' ', start) + 1) + DIGITS + 2;
      rows.add(text.substring(start, end));
      start = end;
    }
    return new Origin(rows, HexFormat.fromHexDigitsToLong(text, start + 1, text.length()));
  }

  Origin fork(long index) {
    return new Origin(rows, branch * SPREAD + index + 1);
  }

  Origin citing(Origin other) {
    return new Origin(
        Stream.concat(rows.stream(), other.rows.stream()).limit(MAX_ROWS).toList(), branch);
  }

  /** Each side keeps at least half of the room. */
  Origin pair(Origin right) {
    int room = MAX_ROWS - Math.min(right.rows.size(), MAX_ROWS / 2);
    String first = right.rows.get(0);
    long sequence =
        HexFormat.fromHexDigitsToLong(first, first.length() - DIGITS - 1, first.length() - 1);
    return new Origin(rows.stream().limit(room).toList(), branch)
        .citing(right)
        .fork(sequence)
        .fork(right.branch);
  }

  @Override
  public String toString() {
    return String.join("", rows) + "#" + HexFormat.of().toHexDigits(branch);
  }
}
