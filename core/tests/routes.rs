//! Every route of the OpenAPI description, called by every role, by nobody, and with another agency's ids.

use std::collections::BTreeMap;

use citypro_broker::envelope::Change;
use citypro_core::{City, MapLayer};
use citypro_model::api::{Layer, LayerKind, Role};
use citypro_model::city::BaseMap;
use citypro_reports::Template;
use citypro_testing::Api;
use serde_json::{Value, json};

use self::Outsider::{Admitted, Blind, Refused};
use crate::harness::{CALLS, TestCore, city, envelope};
use crate::news::{Receiver, id, news, silence_of, webhook_route};
use crate::people::USER_PASSWORD;
use crate::second_factor::code;

citypro_testing::on_both_databases!(every_route_states_its_rule_and_keeps_it);

const ANYONE: &str = "anyone";
const SIGNED_IN: &str = "signed in";
const DATA_ROLES: &str = "operator analyst";
const AGENCY: &str = "agency_administrator";
const GRANTORS: &str = "agency_administrator analyst";
/// In the one stored row.
const SECRET: &str = "fire-7731";

/// The routes that give something of `calls`. No other may show a row or an alert.
const LOOKS: &str = "GET /feeds/{name}/events, POST /query, POST /trials, GET /feeds/{name}/coverage, POST /reports/{name}, \
    GET /alerts, GET /alerts/stream, GET /alerts/{id}, GET /results, POST /alerts/{id}/acknowledge, POST /alerts/{id}/assign, \
    POST /alerts/{id}/accept, POST /alerts/{id}/comments, GET /alerts/{id}/history, GET /alerts/{id}/evidence, \
    GET /alerts/{id}/nearby, GET /alerts/{id}/overridden, GET /alerts/{id}/cap, GET /alerts/{id}/reports, GET /alerts/geojson, \
    GET /alerts/summary, GET /alerts/map, GET /handover, GET /outcomes, POST /incidents, DELETE /alerts/{id}/incident, \
    POST /alerts/{id}/resolve, POST /alerts/{id}/reopen, GET /feeds/{name}/cells, GET /events, \
    GET /rules/{name}/trend";

/// What a call gives to someone who has the right role, but only at another agency than `fire`.
#[derive(Clone, Copy, PartialEq)]
enum Outsider {
    Admitted,
    /// An answer with nothing of `fire`'s in it.
    Blind,
    Refused,
}

/// The route, who may call it, and a call that succeeds for `fire`'s own people when made in this order.
type Case = (&'static str, &'static str, Outsider, String, Value);

