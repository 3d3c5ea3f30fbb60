//! A feed's rate, and why its rows are refused, since the edge started. Both reach the core, so neither quotes a row.

use std::collections::{BTreeMap, VecDeque};

use citypro_formats::Refusal;
use citypro_model::time::MICROS_PER_SECOND;

use crate::delivery::Receipt;

const MOST_REASONS: usize = 50;

#[derive(Default)]
pub struct Recent {
    /// Rows received, by the second.
    seconds: VecDeque<(i64, u64)>,
    pub refusals: BTreeMap<String, u64>,
}

impl Recent {
    pub fn add(&mut self, receipt: &Receipt, now: i64) {
        let second = now / MICROS_PER_SECOND;
        match self.seconds.back_mut() {
            Some((latest, rows)) if *latest == second => *rows += receipt.tally.received,
            _ => self.seconds.push_back((second, receipt.tally.received)),
        }
        self.seconds.retain(|(own, _)| (0..60).contains(&(second - own)));
        for reason in receipt.refused.iter().map(reason) {
            let is_listed = self.refusals.len() < MOST_REASONS || self.refusals.contains_key(&reason);
            *self.refusals.entry(if is_listed { reason } else { "something else".into() }).or_default() += 1;
        }
    }

    pub fn rows_last_minute(&self, now: i64) -> u64 {
        self.seconds.iter().filter(|(second, _)| now / MICROS_PER_SECOND - second < 60).map(|(_, rows)| rows).sum()
    }
}

fn reason(Refusal { field, reason, .. }: &Refusal) -> String {
    if reason.starts_with("its key (") {
        return "its key is known, with other values (see `on_repeat`)".into();
    }
    if reason.contains(citypro_formats::NOT_TEXT) {
        return "its bytes do not decode (see `encoding`)".into();
    }
    let Some(field) = field else { return "the row is damaged or too large, or its filter failed".into() };
    // A cell's fault comes after its value, and is made of the contract's words alone.
    let is_of_a_cell = reason.starts_with('"') || reason.starts_with("column ");
    let fault = match reason.rsplit_once(", which ") {
        _ if reason.ends_with("is required") => "has no value",
        Some((_, fault)) if is_of_a_cell => fault,
        _ if reason.starts_with("it is stamped") => "is ahead of the edge's clock",
        _ => "cannot be computed",
    };
    format!("`{field}` {fault}")
}
