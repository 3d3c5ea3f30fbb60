//! Many edges and many live streams at once. `scripts/faults` raises their number through `CITYPRO_CROWD`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use citypro_testing::{AlertStream, number_or, settles_at};
use futures::future::join_all;
use serde_json::json;

use super::{Backend, City, rows};
use crate::process::start_named_edge;

const TIMEOUT: Duration = Duration::from_secs(600);

/// The ids of the first `count` results on a stream.
async fn hear(mut stream: AlertStream, count: usize) -> BTreeSet<i64> {
    let mut heard = BTreeSet::new();
    while heard.len() < count {
        heard.extend(stream.next_result().await["id"].as_i64());
    }
    heard
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn every_stream_hears_the_alert_of_every_edge() {
    let count = number_or("CITYPRO_CROWD", 3) as usize;
    let names = Vec::from_iter((0..count).map(|edge| format!("station{edge}")));
    let (city, backend) = (City::new(&Vec::from_iter(names.iter().map(String::as_str)), ""), Backend::new().await);
    city.add_rule("any_call", "SELECT id FROM {calls}", "");
    let (core, _worker) = (backend.start_core(&city), backend.start_worker(&city, "a"));
    let (api, mut edges) = (core.api().await, Vec::new());
    for name in &names {
        edges.push(start_named_edge(city.path(), &api, name, "police", "").await);
    }
    let streams = join_all((0..count).map(|_| AlertStream::open(&api))).await;

    let started = Instant::now();
    let posting =
        join_all((0..).zip(&edges).map(|(id, edge)| edge.post_rows(&city.calls, rows([id], 1_740_823_200_000))));
    let hearing = tokio::time::timeout(TIMEOUT, join_all(streams.into_iter().map(|stream| hear(stream, count))));
    let (_, heard) = tokio::join!(posting, hearing);
    assert!(heard.unwrap().iter().all(|ids| ids.iter().copied().eq(0..count as i64)));
    println!("{count} streams each heard the alerts of {count} edges, all within {:.1?}", started.elapsed());
    settles_at(json!([[count]]), async || api.query(&city.sql("SELECT COUNT(*) FROM {calls}")).await).await;
}
