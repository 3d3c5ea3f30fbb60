//! Analysts' SQL: queries, what there is to query, and trials of rules.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use citypro_model::api::{
    CatalogTable, Coverage, Explanation, List, QueryFormat, QueryReply, QueryRequest, Trial, TrialRequest,
};
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::error::{Error, Result};
use crate::query::{self, Answer, AnswerLimit, Inquiry, Queries, Sql, export, reply_of};
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(run_query))
        .routes(routes!(explain_query))
        .routes(routes!(get_catalog))
        .routes(routes!(get_coverage))
        .routes(routes!(try_rule))
}

/// Run one SELECT over what is granted to you, and get JSON or a file. An operator names the alert that they are following
#[utoipa::path(post, path = "/query", tag = "query", security(("token" = ["operator"]), ("token" = ["analyst"])),
    request_body = QueryRequest, responses((status = OK, body = QueryReply)))]
async fn run_query(
    State(queries): State<Arc<Queries>>,
    user: User,
    Body(request): Body<QueryRequest>,
) -> Result<Response> {
    let QueryRequest { sql, grounds, format, allow_incomplete, push_down } = request;
    let inquiry = Inquiry::open(&queries, user, &grounds).await?.pushing_down(push_down.unwrap_or(true));
    if format == QueryFormat::Json {
        let reply = inquiry.ask(Sql::text(sql), AnswerLimit::REPLY, |answer| reply_of(&answer)).await?;
        return Ok(Json(reply).into_response());
    }
    let write = move |answer: Answer| {
        if !answer.notices.is_empty() && !allow_incomplete {
            let advice = "Narrow the query, or set `allow_incomplete`.";
            return Err(Error::Conflict(format!(
                "The export would be incomplete. {} {advice}",
                answer.notices.join(" ")
            )));
        }
        Ok((export::write(&answer, format)?, answer.rows()))
    };
    let (file, rows) = inquiry.ask(Sql::text(sql), AnswerLimit::EXPORT, write).await?;
    inquiry.audit("export", &format!("{rows} rows as {format:?}")).await?;
    Ok(file.into_response())
}

/// Say what a query would ask of each agency, and what the core would do, without running it
#[utoipa::path(post, path = "/query/explain", tag = "query", security(("token" = ["operator"]), ("token" = ["analyst"])),
    request_body = QueryRequest, responses((status = OK, body = Explanation)))]
async fn explain_query(
    State(queries): State<Arc<Queries>>,
    user: User,
    Body(request): Body<QueryRequest>,
) -> Result<Json<Explanation>> {
    let inquiry = Inquiry::without_reading(&queries, user).pushing_down(request.push_down.unwrap_or(true));
    queries.run(async move { inquiry.explain(Sql::text(request.sql)).await }).await.map(Json)
}

/// The feeds, datasets, reference tables and views that you can query, with their fields and terms
#[utoipa::path(get, path = "/catalog", tag = "query", security(("token" = [])), responses((status = OK, body = List<CatalogTable>)))]
async fn get_catalog(State(queries): State<Arc<Queries>>, user: User) -> Result<Json<List<CatalogTable>>> {
    Ok(Json(List { items: query::list_tables(&queries, &user).await? }))
}

/// A stored feed's rows for each of the city's days, its gaps, and its retention
#[utoipa::path(get, path = "/feeds/{name}/coverage", tag = "query", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("name" = String, Path)), responses((status = OK, body = Coverage)))]
async fn get_coverage(
    State(queries): State<Arc<Queries>>,
    user: User,
    Path(name): Path<String>,
) -> Result<Json<Coverage>> {
    query::coverage(&queries, &user, name).await.map(Json)
}

/// Run a rule over stored history: how many alerts it would have raised, when and where
#[utoipa::path(post, path = "/trials", tag = "rules", security(("token" = ["analyst"])), request_body = TrialRequest,
    responses((status = OK, body = Trial)))]
async fn try_rule(
    State(queries): State<Arc<Queries>>,
    user: User,
    Body(request): Body<TrialRequest>,
) -> Result<Json<Trial>> {
    query::try_rule(&queries, user, request).await.map(Json)
}
