//! SQL in a contract, changes to one, and rows that broke one.

use citypro_edge::{Shaper, kept_refusals};
use citypro_testing::settles_at;
use serde_json::json;

use crate::harness::{HTTP, Site, contract, lines, reply};

fn with_fields(more: &str) -> String {
    format!("fields = [{{ name = 'id', type = 'int' }}, {{ name = 'at', type = 'timestamp' }}, {more}]")
}

#[tokio::test]
async fn fields_are_computed_and_rows_filtered_and_a_fault_costs_only_its_row() {
    let fields = with_fields("{ name = 'speed', type = 'int' }, { name = 'pace', type = 'int', sql = '3600 / speed' }");
    let site = Site::new(&format!("filter = 'pace < 100'\n{fields}"), HTTP).started();
    let rows: String =
        (1..).zip([60, 0, 10, 120]).map(|(id, speed)| format!("{id},2025-03-01T10:00:00Z,{speed},\n")).collect();
    let reply = site.post(&rows).await;
    assert_eq!(["received", "accepted", "refused", "filtered"].map(|count| reply[count].clone()), [4, 2, 2, 1]);
    assert_eq!((&reply["refusals"][0]["line"], &reply["refusals"][0]["field"]), (&json!(3), &json!("pace")));
    settles_at([60, 30], async || site.city.column("pace")).await;
}

#[test]
fn wrong_sql_in_a_contract_is_refused_with_its_field() {
    let refusal = |sql: &str| {
        Shaper::new(
            &contract(&with_fields(&format!("{{ name = 'x', type = 'text', sql = \"{sql}\" }}"))),
            &Default::default(),
        )
        .err()
        .unwrap()
        .to_string()
    };
    assert!(refusal("idd + 1").starts_with("field `x`: No field named idd"), "{}", refusal("idd + 1"));
    assert!(refusal("now()").contains("the same value each time"));
    for sql in ["(SELECT 1)", "SUM(id)", "1 +", "id id id"] {
        assert!(refusal(sql).starts_with("field `x`: "), "{sql}");
    }
}

#[tokio::test]
async fn an_added_field_keeps_cached_rows_and_rule_state_and_a_changed_type_is_refused() {
    let sql = "SELECT COUNT(*) AS calls FROM TUMBLE(calls, at, INTERVAL '1' MINUTE) GROUP BY window_start, window_end";
    let mut site =
        Site::new(&with_fields(""), &format!("{HTTP}\nbatch_interval = '1h'")).with_rule("count", sql).started();
    site.post(&lines([1], "10:00:00")).await;
    site.kill();
    site.settings.feeds[0].batch_interval = std::time::Duration::from_millis(10);
    site.settings.feeds[0].contract = contract(&with_fields("{ name = 'speed', type = 'int' }"));
    site.start();
    site.post(&(lines([2], "10:00:01") + &lines([3], "10:05:00"))).await;
    settles_at([json!(null), json!(50), json!(50)], async || site.city.column("speed")).await;
    settles_at([json!({ "calls": 2 })], async || site.city.results()).await;

    site.kill();
    site.settings.feeds[0].contract = contract(&with_fields("{ name = 'speed', type = 'text' }"));
    assert!(format!("{:#}", site.open().err().unwrap()).contains("field `speed` cannot change its type"));
}

