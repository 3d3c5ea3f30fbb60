//! Silences. An alert that one holds is still stored and counted, and disturbs nobody until the silence ends.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use chrono::TimeDelta;
use citypro_model::api::{AlertEvent, AlertStatus, List, NewSilence, PLATFORM_RULES, Place, Silence};
use citypro_model::time::{self, instant};
use citypro_store::json;
use sqlx::AnyConnection;
use utoipa_axum::routes;

use super::desk::{BATCH, Desk, Finding};
use super::record::Record;
use super::sight;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::identity::User;
use crate::map::Atlas;
use crate::{Core, audit, map, random_hex};

const LONGEST: TimeDelta = TimeDelta::days(30);
const MAX_TEXT_BYTES: usize = 2000;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_silences, add_silence)).routes(routes!(end_silence))
}

/// Each with the feeds whose alerts it may hold, so that nobody silences what they cannot see.
pub struct Silences(Vec<(Silence, Vec<String>)>);

impl Silences {
    pub async fn load(connection: &mut AnyConnection) -> sqlx::Result<Self> {
        let sql = "SELECT silence, feeds FROM silences WHERE ends_at > $1 ORDER BY ends_at, id";
        let rows: Vec<(String, String)> = sqlx::query_as(sql).bind(time::now()).fetch_all(connection).await?;
        let silences = rows.iter().map(|(silence, feeds)| Ok((json::from_text(silence)?, json::from_text(feeds)?)));
        silences.collect::<sqlx::Result<_>>().map(Self)
    }

    /// The id of a silence that covers every result of an open alert, if none holds it yet.
    pub(super) async fn over(
        &self,
        connection: &mut AnyConnection,
        atlas: &Atlas,
        record: &Record,
        now: i64,
    ) -> sqlx::Result<Option<String>> {
        let alert = &record.alert;
        if alert.status != AlertStatus::Open || alert.silence.is_some() {
            return Ok(None);
        }
        let matches = |(Silence { terms, .. }, feeds): &&(Silence, Vec<String>)| {
            terms.until > instant(now)
                && record.feeds.iter().all(|feed| feeds.contains(feed))
                && terms.rule.as_ref().is_none_or(|rule| *rule == alert.rule)
                && (terms.key.is_none() || terms.key == alert.key)
                && terms.area.as_ref().is_none_or(|area| map::is_in(area, alert))
        };
        for (silence, _) in Vec::from_iter(self.0.iter().rev().filter(matches)) {
            let covers_all = match silence.terms.area.as_ref().filter(|_| alert.count > 1) {
                Some(area) => places(connection, &alert.id).await?.into_iter().all(|place| atlas.contains(area, place)),
                None => true,
            };
            if covers_all {
                return Ok(Some(silence.id.clone()));
            }
        }
        Ok(None)
    }

    /// Whether a finding may join an alert of its own rule and key that this silence holds. If the silence has just
    /// ended, that alert is about to call for attention.
    pub(super) fn covers(&self, id: &str, atlas: &Atlas, finding: &Finding) -> bool {
        self.0.iter().find(|(silence, _)| silence.id == id).is_none_or(|(silence, feeds)| {
            finding.feeds.iter().all(|feed| feeds.contains(feed))
                && silence.terms.area.as_ref().is_none_or(|area| atlas.contains(area, finding.place))
        })
    }

    /// A rule's name and key are for those who may see its alerts. An area may hold anyone's, so anyone sees it.
    fn seen_by<'a>(&'a self, user: &'a User) -> impl Iterator<Item = &'a Silence> {
        let is_seen =
            |(silence, feeds): &&(Silence, Vec<String>)| silence.terms.rule.is_none() || user.may_read_all(feeds);
        self.0.iter().filter(is_seen).map(|(silence, _)| silence)
    }
}

