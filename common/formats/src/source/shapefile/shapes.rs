//! The shapes of a `.shp`, as GeoJSON.

use std::io::Cursor;
use std::ops::Range;

use bytes::Bytes;
use geo::{BoundingRect, Contains, Intersects, LineString, Polygon, Winding};
use serde_json::Value;
use shapefile::record::traits::HasXY;
use shapefile::{PolygonRing, ReadableShape, Shape};

use super::MAGIC;
use super::error::FeatureError;
use crate::cell::point::Position;
use crate::error::FormatError;
use crate::geojson::geometry;

const HEADER_BYTES: usize = 100;
const FILE_LENGTH_AT: usize = 24;
const RECORD_HEADER_BYTES: usize = 8;

pub(super) struct Shapes {
    bytes: Bytes,
    records: Vec<Range<usize>>,
}

impl Shapes {
    /// An editor may leave a shape's old version in place, and only the index then tells which is current.
    pub fn new(bytes: Bytes, index: Option<Bytes>) -> Result<Self, FormatError> {
        let records = find_records(&bytes, index.as_deref().filter(|index| !index.is_empty()));
        let records =
            records.ok_or_else(|| FormatError::new("its .shp or .shx is damaged or cut short; export it again"));
        Ok(Self { records: records?, bytes })
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn geometry(&self, index: usize) -> Result<Value, FeatureError> {
        let record = &self.bytes[self.records[index].clone()];
        let length =
            i32::try_from(record.len()).ok().filter(|_| has_sound_counts(record)).ok_or(FeatureError::DamagedShape)?;
        Ok(match Shape::read_from(&mut Cursor::new(record), length).map_err(|_| FeatureError::DamagedShape)? {
            Shape::NullShape => Value::Null,
            Shape::Point(point) => points(&[point]),
            Shape::PointM(point) => points(&[point]),
            Shape::PointZ(point) => points(&[point]),
            Shape::Multipoint(shape) => points(shape.points()),
            Shape::MultipointM(shape) => points(shape.points()),
            Shape::MultipointZ(shape) => points(shape.points()),
            Shape::Polyline(shape) => lines(shape.parts()),
            Shape::PolylineM(shape) => lines(shape.parts()),
            Shape::PolylineZ(shape) => lines(shape.parts()),
            Shape::Polygon(shape) => polygons(shape.rings()),
            Shape::PolygonM(shape) => polygons(shape.rings()),
            Shape::PolygonZ(shape) => polygons(shape.rings()),
            Shape::Multipatch(_) => return Err(FeatureError::Solid),
        })
    }
}

fn find_records(shp: &[u8], index: Option<&[u8]>) -> Option<Vec<Range<usize>>> {
    // Lengths and offsets count 16-bit words.
    let length_at = |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize * 2);
    let shp = shp.get(..length_at(shp, FILE_LENGTH_AT)?).filter(|shp| shp.starts_with(MAGIC))?;
    let record_at = |start: usize| {
        let content = start + RECORD_HEADER_BYTES;
        Some(content..content + length_at(shp, start + 4)?).filter(|record| record.end <= shp.len())
    };
    let mut records = Vec::new();
    if let Some(index) = index {
        for entry in index.get(HEADER_BYTES..length_at(index, FILE_LENGTH_AT)?)?.chunks(RECORD_HEADER_BYTES) {
            records.push(record_at(length_at(entry, 0)?)?);
        }
        // Otherwise one large shape could be given any number of times.
        return Some(records).filter(|records| records.iter().map(Range::len).sum::<usize>() <= shp.len());
    }
    let mut start = HEADER_BYTES;
    while start < shp.len() {
        let record = record_at(start)?;
        start = record.end;
        records.push(record);
    }
    Some(records)
}

/// The library reserves memory by the counts that a record states.
fn has_sound_counts(record: &[u8]) -> bool {
    const FIRST_COUNT: usize = 9;
    let words = record.as_chunks::<4>().0;
    let word = |at: usize| words.get(at).map_or(usize::MAX, |word| u32::from_le_bytes(*word) as usize);
    let counts = match word(0) {
        8 | 18 | 28 => 1,
        3 | 5 | 13 | 15 | 23 | 25 | 31 => word(FIRST_COUNT).saturating_add(2),
        _ => 0,
    };
    (FIRST_COUNT..).take(counts).all(|at| word(at) <= words.len())
}

fn positions(points: &[impl HasXY]) -> Vec<Position> {
    points.iter().map(|point| (point.x(), point.y())).collect()
}

fn one_or_many(kind: &str, members: &[impl serde::Serialize]) -> Value {
    match members {
        [] => Value::Null,
        [member] => geometry(kind, member),
        _ => geometry(&format!("Multi{kind}"), members),
    }
}

fn points(points: &[impl HasXY]) -> Value {
    // An empty point is written as NaN, or as the least number there is.
    let is_present = |(x, y): &Position| *x > shapefile::NO_DATA && *y > shapefile::NO_DATA;
    one_or_many("Point", &Vec::from_iter(positions(points).into_iter().filter(is_present)))
}

fn lines(parts: &[Vec<impl HasXY>]) -> Value {
    one_or_many("LineString", &Vec::from_iter(parts.iter().map(|part| positions(part))))
}

/// Rings come in any order. One that runs anticlockwise is a hole in the smallest outline around it, if there is one.
fn polygons(rings: &[PolygonRing<impl HasXY>]) -> Value {
    let rings = rings.iter().map(|ring| Polygon::new(LineString::from(positions(ring.points())), Vec::new()));
    let rings = rings.filter(|ring| ring.exterior().0.iter().all(|at| at.x.is_finite() && at.y.is_finite()));
    let bounded = rings.filter_map(|ring| Some((ring.bounding_rect()?, ring)));
    let (holes, outlines): (Vec<_>, Vec<_>) = bounded.partition(|(_, ring)| ring.exterior().is_ccw());
    let spell = |ring: &Polygon| Vec::from_iter(ring.exterior().coords().map(geo::Coord::x_y));
    let mut polygons = Vec::from_iter(outlines.iter().map(|(_, outline)| vec![spell(outline)]));
    for (hole_bounds, hole) in &holes {
        let around = outlines.iter().enumerate().filter(|(_, (bounds, outline))| {
            bounds.contains(hole_bounds) && hole.exterior().coords().take(3).all(|corner| outline.intersects(corner))
        });
        match around.min_by(|(_, (left, _)), (_, (right, _))| left.width().total_cmp(&right.width())) {
            Some((index, _)) => polygons[index].push(spell(hole)),
            None => polygons.push(vec![spell(hole)]),
        }
    }
    one_or_many("Polygon", &polygons)
}
