//! Gives the same rows to Flink and to the native engine, and compares all that a result's id is made of.

use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use arrow::array::RecordBatch;
use citypro_engine::portable::{PortablePlan, Row};
use citypro_engine::{Engine, Plan, Rows, Timeliness};
use citypro_model::time::Watermark;
use citypro_runner::external::{EngineCommand, Event, Launcher, Session};
use tempfile::TempDir;

use super::ENGINE_SCRIPT;

/// Planning is one job at a time, so more would only wait.
pub const AT_ONCE: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(300);

/// Some rows of a feed, and its watermark after them.
pub struct Arrival {
    pub feed: String,
    pub edge: &'static str,
    pub first_sequence: u64,
    pub batch: RecordBatch,
    pub timeliness: Option<Vec<Timeliness>>,
    pub watermark: Watermark,
}

impl Arrival {
    fn rows(&self) -> Rows<'_> {
        Rows {
            edge: self.edge,
            first_sequence: self.first_sequence,
            batch: &self.batch,
            timeliness: self.timeliness.as_deref(),
        }
    }
}

pub enum Verdict {
    Refused(String),
    /// Its results, as JSON.
    Agreed(Vec<serde_json::Value>),
}

pub struct Flink {
    pub session: Session,
    _folder: TempDir,
}

impl Flink {
    pub async fn start(arguments: &[&str]) -> Self {
        let (folder, arguments) = (tempfile::tempdir().unwrap(), arguments.iter().map(Into::into).collect());
        let command = EngineCommand { program: ENGINE_SCRIPT.into(), arguments, scratch: folder.path().join("engine") };
        Self { session: Session::open(command.launch().unwrap(), TIMEOUT).await.unwrap(), _folder: folder }
    }

    /// The rule in a portable form, if Flink accepts it.
    pub async fn accept(&self, plan: &Plan) -> Result<PortablePlan, String> {
        let portable = plan.portable().map_err(|cause| cause.to_string())?;
        self.session.check(&portable).await.map(|()| portable).map_err(|refusal| refusal.to_string())
    }

    pub async fn try_rule(&self, plan: &Plan, arrivals: &[Arrival]) -> anyhow::Result<Verdict> {
        let portable = match self.accept(plan).await {
            Ok(portable) => portable,
            Err(reason) => return Ok(Verdict::Refused(reason)),
        };
        let given = tokio::select! {
            given = tokio::time::timeout(TIMEOUT, self.run(&portable, arrivals)) => given??,
            cause = self.session.ended() => bail!(cause),
        };
        let theirs = portable.output(plan, "rule", given)?;
        let [got, wanted] = [theirs.portable_rows(), natively(plan, arrivals)].map(|rows| {
            let mut texts = Vec::from_iter(rows.iter().map(|row| format!("{row:?}")));
            texts.sort();
            texts
        });
        let first_of =
            |some: &[String], others: &[String]| some.iter().find(|row| others.binary_search(row).is_err()).cloned();
        ensure!(
            got == wanted,
            "{} results, and natively {}; only Flink has {:?}; only the native engine has {:?}",
            got.len(),
            wanted.len(),
            first_of(&got, &wanted),
            first_of(&wanted, &got)
        );
        let rows = citypro_formats::json_rows(&theirs.rows)?;
        Ok(Verdict::Agreed(rows.iter().map(|row| serde_json::from_str(row.get()).unwrap()).collect()))
    }

    async fn run(&self, plan: &PortablePlan, arrivals: &[Arrival]) -> anyhow::Result<Vec<Row>> {
        let (mut run, mut results, mut given_until) = (self.session.start("trial", plan), Vec::new(), Watermark::NONE);
        while !given_until.has_ended() {
            match run.next().await {
                Event::Started => {
                    for arrival in arrivals {
                        let Some(feed) = plan.feeds.iter().find(|feed| feed.name == arrival.feed) else { continue };
                        run.feeder().send(
                            &feed.name,
                            &feed.rows(arrival.rows(), Watermark::NONE)?,
                            feed.watermark(arrival.watermark),
                        );
                    }
                    for feed in &plan.feeds {
                        run.feeder().send(&feed.name, &[], Watermark::END);
                    }
                }
                Event::Results { rows } => {
                    ensure!(
                        rows.iter().all(|Row(time, ..)| *time >= given_until.micros()),
                        "a result came after its time had passed"
                    );
                    results.extend(rows);
                }
                Event::Progress { time } => given_until = time,
                Event::Failed { cause } => return Err(anyhow!(cause)),
                _ => {}
            }
        }
        Ok(results)
    }
}

fn natively(plan: &Plan, arrivals: &[Arrival]) -> Vec<Row> {
    let (mut engine, mut outputs) = (Engine::new(), Vec::new());
    engine.add_rule("rule", plan.clone(), None).unwrap();
    for arrival in arrivals {
        outputs.extend(engine.push(&arrival.feed, arrival.rows()));
        outputs.extend(engine.advance(&arrival.feed, arrival.watermark));
    }
    outputs.extend(plan.feeds().iter().flat_map(|feed| engine.advance(feed, Watermark::END)));
    outputs.iter().flat_map(|output| output.portable_rows()).collect()
}
