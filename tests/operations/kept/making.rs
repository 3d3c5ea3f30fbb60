//! A morning in the town of `city/`, stopped with work in hand, and packed.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_testing::{Api, any_file_holds, eventually};
use serde_json::{Value, json};
use sqlx::{Connection, SqliteConnection};

use super::{Exchange, STORY, Story, expect, json_lines, succeed};
use crate::process::{Server, citypro};

const INCIDENTS: &str = "id,ts,district,severity,damage,is_armed,caller,lon,lat";
const DISPATCHES: &str = "id,ts,incident";
const GAUGES: &str = "ts,level";
const RULES: [&str; 5] = ["severe", "follows", "rising", "unanswered", "hourly"];
const OPERATORS_PASSWORD: &str = "a made-up password";

/// `@` stands for the day.
fn csv(header: &str, rows: &[&str]) -> String {
    format!("{header}\n{}\n", rows.join("\n").replace('@', "2025-03-01T"))
}

fn exchange(method: &str, route: &str, body: Value, reply: Value) -> Exchange {
    Exchange { method: method.into(), route: route.into(), body, reply }
}

/// The latest comes first.
fn results(rule: &str, rows: &[Value]) -> Exchange {
    let items = Vec::from_iter(rows.iter().map(|row| json!({ "data": row })));
    exchange("GET", &format!("results?rule={rule}&purpose=upkeep"), Value::Null, json!({ "items": items }))
}

fn answer(sql: &str, rows: Value) -> Exchange {
    exchange("POST", "query", json!({ "sql": sql, "purpose": "upkeep", "emergency": true }), json!({ "rows": rows }))
}

fn ids(ids: &[&str]) -> Vec<Value> {
    ids.iter().map(|id| json!({ "id": id })).collect()
}

pub async fn make(archive: &Path) {
    let town = tempfile::tempdir().unwrap();
    let folder = town.path();
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/operations/kept/city")).unwrap().flatten() {
        fs::copy(file.path(), folder.join(file.file_name())).unwrap();
    }
    let up = Server::start(folder, "up city.toml");
    let api = up.api().await;
    send_rows(&up, &api).await;
    let mut held = set_up_people(&api).await;
    held.extend(handle_alerts(&api).await);
    held.extend(what_it_holds(&api).await);
    let checkpoints = folder.join("citypro-data/cep/checkpoints");
    let is_renewed = |file: fs::DirEntry| file.file_name().to_string_lossy().contains("-2.");
    eventually("it is saved", async || fs::read_dir(&checkpoints).unwrap().flatten().any(is_renewed)).await;
    assert_eq!(up.terminate(), Some(0));
    assert!(any_file_holds(&checkpoints, "i6...."));
    leave_rows_unsent(folder).await;
    // It is the path of the city file, which a backup would copy.
    execute(folder, "DELETE FROM city_file_entries WHERE kind = 'application'").await;
    succeed(&mut citypro(folder, "backup backup"));
    forget_this_machine(folder).await;

    let commands =
        ["edge refused city.toml incidents", "edge log city.toml --name police", "edge log city.toml --name fire"];
    let printed = commands.map(|arguments| (arguments.to_owned(), json_lines(folder, arguments)));
    assert!(printed.iter().all(|(_, lines)| lines[0].is_object()));
    let (next_rows, after_next_rows) = sequel();
    let story = Story { printed: printed.into(), held, next_rows, after_next_rows, from_the_log: from_the_log() };
    fs::write(folder.join(STORY), serde_json::to_vec_pretty(&story).unwrap()).unwrap();

    fs::remove_file(folder.join("log")).unwrap();
    assert!(!any_file_holds(folder, folder.to_str().unwrap()));
    let flags = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "-czf"];
    succeed(Command::new("tar").args(flags).arg(archive).arg(".").current_dir(folder));
}

/// The archive is opened on other machines, and must hold no path of this one.
async fn forget_this_machine(folder: &Path) {
    execute(folder, "DELETE FROM backup_folders; VACUUM").await;
    for edge in ["fire", "police"] {
        fs::remove_file(folder.join(format!("citypro-data/edges/{edge}/started.v1.json"))).unwrap();
    }
}

async fn execute(folder: &Path, sql: &'static str) {
    let url = format!("sqlite://{}/citypro-data/core/citypro.sqlite", folder.display());
    let mut database = SqliteConnection::connect(&url).await.unwrap();
    sqlx::raw_sql(sql).execute(&mut database).await.unwrap();
    database.close().await.unwrap();
}

