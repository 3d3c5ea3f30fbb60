//! A feed that cannot run stops no other, and the core is told why in plain words.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::sync::Arc;

use citypro_edge::{Edge, FeedSettings};
use citypro_model::Contract;
use citypro_testing::{eventually, settles_at};
use tokio_util::sync::CancellationToken;

use crate::harness::{HEADER, HTTP, Site, contract, lines};

fn units(speed: &str) -> Contract {
    let fields = format!("fields = [{{ name = 'at', type = 'timestamp' }}, {{ name = 'speed', type = '{speed}' }}]");
    Contract { feed: "units".into(), ..contract(&fields) }
}

/// With `units` as its first feed, which has stored a row.
async fn with_two_feeds() -> Site {
    let (mut site, other) =
        (Site::new("", HTTP), Site::new("", "source = { type = 'file', path = 'u.csv', settle = '0s' }"));
    fs::write(site.path("u.csv"), format!("{HEADER}{}", lines([1], "10:00:00"))).unwrap();
    let folder = site.path("");
    site.settings.feeds.insert(0, FeedSettings { contract: units("int"), folder, ..other.settings.feeds[0].clone() });
    site.start();
    settles_at(1, async || site.city.received("units").rows.len()).await;
    site.kill();
    site.city.last_heartbeat.lock().unwrap().take();
    site
}

async fn failed_feeds(site: &Site) -> BTreeMap<String, String> {
    site.post(&lines([1], "10:00:00")).await;
    site.city.gets_ids([1]).await;
    eventually("it has called in", async || site.city.last_heartbeat.lock().unwrap().is_some()).await;
    site.city.last_heartbeat.lock().unwrap().clone().unwrap().failed_feeds
}

#[tokio::test]
async fn a_contract_that_cannot_follow_the_last_fails_its_own_feed_alone() {
    let mut site = with_two_feeds().await;
    site.settings.feeds[0].contract = units("text");
    site.start();
    assert!(failed_feeds(&site).await["units"].starts_with("field `speed` cannot change its type"));
}

#[tokio::test]
async fn a_feed_whose_contract_cannot_be_read_is_not_taken_for_dropped_and_no_folder_is_named() {
    let mut site = with_two_feeds().await;
    site.settings.feeds.remove(0);
    site.settings.unreadable.push("/etc/agency/units.toml: line 3: unknown field `typ`".into());
    site.start();
    let failed = failed_feeds(&site).await;
    assert_eq!(failed, [("units".into(), "units.toml: line 3: unknown field `typ`".into())].into());
}

#[tokio::test]
async fn no_rule_reads_the_cache_of_a_withheld_feed_that_has_failed() {
    let mut site = with_two_feeds().await;
    site.settings.feeds[0].contract = units("text");
    site.settings.feeds[0].send = citypro_model::source::Sending::Alerts;
    site.city.other_contracts.lock().unwrap().push(units("int"));
    let site = site.with_rule("leak", "SELECT speed FROM units").with_rule("ids", "SELECT id FROM calls").started();
    site.post(&lines([1], "10:00:00")).await;
    site.idles().await;
    assert_eq!(site.city.results(), [serde_json::json!({ "id": 1 })]);
}

#[tokio::test]
async fn a_source_whose_port_is_taken_says_so_and_starts_when_it_is_free() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let site =
        Site::new("", &format!("source = {{ type = 'http', listen = '{}' }}", taken.local_addr().unwrap())).started();
    site.has_problem("Its source cannot be opened: another program is using its port.").await;
    drop(taken);
    eventually("it listens", async || !site.edge().addresses().is_empty()).await;
    site.post(&lines([1], "10:00:00")).await;
    assert!(site.progress().problems.is_empty());
}

#[tokio::test]
async fn a_refused_connection_is_told_in_plain_words() {
    // Bound and not listening, so the port is the test's own and refuses.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let site = Site::new("", &format!("source = {{ type = 'url', url = 'http://{}/' }}", closed.local_addr().unwrap()))
        .started();
    site.has_problem("Its source is failing: its server refuses connections.").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edge_that_has_stopped_lets_go_of_its_folder_and_its_port() {
    let mut site = Site::new("key = ['id']", HTTP).with_rule("ids", "SELECT id FROM calls");
    for id in 1..=3 {
        let (edge, stop) = (Arc::new(site.open().unwrap()), CancellationToken::new());
        let address = edge.addresses()["calls"];
        let running = tokio::spawn(Edge::run(edge, site.city.clone(), site.city.clone(), stop.clone()));
        let request = citypro_testing::web_client().build().unwrap().post(format!("http://{address}/"));
        assert_eq!(request.body(format!("{HEADER}{}", lines([id], "10:00:00"))).send().await.unwrap().status(), 200);
        settles_at(id as usize, async || site.city.results().len()).await;
        stop.cancel();
        running.await.unwrap();
        let same_port = Site::new("", &format!("source = {{ type = 'http', listen = '{address}' }}"));
        site.settings.feeds[0].source = same_port.settings.feeds[0].source.clone();
    }
}
