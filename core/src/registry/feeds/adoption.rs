//! An approved contract, until each of its feed's edges runs it.
//!
//! An edge takes one that only narrows by itself. Any other needs a command at the edge, since the agency's own file
//! is what bounds a core that has gone wrong.

use std::collections::BTreeMap;

use citypro_crypto::short_hash;
use citypro_model::Contract;
use citypro_model::api::ContractMismatch;
use citypro_sql::contracts::{differences, only_narrows};
use sqlx::AnyConnection;

/// Has the feed's edges expect `new`, which takes the place of `before`.
pub async fn expect(connection: &mut AnyConnection, before: Option<&Contract>, new: &Contract) -> sqlx::Result<()> {
    let sql = "UPDATE feed_edges SET approved = NULLIF($2, COALESCE(adopted, contract)),
                   may_adopt = CASE WHEN COALESCE(adopted, contract) = $3 THEN 1 WHEN approved = $3 THEN may_adopt ELSE 0 END
               WHERE feed = $1";
    let update = sqlx::query(sql).bind(&new.feed).bind(new.to_toml()).bind(before.map(Contract::to_toml));
    update.execute(connection).await.map(drop)
}

/// The city file has overridden what was approved, and an alert says so.
pub async fn forget(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<()> {
    sqlx::query("UPDATE feed_edges SET approved = NULL WHERE feed = $1").bind(feed).execute(connection).await.map(drop)
}

/// By feed, the approved contracts that an edge does not run: all of them, or those that it may take unasked.
pub async fn awaited_at(
    connection: &mut AnyConnection,
    edge: &str,
    unasked: bool,
) -> sqlx::Result<BTreeMap<String, String>> {
    let sql = "SELECT feed, approved FROM feed_edges WHERE edge = $1 AND approved IS NOT NULL AND may_adopt >= $2";
    Ok(sqlx::query_as(sql).bind(edge).bind(i64::from(unasked)).fetch_all(connection).await?.into_iter().collect())
}

pub async fn mismatches(connection: &mut AnyConnection, feed: &str) -> anyhow::Result<Vec<ContractMismatch>> {
    let sql = "SELECT edge, COALESCE(adopted, contract), approved, may_adopt FROM feed_edges
               WHERE feed = $1 AND approved IS NOT NULL ORDER BY edge";
    let rows: Vec<(String, String, String, i64)> = sqlx::query_as(sql).bind(feed).fetch_all(connection).await?;
    let mismatch = |(edge, running, text, may_adopt): (String, String, String, i64)| {
        let (running, approved) = (Contract::parse(&running)?, Contract::parse(&text)?);
        let holds_key = |key: &String| running.fields.iter().any(|field| field.pseudonym.as_ref() == Some(key));
        let holds_keys = approved.fields.iter().filter_map(|field| field.pseudonym.as_ref()).all(holds_key);
        let takes_it = may_adopt != 0 && holds_keys && only_narrows(&running, &approved);
        let command = (!takes_it).then(|| format!("citypro edge accept {feed} {}", short_hash(text.as_bytes())));
        Ok(ContractMismatch { edge, differences: differences(&running, &approved, None), command })
    };
    rows.into_iter().map(mismatch).collect()
}

pub fn describe(ContractMismatch { edge, command, .. }: &ContractMismatch) -> String {
    let remedy = match command {
        Some(command) => format!("Run `{command}` there."),
        None => "It will take it by itself when it is in touch.".into(),
    };
    format!("The edge `{edge}` does not run the contract that was approved, so rows leave it as before. {remedy}")
}
