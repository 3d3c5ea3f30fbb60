//! An MQTT topic. A message is acknowledged once it is on disk, and the broker keeps the rest while the edge is away.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use citypro_broker::blocking;
use citypro_model::source;
use reqwest::Url;
use rumqttc::{AsyncClient, Event, EventLoop, MqttOptions, Packet, Publish, QoS, SubscribeReasonCode, Transport};
use tokio::sync::{Notify, mpsc};

use super::Source;
use super::pulse::Pulse;
use super::web::choose_tls_provider;
use crate::delivery::Delivery;
use crate::feed::{Feed, Problem};
use crate::settings::{FeedSettings, reveal};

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
    pub fn open(settings: &source::Mqtt, feed: &FeedSettings) -> anyhow::Result<Self> {
        let url =
            Url::parse(&settings.url).ok().filter(|url| matches!(url.scheme(), "mqtt" | "mqtts") && url.has_host());
        let url = url.context("write `url` like mqtt://HOST:1883 or mqtts://HOST:8883")?;
        ensure!(rumqttc::valid_filter(&settings.topic), "`topic` is {:?}, which is not a topic filter", settings.topic);
        let is_secure = url.scheme() == "mqtts";
        let client_id = settings.client_id.clone().unwrap_or_else(|| format!("citypro-{}", feed.contract.feed));
        ensure!(!client_id.trim().is_empty(), "`client_id` is empty");
        let port = url.port().unwrap_or(if is_secure { 8883 } else { 1883 });
        let mut options = MqttOptions::new(client_id.trim(), url.host_str().unwrap_or_default(), port);
        options.set_keep_alive(Duration::from_secs(10)).set_clean_session(false).set_manual_acks(true);
        options.set_max_packet_size(MAX_PACKET_BYTES, MAX_PACKET_BYTES);
        if let Some(username) = &settings.username {
            let password = settings.password.as_ref().map(|password| reveal(password, &feed.folder)).transpose()?;
            options.set_credentials(username, password.unwrap_or_default());
        }
        if is_secure {
            choose_tls_provider();
            let authorities =
                settings.authorities.as_ref().map(|file| citypro_formats::read_text(&feed.folder.join(file)));
            let trusted = |authorities: String| Transport::tls(authorities.into_bytes(), None, None);
            options.set_transport(authorities.transpose()?.map_or_else(Transport::tls_with_default_config, trusted));
        }
        Ok(Self { options, topic: settings.topic.clone() })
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
        let (host, port) = self.options.broker_address();
        outcome
            .map(drop)
            .map_err(|error| super::web::with_certificate_remedy(anyhow::anyhow!("MQTT at {host}:{port}: {error}")))
    }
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
