//! The town as GeoJSON.

use super::land::Land;
use super::plane::{self, Point};
use super::roads::Road;
use super::{SAFETY_ZONE_METRES, SENSITIVE_SITES, Town};

impl Town {
    /// Each layer's name and text.
    pub(crate) fn layers(&self) -> [(&'static str, String); 6] {
        let land = &self.land;
        let districts = land.districts.iter().map(|district| area(district.name, &land.district_outline(district)));
        let sites = SENSITIVE_SITES.map(|(name, centre)| area(name, &plane::ring(centre, |_| SAFETY_ZONE_METRES)));
        [
            ("districts", collection(districts)),
            ("parks", collection(Land::parks().map(|(name, outline)| area(name, &outline)))),
            ("water", collection([area("Sea", &land.sea()), area("Cedar River", &land.river_outline())])),
            ("streets", collection(self.streets.iter().map(road))),
            ("main_roads", collection(self.main_roads.iter().map(road))),
            ("sensitive_sites", collection(sites)),
        ]
    }
}

fn collection(features: impl IntoIterator<Item = String>) -> String {
    let features: Vec<String> = features.into_iter().collect();
    format!("{{\"type\":\"FeatureCollection\",\"features\":[\n{}\n]}}\n", features.join(",\n"))
}

fn area(name: &str, outline: &[Point]) -> String {
    feature(name, "Polygon", &[positions(outline.iter().chain(outline.first()))])
}

fn road(road: &Road) -> String {
    // Every third point is enough to draw a curve.
    let line = |stretch: &Vec<Point>| positions(stretch[..stretch.len() - 1].iter().step_by(3).chain(stretch.last()));
    feature(&road.name, "MultiLineString", &road.stretches.iter().map(line).collect::<Vec<_>>())
}

fn feature(name: &str, shape: &str, parts: &[String]) -> String {
    let (name, parts) = (serde_json::Value::from(name), parts.join(","));
    format!(
        r#"{{"type":"Feature","properties":{{"name":{name}}},"geometry":{{"type":"{shape}","coordinates":[{parts}]}}}}"#
    )
}

fn positions<'a>(points: impl Iterator<Item = &'a Point>) -> String {
    let pairs: Vec<String> = points.map(|point| point.place()).map(|at| format!("[{},{}]", at.lon, at.lat)).collect();
    format!("[{}]", pairs.join(","))
}
