//! The names that rules may use, and which rules use which. Neither question reads the rules that it does not concern.

use std::collections::{BTreeMap, BTreeSet};

use citypro_model::api::RuleSettings;
use citypro_model::link::{Definitions, FeedDefinition, TableVersion};
use citypro_model::name::mentioned_in;
use sqlx::AnyConnection;

use crate::{bulk, json};

/// Every name that this SQL could be using, in lower case, with the first name of each that has been renamed.
pub async fn names_in(connection: &mut AnyConnection, sql: &str) -> sqlx::Result<BTreeSet<String>> {
    let mut words = mentioned_in(sql);
    let aliases = aliases_among(connection, &words).await?;
    words.extend(aliases.values().map(|name| name.to_lowercase()));
    Ok(words)
}

/// To be called whenever a rule's text changes.
pub async fn record_mentions(connection: &mut AnyConnection, rule: &str, sql: &str) -> sqlx::Result<()> {
    forget_mentions(connection, rule).await?;
    let mut words = names_in(connection, sql).await?;
    // So that a rule is among those that a change to its own name reaches.
    words.insert(rule.to_lowercase());
    let insert = "INSERT INTO rule_mentions (rule_name, word) VALUES {rows}";
    bulk::execute(connection, insert, 2, &Vec::from_iter(words), |row, word| row.bind(rule).bind(word)).await
}

pub async fn forget_mentions(connection: &mut AnyConnection, rule: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM rule_mentions WHERE rule_name = $1").bind(rule).execute(connection).await.map(drop)
}

/// The rules of these names, and all that are built on these names, directly or through other rules.
pub async fn rules_reached(connection: &mut AnyConnection, names: &[String]) -> sqlx::Result<Vec<String>> {
    let (mut reached, mut next) = (BTreeSet::new(), names.to_vec());
    while !next.is_empty() {
        let sql = "SELECT rule_name FROM rule_mentions WHERE word IN (VALUES {rows})";
        let users: Vec<(String,)> =
            bulk::fetch(connection, sql, 1, &next, |row, name| row.bind(name.to_lowercase())).await?;
        next = users.into_iter().map(|(user,)| user).filter(|user| reached.insert(user.clone())).collect();
    }
    Ok(reached.into_iter().collect())
}

/// What it takes to plan these rules. It has every feed and table, so that a misspelt one can be suggested.
pub async fn for_planning(connection: &mut AnyConnection, rules: &[String]) -> sqlx::Result<Definitions> {
    let rules = rules_beneath(connection, rules).await?;
    let mut feeds = feeds(connection).await?;
    let removed = sqlx::query_scalar::<_, String>("SELECT id FROM removals WHERE kind = 'feed'");
    for feed in removed.fetch_all(&mut *connection).await? {
        feeds.remove(&feed);
    }
    Ok(Definitions { rules, feeds, tables: tables(connection, |_| true).await?, aliases: aliases(connection).await? })
}

/// Only what these rules' text names, directly or through other rules: an edge has no call to see another agency's
/// lists.
pub async fn for_running(connection: &mut AnyConnection, rules: &[String]) -> sqlx::Result<Definitions> {
    let rules = rules_beneath(connection, rules).await?;
    around(connection, rules).await
}

/// The SQL of some rules, with the feeds and tables that it names.
pub async fn around(connection: &mut AnyConnection, rules: BTreeMap<String, String>) -> sqlx::Result<Definitions> {
    let mut words = BTreeSet::from_iter(rules.values().flat_map(|sql| mentioned_in(sql)));
    let aliases = aliases_among(connection, &words).await?;
    words.extend(aliases.values().map(|name| name.to_lowercase()));
    let is_named = |name: &str| words.contains(&name.to_lowercase());
    let mut feeds = feeds(connection).await?;
    feeds.retain(|name, _| is_named(name));
    Ok(Definitions { rules, feeds, tables: tables(connection, is_named).await?, aliases })
}

async fn aliases(connection: &mut AnyConnection) -> sqlx::Result<BTreeMap<String, String>> {
    let query = sqlx::query_as("SELECT name, id FROM aliases WHERE kind IN ('feed', 'table')");
    query.fetch_all(connection).await.map(BTreeMap::from_iter)
}

async fn aliases_among(
    connection: &mut AnyConnection,
    words: &BTreeSet<String>,
) -> sqlx::Result<BTreeMap<String, String>> {
    let mut aliases = aliases(connection).await?;
    aliases.retain(|alias, _| words.contains(&alias.to_lowercase()));
    Ok(aliases)
}

/// The SQL of these rules and of those that they read.
async fn rules_beneath(connection: &mut AnyConnection, names: &[String]) -> sqlx::Result<BTreeMap<String, String>> {
    let mut words = BTreeSet::from_iter(names.iter().map(|name| name.to_lowercase()));
    let (mut rules, mut next) = (BTreeMap::new(), Vec::from_iter(words.clone()));
    while !next.is_empty() {
        let sql = "SELECT name, settings FROM rules WHERE LOWER(live_name) IN (VALUES {rows})";
        let found: Vec<(String, String)> = bulk::fetch(connection, sql, 1, &next, |row, word| row.bind(word)).await?;
        next.clear();
        for (name, settings) in found {
            let sql = json::from_text::<RuleSettings>(&settings)?.sql;
            next.extend(mentioned_in(&sql).into_iter().filter(|word| words.insert(word.clone())));
            rules.insert(name, sql);
        }
    }
    Ok(rules)
}

async fn feeds(connection: &mut AnyConnection) -> sqlx::Result<BTreeMap<String, FeedDefinition>> {
    let sql =
        "SELECT f.name, f.contract, e.edge FROM feeds f LEFT JOIN feed_edges e ON e.feed = f.name ORDER BY e.edge";
    let mut feeds = BTreeMap::new();
    for (name, contract, edge) in sqlx::query_as::<_, (_, _, Option<String>)>(sql).fetch_all(connection).await? {
        feeds.entry(name).or_insert(FeedDefinition { contract, edges: Vec::new() }).edges.extend(edge);
    }
    Ok(feeds)
}

async fn tables(
    connection: &mut AnyConnection,
    is_wanted: impl Fn(&str) -> bool,
) -> sqlx::Result<BTreeMap<String, Vec<TableVersion>>> {
    let mut names: Vec<String> =
        sqlx::query_scalar("SELECT DISTINCT name FROM reference_tables").fetch_all(&mut *connection).await?;
    names.retain(|name| is_wanted(name));
    let sql = "SELECT name, applies_from, clock_offsets, content FROM reference_tables WHERE name IN (VALUES {rows}) ORDER BY applies_from";
    let mut tables = BTreeMap::<String, Vec<_>>::new();
    let found: Vec<(_, _, String, _)> = bulk::fetch(connection, sql, 1, &names, |row, name| row.bind(name)).await?;
    for (name, applies_from, offsets, rows) in found {
        tables.entry(name).or_default().push(TableVersion {
            applies_from,
            clock_offsets: json::from_text(&offsets)?,
            rows,
        });
    }
    Ok(tables)
}
