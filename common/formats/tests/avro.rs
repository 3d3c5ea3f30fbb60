//! Avro as a file, a stream and single datums.

use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{AvroResult, Codec, Schema, Writer};
use citypro_formats::{AvroDatums, StreamReader, read_bytes};
use citypro_model::Contract;

use crate::streams::read_in_pieces;
use crate::support::{contract, failure, read};

const SCHEMA: &str = r#"{"type": "record", "name": "Call", "fields": [
    {"name": "id", "type": "long"},
    {"name": "opened", "type": {"type": "record", "name": "Step", "fields": [
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "charge", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 3}}]}},
    {"name": "later", "type": {"type": "array", "items": ["null", "Step"]}}]}"#;

fn calls() -> Contract {
    contract(
        "{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp', from = 'opened.at' }, \
         { name = 'charge', type = 'decimal', from = 'later.0.charge', decimal_mark = ',' }",
    )
}

fn call(id: i64) -> Value {
    let charge = Value::Decimal(apache_avro::Decimal::new((-1250_i16).to_be_bytes()).expect("two bytes"));
    let step = Value::Record(vec![("at".into(), Value::TimestampMillis(-1000)), ("charge".into(), charge)]);
    let later = Value::Array(vec![Value::Union(1, step.clone().into())]);
    Value::Record(vec![("id".into(), id.into()), ("opened".into(), step), ("later".into(), later)])
}

