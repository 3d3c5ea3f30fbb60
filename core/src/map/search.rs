//! Finding events across feeds, by what they say or by where they are.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::DataType;
use citypro_model::Contract;
use citypro_model::api::{Bounds, Event, EventPage, EventSearch, METRES_PER_DEGREE, Place};
use citypro_model::contract::{Field, FieldType};
use citypro_model::search::fold;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::prelude::{Expr, ident, lit};

use super::citing;
use super::events::{Period, Rows};
use super::service::EventMap;
use crate::audit::{DataAccess, FeedsSeen};
use crate::error::{Error, Result};
use crate::paging::page_size;
use crate::user::User;

const USUAL_METRES: u32 = 300;
const MOST_METRES: u32 = 50_000;
const MAX_TEXT_CHARACTERS: usize = 200;

/// Checks the search, and puts it in words for the audit log.
fn describe(wanted: &EventSearch) -> Result<String> {
    let with = match wanted.text.as_deref().map(str::trim) {
        Some(text) if (2..=MAX_TEXT_CHARACTERS).contains(&text.chars().count()) => format!(" with {text:?}"),
        Some(_) => return Err(Error::Invalid(format!("`text` must have from 2 to {MAX_TEXT_CHARACTERS} characters"))),
        None => String::new(),
    };
    let near = match (wanted.lon, wanted.lat, wanted.metres.unwrap_or(USUAL_METRES)) {
        (None, None, _) if wanted.text.is_some() => String::new(),
        (Some(lon @ -180.0..=180.0), Some(lat @ -90.0..=90.0), metres @ 1..=MOST_METRES) => {
            format!(" within {metres} m of {lat:.4}, {lon:.4}")
        }
        _ => {
            return Err(Error::Invalid(format!(
                "give `text`, or `lon` and `lat` in degrees with `metres` from 1 to {MOST_METRES}"
            )));
        }
    };
    Ok(format!("events{with}{near}"))
}

/// It is a look at every feed that is searched, since finding nothing tells something too.
pub async fn search(map: &EventMap, user: &User, wanted: &EventSearch, access: DataAccess) -> Result<EventPage> {
    access.disclose(find(map, user, wanted, &access.feeds)).await
}

async fn find(map: &EventMap, user: &User, wanted: &EventSearch, seen: &FeedsSeen) -> Result<(EventPage, usize)> {
    let (limit, period) = (page_size(wanted.limit, 10, 100)?, Period { from: wanted.from, to: wanted.to });
    let centre = wanted.lon.zip(wanted.lat).map(|(lon, lat)| Place { lon, lat });
    let (mut found, mut truncated) = (Vec::new(), false);
    for feed in user.readable_feeds() {
        let (mut rows, mut rank) = (Rows::of_feed(map, user, feed, period).await?, None);
        let contract = rows.contract.clone();
        let matches = wanted.text.as_ref().map(|text| mentions(&contract, text.trim()));
        if let Some(matches) = matches.clone() {
            rows.frame = rows.frame.filter(matches)?;
        }
        if let Some(centre) = centre {
            let Some(place) = rows.place.clone() else { continue };
            let (metres, distance) = (f64::from(wanted.metres.unwrap_or(USUAL_METRES)), squared_metres(place, centre));
            rows = rows.inside(around(centre, metres))?;
            rows.frame = rows.frame.filter(distance.clone().lt_eq(lit(metres * metres)))?;
            rank = Some(distance);
        }
        seen.add([feed]);
        let mut page = rows.first(map, rank, limit).await?;
        if let Some(matches) = matches {
            citing::link(map, user, &contract, matches, period, &mut page.items).await?;
        }
        truncated |= page.truncated;
        found.extend(page.items);
    }
    let metres = |event: &Event| centre.zip(event.place).map_or(0.0, |(centre, place)| centre.metres_to(place));
    found.sort_by(|a, b| metres(a).total_cmp(&metres(b)).then(b.time.cmp(&a.time)));
    let rows = found.len();
    Ok((EventPage { items: found, truncated }, rows))
}

/// Part of a pseudonym means nothing, so only the whole of one matches.
fn mentions(contract: &Contract, text: &str) -> Expr {
    let holds = holds(fold(text));
    let in_field = |field: &Field| match field.kind {
        FieldType::Text if field.pseudonym.is_some() => Some(ident(&field.name).eq(lit(text))),
        FieldType::Text => Some(holds.call(vec![ident(&field.name)])),
        FieldType::Int => Some(ident(&field.name).eq(lit(text.parse::<i64>().ok()?))),
        _ => None,
    };
    contract.fields.iter().filter_map(in_field).fold(lit(false), Expr::or)
}

/// Whether a text holds `sought`, whatever its case and accents.
fn holds(sought: String) -> ScalarUDF {
    let look = move |arguments: &[ColumnarValue]| {
        let texts = ColumnarValue::values_to_arrays(arguments)?;
        let found = BooleanArray::from_unary(texts[0].as_string_view(), |text| fold(text).contains(&sought));
        Ok(ColumnarValue::Array(Arc::new(found)))
    };
    create_udf("holds", vec![DataType::Utf8View], DataType::Boolean, Volatility::Immutable, Arc::new(look))
}

fn metres_per_degree_east(place: Place) -> f64 {
    METRES_PER_DEGREE * place.lat.to_radians().cos()
}

/// On a plane, which is as good as a sphere across a city.
fn squared_metres([lon, lat]: [Expr; 2], centre: Place) -> Expr {
    let east = (lon - lit(centre.lon)) * lit(metres_per_degree_east(centre));
    let north = (lat - lit(centre.lat)) * lit(METRES_PER_DEGREE);
    east.clone() * east + north.clone() * north
}

fn around(centre: Place, metres: f64) -> Bounds {
    let (wide, high) = (metres / metres_per_degree_east(centre).max(1.0), metres / METRES_PER_DEGREE);
    Bounds { west: centre.lon - wide, south: centre.lat - high, east: centre.lon + wide, north: centre.lat + high }
}

pub async fn find_events(map: &EventMap, user: &User, wanted: EventSearch) -> Result<EventPage> {
    let subject = describe(&wanted)?;
    let access = Period { from: wanted.from, to: wanted.to }.access(map, user, &subject, wanted.purpose.as_deref())?;
    search(map, user, &wanted, access).await
}
