//! The same rows in PostgreSQL, MariaDB, MongoDB, SQLite and a CSV file, behind two edges, and stored at the core.

use std::fs;

use citypro_testing::{Api, eventually, new_postgres, setting, settles_at, unique_name};
use mongodb::bson::{self, Bson, Document, doc};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{SIGHTINGS, asking, audited, connect, execute, logged, write};
use crate::process::{Server, citypro, start_edge};

const DATASETS: [&str; 5] = ["bank.postgres", "bank.mongo", "traffic.maria", "traffic.lite", "traffic.file"];
const FIELDS: &str = "timezone = 'America/Los_Angeles'
    fields = [{ name = 'id', type = 'int' }, { name = 'plate', type = 'text' }, { name = 'note', type = 'text' },
        { name = 'seats', type = 'int' }, { name = 'speed', type = 'float' }, { name = 'fine', type = 'decimal', scale = 2 },
        { name = 'paid', type = 'bool' }, { name = 'seen', type = 'timestamp' }, { name = 'clock', type = 'timestamp' }]";
const PLATES: [&str; 6] = ["ab123", "AB123", "Ab124", "ÀB123", "zz9", "ب ١٢"];
const NOTES: [&str; 8] = ["", "a", "a ", " a", "A", "'; --", "50%\\", "\u{1f692}"];
/// Around the night on which 01:30 came twice in Los Angeles.
const CLOCKS: [&str; 6] = ["00:30", "01:00", "01:30", "02:00", "08:30", "09:30"];

/// A row's cells, in the order of [`FIELDS`].
type Row = [Option<String>; 9];

fn rows() -> Vec<Row> {
    let mut dice = StdRng::seed_from_u64(6);
    let row = |id: i64| {
        let mut any =
            |choices: &[&str]| choices.choose(&mut dice).map(ToString::to_string).filter(|_| dice.random_bool(0.85));
        let mut time = || any(&CLOCKS).map(|clock| format!("2025-11-02 {clock}:00"));
        let (seen, clock) = (time(), time());
        let (seats, speed) = (any(&["-1", "0", "2", "5"]), any(&["0", "0.1", "60.5", "-3"]));
        let id = (9_007_199_254_740_990 + id).to_string();
        [
            Some(id),
            any(&PLATES),
            any(&NOTES),
            seats,
            speed,
            any(&["0.10", "25.00", "-7.25"]),
            any(&["1", "0"]),
            seen,
            clock,
        ]
    };
    (0..60).map(row).collect()
}

fn inserting(rows: &[Row], escapes_backslash: bool) -> String {
    let quote = |text: &String| {
        format!("'{}'", text.replace('\'', "''").replace('\\', if escapes_backslash { "\\\\" } else { "\\" }))
    };
    let values = rows
        .iter()
        .map(|row| format!("({})", row.each_ref().map(|cell| cell.as_ref().map_or("NULL".into(), quote)).join(", ")));
    format!("INSERT INTO things VALUES {}", Vec::from_iter(values).join(", "))
}

fn csv(rows: &[Row]) -> String {
    let line = |row: &Row| {
        let mut cells = row.clone().map(|cell| format!("\"{}", cell.unwrap_or_default()));
        cells[7].extend(row[7].as_ref().map(|_| 'Z'));
        format!("{}\",2025-01-01T00:00:00Z\n", cells.join("\","))
    };
    "id,plate,note,seats,speed,fine,paid,seen,clock,at\n".to_owned() + &rows.iter().map(line).collect::<String>()
}

/// Every third document holds its numbers and times as text, as happens where nothing forbids it.
fn document((place, row): (usize, &Row)) -> Document {
    let [id, plate, note, seats, speed, fine, paid, seen, clock] = row.clone();
    let typed = |cell: Option<String>, convert: fn(&str) -> Bson| {
        cell.map(|text| if place % 3 == 0 { text.into() } else { convert(&text) })
    };
    let mut document = doc! {
        "id": id.unwrap().parse::<i64>().unwrap(), "plate": plate, "note": note, "clock": clock,
        "seats": typed(seats, |text| text.parse::<i32>().unwrap().into()),
        "speed": typed(speed, |text| text.parse::<f64>().unwrap().into()),
        "fine": typed(fine, |text| text.parse::<bson::Decimal128>().unwrap().into()),
        "paid": typed(paid, |text| (text == "1").into()),
        "seen": typed(seen.map(|time| time.replace(' ', "T") + "Z"), |text| bson::DateTime::parse_rfc3339_str(text).unwrap().into()),
    };
    if document.get("seats") == Some(&Bson::Null) && place % 2 == 0 {
        document.remove("seats");
    }
    document
}

