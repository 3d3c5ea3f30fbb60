//! The city file's rules.

use std::collections::BTreeSet;

use citypro_model::api::{Rule, RuleSettings};
use citypro_store::json;
use sqlx::AnyConnection;

use super::conflicts::ACTOR;
use crate::db;
use crate::db::city_file::Conflict;
use crate::error::Result;
use crate::registry::{RegistryChange, rules};

const KIND: &str = "rule";

pub async fn apply(change: &mut RegistryChange<'_>, name: &str, in_file: &RuleSettings) -> Result<()> {
    let last = last_applied(change.connection(), name).await?;
    if last.as_ref() != Some(in_file) {
        match running(change.connection(), name).await? {
            Some(running) if running.settings != *in_file && Some(&running.settings) != last.as_ref() => {
                let title = format!("The city file replaced an edit of the rule {name}");
                note_conflict(change, name, title, Some(running)).await?;
            }
            None if last.is_some() => {
                note_conflict(change, name, format!("The city file brought back the deleted rule {name}"), None)
                    .await?;
            }
            _ => {}
        }
        rules::put(change, name, in_file, true).await?;
    }
    Ok(db::city_file::record(change.connection(), KIND, name, &json::to_text(in_file)?).await?)
}

/// Deletes the rules that the file named when it was last applied, and no longer does.
pub async fn delete_others(change: &mut RegistryChange<'_>, named: &[(String, RuleSettings)]) -> Result<()> {
    let mut others = BTreeSet::from_iter(db::city_file::names(change.connection(), KIND).await?);
    others.extend(db::rules::names_from_file(change.connection()).await?);
    for (name, _) in named {
        others.remove(name);
    }
    for name in others {
        if let Some(running) = running(change.connection(), &name).await? {
            if last_applied(change.connection(), &name).await?.is_some_and(|last| last != running.settings) {
                let title = format!("The city file deleted the rule {name}, which had been edited");
                note_conflict(change, &name, title, Some(running)).await?;
            }
            rules::delete(change, &name).await?;
        }
        db::city_file::forget(change.connection(), KIND, &name).await?;
    }
    Ok(())
}

async fn note_conflict(
    change: &mut RegistryChange<'_>,
    name: &str,
    title: String,
    overridden: Option<Rule>,
) -> sqlx::Result<()> {
    let settings = overridden.as_ref().map(|running| json::to_text(&running.settings)).transpose()?;
    let feeds = overridden.map(|running| running.feeds).unwrap_or_default();
    let conflict = Conflict { kind: KIND.into(), name: name.into(), title, feeds, overridden: settings };
    db::city_file::add_conflict(change.connection(), &conflict).await
}

/// A database from before there were entries has the answer in the rule's history.
async fn last_applied(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Option<RuleSettings>> {
    if let Some(settings) = db::city_file::last(connection, KIND, name).await? {
        return json::from_text(&settings).map(Some);
    }
    db::rules::last_settings_by(connection, name, ACTOR).await
}

async fn running(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Option<Rule>> {
    Ok(db::rules::live(connection, Some(name)).await?.pop())
}
