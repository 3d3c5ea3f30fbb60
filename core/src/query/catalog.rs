//! What there is for one user to query.

use arrow::datatypes::SchemaRef;
use citypro_model::Contract;
use citypro_model::api::{CatalogField, CatalogTable, Kind, TableKind, table_grant};
use citypro_runner::catalog::decode_table;
use citypro_sql::pseudonyms::{self, Kinds};

use super::export::type_name;
use super::saved;
use super::service::Queries;
use crate::alerts::table;
use crate::db;
use crate::db::feeds::FeedRecord;
use crate::db::saved_queries::StoredQuery;
use crate::error::Result;
use crate::registry::{names, offers};
use crate::schemas::{ALERTS, VIEWS};
use crate::user::User;

pub fn fields_of(schema: &SchemaRef, kinds: &Kinds) -> Vec<CatalogField> {
    let fields = schema.fields().iter().map(|field| CatalogField {
        name: field.name().clone(),
        kind: type_name(field.data_type()),
        pseudonym: kinds.get(field.name()).and_then(|kind| kind.key()).map(str::to_owned),
    });
    fields.collect()
}

fn entry(name: String, kind: TableKind, fields: Vec<CatalogField>) -> CatalogTable {
    let (agency, description, time, retention, terms) = Default::default();
    CatalogTable { name, kind, fields, agency, description, time, retention, terms, readable: true }
}

fn of_contract(name: String, kind: TableKind, agency: String, contract: &Contract) -> CatalogTable {
    let fields = fields_of(&contract.schema(), &pseudonyms::kinds_of_feed(contract));
    CatalogTable {
        agency: Some(agency),
        time: contract.time.clone(),
        retention: contract.retention.map(|span| span.to_string()),
        ..entry(name, kind, fields)
    }
}

/// With the datasets of the agencies that the user administers, which they may not be able to read.
pub async fn list_tables(queries: &Queries, user: &User) -> Result<Vec<CatalogTable>> {
    let (mut listed, views) = (Vec::new(), saved::visible_to(&queries.store, user).await?);
    let mut connection = queries.store.reader().await?;
    for FeedRecord { name, agency, contract, .. } in db::feeds::queryable(&mut connection).await? {
        if user.may_read(&name) {
            listed.push(of_contract(name, TableKind::Feed, agency, &Contract::parse_feed(&contract)?));
        }
    }
    for dataset in offers::datasets(&mut connection).await? {
        let readable = user.may_read(&dataset.name());
        if readable || user.administers(&dataset.at.agency) {
            let table = of_contract(dataset.name(), TableKind::Dataset, dataset.at.agency, &dataset.offer.contract());
            listed.push(CatalogTable {
                description: dataset.offer.description,
                terms: dataset.offer.policy.terms(),
                readable,
                ..table
            });
        }
    }
    if user.works_with_data() {
        let names = db::reference_tables::names(&mut connection).await?;
        for name in names.into_iter().filter(|name| user.may_read(&table_grant(name))) {
            let Some(version) = db::reference_tables::latest(&mut connection, &name).await? else { continue };
            let rows = decode_table(&version)?;
            listed.push(entry(
                name,
                TableKind::Table,
                fields_of(rows.schema_ref(), &pseudonyms::kinds_of_table(&rows)),
            ));
        }
        let description = "The alerts that you may see. Read their rows with JSON_VALUE(data, '$.column').".into();
        let fields = fields_of(&table::schema(queries.city.zone()), &Kinds::new());
        listed.push(CatalogTable { description, ..entry(ALERTS.into(), TableKind::Alerts, fields) });
        for StoredQuery { query, fields, .. } in views {
            let name = format!("{VIEWS}.{}", query.name);
            if !listed.iter().any(|own| own.name == name) {
                listed.push(CatalogTable { description: query.description, ..entry(name, TableKind::View, fields) });
            }
        }
    }
    listed.sort_by(|one, other| (one.kind, &one.name).cmp(&(other.kind, &other.name)));
    Ok(listed)
}

/// As [`list_tables`], under the names that they have now. A tool that lists tables shows nothing but the name.
pub async fn list_by_present_name(queries: &Queries, user: &User) -> Result<Vec<CatalogTable>> {
    let renamed = names::renamed(&mut *queries.store.reader().await?, user).await?;
    let mut tables = list_tables(queries, user).await?;
    for table in &mut tables {
        let (kind, id) = match table.kind {
            TableKind::Feed => (Kind::Feed, table.name.clone()),
            TableKind::Table => (Kind::Table, table.name.clone()),
            TableKind::Dataset => (Kind::Agency, table.agency.clone().unwrap_or_default()),
            _ => continue,
        };
        if let Some(own) = renamed.iter().find(|own| own.kind == kind && own.id == id) {
            table.name = table.name.replacen(&id, &own.name, 1);
        }
    }
    Ok(tables)
}
