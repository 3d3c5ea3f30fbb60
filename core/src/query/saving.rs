//! Saves a query once it is known to plan.

use std::sync::Arc;

use citypro_model::api::{NewSavedQuery, SavedQuery};
use citypro_model::name;
use citypro_model::time::{self, instant};
use citypro_sql::pseudonyms::Kinds;

use super::catalog::fields_of;
use super::inquiry::Inquiry;
use super::service::Queries;
use super::sql::Sql;
use crate::db::saved_queries::StoredQuery;
use crate::error::{Error, Result};
use crate::user::User;
use crate::{audit, db};

pub async fn save(
    queries: &Arc<Queries>,
    user: User,
    name: String,
    NewSavedQuery { sql, description, shared }: NewSavedQuery,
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

    let mut transaction = queries.store.write().await?;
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
