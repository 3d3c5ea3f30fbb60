//! Finds a table's header among its first rows, and the wanted columns in it.

use std::collections::HashMap;

use citypro_model::contract::Column;
use citypro_model::name;

use super::Wanted;
use super::column_names::list_header;
use crate::error::{FormatError, quoted};
use crate::record::{Record, Row};
use crate::run::Run;

/// In the reason for a row whose cells are under the wrong names.
pub const SHIFTED: &str = "a cell that holds the delimiter needs quotes";

/// How well a reading of the first rows fits. A greater one is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(super) struct Fit {
    pub wanted_names: usize,
    rows_of_usual_width: usize,
    pub usual_width: usize,
}

/// The header's place among `rows`, and how well they fit what is wanted.
pub(super) fn find(rows: &[Record], wanted: &Wanted) -> (usize, Fit) {
    let (usual_width, rows_of_usual_width) = usual_width(rows);
    let names_in = |row: &Record| wanted.names().filter(|name| row.cells().any(|cell| same_name(cell, name))).count();
    let named = rows.iter().map(names_in).enumerate().rev().max_by_key(|&(_, names)| names);
    let (header, wanted_names) = named
        .filter(|&(_, names)| names > 0)
        .unwrap_or_else(|| (list_header(rows).unwrap_or_else(|| likeliest_header(rows)), 0));
    (header, Fit { wanted_names, rows_of_usual_width, usual_width })
}

/// The commonest number of cells, and how many rows have it. One cell is what a wrong delimiter gives, so it counts
/// only when few rows have more.
fn usual_width(rows: &[Record]) -> (usize, usize) {
    let mut counts = HashMap::new();
    for row in rows.iter().filter(|row| row.width() > 1) {
        *counts.entry(row.width()).or_insert(0) += 1;
    }
    let commonest = counts.into_iter().max_by_key(|&(width, count)| (count, width));
    commonest.filter(|&(_, count)| count * 4 > rows.len()).unwrap_or((1, 0))
}

/// Titles and group names fill fewer cells than the header does.
fn likeliest_header(rows: &[Record]) -> usize {
    let filled = |row: &Record| row.cells().filter(|cell| !cell.is_empty()).count();
    let mut counts: Vec<usize> = rows.iter().map(filled).collect();
    counts.sort_unstable();
    // An upper quartile, so that neither many title rows nor one overfull row sets the bar.
    let usual = counts.get(counts.len().saturating_sub(1) * 3 / 4).copied().unwrap_or(0);
    let usual = if rows.len() <= 4 { usual.max(counts.last().map_or(0, |most| most * 3 / 4)) } else { usual };
    // One cell may be blank, as above a column of row numbers.
    let is_wide = |row: &Record| filled(row) >= usual || (filled(row) + 1 == usual && row.cell(0).is_empty());
    rows.iter().position(is_wide).unwrap_or(0)
}

/// Whether two column names are the same but for case and surrounding spaces.
pub(crate) fn same_name(left: &str, right: &str) -> bool {
    let (left, right) = (left.trim(), right.trim());
    if left.is_ascii() || right.is_ascii() {
        return left.eq_ignore_ascii_case(right);
    }
    left.to_lowercase() == right.to_lowercase()
}

/// Whether two column names differ only in what parts their words, as `received_at` and `Received At` do.
fn same_words(left: &str, right: &str) -> bool {
    let words = |name: &str| name.trim().to_lowercase().replace(['_', '-', '\u{a0}', '\n'], " ");
    words(left) == words(right)
}

/// What a table's rows must look like, and where in them each wanted column is.
#[derive(Debug, Default)]
pub(crate) struct Header {
    pub names: Vec<String>,
    /// The line as it arrived, if the table has one.
    pub raw: Option<String>,
    pub cells: Vec<Option<usize>>,
    /// Unnamed columns at the end may be left off a row.
    named_width: usize,
    /// The most cells that a row may have, once rows have shown it. Some programs end each row but the header with a
    /// delimiter.
    most_cells: Option<usize>,
}

impl Header {
    pub fn bind(row: &Record, wanted: &Wanted) -> Result<Self, FormatError> {
        if let Some(damage) = &row.damage {
            return Err(FormatError::at_line(row.line, format!("the header cannot be read: {damage}")));
        }
        let names: Vec<String> = row.cells().map(str::to_owned).collect();
        let cells = wanted.columns.iter().map(|column| locate(column, &names));
        let cells = cells.collect::<Result<Vec<_>, _>>().map_err(|cause| FormatError::at_line(row.line, cause))?;
        let none_found = cells.iter().all(Option::is_none);
        for (index, column) in wanted.columns.iter().enumerate() {
            if cells[index].is_none() && (none_found || wanted.required[index]) {
                return Err(FormatError::at_line(row.line, no_such_column(column, &names)));
            }
        }
        Ok(Self { names, raw: Some(row.raw().to_owned()), cells, named_width: row.filled_width(), most_cells: None })
    }

