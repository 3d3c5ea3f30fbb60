//! Changes stored results, and their alerts, when more is known: after late rows, or an unreachable agency's backlog.

use citypro_model::api::{AlertEvent, Confirmation};
use citypro_model::result::RuleResult;
use citypro_model::time::instant;
use citypro_store::json;

use super::desk::{BATCH, Desk};
use super::gathering;
use super::outcomes::{self, StoredOutcome};
use super::raising::{Author, Raiser, subject};
use super::record::Record;
use crate::Core;
use crate::corrections::Change;
use crate::http::storable;
use crate::registry::versions::Version;

/// `came_at` is the feed's time when the late rows came, if they are the cause.
pub async fn correct(core: &Core, version: &Version, came_at: Option<i64>, changes: Vec<Change>) -> anyhow::Result<()> {
    let (author, mut changes) = (Author::Correction(came_at), changes.into_iter().peekable());
    while changes.peek().is_some() {
        let mut desk = Desk::open(core).await?;
        let raiser = Raiser::new(core, &mut desk).await?;
        for change in changes.by_ref().take(BATCH) {
            // Each is read again, since an erasure or its host may have changed it since it was compared.
            match change {
                Change::Raise(result) => drop(raiser.raise(&mut desk, version, result, author).await?),
                Change::Amend(stored, result) => {
                    let stored = outcomes::load(desk.connection(), &stored.id).await?;
                    let result = raiser.without_the_erased(&mut desk, version, result).await?;
                    raiser.amend(&mut desk, version, &stored, result, author).await?;
                }
                Change::Withdraw(stored) => {
                    let stored = outcomes::load(desk.connection(), &stored.id).await?;
                    raiser.withdraw(&mut desk, version, &stored, author).await?;
                }
            }
        }
        desk.commit().await?;
    }
    Ok(())
}

impl Raiser {
    /// Says that a stored result holds, with these values. It keeps its id and its alert.
    pub async fn amend(
        &self,
        desk: &mut Desk<'_>,
        version: &Version,
        stored: &StoredOutcome,
        result: RuleResult,
        author: Author,
    ) -> sqlx::Result<()> {
        let sql = "UPDATE results SET unconfirmed_until = NULL, rule_version = $2, is_corrected = $3, confirmation = $4
                   WHERE id = $1";
        let update = sqlx::query(sql).bind(&stored.id).bind(version.rule.to_string());
        let update = update.bind(i64::from(author != Author::Host)).bind(stored.confirmation.map(|_| "confirmed"));
        update.execute(desk.connection()).await?;
        if !stored.is_emptied {
            replace_values(desk, version, stored, &result).await?;
        }

        let mut record = Record::load(desk.connection(), &stored.alert).await?;
        record.alert.count += u64::from(stored.is_withdrawn());
        record.alert.last_time = record.alert.last_time.max(instant(result.time));
        if record.alert.count == 1 {
            (record.alert.time, record.alert.last_time) = (instant(result.time), instant(result.time));
        }
        let mut finding = self.finding(version, &result, author);
        finding.id.clone_from(&stored.id);
        let severity = finding.severity;
        let is_worse = severity > record.alert.severity && !stored.is_emptied;
        let is_shown = record.result == stored.id || record.alert.count == 1;
        let has_new_values = is_shown && !stored.is_emptied && record.alert.data != finding.data;
        if is_worse || (is_shown && !stored.is_emptied) {
            // Among several results, another may be as bad as this one was.
            if record.alert.count == 1 || is_worse {
                record.alert.severity = severity;
            }
            gathering::show(desk, &mut record, finding);
        }

        let is_in_doubt =
            matches!(record.alert.confirmation, Some(Confirmation::Unconfirmed | Confirmation::Withdrawn));
        let steps = [
            is_in_doubt.then_some(AlertEvent::Confirmed),
            has_new_values.then_some(AlertEvent::Corrected),
            (is_worse && !record.alert.historic).then_some(AlertEvent::Worsened { severity }),
        ];
        desk.save(&mut record).await?;
        for step in steps.into_iter().flatten() {
            desk.take(&mut record, step, None, None).await?;
        }
        Ok(())
    }

    /// An alert is withdrawn with its last result.
    pub async fn withdraw(
        &self,
        desk: &mut Desk<'_>,
        version: &Version,
        stored: &StoredOutcome,
        author: Author,
    ) -> sqlx::Result<()> {
        if stored.is_withdrawn() {
            return Ok(());
        }
        let sql =
            "UPDATE results SET confirmation = 'withdrawn', unconfirmed_until = NULL, is_corrected = $2 WHERE id = $1";
        sqlx::query(sql).bind(&stored.id).bind(i64::from(author != Author::Host)).execute(desk.connection()).await?;
        let mut record = Record::load(desk.connection(), &stored.alert).await?;
        record.alert.count = record.alert.count.saturating_sub(1);
        let Some(other) = outcomes::latest_standing(desk.connection(), &stored.alert).await? else {
            record.gathering = None;
            return desk.take(&mut record, AlertEvent::Withdrawn, None, None).await;
        };
        record.alert.last_time = instant(other.time);
        if record.result != stored.id {
            return desk.save(&mut record).await;
        }
        let rivals = match version.settings.severity_column {
            Some(_) => outcomes::earliest_standing(desk.connection(), &stored.alert).await?,
            None => Vec::new(),
        };
        let has_seen_all = rivals.len() as u64 >= record.alert.count || record.alert.count == 1;
        let finding_of = |stored| self.finding(version, &StoredOutcome::into_result(stored, version), author);
        // The earliest of the worst, as if the withdrawn one had never come.
        let worst = rivals.into_iter().map(finding_of).rev().max_by_key(|finding| finding.severity);
        let finding = worst.unwrap_or_else(|| finding_of(other));
        if has_seen_all {
            record.alert.severity = record.alert.severity.min(finding.severity);
        }
        gathering::show(desk, &mut record, finding);
        desk.take(&mut record, AlertEvent::Corrected, None, None).await
    }
}

async fn replace_values(
    desk: &mut Desk<'_>,
    version: &Version,
    stored: &StoredOutcome,
    result: &RuleResult,
) -> sqlx::Result<()> {
    let sql = "UPDATE results SET time = $2, place = $3, data = $4, evidence = $5, subject = $6 WHERE id = $1";
    let update =
        sqlx::query(sql).bind(&stored.id).bind(result.time).bind(result.place.as_ref().map(json::to_text).transpose()?);
    let update = update.bind(result.data.text()).bind(json::to_text(&result.evidence)?).bind(subject(version, result));
    update.execute(desk.connection()).await?;
    if storable(&result.id) != stored.id {
        // After a crash its host gives it again, under the id of these values.
        let alias = sqlx::query("INSERT INTO result_aliases (id, result) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        alias.bind(storable(&result.id)).bind(&stored.id).execute(desk.connection()).await?;
    }
    Ok(())
}
