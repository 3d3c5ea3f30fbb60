//! Whose each reference table is. Only its owner replaces it, and says who else may read it.

use std::collections::BTreeSet;

use citypro_model::api::{Role, table_grant};
use citypro_store::{Store, definitions};
use sqlx::AnyConnection;

use super::plans;
use crate::db::grants::HolderKind;
use crate::error::{Error, Result};
use crate::identity::{FIRST_USER, accounts, grants};
use crate::user::User;
use crate::{audit, db};

pub async fn require_owner(connection: &mut AnyConnection, user: &User, table: &str) -> Result<()> {
    match db::reference_tables::owner(connection, table).await? {
        Some(owner) if owner == user.name => Ok(()),
        Some(owner) => Err(Error::Forbidden(format!("the table `{table}` belongs to {owner}"))),
        None => Err(Error::NotFound(format!("there is no table {table:?}"))),
    }
}

/// As [`require_owner`], for giving it to others. An API token can give away only a table that it names.
pub async fn require_say(connection: &mut AnyConnection, user: &User, table: &str) -> Result<()> {
    require_owner(connection, user, table).await?;
    user.require_feed(&table_grant(table))
}

/// For SQL that does not plan, whose error could tell of a table's columns.
pub async fn require_mentioned(connection: &mut AnyConnection, user: &User, sql: &str) -> Result<()> {
    let named = definitions::names_in(connection, sql).await?;
    let tables = db::reference_tables::owners(connection).await?.into_iter().map(|(table, _)| table);
    tables
        .filter(|table| named.contains(&table.to_lowercase()))
        .try_for_each(|table| user.require_feed(&table_grant(&table)))
}

/// A table that has no owner becomes the user's.
pub async fn claim(connection: &mut AnyConnection, user: &User, table: &str) -> Result<()> {
    db::reference_tables::offer_owner(connection, table, &user.name).await?;
    require_owner(connection, user, table).await
}

async fn set_owner(connection: &mut AnyConnection, actor: &str, table: &str, owner: &str) -> sqlx::Result<()> {
    db::reference_tables::set_owner(connection, table, owner).await?;
    audit::record(connection, actor, "set table's owner", &format!("{table}: {owner}"), None).await
}

/// For the city file's table under a deleted one's name. Whoever had that name is given none of the city's rows.
pub async fn reclaim(connection: &mut AnyConnection, actor: &str, table: &str) -> sqlx::Result<()> {
    if db::reference_tables::owner(connection, table).await?.is_some_and(|owner| owner != FIRST_USER) {
        db::history::forget_table(connection, table).await?;
        set_owner(connection, actor, table, FIRST_USER).await?;
    }
    Ok(())
}

/// For the city file's new tables, and for those of a database from before tables had owners.
///
/// Whoever first uploaded a table owns it, or else `admin`. The analysts who wrote the rules that use it may read it.
pub async fn give_owners(connection: &mut AnyConnection) -> anyhow::Result<()> {
    const ACTOR: &str = "the core's start";
    for table in db::reference_tables::without_owners(connection).await? {
        let first = db::audit::setters_of_table(connection, &table).await?.into_iter().next();
        let uploader = db::users::find(connection, &first.unwrap_or_default()).await?;
        let owner = uploader.map_or(FIRST_USER.to_owned(), |account| account.username);
        set_owner(connection, ACTOR, &table, &owner).await?;
        for author in authors_of_rules_using(connection, &table).await?.iter().filter(|author| **author != owner) {
            let account = db::users::find(connection, author).await?;
            if account.is_some_and(|account| account.roles.contains(&Role::Analyst)) {
                grants::give(connection, ACTOR, HolderKind::User, [&table_grant(&table), author], None).await?;
            }
        }
    }
    Ok(())
}

async fn authors_of_rules_using(connection: &mut AnyConnection, table: &str) -> anyhow::Result<BTreeSet<String>> {
    let mut authors = BTreeSet::new();
    for rule in plans::rules_reading(connection, table).await? {
        authors.extend(db::rules::authors(connection, &rule).await?);
        // Such a database credits an approved edit to its approver, and names its author only here.
        let approvals = db::audit::approvals_of_rule(connection, &rule).await?;
        let asker = |subject: &String| Some(subject.strip_suffix(" asked")?.rsplit(' ').next()?.to_owned());
        authors.extend(approvals.iter().filter_map(asker));
    }
    Ok(authors)
}

pub async fn hand_over(store: &Store, user: &User, name: String, owner: String) -> Result<()> {
    let mut transaction = store.write().await?;
    match require_say(&mut transaction, user, &name).await {
        Err(Error::Forbidden(_)) if user.has(Role::Administrator) => {}
        other => other?,
    }
    if !User::from(accounts::require(&mut transaction, &owner).await?).has(Role::Analyst) {
        return Err(Error::invalid(format!("{owner} is not an analyst, and so could not keep the table")));
    }
    set_owner(&mut transaction, &user.name, &name, &owner).await?;
    transaction.commit().await?;
    Ok(())
}
