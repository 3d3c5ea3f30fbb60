//! The bounds on what a reader holds. Each is far above real use.

/// The longest row of a feed. A longer one is refused, and reading goes on.
pub const MAX_ROW_BYTES: usize = 4 << 20;

/// The longest row of a reference table, where one row may be a whole coastline.
pub const MAX_TABLE_ROW_BYTES: usize = 64 << 20;

/// How much of a refused row is kept.
pub const MAX_RAW_BYTES: usize = 64 << 10;

/// The most that a request's body may unpack to. Its rows are all held at once, unlike a file's.
pub const MAX_UNPACKED_BODY_BYTES: usize = 256 << 20;

/// The most rows in a request's body. Tiny rows cost more to hold than their bytes suggest.
pub const MAX_BODY_ROWS: usize = 1_000_000;

/// The longest block of Avro, packed or unpacked.
pub const MAX_AVRO_BLOCK_BYTES: usize = 64 << 20;

/// The most cells of a worksheet, which is held whole.
pub const MAX_SHEET_CELLS: usize = 50_000_000;

/// The most that a workbook, the text of its sheet's cells, or a column of a Parquet row group may unpack to.
pub const MAX_UNPACKED_PART_BYTES: usize = 1 << 30;

/// The most tables that are read from one ZIP archive.
pub const MAX_ARCHIVE_TABLES: usize = 10_000;

/// How deep XML's elements may lie.
pub const MAX_XML_DEPTH: usize = 64;

/// The most paths of elements and attributes that an XML document may have, each counted once.
pub const MAX_XML_PATHS: usize = 20_000;

/// How many rows are searched for the header.
pub const MAX_HEADER_ROW: usize = 50;

/// A chunk of a file ends at this many rows, or at [`CHUNK_BYTES`].
pub const CHUNK_ROWS: usize = 8192;

/// A chunk of a file ends once its rows took this many bytes.
pub const CHUNK_BYTES: usize = 16 << 20;
