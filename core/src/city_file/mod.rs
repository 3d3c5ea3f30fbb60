//! Applies what has changed in the city file since it was last applied.
//!
//! What the file has not changed stays as the API has left it. Where both have changed, the file wins, the other is
//! kept, and an alert says so.

mod applying;
mod conflicts;
mod contracts;
mod rules;
mod tables;

pub use self::applying::apply;
