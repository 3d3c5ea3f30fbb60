//! As much of `pg_catalog` and `information_schema` as it takes to list tables and their columns.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{RecordBatch, new_empty_array};
use citypro_model::api::{CatalogTable, TableKind};
use datafusion::catalog::MemTable;
use datafusion::common::{Result, ScalarValue};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use futures::TryStreamExt;

use super::values::{TYPES, type_of};
use crate::query::{Answer, AnswerLimit};

const FIRST_OID: i64 = 16_384;
/// So that a table's number tells whether its name needs a schema.
pub const FIRST_OID_OUTSIDE_PUBLIC: i64 = 1_000_000;
const PG_CATALOG_OID: i64 = 11;

/// Each has columns that clients ask for, and that say the same of everything here.
const VIEWS: [(&str, &str); 12] = [
    ("pg_namespace", "SELECT oid, name AS nspname, 10 AS nspowner, CAST(NULL AS TEXT) AS nspacl FROM own_schemas"),
    (
        "pg_class",
        "SELECT oid, name AS relname, schema_oid AS relnamespace, kind AS relkind, 10 AS relowner, 0 AS relam, 0 AS relchecks,
             FALSE AS relhasindex, FALSE AS relhasrules, FALSE AS relhastriggers, FALSE AS relrowsecurity,
             FALSE AS relforcerowsecurity, FALSE AS relispartition, FALSE AS relhassubclass, 0 AS reltablespace, 0 AS reloftype,
             0 AS reltoastrelid, 'p' AS relpersistence, 'd' AS relreplident, -1.0 AS reltuples, CAST(NULL AS TEXT) AS reloptions
         FROM own_tables",
    ),
    (
        "pg_attribute",
        "SELECT table_oid AS attrelid, name AS attname, position AS attnum, type_oid AS atttypid, -1 AS atttypmod, -1 AS attlen,
             FALSE AS attnotnull, FALSE AS attisdropped, FALSE AS atthasdef, '' AS attidentity, '' AS attgenerated,
             0 AS attcollation, 'p' AS attstorage, '' AS attcompression, -1 AS attstattarget
         FROM own_columns",
    ),
    (
        "pg_type",
        "SELECT oid, name AS typname, 11 AS typnamespace, 'b' AS typtype, 0 AS typarray, 0 AS typelem, 0 AS typbasetype, 0 AS typrelid,
             ',' AS typdelim, FALSE AS typnotnull, -1 AS typtypmod, -1 AS typlen, 0 AS typcollation
         FROM own_types",
    ),
    ("pg_description", "SELECT oid AS objoid, 0 AS objsubid, 'pg_class' AS classoid, description FROM own_tables WHERE description <> ''"),
    ("pg_am", "SELECT 2 AS oid, 'heap' AS amname"),
    ("pg_database", "SELECT 1 AS oid, 'citypro' AS datname, FALSE AS datistemplate, TRUE AS datallowconn"),
    ("pg_tables", "SELECT schema_name AS schemaname, name AS tablename, 'citypro' AS tableowner FROM own_tables WHERE kind = 'r'"),
    ("pg_views", "SELECT schema_name AS schemaname, name AS viewname, 'citypro' AS viewowner FROM own_tables WHERE kind = 'v'"),
    ("schemata", "SELECT 'citypro' AS catalog_name, name AS schema_name FROM own_schemas"),
    (
        "tables",
        "SELECT 'citypro' AS table_catalog, schema_name AS table_schema, name AS table_name,
             CASE kind WHEN 'v' THEN 'VIEW' ELSE 'BASE TABLE' END AS table_type
         FROM own_tables",
    ),
    (
        "columns",
        "SELECT 'citypro' AS table_catalog, t.schema_name AS table_schema, t.name AS table_name, c.name AS column_name,
             c.position AS ordinal_position, y.long_name AS data_type, y.name AS udt_name, 'YES' AS is_nullable,
             CAST(NULL AS TEXT) AS column_default
         FROM own_columns c JOIN own_tables t ON t.oid = c.table_oid JOIN own_types y ON y.oid = c.type_oid",
    ),
];

pub fn has_table(name: &str) -> bool {
    VIEWS.iter().any(|(own, _)| *own == name)
}

pub async fn answer(context: SessionContext, tables: &[CatalogTable], query: Statement) -> Result<Answer> {
    register_facts(&context, tables)?;
    let state = context.state();
    for table in state.resolve_table_references(&query)? {
        if let Some((name, sql)) = VIEWS.iter().find(|(name, _)| *name == table.table()) {
            context.register_table(*name, context.sql(sql).await?.into_view())?;
        }
    }
    let rows = context.execute_logical_plan(citypro_sql::plan_statement(&state, query).await?).await?;
    let batches = rows.limit(0, Some(AnswerLimit::REPLY.rows))?.execute_stream().await?;
    Ok(Answer { schema: batches.schema(), batches: batches.try_collect().await?, notices: Vec::new() })
}

fn register_facts(context: &SessionContext, tables: &[CatalogTable]) -> Result<()> {
    let readable = tables.iter().filter(|table| table.readable);
    let named: Vec<_> =
        readable.map(|table| (table.name.split_once('.').unwrap_or(("public", &table.name)), table)).collect();
    let schemas: BTreeSet<&str> = named.iter().map(|((schema, _), _)| *schema).chain(["public"]).collect();
    let schema_oid = |name: &str| FIRST_OID + schemas.iter().take_while(|other| **other != name).count() as i64;
    let (mut table_rows, mut column_rows) = (Vec::new(), Vec::new());
    for (place, ((schema, name), table)) in (0..).zip(&named) {
        let oid = place + if *schema == "public" { FIRST_OID } else { FIRST_OID_OUTSIDE_PUBLIC };
        let (kind, description) = (if table.kind == TableKind::View { "v" } else { "r" }, table.description.as_str());
        table_rows.push([
            oid.into(),
            (*name).into(),
            schema_oid(schema).into(),
            (*schema).into(),
            kind.into(),
            description.into(),
        ]);
        for (position, field) in (1_i64..).zip(&table.fields) {
            column_rows.push([
                oid.into(),
                field.name.as_str().into(),
                position.into(),
                i64::from(type_of(&field.kind).oid()).into(),
            ]);
        }
    }
    let schema_rows = schemas
        .iter()
        .map(|name| [schema_oid(name).into(), (*name).into()])
        .chain([[PG_CATALOG_OID.into(), "pg_catalog".into()]]);
    let type_rows = TYPES
        .iter()
        .map(|(_, kind, long_name)| [i64::from(kind.oid()).into(), kind.name().into(), (*long_name).into()]);
    register(context, "own_schemas", ["oid", "name"], schema_rows.collect())?;
    register(context, "own_types", ["oid", "name", "long_name"], type_rows.collect())?;
    register(context, "own_tables", ["oid", "name", "schema_oid", "schema_name", "kind", "description"], table_rows)?;
    register(context, "own_columns", ["table_oid", "name", "position", "type_oid"], column_rows)
}

fn register<const WIDTH: usize>(
    context: &SessionContext,
    table: &str,
    names: [&str; WIDTH],
    rows: Vec<[ScalarValue; WIDTH]>,
) -> Result<()> {
    let columns = names.into_iter().enumerate().map(|(column, name)| match rows.is_empty() {
        true => Ok((name, new_empty_array(&arrow::datatypes::DataType::Utf8))),
        false => ScalarValue::iter_to_array(rows.iter().map(|row| row[column].clone())).map(|values| (name, values)),
    });
    let rows = RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?;
    context.register_table(table, Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?)).map(drop)
}
