//! An alert's title, from its rule's template. `{column}` stands for that column of the result.

use citypro_model::RawJson;
use serde::Deserialize;

const MAX_CHARACTERS: usize = 300;

/// Each piece of plain text, with the column that follows it.
fn pieces(template: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    template.split_inclusive('}').map(|piece| {
        let parts = piece.strip_suffix('}').and_then(|piece| piece.rsplit_once('{'));
        parts.map_or((piece, None), |(text, column)| (text, Some(column)))
    })
}

pub fn columns(template: &str) -> impl Iterator<Item = &str> {
    pieces(template).filter_map(|(_, column)| column)
}

/// One line, whatever the values hold. A value is never read as a template itself.
pub fn fill(template: &str, row: &[(String, RawJson)]) -> String {
    let value = |column| row.iter().find(|(name, _)| name == column).map(|(_, value)| spell(value)).unwrap_or_default();
    let title: String =
        pieces(template).map(|(text, column)| format!("{text}{}", column.map(value).unwrap_or_default())).collect();
    one_line(&title)
}

/// A point is latitude first, as the dashboard shows it.
fn spell(value: &RawJson) -> String {
    #[derive(Deserialize)]
    #[serde(tag = "type")]
    enum Geometry {
        Point { coordinates: (f64, f64) },
    }
    match serde_json::from_str(value.text()) {
        Ok(Geometry::Point { coordinates: (lon, lat) }) => format!("{lat:.5}, {lon:.5}"),
        Err(_) => value.display(),
    }
}

pub fn one_line(text: &str) -> String {
    text.chars().map(|character| if character.is_control() { ' ' } else { character }).take(MAX_CHARACTERS).collect()
}
