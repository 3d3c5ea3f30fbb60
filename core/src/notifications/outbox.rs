//! Messages that wait to be sent. Any number of cores may share the table: a try begins by claiming its message.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use citypro_model::api::{AccessOutcome, Alert, CallReason};
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_runtime::retry::keep_trying;
use citypro_store::{Store, json};
use sqlx::AnyConnection;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::routing::Route;
use super::{Failure, Outlets, PATIENCE};
use crate::Core;
use crate::alerts::Record;
use crate::audit::Look;
use crate::http::storable;
use crate::identity::{User, find_account};

/// How long a claim keeps other cores off. It must outlast a try, on a clock that may be a little wrong.
const CLAIM: i64 = 4 * PATIENCE.as_secs() as i64 * MICROS_PER_SECOND;
const LONGEST_PAUSE: i64 = 5 * 60 * MICROS_PER_SECOND;
const GIVE_UP_AFTER: i64 = 86_400 * MICROS_PER_SECOND;
/// How long a message that is settled still counts in its route's figures.
const KEPT: i64 = 7 * GIVE_UP_AFTER;
const SHORTEST_GAP: Duration = Duration::from_millis(50);
const LONGEST_GAP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum State {
    Waiting,
    Delivered,
    Failed,
    Withheld,
}

impl State {
    const NAMES: [&str; 4] = ["waiting", "delivered", "failed", "withheld"];
}

struct Claimed {
    id: String,
    alert: String,
    rule: String,
    reason: CallReason,
    /// Counting this one.
    attempts: i64,
    created_at: i64,
    delivered_to: Vec<String>,
}

pub async fn add(
    connection: &mut AnyConnection,
    route: &str,
    alert: &Alert,
    reason: CallReason,
    now: i64,
) -> sqlx::Result<()> {
    let id = blake3::hash(format!("{route}\n{}\n{}", alert.id, alert.revision).as_bytes()).to_hex();
    let sql = "INSERT INTO outbox (id, route, alert, reason, state, attempts, created_at, due_at, rule_name)
               VALUES ($1, $2, $3, $4, 'waiting', 0, $5, $5, $6)";
    let insert = sqlx::query(sql).bind(&id[..32]).bind(route).bind(&alert.id).bind(json::to_word(&reason)?).bind(now);
    insert.bind(&alert.rule).execute(connection).await.map(drop)
}

/// A route's messages that are waiting, delivered, failed and withheld.
pub async fn counts(store: &Store, route: &str) -> sqlx::Result<[u64; 4]> {
    let query = sqlx::query_as("SELECT state, COUNT(*) FROM outbox WHERE route = $1 GROUP BY state").bind(route);
    let counts: Vec<(String, i64)> = query.fetch_all(store.pool()).await?;
    Ok(State::NAMES
        .map(|name| counts.iter().find(|(state, _)| state == name).map_or(0, |(_, count)| count.cast_unsigned())))
}

impl Core {
    /// Sends what the outbox holds, until the core is stopped. Only the first call's `outlets` count.
    pub fn keep_notifying(self: Arc<Self>, outlets: Outlets) -> impl Future<Output = ()> {
        self.outlets.get_or_init(|| outlets);
        async move { keep_trying("sending notifications", &self.stop, || dispatch(&self)).await }
    }
}

/// Each route is drained by a task of its own, so that one that hangs delays no other.
async fn dispatch(core: &Arc<Core>) -> anyhow::Result<()> {
    let (mut tasks, mut busy) = (JoinSet::new(), HashSet::new());
    let (mut changed, mut next_sweep) = (core.alerts_changed.subscribe(), Instant::now());
    let mut last_time = i64::MAX;
    loop {
        if std::mem::replace(&mut last_time, time::now()) > last_time {
            undo_step_back(core).await?;
        }
        while let Some(finished) = tasks.try_join_next() {
            let (route, outcome): (String, sqlx::Result<()>) = finished?;
            busy.remove(&route);
            outcome.unwrap_or_else(|error| tracing::warn!("the route `{route}` will be tried again: {error}"));
        }
        let due = sqlx::query_scalar::<_, String>(
            "SELECT DISTINCT route FROM outbox WHERE state = 'waiting' AND due_at <= $1",
        );
        for route in due.bind(time::now()).fetch_all(core.store.pool()).await? {
            if busy.insert(route.clone()) {
                let core = core.clone();
                tasks.spawn(async move { (route.clone(), drain(&core, &route).await) });
            }
        }
        if Instant::now() >= next_sweep {
            let sweep = sqlx::query("DELETE FROM outbox WHERE state <> 'waiting' AND created_at < $1");
            sweep.bind(time::now() - KEPT).execute(&mut *core.store.writer().await?).await?;
            next_sweep += Duration::from_secs(3600);
        }
        sleep(SHORTEST_GAP).await;
        timeout(LONGEST_GAP, changed.changed()).await.ok();
    }
}

