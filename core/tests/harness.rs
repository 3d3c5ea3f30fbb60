//! A running core with one feed, `calls`, whose edge the test plays.

use std::sync::Arc;

use citypro_broker::envelope::{Change, Mark};
use citypro_broker::{Broker, EmbeddedBroker, Envelope, Topic, signing};
use citypro_core::{Channels, City, CityFeed, Core, Mailer};
use citypro_crypto::keys::SigningKey;
use citypro_model::Contract;
use citypro_model::lateness::Timeliness;
use citypro_model::link::{Assignment, LINK_FORMAT};
use citypro_model::position::Stamp;
use citypro_model::time::Watermark;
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
    pub core: Arc<Core>,
    pub api: Api,
    pub store: Store,
    pub broker: Arc<dyn Broker>,
    pub folder: TempDir,
    /// The edge of `calls`.
    pub fire: TestEdge,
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

/// It has a mail server when `scripts/test` has started one.
pub fn channels(public_url: &str) -> Channels {
    let mailer =
        std::env::var("CITYPRO_TEST_SMTP").ok().map(|server| Mailer::new(&server, "alerts@city.test").unwrap());
    Channels { public_url: public_url.to_owned(), mailer }
}

async fn serve(
    store: &Store,
    broker: &Arc<dyn Broker>,
    folder: &TempDir,
    city: City,
) -> (Arc<Core>, Api, (CancellationToken, JoinHandle<()>)) {
    let (stop, events) = (CancellationToken::new(), files::in_folder(&folder.path().join("events")).unwrap());
    let key = SigningKey::load_or_generate(&folder.path().join("key")).unwrap();
    let core = Core::open(store.clone(), broker.clone(), events, key, city, stop.clone()).await.unwrap();
    core.create_first_user(Some("sesame".into())).await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(core.clone().keep_notifying(channels(&url)));
    let routes = core.router(&[("/index.html", "text/html", b"<p>page")]);
    let routes = routes.into_make_service_with_connect_info::<std::net::SocketAddr>();
    tokio::spawn(axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned()).into_future());
    (core.clone(), Api::sign_in(&url, "sesame").await, (stop, tokio::spawn(core.run())))
}

impl TestCore {
    pub async fn start(postgres: Option<String>) -> Self {
        Self::start_on(postgres, None).await
    }

    pub async fn start_on(postgres: Option<String>, kafka: Option<Arc<dyn Broker>>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = match postgres {
            Some(url) => Store::postgres(&url).await.unwrap(),
            None => Store::sqlite(&folder.path().join("db")).await.unwrap(),
        };
        let broker =
            kafka.unwrap_or_else(|| Arc::new(EmbeddedBroker::open(&folder.path().join("broker"), 1 << 20).unwrap()));
        let (core, api, running) = serve(&store, &broker, &folder, city()).await;
        Self { fire: TestEdge::enrol(&api, "fire", "fire").await, core, api, store, broker, folder, running }
    }

    pub async fn restart(&mut self, city: City) {
        self.running.0.cancel();
        (&mut self.running.1).await.unwrap();
        (self.core, self.api, self.running) = serve(&self.store, &self.broker, &self.folder, city).await;
        self.fire.api.url.clone_from(&self.api.url);
    }

    /// Another core on the same database, which does nothing until it is told to.
    pub async fn twin(&self, stop: CancellationToken) -> Arc<Core> {
        let events = files::in_folder(&self.folder.path().join("events")).unwrap();
        let key = SigningKey::load_or_generate(&self.folder.path().join("key")).unwrap();
        Core::open(self.store.clone(), self.broker.clone(), events, key, city(), stop).await.unwrap()
    }

    pub async fn publish(&self, envelope: Envelope) {
        self.publish_signed(&Topic::Feed("calls".into()), &envelope.encode().unwrap()).await;
    }

    pub async fn publish_signed(&self, topic: &Topic, message: &[u8]) {
        self.broker.publish(topic, self.fire.sign(topic, message)).await.unwrap();
    }

    pub async fn has_stored(&self, rows: u64) {
        settles_at(rows, async || self.api.feed("calls").await["stored"].clone()).await;
    }

    pub async fn assignment(&self, edge: Option<&str>) -> Assignment {
        assignments::changed_since(&self.store, edge, None).await.unwrap().unwrap()
    }

    /// Enrols an edge afresh.
    pub async fn edge(&self, name: &str, agency: &str) -> TestEdge {
        self.api.post("agencies", json!({ "name": agency })).await;
        TestEdge::enrol(&self.api, name, agency).await
    }
}

#[derive(Clone)]
pub struct TestEdge {
    pub key: SigningKey,
    pub api: Api,
}

impl TestEdge {
    pub fn stranger(api: &Api) -> Self {
        Self { key: SigningKey::generate().unwrap(), api: Api { token: String::new(), ..api.clone() } }
    }

    pub async fn enrol(api: &Api, name: &str, agency: &str) -> Self {
        let (edge, invitation) =
            (Self::stranger(api), api.post("edges", json!({ "name": name, "agency": agency })).await);
        let (secret, _) = invitation["token"].as_str().unwrap().split_once('.').unwrap();
        assert_eq!(edge.ask("enroll", json!({ "secret": secret })).await.0, 200);
        edge
    }

    /// The status, and the answer or the error.
    pub async fn ask(&self, route: &str, request: Value) -> (u16, Value) {
        let request = signing::sign(&self.key, route, request.to_string().as_bytes());
        let response = self.api.request("POST", &format!("link/{route}")).body(request.clone()).send().await.unwrap();
        let (status, body) = (response.status().as_u16(), response.bytes().await.unwrap());
        let body = if status == 200 { signing::open(&signing::reply_to(&request), &body).unwrap().1 } else { body };
        (status, serde_json::from_slice(&body).unwrap())
    }

    pub async fn try_beat(&self, heartbeat: Value, next_key: Option<String>) -> (u16, Value) {
        self.ask(
            "heartbeat",
            json!({ "sent_at": citypro_model::time::now(), "next_key": next_key, "heartbeat": heartbeat }),
        )
        .await
    }

    pub async fn beat(&self, heartbeat: Value) -> Value {
        let (status, mut answer) = self.try_beat(heartbeat, None).await;
        assert_eq!(status, 200, "{answer}");
        answer["reply"].take()
    }

    pub fn sign(&self, topic: &Topic, message: &[u8]) -> bytes::Bytes {
        signing::sign(&self.key, &topic.to_string(), message)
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
        ..Envelope::empty(Stamp {
            edge: "fire".into(),
            generation: 1,
            first_sequence,
            watermark: Watermark::at(0),
            clock: Watermark::at(0),
        })
    }
}