#[rustfmt::skip]
fn cases(silence: &str, receiver: &Receiver) -> Vec<Case> {
    let (alert, none) = (format!("alerts/{:032x}", 0), Value::Null);
    let case = |route, rule, outsider, call: &str, body: &Value| (route, rule, outsider, call.to_owned(), body.clone());
    vec![
        case("POST /login", ANYONE, Admitted, "login", &none),
        case("POST /refresh", ANYONE, Admitted, "refresh", &none),
        case("GET /session", ANYONE, Admitted, "session", &none),
        case("GET /openid/start", ANYONE, Admitted, "openid/start", &none),
        case("GET /openid/callback", ANYONE, Admitted, "openid/callback", &none),
        case("GET /city", SIGNED_IN, Admitted, "city", &none),
        case("GET /layers/{name}", SIGNED_IN, Admitted, "layers/parks", &none),
        case("GET /agencies", SIGNED_IN, Admitted, "agencies", &none),
        case("POST /agencies", "administrator", Admitted, "agencies", &json!({ "name": "bank" })),
        case("GET /users", "administrator auditor", Admitted, "users", &none),
        case("PUT /users/{name}", "administrator", Admitted, "users/new", &json!({})),
        case("GET /audit", "auditor", Admitted, "audit", &none),
        case("GET /feeds", SIGNED_IN, Blind, "feeds", &none),
        case("POST /feeds", "agency_administrator analyst", Refused, "feeds", &json!({ "agency": "fire", "contract": CALLS })),
        case("GET /feeds/{name}/events", DATA_ROLES, Refused, "feeds/calls/events?purpose=test", &none),
        case("GET /feeds/{name}/grants", GRANTORS, Refused, "feeds/calls/grants", &none),
        case("PUT /feeds/{name}/grants/{username}", GRANTORS, Refused, "feeds/calls/grants/new", &none),
        case("DELETE /feeds/{name}/grants/{username}", GRANTORS, Refused, "feeds/calls/grants/new", &none),
        case("PUT /groups/{name}", "administrator", Admitted, "groups/night", &json!({})),
        case("GET /groups", "administrator auditor agency_administrator analyst", Admitted, "groups", &none),
        case("PUT /feeds/{name}/group-grants/{group}", GRANTORS, Refused, "feeds/calls/group-grants/night", &none),
        case("GET /feeds/{name}/group-grants", GRANTORS, Refused, "feeds/calls/group-grants", &none),
        case("DELETE /feeds/{name}/group-grants/{group}", GRANTORS, Refused, "feeds/calls/group-grants/night", &none),
        case("DELETE /groups/{name}", "administrator", Admitted, "groups/night", &none),
        case("PUT /feeds/{name}/policy", AGENCY, Refused, "feeds/calls/policy", &json!({ "rules_need_approval": true })),
        case("GET /sign-in-policy", "administrator auditor", Admitted, "sign-in-policy", &none),
        case("PUT /sign-in-policy", "administrator", Admitted, "sign-in-policy", &json!({ "require_second_factor": false })),
        case("GET /audit/readings", "auditor", Admitted, "audit/readings", &none),
        case("POST /query", DATA_ROLES, Refused, "query", &json!({ "sql": "SELECT * FROM calls", "purpose": "test" })),
        case("POST /query/explain", DATA_ROLES, Refused, "query/explain", &json!({ "sql": "SELECT * FROM calls" })),
        case("POST /trials", "analyst", Refused, "trials", &json!({ "sql": "SELECT id FROM calls", "purpose": "test" })),
        case("POST /samples", AGENCY, Admitted, "samples", &json!({ "name": "a.csv", "content": "YQox" })),
        case("POST /rule-checks", "analyst", Blind, "rule-checks", &json!({ "sql": "SELECT id AS x, 1 AS fire FROM calls" })),
        case("GET /rules/{name}/history", "analyst", Refused, "rules/fire_watch/history", &none),
        case("GET /agencies/{name}/readings", AGENCY, Refused, "agencies/fire/readings", &none),
        case("GET /audit/report", "auditor", Admitted, "audit/report?from=2025-01-01&to=2025-01-31", &none),
        case("GET /catalog", SIGNED_IN, Blind, "catalog", &none),
        case("GET /feeds/{name}/coverage", DATA_ROLES, Refused, "feeds/calls/coverage", &none),
        case("PUT /queries/{name}", "analyst", Refused, "queries/fire", &json!({ "sql": "SELECT id FROM calls", "shared": true })),
        case("GET /queries", DATA_ROLES, Blind, "queries", &none),
        case("GET /queries/{name}/dependents", "analyst", Refused, "queries/fire/dependents", &none),
        case("DELETE /queries/{name}", "analyst", Refused, "queries/fire", &none),
        case("GET /queries/{name}/history", "analyst", Blind, "queries/fire/history", &none),
        case("GET /reports", DATA_ROLES, Blind, "reports", &none),
        case("POST /reports/{name}", DATA_ROLES, Refused, "reports/fire_calls", &json!({ "purpose": "test" })),
        case("GET /alerts/{id}/reports", DATA_ROLES, Refused, &format!("{alert}/reports"), &none),
        case("GET /requests", SIGNED_IN, Blind, "requests", &none),
        case("POST /requests/{id}/approve", AGENCY, Refused, "requests/first/approve", &none),
        case("POST /requests/{id}/decline", AGENCY, Refused, "requests/second/decline", &none),
        case("GET /alerts", DATA_ROLES, Blind, "alerts?purpose=test", &none),
        case("GET /alerts/stream", DATA_ROLES, Admitted, "alerts/stream?purpose=test&after=0", &none),
        case("GET /alerts/{id}", DATA_ROLES, Refused, &alert, &none),
        case("GET /results", DATA_ROLES, Blind, "results?purpose=test", &none),
        case("POST /alerts/{id}/acknowledge", "operator", Refused, &format!("{alert}/acknowledge"), &none),
        case("GET /alerts/{id}/assignees", "operator", Refused, &format!("{alert}/assignees"), &none),
        case("POST /alerts/{id}/assign", "operator", Refused, &format!("{alert}/assign"), &json!({ "to": "admin", "version": 2 })),
        case("POST /alerts/{id}/accept", "operator", Refused, &format!("{alert}/accept"), &none),
        case("POST /alerts/{id}/comments", "operator", Refused, &format!("{alert}/comments"), &json!({ "comment": "seen" })),
        case("GET /alerts/{id}/history", DATA_ROLES, Refused, &format!("{alert}/history"), &none),
        case("GET /alerts/{id}/evidence", DATA_ROLES, Refused, &format!("{alert}/evidence"), &none),
        case("GET /alerts/{id}/nearby", DATA_ROLES, Refused, &format!("alerts/{}/nearby", id(1)), &none),
        case("GET /alerts/{id}/overridden", "analyst", Refused, &format!("{alert}/overridden"), &none),
        case("GET /alerts/{id}/cap", DATA_ROLES, Refused, &format!("{alert}/cap"), &none),
        case("GET /alerts/geojson", DATA_ROLES, Blind, "alerts/geojson?purpose=test", &none),
        case("GET /alerts/summary", DATA_ROLES, Blind, "alerts/summary?purpose=test", &none),
        case("GET /alerts/map", DATA_ROLES, Blind, "alerts/map?purpose=test", &none),
        case("GET /handover", "operator", Blind, "handover", &none),
        case("GET /outcomes", DATA_ROLES, Blind, "outcomes", &none),
        case("POST /incidents", "operator", Refused, "incidents", &json!({ "alerts": [id(0), id(1)] })),
        case("DELETE /alerts/{id}/incident", "operator", Refused, &format!("{alert}/incident"), &none),
        case("GET /silences", "operator", Blind, "silences", &none),
        case("DELETE /silences/{id}", "operator", Refused, &format!("silences/{silence}"), &none),
        case("POST /silences", "operator", Refused, "silences", &silence_of("fire_watch")),
        case("POST /alerts/{id}/resolve", "operator", Refused, &format!("{alert}/resolve"), &json!({ "outcome": "real" })),
        case("POST /alerts/{id}/reopen", "operator", Refused, &format!("{alert}/reopen"), &none),
        case("PUT /notification-routes/{name}", "administrator", Admitted, "notification-routes/pager", &webhook_route(receiver)),
        case("POST /notification-routes/{name}/test", "administrator", Admitted, "notification-routes/pager/test", &none),
        case("GET /notification-routes/{name}/undelivered", "administrator", Admitted, "notification-routes/pager/undelivered", &none),
        case("POST /notification-routes/{name}/resend", "administrator", Admitted, "notification-routes/pager/resend", &none),
        case("GET /notification-routes", "administrator", Admitted, "notification-routes", &none),
        case("DELETE /notification-routes/{name}", "administrator", Admitted, "notification-routes/pager", &none),
        case("GET /zones", SIGNED_IN, Admitted, "zones", &none),
        case("GET /tiles", SIGNED_IN, Admitted, "tiles", &none),
        case("GET /feeds/{name}/cells", DATA_ROLES, Refused, "feeds/calls/cells?purpose=test", &none),
        case("GET /events", DATA_ROLES, Blind, "events?text=fire&purpose=test", &none),
        case("GET /rules", SIGNED_IN, Blind, "rules", &none),
        case("GET /rules/{name}", SIGNED_IN, Refused, "rules/fire_watch", &none),
        case("GET /rules/{name}/trend", DATA_ROLES, Refused, "rules/fire_watch/trend", &none),
        case("GET /feeds/{name}/trend", SIGNED_IN, Refused, "feeds/calls/trend", &none),
        case("GET /feeds/{name}/loads", AGENCY, Refused, "feeds/calls/loads", &none),
        case("POST /feeds/{name}/load-orders", AGENCY, Refused, "feeds/calls/load-orders", &json!({ "action": "resend", "edge": "fire" })),
        case("GET /cluster", "administrator operator analyst", Admitted, "cluster", &none),
        case("PUT /cluster/policy", "administrator", Admitted, "cluster/policy", &json!({ "policy": "visiri" })),
        case("PUT /cluster/workers/{name}/drain", "administrator", Admitted, "cluster/workers/one/drain", &none),
        case("DELETE /cluster/workers/{name}/drain", "administrator", Admitted, "cluster/workers/one/drain", &none),
        case("POST /cluster/moves", "administrator", Admitted, "cluster/moves", &json!({ "rule": "across", "to": "two" })),
        case("PUT /tables/{name}", "analyst", Refused, "tables/wanted", &json!("id\n2\n")),
        case("GET /tables", "analyst administrator auditor", Admitted, "tables", &none),
        case("POST /tables/{name}/preview", "analyst", Refused, "tables/wanted/preview", &json!("id\n3\n")),
        case("GET /tables/{name}/history", "analyst", Refused, "tables/wanted/history", &none),
        case("POST /tables/{name}/history/{number}/roll-back", "analyst", Refused, "tables/wanted/history/1/roll-back", &none),
        case("GET /tables/{name}/dependents", "analyst", Refused, "tables/wanted/dependents", &none),
        case("PUT /tables/{name}/name", "analyst", Refused, "tables/wanted/name", &json!({ "name": "sought" })),
        case("PUT /tables/{name}/owner", "analyst administrator", Refused, "tables/wanted/owner", &json!({ "owner": "insider" })),
        case("PUT /rules/{name}", "analyst", Refused, "rules/fire_watch", &json!({ "sql": "SELECT id FROM calls" })),
        case("DELETE /rules/{name}", "analyst", Refused, "rules/fire_watch", &none),
        case("DELETE /tables/{name}", "analyst", Refused, "tables/wanted", &none),
        case("GET /approvals", AGENCY, Blind, "approvals", &none),
        case("POST /approvals/{id}/approve", AGENCY, Refused, "approvals/first/approve", &none),
        case("POST /approvals/{id}/decline", AGENCY, Refused, "approvals/second/decline", &none),
        case("GET /approvals/mine", SIGNED_IN, Blind, "approvals/mine", &none),
        case("DELETE /approvals/{id}", "analyst", Refused, "approvals/third", &none),
        case("POST /erasures", AGENCY, Refused, "erasures", &json!({ "feed": "calls", "field": "note", "value": "x", "purpose": "test" })),
        case("GET /edges", "agency_administrator administrator", Blind, "edges", &none),
        case("POST /damaged-files/discard", AGENCY, Refused, "damaged-files/discard", &json!({ "file": "calls/lost.v2.parquet", "purpose": "test" })),
        case("POST /edges", AGENCY, Refused, "edges", &json!({ "name": "station", "agency": "fire" })),
        case("POST /edges/{name}/rotate", AGENCY, Refused, "edges/fire/rotate", &none),
        case("POST /edges/{name}/revoke", AGENCY, Refused, "edges/fire/revoke", &none),
        case("PUT /edges/{name}/name", AGENCY, Refused, "edges/station/name", &json!({ "name": "depot" })),
        case("DELETE /edges/{name}", AGENCY, Refused, "edges/station", &none),
        case("GET /removed", "agency_administrator administrator", Admitted, "removed", &none),
        case("POST /edges/{name}/restore", AGENCY, Refused, "edges/station/restore", &none),
        case("PUT /feeds/{name}/name", AGENCY, Refused, "feeds/spare/name", &json!({ "name": "extra" })),
        case("GET /feeds/{name}/dependents", AGENCY, Refused, "feeds/spare/dependents", &none),
        case("DELETE /feeds/{name}", AGENCY, Refused, "feeds/spare", &none),
        case("POST /feeds/{name}/restore", AGENCY, Refused, "feeds/spare/restore", &none),
        case("PUT /agencies/{name}/name", "administrator", Admitted, "agencies/bank/name", &json!({ "name": "banks" })),
        case("DELETE /agencies/{name}", "administrator", Admitted, "agencies/bank", &none),
        case("POST /agencies/{name}/restore", "administrator", Admitted, "agencies/bank/restore", &none),
        case("GET /city/settings", "administrator", Admitted, "city/settings", &none),
        case("PUT /city/settings", "administrator", Admitted, "city/settings", &json!({ "name": "Port Cedar" })),
        case("PUT /layers/{name}", "administrator", Admitted, "layers/wells?kind=water", &json!({ "type": "FeatureCollection", "features": [
            { "type": "Feature", "properties": {}, "geometry": { "type": "Point", "coordinates": [35.5, 33.9] } }] })),
        case("DELETE /layers/{name}", "administrator", Admitted, "layers/wells", &none),
        case("PUT /tokens/{name}", SIGNED_IN, Refused, "tokens/fire", &json!({ "roles": [], "feeds": ["calls"], "days": 1 })),
        case("GET /tokens", SIGNED_IN, Blind, "tokens", &none),
        case("DELETE /tokens/{name}", SIGNED_IN, Refused, "tokens/fire", &none),
        case("POST /second-factor", SIGNED_IN, Admitted, "second-factor", &json!({ "password": USER_PASSWORD })),
        case("PUT /second-factor", SIGNED_IN, Admitted, "second-factor", &none),
        case("POST /second-factor/remove", SIGNED_IN, Admitted, "second-factor/remove", &none),
        case("PUT /password", SIGNED_IN, Admitted, "password", &json!({ "current": USER_PASSWORD, "new": USER_PASSWORD })),
        case("POST /logout", SIGNED_IN, Admitted, "logout", &none),
    ]
}

