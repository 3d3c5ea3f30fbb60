//! What edges and workers are to run. The core writes it; the core and the cluster read it.

use std::collections::HashSet;

use citypro_model::api::RuleSettings;
use citypro_model::link::{AssignedRule, Assignment, Definitions, FeedDefinition, RuleReport, TableVersion};
use citypro_model::name::changes_feed;
use citypro_model::result::RuleVersion;
use sqlx::AnyConnection;

use crate::{Counter, Store, json};

/// The rules of one edge, or with `None` those of the cluster. Nothing if `known_revision` is still current.
pub async fn changed_since(
    store: &Store,
    edge: Option<&str>,
    known_revision: Option<i64>,
) -> sqlx::Result<Option<Assignment>> {
    let mut snapshot = store.snapshot().await?;
    let revision = Counter::Registry.current(&mut snapshot).await?;
    if Some(revision) == known_revision {
        return Ok(None);
    }
    let sql = "SELECT r.name, r.id, r.version, v.start FROM rules r
               JOIN rule_versions v ON v.rule = r.id AND v.version = r.version
               WHERE r.live_name IS NOT NULL AND COALESCE(v.edge, '') = $1 ORDER BY r.name";
    let rows: Vec<(String, String, i64, String)> =
        sqlx::query_as(sql).bind(edge.unwrap_or_default()).fetch_all(&mut *snapshot).await?;
    let rules = rows.into_iter().map(|(name, id, version, start)| {
        Ok(AssignedRule { name, rule: RuleVersion { id, version: version as u32 }, start: json::from_text(&start)? })
    });
    let rules = rules.collect::<sqlx::Result<Vec<_>>>()?;
    let definitions = mentioned_by(&rules, definitions(&mut snapshot).await?);
    Ok(Some(Assignment { revision, definitions, rules }))
}

/// Keeps only what the rules' text names, directly or through other rules: an edge has no call to see another
/// agency's lists.
fn mentioned_by(rules: &[AssignedRule], mut all: Definitions) -> Definitions {
    let mut kept = Definitions::default();
    let mut words: HashSet<String> = HashSet::new();
    let mut next: Vec<_> = rules.iter().filter_map(|rule| all.rules.remove_entry(&rule.name)).collect();
    while !next.is_empty() {
        for (name, sql) in next {
            let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
            words.extend(sql.split(|c| !is_in_name(c)).chain(sql.split('"')).map(str::to_lowercase));
            kept.rules.insert(name, sql);
        }
        next = all.rules.extract_if(.., |name, _| words.contains(&name.to_lowercase())).collect();
    }
    let is_named = |name: &str| words.contains(&name.to_lowercase());
    kept.tables = all.tables.into_iter().filter(|(name, _)| is_named(name)).collect();
    kept.feeds = all.feeds.into_iter().filter(|(name, _)| is_named(name) || is_named(&changes_feed(name))).collect();
    kept
}

pub async fn definitions(connection: &mut AnyConnection) -> sqlx::Result<Definitions> {
    let mut definitions = Definitions::default();

    let sql =
        "SELECT f.name, f.contract, e.edge FROM feeds f LEFT JOIN feed_edges e ON e.feed = f.name ORDER BY e.edge";
    for (name, contract, edge) in
        sqlx::query_as::<_, (String, String, Option<String>)>(sql).fetch_all(&mut *connection).await?
    {
        definitions.feeds.entry(name).or_insert(FeedDefinition { contract, edges: Vec::new() }).edges.extend(edge);
    }

    let sql = "SELECT name, applies_from, content FROM reference_tables ORDER BY applies_from";
    for (name, applies_from, rows) in sqlx::query_as(sql).fetch_all(&mut *connection).await? {
        definitions.tables.entry(name).or_default().push(TableVersion { applies_from, rows });
    }

    let sql = "SELECT name, settings FROM rules WHERE live_name IS NOT NULL";
    for (name, settings) in sqlx::query_as::<_, (String, String)>(sql).fetch_all(connection).await? {
        definitions.rules.insert(name, json::from_text::<RuleSettings>(&settings)?.sql);
    }
    Ok(definitions)
}

/// Records how rules are faring. A host can speak only for the rules that are placed on it.
pub async fn record_health(
    connection: &mut AnyConnection,
    edge: Option<&str>,
    reports: &[RuleReport],
) -> sqlx::Result<()> {
    for RuleReport { rule, health } in reports {
        sqlx::query(
            "UPDATE rule_versions SET health = $3 WHERE rule = $1 AND version = $2 AND COALESCE(edge, '') = $4",
        )
        .bind(&rule.id)
        .bind(i64::from(rule.version))
        .bind(json::to_text(health)?)
        .bind(edge.unwrap_or_default())
        .execute(&mut *connection)
        .await?;
    }
    Ok(())
}
