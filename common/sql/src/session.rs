//! DataFusion, set up to speak the dialect and to reach nothing but the tables that it is given.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use citypro_model::schema::{UTC, timestamp_type};
use datafusion::common::{Result, plan_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::prelude::{SQLOptions, SessionConfig};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use crate::{limits, places, standardise, time};

/// A session that knows the dialect's functions. It has no file formats or table factories, so SQL cannot name a file
/// or a URL. Plan text with [`plan_query`].
pub fn session_state() -> SessionState {
    session_state_with(SessionConfig::new(), Arc::default())
}

/// As [`session_state`], under the caller's settings and memory limit.
pub fn session_state_with(mut config: SessionConfig, runtime: Arc<RuntimeEnv>) -> SessionState {
    config.options_mut().sql_parser.map_string_types_to_utf8view = false;
    config.options_mut().execution.time_zone = UTC.parse().ok();
    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_default_features()
        .with_type_planner(Arc::new(EventTimes));
    *builder.file_formats() = None;
    *builder.table_factories() = None;
    *builder.table_functions() = None;
    let functions = places::functions().into_iter().chain(time::functions());
    builder.scalar_functions().get_or_insert_default().extend(functions.map(Arc::new));
    builder.build()
}

/// Reads one query in the dialect, and refuses any other statement, and a query that is over the [`limits`].
pub fn parse_query(state: &SessionState, sql: &str) -> Result<Statement> {
    limits::check_text(sql)?;
    let mut statement = state.sql_to_statement(sql, &state.config_options().sql_parser.dialect)?;
    let query = match &mut statement {
        Statement::Statement(query) if matches!(**query, ast::Statement::Query(_)) => query,
        _ => return plan_err!("only SELECT is allowed"),
    };
    limits::check_syntax(query)?;
    let outcome = ast::visit_expressions_mut(query.as_mut(), |expr| {
        standardise(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    });
    if let ControlFlow::Break(cause) = outcome {
        return plan_err!("{cause}");
    }
    Ok(statement)
}

/// Plans what [`parse_query`] accepts, unless it would change something.
pub async fn plan_query(state: &SessionState, sql: &str) -> Result<LogicalPlan> {
    let plan = state.statement_to_plan(parse_query(state, sql)?).await?;
    limits::check_plan(&plan)?;
    SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false).verify_plan(&plan)?;
    Ok(plan)
}

/// `TIMESTAMP` is the type of a feed's times. DataFusion's own counts nanoseconds, and so ends in 2262.
#[derive(Debug)]
struct EventTimes;

impl TypePlanner for EventTimes {
    fn plan_type(&self, sql_type: &ast::DataType) -> Result<Option<DataType>> {
        Ok(matches!(sql_type, ast::DataType::Timestamp(..)).then(timestamp_type))
    }
}
