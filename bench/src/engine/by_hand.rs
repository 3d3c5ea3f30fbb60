//! Three of the rules, each as one would write it in Rust for that rule alone.
//!
//! They make every result column. Unlike the engine, they rely on rows being in order and never null, and keep no
//! evidence.

use std::collections::{HashMap, VecDeque};
use std::hint::black_box;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::{Float64Type, Int64Type, TimestampMicrosecondType};
use citypro_model::time::MICROS_PER_SECOND;
use foldhash::fast::RandomState;

use super::trades::BUSY_SYMBOL;

struct Columns<'a> {
    times: &'a [i64],
    symbols: &'a StringArray,
    accounts: &'a [i64],
    kinds: &'a StringArray,
    prices: &'a [f64],
}

impl<'a> Columns<'a> {
    fn of(trades: &'a RecordBatch) -> Self {
        Self {
            times: trades.column(0).as_primitive::<TimestampMicrosecondType>().values(),
            symbols: trades.column(1).as_string(),
            accounts: trades.column(2).as_primitive::<Int64Type>().values(),
            kinds: trades.column(3).as_string(),
            prices: trades.column(4).as_primitive::<Float64Type>().values(),
        }
    }
}

pub fn filter(trades: &[RecordBatch]) -> usize {
    let mut results = 0;
    for Columns { times, symbols, accounts, kinds, prices } in trades.iter().map(Columns::of) {
        // Without a branch, which would be mispredicted for two rows in five.
        let (mut rows, mut passing) = (vec![0; prices.len()], 0);
        for (row, price) in prices.iter().enumerate() {
            rows[passing] = row;
            passing += usize::from(*price > 6.0);
        }
        let rows = &rows[..passing];
        black_box((pick(times, rows), pick(accounts, rows), pick(prices, rows)));
        black_box((pick_texts(symbols, rows), pick_texts(kinds, rows)));
        results += passing;
    }
    results
}

fn pick<T: Copy>(values: &[T], rows: &[usize]) -> Vec<T> {
    rows.iter().map(|row| values[*row]).collect()
}

fn pick_texts(texts: &StringArray, rows: &[usize]) -> (Vec<u8>, Vec<usize>) {
    let mut bytes = Vec::with_capacity(texts.value_data().len());
    let ends = rows.iter().map(|row| {
        bytes.extend_from_slice(texts.value(*row).as_bytes());
        bytes.len()
    });
    let ends = ends.collect();
    (bytes, ends)
}

pub fn window(trades: &[RecordBatch]) -> usize {
    let (mut recent, mut sum, mut results) = (VecDeque::<(i64, f64)>::new(), 0.0, 0);
    for Columns { times, symbols, prices, .. } in trades.iter().map(Columns::of) {
        let (mut result_times, mut averages) = (Vec::new(), Vec::new());
        for row in (0..times.len()).filter(|row| symbols.value(*row) == BUSY_SYMBOL) {
            while let Some((_, price)) = recent.pop_front_if(|(time, _)| *time < times[row] - MICROS_PER_SECOND) {
                sum -= price;
            }
            recent.push_back((times[row], prices[row]));
            sum += prices[row];
            result_times.push(times[row]);
            averages.push(sum / recent.len() as f64);
        }
        results += black_box((result_times, averages)).0.len();
    }
    results
}

pub fn pattern(trades: &[RecordBatch]) -> usize {
    let (mut waiting, mut results) = (HashMap::<i64, Vec<i64>, RandomState>::default(), 0);
    for Columns { times, accounts, kinds, prices, .. } in trades.iter().map(Columns::of) {
        let mut matches = Vec::new();
        for (row, (time, account)) in times.iter().zip(accounts).enumerate() {
            if kinds.value(row) == "F" {
                waiting.entry(*account).or_default().push(*time);
            } else if let Some(starts) = waiting.get_mut(account) {
                let recent = starts.drain(..).filter(|start| time - start < 60 * MICROS_PER_SECOND);
                matches.extend(recent.map(|start| (*account, start, *time, prices[row])));
            }
        }
        results += black_box(matches).len();
    }
    results
}
