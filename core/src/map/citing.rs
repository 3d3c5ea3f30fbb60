//! Links the events that a search has found to the alerts that cite them.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, UInt64Type};
use chrono_tz::Tz;
use citypro_model::Contract;
use citypro_model::api::Event;
use citypro_model::name::changes_feed;
use datafusion::prelude::{Expr, ident};

use super::events::{EVIDENCE_REACH, Period, events};
use super::service::EventMap;
use crate::alerts::search::citations;
use crate::repository::StoredFeed;
use crate::user::User;

/// Of each feed, the latest.
const MOST_ROWS: usize = 400;

/// What an event shares with its other rows, and with their earlier versions.
fn identity(contract: &Contract, event: &Event) -> Vec<String> {
    let members = event.data.members();
    let values = |fields: &[String]| {
        let named = members.iter().filter(|(name, value)| fields.contains(name) && value.text() != "null");
        Vec::from_iter(named.map(|(name, value)| format!("{name}: {}", value.text())))
    };
    let choices = [values(contract.incident.as_slice()), values(&contract.key)];
    choices.into_iter().find(|values| !values.is_empty()).unwrap_or_else(|| vec![event.data.text().to_owned()])
}

/// `matches` is what found them. An alert may cite any version of any row of an event, so all in `period` are looked through.
pub async fn link(
    map: &EventMap,
    user: &User,
    contract: &Contract,
    matches: Expr,
    period: Period,
    found: &mut [Event],
) -> anyhow::Result<()> {
    let times = found.iter().map(|event| event.time.timestamp_micros());
    let Some((first, last)) = times.clone().min().zip(times.max()) else { return Ok(()) };
    let span = first.saturating_sub(EVIDENCE_REACH)..=last.saturating_add(EVIDENCE_REACH);
    let stored = StoredFeed::new(map.store.clone(), contract.clone(), period.span());
    let columns = contract.fields.iter().map(|field| field.name.as_str()).chain(["_origin", "_sequence"]);
    let latest_first = vec![ident(contract.time.as_deref().unwrap_or_default()).sort(false, false)];
    let rows = map.repository.query_context(Tz::UTC)?.read_table(Arc::new(stored))?.filter(matches)?;
    let rows = rows.select(columns.map(ident))?.sort(latest_first)?.limit(0, Some(MOST_ROWS))?;

    let identities = Vec::from_iter(found.iter().map(|event| identity(contract, event)));
    let (each_alone, fields) = (Contract { incident: None, ..contract.clone() }, contract.fields.len());
    // Each row's origin and sequence number, with which of the events it is of.
    let mut members = Vec::new();
    for batch in map.admission.run(rows.collect()).await?? {
        let origins = cast(batch.column(fields), &DataType::Utf8)?;
        let sequences = cast(batch.column(fields + 1), &DataType::UInt64)?;
        let (origins, sequences) = (origins.as_string::<i32>(), sequences.as_primitive::<UInt64Type>());
        for (row, own) in events(&[batch.project(&Vec::from_iter(0..fields))?], &each_alone)?.iter().enumerate() {
            let own = identity(contract, own);
            let event = identities.iter().position(|other| *other == own);
            members.extend(event.map(|event| (origins.value(row).to_owned(), sequences.value(row), event)));
        }
    }

    let (sequences, feeds) =
        (Vec::from_iter(members.iter().map(|member| member.1)), [contract.feed.clone(), changes_feed(&contract.feed)]);
    for (cited, alert) in citations(&map.store, user, &sequences, span).await? {
        let member =
            members.iter().find(|(origin, sequence, _)| *origin == cited.origin && *sequence == cited.sequence);
        if let Some(&(.., event)) = member.filter(|_| feeds.contains(&cited.feed))
            && !found[event].alerts.contains(&alert)
        {
            found[event].alerts.push(alert);
        }
    }
    Ok(())
}
