//! A reference table's rows, which change at the instant of each replacement.

use std::ops::Range;

use arrow::array::RecordBatch;
use datafusion::common::Result;

use super::View;
use super::change::{Change, Record, Weighed, difference};
use crate::data::Cells;
use crate::operators::Context;
use crate::operators::scan::columns;
use crate::operators::tables::is_same_version;
use crate::plan::Column;

pub struct TableRows {
    name: String,
    fields: Vec<(Column, String)>,
    /// What `given` was made from. It is not saved, since the table may be another after a restore.
    version: Option<RecordBatch>,
    given: Vec<Record>,
    bytes: usize,
}

impl TableRows {
    pub fn new(name: &str, fields: &[(Column, String)]) -> Self {
        Self { name: name.into(), fields: fields.to_vec(), version: None, given: Vec::new(), bytes: 0 }
    }
}

impl View for TableRows {
    fn apply(&mut self, _: Vec<Vec<Change>>, span: &Range<i64>, context: &mut Context) -> Result<Vec<Change>> {
        let replaced = context.tables.replacements.get(&self.name).into_iter().flat_map(|own| own.range(span.clone()));
        let mut changes = Vec::new();
        for instant in std::iter::once(span.start).chain(replaced.map(|(time, _)| *time)) {
            let is_new = |table: &&RecordBatch| self.version.as_ref().is_none_or(|own| !is_same_version(own, table));
            let Some(table) = context.tables.at(&self.name, instant).filter(is_new) else { continue };
            let cells = Vec::from_iter(columns(table, &self.fields, None)?.iter().map(Cells::new));
            let record = |row| Record::unsourced(cells.iter().map(|cells| cells.value(row)).collect());
            let rows = Vec::from_iter((0..table.num_rows()).map(record));
            difference(&self.given, &rows, instant, &mut changes);
            self.bytes = rows.iter().map(Weighed::bytes).sum();
            (self.version, self.given) = (Some(table.clone()), rows);
        }
        Ok(changes)
    }

    fn state_bytes(&self) -> usize {
        self.bytes
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&(&self.given, self.bytes))
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        postcard::from_bytes(saved).map(|state| (self.given, self.bytes) = state)
    }
}
