//! Adds, changes, tests and deletes routes.

use citypro_crypto::random::random_hex;
use citypro_model::api::{CallReason, Destination, NotificationRoute, Resending, RouteSettings, UndeliveredMessage};
use citypro_model::name;
use citypro_store::{Counter, Store, Transaction};
use serde_json::json;
use sqlx::AnyConnection;

use super::service::Notifier;
use super::{mail, reach, webhook};
use crate::atlas::Atlas;
use crate::db::notifications::{MessageState, StoredRoute};
use crate::error::{Error, Result};
use crate::outbound::private_url;
use crate::precondition::Precondition;
use crate::user::User;
use crate::{audit, db};

const MOST_ADDRESSES: usize = 50;

fn no_such_route(name: &str) -> Error {
    Error::NotFound(format!("there is no notification route {name:?}"))
}

/// Gives the destination in words for the audit log. A webhook's path often is its password, and is left out.
fn check_destination(to: &Destination) -> anyhow::Result<String> {
    match to {
        Destination::Webhook(url) => Ok(private_url(url)?.origin().ascii_serialization()),
        Destination::Email(addresses) => {
            anyhow::ensure!(
                (1..=MOST_ADDRESSES).contains(&addresses.len()),
                "give from 1 to {MOST_ADDRESSES} addresses"
            );
            addresses.iter().try_for_each(|address| mail::mailbox(address).map(drop))?;

            Ok(addresses.join(", "))
        }
    }
}

/// Holds off changes to alerts, so that no message is queued for a route as it goes.
async fn begin_change(notifier: &Notifier, name: &str, expected: &Precondition) -> Result<Transaction> {
    let mut transaction = notifier.store.write().await?;
    Counter::Alerts.raise(&mut transaction, 0).await?;
    let current = db::notifications::find_route(&mut transaction, name).await?;
    expected.require("notification route", name, current.map(|route| json!(route.settings)))?;
    Ok(transaction)
}

async fn require_route(store: &Store, name: &str) -> Result<StoredRoute> {
    db::notifications::find_route(&mut *store.reader().await?, name).await?.ok_or_else(|| no_such_route(name))
}

async fn describe(store: &Store, route: StoredRoute, secret: Option<String>) -> sqlx::Result<NotificationRoute> {
    let counts = db::notifications::count_by_state(store, &route.name).await?;
    let count = |state| counts.get(&state).copied().unwrap_or(0);
    Ok(NotificationRoute {
        name: route.name,
        settings: route.settings,
        secret,
        waiting: count(MessageState::Waiting),
        delivered: count(MessageState::Delivered),
        failed: count(MessageState::Failed),
        withheld: count(MessageState::Withheld),
        problem: route.problem,
    })
}

pub async fn list_routes(store: &Store) -> sqlx::Result<Vec<NotificationRoute>> {
    let routes = db::notifications::routes(&mut *store.reader().await?).await?;
    let mut described = Vec::new();
    for route in routes {
        described.push(describe(store, route, None).await?);
    }
    Ok(described)
}

pub async fn put_route(
    notifier: &Notifier,
    user: &User,
    name: String,
    settings: RouteSettings,
    expected: &Precondition,
) -> Result<NotificationRoute> {
    let city = notifier.city.refresh().await?;
    if matches!(settings.to, Destination::Email(_)) && check_destination(&settings.to).is_ok() && !notifier.has_mailer()
    {
        return Err(Error::invalid(format!("`to`: {}", mail::NO_SERVER)));
    }
    let mut transaction = begin_change(notifier, &name, expected).await?;
    put_route_within(&mut transaction, &user.name, &city.atlas, &name, &settings).await?;
    transaction.commit().await?;
    let route = require_route(&notifier.store, &name).await?;
    let secret =
        matches!(settings.to, Destination::Webhook(_)).then(|| webhook::spell_secret(&notifier.secret(&route)));
    Ok(describe(&notifier.store, route, secret).await?)
}

pub async fn put_route_within(
    connection: &mut AnyConnection,
    actor: &str,
    atlas: &Atlas,
    name: &str,
    settings: &RouteSettings,
) -> Result<()> {
    name::check("a route", name).map_err(Error::invalid)?;
    let destination = check_destination(&settings.to).map_err(|cause| Error::invalid(format!("`to`: {cause}")))?;
    settings.area.iter().try_for_each(|area| atlas.check(area))?;
    let routes = db::notifications::routes(connection).await?;
    let current = routes.iter().find(|route| route.name == name);
    if let (None, Some(other)) = (current, routes.iter().find(|other| other.name.eq_ignore_ascii_case(name))) {
        return Err(Error::Conflict(format!("`{name}` names the route `{}`; write it so", other.name)));
    }
    // Saving a route as it is gives its secret again, which must not depend on what has changed around it.
    if current.is_none_or(|route| route.settings != *settings) {
        reach::check(connection, settings).await?;
    }
    db::notifications::put_route(connection, name, settings, &random_hex(16)?).await?;
    let subject = format!("{name}: to {destination}, for {}", settings.reader);
    Ok(audit::record(connection, actor, "set notification route", &subject, None).await?)
}

pub async fn delete_route(notifier: &Notifier, user: &User, name: String, expected: &Precondition) -> Result<()> {
    let mut transaction = begin_change(notifier, &name, expected).await?;
    delete_route_within(&mut transaction, &user.name, &name).await?;
    Ok(transaction.commit().await?)
}

pub async fn delete_route_within(connection: &mut AnyConnection, actor: &str, name: &str) -> Result<()> {
    if !db::notifications::delete_route(connection, name).await? {
        return Err(no_such_route(name));
    }
    Ok(audit::record(connection, actor, "delete notification route", name, None).await?)
}

pub async fn test_route(notifier: &Notifier, user: &User, name: String) -> Result<()> {
    let route = require_route(&notifier.store, &name).await?;
    audit::record_alone(&notifier.store, &user.name, "test notification route", &name).await?;
    match notifier.send(&route, &random_hex(16)?, CallReason::Test, None, &mut Vec::new()).await {
        Ok(()) => Ok(()),
        Err(failure) => Err(Error::Unavailable(format!("the test did not arrive: {}", failure.cause()))),
    }
}

pub async fn undelivered(store: &Store, name: &str) -> Result<Vec<UndeliveredMessage>> {
    require_route(store, name).await?;
    Ok(db::notifications::undelivered(store, name).await?)
}

pub async fn resend(store: &Store, user: &User, name: &str, Resending { message }: Resending) -> Result<()> {
    require_route(store, name).await?;
    let mut transaction = store.write().await?;
    let count = db::notifications::requeue(&mut transaction, name, message.as_deref()).await?;
    if let Some(id) = message.filter(|_| count == 0) {
        return Err(Error::NotFound(format!("the route `{name}` has no undelivered message {id:?}")));
    }
    audit::record(&mut transaction, &user.name, "resend notifications", &format!("{name}: {count}"), None).await?;
    Ok(transaction.commit().await?)
}
