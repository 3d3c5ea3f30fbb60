//! One suite, run against the embedded log and against Apache Kafka.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use citypro_broker::{Broker, EmbeddedBroker, KafkaBroker, MAX_MESSAGE_BYTES, Message, Publisher, Topic};
use citypro_testing::{eventually, setting, unique_name};
use futures::{StreamExt, TryStreamExt};
use rdkafka::mocking::MockCluster;

async fn read(broker: &dyn Broker, topic: &Topic, offset: u64, count: usize) -> Vec<Message> {
    broker.subscribe(topic, offset).await.unwrap().take(count).try_collect().await.unwrap()
}

async fn keeps_order_and_resumes_from_any_offset(broker: &dyn Broker) {
    let (topic, other) = (Topic::Feed(unique_name()), Topic::Feed(unique_name()));
    let mut early = broker.subscribe(&topic, 0).await.unwrap();
    let payloads: Vec<Bytes> =
        (0..20).map(|index| vec![index; if index == 7 { MAX_MESSAGE_BYTES } else { 50 }].into()).collect();
    broker.publish(&other, "elsewhere".into()).await.unwrap();
    for payload in &payloads {
        broker.publish(&topic, payload.clone()).await.unwrap();
    }
    assert_eq!(early.next().await.unwrap().unwrap().payload, payloads[0]);
    let all = read(broker, &topic, 0, 20).await;
    assert!(all.iter().map(|message| &message.payload).eq(&payloads));
    assert!(read(broker, &topic, all[11].offset + 1, 8).await == all[12..]);

    assert_eq!(broker.end(&topic).await.unwrap(), all[19].offset + 1);
    let mut at_the_head = broker.subscribe(&topic, all[19].offset + 1).await.unwrap();
    broker.publish(&topic, "news".into()).await.unwrap();
    assert_eq!(at_the_head.next().await.unwrap().unwrap().payload, "news");
}

#[tokio::test]
async fn the_embedded_log_keeps_order_and_resumes_from_any_offset() {
    let folder = tempfile::tempdir().unwrap();
    keeps_order_and_resumes_from_any_offset(&EmbeddedBroker::open(folder.path(), 200).unwrap()).await;
}

#[tokio::test]
async fn the_embedded_log_knows_the_age_only_of_what_this_process_appended() {
    let folder = tempfile::tempdir().unwrap();
    EmbeddedBroker::open(folder.path(), 200).unwrap().publish(&Topic::Alerts, "old".into()).await.unwrap();
    let broker = EmbeddedBroker::open(folder.path(), 200).unwrap();
    broker.publish(&Topic::Alerts, "new".into()).await.unwrap();
    let messages = read(&broker, &Topic::Alerts, 0, 2).await;
    assert_eq!(messages[0].age(), None);
    assert!(messages[1].age().is_some());
}

#[test]
fn a_message_from_a_clock_that_is_ahead_has_an_age_of_zero() {
    let published_at = Some(SystemTime::now() + Duration::from_secs(3600));
    assert_eq!(Message { offset: 0, payload: Bytes::new(), published_at }.age(), Some(Duration::ZERO));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn kafka_keeps_order_and_resumes_from_any_offset() {
    keeps_order_and_resumes_from_any_offset(&KafkaBroker::new(&setting("CITYPRO_TEST_KAFKA"))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn while_kafka_is_down_a_message_is_not_acknowledged_and_afterwards_it_is() {
    let (cluster, topic) = (MockCluster::new(1).unwrap(), Topic::Feed("calls".into()));
    cluster.create_topic(&topic.to_string(), 1, 1).unwrap();
    cluster.broker_down(1).unwrap();
    let broker = KafkaBroker::new(&cluster.bootstrap_servers());
    let error = broker.publish(&topic, "first".into()).await.unwrap_err();
    assert!(error.to_string().starts_with("Kafka at 127.0.0.1:"), "{error}");
    cluster.broker_up(1).unwrap();
    eventually("Kafka takes it", async || broker.publish(&topic, "second".into()).await.is_ok()).await;
    assert_eq!(read(&broker, &topic, 0, 1).await[0].payload, "second");
}
