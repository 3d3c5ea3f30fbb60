//! Plain-text e-mail, over SMTP.

use anyhow::{Context, ensure};
use citypro_model::api::{Alert, CallReason, Confirmation, Notification};
use lettre::address::Envelope;
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use url::Url;

use super::failure::{SendError, unreachable};
use crate::city::LiveCity;
use crate::error::Result;
use crate::outbound::is_loopback;
use crate::title::one_line;

pub const NO_SERVER: &str = "this core has no mail server; start it with --smtp and --mail-from";

pub struct Mailer {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
}

pub fn mailbox(address: &str) -> anyhow::Result<Mailbox> {
    address.parse().ok().with_context(|| format!("{address:?} is not an e-mail address"))
}

impl Mailer {
    /// `server` is `smtps://USER:PASSWORD@HOST`, or the same with `smtp://` and `?tls=required` for STARTTLS.
    pub fn new(server: &str, from: &str) -> anyhow::Result<Self> {
        let url = Url::parse(server).context("the mail server is not a URL")?;
        let is_encrypted =
            url.scheme() == "smtps" || url.query_pairs().any(|(name, value)| name == "tls" && value == "required");
        ensure!(is_encrypted || is_loopback(&url), "a mail server on another machine needs smtps://, or ?tls=required");
        Ok(Self { transport: AsyncSmtpTransport::<Tokio1Executor>::from_url(server)?.build(), from: mailbox(from)? })
    }

    /// Adds each address that the server takes it for to `delivered_to`, and skips those that are there.
    pub async fn send(
        &self,
        city: &LiveCity,
        to: &[String],
        id: &str,
        notification: &Notification,
        delivered_to: &mut Vec<String>,
    ) -> Result<(), SendError> {
        let message =
            self.compose(city, to, id, notification).map_err(|cause| SendError::ForGood(cause.to_string()))?;
        let text = message.formatted();
        if delivered_to.is_empty() {
            match self.transport.send_raw(message.envelope(), &text).await {
                // A server that refuses one recipient is sent nothing for the others.
                Err(cause) if to.len() > 1 && cause.status().is_some() => {}
                outcome => return outcome.map(drop).map_err(|cause| failure(&cause, "it")),
            }
        }
        let mut failures = Vec::new();
        for recipient in message.envelope().to() {
            let address = recipient.to_string();
            if delivered_to.contains(&address) {
                continue;
            }
            let envelope = Envelope::new(Some(self.from.email.clone()), vec![recipient.clone()]);
            let envelope = envelope.map_err(|cause| SendError::ForGood(cause.to_string()))?;
            match self.transport.send_raw(&envelope, &text).await {
                Ok(_) => delivered_to.push(address),
                Err(cause) => failures.push(failure(&cause, &address)),
            }
        }
        let causes = Vec::from_iter(failures.iter().map(SendError::cause)).join("; ");
        match &failures[..] {
            [] => Ok(()),
            all if all.iter().all(|failure| matches!(failure, SendError::ForGood(_))) => {
                Err(SendError::ForGood(causes))
            }
            _ => Err(SendError::ForNow(causes)),
        }
    }

    fn compose(
        &self,
        city: &LiveCity,
        to: &[String],
        id: &str,
        notification: &Notification,
    ) -> anyhow::Result<Message> {
        let (subject, text) = match &notification.alert {
            Some(alert) => (subject(alert, notification.reason), describe(city, alert)),
            None => (format!("A test from {}", city.name()), "Alerts on this route will come here.\n".to_owned()),
        };
        let mut message = Message::builder()
            .from(self.from.clone())
            .message_id(Some(format!("<{id}@{}>", self.from.email.domain())))
            .subject(one_line(&subject))
            .header(ContentType::TEXT_PLAIN);
        for address in to {
            message = message.to(mailbox(address)?);
        }
        Ok(message.body(format!("{text}\n{}\n", notification.url))?)
    }
}

fn failure(cause: &smtp::Error, what: &str) -> SendError {
    match cause.is_permanent() {
        true => SendError::ForGood(format!("the mail server refused {what}: {cause}")),
        false => {
            let cause = unreachable(cause).unwrap_or_else(|| cause.to_string());
            SendError::ForNow(format!("the mail server did not take {what}: {cause}"))
        }
    }
}

fn subject(alert: &Alert, reason: CallReason) -> String {
    let note = match (reason, &alert.owner) {
        (CallReason::Worsened, _) => ", worse than before".into(),
        (CallReason::Escalated, _) => ", not acknowledged".into(),
        (CallReason::Assigned, Some(owner)) => format!(", assigned to {owner}"),
        _ => String::new(),
    };
    let doubt = if alert.confirmation == Some(Confirmation::Unconfirmed) { ", unconfirmed" } else { "" };
    format!("[{}{doubt}{note}] {}", alert.severity.name(), alert.title)
}

/// The row's other values stay behind the link, where a look at them is audited.
fn describe(city: &LiveCity, alert: &Alert) -> String {
    let time = alert.time.with_timezone(&city.zone()).format("%-d %b %Y, %H:%M:%S %Z");
    let zones = if alert.zones.is_empty() { String::new() } else { format!("Where: {}\n", alert.zones.join(", ")) };
    let request = match alert.owner.as_ref().filter(|_| alert.awaits_acceptance) {
        Some(owner) => format!("\nIt is assigned to {owner}, who is asked to accept it.\n"),
        None => String::new(),
    };
    format!("{}\n\nWhen: {time}\n{zones}Rule: {}\nMatches: {}\n{request}", alert.title, alert.rule, alert.count)
}