/// Of an alert's results, but for those that have been withdrawn or emptied.
async fn places(connection: &mut AnyConnection, alert: &str) -> sqlx::Result<Vec<Option<Place>>> {
    let sql = "SELECT DISTINCT place FROM results
               WHERE alert = $1 AND filled_at IS NOT NULL AND COALESCE(confirmation, '') <> 'withdrawn'";
    let places: Vec<Option<String>> = sqlx::query_scalar(sql).bind(alert).fetch_all(connection).await?;
    places.into_iter().map(json::from_nullable).collect()
}

/// Releases a batch of each expired silence's alerts. Gives whether any remain.
pub async fn end_expired(core: &Core) -> sqlx::Result<bool> {
    let query = sqlx::query_scalar::<_, String>("SELECT id FROM silences WHERE ends_at <= $1").bind(time::now());
    let mut has_more = false;
    for id in query.fetch_all(core.store.pool()).await? {
        let mut desk = Desk::open(core).await?;
        has_more |= release_batch(&mut desk, &id, None).await?;
        desk.commit().await?;
    }
    Ok(has_more)
}

/// Alerts of a silence that has ended call for attention, unless another takes them. Its row goes with the last of
/// them, so that a crash leaves none held. Gives whether any remain.
async fn release_batch(desk: &mut Desk<'_>, id: &str, by: Option<&str>) -> sqlx::Result<bool> {
    let query = sqlx::query("SELECT * FROM alerts WHERE silence = $1 LIMIT $2").bind(id).bind(BATCH as i64);
    let held = query.fetch_all(desk.connection()).await?;
    for row in &held {
        desk.take(&mut Record::from_row(row)?, AlertEvent::Unsilenced, by, None).await?;
    }
    if held.len() < BATCH {
        sqlx::query("DELETE FROM silences WHERE id = $1").bind(id).execute(desk.connection()).await?;
    }
    Ok(held.len() == BATCH)
}

/// Silences the open alerts that were raised before the silence was made.
async fn hold_earlier(core: &Core, silence: &Silence) -> sqlx::Result<()> {
    let sql = "SELECT id FROM alerts WHERE status = 'open' AND silence IS NULL AND rule_name = COALESCE($1, rule_name)";
    let open: Vec<String> = sqlx::query_scalar(sql).bind(&silence.terms.rule).fetch_all(core.store.pool()).await?;
    for batch in open.chunks(BATCH) {
        let mut desk = Desk::open(core).await?;
        for id in batch {
            let mut record = Record::load(desk.connection(), id).await?;
            if let Some(held_by) = desk.silence_over(&record).await? {
                desk.take(&mut record, AlertEvent::Silenced { silence: held_by }, Some(&silence.by), None).await?;
            }
        }
        desk.commit().await?;
    }
    Ok(())
}

fn check(core: &Core, terms: &NewSilence) -> Result<(), String> {
    let lasts = terms.until - instant(time::now());
    let problem = if terms.rule.is_none() && terms.area.is_none() {
        "a silence needs a `rule` or an `area`"
    } else if terms.key.is_some() && terms.rule.is_none() {
        "`key` needs the `rule` that it is a key of"
    } else if lasts <= TimeDelta::zero() || lasts > LONGEST {
        "`until` must be in the next 30 days"
    } else if terms.reason.trim().is_empty() {
        "a silence needs a `reason`, for the others on the shift"
    } else if terms.key.iter().chain([&terms.reason]).any(|text| text.len() > MAX_TEXT_BYTES) {
        return Err(format!("`key` and `reason` may each have {MAX_TEXT_BYTES} bytes"));
    } else {
        return terms.area.as_ref().map_or(Ok(()), |area| core.atlas.check(area));
    };
    Err(problem.into())
}

