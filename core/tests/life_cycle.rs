//! Renaming, removing and restoring, and contracts that lose or widen a field.

use citypro_broker::Envelope;
use citypro_broker::envelope::Change::Insert;
use citypro_model::Contract;
use citypro_model::api::Role;
use citypro_testing::settles_at;
use serde_json::{Value, json};

use crate::harness::{CALLS, TestCore, city, envelope, heartbeat};

citypro_testing::on_both_databases!(
    a_renamed_feed_or_table_answers_to_every_name_and_its_rules_go_on,
    names_that_differ_only_in_case_are_one,
    a_removed_feed_is_closed_at_once_and_comes_back_whole,
    a_removed_feed_is_deleted_when_its_grace_is_over_and_its_name_stays_its_agencys,
    an_agency_goes_only_after_its_edges_and_feeds,
    a_dropped_field_keeps_its_values_through_its_grace_and_no_longer,
    a_field_widens_in_place_and_stays_while_any_edge_has_it,
    an_edge_that_has_yet_to_get_the_files_contract_drops_nothing,
    the_citys_settings_and_layers_change_while_it_runs,
);

const NONE: Value = Value::Null;

async fn with_a_row(postgres: Option<String>) -> TestCore {
    let core = TestCore::start(postgres).await;
    core.publish(envelope(0, Insert, "1,2025-03-01T10:00:00Z,smoke,POINT (35.5 33.9)")).await;
    core.has_stored(1).await;
    core
}

async fn names(core: &TestCore, route: &str, member: &str) -> Vec<Value> {
    core.api.items(route).await.into_iter().map(|mut item| item[member].take()).collect()
}

async fn end_grace(core: &TestCore) {
    for sql in ["UPDATE removals SET seconds_left = 0", "UPDATE dropped_fields SET seconds_left = 0"] {
        sqlx::query(sql).execute(&mut *core.store.writer().await.unwrap()).await.unwrap();
    }
    // Any change to the registry has the core look at once.
    core.api.post("agencies", json!({ "name": "fire" })).await;
}

async fn has_audited(core: &TestCore, action: &str) {
    let route = format!("audit?action={}", action.replace(' ', "%20"));
    settles_at(1, async || core.api.items(&route).await.len()).await;
}

async fn a_renamed_feed_or_table_answers_to_every_name_and_its_rules_go_on(postgres: Option<String>) {
    let mut core = with_a_row(postgres).await;
    core.api.request("PUT", "tables/words").body("word\nsmoke\n").send().await.unwrap().error_for_status().unwrap();
    let rule = |feed: &str, table: &str| json!({ "sql": format!("SELECT id FROM {feed} WHERE note IN (SELECT word FROM {table})") });
    core.api.succeed("PUT", "rules/old", rule("calls", "words")).await;
    for (route, name) in [("feeds/calls", "alarms"), ("feeds/alarms", "fire_calls"), ("tables/words", "watched")] {
        core.api.succeed("PUT", &format!("{route}/name"), json!({ "name": name })).await;
    }
    let late = json!({ "name": "mine", "from": "alarms" });
    assert!(core.api.fail(412, "PUT", "feeds/calls/name", late).await.contains("to `fire_calls`"));
    core.restart(city()).await;

    assert_eq!(
        core.api.get("city").await["names"],
        json!([{ "kind": "feed", "id": "calls", "name": "fire_calls" }, { "kind": "table", "id": "words", "name": "watched" }])
    );
    for (feed, table) in [("calls", "words"), ("alarms", "watched"), ("Fire_Calls", "watched")] {
        assert_eq!(core.api.query(rule(feed, table)["sql"].as_str().unwrap()).await, json!([[1]]));
    }
    core.api.succeed("PUT", "rules/new", rule("fire_calls", "watched")).await;
    core.api.succeed("PUT", "rules/old", rule("fire_calls", "watched")).await;
    assert!(core.api.items("rules").await.iter().all(|rule| rule["version"] == 1 && rule["feeds"] == json!(["calls"])));
    let definitions = core.assignment(Some("fire")).await.definitions;
    let plan =
        citypro_engine::compile(&definitions.rules["new"], &citypro_runner::catalog::build(&definitions).unwrap());
    assert_eq!(plan.unwrap().tables(), ["words"]);
    assert!(core.api.fail(409, "DELETE", "tables/words", NONE).await.contains("`new`, `old`"));

    let stranger = core.user("stranger", &[Role::Analyst], &[], &[]).await;
    stranger.fail(403, "POST", "query", json!({ "sql": "SELECT * FROM fire_calls", "purpose": "a test" })).await;
    stranger.fail(403, "PUT", "rules/mine", rule("fire_calls", "watched")).await;
    for (route, body) in [
        ("rules/alarms", rule("calls", "words")),
        ("tables/words/name", json!({ "name": "ALARMS" })),
        ("feeds/calls/name", json!({ "name": "old" })),
    ] {
        core.api.fail(409, "PUT", route, body).await;
    }
}

