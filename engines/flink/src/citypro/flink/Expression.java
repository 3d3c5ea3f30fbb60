package citypro.flink;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/**
 * An expression in Flink's SQL. No text of a rule's ever becomes SQL: names are made up, and
 * constants are encoded.
 *
 * @param fault a condition that is true when some part cannot be computed, and so is null
 */
record Expression(String value, String fault) {
  private static final String NEVER = "FALSE";

  /**
   * Faults repeat their operands, so deep arithmetic grows, and Flink's planner slows long before
   * it gives up.
   */
  private static final int MAX_LENGTH = 100_000;

  static Expression safe(String value) {
    return new Expression(value, NEVER);
  }

  /** `scope` gives the SQL for a column's name. */
  static Expression of(JsonNode node, UnaryOperator<String> scope) {
    List<Expression> arguments = new ArrayList<>();
    node.path("arguments").forEach(argument -> arguments.add(of(argument, scope)));
    String operator = node.get("op").asText();
    Expression translated =
        switch (operator) {
          case "column" -> safe(scope.apply(node.get("name").asText()));
          case "literal" -> safe(literal(node.get("value"), Type.of(node)));
          case "and" -> lazy(arguments, " AND ", "IS FALSE");
          case "or" -> lazy(arguments, " OR ", "IS TRUE");
          case "case" -> choice(arguments);
          default -> strict(operator, Type.of(node.get("arguments").get(0)), arguments);
        };
    Refusal.unless(
        translated.value.length() + translated.fault.length() < MAX_LENGTH,
        "an expression is too long for Flink");
    return translated;
  }

  /** An aggregate of one column, whose rows lie in the slices that `slice` gives. */
  static Expression total(String function, Type type, String column, String slice) {
    if (function.equals("count")) {
      return safe("COUNT(" + column + ")");
    } else if (function.equals("count_distinct")) {
      return safe("COUNT(DISTINCT " + key(type, column) + ")");
    } else if (type == Type.INT && List.of("min", "max").contains(function)) {
      return safe(function + "(" + column + ")");
    }
    String value = Total.Kind.valueOf(function.toUpperCase(Locale.ROOT)).call(column, slice);
    boolean canOverflow = function.equals("sum") && type == Type.INT;
    return canOverflow
        ? new Expression(value, "(COUNT(" + column + ") > 0 AND " + value + " IS NULL)")
        : safe(value);
  }

  static String key(Type type, String column) {
    Refusal.unless(
        type != Type.FLOAT && type != Type.POINT,
        "Flink tells floats apart by their bits, so a float or a point cannot be a key");
    return column;
  }

  static String anyFault(Stream<Expression> expressions) {
    List<String> faults =
        expressions.filter(Expression::canFault).map(Expression::fault).distinct().toList();
    return faults.isEmpty() ? NEVER : "(" + String.join(" OR ", faults) + ")";
  }

  boolean canFault() {
    return !fault.equals(NEVER);
  }

  /** As a condition, which also counts its faults. */
  String holds() {
    return canFault() ? "(" + Kernel.COUNT_FAULT.call(fault) + " AND " + value + ")" : value;
  }

  private static String literal(JsonNode value, Type type) {
    if (value.isNull()) {
      return "CAST(NULL AS " + type.inTables() + ")";
    }
    return switch (type) {
      case BOOL -> value.asBoolean() ? "TRUE" : "FALSE";
      case INT -> "CAST(" + value.asLong() + " AS BIGINT)";
      case FLOAT -> "CAST('" + value.asDouble() + "' AS DOUBLE)";
      case TEXT ->
          Kernel.FROM_HEX.call(
              "'"
                  + HexFormat.of().formatHex(value.asText().getBytes(StandardCharsets.UTF_8))
                  + "'");
      case POINT ->
          Kernel.POINT.call(literal(value.get(0), Type.FLOAT), literal(value.get(1), Type.FLOAT));
    };
  }

  /** Once an argument has settled the answer, those after it cannot fault. */
  private static Expression lazy(List<Expression> arguments, String joiner, String settles) {
    String fault = NEVER;
    for (int index = arguments.size() - 1; index >= 0; index--) {
      Expression argument = arguments.get(index);
      fault = branch(argument, "(" + argument.value + " " + settles + ")", NEVER, fault);
    }
    return new Expression(
        "(" + String.join(joiner, arguments.stream().map(Expression::value).toList()) + ")", fault);
  }

  private static Expression choice(List<Expression> arguments) {
    Expression otherwise = arguments.get(arguments.size() - 1);
    String value = " ELSE " + otherwise.value + " END)";
    String fault = otherwise.fault;
    for (int index = arguments.size() - 3; index >= 0; index -= 2) {
      Expression when = arguments.get(index);
      Expression then = arguments.get(index + 1);
      value = " WHEN " + when.value + " THEN " + then.value + value;
      fault = branch(when, when.value, then.fault, fault);
    }
    return new Expression("(CASE" + value, fault);
  }

  /** The fault of `tested`, or else of whichever way `test` leads. */
  private static String branch(Expression tested, String test, String then, String otherwise) {
    String after =
        then.equals(otherwise)
            ? then
            : "(CASE WHEN " + test + " THEN " + then + " ELSE " + otherwise + " END)";
    return anyFault(Stream.of(tested, new Expression(test, after)));
  }

  /** An operator that evaluates all its arguments, of which the first has this type. */
  private static Expression strict(String operator, Type type, List<Expression> arguments) {
    Object[] values = arguments.stream().map(Expression::value).toArray();
    String template = template(operator, type);
    String fault = anyFault(arguments.stream());
    if (template != null) {
      return new Expression(template.formatted(values), fault);
    }
    Kernel kernel =
        operator.equals("divide") && type == Type.FLOAT
            ? Kernel.DIVIDE_FLOATS
            : Kernel.valueOf(operator.toUpperCase(Locale.ROOT));
    String value = kernel.call(values);
    if (!kernel.canFault()) {
      return new Expression(value, fault);
    }
    String own =
        "("
            + value
            + " IS NULL"
            + " AND %s IS NOT NULL".repeat(values.length).formatted(values)
            + ")";
    return new Expression(
        value, anyFault(Stream.of(new Expression(value, fault), new Expression(value, own))));
  }

  /** Null where Flink's own operator would differ. */
  private static String template(String operator, Type type) {
    String compared =
        type == Type.INT ? "(%s @ %s)" : "(" + Kernel.COMPARE.call("%s", "%s") + " @ 0)";
    return switch (operator) {
      case "not" -> "(NOT %s)";
      case "is_null" -> "(%s IS NULL)";
      case "equal" -> type == Type.FLOAT ? compared.replace("@", "=") : "(%s = %s)";
      case "less" -> compared.replace("@", "<");
      case "less_or_equal" -> compared.replace("@", "<=");
      case "add" -> type == Type.FLOAT ? "(%s + %s)" : null;
      case "subtract" -> type == Type.FLOAT ? "(%s - %s)" : null;
      case "multiply" -> type == Type.FLOAT ? "(%s * %s)" : null;
      case "abs", "floor", "ceil" -> type == Type.FLOAT ? operator + "(%s)" : null;
      case "to_float" -> "CAST(%s AS DOUBLE)";
      case "to_text" -> "CAST(%s AS STRING)";
      case "concat" -> "(%s || %s)";
      case "length" -> "CAST(CHAR_LENGTH(%s) AS BIGINT)";
      default -> null;
    };
  }
}
