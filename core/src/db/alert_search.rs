//! Alerts and results by a request's filters, among those that its user may see.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use citypro_model::RawJson;
use citypro_model::api::{AlertCluster, AlertFilter, AlertQueue, Evidence, Place, RuleOutcomes, Severity};
use citypro_store::{Store, json};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use super::alerts::{self, AlertRecord};
use super::columns::{Columns, storable};
use super::results::{self, ResultRecord};

/// The sets of feeds whose alerts and results someone may see.
#[derive(Debug, Clone)]
pub struct Visible(String);

impl Visible {
    /// `lists` must hold only checked names, which have no quotes.
    pub fn new(lists: &[Vec<String>]) -> sqlx::Result<Self> {
        let quoted = lists.iter().map(|list| Ok(format!("'{}'", json::to_text(list)?)));
        Ok(Self(format!("feeds IN ({})", quoted.collect::<sqlx::Result<Vec<_>>>()?.join(", "))))
    }

    /// The first to have changed in these revisions, in order.
    pub async fn first_changed(
        &self,
        connection: &mut AnyConnection,
        revisions: RangeInclusive<i64>,
        limit: usize,
    ) -> sqlx::Result<Vec<AlertRecord>> {
        self.changed(connection, revisions, &format!("LIMIT {limit}")).await
    }

    pub async fn last_changed(
        &self,
        connection: &mut AnyConnection,
        revisions: RangeInclusive<i64>,
    ) -> sqlx::Result<Vec<AlertRecord>> {
        self.changed(connection, revisions, "DESC LIMIT 1").await
    }

    async fn changed(
        &self,
        connection: &mut AnyConnection,
        revisions: RangeInclusive<i64>,
        rest: &str,
    ) -> sqlx::Result<Vec<AlertRecord>> {
        let sql =
            format!("SELECT * FROM alerts WHERE revision BETWEEN $1 AND $2 AND {} ORDER BY revision {rest}", self.0);
        let query = sqlx::query(AssertSqlSafe(sql)).bind(revisions.start()).bind(revisions.end());
        query.try_map(alerts::record).fetch_all(connection).await
    }

    /// In order of id.
    pub async fn after_id(&self, store: &Store, id: &str, limit: usize) -> sqlx::Result<Vec<AlertRecord>> {
        let sql = format!("SELECT * FROM alerts WHERE id > $1 AND {} ORDER BY id LIMIT {limit}", self.0);
        sqlx::query(AssertSqlSafe(sql)).bind(id).try_map(alerts::record).fetch_all(store.pool()).await
    }
}

/// Where a page ended.
pub struct Cursor {
    time: i64,
    id: String,
}

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        let (time, id) = text.split_once('_')?;
        Some(Self { time: time.parse().ok()?, id: id.to_owned() })
    }
}

pub struct Page<T> {
    pub items: Vec<T>,
    /// The text of the [`Cursor`] for the page after it.
    pub next: Option<String>,
}

pub struct QueueCounts {
    pub waiting: u64,
    pub in_hand: u64,
    pub silenced: u64,
    pub resolved: u64,
}

/// The alerts in one cell of a grid.
pub struct GridCell {
    pub cluster: AlertCluster,
    /// Of one of them, by which it can be fetched.
    pub revision: i64,
}

/// Only the filters that are set become conditions, so that an index can serve.
#[derive(Clone)]
pub struct AlertSelection {
    table: &'static str,
    /// Pages go by this column, greatest first.
    order: &'static str,
    conditions: Vec<String>,
    texts: Vec<String>,
    /// Of the alerts that hold the filter's text in a way that SQL cannot find.
    revisions_with_text: Vec<i64>,
}

/// What a search looks through.
pub struct AlertWords {
    pub revision: i64,
    /// With its key.
    pub title: String,
    pub data: RawJson,
}

const TITLE_AND_KEY: &str = "title || ' ' || COALESCE(key_values, '')";

/// REPLACE finds a text in both databases, and gives no character in it a meaning.
fn contains(column: &str, part: &str) -> String {
    format!("REPLACE({column}, {part}, '') <> {column}")
}

fn has_text(column: &str) -> String {
    contains(&format!("LOWER({column})"), "LOWER(?)")
}

