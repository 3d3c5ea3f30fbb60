//! The `SELECT` for one reading. A limit or an aggregate goes to the database only behind an exact filter.

use anyhow::{Context, bail};
use citypro_model::Contract;
use citypro_model::contract::{Column, Field, FieldType};
use citypro_model::selection::{Aggregate, Function};

use super::storage::{Storage, Table};
use crate::datasets::Reading;
use crate::datasets::decoding::cell_name;
use crate::sources::Dialect;

pub struct Statement {
    pub sql: String,
    /// Reads its rows.
    pub contract: Contract,
    pub is_aggregated: bool,
}

#[derive(Default)]
struct SelectList {
    values: Vec<String>,
    fields: Vec<Field>,
    groups: Vec<String>,
}

pub fn write(table: &Table, reading: &Reading) -> anyhow::Result<Statement> {
    let (filter, is_exact) = reading.narrow(table);
    let aggregated =
        reading.selection.aggregates.as_ref().filter(|_| is_exact).and_then(|all| aggregated(table, reading, all));
    let is_aggregated = aggregated.is_some();
    let SelectList { values, fields, groups } = aggregated.map_or_else(|| provided(table, reading), Ok)?;
    let is_final = is_exact && is_aggregated == reading.selection.aggregates.is_some();
    let limit = reading.selection.limit.filter(|limit| is_final && i32::try_from(*limit).is_ok());

    // The edge cancels a statement itself. These limits are for when the edge has died.
    let milliseconds = reading.settings.backstop().as_millis().min(i32::MAX as u128);
    let opening = match table.dialect {
        Dialect::Postgres => format!("SET LOCAL statement_timeout = {milliseconds}; SELECT"),
        Dialect::MySql => format!(
            "/*M! SET STATEMENT max_statement_time = {} FOR */ SELECT /*+ MAX_EXECUTION_TIME({milliseconds}) */",
            milliseconds.div_ceil(1000)
        ),
        Dialect::Sqlite => "SELECT".into(),
        Dialect::SqlServer => limit.map_or("SELECT".into(), |limit| format!("SELECT TOP {limit}")),
    };
    let clauses = [
        Some(format!("{opening} {} FROM {}", values.join(", "), table.relation)),
        filter.map(|filter| format!("WHERE {filter}")),
        (!groups.is_empty()).then(|| format!("GROUP BY {}", groups.join(", "))),
        limit.filter(|_| table.dialect != Dialect::SqlServer).map(|limit| format!("LIMIT {limit}")),
    ];
    let sql = Vec::from_iter(clauses.into_iter().flatten()).join(" ");
    Ok(Statement { sql, contract: Contract { fields, filter: None, ..reading.contract.clone() }, is_aggregated })
}

fn provided(table: &Table, reading: &Reading) -> anyhow::Result<SelectList> {
    let mut list = SelectList::default();
    for field in reading.contract.provided().fields {
        let mut from = Vec::new();
        for column in field.columns() {
            let Column::Name(name) = column else { bail!("field `{}` names a position; name its column", field.name) };
            // What follows a dot may be a path into a column of JSON.
            let within = || name.find('.').and_then(|dot| Some((table.column(&name[..dot])?, &name[dot..])));
            let found = table.column(&name).map(|column| (column, "")).or_else(within);
            let ((column, storage), path) =
                found.with_context(|| format!("field `{}`: there is no column `{name}`", field.name))?;
            from.push(Column::Name(cell_name(list.values.len()) + path));
            list.values.push(table.readable(&column, storage));
        }
        list.fields.push(Field { from, ..field });
    }
    Ok(list)
}

/// Nothing unless the database would give just what the edge would.
fn aggregated(table: &Table, reading: &Reading, aggregates: &[Aggregate]) -> Option<SelectList> {
    let mut list = SelectList::default();
    let mut select = |value: String, kind: FieldType| {
        let name = cell_name(list.values.len());
        list.fields.push(Field { from: vec![Column::Name(name.clone())], ..Field::new(name, kind) });
        list.values.push(value);
    };
    let stored = |name: &str| {
        let (field, column) =
            reading.stored(name).filter(|(field, _)| field.pseudonym.is_none() && field.kind != FieldType::Decimal)?;
        table.column_of(field, &column).map(|(column, storage)| (table.nullable(&column, storage), storage, field.kind))
    };
    let mut groups = Vec::new();
    for name in &reading.selection.columns {
        let (column, storage, kind) = stored(name)?;
        if kind == FieldType::Text {
            select(table.readable(&format!("MIN({column})"), storage), kind);
            groups.push(table.bytewise(&column)?);
        } else {
            // MySQL lets a query select what it groups by only if that is a bare column.
            let value = if table.has_zero_dates(storage) { format!("MIN({column})") } else { column.clone() };
            select(table.readable(&value, storage), kind);
            groups.push(table.is_exact(storage).then_some(column)?);
        }
    }
    for Aggregate { function, column } in aggregates {
        let (value, kind) = match (function, column.as_deref().map(stored)) {
            (Function::Count, None) => ("COUNT(*)".into(), FieldType::Int),
            (Function::Count, Some(Some((column, storage, _)))) if table.has_true_nulls(storage) => {
                (format!("COUNT({column})"), FieldType::Int)
            }
            // SQL Server sums in the column's own width.
            (Function::Sum, Some(Some((column, Storage::Int, kind))))
                if matches!(table.dialect, Dialect::Postgres | Dialect::MySql) =>
            {
                (format!("SUM({column})"), kind)
            }
            (Function::Min | Function::Max, Some(Some((column, storage, kind))))
                if table.is_exact(storage) && storage != Storage::Bool =>
            {
                (table.readable(&format!("{}({column})", function.name()), storage), kind)
            }
            _ => return None,
        };
        select(value, kind);
    }
    (!list.values.is_empty()).then_some(SelectList { groups, ..list })
}
