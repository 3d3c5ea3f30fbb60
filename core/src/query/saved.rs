//! Saved queries, which are also views. A name is its owner's own; a shared one's is city-wide too.

use citypro_model::api::SavedQuery;
use citypro_store::Store;

use crate::db;
use crate::db::saved_queries::StoredQuery;
use crate::error::Error;
use crate::user::User;

/// The user's own come first.
pub async fn visible_to(store: &Store, user: &User) -> sqlx::Result<Vec<StoredQuery>> {
    let mut all = db::saved_queries::own_and_shared(store, &user.name).await?;
    all.retain(|saved| saved.query.owner == user.name || user.may_read_all(&saved.reads));
    Ok(all)
}

pub async fn find(store: &Store, user: &User, name: &str) -> sqlx::Result<Option<SavedQuery>> {
    Ok(visible_to(store, user)
        .await?
        .into_iter()
        .map(|saved| saved.query)
        .find(|query| query.name.eq_ignore_ascii_case(name)))
}

pub fn no_such_query(name: &str) -> Error {
    Error::NotFound(format!("you have saved no query {name:?}"))
}