async fn stated_rules(api: &Api) -> BTreeMap<String, String> {
    let described = api.client.get(format!("{}/api/openapi.json", api.url)).send().await.unwrap();
    let mut rules = BTreeMap::new();
    for (path, operations) in described.json::<Value>().await.unwrap()["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let route = format!("{} {}", method.to_uppercase(), &path["/api/v1".len()..]);
            let alternatives = operation["security"].as_array().unwrap_or_else(|| panic!("{route} states no rule"));
            let name = |needed: &Value| match needed["token"].as_array().map(Vec::as_slice) {
                None => ANYONE.to_owned(),
                Some([]) => SIGNED_IN.to_owned(),
                Some(roles) => Vec::from_iter(roles.iter().filter_map(Value::as_str)).join("+"),
            };
            rules.insert(route, Vec::from_iter(alternatives.iter().map(name)).join(" "));
        }
    }
    rules
}

/// A text is sent as it is. A stream, which has no end, is read as far as its first alert if `has_alerts`.
async fn send(api: &Api, (route, _, _, call, body): &Case, has_alerts: bool) -> (u16, String) {
    let request = api.request(route.split(' ').next().unwrap(), call);
    let mut response = request.body(body.as_str().map_or(body.to_string(), str::to_owned)).send().await.unwrap();
    let (status, mut text) = (response.status().as_u16(), String::new());
    if !route.ends_with("/stream") || status != 200 {
        return (status, response.text().await.unwrap());
    }
    while has_alerts && !text.contains("raised_at") {
        text += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
    }
    (status, text)
}

