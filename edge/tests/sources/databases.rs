//! Polling, against SQLite, PostgreSQL and MariaDB.

use std::time::Duration;

use citypro_broker::envelope::Change::{self, Delete, Insert, Update};
use citypro_edge::{DatasetSettings, try_source};
use citypro_model::selection::{self, Aggregate, Comparison, Condition, Function, Selection};
use citypro_testing::{new_postgres, setting, settles_at, unique_name};
use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tempfile::TempDir;

use super::{Provider, keeps_every_row_once};
use crate::harness::{HTTP, Site};
use crate::questions::ask;

pub struct Database {
    pub url: String,
    connection: AnyConnection,
    _folder: Option<TempDir>,
}

impl Database {
    pub async fn connect(url: &str) -> Self {
        sqlx::any::install_default_drivers();
        Self { url: url.into(), connection: AnyConnection::connect(url).await.unwrap(), _folder: None }
    }

    async fn with_table(mut self, time_type: &str) -> Self {
        let columns =
            format!("id BIGINT PRIMARY KEY, at {time_type}, speed TEXT, note TEXT, changed {time_type}, gone BOOLEAN");
        self.run(&format!("CREATE TABLE calls ({columns})")).await;
        self
    }

    pub async fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let database = Self::connect(&format!("sqlite://{}/agency.db?mode=rwc", folder.path().display())).await;
        Self { _folder: Some(folder), ..database }.with_table("TEXT").await
    }

    pub async fn postgres() -> Self {
        Self::connect(&new_postgres().await).await.with_table("TIMESTAMPTZ").await
    }

    pub async fn mariadb() -> Self {
        let (server, name) = (setting("CITYPRO_TEST_MYSQL"), unique_name());
        Self::connect(&server).await.run(&format!("CREATE DATABASE {name} CHARACTER SET utf8mb4")).await;
        Self::connect(&format!("{server}/{name}")).await.with_table("DATETIME(6)").await
    }

    pub async fn other_session(&self) -> Self {
        Self::connect(&self.url).await
    }

    pub async fn run(&mut self, sql: &str) {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.connection).await.unwrap();
    }

    pub async fn number(&mut self, sql: &str) -> i64 {
        sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut self.connection).await.unwrap()
    }

    pub async fn insert(&mut self, id: i64, changed: &str) {
        self.run(&format!("INSERT INTO calls (id, at, speed, changed) VALUES ({id}, '2025-03-01 10:00:00', '50', '2025-03-01 {changed}')")).await;
    }

    pub fn polled(&self, contract: &str, settings: &str) -> Site {
        let table = if settings.contains("query") { "" } else { "table = 'calls'," };
        Site::new(
            contract,
            &format!("source = {{ type = 'database', url = '{}', interval = '50ms', {table} {settings} }}", self.url),
        )
    }
}

impl Provider for Database {
    async fn give(&mut self, _: &Site, rows: &[Value]) {
        for row in rows {
            let [at, speed, note] =
                ["at", "speed", "note"].map(|column| row[column].as_str().unwrap().replace('\'', "''"));
            let at = at.replace('T', " ").replace('Z', "");
            self.run(&format!("INSERT INTO calls VALUES ({}, '{at}', '{speed}', '{note}', '{at}', false)", row["id"]))
                .await;
        }
    }
}

/// An edge that offers `query` as the dataset `calls`.
pub fn with_dataset(contract: &str, url: &str, query: &str) -> Site {
    let mut site = Site::new(contract, HTTP);
    let feed = &site.settings.feeds[0];
    site.settings.datasets = vec![DatasetSettings {
        contract: feed.contract.clone(),
        description: String::new(),
        source: serde_json::from_value(json!({ "type": "database", "url": url, "query": query })).unwrap(),
        policy: Default::default(),
        folder: feed.folder.clone(),
        keys: Default::default(),
    }];
    site
}

pub fn versions(site: &Site) -> Vec<(Value, Value, Change)> {
    site.city
        .received("calls")
        .rows
        .into_iter()
        .map(|(row, mark)| (row["id"].clone(), row["speed"].clone(), mark.change))
        .collect()
}

async fn by_id_keeps_every_row_once(database: Database) {
    keeps_every_row_once(database.polled("", "id = 'id'"), database).await;
}

async fn by_modified_time_a_query_keeps_every_row_once(database: Database) {
    let settings = "modified = 'changed', query = 'SELECT id, at, speed, note, changed FROM calls -- all of them'";
    keeps_every_row_once(database.polled("", settings), database).await;
}

