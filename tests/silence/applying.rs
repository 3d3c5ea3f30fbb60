//! `citypro plan`, `apply` and `export`, and a start with one bad contract.

use std::fs;

use citypro_testing::{Api, settles_at, web_client};
use serde_json::{Value, json};

use super::table_types::upload;
use super::{Town, has_stored, now_millis, rows, standing_ids, troubles};
use crate::process::{Server, citypro, outcome};

const PEOPLE: &str = "
[[users]]\nname = 'night'\nroles = ['operator']
[[groups]]\nname = 'watch'\nmembers = ['night']
[[grants]]\nfeed = 'calls'\ngroups = ['watch']\nuntil = 2999-01-01T00:00:00Z
[[routes]]\nname = 'pager'\nwebhook = { file = 'pager.url' }\nreader = 'night'\nseverity = 'critical'
[[queries]]\nfile = 'busy.sql'\nshared = true
[[queries]]\nfile = 'zones.sql'";

impl Town {
    fn run(&self, arguments: &str) -> (i32, String, String) {
        outcome(&mut citypro(self.path(), arguments))
    }

    /// Gives what it printed.
    fn succeed(&self, arguments: &str) -> String {
        let (status, output, errors) = self.run(arguments);
        assert_eq!(status, 0, "{errors}");
        output
    }

    fn edit(&self, file: &str, from: &str, to: &str) {
        let text = fs::read_to_string(self.path().join(file)).unwrap();
        assert!(text.contains(from), "{text}");
        self.write(file, &text.replace(from, to));
    }

    fn add_people(&self) {
        self.write("pager.url", "http://127.0.0.1:9/sesame\n");
        self.write("busy.sql", "SELECT COUNT(*) AS n FROM views.zones");
        self.write("zones.sql", "SELECT DISTINCT zone FROM calls");
        self.append(PEOPLE);
    }
}

async fn names(api: &Api, route: &str) -> Vec<Value> {
    api.items(route).await.into_iter().map(|mut item| item["name"].take()).collect()
}

#[tokio::test]
async fn a_plan_changes_nothing_and_applying_it_restarts_only_the_edge_that_differs() {
    let town = Town::new();
    let (mut up, api) = town.start().await;
    up.post_rows("calls", json!({ "id": 1, "at": now_millis(), "level": 2 }).to_string()).await;
    has_stored(&api, "calls", 1).await;
    town.edit("calls.toml", "'level', type = 'int'", "'level', type = 'float'");
    town.add_rule("high", "SELECT id FROM calls WHERE level > 2.4", "");
    town.add_people();
    town.edit("city.toml", "[[feeds]]\nagency = 'police'", "name = 'Port Cedar'\n[[feeds]]\nagency = 'police'");

    let plan = town.succeed("plan city.toml");
    for line in ["change feed calls", "add    rule high", "add    grant calls to the group watch", "add    route pager"]
    {
        assert!(plan.contains(line), "{plan}");
    }
    assert!(!plan.contains("sesame") && !plan.contains('!'), "{plan}");
    assert_eq!(names(&api, "rules").await.len(), 0);
    assert_eq!(town.succeed("apply city.toml"), format!("{plan}Applied.\n"));

    let address = up.next_line().strip_prefix("Feed calls: ").unwrap().to_owned();
    let row = json!({ "id": 2, "at": now_millis(), "level": 2.5 }).to_string();
    web_client()
        .build()
        .unwrap()
        .post(format!("http://{address}/"))
        .body(row)
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
    up.post_rows("dispatches", rows([1], now_millis())).await;
    settles_at(vec![2], async || standing_ids(&api, "high").await).await;
    has_stored(&api, "calls", 2).await;
    assert_eq!(api.query("SELECT SUM(level), (SELECT n FROM views.busy) FROM calls").await, json!([[4.5, 1]]));
    assert_eq!(api.get("city").await["name"], "Port Cedar");
    assert_eq!(api.items("feeds/calls/group-grants").await[0]["readers"], json!(["night"]));
    assert!(town.succeed("plan city.toml").contains("changes nothing"));
    town.edit("city.toml", "'dispatches.toml'\nsource", "'dispatches.toml'\n# source");
    assert!(town.succeed("plan city.toml").contains("! delete source of dispatches at fire"));
}

