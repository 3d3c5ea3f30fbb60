//! Which alerts or results a request asks for, as SQL.

use citypro_model::api::{AlertFilter, AlertQueue, Place};
use citypro_store::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use super::record::to_grid;
use super::sight;
use crate::error::{ApiError, ApiResult};
use crate::http::{page_size, storable};
use crate::identity::User;

/// Only the filters that are set become conditions, so that an index can serve.
#[derive(Clone)]
pub struct Selection {
    table: &'static str,
    /// Pages go by this column, greatest first.
    order: &'static str,
    conditions: Vec<String>,
    texts: Vec<String>,
}

pub fn in_queue(queue: AlertQueue) -> &'static str {
    match queue {
        AlertQueue::Waiting => "status = 'open' AND silence IS NULL",
        AlertQueue::InHand => "status IN ('acknowledged', 'assigned')",
        AlertQueue::Silenced => "status = 'open' AND silence IS NOT NULL",
        AlertQueue::Resolved => "status = 'resolved'",
    }
}

impl Selection {
    /// All of `alerts` or `results` that the user may see.
    pub async fn visible(connection: &mut AnyConnection, table: &'static str, user: &User) -> sqlx::Result<Self> {
        Ok(Self {
            table,
            order: "time",
            conditions: vec![sight::condition(connection, user).await?],
            texts: Vec::new(),
        })
    }

    /// `condition` must hold nothing that a user wrote, but for numbers.
    pub fn and(mut self, condition: impl Into<String>) -> Self {
        self.conditions.push(format!("({})", condition.into()));
        self
    }

    /// Each `?` in `condition` stands for the text. With no text, there is no condition.
    pub fn and_text(mut self, condition: &str, text: Option<&str>) -> Self {
        let Some(text) = text else { return self };
        self.texts.push(storable(text));
        let placeholder = format!("${}", self.texts.len());
        self.and(condition.replace('?', &placeholder))
    }

    pub fn matching(mut self, filter: &AlertFilter) -> sqlx::Result<Self> {
        let numeric = [
            filter.queue.map(|queue| in_queue(queue).to_owned()),
            filter.severity.map(|least| format!("severity >= {}", least as i64)),
            filter.incident.map(|number| format!("incident = {number}")),
            filter
                .standing_at
                .map(|at| format!("time <= {0} AND COALESCE(resolved_at, {0} + 1) > {0}", at.timestamp_micros())),
            filter.bbox.map(|bbox| {
                let (west, south) = to_grid(Place { lon: bbox.west, lat: bbox.south });
                let (east, north) = to_grid(Place { lon: bbox.east, lat: bbox.north });
                format!("x BETWEEN {west} AND {east} AND y BETWEEN {south} AND {north}")
            }),
        ];
        if filter.queue.is_some() {
            self.order = "called_at";
        }
        // REPLACE finds a text in both databases, and gives no character in it a meaning.
        let words = "LOWER(title || ' ' || COALESCE(key_values, ''))";
        Ok(numeric
            .into_iter()
            .flatten()
            .fold(self, Self::and)
            .and_text("rule_name = ?", filter.rule.as_deref())
            .and_text("status = ?", filter.status.as_ref().map(json::to_word).transpose()?.as_deref())
            .and_text("owner = ?", filter.owner.as_deref())
            .and_text("REPLACE(zones, ?, '') <> zones", filter.zone.as_ref().map(json::to_text).transpose()?.as_deref())
            .and_text(&format!("REPLACE({words}, LOWER(?), '') <> {words}"), filter.text.as_deref()))
    }

    /// `rest` follows the conditions.
    pub async fn fetch(&self, connection: &mut AnyConnection, columns: &str, rest: &str) -> sqlx::Result<Vec<AnyRow>> {
        let sql = format!("SELECT {columns} FROM {} WHERE {} {rest}", self.table, self.conditions.join(" AND "));
        // A statement with numbers in its text is seldom made twice.
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
        self.texts.iter().fold(query, |query, text| query.bind(text)).fetch_all(connection).await
    }

    pub async fn count(&self, connection: &mut AnyConnection) -> sqlx::Result<u64> {
        self.fetch(connection, "COUNT(*)", "").await?.first().map_or(Ok(0), |row| count_at(row, 0))
    }

    /// The rows, and the cursor of the page after them.
    pub async fn page(
        &self,
        connection: &mut AnyConnection,
        cursor: Option<&str>,
        limit: Option<u32>,
    ) -> ApiResult<(Vec<AnyRow>, Option<String>)> {
        let (limit, order) = (page_size(limit, 100, 1000)?, self.order);
        let after = cursor.map_or(Some((i64::MAX, "~")), |cursor| {
            cursor.split_once('_').and_then(|(time, id)| Some((time.parse().ok()?, id)))
        });
        let (time, id) = after.ok_or_else(|| ApiError::invalid("`cursor` must be the `next` of the page before"))?;
        let rest = self.clone().and_text(&format!("({order}, id) < ({time}, ?)"), Some(id));
        let mut rows =
            rest.fetch(connection, "*", &format!("ORDER BY {order} DESC, id DESC LIMIT {}", limit + 1)).await?;
        if rows.len() <= limit {
            return Ok((rows, None));
        }
        rows.truncate(limit);
        let last = &rows[limit - 1];
        let next = format!("{}_{}", last.try_get::<i64, _>(order)?, last.try_get::<String, _>("id")?);
        Ok((rows, Some(next)))
    }
}

pub fn count_at(row: &AnyRow, column: usize) -> sqlx::Result<u64> {
    row.try_get::<i64, _>(column).map(i64::cast_unsigned)
}

/// For the audit log.
pub fn subject(what: &str, rule: Option<&str>) -> String {
    rule.map_or(what.to_owned(), |rule| format!("{what} of {rule:.64}"))
}
