//! Random feeds, and random ways for their rows to reach the engine.

use std::sync::Arc;

use arrow::array::{Array, TimestampMicrosecondArray};
use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, StringArray, StructArray};
use arrow::datatypes::Float64Type;
use arrow::util::display::array_value_to_string;
use citypro_engine::{Catalog, Engine, Feed, Output, RowRef, Rows, RuleStatus, compile};
use citypro_model::schema::{UTC, point_fields};
use citypro_model::time::Watermark;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::bench::table;

pub const SECOND: i64 = 1_000_000;
const LATENESS: i64 = 4 * SECOND;

/// Small ranges make for ties, nulls and rows on boundaries.
#[derive(Debug, Clone)]
pub struct Event {
    /// Rises with feed, edge and arrival, so that `ORDER BY ts, id` is the order of the law.
    pub id: i64,
    pub ts: i64,
    pub k: Option<&'static str>,
    pub x: Option<i64>,
    v: Option<f64>,
    place: Option<(f64, f64)>,
}

impl Event {
    /// What it does when its feed is read as the versions of rows.
    pub fn change(&self) -> &'static str {
        if self.id % 5 == 3 { "delete" } else { "update" }
    }
}

/// Feeds `a` and `b`, each from two edges, and a table `t`.
pub struct World {
    /// Each edge's rows in order of arrival, which is out of order by no more than the lateness.
    edges: Vec<(&'static str, &'static str, Vec<Event>)>,
    pub table: RecordBatch,
}

pub struct Results {
    pub rows: Vec<String>,
    pub identities: Vec<([u8; 16], Vec<RowRef>)>,
}

impl World {
    pub fn random(dice: &mut StdRng, most_rows: usize) -> Self {
        let edges = [("a", "east"), ("a", "west"), ("b", "east"), ("b", "west")].into_iter().zip(1..).map(
            |((feed, edge), number)| {
                // Starting before the epoch tries the rounding of negative times.
                let mut clock = -20 * SECOND;
                let events = (0..dice.random_range(most_rows / 3..=most_rows)).map(|sequence| {
                    clock += [0, 0, 1, 1, 2, 3, 9].choose(dice).unwrap() * SECOND;
                    let mut maybe =
                        |values: std::ops::Range<i64>| dice.random_bool(0.9).then(|| dice.random_range(values));
                    let (k, x, v, lon, lat) =
                        (maybe(0..3), maybe(0..6), maybe(-20..80), maybe(-40..40), maybe(-30..30));
                    // The points straddle the date line.
                    let lon = lon.map(|lon| lon as f64 * 1e-4).map(|lon| lon - 180.0 * lon.signum());
                    Event {
                        id: number * 1_000 + sequence as i64,
                        ts: clock - dice.random_range(0..=LATENESS / SECOND) * SECOND,
                        k: k.map(|k| ["p", "q", "r"][k as usize]),
                        x,
                        v: v.map(|v| v as f64 / 4.0),
                        place: lon.zip(lat.map(|lat| 60.0 + lat as f64 * 1e-4)),
                    }
                });
                (feed, edge, events.collect())
            },
        );
        let edges = edges.collect();
        let rows = ["p,1", "p,1", "q,4", "s,2", ",3", "r,"].into_iter().filter(|_| dice.random_bool(0.6));
        Self { edges, table: table("k:text, n:int", &rows.chain(["z,0"]).collect::<Vec<_>>().join("|")) }
    }

    pub fn events(&self, feed: &str) -> Vec<Event> {
        self.edges.iter().filter(|edge| edge.0 == feed).flat_map(|edge| edge.2.clone()).collect()
    }

    pub fn catalog(&self) -> Catalog {
        let mut catalog = Catalog::default();
        for name in ["a", "b"] {
            catalog.add_feed(Feed {
                name: name.into(),
                schema: to_batch(&[]).schema(),
                time_column: "ts".into(),
                late_horizon: None,
            });
        }
        catalog.add_table("t", self.table.clone());
        catalog
    }