    /// For a table with no header, whose first row sets the width.
    pub fn by_position(width: usize, wanted: &Wanted) -> Result<Self, FormatError> {
        let names = vec![String::new(); width];
        let cells = wanted.columns.iter().map(|column| match locate(column, &names) {
            Ok(Some(cell)) => Ok(Some(cell)),
            _ => Err(FormatError::new(format!("there is no column {column}: the rows have {width} cells"))),
        });
        Ok(Self {
            cells: cells.collect::<Result<_, _>>()?,
            names,
            raw: None,
            named_width: width,
            most_cells: Some(width),
        })
    }

    /// Whether a row is the header again, as where exports were joined end to end.
    pub fn is_repeated_by(&self, row: &Record) -> bool {
        row.damage.is_none() && row.cells().eq(self.names.iter().map(String::as_str))
    }

    /// How many of a run's rows come before any that is blank or the header again.
    pub fn rows_of_data(&self, run: Run) -> usize {
        let header_opening = self.names.first().and_then(|name| name.bytes().next());
        let may_be_skipped = |first_cell: &[u8]| {
            first_cell.first().is_none_or(|opening| !opening.is_ascii_graphic() || Some(*opening) == header_opening)
        };
        let is_skipped = |row: usize| {
            let row = run.row(row);
            row.cells().all(str::is_empty) || row.cells().eq(self.names.iter().map(String::as_str))
        };
        let mut first_cells = run.column(0, 0).map(|cell| &run.text().as_bytes()[cell.range()]).enumerate();
        first_cells.position(|(row, cell)| may_be_skipped(cell) && is_skipped(row)).unwrap_or(run.rows())
    }

    /// Lets the first rows settle how wide a row may be. Where there is only one, it settles that as it is read.
    pub fn learn_width(&mut self, rows: &[Record]) {
        if rows.len() > 1 {
            let may_be_whole = |row: &&Record| {
                row.width() >= self.named_width && (row.width() <= self.names.len() || !row.is_unevenly_spaced())
            };
            let narrowest = rows.iter().filter(may_be_whole).map(Record::width).min();
            self.most_cells = narrowest.map(|width| width.max(self.names.len()));
        }
    }

    /// A row of another width has its cells under the wrong names, or was cut short.
    pub fn check_width(&mut self, row: &mut Record) {
        if row.damage.is_some() {
            return;
        }
        // In a list of one column, `Smith, John` has no other cell to shift.
        if self.names.len() == 1 && self.raw.is_some() && row.is_split_prose() {
            row.join_cells();
        }
        let is_shifted = row.width() > self.names.len()
            && (row.filled_width() > self.named_width
                || self.most_cells.map_or_else(|| row.is_unevenly_spaced(), |most| row.width() > most));
        if is_shifted || row.width() < self.named_width {
            let hint = if is_shifted { format!("; {SHIFTED}") } else { String::new() };
            let cells = if row.width() == 1 { "cell" } else { "cells" };
            row.damage =
                Some(format!("the row has {} {cells}, and the table has {}{hint}", row.width(), self.named_width));
        } else {
            self.most_cells.get_or_insert(row.width().max(self.names.len()));
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("columns {first} and {second} are both named {column}; choose one by its position, as in `from = {first}`")]
struct AmbiguousColumn {
    column: Column,
    first: usize,
    second: usize,
}

fn locate(column: &Column, names: &[String]) -> Result<Option<usize>, AmbiguousColumn> {
    let name = match column {
        Column::Position(position) => return Ok(position.checked_sub(1).filter(|&cell| cell < names.len())),
        Column::Name(name) => name,
    };
    let mut found: Vec<usize> = (0..names.len()).filter(|&cell| same_name(&names[cell], name)).collect();
    if found.is_empty() {
        found.extend((0..names.len()).filter(|&cell| same_words(&names[cell], name)));
    } else if found.iter().any(|&cell| names[cell] == name.trim()) {
        found.retain(|&cell| names[cell] == name.trim());
    }
    match found[..] {
        [] => Ok(None),
        [cell] => Ok(Some(cell)),
        [first, second, ..] => Err(AmbiguousColumn { column: column.clone(), first: first + 1, second: second + 1 }),
    }
}

/// Says that a column is missing, and what might have been meant.
pub(super) fn no_such_column(column: &Column, names: &[String]) -> String {
    const SHOWN_NAMES: usize = 12;
    if let Column::Name(name) = column
        && let Some(nearest) = name::closest(name, names.iter().map(String::as_str))
    {
        return format!("there is no column {column}; did you mean {}?", quoted(nearest));
    }
    let shown: Vec<String> = names.iter().take(SHOWN_NAMES).map(|name| quoted(name)).collect();
    let more = if names.len() > SHOWN_NAMES { ", ..." } else { "" };
    format!("there is no column {column}; the columns are {}{more}", shown.join(", "))
}
