//! The rights and erasures that a restore must not undo, as whole rows of their tables, and `backup_folders`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use citypro_model::api::Role;
use citypro_store::dump::{Row, Table};
use citypro_store::{Store, json};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use super::erasures::ErasureScope;
use super::{feeds, settings};

/// Tables each of whose rows is a right, with the columns that name it.
const RIGHTS: [(&str, &[&str]); 5] = [
    ("agency_administrators", &["username", "agency"]),
    ("api_tokens", &["hash"]),
    ("grants", &["username", "feed"]),
    ("group_grants", &["group_name", "feed"]),
    ("group_members", &["group_name", "username", "is_claimed"]),
];

const OTHER_TABLES: [&str; 4] = ["users", "table_owners", "erasures", FILE_ENTRIES];
/// Without its entries of these kinds, the city file would give again what has been taken away since it was applied.
const FILE_ENTRIES: &str = "city_file_entries";
const FILE_RIGHTS: [&str; 3] = ["grant", "group", "user"];

#[derive(Serialize, Deserialize)]
pub struct Restrictions {
    tables: BTreeMap<String, Vec<Row>>,
    /// Edges' keys that were revoked, and not merely replaced, each with its edge.
    pub revoked_keys: Vec<(String, String)>,
    requires_second_factor: bool,
}

pub async fn read(store: &Store, connection: &mut AnyConnection) -> anyhow::Result<Restrictions> {
    let mut tables = BTreeMap::new();
    let is_kept =
        |table: &Table| RIGHTS.iter().map(|(name, _)| name).chain(&OTHER_TABLES).any(|name| *name == table.name);
    for table in store.tables().await?.into_iter().filter(is_kept) {
        let mut rows: Vec<Row> = table.rows(connection).try_collect().await?;
        rows.retain(|row| {
            table.name != FILE_ENTRIES || text(row, "kind").is_some_and(|kind| FILE_RIGHTS.contains(&kind))
        });
        for row in &mut rows {
            // These change at every sign-in, or may name the subject until the erasure is done.
            row.get_mut("second_factor_step")
                .filter(|step| !step.is_null())
                .into_iter()
                .for_each(|step| *step = 0.into());
            row.get_mut("purpose").into_iter().for_each(|purpose| *purpose = "as before the restore".into());
        }
        rows.sort_by_cached_key(|row| serde_json::to_string(row).unwrap_or_default());
        tables.insert(table.name, rows);
    }
    let sql = "SELECT public_key, edge FROM signing_keys k WHERE cut_offs IS NOT NULL
               AND EXISTS (SELECT 1 FROM audit WHERE action = 'revoke edge' AND subject = k.edge AND at >= k.created_at) ORDER BY 1";
    let revoked_keys = sqlx::query_as(sql).fetch_all(&mut *connection).await?;
    Ok(Restrictions {
        tables,
        revoked_keys,
        requires_second_factor: settings::requires_second_factor(connection).await?,
    })
}

impl Restrictions {
    fn rows(&self, table: &str) -> &[Row] {
        self.tables.get(table).map_or(&[], Vec::as_slice)
    }

    /// A right stays only if it is in both, and then on its later terms.
    /// `heir` is given each table whose owner is not known here. Gives the grants that have gone, in words.
    pub async fn cut_down_rights(
        &self,
        tables: &[Table],
        connection: &mut AnyConnection,
        heir: &str,
    ) -> sqlx::Result<Vec<String>> {
        let mut revoked = Vec::new();
        for (table, key) in
            tables.iter().filter_map(|table| Some((table, RIGHTS.iter().find(|own| own.0 == table.name)?.1)))
        {
            let name = |row: &Row| Vec::from_iter(key.iter().map(|column| row.get(*column).map(ToString::to_string)));
            let mut held: BTreeMap<_, Row> =
                table.rows(connection).map_ok(|row| (name(&row), row)).try_collect().await?;
            table.clear(connection).await?;
            let in_both =
                Vec::from_iter(self.rows(&table.name).iter().filter(|row| held.remove(&name(row)).is_some()).cloned());
            table.insert(connection, &in_both).await?;
            revoked.extend(held.values().filter_map(describe_grant));
        }
        for row in self.rows("table_owners") {
            let sql = "UPDATE table_owners SET owner = COALESCE((SELECT username FROM users WHERE username = $2), $3) WHERE name = $1";
            sqlx::query(sql)
                .bind(text(row, "name"))
                .bind(text(row, "owner"))
                .bind(heir)
                .execute(&mut *connection)
                .await?;
        }
        for row in self.rows(FILE_ENTRIES) {
            let [kind, name, applied] = ["kind", "name", "applied"].map(|column| text(row, column).unwrap_or_default());
            super::city_file::record(connection, kind, name, applied).await?;
        }
        sqlx::query("DELETE FROM sessions").execute(connection).await?;
        Ok(revoked)
    }