#[tokio::test]
async fn what_would_be_lost_needs_consent_and_an_older_file_undoes_nothing_at_a_restart() {
    let town = Town::new();
    fs::copy(town.path().join("city.toml"), town.path().join("next.toml")).unwrap();
    town.add_rule("any", "SELECT id FROM calls", "");
    town.add_people();
    let (up, api) = town.start().await;
    api.succeed("PUT", "groups/watch", json!({ "members": ["night", "admin"] })).await;
    api.succeed("PUT", "groups/by_hand", json!({})).await;

    let (status, plan, errors) = town.run("apply next.toml");
    assert!(status == 2 && errors.contains("--destroy"), "{errors}");
    assert!(
        plan.contains("! delete rule any") && plan.contains("overrides a change") && !plan.contains("by_hand"),
        "{plan}"
    );
    assert_eq!(names(&api, "rules").await, ["any"]);
    town.succeed("apply next.toml --destroy");
    settles_at(1, async || troubles(&api, "city_file_conflict").await.len()).await;
    drop(up);

    let (up, api) = town.start().await;
    assert_eq!([names(&api, "rules").await, names(&api, "groups").await], [vec![], vec![json!("by_hand")]]);
    assert_eq!(names(&api, "notification-routes").await.len() + names(&api, "queries").await.len(), 0);
    drop(up);
    town.append("");
    assert_eq!(names(&town.start().await.1, "rules").await, ["any"]);
}

#[tokio::test]
async fn a_wrong_part_applies_nothing_and_is_named() {
    let town = Town::new();
    town.add_people();
    town.add_rule("any", "SELECT id FROM calls", "");
    for (file, from, to, cause) in [
        ("zones.sql", "zone", "zon", "query `busy of admin`"),
        ("city.toml", "reader = 'night'", "reader = 'nobody'", "route `pager`: `reader`"),
        ("city.toml", "feed = 'calls'", "feed = 'cals'", "did you mean `calls`"),
        ("city.toml", "['night']", "['nigh']", "group `watch`"),
        ("any.sql", "id", "idd", "rule `any`"),
    ] {
        town.edit(file, from, to);
        let (status, _, errors) = town.run("plan city.toml");
        assert!(status == 2 && errors.contains(cause), "{errors}");
        town.edit(file, to, from);
    }
    assert!(town.succeed("plan city.toml").contains("add    feed calls"));
    assert!(!town.path().join("citypro-data").exists());
}

#[tokio::test]
async fn an_export_changes_nothing_in_its_own_city_and_makes_the_same_one_elsewhere() {
    let town = Town::new();
    town.add_people();
    let (up, api) = town.start().await;
    let sites = "code,name,place\n007,\"=Quay, \"\"north\"\"\",POINT (35.5 33.9)\n12,,\n";
    assert_eq!(upload(&api, "sites", sites).await.0, 204);
    let square = json!({ "type": "Polygon", "coordinates": [[[35, 33], [36, 33], [36, 34], [35, 34], [35, 33]]] });
    let zones = json!({ "type": "FeatureCollection", "features": [{ "type": "Feature", "properties": { "name": "Quay" }, "geometry": square }] });
    for (route, body) in [
        ("tables/areas", zones.clone()),
        ("layers/districts?kind=districts&label=name", zones),
        ("city/settings", json!({ "name": "Port Cedar", "timezone": "Asia/Beirut" })),
        ("feeds/calls/name", json!({ "name": "police_calls" })),
        (
            "rules/at_a_site",
            json!({ "sql": "SELECT id FROM police_calls WHERE zone IN (SELECT code FROM sites)", "key": ["id"] }),
        ),
    ] {
        api.succeed("PUT", route, body).await;
    }
    let contract = "feed = 'tides'\ntime = 'at'\nfields = [{ name = 'at', type = 'timestamp' }]";
    api.post("feeds", json!({ "agency": "fire", "contract": contract })).await;
    town.succeed("export ungranted");
    assert_eq!(town.succeed("plan ungranted/city.toml"), "The file changes nothing in the core.\n");
    api.succeed("PUT", "feeds/tides/grants/admin", Value::Null).await;
    let describe = async |api: &Api| {
        let mut city = api.get("city").await;
        let mut all = vec![city["name"].take(), city["timezone"].take(), city["names"].take(), city["layers"].take()];
        for route in ["users", "groups", "agencies", "zones", "catalog", "notification-routes"] {
            all.push(api.get(route).await);
        }
        all.push(Value::from_iter(api.items("rules").await.iter().map(|rule| rule["etag"].clone())));
        all.extend([api.query("SELECT * FROM sites").await, api.query("SELECT * FROM areas").await]);
        all
    };

    town.succeed("export out");
    assert_eq!(town.run("export out").0, 2);
    assert_eq!(town.succeed("plan out/city.toml"), "The file changes nothing in the core.\n");
    assert!(!fs::read_to_string(town.path().join("out/city.toml")).unwrap().contains("sesame"));
    let original = describe(&api).await;
    drop(up);
    let copy = Server::start(town.path(), "up out/city.toml --data elsewhere");
    let api = copy.api().await;
    assert_eq!(describe(&api).await, original);
    assert!(api.fail(409, "DELETE", "feeds/calls", Value::Null).await.ends_with("at_a_site"));
    copy.post_rows("calls", rows([1], now_millis())).await;
    has_stored(&api, "calls", 1).await;
}