/// With a revision, a refusal, a late row and back-fill. Each rule in the cluster has read them all by the end.
async fn send_rows(up: &Server, api: &Api) {
    let first = [
        "i1,@09:10:00Z,Harbour,5,1200.50,true,03123456,35.51,33.90",
        "i2,@09:20:00Z,Harbour,4,,false,03123456,35.52,33.91",
        "i3,@09:30:00Z,Old Town,1,0.01,,,,",
    ];
    let second = [
        "i3,@09:30:00Z,Old Town,2,0.02,,,,",
        "i4,@09:40:00Z,Old Town,5,99,no,+9613000001,35.50,33.89",
        "wrong,@09:50:00Z,Hill,high,,,,,",
        "i5,@10:05:00Z,Hill,4,,,,35.53,33.88",
        "i6,@10:20:00Z,Hill,2,,,,,",
        "i7,@10:21:00Z,Hill,1,,,,,",
        "late,@08:00:00Z,الميناء,1,,,,,",
        "erased,2025-02-01T08:01:00Z,Hill,1,,,,,",
    ];
    let sent = ["d1,@09:12:00Z,i1", "d2,@09:33:00Z,i3", "d3,@09:45:00Z,i4", "d4,@10:10:00Z,i5"];
    up.post_rows("incidents", csv(INCIDENTS, &first)).await;
    up.post_rows("incidents", csv(INCIDENTS, &second)).await;
    up.post_rows("dispatches", csv(DISPATCHES, &sent)).await;
    up.post_rows("gauges", csv(GAUGES, &["@10:00:00Z,1.25", "@10:10:00Z,1.5"])).await;
    let so_far = [
        results("severe", &ids(&["i5", "i4", "i2", "i1"])),
        results("follows", &[json!({ "previous": "i3" }), json!({ "previous": "i1" })]),
        results("unanswered", &ids(&["i2", "late"])),
        results("hourly", &[7, 1].map(|events| json!({ "events": events }))),
        counts([10, 4, 2]),
    ];
    expect(api, &so_far).await;
    api.post("erasures", json!({ "feed": "incidents", "field": "id", "value": "erased", "purpose": "asked" })).await;
    // The erasure has renewed the rule in the cluster, which saves its state once it has read something.
    up.post_rows("dispatches", csv(DISPATCHES, &["d5,@10:22:00Z,i5"])).await;
    expect(api, &[counts([9, 5, 2])]).await;
}

fn counts(expected: [u32; 3]) -> Exchange {
    let counts = ["incidents", "dispatches", "gauges"].map(|feed| format!("(SELECT COUNT(*) FROM stored.{feed})"));
    answer(&format!("SELECT {}", counts.join(", ")), json!([expected]))
}

/// Gives the exchanges that prove the secrets.
async fn set_up_people(api: &Api) -> Vec<Exchange> {
    let put = async |route: &str, body| api.succeed("PUT", route, body).await;
    put("users/omar", json!({ "roles": ["operator", "analyst"], "password": OPERATORS_PASSWORD })).await;
    put("users/rana", json!({ "roles": ["agency_administrator"], "agencies": ["fire"], "disabled": true })).await;
    put("users/sami", json!({ "roles": ["auditor"], "openid": "https://id.example.org#sami" })).await;
    put("feeds/incidents/grants/omar", Value::Null).await;
    put("tokens/monthly", json!({ "roles": ["analyst"], "feeds": ["incidents"], "days": 90 })).await;
    put("queries/armed", json!({ "sql": "SELECT id FROM incidents WHERE is_armed", "shared": true })).await;
    for least in [100, 200] {
        put("rules/flood", json!({ "sql": format!("SELECT level FROM gauges WHERE level > {least}") })).await;
    }

    let login = json!({ "username": "omar", "password": OPERATORS_PASSWORD });
    let omar = Api { token: api.post("login", login.clone()).await["token"].as_str().unwrap().into(), ..api.clone() };
    let (status, _) = omar.call("PUT", "rules/all", json!({ "sql": "SELECT id FROM incidents" })).await;
    assert_eq!(status, 202);
    api.fail(409, "POST", "query", json!({ "sql": "SELECT * FROM fire.crews", "purpose": "a roster" })).await;

    // `flood` never has a result, so nothing is ever sent.
    let route = json!({ "to": { "webhook": "https://pager.example.org" }, "reader": "admin", "rules": ["flood"] });
    let secret = put("notification-routes/duty", route.clone()).await["secret"].take();
    vec![
        exchange("POST", "login", login, json!({})),
        exchange("GET", "notification-routes", Value::Null, api.get("notification-routes").await),
        exchange("PUT", "notification-routes/duty", route, json!({ "secret": secret })),
    ]
}

