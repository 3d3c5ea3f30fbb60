//! How far an erasure reaches.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;

use chrono::{DateTime, TimeDelta, Utc};
use citypro_model::time::{instant, now};
use citypro_testing::process::enrol_edge;
use citypro_testing::{Api, eventually, settles_at};
use serde_json::{Value, json};

use super::{Station, answers, calls, with_clock};
use crate::decoding::decoded;
use crate::process::{Server, citypro, outcome};

async fn erase(api: &Api, feed: &str, field: &str, value: &str) -> Value {
    api.post("erasures", json!({ "feed": feed, "field": field, "value": value, "purpose": "request 12" })).await
}

/// What each of a rule's results shows, oldest first.
async fn shown(api: &Api, rule: &str) -> Value {
    let results = api.items(&format!("results?rule={rule}&purpose=test")).await;
    results.into_iter().rev().map(|mut result| result["data"].take()).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs libfaketime"]
async fn an_erasure_goes_by_positions_whatever_the_edges_clock_says() {
    for offset in ["+2m", "-2m"] {
        let station = Station::new();
        let (_core, api) = station.start_core().await;
        enrol_edge(station.path(), &api, "fire", "fire").await;
        let edge = Server::from_command(&mut with_clock(station.path(), "edge city.toml", offset));
        let call = |id| json!({ "id": id, "phone": "5550100", "at": instant(now()) - TimeDelta::minutes(5) });
        edge.post_rows("calls", calls((0..10).map(call))).await;
        answers(&api, "SELECT COUNT(*) FROM calls", json!([[10]])).await;
        // This one may not have left the edge yet.
        edge.post_rows("calls", calls([call(10)])).await;
        assert!(erase(&api, "calls", "phone", "5550100").await["rows"].as_u64() >= Some(10));
        edge.post_rows("calls", calls([call(11)])).await;
        answers(&api, "SELECT id FROM calls", json!([[11]])).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_erasure_reaches_lists_and_rules_state_and_spares_a_like_value_of_another_field() {
    let station = Station::new();
    let (_core, edge, api) = station.start().await;
    for (name, sql) in [
        (
            "listed",
            "SELECT LISTAGG(phone, ', ') AS phones FROM TUMBLE(calls, at, INTERVAL '1' SECOND) GROUP BY window_start, window_end",
        ),
        ("previous", "SELECT id, LAG(phone) OVER (ORDER BY at) AS before FROM calls"),
        ("levels", "SELECT id, level FROM calls WHERE level > 0"),
    ] {
        api.succeed("PUT", &format!("rules/{name}"), json!({ "sql": sql })).await;
    }
    let at = |millis| instant(now()) + TimeDelta::milliseconds(millis);
    let first = json!({ "id": 1, "at": at(-1), "phone": "5550111", "unit": "3", "level": 7 });
    edge.post_rows("calls", calls([first, json!({ "id": 2, "at": at(0), "phone": "5550100", "unit": "7" })])).await;
    eventually("it is listed", async || shown(&api, "listed").await.to_string().contains("5550100")).await;
    settles_at(2, async || shown(&api, "previous").await.as_array().unwrap().len()).await;

    assert_eq!(erase(&api, "calls", "phone", "5550100").await["rows"], 1);
    erase(&api, "calls", "unit", "7").await;
    edge.post_rows("calls", calls([json!({ "id": 3, "phone": "5550122" })])).await;
    let last = async || shown(&api, "previous").await.as_array().unwrap().last().cloned().unwrap();
    settles_at(json!({ "id": 3, "before": "5550111" }), last).await;
    for route in ["alerts", "results?purpose=test"] {
        assert!(!api.get(route).await.to_string().contains("5550100"), "{route}");
    }
    assert_eq!(shown(&api, "levels").await, json!([{ "id": 1, "level": 7 }]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_undoes_no_erasure_and_no_revocation() {
    let station = Station::new();
    let run = |arguments: &str| assert_eq!(outcome(&mut citypro(station.path(), arguments)).0, 0, "{arguments}");
    let up = Server::start(station.path(), "up city.toml");
    let api = up.api().await;
    up.post_rows("calls", calls([json!({ "id": 1, "phone": "5550100" }), json!({ "id": 2 })])).await;
    answers(&api, "SELECT COUNT(*) FROM calls", json!([[2]])).await;
    for user in ["revoked", "disabled", "kept"] {
        api.succeed("PUT", &format!("users/{user}"), json!({ "roles": ["analyst"] })).await;
        api.succeed("PUT", &format!("feeds/calls/grants/{user}"), Value::Null).await;
    }
    run("backup copy");
    erase(&api, "calls", "phone", "5550100").await;
    api.succeed("DELETE", "feeds/calls/grants/revoked", Value::Null).await;
    api.succeed("PUT", "users/disabled", json!({ "disabled": true })).await;
    drop(up);
    fs::remove_dir_all(station.path().join("citypro-data")).unwrap();

    run("restore copy");
    let up = Server::start(station.path(), "up city.toml");
    let api = up.api().await;
    assert_eq!(api.query("SELECT id FROM calls").await, json!([[2]]));
    let readers = api.items("feeds/calls/grants").await.into_iter().filter(|grant| grant["can_read"] == true);
    assert_eq!(Vec::from_iter(readers.map(|grant| grant["username"].clone())), ["admin", "kept"]);
    assert_eq!(api.items("audit?feed=calls&action=revoke feed").await[0]["subject"], "calls from revoked");
    assert_eq!(up.terminate(), Some(0));
    run("audit verify");
}

/// The kinds of file, in a copy of the data folder, that hold any of `texts`.
fn holding(folder: &Path, texts: [&str; 2]) -> BTreeSet<String> {
    let copy = tempfile::tempdir().unwrap();
    // A file that goes meanwhile is a complaint of `cp`, and no fault.
    std::process::Command::new("cp").arg("-r").arg(folder.join("data")).arg(copy.path()).output().unwrap();
    let files = ["core", "cep", "edges"].into_iter().flat_map(|part| decoded(&copy.path().join("data").join(part)));
    let found = files.filter(|(_, held)| texts.iter().any(|text| held.contains(text)));
    found.map(|(path, _)| path.strip_prefix(copy.path()).unwrap().display().to_string()).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs libfaketime"]
async fn once_the_receipts_date_has_passed_nothing_of_the_subject_is_left_in_the_demo() {
    const NUMBER: &str = "+9619876543";
    let folder = tempfile::tempdir().unwrap();
    let at_the_edge = |arguments: &str| {
        let (status, printed, said) = outcome(&mut citypro(folder.path(), &format!("edge {arguments} --data data")));
        assert_eq!(status, 0, "{said}");
        printed
    };
    let demo = Server::start(folder.path(), "demo --data data");
    let api = demo.api().await;
    fs::write(folder.path().join("list"), format!("{NUMBER}\n+9619000001")).unwrap();
    let converted = at_the_edge("pseudonyms data/demo/city.toml sim_swaps phone list --purpose test");
    let [_, subject, callee] = Vec::from_iter(converted.lines())[..] else { panic!("{converted}") };
    let by_callee = format!("SELECT COUNT(*) FROM telecom.call_records WHERE called_num = '{callee}'");
    let is_live = async |feed| {
        api.feed(feed).await["latest_event"]
            .as_str()
            .is_some_and(|at| at.parse::<DateTime<Utc>>().unwrap() > instant(now()) - TimeDelta::minutes(2))
    };
    eventually("the demo has reached the present", async || {
        is_live("sim_swaps").await && is_live("card_transactions").await
    })
    .await;

    let at = instant(now());
    let swaps = [
        json!({ "id": "a", "swapped_at": at, "phone": NUMBER }),
        json!({ "id": "b", "swapped_at": "never", "phone": "09 876 543" }),
    ];
    demo.post_rows("sim_swaps", format!("{}\n{}\n", swaps[0], swaps[1])).await;
    let payment = json!({ "id": "c", "paid_at": at, "card": "c1", "phone": NUMBER, "kind": "withdrawal", "amount_usd": 900, "district": "", "lon": 35.5, "lat": 33.9 });
    demo.post_rows("card_transactions", payment.to_string()).await;
    let call = format!(
        "id,calling_num,called_num,start_time,end_time,call_type,charge,call_result\n-1,{NUMBER},+9619000001,{at:?},{at:?},VOICE,0,ANSWERED\n"
    );
    std::net::TcpStream::connect(demo.announced("Feed call_records")).unwrap().write_all(call.as_bytes()).unwrap();
    let at_the_agency = format!("SELECT COUNT(*) FROM telecom.call_records WHERE calling_num = '{subject}'");
    answers(&api, &at_the_agency, json!([[1]])).await;
    answers(&api, &by_callee, json!([[1]])).await;
    answers(&api, &at_the_agency.replace("telecom.", "stored."), json!([[1]])).await;
    eventually("an alert shows it", async || {
        api.get("alerts?rule=withdrawal_after_sim_swap").await.to_string().contains(subject)
    })
    .await;
    let refusals = || at_the_edge("refused data/demo/city.toml sim_swaps");
    assert!(refusals().contains("876 543"));
    let before = holding(folder.path(), [subject, "9876543"]);
    for kind in [".parquet", "core/broker", "citypro.sqlite", "telecom/cache", "bank/cache", "log.v1.jsonl"] {
        assert!(before.iter().any(|path| path.contains(kind)), "{kind} is not among {before:?}");
    }

    let mut expiry = instant(now());
    for (feed, field) in [("sim_swaps", "phone"), ("card_transactions", "phone"), ("call_records", "calling_num")] {
        let receipt = erase(&api, feed, field, subject).await;
        assert_eq!(receipt["rows"], 1, "{feed}");
        expiry = expiry.max(receipt["last_copy_expires"].as_str().unwrap().parse().unwrap());
    }
    let has_erased = || at_the_edge("log data/demo/city.toml --name telecom").matches("\"erase\"").count() == 2;
    eventually("the edge has carried it out", async || has_erased()).await;
    assert!(!refusals().contains("876 543"));
    assert_eq!(api.query(&by_callee).await, json!([[0]]));
    assert_eq!(demo.terminate(), Some(0));

    let offset = format!("+{}", (expiry - instant(now())).num_seconds() + 1);
    let _later = Server::from_command(&mut with_clock(folder.path(), "up data/demo/city.toml --data data", &offset));
    settles_at(BTreeSet::new(), async || holding(folder.path(), [subject, "9876543"])).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn where_rows_stay_at_the_agency_the_edge_finds_the_subjects_alerts_and_spares_others_refused_rows() {
    let station = Station::new();
    let city = fs::read_to_string(station.path().join("city.toml")).unwrap();
    fs::write(station.path().join("city.toml"), format!("{city}\nsend = 'alerts'\n[[rules]]\nfile = 'units.sql'"))
        .unwrap();
    fs::write(station.path().join("units.sql"), "SELECT unit FROM calls").unwrap();
    let up = Server::start(station.path(), "up city.toml");
    let api = up.api().await;
    let call = |phone: &str, unit: &str| json!({ "phone": phone, "unit": unit });
    let refused = |phone: &str, unit: &str| json!({ "at": "never", "phone": phone, "unit": unit });
    let rows = [call("5550100", "a"), call("5550111", "b"), refused("5550100", "c"), refused("5550111", "5550100")];
    up.post_rows("calls", calls(rows)).await;
    settles_at(2, async || shown(&api, "units").await.as_array().unwrap().len()).await;
    erase(&api, "calls", "phone", "5550100").await;
    eventually("only the other's is left", async || {
        let left = shown(&api, "units").await;
        [json!({}), json!({ "unit": "b" })].iter().all(|own| left.as_array().unwrap().contains(own))
    })
    .await;
    let kept = outcome(&mut citypro(station.path(), "edge refused city.toml calls")).1;
    assert!(kept.lines().count() == 1 && kept.contains("5550111"), "{kept}");
}
