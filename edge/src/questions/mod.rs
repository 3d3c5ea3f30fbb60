//! Takes the core's questions, holds each to its policy, and answers it. Nothing is read before the question is in the
//! edge's own log.

mod approvals;
mod policy;
mod reply;
mod reports;
mod rows;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use citypro_model::dataset::DatasetSource;
use citypro_model::question::{Ask, Content, Poll, Question, Refusal};
use citypro_model::{name, time};
use citypro_reports::Template;
use citypro_runtime::blocking;
use citypro_sql::QueryAdmission;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::approvals::Requests;
use self::policy::RateLimiter;
use self::reply::{Piece, Reply};
use crate::datasets::Dataset;
use crate::feed::Feed;
use crate::{CoreLink, DatasetSettings, EdgeSettings, Journal};

const AT_ONCE: usize = 16;

pub struct QuestionServer {
    edge: String,
    datasets: Vec<Arc<Dataset>>,
    reports: Vec<Template>,
    rate_limiters: Mutex<HashMap<String, RateLimiter>>,
    pub requests: Requests,
    journal: Journal,
    admission: QueryAdmission,
}

impl QuestionServer {
    pub fn open(
        settings: &EdgeSettings,
        feeds: &[Arc<Feed>],
        failed_feeds: &BTreeMap<String, String>,
        folder: &Path,
    ) -> anyhow::Result<Self> {
        let has_failed = |dataset: &&DatasetSettings| {
            matches!(dataset.source, DatasetSource::Feed { .. }) && failed_feeds.contains_key(&dataset.contract.feed)
        };
        let datasets = settings.datasets.iter().filter(|dataset| !has_failed(dataset)).map(|dataset| {
            Dataset::open(dataset, feeds).map(Arc::new).with_context(|| format!("dataset `{}`", dataset.contract.feed))
        });
        Ok(Self {
            edge: settings.name.clone(),
            datasets: datasets.collect::<anyhow::Result<_>>()?,
            reports: settings.reports.clone(),
            rate_limiters: Mutex::default(),
            requests: Requests::in_folder(folder),
            journal: Journal::in_folder(folder),
            admission: QueryAdmission::new(AT_ONCE),
        })
    }

    pub fn has_datasets(&self) -> bool {
        !self.datasets.is_empty()
    }

    pub fn needs_from(&self, feed: &str) -> u64 {
        self.datasets.iter().map(|dataset| dataset.needs_from(feed)).fold(u64::MAX, u64::min)
    }

    pub async fn keep_answering(self: Arc<Self>, core: Arc<dyn CoreLink>) {
        // Heartbeats report an outage already, and a question must not wait out a long pause after one.
        const PAUSE: Duration = Duration::from_millis(500);
        let (mut known, mut answering) = (BTreeMap::<String, CancellationToken>::new(), JoinSet::new());
        while !self.datasets.is_empty() {
            let reply = match core.poll(Poll { sent_at: time::now(), known: known.keys().cloned().collect() }).await {
                Ok(reply) => reply,
                Err(error) => {
                    tracing::debug!("edge `{}` cannot ask for questions: {error:#}", self.edge);
                    tokio::time::sleep(PAUSE).await;
                    continue;
                }
            };
            reply.ended.iter().filter_map(|id| known.remove(id)).for_each(|ended| ended.cancel());
            for question in reply.questions {
                let ended = known.entry(question.id.clone()).or_default().clone();
                answering.spawn(self.clone().attend(Arc::new(question), core.clone(), ended));
            }
            while answering.try_join_next().is_some() {}
        }
    }

    async fn attend(self: Arc<Self>, question: Arc<Question>, core: Arc<dyn CoreLink>, ended: CancellationToken) {
        let mut reply = Reply::new(&question.id, core);
        let (action, outcome, last) = match ended.run_until_cancelled(self.answer(&question, &mut reply)).await {
            Some(Ok(notices)) => ("answer", notices.join("; "), Some(Content::End { notices })),
            Some(Err(Stop::Refused(refusal))) => ("refuse", refusal.to_string(), Some(Content::Refused(refusal))),
            Some(Err(Stop::Failed(error))) => {
                tracing::warn!(
                    "edge `{}` cannot answer a question of `{}`: {error:#}",
                    self.edge,
                    question.ask.name().escape_debug()
                );
                let refusal = Refusal::Failed("its source cannot be read; the edge's own output says why".into());
                ("fail", refusal.to_string(), Some(Content::Refused(refusal)))
            }
            Some(Err(Stop::Unheard)) | None => ("cancel", "the core stopped listening".into(), None),
        };
        let outcome = Some(outcome).filter(|outcome| !outcome.is_empty()).map(|outcome| format!("; {outcome}"));
        let detail = format!("{} rows given{}", reply.rows_given(), outcome.unwrap_or_default());
        // Before the last part, so that whoever has their answer finds it in the log.
        if let Err(error) = self.record(action, &question, detail).await {
            tracing::error!("edge `{}` cannot write its log: {error:#}", self.edge);
        }
        if let Some(last) = last {
            reply.send(Piece::Said(last)).await.ok();
        }
    }

