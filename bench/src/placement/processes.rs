//! A run on real workers. The four policies run at once, each with a database and workers of its own, on the same
//! topics. So they meet the same messages, and the same noise from the rest of the machine.

use std::collections::BTreeMap;
use std::env;
use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use citypro_broker::{Broker, KafkaBroker, Publisher, Topic, signing};
use citypro_crypto::keys::SigningKey;
use citypro_experiment::score::{Observation, Score, Scorer};
use citypro_experiment::workload::{Costs, ROUND_SECONDS, Workload};
use citypro_model::api::Policy;
use citypro_model::load::Load;
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_store::Store;
use citypro_store::cluster::{self, placements, workers};
use citypro_testing::{eventually, registry};
use futures::future::try_join_all;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep_until};

use super::city;

const PILOT_SECONDS: usize = 8;

/// In the order of [`Policy::ALL`].
pub async fn run(workload: &Workload, costs: &Costs, seed: u64) -> anyhow::Result<Vec<Score>> {
    let site = Site::new(workload).await?;
    let mut clusters = try_join_all(Policy::ALL.map(|policy| site.start(policy, workload, costs))).await?;
    let start = Instant::now();
    let watching = try_join_all(clusters.iter_mut().map(|cluster| cluster.watch(workload, start)));
    Ok(tokio::try_join!(watching, site.send(workload, start, seed))?.0)
}

/// A worker with few rules runs each on cold caches, which costs more for each message than the calibration shows, and
/// more again while the machine is busy. This finds how much, from a few seconds on workers with ample budgets.
pub async fn correct(mut workload: Workload, costs: &Costs, seed: u64) -> anyhow::Result<Costs> {
    let intended = workload.intended_cores();
    workload.rows.truncate(PILOT_SECONDS);
    workload.nodes.iter_mut().for_each(|node| node.cpu = 1.0);
    let site = Site::new(&workload).await?;
    let cluster = site.start(Policy::RoundRobin, &workload, costs).await?;
    site.send(&workload, Instant::now(), seed).await?;

    let loads = cluster.loads().await?;
    let feeds = BTreeMap::from_iter(loads.iter().flat_map(|load| &load.feeds));
    let of_rules = loads.iter().flat_map(|load| &load.rules).filter_map(|rule| rule.cost);
    let measured: f64 = of_rules.chain(feeds.values().map(|feed| feed.cost)).map(|cost| cost.cpu).sum();
    let messages = feeds.len() + workload.rules.iter().map(|rule| rule.feeds.len()).sum::<usize>();
    let mut costs = costs.clone();
    for cost in costs.kinds.iter_mut().map(|kind| &mut kind.cost).chain([&mut costs.reading]) {
        cost.per_message.cpu += (measured - intended) / messages as f64;
    }
    Ok(costs)
}

/// What a run's clusters share.
struct Site {
    /// Its own, so that every topic starts at offset 0. It is killed when it is dropped.
    _kafka: Child,
    kafka_address: String,
    broker: KafkaBroker,
    key: SigningKey,
    folder: TempDir,
}

impl Site {
    async fn new(workload: &Workload) -> anyhow::Result<Self> {
        let (key, folder) = (SigningKey::generate()?, tempfile::tempdir()?);
        let sockets = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let [kafka_address, controller] = [sockets[0].local_addr()?.to_string(), sockets[1].local_addr()?.to_string()];
        drop(sockets);
        let mut node = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/kafka-node"));
        node.current_dir(folder.path()).args(["kafka", &kafka_address, &controller]);
        let _kafka = node.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
        let broker = KafkaBroker::new(&kafka_address);
        for topic in (0..workload.rows[0].len()).map(|feed| Topic::Feed(city::feed_name(feed))).chain([Topic::Alerts]) {
            eventually("Kafka has made the topic", async || broker.end(&topic).await.is_ok()).await;
        }
        Ok(Self { _kafka, kafka_address, broker, key, folder })
    }

    async fn start(&self, policy: Policy, workload: &Workload, costs: &Costs) -> anyhow::Result<Cluster> {
        let cluster = Cluster::start(policy, workload, &self.kafka_address, self.folder.path()).await?;
        cluster.register(workload, costs, &self.key).await?;
        let running = async || cluster.loads().await.iter().flatten().map(|load| load.rules.len()).sum::<usize>();
        eventually("every rule runs", async || running().await == workload.rules.len()).await;
        Ok(cluster)
    }

    /// The feeds take their turns through each second.
    async fn send(&self, workload: &Workload, start: Instant, seed: u64) -> anyhow::Result<()> {
        let epoch = time::now();
        let (mut sent, mut random) = (vec![0; workload.rows[0].len()], StdRng::seed_from_u64(seed));
        for (second, rows) in workload.rows.iter().enumerate() {
            for (feed, count) in rows.iter().enumerate() {
                let due = second as i64 * MICROS_PER_SECOND + feed as i64 * MICROS_PER_SECOND / rows.len() as i64;
                sleep_until(start + Duration::from_micros(due.cast_unsigned())).await;
                let message = city::message(sent[feed], *count as usize, epoch + due, &mut random)?;
                let topic = Topic::Feed(city::feed_name(feed));
                self.broker.publish(&topic, signing::sign(&self.key, &topic.to_string(), &message.encode()?)).await?;
                sent[feed] = message.end_sequence();
            }
        }
        Ok(())
    }
}

