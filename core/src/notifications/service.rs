//! Sends one message by one route.

use std::sync::{Arc, OnceLock};

use citypro_crypto::keys::SigningKey;
use citypro_model::api::{Alert, CallReason, Destination, Notification};
use citypro_store::Store;

use super::failure::{SEND_TIMEOUT, SendError};
use super::mail::{self, Mailer};
use super::webhook;
use crate::audit::AccessLog;
use crate::city::LiveCity;
use crate::db::notifications::StoredRoute;
use crate::error::Result;

/// What a core needs to send notifications.
pub struct Channels {
    /// Where people's browsers find the core.
    pub public_url: String,
    pub mailer: Option<Mailer>,
}

pub struct Notifier {
    pub(super) store: Store,
    key: SigningKey,
    pub(super) city: Arc<LiveCity>,
    pub(super) access_log: Arc<AccessLog>,
    channels: OnceLock<Channels>,
}

impl Notifier {
    pub fn new(store: Store, key: SigningKey, city: Arc<LiveCity>, access_log: Arc<AccessLog>) -> Self {
        Self { store, key, city, access_log, channels: OnceLock::new() }
    }

    /// Only the first call counts.
    pub fn use_channels(&self, channels: Channels) {
        self.channels.get_or_init(|| channels);
    }

    pub(super) fn has_mailer(&self) -> bool {
        self.channels.get().is_some_and(|channels| channels.mailer.is_some())
    }

    pub(super) fn secret(&self, route: &StoredRoute) -> [u8; 32] {
        blake3::keyed_hash(&self.key.derive("CityPro webhooks 1"), route.salt.as_bytes()).into()
    }

    /// `id` is the same at each try, so that a receiver can drop a repeat.
    pub(super) async fn send(
        &self,
        route: &StoredRoute,
        id: &str,
        reason: CallReason,
        alert: Option<Alert>,
        delivered_to: &mut Vec<String>,
    ) -> Result<(), SendError> {
        let channels = self.channels.get().ok_or_else(|| SendError::ForNow("this core is not sending yet".into()))?;
        let page = alert.as_ref().map(|alert| format!("alerts/{}", alert.id)).unwrap_or_default();
        let notification =
            Notification { reason, alert, url: format!("{}/{page}", channels.public_url.trim_end_matches('/')) };
        let sending = async {
            match (&route.settings.to, &channels.mailer) {
                (Destination::Webhook(url), _) => webhook::call(url, &self.secret(route), id, &notification).await,
                (Destination::Email(addresses), Some(mailer)) => {
                    mailer.send(&self.city, addresses, id, &notification, delivered_to).await
                }
                (Destination::Email(_), None) => Err(SendError::ForNow(mail::NO_SERVER.into())),
            }
        };
        let too_slow = |_| SendError::ForNow(format!("it did not answer within {} s", SEND_TIMEOUT.as_secs()));
        tokio::time::timeout(SEND_TIMEOUT, sending).await.map_err(too_slow)?
    }
}
