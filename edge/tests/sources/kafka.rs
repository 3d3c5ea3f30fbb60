//! The agency's own topic, on Apache Kafka.

use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::get;
use citypro_testing::{setting, settles_at, unique_name};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use serde_json::{Value, json};

use super::{AVRO_SCHEMA, Provider, avro_row, keeps_every_row_once, row, serve};
use crate::harness::Site;

pub struct Topic {
    pub name: String,
    producer: FutureProducer,
}

impl Topic {
    pub async fn with_site(partitions: i32, settings: &str) -> (Self, Site) {
        let (name, servers) = (unique_name(), setting("CITYPRO_TEST_KAFKA"));
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &servers);
        let admin: AdminClient<_> = config.create().unwrap();
        admin
            .create_topics([&NewTopic::new(&name, partitions, TopicReplication::Fixed(1))], &AdminOptions::new())
            .await
            .unwrap();
        let site = Site::new(
            "",
            &format!("source = {{ type = 'kafka', servers = '{servers}', topic = '{name}', {settings} }}"),
        );
        (Self { name, producer: config.create().unwrap() }, site)
    }

    /// With no value, it is a tombstone.
    pub async fn send_keyed(&self, key: &[u8], value: Option<&[u8]>) {
        let record = FutureRecord { payload: value, ..FutureRecord::to(&self.name).partition(0).key(key) };
        self.producer.send(record, Duration::from_secs(30)).await.unwrap();
    }

    pub async fn send(&self, partition: i32, payload: &[u8]) {
        let record = FutureRecord::<(), _>::to(&self.name).partition(partition).payload(payload);
        self.producer.send(record, Duration::from_secs(30)).await.unwrap();
    }
}

impl Provider for Topic {
    async fn give(&mut self, _: &Site, rows: &[Value]) {
        for row in rows {
            self.send(0, row.to_string().as_bytes()).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn it_keeps_every_row_once() {
    let (topic, site) = Topic::with_site(1, "").await;
    keeps_every_row_once(site, topic).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_backlog_across_partitions_arrives_in_order_of_time() {
    let (topic, site) = Topic::with_site(3, "").await;
    for id in 0..60 {
        topic.send(id as i32 % 2, row(id, "80").to_string().as_bytes()).await;
    }
    let site = site.started();
    site.city.gets_ids(0..60).await;
    assert_eq!(site.progress().tally.late, 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_transaction_on_a_quiet_partition_stalls_no_other() {
    let (topic, site) = Topic::with_site(2, "").await;
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", setting("CITYPRO_TEST_KAFKA")).set("transactional.id", &topic.name);
    let transactional = Topic { name: topic.name.clone(), producer: config.create().unwrap() };
    let timeout = Duration::from_secs(60);
    transactional.producer.init_transactions(timeout).unwrap();
    let site = site.started();
    let ids = || Vec::from_iter(site.city.column("id").into_iter().filter(|id| id != 0));

    let busy = tokio::spawn(async move {
        loop {
            topic.send(0, row(0, "80").to_string().as_bytes()).await;
        }
    });
    for (id, commits, expected) in [(1, true, &[1][..]), (2, false, &[1]), (3, true, &[1, 3])] {
        transactional.producer.begin_transaction().unwrap();
        transactional.send(1, row(id, "80").to_string().as_bytes()).await;
        match commits {
            true => transactional.producer.commit_transaction(timeout).unwrap(),
            false => transactional.producer.abort_transaction(timeout).unwrap(),
        }
        settles_at(expected, async || ids()).await;
        let so_far = site.progress().tally.accepted;
        citypro_testing::eventually("the busy partition goes on", async || site.progress().tally.accepted > so_far)
            .await;
    }
    busy.abort();
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn delay_does_not_grow_with_the_number_of_partitions() {
    let (topic, site) = Topic::with_site(48, "").await;
    let (site, mut quickest) = (site.started(), Duration::MAX);
    for id in 0..6 {
        let sent = Instant::now();
        topic.send(id as i32, row(id, "80").to_string().as_bytes()).await;
        site.city.gets_ids(0..=id).await;
        quickest = quickest.min(sent.elapsed());
    }
    assert!(quickest < Duration::from_millis(2500), "{quickest:?}");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn confluent_framed_avro_is_read_by_the_registrys_schema() {
    let registry =
        serve(Router::new().route("/schemas/ids/7", get(axum::Json(json!({ "schema": AVRO_SCHEMA }))))).await;
    let (topic, site) = Topic::with_site(1, &format!("schema_registry = '{registry}'")).await;
    let schema = apache_avro::Schema::parse_str(AVRO_SCHEMA).unwrap();
    let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&schema).build().unwrap();
    let framed =
        |schema_id, id| [vec![0, 0, 0, 0, schema_id], writer.write_value_to_vec(avro_row(id)).unwrap()].concat();
    for payload in [framed(7, 1), framed(8, 2), framed(7, 3)[..6].to_vec(), framed(7, 4)] {
        topic.send(0, &payload).await;
    }
    let site = site.started();
    site.city.gets_ids([1, 4]).await;
    settles_at(2, async || site.progress().tally.refused).await;
    assert_eq!(
        citypro_edge::kept_refusals(&site.data(), &site.settings.feeds[0], site.settings.cipher).unwrap()[0].reason,
        "the registry has no schema 8"
    );
}
