//! A feed's summary: a windowed query that runs at the edge, and whose results leave as a feed of their own.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use arrow::datatypes::DataType;
use async_trait::async_trait;
use bytes::Bytes;
use citypro_broker::{BrokerError, EmbeddedBroker, Publisher, Topic, results};
use citypro_engine::{Catalog, Plan};
use citypro_model::contract::{Field, FieldType};
use citypro_model::link::{AssignedRule, Assignment, Definitions, FeedDefinition};
use citypro_model::result::RuleVersion;
use citypro_model::source::Sending;
use citypro_model::time::Span;
use citypro_model::{Contract, schema};
use citypro_runner::Runner;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::delivery::{Delivery, row_id};
use crate::feed::{Feed, Problem};
use crate::settings::FeedSettings;
use crate::state_store::StateStore;

pub const RULE_PREFIX: &str = "summary-";
const TIME: &str = "window_end";
const HEALTH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Query {
    sql: String,
    plan: Plan,
    contract: Contract,
}

/// The contract of the feed that the query in this file makes.
pub fn summary_contract(path: &Path, summarised: &Contract) -> anyhow::Result<Contract> {
    Ok(Query::load(path, summarised)?.contract)
}

impl Query {
    pub fn load(path: &Path, summarised: &Contract) -> anyhow::Result<Self> {
        let sql = citypro_formats::read_text(path)?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Self::plan(&name, sql, summarised).with_context(|| path.display().to_string())
    }

    fn plan(name: &str, sql: String, summarised: &Contract) -> anyhow::Result<Self> {
        ensure!(name != summarised.feed, "a summary is a feed named after its file, so this file needs another name");
        let mut catalog = Catalog::default();
        citypro_runner::catalog::add_contract(&mut catalog, summarised);
        let plan = citypro_engine::compile(&sql, &catalog)?;
        let columns = plan.schema();
        ensure!(
            columns.index_of(TIME).is_ok() && !plan.is_stateless(),
            "a summary must group by a window, and select `{TIME}`"
        );
        let fields = columns.fields().iter().zip(plan.pseudonym_keys());
        let fields = fields
            .map(|(column, key)| Ok(Field { pseudonym: key.clone(), ..field(column.name(), column.data_type())? }));
        let contract = Contract {
            time: Some(TIME.into()),
            retention: summarised.retention,
            lateness: Some(Span::seconds(0)),
            // The end of a feed closes windows that end in the future.
            clock_skew: Some(Span::seconds(400 * 86_400)),
            ..Contract::new(name, fields.collect::<anyhow::Result<_>>()?)
        };
        let contract = Contract::parse_feed(&contract.to_toml())?;
        Ok(Self { plan, sql, contract })
    }

    pub fn feed_settings(&self, summarised: &FeedSettings) -> FeedSettings {
        FeedSettings { contract: self.contract.clone(), send: Sending::Rows, ..summarised.clone() }
    }
}

fn field(name: &str, kind: &DataType) -> anyhow::Result<Field> {
    let kind = match kind {
        DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => FieldType::Text,
        DataType::Boolean => FieldType::Bool,
        DataType::Timestamp(..) => FieldType::Timestamp,
        DataType::Decimal128(_, scale) => {
            return Ok(Field { scale: u8::try_from(*scale).ok(), ..Field::new(name, FieldType::Decimal) });
        }
        kind if kind.is_integer() => FieldType::Int,
        kind if kind.is_floating() => FieldType::Float,
        kind if *kind == schema::point_type() => FieldType::Point,
        other => bail!("column `{name}` is of type {other}, which a feed cannot hold; cast it"),
    };
    Ok(Field::new(name, kind))
}

/// What a summary's state and its results' ids go by. It changes with an edit, and never with an upgrade.
#[derive(Serialize, Deserialize)]
struct Version {
    id: String,
    /// Of the SQL, and of the contract that it reads.
    text_hash: String,
    fingerprint: String,
}

