//! What a restore must not undo: erasures, and rights that have been taken away.
//!
//! The core keeps a sealed copy of them outside its database: beside the repository's files, and in each backup's folder
//! that it can still reach. A database that turns out to be older than that copy is cut down to it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use citypro_crypto::cipher::Cipher;
use citypro_model::api::Role;
use citypro_runtime::blocking;
use citypro_runtime::folder::write_private;
use citypro_store::dump::{Row, Table};
use citypro_store::{Counter, Store, json};
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::erasure::{self, Scope};
use crate::error::{ApiError, ApiResult};
use crate::identity::FIRST_USER;
use crate::registry::{Change, edges};
use crate::{Core, audit};

pub const RESTRICTIONS_FILE: &str = "restrictions.v1.sealed";
/// The setting that names the restore which filled the database.
pub const RESTORED_BY: &str = "restored by";
/// And the one that names the last restore after which the restrictions were read.
const FOLLOWED_AFTER: &str = "restrictions followed after";
const ACTOR: &str = "the core's start";
/// Tables each of whose rows is a right, with the columns that name it.
const RIGHTS: [(&str, &[&str]); 5] = [
    ("agency_administrators", &["username", "agency"]),
    ("api_tokens", &["hash"]),
    ("grants", &["username", "feed"]),
    ("group_grants", &["group_name", "feed"]),
    ("group_members", &["group_name", "username", "is_claimed"]),
];
const OTHER_TABLES: [&str; 3] = ["users", "table_owners", "erasures"];

#[derive(Serialize, Deserialize)]
struct Restrictions {
    tables: BTreeMap<String, Vec<Row>>,
    /// Edges' keys that were revoked, and not merely replaced, each with its edge.
    revoked_keys: Vec<(String, String)>,
    requires_second_factor: bool,
}

/// The file: its revision on a line, and then the sealed restrictions.
pub struct SealedRestrictions(pub Vec<u8>);

impl SealedRestrictions {
    pub async fn in_storage(files: &dyn ObjectStore) -> object_store::Result<Option<Self>> {
        match files.get(&RESTRICTIONS_FILE.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(Self(found?.bytes().await?.into()))),
        }
    }

    fn parts(&self) -> Option<(i64, &[u8])> {
        let (line, sealed) = self.0.split_at(self.0.iter().position(|byte| *byte == b'\n')?);
        Some((str::from_utf8(line).ok()?.parse().ok()?, &sealed[1..]))
    }

    pub fn revision(&self) -> Option<i64> {
        self.parts().map(|(revision, _)| revision)
    }
}

/// What this core last wrote, and where.
#[derive(Default)]
pub struct Kept {
    content: Vec<u8>,
    file: Vec<u8>,
    revision: i64,
    folders: BTreeSet<String>,
}

async fn read(store: &Store, connection: &mut AnyConnection) -> anyhow::Result<Restrictions> {
    let mut tables = BTreeMap::new();
    let is_kept =
        |table: &Table| RIGHTS.iter().map(|(name, _)| name).chain(&OTHER_TABLES).any(|name| *name == table.name);
    for table in store.tables().await?.into_iter().filter(is_kept) {
        let mut rows: Vec<Row> = table.rows(connection).try_collect().await?;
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
        requires_second_factor: crate::identity::is_required_of_all(connection).await?,
    })
}

impl Core {
    fn restrictions_cipher(&self) -> Cipher {
        Cipher::new(Some(&blake3::Hash::from(self.key.derive("CityPro restrictions 1")).to_hex()))
    }

    /// Brings every copy up to date. It writes nothing if they are.
    pub(crate) async fn keep_restrictions(&self) -> anyhow::Result<()> {
        let mut kept = self.restrictions.lock().await;
        // Until the storage has been read, its copy may be the later one, and must not be outranked.
        if kept.content.is_empty() {
            self.follow_stored_restrictions().await.map_err(ApiError::into_anyhow)?;
        }
        let mut snapshot = self.store.snapshot().await?;
        let content = serde_json::to_vec(&read(&self.store, &mut snapshot).await?)?;
        let folders: Vec<String> =
            sqlx::query_scalar("SELECT path FROM backup_folders").fetch_all(&mut *snapshot).await?;
        drop(snapshot);
        if content != kept.content {
            // Read again under the counter's lock, so that of two cores' copies the later has the higher revision.
            let mut transaction = self.store.write().await?;
            let revision = Counter::Restrictions.raise(&mut transaction, 1).await?;
            let content = serde_json::to_vec(&read(&self.store, &mut transaction).await?)?;
            transaction.commit().await?;
            let file = [format!("{revision}\n").into_bytes(), self.restrictions_cipher().encrypt(&content)?].concat();
            *kept = Kept { content, file, revision, folders: BTreeSet::new() };
        }
        for folder in folders.into_iter().filter(|folder| !kept.folders.contains(folder)).collect::<Vec<_>>() {
            let (path, file) = (PathBuf::from(&folder), kept.file.clone());
            match blocking(move || tell_backup(&path, &file)).await {
                Ok(false) => continue,
                Ok(true) => {}
                Err(error) => tracing::warn!(
                    "the backup in {folder} does not know of the latest erasures and revocations: {error}"
                ),
            }
            kept.folders.insert(folder);
        }
        // Another core may have put an earlier one over it.
        if SealedRestrictions::in_storage(&*self.files).await?.and_then(|stored| stored.revision())
            < Some(kept.revision)
        {
            crate::repository::require_writable(self).await?;
            self.files.put(&RESTRICTIONS_FILE.into(), kept.file.clone().into()).await?;
        }
        Ok(())
    }

