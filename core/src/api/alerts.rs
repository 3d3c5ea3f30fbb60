//! Lists of alerts and of their results.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use citypro_model::api::{
    AlertFilter, AlertMap, AlertPage, AlertSummary, Handover, List, OutcomeFilter, ResultFilter, ResultPage,
    RuleOutcomes,
};
use utoipa_axum::routes;

use super::extractors::Parameters;
use super::services::Routes;
use crate::alerts::{Alerts, listing, overview};
use crate::error::Result;
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_alerts))
        .routes(routes!(summarise_alerts))
        .routes(routes!(map_alerts))
        .routes(routes!(hand_over))
        .routes(routes!(list_outcomes))
        .routes(routes!(list_results))
}

/// Alerts of the rules whose feeds are all granted to you, latest first
#[utoipa::path(get, path = "/alerts", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(AlertFilter), responses((status = OK, body = AlertPage)))]
async fn list_alerts(
    State(alerts): State<Arc<Alerts>>,
    user: User,
    Parameters(filter): Parameters<AlertFilter>,
) -> Result<Json<AlertPage>> {
    listing::page(&alerts, &user, &filter).await.map(Json)
}

/// How many alerts each queue has, and the latest urgent one
#[utoipa::path(get, path = "/alerts/summary", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(AlertFilter), responses((status = OK, body = AlertSummary)))]
async fn summarise_alerts(
    State(alerts): State<Arc<Alerts>>,
    user: User,
    Parameters(filter): Parameters<AlertFilter>,
) -> Result<Json<AlertSummary>> {
    listing::summary(&alerts, &user, &filter).await.map(Json)
}

/// The alerts in `bbox` that are neither resolved nor silenced, however old. Over 150 are gathered into clusters
#[utoipa::path(get, path = "/alerts/map", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(AlertFilter), responses((status = OK, body = AlertMap)))]
async fn map_alerts(
    State(alerts): State<Arc<Alerts>>,
    user: User,
    Parameters(filter): Parameters<AlertFilter>,
) -> Result<Json<AlertMap>> {
    listing::map(&alerts, &user, &filter).await.map(Json)
}

/// The alerts that are not resolved, with their comments, for the next shift
#[utoipa::path(get, path = "/handover", tag = "alerts", security(("token" = ["operator"])),
    responses((status = OK, body = Handover)))]
async fn hand_over(State(alerts): State<Arc<Alerts>>, user: User) -> Result<Json<Handover>> {
    overview::handover(&alerts, &user).await.map(Json)
}

/// How many of each rule's alerts were real, false or duplicates
#[utoipa::path(get, path = "/outcomes", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(OutcomeFilter), responses((status = OK, body = List<RuleOutcomes>)))]
async fn list_outcomes(
    State(alerts): State<Arc<Alerts>>,
    user: User,
    Parameters(filter): Parameters<OutcomeFilter>,
) -> Result<Json<List<RuleOutcomes>>> {
    Ok(Json(List { items: overview::outcomes(&alerts, &user, &filter).await? }))
}

/// The result rows of a rule or of an alert, latest first
#[utoipa::path(get, path = "/results", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(ResultFilter), responses((status = OK, body = ResultPage)))]
async fn list_results(
    State(alerts): State<Arc<Alerts>>,
    user: User,
    Parameters(filter): Parameters<ResultFilter>,
) -> Result<Json<ResultPage>> {
    listing::results(&alerts, &user, &filter).await.map(Json)
}