    pub async fn cut_down_users(&self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        sqlx::query("UPDATE users SET openid = NULL").execute(&mut *connection).await?;
        for row in self.rows("users") {
            let query = sqlx::query_scalar("SELECT roles FROM users WHERE username = $1").bind(text(row, "username"));
            let held: Option<BTreeSet<Role>> = json::from_nullable(query.fetch_optional(&mut *connection).await?)?;
            let roles = &held.unwrap_or_default() & &json::from_text(text(row, "roles").unwrap_or("[]"))?;
            let number = |column: &str| row.get(column).and_then(serde_json::Value::as_i64);
            let sql = "UPDATE users SET roles = $2, password_hash = $3, openid = $4, second_factor_salt = $5, second_factor_step = $6,
                           needs_second_factor = $7, is_disabled = CASE WHEN is_disabled = 1 THEN 1 ELSE $8 END
                       WHERE username = $1";
            let update = sqlx::query(sql).bind(text(row, "username")).bind(json::to_text(&roles)?);
            let update =
                update.bind(text(row, "password_hash")).bind(text(row, "openid")).bind(text(row, "second_factor_salt"));
            let update = update
                .bind(number("second_factor_step"))
                .bind(number("needs_second_factor"))
                .bind(number("is_disabled"));
            update.execute(&mut *connection).await?;
        }
        if self.requires_second_factor {
            settings::require_second_factor(connection, true).await?;
        }
        Ok(())
    }

    pub async fn erase_again(&self, tables: &[Table], connection: &mut AnyConnection) -> sqlx::Result<()> {
        let Some(table) = tables.iter().find(|table| table.name == "erasures") else { return Ok(()) };
        let feeds = feeds::names(connection).await?;
        for row in self.rows("erasures").iter().filter(|row| feeds.iter().any(|feed| text(row, "feed") == Some(feed))) {
            let scope: Option<ErasureScope> = json::from_nullable(text(row, "scope").map(str::to_owned))?;
            let scope = scope
                .map(|scope| json::to_text(&ErasureScope { covers_history: true, is_logged: false, ..scope }))
                .transpose()?;
            let unfinished = sqlx::query("DELETE FROM erasures WHERE id = $1 AND is_done = 0").bind(text(row, "id"));
            unfinished.execute(&mut *connection).await?;
            let mut row = row.clone();
            let undone =
                [("scope", scope.into()), ("is_done", 0.into()), ("round", 1.into()), ("skipped_files", ().into())];
            row.extend(undone.map(|(column, value)| (column.to_owned(), value)));
            table.insert(connection, &[row]).await?;
        }
        Ok(())
    }
}

/// As the audit log names a grant that is revoked. None for any other right.
fn describe_grant(right: &Row) -> Option<String> {
    let group = || text(right, "group_name").map(|group| format!("the group {group}"));
    Some(format!("{} from {}", text(right, "feed")?, text(right, "username").map(str::to_owned).or_else(group)?))
}

fn text<'a>(row: &'a Row, column: &str) -> Option<&'a str> {
    row.get(column)?.as_str()
}

/// Has the core keep a copy in this backup too.
pub async fn note_backup_folder(store: &Store, folder: &Path) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO backup_folders (path) VALUES ($1) ON CONFLICT DO NOTHING");
    insert.bind(folder.display().to_string()).execute(&mut *store.writer().await?).await.map(drop)
}

pub async fn backup_folders(connection: &mut AnyConnection) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT path FROM backup_folders").fetch_all(connection).await
}
