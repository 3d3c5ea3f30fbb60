//! Signing in, the audit log, and what an edge may say.

use citypro_broker::envelope::Change::Insert;
use citypro_testing::Api;
use serde_json::{Value, json};

use crate::harness::{CALLS, TestCore, envelope, heartbeat};

citypro_testing::on_both_databases!(
    every_described_route_but_signing_in_needs_a_token,
    a_session_ends_at_sign_out_and_a_cookie_alone_cannot_change_anything,
    looks_and_changes_are_audited_and_passwords_are_not_kept,
    an_edge_speaks_only_for_itself_and_its_agency,
);

async fn every_described_route_but_signing_in_needs_a_token(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let described = core.api.client.get(format!("{}/api/openapi.json", core.api.url)).send().await.unwrap();
    assert!(described.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    let paths = described.json::<Value>().await.unwrap()["paths"].as_object().unwrap().clone();
    assert!(paths.len() > 15 && paths.contains_key("/api/v1/alerts"));
    let edge = core.edge("fire", "fire").await;
    let forged = format!("{}x", core.api.token);
    for (path, methods) in paths.iter().filter(|(path, _)| !path.ends_with("/login") && !path.ends_with("/session")) {
        for (method, token) in methods
            .as_object()
            .unwrap()
            .keys()
            .flat_map(|method| ["", &forged, &edge.token].map(|token| (method, token)))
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
        ["sign in", "", null],
    ]);
    assert_eq!(entries, expected);
    let stored: String = sqlx::query_scalar("SELECT password_hash FROM users").fetch_one(store.pool()).await.unwrap();
    assert!(stored.starts_with("$argon2id$"));
}

async fn an_edge_speaks_only_for_itself_and_its_agency(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let (replaced, fire, bank) =
        (core.edge("fire", "fire").await, core.edge("fire", "fire").await, core.edge("bank", "bank").await);
    for stranger in [&replaced, &core.api] {
        stranger.fail(401, "POST", "link/heartbeat", heartbeat("fire", &[CALLS])).await;
    }
    bank.fail(403, "POST", "link/heartbeat", heartbeat("fire", &[CALLS])).await;
    assert_eq!(
        bank.post("link/heartbeat", heartbeat("bank", &[CALLS])).await["refused_feeds"]["calls"],
        "feed `calls` belongs to `fire`"
    );

    let send = async |edge: &Api, stamped: &str| {
        let mut rows = envelope(0, Insert, "1,2025-03-01T10:00:00Z,,");
        rows.stamp.edge = stamped.into();
        edge.request("POST", "link/feeds/calls").body(rows.encode().unwrap()).send().await.unwrap().status().as_u16()
    };
    assert_eq!(
        [send(&bank, "bank").await, send(&bank, "fire").await, send(&fire, "bank").await, send(&fire, "fire").await],
        [403, 403, 403, 204]
    );
    core.has_stored(1).await;

    core.api.succeed("PUT", "rules/all", json!({ "sql": "SELECT id FROM calls" })).await;
    let rule = core.assignment(Some("fire")).await.rules.remove(0).rule;
    for (edge, id) in [(&bank, 1), (&fire, 2)] {
        let message = citypro_broker::results::encode(&[crate::alerts::result(&rule, id, json!({ "id": id }))])
            .unwrap()
            .remove(0);
        assert_eq!(edge.request("POST", "link/alerts").body(message).send().await.unwrap().status(), 204);
    }
    citypro_testing::settles_at([json!({ "id": 2 })], async || {
        Vec::from_iter(core.api.items("alerts").await.iter().map(|alert| alert["data"].clone()))
    })
    .await;
    assert_eq!(
        bank.post("link/heartbeat", heartbeat("bank", &[])).await["assignment"]["definitions"],
        json!({ "feeds": {}, "tables": {}, "rules": {} })
    );
}
