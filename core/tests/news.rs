//! Live results in a city with a zone, and a webhook to tell of them.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use chrono::TimeDelta;
use citypro_broker::{Topic, results};
use citypro_core::{City, MapLayer};
use citypro_model::api::{Layer, LayerKind, Place};
use citypro_model::city::AlertSettings;
use citypro_model::result::{RuleResult, RuleVersion};
use citypro_model::time::{instant, now};
use citypro_testing::settles_at;
use serde_json::{Value, json};

use crate::alerts::result;
use crate::harness::{TestCore, city};

pub const IN_HARBOUR: Place = Place { lon: 35.5, lat: 33.5 };
pub const INLAND: Place = Place { lon: 37.0, lat: 33.5 };

pub fn id(number: i64) -> String {
    format!("{number:032x}")
}

/// A result of just now, in the harbour.
pub fn news(rule: &RuleVersion, number: i64, note: &str, level: &str) -> RuleResult {
    let data = json!({ "id": number, "note": note, "level": level });
    RuleResult { time: now(), place: Some(IN_HARBOUR), ..result(rule, number, data) }
}

pub fn silence_of(rule: &str) -> Value {
    json!({ "rule": rule, "until": instant(now()) + TimeDelta::hours(1), "reason": "a drill" })
}

pub fn webhook_route(receiver: &Receiver) -> Value {
    json!({ "to": { "webhook": receiver.url }, "reader": "admin" })
}

pub fn harbour_city(alerts: AlertSettings) -> City {
    let square = json!({ "type": "Polygon", "coordinates": [[[35, 33], [36, 33], [36, 34], [35, 34], [35, 33]]] });
    let zones = json!({ "features": [{ "properties": { "name": "Harbour" }, "geometry": square }] });
    let layer =
        Layer { name: "zones".into(), kind: LayerKind::Zones, label: Some("name".into()), version: String::new() };
    City { layers: vec![MapLayer { layer, geojson: zones.to_string().into() }], alerts, ..city() }
}

impl TestCore {
    /// With the rule `noted`, whose key is `note`.
    pub async fn in_harbour_city(postgres: Option<String>, settings: AlertSettings) -> (Self, RuleVersion) {
        let mut core = Self::start(postgres).await;
        core.restart(harbour_city(settings)).await;
        let rule = core.set_rule("noted", &["note"]).await;
        (core, rule)
    }

    /// Its title is `note`, and its severity `level`.
    pub async fn set_rule(&self, name: &str, key: &[&str]) -> RuleVersion {
        let sql = "SELECT id, note, note AS level FROM calls";
        let settings = json!({ "sql": sql, "title": "{note}", "severity_column": "level", "key": key });
        self.api.succeed("PUT", &format!("rules/{name}"), settings).await;
        self.assignment(Some("fire")).await.rules.into_iter().find(|assigned| assigned.name == name).unwrap().rule
    }

    /// Plays the rule's host, and waits until the last result is stored.
    pub async fn report(&self, results: &[RuleResult]) {
        for message in results::encode(results).unwrap() {
            self.publish_signed(&Topic::Alerts, &message).await;
        }
        let count = || {
            sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM results WHERE id = $1").bind(&results.last().unwrap().id)
        };
        settles_at(1, async || count().fetch_one(self.store.pool()).await.unwrap()).await;
    }

    pub async fn alert(&self, number: i64) -> Value {
        self.api.get(&format!("alerts/{}", id(number))).await
    }

    pub async fn steps(&self, number: i64) -> Vec<Value> {
        self.api
            .items(&format!("alerts/{}/history", id(number)))
            .await
            .iter()
            .map(|entry| entry["step"].clone())
            .collect()
    }

    /// In alphabetical order.
    pub async fn titles(&self, query: &str) -> Vec<String> {
        let alerts = self.api.items(&format!("alerts?{query}")).await;
        let mut titles = Vec::from_iter(alerts.iter().map(|alert| alert["title"].as_str().unwrap().to_owned()));
        titles.sort();
        titles
    }

    /// Waits until nothing waits in the outbox for the route, and gives how it has fared.
    pub async fn drained(&self, name: &str) -> Value {
        let route = async || {
            self.api.items("notification-routes").await.into_iter().find(|route| route["name"] == name).unwrap()
        };
        settles_at(0, async || route().await["waiting"].clone()).await;
        route().await
    }
}

/// A server that keeps each call, and answers it with `status`.
#[derive(Clone)]
pub struct Receiver {
    pub url: String,
    pub status: Arc<Mutex<StatusCode>>,
    pub calls: Arc<Mutex<Vec<(HeaderMap, String)>>>,
}

impl Receiver {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/secret-path", listener.local_addr().unwrap());
        let receiver = Self { url, status: Arc::default(), calls: Arc::default() };
        let Self { status, calls, .. } = receiver.clone();
        let routes = axum::Router::new().fallback(async move |headers: HeaderMap, body: String| {
            calls.lock().unwrap().push((headers, body));
            *status.lock().unwrap()
        });
        tokio::spawn(axum::serve(listener, routes).into_future());
        receiver
    }

    /// Each call as `REASON TITLE`, in alphabetical order.
    pub fn heard(&self) -> Vec<String> {
        let words = |call: Value| format!("{} {}", call["reason"], call["alert"]["title"]).replace('"', "");
        let mut heard = Vec::from_iter(
            self.calls.lock().unwrap().iter().map(|(_, body)| words(serde_json::from_str(body).unwrap())),
        );
        heard.sort();
        heard
    }
}
