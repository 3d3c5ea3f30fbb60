//! Empties results and alerts of their values and comments. That an alert was raised, and what came of it, stays.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Instant;

use citypro_engine::Descent;
use citypro_model::RawJson;
use citypro_model::api::Evidence;
use citypro_model::contract::{Field, pseudonym_key};
use citypro_model::name::changes_feed;
use citypro_store::{Counter, json};

use super::gathering;
use super::raising::{Author, Raiser};
use super::service::Alerts;
use super::transaction::{AlertTransaction, BATCH};
use crate::db;
use crate::db::results::{EMPTY, ResultRecord};
use crate::db::versions::Version;
use crate::tombstones::{Shown, Tombstone};

pub async fn expire(alerts: &Alerts, feed: &str, stored_before: i64) -> sqlx::Result<()> {
    let rules = db::versions::rules_reading(&mut *alerts.store.reader().await?, feed).await?;
    for rule in rules {
        loop {
            let ids = db::results::ids_filled_before(&alerts.store, &rule, stored_before, BATCH).await?;
            if ids.is_empty() {
                break;
            }
            empty_expired(alerts, &ids).await?;
        }
    }
    Ok(())
}

/// Empties the results that cite one of the subject's rows, or that show the subject. Gives how many.
pub async fn erase(alerts: &Alerts, tombstone: &Tombstone) -> sqlx::Result<u64> {
    let rows = db::erasures::rows(&alerts.store, &tombstone.feed).await?;
    let changes = changes_feed(&tombstone.feed);
    let is_erased = |cited: &Evidence| {
        [&tombstone.feed, &changes].contains(&&cited.feed) && rows.contains(&(cited.origin.clone(), cited.sequence))
    };
    let cause = |result: &Shown<'_>| match tombstone.is_shown_by(result) {
        true => Some(Cause::Shows),
        false => result.evidence.iter().any(is_erased).then_some(Cause::Cites),
    };
    empty_where(alerts, &tombstone.feed, cause).await
}

/// Empties the results up to the event time `until` that may show the field as it was before it was made private.
pub async fn conceal(alerts: &Alerts, feed: &str, field: &Field, until: i64) -> sqlx::Result<u64> {
    let shows_it = |result: &Shown<'_>| {
        let lineage = result.version.and_then(|version| version.outline.as_ref()?.lineage.as_ref());
        let is_open = |(column, value): &(String, RawJson)| {
            let descent =
                lineage.map_or(Some(Descent::Computed), |own| db::outline::descent(own, column, feed, &field.name));
            let is_hidden = field.pseudonym.is_some() && pseudonym_key(&value.display()) == field.pseudonym.as_deref();
            descent.is_some() && !is_hidden && value.text() != "null"
        };
        (result.time <= until && result.data.members().iter().any(is_open)).then_some(Cause::Shows)
    };
    empty_where(alerts, feed, shows_it).await
}

/// Why a result must lose its values.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Shows,
    /// It keeps its subject, so that its window raises no second alert when its rule is filled anew.
    Cites,
}

async fn empty_where(alerts: &Alerts, feed: &str, must_go: impl Fn(&Shown<'_>) -> Option<Cause>) -> sqlx::Result<u64> {
    let versions = db::versions::reading(&mut *alerts.store.reader().await?, feed).await?;
    let by_name = HashMap::<_, _>::from_iter(versions.iter().map(|version| (version.rule.to_string(), version)));
    let mut count = 0;
    for rule in HashSet::<&String>::from_iter(versions.iter().map(|version| &version.name)) {
        let mut after = String::new();
        loop {
            let page = db::results::filled_after(&alerts.store, rule, feed, &after, BATCH).await?;
            let Some(last) = page.last() else { break };
            after.clone_from(&last.id);
            let mut ids = Vec::new();
            for ResultRecord { id, rule_version, time, data, evidence, .. } in page {
                let version = rule_version.and_then(|version| by_name.get(&version).copied());
                ids.extend(
                    must_go(&Shown { version, time, data: &data, evidence: &evidence }).map(|cause| (id, cause)),
                );
            }
            if !ids.is_empty() {
                empty_sparing_others(alerts, &by_name, &ids).await?;
            }
            count += ids.len() as u64;
        }
    }
    Ok(count)
}

/// An alert that also holds other people's results keeps its key and its comments, and shows one of those.
async fn empty_sparing_others(
    alerts: &Alerts,
    versions: &HashMap<String, &Version>,
    results: &[(String, Cause)],
) -> sqlx::Result<()> {
    let (mut transaction, mut touched) = (AlertTransaction::open(alerts).await?, BTreeSet::new());
    let raiser = Raiser::new(&mut transaction).await?;
    for (id, cause) in results {
        touched.extend(db::results::empty(transaction.connection(), id, *cause == Cause::Cites).await?);
    }
    for alert in touched {
        let mut record = db::alerts::load(transaction.connection(), &alert).await?;
        let other = db::results::latest_filled(transaction.connection(), &alert).await?;
        if other.is_some() && results.iter().all(|(id, _)| *id != record.result) {
            continue;
        }
        match other.and_then(|other| Some((*versions.get(other.rule_version.as_ref()?)?, other))) {
            Some((version, other)) => {
                let finding = raiser.finding(version, &other.into_result(version), Author::Host);
                gathering::show(&transaction, &mut record, finding);
            }
            None => {
                let shown = &mut record.alert;
                (shown.title, shown.data) = (shown.rule.clone(), json::from_text(EMPTY)?);
                (shown.place, shown.zones, shown.key, record.gathering) = (None, Vec::new(), None, None);
                db::alerts::clear_comments(transaction.connection(), &alert).await?;
            }
        }
        transaction.save(&mut record).await?;
    }
    transaction.commit().await
}

async fn empty_expired(alerts: &Alerts, result_ids: &[String]) -> sqlx::Result<()> {
    let mut transaction = alerts.store.write().await?;
    let last_revision = Counter::Alerts.raise(&mut transaction, result_ids.len() as i64).await?;
    for (id, revision) in result_ids.iter().zip(last_revision + 1 - result_ids.len() as i64..) {
        db::results::empty(&mut transaction, id, false).await?;
        db::alerts::expire_with_result(&mut transaction, id, revision).await?;
    }
    transaction.commit().await?;
    alerts.changed.send_replace(Instant::now());
    Ok(())
}
