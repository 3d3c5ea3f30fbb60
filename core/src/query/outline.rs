//! A saved query's columns and what it reads, by the registry as an open transaction has it. It reads no rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use chrono_tz::Tz;
use citypro_model::api::{Kind, SavedQuery, table_grant};
use citypro_sql::digits::NumericUses;
use citypro_sql::pseudonyms::Kinds;
use citypro_sql::zone;
use datafusion::catalog::MemorySchemaProvider;
use datafusion::datasource::empty::EmptyTable;
use futures::FutureExt;
use futures::future::BoxFuture;
use sqlx::AnyConnection;

use super::blame::blame;
use super::catalog::fields_of;
use super::sql::Sql;
use super::tables::DEEPEST_VIEW;
use crate::alerts::table;
use crate::db;
use crate::db::saved_queries::StoredQuery;
use crate::error::{Error, Result};
use crate::registry::{names, offers, table_types};
use crate::repository::{QUERY_MEMORY_BYTES, stored_schema};
use crate::schemas::{ALERTS, PUBLIC, STORED, VIEWS};

struct Outliner<'a> {
    connection: &'a mut AnyConnection,
    zone: Tz,
    reads: BTreeSet<String>,
}

pub async fn outline(connection: &mut AnyConnection, zone: Tz, query: SavedQuery) -> Result<StoredQuery> {
    let mut outliner = Outliner { connection, zone, reads: BTreeSet::new() };
    let fields = fields_of(&outliner.columns(&query, 0).await?, &Kinds::new());
    Ok(StoredQuery { query, fields, reads: outliner.reads.into_iter().collect() })
}

impl Outliner<'_> {
    fn columns<'b>(&'b mut self, query: &'b SavedQuery, depth: usize) -> BoxFuture<'b, Result<SchemaRef>> {
        let planning = async move {
            if depth > DEEPEST_VIEW {
                return Err(Error::invalid(format!("it reads itself, or views that are over {DEEPEST_VIEW} deep")));
            }
            let context = citypro_sql::query_context(self.zone, QUERY_MEMORY_BYTES)?;
            let state = context.state();
            let statement = Sql::text(query.sql.clone()).statement(&state).map_err(blame)?;
            let uses = NumericUses::of(&statement);
            for table in state.resolve_table_references(&statement).map_err(blame)? {
                if context.table_exist(table.clone()).unwrap_or(false) {
                    continue;
                }
                let (schema, name) = (table.schema().unwrap_or(PUBLIC), table.table());
                let found = match schema {
                    VIEWS => match db::saved_queries::as_named_by(self.connection, &query.owner, name).await? {
                        Some(view) => Some(self.columns(&view, depth + 1).await?),
                        None => None,
                    },
                    PUBLIC if name.eq_ignore_ascii_case(ALERTS) => Some(table::schema(self.zone)),
                    PUBLIC | STORED => self.at_the_core(name, schema == STORED, &uses).await?,
                    agency => self.dataset(agency, name).await?,
                };
                let columns = found.ok_or_else(|| Error::invalid(format!("there is no feed or table `{table}`")))?;
                let catalog = context.catalog(&state.config_options().catalog.default_catalog);
                if let Some(catalog) = catalog.filter(|catalog| catalog.schema(schema).is_none()) {
                    catalog.register_schema(schema, Arc::new(MemorySchemaProvider::new()))?;
                }
                context
                    .register_table(table, Arc::new(EmptyTable::new(zone::schema_in(&columns, self.zone))))
                    .map_err(blame)?;
            }
            let plan = citypro_sql::plan_statement(&state, statement).await.map_err(blame)?;
            Ok(state.optimize(&plan).map_err(blame)?.schema().inner().clone())
        };
        planning.boxed()
    }

    async fn at_the_core(&mut self, name: &str, as_stored: bool, uses: &NumericUses) -> Result<Option<SchemaRef>> {
        let feed = names::id_of(self.connection, Kind::Feed, name).await?;
        if let Some(contract) = db::feeds::contract(self.connection, &feed).await? {
            self.reads.insert(feed);
            return Ok(Some(if as_stored { stored_schema(&contract) } else { contract.schema() }));
        }
        let table = names::id_of(self.connection, Kind::Table, name).await?;
        let Some(rows) = table_types::current_rows(self.connection, &table).await?.filter(|_| !as_stored) else {
            return Ok(None);
        };
        self.reads.insert(table_grant(&table));
        Ok(Some(uses.apply(&rows)?.schema()))
    }

    async fn dataset(&mut self, agency: &str, name: &str) -> Result<Option<SchemaRef>> {
        let agency = names::id_of(self.connection, Kind::Agency, agency).await?;
        let found = offers::dataset(self.connection, &format!("{agency}.{name}")).await?;
        self.reads.extend(found.as_ref().map(offers::Dataset::name));
        Ok(found.map(|dataset| dataset.offer.contract().schema()))
    }
}
