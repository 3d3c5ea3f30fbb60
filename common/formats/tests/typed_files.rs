//! Workbooks, Parquet and GTFS-Realtime, whose cells have types of their own.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Int64Array, RecordBatch, TimestampMillisecondArray, TimestampSecondArray};
use citypro_formats::{WorkbookWriter, read_bytes};
use citypro_model::Contract;
use parquet::arrow::ArrowWriter;

use crate::support::{contract, failure, read};

/// A sheet of notes, then one with a title, an empty row, date and time cells, and a formula's error.
const WORKBOOK: &[u8] = include_bytes!("fixtures/calls.xlsx");

fn calls() -> Contract {
    contract(
        "{ name = 'id', type = 'text' }, \
         { name = 'at', type = 'timestamp', from = ['date', 'time'], format = '%d/%m/%Y %H:%M' }, \
         { name = 'phone', type = 'text' }, { name = 'amount', type = 'decimal' }",
    )
}

fn readings() -> Contract {
    contract(
        "{ name = 'id', type = 'int' }, { name = 'local', type = 'timestamp' }, { name = 'utc', type = 'timestamp' }, \
         { name = 'level', type = 'float' }",
    )
}

fn parquet() -> Result<Vec<u8>, parquet::errors::ParquetError> {
    let times = TimestampSecondArray::from(vec![1_710_417_600]);
    let batch = RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from(vec![9_007_199_254_740_993])) as ArrayRef),
        ("local", Arc::new(times.clone())),
        ("utc", Arc::new(times.with_timezone("UTC"))),
        ("level", Arc::new(Float32Array::from(vec![0.1]))),
    ])?;
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None)?;
    writer.write(&batch)?;
    writer.into_inner()
}

#[test]
fn a_workbook_is_read_from_the_sheet_that_has_the_columns_as_its_cells_are_shown() {
    let outcome = read(&calls(), WORKBOOK);
    let expected = [
        r#"{"id":"1001","at":"2024-03-14T08:02:03Z","phone":"03123456","amount":0.3}"#,
        r#"{"id":"1002","at":"2024-03-14T22:00:00Z","phone":"70111222","amount":1234.5}"#,
    ];
    assert_eq!(outcome.rows, expected);
    assert_eq!(outcome.refused_lines(), [7]);
}

#[test]
fn an_exported_workbook_keeps_a_times_milliseconds() {
    let times = TimestampMillisecondArray::from(vec![1_710_417_600_250, 1_710_417_659_999, 1_710_417_660_000]);
    let batch = RecordBatch::try_from_iter([("at", Arc::new(times.with_timezone("Asia/Beirut")) as ArrayRef)]).unwrap();
    let mut writer = WorkbookWriter::default();
    writer.add_sheet("times", batch.schema_ref(), &[]).unwrap();
    writer.write(&batch).unwrap();
    let read_back = read(&contract("{ name = 'at', type = 'timestamp' }"), writer.finish().unwrap()).rows;
    assert_eq!(
        read_back,
        ["00:00.250", "00:59.999", "01:00"].map(|time| format!(r#"{{"at":"2024-03-14T12:{time}Z"}}"#))
    );
}

#[test]
fn a_workbook_that_was_cut_short_says_what_to_do() {
    assert!(failure(&calls(), &WORKBOOK[..WORKBOOK.len() / 2]).contains("save it again"));
}

#[test]
fn a_parquet_time_with_no_zone_is_in_the_contracts() {
    let expected = r#"{"id":9007199254740993,"local":"2024-03-14T10:00:00Z","utc":"2024-03-14T12:00:00Z","level":0.1}"#;
    assert_eq!(read(&readings(), parquet().unwrap()).rows, [expected]);
}

#[test]
fn damaged_parquet_is_an_error_and_never_a_panic() {
    let (intact, contract) = (parquet().unwrap(), readings());
    let fails_when_damaged = |&at: &usize| {
        let mut bytes = intact.clone();
        bytes[at] ^= 0x55;
        read_bytes("input", &bytes, &contract, None).is_err()
    };
    assert!((4..intact.len()).step_by(3).filter(fails_when_damaged).count() > 50);
}

#[test]
fn gtfs_realtime_gives_a_row_for_each_entity() {
    let field = |tag: u8, bytes: &[u8]| [&[tag << 3 | 2, bytes.len() as u8], bytes].concat();
    let position = [&[0x0d][..], &33.9_f32.to_le_bytes(), &[0x15], &35.5_f32.to_le_bytes()].concat();
    let entity = [field(1, b"bus 7"), field(4, &field(2, &position))].concat();
    let message = [field(1, &field(1, b"2.0")), field(2, &entity)].concat();
    let contract =
        contract("{ name = 'id', type = 'text' }, { name = 'at', type = 'point', from = 'vehicle.position' }");
    assert_eq!(read(&contract, &message).rows, [r#"{"id":"bus 7","at":{"type":"Point","coordinates":[35.5,33.9]}}"#]);
    for length in [127, 128, 300, 20_000] {
        let mut header = [field(1, b"2.0"), vec![0x22]].concat();
        prost::encode_length_delimiter(length, &mut header).unwrap();
        header.resize(header.len() + length, b'v');
        let mut long = vec![0x0a];
        prost::encode_length_delimiter(header.len(), &mut long).unwrap();
        assert_eq!(read(&contract, [long, header, field(2, &entity)].concat()).rows.len(), 1, "{length}");
    }
    assert!(failure(&contract, &message[..message.len() - 1]).contains("GTFS-Realtime data is damaged"));
}
