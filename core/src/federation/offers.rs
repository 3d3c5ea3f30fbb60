//! The datasets and reports that edges offer. People know each as `AGENCY.NAME`.

use citypro_model::api::Report;
use citypro_model::dataset::{DatasetOffer, Offers};
use citypro_model::name;
use citypro_store::json;
use sqlx::AnyConnection;

use crate::audit;
use crate::error::{ApiError, ApiResult};
use crate::query::RESERVED_SCHEMAS;

#[derive(Debug, Clone)]
pub struct Whereabouts {
    pub agency: String,
    pub edge: String,
}

pub struct Dataset {
    pub at: Whereabouts,
    pub offer: DatasetOffer,
}

impl Dataset {
    pub fn name(&self) -> String {
        format!("{}.{}", self.at.agency, self.offer.name)
    }
}

async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<(Whereabouts, Offers)>> {
    let sql = "SELECT agency, edge, offers FROM edge_offers JOIN edges ON edges.name = edge ORDER BY agency, edge";
    let rows: Vec<(String, String, String)> = sqlx::query_as(sql).fetch_all(connection).await?;
    rows.into_iter()
        .map(|(agency, edge, offers)| Ok((Whereabouts { agency, edge }, json::from_text(&offers)?)))
        .collect()
}

pub async fn datasets(connection: &mut AnyConnection) -> sqlx::Result<Vec<Dataset>> {
    let of_edge = |(at, offers): (Whereabouts, Offers)| {
        offers.datasets.into_iter().map(move |offer| Dataset { at: at.clone(), offer })
    };
    Ok(all(connection).await?.into_iter().flat_map(of_edge).collect())
}

/// SQL ignores case.
pub async fn dataset(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Option<Dataset>> {
    Ok(datasets(connection).await?.into_iter().find(|dataset| dataset.name().eq_ignore_ascii_case(name)))
}

pub async fn reports(connection: &mut AnyConnection) -> sqlx::Result<Vec<(Whereabouts, Report)>> {
    let mut reports = Vec::new();
    for (at, offers) in all(connection).await? {
        for report in offers.reports {
            let is_read =
                |offer: &&DatasetOffer| report.reads.iter().any(|read| read.eq_ignore_ascii_case(&offer.name));
            let read = || offers.datasets.iter().filter(is_read);
            let mut terms = Vec::new();
            for term in read().flat_map(|offer| offer.policy.terms()) {
                terms.extend(Some(term).filter(|term| !terms.contains(term)));
            }
            let reads = read().map(|offer| format!("{}.{}", at.agency, offer.name)).collect();
            let (name, agency) = (format!("{}.{}", at.agency, report.name), Some(at.agency.clone()));
            reports.push((at.clone(), Report { name, agency, reads, terms, ..report }));
        }
    }
    Ok(reports)
}

pub async fn is_current(connection: &mut AnyConnection, edge: &str, offers: &Offers) -> sqlx::Result<bool> {
    let query = sqlx::query_scalar("SELECT offers FROM edge_offers WHERE edge = $1").bind(edge);
    Ok(json::from_nullable::<Offers>(query.fetch_optional(connection).await?)?.unwrap_or_default() == *offers)
}

/// Replaces all that the edge offers. `connection` must be in a transaction.
pub async fn put(connection: &mut AnyConnection, actor: &str, at: &Whereabouts, offers: &Offers) -> ApiResult<()> {
    if is_current(connection, &at.edge, offers).await? {
        return Ok(());
    }
    let names_of = |offers: &Offers| {
        let datasets = offers.datasets.iter().map(|dataset| ("a dataset", dataset.name.to_lowercase()));
        Vec::from_iter(datasets.chain(offers.reports.iter().map(|report| ("a report", report.name.to_lowercase()))))
    };
    let names = names_of(offers);
    if !names.is_empty() && RESERVED_SCHEMAS.iter().any(|reserved| reserved.eq_ignore_ascii_case(&at.agency)) {
        return Err(ApiError::invalid(format!(
            "an agency named `{}` can offer nothing, since SQL keeps that name",
            at.agency
        )));
    }
    names.iter().try_for_each(|(kind, wanted)| name::check(kind, wanted)).map_err(ApiError::invalid)?;
    for (other, theirs) in all(connection).await? {
        let is_sibling = other.agency.eq_ignore_ascii_case(&at.agency) && other.edge != at.edge;
        if let Some((kind, name)) = names_of(&theirs).into_iter().find(|name| is_sibling && names.contains(name)) {
            return Err(ApiError::Conflict(format!("edge `{}` already offers {kind} named `{name}`", other.edge)));
        }
    }
    let sql = "INSERT INTO edge_offers (edge, offers) VALUES ($1, $2) ON CONFLICT (edge) DO UPDATE SET offers = $2";
    let text = json::to_text(offers)?;
    sqlx::query(sql).bind(&at.edge).bind(&text).execute(&mut *connection).await?;
    Ok(audit::record(connection, actor, "set datasets", &format!("{}: {text}", at.edge), None).await?)
}
