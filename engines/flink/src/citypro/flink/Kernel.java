package citypro.flink;

import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.EnumSet;
import java.util.HexFormat;
import java.util.Locale;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import org.apache.flink.table.annotation.DataTypeHint;
import org.apache.flink.table.catalog.DataTypeFactory;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.flink.table.types.inference.TypeInference;
import org.apache.flink.table.types.inference.TypeStrategies;

/**
 * Scalar functions, for where Flink's own would wrap around, follow the machine's locale or fail
 * the job. Each gives null for a null argument, and null for a fault.
 */
enum Kernel {
  // These can fault.
  ADD(Type.INT, with -> Math.addExact(whole(with[0]), whole(with[1]))),
  SUBTRACT(Type.INT, with -> Math.subtractExact(whole(with[0]), whole(with[1]))),
  MULTIPLY(Type.INT, with -> Math.multiplyExact(whole(with[0]), whole(with[1]))),
  DIVIDE(
      Type.INT,
      with ->
          whole(with[1]) == -1
              ? Math.negateExact(whole(with[0]))
              : whole(with[0]) / whole(with[1])),
  REMAINDER(Type.INT, with -> whole(with[0]) % whole(with[1])),
  ABS(Type.INT, with -> Math.absExact(whole(with[0]))),
  DIVIDE_FLOATS(Type.FLOAT, with -> real(with[1]) == 0 ? null : real(with[0]) / real(with[1])),
  SQRT(Type.FLOAT, with -> real(with[0]) < 0 ? null : Math.sqrt(real(with[0]))),
  TO_INT(
      Type.INT,
      with -> real(with[0]) >= -0x1p63 && real(with[0]) < 0x1p63 ? (long) real(with[0]) : null),
  // These cannot.
  COMPARE(Type.INT, with -> (long) compare(with[0], with[1])),
  FROM_HEX(
      Type.TEXT,
      with -> new String(HexFormat.of().parseHex((String) with[0]), StandardCharsets.UTF_8)),
  UPPER(Type.TEXT, with -> ((String) with[0]).toUpperCase(Locale.ROOT)),
  LOWER(Type.TEXT, with -> ((String) with[0]).toLowerCase(Locale.ROOT)),
  SUBSTRING(
      Type.TEXT,
      with ->
          Texts.substring((String) with[0], whole(with[1]), with.length > 2 ? whole(with[2]) : -1)),
  LIKE(Type.BOOL, with -> Texts.isLike((String) with[0], (String) with[1])),
  POINT(Type.POINT, with -> Type.point(real(with[0]), real(with[1]))),
  LONGITUDE(Type.FLOAT, with -> Type.axis(with[0], 0)),
  LATITUDE(Type.FLOAT, with -> Type.axis(with[0], 1)),
  IS_NEAR(Type.BOOL, with -> metres(with[0], with[1]) <= real(with[2])),
  SLICE_END(
      Type.INT,
      with ->
          whole(with[0])
              - Math.floorMod(whole(with[0]) - whole(with[2]), whole(with[1]))
              + whole(with[1])),
  FORK(Type.TEXT, with -> Origin.parse((String) with[0]).fork(whole(with[1])).toString()),
  PAIR(
      Type.TEXT,
      with -> Origin.parse((String) with[0]).pair(Origin.parse((String) with[1])).toString()),
  /** Is told whether a row has faulted, and counts it if so. It is always true. */
  COUNT_FAULT(Type.BOOL, with -> !(Boolean) with[0] || countFault());

  private static final double EARTH_RADIUS_METRES = 6_371_008.8;

  /** Each job has a class loader of its own, and so its own count. */
  private static final AtomicLong FAULTS = new AtomicLong();

  private final Type type;
  private final Function<Object[], Object> body;

  Kernel(Type type, Function<Object[], Object> body) {
    this.type = type;
    this.body = body;
  }

  static long faults() {
    return FAULTS.get();
  }

  /** Floats have one zero, and NaN is the greatest. Text is in the order of its code points. */
  static int compare(Object left, Object right) {
    if (left instanceof String text) {
      return Arrays.compare(text.codePoints().toArray(), ((String) right).codePoints().toArray());
    } else if (left instanceof Double number) {
      return Double.compare(number + 0.0, real(right) + 0.0);
    }
    return left instanceof Boolean truth
        ? truth.compareTo((Boolean) right)
        : Long.compare(whole(left), whole(right));
  }

  boolean canFault() {
    return EnumSet.range(ADD, TO_INT).contains(this);
  }

  String sqlName() {
    return "citypro_" + name().toLowerCase(Locale.ROOT);
  }

  String call(Object... arguments) {
    return sqlName()
        + "("
        + String.join(", ", Arrays.stream(arguments).map(String::valueOf).toList())
        + ")";
  }

  private static long whole(Object value) {
    return ((Number) value).longValue();
  }

  private static double real(Object value) {
    return ((Number) value).doubleValue();
  }

  private static boolean countFault() {
    FAULTS.incrementAndGet();
    return true;
  }

  private static double metres(Object from, Object to) {
    double north = Math.sin(Math.toRadians(Type.axis(to, 1) - Type.axis(from, 1)) / 2);
    double east = Math.sin(Math.toRadians(Type.axis(to, 0) - Type.axis(from, 0)) / 2);
    double narrowing =
        Math.cos(Math.toRadians(Type.axis(from, 1))) * Math.cos(Math.toRadians(Type.axis(to, 1)));
    return EARTH_RADIUS_METRES
        * (2 * Math.asin(Math.sqrt(Math.min(1, north * north + narrowing * (east * east)))));
  }

  /** A kernel, as Flink calls it. */
  public static final class Call extends ScalarFunction {
    private static final long serialVersionUID = 1;

    private final Kernel kernel;

    Call(Kernel kernel) {
      this.kernel = kernel;
    }

    public Object eval(Object... arguments) {
      try {
        return Arrays.stream(arguments).anyMatch(Objects::isNull)
            ? null
            : kernel.body.apply(arguments);
      } catch (ArithmeticException fault) {
        return null;
      }
    }

    @Override
    public boolean isDeterministic() {
      return kernel != COUNT_FAULT;
    }

    @Override
    public TypeInference getTypeInference(DataTypeFactory types) {
      return TypeInference.newBuilder()
          .outputTypeStrategy(TypeStrategies.explicit(kernel.type.inTables()))
          .build();
    }
  }

  /** A window's bound as the protocol has times. See {@link Timeline}. */
  public static final class Micros extends ScalarFunction {
    static final String SQL_NAME = "citypro_micros";
    private static final long serialVersionUID = 1;

    public Long eval(
        @DataTypeHint(value = "TIMESTAMP(3)", bridgedTo = TimestampData.class)
            TimestampData bound) {
      return bound.getMillisecond();
    }
  }
}
