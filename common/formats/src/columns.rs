//! How an input's columns compare with those that a contract names.

use std::collections::BTreeSet;

use citypro_model::contract::Column;

use crate::source::{Layout, Wanted};

/// Bounds what an input with columns without end, such as objects keyed by ids, can cost.
const MOST_UNREAD: usize = 256;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ColumnReport {
    /// Fields, by their places in the contract, whose column is not in the table's header.
    pub not_in_header: BTreeSet<usize>,
    /// Fields whose column no object has had, not even as a null.
    pub never_seen: BTreeSet<usize>,
    /// The input's columns that no field reads.
    pub unread: BTreeSet<String>,
}

impl ColumnReport {
    /// `owners` has the field of each wanted column.
    pub(crate) fn of(layout: Layout, wanted: &Wanted, owners: &[usize]) -> Self {
        let names = layout.names().iter().enumerate().filter(|(_, name)| !name.is_empty());
        let is_read = |cell: usize, name: &str| match layout {
            Layout::Table(header) => header.cells.contains(&Some(cell)),
            _ => wanted.columns.iter().any(|column| reads(column, name)),
        };
        let unread = names.filter(|(cell, name)| !is_read(*cell, name)).map(|(_, name)| name.clone());
        let cells = if let Layout::Table(header) = layout { &header.cells[..] } else { &[] };
        let lacking = cells.iter().zip(owners).filter(|(cell, _)| cell.is_none()).map(|(_, field)| *field);
        let seen = if let Layout::Objects(picker) = layout { picker.seen() } else { &[] };
        let never_seen = seen.iter().zip(owners).filter(|(seen, _)| !**seen).map(|(_, field)| *field);
        Self {
            not_in_header: lacking.collect(),
            never_seen: never_seen.collect(),
            unread: unread.take(MOST_UNREAD).collect(),
        }
    }

    /// Takes in the report of another input that is delivered with this one.
    pub fn merge(&mut self, other: Self) {
        self.not_in_header.extend(other.not_in_header);
        self.never_seen.extend(other.never_seen);
        let room = MOST_UNREAD.saturating_sub(self.unread.len());
        self.unread.extend(other.unread.into_iter().take(room));
    }
}

/// Whether `column` is the value at `path`, or lies inside it, or holds it.
fn reads(column: &Column, path: &str) -> bool {
    let Column::Name(name) = column else { return false };
    let is_same = |(own, other): (&str, &str)| crate::source::same_name(own, other);
    name.split('.').zip(path.split('.')).all(is_same)
}
