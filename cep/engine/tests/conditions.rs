//! Conditions, in what the law's random cases leave out: late rows, tables, budgets and refusals.

use arrow::array::RecordBatch;
use citypro_engine::{Catalog, Engine, Feed, Movement, Output, Rows, Timeliness, Versions, Watermark, compile};

use crate::bench::{at, lines, table};

const UNITS: &str = "ts:timestamp, unit:text, district:text, fuel:float";
const VERSIONS: &str = "changed:timestamp, _change:text, id:int, ts:timestamp, status:text";
const NO_UNIT: &str = "SELECT district FROM districts AS d WHERE NOT EXISTS (SELECT 1 FROM LATEST(units) AS u WHERE u.district = d.district)";

fn catalog() -> Catalog {
    let feed = |name: &str, rows: RecordBatch, time: &str| Feed {
        name: name.into(),
        schema: rows.schema(),
        time_column: time.into(),
        late_horizon: None,
    };
    let mut catalog = Catalog::default();
    catalog.allow_conditions();
    catalog.add_feed(feed("units", table(UNITS, "10:00:00,A1,Hill,1"), "ts"));
    catalog.set_entity("units", vec!["unit".into()]);
    catalog.add_feed(feed("calls", table("ts:timestamp, id:int, status:text", "10:00:00,1,open"), "ts"));
    let stream = feed("revisions", table(VERSIONS, "10:00:00,insert,1,2025-03-04T10:00:00Z,open"), "changed");
    catalog.add_versions("calls", Versions { stream, key: vec!["id".into()], disorder: 60_000_000 });
    catalog.add_table("districts", table("district:text", "Hill|Port"));
    catalog
}

struct Running {
    engine: Engine,
    sent: u64,
}

impl Running {
    fn new(sql: &str) -> Self {
        let mut engine = Engine::new();
        engine.add_rule("rule", compile(sql, &catalog()).unwrap(), None).unwrap();
        Self { engine, sent: 0 }
    }

    /// Every row is marked as too late for other rules. Gives the moves before `until`.
    fn send(&mut self, feed: &str, rows: &str, until: &str) -> Vec<String> {
        let batch = &table(if feed == "units" { UNITS } else { VERSIONS }, rows);
        let marks = vec![Timeliness::Late; batch.num_rows()];
        let rows = Rows { edge: "edge", first_sequence: self.sent, batch, timeliness: Some(&marks) };
        self.sent += batch.num_rows() as u64;
        assert!(self.engine.push(feed, rows).is_empty());
        self.advance(feed, until)
    }

    fn advance(&mut self, feed: &str, until: &str) -> Vec<String> {
        moves(&self.engine.advance(feed, Watermark::at(at(until))))
    }

    fn state_bytes(&self) -> u64 {
        self.engine.status("rule").unwrap().state_bytes
    }
}

/// Each as its minute, its sign and its values.
fn moves(outputs: &[Output]) -> Vec<String> {
    let spell = |output: &Output, row| {
        let sign = if output.movement(row) == Some(Movement::Enter) { '+' } else { '-' };
        let mut alone = output.clone();
        alone.rows = output.rows.slice(row, 1);
        format!("{} {sign}{}", (output.time(row) - at("10:00:00")) / 60_000_000, lines(&[alone])[0])
    };
    outputs.iter().flat_map(|output| (0..output.rows.num_rows()).map(move |row| spell(output, row))).collect()
}

#[test]
fn a_late_row_applies_at_the_watermark_unless_a_newer_one_stands() {
    let mut rule = Running::new("SELECT unit, district FROM LATEST(units)");
    assert_eq!(rule.send("units", "10:02:00,A1,Hill,1", "10:05:00"), ["2 +A1,Hill"]);
    assert_eq!(rule.send("units", "10:01:00,A1,Port,1|10:01:00,A2,Port,1", "10:06:00"), ["5 +A2,Port"]);
    assert_eq!(rule.send("units", "10:03:00,A1,Port,1", "10:07:00"), ["6 +A1,Port", "6 -A1,Hill"]);
}

