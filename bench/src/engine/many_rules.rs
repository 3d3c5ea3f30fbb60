//! The time and memory that many rules take, when each names a symbol.

use std::collections::HashSet;

use anyhow::ensure;
use arrow::array::AsArray;

use super::in_memory::{Recording, catalog, plans, play};
use super::replay::replay;
use super::side_by_side;
use super::trades::{Size, Trades, symbol_rules};
use crate::target::{Bound, Target};

const RULES_FOR_TIME: usize = 1_000;
const RULES_FOR_MEMORY: usize = 10_000;

pub fn run(Size { rows }: Size) -> anyhow::Result<Vec<Target>> {
    let trades = Recording::of_trades(Trades::new(rows))?;
    let catalog = catalog(&[&trades]);
    let plain = plans(&symbol_rules(RULES_FOR_TIME, ""), &catalog)?;
    let with_price = plans(&symbol_rules(RULES_FOR_TIME, "AND price > 6"), &catalog)?;
    let runs @ [one, many, _] =
        side_by_side([&mut || play(&plain[..1], &[&trades]), &mut || play(&plain, &[&trades]), &mut || {
            play(&with_price, &[&trades])
        }])?;
    let expected = trades_in_first_symbols(&trades);
    ensure!(many.results == expected, "the rules gave {} results, and not {expected}", many.results);

    println!("Millions of rows per CPU-second, over {rows} rows in memory");
    println!("{:32}{:>10}{:>10}", "rules that name a symbol", "results", "CityPro");
    for (rules, run) in ["1", "1,000", "1,000, and bound the price"].iter().zip(runs) {
        println!("{rules:32}{:10}{:10.1}", run.results, run.millions_a_second(rows));
    }
    let figure = many.cpu_seconds / one.cpu_seconds;
    let time = Target { what: "1,000 rules, times the cost of one".into(), figure, bound: Bound::AtMost(5.0) };
    Ok(vec![time, memory(rows / 50)?])
}

fn trades_in_first_symbols(trades: &Recording) -> u64 {
    let named: HashSet<_> = (1..=RULES_FOR_TIME).map(|symbol| format!("S{symbol}")).collect();
    let symbols = trades.batches.iter().flat_map(|batch| batch.column(1).as_string::<i32>()).flatten();
    symbols.filter(|symbol| named.contains(*symbol)).count() as u64
}

/// A process of its own has no freed memory to hide the rules in.
fn memory(rows: usize) -> anyhow::Result<Target> {
    let (folder, trades, mut files) = (tempfile::tempdir()?, Trades::new(rows).write()?, Vec::new());
    for (number, rule) in symbol_rules(RULES_FOR_MEMORY, "").iter().enumerate() {
        files.push(folder.path().join(format!("r{number}.sql")));
        std::fs::write(&files[number], rule)?;
    }
    let (one, all) =
        (replay(&files[..1], trades.path())?.peak_megabytes, replay(&files, trades.path())?.peak_megabytes);
    println!("A replay's whole resident size peaks at {one:.0} MB with one rule, and {all:.0} MB with 10,000");
    Ok(Target { what: "10,000 rules, MB more than one".into(), figure: all - one, bound: Bound::AtMost(100.0) })
}
