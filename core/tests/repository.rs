//! Storing events, and reading them by SQL and for the map.

use citypro_broker::envelope::Change::{Delete, Insert, Move};
use citypro_broker::envelope::Retraction;
use citypro_broker::{Envelope, Topic};
use citypro_testing::settles_at;
use serde_json::{Value, json};

use crate::harness::{TestCore, city, envelope};

citypro_testing::on_both_databases!(
    each_row_is_stored_once_through_repeats_and_restarts_and_gaps_are_counted,
    small_files_are_merged_and_a_retracted_load_is_removed,
    a_load_that_is_retracted_while_its_file_is_damaged_is_gone_when_the_file_is_back,
    only_old_files_that_this_installation_never_listed_are_swept,
    a_query_sees_the_latest_version_of_each_row,
    a_query_can_only_read_feeds_and_a_wrong_one_is_explained,
    the_map_shows_an_incident_as_one_event,
);

fn rows(ids: std::ops::Range<u64>) -> Envelope {
    envelope(
        ids.start,
        Insert,
        &ids.map(|id| format!("{id},2025-03-0{}T10:00:00Z,,\n", 1 + id % 2)).collect::<String>(),
    )
}

async fn each_row_is_stored_once_through_repeats_and_restarts_and_gaps_are_counted(postgres: Option<String>) {
    let mut core = TestCore::start(postgres).await;
    core.publish(rows(0..10)).await;
    core.has_stored(10).await;
    core.publish(rows(0..12)).await;
    core.restart(city()).await;
    core.broker.publish(&Topic::Feed("calls".into()), "not an envelope".into()).await.unwrap();
    core.publish(rows(15..16)).await;
    core.has_stored(13).await;
    assert_eq!(core.api.feed("calls").await["missing"], 3);
    assert_eq!(
        core.api.query("SELECT COUNT(*), COUNT(DISTINCT id), MAX(_sequence) FROM stored.calls").await,
        json!([[13, 13, 15]])
    );
    for (comparison, count) in
        [(">= '2025-03-02T10:00:00Z'", 7), ("< TIMESTAMP '2025-03-02 10:00:00'", 6), ("> '2026-01-01'", 0)]
    {
        assert_eq!(
            core.api.query(&format!("SELECT COUNT(*) FROM stored.calls WHERE at {comparison}")).await,
            json!([[count]])
        );
    }
}

async fn small_files_are_merged_and_a_retracted_load_is_removed(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    for index in 0..11 {
        let mut pair = rows(index * 2..index * 2 + 2);
        pair.marks.iter_mut().for_each(|mark| mark.load = index % 2);
        core.publish(pair).await;
        core.has_stored(index * 2 + 2).await;
    }
    let files = || sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM event_files WHERE retired_at IS NULL");
    settles_at(4, async || files().fetch_one(core.store.pool()).await.unwrap()).await;

    core.publish(Envelope { retraction: Some(Retraction::of_all(1)), ..rows(22..22) }).await;
    core.has_stored(12).await;
    assert_eq!(core.api.query("SELECT COUNT(*), SUM(id / 2 % 2) FROM calls").await, json!([[12, 0]]));

    sqlx::query("UPDATE event_files SET retired_at = 0 WHERE retired_at > 0").execute(core.store.pool()).await.unwrap();
    settles_at(2, async || std::fs::read_dir(core.folder.path().join("events/calls/2025-03-01")).unwrap().count())
        .await;
}

async fn a_load_that_is_retracted_while_its_file_is_damaged_is_gone_when_the_file_is_back(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let mut first = rows(0..4);
    first.marks[..2].iter_mut().for_each(|mark| mark.load = 1);
    core.publish(first).await;
    core.has_stored(4).await;
    let day = core.folder.path().join("events/calls/2025-03-01");
    let file = std::fs::read_dir(day).unwrap().next().unwrap().unwrap().path();
    let good = std::fs::read(&file).unwrap();
    std::fs::write(&file, &good[..100]).unwrap();

    core.publish(Envelope { retraction: Some(Retraction::of_all(1)), ..rows(4..4) }).await;
    core.has_stored(3).await;
    core.publish(rows(4..6)).await;
    core.has_stored(5).await;
    std::fs::write(&file, good).unwrap();
    core.has_stored(4).await;
    assert_eq!(core.api.query("SELECT id FROM calls ORDER BY id").await, json!([[2], [3], [4], [5]]));
}

async fn only_old_files_that_this_installation_never_listed_are_swept(postgres: Option<String>) {
    let mut core = TestCore::start(postgres).await;
    core.publish(rows(0..1)).await;
    core.has_stored(1).await;
    let day = core.folder.path().join("events/calls/2025-03-01");
    let listed = std::fs::read_dir(&day).unwrap().next().unwrap().unwrap().file_name().into_string().unwrap();
    let names = [&listed, "another.v1.parquet", &format!("{listed}.new"), &format!("{listed}.stray")];
    for name in names {
        let file = std::fs::File::options().create(true).append(true).open(day.join(name)).unwrap();
        if !name.ends_with("new") {
            file.set_modified(std::time::UNIX_EPOCH).unwrap();
        }
    }
    core.restart(city()).await;
    settles_at([true, true, true, false], async || names.map(|name| day.join(name).exists())).await;
}

