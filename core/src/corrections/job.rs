//! One round of corrections for one version of a rule.

use std::collections::HashSet;
use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::Arc;

use citypro_engine::{Dependence, Plan};
use citypro_model::api::Evidence;
use citypro_model::link::Definitions;
use citypro_model::position::split_origin;
use citypro_model::result::RuleVersion;
use citypro_model::time::Watermark;
use citypro_runtime::blocking;

use super::compare::{compare, keep_what_late_rows_explain};
use super::recompute::{Recomputation, Recomputed};
use super::service::Corrector;
use crate::alerts::{self, Correction};
use crate::damage::DamagedFile;
use crate::db;
use crate::db::span::{self, CorrectionSpan};
use crate::db::versions::{Ending, Version};
use crate::error::Result;
use crate::registry::tables;
use crate::replay::{self, Input, Replay};

/// A job with the same mark as the last, and no new span, would find nothing new.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mark {
    given_before: Watermark,
    rows_stored: Vec<u64>,
}

pub struct Job {
    version: Version,
    span_ids: Vec<String>,
    spans: Vec<CorrectionSpan>,
    /// Absent if the rule has been deleted, or cannot be run again.
    rule: Option<Rule>,
}

struct Rule {
    plan: Plan,
    dependence: Dependence,
    definitions: Arc<Definitions>,
    inputs: Vec<Input>,
    /// The live pass has given every result from before this time, and the repository has all that they depend on.
    given_before: Watermark,
    /// The latest event time of the rows that retention has removed.
    expired_until: Option<i64>,
    /// The times of rows that were given up with damaged files.
    discarded: Vec<RangeInclusive<i64>>,
    /// The rows or tables at hand may differ from those that the live pass read, and not only by late rows.
    is_history_altered: bool,
}

impl Job {
    pub async fn load(corrector: &Corrector, rule: &RuleVersion) -> anyhow::Result<Self> {
        let mut connection = corrector.store.reader().await?;
        let (span_ids, spans) = db::corrections::spans(&mut connection, rule).await?;
        let version = db::versions::load(&mut connection, rule).await?;
        if !version.is_live {
            return Ok(Self { version, span_ids, spans: Vec::new(), rule: None });
        }
        let definitions = Arc::new(db::versions::definitions(&mut connection, &version.rule).await?);
        let through = match &version.ending {
            Some(Ending::Rows(positions)) => positions.clone(),
            _ => db::topics::stored_positions(&mut connection, &version.feeds).await?,
        };
        let expired_until = db::feeds::expired_until(&mut connection, &version.feeds).await?;
        let erasures = corrector.tombstones.load(&mut connection, None).await?;
        drop(connection);

        let (own, known) = (version.clone(), definitions.clone());
        // An earlier version may name a column that its table no longer has.
        let Ok(plan) = blocking(move || own.compile(&known)).await else {
            return Ok(Self { version, span_ids, spans, rule: None });
        };
        let mut inputs = replay::inputs(&plan, &definitions, &through)?;
        for input in inputs.iter_mut().filter(|_| version.takes_over_at.is_none()) {
            input.after = version.start.get(&input.contract.feed).cloned().unwrap_or_default();
        }
        let stored = inputs.iter().map(|input| input.watermark).min().unwrap_or(Watermark::NONE);
        let watermark =
            if version.ending.is_some() { stored } else { stored.min(version.watermark.unwrap_or(Watermark::NONE)) };
        let dependence = plan.dependence();
        // A rule with no state has nothing more to give for the rows that it has passed.
        let given_before = if plan.is_stateless() { Watermark::END } else { dependence.given_before(watermark) };
        let spans = span::coalesce(spans, dependence, &version.own_times());
        let is_history_altered = erasures.iter().any(|erasure| version.feeds.contains(&erasure.feed))
            || plan.tables().iter().any(|table| tables::may_have_lost_versions(&definitions.tables[table]))
            || (expired_until.is_some() && dependence.back.is_none());
        let discarded = replay::discarded_times(&corrector.repository, &inputs).await?;
        let rule =
            Rule { plan, dependence, definitions, inputs, given_before, expired_until, discarded, is_history_altered };
        Ok(Self { version, span_ids, spans, rule: Some(rule) })
    }

