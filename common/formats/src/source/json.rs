//! Picks the wanted columns out of a JSON object. Values are never parsed as floats here, so every digit survives.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use citypro_model::contract::Column;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::Wanted;
use super::header::{no_such_column, same_name};
use super::json_run::KnownKeys;
use super::lines::oversize_reason;
use crate::crs::Conversion;
use crate::error::FormatError;
use crate::geojson::GEOMETRY;
use crate::record::{Record, Spelling};

/// Objects keyed by ids would otherwise offer columns without end.
const MAX_OFFERED_NAMES: usize = 1000;
const MAX_OFFERED_DEPTH: usize = 4;
/// A sparse column is lacking in most rows, so only some of those are searched for new names.
const LACKING_ROWS_PER_LOOK: u64 = 64;

/// Fills a record with one cell for each wanted column, in their order.
#[derive(Debug)]
pub(crate) struct Picker {
    paths: Vec<String>,
    seen: Vec<bool>,
    row_limit: usize,
    /// The columns that the rows have. Gathered from every row only when none is wanted, which is how one asks.
    /// Otherwise they are the first row's, and then those of some rows that lack a column, which may have been renamed.
    offered: Vec<String>,
    /// How many of them came before any such row.
    first_offered: usize,
    rows_lacking: u64,
    offered_set: HashSet<String>,
    pub(super) known_keys: KnownKeys,
    /// From the grid that the document names, for its features' geometries.
    pub(super) conversion: Option<Conversion>,
}

impl Picker {
    pub fn new(wanted: &Wanted) -> Result<Self, FormatError> {
        let paths = wanted.columns.iter().map(|column| match column {
            Column::Name(name) => Ok(name.trim().to_owned()),
            Column::Position(position) => Err(FormatError::new(format!(
                "the contract asks for column {position}, but these rows have names and no positions"
            ))),
        });
        let paths = paths.collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            seen: vec![false; paths.len()],
            paths,
            row_limit: wanted.row_limit,
            offered: Vec::new(),
            first_offered: 0,
            rows_lacking: 0,
            offered_set: HashSet::new(),
            known_keys: KnownKeys::default(),
            conversion: None,
        })
    }

    pub fn offered(&self) -> &[String] {
        &self.offered
    }

    /// For each wanted column, whether any row has had it.
    pub fn seen(&self) -> &[bool] {
        &self.seen
    }

    /// A message for each wanted column that no row has had.
    pub fn never_seen(&self) -> Vec<String> {
        let unseen = self.paths.iter().zip(&self.seen).filter(|&(_, seen)| !seen && !self.offered.is_empty());
        unseen
            .map(|(path, _)| no_such_column(&Column::Name(path.clone()), &self.offered[..self.first_offered]))
            .collect()
    }

    /// Starts `record` on a row of a format that has no lines, where the row's number stands in.
    pub fn pick_row(&mut self, number: u64, json: &str, record: &mut Record) {
        if json.len() > self.row_limit {
            return record.start_damaged(number, json.as_bytes(), oversize_reason(self.row_limit));
        }
        record.start(number, json);
        self.pick(json, record);
    }

    pub fn pick(&mut self, json: &str, record: &mut Record) {
        if let Err(error) = self.pick_members(json.trim_end().trim_end_matches(','), record) {
            record.damage = Some(if error.is_data() {
                "the row is not a JSON object".to_owned()
            } else {
                let message = error.to_string();
                let cause = message.split(" at line ").next().unwrap_or_default();
                format!("the row is not valid JSON: {cause}, at character {}", error.column())
            });
        }
    }

    fn pick_members(&mut self, json: &str, record: &mut Record) -> serde_json::Result<()> {
        let Members(mut members) = serde_json::from_str(json)?;
        let mut hidden = 0;
        if members.iter().any(|(key, value)| key == "type" && value.get() == "\"Feature\"") {
            members.retain(|(key, _)| key != "type");
            members.sort_by_key(|(key, _)| key == "geometry" || key == "id");
            hidden = members.iter().take_while(|(key, _)| key != "geometry" && key != "id").count();
            if let Some((_, properties)) = members.iter().find(|(key, value)| key == "properties" && is_object(value)) {
                let Members(properties) = serde_json::from_str(properties.get())?;
                members.splice(hidden..hidden, properties);
            }
        }
        if self.paths.is_empty() || self.offered.is_empty() {
            self.offer("", &members[hidden..], 1);
            self.first_offered = self.offered.len();
        }
        let mut lacks_a_column = false;
        for (index, path) in self.paths.iter().enumerate() {
            let Some(value) = find(&members, path) else {
                lacks_a_column = true;
                continue;
            };
            self.seen[index] = true;
            match value.get().as_bytes().first() {
                Some(b'n') => {}
                Some(b'"') => record.set(index, &serde_json::from_str::<Text>(value.get())?.0, Spelling::Written),
                Some(b'{') if self.conversion.is_some() && same_name(path, GEOMETRY) => {
                    let mut geometry = serde_json::from_str(value.get())?;
                    match self.conversion.as_ref().and_then(|conversion| conversion.apply_to_geometry(&mut geometry)) {
                        Some(()) => record.set(index, &geometry.to_string(), Spelling::Typed),
                        None => {
                            record.damage = Some("its geometry is not on the grid that the file's `crs` names".into())
                        }
                    }
                }
                _ => record.set(index, value.get(), Spelling::Typed),
            }
        }
        if lacks_a_column {
            if self.known_keys.has_met_stranger || self.rows_lacking.is_multiple_of(LACKING_ROWS_PER_LOOK) {
                self.offer("", &members[hidden..], 1);
            }
            self.rows_lacking += 1;
        }
        let unescaped = members.iter().filter(|(key, _)| matches!(key, Cow::Borrowed(_)));
        self.known_keys.learn(unescaped.map(|(key, _)| &**key), &self.paths);
        Ok(())
    }

    fn offer(&mut self, prefix: &str, members: &[Member], depth: usize) {
        for (key, value) in members {
            let path = format!("{prefix}{key}");
            let nested = is_object(value).then(|| serde_json::from_str::<Members>(value.get()).ok()).flatten();
            let is_place = |inner: &Members| {
                inner.0.iter().any(|(key, _)| ["coordinates", "geometries", "latitude", "lat"].contains(&&**key))
            };
            match nested.filter(|inner| depth < MAX_OFFERED_DEPTH && !is_place(inner)) {
                Some(Members(inner)) => self.offer(&format!("{path}."), &inner, depth + 1),
                None if self.offered.len() < MAX_OFFERED_NAMES && self.offered_set.insert(path.clone()) => {
                    self.offered.push(path);
                }
                None => {}
            }
        }
    }
}

