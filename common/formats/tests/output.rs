//! Rows back out as text.

use std::sync::Arc;

use arrow::array::{RecordBatch, TimestampMicrosecondArray};
use citypro_formats::{OutputFormat, RowWriter, json_arrays, plain_rows, read_bytes};

use crate::support::contract;

fn written(notes: &[&str], format: OutputFormat) -> Result<String, Box<dyn std::error::Error>> {
    let rows: String = notes.iter().map(|note| format!("{}\n", serde_json::json!({"note": note, "n": -1}))).collect();
    let contract = contract("{ name = 'note', type = 'text' }, { name = 'n', type = 'int' }");
    let mut out = Vec::new();
    let mut writer = RowWriter::new(&mut out, format);
    writer.write(&read_bytes("rows", rows.as_bytes(), &contract, None)?[0].rows)?;
    writer.finish()?;
    Ok(String::from_utf8(out)?)
}

#[test]
fn a_formula_stays_text_in_a_spreadsheet_and_a_phone_number_stays_exact() {
    let csv = written(&["=1+1", "@SUM(A1)", "-2+cmd", "+9613123456", "two\nlines"], OutputFormat::Csv).unwrap();
    assert_eq!(csv, "note,n\n'=1+1,-1\n'@SUM(A1),-1\n'-2+cmd,-1\n+9613123456,-1\n\"two\nlines\",-1\n");
}

#[test]
fn a_providers_text_cannot_drive_the_terminal() {
    let table = written(&["\u{1b}[2J\nx"], OutputFormat::Table).unwrap();
    assert_eq!(table, "note           n\n------------  --\n\\u{1b}[2J\\nx  -1\n");
}

#[test]
fn a_count_is_the_number_alone() {
    assert_eq!(written(&["a", "b"], OutputFormat::Count).unwrap(), "2\n");
}

#[test]
fn only_an_instant_is_written_with_an_offset() {
    let local = TimestampMicrosecondArray::from(vec![1_741_138_200_000_000]);
    let instant = local.clone().with_timezone("Asia/Beirut");
    let rows =
        RecordBatch::try_from_iter([("local", Arc::new(local) as _), ("instant", Arc::new(instant) as _)]).unwrap();
    assert_eq!(json_arrays(&rows).unwrap()[0].get(), r#"["2025-03-05T01:30:00","2025-03-05T01:30:00Z"]"#);
    assert_eq!(
        plain_rows(&rows).unwrap()[0],
        [Some("2025-03-05T01:30:00".into()), Some("2025-03-05T03:30:00+02:00".into())]
    );
}
