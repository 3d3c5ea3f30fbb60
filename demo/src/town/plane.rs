//! The flat plane on which the town is drawn, in metres east and north of its centre.

use std::f64::consts::TAU;

use citypro_model::api::Place;

/// Out at sea, so that no simulated event lands on a real address.
const CENTRE: Place = Place { lon: 35.2, lat: 33.95 };
const METRES_PER_DEGREE: f64 = 111_195.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Point {
    pub x: f64,
    pub y: f64,
}

impl Point {
    pub const fn new(x: f64, y: f64) -> Self {
        Self { x, y }
    }

    pub fn distance(self, other: Self) -> f64 {
        self.squared_distance(other).sqrt()
    }

    pub fn squared_distance(self, other: Self) -> f64 {
        (self.x - other.x) * (self.x - other.x) + (self.y - other.y) * (self.y - other.y)
    }

    /// `angle` is in radians from east.
    pub fn moved(self, angle: f64, metres: f64) -> Self {
        Self::new(self.x + metres * angle.cos(), self.y + metres * angle.sin())
    }

    pub fn towards(self, other: Self, share: f64) -> Self {
        Self::new(self.x + (other.x - self.x) * share, self.y + (other.y - self.y) * share)
    }

    /// The plane is bent a little on its way to the globe, which gives straight streets the curves of real ones.
    pub fn place(self) -> Place {
        let east = self.x + 70.0 * (self.y / 640.0).sin() + 40.0 * ((self.x + self.y) / 910.0).sin();
        let north = self.y + 70.0 * (self.x / 730.0).sin() + 40.0 * ((self.x - self.y) / 1030.0).cos();
        let rounded = |degrees: f64| (degrees * 1e5).round() / 1e5;
        Place {
            lon: rounded(CENTRE.lon + east / (METRES_PER_DEGREE * CENTRE.lat.to_radians().cos())),
            lat: rounded(CENTRE.lat + north / METRES_PER_DEGREE),
        }
    }
}

/// Evenly spaced values from `from` to `to`, both included, at most `step` apart.
pub(super) fn steps(from: f64, to: f64, step: f64) -> impl DoubleEndedIterator<Item = f64> {
    let count = ((to - from).abs() / step).ceil().max(1.0) as u32;
    (0..=count).map(move |index| from + (to - from) * f64::from(index) / f64::from(count))
}

/// An anticlockwise ring whose radius depends on the angle.
pub(super) fn ring(centre: Point, radius: impl Fn(f64) -> f64) -> Vec<Point> {
    steps(0.0, TAU, TAU / 48.0).skip(1).map(|angle| centre.moved(angle, radius(angle))).collect()
}

/// The unbroken stretches of a path whose points are all kept.
pub(super) fn stretches(path: impl Iterator<Item = Point>, mut keep: impl FnMut(Point) -> bool) -> Vec<Vec<Point>> {
    const FEWEST_POINTS: usize = 4;
    let path: Vec<Option<Point>> = path.map(|point| keep(point).then_some(point)).collect();
    let long_enough = path.split(Option::is_none).filter(|stretch| stretch.len() >= FEWEST_POINTS);
    long_enough.map(|stretch| stretch.iter().flatten().copied().collect()).collect()
}

/// The part of a polygon that is nearer to `near` than to `far`.
pub(super) fn nearer_part(polygon: &[Point], near: Point, far: Point) -> Vec<Point> {
    let excess = |point: Point| point.squared_distance(near) - point.squared_distance(far);
    let mut part = Vec::new();
    for (from, to) in edges(polygon) {
        if excess(from) <= 0.0 {
            part.push(from);
        }
        if (excess(from) <= 0.0) != (excess(to) <= 0.0) {
            part.push(from.towards(to, excess(from) / (excess(from) - excess(to))));
        }
    }
    part
}

/// The polygon with enough points along its edges to bend with the plane.
pub(super) fn densified(polygon: &[Point]) -> Vec<Point> {
    let along = |(from, to): (Point, Point)| {
        steps(0.0, 1.0, 80.0 / from.distance(to)).skip(1).map(move |share| from.towards(to, share))
    };
    edges(polygon).flat_map(along).collect()
}

fn edges(polygon: &[Point]) -> impl Iterator<Item = (Point, Point)> {
    polygon.iter().copied().zip(polygon.iter().copied().cycle().skip(1))
}