async fn names_that_differ_only_in_case_are_one(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    core.api.post("agencies", json!({ "name": "Fire" })).await;
    core.api.post("edges", json!({ "name": "FIRE", "agency": "Fire" })).await;
    core.api.post("feeds", json!({ "agency": "Fire", "contract": CALLS.replace("'calls'", "'units'") })).await;
    assert_eq!(
        core.api.items("agencies").await,
        [json!({ "name": "fire", "edges": ["fire"], "feeds": ["calls", "units"] })]
    );
    core.api.succeed("PUT", "groups/night", json!({})).await;
    core.api.fail(409, "PUT", "groups/Night", json!({})).await;
}

async fn a_removed_feed_is_closed_at_once_and_comes_back_whole(postgres: Option<String>) {
    let mut core = with_a_row(postgres).await;
    let reader = core.user("reader", &[Role::Analyst], &[], &["calls"]).await;
    let count = json!({ "sql": "SELECT COUNT(*) FROM calls", "purpose": "a test" });
    core.api.succeed("PUT", "rules/any", json!({ "sql": "SELECT id FROM calls" })).await;
    assert_eq!(core.api.get("feeds/calls/dependents").await["rules"], json!(["any"]));
    assert!(core.api.fail(409, "DELETE", "feeds/calls", NONE).await.ends_with(": any"));
    core.api.succeed("DELETE", "rules/any", NONE).await;
    core.api.succeed("DELETE", "feeds/calls", NONE).await;

    assert!(reader.fail(400, "POST", "query", count.clone()).await.contains("has been removed"));
    reader.fail(403, "GET", "feeds/calls/events?purpose=test", NONE).await;
    core.api.fail(409, "PUT", "feeds/calls/grants/reader", NONE).await;
    core.api.fail(400, "PUT", "rules/any", json!({ "sql": "SELECT id FROM calls" })).await;
    core.api.fail(409, "POST", "feeds", json!({ "agency": "fire", "contract": CALLS })).await;
    core.restart(city()).await;
    let refused = core.fire.beat(heartbeat("fire", &[CALLS])).await["refused_feeds"].take();
    assert!(refused["calls"].as_str().unwrap().contains("has been removed"));
    assert_eq!(
        (names(&core, "feeds", "name").await, names(&core, "removed", "id").await),
        (vec![], vec![json!("calls")])
    );

    core.api.post("feeds/calls/restore", NONE).await;
    assert_eq!(core.sign_in("reader").await.post("query", count).await["rows"], json!([[1]]));
    assert_eq!(core.fire.beat(heartbeat("fire", &[CALLS])).await["refused_feeds"], json!({}));
    core.api.fail(409, "POST", "feeds/calls/restore", NONE).await;
    has_audited(&core, "remove feed").await;
}

