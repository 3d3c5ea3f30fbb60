package citypro.flink;

import static citypro.flink.Relation.ORIGIN;
import static citypro.flink.Relation.TIME;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/**
 * A pattern as Flink's MATCH_RECOGNIZE.
 *
 * <p>The standard gives the most preferred match, and backtracks to find it. Flink gives the first
 * to end, and never backtracks. They agree where each repeat either cannot share a row with what
 * follows it, or is reluctant and followed only by fixed counts. In such a pattern no match ends
 * before an earlier one either, so none is held back.
 */
final class Pattern {
  private final JsonNode node;
  private final Translation plan;
  private final List<Term> terms;

  private record Term(
      JsonNode condition, long min, long max, boolean isGreedy, List<Integer> excludes) {
    static Term of(JsonNode term) {
      List<Integer> excludes = Translation.each(term.get("excludes")).map(JsonNode::asInt).toList();
      long max = term.get("max").asLong(Long.MAX_VALUE);
      return new Term(
          term.get("condition"),
          term.get("min").asLong(),
          max,
          term.get("is_greedy").asBoolean(),
          excludes);
    }

    boolean isFixed() {
      return min == max;
    }

    /** Always reluctant, which is Flink's plain automaton. Its lone `?` is that already. */
    String quantifier() {
      if (isFixed()) {
        return min == 1 ? "" : "{" + min + "}";
      }
      return max == 1 ? "?" : "{" + min + "," + (max == Long.MAX_VALUE ? "" : max) + "}?";
    }
  }

  Pattern(JsonNode node, Translation plan) {
    this.node = node;
    this.plan = plan;
    terms = Translation.each(node.get("terms")).map(Term::of).toList();
    Refusal.unless(
        terms.get(0).min > 0, "Flink takes no pattern whose first variable may be left out");
    Refusal.unless(
        terms.get(terms.size() - 1).isFixed(), "Flink takes no pattern that ends in a repeat");
    Refusal.unless(
        node.get("registers").isEmpty() || terms.stream().allMatch(Term::isFixed),
        "Flink may prefer another match where a pattern both repeats and compares rows");
    for (int index = 0; index < terms.size(); index++) {
      Refusal.unless(
          isUnambiguous(index),
          "Flink does not backtrack, and a row might fit both a repeated variable and the next");
    }
  }

  private boolean isUnambiguous(int index) {
    Term term = terms.get(index);
    if (term.isFixed()
        || !term.isGreedy && terms.stream().skip(index + 1).allMatch(Term::isFixed)) {
      return true;
    }
    for (int next = index + 1; term.excludes.contains(next); next++) {
      if (terms.get(next).min > 0) {
        return true;
      }
    }
    return false;
  }

  Relation over(String table, List<String> input) {
    List<String> keys = plan.keys(node.get("keys"));
    String last = variable(terms.size() - 1) + ".";
    Map<String, String> measures = new LinkedHashMap<>();
    measures.put(TIME, last + TIME);
    measures.put(ORIGIN, Total.Kind.MATCH_ORIGIN.call(ORIGIN, "0"));
    input.stream()
        .filter(column -> !keys.contains(column))
        .forEach(column -> measures.put(column, last + column));
    List<Expression> measured = new ArrayList<>();
    for (JsonNode measure : node.get("measures")) {
      measured.add(measure(measure));
      measures.put(
          plan.column(measure.get("name").asText()), measured.get(measured.size() - 1).value());
    }
    Map<String, String> columns = new LinkedHashMap<>();
    keys.forEach(key -> columns.put(key, key));
    measures.keySet().stream().skip(2).forEach(column -> columns.put(column, "m_" + column));
    String fault = Expression.anyFault(measured.stream());
    measures.put("fault", fault);

    List<String> named = new ArrayList<>();
    measures.forEach((name, value) -> named.add(value + " AS m_" + name));
    String clause =
        table
            + " MATCH_RECOGNIZE ("
            + (keys.isEmpty() ? "" : "PARTITION BY " + String.join(", ", keys))
            + " ORDER BY "
            + Translation.ROWTIME
            + " MEASURES "
            + String.join(", ", named)
            + " AFTER MATCH SKIP "
            + skip(node.get("skip"))
            + " "
            + sequence()
            + " DEFINE "
            + definitions()
            + ")";
    boolean canFault = new Expression("TRUE", fault).canFault();
    String count = canFault ? " WHERE " + Kernel.COUNT_FAULT.call("m_fault") : "";
    return Relation.select("m_" + TIME, "m_" + ORIGIN, columns, clause + count, 0);
  }

  private static String variable(int term) {
    return "V" + term;
  }

  private Expression measure(JsonNode measure) {
    JsonNode of = measure.get("of");
    String owner = measure.get("term").isNull() ? "" : variable(measure.get("term").asInt()) + ".";
    String column = owner + plan.column(of.get("name").asText());
    if (measure.has("function")) {
      String function = measure.get("function").asText();
      Refusal.unless(!function.equals("count_distinct"), "Flink takes no DISTINCT in a pattern");
      return Expression.total(function, Type.of(of), column, "0");
    }
    String pick = measure.get("pick").asText().equals("first") ? "FIRST" : "LAST";
    return Expression.safe(pick + "(" + column + ", " + measure.get("offset").asInt() + ")");
  }

  private String skip(JsonNode skip) {
    String kind = skip.get("kind").asText();
    if (!skip.has("term")) {
      return kind.equals("to_next_row") ? "TO NEXT ROW" : "PAST LAST ROW";
    }
    int term = skip.get("term").asInt();
    Refusal.unless(
        term > 0 && terms.get(term).min > 0,
        "Flink would fail on skipping to a match's first row, or to no row");
    return (kind.equals("to_first") ? "TO FIRST " : "TO LAST ") + variable(term);
  }

  private String sequence() {
    StringBuilder sequence = new StringBuilder("PATTERN (");
    for (int index = 0; index < terms.size(); index++) {
      sequence.append(' ').append(variable(index)).append(terms.get(index).quantifier());
    }
    JsonNode within = node.get("within");
    return sequence
        + ")"
        + (within.isNull() ? "" : " WITHIN " + Translation.interval(within.asLong()));
  }

  private String definitions() {
    Map<String, String> registers = new HashMap<>();
    for (JsonNode register : node.get("registers")) {
      Refusal.unless(
          !register.has("function") && !register.get("term").isNull(),
          "on Flink, DEFINE reads other rows only by FIRST or LAST of one variable");
      registers.put(register.get("name").asText(), measure(register).value());
    }
    List<String> definitions = new ArrayList<>();
    for (Term term : terms) {
      String own = variable(definitions.size());
      Expression condition =
          Expression.of(
              term.condition, name -> registers.getOrDefault(name, own + "." + plan.column(name)));
      definitions.add(own + " AS " + condition.holds() + " IS TRUE");
    }
    return String.join(", ", definitions);
  }
}
