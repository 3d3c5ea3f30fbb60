//! A row's element as a JSON object.
//!
//! An element that repeats is `unit`, `unit.1`, `unit.2` and so on, so a path means the same however many there are.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::element::{Element, Tree};
use super::geometry::{self, is_geometry_markup};
use super::parser::Vocabulary;
use crate::crs::Crs;
use crate::geojson::GEOMETRY;
use crate::source::Wanted;

pub(super) struct Speller {
    /// The steps of the contract's paths that are written as `cap:event` or `@id`.
    marked_names: HashSet<String>,
    crs: Option<Crs>,
}

/// An object's members so far.
#[derive(Default)]
struct Members {
    object: Map<String, Value>,
    counts: HashMap<String, usize>,
}

impl Members {
    /// The key of one more value of this name.
    fn key(&mut self, name: &str) -> String {
        let count = self.counts.entry(name.to_owned()).or_default();
        *count += 1;
        if *count == 1 { name.to_owned() } else { format!("{name}.{}", *count - 1) }
    }

    fn add(&mut self, name: &str, value: Value) {
        let key = self.key(name);
        self.object.insert(key, value);
    }
}

impl Speller {
    pub fn new(wanted: &Wanted) -> Self {
        let steps = wanted.names().flat_map(|path| path.trim().split('.'));
        let marked_names = steps.filter(|step| step.contains([':', '@'])).map(str::to_owned).collect();
        Self { marked_names, crs: wanted.crs.clone() }
    }

    /// `folders` are those around a KML placemark.
    pub fn spell(&self, tree: &Tree, folders: &[&str]) -> Value {
        let (row, mut members) = (&tree.root, Members::default());
        let place = geometry::of(tree, self.crs.as_ref());
        if place.is_some() {
            members.key(GEOMETRY);
        }
        if row.has_text {
            members.add(row.name(), tree.text(row).into());
        }
        self.add_parts(tree, row, &mut members);
        if row.name() == "Placemark" && !folders.is_empty() {
            members.add("folder", folders.join("/").into());
        }
        members.object.extend(place.map(|place| (GEOMETRY.to_owned(), place)));
        members.object.into()
    }

    fn add_parts(&self, tree: &Tree, parent: &Element, members: &mut Members) {
        let unprefixed = parent.children.iter().filter(|child| child.tag.prefix == parent.tag.prefix);
        let own_names: HashSet<&str> = unprefixed.map(Element::name).collect();
        for (name, value) in &parent.tag.attributes {
            members.add(&self.attribute_name(name, own_names.contains(name.as_str())), value.as_str().into());
        }
        for child in parent.children.iter().filter(|child| !is_geometry_markup(tree, child)) {
            let qualified = child.tag.prefix.as_ref().map(|prefix| format!("{prefix}:{}", child.name()));
            // RSS's `link` keeps its name beside `atom:link`.
            let clashes = child.tag.prefix != parent.tag.prefix && own_names.contains(child.name());
            let qualified = qualified.filter(|qualified| clashes || self.marked_names.contains(qualified));
            self.add_element(tree, child, qualified.as_deref().unwrap_or(child.name()), members);
        }
    }

    fn attribute_name(&self, name: &str, clashes: bool) -> String {
        Some(format!("@{name}")).filter(|marked| clashes || self.marked_names.contains(marked)).unwrap_or(name.into())
    }

    fn add_element(&self, tree: &Tree, element: &Element, name: &str, members: &mut Members) {
        let text_of =
            |element| Some(tree.text(element)).filter(|text| !text.is_empty()).map_or(Value::Null, Value::from);
        let is_placemark = tree.root.name() == "Placemark";
        let pair = element.child("valueName").zip(element.child("value"));
        if is_placemark && ["Style", "StyleMap"].contains(&element.name()) {
            // How a map draws it is no data.
        } else if is_placemark && ["ExtendedData", "SchemaData"].contains(&element.name()) {
            for data in &element.children {
                match data.child("value") {
                    Some(value) => members.add(data.name(), text_of(value)),
                    None => self.add_element(tree, data, data.name(), members),
                }
            }
        } else if let Some((key, value)) = pair.filter(|_| element.tag.vocabulary == Vocabulary::Cap) {
            members.add(&format!("{name}.{}", tree.text(key)), text_of(value));
        } else if has_columns(element) {
            let mut inner = Members::default();
            self.add_parts(tree, element, &mut inner);
            // It held only the row's geometry.
            if !inner.object.is_empty() {
                members.add(name, inner.object.into());
            }
        } else {
            let key = members.key(name);
            if element.tag.attributes.is_empty() || !tree.text(element).is_empty() {
                members.object.insert(key.clone(), text_of(element));
            }
            for (attribute, value) in &element.tag.attributes {
                members
                    .object
                    .insert(format!("{key}.{}", self.attribute_name(attribute, false)), value.as_str().into());
            }
        }
    }
}

/// Markup inside prose is only text. `<position lat="1" lon="2"/>` must be one value, to be read as a point.
fn has_columns(element: &Element) -> bool {
    let is_prose = element.has_text || element.tag.attribute("type") == Some("xhtml");
    let is_position = ["lat", "latitude"].iter().any(|name| element.tag.attribute(name).is_some());
    !is_prose && (is_position || !element.children.is_empty())
}