async fn a_removed_feed_is_deleted_when_its_grace_is_over_and_its_name_stays_its_agencys(postgres: Option<String>) {
    let core = with_a_row(postgres).await;
    core.api.succeed("DELETE", "feeds/calls", NONE).await;
    end_grace(&core).await;
    has_audited(&core, "delete feed").await;
    assert!(core.api.fail(409, "POST", "feeds/calls/restore", NONE).await.contains("for good"));
    core.api.post("agencies", json!({ "name": "police" })).await;
    core.api.fail(409, "POST", "feeds", json!({ "agency": "police", "contract": CALLS })).await;

    let anew =
        core.api.post("feeds", json!({ "agency": "fire", "contract": CALLS.replace("'point'", "'text'") })).await;
    assert_eq!(anew["stored"], 0);
    assert_eq!(core.api.items("feeds/calls/grants").await.len(), 0);
}

async fn an_agency_goes_only_after_its_edges_and_feeds(postgres: Option<String>) {
    let mut core = TestCore::start(postgres).await;
    assert!(core.api.fail(409, "DELETE", "agencies/fire", NONE).await.contains("the feed `calls`, the edge `fire`"));
    for route in ["edges/fire", "feeds/calls", "agencies/fire"] {
        core.api.succeed("DELETE", route, NONE).await;
    }
    assert_eq!(core.fire.try_beat(heartbeat("fire", &[CALLS]), None).await.0, 401);
    core.restart(city()).await;
    assert_eq!((core.api.items("agencies").await, core.api.items("edges").await), (vec![], vec![]));
    core.api.fail(409, "POST", "agencies", json!({ "name": "Fire" })).await;
    core.api.fail(403, "POST", "feeds/calls/restore", NONE).await;

    for route in ["agencies/fire", "feeds/calls", "edges/fire"] {
        core.api.post(&format!("{route}/restore"), NONE).await;
    }
    core.edge("fire", "fire").await.beat(heartbeat("fire", &[CALLS])).await;
    assert_eq!(core.api.feed("calls").await["edges"], json!(["fire"]));
}

async fn a_dropped_field_keeps_its_values_through_its_grace_and_no_longer(postgres: Option<String>) {
    let core = with_a_row(postgres).await;
    let without = CALLS.replace("{ name = 'place', type = 'point' }", "");
    let set = async |contract: &str| {
        core.api.call("POST", "feeds", json!({ "agency": "fire", "contract": contract })).await.0
    };
    let places = async || core.api.query("SELECT COUNT(place), COUNT(*) FROM calls").await;
    core.publish(envelope(1, Insert, "2,2025-03-01T10:00:01Z,flood,POINT (35.6 33.9)")).await;
    core.has_stored(2).await;
    assert_eq!(set(&without).await, 200);
    assert_eq!(core.api.query("SELECT * FROM calls WHERE id = 1").await[0].as_array().unwrap().len(), 3);

    // Ten files are merged into one, which an erasure then writes anew.
    for id in 3..=10 {
        core.publish(envelope(id - 1, Insert, &format!("{id},2025-03-01T10:00:02Z,,"))).await;
        core.has_stored(id).await;
    }
    let files = sqlx::query_scalar::<_, i64>;
    settles_at(1, async || {
        files("SELECT COUNT(*) FROM event_files WHERE retired_at IS NULL").fetch_one(core.store.pool()).await.unwrap()
    })
    .await;
    core.api.post("erasures", json!({ "feed": "calls", "field": "note", "value": "flood", "purpose": "a test" })).await;
    assert_eq!([set(&CALLS.replace("'point'", "'text'")).await, set(CALLS).await], [409, 200]);
    assert_eq!(places().await, json!([[1, 9]]));

    assert_eq!(set(&without).await, 200);
    end_grace(&core).await;
    has_audited(&core, "delete field").await;
    assert_eq!(set(CALLS).await, 200);
    assert_eq!(places().await, json!([[0, 9]]));
}

