//! A running core with one feed, `calls`, whose edge the test plays.

use std::sync::Arc;

use citypro_broker::envelope::{Change, Mark};
use citypro_broker::{EmbeddedBroker, Envelope, Publisher, Topic};
use citypro_core::{City, CityFeed, Core};
use citypro_model::Contract;
use citypro_model::link::{Assignment, LINK_FORMAT};
use citypro_model::position::Stamp;
use citypro_model::timekeeper::Timeliness;
use citypro_store::{Store, assignments, files};
use citypro_testing::{Api, settles_at};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub const CALLS: &str = "feed = 'calls'\ntime = 'at'\nkey = ['id']\non_repeat = 'update'\nincident = 'note'
    fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' }, { name = 'note', type = 'text' },
              { name = 'place', type = 'point' }]";

pub struct TestCore {
    pub api: Api,
    pub store: Store,
    pub broker: Arc<EmbeddedBroker>,
    pub folder: TempDir,
    running: (CancellationToken, JoinHandle<()>),
}

pub fn city() -> City {
    let feed = CityFeed {
        agency: "fire".into(),
        edge: "fire".into(),
        contract: Contract::parse_feed(CALLS).unwrap(),
        is_withheld: false,
    };
    City { feeds: vec![feed], ..City::default() }
}

async fn serve(
    store: &Store,
    broker: &Arc<EmbeddedBroker>,
    folder: &TempDir,
    city: City,
) -> (Api, (CancellationToken, JoinHandle<()>)) {
    let (stop, events) = (CancellationToken::new(), files::in_folder(&folder.path().join("events")).unwrap());
    let core = Core::open(store.clone(), broker.clone(), events, city, stop.clone()).await.unwrap();
    core.create_first_user(Some("sesame".into())).await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = citypro_core::router(core.clone(), &[("/index.html", "text/html", b"<p>page")]);
    tokio::spawn(axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned()).into_future());
    (Api::sign_in(&url, "sesame").await, (stop, tokio::spawn(core.run())))
}

impl TestCore {
    pub async fn start(postgres: Option<String>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = match postgres {
            Some(url) => Store::postgres(&url).await.unwrap(),
            None => Store::sqlite(&folder.path().join("db")).await.unwrap(),
        };
        let broker = Arc::new(EmbeddedBroker::open(&folder.path().join("broker"), 1 << 20).unwrap());
        let (api, running) = serve(&store, &broker, &folder, city()).await;
        Self { api, store, broker, folder, running }
    }

    pub async fn restart(&mut self, city: City) {
        self.running.0.cancel();
        (&mut self.running.1).await.unwrap();
        (self.api, self.running) = serve(&self.store, &self.broker, &self.folder, city).await;
    }

    pub async fn publish(&self, envelope: Envelope) {
        self.broker.publish(&Topic::Feed("calls".into()), envelope.encode().unwrap()).await.unwrap();
    }

    pub async fn has_stored(&self, rows: u64) {
        settles_at(rows, async || self.api.feed("calls").await["stored"].clone()).await;
    }

    pub async fn assignment(&self, edge: Option<&str>) -> Assignment {
        assignments::changed_since(&self.store, edge, None).await.unwrap().unwrap()
    }

    /// A client that bears this edge's token.
    pub async fn edge(&self, name: &str, agency: &str) -> Api {
        self.api.post("agencies", json!({ "name": agency })).await;
        let token = self.api.post("edges", json!({ "name": name, "agency": agency })).await["token"]
            .as_str()
            .unwrap()
            .to_owned();
        Api { token, ..self.api.clone() }
    }
}

pub fn heartbeat(edge: &str, contracts: &[&str]) -> Value {
    let feeds = contracts.iter().map(|contract| json!({ "contract": contract, "is_withheld": false, "progress": citypro_model::link::FeedProgress::default() }));
    json!({ "format": LINK_FORMAT, "edge": edge, "uses_kafka": false, "feeds": Value::from_iter(feeds), "rules": [], "revision": null })
}

/// `csv` has the columns id, at, note and place.
pub fn envelope(first_sequence: u64, change: Change, csv: &str) -> Envelope {
    let chunks = citypro_formats::read_bytes(
        "rows",
        format!("id,at,note,place\n{csv}").as_bytes(),
        &Contract::parse(CALLS).unwrap(),
        None,
    );
    let rows = chunks.unwrap().remove(0).rows;
    let marks = vec![Mark { timeliness: Timeliness::OnTime, change, received_at: 1, load: 0 }; rows.num_rows()];
    Envelope {
        rows,
        marks,
        ..Envelope::empty(Stamp { edge: "fire".into(), generation: 1, first_sequence, watermark: 0, clock: 0 })
    }
}
