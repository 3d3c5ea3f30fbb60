//! Whose each reference table is. Only its owner replaces it, and says who else may read it.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{List, ReferenceTable, TableOwner, table_grant};
use citypro_model::name::mentioned_in;
use sqlx::AnyConnection;
use utoipa_axum::routes;

use super::planning;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::identity::{self, FIRST_USER, Role, User};
use crate::{Core, audit};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_tables)).routes(routes!(put_owner))
}

pub async fn owner(connection: &mut AnyConnection, table: &str) -> sqlx::Result<Option<String>> {
    sqlx::query_scalar("SELECT owner FROM table_owners WHERE name = $1")
        .bind(storable(table))
        .fetch_optional(connection)
        .await
}

pub async fn require_owner(connection: &mut AnyConnection, user: &User, table: &str) -> ApiResult<()> {
    match owner(connection, table).await? {
        Some(owner) if owner == user.name => Ok(()),
        Some(owner) => Err(ApiError::Forbidden(format!("the table `{table}` belongs to {owner}"))),
        None => Err(ApiError::NotFound(format!("there is no table {table:?}"))),
    }
}

/// As [`require_owner`], for giving it to others. An API token can give away only a table that it names.
pub async fn require_say(connection: &mut AnyConnection, user: &User, table: &str) -> ApiResult<()> {
    require_owner(connection, user, table).await?;
    user.require_feed(&table_grant(table))
}

/// For SQL that does not plan, whose error could tell of a table's columns.
pub async fn require_mentioned(connection: &mut AnyConnection, user: &User, sql: &str) -> ApiResult<()> {
    let (tables, named) = (sqlx::query_scalar::<_, String>("SELECT name FROM table_owners"), mentioned_in(sql));
    let tables = tables.fetch_all(connection).await?.into_iter();
    tables
        .filter(|table| named.contains(&table.to_lowercase()))
        .try_for_each(|table| user.require_feed(&table_grant(&table)))
}

/// A table that has no owner becomes the user's.
pub async fn claim(connection: &mut AnyConnection, user: &User, table: &str) -> ApiResult<()> {
    let insert = sqlx::query("INSERT INTO table_owners (name, owner) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    insert.bind(storable(table)).bind(&user.name).execute(&mut *connection).await?;
    require_owner(connection, user, table).await
}

async fn set_owner(connection: &mut AnyConnection, actor: &str, table: &str, owner: &str) -> sqlx::Result<()> {
    let sql = "INSERT INTO table_owners (name, owner) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET owner = $2";
    sqlx::query(sql).bind(table).bind(owner).execute(&mut *connection).await?;
    audit::record(connection, actor, "set table's owner", &format!("{table}: {owner}"), None).await
}

/// For the city file's new tables, and for those of a database from before tables had owners.
///
/// Whoever first uploaded a table owns it, or else `admin`. The analysts who wrote the rules that use it may read it.
pub async fn give_owners(core: &Core) -> anyhow::Result<()> {
    const ACTOR: &str = "the core's start";
    let mut transaction = core.store.write().await?;
    let sql = "SELECT DISTINCT name FROM reference_tables WHERE name NOT IN (SELECT name FROM table_owners)";
    for table in sqlx::query_scalar::<_, String>(sql).fetch_all(&mut *transaction).await? {
        let sql = "SELECT actor FROM audit WHERE action = 'set table' AND subject = $1 ORDER BY sequence LIMIT 1";
        let first: Option<String> = sqlx::query_scalar(sql).bind(&table).fetch_optional(&mut *transaction).await?;
        let uploader = identity::find_account(&mut transaction, &first.unwrap_or_default()).await?;
        let owner = uploader.map_or(FIRST_USER.to_owned(), |account| account.username);
        set_owner(&mut transaction, ACTOR, &table, &owner).await?;
        for author in authors_of_rules_using(&mut transaction, &table).await?.iter().filter(|author| **author != owner)
        {
            let account = identity::find_account(&mut transaction, author).await?;
            if account.is_some_and(|account| account.roles.contains(&Role::Analyst)) {
                identity::give_grant(&mut transaction, ACTOR, &table_grant(&table), author, None).await?;
            }
        }
    }
    Ok(transaction.commit().await?)
}

async fn authors_of_rules_using(connection: &mut AnyConnection, table: &str) -> anyhow::Result<BTreeSet<String>> {
    let mut authors = BTreeSet::new();
    for rule in planning::rules_using_table(connection, table).await? {
        let sql = "SELECT actor FROM rule_revisions v JOIN rules r ON r.id = v.rule WHERE r.live_name = $1";
        authors.extend(sqlx::query_scalar::<_, String>(sql).bind(&rule).fetch_all(&mut *connection).await?);
        // Such a database credits an approved edit to its approver, and names its author only here.
        let sql = "SELECT subject FROM audit WHERE action = 'approve' AND SUBSTR(subject, 1, LENGTH($1)) = $1";
        let approvals =
            sqlx::query_scalar::<_, String>(sql).bind(format!("rule `{rule}` ")).fetch_all(&mut *connection).await?;
        let asker = |subject: &String| Some(subject.strip_suffix(" asked")?.rsplit(' ').next()?.to_owned());
        authors.extend(approvals.iter().filter_map(asker));
    }
    Ok(authors)
}

/// Every reference table, with its owner
#[utoipa::path(get, path = "/tables", tag = "registry", security(("token" = ["analyst"]), ("token" = ["administrator"]), ("token" = ["auditor"])),
    responses((status = OK, body = List<ReferenceTable>)))]
async fn list_tables(State(core): State<Arc<Core>>, user: User) -> ApiResult<Json<List<ReferenceTable>>> {
    let rows =
        sqlx::query_as("SELECT name, owner FROM table_owners ORDER BY name").fetch_all(core.store.pool()).await?;
    let table =
        |(name, owner): (String, _)| ReferenceTable { readable: user.may_read(&table_grant(&name)), name, owner };
    Ok(Json(List { items: rows.into_iter().map(table).collect() }))
}

/// Hand a table of yours to another analyst. An administrator can hand over anyone's
#[utoipa::path(put, path = "/tables/{name}/owner", tag = "registry", security(("token" = ["analyst"]), ("token" = ["administrator"])),
    params(("name" = String, Path)), request_body = TableOwner, responses((status = NO_CONTENT)))]
async fn put_owner(
    State(core): State<Arc<Core>>,
    user: User,
    Path(name): Path<String>,
    Body(TableOwner { owner }): Body<TableOwner>,
) -> ApiResult<StatusCode> {
    let mut transaction = core.store.write().await?;
    match require_say(&mut transaction, &user, &name).await {
        Err(ApiError::Forbidden(_)) if user.has(Role::Administrator) => {}
        other => other?,
    }
    if !User::from(identity::require_account(&mut transaction, &owner).await?).has(Role::Analyst) {
        return Err(ApiError::invalid(format!("{owner} is not an analyst, and so could not keep the table")));
    }
    set_owner(&mut transaction, &user.name, &name, &owner).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
