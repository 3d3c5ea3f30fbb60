//! Whether a user may change a rule or a table: only if every rule that the change reaches reads granted feeds alone.

use super::{Change, planning};
use crate::error::ApiResult;
use crate::http::storable;
use crate::identity::User;

/// Checks the rule of this name, and all that are built on that name, as `change` has them so far. Call it before an
/// edit for what is replaced, and after it for what takes its place.
pub async fn require_feeds_reached(change: &mut Change<'_>, user: &User, name: &str) -> ApiResult<()> {
    let feeds = planning::feeds_built_on(change.connection(), &storable(name)).await?;
    feeds.iter().try_for_each(|feed| user.require_feed(feed))
}
