//! Checks records against a contract, and gathers those that pass into Arrow columns.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use citypro_model::Contract;
use citypro_model::contract::Column;

use crate::cell::conventions::Conventions;
use crate::column::ColumnBuilder;
use crate::columns::ColumnReport;
use crate::crs::Crs;
use crate::error::FormatError;
use crate::field::{FieldReader, Trial, Value};
use crate::geojson::GEOMETRY;
use crate::limits::{CHUNK_BYTES, CHUNK_ROWS};
use crate::record::Record;
use crate::run::Run;
use crate::source::{Layout, Wanted, encoding, same_name};

/// A run of this many cells stays in the processor's nearest cache while its columns are read.
const MOST_CELLS_IN_A_RUN: usize = 2_048;

/// A run of an input's rows. Each of them is either in `rows` or in `refused`.
#[derive(Debug, Clone)]
pub struct Chunk {
    /// In the contract's schema and the input's order.
    pub rows: RecordBatch,
    /// The line on which each of `rows` starts. In a format that has no lines, its row number.
    pub lines: Vec<u64>,
    pub refused: Vec<Refusal>,
    /// Accepted times that fell in an hour that occurs twice.
    pub ambiguous_times: u64,
    /// Optional columns that the input lacks. A file's last chunk has them, as only its end can tell.
    pub warnings: Vec<String>,
    /// Of the input so far. It is empty if the chunk has no rows.
    pub columns: ColumnReport,
}

/// A row that broke its contract.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Refusal {
    pub line: u64,
    /// The contract's field, unless the fault is in the row as a whole.
    pub field: Option<String>,
    /// A clause that names the provider's column and its value.
    pub reason: String,
    /// The row as it arrived, up to [`MAX_RAW_BYTES`](crate::limits::MAX_RAW_BYTES).
    pub raw: String,
    /// All of its bytes, if they are not the text that `raw` shows. They can be read again under another `encoding`.
    pub undecoded: Option<Box<[u8]>>,
    /// The header line of a table's row, with which `raw` can be read again.
    pub header: Option<String>,
}

/// A number of rows, accepted or refused, and the bytes that they took.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Size {
    pub rows: usize,
    pub bytes: usize,
}

pub(crate) struct RowBuilder {
    pub wanted: Wanted,
    pub conventions: Conventions,
    schema: SchemaRef,
    fields: Vec<FieldReader>,
    /// The field of each wanted column.
    owners: Vec<usize>,
    is_bound: bool,
    /// How many rows the next run may have. It doubles while runs are accepted, so that little is ever read twice.
    stride: usize,
    /// A row's values wait here until all have passed.
    values: Vec<Value>,
    columns: Vec<ColumnBuilder>,
    lines: Vec<u64>,
    refused: Vec<Refusal>,
    ambiguous_times: u64,
    bytes: usize,
}

impl RowBuilder {
    pub fn new(contract: &Contract, previous_time: Option<i64>, row_limit: usize) -> Result<Self, FormatError> {
        let (has_header, encoding) = (contract.has_header(), encoding::for_label(contract.encoding.as_deref())?);
        let mut wanted =
            Wanted { columns: Vec::new(), required: Vec::new(), has_header, encoding, crs: None, row_limit };
        let mut fields = Vec::new();
        let mut owners = Vec::new();
        for field in &contract.fields {
            let required = contract.is_required(field);
            let mut reader = FieldReader::new(field, required, contract.timezone(), wanted.columns.len())
                .map_err(|cause| FormatError::new(format!("field `{}`: {cause}", field.name)))?;
            reader.previous_time = previous_time;
            if matches!(&field.columns()[..], [Column::Name(name)] if same_name(name, GEOMETRY)) {
                let crs = field.crs.as_deref().map(Crs::from_setting).transpose().map_err(FormatError::new)?;
                wanted.crs = crs.flatten().or(wanted.crs);
            }
            wanted.columns.extend(field.columns());
            owners.resize(wanted.columns.len(), fields.len());
            fields.push(reader);
            wanted.required.resize(wanted.columns.len(), required || contract.key.contains(&field.name));
        }
        Ok(Self {
            wanted,
            conventions: Conventions::default(),
            schema: contract.schema(),
            fields,
            owners,
            is_bound: false,
            stride: 1,
            values: Vec::new(),
            columns: contract.fields.iter().map(ColumnBuilder::new).collect(),
            lines: Vec::new(),
            refused: Vec::new(),
            ambiguous_times: 0,
            bytes: 0,
        })
    }

    /// Makes no row say anything of the time of the next.
    pub fn disregard_order(&mut self) {
        self.fields.iter_mut().for_each(|field| field.is_in_order = false);
    }