fn row(id: i64) -> String {
    format!(r#"{{"id":{id},"at":"1969-12-31T23:59:59Z","charge":-1.25}}"#)
}

/// With one block for each row.
fn container(codec: Codec, ids: &[i64]) -> AvroResult<Vec<u8>> {
    let schema = Schema::parse_str(SCHEMA)?;
    let mut writer = Writer::with_codec(&schema, Vec::new(), codec)?;
    for &id in ids {
        writer.append_value(call(id))?;
        writer.flush()?;
    }
    writer.into_inner()
}

#[test]
fn every_codec_gives_exact_times_and_decimals_at_any_depth() {
    for codec in [Codec::Null, Codec::Snappy, Codec::Deflate(Default::default()), Codec::Zstandard(Default::default())]
    {
        assert_eq!(read(&calls(), container(codec, &[1, i64::MAX]).unwrap()).rows, [row(1), row(i64::MAX)]);
    }
}

#[test]
fn a_stream_may_break_anywhere_and_may_join_containers() {
    let bytes = [container(Codec::Null, &[1, 2]).unwrap(), container(Codec::Snappy, &[3]).unwrap()].concat();
    for piece_bytes in [1, 3, 17, 100, bytes.len()] {
        assert_eq!(read_in_pieces(&calls(), &bytes, piece_bytes).rows, [1, 2, 3].map(row));
    }
}

#[test]
fn an_empty_block_is_not_the_end() {
    let first = container(Codec::Null, &[1]).unwrap();
    let empty_block = [&[0, 0], &first[first.len() - 16..]].concat();
    assert_eq!(
        read(&calls(), [first, empty_block, container(Codec::Null, &[2]).unwrap()].concat()).rows,
        [1, 2].map(row)
    );
}

#[test]
fn a_container_that_was_cut_short_says_so() {
    let bytes = container(Codec::Null, &[1, 2]).unwrap();
    assert!(failure(&calls(), &bytes[..bytes.len() - 1]).contains("cut short"));
}

#[test]
fn a_stream_gives_the_rows_before_a_damaged_block_and_then_fails() {
    let mut bytes = container(Codec::Null, &[1, 2]).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    let mut reader = StreamReader::new(&calls(), None).unwrap();
    assert_eq!(reader.push(&bytes).unwrap().lines, [1]);
    assert!(reader.finish().unwrap_err().to_string().contains("Avro data cannot be read"));
}

#[test]
fn a_block_that_claims_to_be_huge_is_refused_before_it_is_waited_for() {
    let bytes = [container(Codec::Null, &[]).unwrap(), vec![2, 0xfe, 0xff, 0xff, 0xff, 0x0f]].concat();
    let error = StreamReader::new(&calls(), None).unwrap().push(&bytes).unwrap_err();
    assert!(error.to_string().contains("limit of 64 MiB"), "{error}");
}

#[test]
fn a_single_datum_is_decoded_by_its_writers_schema_and_must_fit_it() {
    let schema = Schema::parse_str(SCHEMA).unwrap();
    let datum = GenericDatumWriter::builder(&schema).build().unwrap().write_value_to_vec(call(7)).unwrap();
    let datums = AvroDatums::new(SCHEMA, &[]).unwrap();
    assert_eq!(read(&calls(), datums.decode(&datum).unwrap().json).rows, [row(7)]);
    assert!(datums.decode(&datum[..3]).is_err());
    assert!(datums.decode(&[&datum[..], b"more"].concat()).unwrap_err().to_string().contains("4 bytes are left over"));
    assert!(AvroDatums::new("{", &[]).unwrap_err().to_string().contains("not an Avro schema"));
}

/// Rows 1 to 3, written as plain types under a header that claims logical ones. The second has the `bad` value.
fn with_one_bad_value(plain: &str, logical: &str, good: Value, bad: Value) -> AvroResult<Vec<u8>> {
    let schema = |kind: &str| {
        let fields = format!(r#"{{"name": "id", "type": "long"}}, {{"name": "odd", "type": {kind}}}"#);
        Schema::parse_str(&format!(r#"{{"type": "record", "name": "Row", "fields": [{fields}]}}"#))
    };
    let (plain, logical) = (schema(&format!("{plain:?}"))?, schema(logical)?);
    let (writer, mut rows) = (GenericDatumWriter::builder(&plain).build()?, Vec::new());
    for (id, odd) in [(1, good.clone()), (2, bad), (3, good)] {
        rows.extend(
            writer.write_value_to_vec(Value::Record(vec![("id".into(), Value::Long(id)), ("odd".into(), odd)]))?,
        );
    }
    let sized = GenericDatumWriter::builder(&Schema::Bytes).build()?.write_value_to_vec(Value::Bytes(rows))?;
    let header = Writer::new(&logical, Vec::new())?.into_inner()?;
    Ok([&header[..], &[6], &sized, &header[header.len() - 16..]].concat())
}

#[test]
fn a_value_that_is_not_of_its_logical_type_refuses_its_row_only_if_it_is_asked_for() {
    let logical =
        |plain: &str, name: &str| format!(r#"{{"type": "{plain}", "logicalType": "{name}", "precision": 9}}"#);
    let bytes = |byte, length| Value::Bytes(vec![byte; length]);
    let symbols = r#"{"type": "enum", "name": "Kind", "symbols": ["fire"]}"#.to_owned();
    for (plain, claimed, good, bad, fault) in [
        ("string", logical("string", "uuid"), "6f1c1c1e-8a53-4a0e-9d0b-0a5b7a3c2f11".into(), "n/a".into(), "a UUID"),
        ("bytes", logical("bytes", "decimal"), bytes(1, 1), bytes(1, 40), "a decimal"),
        ("bytes", logical("bytes", "big-decimal"), Value::Bytes(vec![2, 1, 0]), bytes(9, 1), "a decimal"),
        ("long", logical("long", "time-micros"), Value::Long(0), Value::Long(-1), "a time of day"),
        ("bytes", r#""string""#.into(), bytes(b'a', 1), bytes(0xff, 1), "UTF-8"),
        ("int", symbols, Value::Int(0), Value::Int(7), "one of its enum"),
    ] {
        let file = with_one_bad_value(plain, &claimed, good, bad).unwrap();
        assert_eq!(read(&contract("{ name = 'id', type = 'int' }"), &file).rows.len(), 3, "{claimed}");
        let asking = contract("{ name = 'id', type = 'int' }, { name = 'odd', type = 'text' }");
        let chunk = read_bytes("rows.avro", &file, &asking, None).unwrap().remove(0);
        assert_eq!(chunk.lines, [1, 3], "{claimed}");
        assert!(chunk.refused[0].reason.contains(&format!("is not {fault}")), "{:?}", chunk.refused);
    }
}

#[test]
fn a_few_bytes_cannot_claim_endless_values() {
    let nulls = AvroDatums::new(r#"{"type": "array", "items": "null"}"#, &[]).unwrap();
    assert!(nulls.decode(&[0xfe, 0xff, 0xff, 0xff, 0x0f, 0]).unwrap_err().to_string().contains("too many values"));
    let endless = r#"{"type": "record", "name": "Loop", "fields": [{"name": "inner", "type": "Loop"}]}"#;
    assert!(AvroDatums::new(endless, &[]).unwrap().decode(&[]).unwrap_err().to_string().contains("too deep"));
}
