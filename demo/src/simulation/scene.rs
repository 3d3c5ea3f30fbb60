//! Writes what happens in the words of the agency that sees it.

use std::f64::consts::TAU;
use std::ops::Range;

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use rand::RngExt;
use serde_json::json;

use super::rhythm::ZONE;
use super::{Dice, Strand};
use crate::databases;
use crate::feed::{Feed, Row};
use crate::town::{Spot, Town};

pub(super) const POLICE: &str = "112";
pub(super) const AMBULANCE: &str = "140";
pub(super) const FIRE: &str = "175";

/// Seconds from the start of a scene.
pub(super) type Seconds = i64;

/// Someone with a mobile phone and a bank card.
#[derive(Debug, Clone, Copy)]
pub(super) struct Resident(u32);

impl Resident {
    /// Eight digits, as dialled within Lebanon.
    pub fn phone(self) -> String {
        const PREFIXES: [&str; 6] = ["03", "70", "71", "76", "78", "81"];
        format!("{}{:06}", PREFIXES[self.0 as usize / 1_000_000], self.0 % 1_000_000)
    }

    fn card(self) -> String {
        format!("card-{:08x}", self.0.wrapping_mul(0x9e37_79b1))
    }
}

pub(super) struct Call<'a> {
    pub from: &'a str,
    pub to: &'a str,
    pub kind: &'a str,
    pub seconds: Seconds,
    pub cents: i64,
    pub result: &'a str,
}

/// One minute of everyday life, or one incident. The dice fall the same way whichever feed is being written.
pub(super) struct Scene<'a> {
    pub town: &'a Town,
    pub dice: Dice,
    pub start: DateTime<Utc>,
    feed: Feed,
    serial: u64,
    rows: Vec<Row>,
}

impl<'a> Scene<'a> {
    pub fn new(town: &'a Town, feed: Feed, strand: Strand, start: DateTime<Utc>, dice: Dice) -> Self {
        // Room for 256 numbers in each strand, in each quarter of a minute, for two years before they come round.
        let serial = ((start.timestamp().cast_unsigned() / 15 % (1 << 22)) << 3 | strand as u64) << 8;
        Self { town, dice, start, feed, serial, rows: Vec::new() }
    }

    pub fn into_rows(self) -> Vec<Row> {
        self.rows
    }

    pub fn between(&mut self, range: Range<i64>) -> i64 {
        self.dice.random_range(range)
    }

    /// One of the choices, each as likely as its weight.
    pub fn choose<T: Copy>(&mut self, choices: &[(T, u32)]) -> T {
        choose(&mut self.dice, choices)
    }

    /// The moments within a minute of independent events that come at this mean rate.
    pub fn arrivals(&mut self, per_minute: f64) -> Vec<Seconds> {
        let mut minutes = 0.0;
        let mut next = || {
            minutes -= (1.0 - self.dice.random::<f64>()).ln() / per_minute;
            (minutes < 1.0).then_some((minutes * 60.0) as Seconds)
        };
        std::iter::from_fn(&mut next).collect()
    }

    pub fn resident(&mut self) -> Resident {
        Resident(self.dice.random_range(0..6_000_000))
    }

    pub fn address(&mut self) -> Spot {
        self.town.any_address(&mut self.dice)
    }

    pub fn police_report(&mut self, at: Seconds, spot: Spot, category: &str, priority: u8) {
        let (town, place) = (self.town, spot.point.place());
        self.write(Feed::PoliceIncidents, at, |serial, time| {
            let row = json!({
                "id": reference('P', serial), "reported_at": rfc3339(time), "category": category, "priority": priority,
                "address": town.address(spot), "district": town.district(spot), "lon": place.lon, "lat": place.lat,
                "plate": (category == "Collision").then(|| databases::plate(serial)),
            });
            row.to_string()
        });
    }

    /// Sends units one after another, under one incident number.
    pub fn dispatch(&mut self, mut at: Seconds, spot: Spot, call_type: &str, unit_types: &[&str]) {
        let (town, place, incident) = (self.town, spot.point.place(), self.serial);
        let first_unit = self.between(1..30);
        for (unit_type, number) in unit_types.iter().zip(first_unit..) {
            self.write(Feed::FireDispatches, at, |_, time| {
                let (incident, time) =
                    (reference('F', incident), time.with_timezone(&ZONE).format("%d/%m/%Y %H:%M:%S"));
                let (unit, address, district) = (&unit_type[..1], town.address(spot), town.district(spot));
                let (lon, lat) = (place.lon, place.lat);
                format!("{incident},{time},{call_type},{unit}{number:02},{unit_type},{address},{district},{lon},{lat}")
            });
            at += self.between(4..25);
        }
    }

