//! Saves a query once it is known to plan, and deletes one. What either replaces goes to its history.

use std::sync::Arc;

use citypro_model::api::{Editable, NewSavedQuery, SavedQuery};
use citypro_model::name;
use citypro_model::time::{self, instant};
use citypro_sql::pseudonyms::Kinds;
use citypro_store::Store;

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
    if let Some(current) = current.filter(|current| current.settings() != saved.query.settings()) {
        db::history::add_query(&mut transaction, &current).await?;
    }
    match db::saved_queries::put(&mut transaction, &saved).await {
        Err(sqlx::Error::Database(cause)) if cause.is_unique_violation() => {
            return Err(Error::Conflict(format!("someone else shares a query named `{name}`; choose another name")));
        }
        other => other?,
    };
    // A query's own entry names only the view, so this is where its text at that time can be read.
    audit::record(&mut transaction, &owner, "save query", &format!("{name}: {}", saved.query.sql), None).await?;
    transaction.commit().await?;
    Ok(saved.query)
}

pub async fn delete(store: &Store, user: &User, name: &str, expected: &Precondition) -> Result<()> {
    let mut transaction = begin_edit(store).await?;
    let current = db::saved_queries::own(&mut transaction, &user.name, name).await?;
    let current = current.ok_or_else(|| saved::no_such_query(name))?;
    expected.require("query", name, Some(current.settings()))?;
    db::history::add_query(&mut transaction, &current).await?;
    db::saved_queries::delete(&mut transaction, &user.name, name).await?;
    audit::record(&mut transaction, &user.name, "delete query", name, None).await?;
    Ok(transaction.commit().await?)
}
