//! Analysts' SQL over the repository. It can read granted feeds and reference tables, and nothing else.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use citypro_model::api::{QueryColumn, QueryReply, QueryRequest};
use citypro_model::{RawJson, name, schema};
use citypro_runner::catalog::decode_table;
use citypro_sql::pseudonyms::{self, Kinds};
use citypro_sql::{Turns, on_server};
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::{MemTable, MemorySchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::error::DataFusionError;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use futures::TryStreamExt;
use utoipa_axum::routes;

use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes};
use crate::identity::User;
use crate::registry::{feeds, tables};
use crate::repository::{STORE_URL, StoredFeed};
use crate::{Core, audit};

/// The schema that has each feed with all its versions and the platform's columns.
const STORED: &str = "stored";
const MAX_ROWS: usize = 100_000;
const MAX_REPLY_BYTES: usize = 64 << 20;
const MEMORY_BYTES: usize = 512 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub struct Limits {
    for_analysts: Turns,
    /// Apart from analysts' turns, so that slow queries cannot blank an operator's map.
    pub(crate) for_the_map: Turns,
}

impl Default for Limits {
    fn default() -> Self {
        Self { for_analysts: Turns::new(4), for_the_map: Turns::new(8) }
    }
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(run_query))
}

impl Core {
    pub(crate) fn query_context(&self) -> anyhow::Result<SessionContext> {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(MEMORY_BYTES, 1.0).build_arc()?;
        runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
        runtime.register_object_store(ObjectStoreUrl::parse(STORE_URL)?.as_ref(), self.files.clone());
        let config = SessionConfig::new().set_bool("datafusion.sql_parser.collect_spans", true);
        Ok(SessionContext::new_with_state(citypro_sql::session_state_with(config, runtime)))
    }

    async fn plan(&self, user: &User, sql: &str) -> ApiResult<DataFrame> {
        let context = self.query_context()?;
        let state = context.state();
        let options = state.config_options();
        let statement = citypro_sql::parse_query(&state, sql).map_err(explain)?;
        if let Some(catalog) = context.catalog(&options.catalog.default_catalog) {
            catalog.register_schema(STORED, Arc::new(MemorySchemaProvider::new()))?;
        }
        let mut sources = HashMap::new();
        for table in state.resolve_table_references(&statement).map_err(explain)? {
            sources.extend([on_server(self.register(user, &context, table)).await?]);
        }
        let plan = citypro_sql::plan_query(&context.state(), sql).await.map_err(explain)?;
        pseudonyms::check_query(&plan, sources).map_err(explain)?;
        Ok(DataFrame::new(context.state(), plan))
    }

