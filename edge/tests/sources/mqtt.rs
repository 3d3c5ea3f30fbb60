//! MQTT, against Mosquitto.

use std::time::Duration;

use citypro_edge::{Trial, try_source};
use citypro_model::source::Source;
use citypro_testing::{setting, settles_at, unique_name};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rumqttc::{AsyncClient, Event, MqttOptions, Packet, QoS};
use serde_json::Value;

use super::inference::infer;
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

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn inferring_a_contract_gives_up_on_a_quiet_topic_and_leaves_the_edges_session_alone() {
    let (sensors, mut site) = Sensors::with_site("").await;
    sensors.publish(vec![row(1, "80").to_string()]).await;
    let error = infer(&site, Duration::from_secs(1)).await.unwrap_err();
    assert!(format!("{error:#}").contains("no rows within 1 s"), "{error:#}");
    let publishing = async {
        loop {
            sensors.publish(vec![row(2, "80").to_string(); 20]).await;
        }
    };
    let contract = tokio::select! {
        contract = infer(&site, Duration::from_secs(5)) => contract.unwrap(),
        () = publishing => unreachable!(),
    };
    assert_eq!((contract.fields.len(), contract.time.as_deref()), (4, Some("at")));
    site.start();
    settles_at(Some(1.into()), async || site.city.column("id").into_iter().next()).await;
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn a_broker_that_asks_for_a_certificate_is_given_the_edges() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    std::fs::write(path("authority.pem"), authority.pem()).unwrap();
    for name in ["broker", "edge"] {
        let (key, mut subject) =
            (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".to_owned()]).unwrap());
        subject.distinguished_name.push(DnType::CommonName, name);
        std::fs::write(path(&format!("{name}.pem")), subject.signed_by(&key, &authority).unwrap().pem()).unwrap();
        std::fs::write(path(&format!("{name}.key")), key.serialize_pem()).unwrap();
    }
    let listeners = [0; 2].map(|_| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [plain, secure] = listeners.map(|listener| listener.local_addr().unwrap().port());
    // Only a broker that root has started changes its user.
    let settings = format!(
        "user root\nallow_anonymous true\nlistener {plain} 127.0.0.1\nlistener {secure} 127.0.0.1\n\
         cafile authority.pem\ncertfile broker.pem\nkeyfile broker.key\nrequire_certificate true\n"
    );
    std::fs::write(path("broker.conf"), settings).unwrap();
    let mut broker = tokio::process::Command::new(setting("CITYPRO_TEST_MOSQUITTO"));
    broker.args(["-c", "broker.conf"]).current_dir(folder.path()).stderr(std::process::Stdio::null());
    let _broker = broker.kill_on_drop(true).spawn().unwrap();
    citypro_testing::eventually("it listens", async || std::net::TcpStream::connect(("127.0.0.1", secure)).is_ok())
        .await;
    let (client, mut events) = AsyncClient::new(MqttOptions::new("sensor", "127.0.0.1", plain), 4);
    client.publish("calls", QoS::AtLeastOnce, true, row(1, "80").to_string()).await.unwrap();
    while !matches!(events.poll().await.unwrap(), Event::Incoming(Packet::PubAck(_))) {}

    let attempt = async |scheme: &str, key: Option<&str>| {
        let tls = key.map(|key| format!("tls = {{ certificate = '{}', key = '{}' }},", path("edge.pem"), path(key)));
        let (tls, authorities) = (tls.unwrap_or_default(), path("authority.pem"));
        let source =
            format!("url = '{scheme}://127.0.0.1:{secure}', {tls} topic = 'calls', authorities = '{authorities}'");
        let site = Site::new("", &format!("source = {{ type = 'mqtt', {source} }}"));
        try_source(&site.settings.feeds[0], Duration::from_secs(60)).await.map_err(|error| format!("{error:#}"))
    };
    assert!(
        matches!(attempt("mqtts", Some("edge.key")).await.unwrap(), Trial::Read { rows, .. } if rows.num_rows() == 1)
    );
    assert!(attempt("mqtts", None).await.is_err());
    assert!(attempt("mqtts", Some("broker.key")).await.unwrap_err().contains("does not go with its key"));
    assert!(attempt("mqtt", Some("edge.key")).await.unwrap_err().contains("mqtts://"));
}
