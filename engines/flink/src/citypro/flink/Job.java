package citypro.flink;

import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;

/** Has Flink plan a translated rule. */
final class Job {
  private static final Map<String, String> DEFAULTS =
      Map.of(
          "parallelism.default",
          "1",
          "execution.buffer-timeout.interval",
          "50ms",
          "state.backend.type",
          "hashmap");

  /** Results depend on these, so `--set` cannot change them. */
  private static final Map<String, String> FIXED =
      Map.of(
          "execution.runtime-mode", "streaming",
          "restart-strategy.type", "none",
          "pipeline.object-reuse", "false",
          "table.local-time-zone", "UTC",
          "table.optimizer.agg-phase-strategy", "ONE_PHASE",
          "table.optimizer.distinct-agg.split.enabled", "false",
          "table.exec.mini-batch.enabled", "false",
          "table.exec.interval-join.min-cleanup-interval", "0ms");

  /** A table with no rowtime would swallow its watermarks. */
  private static final Schema WITH_ROWTIME =
      Schema.newBuilder()
          .columnByMetadata(Translation.ROWTIME, DataTypes.TIMESTAMP_LTZ(3), "rowtime")
          .watermark(Translation.ROWTIME, "SOURCE_WATERMARK()")
          .build();

  private Job() {}

  static JobGraph plan(String name, Translation rule, Link link, Configuration chosen) {
    Configuration settings = Configuration.fromMap(DEFAULTS);
    settings.addAll(chosen);
    FIXED.forEach(settings::setString);
    settings.setString("pipeline.name", "CityPro: " + name);
    StreamExecutionEnvironment streams = new StreamExecutionEnvironment(settings);
    StreamTableEnvironment tables = StreamTableEnvironment.create(streams);
    addFunctions(tables);

    FeedSource source = new FeedSource(link, rule.inputs());
    DataStream<Row> arrivals =
        streams
            .fromSource(source, WatermarkStrategy.noWatermarks(), "feeds", rule.inputs().rowType())
            .setParallelism(1);
    tables.createTemporaryView(Translation.INPUT, arrivals, WITH_ROWTIME);
    for (Translation.Stage stage : rule.stages()) {
      tables.createTemporaryView(
          stage.name(), timed(tables, stage.sql(), stage.timing()), WITH_ROWTIME);
    }
    Relation results = rule.results();
    timed(tables, results.sql(), new Timeline.Settings(results.lag(), 0, 0, false))
        .sinkTo(new ResultSink(link))
        .name("results")
        .setParallelism(1);
    return streams.getStreamGraph().getJobGraph();
  }

  private static void addFunctions(StreamTableEnvironment tables) {
    tables.createTemporarySystemFunction(Kernel.Micros.SQL_NAME, new Kernel.Micros());
    for (Kernel kernel : Kernel.values()) {
      tables.createTemporarySystemFunction(kernel.sqlName(), new Kernel.Call(kernel));
    }
    for (Total.Kind kind : Total.Kind.values()) {
      tables.createTemporarySystemFunction(kind.sqlName(), new Total(kind));
    }
  }

  private static DataStream<Row> timed(
      StreamTableEnvironment tables, String sql, Timeline.Settings timing) {
    DataStream<Row> rows = tables.toDataStream(tables.sqlQuery(sql));
    return rows.transform("timeline", rows.getType(), new Timeline(timing)).setParallelism(1);
  }
}