/// As [`send`], with a code from the caller's authenticator where the route needs one.
async fn send_as(api: &Api, case: &Case, has_alerts: bool) -> (u16, String) {
    let mut case = case.clone();
    if case.0 == "PUT /second-factor" || case.0 == "POST /second-factor/remove" {
        let secret = api.post("second-factor", json!({ "password": USER_PASSWORD })).await["secret"].take();
        let [first, next] = [0, 30].map(|ahead| json!({ "password": USER_PASSWORD, "code": code(&secret, ahead) }));
        let (turn_on, remove) = (json!({ "code": first["code"] }), next);
        if case.0 == "PUT /second-factor" {
            case.4 = turn_on;
            let answer = send(api, &case, false).await;
            api.post("second-factor/remove", remove).await;
            return answer;
        }
        api.succeed("PUT", "second-factor", turn_on).await;
        case.4 = remove;
    }
    send(api, &case, has_alerts).await
}

impl TestCore {
    /// A stored row, an urgent alert with a place, and a silence, all of `fire`'s. Gives the silence's id.
    async fn with_something_of_every_kind(&self) -> String {
        self.publish(envelope(0, Change::Insert, &format!("1,2025-01-01T00:00:00Z,{SECRET},\"33.5,35.5\"\n"))).await;
        self.has_stored(1).await;
        let (_, rule) = (self.set_rule("fire_quiet", &[]).await, self.set_rule("fire_news", &[]).await);
        self.report(&[news(&rule, 1, "a", "critical")]).await;
        self.api.post("silences", silence_of("fire_quiet")).await["id"].as_str().unwrap().to_owned()
    }

