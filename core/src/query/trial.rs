//! Tries a rule on stored history, with the engine that would run it. It raises nothing.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use axum::Json;
use axum::extract::State;
use chrono::{DurationRound, TimeDelta};
use chrono_tz::Tz;
use citypro_broker::Topic;
use citypro_engine::{Engine, Output, Rows};
use citypro_model::api::{FeedState, HourCount, Place, Trial, TrialAlert, TrialRequest};
use citypro_model::schema::UTC;
use citypro_model::time::instant;
use citypro_model::{Contract, RawJson, name};
use citypro_runner::catalog;
use citypro_sql::on_server;
use citypro_store::definitions;
use datafusion::common::ScalarValue;
use datafusion::prelude::{ident, lit};
use utoipa_axum::routes;

use super::blame;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes};
use crate::identity::User;
use crate::registry::feeds;
use crate::repository::{self, DAY, StoredFeed};
use crate::{Core, audit, topics};

const RULE: &str = "trial";
const ALERTS_SHOWN: usize = 1_000;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(try_rule))
}

struct History {
    contract: Contract,
    /// How far time has come. Past this, a window would not have closed yet.
    watermark: i64,
    rows_read: u64,
}

struct Findings {
    trial: Trial,
    key: Vec<String>,
    keys_seen: HashSet<Vec<String>>,
    hours: BTreeMap<chrono::DateTime<Tz>, u64>,
    zone: Tz,
}

impl Findings {
    fn add(&mut self, outputs: Vec<Output>) -> ApiResult<()> {
        for output in outputs {
            for (row, data) in citypro_formats::json_rows(&output.rows)?.into_iter().map(RawJson).enumerate() {
                self.trial.results += 1;
                let key = data.members().into_iter().filter(|(column, _)| self.key.contains(column));
                if !self.key.is_empty()
                    && !self.keys_seen.insert(key.map(|(_, value)| value.text().to_owned()).collect())
                {
                    continue;
                }
                let (time, place) = (instant(output.time(row)), output.place(row).map(|(lon, lat)| Place { lon, lat }));
                let local = time.with_timezone(&self.zone);
                *self.hours.entry(local.duration_trunc(TimeDelta::hours(1)).unwrap_or(local)).or_default() += 1;
                self.trial.alerts += 1;
                if self.trial.first.len() < ALERTS_SHOWN {
                    self.trial.first.push(TrialAlert { time, place, data });
                }
            }
        }
        Ok(())
    }
}

async fn histories(core: &Core, user: &User, names: &[String], end: i64) -> ApiResult<Vec<History>> {
    let (described, mut histories) = (feeds::describe(&core.store).await?, Vec::new());
    let mut connection = core.store.pool().acquire().await?;
    for name in names {
        let (Some(contract), Some(feed)) =
            (feeds::contract(&mut connection, name).await?, described.iter().find(|feed| feed.name == *name))
        else {
            return Err(ApiError::invalid(format!(
                "a trial cannot read `{name}`, since revisions are not stored in the order in which they came"
            )));
        };
        user.require_feed(name)?;
        feeds::require_stored(&mut connection, name).await?;
        let stored = topics::load(&mut connection, &Topic::Feed(name.clone())).await?.position;
        let watermark = stored.edges.values().map(|edge| edge.watermark).min().unwrap_or(i64::MIN);
        let watermark = if feed.state == FeedState::Complete { i64::MAX } else { watermark };
        histories.push(History { contract, watermark: watermark.min(end), rows_read: 0 });
    }
    Ok(histories)
}

/// First versions, in the order in which a live rule would take them, and how many late ones were left out.
async fn rows_of(core: &Core, contract: &Contract, span: Range<i64>) -> ApiResult<(Vec<RecordBatch>, usize)> {
    let time = ident(contract.time.clone().unwrap_or_default());
    let at = |micros| lit(ScalarValue::TimestampMicrosecond(Some(micros), Some(UTC.into())));
    let stored = core.query_context()?.read_table(Arc::new(StoredFeed::new(
        core.store.clone(),
        contract.clone(),
        i64::MIN..=i64::MAX,
    )))?;
    let wanted =
        time.clone().gt_eq(at(span.start)).and(time.clone().lt(at(span.end))).and(ident("_change").eq(lit("insert")));
    let order = [time, ident("_origin"), ident("_sequence")].map(|column| column.sort(true, true));
    let (mut on_time, mut late) = (Vec::new(), 0);
    for rows in stored.filter(wanted)?.sort(order.to_vec())?.collect().await.map_err(blame)? {
        let is_late = rows.column(rows.schema_ref().index_of("_late")?).as_boolean();
        late += is_late.true_count();
        on_time.push(filter_record_batch(&rows, &arrow::compute::not(is_late)?)?);
    }
    Ok((on_time, late))
}

