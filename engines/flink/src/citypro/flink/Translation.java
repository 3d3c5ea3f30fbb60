package citypro.flink;

import static citypro.flink.Relation.ORIGIN;
import static citypro.flink.Relation.TIME;

import java.time.Duration;
import java.time.LocalTime;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/**
 * A plan as Flink SQL, or a {@link Refusal}. It needs no cluster and no planner, so it is quick.
 *
 * <p>Each window, join and pattern reads from a stage: a table whose rowtime {@link Timeline} has
 * set.
 */
final class Translation {
  static final String INPUT = "arrivals";
  static final String ROWTIME = "rt";

  /**
   * Flink's interval join takes a watermark before 1970 for none, so its inputs are moved past
   * every such time.
   */
  private static final long JOIN_EPOCH = 1L << 57;

  private static final long MAX_INTERVAL = Duration.ofDays(999_999).toMillis();

  private final Inputs inputs;
  private final List<Stage> stages = new ArrayList<>();
  private final Map<String, String> names = new HashMap<>();
  private final Relation results;

  /** A table that is made of a query, through a timeline. */
  record Stage(String name, String sql, Timeline.Settings timing) {}

  Translation(JsonNode plan) {
    inputs = Inputs.of(plan.get("feeds"));
    Relation root = translate(plan.get("root"));
    Map<String, String> columns = new LinkedHashMap<>();
    plan.get("results")
        .forEach(column -> columns.put("r" + columns.size(), column(column.get("name").asText())));
    results = Relation.select(TIME, ORIGIN, columns, root.nested(), root.lag());
  }

  Inputs inputs() {
    return inputs;
  }

  List<Stage> stages() {
    return stages;
  }

  Relation results() {
    return results;
  }

  static Stream<JsonNode> each(JsonNode list) {
    return StreamSupport.stream(list.spliterator(), false);
  }

  /** One of Flink's milliseconds stands for each microsecond. */
  static String interval(long micros) {
    Refusal.unless(
        micros <= MAX_INTERVAL, "Flink takes no window or time limit of 1,000 days or more");
    Duration length = Duration.ofMillis(micros);
    String clock = String.format(Locale.ROOT, "%tT.%<tL", LocalTime.MIN.plus(length));
    return "INTERVAL '" + length.toDays() + " " + clock + "' DAY(6) TO SECOND(3)";
  }

  /** The name in SQL of one of the plan's columns. */
  String column(String name) {
    return names.computeIfAbsent(name, unseen -> "c" + names.size());
  }

  List<String> keys(JsonNode columns) {
    return each(columns).map(this::key).distinct().toList();
  }

  private String key(JsonNode column) {
    return Expression.key(Type.of(column), column(column.get("name").asText()));
  }

  private Relation translate(JsonNode node) {
    List<Relation> from = each(node.get("inputs")).map(this::translate).toList();
    String step = node.get("step").asText();
    return switch (step) {
      case "scan" -> scan(node);
      case "filter" -> from.get(0).where(Expression.of(node.get("condition"), this::column));
      case "extend" -> extend(node.get("columns"), from.get(0));
      case "union" -> union(node.get("columns"), from);
      case "retime" -> retime(node, from.get(0));
      case "window" -> window(node, from.get(0));
      case "join" -> join(node, from.get(0), from.get(1));
      case "pattern" ->
          new Pattern(node, this).over(stage(from.get(0), 0, 0, true), from.get(0).columns());
      default -> throw new Refusal("the Flink engine does not know the step " + step);
    };
  }

  private String stage(Relation relation, long delay, long epoch, boolean sorts) {
    String name = "stage" + stages.size();
    stages.add(
        new Stage(
            name, relation.sql(), new Timeline.Settings(relation.lag(), delay, epoch, sorts)));
    return name;
  }