    /// Interleaves the edges at random, in batches of random sizes, and now and then moves the rule to a new engine.
    pub fn play(&self, sql: &str, catalog: &Catalog, dice: &mut StdRng) -> (Vec<Output>, RuleStatus) {
        let plan = compile(sql, catalog).unwrap_or_else(|error| panic!("{error}\n{sql}"));
        let mut engine = Engine::new();
        engine.add_rule("rule", plan.clone(), None).unwrap();

        let (mut sent, mut outputs) = (vec![0; self.edges.len()], Vec::new());
        let largest_batch = *[1, 3, 8, 100].choose(dice).unwrap();
        while let Some(&index) =
            (0..sent.len()).filter(|index| sent[*index] < self.edges[*index].2.len()).collect::<Vec<_>>().choose(dice)
        {
            let (feed, edge, events) = &self.edges[index];
            let first = sent[index];
            sent[index] = events.len().min(first + dice.random_range(1..=largest_batch));
            let batch = &to_batch(&events[first..sent[index]]);
            outputs.extend(engine.push(feed, Rows { edge, first_sequence: first as u64, batch, timeliness: None }));
            if dice.random_bool(0.8) {
                let edges = self.edges.iter().zip(&sent).filter(|(edge, _)| edge.0 == *feed);
                let watermarks =
                    edges.map(|(edge, sent)| edge.2[..*sent].iter().map(|event| event.ts - LATENESS).max());
                outputs.extend(engine.advance(feed, watermarks.min().flatten().map_or(Watermark::NONE, Watermark::at)));
            }
            if dice.random_bool(0.2) {
                let saved = engine.save("rule").unwrap();
                engine = Engine::new();
                engine.add_rule("rule", plan.clone(), Some(&saved)).unwrap();
            }
        }
        outputs.extend(["a", "b"].into_iter().flat_map(|feed| engine.advance(feed, Watermark::END)));
        (outputs, engine.status("rule").unwrap())
    }

    pub fn stream(&self, sql: &str, dice: &mut StdRng) -> Results {
        let (outputs, status) = self.play(sql, &self.catalog(), dice);
        assert_eq!((status.state_bytes, status.degraded), (0, None), "{sql}");

        let identities = |output: &Output| {
            (0..output.rows.num_rows()).map(|row| (output.digest(row), output.evidence(row))).collect::<Vec<_>>()
        };
        let mut identities: Vec<_> = outputs.iter().flat_map(identities).collect();
        identities.sort();
        Results { rows: spell(outputs.iter().map(|output| &output.rows)), identities }
    }
}

pub fn to_batch(events: &[Event]) -> RecordBatch {
    let axis = |pick: fn((f64, f64)) -> f64| {
        Arc::new(events.iter().map(|event| event.place.map(pick)).collect::<Float64Array>()) as ArrayRef
    };
    let axes = vec![axis(|place| place.0), axis(|place| place.1)];
    let nulls = axes[0].nulls().cloned();
    let columns: [(&str, ArrayRef); 7] = [
        ("id", Arc::new(events.iter().map(|event| event.id).collect::<Int64Array>())),
        (
            "ts",
            Arc::new(
                TimestampMicrosecondArray::from_iter_values(events.iter().map(|event| event.ts)).with_timezone(UTC),
            ),
        ),
        ("k", Arc::new(events.iter().map(|event| event.k).collect::<StringArray>())),
        ("x", Arc::new(events.iter().map(|event| event.x).collect::<Int64Array>())),
        ("v", Arc::new(events.iter().map(|event| event.v).collect::<Float64Array>())),
        ("place", Arc::new(StructArray::new(point_fields(), axes, nulls))),
        ("_change", Arc::new(StringArray::from_iter_values(events.iter().map(Event::change)))),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true))).unwrap()
}

/// Rows as sorted text. Floats are rounded, since a batch may add them in another order.
pub fn spell<'a>(batches: impl Iterator<Item = &'a RecordBatch>) -> Vec<String> {
    let cell = |column: &ArrayRef, row: usize| match column.as_primitive_opt::<Float64Type>() {
        Some(floats) if floats.is_valid(row) => format!("{:.4}", floats.value(row) + 3.21e-5),
        _ => array_value_to_string(column, row).unwrap(),
    };
    let row =
        |batch: &RecordBatch, row| batch.columns().iter().map(|column| cell(column, row)).collect::<Vec<_>>().join(",");
    let mut rows: Vec<String> =
        batches.flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index))).collect();
    rows.sort();
    rows
}
