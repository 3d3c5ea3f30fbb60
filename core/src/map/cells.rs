//! Events counted on a grid, so that a map of a million weighs no more than a map of a thousand.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimestampMicrosecondType};
use citypro_model::RawJson;
use citypro_model::api::{Bounds, CellFilter, CellPage};
use citypro_model::time::MICROS_PER_SECOND;
use datafusion::functions_aggregate::expr_fn::{avg, count, count_distinct, max};
use datafusion::prelude::{DataFrame, Expr, cast, ident, lit};

use super::events::{Period, Rows};
use super::service::EventMap;
use crate::error::Result;
use crate::user::User;

const MOST_ACROSS: f64 = 160.0;
/// About a metre.
const SMALLEST_DEGREES: f64 = 1e-5;

async fn count_in(map: &EventMap, rows: Rows, bbox: Bounds) -> Result<(CellPage, usize)> {
    let mut cells = Vec::new();
    if let Some(grid) = on_grid(rows.inside(bbox)?, bbox)? {
        for batch in map.admission.run(grid.collect()).await?? {
            let [lons, lats] = [0, 1].map(|axis| batch.column(axis).as_primitive::<Float64Type>());
            let (counts, times) = (
                batch.column(2).as_primitive::<Int64Type>(),
                batch.column(3).as_primitive::<TimestampMicrosecondType>(),
            );
            let rounded = |degrees: f64| (degrees * 1e6).round() / 1e6;
            cells.extend((0..batch.num_rows()).map(|row| {
                (
                    rounded(lons.value(row)),
                    rounded(lats.value(row)),
                    counts.value(row),
                    times.value(row) / MICROS_PER_SECOND,
                )
            }));
        }
    }
    let total = cells.iter().map(|(_, _, count, _)| count.cast_unsigned()).sum();
    Ok((CellPage { total, cells: RawJson::parse(serde_json::to_string(&cells)?)? }, cells.len()))
}

/// Nothing for a feed with no place.
fn on_grid(Rows { contract, frame, time, place }: Rows, bbox: Bounds) -> anyhow::Result<Option<DataFrame>> {
    let Some([lon, lat]) = place else { return Ok(None) };
    // A power of two, counted from the corner of the world, so that cells hold still while the map is moved.
    let size =
        ((bbox.east - bbox.west).max(bbox.north - bbox.south) / MOST_ACROSS).max(SMALLEST_DEGREES).log2().ceil().exp2();
    let cell = |degrees: &Expr, name| cast((degrees.clone() + lit(180.0)) / lit(size), DataType::Int64).alias(name);
    let mut figures = vec![
        avg(lon.clone()).alias("lon"),
        avg(lat.clone()).alias("lat"),
        count(lit(1)).alias("rows"),
        max(time).alias("latest"),
    ];
    let mut events = ident("rows");
    if let Some(incident) = &contract.incident {
        figures
            .extend([count(ident(incident)).alias("in_incidents"), count_distinct(ident(incident)).alias("incidents")]);
        events = events - ident("in_incidents") + ident("incidents");
    }
    let cells = frame.aggregate(vec![cell(&lon, "x"), cell(&lat, "y")], figures)?;
    Ok(Some(cells.select([ident("lon"), ident("lat"), events, ident("latest")])?))
}

pub async fn count_cells(map: &EventMap, user: &User, name: String, filter: CellFilter) -> Result<CellPage> {
    let (period, bbox) = (Period { from: filter.from, to: filter.to }, filter.bbox.unwrap_or(Bounds::WORLD));
    let counting = async { count_in(map, Rows::of_feed(map, user, &name, period).await?, bbox).await };
    period.access_feed(map, user, &name, filter.purpose.as_deref()).await?.disclose(counting).await
}
