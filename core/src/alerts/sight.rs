//! Which alerts a user may see: those of rules whose every feed is granted to them.

use citypro_store::json;
use sqlx::AnyConnection;

use crate::audit;
use crate::error::ApiResult;
use crate::identity::{Role, User};

/// A condition on the table `alerts` or `results`.
pub async fn condition(connection: &mut AnyConnection, user: &User) -> sqlx::Result<String> {
    let lists: Vec<String> =
        sqlx::query_scalar("SELECT DISTINCT feeds FROM rule_versions").fetch_all(connection).await?;
    // The platform's own alerts are about one feed, or none.
    let mut visible = Vec::from_iter(user.readable_feeds().map(|feed| format!("'[\"{feed}\"]'")));
    visible.push("'[]'".to_owned());
    for list in lists {
        if user.may_read_all(&json::from_text::<Vec<String>>(&list)?) {
            // Feeds' names have no quotes, and the list holds only names that are granted.
            visible.push(format!("'{list}'"));
        }
    }
    Ok(format!("feeds IN ({})", visible.join(", ")))
}

/// Watching the queue is an operator's job. Anyone else says why they look.
pub fn purpose(user: &User, stated: Option<&str>) -> ApiResult<String> {
    audit::purpose(stated, user.has(Role::Operator).then_some("watching the alert queue"))
}
