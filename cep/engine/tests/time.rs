//! When results come, and which rows count.

use crate::bench::{Bench, at, lines};

const THREE_IN_A_MINUTE: &str = "SELECT window_start, COUNT(*) FROM TUMBLE(calls, ts, INTERVAL '1' MINUTE)
                                 GROUP BY window_start, window_end HAVING COUNT(*) >= 3";
const PER_MINUTE: &str = "SELECT window_start, COUNT(*) FROM TUMBLE(calls, ts, INTERVAL '1' MINUTE)
                          WHERE kind = 'severe' GROUP BY window_start, window_end";
const UNANSWERED: &str = "SELECT kind FROM calls AS c WHERE NOT EXISTS (SELECT 1 FROM dispatches AS d
                          WHERE d.kind = c.kind AND d.ts BETWEEN c.ts AND c.ts + INTERVAL '600' SECOND)";
const PAIRS: &str = "SELECT c.ts, d.ts FROM calls AS c JOIN dispatches AS d
                     ON d.kind = c.kind AND d.ts BETWEEN c.ts AND c.ts + INTERVAL '10' MINUTE";

fn city(settings_of_calls: &str) -> Bench {
    Bench::default().feed("calls", "kind:text", settings_of_calls).feed("dispatches", "kind:text", "")
}

#[test]
fn a_window_closes_once_at_the_first_heartbeat_past_its_end_and_lateness() {
    let mut bench = city("").rule("rule", THREE_IN_A_MINUTE);
    assert!(bench.send("calls", "10:00:10,x | 10:00:20,x | 10:00:30,x").is_empty());
    assert!(bench.heartbeat("calls", "10:01:04.999").is_empty());
    let alerts = bench.heartbeat("calls", "10:01:05");
    assert_eq!((lines(&alerts), alerts[0].time(0)), (vec!["10:00:00,3".into()], at("10:01:00")));
    assert!(bench.heartbeat("calls", "10:05:00").is_empty());
}

#[test]
fn a_feed_that_is_connected_but_has_never_sent_a_row_holds_no_window_open() {
    let sql = "CREATE VIEW both AS SELECT * FROM calls UNION ALL SELECT * FROM dispatches;
               SELECT window_end, COUNT(*) FROM TUMBLE(both, ts, INTERVAL '1' MINUTE) GROUP BY window_end";
    let mut bench = city("").rule("rule", sql);
    assert!(bench.send("calls", "10:00:10,x | 10:01:10,x").is_empty(), "the other feed may just be unreachable");
    assert_eq!(lines(&bench.heartbeat("dispatches", "10:01:10")), ["10:01:00,1"]);
}

#[test]
fn rows_that_a_filter_drops_still_move_time() {
    let mut bench = city("").rule("rule", PER_MINUTE);
    assert_eq!(lines(&bench.send("calls", "10:00:10,severe | 10:00:40,minor | 10:01:30,minor")), ["10:00:00,1"]);
}

#[test]
fn a_row_from_the_future_makes_no_other_row_late_unless_the_watermark_follows_it() {
    let mut bench = city("").rule("rule", PER_MINUTE);
    let batch = &crate::bench::table("ts:timestamp, kind:text", "2025-03-05T10:00:00Z,severe");
    let timeliness = Some(&[citypro_engine::Timeliness::Late][..]);
    bench.engine.push("calls", citypro_engine::Rows { edge: "edge", first_sequence: 99, batch, timeliness });
    assert_eq!(bench.run(&[("calls", &["10:00:01,severe"; 10].join("|"))]), ["10:00:00,10"]);
}

#[test]
fn a_row_within_lateness_counts_and_a_later_one_does_not_reopen_its_window() {
    let mut bench = city("lateness = '10s'").rule("rule", PER_MINUTE);
    let arrivals = ["10:00:50", "10:01:05", "10:00:55", "10:01:20", "10:00:58"];
    let results = arrivals.map(|time| lines(&bench.send("calls", &format!("{time},severe"))).join(" "));
    assert_eq!(results, ["", "", "", "10:00:00,2", ""]);
    assert_eq!(lines(&bench.end()), ["10:01:00,2"]);
}

#[test]
fn a_backlog_is_joined_in_full_however_far_the_other_feed_has_run_ahead() {
    let mut bench = city("").rule("rule", PAIRS);
    bench.send("dispatches", "01:02:00,x");
    bench.heartbeat("dispatches", "23:00:00");
    assert_eq!(lines(&bench.send("calls", "01:00:00,x")), ["01:00:00,01:02:00"]);
}

