//! One person's question, from its grounds to its answer. The API, reports and PostgreSQL's protocol all ask this way.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use citypro_model::api::{Alert, Explanation, Grounds, Read};
use citypro_model::name::mentioned_in;
use citypro_model::question::Asker;
use citypro_sql::{Arguments, federation, on_server};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::Statement;
use futures::TryStreamExt;

use super::blame;
use super::tables::Tables;
use crate::audit::{FeedsSeen, Look};
use crate::error::{ApiError, ApiResult};
use crate::federation::{Asking, Occasion};
use crate::identity::{Role, User};
use crate::{Core, alerts, audit};

#[derive(Clone)]
pub struct Inquiry {
    pub core: Arc<Core>,
    pub user: User,
    pub asker: Asker,
    pub alert: Option<Alert>,
    pub(super) pushes_down: bool,
    /// Is given the feeds that it turns out to read.
    pub(super) seen: FeedsSeen,
}

#[derive(Clone)]
pub struct Sql {
    pub text: String,
    /// If the text is in another dialect, and has been parsed.
    pub parsed: Option<Statement>,
    pub arguments: Arguments,
}

/// The most that an answer may hold.
#[derive(Clone, Copy)]
pub struct Room {
    pub rows: usize,
    pub bytes: usize,
}

pub struct Answer {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
    /// How it is not whole.
    pub notices: Vec<String>,
}

impl Room {
    pub const REPLY: Self = Self { rows: 100_000, bytes: 32 << 20 };
    pub const EXPORT: Self = Self { rows: 5_000_000, bytes: 256 << 20 };
}

impl Answer {
    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }
}

impl Sql {
    pub fn text(text: String) -> Self {
        Self { text, parsed: None, arguments: Arguments::new() }
    }

    pub(super) fn statement(&self, state: &SessionState) -> Result<Statement, DataFusionError> {
        match self.parsed.clone() {
            Some(statement) => citypro_sql::accept_query(statement, &self.arguments),
            None => citypro_sql::parse_query(state, &self.text, &self.arguments),
        }
    }

    fn for_the_log(&self) -> String {
        let arguments = self.arguments.iter().map(|(name, value)| format!("\n-- ${name} = {value}"));
        std::iter::once(self.text.clone()).chain(arguments).collect()
    }
}

impl Inquiry {
    pub async fn open(core: &Arc<Core>, user: User, grounds: &Grounds) -> ApiResult<Self> {
        let mut inquiry = Self::without_reading(core, user);
        if let Some(id) = &grounds.alert {
            inquiry.alert =
                Some(alerts::find(&mut *core.store.pool().acquire().await?, &inquiry.user, id).await?.alert);
        }
        let supplied = inquiry.alert.as_ref().and_then(alerts::supplied_purpose);
        inquiry.asker.purpose = audit::purpose(grounds.purpose.as_deref(), supplied.as_deref())?;
        inquiry.asker.emergency = grounds.emergency;
        Ok(inquiry)
    }

    /// For planning alone. It has no purpose, so every edge would refuse it.
    pub fn without_reading(core: &Arc<Core>, user: User) -> Self {
        let roles = Role::ALL.into_iter().filter(|role| user.has(*role)).collect();
        let asker = Asker { user: user.name.clone(), roles, purpose: String::new(), emergency: false };
        Self { core: core.clone(), user, asker, alert: None, pushes_down: true, seen: FeedsSeen::default() }
    }

    pub fn pushing_down(self, pushes_down: bool) -> Self {
        Self { pushes_down, ..self }
    }

    /// SQL of one's own is for analysts, and for an operator whose alert is still open.
    fn require_sql(&self) -> ApiResult<()> {
        if self.user.has(Role::Analyst) || self.alert.as_ref().and_then(alerts::supplied_purpose).is_some() {
            return Ok(());
        }
        Err(ApiError::Forbidden(
            "only an analyst can query without naming an open `alert` that they are following".into(),
        ))
    }

    fn with_alert(&self, subject: &str) -> String {
        let alert = self.alert.as_ref().map(|alert| format!("\n-- following alert {}", alert.id));
        format!("{subject}{}", alert.unwrap_or_default())
    }

    /// Logs a step on the way to the answer, or after it.
    pub async fn audit(&self, action: &str, subject: &str) -> sqlx::Result<()> {
        let (mut transaction, purpose) = (self.core.store.write().await?, Some(self.asker.purpose.as_str()));
        audit::record(&mut transaction, &self.user.name, action, &self.with_alert(subject), purpose).await?;
        transaction.commit().await
    }

