//! Reports: an agency's are filled by its edge, and those on stored feeds by the core.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use axum::Json;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use citypro_formats::{OutputFormat, RowWriter, WorkbookWriter};
use citypro_model::api::{
    Alert, FilledReport, List, Report, ReportFormat, ReportLink, ReportRequest, ReportTable, RuleSettings,
};
use citypro_model::contract::FieldType;
use citypro_model::name;
use citypro_model::question::{Ask, Content};
use citypro_model::time::{self, instant};
use citypro_reports::{Filled, FilledTable, MAX_TABLE_ROWS, Template};
use citypro_store::json;
use futures::TryStreamExt;
use utoipa_axum::routes;

use super::offers::{self, Whereabouts};
use super::{AgencyFault, Asking, Occasion};
use crate::alerts::Record;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes};
use crate::identity::User;
use crate::query::{self, Answer, Inquiry, Room, Sql};
use crate::{Core, alerts};

const MAX_REPORT_BYTES: usize = 64 << 20;

type Values = BTreeMap<String, String>;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_reports)).routes(routes!(fill_report)).routes(routes!(reports_of_alert))
}

enum Filler {
    Edge(Whereabouts),
    Core(Box<Template>),
}

/// Each report, and whether all that it reads is granted to the user.
async fn all(core: &Core, user: &User) -> ApiResult<Vec<(Report, Filler, bool)>> {
    let at_edges = offers::reports(&mut *core.store.pool().acquire().await?).await?;
    let at_edges = at_edges.into_iter().map(|(at, report)| (report, Filler::Edge(at)));
    let own =
        core.city.reports.iter().map(|template| (template.summary().clone(), Filler::Core(template.clone().into())));
    let tables = query::list_tables(core, user).await?;
    let is_readable = |read: &String| {
        let read = read.strip_prefix("stored.").unwrap_or(read);
        tables.iter().any(|table| table.readable && table.name.eq_ignore_ascii_case(read))
    };
    let judged = at_edges.chain(own).map(|(report, filler)| {
        let is_granted = report.reads.iter().all(is_readable);
        (report, filler, is_granted)
    });
    Ok(judged.collect())
}

/// The report itself may not be on offer yet, so only the rule's side can be checked.
pub fn check_links(links: &[ReportLink], columns: &[String]) -> Result<(), String> {
    let named = links.iter().flat_map(|link| link.parameters.values().map(move |column| (&link.report, column)));
    named.into_iter().find(|(_, column)| !columns.contains(column)).map_or(Ok(()), |(report, column)| {
        let hint = name::did_you_mean(column, columns.iter().map(String::as_str));
        Err(format!("report `{report}` takes `{column}`, which the rule does not give{hint}"))
    })
}

async fn links_of(core: &Core, alert: &Alert) -> sqlx::Result<Vec<ReportLink>> {
    let query = sqlx::query_scalar("SELECT settings FROM rules WHERE live_name = $1").bind(&alert.rule);
    let settings: Option<RuleSettings> = json::from_nullable(query.fetch_optional(core.store.pool()).await?)?;
    Ok(settings.map(|settings| settings.reports).unwrap_or_default())
}

fn values_from(alert: &Alert, links: &[ReportLink], report: &Report) -> Values {
    let (row, link) = (alert.data.members(), links.iter().find(|link| link.report == report.name));
    let values = report.parameters.iter().filter_map(|parameter| {
        let column = link.and_then(|link| link.parameters.get(&parameter.name)).unwrap_or(&parameter.name);
        let own = row.iter().find(|(name, _)| name == column).map(|(_, value)| value.display());
        let implied = || match parameter.kind {
            FieldType::Point => alert.place.map(|place| format!("POINT ({} {})", place.lon, place.lat)),
            FieldType::Timestamp => Some(alert.time.to_rfc3339()),
            _ => None,
        };
        Some((parameter.name.clone(), own.or_else(|| implied().filter(|_| parameter.default.is_none()))?))
    });
    values.collect()
}

async fn from_edge(inquiry: &Inquiry, at: Whereabouts, name: &str, parameters: Values) -> ApiResult<Filled> {
    let (zone, asking) = (inquiry.core.city.zone(), Arc::new(Asking::new(inquiry, Occasion::default())));
    let name = name.rsplit('.').next().unwrap_or(name).to_owned();
    let mut parts = asking.ask(at, Ask::Report { name, parameters, timezone: zone });
    let (mut filled, mut heading, mut bytes) =
        (Filled { title: String::new(), tables: Vec::new(), html: String::new() }, None, 0);
    let blame = |error: anyhow::Error| {
        error.downcast::<AgencyFault>().map_or_else(ApiError::from, |fault| fault.to_api_error())
    };
    while let Some(said) = parts.try_next().await.map_err(blame)? {
        bytes += said.1.as_ref().map_or(0, RecordBatch::get_array_memory_size);
        match said {
            (Content::Table { name, title, notices }, _) => heading = Some((name, title, notices)),
            (_, Some(rows)) if let Some((name, title, notices)) = heading.take() => {
                filled.tables.push(FilledTable { name, title, rows, notices })
            }
            (_, Some(rows)) => {
                let table = filled.tables.last_mut().context("an edge sent rows of no table")?;
                table.rows = concat_batches(rows.schema_ref(), [&table.rows, &rows])?;
            }
            (Content::Page { title, html }, _) => (filled.title, filled.html) = (title, filled.html + &html),
            _ => {}
        }
        if bytes + filled.html.len() > MAX_REPORT_BYTES {
            return Err(ApiError::TooLarge(format!("the report is over the limit of {} MiB", MAX_REPORT_BYTES >> 20)));
        }
    }
    Ok(filled)
}

