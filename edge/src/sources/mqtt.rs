//! An MQTT topic. A message is acknowledged once it is on disk, and the broker keeps the rest while the edge is away.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use citypro_crypto::random::random_bytes;
use citypro_crypto::tls::{self, read_certificates, read_identity};
use citypro_model::source;
use citypro_runtime::blocking;
use reqwest::Url;
use rumqttc::{
    AsyncClient, Event, EventLoop, MqttOptions, Outgoing, Packet, Publish, QoS, SubscribeReasonCode, TlsConfiguration,
    Transport,
};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys, RootCertStore};
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;

use super::Source;
use super::pulse::Pulse;
use super::web::with_certificate_remedy;
use crate::delivery::Delivery;
use crate::feed::{Feed, Problem};
use crate::sample::{Sampled, join_messages};
use crate::settings::reveal;

/// The protocol's own limit. A lower one would drop the connection, and meet the same message on the next.
const MAX_PACKET_BYTES: usize = 256 << 20;
const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// Messages that wait share one sync.
const MESSAGES_PER_DELIVERY: usize = 128;
/// The filter that the broker's session holds.
const POSITION: &str = "mqtt/topic";

pub struct Mqtt {
    options: MqttOptions,
    topic: String,
}

struct Session {
    /// What the edge had subscribed to before this connection.
    topic: Option<String>,
    subscribed: Notify,
}

impl Mqtt {
    pub fn open(settings: &source::Mqtt, feed: &str, folder: &Path) -> anyhow::Result<Self> {
        let url =
            Url::parse(&settings.url).ok().filter(|url| matches!(url.scheme(), "mqtt" | "mqtts") && url.has_host());
        let url = url.context("write `url` like mqtt://HOST:1883 or mqtts://HOST:8883")?;
        ensure!(rumqttc::valid_filter(&settings.topic), "`topic` is {:?}, which is not a topic filter", settings.topic);
        let is_secure = url.scheme() == "mqtts";
        let client_id = settings.client_id.clone().unwrap_or_else(|| format!("citypro-{feed}"));
        ensure!(!client_id.trim().is_empty(), "`client_id` is empty");
        let port = url.port().unwrap_or(if is_secure { 8883 } else { 1883 });
        let mut options = MqttOptions::new(client_id.trim(), url.host_str().unwrap_or_default(), port);
        options.set_keep_alive(Duration::from_secs(10)).set_clean_session(false).set_manual_acks(true);
        options.set_max_packet_size(MAX_PACKET_BYTES, MAX_PACKET_BYTES);
        if let Some(username) = &settings.username {
            let password = settings.password.as_ref().map(|password| reveal(password, folder)).transpose()?;
            options.set_credentials(username, password.unwrap_or_default());
        }
        ensure!(is_secure || settings.tls.is_none(), "`tls` is of no use without TLS; write `url` with mqtts://");
        if is_secure {
            options.set_transport(Transport::Tls(tls_configuration(settings, folder)?));
        }
        Ok(Self { options, topic: settings.topic.clone() })
    }

    /// Listens under a name of its own, in a session that ends with the connection.
    pub async fn sample(&self, wait: Duration) -> anyhow::Result<Sampled> {
        const ENOUGH_MESSAGES: usize = 200;
        let mut options = self.options.clone();
        let name = format!("{}-{:08x}", options.client_id().trim_end_matches('-'), u32::from_le_bytes(random_bytes()?));
        options.set_client_id(name).set_clean_session(true);
        let (client, mut events) = AsyncClient::new(options, 4);
        client.subscribe(&self.topic, QoS::AtMostOnce).await?;
        let (mut messages, mut bytes) = (Vec::new(), 0);
        let listening = async {
            while messages.len() < ENOUGH_MESSAGES && bytes < MAX_MESSAGE_BYTES {
                match events.poll().await? {
                    Event::Incoming(Packet::SubAck(reply))
                        if reply.return_codes.contains(&SubscribeReasonCode::Failure) =>
                    {
                        bail!("the broker refuses a subscription to `{}`", self.topic);
                    }
                    Event::Incoming(Packet::Publish(message)) => {
                        bytes += message.payload.len();
                        messages.push(message.payload.to_vec());
                    }
                    _ => {}
                }
            }
            Ok(())
        };
        timeout(wait, listening).await.unwrap_or(Ok(())).map_err(|error| self.explained(&error))?;
        client.disconnect().await?;
        let leaving =
            async { while !matches!(events.poll().await, Err(_) | Ok(Event::Outgoing(Outgoing::Disconnect))) {} };
        timeout(Duration::from_secs(1), leaving).await.ok();
        let name = self.topic.rsplit('/').find(|level| !["+", "#", ""].contains(level)).unwrap_or_default();
        let bytes = join_messages(messages, wait).with_context(|| format!("topic `{}`", self.topic))?;
        Ok(Sampled { name: name.into(), bytes, ..Sampled::default() })
    }

    fn explained(&self, error: &anyhow::Error) -> anyhow::Error {
        let (host, port) = self.options.broker_address();
        let wants_certificate = error.to_string().contains("CertificateRequired");
        let remedy = if wants_certificate { "; give it one as `tls = { certificate = FILE, key = FILE }`" } else { "" };
        with_certificate_remedy(anyhow::anyhow!("MQTT at {host}:{port}: {error}{remedy}"))
    }

