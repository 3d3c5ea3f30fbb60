//! The town's geography, and the spots in it where things happen.

mod land;
mod layers;
mod plane;
mod roads;

use rand::RngExt;

use self::land::Land;
pub(crate) use self::plane::Point;
use self::roads::Road;
use crate::simulation::Dice;

const SAFETY_ZONE_METRES: f64 = 280.0;
const SENSITIVE_SITES: [(&str, Point); 5] = [
    ("General Hospital", Point::new(-1250.0, -350.0)),
    ("Fuel Depot", Point::new(2300.0, 1050.0)),
    ("Lighthouse School", Point::new(-2900.0, 1550.0)),
    ("Grain Silos", Point::new(-350.0, 1300.0)),
    ("Power Station", Point::new(2450.0, -1350.0)),
];
/// A mast serves a square of this side, within one district.
const CELL_METRES: f64 = 800.0;
const ROAD_POINTS_PER_SENSOR: usize = 64;

/// An address.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Spot {
    pub point: Point,
    district: usize,
    /// Counted through the streets and then the main roads.
    road: usize,
    number: usize,
}

pub(crate) struct Town {
    land: Land,
    streets: Vec<Road>,
    main_roads: Vec<Road>,
    addresses: Vec<Spot>,
    pub sensors: Vec<Spot>,
}

impl Town {
    pub fn new(dice: &mut Dice) -> Self {
        let land = Land::new(dice);
        let (streets, main_roads) = (roads::streets(&land, dice), roads::main_roads(&land));
        let spots = |roads: &[Road], first_road: usize, every: usize| -> Vec<Spot> {
            let points = roads.iter().zip(first_road..).flat_map(|(road, index)| {
                road.stretches.iter().flatten().enumerate().map(move |(along, &point)| (index, along, point))
            });
            let spot =
                |(road, along, point)| Spot { point, district: land.district_at(point), road, number: along * 2 + 1 };
            points.skip(every / 2).step_by(every).map(spot).collect()
        };
        let (addresses, sensors) = (spots(&streets, 0, 3), spots(&main_roads, streets.len(), ROAD_POINTS_PER_SENSOR));
        Self { land, streets, main_roads, addresses, sensors }
    }

    /// The centre is busier than the outskirts.
    pub fn any_address(&self, dice: &mut Dice) -> Spot {
        let mut draw = || self.addresses[dice.random_range(0..self.addresses.len())];
        let (first, second) = (draw(), draw());
        if Land::remoteness(first.point) < Land::remoteness(second.point) { first } else { second }
    }

    pub fn address_by_sensitive_site(&self, dice: &mut Dice) -> Spot {
        let (_, site) = SENSITIVE_SITES[dice.random_range(0..SENSITIVE_SITES.len())];
        self.nearest_address(site.moved(dice.random_range(0.0..std::f64::consts::TAU), SAFETY_ZONE_METRES / 3.0))
    }

    /// An address across town from `spot`.
    pub fn address_far_from(&self, spot: Spot) -> Spot {
        self.nearest_address(Point::new(spot.point.x - 3800.0_f64.copysign(spot.point.x), -spot.point.y / 2.0))
    }

    fn nearest_address(&self, point: Point) -> Spot {
        let distance = |spot: &Spot| spot.point.squared_distance(point);
        *self.addresses.iter().min_by(|a, b| distance(a).total_cmp(&distance(b))).expect("every town has streets")
    }

    pub fn district(&self, spot: Spot) -> &'static str {
        self.land.districts[spot.district].name
    }

    pub fn road(&self, spot: Spot) -> &str {
        &self.streets.get(spot.road).unwrap_or_else(|| &self.main_roads[spot.road - self.streets.len()]).name
    }

    pub fn address(&self, spot: Spot) -> String {
        format!("{} {}", spot.number, self.road(spot))
    }

    pub fn cell(&self, spot: Spot) -> String {
        let square = |metres: f64| (metres / CELL_METRES + 10.0) as u32;
        format!("C{}-{:02}{:02}", spot.district, square(spot.point.x), square(spot.point.y))
    }
}
