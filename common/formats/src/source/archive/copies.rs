//! Finds the members of an archive that hold another's rows again, as `calls.json` beside `calls.csv` may.

use std::hash::{DefaultHasher, Hash, Hasher};

use citypro_model::contract::Column;

use super::probe::Probe;
use super::{DATA_EXTENSIONS, Member, extension, stem};
use crate::cell::conventions::Votes;
use crate::cell::is_null_word;
use crate::error::{FormatError, quoted};
use crate::infer::is_time;
use crate::record::{Record, Row};
use crate::source::{Wanted, same_name};

const DELIMITED_EXTENSIONS: [&str; 5] = ["csv", "tsv", "tab", "psv", "dat"];

/// A column's values, in any order.
#[derive(Clone, Default)]
struct Digest {
    sum: u64,
    /// It has values that each format spells in its own way, such as times.
    varies_by_format: bool,
}

pub(super) fn without_copies(probes: Vec<Probe>, wanted: &Wanted) -> Result<Vec<Probe>, FormatError> {
    let rank = |name: &str| DATA_EXTENSIONS.iter().position(|known| *known == extension(name)).unwrap_or(usize::MAX);
    let ranks = Vec::from_iter(probes.iter().map(|probe| rank(&probe.member.name)));
    let mut is_copy = vec![false; probes.len()];
    for (index, probe) in probes.iter().enumerate() {
        for (original, rank) in probes.iter().zip(&ranks) {
            if *rank < ranks[index] && !is_copy[index] && stem(&original.member.name) == stem(&probe.member.name) {
                is_copy[index] = has_same_rows(original, probe, wanted)?;
            }
        }
    }
    Ok(probes.into_iter().zip(is_copy).filter_map(|(probe, is_copy)| (!is_copy).then_some(probe)).collect())
}

fn has_same_rows(left: &Probe, right: &Probe, wanted: &Wanted) -> Result<bool, FormatError> {
    let has_once = |probe: &Probe, name: &str| probe.header.iter().filter(|own| same_name(own, name)).count() == 1;
    let shared = left.header.iter().filter(|name| !name.is_empty() && has_once(left, name) && has_once(right, name));
    let shared = Vec::from_iter(shared.cloned().map(Column::Name));
    let columns = if shared.is_empty() { wanted.columns.clone() } else { shared };
    let compared = Wanted { required: vec![false; columns.len()], columns, ..wanted.clone() };
    let digest_of = |member: &Member| digest(member, &compared).map_err(|error| error.in_member(&member.name));
    let (left_rows, left_columns) = digest_of(&left.member)?;
    let (right_rows, right_columns) = digest_of(&right.member)?;
    if left_rows != right_rows {
        return Ok(false);
    }
    let (same, different): (Vec<_>, Vec<_>) =
        left_columns.iter().zip(&right_columns).partition(|(left, right)| left.sum == right.sum);
    if different.is_empty() || (is_delimited(&left.member) && is_delimited(&right.member)) {
        return Ok(different.is_empty());
    }
    let has_same_values = same.iter().any(|(column, _)| column.sum != 0);
    let may_be_spelling = different.iter().all(|(left, right)| left.varies_by_format || right.varies_by_format);
    if has_same_values == may_be_spelling {
        return Ok(has_same_values);
    }
    Err(FormatError::new(format!(
        "{} and {} in this ZIP archive may or may not hold the same rows; take one out, or rename it to have both read",
        quoted(&left.member.name),
        quoted(&right.member.name)
    )))
}

fn is_delimited(member: &Member) -> bool {
    member.is_plain() || DELIMITED_EXTENSIONS.contains(&extension(&member.name).as_str())
}

/// With the number of rows.
fn digest(member: &Member, wanted: &Wanted) -> Result<(u64, Vec<Digest>), FormatError> {
    let (mut source, mut record) = (member.origin.open(wanted)?, Record::default());
    let (mut rows, mut columns) = (0, vec![Digest::default(); wanted.columns.len()]);
    while source.next(&mut record)? {
        rows += 1;
        for (index, column) in columns.iter_mut().enumerate() {
            column.add(source.layout().cell_of(index).map_or("", |cell| record.cell(cell)));
        }
    }
    Ok((rows, columns))
}

impl Digest {
    fn add(&mut self, cell: &str) {
        if cell.is_empty() || is_null_word(cell) {
            return;
        }
        let value = cell.strip_suffix(".0").unwrap_or(cell);
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        self.sum = self.sum.wrapping_add(hasher.finish());
        self.varies_by_format = self.varies_by_format
            || value.starts_with(['{', '['])
            || ["true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word))
            || (value.contains('.') && value.parse::<f64>().is_ok())
            || is_time(value, None, &mut Votes::default());
    }
}
