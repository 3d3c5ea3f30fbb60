//! Coarsening. Doing it twice gives what doing it once does.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, StructArray};
use arrow::datatypes::{Float64Type, TimestampMicrosecondType};
use citypro_model::schema::{UTC, point_fields};

const METRES_PER_DEGREE: f64 = 111_195.0;

/// Takes times down to a multiple of `size` microseconds, and points to the centre of a cell `size` metres across.
pub fn coarsen(column: &ArrayRef, size: i64) -> ArrayRef {
    if let Some(times) = column.as_primitive_opt::<TimestampMicrosecondType>() {
        let floor = |time: i64| time.saturating_sub(time.rem_euclid(size));
        return Arc::new(times.unary::<_, TimestampMicrosecondType>(floor).with_timezone(UTC));
    }
    let [lons, lats] = [0, 1].map(|axis| column.as_struct().column(axis).as_primitive::<Float64Type>().values());
    let centre = |degrees: f64, step: f64| ((degrees / step).floor() + 0.5) * step;
    let step = size as f64 / METRES_PER_DEGREE;
    let lats = Float64Array::from_iter_values(lats.iter().map(|lat| centre(*lat, step).clamp(-90.0, 90.0)));
    // By the cell's latitude and not the row's, or the longitude would give the latter away.
    let lon_of = |(lon, lat): (&f64, &f64)| centre(*lon, step / lat.to_radians().cos()).clamp(-180.0, 180.0);
    let lons = Float64Array::from_iter_values(lons.iter().zip(lats.values()).map(lon_of));
    Arc::new(StructArray::new(point_fields(), vec![Arc::new(lons), Arc::new(lats)], column.nulls().cloned()))
}
