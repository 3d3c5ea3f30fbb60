//! Gathers the results that share a rule's key into one alert.

use citypro_model::api::{AlertEvent, Confirmation};
use citypro_model::time::instant;
use sqlx::AnyConnection;

use super::finding::Finding;
use super::transaction::AlertTransaction;
use crate::db;
use crate::db::alerts::AlertRecord;

/// Gives the alert that now holds the finding.
pub async fn raise_or_join(transaction: &mut AlertTransaction<'_>, finding: Finding) -> sqlx::Result<AlertRecord> {
    let Some(mut record) = gathering_alert(transaction.connection(), finding.gathering.as_deref()).await? else {
        return transaction.raise(finding).await;
    };
    if record
        .alert
        .silence
        .as_ref()
        .is_none_or(|silence| transaction.silences.covers(silence, transaction.atlas(), &finding))
    {
        return join(transaction, record, finding).await;
    }
    // The silenced alert keeps what it has, and the key's results gather in the new one.
    record.gathering = None;
    transaction.save(&mut record).await?;
    transaction.raise(finding).await
}

/// Gives the alert the finding's title, values, place and zones. The caller saves it.
pub fn show(transaction: &AlertTransaction<'_>, record: &mut AlertRecord, finding: Finding) {
    record.result = finding.id;
    record.alert.title = finding.title;
    record.alert.data = finding.data;
    record.alert.place = finding.place;
    record.alert.zones = finding.place.map(|place| transaction.atlas().zones_at(place)).unwrap_or_default();
}

async fn gathering_alert(connection: &mut AnyConnection, gathering: Option<&str>) -> sqlx::Result<Option<AlertRecord>> {
    let Some(gathering) = gathering else { return Ok(None) };
    db::alerts::gathering(connection, gathering).await
}

/// A repeat only counts, unless it is worse than the alert, or is the first news in it.
async fn join(
    transaction: &mut AlertTransaction<'_>,
    mut record: AlertRecord,
    repeat: Finding,
) -> sqlx::Result<AlertRecord> {
    if repeat.confirmation.is_none() && record.alert.confirmation == Some(Confirmation::Unconfirmed) {
        transaction.take(&mut record, AlertEvent::Confirmed, None, None).await?;
    }
    record.alert.count += 1;
    record.alert.last_time = record.alert.last_time.max(instant(repeat.time));
    let is_worse = repeat.severity > record.alert.severity;
    let step = match (record.alert.historic, repeat.is_historic) {
        (true, false) => Some(AlertEvent::Recurred),
        (false, false) if is_worse => Some(AlertEvent::Worsened { severity: repeat.severity }),
        _ => None,
    };
    // The first news sets the severity even if history was worse, or a later rise to that would make no sound.
    if step.is_some() || (record.alert.historic && is_worse) {
        record.alert.severity = repeat.severity;
        show(transaction, &mut record, repeat);
    }
    match step {
        Some(step) => transaction.take(&mut record, step, None, None).await?,
        None => transaction.save(&mut record).await?,
    }
    Ok(record)
}
