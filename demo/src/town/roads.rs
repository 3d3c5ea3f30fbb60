//! Each district has a grid of its own. Avenues run between the districts, inside a ring road and a corniche.

use std::f64::consts::FRAC_PI_2;

use rand::RngExt;

use super::land::Land;
use super::plane::{Point, steps, stretches};
use crate::simulation::Dice;

const NAMES: [&str; 48] = [
    "Almond",
    "Anchor",
    "Apricot",
    "Aqueduct",
    "Basalt",
    "Beacon",
    "Caravan",
    "Carob",
    "Cistern",
    "Citron",
    "Copper",
    "Cypress",
    "Dyers",
    "Falcon",
    "Fig",
    "Foundry",
    "Glassworks",
    "Granary",
    "Heron",
    "Jasmine",
    "Juniper",
    "Kiln",
    "Lantern",
    "Laurel",
    "Lemon",
    "Marble",
    "Mulberry",
    "Myrtle",
    "Olive",
    "Oleander",
    "Pomegranate",
    "Potters",
    "Quince",
    "Rampart",
    "Ropewalk",
    "Saffron",
    "Sailmakers",
    "Sesame",
    "Silk",
    "Sumac",
    "Swallow",
    "Tamarisk",
    "Tannery",
    "Thyme",
    "Vineyard",
    "Walnut",
    "Weavers",
    "Windmill",
];
const KINDS: [&str; 6] = ["Street", "Road", "Lane", "Way", "Row", "Walk"];
/// No district reaches further from its centre.
const DISTRICT_REACH: f64 = 2100.0;
const POINTS_PER_BLOCK: i32 = 5;

pub(super) struct Road {
    pub name: String,
    /// Their points are some 25 m apart.
    pub stretches: Vec<Vec<Point>>,
}

pub(super) fn streets(land: &Land, dice: &mut Dice) -> Vec<Road> {
    let mut streets = Vec::new();
    for (index, district) in land.districts.iter().enumerate() {
        let angle = dice.random_range(0.0..FRAC_PI_2);
        let block = 95.0 + 60.0 * Land::remoteness(district.centre);
        let directions = [(angle, block * 1.35, block), (angle + FRAC_PI_2, block, block * 1.35)];
        for (angle, block_length, spacing) in directions {
            let (lines, blocks) = ((DISTRICT_REACH / spacing) as i32, (DISTRICT_REACH / block_length) as i32);
            for line in -lines..=lines {
                let middle = district.centre.moved(angle + FRAC_PI_2, f64::from(line) * spacing);
                let next = middle.moved(angle, block_length / f64::from(POINTS_PER_BLOCK));
                let path =
                    (-blocks * POINTS_PER_BLOCK..=blocks * POINTS_PER_BLOCK).map(|at| middle.towards(next, at.into()));
                let (mut points_passed, mut is_missing) = (0, false);
                let stretches = stretches(path, |point| {
                    let is_junction = points_passed % POINTS_PER_BLOCK == 0;
                    points_passed += 1;
                    if is_junction {
                        // Missing blocks break up the grid, and fray it towards the town's limit.
                        let chance = 0.14 + 0.5 * Land::remoteness(point).min(1.0).powi(8);
                        is_missing = line % 4 != 0 && dice.random_bool(chance);
                    }
                    (is_junction || !is_missing) && land.district_at(point) == index && land.is_built_on(point)
                });
                if !stretches.is_empty() {
                    let number = streets.len();
                    let name =
                        format!("{} {}", NAMES[number * 7 % NAMES.len()], KINDS[number / NAMES.len() % KINDS.len()]);
                    streets.push(Road { name, stretches });
                }
            }
        }
    }
    streets
}

pub(super) fn main_roads(land: &Land) -> Vec<Road> {
    let in_town = |point| land.is_in_town(point);
    let shore = steps(-4400.0, 4400.0, 25.0).map(|x| Point::new(x, land.coast(x) - 90.0));
    let mut roads = vec![
        Road { name: "Corniche Road".into(), stretches: stretches(shore, in_town) },
        Road { name: "Ring Road".into(), stretches: stretches(Land::arc(0.86), in_town) },
    ];
    for (first, near) in land.districts.iter().enumerate() {
        for (second, far) in land.districts.iter().enumerate().skip(first + 1) {
            let middle = near.centre.towards(far.centre, 0.5);
            let angle = (far.centre.y - near.centre.y).atan2(far.centre.x - near.centre.x) + FRAC_PI_2;
            let border = steps(-3000.0, 3000.0, 20.0).map(|metres| middle.moved(angle, metres));
            let stretches =
                stretches(border, |point| [first, second].contains(&land.district_at(point)) && in_town(point));
            if !stretches.is_empty() {
                roads.push(Road { name: format!("{} Avenue", NAMES[roads.len() * 5 % NAMES.len()]), stretches });
            }
        }
    }
    roads
}
