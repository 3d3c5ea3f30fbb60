//! Rules' checkpoints, which only the worker that holds a rule can write.

use std::collections::HashSet;

use citypro_model::result::RuleVersion;
use sqlx::AnyConnection;

use crate::bulk;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Saved {
    Inline(Vec<u8>),
    File(String),
}

pub async fn load(connection: &mut AnyConnection, rule: &RuleVersion) -> sqlx::Result<Option<Saved>> {
    let sql = "SELECT state, path FROM placements WHERE rule = $1 AND version = $2 AND state IS NOT NULL";
    let query = sqlx::query_as::<_, (Vec<u8>, String)>(sql).bind(&rule.id).bind(i64::from(rule.version));
    let found = query.fetch_optional(connection).await?;
    Ok(found.map(|(state, path)| if path.is_empty() { Saved::Inline(state) } else { Saved::File(path) }))
}

/// Writes those whose epoch still holds, and gives their rules' ids.
///
/// It needs no transaction, since each rule's stands alone. So a worker that is paused in it keeps no lock.
pub async fn commit(
    connection: &mut AnyConnection,
    checkpoints: &[(RuleVersion, i64, Saved)],
) -> sqlx::Result<HashSet<String>> {
    let sql = "WITH saved (id, version, epoch, state, path) AS (VALUES {rows})
               UPDATE placements AS p SET state = saved.state, path = saved.path FROM saved
               WHERE p.rule = saved.id AND p.version = saved.version AND p.epoch = saved.epoch
               RETURNING rule";
    let written: Vec<(String,)> = bulk::fetch(connection, sql, 5, checkpoints, |row, (rule, epoch, saved)| {
        let (state, path) = match saved {
            Saved::Inline(state) => (&state[..], ""),
            Saved::File(path) => (&[][..], path.as_str()),
        };
        row.bind(&rule.id).bind(i64::from(rule.version)).bind(epoch).bind(state).bind(path)
    })
    .await?;
    Ok(written.into_iter().map(|(id,)| id).collect())
}

pub async fn files_in_use(connection: &mut AnyConnection) -> sqlx::Result<HashSet<String>> {
    let paths = sqlx::query_scalar("SELECT path FROM placements WHERE path <> ''").fetch_all(connection).await?;
    Ok(paths.into_iter().collect())
}

pub async fn kept_in_files(connection: &mut AnyConnection) -> sqlx::Result<Vec<RuleVersion>> {
    let query = sqlx::query_as::<_, (String, i64)>("SELECT rule, version FROM placements WHERE path <> ''");
    let rules = query.fetch_all(connection).await?;
    Ok(rules.into_iter().map(|(id, version)| RuleVersion { id, version: version as u32 }).collect())
}

/// It heeds no epoch, so it is only for a database that no worker uses yet.
pub async fn put_inline(connection: &mut AnyConnection, rule: &RuleVersion, state: &[u8]) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE placements SET state = $3, path = '' WHERE rule = $1 AND version = $2");
    update.bind(&rule.id).bind(i64::from(rule.version)).bind(state).execute(connection).await.map(drop)
}
