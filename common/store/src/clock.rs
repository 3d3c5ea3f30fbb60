//! The one clock that all processes share, so that a machine whose own is wrong neither takes a lease nor loses one.

use std::time::Duration;

use citypro_model::time::{self, Span};
use sqlx::AnyConnection;

/// In microseconds since the Unix epoch. A caller that is paused after reading it can only shorten its own lease, and
/// lengthen another's.
pub async fn now(connection: &mut AnyConnection) -> sqlx::Result<i64> {
    if connection.backend_name() == <sqlx::Sqlite as sqlx::Database>::NAME {
        return Ok(time::now());
    }
    let sql = "SELECT CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000 AS BIGINT)";
    sqlx::query_scalar(sql).fetch_one(connection).await
}

pub(crate) fn after(now: i64, span: Duration) -> i64 {
    now.saturating_add(Span(span).micros())
}
