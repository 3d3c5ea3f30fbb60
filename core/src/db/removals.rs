//! `removals` and `dropped_fields`: what waits out its grace period.

use chrono::{DateTime, Utc};
use citypro_model::api::{HISTORY_DAYS, Kind};
use citypro_model::contract::Field;
use citypro_model::time;
use citypro_store::{Store, json};
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::aliases::kind_of;
use super::columns::{Columns, storable};
use super::grants::HolderKind;

const GRACE_SECONDS: i64 = HISTORY_DAYS * 86_400;

#[derive(Default, Serialize, Deserialize)]
pub struct Rights {
    /// A feed's grants, each with its end.
    pub users: Vec<(String, Option<DateTime<Utc>>)>,
    pub groups: Vec<(String, Option<DateTime<Utc>>)>,
    /// An agency's.
    pub administrators: Vec<String>,
}

pub struct StoredRemoval {
    pub kind: Kind,
    pub id: String,
    pub agency: String,
    pub removed_by: String,
    pub removed_at: i64,
    pub seconds_left: i64,
    pub rights: Rights,
    pub is_deleted: bool,
}

pub struct DroppedField {
    pub feed: String,
    pub field: Field,
    pub is_due: bool,
}

fn removal(row: AnyRow) -> sqlx::Result<StoredRemoval> {
    Ok(StoredRemoval {
        kind: kind_of(&row)?,
        id: row.try_get("id")?,
        agency: row.try_get("agency")?,
        removed_by: row.try_get("removed_by")?,
        removed_at: row.try_get("removed_at")?,
        seconds_left: row.try_get("seconds_left")?,
        rights: row.json("rights")?,
        is_deleted: row.flag("is_deleted")?,
    })
}

pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<StoredRemoval>> {
    sqlx::query("SELECT * FROM removals ORDER BY kind, id").try_map(removal).fetch_all(connection).await
}

pub async fn find(connection: &mut AnyConnection, kind: Kind, id: &str) -> sqlx::Result<Option<StoredRemoval>> {
    let query = sqlx::query("SELECT * FROM removals WHERE kind = $1 AND id = $2").bind(kind.word()).bind(storable(id));
    query.try_map(removal).fetch_optional(connection).await
}

pub async fn add(
    connection: &mut AnyConnection,
    kind: Kind,
    [id, agency]: [&str; 2],
    actor: &str,
    rights: &Rights,
) -> sqlx::Result<()> {
    let sql = "INSERT INTO removals (kind, id, agency, removed_by, removed_at, seconds_left, rights)
               VALUES ($1, $2, $3, $4, $5, $6, $7)";
    let insert = sqlx::query(sql).bind(kind.word()).bind(id).bind(agency).bind(actor).bind(time::now());
    insert.bind(GRACE_SECONDS).bind(json::to_text(rights)?).execute(connection).await.map(drop)
}

pub async fn forget(connection: &mut AnyConnection, kind: Kind, id: &str) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM removals WHERE kind = $1 AND id = $2");
    delete.bind(kind.word()).bind(id).execute(connection).await.map(drop)
}

/// So that restoring this feed, or any, gives the holder no grant.
pub async fn forget_holder(
    connection: &mut AnyConnection,
    kind: HolderKind,
    feed: Option<&str>,
    holder: &str,
) -> sqlx::Result<()> {
    for mut own in all(connection).await? {
        if own.kind == Kind::Feed && feed.is_none_or(|feed| feed == own.id) {
            let held = if matches!(kind, HolderKind::User) { &mut own.rights.users } else { &mut own.rights.groups };
            held.retain(|(name, _)| name != holder);
            let update = sqlx::query("UPDATE removals SET rights = $2 WHERE kind = 'feed' AND id = $1").bind(&own.id);
            update.bind(json::to_text(&own.rights)?).execute(&mut *connection).await?;
        }
    }
    Ok(())
}

pub async fn note_deleted(connection: &mut AnyConnection, kind: Kind, id: &str) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE removals SET is_deleted = 1, rights = $3 WHERE kind = $1 AND id = $2");
    update.bind(kind.word()).bind(id).bind(json::to_text(&Rights::default())?).execute(connection).await.map(drop)
}

pub async fn count_down(store: &Store, seconds: i64) -> sqlx::Result<()> {
    for sql in [
        "UPDATE removals SET seconds_left = seconds_left - $1 WHERE seconds_left > 0",
        "UPDATE dropped_fields SET seconds_left = seconds_left - $1 WHERE seconds_left > 0",
    ] {
        sqlx::query(sql).bind(seconds).execute(&mut *store.writer().await?).await?;
    }
    Ok(())
}

/// Of one feed, or of all.
pub async fn dropped_fields(connection: &mut AnyConnection, feed: Option<&str>) -> sqlx::Result<Vec<DroppedField>> {
    let dropped = |row: AnyRow| {
        Ok(DroppedField {
            feed: row.try_get("feed")?,
            field: row.json("field")?,
            is_due: row.try_get::<i64, _>("seconds_left")? <= 0,
        })
    };
    let query = sqlx::query("SELECT * FROM dropped_fields WHERE $1 IN (feed, '') ORDER BY feed, name");
    query.bind(feed.unwrap_or_default()).try_map(dropped).fetch_all(connection).await
}

pub async fn drop_field(connection: &mut AnyConnection, feed: &str, field: &Field) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO dropped_fields (feed, name, field, seconds_left) VALUES ($1, $2, $3, $4)");
    let insert = insert.bind(feed).bind(storable(&field.name)).bind(json::to_text(field)?).bind(GRACE_SECONDS);
    insert.execute(connection).await.map(drop)
}

pub async fn forget_field(connection: &mut AnyConnection, feed: &str, name: &str) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM dropped_fields WHERE feed = $1 AND name = $2");
    delete.bind(feed).bind(storable(name)).execute(connection).await.map(drop)
}
