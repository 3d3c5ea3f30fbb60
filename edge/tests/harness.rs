//! A real edge, with a clock and a disk that the test controls, and a stand-in for the city's side.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use chrono::DateTime;
use citypro_broker::envelope::Mark;
use citypro_broker::{BrokerError, Envelope, Publisher, Topic, answers, results};
use citypro_edge::{CoreLink, Edge, EdgeSettings, FeedSettings, Machine};
use citypro_model::Contract;
use citypro_model::api::{EdgeLoads, LoadOrder, OrderOutcome};
use citypro_model::city::CityFile;
use citypro_model::link::{
    Acknowledgement, AssignedRule, Assignment, ErasureOrder, FeedDefinition, FeedProgress, Heartbeat, HeartbeatReply,
};
use citypro_model::position::FeedPosition;
use citypro_model::question::{Part, Poll, PollReply, Question};
use citypro_model::result::RuleVersion;
use citypro_testing::{settles_at, web_client};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub const HTTP: &str = "source = { type = 'http', listen = '127.0.0.1:0' }";
pub const HEADER: &str = "id,at,speed,note\n";
const FIELDS: &str = "fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' },
    { name = 'speed', type = 'int' }, { name = 'note', type = 'text' }]";

/// A time of the day that tests are set on, such as `10:00:30`, or a whole one in RFC 3339.
pub fn at(time: &str) -> i64 {
    let time = if time.contains('T') { time.to_owned() } else { format!("2025-03-01T{time}Z") };
    DateTime::parse_from_rfc3339(&time).unwrap().timestamp_micros()
}

/// CSV lines, one for each id, all of one time.
pub fn lines(ids: impl IntoIterator<Item = i64>, time: &str) -> String {
    ids.into_iter().map(|id| format!("{id},2025-03-01T{time}Z,50,\n")).collect()
}

pub fn contract(settings: &str) -> Contract {
    let fields = if settings.contains("fields") { "" } else { FIELDS };
    Contract::parse_feed(&format!("feed = 'calls'\ntime = 'at'\n{settings}\n{fields}")).unwrap()
}

pub struct TestMachine {
    pub panics_once: std::sync::atomic::AtomicBool,
    now: AtomicI64,
    /// How far the system's clock is from the true time.
    error: AtomicI64,
    /// What the disk holds, counting only the feed's cache.
    pub disk_bytes: AtomicU64,
}

impl TestMachine {
    /// Lets the true time pass until `time`.
    pub fn set_clock(&self, time: &str) {
        self.now.store(at(time), SeqCst);
    }

    pub fn pass_seconds(&self, seconds: i64) {
        self.now.fetch_add(seconds * 1_000_000, SeqCst);
    }

    /// Sets the system's clock this far from the true time, with no time passing.
    pub fn misset_clock(&self, seconds: i64) {
        self.error.store(seconds * 1_000_000, SeqCst);
    }
}

impl Machine for TestMachine {
    fn now(&self) -> i64 {
        self.monotonic() + self.error.load(SeqCst)
    }

    fn monotonic(&self) -> i64 {
        self.now.load(SeqCst)
    }

    fn free_bytes(&self, feed_folder: &Path) -> u64 {
        // The edge's upkeep asks too.
        let is_for_a_source = || std::backtrace::Backtrace::force_capture().to_string().contains("check_room");
        if self.panics_once.load(SeqCst) && is_for_a_source() && self.panics_once.swap(false, SeqCst) {
            panic!("a bug in saving rows");
        }
        let used =
            segments(&feed_folder.join("../..")).into_iter().filter_map(|path| Some(fs::metadata(path).ok()?.len()));
        self.disk_bytes.load(SeqCst).saturating_sub(used.sum())
    }
}

