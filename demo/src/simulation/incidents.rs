//! The incidents that are planted in everyday life, and how each unfolds across the agencies.

use chrono::{DateTime, Utc};
use citypro_model::api::Place;
use rand::RngExt;

use super::scene::{self, AMBULANCE, Call, FIRE, POLICE, Scene};
use super::{Dice, Strand};
use crate::town::{Spot, Town};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum IncidentKind {
    Shooting,
    AccountTakeover,
    Stabbing,
    Collision,
    BuildingFire,
    ClonedCard,
    OneRingScam,
    MissedAmbulanceCall,
    GasLeak,
}

impl IncidentKind {
    /// Those that a rule finds soonest come first.
    pub const ALL: [Self; 9] = [
        Self::Shooting,
        Self::AccountTakeover,
        Self::Stabbing,
        Self::ClonedCard,
        Self::Collision,
        Self::BuildingFire,
        Self::OneRingScam,
        Self::GasLeak,
        Self::MissedAmbulanceCall,
    ];

    /// The city's rule that finds it.
    pub fn rule(self) -> &'static str {
        match self {
            Self::Shooting => "shots_fired",
            Self::AccountTakeover => "withdrawal_after_sim_swap",
            Self::Stabbing => "assault_with_casualty",
            Self::Collision => "collision_blocking_road",
            Self::BuildingFire => "fire_at_sensitive_site",
            Self::ClonedCard => "card_in_two_places",
            Self::OneRingScam => "one_ring_scam",
            Self::MissedAmbulanceCall => "no_ambulance_sent",
            Self::GasLeak => "emergency_call_surge",
        }
    }

    pub(super) fn any(dice: &mut Dice) -> Self {
        let weights = [
            (Self::Collision, 6),
            (Self::ClonedCard, 4),
            (Self::AccountTakeover, 3),
            (Self::Stabbing, 3),
            (Self::GasLeak, 2),
            (Self::OneRingScam, 2),
            (Self::BuildingFire, 1),
            (Self::MissedAmbulanceCall, 1),
            (Self::Shooting, 1),
        ];
        scene::choose(dice, &weights)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Incident {
    pub kind: IncidentKind,
    /// When it begins. Its rows follow within ten minutes.
    pub time: DateTime<Utc>,
    pub place: Place,
    pub district: &'static str,
    spot: Spot,
    pub(super) strand: Strand,
}

impl Incident {
    pub(super) fn new(kind: IncidentKind, time: DateTime<Utc>, strand: Strand, town: &Town, dice: &mut Dice) -> Self {
        let spot = match kind {
            IncidentKind::Collision => town.sensors[dice.random_range(0..town.sensors.len())],
            IncidentKind::BuildingFire => town.address_by_sensitive_site(dice),
            _ => town.any_address(dice),
        };
        Self { kind, time, place: spot.point.place(), district: town.district(spot), spot, strand }
    }

    /// Whether it has stopped the traffic at a sensor.
    pub(super) fn blocks(&self, sensor: Spot, time: DateTime<Utc>) -> bool {
        self.kind == IncidentKind::Collision
            && self.spot == sensor
            && (5..480).contains(&(time - self.time).num_seconds())
    }

    pub(super) fn unfold(&self, scene: &mut Scene) {
        let spot = self.spot;
        match self.kind {
            IncidentKind::Shooting => {
                scene.emergency_call(0, spot, 80.0, POLICE);
                scene.police_report(2, spot, "Shots fired", 1);
                self.witnesses_call(scene, 3, 50, POLICE);
                scene.dispatch(40, spot, "Trauma", &["Ambulance", "Ambulance"]);
            }
            IncidentKind::AccountTakeover => {
                let (victim, cents) = (scene.resident(), scene.between(6..20) * 10_000);
                scene.sim_swap(0, victim, "call centre");
                scene.card_use(9, spot, victim, "withdrawal", cents);
                scene.card_use(70, spot, victim, "withdrawal", cents);
            }
            IncidentKind::Stabbing => {
                scene.emergency_call(0, spot, 40.0, POLICE);
                scene.emergency_call(3, spot, 40.0, AMBULANCE);
                scene.police_report(8, spot, "Assault", 1);
                scene.dispatch(16, spot, "Trauma", &["Ambulance"]);
            }
            IncidentKind::Collision => {
                self.witnesses_call(scene, 3, 30, POLICE);
                scene.police_report(12, spot, "Collision", 2);
                scene.dispatch(45, spot, "Road accident", &["Ambulance", "Rescue"]);
            }
            IncidentKind::BuildingFire => {
                self.witnesses_call(scene, 5, 70, FIRE);
                scene.dispatch(25, spot, "Building fire", &["Engine", "Engine", "Ladder", "Ambulance", "Command"]);
                scene.police_report(150, spot, "Road closure", 2);
            }
            IncidentKind::ClonedCard => {
                let (victim, coffee, television) =
                    (scene.resident(), scene.between(250..900), scene.between(30_000..95_000));
                scene.card_use(0, scene.town.address_far_from(spot), victim, "purchase", coffee);
                scene.card_use(14, spot, victim, "purchase", television);
            }
            IncidentKind::OneRingScam => {
                let from = scene.resident().phone();
                for at in 1..scene.between(30..45) {
                    let to = scene.resident().phone();
                    scene.call_ends(
                        at,
                        &Call { from: &from, to: &to, kind: "VOICE", seconds: 1, cents: 0, result: "NO_ANSWER" },
                    );
                }
            }
            IncidentKind::MissedAmbulanceCall => {
                scene.emergency_call(0, spot, 30.0, AMBULANCE);
                scene.dispatch(420, spot, "Chest pain", &["Ambulance"]);
            }
            IncidentKind::GasLeak => {
                let callers = scene.between(9..15);
                self.witnesses_call(scene, callers, 80, FIRE);
                scene.dispatch(200, spot, "Gas leak", &["Engine", "Rescue"]);
                scene.police_report(280, spot, "Evacuation", 1);
            }
        }
    }

    fn witnesses_call(&self, scene: &mut Scene, callers: i64, within_seconds: i64, dialled: &str) {
        for _ in 0..callers {
            let at = scene.between(0..within_seconds);
            scene.emergency_call(at, self.spot, 170.0, dialled);
        }
    }
}
