//! MQTT, against Mosquitto.

use citypro_model::source::Source;
use citypro_testing::{setting, settles_at, unique_name};
use rumqttc::{AsyncClient, Event, MqttOptions, Packet, QoS};
use serde_json::Value;

use super::{Provider, keeps_every_row_once, row};
use crate::harness::Site;

struct Sensors(String);

impl Sensors {
    /// The broker keeps messages for the edge from the time of its first subscription, so this makes that.
    async fn with_site(contract: &str) -> (Self, Site) {
        let (name, url) = (unique_name(), setting("CITYPRO_TEST_MQTT"));
        let mut options = options(&name);
        options.set_clean_session(false);
        let (client, mut events) = AsyncClient::new(options, 4);
        client.subscribe(format!("{name}/+"), QoS::AtLeastOnce).await.unwrap();
        while !matches!(events.poll().await.unwrap(), Event::Incoming(Packet::SubAck(_))) {}
        let source = format!("source = {{ type = 'mqtt', url = '{url}', topic = '{name}/+', client_id = '{name}' }}");
        (Self(name), Site::new(contract, &source))
    }

    async fn publish(&self, messages: Vec<String>) {
        let (client, mut events) = AsyncClient::new(options(&unique_name()), 4);
        for message in messages {
            client.publish(format!("{}/north", self.0), QoS::AtLeastOnce, false, message).await.unwrap();
            while !matches!(events.poll().await.unwrap(), Event::Incoming(Packet::PubAck(_))) {}
        }
    }
}

fn options(client: &str) -> MqttOptions {
    MqttOptions::new(client, "127.0.0.1", setting("CITYPRO_TEST_MQTT").rsplit_once(':').unwrap().1.parse().unwrap())
}

impl Provider for Sensors {
    async fn give(&mut self, _: &Site, rows: &[Value]) {
        self.publish(rows.iter().map(Value::to_string).collect()).await;
    }
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn with_a_key_it_keeps_every_row_once() {
    let (sensors, site) = Sensors::with_site("key = ['id']").await;
    keeps_every_row_once(site, sensors).await;
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn a_message_that_is_not_rows_blocks_nothing_and_one_that_was_not_saved_comes_again() {
    let (sensors, mut site) = Sensors::with_site("").await;
    site.machine.disk_bytes.store(0, std::sync::atomic::Ordering::SeqCst);
    site.start();
    sensors.publish(vec!["<?xml version='1.0'?>".into(), row(1, "80").to_string()]).await;
    site.has_problem("held back").await;
    site.kill();
    site.machine.disk_bytes.store(u64::MAX, std::sync::atomic::Ordering::SeqCst);
    site.start();
    site.city.gets_ids([1]).await;
    settles_at(1, async || site.progress().tally.refused).await;
}

/// Once it has noted its subscription, which it does before it takes a second message.
async fn subscribed_and_killed() -> (Sensors, Site) {
    let (sensors, mut site) = Sensors::with_site("key = ['id']").await;
    site.start();
    for last in 1..=2 {
        sensors.publish(vec![row(last, "80").to_string()]).await;
        site.city.gets_ids(1..=last).await;
    }
    site.kill();
    (sensors, site)
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn a_topic_that_the_file_no_longer_names_is_no_longer_read() {
    let (sensors, mut site) = subscribed_and_killed().await;
    let Source::Mqtt(settings) = &mut site.settings.feeds[0].source else { unreachable!() };
    settings.topic = format!("{}-new/+", sensors.0);
    site.start();
    let others = Sensors(format!("{}-new", sensors.0));
    citypro_testing::eventually("it has subscribed", async || {
        others.publish(vec![row(3, "80").to_string()]).await;
        site.city.column("id").len() == 3
    })
    .await;
    sensors.publish(vec![row(4, "80").to_string()]).await;
    others.publish(vec![row(5, "80").to_string()]).await;
    site.city.gets_ids([1, 2, 3, 5]).await;
    assert_eq!(site.progress().problems, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn a_session_that_the_broker_has_lost_is_reported() {
    let (sensors, mut site) = subscribed_and_killed().await;
    let (_client, mut clean_session) = AsyncClient::new(options(&sensors.0), 4);
    clean_session.poll().await.unwrap();
    drop(clean_session);
    site.start();
    site.has_problem("lost the edge's session").await;
}
