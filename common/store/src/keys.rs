//! The keys that edges and workers sign with.

use citypro_model::result::RuleVersion;
use citypro_model::time;
use citypro_model::trust::{Keyring, Signer};
use sqlx::AnyConnection;

use crate::{Counter, Store, json};

/// Trusts a key of `edge`, or with `None` of a worker. Gives false if the key is already someone's.
pub async fn register(connection: &mut AnyConnection, public_key: &str, edge: Option<&str>) -> sqlx::Result<bool> {
    Counter::Registry.raise(connection, 1).await?;
    let sql = "INSERT INTO signing_keys (public_key, edge, created_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    Ok(sqlx::query(sql).bind(public_key).bind(edge).bind(time::now()).execute(connection).await?.rows_affected() == 1)
}

/// Nothing if `known_revision` is still current.
pub async fn changed_since(store: Store, known_revision: Option<i64>) -> sqlx::Result<Option<Keyring>> {
    let mut snapshot = store.snapshot().await?;
    let mut keyring = Keyring { revision: Counter::Registry.current(&mut snapshot).await?, ..Keyring::default() };
    if Some(keyring.revision) == known_revision {
        return Ok(None);
    }
    let sql =
        "SELECT k.public_key, k.edge, e.agency, k.cut_offs FROM signing_keys k LEFT JOIN edges e ON e.name = k.edge";
    for (key, edge, agency, cut_offs) in sqlx::query_as(sql).fetch_all(&mut *snapshot).await? {
        keyring.signers.insert(key, Signer { edge, agency, cut_offs: json::from_nullable(cut_offs)? });
    }
    let owners: Vec<(String, String)> =
        sqlx::query_as("SELECT name, agency FROM feeds").fetch_all(&mut *snapshot).await?;
    keyring.feed_owners.extend(owners);
    let hosts = sqlx::query_as::<_, (String, i64, Option<String>)>("SELECT rule, version, edge FROM rule_versions");
    for (id, version, edge) in hosts.fetch_all(&mut *snapshot).await? {
        keyring.rule_hosts.insert(RuleVersion { id, version: version as u32 }, edge);
    }
    Ok(Some(keyring))
}
