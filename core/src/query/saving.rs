//! Saves a query once it is known to plan, and deletes one. What either replaces goes to its history.

use std::sync::Arc;

use citypro_model::api::{Editable, NewSavedQuery, SavedQuery};
use citypro_model::name;
use citypro_model::time::{self, instant};
use citypro_sql::pseudonyms::Kinds;
use citypro_store::Store;
use sqlx::AnyConnection;

use super::catalog::fields_of;
use super::inquiry::Inquiry;
use super::saved;
use super::service::Queries;
use super::sql::Sql;
use crate::db::saved_queries::StoredQuery;
use crate::error::{Error, Result};
use crate::precondition::{Precondition, begin_edit};
use crate::user::User;
use crate::{audit, db};

pub async fn save(
    queries: &Arc<Queries>,
    user: User,
    name: String,
    NewSavedQuery { sql, description, shared }: NewSavedQuery,
    expected: &Precondition,
) -> Result<SavedQuery> {
    name::check("a query", &name).map_err(Error::invalid)?;
    let (name, owner) = (name.to_lowercase(), user.name.clone());
    let (inquiry, text) = (Inquiry::without_reading(queries, user), Sql::text(sql.clone()));
    let (schema, reads) = queries.run(async move { inquiry.describe(&text).await }).await?;
    let query = SavedQuery {
        name: name.clone(),
        owner: owner.clone(),
        sql,
        description,
        shared,
        saved_at: instant(time::now()),
    };
    let saved = StoredQuery { query, fields: fields_of(&schema, &Kinds::new()), reads };

    let mut transaction = begin_edit(&queries.store).await?;
    let current = db::saved_queries::own(&mut transaction, &owner, &name).await?;
    expected.require("query", &name, current.as_ref().map(Editable::settings))?;
    save_within(&mut transaction, &owner, &saved).await?;
    transaction.commit().await?;
    Ok(saved.query)
}

pub async fn save_within(connection: &mut AnyConnection, actor: &str, saved: &StoredQuery) -> Result<()> {
    let SavedQuery { owner, name, sql, .. } = &saved.query;
    let current = db::saved_queries::own(connection, owner, name).await?;
    if let Some(current) = current.filter(|current| current.settings() != saved.query.settings()) {
        db::history::add_query(connection, &current).await?;
    }
    match db::saved_queries::put(connection, saved).await {
        Err(sqlx::Error::Database(cause)) if cause.is_unique_violation() => {
            return Err(Error::Conflict(format!("someone else shares a query named `{name}`; choose another name")));
        }
        other => other?,
    };
    // A query's own entry names only the view, so this is where its text at that time can be read.
    Ok(audit::record(connection, actor, "save query", &format!("{name}: {sql}"), None).await?)
}

pub async fn delete(store: &Store, user: &User, name: &str, expected: &Precondition) -> Result<()> {
    let mut transaction = begin_edit(store).await?;
    let current = db::saved_queries::own(&mut transaction, &user.name, name).await?;
    let current = current.ok_or_else(|| saved::no_such_query(name))?;
    expected.require("query", name, Some(current.settings()))?;
    delete_within(&mut transaction, &user.name, &current).await?;
    Ok(transaction.commit().await?)
}

pub async fn delete_within(connection: &mut AnyConnection, actor: &str, query: &SavedQuery) -> sqlx::Result<()> {
    db::history::add_query(connection, query).await?;
    db::saved_queries::delete(connection, &query.owner, &query.name).await?;
    audit::record(connection, actor, "delete query", &query.name, None).await
}
