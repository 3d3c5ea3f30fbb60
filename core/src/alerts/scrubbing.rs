//! Empties results and alerts of their values and comments. That an alert was raised, and what came of it, stays.

use std::collections::{BTreeSet, HashMap, HashSet};

use citypro_crypto::spellings::redact;
use citypro_engine::Descent;
use citypro_model::RawJson;
use citypro_model::api::{Evidence, Silence};
use citypro_model::contract::{Field, pseudonym_key};
use citypro_model::name::changes_feed;
use citypro_store::{Counter, json};
use sqlx::AnyConnection;

use super::desk::{BATCH, Desk};
use super::raising::{Author, Raiser};
use super::record::Record;
use super::{gathering, outcomes};
use crate::Core;
use crate::erasure::{Shown, Tombstone};
use crate::registry::versions::{self, Version};

/// The row of a result that has been emptied. The result stays, so that it is still known if it comes again.
pub const EMPTY: &str = "{}";
const PAGE: i64 = BATCH as i64;

/// The names of the rules that read the feed, or once did.
async fn rules_reading(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<HashSet<String>> {
    let sql = "SELECT DISTINCT r.name, v.feeds FROM rules r JOIN rule_versions v ON v.rule = r.id";
    let mut names = HashSet::new();
    for (name, feeds) in sqlx::query_as::<_, (String, String)>(sql).fetch_all(connection).await? {
        names.extend(json::from_text::<Vec<String>>(&feeds)?.iter().any(|read| read == feed).then_some(name));
    }
    Ok(names)
}

pub async fn expire(core: &Core, feed: &str, stored_before: i64) -> sqlx::Result<()> {
    for rule in rules_reading(&mut *core.store.pool().acquire().await?, feed).await? {
        loop {
            let query = sqlx::query_scalar("SELECT id FROM results WHERE rule_name = $1 AND filled_at < $2 LIMIT $3");
            let ids: Vec<String> =
                query.bind(&rule).bind(stored_before).bind(PAGE).fetch_all(core.store.pool()).await?;
            if ids.is_empty() {
                break;
            }
            empty(core, &ids).await?;
        }
    }
    Ok(())
}

/// Whether any result still holds values of the feed.
pub async fn has_results(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<bool> {
    for rule in rules_reading(connection, feed).await? {
        let query =
            sqlx::query("SELECT 1 FROM results WHERE rule_name = $1 AND filled_at IS NOT NULL LIMIT 1").bind(rule);
        if query.fetch_optional(&mut *connection).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Empties the results that cite one of the subject's rows, or that show the subject. Gives how many.
pub async fn erase(core: &Core, tombstone: &Tombstone) -> sqlx::Result<u64> {
    let query = sqlx::query_as("SELECT origin, sequence FROM erased_rows WHERE feed = $1").bind(&tombstone.feed);
    let rows: HashSet<(String, i64)> = query.fetch_all(core.store.pool()).await?.into_iter().collect();
    let changes = changes_feed(&tombstone.feed);
    let is_erased = |cited: &Evidence| {
        [&tombstone.feed, &changes].contains(&&cited.feed)
            && rows.contains(&(cited.origin.clone(), cited.sequence.cast_signed()))
    };
    let cause = |result: &Shown<'_>| match tombstone.is_shown_by(result) {
        true => Some(Cause::Shows),
        false => result.evidence.iter().any(is_erased).then_some(Cause::Cites),
    };
    empty_where(core, &tombstone.feed, cause).await
}

/// Empties the results up to the event time `until` that may show the field as it was before it was made private.
pub async fn conceal(core: &Core, feed: &str, field: &Field, until: i64) -> sqlx::Result<u64> {
    let shows_it = |result: &Shown<'_>| {
        let lineage = result.version.and_then(|version| version.outline.as_ref()?.lineage.as_ref());
        let is_open = |(column, value): &(String, RawJson)| {
            let descent =
                lineage.map_or(Some(Descent::Computed), |own| versions::descent(own, column, feed, &field.name));
            let is_hidden = field.pseudonym.is_some() && pseudonym_key(&value.display()) == field.pseudonym.as_deref();
            descent.is_some() && !is_hidden && value.text() != "null"
        };
        (result.time <= until && result.data.members().iter().any(is_open)).then_some(Cause::Shows)
    };
    empty_where(core, feed, shows_it).await
}

/// Why a result must lose its values.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Shows,
    /// It keeps its subject, so that its window raises no second alert when its rule is filled anew.
    Cites,
}

async fn empty_where(core: &Core, feed: &str, must_go: impl Fn(&Shown<'_>) -> Option<Cause>) -> sqlx::Result<u64> {
    let versions = Version::load_reading(&mut *core.store.pool().acquire().await?, feed).await?;
    let by_name = HashMap::<_, _>::from_iter(versions.iter().map(|version| (version.rule.to_string(), version)));
    let mut count = 0;
    for rule in HashSet::<&String>::from_iter(versions.iter().map(|version| &version.name)) {
        let mut after = String::new();
        loop {
            let sql = "SELECT id, rule_version, time, data, evidence FROM results
                       WHERE rule_name = $1 AND id > $2 AND filled_at IS NOT NULL AND REPLACE(feeds, $3, '') <> feeds
                       ORDER BY id LIMIT $4";
            let query = sqlx::query_as(sql).bind(rule).bind(&after).bind(json::to_text(&feed)?).bind(PAGE);
            let page: Vec<(String, Option<String>, i64, String, String)> = query.fetch_all(core.store.pool()).await?;
            let Some((last, ..)) = page.last() else { break };
            after.clone_from(last);
            let mut ids = Vec::new();
            for (id, version, time, data, evidence) in page {
                let (data, evidence): (RawJson, Vec<Evidence>) = (json::from_text(&data)?, json::from_text(&evidence)?);
                let version = version.and_then(|version| by_name.get(&version).copied());
                ids.extend(
                    must_go(&Shown { version, time, data: &data, evidence: &evidence }).map(|cause| (id, cause)),
                );
            }
            if !ids.is_empty() {
                empty_sparing_others(core, &by_name, &ids).await?;
            }
            count += ids.len() as u64;
        }
    }
    Ok(count)
}

/// An alert that also holds other people's results keeps its key and its comments, and shows one of those.
async fn empty_sparing_others(
    core: &Core,
    versions: &HashMap<String, &Version>,
    results: &[(String, Cause)],
) -> sqlx::Result<()> {
    let (mut desk, mut alerts) = (Desk::open(core).await?, BTreeSet::new());
    let raiser = Raiser::new(core, &mut desk).await?;
    for (id, cause) in results {
        let sql = "UPDATE results SET data = $2, evidence = '[]', place = NULL, filled_at = NULL,
                       subject = CASE WHEN $3 = 1 THEN subject END WHERE id = $1 RETURNING alert";
        let update = sqlx::query_scalar::<_, String>(sql).bind(id).bind(EMPTY).bind(i64::from(*cause == Cause::Cites));
        alerts.extend(update.fetch_optional(desk.connection()).await?);
    }
    for alert in alerts {
        let mut record = Record::load(desk.connection(), &alert).await?;
        let other = outcomes::latest_filled(desk.connection(), &alert).await?;
        if other.is_some() && results.iter().all(|(id, _)| *id != record.result) {
            continue;
        }
        match other.and_then(|other| Some((*versions.get(other.rule_version.as_ref()?)?, other))) {
            Some((version, other)) => {
                let finding = raiser.finding(version, &other.into_result(version), Author::Host);
                gathering::show(&desk, &mut record, finding);
            }
            None => {
                let shown = &mut record.alert;
                (shown.title, shown.data) = (shown.rule.clone(), json::from_text(EMPTY)?);
                (shown.place, shown.zones, shown.key, record.gathering) = (None, Vec::new(), None, None);
                let comments = sqlx::query("UPDATE alert_history SET comment = NULL WHERE alert = $1");
                comments.bind(&alert).execute(desk.connection()).await?;
            }
        }
        desk.save(&mut record).await?;
    }
    desk.commit().await
}

/// Takes the value out of the comments on the feed's other alerts, and ends the silences that name it.
pub async fn redact_notes(core: &Core, Tombstone { feed, spellings, .. }: &Tombstone) -> sqlx::Result<()> {
    let sql = "SELECT h.alert, h.position, h.comment FROM alert_history h JOIN alerts a ON a.id = h.alert
               WHERE h.comment IS NOT NULL AND REPLACE(a.feeds, $1, '') <> a.feeds";
    let comments: Vec<(String, i64, String)> =
        sqlx::query_as(sql).bind(json::to_text(feed)?).fetch_all(core.store.pool()).await?;
    for (alert, position, comment) in comments {
        let places = spellings.in_prose(&comment);
        if !places.is_empty() {
            let update = sqlx::query("UPDATE alert_history SET comment = $3 WHERE alert = $1 AND position = $2");
            update
                .bind(alert)
                .bind(position)
                .bind(redact(&comment, &places))
                .execute(&mut *core.store.writer().await?)
                .await?;
        }
    }
    let query = sqlx::query_scalar("SELECT silence FROM silences WHERE REPLACE(feeds, $1, '') <> feeds")
        .bind(json::to_text(feed)?);
    let silences: Vec<String> = query.fetch_all(core.store.pool()).await?;
    for Silence { id, terms, .. } in
        silences.iter().map(|text| json::from_text(text)).collect::<sqlx::Result<Vec<_>>>()?
    {
        if terms.key.is_some_and(|key| !spellings.in_text(&key).is_empty())
            || !spellings.in_prose(&terms.reason).is_empty()
        {
            let end = sqlx::query("UPDATE silences SET ends_at = 0 WHERE id = $1").bind(id);
            end.execute(&mut *core.store.writer().await?).await?;
        }
    }
    while super::silences::end_expired(core).await? {}
    Ok(())
}

/// For retention. An alert loses its values with the result that it shows. Its key and comments go with that one or with its first,
/// whose id it has.
async fn empty(core: &Core, result_ids: &[String]) -> sqlx::Result<()> {
    let mut transaction = core.store.write().await?;
    let last_revision = Counter::Alerts.raise(&mut transaction, result_ids.len() as i64).await?;
    for (id, revision) in result_ids.iter().zip(last_revision + 1 - result_ids.len() as i64..) {
        let result = sqlx::query(
            "UPDATE results SET data = $2, evidence = '[]', place = NULL, subject = NULL, filled_at = NULL WHERE id = $1",
        );
        result.bind(id).bind(EMPTY).execute(&mut *transaction).await?;
        let values = sqlx::query(
            "UPDATE alerts SET data = $2, title = rule_name, place = NULL, x = NULL, y = NULL, zones = '[]'
             WHERE id = (SELECT alert FROM results WHERE id = $1) AND result = $1",
        );
        values.bind(id).bind(EMPTY).execute(&mut *transaction).await?;
        let key = sqlx::query_scalar::<_, String>(
            "UPDATE alerts SET gathering = NULL, key_values = NULL, revision = $2
             WHERE id = (SELECT alert FROM results WHERE id = $1) AND $1 IN (id, result) RETURNING id",
        );
        if let Some(alert) = key.bind(id).bind(revision).fetch_optional(&mut *transaction).await? {
            let comments = sqlx::query("UPDATE alert_history SET comment = NULL WHERE alert = $1");
            comments.bind(alert).execute(&mut *transaction).await?;
        }
    }
    transaction.commit().await?;
    core.alerts_changed.send_replace(());
    Ok(())
}
