//! Refuses a route that would be saved and then never send.

use std::collections::BTreeMap;

use citypro_model::api::{PLATFORM_RULES, RouteSettings};
use citypro_model::name::did_you_mean;
use sqlx::AnyConnection;

use crate::db;
use crate::error::{Error, Result};
use crate::user::User;

/// The platform's alerts that an operator can see without a grant.
const OF_NO_FEED: [&str; 3] = ["platform.edge_unreachable", "platform.route_failing", "platform.storage_failing"];

pub async fn check(connection: &mut AnyConnection, RouteSettings { reader, rules, .. }: &RouteSettings) -> Result<()> {
    let account = db::users::find(connection, reader).await?;
    let user = User::from(account.ok_or_else(|| Error::invalid(format!("`reader`: there is no user {reader:?}")))?);
    let refusal = |cause: &str| Err(Error::invalid(format!("`reader`: {reader} {cause}")));
    if !user.may_read_all(&[]) {
        return refusal("is disabled, or is neither an operator nor an analyst, so nothing would be sent");
    }

    let live = db::rules::live(connection, None).await?.into_iter().map(|rule| (rule.name, rule.feeds));
    let feeds_of = BTreeMap::from_iter(live.chain(PLATFORM_RULES.map(|name| (name.to_owned(), Vec::new()))));
    for rule in rules {
        let Some(feeds) = feeds_of.get(rule) else {
            let hint = did_you_mean(rule, feeds_of.keys().map(String::as_str));
            return Err(Error::invalid(format!("`rules`: there is no rule {rule:?}{hint}")));
        };
        if let Some(feed) = feeds.iter().find(|feed| !user.may_read(feed)) {
            return refusal(&format!("is not granted `{feed}`, so no alert of `{rule}` would be sent"));
        }
    }
    let needs_a_feed = rules.is_empty() || rules.iter().any(|rule| !OF_NO_FEED.contains(&rule.as_str()));
    if needs_a_feed && user.readable_feeds().next().is_none() && !db::feeds::names(connection).await?.is_empty() {
        return refusal("is granted no feed, so these alerts would not be sent");
    }
    Ok(())
}
