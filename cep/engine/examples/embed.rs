use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampSecondArray};
use citypro_engine::{Catalog, Engine, Feed, Rows, Watermark, compile};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let batch = RecordBatch::try_from_iter([
        ("ts", Arc::new(TimestampSecondArray::from(vec![10, 20, 30])) as ArrayRef),
        ("caller", Arc::new(StringArray::from(vec!["555-0100"; 3]))),
    ])?;
    let mut catalog = Catalog::default();
    catalog.add_feed(Feed {
        name: "calls".into(),
        schema: batch.schema(),
        time_column: "ts".into(),
        late_horizon: None,
    });

    let sql = "SELECT caller, COUNT(*) AS calls FROM TUMBLE(calls, ts, INTERVAL '1' MINUTE)
               GROUP BY caller, window_end HAVING COUNT(*) >= 3";
    let mut engine = Engine::new();
    engine.add_rule("repeat_caller", compile(sql, &catalog)?, None)?;

    // Nothing is final until the watermark reaches the end of the minute.
    let early = engine.push("calls", Rows { edge: "exchange", first_sequence: 0, batch: &batch, timeliness: None });
    assert!(early.is_empty());
    let outputs = engine.advance("calls", Watermark::at(60_000_000));
    assert_eq!(outputs[0].evidence(0).len(), 3);
    println!("{}", arrow::util::pretty::pretty_format_batches(&[outputs[0].rows.clone()])?);
    Ok(())
}
