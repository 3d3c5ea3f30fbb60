//! The engine alone, against Rust that is written for one rule.

use arrow::array::RecordBatch;

use super::in_memory::{Recording, catalog, plans, play, timed};
use super::trades::{Options, Trades, rule_file};
use super::{by_hand, ensure_same_results, side_by_side};
use crate::target::{Bound, Target};

type ByHand = fn(&[RecordBatch]) -> usize;

/// Each with the most times its cost that the engine may take.
const RIVALS: [(&str, ByHand, f64); 3] =
    [("filter", by_hand::filter, 3.0), ("window", by_hand::window, 4.0), ("pattern", by_hand::pattern, 4.0)];

pub fn run(options: &Options) -> anyhow::Result<Vec<Target>> {
    let rows = options.size.rows;
    let (trades, mut targets) = (Recording::of_trades(Trades::new(rows))?, Vec::new());
    println!("Millions of rows per CPU-second, over {rows} rows in memory");
    println!("{:10}{:>10}{:>10}{:>10}", "rule", "results", "CityPro", "by hand");
    for (rule, by_hand, most) in RIVALS.into_iter().filter(|(rule, ..)| options.includes(rule)) {
        let plans = plans(&[std::fs::read_to_string(rule_file(rule))?], &catalog(&[&trades]))?;
        let runs @ [ours, theirs] =
            side_by_side([&mut || play(&plans, &[&trades]), &mut || Ok(timed(|| by_hand(&trades.batches)))])?;
        ensure_same_results(rule, runs)?;
        let [our_rate, their_rate] = runs.map(|run| run.millions_a_second(rows));
        println!("{rule:10}{:10}{our_rate:10.1}{their_rate:10.1}", ours.results);
        let figure = ours.cpu_seconds / theirs.cpu_seconds;
        targets.push(Target { what: format!("{rule}, times the cost by hand"), figure, bound: Bound::AtMost(most) });
    }
    Ok(targets)
}
