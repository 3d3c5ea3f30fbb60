//! One minute of an ordinary day: the noise in which rules must find incidents. Much of it nearly matches a rule.

use rand::RngExt;

use super::incidents::Incident;
use super::rhythm;
use super::scene::{AMBULANCE, Call, FIRE, POLICE, Scene};

pub(super) fn phones(scene: &mut Scene) {
    let busyness = rhythm::business(scene.start);
    for at in scene.arrivals(22.0 * busyness) {
        let (from, to) = (scene.resident().phone(), scene.resident().phone());
        let kind = scene.choose(&[("VOICE", 7), ("SMS", 3)]);
        let result = scene.choose(&[("ANSWERED", 76), ("NO_ANSWER", 15), ("BUSY", 7), ("FAILED", 2)]);
        let talk = 5 + scene.between(1..25) * scene.between(1..25);
        let (seconds, cents, result) = match (kind, result) {
            ("SMS", "FAILED") => (0, 0, result),
            ("SMS", _) => (0, 5, "DELIVERED"),
            (_, "ANSWERED") => (talk, (talk / 60 + 1) * 11, result),
            (_, "NO_ANSWER") => (talk % 25 + 5, 0, result),
            _ => (0, 0, result),
        };
        scene.call_ends(at, &Call { from: &from, to: &to, kind, seconds, cents, result });
    }
    for at in scene.arrivals(1.5 * busyness) {
        let (owner, channel) = (scene.resident(), scene.choose(&[("shop", 6), ("app", 3), ("call centre", 1)]));
        scene.sim_swap(at, owner, channel);
    }
}

pub(super) fn cards(scene: &mut Scene) {
    for at in scene.arrivals(8.0 * rhythm::business(scene.start)) {
        let (spot, holder) = (scene.address(), scene.resident());
        let kind = scene.choose(&[("purchase", 4), ("withdrawal", 1)]);
        let size = scene.between(1..7) * scene.between(1..7);
        let cents = if kind == "withdrawal" { size * 2000 } else { size * scene.between(90..420) };
        scene.card_use(at, spot, holder, kind, cents);
    }
}

pub(super) fn traffic(scene: &mut Scene, incidents: &[Incident]) {
    let (town, load) = (scene.town, rhythm::traffic(scene.start));
    for (sensor, &spot) in town.sensors.iter().enumerate() {
        let at = (sensor * 60 / town.sensors.len()) as i64;
        let time = scene.start + chrono::TimeDelta::seconds(at);
        let free_speed = 52.0 + (sensor * 7 % 26) as f64;
        let flowing = (
            (free_speed * (1.0 - 0.36 * load)) as i64 + scene.between(-6..7),
            (26.0 * load) as i64 + scene.between(0..7),
        );
        let stopped = (scene.between(2..10), scene.between(1..6));
        // Now and then traffic stops for no reason that any other agency sees.
        let is_stopped =
            scene.dice.random_bool(0.004 * load) || incidents.iter().any(|incident| incident.blocks(spot, time));
        let (speed_kmh, vehicles) = if is_stopped { stopped } else { flowing };
        scene.traffic_reading(at, sensor, speed_kmh, vehicles);
    }
}

pub(super) fn callouts(scene: &mut Scene) {
    const OFFENCES: [((&str, u8), u32); 8] = [
        (("Theft", 3), 24),
        (("Noise", 4), 18),
        (("Suspicious activity", 3), 16),
        (("Parking obstruction", 4), 14),
        (("Collision", 3), 10),
        (("Burglary", 2), 8),
        (("Vandalism", 3), 7),
        (("Assault", 2), 3),
    ];
    const AILMENTS: [(&str, u32); 4] = [("Illness", 10), ("Fall", 5), ("Chest pain", 3), ("Trauma", 2)];
    const FIRES: [((&str, &[&str]), u32); 4] = [
        (("Alarm", &["Engine"]), 10),
        (("Rubbish fire", &["Engine"]), 6),
        (("Vehicle fire", &["Engine", "Rescue"]), 3),
        (("Building fire", &["Engine", "Engine", "Ladder"]), 1),
    ];
    let trouble = rhythm::trouble(scene.start);
    for at in scene.arrivals(2.2 * trouble) {
        let (spot, (category, priority), delay) = (scene.address(), scene.choose(&OFFENCES), scene.between(20..90));
        if priority < 4 {
            scene.emergency_call(at, spot, 60.0, POLICE);
        }
        scene.police_report(at + delay, spot, category, priority);
    }
    for at in scene.arrivals(1.2 * trouble) {
        let (spot, ailment, delay) = (scene.address(), scene.choose(&AILMENTS), scene.between(25..130));
        scene.emergency_call(at, spot, 60.0, AMBULANCE);
        scene.dispatch(at + delay, spot, ailment, &["Ambulance"]);
    }
    for at in scene.arrivals(0.4 * trouble) {
        let (spot, (call_type, units), delay) = (scene.address(), scene.choose(&FIRES), scene.between(25..80));
        scene.emergency_call(at, spot, 90.0, FIRE);
        scene.dispatch(at + delay, spot, call_type, units);
    }
}
