//! The city file's rules.

use std::collections::BTreeSet;

use citypro_model::api::RuleSettings;
use citypro_store::json;
use sqlx::AnyConnection;

use super::conflicts::Conflict;
use super::{ACTOR, entries};
use crate::error::ApiResult;
use crate::http::storable;
use crate::registry::{Change, rules};

const KIND: &str = "rule";

struct Running {
    settings: RuleSettings,
    feeds: Vec<String>,
}

pub async fn apply(change: &mut Change<'_>, name: &str, in_file: &RuleSettings) -> ApiResult<()> {
    let last = last_applied(change.connection(), name).await?;
    if last.as_ref() != Some(in_file) {
        match running(change.connection(), name).await? {
            Some(running) if running.settings != *in_file && Some(&running.settings) != last.as_ref() => {
                let title = format!("The city file replaced an edit of the rule {name}");
                conflict(name, title, Some(running))?.record(change).await?;
            }
            None if last.is_some() => {
                conflict(name, format!("The city file brought back the deleted rule {name}"), None)?
                    .record(change)
                    .await?;
            }
            _ => {}
        }
        rules::put(change, name, in_file, true).await?;
    }
    Ok(entries::record(change.connection(), KIND, name, &json::to_text(in_file)?).await?)
}

/// Deletes the rules that the file named when it was last applied, and no longer does.
pub async fn delete_others(change: &mut Change<'_>, named: &[(String, RuleSettings)]) -> ApiResult<()> {
    let mut others = BTreeSet::from_iter(entries::names(change.connection(), KIND).await?);
    others.extend(rules::from_file(change).await?);
    for (name, _) in named {
        others.remove(name);
    }
    for name in others {
        if let Some(running) = running(change.connection(), &name).await? {
            if last_applied(change.connection(), &name).await?.is_some_and(|last| last != running.settings) {
                let title = format!("The city file deleted the rule {name}, which had been edited");
                conflict(&name, title, Some(running))?.record(change).await?;
            }
            rules::delete(change, &name).await?;
        }
        entries::forget(change.connection(), KIND, &name).await?;
    }
    Ok(())
}

fn conflict(name: &str, title: String, overridden: Option<Running>) -> sqlx::Result<Conflict> {
    let settings = overridden.as_ref().map(|running| json::to_text(&running.settings)).transpose()?;
    let feeds = overridden.map(|running| running.feeds).unwrap_or_default();
    Ok(Conflict { kind: KIND, name: name.into(), title, feeds, overridden: settings })
}

/// A database from before there were entries has the answer in the rule's history.
async fn last_applied(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Option<RuleSettings>> {
    if let Some(settings) = entries::last(connection, KIND, &storable(name)).await? {
        return json::from_text(&settings).map(Some);
    }
    let sql = "SELECT v.settings FROM rule_revisions v JOIN rules r ON r.id = v.rule
               WHERE r.live_name = $1 AND v.actor = $2 ORDER BY v.number DESC LIMIT 1";
    json::from_nullable(sqlx::query_scalar(sql).bind(storable(name)).bind(ACTOR).fetch_optional(connection).await?)
}

async fn running(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Option<Running>> {
    let sql = "SELECT r.settings, v.feeds FROM rules r JOIN rule_versions v ON v.rule = r.id AND v.version = r.version
               WHERE r.live_name = $1";
    let found: Option<(String, String)> = sqlx::query_as(sql).bind(storable(name)).fetch_optional(connection).await?;
    let Some((settings, feeds)) = found else { return Ok(None) };
    Ok(Some(Running { settings: json::from_text(&settings)?, feeds: json::from_text(&feeds)? }))
}
