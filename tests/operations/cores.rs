//! Two cores behind one address.

use std::fs;
use std::net::SocketAddr;

use citypro_testing::proxy::balancer;
use citypro_testing::{AlertStream, Api, settles_at, unique_name};
use serde_json::json;

use super::{backend, with};
use crate::process::{Server, citypro, outcome, start_edge};

async fn hears_of(stream: &mut AlertStream, id: i64) {
    let listening = async { while stream.next_result().await["id"] != id {} };
    tokio::time::timeout(std::time::Duration::from_secs(120), listening).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, PostgreSQL and S3 storage"]
async fn either_core_streams_alerts_and_asks_an_edge_whose_link_the_other_holds_and_outlives_it() {
    let (folder, backend, feed) = (tempfile::tempdir().unwrap(), backend().await, format!("calls_{}", unique_name()));
    let fields = "fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' }]";
    let city = "rules = [{ file = 'all.sql' }]
        feeds = [{ agency = 'fire', contract = 'calls.toml', source = { type = 'http', listen = '127.0.0.1:0' } }]
        datasets = [{ agency = 'fire', contract = 'units.toml', source = { type = 'file', path = 'units.csv' } }]";
    for (name, text) in [
        ("city.toml", city.to_owned()),
        ("calls.toml", format!("feed = '{feed}'\ntime = 'at'\n{fields}")),
        ("units.toml", format!("feed = 'units'\n{fields}")),
        ("units.csv", "id,at\n1,\n2,\n".into()),
        ("all.sql", format!("SELECT id FROM {feed}")),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let addresses =
        [0; 2].map(|_| std::net::TcpListener::bind("127.0.0.1:0").unwrap()).map(|free| free.local_addr().unwrap());
    let core = |data: &str, at: SocketAddr| {
        with(
            citypro(folder.path(), &format!("core city.toml --data {data} --listen {at} --peer-url http://{at}")),
            &backend,
        )
    };
    let first = Server::from_command(&mut core("first", addresses[0]));
    let (status, _, said) = outcome(&mut core("second", addresses[1]));
    assert!(status == 1 && said.contains("identity.v1.key is missing"), "{said}");
    let key = |data: &str| folder.path().join(data).join("core/identity.v1.key");
    fs::write(key("second"), format!("{}\n", "ab".repeat(32))).unwrap();
    let (status, _, said) = outcome(&mut core("second", addresses[1]));
    assert!(status == 1 && said.contains("has another identity"), "{said}");
    fs::copy(key("first"), key("second")).unwrap();
    let second = Server::from_command(&mut core("second", addresses[1]));

    let at_first = first.api().await;
    let at_second = Api { url: second.url().into(), ..at_first.clone() };
    let edge =
        start_edge(folder.path(), &Api { url: balancer(&addresses).await, ..at_first.clone() }, "fire", "").await;
    let mut stream = AlertStream::open(&at_second).await;
    let asking =
        json!({ "sql": format!("SELECT id FROM fire.units JOIN {feed} USING (id) ORDER BY id"), "purpose": "a test" });
    let answer = async |api: &Api| api.call("POST", "query", asking.clone()).await.1["rows"].take();

    edge.post_rows(&feed, "id,at\n1,2025-03-01T10:00:00Z".into()).await;
    hears_of(&mut stream, 1).await;
    settles_at(json!([[1]]), async || answer(&at_first).await).await;
    assert_eq!(answer(&at_second).await, json!([[1]]));

    drop(first);
    edge.post_rows(&feed, "id,at\n2,2025-03-01T10:00:01Z".into()).await;
    hears_of(&mut stream, 2).await;
    settles_at(json!([[1], [2]]), async || answer(&at_second).await).await;
    assert_eq!(at_second.items("alerts?rule=all").await.len(), 2);
}
