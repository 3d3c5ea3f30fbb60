//! Protobuf messages of a registry's schema, spelled as JSON under their fields' own names.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use chrono::DateTime;
use protox::Compiler;
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::prost_reflect::{DynamicMessage, FileDescriptor, Kind, MapKey, ReflectMessage, Value};
use serde_json::{Map, Value as Json};

use super::framing::message_indexes;

const MAIN: &str = "the schema.proto";

/// The registry has these built in, beside Protobuf's own, and lists none among a schema's references.
const BUILT_IN: [(&str, &str); 6] = [
    (
        "confluent/meta.proto",
        r#"package confluent; import "google/protobuf/descriptor.proto";
           message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
           extend google.protobuf.FileOptions { Meta file_meta = 1088; }
           extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
           extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
           extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
           extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    ("google/type/date.proto", "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    (
        "google/type/timeofday.proto",
        "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    ("google/type/latlng.proto", "package google.type; message LatLng { double latitude = 1; double longitude = 2; }"),
    (
        "google/type/money.proto",
        "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
];

#[derive(Debug, thiserror::Error)]
pub enum ProtobufError {
    #[error("this Protobuf schema cannot be read: {0}")]
    InvalidSchema(protox::Error),
    #[error("this Protobuf schema is empty")]
    EmptySchema,
    #[error("it does not say which of its schema's messages it is")]
    NoIndexes,
    #[error("its schema has no message at {0:?}")]
    UnknownMessage(Vec<usize>),
    #[error("this Protobuf data is damaged: {0}")]
    Damaged(protox::prost_reflect::prost::DecodeError),
}

pub struct ProtobufSchema(FileDescriptor);

/// Text by the name that imports it. Nothing is ever looked for on the disk.
struct Files(HashMap<String, String>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match (self.0.get(name), BUILT_IN.iter().find(|(own, _)| *own == name)) {
            (Some(text), _) => File::from_source(name, text),
            (None, Some((_, text))) => File::from_source(name, &format!(r#"syntax = "proto3"; {text}"#)),
            (None, None) => GoogleFileResolver::new().open_file(name),
        }
    }
}

impl ProtobufSchema {
    pub fn new(text: &str, mut imports: HashMap<String, String>) -> Result<Self, ProtobufError> {
        imports.insert(MAIN.into(), text.into());
        let mut compiler = Compiler::with_file_resolver(Files(imports));
        compiler.open_file(MAIN).map_err(ProtobufError::InvalidSchema)?;
        compiler.descriptor_pool().get_file_by_name(MAIN).map(Self).ok_or(ProtobufError::EmptySchema)
    }

    /// `data` opens with the indexes of its type.
    pub fn to_json(&self, data: &[u8]) -> Result<String, ProtobufError> {
        let (indexes, data) = message_indexes(data).ok_or(ProtobufError::NoIndexes)?;
        let outermost = indexes.first().and_then(|index| self.0.messages().nth(*index));
        let kind = outermost.and_then(|outermost| {
            // The registry counts the messages that are written, and not those that stand for maps.
            indexes[1..].iter().try_fold(outermost, |outer, index| {
                outer.child_messages().filter(|inner| !inner.is_map_entry()).nth(*index)
            })
        });
        let kind = kind.ok_or(ProtobufError::UnknownMessage(indexes))?;
        let message = DynamicMessage::decode(kind, data).map_err(ProtobufError::Damaged)?;
        Ok(fields(&message).to_string())
    }
}

/// A field that was left out has its default, unless it is one that can be told to be missing.
fn fields(message: &DynamicMessage) -> Json {
    let kind = message.descriptor();
    let members = kind.fields().map(|field| {
        let is_missing = field.supports_presence() && !message.has_field(&field);
        (
            field.name().to_owned(),
            if is_missing { Json::Null } else { value(&message.get_field(&field), &field.kind()) },
        )
    });
    members.collect::<Map<_, _>>().into()
}

fn value(own: &Value, kind: &Kind) -> Json {
    match own {
        Value::Bool(truth) => (*truth).into(),
        Value::I32(number) => (*number).into(),
        Value::I64(number) => (*number).into(),
        Value::U32(number) => (*number).into(),
        Value::U64(number) => (*number).into(),
        // Widened as it is, 0.1 would gain nine digits.
        Value::F32(number) => number.to_string().parse::<f64>().map_or(Json::Null, Json::from),
        Value::F64(number) => (*number).into(),
        Value::String(text) => text.as_str().into(),
        Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Value::EnumNumber(number) => {
            let known = kind.as_enum().and_then(|symbols| symbols.get_value(*number));
            known.map_or((*number).into(), |symbol| symbol.name().into())
        }
        Value::List(items) => items.iter().map(|item| value(item, kind)).collect(),
        Value::Map(entries) => {
            let kind = kind.as_message().map_or(kind.clone(), |entry| entry.map_entry_value_field().kind());
            let mut entries = Map::from_iter(entries.iter().map(|(key, own)| (key_text(key), value(own, &kind))));
            entries.sort_keys();
            entries.into()
        }
        Value::Message(message) => {
            let members = fields(message);
            well_known(message.descriptor().full_name(), &members).unwrap_or(members)
        }
    }
}

fn key_text(key: &MapKey) -> String {
    key.as_str().map_or_else(|| value(&key.clone().into(), &Kind::String).to_string(), str::to_owned)
}

/// The messages that stand for one value.
fn well_known(name: &str, members: &Json) -> Option<Json> {
    let part = |name: &str| members[name].as_i64();
    Some(match name {
        "google.protobuf.Timestamp" => {
            let time = DateTime::from_timestamp(part("seconds")?, part("nanos")?.try_into().ok()?)?;
            format!("{:?}Z", time.naive_utc()).into()
        }
        "google.type.Date" => format!("{:04}-{:02}-{:02}", part("year")?, part("month")?, part("day")?).into(),
        "google.type.TimeOfDay" => format!(
            "{:02}:{:02}:{:02}.{:06}",
            part("hours")?,
            part("minutes")?,
            part("seconds")?,
            part("nanos")? / 1000
        )
        .into(),
        "confluent.type.Decimal" => {
            let (digits, scale) = (BASE64_STANDARD.decode(members["value"].as_str()?).ok()?, part("scale")?);
            let plain =
                citypro_formats::decimal_text(if digits.is_empty() { &[0] } else { &digits }, scale.try_into().ok()?)?;
            // With exactly three places, the point could be taken for a mark between thousands.
            if scale == 3 { format!("{plain}0").into() } else { plain.into() }
        }
        _ if name.starts_with("google.protobuf.") && name.ends_with("Value") => members.get("value")?.clone(),
        _ => return None,
    })
}