fn is_among(column: &str, numbers: &[i64]) -> String {
    match numbers {
        [] => "1 = 0".into(),
        _ => format!("{column} IN ({})", Vec::from_iter(numbers.iter().map(i64::to_string)).join(", ")),
    }
}

fn in_queue(queue: AlertQueue) -> &'static str {
    match queue {
        AlertQueue::Waiting => "status = 'open' AND silence IS NULL",
        AlertQueue::InHand => "status IN ('acknowledged', 'assigned')",
        AlertQueue::Silenced => "status = 'open' AND silence IS NOT NULL",
        AlertQueue::Resolved => "status = 'resolved'",
    }
}

impl AlertSelection {
    pub fn of_alerts(visible: &Visible) -> Self {
        Self {
            table: "alerts",
            order: "time",
            conditions: vec![visible.0.clone()],
            texts: Vec::new(),
            revisions_with_text: Vec::new(),
        }
    }

    pub fn of_results(visible: &Visible) -> Self {
        Self { table: "results", ..Self::of_alerts(visible) }
    }

    /// `condition` must hold nothing that a user wrote, but for numbers.
    fn and(mut self, condition: impl Into<String>) -> Self {
        self.conditions.push(format!("({})", condition.into()));
        self
    }

    /// Each `?` in `condition` stands for the text. With no text, there is no condition.
    fn and_text(mut self, condition: &str, text: Option<&str>) -> Self {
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
                let (west, south) = alerts::to_grid(Place { lon: bbox.west, lat: bbox.south });
                let (east, north) = alerts::to_grid(Place { lon: bbox.east, lat: bbox.north });
                format!("x BETWEEN {west} AND {east} AND y BETWEEN {south} AND {north}")
            }),
        ];
        if filter.queue.is_some() {
            self.order = "called_at";
        }
        let with_text = format!("{} OR {}", has_text(TITLE_AND_KEY), is_among("revision", &self.revisions_with_text));
        // An id is hexadecimal, so what is left out matches none, and nothing else reaches the statement.
        let ids = filter.ids.as_ref().map(|ids| {
            let ids = ids.split(',').map(str::trim).filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()));
            format!("id IN ('{}')", Vec::from_iter(ids).join("', '"))
        });
        Ok(numeric
            .into_iter()
            .chain([ids])
            .flatten()
            .fold(self, Self::and)
            .and_text("rule_name = ?", filter.rule.as_deref())
            .and_text("status = ?", filter.status.as_ref().map(json::to_word).transpose()?.as_deref())
            .and_text("owner = ?", filter.owner.as_deref())
            .and_text("REPLACE(zones, ?, '') <> zones", filter.zone.as_ref().map(json::to_text).transpose()?.as_deref())
            .and_text(&with_text, filter.text.as_deref()))
    }

    /// Those that may hold `folded` in a value, or under accents, neither of which SQL can tell.
    pub async fn may_hold(self, connection: &mut AnyConnection, folded: &str) -> sqlx::Result<Vec<AlertWords>> {
        let all = format!("({TITLE_AND_KEY} || data)");
        let is_not_plain = format!("OCTET_LENGTH({all}) <> LENGTH({all}) OR {}", contains("data", r"'\'"));
        let candidates = self.and_text(&format!("{} OR {is_not_plain}", has_text("data")), Some(folded));
        let words = |row: AnyRow| {
            Ok(AlertWords { revision: row.try_get("revision")?, title: row.try_get("words")?, data: row.json("data")? })
        };
        let columns = format!("revision, {TITLE_AND_KEY} AS words, data");
        candidates.fetch(connection, &columns, "").await?.into_iter().map(words).collect()
    }

    pub fn with_text_at(self, revisions_with_text: Vec<i64>) -> Self {
        Self { revisions_with_text, ..self }
    }

    /// The results that may cite a row with one of these sequence numbers: each one's alert, and its evidence.
    pub async fn may_cite(
        self,
        connection: &mut AnyConnection,
        sequences: &[u64],
        times: RangeInclusive<i64>,
    ) -> sqlx::Result<Vec<(String, Vec<Evidence>)>> {
        let cites = sequences.iter().map(|sequence| format!(r#"evidence LIKE '%"sequence":{sequence}}}%'"#));
        let citing = self.and(format!("time BETWEEN {} AND {}", times.start(), times.end()));
        let citing = citing.and(cites.fold("1 = 0".to_owned(), |any, one| format!("{any} OR {one}")));
        let rows = citing.fetch(connection, "alert, evidence", "").await?;
        rows.iter().map(|row| Ok((row.try_get("alert")?, row.json("evidence")?))).collect()
    }

    pub fn of_rule(self, rule: Option<&str>) -> Self {
        self.and_text("rule_name = ?", rule)
    }

    pub fn of_alert(self, alert: Option<&str>) -> Self {
        self.and_text("alert = ?", alert)
    }

    pub fn unresolved(self) -> Self {
        self.and("status <> 'resolved'")
    }

    /// Those that have a place, and are not silenced.
    pub fn on_the_map(self) -> Self {
        self.and("x IS NOT NULL AND silence IS NULL")
    }

    pub fn raised_since(self, time: i64) -> Self {
        self.and(format!("raised_at >= {time}"))
    }

    pub fn in_incidents(self, numbers: &[i64]) -> Self {
        self.and(is_among("incident", numbers))
    }

    pub fn at_revisions(self, revisions: &[i64]) -> Self {
        self.and(is_among("revision", revisions))
    }

    /// News that waits and is critical or escalated, and whatever waits for this user to accept it.
    pub fn urgent_for(self, username: &str) -> Self {
        let is_urgent = format!(
            "({} AND historic = 0 AND (escalated = 1 OR severity = {}))
             OR (status = 'assigned' AND awaits_acceptance = 1 AND owner = ?)",
            in_queue(AlertQueue::Waiting),
            Severity::Critical as i64
        );
        self.and_text(&is_urgent, Some(username))
    }

    /// `rest` follows the conditions.
    async fn fetch(&self, connection: &mut AnyConnection, columns: &str, rest: &str) -> sqlx::Result<Vec<AnyRow>> {
        let sql = format!("SELECT {columns} FROM {} WHERE {} {rest}", self.table, self.conditions.join(" AND "));
        // A statement with numbers in its text is seldom made twice.
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
        self.texts.iter().fold(query, |query, text| query.bind(text)).fetch_all(connection).await
    }

    async fn records(&self, connection: &mut AnyConnection, rest: &str) -> sqlx::Result<Vec<AlertRecord>> {
        self.fetch(connection, "*", rest).await?.into_iter().map(alerts::record).collect()
    }

    /// In order of id.
    pub async fn all(&self, connection: &mut AnyConnection) -> sqlx::Result<Vec<AlertRecord>> {
        self.records(connection, "ORDER BY id").await
    }

    pub async fn latest_called(&self, connection: &mut AnyConnection) -> sqlx::Result<Option<AlertRecord>> {
        Ok(self.records(connection, "ORDER BY called_at DESC, id DESC LIMIT 1").await?.pop())
    }

    /// Those in hand come first, and then the worst and the latest.
    pub async fn for_handover(&self, connection: &mut AnyConnection, limit: usize) -> sqlx::Result<Vec<AlertRecord>> {
        self.records(connection, &format!("ORDER BY status = 'open', severity DESC, called_at DESC, id LIMIT {limit}"))
            .await
    }

    pub async fn count(&self, connection: &mut AnyConnection) -> sqlx::Result<u64> {
        self.fetch(connection, "COUNT(*) AS total", "").await?.first().map_or(Ok(0), |row| row.unsigned("total"))
    }

    pub async fn count_by_queue(&self, connection: &mut AnyConnection) -> sqlx::Result<QueueCounts> {
        let queues = [
            ("waiting", AlertQueue::Waiting),
            ("in_hand", AlertQueue::InHand),
            ("silenced", AlertQueue::Silenced),
            ("resolved", AlertQueue::Resolved),
        ];
        let columns = queues.map(|(name, queue)| format!("COUNT(*) FILTER (WHERE {}) AS {name}", in_queue(queue)));
        let row = self.fetch(connection, &columns.join(", "), "").await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        Ok(QueueCounts {
            waiting: row.unsigned("waiting")?,
            in_hand: row.unsigned("in_hand")?,
            silenced: row.unsigned("silenced")?,
            resolved: row.unsigned("resolved")?,
        })
    }

    /// In order of rule.
    pub async fn count_outcomes(&self, connection: &mut AnyConnection) -> sqlx::Result<Vec<RuleOutcomes>> {
        // An alert that was withdrawn is resolved, with no outcome.
        let columns = "rule_name, COUNT(*) AS raised, COUNT(*) FILTER (WHERE status <> 'resolved') AS unresolved,
            COUNT(*) FILTER (WHERE outcome = 'real') AS real_alarms, COUNT(*) FILTER (WHERE outcome = 'false') AS false_alarms,
            COUNT(*) FILTER (WHERE outcome = 'duplicate') AS duplicates";
        let outcomes = |row: AnyRow| {
            Ok(RuleOutcomes {
                rule: row.try_get("rule_name")?,
                raised: row.unsigned("raised")?,
                unresolved: row.unsigned("unresolved")?,
                real: row.unsigned("real_alarms")?,
                false_alarms: row.unsigned("false_alarms")?,
                duplicate: row.unsigned("duplicates")?,
            })
        };
        self.fetch(connection, columns, "GROUP BY rule_name ORDER BY rule_name")
            .await?
            .into_iter()
            .map(outcomes)
            .collect()
    }

    /// A cell's side is `size` of the units of [`alerts::to_grid`].
    pub async fn cells(&self, connection: &mut AnyConnection, size: u64) -> sqlx::Result<Vec<GridCell>> {
        let columns = "COUNT(*) AS total, MAX(severity) AS worst, CAST(SUM(x) / COUNT(*) AS BIGINT) AS mean_x,
            CAST(SUM(y) / COUNT(*) AS BIGINT) AS mean_y, MIN(revision) AS least_revision";
        let cell = |row: AnyRow| {
            let cluster = AlertCluster {
                place: alerts::from_grid(row.try_get("mean_x")?, row.try_get("mean_y")?),
                count: row.unsigned("total")?,
                severity: alerts::severity_of_rank(row.try_get("worst")?),
            };
            Ok(GridCell { cluster, revision: row.try_get("least_revision")? })
        };
        self.fetch(connection, columns, &format!("GROUP BY x / {size}, y / {size}"))
            .await?
            .into_iter()
            .map(cell)
            .collect()
    }

    /// That any of them is of.
    pub async fn feeds(&self, connection: &mut AnyConnection) -> sqlx::Result<Vec<String>> {
        let lists = self.fetch(connection, "DISTINCT feeds", "").await?;
        Ok(lists.iter().map(|row| row.json("feeds")).collect::<sqlx::Result<Vec<Vec<String>>>>()?.concat())
    }

    pub async fn page_of_alerts(
        &self,
        connection: &mut AnyConnection,
        after: Option<Cursor>,
        limit: usize,
    ) -> sqlx::Result<Page<AlertRecord>> {
        self.page(connection, after, limit, alerts::record).await
    }

    pub async fn page_of_results(
        &self,
        connection: &mut AnyConnection,
        after: Option<Cursor>,
        limit: usize,
    ) -> sqlx::Result<Page<ResultRecord>> {
        self.page(connection, after, limit, results::record).await
    }

    async fn page<T>(
        &self,
        connection: &mut AnyConnection,
        after: Option<Cursor>,
        limit: usize,
        item: fn(AnyRow) -> sqlx::Result<T>,
    ) -> sqlx::Result<Page<T>> {
        let order = self.order;
        let Cursor { time, id } = after.unwrap_or(Cursor { time: i64::MAX, id: "~".into() });
        let rest = self.clone().and_text(&format!("({order}, id) < ({time}, ?)"), Some(&id));
        let mut rows =
            rest.fetch(connection, "*", &format!("ORDER BY {order} DESC, id DESC LIMIT {}", limit + 1)).await?;
        let has_more = rows.len() > limit;
        rows.truncate(limit);
        let next = match rows.last().filter(|_| has_more) {
            Some(last) => Some(format!("{}_{}", last.try_get::<i64, _>(order)?, last.try_get::<String, _>("id")?)),
            None => None,
        };
        Ok(Page { items: rows.into_iter().map(item).collect::<sqlx::Result<_>>()?, next })
    }
}
