package citypro.flink;

import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.types.Row;

/**
 * A rule's feeds as one table: a row's time, its origin, the number of its feed, and then every
 * feed's fields.
 */
record Inputs(List<String> feeds, List<Field> fields) implements Serializable {
  static final String FEED = "feed";
  private static final int FIRST_FIELD = 3;

  record Field(int feed, String name, Type type) implements Serializable {}

  static Inputs of(JsonNode feeds) {
    Inputs inputs = new Inputs(new ArrayList<>(), new ArrayList<>());
    for (JsonNode feed : feeds) {
      for (JsonNode field : feed.get("fields")) {
        inputs.fields.add(
            new Field(inputs.feeds.size(), field.get("name").asText(), Type.of(field)));
      }
      inputs.feeds.add(feed.get("name").asText());
    }
    return inputs;
  }

  int indexOf(String feed) {
    return feeds.indexOf(feed);
  }

  String column(int feed, String name) {
    return "f"
        + fields.stream()
            .takeWhile(field -> field.feed != feed || !field.name.equals(name))
            .count();
  }

  TypeInformation<Row> rowType() {
    List<String> names = new ArrayList<>(List.of(Relation.TIME, Relation.ORIGIN, FEED));
    List<TypeInformation<?>> types = new ArrayList<>(List.of(Types.LONG, Types.STRING, Types.INT));
    for (Field field : fields) {
      names.add(column(field.feed, field.name));
      types.add(field.type.inStreams());
    }
    return Types.ROW_NAMED(names.toArray(String[]::new), types.toArray(TypeInformation<?>[]::new));
  }

  Row read(int feed, JsonNode sent) {
    Row row = new Row(FIRST_FIELD + fields.size());
    row.setField(0, sent.get(0).asLong());
    row.setField(1, sent.get(1).asText());
    row.setField(2, feed);
    int value = 0;
    for (int index = 0; index < fields.size(); index++) {
      if (fields.get(index).feed == feed) {
        row.setField(FIRST_FIELD + index, fields.get(index).type.read(sent.get(2).get(value++)));
      }
    }
    return row;
  }
}
