//! What the first rows of an archive's member show.

use std::collections::HashSet;

use citypro_model::contract::Column;

use super::Member;
use crate::cell::conventions::Votes;
use crate::error::FormatError;
use crate::infer::is_time;
use crate::record::{Record, Row};
use crate::source::column_names::is_like_rows;
use crate::source::{Layout, Wanted, same_name};

/// Objects show their columns only as they are read.
const PROBED_ROWS: usize = 100;

#[derive(Clone)]
pub(super) struct Probe {
    pub member: Member,
    /// The columns as the member spells them.
    pub header: Vec<String>,
    /// The same in small letters, or their positions where they have no names.
    pub names: HashSet<String>,
    pub wanted_columns: usize,
    pub has_required: bool,
    pub has_time_in_first_row: bool,
    opens_with_data: bool,
}

impl Probe {
    pub fn of(member: &Member, wanted: &Wanted) -> Result<Self, FormatError> {
        let optional = Wanted { required: vec![false; wanted.columns.len()], ..wanted.clone() };
        Self::read(member, &optional, wanted).or_else(|error| {
            // Lacking every column, or having one twice, is a fault only in a table that is to be read.
            let any = Wanted { columns: Vec::new(), required: Vec::new(), ..wanted.clone() };
            Self::read(member, &any, wanted).map_err(|_| error)
        })
    }

    fn read(member: &Member, asked: &Wanted, wanted: &Wanted) -> Result<Self, FormatError> {
        let (mut source, mut record) = (member.origin.open(asked)?, Record::default());
        let (mut damage, mut first_row) = (None, None);
        for _ in 0..PROBED_ROWS {
            if !source.next(&mut record)? {
                break;
            }
            damage = damage.or_else(|| Some(FormatError::at_line(record.line, record.damage.as_ref()?)));
            first_row.get_or_insert_with(|| record.clone());
        }
        let layout = source.layout();
        let header = layout.names().to_vec();
        if let Some(error) = damage.filter(|_| header.is_empty()) {
            return Err(error);
        }
        let is_named =
            |column: &Column| matches!(column, Column::Name(name) if header.iter().any(|own| same_name(own, name)));
        let found: Vec<bool> = match layout {
            Layout::Table(table) if !asked.columns.is_empty() => table.cells.iter().map(Option::is_some).collect(),
            Layout::Objects(picker) if !asked.columns.is_empty() => picker.seen().to_vec(),
            _ => wanted.columns.iter().map(is_named).collect(),
        };
        // A table with no header has only its width to show.
        let name =
            |(cell, name): (usize, &String)| if name.is_empty() { cell.to_string() } else { name.to_lowercase() };
        let has_value = header.iter().any(|cell| is_number_but_no_year(cell) || is_time_of_day(cell));
        Ok(Self {
            member: member.clone(),
            names: header.iter().enumerate().map(name).collect(),
            wanted_columns: found.iter().filter(|found| **found).count(),
            has_required: found.iter().zip(&wanted.required).all(|(found, required)| *found || !*required),
            has_time_in_first_row: first_row.as_ref().is_some_and(|row| row.cells().any(is_time_of_day)),
            opens_with_data: matches!(layout, Layout::Table(_))
                && (has_value || is_like_rows(&header, first_row.as_slice())),
            header,
        })
    }

    pub fn has_shape_of(&self, other: &Self) -> bool {
        self.names.intersection(&other.names).count() * 3 >= self.names.len().max(other.names.len()) * 2
    }

    /// As where an export was split by lines, and only its first part has the header.
    pub fn is_part_without_header(&self, tables: &[Self]) -> bool {
        let is_as_wide = tables.iter().any(|table| table.header.len() == self.header.len());
        let holds_events = !self.member.is_plain() && self.header.iter().any(|cell| is_time_of_day(cell));
        self.opens_with_data && (is_as_wide || holds_events)
    }
}

fn is_number_but_no_year(cell: &str) -> bool {
    cell.parse::<f64>().is_ok_and(f64::is_finite) && !matches!(cell.parse(), Ok(1900..=2100))
}

fn is_time_of_day(cell: &str) -> bool {
    cell.contains(':') && is_time(cell, None, &mut Votes::default())
}

/// Whether a member that cannot be read has most of these `names` as a header, keys or tags, in whatever encoding.
pub(super) fn mentions_most(member: &Member, names: &[&str]) -> bool {
    const SAMPLE_BYTES: u64 = 16 << 10;
    // Packed data is not notes.
    let Ok(sample) = member.origin.sample(SAMPLE_BYTES) else { return true };
    let text = String::from_utf8_lossy(&sample).replace(['\0', '\u{feff}'], "");
    let has_most = |part: &str| {
        let has = |name: &str| part.split([',', ';', '\t', '|', '"', '<', '>']).any(|cell| same_name(cell, name));
        names.iter().filter(|name| !name.is_empty() && has(name)).count() * 2 > names.len()
    };
    if text.trim_start().starts_with(['{', '[', '<']) {
        has_most(&text)
    } else {
        text.split(['\n', '\r']).any(has_most)
    }
}
