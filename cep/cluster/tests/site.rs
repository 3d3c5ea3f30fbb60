//! A database and a log with one feed, `calls`, whose edge the test plays. Workers run in this process.

use std::sync::Arc;
use std::time::Duration;

use citypro_broker::{EmbeddedBroker, Publisher, Topic, results, signing};
use citypro_cluster::{OtherEngine, Settings, Timing, Worker};
use citypro_crypto::keys::SigningKey;
use citypro_model::result::RuleResult;
use citypro_store::cluster::placements::{self, ClusterRule, Order};
use citypro_store::{Store, files};
use citypro_testing::{envelope, id_and_time_contract, registry};
use object_store::ObjectStore;
use sqlx::Any;
use sqlx::pool::PoolConnection;
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub struct Site {
    pub store: Store,
    pub broker: Arc<EmbeddedBroker>,
    pub key: SigningKey,
    pub folder: TempDir,
}

pub struct Started {
    pub worker: Arc<Worker>,
    pub stop: CancellationToken,
    pub task: JoinHandle<anyhow::Result<()>>,
}

impl Site {
    pub async fn new(postgres: Option<String>) -> Self {
        let (folder, key) = (tempfile::tempdir().unwrap(), SigningKey::generate().unwrap());
        let store = match postgres {
            Some(url) => Store::postgres(&url).await.unwrap(),
            None => Store::sqlite(&folder.path().join("db")).await.unwrap(),
        };
        let broker = Arc::new(EmbeddedBroker::open(&folder.path().join("broker"), 1 << 20).unwrap());
        let site = Self { store, broker, key, folder };
        registry::add_edge(&mut *site.connection().await, "police", &site.key.public()).await;
        registry::add_feed(&mut *site.connection().await, "calls", "police", &id_and_time_contract("calls")).await;
        site
    }

    pub async fn connection(&self) -> PoolConnection<Any> {
        self.store.pool().acquire().await.unwrap()
    }

    pub async fn add_rule(&self, name: &str, sql: &str) {
        registry::add_rule(&mut *self.connection().await, name, sql, &["calls"], 1).await;
    }

    pub fn start(&self, name: &str, cpu: Option<f64>) -> Started {
        self.start_with(name, cpu, None)
    }

    pub fn start_with(&self, name: &str, cpu: Option<f64>, engine: Option<OtherEngine>) -> Started {
        self.start_worker(name, cpu, engine, None)
    }

    /// Its large checkpoints go to the folder `states`.
    pub fn start_with_storage(&self, name: &str) -> Started {
        self.start_worker(name, None, None, Some(files::in_folder(&self.folder.path().join("states")).unwrap()))
    }

    fn start_worker(
        &self,
        name: &str,
        cpu: Option<f64>,
        engine: Option<OtherEngine>,
        files: Option<Arc<dyn ObjectStore>>,
    ) -> Started {
        let [lease, checkpoint_interval, balance_interval] = [4000, 200, 1000].map(Duration::from_millis);
        let timing = Timing { lease, checkpoint_interval, balance_interval };
        let settings = Settings { name: name.into(), cpu, timing, engine, ..Settings::default() };
        let worker = Arc::new(Worker::new(settings, self.store.clone(), self.broker.clone(), files).unwrap());
        let stop = CancellationToken::new();
        let (running, stopping) = (worker.clone(), stop.clone());
        Started { worker, stop, task: tokio::spawn(async move { running.run(&stopping).await }) }
    }

    pub async fn send(&self, first_sequence: u64, rows: &[(i64, i64)], watermark_seconds: i64) {
        let message = envelope("police", first_sequence, rows, watermark_seconds).encode().unwrap();
        self.publish(signing::sign(&self.key, &topic().to_string(), &message)).await;
    }

    pub async fn publish(&self, message: bytes::Bytes) {
        self.broker.publish(&topic(), message).await.unwrap();
    }

    /// The row of each result, repeats and all.
    pub fn results(&self) -> Vec<String> {
        self.full_results().iter().map(|result| result.data.text().into()).collect()
    }

    pub fn full_results(&self) -> Vec<RuleResult> {
        let messages = self.broker.log(&Topic::Alerts).unwrap().reader(0).read().unwrap();
        let opened =
            messages.iter().map(|message| signing::open(&Topic::Alerts.to_string(), &message.payload).unwrap().1);
        opened.flat_map(|message| results::decode(&message).unwrap()).collect()
    }

    pub async fn rules(&self) -> Vec<ClusterRule> {
        placements::rules(&mut *self.connection().await).await.unwrap()
    }

    pub async fn workers_of_rules(&self) -> Vec<String> {
        self.rules().await.into_iter().filter_map(|rule| Some(rule.placement?.worker)).collect()
    }

    /// Gives whether it was carried out.
    pub async fn order(&self, rule: &ClusterRule, to: &str) -> bool {
        let order = [Order { rule, to, reason: "a test".into() }];
        placements::carry_out(&mut *self.connection().await, &order, Duration::ZERO).await.unwrap() == 1
    }

    /// Latest first.
    pub async fn reasons(&self) -> Vec<String> {
        let moves = placements::moves(&mut *self.connection().await).await.unwrap();
        moves.into_iter().map(|(moved, _)| moved.reason).collect()
    }
}

pub fn topic() -> Topic {
    Topic::Feed("calls".into())
}
