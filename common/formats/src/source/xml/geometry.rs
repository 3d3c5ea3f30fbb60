//! A row's place as GeoJSON, from GeoRSS, GML, W3C geo, KML or CAP.

use std::collections::HashSet;

use geo::{Destination, Haversine};
use serde_json::Value;

use super::element::{Element, Tree};
use super::parser::Vocabulary::{Cap, GeoRss, Gml, Kml, W3cGeo};
use crate::cell::point::Position;
use crate::crs::{Conversion, Crs, epsg_code};
use crate::geojson::{self, geometry};

const WGS_84: u16 = 4326;
const CIRCLE_CORNERS: u32 = 64;
/// The shapes of GML and KML, which share most names.
const SHAPES: [&str; 9] =
    ["Point", "LineString", "LinearRing", "Curve", "Track", "Polygon", "PolygonPatch", "Envelope", "Box"];
/// Grids whose northing comes first when they are named by a URN. Their definitions here do not say so.
const NORTHING_FIRST: [std::ops::RangeInclusive<u16>; 16] = [
    2176..=2180,
    2193..=2193,
    2391..=2394,
    2443..=2461,
    3006..=3018,
    3034..=3035,
    3038..=3051,
    3059..=3059,
    3301..=3301,
    3346..=3346,
    3844..=3844,
    3873..=3885,
    5179..=5188,
    6669..=6687,
    31254..=31259,
    31466..=31469,
];

/// `None` if the row says nothing of a place. One that cannot be read is given as text, which is no field's point.
pub(super) fn of(tree: &Tree, contracts_crs: Option<&Crs>) -> Option<Value> {
    let mut found = Found { tree, contracts_crs, shapes: Vec::new(), is_stated: false };
    let mut outcome = found.search(&tree.root, Axes::default());
    if found.shapes.is_empty() {
        outcome = outcome.and_then(|()| found.search_w3c(&tree.root));
    }
    // CAP repeats an area for each language.
    let mut seen = HashSet::new();
    found.shapes.retain(|shape| seen.insert(shape.to_string()));
    match outcome {
        Ok(()) => (found.is_stated || tree.root.name() == "Placemark").then(|| geojson::collect(found.shapes)),
        Err(element) => Some(format!("<{}> {:.200}", element.name(), tree.text(element)).into()),
    }
}

/// Whether an element has no use but as a part of the row's place.
pub(super) fn is_geometry_markup(tree: &Tree, element: &Element) -> bool {
    let is_wrapper = element.is(GeoRss, "where") || element.is(W3cGeo, "Point");
    let is_multiple = element.name().starts_with("Multi") || ["Surface", "boundedBy"].contains(&element.name());
    is_wrapper || ((is_multiple || SHAPES.contains(&element.name())) && is_gml_or_kml(tree, element))
}

/// KML is often written with no namespace.
fn is_gml_or_kml(tree: &Tree, element: &Element) -> bool {
    !element.children.is_empty() && ([Gml, Kml].contains(&element.tag.vocabulary) || tree.root.name() == "Placemark")
}

/// What the elements around some coordinates say of them.
#[derive(Clone, Copy, Default)]
struct Axes<'a> {
    srs_name: Option<&'a str>,
    dimensions: Option<&'a str>,
    is_in_georss: bool,
}

impl<'a> Axes<'a> {
    fn within(self, element: &'a Element) -> Self {
        Self {
            srs_name: element.tag.attribute("srsName").or(self.srs_name),
            dimensions: element.tag.attribute("srsDimension").or(self.dimensions),
            is_in_georss: self.is_in_georss || element.tag.vocabulary == GeoRss,
        }
    }

    fn code(self) -> Option<u16> {
        self.srs_name.map_or(Some(WGS_84), epsg_code)
    }

    /// A URN takes the order of the EPSG's register. The short `EPSG:4326` has longitude first, except in GeoRSS.
    fn is_y_first(self, is_tuples: bool) -> Option<bool> {
        let Some(name) = self.srs_name else { return Some(!is_tuples) };
        let (code, is_urn) = (self.code()?, name.starts_with("urn:") || name.contains("/def/crs/"));
        if name.contains("CRS84") {
            return Some(false);
        } else if Crs::from_code(code).ok()?.is_in_degrees() {
            return Some(is_urn || (self.is_in_georss && !is_tuples));
        }
        Some(is_urn && NORTHING_FIRST.iter().any(|codes| codes.contains(&code)))
    }
}

