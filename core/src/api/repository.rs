//! Giving up a damaged file's rows.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use citypro_model::api::{DiscardReceipt, FileToDiscard};
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::error::Result;
use crate::repository::{self, Repository};
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(discard_file))
}

/// Give up the rows of a damaged file for good, so that queries answer without them. They then count as missing
#[utoipa::path(post, path = "/damaged-files/discard", tag = "registry", security(("token" = ["agency_administrator"])),
    request_body = FileToDiscard, responses((status = OK, body = DiscardReceipt)))]
async fn discard_file(
    State(repository): State<Arc<Repository>>,
    user: User,
    Body(request): Body<FileToDiscard>,
) -> Result<Json<DiscardReceipt>> {
    repository::discard_damaged(&repository, &user, request).await.map(Json)
}
