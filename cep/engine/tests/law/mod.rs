//! The law: results are those of the same query run as a batch, however the rows arrive.

mod backtracking;
mod batch;
mod conditions;
mod queries;
mod world;

use std::collections::BTreeSet;

use rand::SeedableRng;
use rand::rngs::StdRng;

use self::queries::Query;
use self::world::World;

/// Runs a rule under two random schedules, and checks both against the expected rows and each other. Gives how many
/// rows there were.
fn holds(sql: &str, world: &World, expected: &[String], dice: &mut StdRng, seed: u64) -> usize {
    let (first, second) = (world.stream(sql, dice), world.stream(sql, dice));
    assert_eq!(first.rows, expected, "seed {seed}: {sql}");
    assert_eq!(first.identities, second.identities, "seed {seed}: {sql}");
    let digests: BTreeSet<_> = first.identities.iter().map(|(digest, _)| digest).collect();
    assert_eq!(digests.len(), expected.len(), "seed {seed}: two results share a digest in {sql}");
    expected.len()
}

/// `CITYPRO_LAW_SEEDS` multiplies the number of cases, for a longer search.
pub fn seeds(cases: u64) -> std::ops::Range<u64> {
    0..cases * std::env::var("CITYPRO_LAW_SEEDS").map_or(1, |factor| factor.parse().unwrap())
}

fn agrees_with_datafusion(generate: fn(&mut StdRng) -> Query, cases: u64) {
    let mut cases_with_rows = 0;
    for seed in seeds(cases) {
        let dice = &mut StdRng::seed_from_u64(seed);
        let (Query { rule, batch }, world) = (generate(dice), World::random(dice, 30));
        cases_with_rows += u64::from(holds(&rule, &world, &batch::answer(&batch, &world), dice, seed) > 0);
    }
    assert!(cases_with_rows > cases / 2, "only {cases_with_rows} cases had any results");
}

#[test]
fn filters_and_look_ups_agree_with_a_batch() {
    agrees_with_datafusion(queries::look_up, 40);
}

#[test]
fn windows_agree_with_a_batch() {
    agrees_with_datafusion(queries::window, 60);
}

#[test]
fn sliding_frames_agree_with_a_batch() {
    agrees_with_datafusion(queries::over, 50);
}

#[test]
fn looking_ahead_agrees_with_a_batch() {
    agrees_with_datafusion(queries::lead, 50);
}

#[test]
fn joins_and_absence_agree_with_a_batch() {
    agrees_with_datafusion(queries::join, 60);
}

#[test]
fn forms_stacked_on_one_another_agree_with_a_batch() {
    agrees_with_datafusion(queries::stacked, 60);
}

#[test]
fn patterns_agree_with_backtracking() {
    let mut matches = 0;
    for seed in seeds(400) {
        let dice = &mut StdRng::seed_from_u64(seed);
        let (case, world) = (backtracking::Case::random(dice), World::random(dice, 12));
        matches += holds(&case.sql(), &world, &case.answer(&world), dice, seed);
    }
    assert!(matches > 1_000, "only {matches} matches were compared");
}
