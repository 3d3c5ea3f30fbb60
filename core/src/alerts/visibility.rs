//! Which alerts a user may see: those of rules whose every feed is granted to them.

use citypro_model::api::Role;
use sqlx::AnyConnection;

use crate::db::alert_search::Visible;
use crate::db::alerts::AlertRecord;
use crate::error::Result;
use crate::user::User;
use crate::{audit, db};

pub async fn visible_to(connection: &mut AnyConnection, user: &User) -> sqlx::Result<Visible> {
    let mut lists = db::versions::feed_lists(connection).await?;
    lists.retain(|feeds| user.may_read_all(feeds));
    // The platform's own alerts are about one feed, or none.
    lists.extend(user.readable_feeds().map(|feed| vec![feed.clone()]));
    lists.push(Vec::new());
    Visible::new(&lists)
}

pub fn feeds_of(records: &[AlertRecord]) -> impl Iterator<Item = &String> {
    records.iter().flat_map(|record| &record.feeds)
}

/// Watching the queue is an operator's job. Anyone else says why they look.
pub fn purpose(user: &User, stated: Option<&str>) -> Result<String> {
    audit::purpose(stated, user.has(Role::Operator).then_some("watching the alert queue"))
}
