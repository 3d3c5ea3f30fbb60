//! Who may read a feed, a dataset under its name `AGENCY.NAME`, or a table under `public.NAME`.
//!
//! Only a feed's or a dataset's own agency says, and only a table's owner.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use citypro_model::api::{Grant, GrantTerms, GroupGrant, List, Role, table_grant};
use citypro_model::time::{self, instant};
use sqlx::{AnyConnection, AssertSqlSafe};
use utoipa_axum::routes;

use super::{User, accounts, groups};
use crate::error::{ApiError, ApiResult};
use crate::federation::offers;
use crate::http::{Body, Routes, storable};
use crate::registry::table_owners;
use crate::{Core, audit};

pub fn routes() -> Routes {
    let of_users = Routes::new().routes(routes!(list_grants)).routes(routes!(grant, revoke));
    of_users.routes(routes!(list_group_grants)).routes(routes!(grant_to_group, revoke_from_group))
}

/// A kind of holder, as the store and the audit log name it.
#[derive(Clone, Copy)]
pub(super) struct Holders {
    table: &'static str,
    column: &'static str,
    title: &'static str,
}

const USERS: Holders = Holders { table: "grants", column: "username", title: "" };
pub(super) const GROUPS: Holders = Holders { table: "group_grants", column: "group_name", title: "the group " };

struct Stored {
    holder: String,
    granted_by: String,
    granted_at: DateTime<Utc>,
    until: Option<DateTime<Utc>>,
}

impl Stored {
    fn is_in_force(&self) -> bool {
        self.until.is_none_or(|until| until > instant(time::now()))
    }
}

impl Holders {
    async fn list(self, connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Vec<Stored>> {
        let Self { table, column, .. } = self;
        let sql = format!("SELECT {column}, granted_by, granted_at, ends_at FROM {table} WHERE feed = $1 ORDER BY 1");
        let rows = sqlx::query_as(AssertSqlSafe(sql)).bind(feed).fetch_all(connection).await?;
        let stored = |(holder, granted_by, at, until): (_, _, _, Option<i64>)| Stored {
            holder,
            granted_by,
            granted_at: instant(at),
            until: until.map(instant),
        };
        Ok(rows.into_iter().map(stored).collect())
    }

    async fn give(
        self,
        connection: &mut AnyConnection,
        actor: &str,
        [feed, holder]: [&str; 2],
        until: Option<DateTime<Utc>>,
    ) -> sqlx::Result<()> {
        let Self { table, column, title } = self;
        let sql = format!(
            "INSERT INTO {table} ({column}, feed, granted_by, granted_at, ends_at) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT ({column}, feed) DO UPDATE SET granted_by = $3, granted_at = $4, ends_at = $5
             WHERE COALESCE({table}.ends_at, 0) <> COALESCE(excluded.ends_at, 0)"
        );
        let upsert = sqlx::query(AssertSqlSafe(sql)).bind(holder).bind(feed).bind(actor).bind(time::now());
        if upsert.bind(until.map(|until| until.timestamp_micros())).execute(&mut *connection).await?.rows_affected()
            == 1
        {
            let end = until.map(|until| until.format(", until %F %T UTC").to_string()).unwrap_or_default();
            audit::record(connection, actor, "grant feed", &format!("{feed} to {title}{holder}{end}"), None).await?;
        }
        Ok(())
    }

    pub(super) async fn take(
        self,
        connection: &mut AnyConnection,
        actor: &str,
        [feed, holder]: [&str; 2],
    ) -> ApiResult<()> {
        let Self { table, column, title } = self;
        let delete = sqlx::query(AssertSqlSafe(format!("DELETE FROM {table} WHERE {column} = $1 AND feed = $2")));
        if delete.bind(storable(holder)).bind(feed).execute(&mut *connection).await?.rows_affected() == 0 {
            return Err(ApiError::NotFound(format!("the feed `{feed}` is not granted to {title}{holder:?}")));
        }
        Ok(audit::record(connection, actor, "revoke feed", &format!("{feed} from {title}{holder}"), None).await?)
    }
}

pub async fn give(
    connection: &mut AnyConnection,
    actor: &str,
    feed: &str,
    username: &str,
    until: Option<DateTime<Utc>>,
) -> sqlx::Result<()> {
    USERS.give(connection, actor, [feed, username], until).await
}

async fn require_owner(connection: &mut AnyConnection, user: &User, feed: &str) -> ApiResult<()> {
    if let Some(table) = feed.strip_prefix(&table_grant("")) {
        user.require(Role::Analyst)?;
        return table_owners::require_say(connection, user, table).await;
    }
    let query = sqlx::query_scalar::<_, String>("SELECT agency FROM feeds WHERE name = $1").bind(storable(feed));
    let dataset = offers::dataset(connection, feed).await?.filter(|dataset| dataset.name() == feed);
    let agency = query.fetch_optional(connection).await?.or(dataset.map(|dataset| dataset.at.agency));
    user.require_agency(&agency.ok_or_else(|| ApiError::NotFound(format!("there is no feed or dataset {feed:?}")))?)
}

fn end_of(terms: Option<GrantTerms>) -> ApiResult<Option<DateTime<Utc>>> {
    match (terms.unwrap_or_default().until, instant(time::now())) {
        (Some(until), now) if until <= now => {
            Err(ApiError::invalid(now.format("`until` has passed: the core's clock says %F %T UTC")))
        }
        (until, _) => Ok(until),
    }
}

/// The users who are granted a feed of your agency, or a table of yours, and whether each can really read it
#[utoipa::path(get, path = "/feeds/{name}/grants", tag = "people",
    security(("token" = ["agency_administrator"]), ("token" = ["analyst"])),
    params(("name" = String, Path)), responses((status = OK, body = List<Grant>)))]
