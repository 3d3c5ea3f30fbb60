package citypro.flink;

import java.nio.ByteBuffer;
import java.util.Locale;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ArrayNode;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.types.DataType;

/** The protocol's types, as Flink holds them. */
enum Type {
  BOOL(DataTypes.BOOLEAN(), Types.BOOLEAN),
  INT(DataTypes.BIGINT(), Types.LONG),
  FLOAT(DataTypes.DOUBLE(), Types.DOUBLE),
  TEXT(DataTypes.STRING(), Types.STRING),
  POINT(DataTypes.BYTES(), Types.PRIMITIVE_ARRAY(Types.BYTE));

  private final DataType inTables;
  private final TypeInformation<?> inStreams;

  Type(DataType inTables, TypeInformation<?> inStreams) {
    this.inTables = inTables;
    this.inStreams = inStreams;
  }

  /** Of a column or an expression. */
  static Type of(JsonNode typed) {
    return valueOf(typed.get("type").asText().toUpperCase(Locale.ROOT));
  }

  static byte[] point(double longitude, double latitude) {
    return ByteBuffer.allocate(2 * Double.BYTES).putDouble(longitude).putDouble(latitude).array();
  }

  static double axis(Object point, int index) {
    return ByteBuffer.wrap((byte[]) point).getDouble(index * Double.BYTES);
  }

  /** Jackson writes a float that is not finite as text, which is what the protocol asks. */
  static void write(Object value, ArrayNode values) {
    if (value instanceof byte[] point) {
      values.addArray().add(axis(point, 0)).add(axis(point, 1));
    } else {
      values.addPOJO(value);
    }
  }

  DataType inTables() {
    return inTables;
  }

  TypeInformation<?> inStreams() {
    return inStreams;
  }

  Object read(JsonNode cell) {
    if (cell.isNull()) {
      return null;
    }
    return switch (this) {
      case BOOL -> cell.asBoolean();
      case INT -> cell.asLong();
      case FLOAT -> cell.asDouble();
      case TEXT -> cell.asText();
      case POINT -> point(cell.get(0).asDouble(), cell.get(1).asDouble());
    };
  }
}
