//! Silences.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{List, NewSilence, Silence};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::alerts::{Alerts, Silences, silencing, visibility};
use crate::audit::AccessLog;
use crate::error::Result;
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_silences, add_silence)).routes(routes!(end_silence))
}

/// The silences in force, the first to end first
#[utoipa::path(get, path = "/silences", tag = "alerts", security(("token" = ["operator"])),
    responses((status = OK, body = List<Silence>)))]
async fn list_silences(
    State(store): State<Store>,
    State(access_log): State<Arc<AccessLog>>,
    user: User,
) -> Result<Json<List<Silence>>> {
    let silences = Silences::load(&mut *store.reader().await?).await?;
    let items = Vec::from_iter(silences.seen_by(&user).map(|own| own.silence.clone()));
    // Only a key is a value of a feed.
    let keyed = silences.seen_by(&user).filter(|own| own.silence.terms.key.is_some());
    let access =
        access_log.view(&user, "silences", &visibility::purpose(&user, None)?).at(keyed.flat_map(|own| &own.feeds));
    access.give(items.len(), Json(List { items })).await
}

/// Silence the alerts of a rule, a key or an area, for a time
#[utoipa::path(post, path = "/silences", tag = "alerts", security(("token" = ["operator"])),
    request_body = NewSilence, responses((status = OK, body = Silence)))]
async fn add_silence(
    State(alerts): State<Arc<Alerts>>,
    user: User,
    Body(terms): Body<NewSilence>,
) -> Result<Json<Silence>> {
    silencing::add(&alerts, &user, terms).await.map(Json)
}

/// End a silence now. The alerts that it held call for attention
#[utoipa::path(delete, path = "/silences/{id}", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), responses((status = NO_CONTENT)))]
async fn end_silence(State(alerts): State<Arc<Alerts>>, user: User, Path(id): Path<String>) -> Result<StatusCode> {
    silencing::end(&alerts, &user, id).await.map(|()| StatusCode::NO_CONTENT)
}
