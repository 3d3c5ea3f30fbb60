//! Begins and ends silences, and moves alerts into and out of them.

use chrono::TimeDelta;
use citypro_crypto::random::random_hex;
use citypro_model::api::{AlertEvent, NewSilence, PLATFORM_RULES, Silence};
use citypro_model::time::{self, instant};
use citypro_store::json;
use sqlx::AnyConnection;

use super::service::Alerts;
use super::silences::Silences;
use super::transaction::{AlertTransaction, BATCH};
use crate::error::{Error, Result};
use crate::user::User;
use crate::{audit, db};

const LONGEST: TimeDelta = TimeDelta::days(30);

const MAX_TEXT_BYTES: usize = 2000;

/// Releases a batch of each expired silence's alerts. Gives whether any remain.
pub async fn end_expired(alerts: &Alerts) -> sqlx::Result<bool> {
    let mut has_more = false;
    for id in db::silences::ended(&alerts.store).await? {
        let mut transaction = AlertTransaction::open(alerts).await?;
        has_more |= release_batch(&mut transaction, &id, None).await?;
        transaction.commit().await?;
    }
    Ok(has_more)
}

/// Alerts of a silence that has ended call for attention, unless another takes them. Its row goes with the last of
/// them, so that a crash leaves none held. Gives whether any remain.
async fn release_batch(transaction: &mut AlertTransaction<'_>, id: &str, by: Option<&str>) -> sqlx::Result<bool> {
    let mut held = db::alerts::held_by(transaction.connection(), id, BATCH).await?;
    for record in &mut held {
        transaction.take(record, AlertEvent::Unsilenced, by, None).await?;
    }
    if held.len() < BATCH {
        db::silences::delete(transaction.connection(), id).await?;
    }
    Ok(held.len() == BATCH)
}

/// Silences the open alerts that were raised before the silence was made.
async fn hold_earlier(alerts: &Alerts, silence: &Silence) -> sqlx::Result<()> {
    let open = db::alerts::waiting(&alerts.store, silence.terms.rule.as_deref()).await?;
    for batch in open.chunks(BATCH) {
        let mut transaction = AlertTransaction::open(alerts).await?;
        for id in batch {
            let mut record = db::alerts::load(transaction.connection(), id).await?;
            if let Some(held_by) = transaction.silence_over(&record).await? {
                transaction
                    .take(&mut record, AlertEvent::Silenced { silence: held_by }, Some(&silence.by), None)
                    .await?;
            }
        }
        transaction.commit().await?;
    }
    Ok(())
}

fn check(alerts: &Alerts, terms: &NewSilence) -> Result<()> {
    let lasts = terms.until - instant(time::now());
    let problem = if terms.rule.is_none() && terms.area.is_none() {
        "a silence needs a `rule` or an `area`"
    } else if terms.key.is_some() && terms.rule.is_none() {
        "`key` needs the `rule` that it is a key of"
    } else if lasts <= TimeDelta::zero() || lasts > LONGEST {
        "`until` must be in the next 30 days"
    } else if terms.reason.trim().is_empty() {
        "a silence needs a `reason`, for the others on the shift"
    } else if terms.key.iter().chain([&terms.reason]).any(|text| text.len() > MAX_TEXT_BYTES) {
        return Err(Error::Invalid(format!("`key` and `reason` may each have {MAX_TEXT_BYTES} bytes")));
    } else {
        return terms.area.as_ref().map_or(Ok(()), |area| alerts.city.current().atlas.check(area));
    };
    Err(Error::invalid(problem))
}

/// The feeds of the rule's versions that the user may see, or with no rule of its own, all that are granted to them.
async fn reach(connection: &mut AnyConnection, user: &User, rule: Option<&str>) -> Result<Vec<String>> {
    let Some(rule) = rule.filter(|rule| !PLATFORM_RULES.contains(rule)) else {
        return Ok(user.readable_feeds().cloned().collect());
    };
    let mut lists = db::versions::feed_lists_of(connection, rule).await?;
    lists.retain(|feeds| user.may_read_all(feeds));
    if lists.is_empty() { Err(Error::NotFound(format!("there is no rule {rule:?}"))) } else { Ok(lists.concat()) }
}

pub async fn add(alerts: &Alerts, user: &User, terms: NewSilence) -> Result<Silence> {
    check(alerts, &terms)?;
    let mut transaction = AlertTransaction::open(alerts).await?;
    let feeds = reach(transaction.connection(), user, terms.rule.as_deref()).await?;
    let silence = Silence { id: random_hex(8)?, by: user.name.clone(), terms };
    db::silences::add(transaction.connection(), &silence, &feeds).await?;
    // A key is a value from a feed, and the log holds none of those.
    let terms = NewSilence { key: silence.terms.key.as_ref().map(|_| "…".into()), ..silence.terms.clone() };
    let subject = format!("silence {}: {}", silence.id, json::to_text(&terms)?);
    audit::record(transaction.connection(), &user.name, "silence", &subject, None).await?;
    transaction.commit().await?;
    hold_earlier(alerts, &silence).await?;
    Ok(silence)
}

pub async fn end(alerts: &Alerts, user: &User, id: String) -> Result<()> {
    let mut transaction = AlertTransaction::open(alerts).await?;
    if !transaction.silences.seen_by(user).any(|own| own.silence.id == id) {
        return Err(Error::NotFound(format!("there is no silence {id:?}; it may have ended")));
    }
    db::silences::end(transaction.connection(), &id).await?;
    transaction.silences = Silences::load(transaction.connection()).await?;
    audit::record(transaction.connection(), &user.name, "end silence", &format!("silence {id}"), None).await?;
    while release_batch(&mut transaction, &id, Some(&user.name)).await? {
        transaction.commit().await?;
        transaction = AlertTransaction::open(alerts).await?;
    }
    transaction.commit().await?;
    Ok(())
}
