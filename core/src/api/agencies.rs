//! Agencies.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use citypro_model::api::{Agency, List, NewAgency, Role};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::error::Result;
use crate::registry::{Registry, agencies};
use crate::user::User;
use crate::{db, identity};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_agencies, create_agency))
}

/// Every agency
#[utoipa::path(get, path = "/agencies", tag = "registry", security(("token" = [])),
    responses((status = OK, body = List<Agency>)))]
async fn list_agencies(State(store): State<Store>, _: User) -> Result<Json<List<Agency>>> {
    Ok(Json(List { items: db::agencies::all(&mut *store.reader().await?).await? }))
}

/// Add an agency, if there is none of its name. If you hold the role `agency_administrator`, you then administer it
#[utoipa::path(post, path = "/agencies", tag = "registry", security(("token" = ["administrator"])),
    request_body = NewAgency, responses((status = NO_CONTENT)))]
async fn create_agency(
    State(registry): State<Arc<Registry>>,
    user: User,
    Body(agency): Body<NewAgency>,
) -> Result<StatusCode> {
    let mut change = registry.begin(&user.name).await?;
    let (agency, is_new) = agencies::add_agency(&mut change, &agency.name).await?;
    if is_new && user.has(Role::AgencyAdministrator) {
        identity::appoint(change.connection(), &user.name, &user.name, &agency).await?;
    }
    change.commit().await.map(|()| StatusCode::NO_CONTENT)
}