    /// How many rows to offer to [`take_run`](Self::take_run). The first row is always read as a record.
    pub fn room_for_run(&self, layout: Layout) -> usize {
        let most = MOST_CELLS_IN_A_RUN.div_ceil(layout.names().len().max(self.wanted.columns.len()).max(1));
        let until_full = CHUNK_ROWS - self.size().rows % CHUNK_ROWS;
        if self.is_bound { self.stride.min(most).min(until_full) } else { 0 }
    }

    /// Adds a run's rows up to the first that must be read as a record, and says how many that was.
    pub fn take_run(&mut self, offered: Run) -> usize {
        let mut run = offered;
        while run.rows() > 0
            && let Err(rows) = self.take_whole_run(run)
        {
            run = run.first(rows);
        }
        self.stride = if run.rows() < offered.rows().max(1) { 1 } else { (self.stride + run.rows()).min(CHUNK_ROWS) };
        run.rows()
    }

    /// Adds all of a run, or else nothing, and gives the number of rows before the one that stopped it.
    fn take_whole_run(&mut self, run: Run) -> Result<(), usize> {
        let mut trial = Trial::new(self.conventions, run.rows() * self.wanted.columns.len());
        let previous_times: Vec<_> = self.fields.iter().map(|field| field.previous_time).collect();
        let mut fields = self.fields.iter_mut().zip(&mut self.columns);
        if let Err(rows) = fields.try_for_each(|(field, column)| field.read_run(run, column, &mut trial)) {
            self.columns.iter_mut().for_each(|column| column.truncate(self.lines.len()));
            self.fields.iter_mut().zip(previous_times).for_each(|(field, time)| field.previous_time = time);
            return Err(rows);
        }
        self.conventions.adopt(trial.conventions);
        self.ambiguous_times += trial.ambiguous_times;
        self.bytes += run.length();
        self.lines.extend(run.lines());
        Ok(())
    }

    /// Reads every field of `record`, so that each casts its votes, and gives the first fault.
    pub fn parse(&mut self, record: &Record, layout: Layout) -> Result<(), Refusal> {
        let refusal = |field, reason| {
            let header = if let Layout::Table(header) = layout { header.raw.clone() } else { None };
            Refusal {
                line: record.line,
                field,
                reason,
                raw: record.raw().to_owned(),
                undecoded: record.undecoded.clone(),
                header,
            }
        };
        self.is_bound &= !record.opens_table;
        if let Some(damage) = &record.damage {
            return Err(refusal(None, damage.clone()));
        }
        if !std::mem::replace(&mut self.is_bound, true) {
            self.fields.iter_mut().for_each(|field| field.bind(layout));
        }
        self.values.clear();
        let mut outcome = Ok(());
        for reader in &mut self.fields {
            match reader.read(record, &mut self.conventions) {
                Ok(value) => self.values.push(value),
                Err(reason) if outcome.is_ok() => {
                    outcome = Err(refusal(Some(reader.field.name.clone()), reason.to_string()))
                }
                Err(_) => {}
            }
        }
        outcome
    }

    /// Adds `record` to the chunk, given what [`parse`](Self::parse) has just said of it.
    pub fn commit(&mut self, record: &Record, outcome: Result<(), Refusal>) {
        self.bytes += record.length();
        if let Err(refusal) = outcome {
            return self.refused.push(refusal);
        }
        for ((&value, column), reader) in self.values.iter().zip(&mut self.columns).zip(&mut self.fields) {
            column.append(value, record);
            if let Value::Time(instant) = value {
                reader.follow(instant.micros);
                self.ambiguous_times += u64::from(instant.occurred_twice);
            }
        }
        self.lines.push(record.line);
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.refused.is_empty()
    }

    pub fn size(&self) -> Size {
        Size { rows: self.lines.len() + self.refused.len(), bytes: self.bytes }
    }

    pub fn is_full(&self) -> bool {
        self.size().rows >= CHUNK_ROWS || self.bytes >= CHUNK_BYTES
    }

    pub fn take_chunk(&mut self, layout: Layout, warnings: Vec<String>) -> Result<Chunk, FormatError> {
        let layout = if self.lines.is_empty() { Layout::Unknown } else { layout };
        self.bytes = 0;
        let columns = self.columns.iter_mut().map(ColumnBuilder::finish).collect::<Result<_, _>>()?;
        Ok(Chunk {
            rows: RecordBatch::try_new(self.schema.clone(), columns)?,
            lines: std::mem::take(&mut self.lines),
            refused: std::mem::take(&mut self.refused),
            ambiguous_times: std::mem::take(&mut self.ambiguous_times),
            warnings,
            columns: ColumnReport::of(layout, &self.wanted, &self.owners),
        })
    }
}
