//! The coast, the river, the parks and the districts.

use std::f64::consts::{PI, TAU};

use rand::RngExt;

use super::plane::{self, Point, steps};
use crate::simulation::Dice;

/// The town is the part of an ellipse that lies south of the coast.
const TOWN_CENTRE: Point = Point::new(0.0, 1200.0);
const TOWN_HALF_WIDTH: f64 = 4400.0;
const TOWN_DEPTH: f64 = 4500.0;
/// Water is drawn this far out, so that its edge is never in view.
const HORIZON: f64 = 24_000.0;

const DISTRICTS: [(&str, Point); 10] = [
    ("Lighthouse", Point::new(-3100.0, 1100.0)),
    ("Old Town", Point::new(-1150.0, 1250.0)),
    ("Harbour", Point::new(1000.0, 1150.0)),
    ("Salt Flats", Point::new(3100.0, 750.0)),
    ("University", Point::new(-2650.0, -750.0)),
    ("Souks", Point::new(-500.0, -250.0)),
    ("Mills", Point::new(1900.0, -600.0)),
    ("Pine Hill", Point::new(-1600.0, -2200.0)),
    ("Orchards", Point::new(300.0, -2150.0)),
    ("Quarry", Point::new(2300.0, -2100.0)),
];

const PARKS: [(&str, Point, f64); 6] = [
    ("Pine Forest", Point::new(-1050.0, -1750.0), 430.0),
    ("Citadel Gardens", Point::new(-1750.0, 650.0), 220.0),
    ("Botanic Garden", Point::new(-3250.0, -350.0), 290.0),
    ("Mill Meadows", Point::new(1350.0, -1250.0), 310.0),
    ("Salt Marsh", Point::new(3500.0, 250.0), 330.0),
    ("Fountain Square", Point::new(-150.0, 350.0), 140.0),
];

pub(super) struct District {
    pub name: &'static str,
    pub centre: Point,
}

pub(super) struct Land {
    pub districts: Vec<District>,
    coast_phase: f64,
    river_phase: f64,
}

impl Land {
    pub fn new(dice: &mut Dice) -> Self {
        let districts = DISTRICTS.map(|(name, centre)| District {
            name,
            centre: centre.moved(dice.random_range(0.0..TAU), dice.random_range(0.0..180.0)),
        });
        Self {
            districts: districts.into(),
            coast_phase: dice.random_range(0.0..TAU),
            river_phase: dice.random_range(0.0..TAU),
        }
    }

    /// How far north the shore is.
    pub fn coast(&self, x: f64) -> f64 {
        let bump = |at: f64, width: f64| (-((x - at) / width).powi(2)).exp();
        let (headland, bay) = (750.0 * bump(-2900.0, 1000.0), 430.0 * bump(900.0, 1100.0));
        2000.0 + headland - bay - 0.05 * x + 90.0 * (x / 430.0 + self.coast_phase).sin()
    }

    /// How far east the middle of the river is.
    fn river(&self, y: f64) -> f64 {
        750.0 - 0.06 * y + 300.0 * (y / 760.0 + self.river_phase).sin() + 90.0 * (y / 290.0).sin()
    }

    fn river_half_width(y: f64) -> f64 {
        45.0 + 70.0 * ((y + 1500.0) / 3500.0).clamp(0.0, 1.0).powi(2)
    }

    /// 0 at the town's centre, and 1 at its limit.
    pub fn remoteness(point: Point) -> f64 {
        (point.x / TOWN_HALF_WIDTH).hypot((point.y - TOWN_CENTRE.y).min(0.0) / TOWN_DEPTH)
    }

    /// The line of equal remoteness, from the sea in the west round to the sea in the east.
    pub fn arc(remoteness: f64) -> impl Iterator<Item = Point> {
        let (half_width, depth) = (TOWN_HALF_WIDTH * remoteness, TOWN_DEPTH * remoteness);
        let straight = move |x: f64, from: f64, to: f64| steps(from, to, 25.0).map(move |y| Point::new(x, y));
        let curve = steps(PI, TAU, 0.008)
            .map(move |angle| Point::new(half_width * angle.cos(), TOWN_CENTRE.y + depth * angle.sin()));
        straight(-half_width, 3200.0, TOWN_CENTRE.y + 25.0).chain(curve).chain(straight(
            half_width,
            TOWN_CENTRE.y + 25.0,
            3200.0,
        ))
    }

    pub fn is_in_town(&self, point: Point) -> bool {
        Self::remoteness(point) <= 1.0 && point.y <= self.coast(point.x) - 85.0
    }

    pub fn is_built_on(&self, point: Point) -> bool {
        let in_park = |&(_, centre, size): &(&str, Point, f64)| {
            point.squared_distance(centre) < 2.0 * size * size
                && point.distance(centre) < park_radius(size, (point.y - centre.y).atan2(point.x - centre.x))
        };
        self.is_in_town(point)
            && (point.x - self.river(point.y)).abs() > Self::river_half_width(point.y) + 35.0
            && !PARKS.iter().any(in_park)
    }

    pub fn district_at(&self, point: Point) -> usize {
        let (mut nearest, mut least) = (0, f64::INFINITY);
        for (index, district) in self.districts.iter().enumerate() {
            let distance = district.centre.squared_distance(point);
            if distance < least {
                (nearest, least) = (index, distance);
            }
        }
        nearest
    }

    pub fn district_outline(&self, district: &District) -> Vec<Point> {
        let shore = steps(TOWN_HALF_WIDTH, -TOWN_HALF_WIDTH, 60.0).map(|x| Point::new(x, self.coast(x)));
        let town = Self::arc(1.0).step_by(3).filter(|point| point.y < self.coast(point.x)).chain(shore).collect();
        let others = self.districts.iter().filter(|other| other.name != district.name);
        plane::densified(
            &others.fold(town, |part: Vec<Point>, other| plane::nearer_part(&part, district.centre, other.centre)),
        )
    }

    pub fn parks() -> impl Iterator<Item = (&'static str, Vec<Point>)> {
        PARKS.into_iter().map(|(name, centre, size)| (name, plane::ring(centre, |angle| park_radius(size, angle))))
    }

    pub fn sea(&self) -> Vec<Point> {
        let shore = steps(-HORIZON, HORIZON, 60.0).map(|x| Point::new(x, self.coast(x)));
        shore.chain([Point::new(HORIZON, HORIZON), Point::new(-HORIZON, HORIZON)]).collect()
    }

    pub fn river_outline(&self) -> Vec<Point> {
        let bank = |side: f64| {
            steps(-HORIZON, 2400.0, 50.0).map(move |y| Point::new(self.river(y) + side * Self::river_half_width(y), y))
        };
        bank(1.0).chain(bank(-1.0).rev()).collect()
    }
}

fn park_radius(size: f64, angle: f64) -> f64 {
    size * (1.0 + 0.2 * (2.0 * angle + size).sin() + 0.09 * (3.0 * angle + 2.0 * size).sin())
}