    /// Gives the ways in which the answer is not whole.
    async fn answer(self: &Arc<Self>, question: &Arc<Question>, reply: &mut Reply) -> Result<Vec<String>, Stop> {
        let asker = &question.asker;
        self.record("question", question, format!("by {:?}, for {:?}: {}", asker.user, asker.purpose, question.ask))
            .await?;
        let datasets = self.admit(question).await?;
        let time_limit =
            datasets.iter().map(|dataset| dataset.settings.policy.time_limit).min().context("it reads nothing")?;

        let ((sender, pieces), question_server, question) = (mpsc::channel(1), self.clone(), question.clone());
        let making = self.admission.run(async move {
            match &question.ask {
                Ask::Rows(selection) => rows::answer(&datasets[0], selection, &sender).await,
                Ask::Report { name, parameters, timezone } => {
                    let filled = reports::fill(&question_server, name, parameters, *timezone, &question.asker).await?;
                    reports::send(filled, &sender).await.map(|()| Vec::new())
                }
            }
        });
        let answering = async { tokio::try_join!(async { making.await? }, reply.relay(pieces)) };
        let too_long =
            |_| Refusal::Policy(format!("it took longer than the agency's limit of {time_limit}; narrow it"));
        Ok(tokio::time::timeout(time_limit.0, answering).await.map_err(too_long)??.0)
    }

    /// Gives the datasets that the question reads.
    async fn admit(&self, question: &Arc<Question>) -> Result<Vec<Arc<Dataset>>, Stop> {
        let datasets = match &question.ask {
            Ask::Rows(selection) => vec![self.dataset(&selection.dataset)?],
            Ask::Report { name, .. } => {
                self.report(name)?.summary().reads.iter().map(|name| self.dataset(name)).collect::<Result<_, _>>()?
            }
        };
        for dataset in &datasets {
            policy::admit_asker(&dataset.settings.policy, &question.asker)?;
            if let Ask::Rows(selection) = &question.ask {
                rows::admit(dataset, selection)?;
            }
            let mut rate_limiters = self.rate_limiters.lock().unwrap_or_else(PoisonError::into_inner);
            rate_limiters
                .entry(dataset.offer.name.clone())
                .or_default()
                .admit(dataset.settings.policy.rate, time::now())?;
        }
        let guarded =
            || datasets.iter().map(|dataset| &dataset.settings.policy).filter(|policy| policy.approval.is_some());
        let Some(approver) = guarded().filter_map(|policy| policy.approval).max() else { return Ok(datasets) };
        if question.asker.emergency && guarded().all(|policy| policy.emergency_override) {
            self.record("emergency override", question, format!("declared by {:?}", question.asker.user)).await?;
        } else {
            let (requests, edge, asked) = (self.requests.clone(), self.edge.clone(), question.clone());
            let by = blocking(move || requests.approval_of(&edge, &asked, approver)).await??;
            self.record("use approval", question, format!("given by {by:?}")).await?;
        }
        Ok(datasets)
    }

    fn dataset(&self, wanted: &str) -> Result<Arc<Dataset>, Refusal> {
        let found = self.datasets.iter().find(|dataset| dataset.offer.name.eq_ignore_ascii_case(wanted)).cloned();
        let hint = || name::did_you_mean(wanted, self.datasets.iter().map(|dataset| dataset.offer.name.as_str()));
        found.ok_or_else(|| Refusal::Invalid(format!("the edge has no dataset {wanted:?}{}", hint())))
    }

    fn report(&self, wanted: &str) -> Result<&Template, Refusal> {
        let found = self.reports.iter().find(|report| report.summary().name == wanted);
        found.ok_or_else(|| Refusal::Invalid(format!("the edge has no report {wanted:?}")))
    }

    async fn record(&self, action: &'static str, question: &Question, detail: String) -> anyhow::Result<()> {
        let (journal, subject) = (self.journal.clone(), format!("{}, question {}", question.ask.name(), question.id));
        blocking(move || journal.record(action, &subject, &detail)).await
    }
}

/// Why an answer ends early.
enum Stop {
    Refused(Refusal),
    /// The cause may quote a row or an address, so it stays at the edge.
    Failed(anyhow::Error),
    Unheard,
}

impl<E: Into<anyhow::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        error.into().downcast().map_or_else(Self::Failed, Self::Refused)
    }
}
