//! Bytes to contract-checked Arrow batches, and back out as text.
//!
//! ```text
//! bytes ─► source ─► Record ─► field, cell ─► rows ─► Chunk
//!          format,   one row   text to typed  all of a row,
//!          encoding  as text   values         or none of it
//! ```
//!
//! Where CSV or JSON Lines allow it, many rows at once take the place of a record, as a run that is read by the column.
//!
//! A row that breaks its contract becomes a [`Refusal`], and reading goes on. Where a cell could be read two ways, the
//! rest of its file decides, or the row is refused with the setting that would: nothing is guessed.

mod cell;
mod column;
mod columns;
mod constraints;
mod crs;
mod error;
mod field;
mod geojson;
mod infer;
mod keys;
pub mod limits;
mod output;
mod reader;
mod record;
mod rows;
mod run;
mod source;
mod table;

pub use columns::ColumnReport;
pub use error::FormatError;
pub use infer::{infer_contract, infer_contract_as};
pub use keys::{KeyFilter, NO_DIGEST, Sifted, conflict_reason, digests_differ, row_keys, value_digests};
pub use output::{
    GeoJsonWriter, OutputFormat, RowWriter, UnknownOutputFormat, WorkbookWriter, cell_texts, json_arrays, json_rows,
    plain_rows,
};
pub use reader::{CUT_SHORT, FileReader, StreamReader, check_readable, read_bytes};
pub use rows::{Chunk, Refusal};
pub use source::{AvroDatums, AvroRow, NOT_TEXT, SHIFTED, decimal_text, is_sidecar, read_text, sidecars_of};
pub use table::{column_types, read_table, read_table_as};
