package citypro.flink;

import java.math.BigInteger;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.TreeMap;
import org.apache.flink.table.catalog.DataTypeFactory;
import org.apache.flink.table.functions.AggregateFunction;
import org.apache.flink.table.types.inference.TypeInference;
import org.apache.flink.table.types.inference.TypeStrategies;

/**
 * The aggregates whose result depends on the order of their rows or of their arithmetic. Rows come
 * in order. Each slice of a window is totalled by itself, and the slices are then merged in order,
 * whichever way Flink gathers them.
 */
public final class Total extends AggregateFunction<Object, Total.Slices> {
  private static final long serialVersionUID = 1;

  private final Kind kind;

  enum Kind {
    SUM,
    MEAN,
    MIN,
    MAX,
    VAR_SAMP,
    VAR_POP,
    STDDEV_SAMP,
    STDDEV_POP,
    FIRST,
    LAST,
    FIRST_NOT_NULL,
    LAST_NOT_NULL,
    GROUP_ORIGIN,
    MATCH_ORIGIN;

    String sqlName() {
      return "citypro_" + name().toLowerCase(Locale.ROOT);
    }

    String call(String value, String slice) {
      return sqlName() + "(" + value + ", " + slice + ")";
    }
  }

  /** By the slice's end. */
  public static final class Slices {
    private final TreeMap<Long, Part> parts = new TreeMap<>();
  }

  private static final class Part {
    private long count;
    private BigInteger whole = BigInteger.ZERO;
    private double sum;
    private double mean;
    private double squares;
    private Object picked;
    private final List<String> origins = new ArrayList<>();
  }

  Total(Kind kind) {
    this.kind = kind;
  }

  @Override
  public Slices createAccumulator() {
    return new Slices();
  }

  public void accumulate(Slices slices, Object value, Object slice) {
    if (value == null && kind != Kind.FIRST && kind != Kind.LAST) {
      return;
    }
    Part row = new Part();
    row.count = 1;
    row.picked = value;
    if (value instanceof Long number) {
      row.whole = BigInteger.valueOf(number);
    } else if (value instanceof Double number) {
      row.sum = number;
      row.mean = number;
    } else if (kind == Kind.GROUP_ORIGIN || kind == Kind.MATCH_ORIGIN) {
      row.origins.add((String) value);
    }
    add(slices.parts.computeIfAbsent(((Number) slice).longValue(), end -> new Part()), row);
  }

  public void merge(Slices slices, Iterable<Slices> others) {
    for (Slices other : others) {
      other.parts.forEach(
          (end, part) -> add(slices.parts.computeIfAbsent(end, unseen -> new Part()), part));
    }
  }

  private void add(Part total, Part later) {
    boolean replaces =
        total.count == 0
            || switch (kind) {
              case MIN -> Kernel.compare(later.picked, total.picked) < 0;
              case MAX -> Kernel.compare(later.picked, total.picked) > 0;
              default -> kind != Kind.FIRST && kind != Kind.FIRST_NOT_NULL;
            };
    if (replaces) {
      total.picked = later.picked;
    }
    // Chan's update, in the very order of operations that the protocol gives.
    double gap = later.mean - total.mean;
    double share = (double) later.count / (total.count + later.count);
    total.squares += later.squares + gap * (gap * total.count * share);
    total.mean += gap * share;
    total.count += later.count;
    total.sum += later.sum;
    total.whole = total.whole.add(later.whole);
    total.origins.addAll(
        later.origins.subList(
            0, Math.min(later.origins.size(), Origin.MAX_ROWS - total.origins.size())));
  }

  /** A sum that overflows is null. */
  @Override
  public Object getValue(Slices slices) {
    Part total = new Part();
    slices.parts.values().forEach(part -> add(total, part));
    long freedom = total.count - (kind == Kind.VAR_SAMP || kind == Kind.STDDEV_SAMP ? 1 : 0);
    if (freedom <= 0) {
      return null;
    }
    return switch (kind) {
      case SUM -> total.picked instanceof Double ? (Object) total.sum : narrowed(total.whole);
      case MEAN -> total.sum / total.count;
      case VAR_SAMP, VAR_POP -> total.squares / freedom;
      case STDDEV_SAMP, STDDEV_POP -> Math.sqrt(total.squares / freedom);
      case GROUP_ORIGIN -> cited(total.origins);
      case MATCH_ORIGIN -> {
        // The last row comes second, so that a long match still cites what completed it.
        total.origins.remove(total.origins.size() - 1);
        total.origins.add(Math.min(1, total.origins.size()), (String) total.picked);
        yield cited(total.origins);
      }
      default -> total.picked;
    };
  }

  private static Long narrowed(BigInteger sum) {
    return sum.bitLength() < Long.SIZE ? sum.longValue() : null;
  }

  private static String cited(List<String> origins) {
    return origins.stream().map(Origin::parse).reduce(Origin::citing).orElseThrow().toString();
  }

  @Override
  public TypeInference getTypeInference(DataTypeFactory types) {
    return TypeInference.newBuilder()
        .accumulatorTypeStrategy(TypeStrategies.explicit(types.createRawDataType(Slices.class)))
        .outputTypeStrategy(TypeStrategies.forceNullable(TypeStrategies.argument(0)))
        .build();
  }
}