/// No message waits longer than the longest pause, though the clock has been set back since it was given its time.
async fn undo_step_back(core: &Core) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE outbox SET due_at = $1 WHERE state = 'waiting' AND due_at > $1 + $2");
    update.bind(time::now()).bind(LONGEST_PAUSE).execute(&mut *core.store.writer().await?).await.map(drop)
}

/// Stops at the first message that fails for now, so that a receiver which is down is not hammered.
async fn drain(core: &Core, name: &str) -> sqlx::Result<()> {
    let mut last_rule = None;
    while let Some(mut message) = claim(core, name, last_rule.as_deref()).await? {
        let Some(route) = Route::find(core, name).await? else { break };
        let (state, problem) = try_once(core, &route, &mut message).await?;
        let pause = (MICROS_PER_SECOND << (message.attempts - 1).min(20)).min(LONGEST_PAUSE);
        let mut transaction = core.store.write().await?;
        let update = sqlx::query("UPDATE outbox SET state = $2, due_at = $3, delivered_to = $4 WHERE id = $1");
        let update = update.bind(&message.id).bind(State::NAMES[state as usize]).bind(time::now() + pause);
        update.bind(json::to_text(&message.delivered_to)?).execute(&mut *transaction).await?;
        let update = sqlx::query("UPDATE notification_routes SET problem = $2 WHERE name = $1").bind(name);
        update.bind(problem.as_deref().map(storable)).execute(&mut *transaction).await?;
        transaction.commit().await?;
        last_rule = Some(message.rule);
        if matches!(state, State::Waiting) {
            break;
        }
    }
    Ok(())
}

/// Takes the rules in turn, from the one after `last_rule`. Of two cores that pick one message, the second finds it no
/// longer due, and claims nothing.
async fn claim(core: &Core, route: &str, last_rule: Option<&str>) -> sqlx::Result<Option<Claimed>> {
    let sql = "UPDATE outbox SET attempts = attempts + 1, due_at = $3
               WHERE state = 'waiting' AND due_at <= $2 AND id = COALESCE(
                   (SELECT id FROM outbox WHERE state = 'waiting' AND route = $1 AND due_at <= $2 AND rule_name > $4
                    ORDER BY rule_name, due_at LIMIT 1),
                   (SELECT id FROM outbox WHERE state = 'waiting' AND route = $1 AND due_at <= $2
                    ORDER BY rule_name, due_at LIMIT 1))
               RETURNING id, alert, rule_name, reason, attempts, created_at, delivered_to";
    let (mut transaction, now) = (core.store.write().await?, time::now());
    let update = sqlx::query_as(sql).bind(route).bind(now).bind(now + CLAIM).bind(last_rule);
    let claimed = update.fetch_optional(&mut *transaction).await?;
    transaction.commit().await?;
    let message = |(id, alert, rule, reason, attempts, created_at, delivered_to): (_, _, _, _, _, _, String)| {
        let delivered_to = json::from_text(&delivered_to)?;
        Ok(Claimed { id, alert, rule, reason: json::from_word(reason)?, attempts, created_at, delivered_to })
    };
    claimed.map(message).transpose()
}

/// Gives the message's new state, and what went wrong.
async fn try_once(core: &Core, route: &Route, message: &mut Claimed) -> sqlx::Result<(State, Option<String>)> {
    let (reader, mut connection) = (&route.settings.reader, core.store.pool().acquire().await?);
    let Record { alert, feeds, .. } = Record::load(&mut connection, &message.alert).await?;
    let is_granted =
        find_account(&mut connection, reader).await?.is_some_and(|account| User::from(account).may_read_all(&feeds));
    drop(connection);
    let (subject, purpose) = (format!("alert {}", message.alert), format!("the notification route {}", route.name));
    let look = core.look(reader, "notify", &subject, &purpose).at(&feeds);
    if !is_granted {
        look.record(AccessOutcome::Refused, 0).await?;
        return Ok((State::Withheld, Some(format!("an alert was withheld, since {reader} may not see it"))));
    }
    audit_once(core, &look, message).await?;
    Ok(match super::send(core, route, &message.id, message.reason, Some(alert), &mut message.delivered_to).await {
        Ok(()) => (State::Delivered, None),
        Err(Failure::ForNow(cause)) if time::now() - message.created_at < GIVE_UP_AFTER => {
            (State::Waiting, Some(cause))
        }
        Err(failure) => {
            look.record(AccessOutcome::Failed, 0).await?;
            (State::Failed, Some(failure.cause().to_owned()))
        }
    })
}

/// Before the first try that gets this far, and not again for its retries.
async fn audit_once(core: &Core, look: &Look, message: &Claimed) -> sqlx::Result<()> {
    let mut transaction = core.store.write().await?;
    let mark = sqlx::query("UPDATE outbox SET is_audited = 1 WHERE id = $1 AND is_audited = 0").bind(&message.id);
    if mark.execute(&mut *transaction).await?.rows_affected() == 1 {
        look.record_in(&mut transaction, AccessOutcome::Given, 1).await?;
    }
    transaction.commit().await
}
