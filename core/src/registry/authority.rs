//! Whether a user may change a rule or a table: only if every rule that the change reaches reads what is granted to them.

use citypro_model::api::table_grant;

use super::{Change, planning};
use crate::error::ApiResult;
use crate::http::storable;
use crate::identity::User;

/// Checks the rule of this name, and all that are built on that name, as `change` has them so far. Call it before an
/// edit for what is replaced, and after it for what takes its place.
pub async fn require_all_reached(change: &mut Change<'_>, user: &User, name: &str) -> ApiResult<()> {
    let (feeds, tables) = planning::read_by_rules_on(change.connection(), &storable(name)).await?;
    feeds.into_iter().chain(tables.iter().map(|table| table_grant(table))).try_for_each(|read| user.require_feed(&read))
}

/// For deleting a rule or replacing a table, which shows nothing of the tables that the rules use.
pub async fn require_feeds_reached(change: &mut Change<'_>, user: &User, name: &str) -> ApiResult<()> {
    let (feeds, _) = planning::read_by_rules_on(change.connection(), &storable(name)).await?;
    feeds.iter().try_for_each(|feed| user.require_feed(feed))
}
