//! Settles what rules found while they went on without an unreachable agency.
//!
//! An unconfirmed result is confirmed when its id comes again, unmarked. It is withdrawn when its rule has passed the
//! time that was assumed for the agency, and that has not happened. No worker has to remember it, so it is settled
//! however its rule has moved meanwhile.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::Context;
use citypro_broker::retry::Backoff;
use citypro_broker::{Topic, gate};
use citypro_model::api::{Confirmation, Step};
use citypro_model::result::RuleResult;
use citypro_store::cluster::workers;
use futures::TryStreamExt;
use tokio::time::sleep;

use super::desk::Desk;
use super::record::Record;
use crate::http::storable;
use crate::{Core, topics};

const INTERVAL: Duration = Duration::from_secs(1);

/// Takes a result that is stored already, in `alert` and with the mark `earlier`. Gives whether that changed anything.
pub(super) async fn repeat(
    desk: &mut Desk<'_>,
    result: &RuleResult,
    alert: &str,
    earlier: Option<Confirmation>,
) -> sqlx::Result<bool> {
    if result.unconfirmed_until.is_some() || matches!(earlier, None | Some(Confirmation::Confirmed)) {
        return Ok(false);
    }
    let update = sqlx::query("UPDATE results SET confirmation = 'confirmed', unconfirmed_until = NULL WHERE id = $1");
    update.bind(storable(&result.id)).execute(desk.connection()).await?;
    let mut record = Record::load(desk.connection(), alert).await?;
    // After a crash a rule may read its feeds in another order, and so give a result a little later than was assumed.
    record.alert.count += u64::from(earlier == Some(Confirmation::Withdrawn));
    match record.alert.confirmation {
        Some(Confirmation::Unconfirmed | Confirmation::Withdrawn) => {
            desk.take(&mut record, Step::Confirmed, None, None).await?
        }
        Some(Confirmation::Confirmed) | None => desk.save(&mut record).await?,
    }
    Ok(true)
}

pub async fn keep_withdrawing(core: &Core) {
    let mut backoff = Backoff::new("withdrawing unconfirmed alerts");
    loop {
        sleep(INTERVAL).await;
        if let Err(error) = withdraw_overdue(core).await.map_err(|error| format!("{error:#}")) {
            backoff.after(error).await;
        }
    }
}

async fn withdraw_overdue(core: &Core) -> anyhow::Result<()> {
    let passed = rules_past_due(core).await?;
    if passed.is_empty() {
        return Ok(());
    }
    // A worker reports a time only once its results up to then are in the broker, so any confirmation is there now.
    let end = core.broker.end(&Topic::Alerts).await?;
    loop {
        sleep(INTERVAL).await;
        if has_stored_up_to(core, end).await? {
            break;
        }
    }

    let (mut desk, mut withdrawn) = (Desk::open(core).await?, BTreeMap::<String, u64>::new());
    for (rule, reached) in passed {
        let sql = "UPDATE results SET confirmation = 'withdrawn', unconfirmed_until = NULL
                   WHERE rule_version = $1 AND unconfirmed_until <= $2 RETURNING alert";
        for alert in sqlx::query_scalar(sql).bind(rule).bind(reached).fetch_all(desk.connection()).await? {
            *withdrawn.entry(alert).or_default() += 1;
        }
    }
    for (alert, results) in withdrawn {
        let mut record = Record::load(desk.connection(), &alert).await?;
        record.alert.count = record.alert.count.saturating_sub(results);
        if record.alert.count > 0 {
            desk.save(&mut record).await?;
        } else {
            record.gathering = None;
            desk.take(&mut record, Step::Withdrawn, None, None).await?;
        }
    }
    Ok(desk.commit().await?)
}

/// The versions of rules that have passed an unconfirmed result's time, each with the time that it has reached.
async fn rules_past_due(core: &Core) -> sqlx::Result<Vec<(String, i64)>> {
    let mut connection = core.store.pool().acquire().await?;
    let sql = "SELECT rule_version, MIN(unconfirmed_until) FROM results WHERE unconfirmed_until IS NOT NULL GROUP BY rule_version";
    let due = HashMap::<String, i64>::from_iter(sqlx::query_as(sql).fetch_all(&mut *connection).await?);
    if due.is_empty() {
        return Ok(Vec::new());
    }
    let rules = workers::loads(&mut connection).await?.into_values().flat_map(|load| load.rules);
    let reached = rules.map(|rule| (rule.rule.to_string(), rule.reached));
    Ok(reached.filter(|(rule, reached)| due.get(rule).is_some_and(|due| due <= reached)).collect())
}

/// The core's position does not pass a message that the gate rejects until a good one follows, and none may.
async fn has_stored_up_to(core: &Core, end: u64) -> anyhow::Result<bool> {
    let mut offset = topics::load(&mut *core.store.pool().acquire().await?, &Topic::Alerts).await?.position.offset;
    if offset >= end {
        return Ok(true);
    }
    let (keyring, mut rest) =
        (core.gate.keyring(Duration::ZERO).await?, core.broker.subscribe(&Topic::Alerts, offset).await?);
    while offset < end {
        let message = rest.try_next().await?.context("the broker stopped sending")?;
        let verdict = gate::judge(&keyring, &Topic::Alerts, message.offset, &message.payload);
        if message.offset < end && matches!(verdict, Ok(_) | Err(gate::Rejection::AwaitsUpgrade)) {
            return Ok(false);
        }
        offset = message.offset + 1;
    }
    Ok(true)
}
