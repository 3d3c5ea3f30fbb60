//! Trying a contract on a sample, and checking a rule.

use std::sync::Arc;

use axum::Json;
use axum::extract::{DefaultBodyLimit, State};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use citypro_model::api::{MAX_SAMPLE_BYTES, Preview, RuleCheck, RuleDraft, Sample};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::authoring;
use crate::city::LiveCity;
use crate::error::{Error, Result};
use crate::query::Queries;
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(preview_sample))
        .layer(DefaultBodyLimit::max(2 * MAX_SAMPLE_BYTES))
        .routes(routes!(check_rule))
}

/// Infer a contract from a sample file, or try one on it. What is wrong with either is in the reply's `problem`
#[utoipa::path(post, path = "/samples", tag = "registry", security(("token" = ["agency_administrator"])), request_body = Sample,
    responses((status = OK, body = Preview)))]
async fn preview_sample(
    State(city): State<Arc<LiveCity>>,
    State(queries): State<Arc<Queries>>,
    _: User,
    Body(sample): Body<Sample>,
) -> Result<Json<Preview>> {
    let bytes = BASE64_STANDARD
        .decode(&sample.content)
        .map_err(|cause| Error::invalid(format!("`content` is not base 64: {cause}")))?;
    let zone = city.zone();
    let previewing = async move {
        let mut preview = Preview::default();
        let problem = authoring::try_contract(&sample, &bytes, zone, &mut preview).err().map(|cause| cause.to_string());
        Ok(Json(Preview { problem, ..preview }))
    };
    queries.run(previewing).await
}

/// Check a rule's SQL against the feeds and tables that are granted to you. A mistake is in the reply, with its place
#[utoipa::path(post, path = "/rule-checks", tag = "rules", security(("token" = ["analyst"])), request_body = RuleDraft,
    responses((status = OK, body = RuleCheck)))]
async fn check_rule(State(store): State<Store>, user: User, Body(draft): Body<RuleDraft>) -> Result<Json<RuleCheck>> {
    authoring::check_rule(&store, &user, draft).await.map(Json)
}
