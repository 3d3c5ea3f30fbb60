//! What ten times the rows, the keys or the rules cost.

use super::in_memory::{Recording, catalog, plans, play};
use super::replay::replay;
use super::side_by_side;
use super::trades::{RULES, Size, Trades, rule_file, symbol_rules};
use crate::target::{Bound, Target};

const TIME: Bound = Bound::AtMost(12.0);
/// Live state is the same throughout, so this is only room for the allocator's habits.
const MEMORY: Bound = Bound::AtMost(1.2);

pub fn run(Size { rows }: Size) -> anyhow::Result<Vec<Target>> {
    Ok(in_rows(rows)?.into_iter().chain(in_keys(rows / 5)?).chain([in_rules(rows / 5)?]).collect())
}

fn in_rows(rows: usize) -> anyhow::Result<Vec<Target>> {
    let [tiny, few, many] = [10, rows / 10, rows].map(|rows| Trades::new(rows).write());
    let (tiny, few, many, mut targets) = (tiny?, few?, many?, Vec::new());
    for rule in RULES {
        let (rules, mut small_peak, mut large_peak) = ([rule_file(rule)], 0.0, 0.0);
        let run = |trades, peak: &mut f64| {
            let whole = replay(&rules, trades)?;
            *peak = peak.max(whole.peak_megabytes);
            Ok(whole.run.less(replay(&rules, tiny.path())?.run))
        };
        let [small, large] =
            side_by_side([&mut || run(few.path(), &mut small_peak), &mut || run(many.path(), &mut large_peak)])?;
        println!("{rule} peaks at {small_peak:.0} MB over a tenth of the rows, and {large_peak:.0} MB over all {rows}");
        let (time, memory) = (large.cpu_seconds / small.cpu_seconds, large_peak / small_peak);
        targets.push(Target { what: format!("{rule}, time for ten times the rows"), figure: time, bound: TIME });
        targets.push(Target { what: format!("{rule}, memory for ten times the rows"), figure: memory, bound: MEMORY });
    }
    Ok(targets)
}

fn in_keys(rows: usize) -> anyhow::Result<Vec<Target>> {
    let usual = Trades::new(rows);
    let many = Recording::of_trades(Trades { symbols: 10 * usual.symbols, accounts: 10 * usual.accounts, ..usual })?;
    let few = Recording::of_trades(usual)?;
    let target = |rule| {
        let plans = plans(&[std::fs::read_to_string(rule_file(rule))?], &catalog(&[&few]))?;
        let [small, large] = side_by_side([&mut || play(&plans, &[&few]), &mut || play(&plans, &[&many])])?;
        let figure = large.cpu_seconds / small.cpu_seconds;
        Ok(Target { what: format!("{rule}, time for ten times the keys"), figure, bound: TIME })
    };
    ["count", "pattern"].into_iter().map(target).collect()
}

fn in_rules(rows: usize) -> anyhow::Result<Target> {
    let trades = Recording::of_trades(Trades::new(rows))?;
    let plans = plans(&symbol_rules(10_000, ""), &catalog(&[&trades]))?;
    let [few, many] = side_by_side([&mut || play(&plans[..1_000], &[&trades]), &mut || play(&plans, &[&trades])])?;
    let figure = many.cpu_seconds / few.cpu_seconds;
    Ok(Target { what: "time for 10,000 rules over 1,000".into(), figure, bound: TIME })
}