fn is_object(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

/// The value at a dotted path. A key may itself hold dots, and an array's keys are 0, 1, 2...
///
/// XML has no list of one, so any other value is its own element 0.
fn find<'a>(members: &[Member<'a>], path: &str) -> Option<&'a RawValue> {
    let named = |name: &str| {
        let exact = members.iter().find(|(key, _)| key == name);
        exact.or_else(|| members.iter().find(|(key, _)| same_name(key, name))).map(|&(_, value)| value)
    };
    named(path).or_else(|| {
        path.match_indices('.').find_map(|(dot, _)| {
            let parent = named(&path[..dot])?;
            let rest = &path[dot + 1..];
            if let Ok(elements) = serde_json::from_str::<Vec<&RawValue>>(parent.get()) {
                let numbered = elements.into_iter().enumerate().map(|(index, value)| (index.to_string().into(), value));
                return find(&Vec::from_iter(numbered), rest);
            }
            let inner = serde_json::from_str::<Members>(parent.get()).map_or(Vec::new(), |inner| inner.0);
            find(&inner, rest).or_else(|| match rest.strip_prefix('0')? {
                "" => Some(parent),
                rest => find(&inner, rest.strip_prefix('.')?).or_else(|| named(&[&path[..dot], rest].concat())),
            })
        })
    })
}

type Member<'a> = (Cow<'a, str>, &'a RawValue);

/// An object's members, in order and unparsed.
struct Members<'a>(Vec<Member<'a>>);

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct MembersVisitor;

        impl<'de> Visitor<'de> for MembersVisitor {
            type Value = Members<'de>;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(16);
                while let Some((Text(key), value)) = map.next_entry()? {
                    members.push((key, value));
                }
                Ok(Members(members))
            }
        }

        deserializer.deserialize_map(MembersVisitor)
    }
}