async fn updates_and_marked_deletes_become_revisions(mut database: Database) {
    let site =
        database.polled("key = ['id']\non_repeat = 'update'", "modified = 'changed', deleted = 'gone'").started();
    // A row from the far future must not hide those that follow it.
    database
        .run("INSERT INTO calls (id, at, speed, changed) VALUES (9, '2025-03-01 10:00:00', '9', '2099-01-01 00:00:00')")
        .await;
    site.city.gets_ids([9]).await;
    database.insert(1, "11:00:00").await;
    site.city.gets_ids([9, 1]).await;
    database.run("UPDATE calls SET speed = '60', changed = '2025-03-01 11:20:00' WHERE id = 1").await;
    site.city.gets_ids([9, 1, 1]).await;
    database.run("UPDATE calls SET gone = true, changed = '2025-03-01 11:40:00' WHERE id = 1").await;
    let expected = [(9, 9, Insert), (1, 50, Insert), (1, 60, Update), (1, 60, Delete)];
    settles_at(expected.map(|(id, speed, change)| (json!(id), json!(speed), change)), async || versions(&site)).await;
}

async fn numbers_keep_their_digits_and_mistakes_are_named(mut database: Database) {
    database.run("CREATE TABLE fees (id INT, at VARCHAR(30), fee DECIMAL(10, 3))").await;
    database.run("INSERT INTO fees VALUES (1, '2025-03-01 10:00:00', 1.234)").await;
    let contract = "fields = [{ name = 'at', type = 'timestamp' }, { name = 'fee', type = 'decimal' }]";
    let site = database.polled(contract, "id = 'id', query = 'SELECT * FROM fees;'").started();
    settles_at([1.234], async || site.city.column("fee")).await;

    for (settings, cause) in [("id = 'idd'", "idd"), ("id = 'at', query = 'SELECT * FROM fees'", "not an integer")] {
        let error = try_source(&database.polled(contract, settings).settings.feeds[0], Duration::from_secs(60))
            .await
            .unwrap_err();
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
}

/// SQLite has one writer at a time, so its rows always commit in order.
async fn a_row_that_commits_out_of_order_is_found_once(mut database: Database) {
    let mut sites = [database.polled("", "id = 'id'").started(), database.polled("", "modified = 'changed'").started()];
    let (mut slow, mut abandoned) = (database.other_session().await, database.other_session().await);
    for (session, id, changed) in [(&mut abandoned, 99, "11:59:01"), (&mut slow, 100, "11:59:02")] {
        session.run("BEGIN").await;
        session.insert(id, changed).await;
    }
    database.insert(101, "11:59:03").await;
    for site in &mut sites {
        site.city.gets_ids([101]).await;
        site.kill();
        // An edge that was away for longer than its patience must still look once more.
        site.machine.set_clock("18:00:00");
    }
    slow.run("COMMIT").await;
    abandoned.run("ROLLBACK").await;
    for site in &mut sites {
        site.start();
        site.city.gets_ids([101, 100]).await;
        site.restart();
    }
    database.insert(102, "17:59:00").await;
    for site in &sites {
        site.city.gets_ids([101, 100, 102]).await;
    }
}

macro_rules! on {
    ($database:ident, #[$ignore:meta], $($test:ident),+) => {
        mod $database {
            $(#[tokio::test] #[$ignore] async fn $test() { super::$test(super::Database::$database().await).await })+
        }
    };
}

macro_rules! suite {
    ($database:ident, #[$ignore:meta] $(, $more:ident)?) => {
        on!($database, #[$ignore], by_id_keeps_every_row_once, by_modified_time_a_query_keeps_every_row_once,
            updates_and_marked_deletes_become_revisions, numbers_keep_their_digits_and_mistakes_are_named $(, $more)?);
    };
}

suite!(sqlite, #[cfg(test)]);
suite!(postgres, #[ignore = "needs PostgreSQL"], a_row_that_commits_out_of_order_is_found_once);
suite!(mariadb, #[ignore = "needs MariaDB"], a_row_that_commits_out_of_order_is_found_once);

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_query_cannot_write_to_the_agencys_database() {
    let mut database = Database::postgres().await;
    database.run("CREATE SEQUENCE tickets").await;
    let site = database.polled("", "id = 'id', query = \"SELECT nextval('tickets') AS id\"");
    let error = try_source(&site.settings.feeds[0], Duration::from_secs(60)).await.unwrap_err();
    assert!(format!("{error:#}").contains("read-only transaction"), "{error:#}");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_mysql_timestamp_is_an_instant_in_any_zone_and_a_bit_is_a_number() {
    let mut database = Database::mariadb().await;
    database.run("CREATE TABLE units (id INT, at TIMESTAMP NULL, crew BIT(10), gone BIT(1))").await;
    database.run("SET time_zone = '+02:00'; INSERT INTO units VALUES (1, '2025-03-01 12:00:00', 513, 0)").await;
    let contract = "timezone = 'Asia/Beirut'\nkey = ['id']\non_repeat = 'update'
        fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' }, { name = 'speed', from = 'crew', type = 'int' }]";
    let site = database.polled(contract, "modified = 'at', deleted = 'gone', query = 'SELECT * FROM units'").started();
    settles_at([(json!(1), json!(513), Insert)], async || versions(&site)).await;
    let time = site.city.column("at").remove(0);
    assert_eq!(crate::harness::at(time.as_str().unwrap()), crate::harness::at("10:00:00"));
    database.run("UPDATE units SET gone = 1, at = '2025-03-01 12:30:00'").await;
    settles_at([Insert, Delete], async || Vec::from_iter(versions(&site).into_iter().map(|(.., change)| change))).await;
}

const UNITS: &str = "CREATE TABLE units (id INT, at DATETIME, arrived DATETIME, cleared TIMESTAMP NULL, lon FLOAT);
    SET sql_mode = '', time_zone = '+00:00'; INSERT INTO units VALUES
    (1, '2025-03-01 10:00:00', '0000-00-00', '0000-00-00', -122.41942),
    (2, '2025-03-01 10:00:00', '2025-03-01 10:05:00', '2025-03-01 10:05:00', NULL)";
const UNIT_FIELDS: &str = "fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' },
    { name = 'arrived', type = 'timestamp' }, { name = 'cleared', type = 'timestamp' }, { name = 'lon', type = 'float' }]";

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_mysql_zero_date_is_null_and_a_float_keeps_its_digits() {
    let mut database = Database::mariadb().await;
    database.run(UNITS).await;
    for cursor in ["id = 'id'", "modified = 'arrived'"] {
        let site = database.polled(UNIT_FIELDS, &format!("{cursor}, query = 'SELECT * FROM units'")).started();
        settles_at([json!(-122.41942), json!(null)], async || site.city.column("lon")).await;
        for column in ["arrived", "cleared"] {
            assert_eq!(site.city.column(column), [json!(null), json!("2025-03-01T10:05:00Z")]);
        }
    }
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_dataset_takes_a_zero_date_for_null_in_what_it_asks_of_mysql_too() {
    let mut database = Database::mariadb().await;
    database.run(UNITS).await;
    let site = with_dataset(UNIT_FIELDS, &database.url, "SELECT * FROM units").started();
    let answer = async |selection: Selection| {
        ask(&site, Selection { dataset: "calls".into(), ..selection }).await;
        let answers = site.city.answers.lock().unwrap();
        let batches = answers.iter().filter_map(|(_, rows)| rows.as_ref());
        let rows = batches.flat_map(|rows| citypro_formats::json_arrays(rows).unwrap());
        Value::from_iter(rows.map(|row| row.get().parse::<Value>().unwrap()))
    };
    let of = |column: &str| Selection { columns: vec![column.into()], ..Selection::default() };
    assert_eq!(answer(of("lon")).await, json!([[-122.41942], [null]]));
    for column in ["arrived", "cleared"] {
        let compare =
            |sign| Condition::Compare(column.into(), sign, selection::Value::Time(crate::harness::at("11:00:00")));
        let first_where = |condition| Selection { conditions: vec![condition], limit: Some(1), ..of("id") };
        assert_eq!(answer(first_where(Condition::IsNull(column.into()))).await, json!([[1]]));
        assert_eq!(answer(first_where(compare(Comparison::Less))).await, json!([[2]]));
        assert_eq!(answer(first_where(Condition::Not(Box::new(compare(Comparison::Greater))))).await, json!([[2]]));
        let aggregates =
            [Function::Count, Function::Min].map(|function| Aggregate { function, column: Some(column.into()) });
        let summary = Selection { aggregates: Some(aggregates.into()), ..Selection::default() };
        assert_eq!(answer(summary).await, json!([[1, "2025-03-01T10:05:00Z"]]));
        let count = Aggregate { function: Function::Count, column: None };
        let mut groups = answer(Selection { aggregates: Some(vec![count]), ..of(column) }).await;
        groups.as_array_mut().unwrap().sort_by_key(Value::to_string);
        assert_eq!(groups, json!([["2025-03-01T10:05:00Z", 1], [null, 1]]));
    }
}

#[test]
fn settings_that_cannot_work_are_refused_before_any_connection() {
    for (settings, cause) in [
        ("url = 'oracle://db', table = 't', id = 'id'", "must start with"),
        ("url = 'sqlite://a.db', id = 'id'", "either `table` or `query`"),
        ("url = 'sqlite://a.db', table = 't'", "name the column to poll by"),
        ("url = 'sqlite://a.db', table = 't', rowversion = 'rv'", "only SQL Server"),
        ("url = { env = 'CITYPRO_UNSET' }, table = 't', id = 'id'", "CITYPRO_UNSET is not set"),
    ] {
        let error = Site::new("", &format!("source = {{ type = 'database', {settings} }}")).open().err().unwrap();
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
}
