//! A feed's stored rows, as events with a time and a place.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, TimestampMicrosecondType};
use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use citypro_model::api::{Bounds, Event, EventFilter, EventPage, LIVE_MAP_REACH, Place, Role};
use citypro_model::name::changes_feed;
use citypro_model::schema::UTC;
use citypro_model::time::{self, instant};
use citypro_model::{Contract, RawJson};
use datafusion::common::ScalarValue;
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::{DataFrame, Expr, ident, lit};

use super::service::EventMap;
use crate::audit::{self, DataAccess};
use crate::db;
use crate::error::Result;
use crate::paging::page_size;
use crate::registry::feeds;
use crate::repository::StoredFeed;
use crate::user::User;

/// How many rows are read for each event that is asked for, in a feed with incidents.
const ROWS_PER_INCIDENT: usize = 4;
/// A cited row is looked for this far from its alert's times.
pub const EVIDENCE_REACH: i64 = 31 * 86_400 * time::MICROS_PER_SECOND;
const NONE_STATED: &str = "none was stated";

#[derive(Clone, Copy)]
pub struct Period {
    pub from: Option<DateTime<Utc>>,
    pub to: Option<DateTime<Utc>>,
}

impl Period {
    pub fn span(self) -> RangeInclusive<i64> {
        self.from.map_or(i64::MIN, |from| from.timestamp_micros())
            ..=self.to.map_or(i64::MAX, |to| to.timestamp_micros())
    }

    /// Watching the last day is an operator's job. Any other look is audited with its days and a stated purpose.
    pub fn access(self, map: &EventMap, user: &User, of: &str, stated: Option<&str>) -> Result<DataAccess> {
        let is_live = self.from.is_some_and(|from| instant(time::now()) - from <= LIVE_MAP_REACH);
        let purpose = audit::purpose(stated, (is_live && user.has(Role::Operator)).then_some("watching the live map"))?;
        let [from, to] = [(self.from, "its start"), (self.to, "its end")]
            .map(|(time, open_end)| time.map_or(open_end.to_owned(), |time| time.date_naive().to_string()));
        let subject =
            if is_live { format!("the live map of {of}") } else { format!("the map of {of}, from {from} to {to}") };
        Ok(map.access_log.view(user, &subject, &purpose))
    }

    /// A feed that is not there is nothing to log, and a grant is asked for before a purpose.
    pub async fn access_feed(
        self,
        map: &EventMap,
        user: &User,
        feed: &str,
        stated: Option<&str>,
    ) -> Result<DataAccess> {
        feeds::require_contract(&mut *map.store.reader().await?, feed).await?;
        let stated = stated.or((!user.may_read(feed)).then_some(NONE_STATED));
        Ok(self.access(map, user, feed, stated)?.at([feed]))
    }
}

/// The latest version of each of a feed's rows in a period.
pub struct Rows {
    pub contract: Contract,
    pub frame: DataFrame,
    pub time: Expr,
    /// Longitude and latitude, if the feed has a place.
    pub place: Option<[Expr; 2]>,
}

impl Rows {
    pub async fn of_feed(map: &EventMap, user: &User, feed: &str, period: Period) -> Result<Self> {
        let contract = feeds::require_contract(&mut *map.store.reader().await?, feed).await?;
        user.require_feed(feed)?;
        let span = period.span();
        let (from, to) = span.clone().into_inner();
        let context = map.repository.query_context(Tz::UTC)?;
        let frame = StoredFeed::new(map.store.clone(), contract.clone(), span).latest(&context)?;
        let time = ident(contract.time.as_deref().unwrap_or_default());
        let at = |micros| lit(ScalarValue::TimestampMicrosecond(Some(micros), Some(UTC.into())));
        let frame = frame.filter(time.clone().gt_eq(at(from)).and(time.clone().lt(at(to))))?;
        let axes = [context.udf("st_x")?, context.udf("st_y")?];
        let place =
            contract.place_index().map(|index| axes.map(|axis| axis.call(vec![ident(&contract.fields[index].name)])));
        Ok(Self { contract, frame, time, place })
    }

    pub fn inside(mut self, bbox: Bounds) -> Result<Self> {
        let is_inside = self.place.clone().map_or(lit(false), |[lon, lat]| {
            lon.between(lit(bbox.west), lit(bbox.east)).and(lat.between(lit(bbox.south), lit(bbox.north)))
        });
        self.frame = self.frame.filter(is_inside)?;
        Ok(self)
    }

