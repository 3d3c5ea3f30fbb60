//! `lost_results`, and how many results each version of a rule has given.

use std::collections::HashMap;
use std::ops::Range;

use citypro_model::link::LostResults;
use citypro_model::result::RuleVersion;
use citypro_model::time;
use citypro_store::bulk;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::Columns;
use super::topics::Positions;

#[derive(Clone)]
pub struct LostRange {
    pub numbers: Range<u64>,
    pub found_at: i64,
    /// The rule has been asked to run again over their rows.
    pub is_asked_for: bool,
}

pub struct ResultLoss {
    pub rule: String,
    pub feeds: Vec<String>,
    pub numbers: Range<u64>,
}

fn numbers(row: &AnyRow) -> sqlx::Result<Range<u64>> {
    Ok(row.unsigned("first_number")?..row.unsigned("end_number")?)
}

/// The number of the next result that is due from each version's host.
pub async fn next_numbers(connection: &mut AnyConnection) -> sqlx::Result<HashMap<RuleVersion, u64>> {
    let query = sqlx::query("SELECT rule, version, results_given FROM rule_versions WHERE results_given > 0");
    let entry = |row: AnyRow| Ok((row.rule_version()?, row.unsigned("results_given")?));
    query.try_map(entry).fetch_all(connection).await.map(HashMap::from_iter)
}

pub async fn set_next_number(connection: &mut AnyConnection, rule: &RuleVersion, number: u64) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE rule_versions SET results_given = $3 WHERE rule = $1 AND version = $2");
    update.bind(&rule.id).bind(i64::from(rule.version)).bind(number.cast_signed()).execute(connection).await.map(drop)
}

/// As of its last progress, for each version that has not ended.
pub async fn last_positions(connection: &mut AnyConnection) -> sqlx::Result<Vec<(RuleVersion, Positions)>> {
    let sql = "SELECT rule, version, positions FROM rule_versions WHERE positions IS NOT NULL AND ending IS NULL";
    sqlx::query(sql)
        .try_map(|row: AnyRow| Ok((row.rule_version()?, row.json("positions")?)))
        .fetch_all(connection)
        .await
}

pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<HashMap<RuleVersion, Vec<LostRange>>> {
    let mut lost = HashMap::<_, Vec<_>>::new();
    for row in sqlx::query("SELECT * FROM lost_results").fetch_all(connection).await? {
        let range = LostRange {
            numbers: numbers(&row)?,
            found_at: row.try_get("found_at")?,
            is_asked_for: row.flag("is_asked_for")?,
        };
        lost.entry(row.rule_version()?).or_default().push(range);
    }
    Ok(lost)
}

pub async fn replace(connection: &mut AnyConnection, rule: &RuleVersion, ranges: &[LostRange]) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM lost_results WHERE rule = $1 AND version = $2");
    delete.bind(&rule.id).bind(i64::from(rule.version)).execute(&mut *connection).await?;
    let sql =
        "INSERT INTO lost_results (rule, version, first_number, end_number, found_at, is_asked_for) VALUES {rows}";
    bulk::execute(connection, sql, 6, ranges, |row, LostRange { numbers, found_at, is_asked_for }| {
        let row = row.bind(&rule.id).bind(i64::from(rule.version));
        let row = row.bind(numbers.start.cast_signed()).bind(numbers.end.cast_signed());
        row.bind(*found_at).bind(i64::from(*is_asked_for))
    })
    .await
}

/// Those that were found last, of the rules that run at this edge.
pub async fn of_edge(connection: &mut AnyConnection, edge: &str, limit: i64) -> sqlx::Result<Vec<LostResults>> {
    let sql = "SELECT l.* FROM lost_results l JOIN rule_versions v ON v.rule = l.rule AND v.version = l.version
               WHERE v.edge = $1 ORDER BY l.found_at DESC LIMIT $2";
    let lost = |row: AnyRow| Ok(LostResults { rule: row.rule_version()?, numbers: numbers(&row)? });
    sqlx::query(sql).bind(edge).bind(limit).try_map(lost).fetch_all(connection).await
}

/// Those of live rules that were found within the last `span`, and further than `grace` from now.
pub async fn recent(connection: &mut AnyConnection, span: i64, grace: i64) -> sqlx::Result<Vec<ResultLoss>> {
    let sql = "SELECT r.live_name, v.feeds, l.first_number, l.end_number FROM lost_results l
               JOIN rules r ON r.id = l.rule JOIN rule_versions v ON v.rule = l.rule AND v.version = l.version
               WHERE r.live_name IS NOT NULL AND ABS(l.found_at - $1) > $2 AND l.found_at > $1 - $3";
    let loss = |row: AnyRow| {
        Ok(ResultLoss { rule: row.try_get("live_name")?, feeds: row.json("feeds")?, numbers: numbers(&row)? })
    };
    sqlx::query(sql).bind(time::now()).bind(grace).bind(span).try_map(loss).fetch_all(connection).await
}

/// Of all that were found further than `grace` from now.
pub async fn count(connection: &mut AnyConnection, grace: i64) -> sqlx::Result<u64> {
    let sql = "SELECT CAST(COALESCE(SUM(end_number - first_number), 0) AS BIGINT) FROM lost_results
               WHERE ABS(found_at - $1) > $2";
    sqlx::query_scalar(sql).bind(time::now()).bind(grace).fetch_one(connection).await.map(i64::cast_unsigned)
}
