//! Gathers the results that share a rule's key into one alert.

use citypro_model::api::{AlertEvent, Confirmation};
use citypro_model::time::instant;
use sqlx::AnyConnection;

use super::desk::{Desk, Finding};
use super::record::Record;

/// Gives the alert that now holds the finding.
pub(super) async fn raise_or_join(desk: &mut Desk<'_>, finding: Finding) -> sqlx::Result<Record> {
    let Some(mut record) = gathering_alert(desk.connection(), finding.gathering.as_deref()).await? else {
        return desk.raise(finding).await;
    };
    if record.alert.silence.as_ref().is_none_or(|silence| desk.silences.covers(silence, desk.atlas(), &finding)) {
        return join(desk, record, finding).await;
    }
    // The silenced alert keeps what it has, and the key's results gather in the new one.
    record.gathering = None;
    desk.save(&mut record).await?;
    desk.raise(finding).await
}

/// Gives the alert the finding's title, values, place and zones. The caller saves it.
pub(super) fn show(desk: &Desk<'_>, record: &mut Record, finding: Finding) {
    record.result = finding.id;
    record.alert.title = finding.title;
    record.alert.data = finding.data;
    record.alert.place = finding.place;
    record.alert.zones = finding.place.map(|place| desk.atlas().zones_at(place)).unwrap_or_default();
}

async fn gathering_alert(connection: &mut AnyConnection, gathering: Option<&str>) -> sqlx::Result<Option<Record>> {
    let Some(gathering) = gathering else { return Ok(None) };
    let query = sqlx::query("SELECT * FROM alerts WHERE gathering = $1").bind(gathering);
    query.fetch_optional(connection).await?.as_ref().map(Record::from_row).transpose()
}

/// A repeat only counts, unless it is worse than the alert, or is the first news in it.
async fn join(desk: &mut Desk<'_>, mut record: Record, repeat: Finding) -> sqlx::Result<Record> {
    if repeat.confirmation.is_none() && record.alert.confirmation == Some(Confirmation::Unconfirmed) {
        desk.take(&mut record, AlertEvent::Confirmed, None, None).await?;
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
        show(desk, &mut record, repeat);
    }
    match step {
        Some(step) => desk.take(&mut record, step, None, None).await?,
        None => desk.save(&mut record).await?,
    }
    Ok(record)
}
