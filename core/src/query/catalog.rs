//! What there is for one user to query.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use axum::Json;
use axum::extract::State;
use citypro_model::Contract;
use citypro_model::api::{CatalogField, CatalogTable, List, TableKind, table_grant};
use citypro_runner::catalog::decode_table;
use citypro_sql::pseudonyms::{self, Kinds};
use utoipa_axum::routes;

use super::export::type_name;
use super::saved;
use super::tables::{ALERTS, VIEWS};
use crate::error::ApiResult;
use crate::federation::offers;
use crate::http::Routes;
use crate::identity::User;
use crate::registry::tables;
use crate::{Core, alerts};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_catalog))
}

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
pub async fn list_tables(core: &Core, user: &User) -> ApiResult<Vec<CatalogTable>> {
    let (mut listed, views) = (Vec::new(), saved::visible_to(&core.store, user).await?);
    let mut connection = core.store.pool().acquire().await?;
    let sql = "SELECT name, agency, contract FROM feeds
               WHERE NOT EXISTS (SELECT 1 FROM feed_edges WHERE feed = feeds.name AND is_withheld = 1)
                   OR EXISTS (SELECT 1 FROM event_files WHERE feed = feeds.name)";
    for (name, agency, contract) in
        sqlx::query_as::<_, (String, String, String)>(sql).fetch_all(&mut *connection).await?
    {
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
        let sql = "SELECT DISTINCT name FROM reference_tables";
        let names: Vec<String> = sqlx::query_scalar(sql).fetch_all(&mut *connection).await?;
        for name in names.into_iter().filter(|name| user.may_read(&table_grant(name))) {
            let Some(version) = tables::latest(&mut connection, &name).await? else { continue };
            let rows = decode_table(&version)?;
            listed.push(entry(
                name,
                TableKind::Table,
                fields_of(rows.schema_ref(), &pseudonyms::kinds_of_table(&rows)),
            ));
        }
        let description = "The alerts that you may see. Read their rows with JSON_VALUE(data, '$.column').".into();
        let fields = fields_of(&alerts::table::schema(core.city.zone()), &Kinds::new());
        listed.push(CatalogTable { description, ..entry(ALERTS.into(), TableKind::Alerts, fields) });
        for saved::Saved { query, fields, .. } in views {
            let name = format!("{VIEWS}.{}", query.name);
            if !listed.iter().any(|own| own.name == name) {
                listed.push(CatalogTable { description: query.description, ..entry(name, TableKind::View, fields) });
            }
        }
    }
    listed.sort_by(|one, other| (one.kind, &one.name).cmp(&(other.kind, &other.name)));
    Ok(listed)
}

/// The feeds, datasets, reference tables and views that you can query, with their fields and terms
#[utoipa::path(get, path = "/catalog", tag = "query", security(("token" = [])), responses((status = OK, body = List<CatalogTable>)))]
async fn get_catalog(State(core): State<Arc<Core>>, user: User) -> ApiResult<Json<List<CatalogTable>>> {
    Ok(Json(List { items: list_tables(&core, &user).await? }))
}