async fn list_grants(
    State(core): State<Arc<Core>>,
    user: User,
    Path(feed): Path<String>,
) -> ApiResult<Json<List<Grant>>> {
    let (mut snapshot, mut items) = (core.store.snapshot().await?, Vec::new());
    require_owner(&mut snapshot, &user, &feed).await?;
    for grant in USERS.list(&mut snapshot, &feed).await? {
        let can_read = grant.is_in_force() && accounts::require(&mut snapshot, &grant.holder).await?.can_read(&feed);
        let Stored { holder: username, granted_by, granted_at, until } = grant;
        items.push(Grant { username, granted_by, granted_at, until, can_read });
    }
    Ok(Json(List { items }))
}

/// Let an operator or an analyst read a feed of your agency, a dataset as `AGENCY.NAME`, or your table as `public.NAME`
#[utoipa::path(put, path = "/feeds/{name}/grants/{username}", tag = "people",
    security(("token" = ["agency_administrator"]), ("token" = ["analyst"])),
    params(("name" = String, Path), ("username" = String, Path)), request_body = Option<GrantTerms>, responses((status = NO_CONTENT)))]
async fn grant(
    State(core): State<Arc<Core>>,
    user: User,
    Path((feed, username)): Path<(String, String)>,
    Body(terms): Body<Option<GrantTerms>>,
) -> ApiResult<StatusCode> {
    let mut transaction = core.store.write().await?;
    require_owner(&mut transaction, &user, &feed).await?;
    accounts::require(&mut transaction, &username).await?;
    USERS.give(&mut transaction, &user.name, [&feed, &username], end_of(terms)?).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Take a grant away from a user, open streams included
#[utoipa::path(delete, path = "/feeds/{name}/grants/{username}", tag = "people",
    security(("token" = ["agency_administrator"]), ("token" = ["analyst"])),
    params(("name" = String, Path), ("username" = String, Path)), responses((status = NO_CONTENT)))]
async fn revoke(
    State(core): State<Arc<Core>>,
    user: User,
    Path((feed, username)): Path<(String, String)>,
) -> ApiResult<StatusCode> {
    take_away(&core, &user, USERS, [&feed, &username]).await
}

async fn take_away(core: &Core, user: &User, holders: Holders, [feed, holder]: [&str; 2]) -> ApiResult<StatusCode> {
    let mut transaction = core.store.write().await?;
    require_owner(&mut transaction, user, feed).await?;
    holders.take(&mut transaction, &user.name, [feed, holder]).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The groups that are granted a feed of your agency, or a table of yours, and who in each can really read it
#[utoipa::path(get, path = "/feeds/{name}/group-grants", tag = "people",
    security(("token" = ["agency_administrator"]), ("token" = ["analyst"])),
    params(("name" = String, Path)), responses((status = OK, body = List<GroupGrant>)))]
async fn list_group_grants(
    State(core): State<Arc<Core>>,
    user: User,
    Path(feed): Path<String>,
) -> ApiResult<Json<List<GroupGrant>>> {
    let mut snapshot = core.store.snapshot().await?;
    require_owner(&mut snapshot, &user, &feed).await?;
    let grants = GROUPS.list(&mut snapshot, &feed).await?;
    let accounts = if grants.is_empty() { Vec::new() } else { accounts::all(&mut snapshot).await? };
    let describe = |grant: Stored| {
        let members = accounts.iter().filter(|account| grant.is_in_force() && account.groups.contains(&grant.holder));
        let readers =
            members.filter(|account| account.can_read(&feed)).map(|account| account.username.clone()).collect();
        GroupGrant {
            group: grant.holder,
            granted_by: grant.granted_by,
            granted_at: grant.granted_at,
            until: grant.until,
            readers,
        }
    };
    Ok(Json(List { items: grants.into_iter().map(describe).collect() }))
}

/// Let a group's members read, whoever they come to be
#[utoipa::path(put, path = "/feeds/{name}/group-grants/{group}", tag = "people",
    security(("token" = ["agency_administrator"]), ("token" = ["analyst"])),
    params(("name" = String, Path), ("group" = String, Path)), request_body = Option<GrantTerms>, responses((status = NO_CONTENT)))]
async fn grant_to_group(
    State(core): State<Arc<Core>>,
    user: User,
    Path((feed, group)): Path<(String, String)>,
    Body(terms): Body<Option<GrantTerms>>,
) -> ApiResult<StatusCode> {
    let mut transaction = core.store.write().await?;
    require_owner(&mut transaction, &user, &feed).await?;
    groups::require(&mut transaction, &group).await?;
    GROUPS.give(&mut transaction, &user.name, [&feed, &group], end_of(terms)?).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Take a grant away from a group
#[utoipa::path(delete, path = "/feeds/{name}/group-grants/{group}", tag = "people",
    security(("token" = ["agency_administrator"]), ("token" = ["analyst"])),
    params(("name" = String, Path), ("group" = String, Path)), responses((status = NO_CONTENT)))]
async fn revoke_from_group(
    State(core): State<Arc<Core>>,
    user: User,
    Path((feed, group)): Path<(String, String)>,
) -> ApiResult<StatusCode> {
    take_away(&core, &user, GROUPS, [&feed, &group]).await
}
