//! DataFusion, set up to speak the dialect and to reach nothing but the tables that it is given.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use chrono_tz::Tz;
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use crate::city_time::CityTime;
use crate::date_sums::DateSums;
use crate::{
    Arguments, arguments, json, limits, memory, naming, places, ranking, standardise, text, time, time_format, zone,
};

/// A session that knows the dialect's functions. It has no file formats or table factories, so SQL cannot name a file
/// or a URL. Plan text with [`plan_query`].
pub fn session_state() -> SessionState {
    session_state_with(Tz::UTC, SessionConfig::new(), Arc::default())
}

/// A session for a person's query, whose hours and days are those of `zone`.
pub fn query_context(zone: Tz, memory_bytes: usize) -> Result<SessionContext> {
    // What spilled to disk would be out of the reach of retention and erasure.
    let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let runtime =
        RuntimeEnvBuilder::new().with_memory_limit(memory_bytes, 1.0).with_disk_manager_builder(no_disk).build_arc()?;
    runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
    let mut config = SessionConfig::new();
    config.options_mut().sql_parser.collect_spans = true;
    // As a join, such a subquery can send its value to a dataset.
    config.options_mut().optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    let mut state = session_state_with(zone, config, runtime);
    state.register_function_rewrite(Arc::new(CityTime(zone)))?;
    Ok(SessionContext::new_with_state(state))
}

/// As [`session_state`], under the caller's zone, settings and memory limit.
pub fn session_state_with(zone: Tz, mut config: SessionConfig, runtime: Arc<RuntimeEnv>) -> SessionState {
    config.options_mut().sql_parser.map_string_types_to_utf8view = false;
    config.options_mut().execution.time_zone = zone.name().parse().ok();
    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_default_features()
        .with_type_planner(Arc::new(EventTimes(zone)));
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(DateSums));
    *builder.file_formats() = None;
    *builder.table_factories() = None;
    *builder.table_functions() = None;
    let functions =
        places::functions().into_iter().chain(time::functions()).chain(text::functions()).chain([json::function()]);
    let known = builder.scalar_functions().get_or_insert_default();
    known.retain(|function| function.name() != "to_char");
    known.extend(functions.chain(time_format::functions()).map(Arc::new));
    known.iter_mut().for_each(memory::bound_if_multiplying);
    builder.aggregate_functions().get_or_insert_default().extend(ranking::functions().map(Arc::new));
    builder.build()
}

/// Reads one query in the dialect, and refuses any other statement, and a query that is over the [`limits`].
pub fn parse_query(state: &SessionState, sql: &str, arguments: &Arguments) -> Result<Statement> {
    limits::check_text(sql)?;
    accept_query(state.sql_to_statement(sql, &state.config_options().sql_parser.dialect)?, arguments)
}

/// The rest of [`parse_query`], for a caller that has checked the text's limits and parsed it.
pub fn accept_query(mut statement: Statement, arguments: &Arguments) -> Result<Statement> {
    let query = match &mut statement {
        Statement::Statement(query) if matches!(**query, ast::Statement::Query(_)) => query,
        _ => return plan_err!("only SELECT is allowed"),
    };
    limits::check_syntax(query)?;
    naming::name_twins(query);
    let outcome = ast::visit_expressions_mut(query.as_mut(), |expr| {
        arguments::fill(expr, arguments)
            .map_err(|cause| cause.to_string())
            .and_then(|()| standardise(expr).map_err(|cause| cause.to_string()))
            .map_or_else(ControlFlow::Break, ControlFlow::Continue)
    });
    if let ControlFlow::Break(cause) = outcome {
        return plan_err!("{cause}");
    }
    Ok(statement)
}

/// Plans what [`parse_query`] accepts, unless it would change something.
pub async fn plan_query(state: &SessionState, sql: &str) -> Result<LogicalPlan> {
    plan_statement(state, parse_query(state, sql, &Arguments::new())?).await
}

pub async fn plan_statement(state: &SessionState, statement: Statement) -> Result<LogicalPlan> {
    let plan = state.statement_to_plan(statement).await?;
    limits::check_plan(&plan)?;
    SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false).verify_plan(&plan)?;
    Ok(plan)
}

/// What is wrong with a query, without the names of the steps that found it.
pub fn cause_of(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::SQL(cause, _) => cause.to_string(),
        cause => cause.message().into_owned(),
    }
}

/// `TIMESTAMP` is the type of a feed's times. DataFusion's own counts nanoseconds, and so ends in 2262.
#[derive(Debug)]
struct EventTimes(Tz);

impl TypePlanner for EventTimes {
    fn plan_type(&self, sql_type: &ast::DataType) -> Result<Option<DataType>> {
        Ok(matches!(sql_type, ast::DataType::Timestamp(..)).then(|| zone::time_type(self.0)))
    }
}
