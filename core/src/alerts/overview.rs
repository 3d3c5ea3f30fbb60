//! Many alerts at a glance: for the next shift, and for whoever tunes a rule.

use citypro_model::api::{HandedOver, Handover, OutcomeFilter, RuleOutcomes};
use citypro_model::time::{self, instant};

use super::service::Alerts;
use super::visibility::{feeds_of, visible_to};
use crate::db;
use crate::db::alert_search::AlertSelection;
use crate::db::alerts::AlertRecord;
use crate::error::Result;
use crate::user::User;

const MOST_HANDED_OVER: usize = 500;

/// The alerts that are not resolved, with their comments.
pub async fn handover(alerts: &Alerts, user: &User) -> Result<Handover> {
    let mut snapshot = alerts.store.snapshot().await?;
    let unresolved = AlertSelection::of_alerts(&visible_to(&mut snapshot, user).await?).unresolved();
    let records = unresolved.for_handover(&mut snapshot, MOST_HANDED_OVER).await?;
    let access = alerts.access_log.view(user, "alerts", "handing over a shift").at(feeds_of(&records));
    let mut items = Vec::new();
    for AlertRecord { alert, .. } in records {
        items.push(HandedOver { history: db::alerts::history(&mut snapshot, &alert).await?, alert });
    }
    let handover = Handover { at: instant(time::now()), items, total: unresolved.count(&mut snapshot).await? };
    drop(snapshot);
    access.give(handover.items.len(), handover).await
}

pub async fn outcomes(alerts: &Alerts, user: &User, filter: &OutcomeFilter) -> Result<Vec<RuleOutcomes>> {
    let mut connection = alerts.store.reader().await?;
    let selection =
        AlertSelection::of_alerts(&visible_to(&mut connection, user).await?).of_rule(filter.rule.as_deref());
    let selection = selection.raised_since(filter.from.map_or(0, |from| from.timestamp_micros()));
    let outcomes = selection.count_outcomes(&mut connection).await?;
    let feeds = selection.feeds(&mut connection).await?;
    drop(connection);
    alerts
        .access_log
        .view(user, "the outcomes of alerts", "reviewing rules")
        .at(feeds)
        .give(outcomes.len(), outcomes)
        .await
}
