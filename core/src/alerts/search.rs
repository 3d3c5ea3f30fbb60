//! Finding alerts by what they say, and by the rows that they cite.

use std::ops::RangeInclusive;

use chrono::DateTime;
use citypro_model::RawJson;
use citypro_model::api::{AlertFilter, Evidence};
use citypro_model::contract::pseudonym_key;
use citypro_model::search::fold;
use citypro_store::Store;
use sqlx::AnyConnection;

use super::visibility::visible_to;
use crate::db::alert_search::{AlertSelection, AlertWords};
use crate::user::User;

/// Has the filter's text find alerts by their values too, and whatever their accents.
pub async fn widen(
    connection: &mut AnyConnection,
    visible: AlertSelection,
    filter: &AlertFilter,
) -> sqlx::Result<AlertSelection> {
    let Some(sought) = filter.text.as_deref().map(|text| fold(text.trim())) else { return Ok(visible) };
    let others = visible.clone().matching(&AlertFilter { text: None, ..filter.clone() })?;
    let has_it = |AlertWords { title, data, .. }: &AlertWords| {
        fold(title).contains(&sought) || data.members().iter().any(|(_, value)| holds(value, &sought))
    };
    let found = others.may_hold(connection, &sought).await?.into_iter().filter(has_it);
    Ok(visible.with_text_at(found.map(|alert| alert.revision).collect()))
}

/// Part of a number, a time or a pseudonym means nothing.
fn holds(value: &RawJson, sought: &str) -> bool {
    match serde_json::from_str::<String>(value.text()) {
        Ok(text) if pseudonym_key(&text).is_some() || DateTime::parse_from_rfc3339(&text).is_ok() => {
            fold(&text) == sought
        }
        Ok(text) => fold(&text).contains(sought),
        Err(_) => value.text() == sought && sought.parse::<f64>().is_ok(),
    }
}

/// The citations of rows with these sequence numbers, by results in `times` that the user may see, each with its alert.
pub async fn citations(
    store: &Store,
    user: &User,
    sequences: &[u64],
    times: RangeInclusive<i64>,
) -> sqlx::Result<Vec<(Evidence, String)>> {
    let mut connection = store.reader().await?;
    let results = AlertSelection::of_results(&visible_to(&mut connection, user).await?);
    let mut citations = Vec::new();
    for (alert, evidence) in results.may_cite(&mut connection, sequences, times).await? {
        let cited = evidence.into_iter().filter(|row| sequences.contains(&row.sequence));
        citations.extend(cited.map(|row| (row, alert.clone())));
    }
    Ok(citations)
}
