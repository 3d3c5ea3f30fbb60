//! What was changed both in the city file and through the API.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use citypro_model::api::{Overridden, PLATFORM_RULES, table_grant};
use citypro_store::json;
use serde_json::json;
use utoipa_axum::routes;

use crate::alerts::{self, Notice};
use crate::error::{ApiError, ApiResult};
use crate::http::Routes;
use crate::identity::User;
use crate::registry::Change;
use crate::{Core, random_hex};

const CITY_FILE_CONFLICT: &str = PLATFORM_RULES[8];

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_overridden))
}

pub struct Conflict {
    pub kind: &'static str,
    pub name: String,
    pub title: String,
    /// Its alert, and what was overridden, are for those who are granted these.
    pub feeds: Vec<String>,
    pub overridden: Option<String>,
}

impl Conflict {
    pub async fn record(self, change: &mut Change<'_>) -> ApiResult<()> {
        let sql = "INSERT INTO city_file_conflicts (id, kind, name, title, feeds, overridden) VALUES ($1, $2, $3, $4, $5, $6)";
        let insert = sqlx::query(sql).bind(random_hex(16)?).bind(self.kind).bind(self.name).bind(self.title);
        // As JSON, since PostgreSQL's text cannot hold every character that a table can.
        let overridden = self.overridden.as_ref().map(json::to_text).transpose()?;
        insert.bind(json::to_text(&self.feeds)?).bind(overridden).execute(change.connection()).await?;
        Ok(())
    }
}

/// Of each conflict that has none yet, such as one that was recorded just before a crash.
pub async fn raise_alerts(core: &Core) -> anyhow::Result<()> {
    let sql = "SELECT id, kind, name, title, feeds, CAST(CASE WHEN overridden IS NULL THEN 0 ELSE 1 END AS BIGINT)
               FROM city_file_conflicts c WHERE NOT EXISTS (SELECT 1 FROM alerts WHERE alerts.id = c.id)";
    let untold: Vec<(String, String, String, String, String, i64)> =
        sqlx::query_as(sql).fetch_all(core.store.pool()).await?;
    for (id, kind, name, title, feeds, is_kept) in untold {
        tracing::warn!("{title}; see alert {id}");
        let kept_at = (is_kept != 0).then(|| format!("/api/v1/alerts/{id}/overridden"));
        let facts = json!({ "kind": kind, "name": name, "overridden": kept_at });
        Notice { id, rule: CITY_FILE_CONFLICT, key: name, title, feeds: json::from_text(&feeds)?, facts }
            .raise(core)
            .await?;
    }
    Ok(())
}

/// The rule, table or contract that the city file overrode, for an alert of `platform.city_file_conflict`
#[utoipa::path(get, path = "/alerts/{id}/overridden", tag = "alerts", security(("token" = ["analyst"])),
    params(("id" = String, Path)), responses((status = OK, body = Overridden)))]
async fn get_overridden(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
) -> ApiResult<Json<Overridden>> {
    let purpose = Some("mending a conflict with the city file");
    let (look, record) = alerts::look_behind(&core, &user, &id, "overridden edit", purpose).await?;
    let sql = "SELECT kind, name, overridden FROM city_file_conflicts WHERE id = $1 AND overridden IS NOT NULL";
    let found: Option<(String, String, String)> =
        sqlx::query_as(sql).bind(&record.alert.id).fetch_optional(core.store.pool()).await?;
    let (kind, name, content) = found.ok_or_else(|| ApiError::NotFound(format!("alert {id:?} overrode nothing")))?;
    let table = (kind == "table").then(|| table_grant(&name));
    let look = look.at(record.feeds.iter().chain(&table));
    look.disclose(async {
        table.iter().try_for_each(|table| user.require_feed(table))?;
        Ok((Json(Overridden { kind, name, content: json::from_text(&content)? }), 1))
    })
    .await
}
