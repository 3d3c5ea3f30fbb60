//! Reports, as JSON or as files.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use citypro_formats::{OutputFormat, RowWriter, WorkbookWriter};
use citypro_model::api::{FilledReport, List, Report, ReportFormat, ReportRequest, ReportTable};
use citypro_model::time::{self, instant};
use citypro_reports::{Filled, FilledTable};
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::alerts::{self, Alerts};
use crate::db::alerts::AlertRecord;
use crate::error::{Error, Result};
use crate::query::{self, Answer, ExportFile, Queries};
use crate::reports;
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_reports)).routes(routes!(fill_report)).routes(routes!(reports_of_alert))
}

/// The reports that read only what is granted to you
#[utoipa::path(get, path = "/reports", tag = "reports", security(("token" = ["operator"]), ("token" = ["analyst"])),
    responses((status = OK, body = List<Report>)))]
async fn list_reports(State(queries): State<Arc<Queries>>, user: User) -> Result<Json<List<Report>>> {
    Ok(Json(List { items: reports::granted(&queries, &user).await? }))
}

/// Those of them that an alert's rule names, with the alert's values as their defaults
#[utoipa::path(get, path = "/alerts/{id}/reports", tag = "reports", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("id" = String, Path)), responses((status = OK, body = List<Report>)))]
async fn reports_of_alert(
    State(alerts): State<Arc<Alerts>>,
    State(queries): State<Arc<Queries>>,
    user: User,
    Path(id): Path<String>,
) -> Result<Json<List<Report>>> {
    let (access, AlertRecord { alert, feeds, .. }) =
        alerts::access_behind(&alerts, &user, &id, "reports", Some("choosing a report")).await?;
    let items = reports::of_alert(&queries, &user, &alert).await?;
    access.at(feeds).give(1, Json(List { items })).await
}

/// Have a report filled, as JSON or a file. An alert supplies its parameters and its purpose
#[utoipa::path(post, path = "/reports/{name}", tag = "reports", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("name" = String, Path)), request_body = ReportRequest, responses((status = OK, body = FilledReport)))]
async fn fill_report(
    State(queries): State<Arc<Queries>>,
    user: User,
    Path(name): Path<String>,
    Body(request): Body<ReportRequest>,
) -> Result<Response> {
    let (stem, format) = (name.clone(), request.format);
    reports::fill(&queries, user, &name, request, move |filled| respond(&stem, filled, format)).await
}

fn respond(name: &str, Filled { title, tables, html }: Filled, format: ReportFormat) -> Result<Response> {
    let notices: Vec<String> = tables.iter().flat_map(|table| table.notices.clone()).collect();
    let (extension, bytes) = match format {
        ReportFormat::Json => {
            let tables = tables.into_iter().map(|FilledTable { name, title, rows, notices }| {
                Ok(ReportTable {
                    name,
                    title,
                    data: query::reply_of(&Answer { schema: rows.schema(), batches: vec![rows], notices })?,
                })
            });
            let tables = tables.collect::<Result<_>>()?;
            return Ok(Json(FilledReport { title, filled_at: instant(time::now()), tables, html }).into_response());
        }
        ReportFormat::Html => ("html", html.into_bytes()),
        ReportFormat::Csv => {
            let mut bytes = Vec::new();
            for (index, table) in tables.iter().enumerate() {
                bytes.extend((index > 0).then_some(b'\n'));
                RowWriter::new(&mut bytes, OutputFormat::Csv).write(&table.rows)?;
            }
            ("csv", bytes)
        }
        ReportFormat::Xlsx => {
            let mut workbook = WorkbookWriter::default();
            for FilledTable { name, rows, notices, .. } in &tables {
                workbook
                    .add_sheet(name, rows.schema_ref(), notices)
                    .and_then(|()| workbook.write(rows))
                    .map_err(Error::invalid)?;
            }
            ("xlsx", workbook.finish().map_err(Error::invalid)?)
        }
    };
    Ok(ExportFile { stem: name.to_owned(), extension, bytes, notices }.into_response())
}
