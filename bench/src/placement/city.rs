//! The feeds, rows and rules that the workers run.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMicrosecondArray};
use citypro_broker::Envelope;
use citypro_broker::envelope::{Change, Mark};
use citypro_model::lateness::Timeliness;
use citypro_model::position::Stamp;
use citypro_model::schema::UTC;
use citypro_model::time::{MICROS_PER_SECOND, Watermark};
use rand::RngExt;
use rand::rngs::StdRng;

pub const EDGE: &str = "city";

/// `{a}` and `{b}` stand for feeds. They seldom match, as alerting rules seldom do.
const FORMS: [(&str, &str); 6] = [
    ("filter", "SELECT id FROM {a} WHERE level < {percent} AND MOD(id * 7 + sensor, 9973) = 0"),
    ("window", "SELECT sensor, AVG(level) AS mean FROM TUMBLE({a}, at, INTERVAL '2' SECOND) WHERE level < {percent}
                GROUP BY sensor, window_start HAVING MAX(id) < 500"),
    ("session", "SELECT sensor FROM SESSION({a} PARTITION BY sensor, at, INTERVAL '0.1' SECOND) WHERE level < {percent}
                 GROUP BY sensor, window_start, window_end HAVING MAX(id) < 500"),
    ("sliding", "SELECT id FROM {a} WHERE level < {percent} QUALIFY
                 SUM(id) OVER (PARTITION BY sensor ORDER BY at RANGE BETWEEN INTERVAL '3' SECOND PRECEDING AND CURRENT ROW) < 500"),
    ("pattern", "CREATE VIEW low AS SELECT * FROM {a} WHERE level < {percent};
                 SELECT sensor FROM low MATCH_RECOGNIZE (PARTITION BY sensor ORDER BY at MEASURES C.id AS id
                 PATTERN (A B C) WITHIN INTERVAL '3' SECOND DEFINE B AS B.level > A.level, C AS C.id < 500)"),
    ("join", "SELECT a.id FROM {a} AS a JOIN {b} AS b ON a.id = b.id AND b.at BETWEEN a.at AND a.at + INTERVAL '2' SECOND
              WHERE a.level < {percent} AND b.level < {percent}"),
];

/// The rows that a rule's first condition lets through. Its plan does not show this, and only measuring does.
const PERCENTS: [u32; 3] = [10, 40, 100];

pub const KINDS: usize = FORMS.len() * PERCENTS.len();

pub fn kind_name(kind: usize) -> String {
    format!("{}, {}% of rows", FORMS[kind / PERCENTS.len()].0, PERCENTS[kind % PERCENTS.len()])
}

pub fn sql(kind: usize, feeds: &[usize]) -> String {
    let form = FORMS[kind / PERCENTS.len()].1.replace("{percent}", &PERCENTS[kind % PERCENTS.len()].to_string());
    feeds.iter().zip(["{a}", "{b}"]).fold(form, |sql, (feed, mark)| sql.replace(mark, &feed_name(*feed)))
}

pub fn feed_name(feed: usize) -> String {
    format!("feed{feed}")
}

pub fn contract(feed: usize) -> String {
    let numbers = ["id", "sensor", "level"].map(|name| format!("{{ name = '{name}', type = 'int' }}")).join(", ");
    format!("feed = '{}'\ntime = 'at'\nfields = [{{ name = 'at', type = 'timestamp' }}, {numbers}]", feed_name(feed))
}

/// The rows of the second before `now`.
pub fn message(first_sequence: u64, rows: usize, now: i64, random: &mut StdRng) -> anyhow::Result<Envelope> {
    let times = (0..rows as i64).map(|row| now - MICROS_PER_SECOND + row * MICROS_PER_SECOND / rows as i64);
    let times: ArrayRef = Arc::new(TimestampMicrosecondArray::from_iter_values(times).with_timezone(UTC));
    let numbers = [("id", 1_000_000), ("sensor", 20), ("level", 100)].map(|(name, limit)| {
        (name, Arc::new(Int64Array::from_iter_values((0..rows).map(|_| random.random_range(0..limit)))) as ArrayRef)
    });
    let mark = Mark { timeliness: Timeliness::OnTime, change: Change::Insert, received_at: now, load: 0 };
    let stamp = Stamp {
        edge: EDGE.into(),
        generation: 1,
        first_sequence,
        watermark: Watermark::at(now),
        clock: Watermark::at(now),
    };
    let batch = RecordBatch::try_from_iter([("at", times)].into_iter().chain(numbers))?;
    Ok(Envelope { rows: batch, marks: vec![mark; rows], ..Envelope::empty(stamp) })
}
