//! The names that feeds, reference tables and rules share, since all are tables to SQL.

use citypro_model::api::Kind;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

pub struct NameHolder {
    /// Such as `a feed`.
    pub kind: String,
    pub name: String,
}

/// Whatever has the name in any case, unless it is of this kind and spelt just so. A deleted table has it while it can
/// be rolled back.
pub async fn other_holder(connection: &mut AnyConnection, kind: &str, name: &str) -> sqlx::Result<Option<NameHolder>> {
    let sql = "SELECT kind, name FROM (
                   SELECT 'a feed' AS kind, name FROM feeds
                   UNION ALL SELECT 'a table', name FROM reference_tables
                   UNION ALL SELECT 'a table', name FROM table_history
                   UNION ALL SELECT 'another name of the ' || kind || ' `' || id || '`', name FROM aliases WHERE kind IN ('feed', 'table')
                   UNION ALL SELECT 'a rule', name FROM rules WHERE LOWER(live_name) = LOWER($1)) AS names
               WHERE LOWER(name) = LOWER($1) AND (kind <> $2 OR name <> $1)";
    let holder = |row: AnyRow| Ok(NameHolder { kind: row.try_get("kind")?, name: row.try_get("name")? });
    sqlx::query(sql).bind(name).bind(kind).try_map(holder).fetch_optional(connection).await
}

/// Every id of this kind, even of what has been removed.
pub async fn ids(connection: &mut AnyConnection, kind: Kind) -> sqlx::Result<Vec<String>> {
    let sql = match kind {
        Kind::Agency => "SELECT name FROM agencies",
        Kind::Edge => "SELECT name FROM edges",
        Kind::Feed => "SELECT name FROM feeds",
        Kind::Table => "SELECT DISTINCT name FROM reference_tables",
    };
    sqlx::query_scalar(sql).fetch_all(connection).await
}
