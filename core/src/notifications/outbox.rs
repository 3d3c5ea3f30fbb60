//! Messages that wait to be sent. Any number of cores may share the table: a try begins by claiming its message.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use citypro_model::api::AccessOutcome;
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_runtime::retry::keep_trying;
use citypro_telemetry::Stage;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::failure::{SEND_TIMEOUT, SendError};
use super::service::Notifier;
use crate::audit::DataAccess;
use crate::db;
use crate::db::alerts::AlertRecord;
use crate::db::notifications::{ClaimedMessage, MessageState, StoredRoute};
use crate::user::User;

/// How long a claim keeps other cores off. It must outlast a try, on a clock that may be a little wrong.
const CLAIM: i64 = 4 * SEND_TIMEOUT.as_secs() as i64 * MICROS_PER_SECOND;
const LONGEST_PAUSE: i64 = 5 * 60 * MICROS_PER_SECOND;
const GIVE_UP_AFTER: i64 = 86_400 * MICROS_PER_SECOND;
/// How long a message that is settled still counts in its route's figures.
const KEPT: i64 = 7 * GIVE_UP_AFTER;
const SHORTEST_GAP: Duration = Duration::from_millis(50);
const LONGEST_GAP: Duration = Duration::from_secs(1);

/// Sends what the outbox holds, until it is stopped.
pub async fn keep_notifying(
    notifier: &Arc<Notifier>,
    alerts_changed: &watch::Sender<std::time::Instant>,
    stop: &CancellationToken,
) {
    keep_trying("sending notifications", stop, || dispatch(notifier, alerts_changed.subscribe())).await;
}

/// Each route is drained by a task of its own, so that one that hangs delays no other.
async fn dispatch(notifier: &Arc<Notifier>, mut changed: watch::Receiver<std::time::Instant>) -> anyhow::Result<()> {
    let (mut tasks, mut busy) = (JoinSet::new(), HashSet::new());
    let mut next_sweep = Instant::now();
    let mut last_time = i64::MAX;
    loop {
        if std::mem::replace(&mut last_time, time::now()) > last_time {
            // The clock has been set back since messages were given their times.
            db::notifications::cap_waits(&notifier.store, LONGEST_PAUSE).await?;
        }
        while let Some(finished) = tasks.try_join_next() {
            let (route, outcome): (String, sqlx::Result<()>) = finished?;
            busy.remove(&route);
            outcome.unwrap_or_else(|error| tracing::warn!("the route `{route}` will be tried again: {error}"));
        }
        for route in db::notifications::routes_due(&notifier.store).await? {
            if busy.insert(route.clone()) {
                let notifier = notifier.clone();
                tasks.spawn(async move { (route.clone(), drain(&notifier, &route).await) });
            }
        }
        if Instant::now() >= next_sweep {
            db::notifications::forget_settled(&notifier.store, time::now() - KEPT).await?;
            next_sweep += Duration::from_secs(3600);
        }
        sleep(SHORTEST_GAP).await;
        timeout(LONGEST_GAP, changed.changed()).await.ok();
    }
}

/// Stops at the first message that fails for now, so that a receiver which is down is not hammered.
async fn drain(notifier: &Notifier, name: &str) -> sqlx::Result<()> {
    let mut last_rule = None;
    while let Some(mut message) = db::notifications::claim(&notifier.store, name, last_rule.as_deref(), CLAIM).await? {
        if message.attempts == 1 {
            Stage::NotifyWait
                .observe(Duration::from_micros(time::now().saturating_sub(message.created_at).max(0).cast_unsigned()));
        }
        let route = db::notifications::find_route(&mut *notifier.store.reader().await?, name).await?;
        let Some(route) = route else { break };
        let (state, problem) = try_once(notifier, &route, &mut message).await?;
        let pause = (MICROS_PER_SECOND << (message.attempts - 1).min(20)).min(LONGEST_PAUSE);
        let mut transaction = notifier.store.write().await?;
        db::notifications::settle(&mut transaction, &message, state, time::now() + pause, problem.as_deref()).await?;
        db::notifications::set_problem(&mut transaction, name, problem.as_deref()).await?;
        transaction.commit().await?;
        last_rule = Some(message.rule);
        if matches!(state, MessageState::Waiting) {
            break;
        }
    }
    Ok(())
}

/// Gives the message's new state, and what went wrong.
async fn try_once(
    notifier: &Notifier,
    route: &StoredRoute,
    message: &mut ClaimedMessage,
) -> sqlx::Result<(MessageState, Option<String>)> {
    let (reader, mut connection) = (&route.settings.reader, notifier.store.reader().await?);
    let AlertRecord { alert, feeds, .. } = db::alerts::load(&mut connection, &message.alert).await?;
    let is_granted =
        db::users::find(&mut connection, reader).await?.is_some_and(|account| User::from(account).may_read_all(&feeds));
    drop(connection);
    let (subject, purpose) = (format!("alert {}", message.alert), format!("the notification route {}", route.name));
    let access = notifier.access_log.access(reader, "notify", &subject, &purpose).at(&feeds);
    if !is_granted {
        access.record(AccessOutcome::Refused, 0).await?;
        return Ok((MessageState::Withheld, Some(format!("an alert was withheld, since {reader} may not see it"))));
    }
    audit_once(notifier, &access, message).await?;
    let sending = notifier.send(route, &message.id, message.reason, Some(alert), &mut message.delivered_to);
    Ok(match Stage::Notify.measure(sending).await {
        Ok(()) => (MessageState::Delivered, None),
        Err(SendError::ForNow(cause)) if time::now() - message.created_at < GIVE_UP_AFTER => {
            (MessageState::Waiting, Some(cause))
        }
        Err(failure) => {
            access.record(AccessOutcome::Failed, 0).await?;
            (MessageState::Failed, Some(failure.cause().to_owned()))
        }
    })
}

/// Before the first try that gets this far, and not again for its retries.
async fn audit_once(notifier: &Notifier, access: &DataAccess, message: &ClaimedMessage) -> sqlx::Result<()> {
    let mut transaction = notifier.store.write().await?;
    if db::notifications::note_audited(&mut transaction, &message.id).await? {
        access.record_in(&mut transaction, AccessOutcome::Given, 1).await?;
    }
    transaction.commit().await
}
