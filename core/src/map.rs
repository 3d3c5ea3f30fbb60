//! The city, its base map, and the events on it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, TimestampMicrosecondType};
use axum::Json;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use citypro_model::api::{CityInfo, Event, EventFilter, EventPage, LIVE_MAP_REACH, Place};
use citypro_model::schema::UTC;
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_model::{Contract, RawJson};
use datafusion::common::ScalarValue;
use datafusion::prelude::{ident, lit};
use utoipa_axum::routes;

use crate::error::{ApiError, ApiResult};
use crate::http::{Parameters, Routes, page_size};
use crate::identity::{Role, User};
use crate::registry::feeds;
use crate::repository::StoredFeed;
use crate::{Core, audit};

/// A revision may move its row's time, and is looked for this far outside the span. Queries look everywhere.
const REVISION_MARGIN: i64 = 86_400 * MICROS_PER_SECOND;
/// How many rows are read for each event that is asked for, in a feed with incidents.
const ROWS_PER_INCIDENT: usize = 4;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_city)).routes(routes!(get_layer)).routes(routes!(list_events))
}

/// The city's name, zone and map layers
#[utoipa::path(get, path = "/city", tag = "map", security(("token" = [])),
    responses((status = OK, body = CityInfo)))]
async fn get_city(State(core): State<Arc<Core>>, _: User) -> ApiResult<Json<CityInfo>> {
    let city = &core.city;
    Ok(Json(CityInfo {
        name: city.name(),
        timezone: city.timezone.map_or(UTC, |zone| zone.name()).to_owned(),
        simulated: city.simulated,
        attribution: city.attribution.clone(),
        layers: city.layers.iter().map(|drawn| drawn.layer.clone()).collect(),
        now: instant(time::now()),
        latest_event: core.latest_event().await?,
    }))
}

/// A map layer
#[utoipa::path(get, path = "/layers/{name}", tag = "map", security(("token" = [])),
    params(("name" = String, Path)),
    responses((status = OK, body = Object, content_type = "application/geo+json")))]
async fn get_layer(State(core): State<Arc<Core>>, _: User, Path(name): Path<String>) -> ApiResult<impl IntoResponse> {
    let found = core.city.layers.iter().find(|drawn| drawn.layer.name == name);
    let drawn = found.ok_or_else(|| ApiError::NotFound(format!("there is no layer {name:?}")))?;
    Ok(([(CONTENT_TYPE, "application/geo+json")], drawn.geojson.clone()))
}

/// A feed's rows that have a position, latest first. Rows of one incident are one event
#[utoipa::path(get, path = "/feeds/{name}/events", tag = "map", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("name" = String, Path), EventFilter),
    responses((status = OK, body = EventPage)))]
async fn list_events(
    State(core): State<Arc<Core>>,
    user: User,
    Path(name): Path<String>,
    Parameters(filter): Parameters<EventFilter>,
) -> ApiResult<Json<EventPage>> {
    let limit = page_size(filter.limit, 1000, 10_000)?;
    let contract = feeds::contract(&mut *core.store.pool().acquire().await?, &name).await?;
    let contract = contract.ok_or_else(|| ApiError::NotFound(format!("there is no feed {name:?}")))?;
    user.require_feed(&name)?;
    let (Some(time), Some(place)) = (contract.time_index(), contract.place_index()) else {
        return Ok(Json(EventPage { items: Vec::new(), truncated: false }));
    };
    audit_map(&core, &user, &name, &filter).await?;

    let from = filter.from.map_or(i64::MIN, |from| from.timestamp_micros());
    let to = filter.to.map_or(i64::MAX, |to| to.timestamp_micros());
    let at = |micros| lit(ScalarValue::TimestampMicrosecond(Some(micros), Some(UTC.into())));
    let column = |index: usize| ident(&contract.fields[index].name);
    let span = from.saturating_sub(REVISION_MARGIN)..=to.saturating_add(REVISION_MARGIN);
    let most_rows = if contract.incident.is_some() { limit * ROWS_PER_INCIDENT } else { limit } + 1;
    let rows = StoredFeed::new(core.store.clone(), contract.clone(), span).latest(&core.query_context()?)?;
    let rows =
        rows.filter(column(time).gt_eq(at(from)).and(column(time).lt(at(to))).and(column(place).is_not_null()))?;
    let latest = rows.sort(vec![column(time).sort(false, false)])?.limit(0, Some(most_rows))?;
    let batches = core.queries.for_the_map.run(latest.collect()).await??;

    let mut items = gather_events(&batches, &contract, time, place)?;
    let truncated = items.len() > limit || batches.iter().map(RecordBatch::num_rows).sum::<usize>() == most_rows;
    items.truncate(limit);
    Ok(Json(EventPage { items, truncated }))
}

/// Watching the last day is an operator's job. Any other look is audited with its days and a stated purpose.
async fn audit_map(core: &Core, user: &User, feed: &str, filter: &EventFilter) -> ApiResult<()> {
    let is_live = filter.from.is_some_and(|from| instant(time::now()) - from <= LIVE_MAP_REACH);
    let supplied = (is_live && user.has(Role::Operator)).then_some("watching the live map");
    let purpose = audit::purpose(filter.purpose.as_deref(), supplied)?;
    let [from, to] = [(filter.from, "its start"), (filter.to, "its end")]
        .map(|(time, open_end)| time.map_or(open_end.to_owned(), |time| time.date_naive().to_string()));
    let subject =
        if is_live { format!("the live map of {feed}") } else { format!("the map of {feed}, from {from} to {to}") };
    Ok(core.audit_look(user, &subject, &purpose).await?)
}

fn gather_events(
    batches: &[RecordBatch],
    contract: &Contract,
    time: usize,
    place: usize,
) -> anyhow::Result<Vec<Event>> {
    let (mut events, mut incidents) = (Vec::<Event>::new(), HashMap::new());
    let incident = contract.incident.as_ref().and_then(|name| contract.field_index(name));
    for batch in batches {
        let times = batch.column(time).as_primitive::<TimestampMicrosecondType>();
        let [lons, lats] =
            [0, 1].map(|axis| batch.column(place).as_struct().column(axis).as_primitive::<Float64Type>());
        let names =
            incident.map(|column| anyhow::Ok(citypro_formats::json_arrays(&batch.project(&[column])?)?)).transpose()?;
        for (row, data) in citypro_formats::json_rows(batch)?.into_iter().enumerate() {
            let name = names.as_ref().map(|names| names[row].get().to_owned()).filter(|name| name != "[null]");
            let index = name.map_or(events.len(), |name| *incidents.entry(name).or_insert(events.len()));
            match events.get_mut(index) {
                Some(event) => event.rows += 1,
                None => {
                    let place = Place { lon: lons.value(row), lat: lats.value(row) };
                    events.push(Event { time: instant(times.value(row)), place, rows: 1, data: RawJson(data) });
                }
            }
        }
    }
    Ok(events)
}