pub fn segments(edge_folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(edge_folder.join("cache/citypro.feed.calls")).into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// The core and the broker.
#[derive(Default)]
pub struct TestCity {
    pub is_down: AtomicBool,
    /// The broker goes on.
    pub is_core_down: AtomicBool,
    /// It keeps each message, and tells the edge that it did not.
    pub loses_acknowledgements: AtomicBool,
    /// While it is set, a long message stays on its way, as on a slow line.
    pub holds_long_messages: watch::Sender<bool>,
    pub messages: Mutex<Vec<(Topic, Bytes)>>,
    pub last_heartbeat: Mutex<Option<Heartbeat>>,
    pub rules: Mutex<BTreeMap<String, String>>,
    pub refused_feeds: Mutex<BTreeMap<String, String>>,
    /// For `calls`. Without one, all that was sent counts as stored.
    pub acknowledgement: Mutex<Option<Acknowledgement>>,
    pub awaited_feeds: Mutex<BTreeSet<String>>,
    pub approved_contracts: Mutex<BTreeMap<String, String>>,
    /// Of feeds that the core knows, and the edge does not report.
    pub other_contracts: Mutex<Vec<Contract>>,
    pub erasures: Mutex<Vec<ErasureOrder>>,
    /// For `calls`. Each leaves for `order_outcomes` when the edge reports on it.
    pub load_orders: Mutex<Vec<LoadOrder>>,
    pub order_outcomes: Mutex<BTreeMap<String, OrderOutcome>>,
    pub loads: Mutex<BTreeMap<String, EdgeLoads>>,
    pub questions: watch::Sender<Vec<Question>>,
    pub answers: Mutex<Vec<(Part, Option<RecordBatch>)>>,
}

#[async_trait]
impl CoreLink for TestCity {
    async fn heartbeat(&self, heartbeat: Heartbeat) -> anyhow::Result<HeartbeatReply> {
        anyhow::ensure!(!self.is_down.load(SeqCst) && !self.is_core_down.load(SeqCst), "the core is down");
        let mut assignment = Assignment::default();
        for report in &heartbeat.feeds {
            let definition = FeedDefinition { contract: report.contract.clone(), edges: vec![heartbeat.edge.clone()] };
            assignment.definitions.feeds.insert(Contract::parse(&report.contract)?.feed, definition);
        }
        for contract in self.other_contracts.lock().unwrap().iter() {
            let definition = FeedDefinition { contract: contract.to_toml(), edges: vec![heartbeat.edge.clone()] };
            assignment.definitions.feeds.insert(contract.feed.clone(), definition);
        }
        assignment.definitions.rules = self.rules.lock().unwrap().clone();
        for name in assignment.definitions.rules.keys() {
            let rule = RuleVersion { id: name.clone(), version: 1 };
            assignment.rules.push(AssignedRule::new(name.clone(), rule));
        }
        let mut acknowledgements = BTreeMap::new();
        for report in &heartbeat.feeds {
            let acknowledgement = Acknowledgement { has_read: true, ..Default::default() };
            acknowledgements.insert(Contract::parse(&report.contract)?.feed, acknowledgement);
        }
        acknowledgements.extend(self.acknowledgement.lock().unwrap().clone().map(|own| ("calls".to_owned(), own)));
        let mut erasures = self.erasures.lock().unwrap().clone();
        erasures.retain(|order| !heartbeat.erasures_done.get(&order.feed).is_some_and(|done| done.contains(&order.id)));
        self.loads.lock().unwrap().extend(heartbeat.loads.clone());
        self.order_outcomes.lock().unwrap().extend(heartbeat.order_outcomes.clone());
        self.load_orders.lock().unwrap().retain(|order| !heartbeat.order_outcomes.contains_key(&order.id));
        *self.last_heartbeat.lock().unwrap() = Some(heartbeat);
        let refused_feeds = self.refused_feeds.lock().unwrap().clone();
        let awaited_feeds = self.awaited_feeds.lock().unwrap().clone();
        Ok(HeartbeatReply {
            assignment: Some(assignment),
            refused_feeds,
            awaited_feeds,
            acknowledgements,
            erasures,
            load_orders: [("calls".into(), self.load_orders.lock().unwrap().clone())].into(),
            approved_contracts: self.approved_contracts.lock().unwrap().clone(),
            ..Default::default()
        })
    }

    async fn poll(&self, poll: Poll) -> anyhow::Result<PollReply> {
        let mut questions = self.questions.subscribe();
        let news = |open: &Vec<Question>| PollReply {
            questions: open.iter().filter(|question| !poll.known.contains(&question.id)).cloned().collect(),
            ended: poll.known.iter().filter(|id| !open.iter().any(|question| question.id == **id)).cloned().collect(),
        };
        Ok(news(&*questions.wait_for(|open| news(open) != PollReply::default()).await?))
    }

    async fn answer(&self, part: Bytes) -> anyhow::Result<()> {
        self.answers.lock().unwrap().push(answers::decode(&part)?);
        Ok(())
    }
}

#[async_trait]
impl Publisher for TestCity {
    async fn publish(&self, topic: &Topic, payload: Bytes) -> Result<(), BrokerError> {
        if self.is_down.load(SeqCst) || payload.len() > 1_000_000 {
            return Err(BrokerError::Unavailable("the broker refuses".into()));
        }
        self.holds_long_messages.subscribe().wait_for(|holds| !holds || payload.len() < 100_000).await.unwrap();
        self.messages.lock().unwrap().push((topic.clone(), payload));
        if self.loses_acknowledgements.load(SeqCst) {
            Err(BrokerError::Unavailable("timed out".into()))
        } else {
            Ok(())
        }
    }
}

#[derive(Default)]
pub struct Received {
    pub rows: Vec<(Value, Mark)>,
    pub missing: u64,
    pub position: FeedPosition,
}

impl TestCity {
    /// What a consumer makes of a feed's topic.
    pub fn received(&self, feed: &str) -> Received {
        let (mut received, mut sequences) = (Received::default(), Vec::new());
        for (_, message) in self.messages.lock().unwrap().iter().filter(|(topic, _)| *topic == Topic::Feed(feed.into()))
        {
            let envelope = Envelope::decode(message).unwrap();
            let admission = received.position.admit(&envelope.stamp, envelope.len());
            received.missing += admission.missing;
            if let Some(retraction) = &envelope.retraction {
                let rows = std::mem::take(&mut received.rows).into_iter().zip(std::mem::take(&mut sequences));
                let after = |((row, mark), sequence): ((Value, Mark), u64)| {
                    Some(((row, Mark { load: retraction.load_after(mark.load, sequence)?, ..mark }), sequence))
                };
                (received.rows, sequences) = rows.filter_map(after).unzip();
            }
            sequences.extend((envelope.stamp.first_sequence..envelope.end_sequence()).skip(admission.repeated));
            let rows =
                citypro_formats::json_rows(&envelope.rows).unwrap().into_iter().map(|row| row.get().parse().unwrap());
            received.rows.extend(rows.zip(envelope.marks).skip(admission.repeated));
        }
        received
    }

    pub fn column(&self, name: &str) -> Vec<Value> {
        self.received("calls").rows.into_iter().map(|(mut row, _)| row[name].take()).collect()
    }

    pub async fn gets_ids(&self, ids: impl IntoIterator<Item = i64>) {
        settles_at(ids.into_iter().collect::<Vec<_>>(), async || self.column("id")).await;
    }

    /// Each once, as the core keeps them.
    pub fn results(&self) -> Vec<Value> {
        let messages = self.messages.lock().unwrap();
        let mut seen = std::collections::HashSet::new();
        let all = messages
            .iter()
            .filter(|(topic, _)| *topic == Topic::Alerts)
            .flat_map(|(_, message)| results::decode(message).unwrap());
        all.filter(|result| seen.insert(result.id.clone())).map(|result| result.data.text().parse().unwrap()).collect()
    }

    pub fn watermark(&self) -> i64 {
        self.received("calls").position.watermark(&["agency".into()]).micros()
    }
}

/// An agency's machine. Its edge can be killed and started again.
pub struct Site {
    pub folder: TempDir,
    pub machine: Arc<TestMachine>,
    pub city: Arc<TestCity>,
    pub settings: EdgeSettings,
    starts: u32,
    running: Option<(Arc<Edge>, Runtime)>,
}

impl Site {
    /// `contract` and `feed` are lines of a contract and of a `[[feeds]]` entry.
    pub fn new(contract_settings: &str, feed: &str) -> Self {
        let interval = if feed.contains("batch_interval") { "" } else { "batch_interval = '10ms'" };
        let file =
            CityFile::parse(&format!("[[feeds]]\nagency = 'agency'\ncontract = ''\n{interval}\n{feed}")).unwrap();
        let (entry, folder) = (&file.feeds[0], tempfile::tempdir().unwrap());
        let feed = FeedSettings {
            contract: contract(contract_settings),
            source: entry.source.clone().unwrap(),
            folder: folder.path().into(),
            batch_interval: entry.batch_interval().0,
            send: entry.send.clone(),
            cache_bytes: entry.cache_bytes(),
            keys: Default::default(),
        };
        let machine = Arc::new(TestMachine {
            now: at("12:00:00").into(),
            error: 0.into(),
            disk_bytes: u64::MAX.into(),
            panics_once: false.into(),
        });
        let settings = EdgeSettings {
            datasets: Vec::new(),
            reports: Vec::new(),
            name: "agency".into(),
            feeds: vec![feed],
            approved_rules: BTreeMap::new(),
            cipher: Default::default(),
            unreadable: Vec::new(),
        };
        Self { folder, machine, city: Arc::default(), settings, starts: 0, running: None }
    }

    pub fn with_rule(self, name: &str, sql: &str) -> Self {
        self.city.rules.lock().unwrap().insert(name.into(), sql.into());
        self
    }

    pub fn with_clock(self, time: &str) -> Self {
        self.machine.set_clock(time);
        self
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn data(&self) -> PathBuf {
        self.path(&format!("data{}", self.starts))
    }

    pub fn open(&self) -> anyhow::Result<Edge> {
        Edge::open(self.settings.clone(), &self.data(), self.machine.clone())?.unless_nothing_runs()
    }

    pub fn start(&mut self) {
        let edge = Arc::new(Edge::open(self.settings.clone(), &self.data(), self.machine.clone()).unwrap());
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_stack_size(32 << 20)
            .enable_all()
            .build();
        let runtime = runtime.unwrap();
        runtime.spawn(edge.clone().run(self.city.clone(), self.city.clone(), CancellationToken::new()));
        self.running = Some((edge, runtime));
    }

    /// As by `kill -9`: the next start has the files as they were while the edge was still open.
    pub fn kill(&mut self) {
        let (edge, runtime) = self.running.take().unwrap();
        std::thread::spawn(move || runtime.shutdown_timeout(Duration::from_secs(60))).join().unwrap();
        let before = self.data();
        self.starts += 1;
        copy_folder(&before, &self.data());
        drop(edge);
        fs::remove_dir_all(before).unwrap();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    pub fn edge(&self) -> &Edge {
        &self.running.as_ref().unwrap().0
    }

    pub fn address(&self) -> SocketAddr {
        self.edge().addresses()["calls"]
    }

    pub fn progress(&self) -> FeedProgress {
        self.edge().progress("calls").unwrap()
    }

    /// Waits until an idle source has had its turns to move the watermark.
    pub async fn idles(&self) {
        for _ in 0..3 {
            settles_at(true, async || self.city.last_heartbeat.lock().unwrap().take().is_some()).await;
        }
    }

    pub async fn reaches_watermark(&self, time: &str) {
        settles_at(at(time), async || self.city.watermark()).await;
    }

    /// In seconds.
    pub fn lateness(&self) -> u64 {
        self.progress().lateness.unwrap().0.as_secs()
    }

    pub async fn has_problem(&self, words: &str) {
        citypro_testing::eventually(words, async || {
            self.progress().problems.iter().any(|problem| problem.contains(words))
        })
        .await;
    }

    pub fn request(&self) -> reqwest::RequestBuilder {
        static CLIENT: std::sync::LazyLock<reqwest::Client> =
            std::sync::LazyLock::new(|| web_client().pool_max_idle_per_host(0).build().unwrap());
        CLIENT.post(format!("http://{}/", self.address()))
    }

    /// Posts CSV lines under the usual header.
    pub async fn offer(&self, lines: &str) -> (u16, Value) {
        reply(self.request().body(format!("{HEADER}{lines}"))).await
    }

    pub async fn post(&self, lines: &str) -> Value {
        let (status, reply) = self.offer(lines).await;
        assert_eq!(status, 200, "{reply}");
        reply
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if let Some((_, runtime)) = self.running.take() {
            std::thread::spawn(move || runtime.shutdown_timeout(Duration::from_secs(60))).join().unwrap();
        }
    }
}

pub async fn reply(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_folder(&entry.path(), &to.join(entry.file_name())),
            false => _ = fs::copy(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}

/// Text that does not compress.
pub fn noise(seed: i64, bytes: usize) -> String {
    let mut random = vec![0; bytes];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut random);
    random.into_iter().map(|byte| char::from(b'0' + byte % 75)).collect()
}
