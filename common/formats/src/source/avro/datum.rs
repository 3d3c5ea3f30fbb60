//! One Avro value, spelled as JSON so that paths, points and times follow one set of rules.

use std::collections::HashMap;
use std::fmt::Display;

use apache_avro::Schema;
use apache_avro::schema::{Name, UuidSchema};
use serde_json::{Map, Value as Json};

use super::leaf;
use super::scanner::{Scanner, Stop};
use crate::error::{FormatError, quoted};
use crate::limits::MAX_AVRO_BLOCK_BYTES;

const MAX_DEPTH: usize = 32;

/// Decodes datums that come without their schema, as those of a Kafka topic with a schema registry do.
#[derive(Debug, Clone)]
pub struct AvroDatums {
    schema: Schema,
    named: HashMap<Name, Schema>,
}

/// A datum. A value in it that is not of its type matters only to a reader that asks for that value.
#[derive(Debug)]
pub struct AvroRow {
    /// One line, for any of the readers.
    pub json: String,
    /// The dotted path of each such value, and what is wrong with it.
    faults: Vec<(String, String)>,
}

impl AvroRow {
    /// Why the row is to be refused by a reader of these dotted paths, if it is.
    pub fn fault_in(&self, paths: &[String]) -> Option<String> {
        let is_asked_for = |faulty: &str| {
            let faulty = format!("{}.", faulty.to_lowercase());
            paths.iter().any(|path| faulty.starts_with(&format!("{}.", path.trim().to_lowercase())))
        };
        self.faults.iter().find(|(path, _)| is_asked_for(path)).map(|(path, fault)| format!("{path:?} {fault}"))
    }
}

impl AvroDatums {
    /// Each is JSON, as in an `.avsc` file. `references` define the named types that `writer_schema` only names.
    pub fn new(writer_schema: &str, references: &[&str]) -> Result<Self, FormatError> {
        // The library trusts the lengths in its input up to this one setting, which is the whole process's.
        apache_avro::util::max_allocation_bytes(MAX_AVRO_BLOCK_BYTES);
        let parsed = Schema::parse_str_with_list(writer_schema, references);
        let (schema, references) =
            parsed.map_err(|error| FormatError::new(format!("this is not an Avro schema: {error}")))?;
        let mut named = HashMap::new();
        references.iter().chain([&schema]).for_each(|schema| gather_named(schema, &mut named));
        Ok(Self { schema, named })
    }

    pub fn decode(&self, datum: &[u8]) -> Result<AvroRow, FormatError> {
        let (row, length) = self.decode_first(datum)?;
        match datum.len() - length {
            0 => Ok(row),
            rest => Err(damaged(format!("{rest} bytes are left over; was it written with another schema?"))),
        }
    }

    /// Gives its length too.
    pub(super) fn decode_first(&self, datums: &[u8]) -> Result<(AvroRow, usize), FormatError> {
        let scanner = Scanner::new(datums);
        let mut walk = Walk { named: &self.named, scanner, path: Vec::new(), faults: Vec::new(), bytes: 0 };
        let json = walk.value(&self.schema)?.to_string();
        Ok((AvroRow { json, faults: walk.faults }, walk.scanner.at))
    }
}

pub(super) fn damaged(cause: impl Display) -> FormatError {
    FormatError::new(format!("this Avro data cannot be read: {cause}"))
}

fn misfit(_: Stop) -> FormatError {
    damaged("a value does not fit its schema, or is cut short")
}

fn gather_named(schema: &Schema, named: &mut HashMap<Name, Schema>) {
    match schema {
        Schema::Ref { .. } => return,
        Schema::Record(record) => record.fields.iter().for_each(|field| gather_named(&field.schema, named)),
        Schema::Union(union) => union.variants().iter().for_each(|variant| gather_named(variant, named)),
        Schema::Array(array) => gather_named(&array.items, named),
        Schema::Map(map) => gather_named(&map.types, named),
        _ => {}
    }
    named.extend(schema.name().map(|name| (name.clone(), schema.clone())));
}

struct Walk<'a> {
    named: &'a HashMap<Name, Schema>,
    scanner: Scanner<'a>,
    path: Vec<String>,
    faults: Vec<(String, String)>,
    /// Held so far, beside the values' own. A few bytes can claim any number of nulls.
    bytes: usize,
}

impl Walk<'_> {
    fn value(&mut self, schema: &Schema) -> Result<Json, FormatError> {
        match schema {
            Schema::Ref { name } => {
                self.value(self.named.get(name).ok_or_else(|| damaged(format!("its schema lacks {name}")))?)
            }
            Schema::Union(union) => {
                let branch = usize::try_from(self.scanner.long().map_err(misfit)?).ok();
                let variant = branch.and_then(|branch| union.variants().get(branch));
                self.value(variant.ok_or_else(|| damaged("a value is of no type that its union has"))?)
            }
            Schema::Record(record) => {
                let members = record.fields.iter().map(|field| self.member(field.name.clone(), &field.schema));
                members.collect::<Result<Map<_, _>, _>>().map(Json::Object)
            }
            Schema::Array(array) => {
                let mut items = Vec::new();
                while let count @ 1.. = self.scanner.count().map_err(misfit)? {
                    for _ in 0..count {
                        items.push(self.member(items.len().to_string(), &array.items)?.1);
                    }
                }
                Ok(items.into())
            }
            Schema::Map(map) => {
                let mut entries = Map::new();
                while let count @ 1.. = self.scanner.count().map_err(misfit)? {
                    for _ in 0..count {
                        let key = str::from_utf8(self.scanner.sized().map_err(misfit)?).map_err(damaged)?;
                        entries.extend([self.member(key.to_owned(), &map.types)?]);
                    }
                }
                entries.sort_keys();
                Ok(entries.into())
            }
            _ => self.leaf(schema),
        }
    }

    fn member(&mut self, name: String, schema: &Schema) -> Result<(String, Json), FormatError> {
        self.bytes += size_of::<Json>() + name.len();
        if self.path.len() == MAX_DEPTH || self.bytes > MAX_AVRO_BLOCK_BYTES {
            return Err(damaged("a row has too many values, or is nested too deep"));
        }
        self.path.push(name);
        let value = self.value(schema)?;
        Ok((self.path.pop().unwrap_or_default(), value))
    }

    fn leaf(&mut self, schema: &Schema) -> Result<Json, FormatError> {
        let start = self.scanner.at;
        let content = leaf::pass(schema, &mut self.scanner).map_err(misfit)?;
        if let Some(value) = leaf::to_json(schema, self.scanner.since(start), content) {
            self.bytes += if matches!(schema, Schema::Enum(_)) { value.as_str().map_or(0, str::len) } else { 0 };
            return Ok(value);
        }
        let text = str::from_utf8(content).ok().filter(|_| matches!(schema, Schema::Uuid(UuidSchema::String)));
        let shown = text.map_or_else(|| "holds a value that".into(), |text| format!("is {}, which", quoted(text)));
        let (path, fault) = (self.path.join("."), format!("{shown} is not {}", leaf::describe(schema)));
        self.bytes += path.len() + fault.len();
        self.faults.push((path, fault));
        Ok(text.into())
    }
}
