//! Analysts' SQL. It can read what is granted to its asker, and nothing else.

mod catalog;
mod coverage;
mod export;
mod inquiry;
mod saved;
mod tables;
mod trial;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use chrono_tz::Tz;
use citypro_model::api::{Explanation, QueryFormat, QueryReply, QueryRequest};
use citypro_sql::QueryAdmission;
use datafusion::error::DataFusionError;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::prelude::SessionContext;
use utoipa_axum::routes;

pub use self::catalog::list_tables;
pub use self::export::{as_file, reply_of, type_name};
pub use self::inquiry::{Answer, Inquiry, Room, Sql};
pub use self::tables::{ALERTS, RESERVED_SCHEMAS};
use crate::Core;
use crate::error::{ApiError, ApiResult};
use crate::federation::AgencyFault;
use crate::http::{Body, Routes};
use crate::identity::User;
use crate::repository::STORE_URL;

const MEMORY_BYTES: usize = 512 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub struct Limits {
    for_analysts: QueryAdmission,
    /// Apart from analysts' turns, so that slow queries cannot blank an operator's map.
    pub(crate) for_the_map: QueryAdmission,
}

impl Default for Limits {
    fn default() -> Self {
        Self { for_analysts: QueryAdmission::new(4), for_the_map: QueryAdmission::new(8) }
    }
}

pub fn routes() -> Routes {
    let own = Routes::new().routes(routes!(run_query)).routes(routes!(explain_query));
    [catalog::routes(), coverage::routes(), saved::routes(), trial::routes()].into_iter().fold(own, Routes::merge)
}

impl Core {
    /// For the core's own queries, whose times are in UTC.
    pub(crate) fn query_context(&self) -> anyhow::Result<SessionContext> {
        self.query_context_in(Tz::UTC)
    }

    pub(crate) fn query_context_in(&self, zone: Tz) -> anyhow::Result<SessionContext> {
        let context = citypro_sql::query_context(zone, MEMORY_BYTES)?;
        context.register_object_store(ObjectStoreUrl::parse(STORE_URL)?.as_ref(), self.files.clone());
        Ok(context)
    }

    /// Runs `work` apart from the server's own threads, within the time limit.
    pub(crate) async fn in_turn<T: Send + 'static>(
        &self,
        work: impl Future<Output = ApiResult<T>> + Send + 'static,
    ) -> ApiResult<T> {
        match tokio::time::timeout(TIME_LIMIT, self.queries.for_analysts.run(work)).await {
            Ok(outcome) => outcome?,
            Err(_) => Err(ApiError::invalid(format!("the query took over {} s; narrow it", TIME_LIMIT.as_secs()))),
        }
    }
}

/// Tells a fault of the query's from an agency's, and from the repository's.
pub fn blame(error: DataFusionError) -> ApiError {
    match error.find_root() {
        DataFusionError::External(cause) if let Some(fault) = cause.downcast_ref::<AgencyFault>() => {
            fault.to_api_error()
        }
        DataFusionError::External(_)
        | DataFusionError::IoError(_)
        | DataFusionError::ObjectStore(_)
        | DataFusionError::ParquetError(_) => error.into(),
        DataFusionError::ResourcesExhausted(_) => {
            ApiError::invalid(format!("the query needs more than {} MiB of memory; narrow it", MEMORY_BYTES >> 20))
        }
        _ => ApiError::invalid(citypro_sql::cause_of(&error)),
    }
}

/// Run one SELECT over what is granted to you, and get JSON or a file. An operator names the alert that they are following
#[utoipa::path(post, path = "/query", tag = "query", security(("token" = ["operator"]), ("token" = ["analyst"])),
    request_body = QueryRequest, responses((status = OK, body = QueryReply)))]
async fn run_query(
    State(core): State<Arc<Core>>,
    user: User,
    Body(request): Body<QueryRequest>,
) -> ApiResult<Response> {
    let QueryRequest { sql, grounds, format, allow_incomplete, push_down } = request;
    let inquiry = Inquiry::open(&core, user, &grounds).await?.pushing_down(push_down.unwrap_or(true));
    if format == QueryFormat::Json {
        let reply = inquiry.ask(Sql::text(sql), Room::REPLY, |answer| reply_of(&answer)).await?;
        return Ok(Json(reply).into_response());
    }
    let write = move |answer: Answer| {
        if !answer.notices.is_empty() && !allow_incomplete {
            let advice = "Narrow the query, or set `allow_incomplete`.";
            return Err(ApiError::Conflict(format!(
                "The export would be incomplete. {} {advice}",
                answer.notices.join(" ")
            )));
        }
        Ok((export::write(&answer, format)?, answer.rows()))
    };
    let (file, rows) = inquiry.ask(Sql::text(sql), Room::EXPORT, write).await?;
    inquiry.audit("export", &format!("{rows} rows as {format:?}")).await?;
    Ok(file)
}

/// Say what a query would ask of each agency, and what the core would do, without running it
#[utoipa::path(post, path = "/query/explain", tag = "query", security(("token" = ["operator"]), ("token" = ["analyst"])),
    request_body = QueryRequest, responses((status = OK, body = Explanation)))]
async fn explain_query(
    State(core): State<Arc<Core>>,
    user: User,
    Body(request): Body<QueryRequest>,
) -> ApiResult<Json<Explanation>> {
    let inquiry = Inquiry::without_reading(&core, user).pushing_down(request.push_down.unwrap_or(true));
    core.in_turn(async move { inquiry.explain(Sql::text(request.sql)).await }).await.map(Json)
}