    /// Alerts need no storage, so the core starts without reading it, unless this is its first start since a restore.
    pub(crate) async fn follow_restrictions(&self) -> ApiResult<()> {
        let restore = self.store.settled(RESTORED_BY).await?;
        let is_after_restore = restore != self.store.settled(FOLLOWED_AFTER).await?;
        if let Err(error) = SealedRestrictions::in_storage(&*self.files).await {
            let cause = format!("after a restore, the core must read {RESTRICTIONS_FILE} before it starts: {error}");
            return if is_after_restore { Err(ApiError::Unavailable(cause)) } else { Ok(()) };
        }
        self.follow_stored_restrictions().await?;
        if let Some(restore) = restore.filter(|_| is_after_restore) {
            citypro_store::resettle(&mut *self.store.writer().await?, FOLLOWED_AFTER, &restore).await?;
        }
        Ok(())
    }

    /// Cuts the database down to the copy in the storage, if that is the later of the two.
    async fn follow_stored_restrictions(&self) -> ApiResult<()> {
        let found = SealedRestrictions::in_storage(&*self.files).await.map_err(anyhow::Error::from)?;
        let Some((revision, sealed)) = found.as_ref().and_then(SealedRestrictions::parts) else { return Ok(()) };
        if revision <= Counter::Restrictions.current(&mut *self.store.pool().acquire().await?).await? {
            return Ok(());
        }
        let Some(content) = self.restrictions_cipher().decrypt(sealed) else {
            tracing::warn!(
                "{RESTRICTIONS_FILE} is damaged or is another core's, so later erasures and revocations are not known"
            );
            self.files.delete(&RESTRICTIONS_FILE.into()).await.map_err(anyhow::Error::from)?;
            return Ok(());
        };
        let later: Restrictions = serde_json::from_slice(&content)?;
        for (key, edge) in &later.revoked_keys {
            edges::revoke_key(self, ACTOR, edge, key).await?;
        }
        let (tables, mut change) = (self.store.tables().await?, Change::begin(self, ACTOR).await?);
        let connection = change.connection();
        later.cut_down_rights(&tables, connection).await?;
        later.cut_down_users(connection).await?;
        later.erase_again(&tables, connection).await?;
        let behind = revision - Counter::Restrictions.current(connection).await?;
        Counter::Restrictions.raise(connection, behind).await?;
        audit::record(
            connection,
            ACTOR,
            "follow restrictions",
            "the erasures and revocations since this database's time",
            None,
        )
        .await?;
        change.commit().await?;
        tracing::warn!(
            "the database is older than {RESTRICTIONS_FILE}, so later erasures and revocations have been applied to it"
        );
        if let Err(error) = erasure::finish_pending(self).await {
            tracing::warn!("an erasure will be tried again: {error:#}");
        }
        Ok(())
    }
}

/// Has the core keep a copy in this backup too.
pub async fn note_backup_folder(store: &Store, folder: &Path) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO backup_folders (path) VALUES ($1) ON CONFLICT DO NOTHING");
    insert.bind(folder.display().to_string()).execute(&mut *store.writer().await?).await.map(drop)
}

/// False if no backup is there now. It may be on a disk that will be back.
fn tell_backup(folder: &Path, file: &[u8]) -> std::io::Result<bool> {
    let is_there = folder.join("tables").is_dir();
    if is_there { write_private(&folder.join(RESTRICTIONS_FILE), file).map(|()| true) } else { Ok(false) }
}

impl Restrictions {
    fn rows(&self, table: &str) -> &[Row] {
        self.tables.get(table).map_or(&[], Vec::as_slice)
    }

    /// A right stays only if it is in both, and then on its later terms.
    async fn cut_down_rights(&self, tables: &[Table], connection: &mut AnyConnection) -> sqlx::Result<()> {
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
            for grant in held.values().filter_map(describe_grant) {
                audit::record(connection, ACTOR, "revoke feed", &grant, None).await?;
            }
        }
        for row in self.rows("table_owners") {
            let sql = "UPDATE table_owners SET owner = COALESCE((SELECT username FROM users WHERE username = $2), $3) WHERE name = $1";
            sqlx::query(sql)
                .bind(text(row, "name"))
                .bind(text(row, "owner"))
                .bind(FIRST_USER)
                .execute(&mut *connection)
                .await?;
        }
        sqlx::query("DELETE FROM sessions").execute(connection).await.map(drop)
    }

    async fn cut_down_users(&self, connection: &mut AnyConnection) -> sqlx::Result<()> {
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
            crate::identity::require_of_all(connection, true).await?;
        }
        Ok(())
    }

    async fn erase_again(&self, tables: &[Table], connection: &mut AnyConnection) -> sqlx::Result<()> {
        let Some(table) = tables.iter().find(|table| table.name == "erasures") else { return Ok(()) };
        let feeds: Vec<String> = sqlx::query_scalar("SELECT name FROM feeds").fetch_all(&mut *connection).await?;
        for row in self.rows("erasures").iter().filter(|row| feeds.iter().any(|feed| text(row, "feed") == Some(feed))) {
            let scope: Option<Scope> = json::from_nullable(text(row, "scope").map(str::to_owned))?;
            let scope = scope
                .map(|scope| json::to_text(&Scope { covers_history: true, is_logged: false, ..scope }))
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
