//! A database's row as text, on its way to the reader that files use too.

use citypro_model::Contract;
use citypro_model::contract::{Field, OnError};
use serde_json::value::RawValue;

use crate::delivery::Delivery;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cell {
    Null,
    Text(String),
    /// A number, a truth value or a document. As text, `1.234` could be taken for over a thousand.
    Json(String),
}

impl Cell {
    /// `type_name` is the database's own.
    pub fn new(type_name: &str, text: Option<String>) -> Self {
        const AS_JSON: [&str; 9] =
            ["INT", "FLOAT", "DOUBLE", "REAL", "NUMERIC", "DECIMAL", "JSON", "BIGINT", "SMALLINT"];
        match text {
            None => Self::Null,
            Some(text) if type_name == "BOOL" => Self::Json((text == "t").to_string()),
            // PostgreSQL writes `(x,y)`, which in a file would be latitude first.
            Some(text) if type_name == "POINT" && text.starts_with('(') => {
                Self::Text(format!("POINT {}", text.replace(',', " ")))
            }
            Some(text)
                if AS_JSON.iter().any(|name| type_name.starts_with(name))
                    && serde_json::from_str::<&RawValue>(&text).is_ok() =>
            {
                Self::Json(text.replace(['\n', '\r'], " "))
            }
            Some(text) => Self::Text(text),
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Null => None,
            Self::Text(text) | Self::Json(text) => Some(text),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Row(pub Vec<(String, Cell)>);

impl Row {
    pub fn get(&self, column: &str) -> Option<&Cell> {
        self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(column)).map(|(_, cell)| cell)
    }

    pub fn to_json_line(&self) -> String {
        let quote = |text: &str| serde_json::Value::from(text).to_string();
        let members = self.0.iter().map(|(name, cell)| match cell {
            Cell::Null => format!("{}:null", quote(name)),
            Cell::Text(text) => format!("{}:{}", quote(name), quote(text)),
            Cell::Json(json) => format!("{}:{json}", quote(name)),
        });
        format!("{{{}}}\n", members.collect::<Vec<_>>().join(","))
    }
}

/// Each tag's `line` is its row's place in `lines`, from 1.
pub fn read_lines(
    contract: &Contract,
    input: &str,
    lines: &str,
    previous_time: Option<i64>,
) -> anyhow::Result<Delivery> {
    // Read as a stream, a lone row with a list in it cannot be taken for a wrapper around rows.
    let chunk = citypro_formats::StreamReader::new(contract, previous_time)?.push(lines.as_bytes())?;
    Ok(Delivery::from_chunk(contract, input, chunk))
}

/// A deleted row is logged with its key alone. Its other columns are empty, or hold whatever stands for that.
pub fn only_key_required(contract: &Contract) -> Contract {
    let fields = contract.fields.iter().map(|field| match contract.key.contains(&field.name) {
        true => Field { required: true, ..field.clone() },
        false => Field { required: false, on_error: OnError::Null, ..field.clone() },
    });
    Contract { fields: fields.collect(), time: None, ..contract.clone() }
}