  private Relation scan(JsonNode node) {
    int feed = inputs.indexOf(node.get("feed").asText());
    Map<String, String> columns = new LinkedHashMap<>();
    for (JsonNode column : node.get("columns")) {
      String field = column.get("value").get("name").asText();
      columns.put(column(column.get("name").asText()), inputs.column(feed, field));
    }
    return Relation.select(
        TIME, ORIGIN, columns, INPUT + " WHERE " + Inputs.FEED + " = " + feed, 0);
  }

  private Map<String, Expression> defined(JsonNode definitions) {
    Map<String, Expression> defined = new LinkedHashMap<>();
    for (JsonNode definition : definitions) {
      defined.put(
          column(definition.get("name").asText()),
          Expression.of(definition.get("value"), this::column));
    }
    return defined;
  }

  private Relation extend(JsonNode definitions, Relation input) {
    Map<String, Expression> added = defined(definitions);
    Map<String, String> columns = input.kept("");
    added.forEach((name, expression) -> columns.put(name, expression.value()));
    Relation counted = input.counting(Expression.anyFault(added.values().stream()));
    return Relation.select(TIME, ORIGIN, columns, counted.nested(), input.lag());
  }

  private Relation union(JsonNode definitions, List<Relation> from) {
    List<Relation> parts = new ArrayList<>();
    for (Relation input : from) {
      Map<String, String> columns = new LinkedHashMap<>();
      defined(definitions.get(parts.size()))
          .forEach((name, source) -> columns.put(name, source.value()));
      // Flink takes the least of its inputs' watermarks, so they must mean the same.
      String rows = input.lag() == 0 ? input.nested() : stage(input, 0, 0, false);
      parts.add(Relation.select(TIME, Kernel.FORK.call(ORIGIN, parts.size()), columns, rows, 0));
    }
    String sql = String.join(" UNION ALL ", parts.stream().map(Relation::nested).toList());
    return new Relation(sql, parts.get(0).columns(), 0);
  }

  private Relation retime(JsonNode node, Relation input) {
    long least = node.get("least").asLong();
    long greatest = node.get("greatest").asLong();
    Refusal.unless(
        least > -MAX_INTERVAL && greatest < MAX_INTERVAL,
        "Flink takes no time that is 1,000 days from its row's");
    String time =
        "COALESCE(" + column(node.get("column").asText()) + ", " + TIME + " + (" + greatest + "))";
    return Relation.select(time, ORIGIN, input.kept(""), input.nested(), input.lag() - least);
  }

  private Relation window(JsonNode node, Relation input) {
    JsonNode shape = node.get("shape");
    List<String> keys = keys(node.get("keys"));
    String start = Kernel.Micros.SQL_NAME + "(window_start)";
    String end = Kernel.Micros.SQL_NAME + "(window_end)";
    String slice = shape.has("gap") ? "0" : "slice_end";
    String origin = Total.Kind.GROUP_ORIGIN.call(ORIGIN, slice);
    if (shape.path("size").asLong() != shape.path("slide").asLong()) {
      origin = Kernel.FORK.call(origin, end + " - MIN(slice_end)");
    }

    Map<String, String> columns = new LinkedHashMap<>();
    keys.forEach(key -> columns.put(key, key));
    columns.put(column(node.get("start").asText()), start);
    columns.put(column(node.get("end").asText()), end);
    List<Expression> totals = new ArrayList<>();
    for (JsonNode total : node.get("totals")) {
      JsonNode of = total.get("of");
      totals.add(
          Expression.total(
              total.get("function").asText(), Type.of(of), column(of.get("name").asText()), slice));
      columns.put(column(total.get("name").asText()), totals.get(totals.size() - 1).value());
    }
    String windows = shape.has("gap") ? sessions(shape, keys, input) : fixedWindows(shape, input);
    String groups =
        String.join(
            ", ", Stream.concat(keys.stream(), Stream.of("window_start", "window_end")).toList());
    String count = new Expression("TRUE", Expression.anyFault(totals.stream())).holds();
    // A window fires when the watermark is one short of its end, and its end is its results' time.
    return Relation.select(
        end, origin, columns, "TABLE(" + windows + ") GROUP BY " + groups + " HAVING " + count, -1);
  }