/// Gives each one's history and evidence.
async fn handle_alerts(api: &Api) -> Vec<Exchange> {
    let alerts = api.items("alerts?rule=severe").await;
    let [hill, old_town, harbour] = [0, 1, 2].map(|index| alerts[index]["id"].as_str().unwrap());
    api.post(&format!("alerts/{hill}/acknowledge"), Value::Null).await;
    api.post(&format!("alerts/{hill}/comments"), json!({ "comment": "A car is on its way" })).await;
    api.post(&format!("alerts/{old_town}/assign"), json!({ "to": "omar", "version": alerts[1]["version"] })).await;
    // Or it would escalate, on a later day.
    let token = api.post("login", json!({ "username": "omar", "password": OPERATORS_PASSWORD })).await["token"].take();
    let omar = Api { token: token.as_str().unwrap().into(), ..api.clone() };
    omar.post(&format!("alerts/{old_town}/accept"), Value::Null).await;
    api.post("incidents", json!({ "alerts": [old_town, harbour] })).await;
    api.post(&format!("alerts/{harbour}/resolve"), json!({ "outcome": "real" })).await;
    // It holds no alert, so its ending changes none.
    let until = time::instant(time::now() + 86_400 * MICROS_PER_SECOND);
    api.post("silences", json!({ "rule": "severe", "key": "Docks", "until": until, "reason": "A drill" })).await;

    let mut exchanges = Vec::new();
    for (alert, part) in [hill, old_town, harbour].iter().flat_map(|alert| [(alert, "history"), (alert, "evidence")]) {
        let route = format!("alerts/{alert}/{part}?purpose=upkeep");
        exchanges.push(exchange("GET", &route, Value::Null, api.get(&route).await));
    }
    exchanges
}

async fn what_it_holds(api: &Api) -> Vec<Exchange> {
    let mut exchanges = Vec::new();
    for sql in [
        "SELECT * FROM stored.incidents ORDER BY _sequence",
        "SELECT id, severity FROM incidents ORDER BY ts",
        "SELECT * FROM stored.dispatches WHERE id <= 'd5' ORDER BY _sequence",
        "SELECT * FROM stations ORDER BY district",
        "SELECT * FROM views.armed",
    ] {
        exchanges.push(answer(sql, api.query(sql).await));
    }
    exchanges.push(answer("SELECT size FROM fire.crews ORDER BY size", json!([[4], [5]])));

    let lists =
        ["users", "agencies", "tokens", "queries", "approvals", "feeds/incidents/grants", "rules/flood/history"];
    let mut routes = Vec::from_iter(lists.map(String::from));
    for rule in RULES {
        routes.extend(["alerts", "results"].map(|list| format!("{list}?rule={rule}&purpose=upkeep")));
    }
    routes.push(format!("audit?limit=1000&before={}", api.items("audit").await[0]["sequence"]));
    for route in routes {
        exchanges.push(exchange("GET", &route, Value::Null, json!({ "items": api.items(&route).await })));
    }
    // A rule whose version rose would have lost its state.
    let mut rules = api.items("rules").await;
    rules.iter_mut().for_each(|rule| drop(rule.as_object_mut().unwrap().remove("health")));
    exchanges.push(exchange("GET", "rules", Value::Null, json!({ "items": rules })));
    exchanges
}

async fn leave_rows_unsent(folder: &Path) {
    let silent_core = TcpListener::bind("127.0.0.1:0").unwrap();
    let edge = Server::start(
        folder,
        &format!("edge city.toml --name fire --core http://{}", silent_core.local_addr().unwrap()),
    );
    edge.post_rows("dispatches", csv(DISPATCHES, &["d6,@10:25:00Z,i6"])).await;
    edge.post_rows("gauges", csv(GAUGES, &["@10:20:00Z,2.0"])).await;
    assert_eq!(edge.terminate(), Some(0));
}

/// Each new result rests on a rule's state, and some on the unsent rows too. `d1` is a repeat.
fn sequel() -> (Vec<(String, String)>, Vec<Exchange>) {
    let incidents = ["i8,@12:00:00Z,Hill,5,,,03123456,,", "i9,@12:01:00Z,Hill,1,,,,,"];
    let rows = vec![
        ("incidents".into(), csv(INCIDENTS, &incidents)),
        ("dispatches".into(), csv(DISPATCHES, &["d1,@09:12:00Z,i1", "d7,@12:00:00Z,i8"])),
        ("gauges".into(), csv(GAUGES, &["@10:30:00Z,2.5", "@10:40:00Z,0.5"])),
    ];
    let gathered = [("Hill", 2, "acknowledged"), ("Old Town", 1, "assigned"), ("Harbour", 2, "resolved")];
    let gathered = gathered.map(|(key, count, status)| json!({ "key": key, "count": count, "status": status }));
    let exchanges = vec![
        counts([11, 7, 5]),
        results("follows", &["i7", "i3", "i1"].map(|id| json!({ "previous": id }))),
        results("rising", &[json!({ "low": 1.25, "high": 2.5 })]),
        results("unanswered", &ids(&["i7", "i2", "late"])),
        results("hourly", &[6, 7, 1].map(|events| json!({ "events": events }))),
        exchange("GET", "alerts?rule=severe", Value::Null, json!({ "items": gathered })),
        answer("SELECT COUNT(DISTINCT caller) FROM incidents WHERE id IN ('i1', 'i8')", json!([[1]])),
    ];
    (rows, exchanges)
}

fn from_the_log() -> Vec<Exchange> {
    let rule = json!({ "sql": "SELECT id FROM dispatches", "start": "earliest" });
    let every_dispatch = ids(&["d7", "d6", "d5", "d4", "d3", "d2", "d1"]);
    vec![exchange("PUT", "rules/again", rule, json!({ "version": 1 })), results("again", &every_dispatch)]
}