#[test]
fn an_older_revision_does_not_reopen_a_call_and_closed_calls_are_then_forgotten() {
    let mut rule = Running::new("SELECT id FROM calls WHERE status = 'open'");
    assert_eq!(
        rule.send("revisions", "10:00:00,insert,1,,open|10:02:00,update,1,,closed", "10:02:30"),
        ["0 +1", "2 -1"]
    );
    assert_eq!(rule.send("revisions", "10:01:00,update,1,,open", "10:02:40"), [""; 0]);
    assert!(rule.state_bytes() > 0);
    assert_eq!(rule.advance("revisions", "10:04:00"), [""; 0]);
    assert_eq!(rule.state_bytes(), 0);
}

#[test]
fn all_state_goes_with_the_rows_that_it_was_made_of() {
    let mut rule = Running::new(
        "SELECT a.status, COUNT(b.id) AS n, MAX(a.id) AS top FROM calls AS a LEFT JOIN calls AS b ON b.status = a.status AND b.id > a.id
         WHERE CURRENT_TIMESTAMP < a.ts + INTERVAL '1' DAY GROUP BY a.status ORDER BY n DESC LIMIT 1",
    );
    let opened = "10:00:00,insert,1,2025-03-04T10:00:00Z,open|10:00:00,insert,2,2025-03-04T10:00:00Z,open";
    assert_eq!(rule.send("revisions", opened, "10:01:00"), ["0 +open,1,2"]);
    assert_eq!(rule.send("revisions", "10:01:00,delete,1,,|10:01:00,delete,2,,", "10:09:00"), ["1 -open,1,2"]);
    assert_eq!(rule.state_bytes(), 0);
}

#[test]
fn the_latest_of_an_updating_feed_falls_back_when_its_row_is_deleted() {
    let mut rule = Running::new("SELECT id FROM LATEST(calls PARTITION BY status)");
    let rows =
        "10:00:00,insert,1,2025-03-04T09:00:00Z,open|10:01:00,insert,2,2025-03-04T09:30:00Z,open|10:02:00,delete,2,,";
    assert_eq!(rule.send("revisions", rows, "10:03:00"), ["0 +1", "1 +2", "1 -1", "2 +1", "2 -2"]);
}

#[test]
fn a_condition_can_begin_before_any_row_and_follows_its_table() {
    let mut rule = Running::new(NO_UNIT);
    assert_eq!(rule.advance("units", "10:01:00"), [""; 0]);
    assert!(rule.engine.begin_rule("rule", at("10:01:00")).is_empty());
    rule.engine.replace_table("districts", table("district:text", "Hill|Quay"), at("10:03:00")).unwrap();
    assert_eq!(
        rule.send("units", "10:02:00,A1,Hill,1", "10:04:00"),
        ["1 +Hill", "1 +Port", "2 -Hill", "3 +Quay", "3 -Port"]
    );
}

#[test]
fn a_sum_keeps_no_trace_of_a_value_that_has_left() {
    let mut rule = Running::new("SELECT SUM(fuel) = 0.1 AS is_exact FROM LATEST(units)");
    let rows = "10:00:00,A1,Hill,0.1|10:01:00,A2,Hill,1e18|10:02:00,A2,Hill,0";
    assert_eq!(rule.send("units", rows, "10:03:00"), ["0 +true", "1 +false", "1 -true", "2 +true", "2 -false"]);
}

#[test]
fn a_group_cites_the_rows_that_are_in_it_now() {
    let mut rule = Running::new("SELECT COUNT(*) AS units FROM LATEST(units) WHERE district = 'Hill'");
    rule.send("units", "10:00:00,A1,Hill,1|10:00:00,A2,Hill,1|10:01:00,A1,Port,1", "10:01:00");
    let outputs = rule.engine.advance("units", Watermark::END);
    assert_eq!(moves(&outputs), ["1 +1", "1 -2"]);
    assert_eq!(Vec::from_iter(outputs[0].evidence(0).iter().map(|row| row.sequence)), [1]);
}

