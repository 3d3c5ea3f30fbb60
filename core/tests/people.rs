//! Users, a second agency and alerts, for tests of who may see what.

use citypro_broker::{Topic, results, signing};
use citypro_crypto::keys::SigningKey;
use citypro_model::api::Role;
use citypro_store::keys;
use citypro_testing::{Api, settles_at};
use serde_json::{Value, json};

use crate::alerts::result;
use crate::harness::{CALLS, TestCore};

pub const USER_PASSWORD: &str = "a password for the tests";

impl TestCore {
    /// Beside `fire` and its `calls` there is `police`, whose `reports` are granted to `admin`.
    pub async fn with_two_agencies(postgres: Option<String>) -> Self {
        let core = Self::start(postgres).await;
        core.api.post("agencies", json!({ "name": "police" })).await;
        core.api.post("feeds", json!({ "agency": "police", "contract": CALLS.replace("'calls'", "'reports'") })).await;
        core.api.succeed("PUT", "feeds/reports/grants/admin", Value::Null).await;
        core
    }

    /// Adds a user, and signs in as them.
    pub async fn user(&self, name: &str, roles: &[Role], agencies: &[&str], feeds: &[&str]) -> Api {
        let account = json!({ "roles": roles, "agencies": agencies, "password": USER_PASSWORD });
        self.api.succeed("PUT", &format!("users/{name}"), account).await;
        for feed in feeds {
            self.api.succeed("PUT", &format!("feeds/{feed}/grants/{name}"), Value::Null).await;
        }
        self.sign_in(name).await
    }

    pub async fn sign_in(&self, name: &str) -> Api {
        let tokens = self.api.post("login", json!({ "username": name, "password": USER_PASSWORD })).await;
        Api { token: tokens["token"].as_str().unwrap().into(), ..self.api.clone() }
    }

    /// Sets a rule, and plays its host to raise the alert whose id is `number`.
    pub async fn raise(&self, rule: &str, sql: &str, number: i64) {
        let placed = self.api.succeed("PUT", &format!("rules/{rule}"), json!({ "sql": sql })).await;
        let edge = placed["edge"].as_str();
        let key = if edge.is_some() { self.fire.key.clone() } else { SigningKey::generate().unwrap() };
        keys::register(&mut self.store.pool().acquire().await.unwrap(), &key.public(), edge).await.unwrap();
        let assigned = self.assignment(edge).await.rules.into_iter().find(|assigned| assigned.name == rule).unwrap();
        let message = results::encode(&[result(&assigned.rule, number, json!({ "id": number }))]).unwrap().remove(0);
        self.broker.publish(&Topic::Alerts, signing::sign(&key, &Topic::Alerts.to_string(), &message)).await.unwrap();
        settles_at(200, async || self.api.call("GET", &format!("alerts/{number:032x}"), Value::Null).await.0).await;
    }
}
