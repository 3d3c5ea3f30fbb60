//! `edge_offers`: the datasets and reports that each edge last offered.

use citypro_model::dataset::Offers;
use citypro_store::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::Columns;
use super::edges::AgencyEdge;

/// In order of agency and edge.
pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<(AgencyEdge, Offers)>> {
    let sql = "SELECT agency, edge, offers FROM edge_offers JOIN edges ON edges.name = edge ORDER BY agency, edge";
    let offers = |row: AnyRow| {
        Ok((AgencyEdge { agency: row.try_get("agency")?, edge: row.try_get("edge")? }, row.json("offers")?))
    };
    sqlx::query(sql).try_map(offers).fetch_all(connection).await
}

pub async fn of_edge(connection: &mut AnyConnection, edge: &str) -> sqlx::Result<Offers> {
    let query = sqlx::query_scalar("SELECT offers FROM edge_offers WHERE edge = $1").bind(edge);
    Ok(json::from_nullable(query.fetch_optional(connection).await?)?.unwrap_or_default())
}

pub async fn put(connection: &mut AnyConnection, edge: &str, offers: &Offers) -> sqlx::Result<()> {
    let sql = "INSERT INTO edge_offers (edge, offers) VALUES ($1, $2) ON CONFLICT (edge) DO UPDATE SET offers = $2";
    sqlx::query(sql).bind(edge).bind(json::to_text(offers)?).execute(connection).await.map(drop)
}
