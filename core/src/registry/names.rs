//! What people call agencies, edges, feeds and tables.
//!
//! The first name stays the id, since signed messages, agencies' own files and the audit log hold it. Every later name
//! stays an alias, so that renaming breaks no rule, query or edge.

use citypro_model::api::{Kind, Renamed, Renaming, Role, table_grant};
use citypro_model::name;
use citypro_store::definitions;
use sqlx::AnyConnection;

use super::change::RegistryChange;
use super::service::Registry;
use super::table_owners;
use crate::db;
use crate::error::{Error, Result};
use crate::schemas::RESERVED_SCHEMAS;
use crate::user::User;

pub struct Owned {
    pub id: String,
    /// Empty for a table.
    pub agency: String,
}

/// The id of what has or had this name, in any case.
pub async fn resolve(connection: &mut AnyConnection, kind: Kind, wanted: &str) -> sqlx::Result<Option<String>> {
    let ids = db::names::ids(connection, kind).await?;
    // Two agencies from before names ignored case may differ only in that.
    let exact = ids.iter().find(|id| *id == wanted);
    if let Some(id) = exact.or_else(|| ids.iter().find(|id| id.eq_ignore_ascii_case(wanted))) {
        return Ok(Some(id.clone()));
    }
    let mut aliases = db::aliases::all(connection).await?.into_iter();
    Ok(aliases.find(|alias| alias.kind == kind && alias.name.eq_ignore_ascii_case(wanted)).map(|alias| alias.id))
}

/// As [`resolve`], but a name that nothing has is given back as it is.
pub async fn id_of(connection: &mut AnyConnection, kind: Kind, wanted: &str) -> sqlx::Result<String> {
    Ok(resolve(connection, kind, wanted).await?.unwrap_or_else(|| wanted.to_owned()))
}

/// Finds it, if it is the user's to rename, remove and restore.
pub async fn require_own(connection: &mut AnyConnection, user: &User, kind: Kind, wanted: &str) -> Result<Owned> {
    let missing = || Error::NotFound(format!("there is no {} {wanted:?}", kind.word()));
    let id = resolve(connection, kind, wanted).await?.ok_or_else(missing)?;
    let agency = match kind {
        Kind::Agency => return user.require(Role::Administrator).map(|()| Owned { agency: id.clone(), id }),
        Kind::Table => {
            table_owners::require_say(connection, user, &id).await?;
            return Ok(Owned { id, agency: String::new() });
        }
        Kind::Edge => db::edges::agency_of(connection, &id).await?,
        Kind::Feed => db::feeds::agency_of(connection, &id).await?,
    };
    let agency = agency.ok_or_else(missing)?;
    user.require_agency(&agency).map(|()| Owned { id, agency })
}

/// But for the tables that the user could not list.
pub async fn renamed(connection: &mut AnyConnection, user: &User) -> sqlx::Result<Vec<Renamed>> {
    let lists_tables = [Role::Analyst, Role::Administrator, Role::Auditor].into_iter().any(|role| user.has(role));
    let mut aliases = db::aliases::all(connection).await?;
    aliases.retain(|own| {
        own.is_present && (own.kind != Kind::Table || lists_tables || user.may_read(&table_grant(&own.id)))
    });
    Ok(aliases.into_iter().map(|own| Renamed { kind: own.kind, id: own.id, name: own.name }).collect())
}

async fn present_name(connection: &mut AnyConnection, kind: Kind, id: &str) -> sqlx::Result<String> {
    let mut aliases = db::aliases::all(connection).await?.into_iter();
    Ok(aliases
        .find(|own| own.is_present && own.kind == kind && own.id == id)
        .map_or_else(|| id.to_owned(), |own| own.name))
}

pub async fn rename_for(registry: &Registry, user: &User, kind: Kind, wanted: &str, renaming: &Renaming) -> Result<()> {
    let mut change = registry.begin(&user.name).await?;
    let Owned { id, .. } = require_own(change.connection(), user, kind, wanted).await?;
    let present = present_name(change.connection(), kind, &id).await?;
    if let Some(expected) = renaming.from.as_ref().filter(|expected| **expected != present) {
        let cause = format!("someone has renamed the {} `{expected}` to `{present}` meanwhile", kind.word());
        return Err(Error::PreconditionFailed(cause));
    }
    rename(&mut change, kind, &id, &renaming.name).await?;
    change.commit().await
}

pub async fn rename(change: &mut RegistryChange<'_>, kind: Kind, id: &str, wanted: &str) -> Result<()> {
    let present = present_name(change.connection(), kind, id).await?;
    if present == wanted {
        return Ok(());
    }
    let what = kind.with_article();
    name::check(what, wanted).map_err(Error::invalid)?;
    let taken = |why: &str| Err(Error::Conflict(format!("`{wanted}` cannot name {what}: {why}")));
    match resolve(change.connection(), kind, wanted).await? {
        Some(holder) if holder == id => {}
        Some(holder) => return taken(&format!("it names the {} `{holder}`", kind.word())),
        None if kind != Kind::Edge && wanted.to_lowercase().ends_with(&name::changes_feed("")) => {
            return taken("names that end so are kept for feeds' revisions");
        }
        // No holder is of this kind, so even a deleted table keeps its name.
        None if matches!(kind, Kind::Feed | Kind::Table) => {
            change.claim_name(&format!("the {}", kind.word()), wanted).await?
        }
        None if kind == Kind::Agency && RESERVED_SCHEMAS.iter().any(|own| own.eq_ignore_ascii_case(wanted)) => {
            return taken("SQL keeps that name");
        }
        None => {}
    }
    db::aliases::rename(change.connection(), kind, id, wanted).await?;
    // The city file's rules may have used the name before it meant anything.
    for rule in definitions::rules_reached(change.connection(), &[wanted.to_owned()]).await? {
        if let Some(settings) = db::rules::settings(change.connection(), &rule).await? {
            definitions::record_mentions(change.connection(), &rule, &settings.sql).await?;
        }
    }
    change.record_text(&format!("rename {}", kind.word()), id, &format!("{present} to {wanted}")).await
}