/// The feeds of the rule's versions that the user may see, or with no rule of its own, all that are granted to them.
async fn reach(connection: &mut AnyConnection, user: &User, rule: Option<&str>) -> ApiResult<Vec<String>> {
    let Some(rule) = rule.filter(|rule| !PLATFORM_RULES.contains(rule)) else {
        return Ok(user.readable_feeds().cloned().collect());
    };
    let sql = "SELECT DISTINCT v.feeds FROM rules r JOIN rule_versions v ON v.rule = r.id WHERE r.name = $1";
    let lists: Vec<String> = sqlx::query_scalar(sql).bind(storable(rule)).fetch_all(connection).await?;
    let mut lists = lists.iter().map(|list| json::from_text(list)).collect::<sqlx::Result<Vec<Vec<String>>>>()?;
    lists.retain(|feeds| user.may_read_all(feeds));
    if lists.is_empty() { Err(ApiError::NotFound(format!("there is no rule {rule:?}"))) } else { Ok(lists.concat()) }
}

/// The silences in force, the first to end first
#[utoipa::path(get, path = "/silences", tag = "alerts", security(("token" = ["operator"])),
    responses((status = OK, body = List<Silence>)))]
async fn list_silences(State(core): State<Arc<Core>>, user: User) -> ApiResult<Json<List<Silence>>> {
    let silences = Silences::load(&mut *core.store.pool().acquire().await?).await?;
    let items = Vec::from_iter(silences.seen_by(&user).cloned());
    // Only a key is a value of a feed.
    let keyed = silences.0.iter().filter(|(silence, _)| silence.terms.key.is_some() && items.contains(silence));
    let look = core.view(&user, "silences", &sight::purpose(&user, None)?).at(keyed.flat_map(|(_, feeds)| feeds));
    look.give(items.len(), Json(List { items })).await
}

/// Silence the alerts of a rule, a key or an area, for a time
#[utoipa::path(post, path = "/silences", tag = "alerts", security(("token" = ["operator"])),
    request_body = NewSilence, responses((status = OK, body = Silence)))]
async fn add_silence(
    State(core): State<Arc<Core>>,
    user: User,
    Body(terms): Body<NewSilence>,
) -> ApiResult<Json<Silence>> {
    check(&core, &terms).map_err(ApiError::Invalid)?;
    let mut desk = Desk::open(&core).await?;
    let feeds = reach(desk.connection(), &user, terms.rule.as_deref()).await?;
    let silence = Silence { id: random_hex(8)?, by: user.name.clone(), terms };
    let insert = sqlx::query("INSERT INTO silences (id, silence, feeds, ends_at) VALUES ($1, $2, $3, $4)");
    let insert = insert.bind(&silence.id).bind(json::to_text(&silence)?).bind(json::to_text(&feeds)?);
    insert.bind(silence.terms.until.timestamp_micros()).execute(desk.connection()).await?;
    // A key is a value from a feed, and the log holds none of those.
    let terms = NewSilence { key: silence.terms.key.as_ref().map(|_| "…".into()), ..silence.terms.clone() };
    let subject = format!("silence {}: {}", silence.id, json::to_text(&terms)?);
    audit::record(desk.connection(), &user.name, "silence", &subject, None).await?;
    desk.commit().await?;
    hold_earlier(&core, &silence).await?;
    Ok(Json(silence))
}

/// End a silence now. The alerts that it held call for attention
#[utoipa::path(delete, path = "/silences/{id}", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), responses((status = NO_CONTENT)))]
async fn end_silence(State(core): State<Arc<Core>>, user: User, Path(id): Path<String>) -> ApiResult<StatusCode> {
    let mut desk = Desk::open(&core).await?;
    if !desk.silences.seen_by(&user).any(|silence| silence.id == id) {
        return Err(ApiError::NotFound(format!("there is no silence {id:?}; it may have ended")));
    }
    sqlx::query("UPDATE silences SET ends_at = 0 WHERE id = $1").bind(&id).execute(desk.connection()).await?;
    desk.silences = Silences::load(desk.connection()).await?;
    audit::record(desk.connection(), &user.name, "end silence", &format!("silence {id}"), None).await?;
    while release_batch(&mut desk, &id, Some(&user.name)).await? {
        desk.commit().await?;
        desk = Desk::open(&core).await?;
    }
    desk.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