  /**
   * A row at a session's very end still belongs to it, so Flink must wait one longer than it would.
   */
  private String sessions(JsonNode shape, List<String> keys, Relation input) {
    String partition = keys.isEmpty() ? "" : " PARTITION BY (" + String.join(", ", keys) + ")";
    String table = "TABLE " + stage(input, 1, 0, true) + partition;
    return "SESSION("
        + table
        + ", DESCRIPTOR("
        + ROWTIME
        + "), "
        + interval(shape.get("gap").asLong())
        + ")";
  }

  private String fixedWindows(JsonNode shape, Relation input) {
    long size = shape.get("size").asLong();
    long slide = shape.get("slide").asLong();
    long offset = Math.floorMod(shape.get("offset").asLong(), slide);
    Map<String, String> columns = input.kept("");
    columns.put("slice_end", Kernel.SLICE_END.call(TIME, slide, offset));
    String table =
        stage(Relation.select(TIME, ORIGIN, columns, input.nested(), input.lag()), 0, 0, true);
    String lengths =
        (size == slide ? "" : interval(slide) + ", ")
            + interval(size)
            + (offset == 0 ? "" : ", " + interval(offset));
    return (size == slide ? "TUMBLE" : "HOP")
        + "(TABLE "
        + table
        + ", DESCRIPTOR("
        + ROWTIME
        + "), "
        + lengths
        + ")";
  }

  private Relation join(JsonNode node, Relation left, Relation right) {
    String kind = node.get("kind").asText();
    boolean isOuter = !kind.equals("inner");
    long least = node.get("least").asLong();
    long greatest = node.get("greatest").asLong();
    Refusal.unless(
        least > -MAX_INTERVAL && greatest < MAX_INTERVAL,
        "Flink takes no join over 1,000 days or more");
    // Flink treats bounds that leave out zero, or hold nothing else, as special cases. So its own
    // are wider.
    long before = Math.max(0, -least) + 1;
    long after = Math.max(0, greatest) + 1;

    List<String> conditions = new ArrayList<>();
    node.get("keys")
        .forEach(pair -> conditions.add("l." + key(pair.get(0)) + " = r." + key(pair.get(1))));
    String tick = "INTERVAL '0.001' SECOND * ";
    conditions.add("r.rt BETWEEN l.rt - " + tick + before + " AND l.rt + " + tick + after);
    conditions.add("r.t - l.t BETWEEN " + least + " AND " + greatest);
    conditions.add(
        Expression.of(
                node.get("condition"),
                name -> (left.columns().contains(column(name)) ? "l." : "r.") + column(name))
            .holds());
    // Flink sets a key's timer by the first row to come, so an earlier one that came later would be
    // reported late.
    String joined =
        stage(left, 0, JOIN_EPOCH, isOuter)
            + " AS l "
            + (isOuter ? "LEFT " : "")
            + "JOIN "
            + stage(right, 0, JOIN_EPOCH, false)
            + " AS r ON "
            + String.join(" AND ", conditions);

    Map<String, String> columns = left.kept("l.");
    columns.putAll(kind.equals("anti") ? Map.of() : right.kept("r."));
    String time = "COALESCE(GREATEST(l.t, r.t), l.t + " + Math.max(0, greatest) + ")";
    String origin = "COALESCE(" + Kernel.PAIR.call("l.o", "r.o") + ", l.o)";
    // Flink holds its watermark back by the wider bound, and reports a row as unmatched two after
    // its deadline.
    long lag = JOIN_EPOCH - Math.max(before, after) + (isOuter ? 2 : 0);
    return Relation.select(
        time, origin, columns, joined + (kind.equals("anti") ? " WHERE r.o IS NULL" : ""), lag);
  }
}
