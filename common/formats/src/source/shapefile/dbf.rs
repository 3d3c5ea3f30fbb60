//! A Shapefile's attributes, in dBASE's format.
//!
//! The `dbase` crate reads every number as a float, which loses digits, and patches text that does not decode.

use std::ops::Range;

use bytes::Bytes;
use encoding_rs::Encoding;
use serde_json::Value;
use serde_json::value::RawValue;

use super::error::FeatureError;
use crate::error::FormatError;
use crate::geojson::GEOMETRY;

const HEADER_BYTES: usize = 32;
const DESCRIPTOR_BYTES: usize = 32;
const NAME_BYTES: usize = 11;
const END_OF_DESCRIPTORS: u8 = 0x0d;
const LANGUAGE_DRIVER_AT: usize = 29;
/// The code page of each language driver. 0x57 is absent: it means whichever the writer's machine had.
const LANGUAGE_DRIVERS: [(u8, u16); 20] = [
    (0x03, 1252),
    (0x13, 932),
    (0x26, 866),
    (0x4d, 936),
    (0x4e, 949),
    (0x4f, 950),
    (0x50, 874),
    (0x65, 866),
    (0x78, 950),
    (0x79, 949),
    (0x7a, 936),
    (0x7b, 932),
    (0x7c, 874),
    (0x7d, 1255),
    (0x7e, 1256),
    (0xc8, 1250),
    (0xc9, 1251),
    (0xca, 1254),
    (0xcb, 1253),
    (0xcc, 1257),
];

pub(super) struct Dbf {
    columns: Vec<DbfColumn>,
    records: Bytes,
    record_bytes: usize,
    language_driver: u8,
}

struct DbfColumn {
    name: Vec<u8>,
    kind: u8,
    span: Range<usize>,
}

impl Dbf {
    pub fn new(bytes: Bytes) -> Result<Self, FormatError> {
        Self::parse(&bytes).ok_or_else(|| FormatError::new("its .dbf is damaged or cut short; export it again"))
    }

    fn parse(bytes: &Bytes) -> Option<Self> {
        let header = bytes.first_chunk::<HEADER_BYTES>()?;
        let count = u32::from_le_bytes([header[4], header[5], header[6], header[7]]) as usize;
        let [records_at, record_bytes] =
            [8, 10].map(|at| usize::from(u16::from_le_bytes([header[at], header[at + 1]])));
        let descriptors = bytes.get(HEADER_BYTES..records_at)?.as_chunks::<DESCRIPTOR_BYTES>().0;
        // A record opens with its deletion flag.
        let (mut columns, mut end) = (Vec::new(), 1);
        for descriptor in descriptors.iter().take_while(|descriptor| descriptor[0] != END_OF_DESCRIPTORS) {
            let name = descriptor[..NAME_BYTES].split(|byte| *byte == 0).next()?.trim_ascii().to_vec();
            let span = end..end + usize::from(descriptor[16]);
            end = span.end;
            columns.push(DbfColumn { name, kind: descriptor[NAME_BYTES], span });
        }
        let records = bytes.slice_ref(bytes.get(records_at..)?.get(..count.checked_mul(record_bytes)?)?);
        (end <= record_bytes).then_some(Self {
            columns,
            records,
            record_bytes,
            language_driver: header[LANGUAGE_DRIVER_AT],
        })
    }

    pub fn len(&self) -> usize {
        self.records.len() / self.record_bytes
    }

    pub fn encoding(&self) -> Option<&'static Encoding> {
        let (_, code_page) = LANGUAGE_DRIVERS.iter().find(|(driver, _)| *driver == self.language_driver)?;
        codepage::to_encoding(*code_page)
    }

    /// Its first records, one to a line.
    pub fn sample(&self) -> Vec<u8> {
        const SAMPLE_RECORDS: usize = 100_000;
        Vec::from_iter(self.records.chunks(self.record_bytes).take(SAMPLE_RECORDS)).join(&b'\n')
    }

    /// The columns' names as JSON. They are cut to ten characters, which can make two the same.
    pub fn keys(&self, encoding: &'static Encoding) -> Result<Vec<String>, FormatError> {
        let mut taken = std::collections::HashSet::from([GEOMETRY.to_owned()]);
        let key = |(index, column): (usize, &DbfColumn)| {
            let name = decode(&column.name, encoding)
                .map_err(|cause| FormatError::new(format!("the header of its .dbf cannot be read: {cause}")))?;
            let name = if taken.insert(name.to_lowercase()) { name } else { format!("{name}_{}", index + 1) };
            Ok(Value::from(name).to_string())
        };
        self.columns.iter().enumerate().map(key).collect()
    }

    pub fn is_deleted(&self, index: usize) -> bool {
        self.records[index * self.record_bytes] == b'*'
    }

    /// A record's values as JSON.
    pub fn values(&self, index: usize, encoding: &'static Encoding) -> Result<Vec<String>, FeatureError> {
        let record = &self.records[index * self.record_bytes..];
        self.columns.iter().map(|column| spell(column.kind, &record[column.span.clone()], encoding)).collect()
    }
}

fn decode(bytes: &[u8], encoding: &'static Encoding) -> Result<String, FeatureError> {
    let text = encoding
        .decode_without_bom_handling_and_without_replacement(bytes)
        .ok_or(FeatureError::NotText { encoding: encoding.name() })?;
    Ok(text.trim_matches([' ', '\0']).to_owned())
}

fn spell(kind: u8, cell: &[u8], encoding: &'static Encoding) -> Result<String, FeatureError> {
    if !matches!(kind, b'C' | b'N' | b'F' | b'D' | b'L') {
        return Err(FeatureError::UnknownColumnType(kind as char));
    }
    let text = decode(cell, encoding)?;
    Ok(match (kind, text.as_bytes()) {
        (_, []) | (b'L', b"?") | (b'D', b"00000000" | b"0") => "null".into(),
        (b'N' | b'F', stars) if stars.iter().all(|byte| *byte == b'*') => "null".into(),
        (b'N' | b'F', [b'0'..=b'9' | b'-', ..]) if serde_json::from_str::<&RawValue>(&text).is_ok() => text,
        (b'L', b"T" | b"t" | b"Y" | b"y") => "true".into(),
        (b'L', b"F" | b"f" | b"N" | b"n") => "false".into(),
        (b'D', digits) if digits.len() == 8 && digits.iter().all(u8::is_ascii_digit) => {
            format!("\"{}-{}-{}\"", &text[..4], &text[4..6], &text[6..])
        }
        _ => Value::from(text).to_string(),
    })
}
