//! Silences. An alert that one holds is still stored and counted, and disturbs nobody until the silence ends.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use chrono::TimeDelta;
use citypro_model::api::{AlertStatus, List, NewSilence, PLATFORM_RULES, Silence, Step};
use citypro_model::time::{self, instant};
use citypro_store::json;
use sqlx::AnyConnection;
use utoipa_axum::routes;

use super::desk::Desk;
use super::record::Record;
use super::sight;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::identity::User;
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
        let query = sqlx::query_as::<_, (String, String)>("SELECT silence, feeds FROM silences ORDER BY ends_at, id");
        let rows = query.fetch_all(connection).await?;
        let silences = rows.iter().map(|(silence, feeds)| Ok((json::from_text(silence)?, json::from_text(feeds)?)));
        silences.collect::<sqlx::Result<_>>().map(Self)
    }

    /// The id of a silence that should hold the alert.
    pub fn over(&self, record: &Record, now: i64) -> Option<String> {
        let alert = &record.alert;
        let holds = |(Silence { terms, .. }, feeds): &&(Silence, Vec<String>)| {
            alert.status == AlertStatus::Open
                && terms.until > instant(now)
                && record.feeds.iter().all(|feed| feeds.contains(feed))
                && terms.rule.as_ref().is_none_or(|rule| *rule == alert.rule)
                && (terms.key.is_none() || terms.key == alert.key)
                && terms.area.as_ref().is_none_or(|area| map::is_in(area, alert))
        };
        self.0.iter().rfind(holds).map(|(silence, _)| silence.id.clone())
    }

    /// A rule's name and key are for those who may see its alerts. An area may hold anyone's, so anyone sees it.
    fn seen_by<'a>(&'a self, user: &'a User) -> impl Iterator<Item = &'a Silence> {
        let is_seen =
            |(silence, feeds): &&(Silence, Vec<String>)| silence.terms.rule.is_none() || user.may_read_all(feeds);
        self.0.iter().filter(is_seen).map(|(silence, _)| silence)
    }
}

pub async fn end_expired(core: &Core) -> sqlx::Result<()> {
    let query = sqlx::query_scalar::<_, String>("SELECT id FROM silences WHERE ends_at <= $1").bind(time::now());
    for id in query.fetch_all(core.store.pool()).await? {
        let mut desk = Desk::open(core).await?;
        end(&mut desk, &id, None).await?;
        desk.commit().await?;
    }
    Ok(())
}

/// Its alerts call for attention, unless another silence takes them.
async fn end(desk: &mut Desk<'_>, id: &str, by: Option<&str>) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM silences WHERE id = $1").bind(id).execute(desk.connection()).await?;
    desk.silences = Silences::load(desk.connection()).await?;
    let held = sqlx::query("SELECT * FROM alerts WHERE status = 'open' AND silence = $1").bind(id);
    for row in held.fetch_all(desk.connection()).await? {
        desk.take(&mut Record::from_row(&row)?, Step::Unsilenced, by, None).await?;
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
    core.audit_look(&user, "silences", &sight::purpose(&user, None)?).await?;
    let silences = Silences::load(&mut *core.store.pool().acquire().await?).await?;
    Ok(Json(List { items: silences.seen_by(&user).cloned().collect() }))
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
    desk.silences = Silences::load(desk.connection()).await?;

    let sql = "SELECT * FROM alerts WHERE status = 'open' AND silence IS NULL AND rule_name = COALESCE($1, rule_name)";
    for row in sqlx::query(sql).bind(&silence.terms.rule).fetch_all(desk.connection()).await? {
        let mut record = Record::from_row(&row)?;
        if let Some(silence) = desk.silences.over(&record, desk.now) {
            desk.take(&mut record, Step::Silenced { silence }, Some(&user.name), None).await?;
        }
    }
    // A key is a value from a feed, and the log holds none of those.
    let terms = NewSilence { key: silence.terms.key.as_ref().map(|_| "…".into()), ..silence.terms.clone() };
    let subject = format!("silence {}: {}", silence.id, json::to_text(&terms)?);
    audit::record(desk.connection(), &user.name, "silence", &subject, None).await?;
    desk.commit().await?;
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
    end(&mut desk, &id, Some(&user.name)).await?;
    audit::record(desk.connection(), &user.name, "end silence", &format!("silence {id}"), None).await?;
    desk.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