#[tokio::test]
async fn refused_rows_are_kept_and_can_be_sent_again_once_the_contract_is_mended() {
    let mut site = Site::new(&with_fields("{ name = 'speed', type = 'int' }"), HTTP).started();
    reply(site.request().body("speed;at;id\nunknown;2025-03-01T10:00:00Z;1\nfast;2025-03-01T10:00:00Z;2\n")).await;
    reply(site.request().body(r#"{"id": 3, "at": "2025-03-01T10:00:00Z", "speed": "unknown"}"#)).await;
    site.offer(&lines([4], "13:00:00")).await;
    let kept = kept_refusals(&site.data(), &site.settings.feeds[0], site.settings.cipher).unwrap();
    assert_eq!(
        Vec::from_iter(kept.iter().map(|kept| kept.field.as_deref().unwrap())),
        ["speed", "speed", "speed", "at"]
    );

    site.kill();
    site.machine.set_clock("12:01:00");
    site.settings.feeds[0].contract = contract(&format!(
        "clock_skew = '2h'\n{}",
        with_fields("{ name = 'speed', type = 'int', nulls = ['unknown'] }")
    ));
    let tally = site.open().unwrap().resend_refused("calls").await.unwrap();
    assert_eq!((tally.accepted, tally.refused), (3, 1));
    assert_eq!(
        Vec::from_iter(
            kept_refusals(&site.data(), &site.settings.feeds[0], site.settings.cipher)
                .unwrap()
                .into_iter()
                .map(|kept| kept.row)
        ),
        [kept[1].row.clone()]
    );
    site.started().city.gets_ids([1, 3, 4]).await;
}

#[tokio::test]
async fn a_row_that_did_not_decode_is_mended_by_stating_its_encoding() {
    let fields = |more: &str| with_fields(&format!("{{ name = 'note', type = 'text', {more} }}"));
    let mut site = Site::new(&fields("pattern = '[a-z]*'"), HTTP).started();
    reply(site.request().body(&b"id,at,note\n1,2025-03-01T10:00:00Z,\xa3260\n"[..])).await;
    reply(site.request().body(&b"{\"id\": 2, \"at\": \"2025-03-01T10:00:01Z\", \"note\": \"caf\xe9\"}\n"[..])).await;
    reply(site.request().body("id,at,note\n3,2025-03-01T10:00:02Z,Zahlé\n")).await;
    site.kill();

    site.machine.set_clock("12:01:00");
    let tally = site.open().unwrap().resend_refused("calls").await.unwrap();
    assert_eq!((tally.accepted, tally.refused), (0, 3));

    site.machine.set_clock("12:02:00");
    site.settings.feeds[0].contract = contract(&format!("encoding = 'windows-1252'\n{}", fields("required = true")));
    let tally = site.open().unwrap().resend_refused("calls").await.unwrap();
    assert_eq!((tally.accepted, tally.refused), (3, 0));
    let site = site.started();
    settles_at(["£260", "café", "Zahlé"], async || site.city.column("note")).await;
}

#[tokio::test]
async fn sending_again_lets_no_patched_or_shifted_row_pass() {
    let fields = with_fields("{ name = 'note', type = 'text' }, { name = 'closed', type = 'text' }");
    let mut site = Site::new(&format!("encoding = 'euc-kr'\n{fields}"), HTTP).started();
    reply(site.request().body(&b"id,at,note,closed\n1,2025-03-01T10:00:00Z,\xff,\n"[..])).await;
    reply(site.request().body("id,at,note,closed\n2,2025-03-01T10:00:00Z,a,\n3,2025-03-01T10:00:00Z,a,b,\n")).await;
    site.kill();
    site.machine.set_clock("12:01:00");
    let tally = site.open().unwrap().resend_refused("calls").await.unwrap();
    assert_eq!((tally.accepted, tally.refused), (0, 2));
}

#[tokio::test]
async fn a_row_that_was_too_long_to_keep_whole_is_not_sent_again_in_part() {
    let fields = |nulls: &str| {
        with_fields(&format!(
            "{{ name = 'speed', type = 'int', nulls = [{nulls}] }}, {{ name = 'note', type = 'text' }}"
        ))
    };
    let mut site = Site::new(&fields(""), HTTP).started();
    site.offer(&format!("1,2025-03-01T10:00:00Z,fast,{}\n", "x".repeat(100_000))).await;
    site.kill();
    site.settings.feeds[0].contract = contract(&fields("'fast'"));
    let tally = site.open().unwrap().resend_refused("calls").await.unwrap();
    assert_eq!((tally.accepted, tally.refused), (0, 1));
}

#[tokio::test]
async fn the_oldest_refused_rows_give_way_at_the_cap() {
    let site = Site::new("", HTTP).started();
    for round in 0..5 {
        site.offer(&format!("{round},never,50,{}\n", "x".repeat(50_000)).repeat(100)).await;
    }
    let kept = kept_refusals(&site.data(), &site.settings.feeds[0], site.settings.cipher).unwrap();
    assert_eq!((site.progress().tally.refused, kept.len(), &kept[0].row[..1]), (500, 200, "3"));
}

#[tokio::test]
async fn sql_that_would_take_too_much_memory_refuses_its_row() {
    let fields =
        "{ name = 'speed', type = 'int' }, { name = 'size', type = 'int', sql = \"OCTET_LENGTH(REPEAT('x', speed))\" }";
    let site = Site::new(&with_fields(fields), HTTP).started();
    let answer = site.post("1,2025-03-01T10:00:00Z,2000000000,\n2,2025-03-01T10:00:00Z,50,\n").await;
    assert!(answer["refusals"][0]["reason"].as_str().unwrap().contains("over 16 MiB"), "{answer}");
    site.city.gets_ids([2]).await;
}

/// The provider counts its years from 1911.
pub const COMPUTED_TIME: &str = "timezone = 'Asia/Taipei'
    fields = [{ name = 'id', type = 'int' }, { name = 'written', type = 'text' }, { name = 'at', type = 'timestamp', \
    sql = 'CAST(CAST(substr(written, 1, 3) AS INT) + 1911 AS VARCHAR) || substr(written, 4)' }]";

#[tokio::test]
async fn a_computed_event_time_moves_the_watermark_and_a_row_without_one_is_refused() {
    let site = Site::new(&format!("lateness = '5s'\n{COMPUTED_TIME}"), HTTP).started();
    let (status, reply) = reply(site.request().body("id,written\n1,114-03-01 18:00:05\n2,soon\n3,\n")).await;
    assert_eq!((status, &reply["accepted"], &reply["refused"]), (200, &json!(1), &json!(2)), "{reply}");
    assert_eq!([&reply["refusals"][0]["field"], &reply["refusals"][1]["field"]], ["at", "at"]);
    settles_at(["2025-03-01T10:00:05Z"], async || site.city.column("at")).await;
    site.reaches_watermark("10:00:00").await;
}

fn computed_time(zone: &str, written: &str, sql: &str) -> Option<i64> {
    let fields = format!("{{ name = 'v', type = 'text' }}, {{ name = 'at', type = 'timestamp', sql = \"{sql}\" }}");
    let contract = contract(&format!("timezone = '{zone}'\nfields = [{fields}]"));
    let chunks = citypro_formats::read_bytes("rows", format!("v\n{written}\n").as_bytes(), &contract.provided(), None);
    let times = Shaper::new(&contract, &Default::default()).unwrap().event_times(&chunks.unwrap()[0].rows);
    times.unwrap().iter().next().unwrap()
}

#[test]
fn a_computed_event_time_is_kept_when_the_clocks_change() {
    for sql in ["v", "CAST(v AS TIMESTAMP)", "TRY_CAST(v AS TIMESTAMP)", "to_timestamp(v, '%Y-%m-%d %H:%M:%S')"] {
        for (written, instant) in
            [("2025-11-02 01:30:00", "2025-11-02T05:30:00Z"), ("2025-03-09 02:30:00", "2025-03-09T07:30:00Z")]
        {
            let expected = instant.parse::<chrono::DateTime<chrono::Utc>>().unwrap().timestamp_micros();
            assert_eq!(computed_time("America/New_York", written, sql), Some(expected), "{sql} of {written}");
        }
    }
}

#[test]
fn a_computed_event_time_with_no_offset_is_in_the_contracts_zone() {
    let time_by = |sql: &str| computed_time("Asia/Taipei", "2025-03-01 18:00:00", sql);
    for sql in [
        "v",
        "CAST(v AS TIMESTAMP)",
        "COALESCE(TRY_CAST('never' || v AS TIMESTAMP), TRY_CAST(v AS TIMESTAMP))",
        "CAST(substr(v, 1, 10) AS DATE) + CAST(substr(v, 12) AS TIME)",
        "CAST(substr(v, 1, 10) AS DATE) + INTERVAL '18' HOUR",
        "CAST(v AS TIMESTAMP) AT TIME ZONE 'Asia/Taipei'",
        "CAST(replace(v, '18:', '11:') AS TIMESTAMP) AT TIME ZONE 'Europe/Berlin'",
        "to_timestamp(v || ' +0800', '%Y-%m-%d %H:%M:%S %z')",
        "to_timestamp(v)",
        "to_timestamp(v, '%Y-%m-%d %H:%M:%S')",
        "to_timestamp(v || '+09:00') + INTERVAL '1' HOUR",
        "to_timestamp_seconds(1740823200)",
        "from_unixtime(1740823200)",
    ] {
        assert_eq!(time_by(sql), Some(crate::harness::at("10:00:00")), "{sql}");
    }
    assert_eq!(time_by("to_timestamp_micros(-9000000000000000000)"), None);
}
