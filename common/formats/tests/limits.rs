//! What keeps a reader's memory bounded.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use citypro_formats::FileReader;
use citypro_formats::limits::{
    CHUNK_ROWS, MAX_BODY_ROWS, MAX_RAW_BYTES, MAX_ROW_BYTES, MAX_UNPACKED_BODY_BYTES, MAX_UNPACKED_PART_BYTES,
};
use citypro_model::Contract;
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataWriter};

use crate::streams::read_in_pieces;
use crate::support::{contract, failure, file, gzip, read};

fn notes() -> Contract {
    contract("{ name = 'note', type = 'text' }")
}

#[test]
fn an_oversized_row_is_refused_and_the_next_is_read() {
    let huge = "x".repeat(MAX_ROW_BYTES + (1 << 20));
    for text in [
        format!("note,n\na,1\n{huge},2\nb,3\n"),
        format!("{{\"note\":\"a\"}}\n\n{{\"note\":\"{huge}\"}}\n{{\"note\":\"b\"}}\n"),
    ] {
        for outcome in [read(&notes(), &text), read_in_pieces(&notes(), text.as_bytes(), 1 << 19)] {
            assert_eq!(outcome.rows, [r#"{"note":"a"}"#, r#"{"note":"b"}"#]);
            assert_eq!(outcome.refused_lines(), [3]);
            assert!(
                outcome.refused[0].reason.contains("limit of 4 MiB") && outcome.refused[0].raw.len() == MAX_RAW_BYTES
            );
        }
    }
}

#[test]
fn a_body_that_unpacks_too_far_is_refused() {
    let mebibyte = gzip(&[b' '; 1 << 20]);
    assert!(failure(&notes(), mebibyte.repeat((MAX_UNPACKED_BODY_BYTES >> 20) + 1)).contains("limit of 256 MiB"));
    assert!(failure(&notes(), gzip(&mebibyte)).contains("gzip inside gzip"));
}

#[test]
fn a_workbook_that_unpacks_too_far_is_refused() {
    // A ZIP entry with no name that states a size of 0, around the gzip's deflate stream.
    let entry = [&b"PK\x03\x04"[..], &[0; 26], &gzip(&vec![b' '; 16 << 20])[10..]].concat();
    assert!(failure(&notes(), entry.repeat((MAX_UNPACKED_PART_BYTES >> 24) + 1)).contains("limit of 1024 MiB"));
}

#[test]
fn a_parquet_column_that_unpacks_too_far_is_refused() {
    let rows = RecordBatch::try_from_iter([("note", Arc::new(StringArray::from(vec!["a"])) as ArrayRef)]).unwrap();
    let mut bytes = Vec::new();
    let mut writer = ArrowWriter::try_new(&mut bytes, rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    let metadata = writer.close().unwrap();
    let mut group = metadata.row_group(0).clone();
    let column = group.column(0).clone().into_builder();
    group.columns_mut()[0] = column.set_total_uncompressed_size(MAX_UNPACKED_PART_BYTES as i64 + 1).build().unwrap();
    // The last footer is the one that is read.
    let metadata = ParquetMetaData::new(metadata.file_metadata().clone(), vec![group]);
    ParquetMetaDataWriter::new(&mut bytes, &metadata).finish().unwrap();
    assert!(failure(&notes(), bytes).contains("limit of 1024 MiB"));
}

#[test]
fn a_body_of_too_many_rows_is_refused() {
    assert!(failure(&notes(), "{}\n".repeat(MAX_BODY_ROWS + 1)).contains("limit of 1000000 rows"));
}

#[test]
fn deep_nesting_overflows_no_stack() {
    let deep =
        format!("{{\"note\": \"a\", \"at\": {}{}}}\n{{\"note\": \"b\"}}\n", "[".repeat(100_000), "]".repeat(100_000));
    let outcome = read(&contract("{ name = 'note', type = 'text' }, { name = 'at', type = 'point' }"), deep);
    assert_eq!((outcome.rows.len(), outcome.refused_lines()), (1, vec![1]));
}

#[test]
fn a_file_is_read_a_chunk_at_a_time() {
    let file = file(format!("note\n{}", "a\n".repeat(CHUNK_ROWS * 2 + 1)));
    let sizes: Vec<usize> =
        FileReader::open(file.path(), &notes()).unwrap().map(|chunk| chunk.unwrap().rows.num_rows()).collect();
    assert_eq!(sizes, [CHUNK_ROWS, CHUNK_ROWS, 1]);
}
