//! JSON whose rows are arrays, and whose columns are named once before them, as in Socrata's `rows.json`.

use serde_json::Value;
use serde_json::value::RawValue;

use super::Wanted;
use super::header::same_name;

/// Where Socrata, pandas and CKAN list the columns.
const COLUMN_LISTS: [&str; 3] = ["/meta/view/columns", "/columns", "/fields"];
const NAME_KEYS: [&str; 3] = ["fieldName", "name", "id"];

#[derive(Debug)]
pub(super) struct DeclaredColumns(Vec<Declared>);

#[derive(Debug)]
struct Declared {
    /// As JSON. `None` for a column that is left out.
    key: Option<String>,
    /// The keys of a value that is itself an array, as Socrata's locations are.
    parts: Vec<Option<String>>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ArrayRowError {
    #[error("the row is not a JSON array")]
    NotAnArray,
    #[error("the row has {values} values, and the table has {columns} columns")]
    Width { values: usize, columns: usize },
}

impl DeclaredColumns {
    /// `opening` ends with the bracket that opens the rows.
    pub fn find(opening: &[u8], wanted: &Wanted) -> Option<Self> {
        let document: Value = serde_json::from_str(&format!("{}]}}", String::from_utf8_lossy(opening))).ok()?;
        let columns = COLUMN_LISTS.iter().find_map(|path| document.pointer(path)?.as_array())?;
        let names: Vec<&str> = columns.iter().map(name_of).collect::<Option<_>>()?;
        let is_wanted = |name: &str| {
            wanted
                .names()
                .any(|path| same_name(path, name) || path.split_once('.').is_some_and(|(top, _)| same_name(top, name)))
        };
        if !wanted.columns.is_empty() && !names.iter().any(|name| is_wanted(name)) {
            return None;
        }
        let declare = |(column, name): (&Value, &str)| Declared {
            // Socrata's own `:created_at` would be inferred as the event time.
            key: (!name.starts_with(':') || is_wanted(name)).then(|| Value::from(name).to_string()),
            parts: column["subColumnTypes"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|part| part.is_string().then(|| part.to_string()))
                .collect(),
        };
        Some(Self(columns.iter().zip(names).map(declare).collect()))
    }

    /// The row as an object, in which form it can also be read again by itself.
    pub fn to_object(&self, row: &str) -> Result<String, ArrayRowError> {
        let cells: Vec<&RawValue> = serde_json::from_str(row).map_err(|_| ArrayRowError::NotAnArray)?;
        if cells.len() != self.0.len() {
            return Err(ArrayRowError::Width { values: cells.len(), columns: self.0.len() });
        }
        Ok(object(self.0.iter().zip(cells).map(|(column, cell)| (&column.key, column.spell(cell)))))
    }
}

impl Declared {
    fn spell(&self, cell: &RawValue) -> String {
        let parts = (!self.parts.is_empty()).then(|| serde_json::from_str::<Vec<&RawValue>>(cell.get()).ok());
        match parts.flatten() {
            Some(parts) if parts.iter().all(|part| part.get() == "null") => "null".into(),
            Some(parts) => object(self.parts.iter().zip(parts.iter().map(|part| part.get().to_owned()))),
            None => cell.get().to_owned(),
        }
    }
}

fn name_of(column: &Value) -> Option<&str> {
    column.as_str().or_else(|| NAME_KEYS.iter().find_map(|key| column[key].as_str()))
}

fn object<'a>(members: impl Iterator<Item = (&'a Option<String>, String)>) -> String {
    let members = members.filter_map(|(key, value)| Some(format!("{}:{value}", key.as_ref()?)));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}
