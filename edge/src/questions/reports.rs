//! Fills the agency's own reports. Their SQL runs here, and reads datasets under the same policy as any question.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use chrono_tz::Tz;
use citypro_model::question::{Asker, Content, Refusal};
use citypro_model::report::ReportQuery;
use citypro_model::selection::Selection;
use citypro_model::time::{self, instant};
use citypro_reports::{Filled, FilledTable, MAX_TABLE_ROWS, ReportContext};
use citypro_sql::federation::{self, DatasetReader, RemoteTable};
use citypro_sql::{Arguments, pseudonyms};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlanBuilder;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::reply::{Piece, Pieces, give};
use super::{QuestionServer, Stop, rows};
use crate::datasets::{Dataset, Losses, MEMORY_BYTES};

/// Fits a part even if JSON must escape every character.
const PAGE_PIECE_BYTES: usize = 128 << 10;

pub async fn fill(
    question_server: &QuestionServer,
    name: &str,
    given: &BTreeMap<String, String>,
    zone: Tz,
    asker: &Asker,
) -> Result<Filled, Stop> {
    let template = question_server.report(name)?;
    let arguments = template.arguments(given, zone).map_err(|cause| Refusal::Invalid(cause.to_string()))?;
    let mut tables = Vec::new();
    for query in template.queries() {
        tables.push(run(question_server, query, &arguments, zone).await.map_err(|error| match error.find_root() {
            DataFusionError::External(cause) if let Some(refusal) = cause.downcast_ref::<Refusal>() => {
                refusal.clone().into()
            }
            // Planning has read no rows, so its complaint is safe to pass on.
            DataFusionError::Plan(cause) => Refusal::Invalid(format!("its query `{}`: {cause}", query.name)).into(),
            DataFusionError::ResourcesExhausted(_) => {
                let limit = MEMORY_BYTES >> 20;
                Refusal::Policy(format!("its query `{}` needs more than {limit} MiB of memory; narrow it", query.name))
                    .into()
            }
            _ => Stop::from(error),
        })?);
    }
    let Asker { user, purpose, .. } = asker;
    let context = ReportContext {
        user,
        purpose,
        filled_by: &question_server.edge,
        at: instant(time::now()),
        zone,
        arguments: &arguments,
    };
    Ok(template.fill(tables, &context)?)
}

async fn run(
    question_server: &QuestionServer,
    query: &ReportQuery,
    arguments: &Arguments,
    zone: Tz,
) -> Result<FilledTable, DataFusionError> {
    let context = citypro_sql::query_context(zone, MEMORY_BYTES)?;
    let (mut readers, mut kinds) = (Vec::new(), HashMap::new());
    for dataset in &question_server.datasets {
        let (name, reader) = (dataset.offer.name.to_lowercase(), Arc::new(Reader(dataset.clone(), Losses::default())));
        context
            .register_table(name.as_str(), Arc::new(RemoteTable::new(&dataset.offer, zone, reader.clone(), true)))?;
        kinds.insert(name, pseudonyms::kinds_of_feed(&dataset.offer.contract()));
        readers.push(reader);
    }
    let state = context.state();
    let plan = citypro_sql::plan_statement(&state, citypro_sql::parse_query(&state, &query.sql, arguments)?).await?;
    pseudonyms::check_query(&plan, kinds)?;
    let plan = LogicalPlanBuilder::from(plan).limit(0, Some(MAX_TABLE_ROWS + 1))?.build()?;
    let batches = federation::execute(&state, &plan).await?;
    let rows = concat_batches(&batches.schema(), &batches.try_collect::<Vec<_>>().await?)?;
    let notices = readers.iter().flat_map(|reader| {
        let Reader(dataset, losses) = &**reader;
        losses.notices().into_iter().map(|notice| format!("`{}` {notice}.", dataset.offer.name))
    });
    Ok(FilledTable::new(query, &rows, notices.collect()))
}

struct Reader(Arc<Dataset>, Losses);

impl DatasetReader for Reader {
    fn read(&self, selection: Selection) -> BoxStream<'static, Result<RecordBatch, DataFusionError>> {
        let (dataset, losses) = (self.0.clone(), self.1.clone());
        let failed = |error: anyhow::Error| DataFusionError::External(error.into());
        let reading = async move {
            rows::admit(&dataset, &selection).map_err(|refusal| DataFusionError::External(refusal.into()))?;
            rows::capped(&dataset, &selection, &losses).await.map(|batches| batches.map_err(failed)).map_err(failed)
        };
        stream::once(reading).try_flatten().boxed()
    }
}

pub async fn send(Filled { title, tables, html }: Filled, pieces: &Pieces) -> Result<(), Stop> {
    for FilledTable { name, title, rows, notices } in tables {
        give(pieces, Piece::Said(Content::Table { name, title, notices })).await?;
        give(pieces, Piece::Rows(rows)).await?;
    }
    let mut rest = html.as_str();
    while !rest.is_empty() {
        let (html, after) = rest.split_at(rest.floor_char_boundary(PAGE_PIECE_BYTES));
        give(pieces, Piece::Said(Content::Page { title: title.clone(), html: html.to_owned() })).await?;
        rest = after;
    }
    Ok(())
}