async fn a_query_sees_the_latest_version_of_each_row(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let first = "9007199254740992,2025-03-01T10:00:00Z,03123456,\n9007199254740993,2025-03-01T10:00:00Z,old,\n3,2025-03-01T10:00:00Z,,
        ,2025-03-01T10:00:00Z,no key,\n,2025-03-01T10:00:00Z,no key either,";
    core.publish(envelope(0, Insert, first)).await;
    core.publish(envelope(5, Move, "9007199254740993,2025-03-05T10:00:00Z,+9613123456,POINT (35.5 33.9)")).await;
    core.publish(envelope(6, Delete, "3,2025-03-01T10:00:00Z,,")).await;
    core.has_stored(7).await;
    let reply = core
        .api
        .post("query", json!({ "sql": "SELECT * FROM Calls WHERE id > 0 ORDER BY id", "purpose": "a test" }))
        .await;
    let expected = json!([
        [9_007_199_254_740_992_i64, "2025-03-01T10:00:00Z", "03123456", null],
        [9_007_199_254_740_993_i64, "2025-03-05T10:00:00Z", "+9613123456", { "type": "Point", "coordinates": [35.5, 33.9] }],
    ]);
    assert_eq!(reply["rows"], expected);
    assert_eq!(
        Value::from_iter(reply["columns"].as_array().unwrap().iter().map(|column| column["type"].clone())),
        json!(["int", "timestamp", "text", "point"])
    );
    assert_eq!(core.api.query("SELECT COUNT(*) FROM calls WHERE at < '2025-03-02'").await, json!([[3]]));
    assert_eq!(
        core.api.query("SELECT COUNT(*) FROM calls WHERE ST_DWithin(place, ST_Point(35.5, 33.9), 1)").await,
        json!([[1]])
    );
}

async fn a_query_can_only_read_feeds_and_a_wrong_one_is_explained(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let secret = core.folder.path().join("secret.csv");
    std::fs::write(&secret, "a\n1\n").unwrap();
    let secret = secret.display();
    for (sql, cause) in [
        ("SELECT * FROM cals".into(), "did you mean `calls`"),
        ("SELECT nte FROM calls".into(), "nte"),
        ("SELECT 1 / 0".into(), "ivide by zero"),
        ("SELEKT 1".into(), "SELEKT"),
        ("SELECT * FROM users".into(), "no feed or table"),
        (format!("SELECT * FROM '{secret}'"), "no feed or table"),
        (format!("CREATE EXTERNAL TABLE calls STORED AS CSV LOCATION '{secret}'"), "only SELECT"),
        (format!("COPY calls TO '{secret}'"), "only SELECT"),
        ("DELETE FROM calls".into(), "only SELECT"),
        ("SET datafusion.execution.batch_size = 1".into(), "only SELECT"),
        (format!("SELECT 1{}", "+1".repeat(100_000)), "over the limit"),
        (format!("SELECT 1{}", "+1".repeat(1_990)), "128 operators deep"),
    ] {
        let message = core.api.fail(400, "POST", "query", json!({ "sql": sql, "purpose": "a test" })).await;
        assert!(message.contains(cause), "{sql:.60}: {message}");
    }
    core.publish(rows(0..400)).await;
    core.has_stored(400).await;
    let reply =
        core.api.post("query", json!({ "sql": "SELECT a.id FROM calls a, calls b", "purpose": "a test" })).await;
    assert_eq!((reply["rows"].as_array().unwrap().len(), &reply["truncated"]), (100_000, &json!(true)));
}

async fn the_map_shows_an_incident_as_one_event(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let csv = [(1, "fire"), (2, "fire"), (3, ""), (4, ""), (9, "later")]
        .map(|(id, note)| format!("{id},2025-03-01T10:0{id}:00Z,{note},POINT (35.{id} 33)\n"));
    core.publish(envelope(0, Insert, &(csv.concat() + "5,2025-03-01T10:05:00Z,nowhere,"))).await;
    core.has_stored(6).await;
    let events =
        core.api.items("feeds/calls/events?purpose=test&from=2025-03-01T10:01:00Z&to=2025-03-01T10:09:00Z").await;
    assert_eq!(
        Value::from_iter(events.iter().map(|event| json!([event["place"]["lon"], event["rows"]]))),
        json!([[35.4, 1], [35.3, 1], [35.2, 2]])
    );
    assert_eq!(core.api.get("feeds/calls/events?purpose=test&limit=3").await["truncated"], true);
    assert_eq!(core.api.get("city").await["latest_event"], "2025-03-01T10:09:00Z");
}
