//! Alerts, from raised to resolved, and the results gathered in them.
//!
//! [`life_cycle`] decides what an action does to an alert. Every change is made in an [`AlertTransaction`], which commits
//! the alert, its history and its notifications together.

mod access;
mod amending;
pub mod cap;
mod finding;
mod gathering;
pub mod incidents;
mod life_cycle;
pub mod listing;
mod lost_results;
mod notes;
mod notice;
pub mod overview;
mod progress;
mod raising;
mod read_ahead;
mod request;
pub mod scrubbing;
pub mod search;
mod service;
mod silences;
pub mod silencing;
mod storing;
mod stream;
mod subject;
pub mod table;
mod timers;
mod transaction;
pub mod visibility;

pub use self::access::{access_alert, access_behind, find, supplied_purpose};
pub use self::amending::{Correction, correct};
pub use self::finding::{Finding, PlatformAlert};
pub use self::lost_results::lost_from;
pub use self::notes::redact_notes;
pub use self::notice::Notice;
pub use self::request::{AlertRequest, assignees};
pub use self::service::Alerts;
pub use self::silences::Silences;
pub use self::storing::keep_storing;
pub use self::stream::AlertWatch;
pub use self::subject::{Content, subject_hash};
pub use self::timers::keep_timers;
pub use self::transaction::AlertTransaction;
