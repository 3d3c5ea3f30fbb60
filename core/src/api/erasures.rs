//! Erasing a subject's rows.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use citypro_model::api::{ErasureReceipt, NewErasure};
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::erasure::{self, Eraser};
use crate::error::Result;
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(erase))
}

/// Erase the rows of a feed in which a field has a value, and what alerts, rules and the audit log hold of it
#[utoipa::path(post, path = "/erasures", tag = "privacy", security(("token" = ["agency_administrator"])),
    request_body = NewErasure, responses((status = OK, body = ErasureReceipt)))]
async fn erase(
    State(eraser): State<Arc<Eraser>>,
    user: User,
    Body(request): Body<NewErasure>,
) -> Result<Json<ErasureReceipt>> {
    erasure::erase(eraser, user, request).await.map(Json)
}
