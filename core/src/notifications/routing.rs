//! Where notifications go. Only an administrator says.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{Alert, CallReason, Destination, List, NotificationRoute, RouteSettings, Severity};
use citypro_model::name;
use citypro_store::{Counter, Transaction, json};
use sqlx::AnyConnection;
use utoipa_axum::routes;

use super::{mail, outbox, webhook};
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::identity::{User, find_account};
use crate::outbound::private_url;
use crate::{Core, audit, map, random_hex};

const MOST_ADDRESSES: usize = 50;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_routes)).routes(routes!(put_route, delete_route)).routes(routes!(test_route))
}

pub struct Route {
    pub name: String,
    pub settings: RouteSettings,
    salt: String,
    problem: Option<String>,
}

/// Every route, by name.
pub struct Routing(Vec<Route>);

impl Routing {
    pub async fn load(connection: &mut AnyConnection) -> sqlx::Result<Self> {
        let query = sqlx::query_as("SELECT name, settings, salt, problem FROM notification_routes ORDER BY name");
        let rows: Vec<(_, String, _, _)> = query.fetch_all(connection).await?;
        let routes = rows.into_iter().map(|(name, settings, salt, problem)| {
            Ok(Route { name, settings: json::from_text(&settings)?, salt, problem })
        });
        routes.collect::<sqlx::Result<_>>().map(Self)
    }

    /// Puts a message in the outbox for each route that wants this call.
    pub async fn enqueue(
        &self,
        connection: &mut AnyConnection,
        alert: &Alert,
        reason: CallReason,
        now: i64,
    ) -> sqlx::Result<()> {
        for route in self.0.iter().filter(|route| route.wants(alert, reason)) {
            outbox::add(connection, &route.name, alert, reason, now).await?;
        }
        Ok(())
    }
}

impl Route {
    pub async fn find(core: &Core, name: &str) -> sqlx::Result<Option<Self>> {
        Ok(Routing::load(&mut *core.store.pool().acquire().await?)
            .await?
            .0
            .into_iter()
            .find(|route| route.name == name))
    }

    pub fn secret(&self, core: &Core) -> [u8; 32] {
        blake3::keyed_hash(&core.key.derive("CityPro webhooks 1"), self.salt.as_bytes()).into()
    }

    fn wants(&self, alert: &Alert, reason: CallReason) -> bool {
        let RouteSettings { reader, rules, severity, area, escalations_only, .. } = &self.settings;
        let is_called_for = match reason {
            CallReason::Escalated => true,
            CallReason::Assigned if alert.owner.as_ref() == Some(reader) => true,
            CallReason::Assigned => alert.severity == Severity::Critical && !escalations_only,
            _ => !escalations_only,
        };
        (rules.is_empty() || rules.contains(&alert.rule))
            && severity.is_none_or(|least| alert.severity >= least)
            && area.as_ref().is_none_or(|area| map::is_in(area, alert))
            && is_called_for
    }

    async fn describe(self, core: &Core, secret: Option<String>) -> sqlx::Result<NotificationRoute> {
        let [waiting, delivered, failed, withheld] = outbox::counts(&core.store, &self.name).await?;
        let Self { name, settings, problem, .. } = self;
        Ok(NotificationRoute { name, settings, secret, waiting, delivered, failed, withheld, problem })
    }
}

fn no_such_route(name: &str) -> ApiError {
    ApiError::NotFound(format!("there is no notification route {name:?}"))
}

/// Gives the destination in words for the audit log. A webhook's path often is its password, and is left out.
fn check_destination(core: &Core, to: &Destination) -> anyhow::Result<String> {
    match to {
        Destination::Webhook(url) => Ok(private_url(url)?.origin().ascii_serialization()),
        Destination::Email(addresses) => {
            anyhow::ensure!(
                (1..=MOST_ADDRESSES).contains(&addresses.len()),
                "give from 1 to {MOST_ADDRESSES} addresses"
            );
            addresses.iter().try_for_each(|address| mail::mailbox(address).map(drop))?;
            anyhow::ensure!(core.outlets.get().is_some_and(|outlets| outlets.mailer.is_some()), mail::NO_SERVER);
            Ok(addresses.join(", "))
        }
    }
}

