//! The whole path, from a posted row to an alert, in one process and in several.

use std::fs;

use citypro_testing::{AlertStream, Api, eventually, settles_at};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Server, citypro, outcome, start_edge};

const RULES: [(&str, &str); 3] = [
    ("five_calls", "SELECT COUNT(*) AS calls FROM TUMBLE(calls, at, INTERVAL '1' MINUTE) GROUP BY window_start, window_end HAVING COUNT(*) >= 5"),
    ("unanswered", "SELECT id FROM calls WHERE NOT EXISTS (
        SELECT 1 FROM dispatches WHERE dispatches.id = calls.id AND dispatches.at BETWEEN calls.at AND calls.at + INTERVAL '5' MINUTE)"),
    ("answered", "SELECT calls.id FROM calls JOIN dispatches
        ON dispatches.id = calls.id AND dispatches.at BETWEEN calls.at AND calls.at + INTERVAL '5' MINUTE"),
];

fn city() -> TempDir {
    let (folder, mut file) = (tempfile::tempdir().unwrap(), String::new());
    for (agency, feed) in [("police", "calls"), ("fire", "dispatches")] {
        let fields = "fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' }]";
        fs::write(folder.path().join(format!("{feed}.toml")), format!("feed = '{feed}'\ntime = 'at'\n{fields}"))
            .unwrap();
        file += &format!("[[feeds]]\nagency = '{agency}'\ncontract = '{feed}.toml'\nbatch_interval = '50ms'\n");
        file += "source = { type = 'http', listen = '127.0.0.1:0' }\n";
    }
    for (name, sql) in RULES {
        fs::write(folder.path().join(format!("{name}.sql")), sql).unwrap();
        file += &format!("[[rules]]\nfile = '{name}.sql'\n");
    }
    fs::write(folder.path().join("city.toml"), file).unwrap();
    folder
}

fn rows(ids: &[u32], time: &str) -> String {
    ids.iter().map(|id| format!("{}\n", json!({ "id": id, "at": format!("2025-03-01T{time}Z") }))).collect()
}

async fn alerts(api: &Api, rule: &str) -> Vec<Value> {
    let mut rows = Vec::from_iter(
        api.items(&format!("alerts?rule={rule}")).await.into_iter().map(|mut alert| alert["data"].take()),
    );
    rows.sort_by_key(Value::to_string);
    rows
}

async fn has_the_expected_alerts_and_rows(api: &Api) {
    settles_at([json!({ "id": 1 })], async || alerts(api, "unanswered").await).await;
    settles_at([json!({ "calls": 5 })], async || alerts(api, "five_calls").await).await;
    settles_at([2, 3, 4, 5].map(|id| json!({ "id": id })), async || alerts(api, "answered").await).await;
    settles_at(json!([[6, 5]]), async || {
        api.query("SELECT (SELECT COUNT(*) FROM calls) a, (SELECT COUNT(*) FROM dispatches) b").await
    })
    .await;
}

#[tokio::test]
async fn a_count_and_a_pending_deadline_survive_a_kill_after_a_checkpoint() {
    let city = city();
    let up = Server::start(city.path(), "up city.toml");
    up.post_rows("calls", rows(&[1, 2, 3], "10:00:10")).await;
    let api = up.api().await;
    let has_state = |rule: &Value| rule["health"]["state_bytes"].as_u64() > Some(0);
    eventually("every rule has checkpointed", async || api.items("rules").await.iter().all(has_state)).await;
    assert_eq!(
        Value::from_iter(api.items("rules").await.iter().map(|rule| rule["edge"].clone())),
        json!([null, "police", null])
    );
    up.post_rows("calls", rows(&[4], "10:00:20")).await;
    drop(up);

    let up = Server::start(city.path(), "up city.toml");
    up.post_rows("calls", rows(&[5], "10:00:30") + &rows(&[6], "11:00:00")).await;
    up.post_rows("dispatches", rows(&[2, 3, 4, 5], "10:01:00") + &rows(&[9], "11:00:00")).await;
    has_the_expected_alerts_and_rows(&up.api().await).await;
    assert_eq!(up.terminate(), Some(0));
}

#[tokio::test]
async fn an_alert_is_timed_in_each_stage_from_the_socket_to_the_live_stream() {
    let city = city();
    let up = Server::start(city.path(), "up city.toml");
    let untimed = async || {
        let stages = ["intake", "batch_wait", "publish_rows", "rule_wait", "evaluate", "publish_results"];
        let stages = stages.into_iter().chain(["result_wait", "raise", "live_stream", "store_rows"]);
        let metrics = up.page("/metrics").await.1;
        Vec::from_iter(stages.filter(|it| !metrics.contains(&format!("citypro_stage_seconds_count{{stage=\"{it}\"}}"))))
    };
    let mut stream = AlertStream::open(&up.api().await).await;
    assert!(untimed().await.contains(&"live_stream"));
    up.post_rows("calls", rows(&[1], "10:00:10") + &rows(&[6], "11:00:00")).await;
    up.post_rows("dispatches", rows(&[1], "10:01:00") + &rows(&[9], "11:00:00")).await;
    stream.next_alert().await;
    settles_at(Vec::<&str>::new(), untimed).await;
}

#[tokio::test]
async fn separate_edges_send_over_their_link_and_ride_out_the_cores_death() {
    let city = city();
    let core = Server::start(city.path(), "core city.toml");
    let api = core.api().await;
    let (police, fire) =
        (start_edge(city.path(), &api, "police", "").await, start_edge(city.path(), &api, "fire", "").await);
    police.post_rows("calls", rows(&[1, 2, 3], "10:00:10")).await;
    settles_at(3, async || api.feed("calls").await["stored"].clone()).await;
    drop(core);

    police.post_rows("calls", rows(&[4, 5], "10:00:30") + &rows(&[6], "11:00:00")).await;
    fire.post_rows("dispatches", rows(&[2, 3, 4, 5], "10:01:00") + &rows(&[9], "11:00:00")).await;
    assert_eq!(police.page("/readyz").await.0, 200);
    assert!(police.page("/metrics").await.1.contains("citypro_edge_backlog_rows{edge=\"police\",feed=\"calls\"} 3"));
    let core =
        Server::start(city.path(), &format!("core city.toml --listen {}", api.url.trim_start_matches("http://")));
    has_the_expected_alerts_and_rows(&core.api().await).await;
    assert!(core.page("/metrics").await.1.contains("citypro_core_stored_rows{feed=\"calls\"} 6"));
    assert_eq!([core.page("/healthz").await.0, core.page("/readyz").await.0, core.page("/").await.0], [200; 3]);
}

#[tokio::test]
async fn the_first_password_is_printed_once_and_can_be_reset() {
    let folder = tempfile::tempdir().unwrap();
    let start =
        |arguments| Server::from_command(citypro(folder.path(), arguments).env_remove("CITYPRO_ADMIN_PASSWORD"));
    let mut first = start("up");
    let password = first.next_line().split(' ').nth(6).unwrap().to_owned();
    let (status, _, message) = outcome(&mut citypro(folder.path(), "up --listen 127.0.0.1:0"));
    assert!(status == 1 && message.contains("in use by another CityPro process"), "{message}");
    drop(first);
    Api::sign_in(Server::start(folder.path(), "up").url(), &password).await;
    Server::start(folder.path(), "up --reset-admin").api().await;

    let (status, _, message) =
        outcome(&mut citypro(folder.path(), "up --listen 127.0.0.1:0 --broker kafka://127.0.0.1:1"));
    assert!(status == 1 && message.contains("holds positions in the embedded broker"), "{message}");
}

#[tokio::test]
async fn the_demo_keeps_its_password_and_its_sessions_when_it_starts_again() {
    let folder = tempfile::tempdir().unwrap();
    let start =
        || Server::from_command(citypro(folder.path(), "demo --data data").env_remove("CITYPRO_ADMIN_PASSWORD"));
    let mut first = start();
    let password = first.next_line().rsplit(' ').next().unwrap().to_owned();
    let session = Api::sign_in(first.url(), &password).await;
    drop(first);
    let mut second = start();
    assert!(second.next_line().contains("the same password as before"));
    Api { url: second.url().into(), ..session }.get("feeds").await;
    Api::sign_in(second.url(), &password).await;
}

#[test]
fn a_wrong_city_file_is_status_2_with_its_place_and_cause() {
    for (file, from, to, cause) in [
        ("city.toml", "batch_interval", "interval", "city.toml: line 4: unknown field `interval`"),
        ("unanswered.sql", "SELECT id", "SELECT idd", "rule `unanswered`: line 1, column 8"),
    ] {
        let city = city();
        let path = city.path().join(file);
        fs::write(&path, fs::read_to_string(&path).unwrap().replacen(from, to, 1)).unwrap();
        let (status, _, message) = outcome(&mut citypro(city.path(), "up city.toml --listen 127.0.0.1:0"));
        assert!(status == 2 && message.contains(cause), "{status}: {message}");
    }
}

/// Beside a feed that works, the city starts without it.
#[test]
fn a_new_city_whose_only_feed_is_wrong_is_status_2_with_the_cause() {
    for (file, from, to, cause) in [
        ("city.toml", "calls.toml", "absent.toml", "absent.toml"),
        ("city.toml", "127.0.0.1", "0.0.0.0", "needs a token"),
        ("calls.toml", "time = 'at'", "", "calls.toml: a feed needs an event time"),
    ] {
        let city = city();
        let only =
            "[[feeds]]\nagency = 'police'\ncontract = 'calls.toml'\nsource = { type = 'http', listen = '127.0.0.1:0' }";
        fs::write(city.path().join("city.toml"), only).unwrap();
        let path = city.path().join(file);
        fs::write(&path, fs::read_to_string(&path).unwrap().replacen(from, to, 1)).unwrap();
        let (status, _, message) = outcome(&mut citypro(city.path(), "up city.toml --listen 127.0.0.1:0"));
        assert!(status == 2 && message.contains(cause), "{status}: {message}");
    }
}

#[test]
fn an_agency_tries_a_dataset_and_sees_only_what_would_leave() {
    let city = city();
    let write = |name: &str, text: &str| fs::write(city.path().join(name), text).unwrap();
    write("beds.toml", "feed = 'beds'\nfields = [{ name = 'free', type = 'int' }, { name = 'nurse', type = 'text' }]");
    let entry = "agency = 'health'\ncontract = 'beds.toml'\nsource = { type = 'file', path = 'beds.csv' }";
    write("edge.toml", &format!("[[datasets]]\n{entry}\npolicy.columns = ['free']"));
    let (status, _, said) = outcome(&mut citypro(city.path(), "edge test edge.toml"));
    assert!(status == 1 && said.contains("beds.csv"), "{said}");

    write("beds.csv", "free,nurse\n41,private\nmany,private\n");
    let (status, preview, said) = outcome(&mut citypro(city.path(), "edge test edge.toml"));
    assert!(status == 0 && said.contains("1 were left out"), "{said}");
    assert!(preview.contains("41") && !preview.contains("private"), "{preview}");
}

#[tokio::test]
async fn an_agency_tries_a_file_loads_it_under_a_wrong_zone_and_reloads_it() {
    let city = city();
    let write = |name: &str, text: &str| fs::write(city.path().join(name), text).unwrap();
    write(
        "city.toml",
        "[[feeds]]\nagency = 'police'\ncontract = 'calls.toml'\nsource = { type = 'file', path = '*.csv', settle = '0s' }",
    );
    write("calls.csv", "id,at\n1,2025-03-01 10:00\n2,noon\n");
    let (status, preview, summary) = outcome(&mut citypro(city.path(), "edge test city.toml"));
    assert!(
        status == 0
            && preview.contains("2025-03-01T10:00:00Z")
            && summary.contains("1 would be accepted and 1 refused"),
        "{summary}"
    );
    assert!(!city.path().join("citypro-data").exists());

    let stores = async |time: &str| {
        let up = Server::start(city.path(), "up city.toml");
        let api = up.api().await;
        settles_at(json!([[time]]), async || api.query("SELECT at FROM calls").await).await;
        assert_eq!(outcome(&mut citypro(city.path(), "edge refused city.toml calls")).1.lines().count(), 1);
    };
    stores("2025-03-01T10:00:00Z").await;
    write(
        "calls.toml",
        &format!("timezone = 'Asia/Beirut'\n{}", fs::read_to_string(city.path().join("calls.toml")).unwrap()),
    );
    assert_eq!(outcome(&mut citypro(city.path(), "edge reload city.toml calls calls.csv")).0, 0);
    stores("2025-03-01T08:00:00Z").await;
    assert!(
        outcome(&mut citypro(city.path(), "edge resend city.toml calls"))
            .2
            .contains("0 accepted (0 of them late), 1 still refused")
    );
}