struct Found<'a> {
    tree: &'a Tree,
    contracts_crs: Option<&'a Crs>,
    shapes: Vec<Value>,
    is_stated: bool,
}

impl<'a> Found<'a> {
    /// Fails with the element that cannot be read.
    fn search(&mut self, parent: &'a Element, axes: Axes<'a>) -> Result<(), &'a Element> {
        for element in parent.children.iter().filter(|child| !["boundedBy", "ExtendedData"].contains(&child.name())) {
            let (axes, text) = (axes.within(element), self.tree.text(element));
            let shapes = match (element.tag.vocabulary, element.name()) {
                (GeoRss, "point" | "line" | "polygon" | "box" | "circle") | (Cap, "polygon" | "circle") => {
                    self.is_stated = true;
                    if text.is_empty() { Some(Vec::new()) } else { simple_shapes(element, text) }
                }
                (_, name) if SHAPES.contains(&name) && is_gml_or_kml(self.tree, element) => {
                    self.is_stated = true;
                    if text.is_empty() { Some(Vec::new()) } else { self.shape(element, axes).map(|shape| vec![shape]) }
                }
                _ => {
                    self.search(element, axes)?;
                    continue;
                }
            };
            for shape in shapes.ok_or(element)? {
                self.add(shape, axes).ok_or(element)?;
            }
        }
        Ok(())
    }

    fn search_w3c(&mut self, row: &'a Element) -> Result<(), &'a Element> {
        let holder = row.children.iter().find(|child| child.is(W3cGeo, "Point")).unwrap_or(row);
        let part = |name| holder.children.iter().find(|child| child.is(W3cGeo, name));
        let Some((latitude, longitude)) = part("lat").zip(part("long").or_else(|| part("lon"))) else { return Ok(()) };
        self.is_stated = true;
        if self.tree.text(latitude).is_empty() && self.tree.text(longitude).is_empty() {
            return Ok(());
        }
        let degrees = |element| number(&self.tree.text(element).replace(',', ".")).ok_or(element);
        let point = geometry("Point", (degrees(longitude)?, degrees(latitude)?));
        self.add(point, Axes::default()).ok_or(latitude)
    }

    fn add(&mut self, mut shape: Value, axes: Axes) -> Option<()> {
        // Where the document names no system, a contract's `crs` says which it is.
        if axes.srs_name.is_some()
            && let Some(conversion) = Conversion::from_code(axes.code()?, self.contracts_crs.cloned()).ok()?
        {
            conversion.apply_to_geometry(&mut shape)?;
        }
        self.shapes.push(shape);
        Some(())
    }

    fn shape(&self, element: &'a Element, axes: Axes<'a>) -> Option<Value> {
        let positions = |element| self.positions(element, axes);
        match element.name() {
            "Point" => point(&positions(element)?),
            "Envelope" | "Box" => rectangle(&positions(element)?),
            "LinearRing" => Some(geometry("Polygon", [ring(positions(element)?)?])),
            "Polygon" | "PolygonPatch" => {
                let boundaries = |names: [&'static str; 2]| {
                    let boundaries = element.children.iter().filter(move |child| names.contains(&child.name()));
                    boundaries.flat_map(|boundary| &boundary.children)
                };
                let outline = boundaries(["exterior", "outerBoundaryIs"]).next()?;
                let rings = [outline].into_iter().chain(boundaries(["interior", "innerBoundaryIs"]));
                Some(geometry("Polygon", rings.map(|each| ring(positions(each)?)).collect::<Option<Vec<_>>>()?))
            }
            _ => line(&positions(element)?),
        }
    }

    /// All that lie in an element, in order.
    fn positions(&self, element: &'a Element, axes: Axes<'a>) -> Option<Vec<Position>> {
        let (axes, text) = (axes.within(element), self.tree.text(element));
        let (positions, is_y_first) = match element.name() {
            "coordinates" => (tuples(text)?, axes.is_y_first(true)?),
            "coord" => (vec![first_two(&numbers(text)?)?], false),
            "pos" | "lowerCorner" | "upperCorner" => (vec![first_two(&numbers(text)?)?], axes.is_y_first(false)?),
            "posList" => {
                let dimensions = axes.dimensions.map_or(Some(2), |count| count.parse().ok())?;
                (groups(&numbers(text)?, dimensions)?, axes.is_y_first(false)?)
            }
            // Joining an arc's three points would give another shape.
            "Arc" | "ArcString" | "Circle" | "ArcByCenterPoint" | "CircleByCenterPoint" => return None,
            _ => {
                let parts = element.children.iter().map(|child| self.positions(child, axes));
                return Some(parts.collect::<Option<Vec<_>>>()?.concat());
            }
        };
        Some(if is_y_first { swapped(positions) } else { positions })
    }
}

