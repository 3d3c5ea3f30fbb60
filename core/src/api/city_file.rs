//! What the city file has overridden.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use citypro_model::api::{Overridden, table_grant};
use citypro_store::Store;
use utoipa_axum::routes;

use super::services::Routes;
use crate::alerts::{self, Alerts};
use crate::db;
use crate::db::city_file::Conflict;
use crate::error::{Error, Result};
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_overridden))
}

/// The rule, table or contract that the city file overrode, for an alert of `platform.city_file_conflict`
#[utoipa::path(get, path = "/alerts/{id}/overridden", tag = "alerts", security(("token" = ["analyst"])),
    params(("id" = String, Path)), responses((status = OK, body = Overridden)))]
async fn get_overridden(
    State(store): State<Store>,
    State(alerts): State<Arc<Alerts>>,
    user: User,
    Path(id): Path<String>,
) -> Result<Json<Overridden>> {
    let purpose = Some("mending a conflict with the city file");
    let (access, record) = alerts::access_behind(&alerts, &user, &id, "overridden edit", purpose).await?;
    let found = db::city_file::find_conflict(&store, &record.alert.id).await?;
    let found = found.and_then(|Conflict { kind, name, overridden, .. }| Some((kind, name, overridden?)));
    let (kind, name, content) = found.ok_or_else(|| Error::NotFound(format!("alert {id:?} overrode nothing")))?;
    let table = (kind == "table").then(|| table_grant(&name));
    let access = access.at(record.feeds.iter().chain(&table));
    access
        .disclose(async {
            table.iter().try_for_each(|table| user.require_feed(table))?;
            Ok((Json(Overridden { kind, name, content }), 1))
        })
        .await
}
