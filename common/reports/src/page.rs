//! A report as one printable page, with no script and nothing to fetch.
//!
//! A layout gives only the middle of the page. The heading, who asked and why, and any notice that rows are missing
//! are always there.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use citypro_formats::plain_rows;
use citypro_model::report::ReportFile;
use citypro_sql::{Argument, Arguments};
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;

use crate::FilledTable;

/// Who asked for a report, and with what.
pub struct ReportContext<'a> {
    pub user: &'a str,
    pub purpose: &'a str,
    /// The agency's edge, or the city's name.
    pub filled_by: &'a str,
    pub at: DateTime<Utc>,
    pub zone: Tz,
    pub arguments: &'a Arguments,
}

#[derive(Serialize)]
struct Page<'a> {
    title: &'a str,
    description: &'a str,
    user: &'a str,
    purpose: &'a str,
    filled_by: &'a str,
    filled_at: String,
    zone: &'a str,
    /// Each parameter's label and value, in order.
    given: Vec<(&'a str, String)>,
    parameters: BTreeMap<&'a str, String>,
    order: Vec<&'a str>,
    tables: BTreeMap<&'a str, Table<'a>>,
}

#[derive(Serialize)]
struct Table<'a> {
    title: &'a str,
    /// Each name, and whether the column holds numbers.
    columns: Vec<(&'a str, bool)>,
    cells: Vec<Vec<String>>,
    /// The same rows, by column name.
    rows: Vec<BTreeMap<&'a str, String>>,
    notices: &'a [String],
}

fn environment(layout: Option<&str>) -> anyhow::Result<Environment<'_>> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // The names' ending is what turns escaping on.
    environment.add_template("page.html", include_str!("page.html"))?;
    environment
        .add_template("layout.html", layout.unwrap_or("{% for name in order %}{{ table(name) }}{% endfor %}"))?;
    Ok(environment)
}

pub fn check(layout: Option<&str>) -> anyhow::Result<()> {
    environment(layout).map(drop)
}

pub fn render(
    file: &ReportFile,
    layout: Option<&str>,
    tables: &[FilledTable],
    context: &ReportContext,
) -> anyhow::Result<String> {
    let ReportContext { user, purpose, filled_by, at, zone, arguments } = *context;
    let value = |name: &str| match arguments.get(name) {
        Some(Argument::Typed("TIMESTAMP", Some(time))) => {
            DateTime::parse_from_rfc3339(time).map_or(time.clone(), |time| clock(time.to_utc(), zone))
        }
        Some(Argument::Untyped(text) | Argument::Typed(_, text)) => text.clone().unwrap_or_default(),
        Some(Argument::Point { lon, lat }) => place(*lon, *lat),
        None => String::new(),
    };
    let parameters = file.parameters.iter();
    let page = Page {
        title: &file.title,
        description: &file.description,
        filled_at: clock(at, zone),
        zone: zone.name(),
        given: parameters
            .clone()
            .map(|given| (given.label.as_deref().unwrap_or(&given.name), value(&given.name)))
            .collect(),
        parameters: parameters.map(|given| (given.name.as_str(), value(&given.name))).collect(),
        order: tables.iter().map(|table| table.name.as_str()).collect(),
        tables: tables
            .iter()
            .map(|table| Ok((table.name.as_str(), spelled(table, zone)?)))
            .collect::<anyhow::Result<_>>()?,
        user,
        purpose,
        filled_by,
    };
    Ok(environment(layout)?.get_template("page.html")?.render(Serde(&page))?)
}

fn clock(time: DateTime<Utc>, zone: Tz) -> String {
    time.with_timezone(&zone).format("%F %T").to_string()
}

/// People read the latitude first.
fn place(lon: f64, lat: f64) -> String {
    format!("{lat:.5}, {lon:.5}")
}

fn point_in(text: &str) -> Option<(f64, f64)> {
    let (lon, lat) = text.strip_prefix("POINT (")?.strip_suffix(')')?.split_once(' ')?;
    Some((lon.parse().ok()?, lat.parse().ok()?))
}

fn spelled(table: &FilledTable, zone: Tz) -> anyhow::Result<Table<'_>> {
    let fields = table.rows.schema_ref().fields();
    let spell = |(cell, field): (Option<String>, &arrow::datatypes::FieldRef)| match (
        cell.unwrap_or_default(),
        field.data_type(),
    ) {
        (text, DataType::Timestamp(..)) => {
            DateTime::parse_from_rfc3339(&text).map_or(text, |time| clock(time.to_utc(), zone))
        }
        (text, DataType::Boolean) => text.replace("true", "yes").replace("false", "no"),
        (text, DataType::Struct(_)) => point_in(&text).map_or(text, |(lon, lat)| place(lon, lat)),
        (text, _) => text,
    };
    let cells: Vec<Vec<_>> =
        plain_rows(&table.rows)?.into_iter().map(|row| row.into_iter().zip(fields).map(spell).collect()).collect();
    let by_name =
        |row: &Vec<String>| fields.iter().map(|field| field.name().as_str()).zip(row.iter().cloned()).collect();
    Ok(Table {
        title: &table.title,
        columns: fields.iter().map(|field| (field.name().as_str(), field.data_type().is_numeric())).collect(),
        rows: cells.iter().map(by_name).collect(),
        notices: &table.notices,
        cells,
    })
}
