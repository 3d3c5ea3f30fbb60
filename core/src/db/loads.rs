//! `feed_loads` and `load_orders`: the files that edges have read, and what they have been told to do with them.

use citypro_model::api::{EdgeLoads, LoadOrder, OrderOutcome};
use citypro_model::time::instant;
use citypro_store::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, has_changed, storable};

/// Of the orders that have ended, for each feed and edge.
const ORDERS_KEPT: i64 = 20;

/// One for each of the feed's edges, in order of name, whether or not it has reported any.
pub async fn of_feed(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Vec<EdgeLoads>> {
    let sql = "SELECT e.edge, l.loads FROM feed_edges e LEFT JOIN feed_loads l ON l.feed = e.feed AND l.edge = e.edge
               WHERE e.feed = $1 ORDER BY e.edge";
    let loads =
        |row: AnyRow| Ok(EdgeLoads { edge: row.try_get("edge")?, ..row.nullable_json("loads")?.unwrap_or_default() });
    sqlx::query(sql).bind(feed).try_map(loads).fetch_all(connection).await
}

pub async fn set(connection: &mut AnyConnection, feed: &str, edge: &str, loads: &EdgeLoads) -> sqlx::Result<()> {
    let sql =
        "INSERT INTO feed_loads (feed, edge, loads) SELECT feed, edge, $3 FROM feed_edges WHERE feed = $1 AND edge = $2
               ON CONFLICT (feed, edge) DO UPDATE SET loads = excluded.loads";
    sqlx::query(sql).bind(feed).bind(edge).bind(json::to_text(loads)?).execute(connection).await.map(drop)
}

fn order(row: &AnyRow) -> sqlx::Result<LoadOrder> {
    Ok(LoadOrder {
        id: row.try_get("id")?,
        edge: row.try_get("edge")?,
        action: row.word("action")?,
        load: row.try_get::<Option<i64>, _>("load_number")?.map(i64::cast_unsigned),
        file: row.try_get("file")?,
        by: row.try_get("ordered_by")?,
        at: instant(row.try_get("ordered_at")?),
        outcome: row.nullable_json("outcome")?,
    })
}

/// Newest first.
pub async fn orders(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Vec<LoadOrder>> {
    let query = sqlx::query("SELECT * FROM load_orders WHERE feed = $1 ORDER BY ordered_at DESC").bind(feed);
    query.try_map(|row| order(&row)).fetch_all(connection).await
}

/// Oldest first, each with its feed.
pub async fn waiting_for(connection: &mut AnyConnection, edge: &str) -> sqlx::Result<Vec<(String, LoadOrder)>> {
    let query = sqlx::query("SELECT * FROM load_orders WHERE edge = $1 AND outcome IS NULL ORDER BY ordered_at");
    query.bind(edge).try_map(|row: AnyRow| Ok((row.try_get("feed")?, order(&row)?))).fetch_all(connection).await
}

/// It also drops the oldest of those that have ended.
pub async fn add_order(connection: &mut AnyConnection, feed: &str, order: &LoadOrder) -> sqlx::Result<()> {
    let sql = "DELETE FROM load_orders WHERE feed = $1 AND edge = $2 AND outcome IS NOT NULL AND id NOT IN
               (SELECT id FROM load_orders WHERE feed = $1 AND edge = $2 ORDER BY ordered_at DESC LIMIT $3)";
    sqlx::query(sql).bind(feed).bind(&order.edge).bind(ORDERS_KEPT).execute(&mut *connection).await?;
    let sql = "INSERT INTO load_orders (id, feed, edge, action, load_number, file, ordered_by, ordered_at)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
    let insert = sqlx::query(sql).bind(&order.id).bind(feed).bind(&order.edge).bind(json::to_word(&order.action)?);
    let insert = insert.bind(order.load.map(u64::cast_signed)).bind(order.file.as_deref().map(storable));
    insert.bind(&order.by).bind(order.at.timestamp_micros()).execute(connection).await.map(drop)
}

/// False if it has one already.
pub async fn set_outcome(connection: &mut AnyConnection, id: &str, outcome: &OrderOutcome) -> sqlx::Result<bool> {
    let update = sqlx::query("UPDATE load_orders SET outcome = $2 WHERE id = $1 AND outcome IS NULL");
    update.bind(id).bind(json::to_text(outcome)?).execute(connection).await.map(has_changed)
}
