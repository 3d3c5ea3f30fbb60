use std::ops::Range;

use chrono::{DateTime, TimeDelta, Utc};
use citypro_demo::{Feed, IncidentKind, Simulation};
use citypro_formats::KeyFilter;
use citypro_model::Contract;

fn hours_from(start: &str, hours: i64) -> Range<DateTime<Utc>> {
    let start: DateTime<Utc> = start.parse().expect("a time");
    start..start + TimeDelta::hours(hours)
}

#[test]
fn every_row_passes_its_contract_and_has_a_key_of_its_own() {
    let span = hours_from("2025-03-07T17:00:00Z", 1);
    let simulation = Simulation::new(7).with_showcase(span.start);
    for feed in Feed::ALL {
        let (contract, rows) = (Contract::parse_feed(feed.contract()).unwrap(), simulation.rows(feed, span.clone()));
        let mut keys = KeyFilter::new(&contract);
        let mut accepted = 0;
        for chunk in citypro_formats::read_bytes("rows", feed.document(&rows).as_bytes(), &contract, None).unwrap() {
            assert_eq!((chunk.refused, chunk.warnings), (vec![], vec![]));
            accepted += keys.retain_new(&chunk.rows).num_rows();
        }
        assert!(accepted > 20, "{feed:?}");
        assert_eq!(accepted, rows.len(), "{feed:?}");
        assert!(rows.is_sorted_by_key(|row| row.time));
    }
}

#[test]
fn two_spans_that_meet_give_the_rows_of_one_that_covers_both() {
    let span = hours_from("2025-03-07T17:00:00Z", 1);
    let simulation = Simulation::new(7).with_showcase(span.start);
    let middle = span.start + TimeDelta::milliseconds(1_234_567);
    for feed in Feed::ALL {
        let halves = [simulation.rows(feed, span.start..middle), simulation.rows(feed, middle..span.end)];
        assert!(halves.concat() == simulation.rows(feed, span.clone()), "{feed:?}");
    }
}

#[test]
fn the_seed_alone_decides_what_happens() {
    let rows = |seed| Simulation::new(seed).rows(Feed::PoliceIncidents, hours_from("2025-03-07T17:00:00Z", 1));
    let first = rows(1);
    assert_eq!(first, rows(1));
    assert_ne!(first, rows(2));
}

#[test]
fn nights_are_quieter_than_days_and_weekend_nights_less_so() {
    let simulation = Simulation::new(7);
    let reports = |start| simulation.rows(Feed::PoliceIncidents, hours_from(start, 3)).len() as f64;
    let tuesday_night = reports("2025-03-04T00:00:00+02:00");
    assert!(reports("2025-03-04T16:00:00+02:00") > tuesday_night * 1.5);
    assert!(reports("2025-03-09T00:00:00+02:00") > tuesday_night * 1.5);
}

#[test]
fn every_kind_of_incident_happens_within_two_days() {
    let incidents = Simulation::new(7).incidents(hours_from("2025-03-03T00:00:00Z", 48));
    for kind in IncidentKind::ALL {
        assert!(incidents.iter().any(|incident| incident.kind == kind), "{kind:?}");
    }
}

#[test]
fn the_showcase_opens_with_gunfire_within_seconds_and_never_pauses_for_long() {
    let span = hours_from("2025-03-04T01:00:07Z", 3);
    let simulation = Simulation::new(7).with_showcase(span.start);
    let opening = simulation.rows(Feed::PoliceIncidents, span.start..span.start + TimeDelta::seconds(6));
    assert!(opening.iter().any(|row| row.line.contains("Shots fired")));
    let incidents = simulation.incidents(span);
    assert!(incidents.windows(2).all(|pair| pair[1].time - pair[0].time <= TimeDelta::seconds(90)));
}

#[test]
fn a_staged_history_has_every_kind_of_incident_even_at_night() {
    let night = hours_from("2025-03-04T00:00:07Z", 4);
    let incidents = Simulation::new(7).with_every_kind_before(night.end).incidents(night);
    for kind in IncidentKind::ALL {
        assert!(incidents.iter().any(|incident| incident.kind == kind), "{kind:?}");
    }
}