async fn a_field_widens_in_place_and_stays_while_any_edge_has_it(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let with = |kind: &str| CALLS.replace("'point' }", &format!("'point' }}, {{ name = 'level', type = '{kind}' }}"));
    let publish = async |sequence, kind: &str, level: &str| {
        let csv = format!("id,at,note,place,level\n{sequence},2025-03-01T10:00:00Z,,,{level}");
        let rows = citypro_formats::read_bytes("rows", csv.as_bytes(), &Contract::parse(&with(kind)).unwrap(), None);
        core.publish(Envelope {
            rows: rows.unwrap().remove(0).rows,
            ..envelope(sequence, Insert, "1,2025-03-01T10:00:00Z,,")
        })
        .await;
        core.has_stored(sequence + 1).await;
    };
    let station = core.edge("station", "fire").await;
    core.fire.beat(heartbeat("fire", &[&with("int")])).await;
    publish(0, "int", "2").await;
    core.api.succeed("PUT", "rules/high", json!({ "sql": "SELECT level FROM calls WHERE level > 1" })).await;
    assert_eq!(station.beat(heartbeat("station", &[&with("float")])).await["refused_feeds"], json!({}));
    publish(1, "float", "2.5").await;
    publish(2, "int", "1").await;
    assert_eq!(core.api.query("SELECT level FROM calls WHERE level > 1.5 ORDER BY level").await, json!([[2.0], [2.5]]));

    assert_eq!(core.fire.beat(heartbeat("fire", &[CALLS])).await["refused_feeds"], json!({}));
    assert_eq!(core.api.query("SELECT SUM(level) FROM calls").await, json!([[5.5]]));
    let refused = station.beat(heartbeat("station", &[CALLS])).await["refused_feeds"].take();
    assert!(refused["calls"].as_str().unwrap().ends_with("break these rules: high"), "{refused}");
}

async fn an_edge_that_has_yet_to_get_the_files_contract_drops_nothing(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    core.fire.beat(heartbeat("fire", &[CALLS])).await;
    let mut wider = city();
    wider.feeds[0].contract =
        Contract::parse_feed(&CALLS.replace("'point' }", "'point' }, { name = 'unit', type = 'text' }")).unwrap();
    citypro_core::apply_city_file(&core.store, &wider, citypro_core::Mode::Apply).await.unwrap();
    core.api.succeed("PUT", "rules/units", json!({ "sql": "SELECT unit FROM calls" })).await;
    assert_eq!(core.fire.beat(heartbeat("fire", &[CALLS])).await["refused_feeds"], json!({}));
    assert_eq!(
        citypro_core::apply_city_file(&core.store, &wider, citypro_core::Mode::Plan).await.unwrap().steps.len(),
        0
    );
}

async fn the_citys_settings_and_layers_change_while_it_runs(postgres: Option<String>) {
    let mut core = with_a_row(postgres).await;
    let etag = core.api.get("city/settings").await["etag"].as_str().unwrap().to_owned();
    let put = async |settings: Value| {
        core.api
            .request("PUT", "city/settings")
            .header("If-Match", &etag)
            .json(&settings)
            .send()
            .await
            .unwrap()
            .status()
    };
    assert_eq!(put(json!({ "timezone": "Asia/Bierut" })).await, 400);
    assert_eq!(put(json!({ "name": "Port Cedar", "timezone": "Asia/Beirut" })).await, 204);
    assert_eq!(put(json!({ "name": "Overwritten" })).await, 412);
    assert_eq!(core.api.query("SELECT EXTRACT(HOUR FROM at) FROM calls").await, json!([[12]]));

    let square = json!({ "type": "Polygon", "coordinates": [[[35, 33], [36, 33], [36, 34], [35, 34], [35, 33]]] });
    let districts = json!({ "type": "FeatureCollection", "features": [{ "type": "Feature", "properties": { "name": "Quay" }, "geometry": square }] });
    assert!(
        core.api
            .fail(400, "PUT", "layers/districts?kind=districts&label=nam", districts.clone())
            .await
            .contains("`name`")
    );
    core.api.succeed("PUT", "layers/districts?kind=districts&label=name", districts).await;
    core.restart(citypro_core::City { rules: Some(Vec::new()), ..city() }).await;
    assert_eq!(core.api.get("city").await["name"], "Port Cedar");
    assert_eq!(names(&core, "zones", "name").await, ["Quay"]);
    core.api.succeed("DELETE", "layers/districts", NONE).await;
    assert_eq!(core.api.items("zones").await.len(), 0);
}