#[tokio::test]
async fn one_feeds_bad_contract_stops_no_other_feed_or_rule() {
    let town = Town::new();
    town.add_rule("any", "SELECT id FROM dispatches", "");
    let (up, api) = town.start().await;
    up.post_rows("calls", rows([1], now_millis())).await;
    has_stored(&api, "calls", 1).await;
    drop(up);
    town.add_rule("shouted", "SELECT id FROM calls WHERE unit = 'E1'", "");

    let retyped = (
        "'level', type = 'int' }",
        "'level', type = 'bool' }, { name = 'unit', type = 'text' }",
        "cannot change its type",
    );
    for (id, (from, to, cause)) in (1..).zip([retyped, ("'bool'", "'boolian'", "calls.toml")]) {
        town.edit("calls.toml", from, to);
        let (up, api) = town.start().await;
        up.post_rows("dispatches", rows([id], now_millis())).await;
        settles_at(Vec::from_iter(1..=id), async || standing_ids(&api, "any").await).await;
        let titles = troubles(&api, "city_file_conflict").await;
        assert!(
            [cause, "rule shouted was not taken"].iter().all(|text| titles.iter().any(|title| title.contains(text))),
            "{titles:?}"
        );
        settles_at(json!("failing"), async || api.feed("calls").await["state"].take()).await;
        assert_eq!(api.query("SELECT id FROM calls").await, json!([[1]]));
    }
    town.edit("calls.toml", "'boolian'", "'int'");
    let (_up, api) = town.start().await;
    assert_eq!(names(&api, "rules").await, ["any", "shouted"]);
    settles_at(0, async || api.items("alerts?rule=platform.city_file_conflict&status=open").await.len()).await;
}

#[tokio::test]
async fn a_feed_that_moves_to_another_edge_leaves_no_row_or_alert_behind() {
    let town = Town::new();
    town.edit("city.toml", "'calls.toml'", "'calls.toml'\nbatch_interval = '1h'");
    town.add_rule("any", "SELECT id FROM calls", "");
    let (up, api) = town.start().await;
    up.post_rows("calls", rows([1], now_millis())).await;
    settles_at(vec![1], async || standing_ids(&api, "any").await).await;
    up.post_rows("calls", rows([2, 3], now_millis())).await;

    town.edit("city.toml", "agency = 'police'", "agency = 'police'\nedge = 'annex'");
    assert!(town.succeed("apply city.toml --destroy").contains("! add    source of calls at annex"));
    settles_at(json!(["annex"]), async || api.feed("calls").await["edges"].take()).await;
    has_stored(&api, "calls", 3).await;
    settles_at(vec![1, 2, 3], async || standing_ids(&api, "any").await).await;
}

#[tokio::test]
async fn a_restored_edge_sends_again_by_itself() {
    let town = Town::new();
    let (up, api) = town.start().await;
    api.succeed("DELETE", "edges/police", Value::Null).await;
    up.post_rows("calls", rows([1], now_millis())).await;
    api.succeed("POST", "edges/police/restore", Value::Null).await;
    has_stored(&api, "calls", 1).await;
}

#[tokio::test]
async fn going_back_from_an_export_keeps_the_first_users_grants_and_the_sources() {
    let town = Town::new();
    town.edit("city.toml", "type = 'http', listen = '127.0.0.1:0'", "type = 'file', path = 'in'");
    let (_up, api) = town.start().await;
    town.succeed("export out");
    for file in ["out/city.toml", "city.toml"] {
        assert_eq!(town.succeed(&format!("apply {file}")), "The file changes nothing in the core.\nApplied.\n");
    }
    assert_eq!(api.query("SELECT COUNT(*) FROM calls").await, json!([[0]]));
}
