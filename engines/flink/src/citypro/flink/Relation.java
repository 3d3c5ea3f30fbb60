package citypro.flink;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * A query that gives a row's event time as `t`, its origin as `o`, and then `columns`.
 *
 * @param lag no row is still to come whose time is at or before Flink's watermark less this
 */
record Relation(String sql, List<String> columns, long lag) {
  static final String TIME = "t";
  static final String ORIGIN = "o";

  /** `rest` is all that follows FROM. */
  static Relation select(
      String time, String origin, Map<String, String> columns, String rest, long lag) {
    List<String> items = new ArrayList<>(List.of(time + " AS " + TIME, origin + " AS " + ORIGIN));
    columns.forEach((name, value) -> items.add(value + " AS " + name));
    return new Relation(
        "SELECT " + String.join(", ", items) + " FROM " + rest, List.copyOf(columns.keySet()), lag);
  }

  /** Its columns, each as itself behind `prefix`. */
  Map<String, String> kept(String prefix) {
    Map<String, String> kept = new LinkedHashMap<>();
    columns.forEach(column -> kept.put(column, prefix + column));
    return kept;
  }

  String nested() {
    return "(" + sql + ")";
  }

  Relation where(Expression condition) {
    return select(TIME, ORIGIN, kept(""), nested() + " WHERE " + condition.holds(), lag);
  }

  /** Counts the rows for which `fault` is true, and keeps them. */
  Relation counting(String fault) {
    Expression counter = new Expression("TRUE", fault);
    return counter.canFault() ? where(counter) : this;
  }
}
