//! Who did and saw what. An entry is written before the data is given, and in the transaction of a change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use citypro_model::api::{AuditEntry, AuditFilter, List};
use citypro_model::time::{self, instant};
use citypro_store::Counter;
use sqlx::AnyConnection;
use utoipa_axum::routes;

use crate::Core;
use crate::error::ApiResult;
use crate::http::{Parameters, Routes, page_size, storable};
use crate::identity::{Role, User};

/// A screen that refreshes itself is one look for this long.
const LOOK: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub struct RecentLooks(Mutex<HashMap<(String, String), Instant>>);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_audit))
}

pub async fn record(
    connection: &mut AnyConnection,
    actor: &str,
    action: &str,
    subject: &str,
    purpose: Option<&str>,
) -> sqlx::Result<()> {
    let sequence = Counter::Audit.raise(connection, 1).await?;
    sqlx::query("INSERT INTO audit (sequence, at, actor, action, subject, purpose) VALUES ($1, $2, $3, $4, $5, $6)")
        .bind(sequence)
        .bind(time::now())
        .bind(storable(actor))
        .bind(action)
        .bind(storable(subject))
        .bind(purpose.map(storable))
        .execute(connection)
        .await
        .map(drop)
}

impl Core {
    pub(crate) async fn audit(
        &self,
        actor: &str,
        action: &str,
        subject: &str,
        purpose: Option<&str>,
    ) -> sqlx::Result<()> {
        let mut transaction = self.store.write().await?;
        record(&mut transaction, actor, action, subject, purpose).await?;
        transaction.commit().await
    }

    pub(crate) async fn audit_look(&self, user: &User, subject: &str) -> sqlx::Result<()> {
        let looks = || self.looks.0.lock().unwrap_or_else(PoisonError::into_inner);
        let look = (user.session.clone(), subject.to_owned());
        looks().retain(|_, since| since.elapsed() < LOOK);
        if !looks().contains_key(&look) {
            self.audit(&user.name, "view", subject, None).await?;
            looks().insert(look, Instant::now());
        }
        Ok(())
    }
}

/// The audit log, latest first
#[utoipa::path(get, path = "/audit", tag = "audit", params(AuditFilter), responses((status = OK, body = List<AuditEntry>)))]
async fn list_audit(
    State(core): State<Arc<Core>>,
    user: User,
    Parameters(filter): Parameters<AuditFilter>,
) -> ApiResult<Json<List<AuditEntry>>> {
    user.require(Role::Auditor)?;
    let limit = page_size(filter.limit, 100, 1000)? as i64;
    core.audit_look(&user, "the audit log").await?;
    let sql = "SELECT sequence, at, actor, action, subject, purpose FROM audit WHERE sequence < $1 ORDER BY sequence DESC LIMIT $2";
    let rows =
        sqlx::query_as(sql).bind(filter.before.unwrap_or(i64::MAX)).bind(limit).fetch_all(core.store.pool()).await?;
    let entry = |(sequence, at, actor, action, subject, purpose)| AuditEntry {
        sequence,
        at: instant(at),
        actor,
        action,
        subject,
        purpose,
    };
    Ok(Json(List { items: rows.into_iter().map(entry).collect() }))
}
