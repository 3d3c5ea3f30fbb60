//! Feeds' and rules' figures over time.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use citypro_model::api::{FeedTrend, RuleTrend, TrendFilter};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Parameters;
use super::services::Routes;
use crate::audit::AccessLog;
use crate::error::Result;
use crate::trends;
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(feed_trend)).routes(routes!(rule_trend))
}

/// A feed's rate, delay and refusals over time, for those who see its health
#[utoipa::path(get, path = "/feeds/{name}/trend", tag = "registry", security(("token" = [])),
    params(("name" = String, Path), TrendFilter), responses((status = OK, body = FeedTrend)))]
async fn feed_trend(
    State(store): State<Store>,
    user: User,
    Path(name): Path<String>,
    Parameters(TrendFilter { period }): Parameters<TrendFilter>,
) -> Result<Json<FeedTrend>> {
    trends::of_feed(&store, &user, &name, period).await.map(Json)
}

/// How many alerts a rule has raised over time, for those who are granted its feeds
#[utoipa::path(get, path = "/rules/{name}/trend", tag = "rules", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("name" = String, Path), TrendFilter), responses((status = OK, body = RuleTrend)))]
async fn rule_trend(
    State(store): State<Store>,
    State(access_log): State<Arc<AccessLog>>,
    user: User,
    Path(name): Path<String>,
    Parameters(TrendFilter { period }): Parameters<TrendFilter>,
) -> Result<Json<RuleTrend>> {
    trends::of_rule(&store, &access_log, &user, &name, period).await.map(Json)
}
