//! Applies what has changed in the city file since it was last applied, and says what a running city's file would be.
//!
//! What the file has not changed stays as the API has left it. Where both have changed, the file wins, the other is
//! kept, and an alert says so.

mod applying;
mod conflicts;
mod contracts;
mod exporting;
mod inventory;
mod origins;
mod parts;
mod plan;
mod rules;
mod tables;

pub use self::applying::{Mode, apply};
pub use self::conflicts::raise_alerts;
pub use self::exporting::{ExportedCity, export};
pub use self::origins::{last_applied_file, restored_edges};
pub use self::plan::{Action, Plan, Step};