struct Cluster {
    store: Store,
    /// In the order of the workload's nodes. They are killed when they are dropped.
    processes: Vec<Child>,
}

impl Cluster {
    async fn start(policy: Policy, workload: &Workload, kafka: &str, folder: &Path) -> anyhow::Result<Self> {
        let binary = env::var_os("CITYPRO_BIN").context("CITYPRO_BIN is not set; run this through scripts/bench")?;
        let database = citypro_testing::new_postgres().await;
        let (store, round) = (Store::postgres(&database).await?, format!("{ROUND_SECONDS}s"));
        cluster::set_policy(&mut *store.pool().acquire().await?, policy).await?;
        let mut processes = Vec::new();
        for (index, node) in workload.nodes.iter().enumerate() {
            let mut command = Command::new(&binary);
            command.args([
                "cep",
                "--listen",
                "127.0.0.1:0",
                "--broker",
                &format!("kafka://{kafka}"),
                "--database",
                &database,
            ]);
            command.args(["--name", &format!("node{index}"), "--data"]).arg(folder.join(format!("{policy}{index}")));
            command.args(["--cpu", &node.cpu.to_string(), "--memory", &(node.memory as u64 >> 20).to_string()]);
            command.args(["--lease", "60s", "--checkpoint-every", &round, "--balance-every", &round]);
            processes.push(command.stdout(Stdio::null()).kill_on_drop(true).spawn()?);
        }
        let cluster = Self { store, processes };
        let has_joined = async || cluster.loads().await.is_ok_and(|loads| loads.len() == workload.nodes.len());
        eventually("the workers have joined", has_joined).await;
        Ok(cluster)
    }

    async fn register(&self, workload: &Workload, costs: &Costs, key: &SigningKey) -> anyhow::Result<()> {
        let mut transaction = self.store.write().await?;
        registry::add_edge(&mut transaction, city::EDGE, &key.public()).await;
        for feed in 0..workload.rows[0].len() {
            registry::add_feed(&mut transaction, &city::feed_name(feed), city::EDGE, &city::contract(feed)).await;
        }
        for (index, rule) in workload.rules.iter().enumerate() {
            let (name, sql) = (format!("{index:06}"), city::sql(rule.kind, &rule.feeds));
            let feeds = Vec::from_iter(rule.feeds.iter().map(|feed| city::feed_name(*feed)));
            let feeds = Vec::from_iter(feeds.iter().map(String::as_str));
            registry::add_rule(&mut transaction, &name, &sql, &feeds, costs.kinds[rule.kind].weight).await;
        }
        Ok(transaction.commit().await?)
    }

    /// In order of the workers' names.
    async fn loads(&self) -> anyhow::Result<Vec<Load>> {
        let loads = workers::loads(&mut *self.store.pool().acquire().await?).await?;
        Ok(BTreeMap::from_iter(loads).into_values().collect())
    }

    async fn watch(&mut self, workload: &Workload, start: Instant) -> anyhow::Result<Score> {
        let mut scorer = Scorer::new(workload);
        for second in workload.seconds() {
            sleep_until(start + Duration::from_secs(second as u64 + 1)).await;
            scorer.observe(&self.observe(workload).await?);
        }
        for process in &mut self.processes {
            ensure!(process.try_wait()?.is_none(), "a worker ended during the run");
        }
        Ok(scorer.finish())
    }

    async fn observe(&self, workload: &Workload) -> anyhow::Result<Observation> {
        let (loads, mut events_done) = (self.loads().await?, vec![0.0; workload.rules.len()]);
        for running in loads.iter().flat_map(|load| &load.rules) {
            let index: usize = running.rule.id.parse()?;
            // A feed's message at offset N holds the rows of second N.
            let read = |feed: &usize| {
                let messages = running.offsets.get(&city::feed_name(*feed)).copied().unwrap_or(0) as usize;
                workload.rows.iter().take(messages).map(|rows| rows[*feed]).sum::<f64>()
            };
            events_done[index] = workload.rules[index].feeds.iter().map(read).sum::<f64>().max(events_done[index]);
        }
        Ok(Observation {
            events_done,
            shares: loads.iter().zip(&workload.nodes).map(|(load, node)| load.demand().shares_of(*node)).collect(),
            received_bytes: loads.iter().map(|load| load.received_bytes as f64).sum(),
            moves: placements::moves(&mut *self.store.pool().acquire().await?).await?.len(),
        })
    }
}
