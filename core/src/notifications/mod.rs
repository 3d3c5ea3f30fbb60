//! Telling people outside the dashboard, by signed webhook and by e-mail.
//!
//! A message enters the outbox in the transaction that changes its alert, and leaves at least once: a core that dies
//! between sending and saying so sends it again, under the same id.

mod mail;
mod outbox;
mod routing;
mod webhook;

use std::time::Duration;

use citypro_model::api::{Alert, CallReason, Destination, Notification};

pub use self::mail::Mailer;
use self::routing::Route;
pub use self::routing::{Routing, routes};
use crate::Core;

/// The longest that one try may take.
const PATIENCE: Duration = Duration::from_secs(15);

/// What a core needs to send notifications.
pub struct Outlets {
    /// Where people's browsers find the core.
    pub public_url: String,
    pub mailer: Option<Mailer>,
}

/// It never quotes a URL, which may hold a secret.
enum Failure {
    ForNow(String),
    ForGood(String),
}

impl Failure {
    fn cause(&self) -> &str {
        let (Self::ForNow(cause) | Self::ForGood(cause)) = self;
        cause
    }
}

/// `id` is the same at each try, so that a receiver can drop a repeat.
async fn send(
    core: &Core,
    route: &Route,
    id: &str,
    reason: CallReason,
    alert: Option<Alert>,
    delivered_to: &mut Vec<String>,
) -> Result<(), Failure> {
    let outlets = core.outlets.get().ok_or_else(|| Failure::ForNow("this core is not sending yet".into()))?;
    let page = alert.as_ref().map(|alert| format!("alerts/{}", alert.id)).unwrap_or_default();
    let notification =
        Notification { reason, alert, url: format!("{}/{page}", outlets.public_url.trim_end_matches('/')) };
    let sending = async {
        match (&route.settings.to, &outlets.mailer) {
            (Destination::Webhook(url), _) => webhook::call(url, &route.secret(core), id, &notification).await,
            (Destination::Email(addresses), Some(mailer)) => {
                mailer.send(&core.city, addresses, id, &notification, delivered_to).await
            }
            (Destination::Email(_), None) => Err(Failure::ForNow(mail::NO_SERVER.into())),
        }
    };
    let too_slow = |_| Failure::ForNow(format!("it did not answer within {} s", PATIENCE.as_secs()));
    tokio::time::timeout(PATIENCE, sending).await.map_err(too_slow)?
}
