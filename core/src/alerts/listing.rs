//! Pages of alerts and of results, latest event time first.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use citypro_model::api::{AlertFilter, AlertPage, ResultFilter, ResultPage, StoredResult};
use citypro_model::time::instant;
use citypro_store::{Counter, json};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};
use utoipa_axum::routes;

use super::{find, from_row, sight, spelling, supplied_purpose};
use crate::error::{ApiError, ApiResult};
use crate::http::{Parameters, Routes, page_size, storable};
use crate::identity::User;
use crate::{Core, audit};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_alerts)).routes(routes!(list_results))
}

/// A table, and the columns of it that must have given values.
struct Selection {
    table: &'static str,
    /// From [`sight::condition`].
    visible: String,
    filters: [(&'static str, Option<String>); 2],
}

impl Selection {
    /// Only the filters that are set are compared with their columns, so that an index can serve.
    fn condition(&self) -> String {
        let terms = self.filters.iter().zip(1..).map(|((column, value), place)| match value {
            Some(_) => format!("{column} = ${place}"),
            None => format!("${place} = ''"),
        });
        terms.chain([self.visible.clone()]).collect::<Vec<_>>().join(" AND ")
    }

    fn values(&self) -> [String; 2] {
        self.filters.each_ref().map(|(_, value)| storable(value.as_deref().unwrap_or_default()))
    }

    async fn count(&self, connection: &mut AnyConnection) -> sqlx::Result<i64> {
        let (sql, [first, second]) =
            (format!("SELECT COUNT(*) FROM {} WHERE {}", self.table, self.condition()), self.values());
        sqlx::query_scalar(AssertSqlSafe(sql)).bind(first).bind(second).fetch_one(connection).await
    }

    /// The rows, and the cursor of the page after them.
    async fn page(
        &self,
        connection: &mut AnyConnection,
        cursor: Option<&str>,
        limit: Option<u32>,
    ) -> ApiResult<(Vec<AnyRow>, Option<String>)> {
        let limit = page_size(limit, 100, 1000)?;
        let after = cursor.map_or(Some((i64::MAX, "~")), |cursor| {
            cursor.split_once('_').and_then(|(time, id)| Some((time.parse().ok()?, id)))
        });
        let (time, id) = after.ok_or_else(|| ApiError::invalid("`cursor` must be the `next` of the page before"))?;
        let sql = format!(
            "SELECT * FROM {} WHERE {} AND (time, id) < ($3, $4) ORDER BY time DESC, id DESC LIMIT $5",
            self.table,
            self.condition()
        );
        let [first, second] = self.values();
        let query = sqlx::query(AssertSqlSafe(sql))
            .bind(first)
            .bind(second)
            .bind(time)
            .bind(storable(id))
            .bind(limit as i64 + 1);
        let mut rows = query.fetch_all(connection).await?;
        if rows.len() <= limit {
            return Ok((rows, None));
        }
        rows.truncate(limit);
        let last = &rows[limit - 1];
        let next = format!("{}_{}", last.try_get::<i64, _>("time")?, last.try_get::<String, _>("id")?);
        Ok((rows, Some(next)))
    }
}

fn subject(what: &str, rule: Option<&str>) -> String {
    rule.map_or(what.to_owned(), |rule| format!("{what} of {rule:.64}"))
}

/// Alerts of the rules whose feeds are all granted to you, latest first
#[utoipa::path(get, path = "/alerts", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(AlertFilter), responses((status = OK, body = AlertPage)))]
async fn list_alerts(
    State(core): State<Arc<Core>>,
    user: User,
    Parameters(filter): Parameters<AlertFilter>,
) -> ApiResult<Json<AlertPage>> {
    let purpose = sight::purpose(&user, filter.purpose.as_deref())?;
    core.audit_look(&user, &subject("alerts", filter.rule.as_deref()), &purpose).await?;
    let status = filter.status.as_ref().map(spelling).transpose()?;
    let mut snapshot = core.store.snapshot().await?;
    let visible = sight::condition(&mut snapshot, &user).await?;
    let selection = Selection { table: "alerts", visible, filters: [("rule_name", filter.rule), ("status", status)] };
    let (rows, next) = selection.page(&mut snapshot, filter.cursor.as_deref(), filter.limit).await?;
    Ok(Json(AlertPage {
        items: rows.iter().map(from_row).collect::<Result<_, _>>()?,
        next,
        total: selection.count(&mut snapshot).await?.cast_unsigned(),
        revision: Counter::Alerts.current(&mut snapshot).await?,
    }))
}

/// The result rows of a rule or of an alert, latest first
#[utoipa::path(get, path = "/results", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(ResultFilter), responses((status = OK, body = ResultPage)))]
async fn list_results(
    State(core): State<Arc<Core>>,
    user: User,
    Parameters(filter): Parameters<ResultFilter>,
) -> ApiResult<Json<ResultPage>> {
    let (subject, supplied) = match &filter.alert {
        Some(id) => {
            let alert = find(&mut *core.store.pool().acquire().await?, &user, id).await?;
            (format!("the evidence of alert {id}"), supplied_purpose(&alert))
        }
        None => (subject("results", filter.rule.as_deref()), None),
    };
    core.audit_look(&user, &subject, &audit::purpose(filter.purpose.as_deref(), supplied.as_deref())?).await?;
    let mut connection = core.store.pool().acquire().await?;
    let visible = sight::condition(&mut connection, &user).await?;
    let selection =
        Selection { table: "results", visible, filters: [("rule_name", filter.rule), ("alert", filter.alert)] };
    let (rows, next) = selection.page(&mut connection, filter.cursor.as_deref(), filter.limit).await?;
    let items = rows.iter().map(|row| {
        Ok(StoredResult {
            id: row.try_get("id")?,
            rule: row.try_get("rule_name")?,
            alert: row.try_get("alert")?,
            time: instant(row.try_get("time")?),
            place: json::from_nullable(row.try_get("place")?)?,
            data: json::from_text(&row.try_get::<String, _>("data")?)?,
            evidence: json::from_text(&row.try_get::<String, _>("evidence")?)?,
        })
    });
    Ok(Json(ResultPage { items: items.collect::<sqlx::Result<_>>()?, next }))
}
