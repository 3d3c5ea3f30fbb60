//! Who is told of an alert, and when nobody is.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Alert, Place, Severity};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Area {
    /// One of `GET /zones`.
    Zone(String),
    Circle {
        centre: Place,
        metres: f64,
    },
}

/// `POST /silences`. It holds the open alerts that match all that it names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewSilence {
    pub rule: Option<String>,
    /// As an alert of `rule` gives it.
    pub key: Option<String>,
    pub area: Option<Area>,
    /// At most 30 days ahead.
    pub until: DateTime<Utc>,
    pub reason: String,
}

/// An item of `GET /silences`. `DELETE /silences/{id}` ends it early.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Silence {
    pub id: String,
    pub by: String,
    pub terms: NewSilence,
}

/// `PUT /notification-routes/{name}`. It sends the alerts that match all that it names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct RouteSettings {
    pub to: Destination,
    /// The user for whom it sends. An alert goes out only if all its feeds are granted to them.
    pub reader: String,
    /// None means every rule.
    #[serde(default)]
    pub rules: BTreeSet<String>,
    /// This or worse.
    pub severity: Option<Severity>,
    pub area: Option<Area>,
    #[serde(default)]
    pub escalations_only: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    /// A URL.
    Webhook(String),
    /// Addresses.
    Email(Vec<String>),
}

/// An item of `GET /notification-routes`. Its counts are of the last week.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct NotificationRoute {
    pub name: String,
    pub settings: RouteSettings,
    /// What signs a webhook's calls. Only `PUT` gives it.
    pub secret: Option<String>,
    pub waiting: u64,
    pub delivered: u64,
    pub failed: u64,
    /// Not sent, since their feeds are not granted to the reader.
    pub withheld: u64,
    /// Why the latest try failed, if it did.
    pub problem: Option<String>,
}

/// The body of a webhook's call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Notification {
    pub reason: CallReason,
    /// As it stands when the call is made. A test has none.
    pub alert: Option<Alert>,
    /// The alert's page.
    pub url: String,
}

/// Why an alert calls for attention.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum CallReason {
    Raised,
    Worsened,
    Escalated,
    Unsilenced,
    /// The alert's `owner` is asked to accept it.
    Assigned,
    Test,
}

/// An item of `GET /notification-routes/{name}/undelivered`, latest first: a message that failed or was withheld.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct UndeliveredMessage {
    pub id: String,
    pub alert: String,
    pub rule: String,
    pub reason: CallReason,
    pub queued_at: DateTime<Utc>,
    pub problem: Option<String>,
}

/// `POST /notification-routes/{name}/resend`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Resending {
    /// One message's id. The default is every message that failed or was withheld.
    pub message: Option<String>,
}