async fn run(core: Arc<Core>, user: User, request: TrialRequest, entry: i64) -> ApiResult<Trial> {
    let named = Vec::from_iter(name::mentioned_in(&request.sql));
    let definitions =
        on_server(async { definitions::for_planning(&mut *core.store.pool().acquire().await?, &named).await }).await?;
    let plan = citypro_engine::compile(&request.sql, &catalog::build(&definitions)?).map_err(ApiError::invalid)?;
    let start = request.from.map_or(i64::MIN, |from| from.timestamp_micros());
    let end = request.to.map_or(i64::MAX, |to| to.timestamp_micros());
    let mut histories = on_server(histories(&core, &user, plan.feeds(), end)).await?;
    on_server(async { audit::readers::link(&mut *core.store.writer().await?, entry, plan.feeds()).await }).await?;
    let schema = plan.schema();
    if let Some(column) = request.key.iter().find(|column| schema.column_with_name(column).is_none()) {
        let hint = name::did_you_mean(column, schema.fields().iter().map(|field| field.name().as_str()));
        return Err(ApiError::invalid(format!("`key` names `{column}`, which the rule does not give{hint}")));
    }
    let mut days = BTreeSet::new();
    for History { contract, .. } in &histories {
        days.extend(on_server(repository::days(&core.store, &contract.feed, start..end)).await?);
    }
    let mut engine = Engine::new();
    engine.add_rule(RULE, plan, None)?;
    for (table, versions) in &definitions.tables {
        for version in versions.iter().skip(1) {
            engine.replace_table(table, catalog::decode_table(version)?, version.applies_from)?;
        }
    }

    let zone = core.city.zone();
    let mut findings =
        Findings { trial: Trial::default(), key: request.key, keys_seen: HashSet::new(), hours: BTreeMap::new(), zone };
    let mut late_rows = 0;
    for day in days {
        let span = start.max(day * DAY)..end.min((day + 1) * DAY);
        for History { contract, rows_read, .. } in &mut histories {
            let (batches, late) = rows_of(&core, contract, span.clone()).await?;
            late_rows += late;
            for batch in &batches {
                findings.add(
                    engine
                        .push(&contract.feed, Rows { edge: RULE, first_sequence: *rows_read, batch, timeliness: None }),
                )?;
                *rows_read += batch.num_rows() as u64;
                // So that the time limit can stop it.
                tokio::task::yield_now().await;
            }
        }
        histories
            .iter()
            .try_for_each(|feed| findings.add(engine.advance(&feed.contract.feed, span.end.min(feed.watermark))))?;
    }
    histories.iter().try_for_each(|feed| findings.add(engine.advance(&feed.contract.feed, feed.watermark)))?;

    let status = engine.status(RULE).unwrap_or_default();
    let notices = [
        (late_rows > 0).then(|| format!("{late_rows} rows came late, and took no part.")),
        status.last_fault.map(|cause| format!("{} rows could not be evaluated, the last for: {cause}", status.faults)),
        status.degraded.map(|cause| format!("The rule became degraded: {cause}")),
    ];
    findings.trial.first.sort_by_key(|alert| alert.time);
    Ok(Trial {
        rows_read: histories.iter().map(|feed| feed.rows_read).sum(),
        hours: findings.hours.into_iter().map(|(start, count)| HourCount { start: start.to_utc(), count }).collect(),
        notices: notices.into_iter().flatten().collect(),
        ..findings.trial
    })
}

/// Run a rule over stored history: how many alerts it would have raised, when and where
#[utoipa::path(post, path = "/trials", tag = "rules", security(("token" = ["analyst"])), request_body = TrialRequest,
    responses((status = OK, body = Trial)))]
async fn try_rule(
    State(core): State<Arc<Core>>,
    user: User,
    Body(request): Body<TrialRequest>,
) -> ApiResult<Json<Trial>> {
    let purpose = audit::purpose(request.purpose.as_deref(), None)?;
    let entry = core.audit_reading(&user.name, "try rule", &request.sql, &purpose, &[]).await?;
    core.in_turn(run(core.clone(), user, request, entry)).await.map(Json)
}