    /// A call from within `metres` of the spot. The exchange records it too, once it ends.
    pub fn emergency_call(&mut self, at: Seconds, spot: Spot, metres: f64, dialled: &str) {
        let (town, caller) = (self.town, self.resident().phone());
        let point = spot.point.moved(self.dice.random_range(0.0..TAU), metres * self.dice.random::<f64>().sqrt());
        self.write(Feed::EmergencyCalls, at, |serial, time| {
            let place = point.place();
            let row = json!({
                "id": reference('E', serial), "called_at": rfc3339(time), "caller": caller, "dialled": dialled,
                "cell": town.cell(spot), "district": town.district(spot), "lon": place.lon, "lat": place.lat,
            });
            row.to_string()
        });
        let seconds = self.between(25..110);
        self.call_ends(
            at + seconds,
            &Call { from: &caller, to: dialled, kind: "VOICE", seconds, cents: 0, result: "ANSWERED" },
        );
    }

    pub fn call_ends(&mut self, at: Seconds, call: &Call) {
        self.write(Feed::CallRecords, at, |serial, end| {
            let local = |time: DateTime<Utc>| time.with_timezone(&ZONE).naive_local();
            let (start, end) = (local(end - TimeDelta::seconds(call.seconds)), local(end));
            let Call { from, to, kind, result, .. } = call;
            format!("{serial},{from},{to},{start},{end},{kind},{},{result}", dollars(call.cents))
        });
    }

    pub fn sim_swap(&mut self, at: Seconds, owner: Resident, channel: &str) {
        self.write(Feed::SimSwaps, at, |serial, time| {
            let row = json!({
                "id": reference('S', serial), "swapped_at": rfc3339(time), "phone": owner.phone(), "channel": channel,
            });
            row.to_string()
        });
    }

    pub fn card_use(&mut self, at: Seconds, spot: Spot, holder: Resident, kind: &str, cents: i64) {
        let town = self.town;
        self.write(Feed::CardTransactions, at, |serial, time| {
            let place = spot.point.place();
            let row = json!({
                "id": reference('T', serial), "paid_at": rfc3339(time), "card": holder.card(), "phone": holder.phone(),
                "kind": kind, "amount_usd": dollars(cents), "district": town.district(spot),
                "lon": place.lon, "lat": place.lat,
            });
            row.to_string()
        });
    }

    pub fn traffic_reading(&mut self, at: Seconds, sensor: usize, speed_kmh: i64, vehicles: i64) {
        let (town, spot) = (self.town, self.town.sensors[sensor]);
        self.write(Feed::TrafficReadings, at, |_, time| {
            let place = spot.point.place();
            let row = json!({
                "sensor": format!("S{:02}", sensor + 1), "measured_at": time.timestamp(), "road": town.road(spot),
                "speed_kmh": speed_kmh, "vehicles": vehicles, "lon": place.lon, "lat": place.lat,
            });
            row.to_string()
        });
    }

    fn write(&mut self, feed: Feed, at: Seconds, spell: impl FnOnce(u64, DateTime<Utc>) -> String) {
        if feed == self.feed {
            let time = self.start + TimeDelta::seconds(at);
            self.rows.push(Row { feed, time, line: spell(self.serial, time) });
        }
        self.serial += 1;
    }
}

pub(super) fn choose<T: Copy>(dice: &mut Dice, choices: &[(T, u32)]) -> T {
    let mut ticket = dice.random_range(0..choices.iter().map(|(_, weight)| weight).sum::<u32>());
    let holds_ticket = |(_, weight): &&(T, u32)| ticket.checked_sub(*weight).map(|rest| ticket = rest).is_none();
    choices.iter().find(holds_ticket).expect("the ticket is below the sum of the weights").0
}

fn reference(letter: char, serial: u64) -> String {
    format!("{letter}-{serial:09X}")
}

fn rfc3339(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

fn dollars(cents: i64) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}
