//! Adds, changes, tests and deletes routes.

use citypro_crypto::random::random_hex;
use citypro_model::api::{CallReason, Destination, NotificationRoute, RouteSettings};
use citypro_model::name;
use citypro_store::{Counter, Store, Transaction};

use super::service::Notifier;
use super::{mail, webhook};
use crate::db::notifications::{MessageState, StoredRoute};
use crate::error::{Error, Result};
use crate::outbound::private_url;
use crate::user::User;
use crate::{audit, db};

const MOST_ADDRESSES: usize = 50;

fn no_such_route(name: &str) -> Error {
    Error::NotFound(format!("there is no notification route {name:?}"))
}

/// Gives the destination in words for the audit log. A webhook's path often is its password, and is left out.
fn check_destination(notifier: &Notifier, to: &Destination) -> anyhow::Result<String> {
    match to {
        Destination::Webhook(url) => Ok(private_url(url)?.origin().ascii_serialization()),
        Destination::Email(addresses) => {
            anyhow::ensure!(
                (1..=MOST_ADDRESSES).contains(&addresses.len()),
                "give from 1 to {MOST_ADDRESSES} addresses"
            );
            addresses.iter().try_for_each(|address| mail::mailbox(address).map(drop))?;
            anyhow::ensure!(notifier.has_mailer(), mail::NO_SERVER);
            Ok(addresses.join(", "))
        }
    }
}

/// Holds off changes to alerts, so that no message is queued for a route as it goes.
async fn begin_change(notifier: &Notifier) -> sqlx::Result<Transaction> {
    let mut transaction = notifier.store.write().await?;
    Counter::Alerts.raise(&mut transaction, 0).await?;
    Ok(transaction)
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
) -> Result<NotificationRoute> {
    name::check("a route", &name).map_err(Error::invalid)?;
    let destination =
        check_destination(notifier, &settings.to).map_err(|cause| Error::invalid(format!("`to`: {cause}")))?;
    settings.area.iter().try_for_each(|area| notifier.atlas.check(area))?;
    let mut transaction = begin_change(notifier).await?;
    if db::users::find(&mut transaction, &settings.reader).await?.is_none() {
        return Err(Error::invalid(format!("`reader`: there is no user {:?}", settings.reader)));
    }
    db::notifications::put_route(&mut transaction, &name, &settings, &random_hex(16)?).await?;
    let subject = format!("{name}: to {destination}, for {}", settings.reader);
    audit::record(&mut transaction, &user.name, "set notification route", &subject, None).await?;
    transaction.commit().await?;
    let route = db::notifications::find_route(&notifier.store, &name).await?.ok_or_else(|| no_such_route(&name))?;
    let secret =
        matches!(settings.to, Destination::Webhook(_)).then(|| webhook::spell_secret(&notifier.secret(&route)));
    Ok(describe(&notifier.store, route, secret).await?)
}

pub async fn delete_route(notifier: &Notifier, user: &User, name: String) -> Result<()> {
    let mut transaction = begin_change(notifier).await?;
    if !db::notifications::delete_route(&mut transaction, &name).await? {
        return Err(no_such_route(&name));
    }
    audit::record(&mut transaction, &user.name, "delete notification route", &name, None).await?;
    transaction.commit().await?;
    Ok(())
}

pub async fn test_route(notifier: &Notifier, user: &User, name: String) -> Result<()> {
    let route = db::notifications::find_route(&notifier.store, &name).await?.ok_or_else(|| no_such_route(&name))?;
    audit::record_alone(&notifier.store, &user.name, "test notification route", &name).await?;
    match notifier.send(&route, &random_hex(16)?, CallReason::Test, None, &mut Vec::new()).await {
        Ok(()) => Ok(()),
        Err(failure) => Err(Error::Unavailable(format!("the test did not arrive: {}", failure.cause()))),
    }
}
