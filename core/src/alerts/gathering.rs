//! Gathers the results that share a rule's key into one alert.

use citypro_model::api::{Confirmation, Step};
use citypro_model::time::instant;
use sqlx::AnyConnection;

use super::desk::{Desk, Finding};
use super::record::Record;

/// Gives the alert that now holds the finding.
pub(super) async fn raise_or_join(desk: &mut Desk<'_>, finding: Finding) -> sqlx::Result<Record> {
    match gathering_alert(desk.connection(), finding.gathering.as_deref()).await? {
        Some(record) => join(desk, record, finding).await,
        None => desk.raise(finding).await,
    }
}

async fn gathering_alert(connection: &mut AnyConnection, gathering: Option<&str>) -> sqlx::Result<Option<Record>> {
    let Some(gathering) = gathering else { return Ok(None) };
    let query = sqlx::query("SELECT * FROM alerts WHERE gathering = $1").bind(gathering);
    query.fetch_optional(connection).await?.as_ref().map(Record::from_row).transpose()
}

/// A repeat only counts, unless it is worse than the alert, or is the first news in it.
async fn join(desk: &mut Desk<'_>, mut record: Record, repeat: Finding) -> sqlx::Result<Record> {
    if repeat.confirmation.is_none() && record.alert.confirmation == Some(Confirmation::Unconfirmed) {
        desk.take(&mut record, Step::Confirmed, None, None).await?;
    }
    let alert = &mut record.alert;
    alert.count += 1;
    alert.last_time = alert.last_time.max(instant(repeat.time));
    let step = match (alert.historic, repeat.is_historic) {
        (true, false) => Some(Step::Recurred),
        (false, false) if repeat.severity > alert.severity => Some(Step::Worsened { severity: repeat.severity }),
        _ => None,
    };
    if alert.historic {
        alert.severity = alert.severity.max(repeat.severity);
    }
    match step {
        Some(step) => desk.take(&mut record, step, None, None).await?,
        None => desk.save(&mut record).await?,
    }
    Ok(record)
}
