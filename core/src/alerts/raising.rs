//! From results to alerts. A result is stored by its id, so one that comes twice changes nothing.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use citypro_model::RawJson;
use citypro_model::api::{Confirmation, Severity};
use citypro_model::result::{RuleResult, RuleVersion, feed_time};
use citypro_model::time::Watermark;
use citypro_store::Counter;

use super::finding::Finding;
use super::gathering;
use super::subject::subject_hash;
use super::transaction::AlertTransaction;
use crate::db::results::{EMPTY, NewResult, ResultRecord};
use crate::db::span::CorrectionSpan;
use crate::db::versions::Version;
use crate::db::{self, storable};
use crate::title;
use crate::tombstones::{self, Shown, Tombstone};

/// Takes results in the order in which their rules gave them.
pub struct Raiser {
    versions: HashMap<RuleVersion, Arc<Version>>,
    tombstones: Vec<Tombstone>,
    news_since: i64,
    now: i64,
}

/// Who gives a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Author {
    Host,
    /// With the feed's time when the late rows came, if that is why.
    Correction(Option<i64>),
}

impl Raiser {
    /// It serves only this transaction.
    pub async fn new(transaction: &mut AlertTransaction<'_>) -> sqlx::Result<Self> {
        Counter::Takeovers.raise(transaction.connection(), 0).await?;
        let tombstones = transaction.alerts.tombstones.load(transaction.connection(), None).await?;
        let news_since = transaction.now.saturating_sub(transaction.city.alerts.history_after.micros());
        Ok(Self { versions: HashMap::new(), tombstones, news_since, now: transaction.now })
    }

    pub async fn version(
        &mut self,
        transaction: &mut AlertTransaction<'_>,
        rule: &RuleVersion,
    ) -> sqlx::Result<Arc<Version>> {
        if !self.versions.contains_key(rule) {
            self.versions.insert(rule.clone(), Arc::new(db::versions::load(transaction.connection(), rule).await?));
        }
        Ok(self.versions[rule].clone())
    }

    /// Its progress has changed.
    pub fn forget(&mut self, rule: &RuleVersion) {
        self.versions.remove(rule);
    }

    /// Takes a result from its rule's host. Gives false if it has come before.
    pub async fn take(&mut self, transaction: &mut AlertTransaction<'_>, result: RuleResult) -> anyhow::Result<bool> {
        let version = self.version(transaction, &result.rule).await?;
        // A late row's pair, or a match that waited for its partition's next row, may be of any time.
        let dependence = version.outline.as_ref().map(|outline| outline.dependence);
        let may_be_earlier = dependence.is_some_and(|own| own.is_monotonic || own.ahead.is_none());
        if version.ending.is_some() || !(may_be_earlier || version.own_times().contains(&result.time)) {
            return Ok(true);
        }
        let (time, may_be_a_twin) = (result.time, contradicts_progress(&version, &result));
        let is_new = self.raise(transaction, &version, result, Author::Host).await?;
        if is_new && may_be_a_twin {
            db::corrections::ask(transaction.connection(), &version.rule, &CorrectionSpan::of_results(time..=time))
                .await?;
        }
        Ok(is_new)
    }

    pub async fn raise(
        &self,
        transaction: &mut AlertTransaction<'_>,
        version: &Version,
        result: RuleResult,
        author: Author,
    ) -> anyhow::Result<bool> {
        // A subject that is made of an erased value could be guessed from its hash.
        let shows_erased = self.tombstones.iter().any(|tombstone| tombstone.is_shown_by(&shown(version, &result)));
        let (id, subject) = (storable(&result.id), subject_hash(version, &result).filter(|_| !shows_erased));
        let result = self.without_the_erased(transaction, version, result).await?;
        let mut alike =
            db::results::with_id_or_subject(transaction.connection(), &id, subject.as_deref(), &version.rule).await?;
        alike.of_subject.retain(|stored| is_for_the_same_eyes(stored, version));
        if let Some(same) = alike.same {
            // After a crash a rule may read its feeds in another order, and so give a result later than was assumed.
            let settles = !same.is_settled() && !same.is_corrected && result.unconfirmed_until.is_none();
            if settles || (author != Author::Host && !same.is_emptied && same.is_withdrawn()) {
                self.amend(transaction, version, &same, result, author).await?;
                return Ok(true);
            }
            return Ok(false);
        }
        if let Some(guess) = alike.of_subject.iter().find(|own| own.confirmation == Some(Confirmation::Unconfirmed)) {
            if result.unconfirmed_until.is_none() {
                self.amend(transaction, version, guess, result, author).await?;
            }
            return Ok(true);
        }
        if alike.of_subject.iter().any(|own| speaks_for(own, version, author)) {
            return Ok(true);
        }

        let alert = gathering::raise_or_join(transaction, self.finding(version, &result, author)).await?.alert;
        let new = NewResult {
            result: &result,
            version,
            alert: &alert.id,
            subject: subject.as_deref(),
            is_corrected: author != Author::Host,
            now: transaction.now,
        };
        db::results::add(transaction.connection(), &new).await?;
        Ok(true)
    }

