//! `superseded_generations` and `missing_rows`: which of its edges' rows a feed has had, beyond its position.

use std::collections::BTreeMap;

use citypro_model::link::MissingRows;
use citypro_model::time::{self, Watermark};
use citypro_store::bulk;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::Columns;

/// How far the core has read a generation that a later one has replaced.
#[derive(Clone, Copy, PartialEq)]
pub struct Superseded {
    pub next_sequence: u64,
    /// By the edge's clock.
    pub at: Watermark,
}

/// By edge and generation.
pub type Generations = BTreeMap<(String, u64), Superseded>;

#[derive(Clone)]
pub struct MissingRange {
    pub edge: String,
    pub rows: MissingRows,
    pub found_at: i64,
}

fn missing_range(row: &AnyRow) -> sqlx::Result<MissingRange> {
    let sequences = row.unsigned("first_sequence")?..row.unsigned("end_sequence")?;
    Ok(MissingRange {
        edge: row.try_get("edge")?,
        rows: MissingRows { generation: row.unsigned("generation")?, sequences },
        found_at: row.try_get("found_at")?,
    })
}

pub async fn superseded(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Generations> {
    let generation = |row: AnyRow| {
        let superseded = Superseded {
            next_sequence: row.unsigned("next_sequence")?,
            at: Watermark::at(row.try_get("superseded_at")?),
        };
        Ok(((row.try_get("edge")?, row.unsigned("generation")?), superseded))
    };
    let query = sqlx::query("SELECT * FROM superseded_generations WHERE feed = $1").bind(feed);
    query.try_map(generation).fetch_all(connection).await.map(Generations::from_iter)
}

/// Nothing unless that generation has been superseded.
pub async fn next_sequence(
    connection: &mut AnyConnection,
    feed: &str,
    edge: &str,
    generation: u64,
) -> sqlx::Result<Option<u64>> {
    let sql = "SELECT next_sequence FROM superseded_generations WHERE feed = $1 AND edge = $2 AND generation = $3";
    let query = sqlx::query_scalar(sql).bind(feed).bind(edge).bind(generation.cast_signed());
    Ok(query.fetch_optional(connection).await?.map(i64::cast_unsigned))
}

pub async fn save_superseded(connection: &mut AnyConnection, feed: &str, changed: Generations) -> sqlx::Result<()> {
    let sql = "INSERT INTO superseded_generations (feed, edge, generation, next_sequence, superseded_at) VALUES {rows}
               ON CONFLICT (feed, edge, generation) DO UPDATE SET next_sequence = excluded.next_sequence";
    bulk::execute(connection, sql, 5, &Vec::from_iter(changed), |row, ((edge, generation), own)| {
        row.bind(feed)
            .bind(edge)
            .bind(generation.cast_signed())
            .bind(own.next_sequence.cast_signed())
            .bind(own.at.micros())
    })
    .await
}

pub async fn missing(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Vec<MissingRange>> {
    let query = sqlx::query("SELECT * FROM missing_rows WHERE feed = $1").bind(feed);
    query.try_map(|row| missing_range(&row)).fetch_all(connection).await
}

/// Those that were found last.
pub async fn missing_from_edge(
    connection: &mut AnyConnection,
    feed: &str,
    edge: &str,
    limit: i64,
) -> sqlx::Result<Vec<MissingRows>> {
    let query = sqlx::query("SELECT * FROM missing_rows WHERE feed = $1 AND edge = $2 ORDER BY found_at DESC LIMIT $3");
    query.bind(feed).bind(edge).bind(limit).try_map(|row| Ok(missing_range(&row)?.rows)).fetch_all(connection).await
}

/// Each with its feed. `grace` is measured either way from now, since the clock may have been set back.
pub async fn missing_beyond(connection: &mut AnyConnection, grace: i64) -> sqlx::Result<Vec<(String, MissingRange)>> {
    let query = sqlx::query("SELECT * FROM missing_rows WHERE ABS(found_at - $1) > $2").bind(time::now()).bind(grace);
    query.try_map(|row: AnyRow| Ok((row.try_get("feed")?, missing_range(&row)?))).fetch_all(connection).await
}

pub async fn replace_missing(connection: &mut AnyConnection, feed: &str, ranges: &[MissingRange]) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM missing_rows WHERE feed = $1").bind(feed).execute(&mut *connection).await?;
    let sql = "INSERT INTO missing_rows (feed, edge, generation, first_sequence, end_sequence, found_at) VALUES {rows}";
    bulk::execute(connection, sql, 6, ranges, |row, MissingRange { edge, rows, found_at }| {
        let row = row.bind(feed).bind(edge).bind(rows.generation.cast_signed());
        row.bind(rows.sequences.start.cast_signed()).bind(rows.sequences.end.cast_signed()).bind(*found_at)
    })
    .await
}
