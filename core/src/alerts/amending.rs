//! Changes stored results, and their alerts, when more is known: after late rows, or an unreachable agency's backlog.

use std::fmt::Debug;

use citypro_model::api::{AlertEvent, Confirmation};
use citypro_model::result::RuleResult;
use citypro_model::time::instant;

use super::gathering;
use super::raising::{Author, Raiser};
use super::service::Alerts;
use super::subject::subject_hash;
use super::transaction::{AlertTransaction, BATCH};
use crate::db;
use crate::db::results::ResultRecord;
use crate::db::versions::Version;

/// What must change for a rule's stored results to be right.
#[derive(Debug)]
pub enum Correction {
    Raise(RuleResult),
    /// The stored result is this one, with other values, or it holds after all.
    Amend(ResultRecord, RuleResult),
    Withdraw(ResultRecord),
}

/// `came_at` is the feed's time when the late rows came, if they are the cause.
pub async fn correct(
    alerts: &Alerts,
    version: &Version,
    came_at: Option<i64>,
    changes: Vec<Correction>,
) -> anyhow::Result<()> {
    let (author, mut changes) = (Author::Correction(came_at), changes.into_iter().peekable());
    while changes.peek().is_some() {
        let mut transaction = AlertTransaction::open(alerts).await?;
        let raiser = Raiser::new(&mut transaction).await?;
        for change in changes.by_ref().take(BATCH) {
            // Each is read again, since an erasure or its host may have changed it since it was compared.
            match change {
                Correction::Raise(result) => drop(raiser.raise(&mut transaction, version, result, author).await?),
                Correction::Amend(stored, result) => {
                    let stored = db::results::load(transaction.connection(), &stored.id).await?;
                    let result = raiser.without_the_erased(&mut transaction, version, result).await?;
                    raiser.amend(&mut transaction, version, &stored, result, author).await?;
                }
                Correction::Withdraw(stored) => {
                    let stored = db::results::load(transaction.connection(), &stored.id).await?;
                    raiser.withdraw(&mut transaction, version, &stored, author).await?;
                }
            }
        }
        transaction.commit().await?;
    }
    Ok(())
}

impl Raiser {
    /// Says that a stored result holds, with these values. It keeps its id and its alert.
    pub async fn amend(
        &self,
        transaction: &mut AlertTransaction<'_>,
        version: &Version,
        stored: &ResultRecord,
        result: RuleResult,
        author: Author,
    ) -> sqlx::Result<()> {
        db::results::confirm(transaction.connection(), stored, &version.rule, author != Author::Host).await?;
        if !stored.is_emptied {
            db::results::replace_values(
                transaction.connection(),
                &stored.id,
                &result,
                subject_hash(version, &result).as_deref(),
            )
            .await?;
        }

        let mut record = db::alerts::load(transaction.connection(), &stored.alert).await?;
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
            gathering::show(transaction, &mut record, finding);
        }

        let is_in_doubt =
            matches!(record.alert.confirmation, Some(Confirmation::Unconfirmed | Confirmation::Withdrawn));
        let steps = [
            is_in_doubt.then_some(AlertEvent::Confirmed),
            has_new_values.then_some(AlertEvent::Corrected),
            (is_worse && !record.alert.historic).then_some(AlertEvent::Worsened { severity }),
        ];
        transaction.save(&mut record).await?;
        for step in steps.into_iter().flatten() {
            transaction.take(&mut record, step, None, None).await?;
        }
        Ok(())
    }

    /// An alert is withdrawn with its last result.
    pub async fn withdraw(
        &self,
        transaction: &mut AlertTransaction<'_>,
        version: &Version,
        stored: &ResultRecord,
        author: Author,
    ) -> sqlx::Result<()> {
        if stored.is_withdrawn() {
            return Ok(());
        }
        db::results::withdraw(transaction.connection(), &stored.id, author != Author::Host).await?;
        let mut record = db::alerts::load(transaction.connection(), &stored.alert).await?;
        record.alert.count = record.alert.count.saturating_sub(1);
        let Some(other) = db::results::latest_valid(transaction.connection(), &stored.alert).await? else {
            record.gathering = None;
            return transaction.take(&mut record, AlertEvent::Withdrawn, None, None).await;
        };
        record.alert.last_time = instant(other.time);
        if record.result != stored.id {
            return transaction.save(&mut record).await;
        }
        let rivals = match version.settings.severity_column {
            Some(_) => db::results::earliest_valid(transaction.connection(), &stored.alert).await?,
            None => Vec::new(),
        };
        let has_seen_all = rivals.len() as u64 >= record.alert.count || record.alert.count == 1;
        let finding_of = |stored| self.finding(version, &ResultRecord::into_result(stored, version), author);
        // The earliest of the worst, as if the withdrawn one had never come.
        let worst = rivals.into_iter().map(finding_of).rev().max_by_key(|finding| finding.severity);
        let finding = worst.unwrap_or_else(|| finding_of(other));
        if has_seen_all {
            record.alert.severity = record.alert.severity.min(finding.severity);
        }
        gathering::show(transaction, &mut record, finding);
        transaction.take(&mut record, AlertEvent::Corrected, None, None).await
    }
}
