//! Telling people outside the dashboard, by signed webhook and by e-mail.
//!
//! A message enters the outbox in the transaction that changes its alert, and leaves at least once: a core that dies
//! between sending and saying so sends it again, under the same id.

mod failure;
mod mail;
mod outbox;
mod reach;
mod routes;
mod routing;
mod service;
mod webhook;

pub use self::mail::Mailer;
pub use self::outbox::keep_notifying;
pub use self::routes::{
    delete_route, delete_route_within, list_routes, put_route, put_route_within, resend, test_route, undelivered,
};
pub use self::routing::Routing;
pub use self::service::{Channels, Notifier};