    /// Gives the name that the plan's scans will have, and which columns are pseudonyms.
    async fn register(
        &self,
        user: &User,
        context: &SessionContext,
        table: TableReference,
    ) -> ApiResult<(String, Kinds)> {
        let mut connection = self.store.pool().acquire().await?;
        let sql = "SELECT name FROM feeds UNION SELECT name FROM reference_tables";
        let names: Vec<String> = sqlx::query_scalar(sql).fetch_all(&mut *connection).await?;
        let no_such_table = || {
            let hint = name::did_you_mean(table.table(), names.iter().map(String::as_str));
            ApiError::invalid(format!("there is no feed or table `{table}`{hint}"))
        };
        let name = names.iter().find(|name| name.eq_ignore_ascii_case(table.table())).ok_or_else(no_such_table)?;
        let feed = feeds::contract(&mut connection, name)
            .await?
            .map(|contract| StoredFeed::new(self.store.clone(), contract, i64::MIN..=i64::MAX));
        if feed.is_some() {
            user.require_feed(name)?;
        }
        let (provider, kinds): (Arc<dyn TableProvider>, _) =
            match (table.catalog(), table.schema(), feed, tables::latest(&mut connection, name).await?) {
                (None, None, Some(feed), _) => {
                    let kinds = feed.kinds();
                    (feed.latest(context)?.into_view(), kinds)
                }
                (None, None, _, Some(version)) => {
                    let rows = decode_table(&version)?;
                    let kinds = pseudonyms::kinds_of_table(&rows);
                    (Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?), kinds)
                }
                (None, Some(STORED), Some(feed), _) => {
                    let kinds = feed.kinds();
                    (Arc::new(feed), kinds)
                }
                _ => return Err(no_such_table()),
            };
        let scanned = table.table().to_lowercase();
        context.register_table(table, provider)?;
        Ok((scanned, kinds))
    }

    async fn answer(&self, user: &User, sql: &str) -> ApiResult<QueryReply> {
        let mut batches =
            self.plan(user, sql).await?.limit(0, Some(MAX_ROWS + 1))?.execute_stream().await.map_err(explain)?;
        let fields = batches.schema().fields().clone();
        let columns =
            fields.iter().map(|field| QueryColumn { name: field.name().clone(), kind: type_name(field.data_type()) });
        let (mut reply, mut bytes) = (QueryReply { columns: columns.collect(), ..QueryReply::default() }, 0);
        while let Some(batch) = batches.try_next().await.map_err(explain)? {
            for row in citypro_formats::json_arrays(&batch).map_err(ApiError::invalid)? {
                bytes += row.get().len();
                if reply.rows.len() == MAX_ROWS || bytes > MAX_REPLY_BYTES {
                    return Ok(QueryReply { truncated: true, ..reply });
                }
                reply.rows.push(RawJson(row));
            }
        }
        Ok(reply)
    }
}

/// Tells a fault of the query's from a fault of the repository's.
fn explain(error: DataFusionError) -> ApiError {
    match error.find_root() {
        DataFusionError::External(_)
        | DataFusionError::IoError(_)
        | DataFusionError::ObjectStore(_)
        | DataFusionError::ParquetError(_) => error.into(),
        DataFusionError::ResourcesExhausted(_) => {
            ApiError::invalid(format!("the query needs more than {} MiB of memory; narrow it", MEMORY_BYTES >> 20))
        }
        DataFusionError::SQL(cause, _) => ApiError::invalid(cause),
        cause => ApiError::invalid(cause.message()),
    }
}

/// As a contract would say it, where it can.
fn type_name(kind: &DataType) -> String {
    let name = match kind {
        DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => "text",
        DataType::Boolean => "bool",
        DataType::Timestamp(..) => "timestamp",
        DataType::Date32 | DataType::Date64 => "date",
        kind if kind.is_integer() => "int",
        kind if kind.is_floating() => "float",
        kind if kind.is_numeric() => "decimal",
        kind if *kind == schema::point_type() => "point",
        kind if *kind == schema::shape_type() => "shape",
        other => return other.to_string().to_lowercase(),
    };
    name.to_owned()
}

/// Run one SELECT over your granted feeds and reference tables. It is audited with its purpose
#[utoipa::path(post, path = "/query", tag = "query", security(("token" = ["analyst"])),
    request_body = QueryRequest, responses((status = OK, body = QueryReply)))]
async fn run_query(
    State(core): State<Arc<Core>>,
    user: User,
    Body(request): Body<QueryRequest>,
) -> ApiResult<Json<QueryReply>> {
    let purpose = audit::purpose(request.grounds.purpose.as_deref(), None)?;
    core.audit(&user.name, "query", &request.sql, Some(&purpose)).await?;
    let asked = core.clone();
    let answering = core.queries.for_analysts.run(async move { asked.answer(&user, &request.sql).await });
    match tokio::time::timeout(TIME_LIMIT, answering).await {
        Ok(answer) => answer?.map(Json),
        Err(_) => Err(ApiError::invalid(format!("the query took over {} s; narrow it", TIME_LIMIT.as_secs()))),
    }
}