    /// The first events by `rank`, least first, and then by time, latest first.
    pub async fn first(self, map: &EventMap, rank: Option<Expr>, limit: usize) -> Result<EventPage> {
        let most_rows = if self.contract.incident.is_some() { limit * ROWS_PER_INCIDENT } else { limit } + 1;
        let order = rank.map(|rank| rank.sort(true, false)).into_iter().chain([self.time.sort(false, false)]);
        let rows = self.frame.sort(order.collect())?.limit(0, Some(most_rows))?;
        let batches = map.admission.run(rows.collect()).await??;
        let mut items = events(&batches, &self.contract)?;
        let truncated = items.len() > limit || batches.iter().map(RecordBatch::num_rows).sum::<usize>() == most_rows;
        items.truncate(limit);
        Ok(EventPage { items, truncated })
    }
}

/// The very versions of rows that a result cites. `source` is a feed, or a feed's changes.
pub async fn cited_rows(
    map: &EventMap,
    user: &User,
    source: &str,
    origin: &str,
    sequences: Vec<u64>,
    span: RangeInclusive<i64>,
) -> anyhow::Result<Vec<Event>> {
    let feed = user.readable_feeds().filter(|feed| *feed == source || changes_feed(feed) == source).last();
    let Some(feed) = feed else { return Ok(Vec::new()) };
    let Some(contract) = db::feeds::contract(&mut *map.store.reader().await?, feed).await? else {
        return Ok(Vec::new());
    };
    let is_cited = ident("_origin")
        .eq(lit(origin))
        .and(ident("_sequence").in_list(sequences.into_iter().map(lit).collect(), false));
    let stored = map.repository.query_context(Tz::UTC)?.read_table(Arc::new(StoredFeed::new(
        map.store.clone(),
        contract.clone(),
        span,
    )))?;
    let rows = stored.filter(is_cited)?.select(contract.fields.iter().map(|field| ident(&field.name)))?;
    events(&map.admission.run(rows.collect()).await??, &Contract { incident: None, ..contract })
}

pub fn events(batches: &[RecordBatch], contract: &Contract) -> anyhow::Result<Vec<Event>> {
    let (mut events, mut incidents) = (Vec::<Event>::new(), HashMap::new());
    let incident = contract.incident.as_ref().and_then(|name| contract.field_index(name));
    let Some(time) = contract.time_index() else { return Ok(events) };
    for batch in batches {
        let times = batch.column(time).as_primitive::<TimestampMicrosecondType>();
        let places = contract.place_index().map(|place| batch.column(place).as_struct());
        let names =
            incident.map(|column| anyhow::Ok(citypro_formats::json_arrays(&batch.project(&[column])?)?)).transpose()?;
        for (row, data) in citypro_formats::json_rows(batch)?.into_iter().enumerate() {
            let name = names.as_ref().map(|names| names[row].get().to_owned()).filter(|name| name != "[null]");
            let index = name.map_or(events.len(), |name| *incidents.entry(name).or_insert(events.len()));
            if let Some(event) = events.get_mut(index) {
                event.rows += 1;
                continue;
            }
            let place = places.filter(|places| places.is_valid(row)).map(|places| {
                let [lon, lat] = [0, 1].map(|axis| places.column(axis).as_primitive::<Float64Type>().value(row));
                Place { lon, lat }
            });
            let (feed, time) = (contract.feed.clone(), instant(times.value(row)));
            events.push(Event { feed, time, place, rows: 1, data: RawJson(data), alerts: Vec::new() });
        }
    }
    Ok(events)
}

pub async fn list_events(map: &EventMap, user: &User, name: String, filter: EventFilter) -> Result<EventPage> {
    let (limit, period) = (page_size(filter.limit, 1000, 10_000)?, Period { from: filter.from, to: filter.to });
    let listing = async {
        let page =
            Rows::of_feed(map, user, &name, period).await?.inside(Bounds::WORLD)?.first(map, None, limit).await?;
        let rows = page.items.len();
        Ok((page, rows))
    };
    let access = period.access_feed(map, user, &name, filter.purpose.as_deref()).await?;
    // A period that has an end is one slice of many, and no refresh.
    if period.to.is_some() { access.each_time() } else { access }.disclose(listing).await
}
