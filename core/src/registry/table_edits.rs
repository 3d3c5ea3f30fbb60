//! What its owner does to a reference table: previews a file, uploads it, rolls back, and deletes.

use std::time::Duration;

use arrow::array::RecordBatch;
use bytes::Bytes;
use citypro_model::api::{ReferenceTable, TableEdit, TableRevision, TableSize, Tagged, table_grant};
use citypro_model::link::TableVersion;
use citypro_model::{name, time};
use citypro_runner::catalog::decode_table;
use citypro_store::{Store, definitions};
use serde_json::{Value, json};

use super::authority::require_feeds_reached;
use super::change::RegistryChange;
use super::service::Registry;
use super::tables::{LEAD, put_from};
use super::{plans, table_owners, table_types};
use crate::db;
use crate::db::grants::HolderKind;
use crate::error::{Error, Result};
use crate::identity::grants;
use crate::precondition::{Precondition, etag_of};
use crate::user::User;

/// What a table's `etag` is of. No two uploads apply from the same time.
fn version(applies_from: Option<i64>) -> Option<Value> {
    applies_from.map(|time| json!(time))
}

pub async fn list(store: &Store, user: &User) -> Result<Vec<Tagged<ReferenceTable>>> {
    let mut snapshot = store.snapshot().await?;
    let times = db::reference_tables::latest_times(&mut snapshot).await?;
    let (mut owners, restorable) =
        (db::reference_tables::owners(&mut snapshot).await?, db::history::tables(&mut snapshot).await?);
    owners.retain(|(name, _)| times.contains_key(name) || restorable.contains(name));
    let table = |(name, owner): (String, String)| {
        let version = version(times.get(&name).copied());
        let (deleted, readable) = (version.is_none(), version.is_some() && user.may_read(&table_grant(&name)));
        Tagged { item: ReferenceTable { name, owner, readable, deleted }, etag: etag_of(&version.unwrap_or_default()) }
    };
    Ok(owners.into_iter().map(table).collect())
}

async fn read(store: &Store, user: &User, name: &str, edit: &TableEdit, body: Bytes) -> Result<RecordBatch> {
    // Before its body is read, since an error there would tell of the table's columns.
    match table_owners::require_owner(&mut *store.reader().await?, user, name).await {
        Err(Error::NotFound(_)) => {}
        other => other?,
    }
    table_types::read_body(store, name, body, edit).await
}

/// Gives the file's rows, and the table that they would replace.
pub async fn preview(
    store: &Store,
    user: &User,
    name: &str,
    edit: &TableEdit,
    body: Bytes,
) -> Result<(RecordBatch, Option<Tagged<TableSize>>)> {
    name::check("a table", name).map_err(Error::invalid)?;
    let rows = read(store, user, name, edit, body).await?;
    let Some(current) = db::reference_tables::latest(&mut *store.reader().await?, name).await? else {
        return Ok((rows, None));
    };
    let item = TableSize { rows: decode_table(&current)?.num_rows() as u64 };
    Ok((rows, Some(Tagged { item, etag: etag_of(&json!(current.applies_from)) })))
}

pub async fn upload(
    registry: &Registry,
    user: &User,
    name: &str,
    edit: &TableEdit,
    body: Bytes,
    expected: &Precondition,
) -> Result<String> {
    let rows = read(&registry.store, user, name, edit, body).await?;
    let mut change = registry.begin(&user.name).await?;
    table_owners::claim(change.connection(), user, name).await?;
    require_current(&mut change, user, name, expected).await?;
    replace(change, name, &rows, edit).await
}

pub async fn history(store: &Store, user: &User, name: &str) -> Result<Vec<TableRevision>> {
    let mut connection = store.reader().await?;
    table_owners::require_owner(&mut connection, user, name).await?;
    Ok(db::history::of_table(&mut connection, name).await?)
}

/// It is an edit like any other, so it too can be undone.
pub async fn roll_back(
    registry: &Registry,
    user: &User,
    name: &str,
    number: u32,
    edit: &TableEdit,
    expected: &Precondition,
) -> Result<()> {
    let mut change = registry.begin(&user.name).await?;
    table_owners::require_owner(change.connection(), user, name).await?;
    require_current(&mut change, user, name, expected).await?;
    let rows = db::history::table_content(change.connection(), name, number).await?;
    let rows = rows.ok_or_else(|| Error::NotFound(format!("the table `{name}` has no earlier form {number}")))?;
    let rows = decode_table(&TableVersion { applies_from: 0, clock_offsets: Default::default(), rows })?;
    replace(change, name, &rows, edit).await.map(drop)
}

/// Its grants end, so that nobody reads a later table of this name unasked.
pub async fn delete(registry: &Registry, user: &User, name: &str, expected: &Precondition) -> Result<()> {
    let mut change = registry.begin(&user.name).await?;
    table_owners::require_say(change.connection(), user, name).await?;
    let current = require_current(&mut change, user, name, expected).await?;
    let current = current.ok_or_else(|| Error::NotFound(format!("the table `{name}` has been deleted already")))?;
    let rules = plans::rules_reading(change.connection(), name).await?;
    if !rules.is_empty() {
        let rules = rules.join("`, `");
        return Err(Error::Conflict(format!("`{name}` is in use; first change or delete the rules `{rules}`")));
    }
    let (connection, grant) = (change.connection(), table_grant(name));
    db::history::add_table(connection, name, &user.name, decode_table(&current)?.num_rows(), &current.rows).await?;
    db::reference_tables::delete(connection, name).await?;
    for kind in [HolderKind::User, HolderKind::Group] {
        for given in db::grants::of_feed(connection, kind, &grant).await? {
            grants::revoke(connection, &user.name, kind, [&grant, &given.holder]).await?;
        }
    }
    change.record("delete table", name).await?;
    change.commit().await
}

async fn require_current(
    change: &mut RegistryChange<'_>,
    user: &User,
    name: &str,
    expected: &Precondition,
) -> Result<Option<TableVersion>> {
    require_feeds_reached(change, user, name).await?;
    let current = db::reference_tables::latest(change.connection(), name).await?;
    expected.require("table", name, version(current.as_ref().map(|current| current.applies_from)))?;
    Ok(current)
}

/// It returns once every row that arrives will see these rows.
/// Gives the new `etag`.
async fn replace(mut change: RegistryChange<'_>, name: &str, rows: &RecordBatch, edit: &TableEdit) -> Result<String> {
    let is_in_use = !definitions::rules_reached(change.connection(), &[name.to_owned()]).await?.is_empty();
    put_from(&mut change, name, rows, time::now() + if is_in_use { LEAD } else { 0 }).await?;
    let latest = db::reference_tables::latest(change.connection(), name).await?;
    table_types::check_keeps_state(&mut change, edit).await?;
    change.commit().await?;

    let applies_from = latest.map(|latest| latest.applies_from);
    let lead = applies_from.map_or(0, |from| from.saturating_sub(time::now()).clamp(0, LEAD));
    tokio::time::sleep(Duration::from_micros(lead.cast_unsigned())).await;
    Ok(etag_of(&version(applies_from).unwrap_or_default()))
}
