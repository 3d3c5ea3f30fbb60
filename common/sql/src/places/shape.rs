//! A GeoJSON geometry, prepared for testing many points against it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use geo::indexed::IntervalTreeMultiPolygon;
use geo::orient::{Direction, Orient};
use geo::{
    BoundingRect, Closest, Contains, Coord, Distance, Geometry, GeometryCollection, Haversine, HaversineClosestPoint,
    LineString, MultiPolygon, Point, Polygon, Rect,
};
use serde_json::Value;

/// Parsed shapes are kept until their texts add up to this.
const CACHE_BYTES: usize = 64 << 20;

pub struct Shape {
    parts: GeometryCollection,
    /// One index for each polygon, since the parts of a careless export may overlap.
    areas: Vec<IntervalTreeMultiPolygon<f64>>,
}

#[derive(Debug, thiserror::Error)]
#[error("{opening} is not a GeoJSON geometry")]
pub struct InvalidShape {
    opening: String,
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.fmt(f)
    }
}

impl Shape {
    /// Parses each text once, however many batches and rules use it.
    pub fn shared(geojson: &str) -> Result<Arc<Self>, InvalidShape> {
        type ByText = BTreeMap<Box<str>, Arc<Shape>>;
        static CACHE: Mutex<(ByText, usize)> = Mutex::new((BTreeMap::new(), 0));
        let lock = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(shape) = lock().0.get(geojson) {
            return Ok(shape.clone());
        }
        let shape = Arc::new(Self::parse(geojson)?);
        let (shapes, bytes) = &mut *lock();
        if *bytes > CACHE_BYTES {
            shapes.clear();
            *bytes = 0;
        }
        *bytes += geojson.len();
        shapes.insert(geojson.into(), shape.clone());
        Ok(shape)
    }

    fn parse(geojson: &str) -> Result<Self, InvalidShape> {
        let parts = serde_json::from_str(geojson).ok().and_then(|geometry| parts(&geometry));
        let parts = parts.ok_or_else(|| InvalidShape { opening: format!("{geojson:.60}") })?;
        let areas = parts.iter().filter_map(|part| match part {
            Geometry::Polygon(polygon) => Some(IntervalTreeMultiPolygon::new(&MultiPolygon(vec![polygon.clone()]))),
            _ => None,
        });
        Ok(Self { areas: areas.collect(), parts: GeometryCollection(parts) })
    }

    pub fn bounds(&self) -> Option<Rect> {
        self.parts.bounding_rect()
    }

    /// A point on the outline, or in a hole, is not contained.
    pub fn contains(&self, point: Point) -> bool {
        point.x().is_finite() && point.y().is_finite() && self.areas.iter().any(|area| area.contains(&point))
    }

    /// Zero inside an area. An empty shape is at no distance at all.
    pub fn metres_to(&self, point: Point) -> Option<f64> {
        if !(point.x().is_finite() && point.y().is_finite()) {
            return None;
        }
        match self.parts.haversine_closest_point(&point) {
            Closest::Intersection(_) => Some(0.0),
            Closest::SinglePoint(nearest) => Some(Haversine.distance(point, nearest)),
            Closest::Indeterminate => None,
        }
    }
}

fn parts(geometry: &Value) -> Option<Vec<Geometry>> {
    let point = |value: &Value| position(value).map(|position| Geometry::Point(position.into()));
    let path = |value: &Value| line(value).map(Geometry::LineString);
    let coordinates = &geometry["coordinates"];
    match geometry["type"].as_str()? {
        "Point" => Some(vec![point(coordinates)?]),
        "LineString" => Some(vec![path(coordinates)?]),
        "Polygon" => Some(vec![polygon(coordinates)?]),
        "MultiPoint" => each(coordinates, point),
        "MultiLineString" => each(coordinates, path),
        "MultiPolygon" => each(coordinates, polygon),
        "GeometryCollection" => Some(each(&geometry["geometries"], parts)?.concat()),
        _ => None,
    }
}

fn each<T>(list: &Value, read: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    list.as_array()?.iter().map(read).collect()
}

fn position(value: &Value) -> Option<Coord> {
    Some(Coord { x: value[0].as_f64()?, y: value[1].as_f64()? })
}

fn line(value: &Value) -> Option<LineString> {
    each(value, position).filter(|positions| positions.len() >= 2).map(LineString)
}

fn polygon(value: &Value) -> Option<Geometry> {
    let mut rings = each(value, line)?.into_iter();
    // The index tells a hole by the direction of its ring, which exports often get wrong.
    Some(Polygon::new(rings.next()?, rings.collect()).orient(Direction::Default).into())
}