struct City {
    api: Api,
    edges: Vec<Server>,
    _core: Server,
    postgres: String,
    maria: String,
    mongo: mongodb::Client,
    mongo_name: String,
    folder: TempDir,
}

impl City {
    async fn start() -> Self {
        let (folder, rows, name) = (tempfile::tempdir().unwrap(), rows(), unique_name());
        let table = |text: &str, others: &str| {
            format!("CREATE TABLE things (id BIGINT, plate {text}, note {text}, seats INT, {others})")
        };
        let postgres = new_postgres().await;
        let others = "speed FLOAT8, fine NUMERIC(8, 2), paid BOOL, seen TIMESTAMPTZ, clock TIMESTAMP";
        let blind = "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)";
        execute(&postgres, &format!("{blind}; {}; {}", table("TEXT COLLATE blind", others), inserting(&rows, false)))
            .await;

        let maria = format!("{}/{name}", setting("CITYPRO_TEST_MYSQL"));
        execute(&setting("CITYPRO_TEST_MYSQL"), &format!("CREATE DATABASE {name} COLLATE utf8mb4_general_ci")).await;
        let others = "speed DOUBLE, fine DECIMAL(8, 2), paid BOOL, seen TIMESTAMP NULL, clock DATETIME";
        execute(&maria, &format!("{}; {}", table("VARCHAR(20)", others), inserting(&rows, true))).await;

        let others = "speed REAL, fine TEXT, paid INTEGER, seen TEXT, clock TEXT";
        let lite = format!(
            "{}; {}; UPDATE things SET seen = seen || 'Z'",
            table("TEXT COLLATE NOCASE", others),
            inserting(&rows, false)
        );
        execute(&format!("sqlite://{}/things.db?mode=rwc", folder.path().display()), &lite).await;

        let mongo_url = format!("{}/{name}", setting("CITYPRO_TEST_MONGODB"));
        let mongo = mongodb::Client::with_uri_str(&mongo_url).await.unwrap();
        let database = mongo.database(&name);
        database
            .run_command(doc! { "create": "things", "collation": { "locale": "en", "strength": 1 } })
            .await
            .unwrap();
        database.collection("things").insert_many(rows.iter().enumerate().map(document)).await.unwrap();
        let spin = doc! { "body": "function () { while (true) {} }", "args": [], "lang": "js" };
        let endless =
            doc! { "create": "slow", "viewOn": "things", "pipeline": [{ "$set": { "id": { "$function": spin } } }] };
        database.run_command(endless).await.unwrap();

        let sources = [
            ("bank", "postgres", format!("type = 'database', url = '{postgres}', table = 'things'")),
            ("bank", "mongo", format!("type = 'mongodb', url = '{mongo_url}', collection = 'things'")),
            ("traffic", "maria", format!("type = 'database', url = '{maria}', table = 'things'")),
            ("traffic", "lite", "type = 'database', url = 'sqlite://things.db', table = 'things'".into()),
            ("traffic", "file", "type = 'file', path = 'things.csv'".into()),
            (
                "bank",
                "slow_postgres",
                format!("type = 'database', url = '{postgres}', query = 'SELECT * FROM things, pg_sleep(500)'"),
            ),
            ("bank", "slow_mongo", format!("type = 'mongodb', url = '{mongo_url}', collection = 'slow'")),
            (
                "traffic",
                "slow_maria",
                format!("type = 'database', url = '{maria}', query = 'SELECT * FROM things WHERE SLEEP(500) = 0'"),
            ),
            (
                "bank",
                "writing",
                format!("type = 'database', url = '{postgres}', query = \"SELECT *, nextval('counter') FROM things\""),
            ),
        ];
        execute(&postgres, "CREATE SEQUENCE counter").await;
        let mut city = String::new();
        for (feed, file) in [("sightings", "sightings.csv"), ("things", "things.csv")] {
            city += &format!(
                "[[feeds]]\nagency = 'bank'\ncontract = '{feed}.toml'\nsource = {{ type = 'file', path = '{file}', settle = '0s' }}\n"
            );
        }
        for (agency, name, source) in sources {
            city += &format!(
                "[[datasets]]\nagency = '{agency}'\ncontract = '{name}.toml'\nsource = {{ {source} }}
                policy = {{ time_limit = '10m', rate = {{ requests = 1000, per = '1s' }} }}\n"
            );
            write(folder.path(), &[(&format!("{name}.toml"), &format!("feed = '{name}'\n{FIELDS}"))]);
        }
        let stored = format!(
            "feed = 'things'\ntime = 'at'\n{}",
            FIELDS.replace("fields = [", "fields = [{ name = 'at', type = 'timestamp' }, ")
        );
        let sightings = "at,plate,place\n2025-03-01 10:00,AB123,\n2025-03-01 10:01,ب ١٢,\n2025-03-01 10:02,none,\n2025-03-01 10:03,,\n";
        let files = [
            ("things.toml", &*stored),
            ("things.csv", &csv(&rows)),
            ("sightings.toml", SIGHTINGS),
            ("sightings.csv", sightings),
        ];
        write(folder.path(), &files);
        write(folder.path(), &[("city.toml", &city)]);

        let core = Server::start(folder.path(), "core city.toml");
        let (api, mut edges) = (core.api().await, Vec::new());
        for agency in ["bank", "traffic"] {
            drop(start_edge(folder.path(), &api, agency, "").await);
            let mut command = citypro(folder.path(), &format!("edge city.toml --name {agency}"));
            edges.push(Server::from_command(command.env("CITYPRO_LOG", "citypro_edge=debug")));
        }
        settles_at([4, 60], async || {
            Vec::from_iter(api.items("feeds").await.iter().map(|feed| feed["stored"].clone()))
        })
        .await;
        for dataset in ["bank.postgres", "traffic.lite"] {
            eventually("each edge answers", async || {
                api.call("POST", "query", asking(&format!("SELECT id FROM {dataset}"))).await.0 == 200
            })
            .await;
        }
        Self { api, edges, _core: core, postgres, maria, mongo, mongo_name: name, folder }
    }