impl Version {
    fn settle(query: &Query, summarised: &str, state_store: &StateStore) -> anyhow::Result<Self> {
        let (key, fingerprint) = (format!("summary/{}", query.contract.feed), query.plan.fingerprint());
        let text_hash = blake3::hash(format!("{summarised}\0{}", query.sql).as_bytes()).to_string();
        let id = match state_store.get::<Self>(&key)? {
            Some(earlier) if earlier.text_hash == text_hash || earlier.fingerprint == fingerprint => earlier.id,
            Some(_) => fingerprint.clone(),
            None => query.plan.first_fingerprint(),
        };
        let version = Self { id, text_hash, fingerprint };
        state_store.write(&key, serde_json::to_vec(&version)?).map(|()| version)
    }
}

pub struct Summary {
    feed: Arc<Feed>,
    summarised: String,
    assignment: Arc<Assignment>,
    runner: Runner,
}

impl Summary {
    pub fn new(
        edge: &str,
        query: Query,
        from: &Feed,
        to: Arc<Feed>,
        cache: &Arc<EmbeddedBroker>,
        state_store: &Arc<StateStore>,
        folder: &Path,
    ) -> anyhow::Result<Self> {
        let feed = FeedDefinition { contract: from.settings().contract.to_toml(), edges: vec![edge.to_owned()] };
        let version = Version::settle(&query, &feed.contract, state_store)?;
        let (summarised, name) = (from.name().to_owned(), query.contract.feed);
        let definitions = Definitions {
            feeds: BTreeMap::from([(summarised.clone(), feed)]),
            rules: BTreeMap::from([(name.clone(), query.sql)]),
            ..Definitions::default()
        };
        let rule = RuleVersion { id: format!("{RULE_PREFIX}{name}-{}", version.id), version: 1 };
        let runner = Runner::new(cache.clone(), Arc::new(IntoFeed(to.clone())), state_store.clone());
        let runner = runner.with_crash_log(folder.join(format!("{RULE_PREFIX}{name}")));
        let rules = vec![AssignedRule::new(name, rule)];
        Ok(Self { feed: to, summarised, assignment: Arc::new(Assignment { revision: 0, definitions, rules }), runner })
    }

    pub async fn run(&self, stop: &CancellationToken) {
        let (_assign, assignments) = watch::channel(Some(self.assignment.clone()));
        // It is no rule of the core's, so only its feed can say that it has stopped.
        let watch_health = async {
            while !self.runner.reports().iter().any(|report| report.health.is_stopped) {
                tokio::time::sleep(HEALTH_INTERVAL).await;
            }
            self.feed
                .set_problem(Problem::SourceFailed, Some("Its summary has stopped. The edge's log says why.".into()));
        };
        tokio::join!(self.runner.run(assignments, stop), stop.run_until_cancelled(watch_health));
    }

    pub fn needs_from(&self, feed: &str) -> u64 {
        if feed == self.summarised { self.runner.needs_from(feed) } else { u64::MAX }
    }
}

/// Takes results as rows. They are known by their ids, so those that a restart repeats are dropped.
struct IntoFeed(Arc<Feed>);

impl IntoFeed {
    fn read(&self, message: &[u8]) -> anyhow::Result<Delivery> {
        let results = results::decode(message)?;
        let lines: String = results.iter().map(|result| format!("{}\n", result.data.text())).collect();
        let mut delivery = Delivery::read(self.0.contract(), "the summary", lines.as_bytes(), None)?;
        for tag in &mut delivery.tags {
            let result = results.get(tag.line as usize - 1).ok_or_else(|| anyhow!("a result spans lines"))?;
            tag.id = Some(row_id(&[result.id.as_bytes()]));
        }
        Ok(delivery)
    }
}

#[async_trait]
impl Publisher for IntoFeed {
    async fn publish(&self, _: &Topic, payload: Bytes) -> Result<(), BrokerError> {
        let unreadable = |error: anyhow::Error| BrokerError::Refused(error.into());
        let progress = results::decode_progress(&payload).map_err(|error| unreadable(error.into()))?;
        if progress.is_empty() {
            self.0.deliver(self.read(&payload).map_err(unreadable)?).await;
        } else if progress.iter().any(|own| !own.gaps.is_empty()) {
            let text = "Some rows came too late to be summed up. Raise `lateness` in the summarised feed's contract.";
            self.0.set_problem(Problem::InputSkipped, Some(text.into()));
        }
        Ok(())
    }
}
