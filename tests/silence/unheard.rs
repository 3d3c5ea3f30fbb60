//! Alerts that could be stored and yet go unheard: under a silence, or in the hands of someone who does not know.

use std::sync::{Arc, Mutex};

use chrono::TimeDelta;
use citypro_model::time::{instant, now};
use citypro_testing::{Api, settles_at};
use serde_json::{Value, json};

use super::{Town, current_alerts};
use crate::process::Server;

const WEST: f64 = 35.46;
const EAST: f64 = 35.53;

/// Calls have a unit and a place, in West Quay or East Quay. The rule `flagged` is keyed by unit.
fn harbour(settings: &str) -> Town {
    let town = Town::new();
    town.write("calls.toml", include_str!("../browser/harbour/calls.toml"));
    town.write("districts.geojson", include_str!("../browser/harbour/districts.geojson"));
    town.append("[[layers]]\nname = 'districts'\nfile = 'districts.geojson'\nkind = 'districts'\nlabel = 'name'");
    let sql = "SELECT id, unit, note, level, location FROM calls";
    town.add_rule("flagged", sql, "title = '{note}'\nseverity_column = 'level'\nkey = ['unit']");
    town.append(settings);
    town
}

/// Waits until its result is stored.
async fn call(up: &Server, api: &Api, note: &str, level: &str, lon: f64) {
    let at = instant(now());
    let row = json!({ "id": 1, "at": at, "unit": "E1", "note": note, "level": level, "lon": lon, "lat": 33.89 });
    up.post_rows("calls", row.to_string()).await;
    let is_stored = async || api.get("results?purpose=test").await.to_string().contains(note);
    settles_at(true, is_stored).await;
}

async fn silence_the_west(api: &Api) {
    let until = instant(now()) + TimeDelta::hours(1);
    api.post(
        "silences",
        json!({ "rule": "flagged", "area": { "zone": "West Quay" }, "until": until, "reason": "A drill" }),
    )
    .await;
}

async fn queue(api: &Api, name: &str) -> Value {
    let alerts = api.items(&format!("alerts?rule=flagged&queue={name}")).await;
    alerts.iter().map(|alert| json!([alert["title"], alert["severity"], alert["zones"], alert["count"]])).collect()
}

/// A webhook's URL, and each call to it as `PATH REASON TITLE`.
pub async fn webhook() -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let heard = Arc::<Mutex<Vec<String>>>::default();
    let calls = heard.clone();
    let routes = axum::Router::new().fallback(async move |uri: axum::http::Uri, body: String| {
        let call: Value = serde_json::from_str(&body).unwrap();
        calls.lock().unwrap().push(format!("{uri} {} {}", call["reason"], call["alert"]["title"]).replace('"', ""));
    });
    tokio::spawn(axum::serve(listener, routes).into_future());
    (url, heard)
}

#[tokio::test]
async fn a_result_outside_a_silenced_area_does_not_join_the_silenced_alert() {
    let town = harbour("");
    let (up, api) = town.start().await;
    silence_the_west(&api).await;
    call(&up, &api, "A drill", "warning", WEST).await;
    call(&up, &api, "More of it", "warning", WEST).await;
    call(&up, &api, "Explosion", "critical", EAST).await;
    assert_eq!(queue(&api, "silenced").await, json!([["A drill", "warning", ["West Quay"], 2]]));
    assert_eq!(queue(&api, "waiting").await, json!([["Explosion", "critical", ["East Quay"], 1]]));
    assert_eq!(api.get("alerts/summary").await["latest_urgent"]["title"], "Explosion");
}

#[tokio::test]
async fn a_silence_holds_no_alert_that_has_a_result_outside_its_area() {
    let town = harbour("");
    let (up, api) = town.start().await;
    call(&up, &api, "Smoke", "warning", WEST).await;
    call(&up, &api, "Flames", "warning", EAST).await;
    silence_the_west(&api).await;
    assert_eq!(queue(&api, "waiting").await, json!([["Smoke", "warning", ["West Quay"], 2]]));
    call(&up, &api, "Explosion", "critical", WEST).await;
    assert_eq!(queue(&api, "waiting").await, json!([["Explosion", "critical", ["West Quay"], 3]]));
}