    async fn sorted(&self, sql: &str, push_down: bool) -> Vec<String> {
        let reply = self.api.post("query", json!({ "sql": sql, "purpose": "a test", "push_down": push_down })).await;
        assert_eq!(reply["notices"], json!([]), "{sql}");
        let mut rows = Vec::from_iter(reply["rows"].as_array().unwrap().iter().map(Value::to_string));
        rows.sort();
        rows
    }

    fn last_statement(&self, dataset: &str) -> String {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
        log.lines().rfind(|line| line.contains(&format!("asking the database of `{dataset}`"))).unwrap().to_owned()
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, MariaDB and MongoDB"]
async fn one_query_joins_a_stored_feed_with_every_back_end_and_equals_the_same_data_held_locally() {
    let mut city = City::start().await;
    let joining = |[postgres, mongo, maria, lite, file]: [&str; 5]| {
        format!(
            "SELECT s.at, p.id, p.fine, p.seen, m.speed, m.seen AS seen_too, m.paid, y.seats, y.plate, l.fine AS fine_too, f.id AS listed
             FROM sightings s JOIN {postgres} p ON p.plate = s.plate JOIN {mongo} m ON m.id = p.id JOIN {maria} y ON y.id = m.id
                 JOIN {lite} l ON l.id = y.id LEFT JOIN {file} f ON f.id = y.id AND f.seats > 0"
        )
    };
    let local = city.sorted(&joining(["things"; 5]), true).await;
    let sighted = rows().iter().filter(|row| matches!(row[1].as_deref(), Some("AB123" | "ب ١٢"))).count();
    assert!(local.len() == sighted && (5..30).contains(&sighted));
    assert_eq!(city.sorted(&joining(DATASETS), true).await, local);
    for answer in &audited(&city.api, "agency answered").await[..5] {
        let rows: usize = answer.split(": ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
        assert!(rows <= sighted, "keys were not sent: {answer}");
    }

    for dataset in DATASETS {
        for comparison in ["=", "<>"] {
            let sql = format!(
                "SELECT DISTINCT plate FROM {dataset} WHERE plate {comparison} 'AB123' AND LOWER(plate) = 'ab123'"
            );
            assert_eq!(
                city.api.query(&sql).await,
                json!([[if comparison == "=" { "AB123" } else { "ab123" }]]),
                "{sql}"
            );
        }
        // Not only the answer: no other row may leave the agency.
        let exact = city.sorted(&format!("SELECT id FROM {dataset} WHERE plate = 'AB123'"), true).await.len();
        assert_eq!(exact, rows().iter().filter(|row| row[1].as_deref() == Some("AB123")).count());
        let (edge, _) = dataset.split_once('.').unwrap();
        assert!(logged(city.folder.path(), edge, "answer")[0].ends_with(&format!(": {exact} rows given")));
        let one = format!("SELECT id FROM {dataset} WHERE id = 9007199254740993");
        assert_eq!(city.sorted(&one, true).await, ["[9007199254740993]"]);
    }

    for (dataset, name) in [("bank.postgres", "postgres"), ("traffic.maria", "maria")] {
        city.api
            .query(&format!(
                "SELECT plate, COUNT(*), SUM(seats), MAX(seen) FROM {dataset} WHERE seats > 0 GROUP BY plate"
            ))
            .await;
        let statement = city.last_statement(name);
        assert!(["WHERE", "GROUP BY", "SUM("].iter().all(|part| statement.contains(part)), "{statement}");
        city.api.query(&format!("SELECT id FROM {dataset} WHERE note = '''; --' LIMIT 2")).await;
        let statement = city.last_statement(name);
        assert!(
            statement.ends_with("LIMIT 2") && !statement.contains("--") && !statement.contains("speed"),
            "{statement}"
        );
    }
    let explained = city.api.post("query/explain", asking(&joining(DATASETS))).await;
    let read = explained["reads"].as_array().unwrap().iter().find(|read| read["table"] == "traffic.file").unwrap();
    assert_eq!(
        read,
        &json!({ "table": "traffic.file", "edge": "traffic", "work": "id where seats > 0, for the join's values of id, if there are at most 10000" })
    );

    assert!(
        city.api.fail(503, "POST", "query", asking("SELECT id FROM bank.writing")).await.contains("cannot be read")
    );
    assert!(fs::read_to_string(city.folder.path().join("log")).unwrap().contains("in a read-only transaction"));

    city.edges.pop();
    let error = city.api.fail(503, "POST", "query", asking(&joining(DATASETS))).await;
    assert!(error.starts_with("agency `traffic` is unreachable"), "{error}");
}

fn any_condition(dice: &mut StdRng, depth: u32) -> String {
    if depth > 0 && dice.random_bool(0.55) {
        let [left, right] = [0; 2].map(|_| any_condition(dice, depth - 1));
        return [format!("({left} AND {right})"), format!("({left} OR {right})"), format!("NOT ({left})")]
            .choose(dice)
            .unwrap()
            .clone();
    }
    let quoted = |texts: &[&str]| Vec::from_iter(texts.iter().map(|text| format!("'{}'", text.replace('\'', "''"))));
    let times =
        CLOCKS.iter().flat_map(|clock| ["Z", "-07:00", "-08:00"].map(|zone| format!("'2025-11-02T{clock}:00{zone}'")));
    let times: Vec<_> =
        times.chain(["TIMESTAMP '2025-11-02 00:30:00'".into(), "'2025-11-02 02:00:00'".into()]).collect();
    let plain = |values: &[&str]| Vec::from_iter(values.iter().map(ToString::to_string));
    let columns = [
        ("plate", quoted(&PLATES)),
        ("note", quoted(&NOTES)),
        ("seats", plain(&["-1", "0", "2", "3"])),
        ("speed", plain(&["0", "0.1", "60.5"])),
        ("fine", plain(&["0.1", "25", "-7.25"])),
        ("paid", plain(&["TRUE", "FALSE"])),
        ("seen", times.clone()),
        ("clock", times),
    ];
    let (column, values) = columns.choose(dice).unwrap();
    let list = Vec::from_iter((0..5).map(|_| values.choose(dice).unwrap().as_str())).join(", ");
    let (sign, value) = (["=", "=", "<>", "<", "<=", ">", ">="].choose(dice).unwrap(), values.choose(dice).unwrap());
    match dice.random_range(0..10) {
        0 => format!("{column} IS NULL"),
        1 => format!("{column} IN ({list})"),
        2 => format!("{column} NOT IN ({list})"),
        3 => ["plate LIKE 'A%'", "plate ILIKE 'ab%'", "note NOT LIKE '_ '"].choose(dice).unwrap().to_string(),
        _ => format!("{column} {sign} {value}"),
    }
}

fn any_query(dice: &mut StdRng) -> String {
    let (condition, column) =
        (any_condition(dice, 2), ["plate", "note", "seats", "paid", "seen", "clock", "fine"].choose(dice).unwrap());
    let aggregates = [
        "COUNT(*), COUNT(note), SUM(seats), MIN(seen), MAX(id)",
        "COUNT(*), MAX(plate), AVG(seats), SUM(fine), MIN(clock)",
    ];
    let (aggregates, join) =
        (aggregates.choose(dice).unwrap(), ["JOIN", "LEFT JOIN", "RIGHT JOIN"].choose(dice).unwrap());
    match dice.random_range(0..7) {
        0 => format!("SELECT {aggregates} FROM {{}} WHERE {condition}"),
        1 | 2 => format!("SELECT {column}, {aggregates} FROM {{}} WHERE {condition} GROUP BY {column}"),
        3 => format!("SELECT COUNT(*) FROM (SELECT id FROM {{}} WHERE {condition} LIMIT 9 OFFSET 2)"),
        4 => format!(
            "SELECT a.id, b.id AS other FROM (SELECT * FROM things ORDER BY id LIMIT 4) a {join} (SELECT * FROM {{}} WHERE {condition}) b ON a.{column} = b.{column}"
        ),
        _ => format!("SELECT * FROM {{}} WHERE {condition}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, MariaDB and MongoDB"]
async fn random_queries_agree_with_and_without_push_down() {
    let (city, mut dice) = (City::start().await, StdRng::seed_from_u64(24));
    let count = std::env::var("CITYPRO_TEST_QUERIES").map_or(50, |count| count.parse().unwrap());
    let mut with_rows = 0;
    for query in (0..count).map(|_| any_query(&mut dice)) {
        // A file's text is trimmed, and its repeated hour is read by the row before, so it has an answer of its own.
        let [of_databases, of_file] = ["bank.postgres", "traffic.file"].map(|dataset| query.replace("{}", dataset));
        let (of_databases, of_file) = tokio::join!(city.sorted(&of_databases, false), city.sorted(&of_file, false));
        with_rows += usize::from(!of_databases.is_empty());
        let checks = DATASETS.map(async |dataset| {
            let sql = query.replace("{}", dataset);
            assert_eq!(
                &city.sorted(&sql, true).await,
                if dataset == "traffic.file" { &of_file } else { &of_databases },
                "{sql}"
            );
        });
        futures::future::join_all(checks).await;
    }
    assert!(with_rows > count * 3 / 4);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, MariaDB and MongoDB"]
async fn cancelling_a_query_stops_it_in_each_database() {
    let city = City::start().await;
    let count = async |url: &str, sql: &'static str| {
        sqlx::query_scalar::<_, i64>(sql).fetch_one(&mut connect(url).await).await.unwrap()
    };
    let running = async || {
        let in_postgres =
            "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
        let in_maria =
            "SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND state = 'User sleep'";
        let operations = doc! { "currentOp": 1, "active": true, "command.$db": &city.mongo_name, "command.comment": { "$exists": true } };
        let in_mongo =
            city.mongo.database("admin").run_command(operations).await.unwrap().get_array("inprog").unwrap().len();
        [count(&city.postgres, in_postgres).await, count(&city.maria, in_maria).await, in_mongo as i64]
    };
    let asked = ["bank.slow_postgres", "traffic.slow_maria", "bank.slow_mongo"].map(|dataset| {
        tokio::spawn(city.api.request("POST", "query").json(&asking(&format!("SELECT id FROM {dataset}"))).send())
    });
    settles_at([1; 3], &running).await;
    assert!(asked.iter().all(|query| !query.is_finished()));
    asked.iter().for_each(tokio::task::JoinHandle::abort);
    settles_at([0; 3], &running).await;
    settles_at(2, async || logged(city.folder.path(), "bank", "cancel").len()).await;
}
