//! Rules, as people name and edit them. [`planning`](super::planning) gives them their versions.

use std::collections::HashMap;

use citypro_crypto::random::random_hex;
use citypro_model::api::{Editable, Rule, RuleRevision, RuleSettings};
use citypro_store::{Store, definitions};
use serde_json::Value;

use super::change::RegistryChange;
use super::requests::{self, Subject};
use super::rule_health;
use crate::db;
use crate::error::{Error, Result};
use crate::user::User;

pub async fn put(
    change: &mut RegistryChange<'_>,
    name: &str,
    settings: &RuleSettings,
    is_from_file: bool,
) -> Result<()> {
    change.claim_name("a rule", name).await?;
    if db::rules::put(change.connection(), &random_hex(8)?, name, settings, is_from_file).await? {
        let RegistryChange { actor, approved_by, .. } = *change;
        db::rules::add_revision(change.connection(), name, actor, approved_by).await?;
        requests::outdate(change, Subject::Rule(name), "has been changed").await?;
        definitions::record_mentions(change.connection(), name, &settings.sql).await?;
        change.record_text("set rule", name, &settings.sql).await
    } else {
        Ok(())
    }
}

/// What the rule's version is of.
pub async fn settings(change: &mut RegistryChange<'_>, name: &str) -> sqlx::Result<Option<Value>> {
    Ok(db::rules::live(change.connection(), Some(name)).await?.first().map(Editable::settings))
}

pub async fn delete(change: &mut RegistryChange<'_>, name: &str) -> Result<()> {
    if !db::rules::delete(change.connection(), name).await? {
        return Err(no_such_rule(name));
    }
    definitions::forget_mentions(change.connection(), name).await?;
    requests::outdate(change, Subject::Rule(name), "has been deleted").await?;
    change.record("delete rule", name).await
}

fn no_such_rule(name: &str) -> Error {
    Error::NotFound(format!("there is no rule {name:?}"))
}

/// The rule of this name, or every rule.
async fn describe(store: &Store, name: Option<&str>) -> sqlx::Result<Vec<Rule>> {
    let mut connection = store.reader().await?;
    let rules = db::rules::live(&mut connection, name).await?;
    let conditions = rule_health::conditions(&mut connection, name).await?;
    let mut health = HashMap::<_, _>::from_iter(conditions.into_iter().map(|own| (own.name, own.health)));
    Ok(rules.into_iter().map(|rule| Rule { health: health.remove(&rule.name).flatten(), ..rule }).collect())
}

/// A rule's text can tell as much as its alerts do. It is for those who may see them, and for its feeds' agencies.
pub async fn visible_to(user: &User, store: &Store, name: Option<&str>) -> sqlx::Result<Vec<Rule>> {
    let mut own = db::feeds::all(&mut *store.reader().await?).await?;
    own.retain(|feed| user.administers(&feed.agency));
    let mut rules = describe(store, name).await?;
    rules.retain(|rule| user.may_read_all(&rule.feeds) || own.iter().any(|feed| rule.feeds.contains(&feed.name)));
    for rule in rules.iter_mut().filter(|rule| !user.may_read_all(&rule.feeds)) {
        // The cause of a fault may quote a row.
        if let Some(cause) = rule.health.as_mut().and_then(|health| health.degraded.as_mut()) {
            *cause = "the cause is shown to those who are granted its feeds".into();
        }
    }
    Ok(rules)
}

pub async fn require_visible(user: &User, store: &Store, name: &str) -> Result<Rule> {
    visible_to(user, store, Some(name)).await?.pop().ok_or_else(|| no_such_rule(name))
}

/// But for the edits that name a feed which is not granted to the user.
pub async fn history(user: &User, store: &Store, name: &str) -> Result<Vec<RuleRevision>> {
    require_visible(user, store, name).await?;
    let mut connection = store.reader().await?;
    let mut closed = db::feeds::names(&mut connection).await?;
    closed.retain(|feed| !user.may_read(feed));
    let mut shown = Vec::new();
    for revision in db::rules::revisions(&mut connection, name).await? {
        let named = definitions::names_in(&mut connection, &revision.settings.sql).await?;
        if !closed.iter().any(|feed| named.contains(&feed.to_lowercase())) {
            shown.push(revision);
        }
    }
    Ok(shown)
}
