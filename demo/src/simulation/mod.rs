//! What happens in the town, as a pure function of the seed and the time.
//!
//! Each minute of each strand of life has dice of its own, so any span can be simulated without those before it, and
//! two spans that meet give the same rows as one that covers both.

mod everyday;
mod incidents;
mod rhythm;
mod scene;

use std::ops::Range;

use chrono::{DateTime, TimeDelta, Utc};
use rand::{RngExt, SeedableRng};

pub use self::incidents::{Incident, IncidentKind};
use self::scene::Scene;
use crate::feed::{Feed, Row};
use crate::town::Town;

pub(crate) type Dice = rand::rngs::Xoshiro256PlusPlus;

/// No row comes longer than this after the start of what caused it.
const LONGEST_STORY: TimeDelta = TimeDelta::minutes(10);
const INCIDENTS_PER_MINUTE: f64 = 0.11;

/// A source of events whose dice and serial numbers are its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Strand {
    Geography,
    Phones,
    Cards,
    Traffic,
    Callouts,
    Fate,
    Planted,
    Showcase,
}

pub struct Simulation {
    seed: u64,
    town: Town,
    showcase_from: Option<DateTime<Utc>>,
    every_kind_before: Option<DateTime<Utc>>,
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        let town = Town::new(&mut dice(seed, Strand::Geography, DateTime::UNIX_EPOCH));
        Self { seed, town, showcase_from: None, every_kind_before: None }
    }

    /// Adds incidents of every kind in quick succession from `start`, so that a visitor need not wait for one.
    pub fn with_showcase(self, start: DateTime<Utc>) -> Self {
        Self { showcase_from: DateTime::from_timestamp(start.timestamp(), 0), ..self }
    }

    /// Adds an incident of every kind in the three hours before `end`, so that each rule has an alert even at night.
    pub fn with_every_kind_before(self, end: DateTime<Utc>) -> Self {
        Self { every_kind_before: DateTime::from_timestamp(end.timestamp(), 0), ..self }
    }

    /// A feed's rows in time order: everyday life, with the incidents among it.
    pub fn rows(&self, feed: Feed, span: Range<DateTime<Utc>>) -> Vec<Row> {
        let causes = span.start - LONGEST_STORY..span.end;
        let incidents = self.incidents(causes.clone());
        let mut rows = Vec::new();
        for minute in minutes(causes) {
            let mut play = |strand, script: &dyn Fn(&mut Scene)| rows.extend(self.play(feed, strand, minute, script));
            match feed {
                Feed::TrafficReadings => play(Strand::Traffic, &|scene| everyday::traffic(scene, &incidents)),
                Feed::CardTransactions => play(Strand::Cards, &everyday::cards),
                Feed::CallRecords | Feed::SimSwaps => play(Strand::Phones, &everyday::phones),
                _ => {}
            }
            play(Strand::Callouts, &everyday::callouts);
        }
        for incident in &incidents {
            rows.extend(self.play(feed, incident.strand, incident.time, &|scene| incident.unfold(scene)));
        }
        rows.retain(|row| span.contains(&row.time));
        rows.sort_by_key(|row| row.time);
        rows
    }

    /// The incidents that begin in a span, in time order. They are what the city's rules should find.
    pub fn incidents(&self, span: Range<DateTime<Utc>>) -> Vec<Incident> {
        let planted = minutes(span.clone()).filter_map(|minute| {
            let mut dice = dice(self.seed, Strand::Fate, minute);
            dice.random_bool(INCIDENTS_PER_MINUTE * rhythm::trouble(minute)).then(|| {
                let kind = IncidentKind::any(&mut dice);
                let time = minute + TimeDelta::seconds(dice.random_range(0..60));
                Incident::new(kind, time, Strand::Planted, &self.town, &mut dice)
            })
        });
        let showcase = self.showcase().take_while(|(time, _)| *time < span.end).filter(|(time, _)| *time >= span.start);
        let showcase = showcase.map(|(time, kind)| {
            Incident::new(kind, time, Strand::Showcase, &self.town, &mut dice(!self.seed, Strand::Showcase, time))
        });
        let mut incidents: Vec<_> = planted.filter(|incident| span.contains(&incident.time)).chain(showcase).collect();
        incidents.sort_by_key(|incident| incident.time);
        incidents
    }

    pub(crate) fn town(&self) -> &Town {
        &self.town
    }

    /// From its start, the pace eases from one in a quarter of a minute to one in a minute and a half.
    fn showcase(&self) -> impl Iterator<Item = (DateTime<Utc>, IncidentKind)> {
        let gaps = std::iter::once(3).chain((15..).map(|seconds: i64| seconds.min(90)));
        let times = gaps.scan(self.showcase_from, |time, gap| {
            *time = Some((*time)? + TimeDelta::seconds(gap));
            *time
        });
        let earlier = (1..=IncidentKind::ALL.len() as i64).rev();
        let earlier = earlier.filter_map(|steps| Some(self.every_kind_before? - TimeDelta::minutes(20 * steps)));
        earlier.chain(times).zip(IncidentKind::ALL.into_iter().cycle())
    }

    fn play(&self, feed: Feed, strand: Strand, start: DateTime<Utc>, script: &dyn Fn(&mut Scene)) -> Vec<Row> {
        let mut scene = Scene::new(&self.town, feed, strand, start, dice(self.seed, strand, start));
        script(&mut scene);
        scene.into_rows()
    }
}

fn dice(seed: u64, strand: Strand, time: DateTime<Utc>) -> Dice {
    let moment = time.timestamp().cast_unsigned() << 3 | strand as u64;
    Dice::seed_from_u64(Dice::seed_from_u64(seed).random::<u64>() ^ Dice::seed_from_u64(!moment).random::<u64>())
}

/// The start of each minute that overlaps the span.
fn minutes(span: Range<DateTime<Utc>>) -> impl Iterator<Item = DateTime<Utc>> {
    (span.start.timestamp().div_euclid(60)..=span.end.timestamp().div_euclid(60))
        .filter_map(|minute| DateTime::from_timestamp(minute * 60, 0))
}
