//! Fills the registry as a core would, for running workers without one.

use serde_json::json;
use sqlx::AnyConnection;

async fn run(connection: &mut AnyConnection, sql: &'static str, values: &[&str]) {
    values.iter().fold(sqlx::query(sql), |query, value| query.bind(*value)).execute(connection).await.unwrap();
}

async fn announce(connection: &mut AnyConnection) {
    run(connection, "UPDATE counters SET value = value + 1 WHERE name = 'registry'", &[]).await;
}

/// An edge, and an agency of the same name.
pub async fn add_edge(connection: &mut AnyConnection, name: &str, public_key: &str) {
    run(connection, "INSERT INTO agencies (name) VALUES ($1)", &[name]).await;
    run(connection, "INSERT INTO edges (name, agency) VALUES ($1, $1)", &[name]).await;
    run(connection, "INSERT INTO signing_keys (public_key, edge, created_at) VALUES ($1, $2, 0)", &[public_key, name])
        .await;
    announce(connection).await;
}

pub async fn add_feed(connection: &mut AnyConnection, name: &str, edge: &str, contract: &str) {
    let values = [name, edge, contract];
    run(connection, "INSERT INTO feeds (name, agency, contract, contract_version) VALUES ($1, $2, $3, 1)", &values)
        .await;
    run(connection, "INSERT INTO feed_edges (feed, edge, contract, is_withheld) VALUES ($1, $2, $3, 0)", &values).await;
    announce(connection).await;
}

/// It runs in the cluster from the earliest row, and its id is its name.
pub async fn add_rule(connection: &mut AnyConnection, name: &str, sql: &str, feeds: &[&str], weight: u32) {
    let insert =
        "INSERT INTO rules (id, name, live_name, version, settings, is_from_file) VALUES ($1, $1, $1, 1, $2, 0)";
    run(connection, insert, &[name, &json!({ "sql": sql }).to_string()]).await;
    let insert = "INSERT INTO rule_versions (rule, version, fingerprint, feeds, start, created_at, weight)
                  VALUES ($1, 1, '', $2, '{}', 0, CAST($3 AS BIGINT))";
    run(connection, insert, &[name, &json!(feeds).to_string(), &weight.to_string()]).await;
    announce(connection).await;
}

pub async fn pin_rule(connection: &mut AnyConnection, name: &str, engine: Option<&str>) {
    run(connection, "UPDATE rules SET engine = NULLIF($2, '') WHERE name = $1", &[name, engine.unwrap_or("")]).await;
    announce(connection).await;
}