    pub fn mark(&self) -> Mark {
        let Some(Rule { inputs, given_before, .. }) = &self.rule else {
            return Mark { given_before: Watermark::NONE, rows_stored: Vec::new() };
        };
        let edges = inputs.iter().flat_map(|input| input.through.edges.values());
        Mark { given_before: *given_before, rows_stored: edges.map(|edge| edge.next_sequence).collect() }
    }

    /// Whether no watermark is sure to take the live pass beyond its spans.
    pub fn may_stay_for_good(&self) -> bool {
        self.rule.as_ref().is_some_and(|rule| rule.dependence.back.is_none() || rule.dependence.ahead.is_none())
    }

    pub async fn count_rows(&self, corrector: &Corrector) -> sqlx::Result<u64> {
        let Some(rule) = &self.rule else { return Ok(0) };
        let mut rows = 0;
        for results in self.spans.iter().map(|span| self.due(rule, span)).filter(|results| !results.is_empty()) {
            rows += replay::count_rows(&corrector.repository, &rule.replay(&results)).await?;
        }
        Ok(rows)
    }

    /// The times of a span's results that can be compared now.
    fn due(&self, rule: &Rule, span: &CorrectionSpan) -> RangeInclusive<i64> {
        let results = span.results(rule.dependence, &self.version.own_times());
        // Such a rule's results are the same whoever gives them first.
        if rule.dependence.is_monotonic || rule.given_before.has_ended() {
            return results;
        }
        *results.start()..=rule.given_before.micros().saturating_sub(1).min(*results.end())
    }

    pub async fn run(self, corrector: &Arc<Corrector>) -> anyhow::Result<Mark> {
        let (mut left, mut incomplete) = (Vec::new(), Vec::new());
        let mut damage = None;
        for span in &self.spans {
            let outcome = match &self.rule {
                Some(rule) => match self.correct(corrector, rule, span).await {
                    // The span waits for the file, and holds up no other.
                    Err(error) if DamagedFile::behind(&error).is_some() => {
                        damage = Some(error);
                        Ok(Some(span.clone()))
                    }
                    outcome => outcome?,
                },
                None => Err("an earlier version of the rule no longer fits its tables or feeds"),
            };
            match outcome {
                Ok(rest) => left.extend(rest),
                Err(reason) => incomplete.push((&span.rows, reason)),
            }
        }
        let mut transaction = corrector.store.write().await?;
        db::corrections::replace(&mut transaction, &self.version.rule, &self.span_ids, &left).await?;
        for (times, reason) in incomplete {
            db::versions::mark_incomplete(&mut transaction, &self.version.rule, times, reason).await?;
        }
        transaction.commit().await?;
        damage.map_or(Ok(self.mark()), Err)
    }

    /// Gives what is left of the span, or why some of it cannot be corrected.
    async fn correct(
        &self,
        corrector: &Arc<Corrector>,
        rule: &Rule,
        span: &CorrectionSpan,
    ) -> anyhow::Result<Result<Option<CorrectionSpan>, &'static str>> {
        const EXPIRED: &str = "rows that its results depend on have passed their retention";
        const DISCARDED: &str = "rows that its results depend on were lost with a damaged file";
        let results = self.due(rule, span);
        if results.is_empty() {
            return Ok(Ok(Some(span.clone())));
        }
        let recomputation = Recomputation {
            rule: self.version.rule.clone(),
            plan: rule.plan.clone(),
            definitions: rule.definitions.clone(),
            replay: rule.replay(&results),
            results: results.clone(),
            state_budget: self.version.settings.state_budget(),
            // With no bound, only the states themselves can show that the rows no longer matter.
            missed: (rule.dependence.back.is_none() || (rule.is_history_altered && span.is_only_late))
                .then(|| span.clone()),
        };
        let running = corrector.for_corrections.run(recomputation.run(corrector.repository.clone()));
        let recomputed = match running.await? {
            Err(error) if error.is::<replay::RuleStopped>() => {
                return Ok(Err("it needs too much memory to be run on them"));
            }
            recomputed => recomputed?,
        };
        let Some(Recomputed { results: mut found, live_ids, has_converged }) = recomputed else {
            return Ok(Err("its state does not fit its budget, and it has no key by which to run it in parts"));
        };
        let mut stored = db::results::of_version(&corrector.store, &self.version, &results).await?;
        // The live pass may be ahead of the repository.
        stored.retain(|result| result.evidence.iter().all(|row| rule.has_stored(row)));

