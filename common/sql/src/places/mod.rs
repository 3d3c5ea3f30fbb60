//! Place functions. Positions are degrees on WGS 84, and distances are metres on a sphere.

mod column;
mod shape;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, StringArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float64Type};
use citypro_model::schema::{point_fields, point_type, shape_fields, shape_type};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::ScalarUDF;
use geo::{Distance, Haversine};

pub use self::column::{Place, is_shape, read_places};
pub use self::shape::{InvalidShape, Shape};
use crate::function::Function;
use crate::function::Parameter::{self, Number, Point, Text};

pub const EARTH_RADIUS_METRES: f64 = 6_371_008.8;

pub(crate) fn functions() -> Vec<ScalarUDF> {
    const ANY: Parameter = Parameter::Place;
    use DataType::{Boolean, Float64};
    vec![
        Function::define("st_point", "ST_Point(lon, lat)", &[Number, Number], point_type(), point),
        Function::define("st_x", "ST_X(point)", &[Point], Float64, |arguments| coordinate(&arguments[0], 0)),
        Function::define("st_y", "ST_Y(point)", &[Point], Float64, |arguments| coordinate(&arguments[0], 1)),
        Function::define("st_distance", "ST_Distance(place, place)", &[ANY, ANY], Float64, |arguments| {
            Ok(Arc::new(distances(arguments)?))
        }),
        Function::define("st_dwithin", "ST_DWithin(place, place, metres)", &[ANY, ANY, Number], Boolean, is_within),
        Function::define("st_contains", "ST_Contains(shape, point)", &[ANY, Point], Boolean, contains),
        Function::define("st_geomfromgeojson", "ST_GeomFromGeoJSON(text)", &[Text], shape_type(), shape),
    ]
}

pub(crate) fn function(name: &str) -> Result<ScalarUDF> {
    functions()
        .into_iter()
        .find(|function| function.name() == name)
        .map_or_else(|| exec_err!("there is no `{name}`"), Ok)
}

/// Some point, or some shape, with which to try a call.
pub fn sample_place(data_type: &DataType) -> Result<ScalarValue> {
    const TRIANGLE: &str = r#"{"type":"Polygon","coordinates":[[[0,0],[1,0],[0,1],[0,0]]]}"#;
    let place = if is_shape(data_type) {
        shape(&[Arc::new(StringArray::from(vec![TRIANGLE]))])?
    } else {
        point(&[0.1, 0.2].map(|degrees| Arc::new(Float64Array::from(vec![degrees])) as ArrayRef))?
    };
    ScalarValue::try_from_array(&place, 0)
}

fn point(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let nulls = NullBuffer::union(arguments[0].nulls(), arguments[1].nulls());
    Ok(Arc::new(StructArray::try_new(point_fields(), arguments.to_vec(), nulls)?))
}

fn shape(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(Arc::new(StructArray::try_new(shape_fields(), arguments.to_vec(), arguments[0].nulls().cloned())?))
}

fn coordinate(points: &ArrayRef, axis: usize) -> Result<ArrayRef> {
    let values = points.as_struct().column(axis).as_primitive::<Float64Type>();
    let nulls = NullBuffer::union(points.nulls(), values.nulls());
    Ok(Arc::new(Float64Array::new(values.values().clone(), nulls)))
}

fn distances(arguments: &[ArrayRef]) -> Result<Float64Array> {
    let pairs = read_places(&arguments[0])?.into_iter().zip(read_places(&arguments[1])?);
    let distances = pairs.map(|pair| match pair {
        (Some(Place::Point(from)), Some(Place::Point(to))) => Ok(Some(Haversine.distance(from, to))),
        (Some(Place::Shape(shape)), Some(Place::Point(point)))
        | (Some(Place::Point(point)), Some(Place::Shape(shape))) => Ok(shape.metres_to(point)),
        (Some(_), Some(_)) => exec_err!("a distance needs a point at one end, and both of these are shapes"),
        _ => Ok(None),
    });
    distances.collect()
}

fn is_within(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (distances, limits) = (distances(arguments)?, arguments[2].as_primitive::<Float64Type>());
    Ok(Arc::new(BooleanArray::from_binary(&distances, limits, |metres, limit| metres <= limit)))
}

fn contains(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let pairs = read_places(&arguments[0])?.into_iter().zip(read_places(&arguments[1])?);
    let answers = pairs.map(|pair| match pair {
        (Some(Place::Shape(shape)), Some(Place::Point(point))) => Some(shape.contains(point)),
        (Some(Place::Point(outer)), Some(Place::Point(point))) => Some(outer == point),
        _ => None,
    });
    Ok(Arc::new(answers.collect::<BooleanArray>()))
}
