//! What a change expects to find, so that it overwrites nothing that its author has not seen.

use citypro_model::api::{Editable, Tagged};
use citypro_store::{Counter, Store, Transaction};
use serde_json::Value;

use crate::error::{Error, Result};

/// HTTP's two conditions, each a list of versions or `*`. With neither, a change goes ahead whatever it finds.
#[derive(Default)]
pub struct Precondition {
    pub if_match: Option<String>,
    pub if_none_match: Option<String>,
}

impl Precondition {
    /// `current` must be read in the change's own transaction, under a lock that every such change takes.
    pub fn require(&self, kind: &str, name: &str, current: Option<Value>) -> Result<()> {
        let etag = current.as_ref().map(etag_of);
        let is_listed = |list: &String| {
            etag.as_ref().is_some_and(|etag| list.split(',').map(str::trim).any(|own| own == "*" || own == etag))
        };
        let failure = if self.if_none_match.as_ref().is_some_and(is_listed) {
            "exists already"
        } else if self.if_match.as_ref().is_none_or(is_listed) {
            return Ok(());
        } else if current.is_some() {
            "has been changed since you read it"
        } else {
            "no longer exists"
        };
        Err(Error::PreconditionFailed(format!("the {kind} `{name}` {failure}")))
    }
}

/// For what the registry's lock does not cover.
pub async fn begin_edit(store: &Store) -> sqlx::Result<Transaction> {
    let mut transaction = store.write().await?;
    Counter::Edits.raise(&mut transaction, 0).await?;
    Ok(transaction)
}

/// A hash, so that it needs no storing, and saving the same settings again disturbs nobody.
pub fn etag_of(settings: &Value) -> String {
    format!("\"{}\"", &blake3::hash(settings.to_string().as_bytes()).to_hex()[..16])
}

pub fn tagged<T: Editable>(item: T) -> Tagged<T> {
    Tagged { etag: etag_of(&item.settings()), item }
}