    /// How often each user has been given something of `calls`: by the log, and by the agency's list.
    async fn looks_by(&self, user: &str) -> (usize, u64) {
        let entries = self.api.items(&format!("audit?actor={user}&outcome=given&feed=calls&limit=1000")).await;
        let readings = self.api.items("agencies/fire/readings").await.into_iter();
        let given = readings.filter(|own| own["user"] == user && own["outcome"] == "given");
        (entries.len(), given.map(|own| own["times"].as_u64().unwrap()).sum())
    }
}

async fn rename(core: &TestCore, approval: &Value, id: &str) {
    let sql = "UPDATE approvals SET id = $1, approval = REPLACE(approval, $2, $1) WHERE id = $2";
    sqlx::query(sql).bind(id).bind(approval["id"].as_str()).execute(core.store.pool()).await.unwrap();
}

async fn every_route_states_its_rule_and_keeps_it(postgres: Option<String>) {
    let mut core = TestCore::with_two_agencies(postgres).await;
    let layer = Layer { name: "parks".into(), kind: LayerKind::Parks, label: None, version: String::new() };
    let tiles = core.folder.path().join("city.pmtiles");
    std::fs::write(&tiles, b"PMTiles\x03").unwrap();
    let (layers, base_map) = (vec![MapLayer { layer, geojson: "{}".into() }], Some(BaseMap::Pmtiles(tiles)));
    let report = core.folder.path().join("fire_calls.toml");
    std::fs::write(
        &report,
        "title = 'Calls'\nqueries = [{ name = 'all', title = 'All', sql = 'SELECT id FROM calls' }]",
    )
    .unwrap();
    core.restart(City { layers, base_map, reports: vec![Template::load(&report).unwrap()], ..city() }).await;
    let (silence, receiver) = (core.with_something_of_every_kind().await, Receiver::start().await);
    let stated = stated_rules(&core.api).await;
    let cases = cases(&silence, &receiver);
    for (route, rule) in &stated {
        let expected = cases.iter().find(|case| case.0 == route).unwrap_or_else(|| panic!("{route} has no case here"));
        assert_eq!(rule, expected.1, "{route}");
    }
    assert_eq!(stated.len(), cases.len());

    core.api.request("PUT", "tables/wanted").body("id\n1\n").send().await.unwrap().error_for_status().unwrap();
    core.raise("fire_watch", "SELECT id FROM calls WHERE id IN (SELECT id FROM wanted)", 0).await;
    let conflict = sqlx::query("INSERT INTO city_file_conflicts VALUES ($1, 'rule', 'fire_watch', '', '[]', '\"{}\"')");
    conflict.bind(id(0)).execute(core.store.pool()).await.unwrap();
    core.with_workers().await;
    let insider = core.user("insider", &Role::ALL, &["fire"], &["calls", "reports"]).await;
    core.api.succeed("PUT", "tables/wanted/owner", json!({ "owner": "insider" })).await;
    insider.succeed("PUT", "feeds/public.wanted/grants/admin", Value::Null).await;
    let asking = core.user("asking", &[Role::Analyst], &[], &["calls"]).await;
    for name in ["first", "second"] {
        let waiting = asking.succeed("PUT", &format!("rules/{name}"), json!({ "sql": "SELECT id FROM calls" })).await;
        rename(&core, &waiting, name).await;
        let now = &waiting["requested_at"];
        let request = json!({ "id": name, "agency": "fire", "user": "asking", "purpose": "test", "question": "", "asked_at": now, "decided_at_edge": false, "verdict": null });
        let kept = json!({ "request": request, "occasion": { "query": "", "now": now } }).to_string();
        let insert = sqlx::query("INSERT INTO data_requests (agency, id, request) VALUES ('fire', $1, $2)")
            .bind(name)
            .bind(kept);
        insert.execute(core.store.pool()).await.unwrap();
    }
    // The insider's own request waits for another agency, and names `fire`.
    core.api.post("agencies", json!({ "name": "port" })).await;
    core.api.post("feeds", json!({ "agency": "port", "contract": CALLS.replace("'calls'", "'ships'") })).await;
    core.api.post("feeds", json!({ "agency": "fire", "contract": CALLS.replace("'calls'", "'spare'") })).await;
    core.api.succeed("PUT", "feeds/ships/grants/insider", Value::Null).await;
    rename(
        &core,
        &insider.succeed("PUT", "rules/fire_at_sea", json!({ "sql": "SELECT id FROM ships" })).await,
        "third",
    )
    .await;
    let mut outsiders = vec![(None, core.user("no_role", &[], &["police"], &["reports"]).await)];
    for role in Role::ALL {
        outsiders.push((Some(role), core.user(&role.to_string(), &[role], &["police"], &["reports"]).await));
    }
    let tokens = [String::new(), format!("{}x", insider.token), "citypro_0".into()];
    let strangers = tokens.map(|token| Api { token, ..core.api.clone() });

    for case @ (route, rule, outsider, ..) in &cases {
        for stranger in &strangers {
            assert_eq!(send(stranger, case, false).await.0 == 401, *rule != ANYONE, "{route}, for a stranger");
        }
        if *rule == ANYONE {
            continue;
        }
        if *route == "POST /damaged-files/discard" {
            let sql = "INSERT INTO event_files (path, feed, day, level, row_count, byte_count, earliest, latest, first_received, moved_rows)
                       VALUES ('calls/lost.v2.parquet', 'calls', 0, 0, 1, 1, 0, 0, 0, 0)";
            sqlx::query(sql).execute(core.store.pool()).await.unwrap();
        }
        for (role, api) in &outsiders {
            let has_role =
                *rule == SIGNED_IN || role.is_some_and(|role| rule.split(' ').any(|r| r == role.to_string()));
            // Every feed's health, and every edge, is an administrator's business.
            let is_overseer = *role == Some(Role::Administrator) && matches!(*route, "GET /feeds" | "GET /edges");
            let (status, reply) = send_as(api, case, false).await;
            let is_right = match outsider {
                // So that a table whose owner has left can be handed on.
                _ if *role == Some(Role::Administrator) && *route == "PUT /tables/{name}/owner" => status == 204,
                _ if *role == Some(Role::Administrator) && *route == "GET /feeds/{name}/trend" => status == 200,
                // An analyst grants tables, and no feed.
                _ if *role == Some(Role::Analyst) && *rule == GRANTORS => status == 403,
                _ if !has_role => status == 403 && reply.contains("needs the role"),
                Refused => matches!(status, 403 | 404) && !reply.contains("needs the role"),
                Blind => status == 200 && reply.contains("fire") == is_overseer,
                Admitted => status < 400,
            };
            assert!(is_right, "{route} gave {status} to {role:?} of another agency: {reply}");
        }
        if *route == "DELETE /notification-routes/{name}" {
            core.api.succeed("PUT", "notification-routes/pager", webhook_route(&receiver)).await;
        }
        if *route == "POST /alerts/{id}/accept" {
            let assignment = json!({ "to": "insider", "version": core.alert(0).await["version"] });
            core.api.post(&format!("alerts/{}/assign", id(0)), assignment).await;
        }
        match *route {
            "DELETE /agencies/{name}" => _ = core.api.post("agencies/bank/restore", Value::Null).await,
            "POST /agencies/{name}/restore" => _ = core.api.succeed("DELETE", "agencies/bank", Value::Null).await,
            "DELETE /layers/{name}" => {
                _ = send(&core.api, cases.iter().find(|own| own.0 == "PUT /layers/{name}").unwrap(), true).await
            }
            "GET /feeds/{name}/loads" => _ = core.fire.beat(crate::loads::heartbeat_with_a_load()).await,
            _ => {}
        }
        if *route == "DELETE /groups/{name}" {
            core.api.succeed("PUT", "groups/night", json!({})).await;
        }
        // A new session, since a screen that one session refreshes is logged only once.
        let is_look = LOOKS.split(", ").any(|look| look == *route);
        let caller = if is_look { core.sign_in("insider").await } else { insider.clone() };
        let before = core.looks_by("insider").await;
        let (status, reply) = send_as(&caller, case, true).await;
        assert!(status < 300 && (*outsider != Blind || reply.contains("fire")), "{route} gave {status}: {reply}");
        let after = core.looks_by("insider").await;
        assert_eq!(after.0 as u64, after.1, "{route}");
        if is_look {
            let entry = core.api.items("audit?actor=insider&outcome=given&feed=calls").await.remove(0);
            let feeds = entry["feeds"].as_array().unwrap();
            let searches_all = ["GET /events", "GET /alerts/{id}/nearby"].contains(route);
            let is_its_own = searches_all || feeds.iter().all(|feed| feed == "calls" || feed == "public.wanted");
            assert!(after.0 > before.0 && is_its_own && entry["rows"].is_u64(), "{route} left {entry}");
        } else {
            assert!(!reply.contains(SECRET) && !reply.contains("\"raised_at\":"), "{route} shows data: {reply}");
        }
    }
    assert!(LOOKS.split(", ").all(|look| stated.contains_key(look)));
    for role in Role::ALL {
        assert_eq!(core.looks_by(&role.to_string()).await, (0, 0), "{role}");
    }
    let refused = core.api.items("audit?actor=analyst&outcome=refused&feed=calls").await;
    assert!(
        ["query", "try rule", "report", "view"].iter().all(|action| refused.iter().any(|own| own["action"] == *action))
    );
}