#[test]
fn an_absence_fires_at_its_deadline_and_the_same_live_as_replayed() {
    let mut live = city("").rule("rule", UNANSWERED);
    live.send("calls", "10:00:00,A | 10:00:03,B");
    live.send("dispatches", "10:05:33,B");
    assert!(live.heartbeat("dispatches", "10:10:05").is_empty(), "a dispatch at the deadline would still count");
    let alerts = live.heartbeat("dispatches", "10:10:06");
    assert_eq!((lines(&alerts), alerts[0].time(0)), (vec!["A".into()], at("10:10:00")));
    assert!(live.end().is_empty());

    let mut replayed = city("").rule("rule", UNANSWERED);
    replayed.send("dispatches", "10:05:33,B");
    replayed.send("calls", "10:00:00,A | 10:00:03,B");
    assert_eq!(replayed.end()[0].digest(0), alerts[0].digest(0));
}

#[test]
fn watermarks_pass_from_one_rule_to_another_that_reads_it() {
    let major = "SELECT window_end AS declared_at FROM TUMBLE(calls, ts, INTERVAL '1' MINUTE) GROUP BY window_end HAVING COUNT(*) >= 2";
    let unattended = "SELECT 'no ambulance', declared_at FROM major_fire WHERE NOT EXISTS
                      (SELECT 1 FROM dispatches WHERE ts BETWEEN declared_at AND declared_at + INTERVAL '5' MINUTE)";
    let mut bench = city("").rule("major_fire", major).rule("unattended", unattended);
    bench.send("calls", "10:00:10,fire | 10:00:20,fire");
    assert_eq!(lines(&bench.heartbeat("calls", "10:01:05")), ["10:01:00"]);
    assert_eq!(lines(&bench.heartbeat("dispatches", "10:06:06")), ["no ambulance,10:01:00"]);
}

#[test]
fn a_local_day_is_25_hours_in_november_and_23_in_march() {
    let sql = "SELECT window_start, TIMESTAMPDIFF(HOUR, window_start, window_end), COUNT(*)
               FROM TUMBLE(calls, ts, INTERVAL '1' DAY, 'America/Los_Angeles') GROUP BY window_start, window_end";
    let rows = "2025-03-09 02:30:00,x | 2025-11-02 00:00:00,x | 2025-11-02 01:30:00,x | 2025-11-02 23:59:59,x | 2025-11-03 00:00:00,x";
    assert_eq!(
        city("timezone = 'America/Los_Angeles'").rule("rule", sql).run(&[("calls", rows)]),
        ["2025-03-09T08:00:00Z,23,1", "2025-11-02T07:00:00Z,25,3", "2025-11-03T08:00:00Z,24,1"]
    );
}

#[test]
fn a_repeated_local_hour_puts_each_row_in_a_window_that_holds_it() {
    let sql = "SELECT ts >= window_start AND ts < window_end FROM TUMBLE(calls, ts, INTERVAL '20' MINUTE, 'America/Los_Angeles')";
    let rows = ["08:10", "08:50", "09:00", "09:10", "09:50", "10:00"].map(|time| format!("2025-11-02T{time}:00Z,x"));
    assert_eq!(city("").rule("rule", sql).run(&[("calls", &rows.join("|"))]), ["true"; 6]);
}

#[test]
fn a_report_filed_within_the_late_horizon_pairs_but_enters_no_window() {
    let results = |settings| {
        let mut bench = city(settings).rule("pairs", PAIRS).rule("counts", PER_MINUTE);
        bench.send("dispatches", "01:02:00,severe | 09:00:00,other");
        bench.run(&[("calls", "09:00:00,minor"), ("calls", "01:00:00,severe")])
    };
    assert_eq!(results("late_horizon = '1d'"), ["01:00:00,01:02:00"]);
    assert!(results("late_horizon = '1h'").is_empty());
    assert!(results("").is_empty());
}

#[test]
fn a_window_over_windows_closes_with_the_last_of_them() {
    let sql = format!(
        "CREATE VIEW minutes (started, calls) AS {PER_MINUTE};
         SELECT window_end, MAX(calls) FROM TUMBLE(minutes, started, INTERVAL '5' MINUTE) GROUP BY window_end"
    );
    let mut bench = city("").rule("rule", &sql);
    bench.send("calls", "10:00:10,severe | 10:04:10,severe | 10:04:20,severe");
    assert!(bench.heartbeat("calls", "10:05:04").is_empty());
    assert_eq!(lines(&bench.heartbeat("calls", "10:05:05")), ["10:05:00,2"]);
}

#[test]
fn ticks_follow_the_watermark_through_a_silence() {
    let sql = "SELECT tick FROM TICKS(calls, ts, INTERVAL '1' MINUTE)
               WHERE NOT EXISTS (SELECT 1 FROM calls WHERE ts > tick - INTERVAL '1' MINUTE AND ts <= tick)";
    let mut bench = city("").rule("rule", sql);
    assert!(bench.heartbeat("calls", "09:00:00").is_empty(), "ticks start at the first row");
    assert!(bench.send("calls", "10:00:10,x | 10:01:30,x").is_empty());
    assert_eq!(lines(&bench.heartbeat("calls", "10:04:30")), ["10:03:00", "10:04:00"]);
    assert!(bench.end().is_empty());
}
