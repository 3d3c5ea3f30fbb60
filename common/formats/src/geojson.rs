//! GeoJSON geometries, the form in which every format gives its places.

use serde_json::{Value, json};

use crate::cell::point::Position;

/// The column that holds a row's place.
pub(crate) const GEOMETRY: &str = "geometry";

pub(crate) fn geometry(kind: &str, coordinates: impl serde::Serialize) -> Value {
    json!({ "type": kind, "coordinates": coordinates })
}

/// Null for none, and a collection for several.
pub(crate) fn collect(mut members: Vec<Value>) -> Value {
    match members.len() {
        0 | 1 => members.pop().unwrap_or_default(),
        _ => json!({ "type": "GeometryCollection", "geometries": members }),
    }
}

/// Replaces every position. `None` if this is not a geometry, or if `map` fails.
pub(crate) fn map_positions(geometry: &mut Value, map: &impl Fn(Position) -> Option<Position>) -> Option<()> {
    let depth = match geometry.get("type")?.as_str()? {
        "Point" => 0,
        "MultiPoint" | "LineString" => 1,
        "MultiLineString" | "Polygon" => 2,
        "MultiPolygon" => 3,
        "GeometryCollection" => {
            let members = geometry.get_mut("geometries")?.as_array_mut()?;
            return members.iter_mut().try_for_each(|member| map_positions(member, map));
        }
        _ => return None,
    };
    map_nested(geometry.get_mut("coordinates")?, depth, map)
}

fn map_nested(list: &mut Value, depth: usize, map: &impl Fn(Position) -> Option<Position>) -> Option<()> {
    match (&mut list.as_array_mut()?[..], depth) {
        ([], _) => Some(()),
        ([x, y, ..], 0) => {
            let position = map((x.as_f64()?, y.as_f64()?))?;
            (*x, *y) = (position.0.into(), position.1.into());
            Some(())
        }
        (_, 0) => None,
        (lists, _) => lists.iter_mut().try_for_each(|inner| map_nested(inner, depth - 1, map)),
    }
}
