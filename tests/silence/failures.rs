//! Storage, a source or a route that fails says so, and takes it back when it works again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use axum::Router;
use axum::http::StatusCode;
use citypro_testing::settles_at;
use serde_json::json;
use tokio::net::TcpListener;

use super::{Town, has_stored, now_millis, rows, troubles};
use crate::process::{citypro, outcome};

const NONE: [&str; 0] = [];

/// The URL of a server that gives 503s until it is told that it is mended.
async fn broken_server() -> (String, Arc<AtomicBool>) {
    let (listener, is_mended) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicBool::new(false)));
    let (url, seen) = (format!("http://{}/", listener.local_addr().unwrap()), is_mended.clone());
    let answer = move || {
        let status = if seen.load(SeqCst) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        async move { (status, rows([1], 0)) }
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    (url, is_mended)
}

#[tokio::test]
async fn storage_that_cannot_be_written_shows_everywhere_and_loses_nothing() {
    let town = Town::new();
    let (up, api) = town.start().await;
    assert!(up.page("/metrics").await.1.contains("citypro_core_faults{kind=\"storage_failing\"} 0"));
    town.break_storage(true);
    up.post_rows("calls", rows(0..10, now_millis())).await;

    // The feed that has no rows is found out a little later, by a probe.
    let titles = async || BTreeSet::from_iter(troubles(&api, "storage_failing").await);
    settles_at(["calls", "dispatches"].map(|feed| format!("Rows of {feed} cannot be stored")), async || {
        Vec::from_iter(titles().await)
    })
    .await;
    let feed = api.feed("calls").await;
    assert!(feed["state"] == "failing" && feed["problems"].to_string().contains("wait in the broker"), "{feed}");
    let count = json!({ "sql": "SELECT COUNT(*) FROM calls", "purpose": "a test" });
    assert!(api.fail(503, "POST", "query", count).await.contains("have not been stored since"));
    settles_at(503, async || up.page("/readyz").await.0).await;
    assert!(up.page("/metrics").await.1.contains("citypro_core_faults{kind=\"storage_failing\"} 2"));

    town.break_storage(false);
    has_stored(&api, "calls", 10).await;
    settles_at(NONE, async || troubles(&api, "storage_failing").await).await;
    assert_eq!(up.page("/readyz").await.0, 200);
    assert_eq!(api.query("SELECT COUNT(*) FROM calls").await, json!([[10]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_source_raises_an_alert_until_it_is_mended() {
    let (town, (url, is_mended)) = (Town::new(), broken_server().await);
    let source = format!("source = {{ type = 'url', url = '{url}', interval = '1s' }}");
    town.write("city.toml", &format!("[[feeds]]\nagency = 'police'\ncontract = 'calls.toml'\n{source}"));
    let (_up, api) = town.start().await;
    settles_at(["The police edge cannot read the source of calls"], async || troubles(&api, "source_failing").await)
        .await;
    assert_eq!(api.feed("calls").await["state"], "failing");

    is_mended.store(true, SeqCst);
    has_stored(&api, "calls", 1).await;
    settles_at(NONE, async || troubles(&api, "source_failing").await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_route_raises_an_alert_until_it_delivers() {
    let (town, (url, is_mended)) = (Town::new(), broken_server().await);
    town.add_rule("all", "SELECT id FROM calls", "");
    let (up, api) = town.start().await;
    api.succeed("PUT", "notification-routes/pager", json!({ "to": { "webhook": url }, "reader": "admin" })).await;
    up.post_rows("calls", rows([1], now_millis())).await;
    settles_at(["Notifications by the route pager are failing"], async || troubles(&api, "route_failing").await).await;
    let (status, findings, _) = outcome(&mut citypro(town.path(), "doctor"));
    assert!(status == 1 && findings.contains("the route pager are failing"), "{findings}");

    is_mended.store(true, SeqCst);
    settles_at(NONE, async || troubles(&api, "route_failing").await).await;
}
