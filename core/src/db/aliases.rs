//! `aliases`.

use citypro_model::api::Kind;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::Columns;

pub struct Alias {
    pub kind: Kind,
    pub name: String,
    pub id: String,
    pub is_present: bool,
}

pub(super) fn kind_of(row: &AnyRow) -> sqlx::Result<Kind> {
    serde_json::from_value(row.try_get::<String, _>("kind")?.into()).map_err(|cause| sqlx::Error::Decode(cause.into()))
}

pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<Alias>> {
    let alias = |row: AnyRow| {
        Ok(Alias {
            kind: kind_of(&row)?,
            name: row.try_get("name")?,
            id: row.try_get("id")?,
            is_present: row.flag("is_present")?,
        })
    };
    sqlx::query("SELECT * FROM aliases ORDER BY kind, id, name").try_map(alias).fetch_all(connection).await
}

/// The earlier names stay, since SQL may use them.
pub async fn rename(connection: &mut AnyConnection, kind: Kind, id: &str, name: &str) -> sqlx::Result<()> {
    let earlier = sqlx::query("UPDATE aliases SET is_present = 0 WHERE kind = $1 AND id = $2");
    earlier.bind(kind.word()).bind(id).execute(&mut *connection).await?;
    let respelt = sqlx::query("DELETE FROM aliases WHERE kind = $1 AND id = $2 AND LOWER(name) = LOWER($3)");
    respelt.bind(kind.word()).bind(id).bind(name).execute(&mut *connection).await?;
    if name != id {
        let insert = sqlx::query("INSERT INTO aliases (kind, name, id, is_present) VALUES ($1, $3, $2, 1)");
        insert.bind(kind.word()).bind(id).bind(name).execute(connection).await?;
    }
    Ok(())
}

pub async fn forget(connection: &mut AnyConnection, kind: Kind, id: &str) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM aliases WHERE kind = $1 AND id = $2");
    delete.bind(kind.word()).bind(id).execute(connection).await.map(drop)
}