        let mut loss = None;
        if let Some(expired_until) = rule.expired_until.filter(|_| rule.dependence.back.is_some()) {
            let inexact_until = *rule.dependence.results_of(&(i64::MIN..=expired_until)).end();
            stored.retain(|result| result.time > inexact_until);
            found.retain(|result| result.time > inexact_until || rule.dependence.is_monotonic);
            loss = (*results.start() <= inexact_until && !rule.dependence.is_monotonic).then_some(EXPIRED);
        }
        for inexact in rule.discarded.iter().map(|rows| rule.dependence.results_of(rows)) {
            stored.retain(|result| !inexact.contains(&result.time));
            found.retain(|result| !inexact.contains(&result.time) || rule.dependence.is_monotonic);
            if inexact.start() <= results.end() && results.start() <= inexact.end() {
                loss = Some(DISCARDED);
            }
        }
        let has_lost_its_past = rule.expired_until.is_some() && rule.dependence.back.is_none();
        if has_lost_its_past
            && span.is_only_late
            && !live_ids.is_subset(&HashSet::from_iter(stored.iter().map(|own| own.id.clone())))
        {
            // What is left of the history does not give what the live pass gave, so it lacks rows that mattered.
            return Ok(Err(EXPIRED));
        }
        let mut changes =
            compare(&rule.plan.identity(), &stored, found, |result| alerts::subject_hash(&self.version, result));
        if rule.is_history_altered && span.is_only_late {
            keep_what_late_rows_explain(&mut changes, &live_ids);
        } else if has_lost_its_past {
            changes.retain(|change| matches!(change, Correction::Raise(_)));
        }
        let has_withdrawn = changes.iter().any(|change| matches!(change, Correction::Withdraw(_)));
        alerts::correct(&corrector.alerts, &self.version, span.came_at, changes).await?;

        if let Some(reason) = loss {
            let mut transaction = corrector.store.write().await?;
            db::versions::mark_incomplete(&mut transaction, &self.version.rule, &span.rows, reason).await?;
            transaction.commit().await?;
        }
        let last = *span.results(rule.dependence, &self.version.own_times()).end();
        // Where a result can wait for its partition's next row, one that was withdrawn may yet be given.
        let may_come_back = rule.dependence.ahead.is_none() && has_withdrawn;
        let is_past = rule.given_before.has_passed(last) || rule.given_before.has_ended();
        if (is_past || has_converged) && !may_come_back {
            return Ok(Ok(None));
        }
        let corrected_before = if rule.dependence.ahead.is_some() { rule.given_before.micros() } else { i64::MIN };
        Ok(Ok(Some(CorrectionSpan { corrected_before: corrected_before.max(span.corrected_before), ..span.clone() })))
    }
}

impl Rule {
    fn replay(&self, results: &RangeInclusive<i64>) -> Replay {
        Replay {
            inputs: self.inputs.clone(),
            times: self.dependence.rows_of(results),
            takes_backfill: false,
            keys: None,
        }
    }

    fn has_stored(&self, Evidence { feed, origin, sequence }: &Evidence) -> bool {
        let input = self.inputs.iter().find(|input| input.table == *feed);
        input
            .zip(split_origin(origin))
            .is_some_and(|(input, (edge, generation))| input.through.has_passed(edge, generation, *sequence))
    }
}
