//! Many alerts at a glance: for the next shift, and for whoever tunes a rule.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use citypro_model::api::{HandedOver, Handover, List, OutcomeFilter, RuleOutcomes};
use citypro_model::time::{self, instant};
use sqlx::Row;
use utoipa_axum::routes;

use super::record::{feeds_of, from_row, history};
use super::selection::{Selection, count_at};
use crate::Core;
use crate::error::ApiResult;
use crate::http::{Parameters, Routes};
use crate::identity::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(hand_over)).routes(routes!(list_outcomes))
}

/// The alerts that are not resolved, with their comments, for the next shift
#[utoipa::path(get, path = "/handover", tag = "alerts", security(("token" = ["operator"])),
    responses((status = OK, body = Handover)))]
async fn hand_over(State(core): State<Arc<Core>>, user: User) -> ApiResult<Json<Handover>> {
    let mut snapshot = core.store.snapshot().await?;
    let unresolved = Selection::visible(&mut snapshot, "alerts", &user).await?.and("status <> 'resolved'");
    let order = "ORDER BY status = 'open', severity DESC, called_at DESC, id LIMIT 500";
    let mut items = Vec::new();
    let rows = unresolved.fetch(&mut snapshot, "*", order).await?;
    for row in &rows {
        let alert = from_row(row)?;
        items.push(HandedOver { history: history(&mut snapshot, &alert).await?, alert });
    }
    let handover = Handover { at: instant(time::now()), items, total: unresolved.count(&mut snapshot).await? };
    drop(snapshot);
    core.view(&user, "alerts", "handing over a shift").at(feeds_of(&rows)?).give(rows.len(), Json(handover)).await
}

/// How many of each rule's alerts were real, false or duplicates
#[utoipa::path(get, path = "/outcomes", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(OutcomeFilter), responses((status = OK, body = List<RuleOutcomes>)))]
async fn list_outcomes(
    State(core): State<Arc<Core>>,
    user: User,
    Parameters(filter): Parameters<OutcomeFilter>,
) -> ApiResult<Json<List<RuleOutcomes>>> {
    let mut connection = core.store.pool().acquire().await?;
    let since = format!("raised_at >= {}", filter.from.map_or(0, |from| from.timestamp_micros()));
    let selection = Selection::visible(&mut connection, "alerts", &user).await?;
    let selection = selection.and(since).and_text("rule_name = ?", filter.rule.as_deref());
    // An alert that was withdrawn is resolved, with no outcome.
    let kinds = ["status <> 'resolved'", "outcome = 'real'", "outcome = 'false'", "outcome = 'duplicate'"];
    let counts = kinds.map(|kind| format!("COUNT(*) FILTER (WHERE {kind})"));
    let columns = format!("rule_name, COUNT(*), {}", counts.join(", "));
    let rows = selection.fetch(&mut connection, &columns, "GROUP BY rule_name ORDER BY rule_name").await?;
    let feeds = feeds_of(&selection.fetch(&mut connection, "DISTINCT feeds", "").await?)?;
    drop(connection);
    let items = rows.iter().map(|row| {
        Ok(RuleOutcomes {
            rule: row.try_get(0)?,
            raised: count_at(row, 1)?,
            unresolved: count_at(row, 2)?,
            real: count_at(row, 3)?,
            false_alarms: count_at(row, 4)?,
            duplicate: count_at(row, 5)?,
        })
    });
    let outcomes = List { items: items.collect::<sqlx::Result<_>>()? };
    core.view(&user, "the outcomes of alerts", "reviewing rules").at(feeds).give(rows.len(), Json(outcomes)).await
}
