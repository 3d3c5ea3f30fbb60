//! Positions, from two columns or from one cell, in degrees or on a projected grid.

use serde_json::Value;

use super::Fault;
use super::conventions::Votes;
use super::number::parse_float;
use crate::crs::{Conversion, Crs, CrsError};
use crate::record::Spelling;

const NOT_A_POINT: &str = "is not a position such as (33.89, 35.50), POINT (35.50 33.89) or a GeoJSON Point";

/// Longitude or easting, then latitude or northing.
pub(crate) type Position = (f64, f64);

pub(crate) struct PointReader {
    /// From the provider's grid to WGS 84.
    conversion: Option<Conversion>,
}

impl PointReader {
    pub fn new(crs: Option<&str>) -> Result<Self, CrsError> {
        let grid = crs.map(Crs::from_setting).transpose()?.flatten();
        Ok(Self { conversion: Conversion::between(grid, None)? })
    }

    pub fn coordinate(&self, text: &str, spelling: Spelling, decimal_comma: &mut Votes) -> Result<f64, Fault> {
        if self.conversion.is_some() {
            return parse_float(text, spelling, decimal_comma);
        }
        // Degrees never reach the thousands, so a separator can only be the decimal mark.
        if text.contains(',') {
            return parse_float(&text.replace(',', "."), Spelling::Typed, decimal_comma);
        }
        parse_float(text, Spelling::Typed, decimal_comma)
    }

    /// Longitude and latitude, or `None` for the `0, 0` that many systems write when they have no position.
    pub fn to_degrees(&self, (x, y): Position) -> Result<Option<Position>, Fault> {
        if x == 0.0 && y == 0.0 {
            return Ok(None);
        }
        let Some(conversion) = &self.conversion else {
            return match (x.abs() <= 180.0, y.abs() <= 90.0) {
                (true, true) => Ok(Some((x, y))),
                _ if x.abs() <= 90.0 && y.abs() <= 180.0 => {
                    Err("has a latitude beyond 90; are the two swapped?".into())
                }
                _ => Err("is not in degrees; if it is on a projected grid, name that with `crs`".into()),
            };
        };
        conversion.apply((x, y)).map(Some).ok_or("is outside the grid that `crs` names".into())
    }
}

/// The position that one cell spells, if it spells one that is not empty.
pub(crate) fn parse_one_cell(text: &str) -> Result<Option<Position>, Fault> {
    if text.starts_with(['{', '[']) {
        return parse_json(text).ok_or(NOT_A_POINT.into());
    }
    let (before, inside) = text.strip_suffix(')').and_then(|text| text.rsplit_once('(')).unwrap_or(("", text));
    let number = |text: &str| text.trim().replace(',', ".").parse::<f64>().ok().filter(|number| number.is_finite());
    let tag = before.rsplit(';').next().unwrap_or_default().trim().to_ascii_uppercase();
    let position = if matches!(tag.as_str(), "POINT" | "POINT Z" | "POINTZ") {
        let mut numbers = inside.split_whitespace().map(number);
        numbers.next().flatten().zip(numbers.next().flatten())
    } else if text.eq_ignore_ascii_case("POINT EMPTY") {
        return Ok(None);
    } else {
        let halves = inside.split_once(';').or_else(|| inside.split_once(", "));
        // One bare comma and no point could as well be a single number with a decimal comma.
        let halves = halves.or_else(|| inside.split_once(',').filter(|_| inside.contains('.') || inside == "0,0"));
        halves.and_then(|(lat, lon)| number(lon).zip(number(lat)))
    };
    position.map(Some).ok_or(NOT_A_POINT.into())
}

fn parse_json(text: &str) -> Option<Option<Position>> {
    let json: Value = serde_json::from_str(text).ok()?;
    let json = match json["geometries"].as_array() {
        // A fire's position, say, beside its outline.
        Some(members) => {
            let mut points = members.iter().filter(|member| member["type"] == "Point");
            points.next().filter(|_| points.next().is_none())?
        }
        None => &json,
    };
    let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    let coordinates = if json["type"] == "Point" { &json["coordinates"] } else { json };
    if let Some(coordinates) = coordinates.as_array() {
        return match &coordinates[..] {
            [] => Some(None),
            [x, y] | [x, y, _] => number(x).zip(number(y)).map(Some),
            _ => None,
        };
    }
    // Socrata gives an address that it could not place.
    if ["latitude", "longitude"].iter().all(|name| json.get(name).is_some_and(Value::is_null)) {
        return Some(None);
    }
    let member = |names: &[&str]| names.iter().find_map(|&name| number(&json[name]));
    member(&["lon", "lng", "longitude", "x"]).zip(member(&["lat", "latitude", "y"])).map(Some)
}
