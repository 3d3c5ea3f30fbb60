//! A condition's law: at each instant, its results are a batch's over the rows as they then stood.

use std::collections::{BTreeMap, BTreeSet};

use citypro_engine::{Catalog, Feed, Movement, Output, Versions};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::batch::answer_over;
use super::queries::{aggregates, condition, one_of};
use super::seeds;
use super::world::{Event, SECOND, World, spell, to_batch};

/// Every comparison with the current time changes this long after a row's, or a microsecond later.
const DEADLINE: i64 = 5 * SECOND;
/// How a rule and a batch spell the same relations.
const RELATIONS: [(&str, &str); 3] =
    [("LATEST(a)", "latest"), ("LATEST(a PARTITION BY k, x)", "latest_pairs"), ("VERSIONS(c)", "b")];

/// `a` has the entity `k`, and `b` is the versions of `c`, whose key is `x`.
fn catalog(world: &World) -> Catalog {
    let mut catalog = world.catalog();
    let feed = |name: &str| Feed {
        name: name.into(),
        schema: to_batch(&[]).schema(),
        time_column: "ts".into(),
        late_horizon: None,
    };
    catalog.allow_conditions();
    catalog.set_entity("a", vec!["k".into()]);
    catalog.add_feed(feed("c"));
    catalog.add_versions("c", Versions { stream: feed("b"), key: vec!["x".into()], disorder: 0 });
    catalog
}

fn batch_at(sql: &str, world: &World, instant: i64) -> Vec<String> {
    let so_far = |feed| {
        let mut events = Vec::from_iter(world.events(feed).into_iter().filter(|event| event.ts <= instant));
        events.sort_by_key(|event| (event.ts, event.id));
        events
    };
    let last_by = |feed, key: fn(&Event) -> String| {
        Vec::from_iter(BTreeMap::from_iter(so_far(feed).into_iter().map(|event| (key(&event), event))).into_values())
    };
    let mut standing = last_by("b", |event| format!("{:?}", event.x));
    standing.retain(|event| event.change() != "delete");
    let feeds = [
        ("a", so_far("a")),
        ("b", so_far("b")),
        ("c", standing),
        ("latest", last_by("a", |event| format!("{:?}", event.k))),
        ("latest_pairs", last_by("a", |event| format!("{:?}", (event.k, event.x)))),
    ];
    let now = format!("arrow_cast({instant}, 'Timestamp(Microsecond, Some(\"UTC\"))')");
    let sql =
        RELATIONS.iter().fold(sql.replace("CURRENT_TIMESTAMP", &now), |sql, (rule, batch)| sql.replace(rule, batch));
    let tables = feeds.into_iter().map(|(name, events)| (name, to_batch(&events)));
    answer_over(&sql, tables.chain([("t", world.table.clone())]))
}

fn moves(outputs: &[Output]) -> Vec<(i64, Movement, String)> {
    let of_row = |output: &Output, row| {
        (output.time(row), output.movement(row).unwrap(), spell([&output.rows.slice(row, 1)].into_iter()).remove(0))
    };
    outputs.iter().flat_map(|output| (0..output.rows.num_rows()).map(move |row| of_row(output, row))).collect()
}

fn results_at(moves: &[(i64, Movement, String)], instant: i64) -> Vec<String> {
    let mut results = Vec::new();
    for (_, movement, row) in moves.iter().filter(|(time, ..)| *time <= instant) {
        match movement {
            Movement::Enter => results.push(row.clone()),
            Movement::Leave => drop(results.remove(results.iter().position(|own| own == row).unwrap())),
        }
    }
    results.sort();
    results
}

fn holds(generate: fn(&mut StdRng, u64) -> String, cases: u64) {
    let mut leaves = 0;
    for seed in seeds(cases) {
        let dice = &mut StdRng::seed_from_u64(seed);
        let (sql, world) = (generate(dice, seed), World::random(dice, 6));
        let [first, second] = [(); 2].map(|()| {
            let (outputs, status) = world.play(&sql, &catalog(&world), dice);
            assert_eq!(status.degraded, None, "seed {seed}: {sql}");
            outputs
        });
        let identities = |outputs: &[Output]| {
            let of = |output: &Output| Vec::from_iter((0..output.rows.num_rows()).map(|row| output.digest(row)));
            BTreeSet::from_iter(outputs.iter().flat_map(of))
        };
        let moves = moves(&first);
        assert_eq!(identities(&first), identities(&second), "seed {seed}: {sql}");
        assert_eq!(identities(&first).len(), moves.len(), "seed {seed}: two moves share a digest in {sql}");
        assert!(moves.is_sorted_by_key(|(time, movement, _)| (*time, *movement)), "seed {seed}: {sql}");

        let plan = citypro_engine::compile(&sql, &catalog(&world)).unwrap();
        let times = Vec::from_iter(plan.feeds().iter().flat_map(|feed| world.events(feed)).map(|event| event.ts));
        assert!(moves.first().is_none_or(|(first, ..)| times.iter().any(|time| time <= first)), "seed {seed}: {sql}");
        let delays = if sql.contains("CURRENT_TIMESTAMP") { &[0, DEADLINE, DEADLINE + 1][..] } else { &[0] };
        let instants = times.iter().flat_map(|time| delays.iter().map(move |delay| time + delay));
        for instant in BTreeSet::from_iter(instants.chain(moves.iter().map(|(time, ..)| *time))) {
            assert_eq!(results_at(&moves, instant), batch_at(&sql, &world, instant), "seed {seed} at {instant}: {sql}");
        }
        leaves += moves.iter().filter(|(_, movement, _)| *movement == Movement::Leave).count() as u64;
    }
    assert!(leaves > 2 * cases, "only {leaves} results left");
}