/// Those of GeoRSS Simple and CAP, which are plain numbers with latitude first.
fn simple_shapes(element: &Element, text: &str) -> Option<Vec<Value>> {
    let numbers = numbers(text)?;
    let positions = || groups(&numbers, 2).map(swapped);
    Some(vec![match (element.name(), &numbers[..]) {
        ("point", &[latitude, longitude] | &[latitude, longitude, _]) => geometry("Point", (longitude, latitude)),
        ("line", _) => line(&positions()?)?,
        ("box", _) => rectangle(&positions()?)?,
        ("polygon", _) => geometry("Polygon", [ring(positions()?)?]),
        ("circle", &[latitude, longitude, radius]) => {
            let metres = if element.tag.vocabulary == Cap { radius * 1000.0 } else { radius };
            return Some(circle((longitude, latitude), metres));
        }
        _ => return None,
    }])
}

/// Its centre, which is a feed's position, and its outline, which is a table's zone.
fn circle(centre: Position, metres: f64) -> Vec<Value> {
    let corner = |step: u32| {
        let bearing = f64::from(step % CIRCLE_CORNERS) * -360.0 / f64::from(CIRCLE_CORNERS);
        Haversine.destination(centre.into(), bearing, metres).x_y()
    };
    let outline = (metres > 0.0).then(|| geometry("Polygon", [Vec::from_iter((0..=CIRCLE_CORNERS).map(corner))]));
    [geometry("Point", centre)].into_iter().chain(outline).collect()
}

fn point(positions: &[Position]) -> Option<Value> {
    let [position] = positions else { return None };
    Some(geometry("Point", position))
}

fn line(positions: &[Position]) -> Option<Value> {
    if positions.len() < 2 { point(positions) } else { Some(geometry("LineString", positions)) }
}

fn rectangle(corners: &[Position]) -> Option<Value> {
    let &[(west, south), (east, north)] = corners else { return None };
    let between = |west, east| [[(west, south), (east, south), (east, north), (west, north), (west, south)]];
    // It then crosses the antimeridian.
    Some(if west > 0.0 && east < 0.0 && west - east > 180.0 {
        geometry("MultiPolygon", [between(west, 180.0), between(-180.0, east)])
    } else {
        geometry("Polygon", between(west, east))
    })
}

fn ring(mut positions: Vec<Position>) -> Option<Vec<Position>> {
    if positions.first() != positions.last() {
        positions.push(positions[0]);
    }
    Some(positions).filter(|positions| positions.len() >= 4)
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

fn numbers(text: &str) -> Option<Vec<f64>> {
    text.split([',', ' ', '\t', '\n', '\r']).filter(|part| !part.is_empty()).map(number).collect()
}

/// A third number is a height.
fn first_two(numbers: &[f64]) -> Option<Position> {
    match *numbers {
        [first, second] | [first, second, _] => Some((first, second)),
        _ => None,
    }
}

fn groups(numbers: &[f64], size: usize) -> Option<Vec<Position>> {
    (size > 0 && numbers.len().is_multiple_of(size)).then(|| numbers.chunks(size).map(first_two).collect())?
}

/// As in `35.5,33.9,0 35.6,33.9,0`, where people also put spaces after the commas.
fn tuples(text: &str) -> Option<Vec<Position>> {
    let text = Vec::from_iter(text.split(',').map(str::trim)).join(",");
    text.split_whitespace().map(|tuple| first_two(&numbers(tuple)?)).collect()
}

fn swapped(positions: Vec<Position>) -> Vec<Position> {
    positions.into_iter().map(|(y, x)| (x, y)).collect()
}
