//! Whether a user may change a rule or a table: only if every rule that the change reaches reads granted feeds alone.

use citypro_broker::blocking;
use citypro_model::link::Definitions;
use citypro_runner::catalog;
use citypro_store::assignments;

use super::Change;
use crate::error::ApiResult;
use crate::identity::User;

/// Checks the rule of this name, and all that are built on that name, as `change` has them so far. Call it before an
/// edit for what is replaced, and after it for what takes its place.
pub async fn require_feeds_reached(change: &mut Change<'_>, user: &User, name: &str) -> ApiResult<()> {
    let (definitions, name) = (assignments::definitions(change.connection()).await?, name.to_owned());
    let feeds = blocking(move || feeds_reached(&name, &definitions)).await?;
    feeds.iter().try_for_each(|feed| user.require_feed(feed))
}

fn feeds_reached(name: &str, definitions: &Definitions) -> anyhow::Result<Vec<String>> {
    let (catalog, mut reached, mut feeds) = (catalog::build(definitions)?, vec![name], Vec::new());
    let mut unreached = Vec::from_iter(&definitions.rules);
    while let Some(changed) = reached.pop() {
        for (rule, sql) in unreached.extract_if(.., |(rule, sql)| *rule == changed || mentions(sql, changed)) {
            reached.push(rule);
            // A rule that does not plan reads nothing, and the change will be refused for that.
            if let Ok(plan) = citypro_engine::compile(sql, &catalog) {
                feeds.extend(catalog::source_feeds(&plan, definitions));
            }
        }
    }
    Ok(feeds)
}

/// As a whole word. It may take a column for a table of the same name, but misses no table.
fn mentions(sql: &str, name: &str) -> bool {
    let (sql, is_in_word) = (sql.to_ascii_lowercase(), |c: char| c.is_ascii_alphanumeric() || c == '_');
    sql.match_indices(&name.to_ascii_lowercase())
        .any(|(at, found)| !sql[..at].ends_with(is_in_word) && !sql[at + found.len()..].starts_with(is_in_word))
}
