//! Contracts that are inferred from a source.

use std::time::Duration;

use axum::routing::get;
use axum::{Json, Router};
use citypro_edge::sample_source;
use citypro_model::Contract;
use citypro_model::contract::FieldType::{self, Decimal, Float, Int, Text, Timestamp};
use citypro_model::contract::OnRepeat;
use citypro_testing::setting;
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::json;

use super::databases::Database;
use super::kafka::Topic;
use super::{row, serve};
use crate::harness::Site;

const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn infer(site: &Site, wait: Duration) -> anyhow::Result<Contract> {
    let sample = sample_source(&site.settings.feeds[0].source, site.folder.path(), wait).await?;
    let mut contract = citypro_formats::infer_contract(sample.file(), None)?;
    sample.refine(&mut contract);
    Ok(Contract::parse_feed(&contract.to_toml())?)
}

pub fn fields(contract: &Contract) -> Vec<(&str, FieldType)> {
    contract.fields.iter().map(|field| (&*field.name, field.kind)).collect()
}

async fn a_table_gives_its_own_types_and_key(mut database: Database, money: FieldType) {
    let columns =
        "id INT, unit VARCHAR(9), seen TIMESTAMP, fee DECIMAL(20, 8), level DOUBLE PRECISION, PRIMARY KEY (unit, id)";
    database
        .run(&format!(
            "CREATE TABLE visits ({})",
            columns.replace("DECIMAL(20, 8)", if money == Float { "REAL" } else { "DECIMAL(20, 8)" })
        ))
        .await;
    let site = Site::new("", &format!("source = {{ type = 'database', url = '{}', table = 'visits' }}", database.url));
    let expected = [("id", Int), ("unit", Text), ("seen", Timestamp), ("fee", money), ("level", Float)];
    for rows in ["", "(1, '12', '2025-03-01 10:00:00', 1.12345678, 3), (2, '12', '2025-03-01 10:01:00', 2, 4)"] {
        if !rows.is_empty() {
            database.run(&format!("INSERT INTO visits VALUES {rows}")).await;
        }
        let contract = infer(&site, TIMEOUT).await.unwrap();
        assert_eq!(fields(&contract), expected, "{rows}");
        assert_eq!((&*contract.feed, contract.time.as_deref()), ("visits", Some("seen")));
        assert_eq!(contract.key, ["unit", "id"]);
        assert!(money == Float || rows.is_empty() || contract.fields[3].scale() >= 8);
    }
    let contract =
        infer(&database.polled("", "query = 'SELECT id, seen FROM visits', modified = 'seen'"), TIMEOUT).await.unwrap();
    assert_eq!((fields(&contract), contract.on_repeat), (vec![("id", Int), ("seen", Timestamp)], OnRepeat::Update));
}

#[tokio::test]
async fn sqlite_gives_its_own_types_and_key() {
    a_table_gives_its_own_types_and_key(Database::sqlite().await, Float).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_gives_its_own_types_and_key() {
    a_table_gives_its_own_types_and_key(Database::postgres().await, Decimal).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mariadb_gives_its_own_types_and_key() {
    a_table_gives_its_own_types_and_key(Database::mariadb().await, Decimal).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn change_capture_gives_only_published_columns_and_makes_no_slot() {
    let mut database = Database::postgres().await;
    database.insert(1, "10:00:00").await;
    database.run("CREATE PUBLICATION city FOR TABLE calls (id, at)").await;
    for (publication, columns) in [("publication = 'city',", 2), ("", 6)] {
        let source = format!(
            "source = {{ type = 'postgres_changes', {publication} url = '{}', table = 'calls' }}",
            database.url
        );
        let contract = infer(&Site::new("", &source), TIMEOUT).await.unwrap();
        assert_eq!((contract.fields.len(), &*contract.key[0], contract.on_repeat), (columns, "id", OnRepeat::Update));
    }
    assert_eq!(
        database.number("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()").await,
        0
    );
    assert_eq!(database.number("SELECT count(*) FROM pg_publication").await, 1);
}

#[tokio::test]
async fn a_portal_gives_its_rows_and_not_its_wrapper_and_its_errors_are_errors() {
    let records =
        json!({ "success": true, "help": "", "result": { "fields": [{ "id": "id" }], "records": [row(1, "80")] } });
    let routes = Router::new()
        .route("/api/3/action/datastore_search", get(Json(records)))
        .route("/0/query", get(Json(json!({ "error": { "code": 499, "message": "Token Required" } }))));
    let url = serve(routes).await;
    let site = |path: &str| Site::new("", &format!("source = {{ type = 'url', url = '{url}{path}' }}"));
    let contract = infer(&site("/api/3/action/datastore_search"), TIMEOUT).await.unwrap();
    assert_eq!(fields(&contract), [("id", Int), ("at", Timestamp), ("speed", Int), ("note", Text)]);
    for (path, cause) in [("/0/query", "Token Required"), ("/absent", "404")] {
        assert!(format!("{:#}", infer(&site(path), TIMEOUT).await.unwrap_err()).contains(cause));
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_topic_gives_its_rows_in_any_format_and_is_left_with_no_group() {
    let json = |id| row(id, "80");
    let table = |id| format!("id,at,speed,note\n{id},2025-03-01T10:00:00Z,80,x");
    for messages in [
        vec![format!("{:#}", json(1)), json!([json(2), json(3)]).to_string(), "ping".into()],
        vec![json!({ "count": 2, "rows": [json(1), json(2)] }).to_string(); 2],
        vec![table(1), table(2)],
    ] {
        let (topic, site) = Topic::with_site(3, "options = { 'group.id' = 'inferring' }").await;
        for (partition, message) in (0..).zip(&messages) {
            topic.send(partition, message.as_bytes()).await;
        }
        let contract = infer(&site, TIMEOUT).await.unwrap();
        assert_eq!(fields(&contract), [("id", Int), ("at", Timestamp), ("speed", Int), ("note", Text)], "{messages:?}");
    }
    let client: BaseConsumer =
        ClientConfig::new().set("bootstrap.servers", setting("CITYPRO_TEST_KAFKA")).create().unwrap();
    assert!(client.fetch_group_list(None, TIMEOUT).unwrap().groups().iter().all(|group| group.name() != "inferring"));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_quiet_topic_is_given_up() {
    let (_topic, site) = Topic::with_site(2, "").await;
    let error = infer(&site, Duration::from_secs(1)).await.unwrap_err();
    assert!(format!("{error:#}").contains("no rows within 1 s"), "{error:#}");
}
