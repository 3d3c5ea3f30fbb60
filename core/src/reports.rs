//! Reports: an agency's are filled by its edge, and those on stored feeds by the core.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use citypro_model::api::{Alert, Report, ReportLink, ReportRequest};
use citypro_model::contract::FieldType;
use citypro_model::question::{Ask, Content};
use citypro_model::time::{self, instant};
use citypro_reports::{Filled, FilledTable, MAX_TABLE_ROWS, Template};
use futures::TryStreamExt;

use crate::db;
use crate::db::data_requests::QueryRun;
use crate::db::edges::AgencyEdge;
use crate::error::{Error, Result};
use crate::federation::AgencyFault;
use crate::query::{self, AnswerLimit, Inquiry, Queries, Sql};
use crate::registry::offers;
use crate::user::User;

const MAX_REPORT_BYTES: usize = 64 << 20;

type Values = BTreeMap<String, String>;

enum Filler {
    Edge(AgencyEdge),
    Queries(Box<Template>),
}

/// Each report, and whether all that it reads is granted to the user.
async fn all(queries: &Queries, user: &User) -> Result<Vec<(Report, Filler, bool)>> {
    let at_edges = offers::reports(&mut *queries.store.reader().await?).await?;
    let at_edges = at_edges.into_iter().map(|(at, report)| (report, Filler::Edge(at)));
    let city = queries.city.current();
    let own =
        city.reports.iter().map(|template| (template.summary().clone(), Filler::Queries(template.clone().into())));
    let tables = query::list_tables(queries, user).await?;
    let tables = [tables, query::list_by_present_name(queries, user).await?].concat();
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

async fn links_of(queries: &Queries, alert: &Alert) -> sqlx::Result<Vec<ReportLink>> {
    let settings = db::rules::settings(&mut *queries.store.reader().await?, &alert.rule).await?;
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

async fn from_edge(inquiry: &Inquiry, at: AgencyEdge, name: &str, parameters: Values) -> Result<Filled> {
    let (zone, client) = (inquiry.queries.city.zone(), inquiry.agency_client(QueryRun::default()));
    let name = name.rsplit('.').next().unwrap_or(name).to_owned();
    let mut parts = client.ask(at, Ask::Report { name, parameters, timezone: zone });
    let (mut filled, mut heading, mut bytes) =
        (Filled { title: String::new(), tables: Vec::new(), html: String::new() }, None, 0);
    let blame =
        |error: anyhow::Error| error.downcast::<AgencyFault>().map_or_else(Error::from, |fault| fault.to_error());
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
            return Err(Error::TooLarge(format!("the report is over the limit of {} MiB", MAX_REPORT_BYTES >> 20)));
        }
    }
    Ok(filled)
}

async fn from_stored_feeds(inquiry: Inquiry, template: Box<Template>, values: Values) -> Result<Filled> {
    let (city, mut tables) = (&inquiry.queries.city, Vec::new());
    let arguments = template.arguments(&values, city.zone()).map_err(Error::invalid)?;
    for query in template.queries() {
        let sql = Sql { arguments: arguments.clone(), ..Sql::text(query.sql.clone()) };
        let answer = inquiry.answer(&sql, AnswerLimit { rows: MAX_TABLE_ROWS, ..AnswerLimit::REPLY }).await?;
        tables.push(FilledTable::new(query, &concat_batches(&answer.schema, &answer.batches)?, answer.notices));
    }
    let (user, purpose, at) = (&inquiry.user.name, &inquiry.asker.purpose, instant(time::now()));
    let context = citypro_reports::ReportContext {
        user,
        purpose,
        filled_by: &city.name(),
        at,
        zone: city.zone(),
        arguments: &arguments,
    };
    Ok(template.fill(tables, &context)?)
}

/// Those that read only what is granted to the user.
pub async fn granted(queries: &Queries, user: &User) -> Result<Vec<Report>> {
    Ok(all(queries, user)
        .await?
        .into_iter()
        .filter(|(.., is_granted)| *is_granted)
        .map(|(report, ..)| report)
        .collect())
}

/// Those of them that the alert's rule names, with the alert's values as their defaults.
pub async fn of_alert(queries: &Queries, user: &User, alert: &Alert) -> Result<Vec<Report>> {
    let links = links_of(queries, alert).await?;
    let mut items = granted(queries, user).await?;
    items.retain(|report| links.iter().any(|link| link.report == report.name));
    for report in &mut items {
        let mut values = values_from(alert, &links, report);
        for parameter in &mut report.parameters {
            parameter.default = values.remove(&parameter.name).or(parameter.default.take());
        }
    }
    Ok(items)
}

/// `finish` runs away from the server's threads, and before the access is logged.
pub async fn fill<T: Send + 'static>(
    queries: &Arc<Queries>,
    user: User,
    name: &str,
    request: ReportRequest,
    finish: impl FnOnce(Filled) -> Result<T> + Send + 'static,
) -> Result<T> {
    let found = all(queries, &user).await?.into_iter().find(|(report, ..)| report.name == name);
    let (report, filler, is_granted) = found.ok_or_else(|| Error::NotFound(format!("there is no report {name:?}")))?;
    let (inquiry, mut values) = (Inquiry::open(queries, user, &request.grounds()).await?, Values::new());
    if let Some(alert) = &inquiry.alert {
        values = values_from(alert, &links_of(queries, alert).await?, &report);
    }
    values.extend(request.parameters.into_iter().map(|(name, value)| (name, value.display())));
    let subject = format!("{name} as {:?}, with {}", request.format, serde_json::to_string(&values)?);
    let (access, inquiry) = inquiry.begin_access("report", &subject);
    // One that the core fills says for itself what it reads, through any view.
    if !is_granted || matches!(filler, Filler::Edge(_)) {
        access.feeds.add(report.reads.iter().map(|read| read.strip_prefix("stored.").unwrap_or(read)));
    }
    let filling = async {
        let filled = match filler {
            _ if !is_granted => {
                return Err(Error::Forbidden(format!("this report needs grants of {}", report.reads.join(", "))));
            }
            Filler::Edge(at) => from_edge(&inquiry, at, name, values).await?,
            Filler::Queries(template) => queries.run(from_stored_feeds(inquiry, template, values)).await?,
        };
        let rows = filled.tables.iter().map(|table| table.rows.num_rows()).sum();
        Ok((citypro_runtime::blocking(move || finish(filled)).await?, rows))
    };
    access.disclose(filling).await
}
