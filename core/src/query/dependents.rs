//! What would stop working if a feed, a table or a saved query were deleted.

use citypro_model::api::{Dependents, Kind, table_grant};
use citypro_model::name::mentioned_in;
use citypro_store::Store;

use super::saved;
use crate::db;
use crate::db::saved_queries::StoredQuery;
use crate::error::Result;
use crate::registry::{names, rules, rules_reading, table_owners};
use crate::schemas::VIEWS;
use crate::user::User;

fn add_query(dependents: &mut Dependents, user: &User, StoredQuery { query, reads, .. }: StoredQuery) {
    if query.owner == user.name || (query.shared && user.may_read_all(&reads)) {
        dependents.queries.push(query.name);
    } else {
        dependents.others += 1;
    }
}

pub async fn of_table(store: &Store, user: &User, name: &str) -> Result<Dependents> {
    table_owners::require_owner(&mut *store.reader().await?, user, name).await?;
    readers_of(store, user, name, &table_grant(name)).await
}

pub async fn of_feed(store: &Store, user: &User, name: &str) -> Result<Dependents> {
    let feed = names::require_own(&mut *store.reader().await?, user, Kind::Feed, name).await?.id;
    readers_of(store, user, &feed, &feed).await
}

async fn readers_of(store: &Store, user: &User, name: &str, grant: &String) -> Result<Dependents> {
    let using = rules_reading(&mut *store.reader().await?, name).await?;
    let visible = rules::visible_to(user, store, None).await?.into_iter().map(|rule| rule.name);
    let rules = Vec::from_iter(visible.filter(|rule| using.contains(rule)));
    let mut dependents = Dependents { others: (using.len() - rules.len()) as u64, rules, queries: Vec::new() };
    let all = db::saved_queries::all(&mut *store.reader().await?).await?;
    for saved in all {
        // One from before tables were granted does not list them.
        if saved.reads.contains(grant) || mentioned_in(&saved.query.sql).contains(&name.to_lowercase()) {
            add_query(&mut dependents, user, saved);
        }
    }
    Ok(dependents)
}

pub async fn of_query(store: &Store, user: &User, name: &str) -> Result<Dependents> {
    let own = db::saved_queries::own(&mut *store.reader().await?, &user.name, name).await?;
    let (own, mut dependents) = (own.ok_or_else(|| saved::no_such_query(name))?, Dependents::default());
    let all = db::saved_queries::all(&mut *store.reader().await?).await?;
    for saved in all {
        let words = mentioned_in(&saved.query.sql);
        if saved.query != own && words.contains(VIEWS) && words.contains(&own.name) {
            let meant =
                db::saved_queries::as_named_by(&mut *store.reader().await?, &saved.query.owner, &own.name).await?;
            if meant.is_some_and(|meant| meant.owner == own.owner) {
                add_query(&mut dependents, user, saved);
            }
        }
    }
    Ok(dependents)
}
