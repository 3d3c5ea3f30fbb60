//! Names of agencies, edges, feeds, rules, tables and layers.

use std::collections::BTreeSet;

const MAX_NAME_BYTES: usize = 64;
const CHANGES_SUFFIX: &str = "_changes";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "{name:?} cannot name {kind}: use up to {MAX_NAME_BYTES} letters, digits, `_` or `-`, starting with a letter or digit"
)]
pub struct InvalidName {
    kind: String,
    name: String,
}

/// Names become topics, folders, URLs and SQL tables, so they keep to what is safe in all four.
pub fn check(kind: &str, name: &str) -> Result<(), InvalidName> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= MAX_NAME_BYTES
        && name.chars().all(is_allowed)
    {
        return Ok(());
    }
    Err(InvalidName { kind: kind.into(), name: name.into() })
}

/// The candidate that `wanted` is most likely a misspelling of.
pub fn closest<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wanted = wanted.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&wanted, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// "; did you mean `x`?", or nothing when no candidate is close.
pub fn did_you_mean<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    closest(wanted, candidates).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
}

/// The name under which rules read the revisions of a feed with `on_repeat = "update"`.
pub fn changes_feed(feed: &str) -> String {
    format!("{feed}{CHANGES_SUFFIX}")
}

/// Every name that this SQL could be using, in lower case. It may take a column for a table, but misses no table.
pub fn mentioned_in(sql: &str) -> BTreeSet<String> {
    let sql = sql.to_lowercase();
    // A hyphen is part of a quoted name, and a minus sign anywhere else.
    let runs = sql.split(|c: char| !(c.is_ascii_alphanumeric() || c == '_' || c == '-'));
    let words = runs.flat_map(|run| run.split('-').chain([run]));
    let names = words.flat_map(|word| word.strip_suffix(CHANGES_SUFFIX).into_iter().chain([word]));
    names.filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len())).map(str::to_owned).collect()
}
