//! Whether a user may grant something, or change a rule or a table. A change needs the grants of every rule that it reaches.

use citypro_model::api::{Kind, Role, table_grant};
use sqlx::AnyConnection;

use super::change::RegistryChange;
use super::{offers, plans, removals, table_owners};
use crate::db::{self, storable};
use crate::error::{Error, Result};
use crate::user::User;

/// Checks the rule of this name, and all that are built on that name, as `change` has them so far. Call it before an
/// edit for what is replaced, and after it for what takes its place.
pub async fn require_all_reached(change: &mut RegistryChange<'_>, user: &User, name: &str) -> Result<()> {
    let (feeds, tables) = plans::read_by_rules_on(change.connection(), &storable(name)).await?;
    feeds.into_iter().chain(tables.iter().map(|table| table_grant(table))).try_for_each(|read| user.require_feed(&read))
}

/// For deleting a rule or replacing a table, which shows nothing of the tables that the rules use.
pub async fn require_feeds_reached(change: &mut RegistryChange<'_>, user: &User, name: &str) -> Result<()> {
    let (feeds, _) = plans::read_by_rules_on(change.connection(), &storable(name)).await?;
    feeds.iter().try_for_each(|feed| user.require_feed(feed))
}

/// Only a feed's or a dataset's own agency says who may read it, and only a table's owner.
pub async fn require_grantor(connection: &mut AnyConnection, user: &User, feed: &str) -> Result<()> {
    if let Some(table) = feed.strip_prefix(&table_grant("")) {
        user.require(Role::Analyst)?;
        table_owners::require_say(connection, user, table).await?;
        return match db::reference_tables::latest_times(connection).await?.contains_key(table) {
            true => Ok(()),
            false => Err(Error::NotFound(format!("the table `{table}` has been deleted"))),
        };
    }

    removals::require_present(connection, Kind::Feed, feed).await?;
    let dataset = offers::dataset(connection, feed).await?.filter(|dataset| dataset.name() == feed);
    let agency = db::feeds::agency_of(connection, feed).await?.or(dataset.map(|dataset| dataset.at.agency));
    user.require_agency(&agency.ok_or_else(|| Error::NotFound(format!("there is no feed or dataset {feed:?}")))?)
}