#[tokio::test]
async fn an_alert_shows_the_result_that_made_it_worse_until_that_is_erased() {
    let town = harbour("");
    let (up, api) = town.start().await;
    call(&up, &api, "Smoke", "info", WEST).await;
    call(&up, &api, "Explosion", "critical", EAST).await;
    call(&up, &api, "Embers", "warning", WEST).await;
    assert_eq!(queue(&api, "waiting").await, json!([["Explosion", "critical", ["East Quay"], 3]]));
    let alert = api.items("alerts?bbox=35.5,33,36,34").await.remove(0);
    assert_eq!(json!([alert["data"]["note"], alert["place"]["lon"]]), json!(["Explosion", EAST]));

    let erase = async |note: &str| {
        api.post("erasures", json!({ "feed": "calls", "field": "note", "value": note, "purpose": "a test" })).await;
        let alert = current_alerts(&api, "flagged").await.remove(0);
        json!([alert["title"], alert["data"]["note"], alert["zones"], alert["key"]])
    };
    assert_eq!(erase("Embers").await, json!(["Explosion", "Explosion", ["East Quay"], "E1"]));
    assert_eq!(erase("Explosion").await, json!(["Smoke", "Smoke", ["West Quay"], "E1"]));
    assert_eq!(erase("Smoke").await, json!(["flagged", null, [], null]));
}

/// Raises a critical alert and assigns it to `night`. Gives that operator, the alert's route, and what the webhooks heard.
async fn assign_to_night(up: &Server, api: &Api) -> (Api, String, Arc<Mutex<Vec<String>>>) {
    let password = "a long enough password";
    api.succeed("PUT", "users/night", json!({ "roles": ["operator"], "password": password })).await;
    api.succeed("PUT", "feeds/calls/grants/night", Value::Null).await;
    let token = api.post("login", json!({ "username": "night", "password": password })).await["token"].take();
    call(up, api, "Explosion", "critical", EAST).await;
    let route = format!("alerts/{}", current_alerts(api, "flagged").await[0]["id"].as_str().unwrap());
    let version = api.post(&format!("{route}/acknowledge"), Value::Null).await["version"].take();

    let (url, heard) = webhook().await;
    for reader in ["night", "admin"] {
        let settings =
            json!({ "to": { "webhook": format!("{url}/{reader}") }, "reader": reader, "escalations_only": true });
        api.succeed("PUT", &format!("notification-routes/{reader}"), settings).await;
    }
    api.post(&format!("{route}/assign"), json!({ "to": "night", "version": version })).await;
    (Api { token: token.as_str().unwrap().to_owned(), ..api.clone() }, route, heard)
}

#[tokio::test]
async fn an_assignee_is_told_and_accepts() {
    let town = harbour("");
    let (up, api) = town.start().await;
    let (night, route, heard) = assign_to_night(&up, &api).await;
    settles_at(["/night assigned Explosion"], async || heard.lock().unwrap().clone()).await;
    assert_eq!(night.get("alerts/summary").await["latest_urgent"]["awaits_acceptance"], true);
    assert_eq!(api.get("alerts/summary").await["urgent"], 0);

    let accept = format!("{route}/accept");
    assert_eq!(api.fail(409, "POST", &accept, Value::Null).await, "this alert is assigned to night");
    let alert = night.post(&accept, Value::Null).await;
    assert_eq!(
        json!([alert["status"], alert["owner"], alert["awaits_acceptance"]]),
        json!(["assigned", "night", false])
    );
    assert_eq!(night.get("alerts/summary").await["urgent"], 0);
    night.fail(409, "POST", &accept, Value::Null).await;
}

#[tokio::test]
async fn an_assigned_alert_that_is_not_accepted_escalates_to_everyone() {
    let town = harbour("[alerts]\nescalate_after = { critical = '2s' }");
    let (up, api) = town.start().await;
    let (_, route, heard) = assign_to_night(&up, &api).await;
    settles_at(true, async || heard.lock().unwrap().contains(&"/admin escalated Explosion".to_owned())).await;
    let history = api.items(&format!("{route}/history")).await;
    assert_eq!(Vec::from_iter(history.iter().rev().take(2).map(|entry| &entry["step"])), ["escalated", "assigned"]);
    let urgent = api.get("alerts/summary").await["latest_urgent"].take();
    assert_eq!(json!([urgent["status"], urgent["owner"], urgent["escalated"]]), json!(["open", null, true]));
}