async fn from_stored_feeds(inquiry: Inquiry, template: Box<Template>, values: Values) -> ApiResult<Filled> {
    let (city, mut tables) = (&inquiry.core.city, Vec::new());
    let arguments = template.arguments(&values, city.zone()).map_err(ApiError::invalid)?;
    for query in template.queries() {
        let sql = Sql { arguments: arguments.clone(), ..Sql::text(query.sql.clone()) };
        let answer = inquiry.answer(&sql, Room { rows: MAX_TABLE_ROWS, ..Room::REPLY }).await?;
        tables.push(FilledTable::new(query, &concat_batches(&answer.schema, &answer.batches)?, answer.notices));
    }
    let (user, purpose, at) = (&inquiry.user.name, &inquiry.asker.purpose, instant(time::now()));
    let occasion = citypro_reports::ReportContext {
        user,
        purpose,
        filled_by: &city.name(),
        at,
        zone: city.zone(),
        arguments: &arguments,
    };
    Ok(template.fill(tables, &occasion)?)
}

fn respond(name: &str, Filled { title, tables, html }: Filled, format: ReportFormat) -> ApiResult<Response> {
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
            let tables = tables.collect::<ApiResult<_>>()?;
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
                    .map_err(ApiError::invalid)?;
            }
            ("xlsx", workbook.finish().map_err(ApiError::invalid)?)
        }
    };
    Ok(query::as_file(name, extension, bytes, &notices))
}

/// The reports that read only what is granted to you
#[utoipa::path(get, path = "/reports", tag = "reports", security(("token" = ["operator"]), ("token" = ["analyst"])),
    responses((status = OK, body = List<Report>)))]
async fn list_reports(State(core): State<Arc<Core>>, user: User) -> ApiResult<Json<List<Report>>> {
    let granted = all(&core, &user).await?.into_iter().filter(|(.., is_granted)| *is_granted);
    Ok(Json(List { items: granted.map(|(report, ..)| report).collect() }))
}

/// Those of them that an alert's rule names, with the alert's values as their defaults
#[utoipa::path(get, path = "/alerts/{id}/reports", tag = "reports", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("id" = String, Path)), responses((status = OK, body = List<Report>)))]
async fn reports_of_alert(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
) -> ApiResult<Json<List<Report>>> {
    let (look, Record { alert, feeds, .. }) =
        alerts::look_behind(&core, &user, &id, "reports", Some("choosing a report")).await?;
    let (links, Json(List { mut items })) =
        (links_of(&core, &alert).await?, list_reports(State(core.clone()), user).await?);
    items.retain(|report| links.iter().any(|link| link.report == report.name));
    for report in &mut items {
        let mut values = values_from(&alert, &links, report);
        for parameter in &mut report.parameters {
            parameter.default = values.remove(&parameter.name).or(parameter.default.take());
        }
    }
    look.at(feeds).give(1, Json(List { items })).await
}

/// Have a report filled, as JSON or a file. An alert supplies its parameters and its purpose
#[utoipa::path(post, path = "/reports/{name}", tag = "reports", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("name" = String, Path)), request_body = ReportRequest, responses((status = OK, body = FilledReport)))]
async fn fill_report(
    State(core): State<Arc<Core>>,
    user: User,
    Path(name): Path<String>,
    Body(request): Body<ReportRequest>,
) -> ApiResult<Response> {
    let found = all(&core, &user).await?.into_iter().find(|(report, ..)| report.name == name);
    let (report, filler, is_granted) =
        found.ok_or_else(|| ApiError::NotFound(format!("there is no report {name:?}; /api/v1/reports lists them")))?;
    let (inquiry, mut values) = (Inquiry::open(&core, user, &request.grounds()).await?, Values::new());
    if let Some(alert) = &inquiry.alert {
        values = values_from(alert, &links_of(&core, alert).await?, &report);
    }
    values.extend(request.parameters.into_iter().map(|(name, value)| (name, value.display())));
    let subject = format!("{name} as {:?}, with {}", request.format, serde_json::to_string(&values)?);
    let (look, inquiry) = inquiry.look("report", &subject);
    // One that the core fills says for itself what it reads, through any view.
    if !is_granted || matches!(filler, Filler::Edge(_)) {
        look.feeds.add(report.reads.iter().map(|read| read.strip_prefix("stored.").unwrap_or(read)));
    }
    let filling = async {
        let filled = match filler {
            _ if !is_granted => {
                return Err(ApiError::Forbidden(format!("this report needs grants of {}", report.reads.join(", "))));
            }
            Filler::Edge(at) => from_edge(&inquiry, at, &name, values).await?,
            Filler::Core(template) => core.in_turn(from_stored_feeds(inquiry, template, values)).await?,
        };
        let rows = filled.tables.iter().map(|table| table.rows.num_rows()).sum();
        Ok((citypro_runtime::blocking(move || respond(&name, filled, request.format)).await?, rows))
    };
    look.disclose(filling).await
}