/// Holds off changes to alerts, so that no message is queued for a route as it goes.
async fn begin_change(core: &Core) -> sqlx::Result<Transaction> {
    let mut transaction = core.store.write().await?;
    Counter::Alerts.raise(&mut transaction, 0).await?;
    Ok(transaction)
}

/// Where notifications go, and how they have fared
#[utoipa::path(get, path = "/notification-routes", tag = "notifications", security(("token" = ["administrator"])),
    responses((status = OK, body = List<NotificationRoute>)))]
async fn list_routes(State(core): State<Arc<Core>>, _: User) -> ApiResult<Json<List<NotificationRoute>>> {
    let Routing(routes) = Routing::load(&mut *core.store.pool().acquire().await?).await?;
    let mut items = Vec::new();
    for route in routes {
        items.push(route.describe(&core, None).await?);
    }
    Ok(Json(List { items }))
}

/// Add or change a route. A webhook's secret is in the reply, and lasts until the route is deleted
#[utoipa::path(put, path = "/notification-routes/{name}", tag = "notifications", security(("token" = ["administrator"])),
    params(("name" = String, Path)), request_body = RouteSettings, responses((status = OK, body = NotificationRoute)))]
async fn put_route(
    State(core): State<Arc<Core>>,
    user: User,
    Path(name): Path<String>,
    Body(settings): Body<RouteSettings>,
) -> ApiResult<Json<NotificationRoute>> {
    name::check("a route", &name).map_err(ApiError::invalid)?;
    let destination =
        check_destination(&core, &settings.to).map_err(|cause| ApiError::invalid(format!("`to`: {cause}")))?;
    settings.area.iter().try_for_each(|area| core.atlas.check(area)).map_err(ApiError::Invalid)?;
    let mut transaction = begin_change(&core).await?;
    if find_account(&mut transaction, &settings.reader).await?.is_none() {
        return Err(ApiError::invalid(format!("`reader`: there is no user {:?}", settings.reader)));
    }
    let sql = "INSERT INTO notification_routes (name, settings, salt) VALUES ($1, $2, $3)
               ON CONFLICT (name) DO UPDATE SET settings = $2, problem = NULL";
    sqlx::query(sql)
        .bind(&name)
        .bind(json::to_text(&settings)?)
        .bind(random_hex(16)?)
        .execute(&mut *transaction)
        .await?;
    let subject = format!("{name}: to {destination}, for {}", settings.reader);
    audit::record(&mut transaction, &user.name, "set notification route", &subject, None).await?;
    transaction.commit().await?;
    let route = Route::find(&core, &name).await?.ok_or_else(|| no_such_route(&name))?;
    let secret = matches!(settings.to, Destination::Webhook(_)).then(|| webhook::spell_secret(&route.secret(&core)));
    Ok(Json(route.describe(&core, secret).await?))
}

/// Delete a route, with the messages that wait for it
#[utoipa::path(delete, path = "/notification-routes/{name}", tag = "notifications", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn delete_route(State(core): State<Arc<Core>>, user: User, Path(name): Path<String>) -> ApiResult<StatusCode> {
    let mut transaction = begin_change(&core).await?;
    let delete = sqlx::query("DELETE FROM notification_routes WHERE name = $1").bind(storable(&name));
    if delete.execute(&mut *transaction).await?.rows_affected() == 0 {
        return Err(no_such_route(&name));
    }
    audit::record(&mut transaction, &user.name, "delete notification route", &name, None).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Send a message that holds no alert. A 503 says why it did not arrive
#[utoipa::path(post, path = "/notification-routes/{name}/test", tag = "notifications", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn test_route(State(core): State<Arc<Core>>, user: User, Path(name): Path<String>) -> ApiResult<StatusCode> {
    let route = Route::find(&core, &name).await?.ok_or_else(|| no_such_route(&name))?;
    audit::record_alone(&core.store, &user.name, "test notification route", &name).await?;
    match super::send(&core, &route, &random_hex(16)?, CallReason::Test, None, &mut Vec::new()).await {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(failure) => Err(ApiError::Unavailable(format!("the test did not arrive: {}", failure.cause()))),
    }
}