    async fn listen(
        &self,
        mut events: EventLoop,
        messages: mpsc::Sender<Publish>,
        feed: &Feed,
        pulse: &Pulse,
        session: &Session,
    ) -> anyhow::Result<()> {
        let mut connected = None;
        loop {
            match events.poll().await? {
                Event::Incoming(Packet::ConnAck(reply)) if session.topic.is_some() && !reply.session_present => {
                    let problem = "Its MQTT broker had lost the edge's session, so messages may be missing.";
                    feed.set_problem(Problem::InputSkipped, Some(problem.into()));
                }
                Event::Incoming(Packet::SubAck(reply))
                    if reply.return_codes.contains(&SubscribeReasonCode::Failure) =>
                {
                    bail!("the broker refuses a subscription to `{}`", self.topic);
                }
                Event::Incoming(Packet::SubAck(reply)) => {
                    if reply.return_codes.contains(&SubscribeReasonCode::Success(QoS::AtMostOnce)) {
                        tracing::warn!("the MQTT broker grants `{}` only QoS 0, so messages can be lost", feed.name());
                    }
                    session.subscribed.notify_one();
                    connected.get_or_insert_with(|| pulse.connected());
                    feed.set_problem(Problem::SourceFailed, None);
                }
                Event::Incoming(Packet::Publish(message)) => messages.send(message).await?,
                _ => {}
            }
        }
    }

    async fn note_subscription(&self, feed: &Arc<Feed>, session: &Session) -> anyhow::Result<()> {
        if session.topic.as_ref() != Some(&self.topic) {
            session.subscribed.notified().await;
            feed.deliver(Delivery::empty(feed.contract()).at(POSITION, &self.topic)?).await;
        }
        Ok(())
    }
}

#[async_trait]
impl Source for Mqtt {
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        let mut options = self.options.clone();
        if feed.is_trial() {
            options.set_client_id(format!("{}-test", self.options.client_id())).set_clean_session(true);
        }
        // Room for the acknowledgements of all that can be waiting, so that neither half blocks the other.
        let (client, events) = AsyncClient::new(options, 4 * MESSAGES_PER_DELIVERY);
        let session = Session { topic: feed.position(POSITION).await?, subscribed: Notify::new() };
        // Or the broker would go on sending what the agency has since chosen to leave out.
        if let Some(earlier) = session.topic.as_ref().filter(|earlier| **earlier != self.topic) {
            client.unsubscribe(earlier).await?;
        }
        client.subscribe(&self.topic, QoS::AtLeastOnce).await?;
        let (pulse, (sender, messages)) = (Pulse::new(feed), mpsc::channel(MESSAGES_PER_DELIVERY));
        let outcome = tokio::try_join!(
            self.listen(events, sender, feed, &pulse, &session),
            self.note_subscription(feed, &session),
            save(messages, &client, feed, &pulse),
            pulse.beat()
        );
        outcome.map(drop).map_err(|error| self.explained(&error))
    }
}

fn tls_configuration(settings: &source::Mqtt, folder: &Path) -> anyhow::Result<TlsConfiguration> {
    tls::choose_provider();
    let mut config = match &settings.authorities {
        Some(file) => {
            let mut authorities = RootCertStore::empty();
            authorities.add_parsable_certificates(read_certificates(&folder.join(file))?);
            ClientConfig::builder_with_provider(Arc::new(tls::provider()))
                .with_safe_default_protocol_versions()?
                .with_root_certificates(authorities)
                .with_no_client_auth()
        }
        None => match TlsConfiguration::default() {
            TlsConfiguration::Rustls(of_system) => Arc::unwrap_or_clone(of_system),
            _ => bail!("the system's authorities cannot be read; name some in `authorities`"),
        },
    };
    if let Some(identity) = &settings.tls {
        let (chain, key) = read_identity(identity, folder)?;
        let key =
            tls::provider().key_provider.load_private_key(key).with_context(|| identity.key.display().to_string())?;
        let certified = CertifiedKey::new(chain, key);
        // Whether the certificate is otherwise sound is for the broker to say. Many take those of X.509 version 1.
        let is_mismatched = certified.keys_match() == Err(InconsistentKeys::KeyMismatch.into());
        ensure!(!is_mismatched, "{} does not go with its key", identity.certificate.display());
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certified));
    }
    Ok(TlsConfiguration::Rustls(Arc::new(config)))
}

async fn save(
    mut waiting: mpsc::Receiver<Publish>,
    client: &AsyncClient,
    feed: &Arc<Feed>,
    pulse: &Pulse,
) -> anyhow::Result<()> {
    let mut messages = Vec::new();
    while waiting.recv_many(&mut messages, MESSAGES_PER_DELIVERY).await > 0 {
        let _arriving = pulse.arriving();
        let (reading, batch) = (feed.clone(), messages.clone());
        let delivery = blocking(move || {
            Delivery::join(reading.contract(), batch.iter().map(|message| read(message, &reading)).collect())
        });
        pulse.saved(&feed.deliver(delivery.await?).await);
        for message in messages.drain(..) {
            client.ack(&message).await?;
        }
    }
    Ok(())
}

fn read(Publish { topic, payload, .. }: &Publish, feed: &Feed) -> Delivery {
    if payload.len() > MAX_MESSAGE_BYTES {
        let reason = format!("the message has {} bytes, and the limit is {MAX_MESSAGE_BYTES}", payload.len());
        return Delivery::unreadable(feed.contract(), topic, payload, reason);
    }
    Delivery::read_message(feed.contract(), topic, payload, feed.previous_time())
}