    /// Begins a look, and gives the inquiry that tells it what is read.
    pub fn look(&self, action: &'static str, subject: &str) -> (Look, Self) {
        let look = self.core.look(&self.user.name, action, &self.with_alert(subject), &self.asker.purpose);
        let inquiry = Self { seen: look.feeds.clone(), ..self.clone() };
        (look, inquiry)
    }

    /// Runs the query, and logs it. `finish` runs in the same turn, since spelling out many rows is heavy too.
    pub async fn ask<T: Send + 'static>(
        &self,
        sql: Sql,
        room: Room,
        finish: impl FnOnce(Answer) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        let (look, inquiry) = self.look("query", &sql.for_the_log());
        let named = mentioned_in(&sql.text);
        let answering = async move {
            let answer = inquiry.answer(&sql, room).await?;
            let rows = answer.rows();
            Ok((finish(answer)?, rows))
        };
        look.disclose(async {
            if let Err(refusal) = self.require_sql() {
                let feeds: Vec<String> =
                    sqlx::query_scalar("SELECT name FROM feeds").fetch_all(self.core.store.pool()).await?;
                look.feeds.add(feeds.iter().filter(|feed| named.contains(&feed.to_lowercase())));
                return Err(refusal);
            }
            self.core.in_turn(answering).await
        })
        .await
    }

    /// It must be in a turn, and part of a [look](Self::look).
    pub async fn answer(&self, sql: &Sql, room: Room) -> ApiResult<Answer> {
        let occasion = on_server(Occasion::of(self, &sql.for_the_log())).await?;
        let asking = Arc::new(Asking::new(self, occasion.clone()));
        let mut tables = Tables::new(self, asking.clone())?;
        let (mut state, plan) = tables.plan(sql).await?;
        state.execution_props_mut().query_execution_start_time = Some(occasion.now);
        let plan = LogicalPlanBuilder::from(plan).limit(0, Some(room.rows + 1)).and_then(LogicalPlanBuilder::build);
        let on_rows = |error: DataFusionError| {
            if matches!(error.find_root(), DataFusionError::ArrowError(..) | DataFusionError::Execution(_)) {
                self.seen.note_quoted();
            }
            blame(error)
        };
        let mut batches = federation::execute(&state, &plan.map_err(blame)?).await.map_err(on_rows)?;
        let mut answer = Answer { schema: batches.schema(), batches: Vec::new(), notices: Vec::new() };
        let (mut rows, mut bytes) = (0, 0);
        while let Some(batch) = batches.try_next().await.map_err(on_rows)? {
            let size: usize =
                batch.columns().iter().filter_map(|column| column.to_data().get_slice_memory_size().ok()).sum();
            let fitting = (room.rows - rows).min((room.bytes - bytes).saturating_mul(batch.num_rows()) / size.max(1));
            answer.batches.push(batch.slice(0, fitting.min(batch.num_rows())));
            if fitting < batch.num_rows() {
                answer.notices.push(format!("Only the first {} rows fit in one answer.", rows + fitting));
                break;
            }
            (rows, bytes) = (rows + batch.num_rows(), (bytes + size).min(room.bytes));
        }
        answer.notices.extend(asking.notices());
        Ok(answer)
    }

    /// Gives the plan's columns, and the feeds and datasets that it reads. It must be in a turn.
    pub async fn describe(&self, sql: &Sql) -> ApiResult<(SchemaRef, Vec<String>)> {
        let mut tables = Tables::new(self, Arc::new(Asking::new(self, Occasion::default())))?;
        let (state, plan) = tables.plan(sql).await?;
        Ok((state.optimize(&plan).map_err(blame)?.schema().inner().clone(), tables.grants_used()))
    }

    pub(super) async fn explain(&self, sql: Sql) -> ApiResult<Explanation> {
        let mut tables = Tables::new(self, Arc::new(Asking::new(self, Occasion::default())))?;
        let (state, plan) = tables.plan(&sql).await?;
        let federation::Explained { plan, requests } = federation::explain(&state, &plan).await.map_err(blame)?;
        let mut reads = Vec::new();
        for federation::Request { table, selection, keys } in requests {
            let by_keys = format!(
                ", for the join's values of {}, if there are at most {}",
                keys.join(" and "),
                federation::MAX_KEYS
            );
            let work = format!("{selection}{}", if keys.is_empty() { "" } else { &by_keys });
            reads.push(Read { edge: tables.edge_of(&table), table, work });
        }
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && tables.edge_of(&scan.table_name.to_string()).is_none()
            {
                let columns = Vec::from_iter(scan.projected_schema.fields().iter().map(|field| field.name().as_str()));
                let work = if columns.is_empty() { "the number of rows".into() } else { columns.join(", ") };
                reads.push(Read { table: scan.table_name.to_string(), edge: None, work });
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Explanation { reads, plan: plan.display_indent().to_string() })
    }
}
