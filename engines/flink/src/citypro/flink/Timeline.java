package citypro.flink;

import java.io.Serializable;
import java.util.Comparator;
import java.util.PriorityQueue;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.types.Row;

/**
 * Makes each row's event time its Flink timestamp, and if asked puts rows in order of time and
 * origin.
 *
 * <p>Flink counts time in milliseconds and CityPro in microseconds, so one stands for the other,
 * and no time is rounded. What it holds is not checkpointed: a run that fails is started again from
 * the broker.
 */
final class Timeline extends AbstractStreamOperator<Row>
    implements OneInputStreamOperator<Row, Row> {
  private static final long serialVersionUID = 1;

  /**
   * A watermark beyond this says that the feeds have ended, however much an operator has taken off
   * it.
   */
  private static final long END = 1L << 62;

  private final Settings settings;
  private transient PriorityQueue<Row> held;
  private long passed = Long.MIN_VALUE;

  /**
   * `lag` is as {@link Relation} has it. `epoch` is added to every time that Flink is given. Its
   * watermark is `delay` behind its rows.
   */
  record Settings(long lag, long delay, long epoch, boolean sorts) implements Serializable {}

  Timeline(Settings settings) {
    this.settings = settings;
  }

  @Override
  public void open() {
    held =
        new PriorityQueue<>(
            Comparator.comparingLong(Timeline::time)
                .thenComparing(row -> (String) row.getField(1)));
  }

  @Override
  public void processElement(StreamRecord<Row> element) {
    Row row = element.getValue();
    if (time(row) <= passed) {
      // Flink would drop it in silence.
      throw new IllegalStateException(
          "a row of time " + time(row) + " came after the watermark " + passed);
    } else if (settings.sorts) {
      held.add(row);
    } else {
      emit(row);
    }
  }

  @Override
  public void processWatermark(Watermark watermark) {
    boolean hasEnded = watermark.getTimestamp() > END;
    if (watermark.getTimestamp() < -END) {
      return;
    }
    passed = hasEnded ? Long.MAX_VALUE : watermark.getTimestamp() - settings.lag;
    while (!held.isEmpty() && time(held.peek()) <= passed) {
      emit(held.poll());
    }
    output.emitWatermark(
        new Watermark(hasEnded ? passed : passed - settings.delay + settings.epoch));
  }

  private void emit(Row row) {
    output.collect(new StreamRecord<>(row, time(row) + settings.epoch));
  }

  private static long time(Row row) {
    return (Long) row.getField(0);
  }
}