/// Has the columns of a feed.
fn changing(dice: &mut StdRng) -> String {
    let recent = |feed| format!("(SELECT * FROM {feed} WHERE CURRENT_TIMESTAMP < ts + INTERVAL '5' SECOND)");
    match dice.random_range(0..12) {
        0 => recent("a"),
        1 => recent("VERSIONS(c)"),
        2 => format!("(SELECT * FROM c WHERE {})", condition(dice, "c")),
        3 => "(SELECT * FROM c UNION ALL SELECT * FROM LATEST(a))".into(),
        _ => one_of(dice, &["c", "LATEST(a)", "LATEST(a PARTITION BY k, x)"]),
    }
}

/// Each form comes up in turn, so that a few cases try them all.
fn in_turn(seed: u64, forms: &[&str]) -> String {
    forms[seed as usize % forms.len()].into()
}

#[test]
fn comparisons_with_the_current_time_agree_with_a_batch_at_every_instant() {
    let generate = |dice: &mut StdRng, seed| {
        let timed = in_turn(
            seed,
            &[
                "CURRENT_TIMESTAMP >= l.ts + INTERVAL '5' SECOND",
                "l.ts < CURRENT_TIMESTAMP - INTERVAL '5' SECOND",
                "l.ts BETWEEN CURRENT_TIMESTAMP - INTERVAL '5' SECOND AND CURRENT_TIMESTAMP",
                "CURRENT_TIMESTAMP - l.ts <= INTERVAL '5' SECOND",
                "TIMESTAMPDIFF(SECOND, l.ts, CURRENT_TIMESTAMP) > 4",
                "TIMESTAMPDIFF(SECOND, CURRENT_TIMESTAMP, l.ts) > -5",
                "CURRENT_TIMESTAMP <> l.ts + INTERVAL '5' SECOND",
            ],
        );
        let (left, other) = (changing(dice), condition(dice, "l"));
        match dice.random_range(0..3) {
            0 => format!("SELECT l.k, l.x FROM {left} AS l WHERE {timed} OR (l.x = 1 AND {other})"),
            1 => format!("SELECT t.k, l.id FROM t LEFT JOIN {left} AS l ON l.k = t.k AND {timed}"),
            _ => format!("SELECT t.n, {timed} AS is_due FROM t JOIN {left} AS l ON l.k = t.k"),
        }
    };
    holds(generate, 7);
}

#[test]
fn joins_of_rows_that_change_agree_with_a_batch_at_every_instant() {
    let generate = |dice: &mut StdRng, seed| {
        let (left, right) = (changing(dice), changing(dice));
        let on =
            one_of(dice, &["l.k = r.k", "l.k = r.k AND l.v < r.v", "l.x > r.x", "ST_DWithin(l.place, r.place, 250)"]);
        let form = in_turn(
            seed,
            &[
                "SELECT l.k, r.x FROM {l} JOIN {r} ON {on}",
                "SELECT l.id, r.k FROM {l} LEFT JOIN {r} ON {on}",
                "SELECT l.x, r.id FROM {l} FULL JOIN {r} ON {on}",
                "SELECT l.k FROM {l} WHERE NOT EXISTS (SELECT 1 FROM {r} WHERE {on})",
                "SELECT l.id FROM {l} WHERE l.x = 0 OR EXISTS (SELECT 1 FROM {r} WHERE {on})",
                "SELECT l.id FROM {l} WHERE l.x NOT IN (SELECT r.x FROM {r})",
                "SELECT l.k FROM t AS l WHERE NOT EXISTS (SELECT 1 FROM {r} WHERE r.k = l.k AND r.x > 1)",
                "SELECT l.id FROM {l} WHERE l.v >= (SELECT AVG(r.v) FROM {r})",
            ],
        );
        form.replace("{l}", &format!("{left} AS l")).replace("{r}", &format!("{right} AS r")).replace("{on}", &on)
    };
    holds(generate, 16);
}

#[test]
fn totals_and_ranks_of_rows_that_change_agree_with_a_batch_at_every_instant() {
    let generate = |dice: &mut StdRng, seed| {
        let form = in_turn(
            seed,
            &[
                "SELECT k, {totals} FROM {rows} GROUP BY k",
                "SELECT {totals} FROM {rows}",
                "SELECT k, {totals} FROM {rows} GROUP BY k HAVING COUNT(*) >= 2 OR MIN(x) < 3",
                "SELECT DISTINCT k, x > 2 AS is_high FROM {rows}",
                "SELECT k, v FROM {rows} ORDER BY x DESC, id LIMIT 2 OFFSET 1",
                "SELECT * FROM (SELECT id, {rank}() OVER (PARTITION BY k ORDER BY x DESC) AS nth FROM {rows}) WHERE nth <= 2",
                "SELECT id FROM {rows} QUALIFY ROW_NUMBER() OVER (PARTITION BY x > 2 ORDER BY v NULLS FIRST, id) = 1",
                "SELECT k FROM {rows} UNION SELECT k FROM t",
            ],
        );
        let form = form.replace("{rank}", &one_of(dice, &["RANK", "DENSE_RANK"]));
        form.replace("{totals}", &aggregates(dice, "")).replace("{rows}", &format!("{} AS l", changing(dice)))
    };
    holds(generate, 16);
}
