//! Answers that a healthy Kafka does not give, injected by librdkafka's mock cluster.

use citypro_broker::kafka::ClosedAside;
use citypro_broker::{Broker, KafkaBroker, MAX_MESSAGE_BYTES, Publisher, Subscriber, Topic};
use futures::{StreamExt, TryStreamExt};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

fn start() -> (MockCluster<'static, DefaultProducerContext>, KafkaBroker, Topic) {
    let (cluster, topic) = (MockCluster::new(1).unwrap(), Topic::Feed("calls".into()));
    cluster.create_topic(&topic.to_string(), 1, 1).unwrap();
    let broker = KafkaBroker::new(&cluster.bootstrap_servers());
    (cluster, broker, topic)
}

#[tokio::test(flavor = "multi_thread")]
async fn too_few_replicas_delay_a_message_and_a_fatal_error_costs_only_one_try() {
    let (cluster, broker, topic) = start();
    cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS; 2]);
    broker.publish(&topic, "first".into()).await.unwrap();
    cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED]);
    broker.publish(&topic, "refused".into()).await.unwrap_err();
    broker.publish(&topic, "second".into()).await.unwrap();
    let messages = broker.subscribe(&topic, 0).await.unwrap().take(2).map_ok(|message| message.payload);
    assert_eq!(messages.try_collect::<Vec<_>>().await.unwrap(), ["first", "second"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn asking_for_a_topics_end_waits_for_its_leader() {
    let (cluster, broker, topic) = start();
    broker.publish(&topic, "first".into()).await.unwrap();
    let unled = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION;
    cluster.request_errors(RDKafkaApiKey::ListOffsets, &[unled; 6]);
    assert_eq!(broker.end(&topic).await.unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_offset_that_has_expired_or_is_past_the_end_reads_from_the_earliest_that_is_held() {
    let (_cluster, broker, topic) = start();
    // The mock keeps 5 MiB.
    for _ in 0..8 {
        broker.publish(&topic, vec![0; MAX_MESSAGE_BYTES].into()).await.unwrap();
    }
    assert_eq!(broker.end(&topic).await.unwrap(), 8);
    for offset in [0, 100] {
        assert_eq!(broker.subscribe(&topic, offset).await.unwrap().next().await.unwrap().unwrap().offset, 3);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn reading_needs_no_right_to_a_group() {
    let (cluster, broker, topic) = start();
    let denied = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 100];
    cluster.request_errors(RDKafkaApiKey::FindCoordinator, &denied);
    let mut messages = broker.subscribe(&topic, 0).await.unwrap();
    for offset in 0..3 {
        broker.publish(&topic, "news".into()).await.unwrap();
        assert_eq!(messages.next().await.unwrap().unwrap().offset, offset);
    }
}

#[tokio::test]
async fn a_client_is_closed_on_another_thread_than_the_one_that_drops_it() {
    struct Client(std::sync::mpsc::Sender<std::thread::ThreadId>);
    impl Drop for Client {
        fn drop(&mut self) {
            self.0.send(std::thread::current().id()).unwrap();
        }
    }
    let (sender, closed_on) = std::sync::mpsc::channel();
    drop(ClosedAside::new(Client(sender)));
    assert_ne!(closed_on.recv().unwrap(), std::thread::current().id());
}
