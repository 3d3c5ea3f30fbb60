//! The result rows that alerts are made of.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use citypro_model::api::{ResultFilter, ResultPage, StoredResult};
use citypro_model::time::instant;
use citypro_store::json;
use sqlx::Row;
use utoipa_axum::routes;

use super::look_behind;
use super::record::feeds_of;
use super::selection::{Selection, subject};
use crate::error::ApiResult;
use crate::http::{Parameters, Routes};
use crate::identity::User;
use crate::{Core, audit};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_results))
}

/// The result rows of a rule or of an alert, latest first
#[utoipa::path(get, path = "/results", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(ResultFilter), responses((status = OK, body = ResultPage)))]
async fn list_results(
    State(core): State<Arc<Core>>,
    user: User,
    Parameters(filter): Parameters<ResultFilter>,
) -> ApiResult<Json<ResultPage>> {
    let (rule, stated) = (filter.rule.as_deref(), filter.purpose.as_deref());
    let look = match &filter.alert {
        Some(id) => look_behind(&core, &user, id, "evidence", stated).await?.0,
        None => core.view(&user, &subject("results", rule), &audit::purpose(stated, None)?),
    };
    let mut connection = core.store.pool().acquire().await?;
    let selection = Selection::visible(&mut connection, "results", &user).await?;
    let selection = selection.and_text("rule_name = ?", rule).and_text("alert = ?", filter.alert.as_deref());
    let (rows, next) = selection.page(&mut connection, filter.cursor.as_deref(), filter.limit).await?;
    drop(connection);
    let items = rows.iter().map(|row| {
        Ok(StoredResult {
            id: row.try_get("id")?,
            rule: row.try_get("rule_name")?,
            alert: row.try_get("alert")?,
            confirmation: super::record::confirmation(row)?,
            time: instant(row.try_get("time")?),
            place: json::from_nullable(row.try_get("place")?)?,
            data: json::from_text(&row.try_get::<String, _>("data")?)?,
            evidence: json::from_text(&row.try_get::<String, _>("evidence")?)?,
        })
    });
    let page = ResultPage { items: items.collect::<sqlx::Result<_>>()?, next };
    look.paged_by(filter.cursor.as_deref()).at(feeds_of(&rows)?).give(rows.len(), Json(page)).await
}
