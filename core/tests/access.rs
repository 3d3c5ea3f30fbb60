//! Signing in, the audit log, and what an edge may say.

use citypro_testing::Api;
use serde_json::{Value, json};

use crate::harness::TestCore;

citypro_testing::on_both_databases!(
    every_described_route_but_signing_in_needs_a_token,
    a_session_ends_at_sign_out_and_a_cookie_alone_cannot_change_anything,
    looks_and_changes_are_audited_and_passwords_are_not_kept,
);

async fn every_described_route_but_signing_in_needs_a_token(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let described = core.api.client.get(format!("{}/api/openapi.json", core.api.url)).send().await.unwrap();
    assert!(described.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    let paths = described.json::<Value>().await.unwrap()["paths"].as_object().unwrap().clone();
    assert!(paths.len() > 15 && paths.contains_key("/api/v1/alerts"));
    let invitation = core.api.post("edges", json!({ "name": "fire", "agency": "fire" })).await;
    let forged = format!("{}x", core.api.token);
    for (path, methods) in paths.iter().filter(|(path, _)| !path.ends_with("/login") && !path.ends_with("/session")) {
        for (method, token) in methods
            .as_object()
            .unwrap()
            .keys()
            .flat_map(|method| ["", &forged, invitation["token"].as_str().unwrap()].map(|token| (method, token)))
        {
            let stranger = Api { token: token.into(), ..core.api.clone() };
            stranger.fail(401, &method.to_uppercase(), &path["/api/v1/".len()..], Value::Null).await;
        }
    }
}

async fn a_session_ends_at_sign_out_and_a_cookie_alone_cannot_change_anything(postgres: Option<String>) {
    let TestCore { api, .. } = &TestCore::start(postgres).await;
    for (username, password) in [("admin", "wrong"), ("nobody\0", "sesame")] {
        api.fail(401, "POST", "login", json!({ "username": username, "password": password })).await;
    }
    let signed_in =
        api.request("POST", "login").body(r#"{"username": "admin", "password": "sesame"}"#).send().await.unwrap();
    let (cookie, attributes) = signed_in.headers()["set-cookie"].to_str().unwrap().split_once(';').unwrap();
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Strict"));
    let logout = || api.client.post(format!("{}/api/v1/logout", api.url)).header("cookie", cookie);
    assert_eq!(logout().send().await.unwrap().status(), 403);
    assert_eq!(logout().header("x-citypro-request", "1").send().await.unwrap().status(), 204);
    assert_eq!(logout().header("x-citypro-request", "1").send().await.unwrap().status(), 401);
    assert_eq!(api.get("session").await["username"], "admin");
}

async fn looks_and_changes_are_audited_and_passwords_are_not_kept(postgres: Option<String>) {
    let TestCore { api, store, .. } = &TestCore::start(postgres).await;
    for purpose in [Value::Null, json!("  ")] {
        assert!(
            api.fail(400, "POST", "query", json!({ "sql": "SELECT 1", "purpose": purpose }))
                .await
                .contains("`purpose`")
        );
    }
    api.post("query", json!({ "sql": "SELECT * FROM calls", "purpose": "case 7\0" })).await;
    for route in ["feeds/calls/events", "feeds/calls/events?limit=5", "alerts"] {
        api.get(route).await;
    }
    api.succeed("PUT", "rules/all", json!({ "sql": "SELECT id FROM calls" })).await;
    let entries = Value::from_iter(
        api.items("audit?limit=6")
            .await
            .iter()
            .map(|entry| json!([entry["action"], entry["subject"], entry["purpose"]])),
    );
    let expected = json!([
        ["view", "the audit log", null],
        ["set rule", "all", null],
        ["view", "alerts", null],
        ["view", "the map of calls", null],
        ["query", "SELECT * FROM calls", "case 7\u{fffd}"],
        ["enrol edge", "fire", null],
    ]);
    assert_eq!(entries, expected);
    let stored: String = sqlx::query_scalar("SELECT password_hash FROM users").fetch_one(store.pool()).await.unwrap();
    assert!(stored.starts_with("$argon2id$"));
}
