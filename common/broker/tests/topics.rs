//! How topics are made and kept, on Apache Kafka.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use citypro_broker::{Broker, KafkaBroker, Publisher, Retention, Subscriber, Topic};
use citypro_testing::{eventually, setting, settles_at, unique_name};
use futures::StreamExt;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;

const HOUR: Duration = Duration::from_secs(3600);

fn admin(servers: &str) -> AdminClient<DefaultClientContext> {
    rdkafka::ClientConfig::new().set("bootstrap.servers", servers).create().unwrap()
}

/// Empty until the broker that is asked has heard of the topic.
async fn topic_setting(servers: &str, topic: &Topic, name: &str) -> String {
    let described =
        admin(servers).describe_configs([&ResourceSpecifier::Topic(&topic.to_string())], &AdminOptions::new()).await;
    described.unwrap().remove(0).unwrap().get(name).and_then(|entry| entry.value.clone()).unwrap_or_default()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_topic_is_made_with_its_retention_which_can_then_rise_and_fall() {
    let (servers, topic) = (setting("CITYPRO_TEST_KAFKA"), Topic::Feed(unique_name()));
    for hours in [1, 1, 3, 2] {
        let retention = Retention { wanted: hours * HOUR, limit: Some(hours * HOUR), expired_at: None };
        eventually("it is set", async || KafkaBroker::new(&servers).set_retention(&topic, retention).await.is_ok())
            .await;
        settles_at((hours * 3_600_000).to_string(), async || topic_setting(&servers, &topic, "retention.ms").await)
            .await;
        assert_eq!(topic_setting(&servers, &topic, "message.timestamp.type").await, "LogAppendTime");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_longer_retention_that_the_city_set_is_cut_only_to_a_feeds_own() {
    let (servers, topic) = (setting("CITYPRO_TEST_KAFKA"), Topic::Feed(unique_name()));
    let name = topic.to_string();
    let own = NewTopic::new(&name, 1, TopicReplication::Fixed(1)).set("retention.ms", "-1");
    admin(&servers).create_topics([&own], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    settles_at("-1", async || topic_setting(&servers, &topic, "retention.ms").await).await;
    for (limit, expected) in
        [(None, "-1"), (Some(5 * HOUR), "18000000"), (Some(9 * HOUR), "18000000"), (None, "18000000")]
    {
        KafkaBroker::new(&servers)
            .set_retention(&topic, Retention { wanted: HOUR, limit, expired_at: None })
            .await
            .unwrap();
        assert_eq!(topic_setting(&servers, &topic, "retention.ms").await, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn looking_for_a_topic_does_not_make_it_with_the_clusters_defaults() {
    let (servers, topic) = (setting("CITYPRO_TEST_KAFKA"), Topic::Feed(unique_name()));
    assert_eq!(KafkaBroker::new(&servers).end(&topic).await.unwrap(), 0);
    assert_eq!(topic_setting(&servers, &topic, "message.timestamp.type").await, "LogAppendTime");
}

/// Dropping it is a `kill -9`.
struct Node(Child);

impl Drop for Node {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// Gives the nodes, whose ids are their places, and their addresses.
fn start_three_nodes(folder: &Path) -> (Vec<Node>, String) {
    let sockets = [(); 6].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = sockets.map(|socket| socket.local_addr().unwrap().to_string());
    let (clients, controllers) = addresses.split_at(3);
    let voters =
        Vec::from_iter(controllers.iter().enumerate().map(|(id, address)| format!("{id}@{address}"))).join(",");
    let start = |id: usize| {
        let mut node = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/kafka-node"));
        node.current_dir(folder).args([&id.to_string(), &clients[id], &controllers[id]]);
        node.args([format!("node.id={id}"), format!("controller.quorum.voters={voters}")]);
        Node(node.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    };
    ((0..3).map(start).collect(), clients.join(","))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn on_three_brokers_a_killed_leader_loses_nothing_and_ends_no_subscription() {
    let folder = tempfile::tempdir().unwrap();
    let (mut nodes, servers) = start_three_nodes(folder.path());
    let (broker, topic) = (KafkaBroker::new(&servers), Topic::Feed("calls".into()));
    settles_at(Some(3), async || broker.survey().await.ok().map(|(brokers, _)| brokers)).await;
    let publish = async |number: u32| {
        eventually("it is acknowledged", async || broker.publish(&topic, number.to_string().into()).await.is_ok())
            .await;
    };
    publish(0).await;
    let mut messages = broker.subscribe(&topic, 0).await.unwrap();
    assert_eq!(messages.next().await.unwrap().unwrap().payload, "0");
    settles_at(Some(3), async || broker.survey().await.unwrap().1.get(&topic.to_string()).copied()).await;
    settles_at("2", async || topic_setting(&servers, &topic, "min.insync.replicas").await).await;

    let metadata = admin(&servers).inner().fetch_metadata(None, Duration::from_secs(60)).unwrap();
    let leader =
        metadata.topics().iter().find(|found| found.name() == topic.to_string()).unwrap().partitions()[0].leader();
    for number in 1..=100 {
        if number == 50 {
            drop(nodes.remove(leader as usize));
        }
        publish(number).await;
    }
    let mut read = vec![0];
    while read.last() != Some(&100) {
        let message = messages.next().await.unwrap().unwrap();
        read.push(std::str::from_utf8(&message.payload).unwrap().parse().unwrap());
    }
    // One whose acknowledgement was lost is there twice.
    read.dedup();
    assert_eq!(read, Vec::from_iter(0..=100));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn expiry_takes_only_messages_that_are_both_old_and_stored() {
    let (broker, topic) = (KafkaBroker::new(&setting("CITYPRO_TEST_KAFKA")), Topic::Feed(unique_name()));
    for _ in 0..3 {
        eventually("it is taken", async || broker.publish(&topic, "any".into()).await.is_ok()).await;
    }
    let earliest_after = async |age, stored| {
        broker.expire(&topic, age, stored).await.unwrap();
        broker.subscribe(&topic, 0).await.unwrap().next().await.unwrap().unwrap().offset
    };
    assert_eq!(earliest_after(HOUR, 2).await, 0);
    settles_at(2, async || earliest_after(Duration::ZERO, 2).await).await;
}