    pub async fn without_the_erased(
        &self,
        transaction: &mut AlertTransaction<'_>,
        version: &Version,
        mut result: RuleResult,
    ) -> anyhow::Result<RuleResult> {
        if tombstones::reaches(transaction.connection(), &self.tombstones, &shown(version, &result)).await? {
            (result.data, result.place, result.evidence) = (RawJson::parse(EMPTY.into())?, None, Vec::new());
        }
        Ok(result)
    }

    pub fn finding(&self, version: &Version, result: &RuleResult, author: Author) -> Finding {
        let (row, settings) = (result.data.members(), &version.settings);
        let column = |wanted: &String| row.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
        let key = (!settings.key.is_empty()).then(|| Vec::from_iter(settings.key.iter().filter_map(column)));
        let gathering = key.as_ref().map(|values| {
            let values = Vec::from_iter(values.iter().map(|value| value.text())).join("\n");
            blake3::hash(format!("{}\n{values}", version.gathers_as).as_bytes()).to_string()
        });
        let named = settings.severity_column.as_ref().and_then(column).map(RawJson::display).unwrap_or_default();
        let severity = Severity::ALL.into_iter().find(|severity| named.eq_ignore_ascii_case(severity.name()));
        let came_at = match author {
            Author::Host => {
                let passed = version.watermark.filter(|watermark| is_overdue(version, result, *watermark));
                passed.map(|_| feed_time(version.newest.unwrap_or(i64::MIN).max(result.time), self.now))
            }
            Author::Correction(came_at) => came_at,
        };
        // What a late row of a live feed shows is news, however long ago it happened.
        let known_at = came_at.unwrap_or(i64::MIN).max(result.time);
        // A rule that was made while the clock was ahead must not take all for history until that time comes.
        let created_at = if version.created_at > self.now { i64::MIN } else { version.created_at };
        Finding {
            id: storable(&result.id),
            rule: version.name.clone(),
            feeds: version.feeds.clone(),
            key: key
                .map(|values| title::one_line(&Vec::from_iter(values.into_iter().map(RawJson::display)).join(", "))),
            gathering,
            title: title::fill(settings.title.as_ref().unwrap_or(&version.name), &row),
            severity: severity.unwrap_or(settings.severity),
            data: result.data.clone(),
            time: result.time,
            place: result.place,
            confirmation: result.unconfirmed_until.map(|_| Confirmation::Unconfirmed),
            is_historic: known_at < created_at.max(self.news_since),
            is_late: came_at.is_some() || author != Author::Host,
        }
    }
}

fn shown<'a>(version: &'a Version, result: &'a RuleResult) -> Shown<'a> {
    Shown { version: Some(version), time: result.time, data: &result.data, evidence: &result.evidence }
}

/// Whether the rule would have given the result by this watermark, had its rows been on time.
fn is_overdue(version: &Version, result: &RuleResult, watermark: Watermark) -> bool {
    let dependence = version.outline.as_ref().map(|outline| outline.dependence);
    dependence.is_some_and(|own| own.ahead.is_some() && own.given_before(watermark).has_passed(result.time))
}

/// Whether a host has already said that it has given every result of that time. This one is then a repeat, or is from a
/// second host, such as a copy of an edge, which may have seen other rows.
fn contradicts_progress(version: &Version, result: &RuleResult) -> bool {
    let is_monotonic = version.outline.as_ref().is_some_and(|outline| outline.dependence.is_monotonic);
    !is_monotonic && version.watermark.is_some_and(|watermark| is_overdue(version, result, watermark))
}

/// Whether all who may see the version's results may see the stored one. One that may yet be given their values must
/// also be shown to no others.
fn is_for_the_same_eyes(stored: &ResultRecord, version: &Version) -> bool {
    stored.feeds == version.feeds
        || (stored.is_settled() && stored.feeds.iter().all(|feed| version.feeds.contains(feed)))
}

/// Whether a stored result leaves nothing to say for a new one of its subject.
fn speaks_for(stored: &ResultRecord, version: &Version, author: Author) -> bool {
    let is_of_another_version = stored.rule_version != Some(version.rule.to_string());
    // Only where a result can wait without limit can a correction come to it before the host does.
    let can_be_overtaken = version.outline.as_ref().is_some_and(|outline| outline.dependence.ahead.is_none());
    !stored.is_withdrawn()
        && (is_of_another_version || (stored.is_corrected && can_be_overtaken && author == Author::Host))
}