#[test]
fn a_condition_over_its_budget_stops_and_forgets_nothing_quietly() {
    let mut rule = Running::new(NO_UNIT);
    rule.engine.set_state_budget("rule", Some(100));
    assert_eq!(rule.send("units", "10:00:00,A1,Hill,1", "10:01:00"), [""; 0]);
    assert!(rule.engine.stopped().any(|(_, cause)| cause.contains("budget")));
}

#[test]
fn a_result_is_known_by_the_columns_that_outlast_its_changes() {
    let key = |sql| compile(sql, &catalog()).unwrap().identity().columns;
    assert_eq!(key("SELECT status, id FROM calls"), ["id"]);
    assert_eq!(key("SELECT district, COUNT(*) AS n FROM LATEST(units) GROUP BY district"), ["district"]);
    assert_eq!(key("SELECT status FROM calls"), ["status"]);
}

#[test]
fn versions_are_events_and_first_versions_are_the_feed_itself() {
    let plan = |sql| compile(sql, &catalog()).unwrap();
    let counted = plan("SELECT COUNT(*) FROM TUMBLE(VERSIONS(calls), changed, INTERVAL '1' HOUR) GROUP BY window_end");
    assert_eq!((counted.is_condition(), counted.feeds()), (false, &["revisions".to_owned()][..]));

    let (mut plain, sql) = (catalog(), "SELECT id, LAG(status) OVER (ORDER BY ts) FROM calls");
    let schema = table("ts:timestamp, id:int, status:text", "10:00:00,1,open").schema();
    plain.add_feed(Feed { name: "calls".into(), schema, time_column: "ts".into(), late_horizon: None });
    let viewed = format!(
        "CREATE VIEW now_open AS SELECT * FROM calls; CREATE VIEW calls AS SELECT * FROM FIRST_VERSIONS(calls); {sql}"
    );
    assert_eq!(plan(&viewed).fingerprint(), compile(sql, &plain).unwrap().fingerprint());
}

#[test]
fn what_a_condition_cannot_do_is_refused_with_what_to_write_instead() {
    for (sql, advice) in [
        ("SELECT 1 FROM TUMBLE(calls, ts, INTERVAL '1' HOUR) GROUP BY window_end", "FIRST_VERSIONS(calls)"),
        ("SELECT LAG(status) OVER (ORDER BY ts) FROM calls", "FIRST_VERSIONS(calls)"),
        ("SELECT 1 FROM units ASOF JOIN calls MATCH_CONDITION (units.ts >= calls.ts)", "VERSIONS(calls)"),
        ("SELECT * FROM calls MATCH_RECOGNIZE (ORDER BY ts PATTERN (A) DEFINE A AS TRUE)", "VERSIONS(calls)"),
        ("SELECT 1 FROM calls JOIN units ON unit = status", "nothing ends the rows of `units`"),
        ("SELECT 1 FROM units WHERE CURRENT_TIMESTAMP > ts", "nothing ends the rows of `units`"),
        ("SELECT CURRENT_TIMESTAMP - ts FROM calls", "can only be compared"),
        ("SELECT 1 FROM calls WHERE CURRENT_TIMESTAMP > id", "is compared with"),
        ("SELECT 1 FROM calls WHERE ts > CURRENT_TIMESTAMP - INTERVAL '1' MONTH", "length of time"),
        ("SELECT 1 FROM LATEST(calls)", "LATEST(calls PARTITION BY field)"),
        ("SELECT 1 FROM LATEST(unit)", "did you mean `units`?"),
        ("SELECT 1 FROM VERSIONS(units)", "never revised"),
        ("SELECT id FROM calls LIMIT 3", "add ORDER BY"),
        ("SELECT LAST_VALUE(status) FROM calls", "MAX_BY"),
    ] {
        let message = compile(sql, &catalog()).map(drop).expect_err(sql).to_string();
        assert!(message.contains(advice), "{sql}: {message}");
    }
}
