//! Who has looked at an agency's data, and why. The agency is not shown their SQL, which may tell of other agencies'.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use citypro_model::api::{List, Reading};
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_store::Counter;
use sqlx::AnyConnection;
use utoipa_axum::routes;

use crate::Core;
use crate::error::ApiResult;
use crate::http::{Routes, storable};
use crate::identity::User;

const SPAN: i64 = 90 * 86_400 * MICROS_PER_SECOND;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_readings))
}

/// Notes which feeds and datasets an entry of the log gave sight of.
pub async fn link(connection: &mut AnyConnection, entry: i64, feeds: &[String]) -> sqlx::Result<()> {
    for feed in feeds {
        let insert = sqlx::query("INSERT INTO audit_feeds (feed, sequence) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(feed).bind(entry).execute(&mut *connection).await?;
    }
    Ok(())
}

impl Core {
    /// Gives the entry's number.
    pub(crate) async fn audit_reading(
        &self,
        actor: &str,
        action: &str,
        subject: &str,
        purpose: &str,
        feeds: &[String],
    ) -> sqlx::Result<i64> {
        let mut transaction = self.store.write().await?;
        super::record(&mut transaction, actor, action, subject, Some(purpose)).await?;
        let entry = Counter::Audit.current(&mut transaction).await?;
        link(&mut transaction, entry, feeds).await?;
        transaction.commit().await.map(|()| entry)
    }
}

/// Who has asked for your agency's feeds and datasets in the last 90 days, and why: the latest 1,000 such pairs
#[utoipa::path(get, path = "/agencies/{name}/readings", tag = "audit", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), responses((status = OK, body = List<Reading>)))]
async fn list_readings(
    State(core): State<Arc<Core>>,
    user: User,
    Path(agency): Path<String>,
) -> ApiResult<Json<List<Reading>>> {
    user.require_agency(&agency)?;
    core.audit_look(&user, &format!("the readers of {agency}"), "oversight").await?;
    let sql = "SELECT actor, feed, action, COALESCE(purpose, ''), COUNT(*), MAX(at) FROM audit_feeds JOIN audit USING (sequence)
               WHERE at > $2 AND (feed IN (SELECT name FROM feeds WHERE agency = $1) OR SUBSTR(feed, 1, LENGTH($1) + 1) = $1 || '.')
               GROUP BY actor, feed, action, purpose ORDER BY 6 DESC LIMIT 1000";
    let rows =
        sqlx::query_as(sql).bind(storable(&agency)).bind(time::now() - SPAN).fetch_all(core.store.pool()).await?;
    let reading = |(user, feed, action, purpose, times, last): (_, _, _, _, i64, _)| Reading {
        user,
        feed,
        action,
        purpose,
        times: times.cast_unsigned(),
        last: instant(last),
    };
    Ok(Json(List { items: rows.into_iter().map(reading).collect() }))
}
